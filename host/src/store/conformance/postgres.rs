//! What only PostgreSQL has: transactions of others, a planner, and enqueueing in SQL.

use std::time::Duration;

use super::{server::psql, wait::eventually_within, *};
use crate::{
    HostState, JobState,
    store::{hosts::Beat, jobs},
};

fn url(store: &Fixture) -> &str {
    let Location::Postgres(url) = store.store.location() else { unreachable!() };
    store.ok(|_| Ok(()));
    url
}

fn enqueue(store: &Fixture, arguments: &str) -> Result<crate::Job, String> {
    let output = psql(url(store)).args(["-c", &format!("SELECT workrole.enqueue({arguments})")]).output().unwrap();
    let id = String::from_utf8_lossy(&output.stdout).trim().parse();
    id.map(|id| store.job(id)).map_err(|_| String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn sql_enqueues_as_rust_does() {
    Fixture::postgres().test(|store| {
        let deep = |levels| format!(r#"'q', repeat('[{{"[\"\\":', {levels}) || 1 || repeat('}}]', {levels})"#);
        for (arguments, payload) in [
            (r#"'q', ' {"b": 1.10, "a": "\u0000"} '"#, r#"{"b": 1.10, "a": "\u0000"}"#),
            ("'q', '18446744073709551617'::json", "18446744073709551617"),
            ("'q', jsonb_build_array(9007199254740993)", "[9007199254740993]"),
        ] {
            let job = enqueue(store, arguments).unwrap();
            assert_eq!((job.state, job.payload.as_str()), (JobState::Ready, payload));
        }
        assert!(enqueue(store, &deep(50)).is_ok());
        let later = enqueue(store, "'q', '1', priority => -5, run_at => '3000-01-01 00:00+00', key => 'é'").unwrap();
        assert_eq!((later.state, later.priority), (JobState::Scheduled, -5));
        assert_eq!(later.run_at.unwrap().to_string(), "3000-01-01T00:00:00.000Z");
        assert_eq!([enqueue(store, "'q', '2', key => 'é'").unwrap().id, store.add(keyed("é"))], [later.id; 2]);
        store.declare(json!({"name": "größe"}));
        assert!(enqueue(store, "'größe', '1', 0, '-infinity'").is_ok());

        for (arguments, rule) in [
            ("'a b', '1'", "not a valid name"),
            ("'', '1'", "not a valid name"),
            ("NULL, '1'", "not a valid name"),
            ("repeat('q', 129), '1'", "not a valid name"),
            ("'q', NULL", "payload is NULL"),
            ("'q', '{oops'", "type json"),
            ("'q', repeat('1', 4194305)", "over the limit of 4 MiB"),
            (&format!("{} || ''", deep(51)), "nested more than 100"),
            ("'q', '1', key => ''", "not a valid key"),
            ("'q', '1', key => chr(10)", "not a valid key"),
            ("'q', '1', run_at => 'infinity'", "after the year 9000"),
        ] {
            assert!(matches!(enqueue(store, arguments), Err(error) if error.contains(rule)), "{arguments}");
        }
    });
}

#[test]
fn an_open_transaction_holds_up_only_what_needs_its_key() {
    Fixture::postgres().test(|store| {
        let mut application = store.store.location().connect(&Default::default()).unwrap();
        application.begin(true).unwrap();
        application.execute("SET LOCAL idle_in_transaction_session_timeout = 0", &[]).unwrap();
        application.query("SELECT workrole.enqueue('q', '1', key => 'k')", &[]).unwrap();
        let waiting = store.store.write(|tx| jobs::enqueue(tx, &[keyed("k")]));
        store.join(1);
        store.add(job(0));
        let beat = Some(Beat { state: HostState::Running, report: None });
        assert!(!store.turn(Turn { owner: 1, beat, ..Turn::default() }).lost);
        assert_eq!(store.take(1, 9).len(), 1);
        store.sweep(0);
        assert!(application.rollback());
        assert_eq!(waiting.wait().unwrap(), ids(&store.take(1, 9)));
    });
}

/// Claims leave dead index entries, which a pass can mark only once all older transactions on the server have ended,
/// those of other tests too. A wrong plan never comes down.
fn comes_to_read_few_rows(store: &Fixture, op: fn(&mut Tx) -> crate::Result<()>) {
    let sql =
        "SELECT CAST(sum(pg_stat_get_xact_tuples_returned(oid)) AS BIGINT) FROM pg_class WHERE relname LIKE 'jobs%'";
    eventually_within(Duration::from_secs(90), || {
        let read = store.ok(move |tx| {
            let before = tx.int(sql, &[])?.unwrap();
            op(tx)?;
            Ok(tx.int(sql, &[])?.unwrap() - before)
        });
        eprintln!("{read} rows were read");
        (1..100).contains(&read)
    });
}

#[test]
fn plans_made_for_an_empty_table_read_no_backlog() {
    Fixture::postgres().test(|store| {
        server::sql(url(store), "VACUUM ANALYZE workrole.jobs");
        server::sql(url(store), "ALTER TABLE workrole.jobs SET (autovacuum_enabled = false)");
        let life_of_a_job = |tx: &mut Tx| {
            jobs::enqueue(tx, &[job(0), job(1)])?;
            let taken = crate::store::claims::take(tx, 1, "q", 2, Limits::default())?.jobs;
            let claim = Claim { id: taken[0].id, token: taken[0].token, queue: "q".into() };
            let turn = Turn { owner: 1, releases: vec![taken[1].id], promote: true, ..Turn::default() };
            turn.run(tx, &[Success { claim, result: None, is_call: true }]).map(drop)
        };
        store.ok(life_of_a_job);
        store.add_all((0..6000).map(|n| protocol::Job { delay: n % 2 * LEASE, ..job(n) }).collect());
        store.take(2, 1000);
        comes_to_read_few_rows(store, life_of_a_job);
    });
}

#[test]
fn status_reads_no_finished_jobs() {
    Fixture::postgres().test(|store| {
        store.add_all(vec![job(0); 6000]);
        server::sql(url(store), "VACUUM ANALYZE workrole.jobs");
        assert!(store.succeed(&store.take(1, 3000)).is_empty());
        comes_to_read_few_rows(store, |tx| status::status(tx).map(drop));
    });
}

#[test]
fn a_large_turn_needs_no_second_connection() {
    Fixture::postgres().test(|store| {
        store.add_all(vec![job(0); 200]);
        store.join(1);
        let successes = store.take(1, 200).into_iter().map(|claim| Success { claim, result: None, is_call: false });
        let name = store.ok(|tx| tx.rows("SELECT CAST(current_database() AS TEXT)", &[]))[0].text();
        let elsewhere = url(store).replace(&format!("/{name}"), "/postgres");
        server::sql(&elsewhere, &format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"));
        assert!(store.turn(Turn { owner: 1, successes: successes.collect(), ..Turn::default() }).void.is_empty());
        assert_eq!(store.ok(status::counts)[0].done, 200);
    });
}

#[test]
fn upkeep_folds_the_counts_and_names_a_snapshot_held_through_200_000_jobs() {
    Fixture::postgres().test(|store| {
        let mut report = store.store.location().connect(&Default::default()).unwrap();
        report.begin(false).unwrap();
        report.execute("SET LOCAL idle_in_transaction_session_timeout = 0", &[]).unwrap();
        let pid = report.query("SELECT pg_backend_pid()", &[]).unwrap()[0].int();
        store.add_all(vec![job(0); 200_000]);
        (0..20).for_each(|_| assert!(store.succeed(&store.take(1, 10_000)).is_empty()));
        let warning = format!("process {pid} holds an old snapshot");
        eventually_within(Duration::from_secs(90), || store.sweep(LEASE).concat().contains(&warning));
        assert_eq!(store.rows("SELECT queue FROM counts").len(), 1);
        assert!(report.rollback() && store.sweep(LEASE).is_empty());
    });
}

#[test]
fn another_programs_schema_is_refused() {
    let store = Fixture::postgres();
    let Location::Postgres(url) = store.store.location() else { unreachable!() };
    server::sql(url, "CREATE SCHEMA workrole; CREATE TABLE workrole.jobs ()");
    assert_eq!(store.run(|_| Ok(())), Err(ErrorKind::Config));
    server::sql(url, "DROP TABLE workrole.jobs");
    assert_eq!(store.run(|_| Ok(())), Ok(()), "an empty schema is one that an administrator has made for us");
}

#[test]
fn a_commit_in_sql_wakes_a_listener_also_after_its_connection_was_cut() {
    let store = Fixture::postgres();
    let (url, (sender, woken)) = (url(&store), std::sync::mpsc::channel());
    let _listener = store.store.listen(move |wake| _ = sender.send(wake));
    let next = || woken.recv_timeout(Duration::from_secs(60)).unwrap();
    for _ in 0..2 {
        assert_eq!((next(), store.store.deafness()), (super::super::Wake::ALL, None));
        server::sql(url, "SELECT workrole.enqueue('q', '1')");
        assert!(matches!(next(), wake if wake.jobs && !wake.replies));
        let others = "datname = current_database() AND application_name = 'workrole'";
        server::sql(url, &format!("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {others}"));
    }
    // A connection that died while it was idle is no outage.
    store.check_counts();
}

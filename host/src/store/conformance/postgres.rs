//! What only PostgreSQL has: transactions of others, a planner, and enqueueing in SQL.

use std::time::Duration;

use super::{server::psql, wait::eventually_within, *};
use crate::JobState;

pub(super) fn url(store: &Fixture) -> &str {
    let Location::Postgres { url, .. } = store.store.location() else { unreachable!() };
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

/// Another program's transaction, which has run this statement.
pub(super) fn open_transaction(store: &Fixture, sql: &str) -> Box<dyn Driver> {
    let mut application = store.connect();
    application.begin(Access::WRITE).unwrap();
    application.query_text("SET LOCAL idle_in_transaction_session_timeout = 0", &[]).unwrap();
    application.query_text(sql, &[]).unwrap();
    application
}

#[test]
fn an_open_transaction_holds_up_only_what_needs_its_key() {
    Fixture::postgres().test(|store| {
        let hold = |key| open_transaction(store, &format!("SELECT workrole.enqueue('q', '1', key => '{key}')"));
        let (mut long, mut short) = (hold("long"), hold("short"));
        let waiting: Vec<_> = (0..100).map(|_| store.store.enqueue(vec![keyed("long")])).collect();
        let other = store.store.enqueue(vec![keyed("short")]);
        store.join(1);
        store.add(keyed("free"));
        assert_eq!(store.take(1, 9).len(), 1);
        store.sweep(0);
        assert!(short.rollback());
        assert_eq!([other.wait().unwrap()[0].id], *ids(&store.take(1, 9)));
        assert!(long.rollback());
        let added: Vec<_> = waiting.into_iter().map(|waiting| vec![waiting.wait().unwrap()[0].id]).collect();
        assert_eq!(added, vec![ids(&store.take(1, 9)); 100]);
    });
}

#[test]
fn a_write_that_meets_a_lock_is_busy_and_spares_the_fetch() {
    Fixture::postgres().test(|store| {
        let added = store.add_all(vec![job(0), job(1)]);
        store.join(1);
        store.ok(|tx| state::write(tx, &[write("k", None)]));
        let mut application = open_transaction(store, "SELECT key FROM state FOR UPDATE");
        let writes =
            write_batch(vec![Write::Outcome(store.take(1, 1).remove(0), done_with(vec![], vec![write("k", None)]))]);
        let fetch = FetchRequest { owner: 1, slots: 1, watched: vec!["q".into()], ..FetchRequest::default() };
        let answers = store.ask_all(vec![Request::Write(writes.clone()), Request::Fetch(fetch)]);
        assert!(matches!(&answers[..], [Err(error), Ok(_)] if error.kind() == ErrorKind::Busy), "{answers:?}");
        assert!(added.iter().all(|id| store.job(*id).state == JobState::Running) && application.rollback());
        assert!(reply!(store, Write, WriteBatch { contended: true, ..writes })[0].is_ok());
    });
}

#[test]
fn a_hosts_fence_keeps_out_a_rescuer_and_not_its_heartbeat() {
    Fixture::postgres().test(|store| {
        store.join(1);
        store.silence(1);
        let mut db = open_transaction(store, "SELECT 1");
        let request = Request::Write(write_batch(vec![follow_up(1, Fence::Host(1))]));
        execute(&mut Tx::new(&mut *db, &Default::default(), Default::default(), 0, 0), &request).unwrap();
        store.rescue();
        assert!(!store.beat(1) && db.rollback());
    });
}

/// Claims leave dead index entries, which a pass can mark only once all older transactions on the server have ended,
/// those of other tests too. A wrong plan never comes down.
pub(super) fn comes_to_read_few_rows(store: &Fixture, op: fn(&mut Tx) -> crate::Result<()>) {
    let sql = "SELECT CAST(sum(pg_stat_get_xact_tuples_returned(oid)) AS BIGINT) FROM pg_class 
         WHERE relname SIMILAR TO '(jobs|scheduled|ready|claims|outcomes|attempts|keys|turns|group_changes)%'";
    eventually_within(Duration::from_secs(90), || {
        let read = store.ok(move |tx| {
            let before = number(tx, sql)?;
            op(tx)?;
            Ok(number(tx, sql)? - before)
        });
        eprintln!("{read} rows were read");
        (1..100).contains(&read)
    });
}

#[test]
fn plans_made_for_an_empty_table_read_no_backlog() {
    Fixture::postgres().test(|store| {
        server::sql(url(store), "VACUUM ANALYZE");
        for table in ["jobs", "scheduled", "ready", "claims", "outcomes", "attempts", "keys"] {
            server::sql(url(store), &format!("ALTER TABLE workrole.{table} SET (autovacuum_enabled = false)"));
        }
        let life_of_a_job = |tx: &mut Tx| {
            let large = protocol::Job { priority: 1, ..job("9".repeat(300)) };
            let id = submit(tx, &[protocol::Job { key: Some("k".into()), ..large.clone() }, large])?[0].id;
            views::jobs::show(tx, id)?;
            let taken = take(tx, 1, 2, Limits::default())?.jobs;
            let [done, back] = [0, 1].map(|place| taken[place].claim.clone());
            let progress = protocol::Progress { fraction: 0.5, message: String::new() };
            let writes = vec![
                success(&done),
                Write::Progress(back.clone(), progress),
                Write::Outcome(back, failure(Some(LEASE))),
            ];
            execute(tx, &Request::Write(write_batch(writes)))?;
            execute(tx, &Request::Fetch(FetchRequest { owner: 1, promote: true, ..FetchRequest::default() })).map(drop)
        };
        store.ok(life_of_a_job);
        store.add_all(
            (0..6000)
                .map(|n| protocol::Job { delay: n % 2 * LEASE, key: Some(n.to_string()), ..job("9".repeat(300)) })
                .collect(),
        );
        store.succeed(&store.take(2, 2000)[..1000]);
        comes_to_read_few_rows(store, life_of_a_job);
    });
}

#[test]
fn status_reads_no_finished_jobs() {
    Fixture::postgres().test(|store| {
        store.add_all(vec![job(0); 6000]);
        server::sql(url(store), "VACUUM ANALYZE");
        assert!(store.succeed(&store.take(1, 3000)).is_empty());
        comes_to_read_few_rows(store, |tx| status::status(tx).map(drop));
    });
}

#[test]
fn a_host_can_do_with_one_connection() {
    Fixture::postgres().test(|store| {
        store.add_all(vec![job(0); 200]);
        let name = store
            .ok(|tx| tx.driver().query_text("SELECT CAST(current_database() AS TEXT)", &[])?.decode(String::from_row))
            .remove(0);
        let elsewhere = url(store).replace(&format!("/{name}"), "/postgres");
        server::sql(&elsewhere, &format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"));
        store.join(1);
        assert!(store.succeed(&store.take(1, 200)).is_empty() && store.rescue() == 0);
        assert_eq!(store.counts()[0].done, 200);
    });
}

#[test]
fn a_sweep_folds_the_counts_and_names_a_snapshot_held_through_200_000_jobs() {
    Fixture::postgres().test(|store| {
        let mut report = store.connect();
        report.begin(Access::Read).unwrap();
        report.query_text("SET LOCAL idle_in_transaction_session_timeout = 0", &[]).unwrap();
        let pid = report.query_text("SELECT pg_backend_pid()", &[]).unwrap().decode(i64::from_row).unwrap()[0];
        store.add_all(vec![job(0); 200_000]);
        for _ in 0..20 {
            assert!(store.succeed(&store.take(1, 10_000)).is_empty());
        }
        let warning = format!("process {pid} holds an old snapshot");
        eventually_within(Duration::from_secs(90), || store.sweep(LEASE).concat().contains(&warning));
        assert_eq!(store.rows("SELECT queue FROM counts").len(), 1);

        // Claims resume where they left off, and still find what comes in behind that.
        store.join(1);
        let pinned = || {
            let claims =
                vec![ClaimRequest { queue: "q".into(), room: 1, ahead: 0, limits: Limits::default(), chunk: None }];
            let mut reply =
                store.fetch(FetchRequest { owner: 1, slots: 1, claims, has_old_snapshot: true, ..Default::default() });
            reply.taken.remove(0).1.jobs.pop().map(|job| job.claim)
        };
        let added = store.add_all(vec![job(0), job(0), protocol::Job { priority: -1, ..job(0) }]);
        let [first, second] = [(); 2].map(|()| pinned().unwrap());
        let urgent = store.add(protocol::Job { priority: 1, ..job(0) });
        assert_eq!(
            [first.id, second.id, pinned().unwrap().id, pinned().unwrap().id],
            [added[0], added[1], urgent, added[2]]
        );
        let pages = "SELECT pg_stat_get_xact_blocks_fetched('ready_order'::regclass)";
        let read = store.ok(move |tx| {
            let before = number(tx, pages)?;
            take(tx, 1, 1, Limits::default())?;
            Ok(number(tx, pages)? - before)
        });
        assert!(read < 50, "a claim has read {read} pages of the index");
        store.end_run(&first, Outcome::HandBack).unwrap();
        assert_eq!(super::wait::eventually_some(pinned).id, first.id);
        assert!(report.rollback() && store.sweep(LEASE).is_empty());
    });
}

#[test]
fn a_sweep_vacuums_a_churned_table_unless_an_operator_has_turned_that_off() {
    Fixture::postgres().test(|store| {
        server::sql(
            url(store),
            "SET search_path = workrole;
             ALTER TABLE ready SET (autovacuum_vacuum_threshold = 1000000, autovacuum_vacuum_insert_threshold = -1);
             ALTER TABLE attempts SET (autovacuum_enabled = off);
             INSERT INTO ready (job, priority, size, queue, grp) SELECT generate_series(1, 30000), 0, 0, 'q', '';
             INSERT INTO attempts (job) SELECT job FROM ready;
             DELETE FROM ready;
             DELETE FROM attempts",
        );
        let vacuums = |table| store.rows(&format!("SELECT pg_stat_get_vacuum_count('{table}'::regclass)")).concat();
        eventually_within(Duration::from_secs(90), || {
            store.sweep(LEASE).is_empty() && vacuums("ready") != [Cell::Int(0)]
        });
        assert_eq!([vacuums("attempts"), vacuums("jobs")], [[Cell::Int(0)], [Cell::Int(0)]]);
    });
}

#[test]
fn another_programs_schema_is_refused() {
    let store = Fixture::postgres();
    let Location::Postgres { url, .. } = store.store.location() else { unreachable!() };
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
        assert_eq!((next(), store.store.listen_error()), (Wake::ALL, None));
        server::sql(url, "SELECT workrole.enqueue('q', '1')");
        assert!(matches!(next(), wake if wake.jobs && !wake.replies));
        let others = "datname = current_database() AND application_name = 'workrole'";
        server::sql(url, &format!("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {others}"));
    }
    // A connection that died while it was idle is no outage.
    store.check_counts();
}

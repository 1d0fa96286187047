//! Creating a store, refusing one, and copying one.

use workrole_plugin::__private::protocol::Job;

use super::*;
use crate::store::{
    admin::copy::{TABLES, copy},
    queue::permits,
};

on_both_stores!(
    processes_that_start_together_migrate_once,
    a_newer_store_is_refused_by_new_and_running_processes,
    a_copy_has_every_row_and_reuses_no_id,
    a_copy_needs_an_idle_source_and_an_empty_target,
);

fn processes_that_start_together_migrate_once(store: &Fixture) {
    let processes = [(); 10].map(|()| store.another());
    for added in processes.each_ref().map(|process| process.store.enqueue(vec![job(0)])) {
        added.wait().unwrap();
    }
    assert_eq!(store.take(1, 99).len(), 10);
}

fn a_newer_store_is_refused_by_new_and_running_processes(store: &Fixture) {
    let raise = |format| match store.store.location() {
        Location::Postgres { .. } => format!("UPDATE workrole.properties SET value = {format} WHERE name = 'format'"),
        _ => format!("PRAGMA user_version = {format}"),
    };
    store.join(1);
    let mut newer = store.connect();
    newer.begin(Access::WRITE).unwrap();
    newer.query_text(&raise(99), &[]).unwrap();
    newer.commit(Wake::default()).unwrap();
    for process in [store, &store.another()] {
        let enqueued = process.store.enqueue(vec![job(0)]).wait().map(drop);
        let read = block_on(process.store.read(status::status)).map(drop);
        for error in [enqueued, read, process.ask(Request::Heartbeat(heartbeat(2))).map(drop)].map(Result::unwrap_err) {
            assert!(error.kind() == ErrorKind::Config && error.is_too_new(), "{error}");
            assert!(error.to_string().contains("format 99"), "{error}");
        }
    }
    assert!(newer.begin(Access::WRITE).is_err());
    assert!(newer.rollback());
    newer.query_text(&raise(crate::store::FORMAT), &[]).unwrap();
    assert_eq!((store.rows("SELECT id FROM jobs").len(), store.rows("SELECT id FROM hosts").len()), (0, 1));
}

/// A store of the other kind, where this build has one.
fn other_kind(store: &Fixture) -> Fixture {
    match store.store.location() {
        #[cfg(all(unix, feature = "postgres"))]
        Location::File(_) => Fixture::postgres(),
        _ => Fixture::sqlite(),
    }
}

fn a_copy_has_every_row_and_reuses_no_id(store: &Fixture) {
    let work = store.declare(json!({"rate": "9/h"}));
    store.advance(LEASE);
    store.join(1);
    store.ok(move |tx| {
        calls::send(tx, 7, &[calls::Request { job: job(0), attempts: 1, timeout: LEASE, fence: None }])?;
        start(tx, "k", &Job { queue: "flow".into(), ..job("9007199254740993") })?;
        for _ in 0..3 {
            signal(tx, "flow", "k", "go", r#""é\u0000""#)?;
        }
        for key in 0..2100 {
            permits::mark_done(tx, &[(["Z", "a", "é"][key % 3], &key.to_string())])?;
        }
        state::write(tx, &[write("k", None)])?;
        admin::limits::set_paused(tx, None, true)?;
        permits::acquire(tx, 5, 1, &work)?;
        schedules::tick(tx, &[hourly("q")])
    });
    store.end_run(&store.take(1, 1)[0], failure(None)).unwrap();
    store.add_all((0..4).map(|_| job(format!("\"{}\"", "x".repeat(3 << 20)))).chain((0..2100).map(job)).collect());
    let pruned = store.add(Job { priority: 1, ..job(0) });
    store.succeed(&store.take(1, 1));
    store.sweep(0);
    store.add(keyed("k"));
    store.write(vec![follow_up(1, fence(&store.take(1, 1)[0]))]);
    store.rows("INSERT INTO unused VALUES ('gone', 1)");
    for row in [
        "logs VALUES (1, 1, 1, 1, 1, 0, 'a line')",
        "holds VALUES ('g', 'other', 1, 1)",
        "streams VALUES (1, 1, 0, 1, 0, 1, 1, 7, 7, NULL, 'emitted', '1')",
        "sign_outs VALUES (1, 1)",
        "token_secrets VALUES ('desk', 1, 1)",
        "audit VALUES (1, 1, 'a', 'cli', 'pause', 'q', NULL)",
        "retentions VALUES ('q', 1, 1, NULL, NULL)",
        "alerts VALUES (1, 1, 'q')",
        "reloads VALUES (1, 1, 1)",
        "declarations VALUES ('other', 1, 1, 0, '{}')",
        "batch_waits VALUES (1, 1)",
        "steps (job, name, at, token, result) VALUES (1, 'a', 1, 7, 'null')",
        "turns (queue, grp, priority) VALUES ('other', 'h', 0)",
    ] {
        store.rows(&format!("INSERT INTO {row}"));
    }
    store.submit(crate::NewJob::new("other", &0).group("g").batch("b"));
    store.add(Job { delay: LEASE, ..job(0) });
    block_on(store.client().pause_group("other", "g")).unwrap();
    block_on(store.client().set_schedule(crate::NewSchedule::queue("s", "1d", "other", &0))).unwrap();
    store.silence(1);
    store.rows(r#"INSERT INTO encryption VALUES (1, '{"plain": {"name": "", "state": "sealing"}}')"#);

    let target = other_kind(store);
    copy(store.store.location(), target.store.location()).unwrap();
    let tables = TABLES.iter().map(|table| format!("SELECT * FROM {} ORDER BY {}", table.name, table.key.join(", ")));
    let tickets = "SELECT job, queue, grp, priority, size, expires_at, batch, caller FROM ready ORDER BY job";
    for query in tables.chain([tickets.into()]) {
        let [rows, copied] = [store, &target].map(|store| store.rows(&query));
        assert!(!rows.is_empty() && rows == copied, "{query}");
    }
    let tables = Fixture::sqlite().rows("SELECT name FROM sqlite_schema WHERE type = 'table'");
    assert_eq!(
        tables.len(),
        TABLES.len() + ["properties", "revisions", "counts", "ready", "sqlite_sequence"].len(),
        "a table is not copied"
    );
    let before = store.ok(|tx| Ok(tx.now));
    assert!(target.ok(|tx| Ok(tx.now)) >= before);
    assert!(target.submit(new("").group("h").batch("b")).0 > pruned);
    target.check_counts();
}

fn a_copy_needs_an_idle_source_and_an_empty_target(store: &Fixture) {
    let target = other_kind(store);
    let attempt = || copy(store.store.location(), target.store.location()).map_err(|error| error.to_string());
    store.add(job(0));
    store.join(1);
    assert!(attempt().unwrap_err().contains("live hosts (it's"));
    store.ok(|tx| hosts::leave(tx, 1, None));
    assert_eq!(attempt().unwrap()[0], ("jobs", 1));
    assert!(attempt().unwrap_err().contains("is not empty"));
}

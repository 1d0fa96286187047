//! Creating a store, refusing one, and copying one.

use workrole_plugin::__private::protocol::Job;

use super::*;
use crate::{
    schedule::Schedule,
    store::{
        calls,
        copy::{TABLES, copy},
        permits, state, workflows,
    },
};

on_both_stores!(
    processes_that_start_together_migrate_once,
    a_newer_store_is_refused_untouched,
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

fn a_newer_store_is_refused_untouched(store: &Fixture) {
    let (raise, read) = match store.store.location() {
        Location::Postgres(_) => {
            ("UPDATE meta SET value = 99 WHERE name = 'format'", "SELECT value FROM meta WHERE name = 'format'")
        }
        _ => ("PRAGMA user_version = 99", "SELECT * FROM pragma_user_version"),
    };
    store.rows(raise);
    let error = store.another().store.enqueue(vec![job(0)]).wait().unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("format 99"), "{error}");
    assert_eq!((store.rows(read), store.rows("SELECT id FROM jobs").len()), (vec![vec![Cell::Int(99)]], 0));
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
        workflows::start(tx, "k", &Job { queue: "flow".into(), ..job("9007199254740993") })?;
        (0..3).try_for_each(|_| workflows::signal(tx, "flow", "k", "go", r#""é\u0000""#))?;
        (0..2100).try_for_each(|key| permits::mark_done(tx, ["Z", "a", "é"][key % 3], &key.to_string()))?;
        state::write(tx, &[write("k", None)])?;
        hosts::set_paused(tx, None, true)?;
        permits::acquire(tx, 5, 1, &work)?;
        upkeep::tick(tx, "q", "1h", &Schedule::parse("every 1h", None).unwrap())
    });
    store.settle(&store.take(1, 1)[0], failure(None)).unwrap();
    store.add_all((0..4).map(|_| job(format!("\"{}\"", "x".repeat(3 << 20)))).chain((0..2100).map(job)).collect());
    let pruned = store.add(Job { priority: 1, ..job(0) });
    store.succeed(&store.take(1, 1));
    store.sweep(0);
    store.silence(1);

    let target = other_kind(store);
    copy(store.store.location(), target.store.location()).unwrap();
    for (table, key, _) in TABLES {
        let [rows, copied] = [store, &target].map(|store| store.rows(&format!("SELECT * FROM {table} ORDER BY {key}")));
        assert!(!rows.is_empty() && rows == copied, "{table}");
    }
    let tables = Fixture::sqlite().rows("SELECT name FROM sqlite_schema WHERE type = 'table'");
    assert_eq!(tables.len(), TABLES.len() + ["meta", "counts"].len(), "a table is not copied");
    let before = store.ok(|tx| Ok(tx.now));
    assert!(target.ok(|tx| Ok(tx.now)) >= before);
    assert!(target.add(job(0)) > pruned);
    target.check_counts();
}

fn a_copy_needs_an_idle_source_and_an_empty_target(store: &Fixture) {
    let target = other_kind(store);
    let attempt = || copy(store.store.location(), target.store.location()).map_err(|error| error.to_string());
    store.add(job(0));
    store.join(1);
    assert!(attempt().unwrap_err().contains("live hosts (host)"));
    store.ok(|tx| hosts::leave(tx, 1, None));
    assert_eq!(attempt().unwrap()[0], ("jobs", 1));
    assert!(attempt().unwrap_err().contains("is not empty"));
}

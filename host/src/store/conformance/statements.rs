//! The store's SQL as a whole, and what it leaves behind.

use super::*;
use crate::store::{
    admin::copy::TABLES,
    db::{Param, Sql},
};

on_both_stores!(every_statement_is_valid, retention_leaves_nothing_of_a_job);

fn every_statement_is_valid(store: &Fixture) {
    let mut db = store.connect();
    let is_postgres = store.store.location().is_postgres();
    let shared = inventory::iter::<Sql>().map(|sql| if is_postgres { sql.locking_text } else { sql.text });
    let texts = Vec::from_iter(shared.chain(db.statements().jobs.texts()).chain(db.statements().runs.texts()));
    let mut invalid = Vec::new();
    for (number, text) in texts.iter().enumerate() {
        db.begin(Access::WRITE).unwrap();
        // Either plans the statement, and does not run it.
        let planned = if is_postgres {
            db.query_text(&format!("PREPARE statement_{number} AS {text}"), &[])
        } else {
            db.query_text(&format!("EXPLAIN {text}"), &[Param::Int(None); 20])
        };
        if let Err(error) = planned {
            invalid.push(format!("{error}: {text}"));
        }
        assert!(db.rollback());
    }
    assert!(texts.len() > 200 && invalid.is_empty(), "{}", invalid.join("\n"));
}

fn retention_leaves_nothing_of_a_job(store: &Fixture) {
    store.declare(json!({"group_rate": "100/s"}));
    let jobs = (0..12).map(|n| new("").key(n.to_string()).group((n % 3).to_string()).batch("b").meta("n", "1"));
    block_on(store.client().enqueue_all(jobs)).unwrap();
    block_on(store.client().close_batch("b", None)).unwrap();
    let claims = store.take(1, 8);
    let log = Log { attempt: 1, text: "a line".into(), cut: false };
    store.write(claims.iter().map(|claim| Write::Log(claim.clone(), log.clone().into())).collect());
    store.write(claims.iter().map(|claim| super::streams::emit(claim, 1, &["1"])).collect());
    store.succeed(&claims[..3]);
    store.end_run(&claims[3], failure(Some(LEASE))).unwrap();
    store.end_run(&claims[4], failure(None)).unwrap();
    store.ask(Request::Leave(1, None)).unwrap();
    block_on(store.client().cancel_all(&Default::default())).unwrap();
    for _ in 0..3 {
        store.advance(2 * LEASE);
        while reply!(store, Sweep, Sweep::default()).more {}
    }
    let names = TABLES.iter().map(|table| table.name).chain(["ready"]);
    let filled = Vec::from_iter(names.filter(|name| !store.rows(&format!("SELECT 1 FROM {name}")).is_empty()));
    assert_eq!(filled, ["works", "unused", "samples"]);
}

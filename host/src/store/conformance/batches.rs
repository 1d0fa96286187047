//! Batches, from their first job to their last.

use super::{claims::race, *};
use crate::{BatchState::*, NewJob};

on_both_stores!(
    the_last_job_comes_once_all_have_ended,
    only_members_add_to_a_closed_batch,
    an_empty_batch_ends_as_it_is_closed,
    a_run_fills_and_closes_a_batch_or_does_neither,
    racing_hosts_end_a_batch_once,
    a_cancelled_batch_loses_its_jobs,
);

fn member() -> protocol::Job {
    new("").batch("b").checked().unwrap()
}

fn close(store: &Fixture) -> Result<crate::Batch> {
    block_on(store.client().close_batch("b", Some(NewJob::new("last", &7))))
}

fn counts(done: u64, dead: u64, cancelled: u64) -> [serde_json::Value; 1] {
    [json!({"batch": "b", "done": done, "dead": dead, "cancelled": cancelled, "data": 7})]
}

fn the_last_job_comes_once_all_have_ended(store: &Fixture) {
    let added = store.add_all(vec![member(), member(), protocol::Job { queue: "other".into(), ..member() }, member()]);
    let claims = store.take(1, 3);
    store.write(vec![success(&claims[0]), Write::Outcome(claims[1].clone(), failure(None))]);
    store.sweep(LEASE);
    store.ok(move |tx| changes::cancel(tx, added[2]));
    let batch = close(store).unwrap();
    assert_eq!((batch.state, batch.total, batch.unfinished), (Closed, 4, 1));
    store.end_run(&claims[2], failure(Some(0))).unwrap();
    assert!(store.payloads("last").is_empty());
    store.succeed(&store.take(1, 1));
    assert_eq!(store.payloads("last"), counts(2, 1, 1));

    let dead = claims[1].id;
    store.ok(move |tx| changes::retry(tx, dead));
    store.succeed(&store.take(1, 1));
    store.sweep(LEASE);
    assert_eq!((close(store).unwrap().done, store.payloads("last").len()), (3, 1));
    store.sweep(0);
    assert!(store.rows("SELECT id FROM batches UNION ALL SELECT batch FROM batch_changes").is_empty());
}

fn only_members_add_to_a_closed_batch(store: &Fixture) {
    store.add_all(vec![member(), job(0)]);
    close(store).unwrap();
    let refusal = || store.store.enqueue(vec![job(0), member()]).wait().unwrap_err().to_string();
    assert!(refusal().contains("is closed, and takes no more jobs"));
    let adds = |claim: &Claim| Write::Outcome(claim.clone(), done_with(vec![member()], vec![]));
    let written = store.write(store.take(1, 9).iter().map(adds).collect());
    assert!(matches!(&written[..], [Ok(_), Err(ErrorKind::Invalid)]) && store.payloads("last").is_empty());
    store.succeed(&store.take(1, 9));
    assert!(store.payloads("last") == counts(2, 0, 0) && refusal().contains("is ended"));
}

fn an_empty_batch_ends_as_it_is_closed(store: &Fixture) {
    assert_eq!([close(store).unwrap().state, close(store).unwrap().state], [Ended; 2]);
    assert_eq!(block_on(store.client().close_batch("b", None)).unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(store.payloads("last"), counts(0, 0, 0));
}

fn a_run_fills_and_closes_a_batch_or_does_neither(store: &Fixture) {
    store.add(job(0));
    let (claim, then) = (store.take(1, 1).remove(0), NewJob::new("last", &7).checked().ok());
    let fill = |expect| {
        let mut effects = effects(vec![member(); 2], vec![write("k", Some(expect))]);
        effects.closes.push(protocol::Close { batch: "b".into(), then: then.clone() });
        store.end_run(&claim, Outcome::Done { result: None, effects: Some(effects) })
    };
    assert!(fill(1) == Err(ErrorKind::Conflict) && store.rows("SELECT name FROM batches").is_empty());
    assert_eq!([fill(0), fill(0)], [Ok(()), Err(ErrorKind::NotFound)]);
    store.succeed(&store.take(1, 9));
    assert_eq!(store.payloads("last"), counts(2, 0, 0));
}

fn racing_hosts_end_a_batch_once(store: &Fixture) {
    store.add_all(vec![member(); 200]);
    close(store).unwrap();
    race(store, |store, host| {
        for _ in 0..10 {
            assert!(store.succeed(&store.take(host, 5)).is_empty());
        }
        store.sweep(LEASE);
        Vec::new()
    });
    store.sweep(LEASE);
    assert_eq!(store.payloads("last"), counts(200, 0, 0));
}

fn a_cancelled_batch_loses_its_jobs(store: &Fixture) {
    store.add_all(vec![member(); 3]);
    let running = store.take(1, 1).remove(0);
    close(store).unwrap();
    // As if its caller had died before it came to the jobs.
    store.ok(|tx| queue::batches::cancel(tx, "b"));
    store.sweep(LEASE);
    store.end_run(&running, done_with(vec![member()], vec![])).unwrap();
    assert_eq!(store.payloads("last"), counts(0, 0, 3));
}

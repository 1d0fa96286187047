//! Groups: their turns, limits and order.

use super::{claims::race, *};
use crate::NewLimit;

on_both_stores!(
    groups_take_turns_below_priority,
    a_group_that_is_handed_back_keeps_its_turn,
    a_groups_turn_follows_its_most_urgent_job,
    long_turns_go_round_and_leave_none_behind,
    a_groups_concurrency_holds_in_a_race_and_holds_no_other,
    an_ordered_group_waits_for_a_retry_and_not_for_a_dead_job,
    an_order_holds_through_a_rescue_and_for_claimers,
    a_groups_rate_and_pause_hold_only_that_group,
    a_stored_limit_beats_the_configuration,
    held_groups_are_not_looked_at_again,
);

/// Each job's group is the letter that its payload starts with, unless that is `-`.
fn fill(store: &Fixture, jobs: &str) -> Vec<JobId> {
    let add = |job: &str| store.submit(if job.starts_with('-') { new(job) } else { new(job).group(&job[..1]) }).0;
    jobs.split(' ').map(add).collect()
}

fn groups_take_turns_below_priority(store: &Fixture) {
    fill(store, "a1 a2 a3 a4 a5 -1 -2 b1 b2 b3 c1");
    assert_eq!(Vec::from_iter((0..5).map(|_| store.next(1))).join(" "), "a1 b1 c1 -1 a2");
    store.submit(new("a9").group("a").priority(2));
    store.submit(new("-9").priority(1));
    store.submit(new("d0").group("d").priority(-1));
    assert_eq!([store.next(1), store.next(1), store.next(4)], ["a9", "-9", "b2 a3 -2 b3"]);
    assert_eq!([store.next(99), store.next(99), store.next(99)], ["a4 a5 d0", "", ""]);
    assert!(store.promote().is_empty() && store.rows("SELECT place FROM turns").is_empty());
}

fn a_group_that_is_handed_back_keeps_its_turn(store: &Fixture) {
    fill(store, "a1 a2 a3 b1 b2 c1 c2");
    let claims = store.take(1, 3);
    store.write(claims[1..].iter().map(|claim| Write::Outcome(claim.clone(), Outcome::HandBack)).collect());
    assert_eq!([store.next(1), store.next(1), store.next(1)], ["b1", "c1", "a2"]);
}

fn a_groups_turn_follows_its_most_urgent_job(store: &Fixture) {
    fill(store, "a1 a2 b1 b2 c1");
    let cancelled = store.submit(new("c9").group("c").priority(9)).0;
    store.submit(new("a9").group("a").priority(10));
    assert_eq!(store.next(1), "a9");
    store.ok(move |tx| changes::cancel(tx, cancelled));
    store.submit(new("b5").group("b").priority(5));
    assert_eq!([store.next(1), store.next(9)], ["b5", "c1 a1 b1 a2 b2"]);
}

fn long_turns_go_round_and_leave_none_behind(store: &Fixture) {
    block_on(store.client().enqueue_all((0..64 * 32).map(|n| new("").group((n % 64).to_string())))).unwrap();
    let request = ClaimRequest { queue: "q".into(), room: 0, ahead: 32 * 16, limits: Limits::default(), chunk: None };
    let claim = || {
        let request = request.clone();
        let jobs = store.ok(move |tx| crate::store::queue::claims::take(tx, 1, &request)).jobs;
        Vec::from_iter(jobs.into_iter().map(|job| job.claim.group.unwrap().parse::<usize>().unwrap()))
    };
    for first in [0, 32, 0, 32] {
        assert_eq!(claim(), Vec::from_iter((0..32 * 16).map(|n| first + n % 32)));
    }
    assert!(claim().is_empty() && store.rows("SELECT place FROM turns").is_empty());
}

fn a_groups_concurrency_holds_in_a_race_and_holds_no_other(store: &Fixture) {
    store.declare(json!({"group_concurrency": 2}));
    block_on(store.client().enqueue_all((0..300).map(|n| new("").group(["a", "b", "c"][n % 3])))).unwrap();
    fill(store, "-1 -2 -3");
    let mut taken = race(store, |store, host| (0..10).flat_map(|_| ids(&store.take(host, 2))).collect());
    taken.extend(ids(&store.take(1, 99)));
    let running = store.rows("SELECT CAST(sum(size) AS BIGINT) FROM claims GROUP BY grp ORDER BY 1").concat();
    assert_eq!((taken.len(), running), (9, [2, 2, 2, 3].map(Cell::Int).into()));
    assert!(store.take(1, 99).is_empty() && store.promote().is_empty());

    let records = store.ok(|tx| crate::store::db::ClaimRecord::list(tx, None));
    let token = records.iter().find(|claim| claim.has(taken[0])).unwrap().token;
    let claim = Claim { id: taken[0], token, queue: "q".into(), group: store.job(taken[0]).group, ..Claim::default() };
    store.succeed(std::slice::from_ref(&claim));
    assert_eq!(store.promote(), ["q"]);
    assert!(matches!(&store.take(1, 99)[..], [next] if next.group == claim.group));
}

fn an_ordered_group_waits_for_a_retry_and_not_for_a_dead_job(store: &Fixture) {
    store.declare(json!({"ordered": true}));
    let added = fill(store, "a1 a2 a3 b1 b2");
    store.submit(new("a4").group("a").priority(9));
    let first = store.take(1, 9);
    assert_eq!(ids(&first), [added[0], added[3]]);
    store.write(vec![Write::Outcome(first[0].clone(), failure(Some(LEASE))), success(&first[1])]);
    assert_eq!([store.next(9), store.next(9)], ["b2", ""]);
    store.advance(LEASE);
    store.promote();
    let again = store.take(1, 9);
    assert_eq!(ids(&again), [added[0]]);
    store.ok(move |tx| changes::cancel(tx, added[1]));
    assert_eq!(store.next(9), "");
    store.end_run(&again[0], failure(None)).unwrap();
    assert_eq!([store.next(9), store.next(9)], ["a3", ""]);

    store.declare(json!({}));
    assert_eq!(store.next(9), "a4", "it is ordered no more");
}

fn an_order_holds_through_a_rescue_and_for_claimers(store: &Fixture) {
    store.declare(json!({"ordered": true}));
    let added = fill(store, "a1 a2");
    store.join(1);
    let void = store.take(1, 9);
    let claim = || store.ok(|tx| claim_remotely(tx, crate::store::random_id())).map(|job| job.claim);
    assert!(claim().is_none());
    store.silence(1);
    assert_eq!((store.rescue(), store.ok(|tx| remote::is_due(tx, "q"))), (1, true));
    let Claim { id, token, .. } = claim().unwrap();
    assert!(id == added[0] && store.succeed(&void) == [id] && store.take(2, 9).is_empty());
    store.ok(move |tx| remote::end(tx, id, token, &remote::RemoteOutcome::Done(Box::default())));
    assert_eq!(claim().unwrap().id, added[1]);
}

fn a_groups_rate_and_pause_hold_only_that_group(store: &Fixture) {
    store.declare(json!({"group_rate": "2/h"}));
    let client = store.client();
    assert!(block_on(client.pause_group("q", "p")).unwrap() && !block_on(client.pause_group("q", "p")).unwrap());
    fill(store, "p1 a1 a2 a3 -1 -2 -3");
    assert_eq!([store.next(9), store.next(9)], ["a1 -1 a2 -2 -3", ""]);
    assert!(store.promote().is_empty());
    assert!(block_on(client.resume_group("q", "p")).unwrap());
    assert_eq!(store.next(9), "p1");
    store.advance(LEASE - 60_000);
    assert_eq!((store.promote().len(), store.next(9)), (1, "".into()));
    store.advance(60_000);
    assert_eq!((store.promote().len(), store.next(9)), (1, "a3".into()));
}

fn a_stored_limit_beats_the_configuration(store: &Fixture) {
    store.declare(json!({"group_concurrency": 1}));
    let limit = |new| block_on(store.client().limit(new)).unwrap();
    fill(store, "a1 a2 a3 a4 b1 b2");
    assert_eq!([store.next(9), store.next(9)], ["a1 b1", ""]);
    limit(NewLimit::new("q").group("a").concurrency(3));
    assert_eq!(limit(NewLimit::new("q").group("a").rate("1/h")).concurrency, Some(3));
    assert_eq!([store.next(9), store.next(9)], ["a2", ""]);
    limit(NewLimit::new("q").group("a").clear());
    assert!(store.next(9).is_empty() && store.rows("SELECT work FROM limits").is_empty());

    limit(NewLimit::new("q").concurrency(3));
    fill(store, "-1");
    assert_eq!(store.fetch(FetchRequest::default()).limits["q"].concurrency, Some(3));
    assert!(store.ok(|tx| claim_remotely(tx, 7)).is_none());
    limit(NewLimit::new("q").clear());
    assert!(store.ok(|tx| claim_remotely(tx, 7)).is_some());
}

fn held_groups_are_not_looked_at_again(store: &Fixture) {
    store.declare(json!({"ordered": true}));
    let held =
        |delay| (0..3000).map(move |n| new("").group(n.to_string()).delay(std::time::Duration::from_secs(delay)));
    block_on(store.client().enqueue_all(held(3600).chain(held(0)))).unwrap();
    fill(store, "z1");
    assert_eq!((0..100).map(|_| store.next(1)).find(|next| !next.is_empty()).unwrap(), "z1");
    assert!(store.next(1).is_empty() && store.rows("SELECT place FROM turns").is_empty());
}

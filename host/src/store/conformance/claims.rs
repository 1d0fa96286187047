//! Claims, leases, rescue and the limits that hold across hosts.

use workrole_plugin::__private::protocol::{Effects, Job};

use super::*;
use crate::{
    HostState,
    JobState::*,
    store::{
        claims,
        hosts::Beat,
        jobs,
        outcomes::Fence,
        permits::{self, Grant},
        remote,
    },
};

on_both_stores!(
    claims_go_by_priority_then_age_within_a_budget,
    racing_hosts_claim_each_job_once,
    a_rescue_voids_the_token,
    expiry_alone_voids_nothing,
    only_deaths_that_a_job_had_to_itself_kill_it,
    a_host_hands_back_what_it_does_not_hold,
    a_cancelled_run_ends_cancelled,
    a_watched_queue_gives_its_first_job_unless_it_is_paused,
    a_turn_that_stands_by_claims_in_the_commit_of_an_enqueue,
    a_large_turn_records_and_claims_as_a_small_one_does,
    global_concurrency_holds_in_a_race_and_frees_with_the_lease,
    a_rate_holds_in_a_race,
    a_one_time_work_runs_once_per_version,
    a_remote_claim_is_fenced_like_any_other,
);

/// Runs `each` as four processes at once, and gives all that they give, sorted.
pub(super) fn race(store: &Fixture, each: impl Fn(&Fixture, i64) -> Vec<i64> + Sync) -> Vec<i64> {
    let (each, start) = (&each, &std::sync::Barrier::new(4));
    let mut all = std::thread::scope(|scope| {
        let racer = |host| {
            let store = store.another();
            store.ok(|_| Ok(()));
            scope.spawn(move || (start.wait(), each(&store, host)).1)
        };
        [1, 2, 3, 4].map(racer).map(|racer| racer.join().unwrap()).concat()
    });
    all.sort_unstable();
    all
}

fn claims_go_by_priority_then_age_within_a_budget(store: &Fixture) {
    let foreign = store.add(Job { queue: "other".into(), priority: 9, ..job(0) });
    let added = store.add_all([0, i32::MAX, i32::MIN, 0].map(|priority| Job { priority, ..job(0) }).into());
    assert_eq!(ids(&store.take(1, 3)), [added[1], added[0], added[3]]);
    assert_eq!(ids(&store.take(1, 3)), [added[2]]);
    assert_eq!(store.job(foreign).state, Ready);
    store.add_all([3, 3, 3, 1, 1, 1].map(|mib| job(format!("\"{}\"", "x".repeat(mib << 20)))).into());
    assert_eq!([(); 5].map(|()| store.take(1, 9).len()), [1, 1, 1, 2, 1]);
}

fn racing_hosts_claim_each_job_once(store: &Fixture) {
    let added = store.add_all((0..600).map(job).collect());
    let claimed = race(store, |store, host| {
        let batches = std::iter::repeat_with(|| store.take(host, 25)).take_while(|claims| !claims.is_empty());
        batches.inspect(|claims| assert!(store.succeed(claims).is_empty())).flat_map(|claims| ids(&claims)).collect()
    });
    assert_eq!(claimed, added);
    store.sweep(LEASE);
    assert_eq!(store.ok(status::counts)[0].total_done, 600);
}

fn a_rescue_voids_the_token(store: &Fixture) {
    let id = store.add(job(0));
    [1, 2].into_iter().for_each(|host| store.join(host));
    let old = store.take(1, 1).remove(0);
    assert_eq!(store.rescue(), 0);
    store.silence(1);
    assert_eq!(store.rescue(), 1);
    assert!(matches!(store.job(id), job if (job.state, job.attempts, job.interruptions) == (Ready, 0, 1)));
    let new = store.take(2, 1).remove(0);

    assert_eq!(store.succeed(std::slice::from_ref(&old)), [id]);
    assert_eq!(store.settle(&old, failure(None)), Err(ErrorKind::NotFound));
    for fence in [Fence::Job { id, token: old.token }, Fence::Host(1)] {
        let effects = Effects { jobs: vec![job(1)], ..Effects::default() };
        assert_eq!(store.run(move |tx| outcomes::write(tx, fence, &effects)), Err(ErrorKind::NotFound));
    }
    let beat = Some(Beat { state: HostState::Running, report: None });
    assert!(store.turn(Turn { owner: 1, beat, releases: vec![id], ..Turn::default() }).lost);
    assert_eq!(store.succeed(&[new.clone(), old]), [id]);
    assert_eq!(store.job(id).result.unwrap().to_string(), new.token.to_string());
    assert_eq!(store.succeed(&[new]), [id], "an outcome counts once");
}

fn expiry_alone_voids_nothing(store: &Fixture) {
    store.add_all(vec![job(0), job(1)]);
    store.join(1);
    let held = store.take(1, 2);
    store.silence(1);
    assert_eq!(store.ok(|tx| hosts::rescue(tx, 2, LEASE / 2 - 1)), 0, "the rescuer is just back from an outage");
    assert!(store.succeed(&held[..1]).is_empty());
    let beat = Some(Beat { state: HostState::Draining, report: None });
    assert!(!store.turn(Turn { owner: 1, beat, ..Turn::default() }).lost);
    assert_eq!(store.rescue(), 0);
}

fn only_deaths_that_a_job_had_to_itself_kill_it(store: &Fixture) {
    let id = store.add(job(0));
    for host in 1..=8 {
        store.join(host);
        let claim = store.take(host, 1).remove(0);
        if host > 5 {
            store.ok(move |tx| claims::mark_alone(tx, &claim));
        }
        store.silence(host);
        assert_eq!((store.rescue(), store.job(id).state), (1, if host < 8 { Ready } else { Dead }));
    }
}

fn a_host_hands_back_what_it_does_not_hold(store: &Fixture) {
    let added = store.add_all((0..4).map(job).collect());
    let states = || added.iter().map(|id| store.job(*id).state).collect::<Vec<_>>();
    store.join(1);
    assert_eq!(store.take(1, 3).len() + store.take(2, 1).len(), 4);
    store.turn(Turn { owner: 1, releases: vec![added[0], added[3]], held: Some(vec![added[1]]), ..Turn::default() });
    assert_eq!(states(), [Ready, Running, Ready, Running]);
    store.ok(|tx| hosts::leave(tx, 1, None));
    assert_eq!(states(), [Ready, Ready, Ready, Running]);
    assert!(added.iter().map(|id| store.job(*id)).all(|job| job.attempts + job.interruptions == 0));
}

fn watching() -> Turn {
    Turn { owner: 1, slots: 5, watched: vec!["empty".into(), "q".into()], ..Turn::default() }
}

fn taken(seen: &Seen) -> Vec<JobId> {
    seen.taken.iter().flat_map(|(_, taken)| &taken.jobs).map(|job| job.id).collect()
}

fn a_watched_queue_gives_its_first_job_unless_it_is_paused(store: &Fixture) {
    let added = store.add_all(vec![job(0), job(1)]);
    store.join(1);
    for work in [Some("q"), None] {
        store.ok(move |tx| hosts::set_paused(tx, work, true));
        assert!(store.turn(watching()).taken.is_empty());
        store.ok(move |tx| hosts::set_paused(tx, work, false));
    }
    let [first, second] = [store.turn(watching()), store.turn(watching())];
    assert_eq!((taken(&first), first.ready), (vec![added[0]], vec!["q".into()]));
    assert_eq!((taken(&second), second.ready), (vec![added[1]], vec![]));
}

fn a_turn_that_stands_by_claims_in_the_commit_of_an_enqueue(store: &Fixture) {
    let turn = std::sync::Arc::new(watching());
    store.join(1);
    let _withdrawn = turn.stand_by(&store.store);
    assert!(store.store.stand_down());
    let first = store.add(job(0));
    assert_eq!(store.job(first).state, Ready);
    let seen = turn.stand_by(&store.store);
    store.add(job(1));
    assert_eq!((store.job(first).state, store.store.stand_down()), (Running, false));
    assert_eq!(taken(&seen.wait().unwrap()), [first]);
}

fn a_large_turn_records_and_claims_as_a_small_one_does(store: &Fixture) {
    let added = store.add_all((0..301).map(job).collect());
    store.join(1);
    let mut held = store.take(1, 300);
    held[7].token += 1;
    let successes = held.into_iter().map(|claim| Success { claim, result: None, is_call: false }).collect();
    let seen = store.turn(Turn { successes, ..watching() });
    assert_eq!((taken(&seen), seen.void), (vec![added[300]], vec![added[7]]));
    assert_eq!(store.ok(status::counts)[0].done, 299);
}

fn a_cancelled_run_ends_cancelled(store: &Fixture) {
    let added = store.add_all(vec![job(0), job(1)]);
    store.join(1);
    let held = store.take(1, 2);
    added.iter().for_each(|&id| store.ok(move |tx| jobs::cancel(tx, id)));
    store.ok(|tx| hosts::set_paused(tx, Some("q"), true));
    let seen = store.turn(Turn { owner: 1, ..Turn::default() });
    assert_eq!((seen.stopping.len(), seen.paused.contains("q"), store.job(added[0]).state), (2, true, Running));
    store.succeed(&held[..1]);
    store.turn(Turn { owner: 1, releases: vec![added[1]], ..Turn::default() });
    assert!(added.iter().all(|id| store.job(*id).state == Cancelled));
}

fn global_concurrency_holds_in_a_race_and_frees_with_the_lease(store: &Fixture) {
    let limits = Limits::of(&store.declare(json!({"global_concurrency": 3})));
    store.add_all((0..20).map(job).collect());
    let claim = |store: &Fixture, host| {
        store.join(host);
        (0..5).flat_map(|_| ids(&store.take_within(host, 1, limits))).collect()
    };
    assert_eq!(race(store, claim).len(), 3);
    (1..=4).for_each(|host| store.silence(host));
    assert!(store.take_within(5, 9, limits).is_empty());
    assert_eq!(store.rescue(), 3);
    assert_eq!(store.take_within(5, 9, limits).len(), 3);
}

fn a_rate_holds_in_a_race(store: &Fixture) {
    let limits = Limits::of(&store.declare(json!({"rate": "3/h"})));
    store.add_all((0..20).map(job).collect());
    let run = |store: &Fixture, host| {
        let batches = (0..5).map(|_| store.take_within(host, 1, limits));
        batches.inspect(|claims| _ = store.succeed(claims)).flat_map(|claims| ids(&claims)).collect()
    };
    for (wait, starts) in [(0, 3), (LEASE / 2, 0), (LEASE / 2, 3)] {
        store.advance(wait);
        store.sweep(LEASE);
        assert_eq!(race(store, run).len(), starts);
    }
}

fn a_one_time_work_runs_once_per_version(store: &Fixture) {
    let acquire = |permit, host, version: &str| {
        let work = store.declare(json!({"kind": "one-time", "once_per_store": version}));
        store.join(host);
        store.ok(move |tx| permits::acquire(tx, permit, host, &work))
    };
    assert_eq!([acquire(10, 1, "a"), acquire(10, 1, "a")], [Grant::Granted, Grant::Granted]);
    assert_eq!(acquire(11, 2, "a"), Grant::Denied(0));
    store.silence(1);
    store.rescue();
    assert_eq!(acquire(11, 2, "a"), Grant::Granted);
    store.ok(|tx| permits::mark_done(tx, "q", "a").and_then(|()| permits::release(tx, 11, true)));
    assert_eq!([acquire(12, 3, "a"), acquire(13, 3, "b")], [Grant::Needless, Grant::Granted]);
}

fn a_remote_claim_is_fenced_like_any_other(store: &Fixture) {
    let id = store.add(job(0));
    let claim = || store.ok(|tx| remote::claim(tx, crate::store::random_id(), "q", LEASE)).unwrap().token;
    let old = claim();
    assert!(!store.ok(move |tx| remote::extend(tx, id, old, LEASE)));
    store.rows("UPDATE hosts SET beat_at = 0");
    assert_eq!(store.rescue(), 1);
    let new = claim();
    assert_eq!(store.run(move |tx| remote::fail(tx, id, old, "late", false)), Err(ErrorKind::Conflict));
    store.ok(move |tx| remote::complete(tx, id, new, Box::default()));
    assert_eq!(store.job(id).state, Done);
}

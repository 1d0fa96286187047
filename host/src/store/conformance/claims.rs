//! Claims, leases, rescue and the limits that hold across hosts.

use workrole_plugin::__private::protocol::Job;

use super::*;
use crate::JobState::*;

on_both_stores!(
    claims_go_by_priority_then_age_within_a_budget,
    racing_hosts_claim_each_job_once,
    a_rescue_voids_the_token,
    expiry_alone_voids_nothing,
    a_heartbeat_from_the_future_is_pulled_back,
    a_clock_that_steps_back_and_forth_gets_no_host_rescued,
    a_host_that_joins_between_two_steps_of_the_clock_is_not_rescued,
    a_lost_host_is_given_no_jobs,
    a_heartbeat_goes_before_all_that_waits,
    only_deaths_that_a_job_had_to_itself_kill_it,
    a_host_hands_back_what_it_does_not_hold,
    a_cancelled_run_ends_cancelled,
    a_watched_queue_gives_its_first_job_unless_it_is_paused,
    a_fetch_that_stands_by_claims_in_the_commit_of_an_enqueue,
    a_large_write_and_a_fetch_do_what_small_ones_do,
    global_concurrency_holds_in_a_race_and_frees_with_the_lease,
    a_rate_holds_in_a_race,
    a_large_rate_holds_in_few_rows,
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
            scope.spawn(move || {
                start.wait();
                each(&store, host)
            })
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
    assert_eq!(store.counts()[0].total_done, 600);
}

fn a_rescue_voids_the_token(store: &Fixture) {
    let id = store.add(job(0));
    store.join(1);
    store.join(2);
    let old = store.take(1, 1).remove(0);
    assert_eq!(store.rescue(), 0);
    store.silence(1);
    assert_eq!(store.rescue(), 1);
    assert!(matches!(store.job(id), job if (job.state, job.attempts, job.interruptions) == (Ready, 0, 1)));
    let new = store.take(2, 1).remove(0);

    assert_eq!(store.succeed(std::slice::from_ref(&old)), [id]);
    assert_eq!(store.end_run(&old, failure(None)), Err(ErrorKind::NotFound));
    assert_eq!(store.end_run(&old, Outcome::HandBack), Err(ErrorKind::NotFound));
    assert_eq!(
        store.write(vec![follow_up(1, fence(&old)), follow_up(2, Fence::Host(1))]),
        vec![Err(ErrorKind::NotFound); 2]
    );
    assert!(store.beat(1));
    assert_eq!(store.succeed(&[new.clone(), old]), [id]);
    assert_eq!(store.job(id).result.unwrap().to_string(), new.token.to_string());
    assert_eq!(store.succeed(&[new]), [id], "an outcome counts once");
}

fn expiry_alone_voids_nothing(store: &Fixture) {
    store.add_all(vec![job(0), job(1)]);
    store.join(1);
    let held = store.take(1, 2);
    store.silence(1);
    assert_eq!(store.rescue_after(LEASE / 2 - 1, i64::MAX), 0, "the rescuer is just back from an outage");
    let last_beat = store.status().hosts[0].heartbeat.0;
    assert_eq!(store.rescue_after(LEASE, last_beat + LEASE / 2 - 1), 0, "the store may have stalled since");
    assert!(store.succeed(&held[..1]).is_empty());
    assert!(!store.beat(1));
    assert_eq!(store.rescue(), 0);
}

fn a_heartbeat_from_the_future_is_pulled_back(store: &Fixture) {
    store.join(1);
    store.rows("UPDATE hosts SET beat_at = beat_at + 100 * lease");
    let before = store.ok(|tx| Ok(tx.now));
    assert_eq!(store.rescue_after(LEASE, before), 0);
    let status = store.status();
    assert!((before..=status.now.0).contains(&status.hosts[0].heartbeat.0));
}

/// Unlike `advance`, a real step leaves the heartbeats as they are.
fn step_clock(store: &Fixture, millis: i64) {
    store.advance(millis);
    store.rows(&format!("UPDATE hosts SET beat_at = beat_at - ({millis})"));
}

fn a_host_that_joins_between_two_steps_of_the_clock_is_not_rescued(store: &Fixture) {
    store.add(job(0));
    store.join(1);
    let writable_at = store.ok(|tx| Ok(tx.now));
    step_clock(store, -2 * LEASE);
    store.join(2);
    store.take(2, 1);
    step_clock(store, 2 * LEASE);
    assert_eq!(store.rescue_after(LEASE, writable_at), 0);
    assert!(!store.beat(2));
}

fn a_clock_that_steps_back_and_forth_gets_no_host_rescued(store: &Fixture) {
    store.add(job(0));
    store.join(1);
    store.take(1, 1);
    let writable_at = store.ok(|tx| Ok(tx.now));
    step_clock(store, -2 * LEASE);
    assert!(reply!(store, Heartbeat, heartbeat(1)).now < writable_at, "a heartbeat still tells the clock");
    assert_eq!(store.rescue_after(LEASE, writable_at), 0, "a rescuer that has not seen the step");
    assert_eq!(store.rescue_after(0, 0), 0, "one that has only just seen it");
    step_clock(store, 4 * LEASE);
    assert_eq!(store.rescue_after(LEASE, writable_at), 0);
    assert!(!store.beat(1));
}

fn a_lost_host_is_given_no_jobs(store: &Fixture) {
    store.join(1);
    store.silence(1);
    store.rescue();
    let id = store.add(job(0));
    let reply = store.fetch(watching());
    assert!(reply.lost && reply.taken.is_empty());
    assert!(matches!(store.job(id), job if (job.state, job.interruptions) == (Ready, 0)));
}

/// Clients' operations that each outlast a transaction's time, and that end only one by one as the test lets them.
fn a_heartbeat_goes_before_all_that_waits(store: &Fixture) {
    store.join(1);
    let (started, has_started) = std::sync::mpsc::channel();
    let slow = |_| {
        let ((release, released), started) = (std::sync::mpsc::channel::<()>(), started.clone());
        let op = move |tx: &mut Tx| {
            _ = started.send(());
            _ = released.recv();
            while !tx.is_late() {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            Ok(())
        };
        drop(store.store.write(op));
        release
    };
    let mut releases = Vec::from_iter((0..3).map(slow));
    has_started.recv().unwrap();
    let (answers, mut answered) = tokio::sync::mpsc::unbounded_channel();
    store.store.submit(vec![(0, Request::Fetch(watching())), (1, Request::Heartbeat(heartbeat(1)))], &answers);
    if store.store.has_one_writer() {
        releases.remove(0);
    }
    assert!(matches!(answered.blocking_recv(), Some((1, Ok(Reply::Heartbeat(_))))));
    releases.drain(..releases.len() - 1);
    assert!(matches!(answered.blocking_recv(), Some((0, Ok(Reply::Fetch(_))))), "it waits for one of them at most");
}

fn only_deaths_that_a_job_had_to_itself_kill_it(store: &Fixture) {
    let id = store.add(job(0));
    for host in 1..=8 {
        store.join(host);
        let claim = store.take(host, 1).remove(0);
        if host > 5 {
            assert_eq!(store.write(vec![Write::MarkSoleSuspect(claim)]), [Ok(vec![])]);
        }
        store.silence(host);
        assert_eq!((store.rescue(), store.job(id).state), (1, if host < 8 { Ready } else { Dead }));
    }
}

fn a_host_hands_back_what_it_does_not_hold(store: &Fixture) {
    let added = store.add_all((0..4).map(job).collect());
    let states = || added.iter().map(|id| store.job(*id).state).collect::<Vec<_>>();
    store.join(1);
    let (held, _foreign) = (store.take(1, 3), store.take(2, 1));
    store.end_run(&held[0], Outcome::HandBack).unwrap();
    let held = Some(vec![(held[1].id, held[1].token), (held[2].id, held[2].token - 1)]);
    store.fetch(FetchRequest { owner: 1, held, ..FetchRequest::default() });
    assert_eq!(states(), [Ready, Running, Ready, Running]);
    store.ok(|tx| hosts::leave(tx, 1, None));
    assert_eq!(states(), [Ready, Ready, Ready, Running]);
    assert!(added.iter().map(|id| store.job(*id)).all(|job| job.attempts + job.interruptions == 0));
}

fn watching() -> FetchRequest {
    FetchRequest { owner: 1, slots: 5, watched: vec!["empty".into(), "q".into()], ..FetchRequest::default() }
}

fn taken(seen: &FetchReply) -> Vec<JobId> {
    seen.taken.iter().flat_map(|(_, taken)| &taken.jobs).map(|job| job.claim.id).collect()
}

fn a_watched_queue_gives_its_first_job_unless_it_is_paused(store: &Fixture) {
    let added = store.add_all(vec![job(0), job(1)]);
    store.join(1);
    for work in [Some("q"), None] {
        store.ok(move |tx| admin::limits::set_paused(tx, work, true));
        assert!(store.fetch(watching()).taken.is_empty());
        store.ok(move |tx| admin::limits::set_paused(tx, work, false));
    }
    let [first, second] = [store.fetch(watching()), store.fetch(watching())];
    assert_eq!((taken(&first), first.ready), (vec![added[0]], vec!["q".into()]));
    assert_eq!((taken(&second), second.ready), (vec![added[1]], vec![]));
}

fn a_fetch_that_stands_by_claims_in_the_commit_of_an_enqueue(store: &Fixture) {
    let (answers, mut answered) = tokio::sync::mpsc::unbounded_channel();
    store.join(1);
    store.store.stand_by(1, watching(), &answers);
    store.store.stand_down();
    assert!(matches!(answered.try_recv(), Ok((1, Ok(Reply::Nothing)))));
    let first = store.add(job(0));
    assert_eq!(store.job(first).state, Ready);
    store.store.stand_by(2, watching(), &answers);
    store.add(job(1));
    store.store.stand_down();
    assert!(matches!(answered.blocking_recv(), Some((2, Ok(Reply::Fetch(reply)))) if taken(&reply) == [first]));
}

fn a_large_write_and_a_fetch_do_what_small_ones_do(store: &Fixture) {
    let added = store.add_all((0..301).map(job).collect());
    store.join(1);
    let mut held = store.take(1, 300);
    held[7].token += 1;
    let answers = store
        .ask_all(vec![Request::Write(write_batch(held.iter().map(success).collect())), Request::Fetch(watching())]);
    let [Ok(Reply::Write(written)), Ok(Reply::Fetch(reply))] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!((taken(reply), written.iter().position(Result::is_err)), (vec![added[300]], Some(7)));
    assert_eq!(store.counts()[0].done, 299);
}

fn a_cancelled_run_ends_cancelled(store: &Fixture) {
    let added = store.add_all(vec![job(0), job(1)]);
    store.join(1);
    let held = store.take(1, 2);
    for &id in &added {
        assert!(store.ok(move |tx| changes::cancel(tx, id)));
    }
    store.ok(|tx| admin::limits::set_paused(tx, Some("q"), true));
    let seen = store.fetch(FetchRequest { owner: 1, ..FetchRequest::default() });
    assert_eq!((seen.stopping.len(), seen.paused.covers("q"), store.job(added[0]).state), (2, true, Running));
    store.succeed(&held[..1]);
    store.end_run(&held[1], Outcome::HandBack).unwrap();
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
    for host in 1..=4 {
        store.silence(host);
    }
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

fn a_large_rate_holds_in_few_rows(store: &Fixture) {
    let limits = Limits::of(&store.declare(json!({"rate": "600/h"})));
    store.add_all(vec![job(0); 1300]);
    let starts = |tries| {
        let take = move |tx: &mut Tx| take(tx, 1, 1, limits).map(|taken| taken.jobs.len());
        store.ok(move |tx| (0..tries).map(|_| take(tx)).sum::<Result<usize>>())
    };
    assert_eq!(starts(100), 100);
    store.advance(LEASE / 2);
    assert_eq!(starts(510), 500);
    assert!(store.rows("SELECT id FROM permits").len() < 100);
    store.advance(LEASE / 2);
    assert_eq!(starts(110), 100);
}

fn a_one_time_work_runs_once_per_version(store: &Fixture) {
    let acquire = |permit, host, version: &str| {
        let work = store.declare(json!({"kind": "one-time", "once_per_store": version}));
        store.join(host);
        reply!(store, Acquire, permit, host, work.into())
    };
    assert_eq!([acquire(10, 1, "a"), acquire(10, 1, "a")], [Grant::Granted, Grant::Granted]);
    assert_eq!(acquire(11, 2, "a"), Grant::Denied(None));
    store.silence(1);
    store.rescue();
    assert_eq!(acquire(11, 2, "a"), Grant::Granted);
    let once = Some(("q".into(), "a".into()));
    let done = Write::Effects { id: 1, fence: Fence::Host(2), effects: Box::default(), once };
    assert_eq!(store.write(vec![done, Write::ReturnPermit { id: 11, used: true }]), [Ok(vec![]), Ok(vec![])]);
    assert_eq!([acquire(12, 3, "a"), acquire(13, 3, "b")], [Grant::Needless, Grant::Granted]);
}

fn a_remote_claim_is_fenced_like_any_other(store: &Fixture) {
    let id = store.add(job(0));
    let claim = || store.ok(|tx| claim_remotely(tx, crate::store::random_id())).unwrap().claim.token;
    let old = claim();
    assert!(!store.ok(move |tx| remote::extend(tx, id, old, LEASE)));
    store.rows("UPDATE hosts SET beat_at = 0");
    assert_eq!(store.rescue(), 1);
    let new = claim();
    assert_eq!(
        store.run(move |tx| remote::end(tx, id, old, &remote::RemoteOutcome::Later(0, None)).map(drop)),
        Err(ErrorKind::Conflict)
    );
    store.ok(move |tx| remote::end(tx, id, new, &remote::RemoteOutcome::Done(Box::default())));
    assert_eq!(store.job(id).state, Done);
}

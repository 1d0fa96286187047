//! Keys that are replaced, kept and passed on.

use std::time::Duration;

use super::{claims::race, *};
use crate::{JobState::*, NewJob, OnDuplicate};

on_both_stores!(
    a_job_that_keeps_its_key_can_still_reschedule_itself,
    a_waiting_holder_takes_the_last_payload_and_time,
    one_successor_waits_behind_a_running_holder,
    a_holder_that_would_wait_again_gives_way,
    a_cancelled_run_is_followed_by_its_replacement,
    a_kept_key_outlives_only_a_success,
    a_key_that_is_always_kept_outlives_any_end,
    a_job_can_be_dead_from_the_start,
    the_last_payload_runs_in_a_race,
);

const HOUR: Duration = Duration::from_hours(1);

fn latest(payload: &str) -> NewJob {
    new(payload).key("k").on_duplicate(OnDuplicate::Replace)
}

fn a_waiting_holder_takes_the_last_payload_and_time(store: &Fixture) {
    let (id, created) = store.submit(latest(&"large".repeat(99)).group("g"));
    store.end_run(&store.take(1, 1)[0], failure(Some(LEASE))).unwrap();
    assert_eq!((created, store.submit(latest("b").delay(HOUR).meta("n", "1"))), (true, (id, false)));
    assert!(store.next(1).is_empty());
    assert_eq!((store.submit(new("ignored").key("k")), store.job(id).attempts), ((id, false), 0));
    let all = block_on(store.client().submit_all([latest("c"), latest(&"d".repeat(300))])).unwrap();
    assert!(all.iter().all(|job| job.id == id) && store.job(id).meta.is_empty());
    assert_eq!(store.next(9), "d".repeat(300));
}

fn one_successor_waits_behind_a_running_holder(store: &Fixture) {
    let (holder, claims) = (store.submit(latest("a")).0, store.take(1, 1));
    assert_eq!(store.submit(new("ignored").key("k")), (holder, false));
    let (next, created) = store.submit(latest("b"));
    assert!(created && store.submit(latest("c").delay(HOUR)) == (next, false));
    assert_eq!(store.run(move |tx| changes::retry(tx, next)), Err(ErrorKind::Conflict));
    store.advance(LEASE / 2);
    store.succeed(&claims);
    assert!(store.promote().is_empty() && store.job(next).run_at.is_some());
    store.advance(LEASE / 2);
    assert_eq!((store.promote().len(), store.next(9)), (1, "c".into()));

    let (third, _) = store.submit(latest("d"));
    store.advance(LEASE);
    assert!(store.promote().is_empty(), "it overlaps its holder");
    store.ok(move |tx| changes::cancel(tx, third));
    assert_eq!(store.submit(new("ignored").key("k")), (next, false));
}

fn a_holder_that_would_wait_again_gives_way(store: &Fixture) {
    store.submit(latest("0"));
    let mut holder = store.take(1, 1).remove(0);
    for outcome in [failure(Some(LEASE)), Outcome::HandBack, Outcome::Later(0)] {
        let (next, _) = store.submit(latest("1"));
        store.end_run(&holder, outcome).unwrap();
        let job = store.job(holder.id);
        assert_eq!((job.state, job.error.unwrap()), (Cancelled, format!("it was replaced by job {next}")));
        holder = store.take(1, 9).remove(0);
        assert_eq!(holder.id, next);
    }
}

fn a_cancelled_run_is_followed_by_its_replacement(store: &Fixture) {
    let (old, claims) = (store.add(keyed("k")), store.take(1, 1));
    store.ok(move |tx| changes::cancel(tx, old));
    assert!(store.submit(new("again").key("k")).1 && store.next(1).is_empty());
    store.end_run(&claims[0], Outcome::HandBack).unwrap();
    assert_eq!((store.job(old).state, store.next(9)), (Cancelled, "again".into()));
}

fn a_kept_key_outlives_only_a_success(store: &Fixture) {
    let once = || store.submit(new("").key("k").keep_key(HOUR));
    let (dead, _) = once();
    store.end_run(&store.take(1, 1)[0], failure(None)).unwrap();
    let (done, created) = once();
    store.succeed(&store.take(1, 1));
    store.sweep(0);
    assert!(created && done > dead && once() == (done, false));
    store.advance(LEASE);
    assert!(once().1);
    store.succeed(&store.take(1, 1));
    assert!(store.submit(latest("forced").keep_key(HOUR)).1);
    store.succeed(&store.take(1, 1));
    store.advance(LEASE);
    store.sweep(0);
    assert!(store.rows("SELECT job FROM keys").is_empty());
}

fn a_key_that_is_always_kept_outlives_any_end(store: &Fixture) {
    let once = || store.submit(new("").key("k").keep_key_always(HOUR));
    let (id, _) = once();
    store.end_run(&store.take(1, 1)[0], failure(None)).unwrap();
    assert_eq!((once(), store.job(id).state), ((id, false), Dead));
    store.ok(move |tx| changes::retry(tx, id));
    store.advance(LEASE);
    assert_eq!((once(), store.job(id).state), ((id, false), Ready));
    store.ok(move |tx| changes::cancel(tx, id));
    assert_eq!((once(), store.job(id).state), ((id, false), Cancelled));
    store.ok(move |tx| changes::retry(tx, id));
    store.succeed(&store.take(1, 1));
    assert_eq!((once(), store.job(id).state), ((id, false), Done));
    store.advance(LEASE);
    let (id, is_new) = once();
    assert!(is_new);

    // A replace brings its own rule.
    let replace = |job: crate::NewJob| store.submit(job.key("k").on_duplicate(crate::OnDuplicate::Replace)).0;
    assert_eq!(replace(new("").keep_key(HOUR)), id);
    store.ok(move |tx| changes::cancel(tx, id));
    let (id, is_new) = store.submit(new("").key("k"));
    assert!(is_new && replace(new("").keep_key_always(HOUR)) == id);
    store.ok(move |tx| changes::cancel(tx, id));
    assert_eq!(once(), (id, false));
}

fn a_job_can_be_dead_from_the_start(store: &Fixture) {
    store.submit(new("runs"));
    let run = store.take(1, 1).remove(0);
    let add_dead = |id, key: &str| {
        let mut job = new("garbled").key(key).keep_key_always(HOUR).group("g").checked().unwrap();
        job.options_mut().dead = Some("it is not JSON".into());
        let write = Write::Effects { id, fence: fence(&run), effects: effects(vec![job], vec![]), once: None };
        store.write(vec![write]).remove(0).unwrap()[0]
    };
    let (live, _) = store.submit(new("live").key("taken"));
    store.submit(new("later").delay(HOUR));
    let dead = store.job(add_dead(1, "k"));
    assert_eq!((dead.state, dead.error.as_deref()), (Dead, Some("it is not JSON")));
    assert_eq!((add_dead(2, "k"), add_dead(3, "taken"), store.job(live).state), (dead.id, live, Ready));

    let waiting = |queue: &str| store.ask(Request::Waiting(queue.into()));
    assert!(matches!((waiting(&dead.queue), waiting("other")), (Ok(Reply::Waiting(2)), Ok(Reply::Waiting(0)))));
    assert_eq!(store.next(9), "live");
    assert!(matches!(waiting(&dead.queue), Ok(Reply::Waiting(1))));
}

fn the_last_payload_runs_in_a_race(store: &Fixture) {
    race(store, |store, host| {
        for round in 0..40 {
            if host <= 2 {
                store.submit(new(&round.to_string()).key(host.to_string()).on_duplicate(OnDuplicate::Replace));
            }
            let claims = store.take(host, 1);
            assert!(
                store
                    .rows("SELECT key FROM job_states WHERE state = 'running' GROUP BY key HAVING count(*) > 1")
                    .is_empty()
            );
            // The fixture's writes are not tried again, as a host's are.
            let outcome = |claim: &Claim| write_batch(vec![success(claim)]);
            for claim in &claims {
                while store.ask(Request::Write(outcome(claim))).is_err() {}
            }
        }
        Vec::new()
    });
    store.sweep(LEASE);
    store.succeed(&store.take(1, 9));
    assert_eq!(store.rows("SELECT id FROM job_states WHERE state = 'done' AND payload = '\"39\"'").len(), 2);
}

fn a_job_that_keeps_its_key_can_still_reschedule_itself(store: &Fixture) {
    store.submit(new("first").key("k").keep_key(Duration::from_hours(1)));
    store.end_run(&store.take(1, 1)[0], done_with(vec![keyed("k")], vec![])).unwrap();
    assert_eq!(store.take(1, 9).len(), 1);
}

//! Expiry, schedules, and limits or a clock that change.

use std::time::Duration;

use super::{claims::race, *};
use crate::{JobState::*, NewSchedule, model::Rate};

on_both_stores!(
    a_fast_clock_keeps_no_key_and_no_expiry_for_longer,
    a_job_expires_at_a_claim_or_a_sweep,
    the_stores_clock_says_whether_a_request_would_expire_before_its_time,
    a_stored_schedule_ticks_once_and_counts_its_skips,
    a_stored_schedule_starts_instances,
    a_changed_schedule_does_not_overlap_its_old_self,
    a_raised_rate_holds_at_once,
    what_a_fast_clock_has_timed_begins_again,
    a_clock_before_the_release_corrects_nothing,
    a_claim_that_keeps_expiring_says_so,
);

const HOUR: Duration = Duration::from_hours(1);

fn a_job_expires_at_a_claim_or_a_sweep(store: &Fixture) {
    let [retried, claimed, swept] = [(); 3].map(|()| store.submit(new("").expires(HOUR).batch("b")).0);
    let running = store.take(1, 1).remove(0);
    store.advance(LEASE);
    assert!(store.take(1, 1).is_empty());
    store.end_run(&running, failure(Some(0))).unwrap();
    store.sweep(2 * LEASE);
    for job in [retried, claimed, swept].map(|id| store.job(id)) {
        assert!(job.state == Cancelled && job.error.unwrap().contains("expired"));
        assert_eq!(job.started_at.is_some(), job.id == retried);
    }
    assert_eq!((store.counts()[0].total_expired, block_on(store.client().batch("b")).unwrap().cancelled), (3, 3));
}

fn a_stored_schedule_ticks_once_and_counts_its_skips(store: &Fixture) {
    let set = |payload| {
        block_on(store.client().set_schedule(NewSchedule::queue("s", "1h", "q", payload).group("g"))).unwrap()
    };
    let first = set("old").next_run;
    store.advance(LEASE / 2);
    assert!(set("new").next_run == first && store.fetch(FetchRequest::default()).next_due == first.map(|at| at.0));
    for _ in 0..2 {
        store.advance(5 * LEASE);
        race(store, |store, _| {
            store.promote();
            Vec::new()
        });
    }
    let listed = block_on(store.client().schedules(None, 9)).unwrap().remove(0);
    assert!(listed.skipped == 1 && listed.last_run.is_some() && store.payloads("q") == [json!("new")]);
    assert_eq!(store.take(1, 9)[0].group.as_deref(), Some("g"));
    block_on(store.client().remove_schedule("s")).unwrap();
    assert_eq!(block_on(store.client().remove_schedule("s")).unwrap_err().kind(), ErrorKind::NotFound);
}

fn a_stored_schedule_starts_instances(store: &Fixture) {
    let tick =
        block_on(store.client().set_schedule(NewSchedule::workflow("s", "1h", "q", &7))).unwrap().next_run.unwrap();
    for _ in 0..2 {
        store.advance(LEASE);
        store.promote();
    }
    let instances = store.ok(|tx| instances::list(tx, &Default::default(), 9));
    assert_eq!((instances.len(), &instances[1].key, instances[1].input.as_str()), (2, &format!("s {tick}"), "7"));
}

fn a_changed_schedule_does_not_overlap_its_old_self(store: &Fixture) {
    for ticks in [vec![hourly("q")], vec![Tick { text: "60m".into(), ..hourly("q") }]] {
        store.declare(json!({"schedule": ticks[0].text}));
        reply!(store, Tick, ticks.clone());
        store.advance(LEASE);
        reply!(store, Tick, ticks);
    }
    assert_eq!((store.payloads("q").len(), store.status().works[0].skipped_ticks), (1, 1));
}

fn rate(rate: &str) -> Limits {
    Limits { concurrency: None, rate: Rate::parse(rate).ok() }
}

fn a_raised_rate_holds_at_once(store: &Fixture) {
    store.add_all(vec![job(0); 9]);
    assert_eq!(store.take_within(1, 9, rate("2/day")).len(), 2);
    assert_eq!(store.take_within(1, 9, rate("3/h")).len(), 1);
    store.advance(LEASE);
    assert_eq!(store.take_within(1, 9, rate("3/h")).len(), 3);
}

fn what_a_fast_clock_has_timed_begins_again(store: &Fixture) {
    store.advance(48 * LEASE);
    let fixed = store.add(protocol::Job { at: Some(store.ok(|tx| Ok(tx.now)) + LEASE), ..job("\"fixed\"") });
    store.add_all(vec![job("\"retried\""), protocol::Job { delay: LEASE, ..job("\"delayed\"") }]);
    store.end_run(&store.take_within(1, 1, rate("1/h"))[0], failure(Some(LEASE))).unwrap();
    reply!(store, Tick, vec![hourly("ticked")]);
    block_on(store.client().set_schedule(NewSchedule::queue("s", "1h", "stored", &()))).unwrap();

    store.advance(-48 * LEASE);
    store.sweep(LEASE);
    reply!(store, Tick, vec![hourly("ticked")]);
    assert!(store.promote().is_empty() && store.take_within(1, 1, rate("1/h")).is_empty());
    store.advance(LEASE);
    reply!(store, Tick, vec![hourly("ticked")]);
    assert_eq!(store.promote(), ["q", "stored", "ticked"]);
    assert_eq!((store.take_within(1, 9, rate("1/h")).len(), store.next(9)), (1, "delayed".into()));
    assert_eq!(store.job(fixed).state, Scheduled);
}

fn a_clock_before_the_release_corrects_nothing(store: &Fixture) {
    let id = store.submit(new("").delay(HOUR)).0;
    let (due, now) = (store.job(id).run_at, store.ok(|tx| Ok(tx.now)));
    store.advance(-now);
    store.sweep(LEASE);
    assert_eq!(store.job(id).run_at, due);
}

fn a_claim_that_keeps_expiring_says_so(store: &Fixture) {
    let id = store.add(job(0));
    for claimer in 1..=3 {
        store.ok(move |tx| claim_remotely(tx, claimer)).unwrap();
        store.silence(claimer);
        store.rescue();
    }
    assert!(store.job(id).error.unwrap().starts_with("its HTTP claim expired 3 times"));
}

fn a_fast_clock_keeps_no_key_and_no_expiry_for_longer(store: &Fixture) {
    store.advance(48 * LEASE);
    store.submit(new("").key("k").keep_key(HOUR));
    store.succeed(&store.take(1, 1));
    let expiring = store.submit(new("").expires(HOUR)).0;
    store.advance(-48 * LEASE);
    store.sweep(LEASE);
    assert_eq!((store.submit(new("").key("k")).1, store.job(expiring).state), (false, Ready));
    store.advance(3_600_001);
    store.sweep(LEASE);
    assert_eq!((store.submit(new("").key("k")).1, store.job(expiring).state), (true, Cancelled));
}

fn the_stores_clock_says_whether_a_request_would_expire_before_its_time(store: &Fixture) {
    let hour = Duration::from_hours(1);
    let in_hours = |hours: u32| new("").at(std::time::SystemTime::now() + hours * hour).expires(hour);
    let send =
        |hours| block_on(store.client().call_detached(crate::Call::new(in_hours(hours)))).map_err(|it| it.kind());
    assert_eq!(send(24), Err(ErrorKind::Invalid));
    store.advance(24 * LEASE);
    assert!(send(24).is_ok());

    // One that is refused takes no other of its transaction along.
    let request =
        |job: crate::NewJob| calls::Request { job: job.checked().unwrap(), attempts: 1, timeout: LEASE, fence: None };
    let requests = [request(in_hours(48)), request(new(""))];
    let answers = store.ok(move |tx| calls::send(tx, 7, &requests));
    assert!(matches!(answers[..], [Err(calls::Refusal::Invalid(_)), Ok(_)]), "{answers:?}");
    assert_eq!(store.number("SELECT count(*) FROM jobs"), 2);
}

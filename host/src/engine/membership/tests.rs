use super::*;
use crate::{
    ErrorKind,
    engine::testkit::{cx, events},
};

const SECOND: Duration = Duration::from_secs(1);

fn member(cx: &mut EngineContext) -> Membership {
    let mut member = Membership::new(&Config::default().lease(6 * SECOND), "host".into(), cx.now);
    member.new_incarnation(cx);
    member
}

/// A heartbeat, a second after the last, that the store answers at this time of its own.
fn beat(member: &mut Membership, cx: &mut EngineContext, now: i64, lost: bool) {
    cx.now += SECOND;
    assert!(member.is_beat_due(cx));
    member.beat(cx, HostState::Running, HostReport::default());
    member.heartbeat_answered(cx, Ok(HeartbeatReply { now, lost }));
}

#[test]
fn the_lease_counts_from_when_the_heartbeat_was_sent() {
    let (cx, sent) = (&mut cx(), Instant::now());
    let mut member = member(cx);
    cx.now = sent;
    member.beat(cx, HostState::Running, HostReport::default());
    cx.now += 5 * SECOND;
    assert!(!member.is_beat_due(cx) && !member.has_lease(cx.now));
    member.heartbeat_answered(cx, Ok(HeartbeatReply { now: 1, lost: false }));
    assert_eq!([5, 6].map(|seconds| member.has_lease(sent + seconds * SECOND)), [true, false]);
}

#[test]
fn a_stall_or_a_step_of_the_clock_wipes_the_evidence() {
    for next in [9_000, 2_999] {
        let cx = &mut cx();
        let mut member = member(cx);
        for now in [1000, 2000, 3000] {
            beat(&mut member, cx, now, false);
        }
        assert!(matches!(member.evidence(cx), Rescue { steady: 2000, writable_at: 2000, .. }));
        beat(&mut member, cx, next, false);
        assert!(matches!(member.evidence(cx), Rescue { steady: 0, writable_at: 0, .. }));
    }
}

#[test]
fn a_host_that_thaws_has_no_evidence() {
    let cx = &mut cx();
    let mut member = member(cx);
    for now in [1000, 2000, 3000] {
        beat(&mut member, cx, now, false);
    }
    for steady in [2000, 0] {
        cx.now += 2 * SECOND;
        assert_eq!(member.evidence(cx).steady, steady);
    }
}

#[test]
fn a_lost_lease_makes_a_new_incarnation_which_joins_again() {
    let mut cx = cx();
    let mut member = member(&mut cx);
    let old = cx.owner;
    beat(&mut member, &mut cx, 1000, false);
    beat(&mut member, &mut cx, 2000, true);
    assert!(events!(cx, Event::LeaseLost => ()).len() == 1 && cx.owner != old && !member.has_lease(cx.now));
    beat(&mut member, &mut cx, 3000, false);
    let sent = events!(cx, Event::Request(_, Request::Heartbeat(beat)) => (beat.owner, beat.join.is_some(), beat.report.is_some()));
    assert_eq!(sent, [(cx.owner, true, true)]);
}

#[test]
fn an_outage_lasts_until_what_failed_succeeds_and_has_an_end() {
    let mut cx = cx();
    let mut member = member(&mut cx);
    member.note_answer(&mut cx, Purpose::Declare, Some(&Error::failed("no")));
    member.note_answer(&mut cx, Purpose::Heartbeat, None);
    assert_eq!(member.outage().unwrap(), "no");
    for (seconds, aborts) in [(300, 0), (1, 1), (1, 0)] {
        cx.now += seconds * SECOND;
        member.watch_store(&mut cx);
        assert_eq!(events!(cx, Event::Abort(_) => ()).len(), aborts);
    }
    member.note_answer(&mut cx, Purpose::Declare, None);
    assert_eq!(member.outage(), None);
}

#[test]
fn a_request_is_overdue_only_after_as_long_as_the_stores_distance_explains() {
    use Purpose::{Fetch, Heartbeat};
    for (purpose, round_trip, seconds, is_outage) in
        [(Fetch, 1, 4, true), (Fetch, 150, 20, false), (Fetch, 150, 40, true), (Heartbeat, 150, 4, true)]
    {
        let cx = &mut cx();
        let mut member = member(cx);
        member.beat(cx, HostState::Running, HostReport::default());
        cx.now += Duration::from_millis(round_trip);
        member.heartbeat_answered(cx, Ok(HeartbeatReply { now: 1, lost: false }));
        member.note_sent(purpose, cx.now);
        cx.now += seconds * SECOND;
        member.watch_store(cx);
        assert_eq!(member.outage().is_some(), is_outage, "{purpose:?} for {seconds} s, {round_trip} ms away");
    }
}

#[test]
fn a_lock_is_an_outage_only_once_it_has_lasted() {
    let cx = &mut cx();
    let mut member = member(cx);
    for is_outage in [false, true] {
        member.note_sent(Purpose::Fetch, cx.now);
        cx.now += 2 * SECOND;
        member.note_answer(cx, Purpose::Fetch, Some(&Error::new(ErrorKind::Busy, "locked")));
        member.watch_store(cx);
        assert_eq!(member.outage().is_some(), is_outage);
    }
    member.note_answer(cx, Purpose::Fetch, None);
    assert_eq!(member.outage(), None);
}

#[test]
fn a_store_that_has_become_too_new_ends_the_host_at_once() {
    let mut cx = cx();
    member(&mut cx).note_answer(&mut cx, Purpose::Sweep, Some(&Error::too_new("format 9")));
    assert_eq!(events!(cx, Event::Abort(why) => why), ["format 9"]);
}

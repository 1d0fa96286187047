use serde_json::json;

use super::*;
use crate::{
    Error,
    engine::{
        testkit::{cx, events, spec},
        types::{FinishedRun, Start, Verdict, Waiter},
    },
    store::types::{Fence, Grant, Write},
};

fn active(goal: Goal) -> Lifecycle {
    let mut life = Lifecycle::new(&Config::default().grace(Duration::from_secs(10)));
    life.pursue(1, goal);
    assert!(life.enter() && life.is_active());
    life
}

#[test]
fn a_stop_drains_cancels_kills_and_gives_up_in_turn() {
    let mut cx = cx();
    let mut life = active(Goal::Stopped);
    life.stop(&mut cx, 1);
    let mut after = |seconds| {
        cx.now += Duration::from_secs(seconds);
        life.advance_stop(&mut cx, Unfinished { runs: 1, unkillable: 0, has_writes: false });
        let steps = events!(cx, event @ (Event::CancelAll | Event::KillAll) => matches!(event, Event::KillAll));
        (life.may_start(), steps, life.end().map(|end| end.is_ok()))
    };
    assert_eq!(after(9), (true, vec![], None));
    assert_eq!(after(1), (false, vec![false], None));
    assert_eq!(after(3), (false, vec![true], None));
    assert_eq!(after(5), (false, vec![], Some(false)));
}

#[test]
fn a_host_that_has_missed_the_end_of_its_grace_still_gives_time_to_clean_up() {
    let mut cx = cx();
    let mut life = active(Goal::Stopped);
    life.stop(&mut cx, 1);
    cx.now += Duration::from_secs(60);
    life.advance_stop(&mut cx, Unfinished { runs: 1, unkillable: 0, has_writes: false });
    assert!(events!(cx, Event::KillAll => ()).is_empty() && life.end().is_none());
}

#[test]
fn a_straggler_holds_the_callers_only_until_it_is_overdue_and_the_lease_until_it_returns() {
    let mut cx = cx();
    let mut life = active(Goal::Stopped);
    life.stop(&mut cx, 1);
    life.hurry(cx.now);
    let mut after = |seconds, runs, has_writes| {
        cx.now += Duration::from_secs(seconds);
        life.advance_stop(&mut cx, Unfinished { runs, unkillable: runs, has_writes });
        (life.end().map(|end| end.is_ok()), life.is_over())
    };
    assert_eq!([after(0, 1, false), after(2, 1, false), after(1, 1, true)], [(None, false); 3]);
    assert_eq!([after(0, 1, false), after(3600, 1, false), after(1, 0, true)], [(Some(true), false); 3]);
}

#[test]
fn the_last_goal_is_reached_only_once_the_host_has_left_and_swept() {
    let mut cx = cx();
    let mut life = active(Goal::Idle);
    life.check_goals(&mut cx, Progress { is_set_up: true, is_idle: true, is_settled: true });
    assert!(life.is_about_to_leave());
    life.leave(&mut cx, HostReport::default());
    life.left(&mut cx, true);
    assert_eq!(events!(cx, Event::Request(purpose, _) => purpose), [Purpose::Leave, Purpose::LastSweep]);
    assert!(cx.outputs.is_empty());
    life.left(&mut cx, false);
    assert!(matches!(cx.outputs[..], [Output::Reached(1)]) && life.end().is_none());
}

fn start(set_up: &mut SetUp, cx: &mut EngineContext) -> Start {
    set_up.advance(cx, true);
    set_up.advance(cx, true);
    let [start] = <[_; 1]>::try_from(events!(*cx, Event::Start(start) => start)).ok().expect("one at a time");
    start
}

fn succeed(set_up: &mut SetUp, cx: &mut EngineContext, start: Start) {
    let verdict = Verdict::Done { result: None, effects: None };
    set_up.run_finished(
        cx,
        FinishedRun { id: 1, start, process: None, fence: Fence::Host(7), took: None, had_slot: true, verdict },
    );
}

#[test]
fn one_time_works_run_by_priority_and_once_whatever_library_has_them() {
    let (mut cx, mut set_up) = (cx(), SetUp::default());
    let works = [("low", 1), ("high", 2)].map(|(name, priority)| spec(name, "one-time", json!({"priority": priority})));
    set_up.add(1, works.to_vec());
    for name in ["high", "low"] {
        let start = start(&mut set_up, &mut cx);
        assert_eq!((&*start.spec.name, set_up.is_finished()), (name, false));
        succeed(&mut set_up, &mut cx, start);
    }
    set_up.add(2, works.to_vec());
    set_up.advance(&mut cx, true);
    assert_eq!((events!(cx, Event::Activate(library) => library), set_up.is_finished()), (vec![1, 2], true));
}

#[test]
fn a_work_that_runs_once_per_store_keeps_its_permit_until_it_is_written_and_runs_again_if_that_was_void() {
    let (mut cx, mut set_up) = (cx(), SetUp::default());
    set_up.add(1, vec![spec("migrate", "one-time", json!({"once_per_store": "1"}))]);
    for answer in [Err(Error::not_found("void")), Ok(())] {
        set_up.advance(&mut cx, true);
        let permit = events!(cx, Event::Request(Purpose::Permit { work: None, permit, .. }, _) => permit)[0];
        set_up.permit_answered(&mut cx, permit, Ok(Grant::Granted));
        let start = start(&mut set_up, &mut cx);
        succeed(&mut set_up, &mut cx, start);
        assert!(matches!(
            events!(cx, Event::Write(write, then) => (write, then))[..],
            [(Write::Effects { once: Some(_), .. }, Waiter::OneTime)]
        ));
        set_up.written(&mut cx, answer);
        assert_eq!(events!(cx, Event::Write(Write::ReturnPermit { id, .. }, _) => id), [permit]);
    }
    set_up.advance(&mut cx, true);
    assert!(set_up.is_finished());
}

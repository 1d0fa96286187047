use serde_json::json;
use workrole_plugin::__private::protocol::{self, End, How, ToHost};

use super::*;
use crate::{
    Error, ErrorKind,
    engine::{
        testkit::{cx, events, job, raw, spec},
        types::Cohort,
    },
};

const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    runs: Runs,
    cx: EngineContext,
}

impl Rig {
    /// So many jobs with a timeout of a second, in process 1. Their runs are numbered from 1.
    fn new(jobs: i64, cohort: Option<Cohort>) -> Self {
        let mut rig = Self { runs: Runs::default(), cx: cx() };
        for id in 1..=jobs {
            rig.start(id, cohort);
        }
        rig
    }

    fn start(&mut self, id: i64, cohort: Option<Cohort>) {
        let (spec, task) = (spec("q", "queue", json!({"timeout": 1000})), Task::Job(job(id)));
        let start = Start { spec, work: Some(0), library: 1, cohort, task, permit: None };
        self.runs.start(&mut self.cx, start, Ok(Place { process: 1, killable: true, is_first: cohort.is_none() }));
    }

    fn end(&mut self, id: RunId, how: How) {
        self.runs.receive(&mut self.cx, 1, ToHost::End(End::new(id, how)));
    }

    fn start_long(&mut self, kind: &str, task: Task) {
        let start =
            Start { spec: spec("long", kind, json!({})), work: Some(1), library: 1, cohort: None, task, permit: None };
        self.runs.start(&mut self.cx, start, Ok(Place { process: 1, killable: true, is_first: true }));
    }

    fn cancelling(&mut self, id: RunId, stalled: u64) {
        self.runs.receive(&mut self.cx, 1, ToHost::Cancelling { id, stalled });
    }

    fn linger(&mut self, id: RunId) {
        self.runs.receive(
            &mut self.cx,
            1,
            ToHost::End(End { lingers: true, ..End::error(id, How::Failed, "its own") }),
        );
    }

    /// Lets the time pass, and ends the process if the host kills it by then.
    fn is_killed_after(&mut self, time: Duration) -> bool {
        self.after(time);
        let is_killed = !events!(self.cx, Event::Kill(process) => process).is_empty();
        if is_killed {
            self.runs.exited(&mut self.cx, 1, "crashed", true);
        }
        is_killed
    }

    fn after(&mut self, time: Duration) {
        self.cx.now += time;
        self.runs.enforce_deadlines(&mut self.cx);
    }

    fn verdicts(&mut self) -> Vec<Verdict> {
        events!(self.cx, Event::RunFinished(run) => run.verdict)
    }

    /// The kinds of message that went to the plugin.
    fn sent(&mut self) -> Vec<String> {
        let kind = |output| match output {
            Output::Send(_, message) => json!(message).as_object().and_then(|kinds| kinds.keys().next().cloned()),
            _ => None,
        };
        self.cx.outputs.drain(..).filter_map(kind).collect()
    }
}

#[test]
fn the_guilty_job_of_500_is_found_with_few_processes_and_few_reruns() {
    let (mut suspects, mut processes, mut reruns) = (500, 0, 0);
    while suspects > 1 {
        let mut rig = Rig::new(suspects, None);
        rig.runs.exited(&mut rig.cx, 1, "crashed", false);
        let mut cohorts =
            events!(rig.cx, Event::RunFinished(FinishedRun { verdict: Verdict::Suspect(_, cohort), .. }) => cohort);
        cohorts.sort_unstable();
        let sizes = Vec::from_iter(cohorts.chunk_by(u64::eq).map(<[_]>::len));
        processes += sizes.len();
        reruns += cohorts.len();
        suspects = sizes[0] as i64;
    }
    assert_eq!((processes, reruns), (24, 571));
    let mut rig = Rig::new(1, None);
    rig.runs.exited(&mut rig.cx, 1, "crashed", false);
    assert!(matches!(rig.verdicts()[..], [Verdict::Failed { crashed: true, .. }]));
}

#[test]
fn a_cohort_constructs_its_work_once() {
    let mut rig = Rig::new(3, Some(9));
    assert_eq!(rig.sent(), ["prepare"]);
    rig.end(1, How::Done);
    rig.start(4, Some(9));
    assert_eq!(rig.sent(), ["run"; 4]);

    let mut rig = Rig::new(2, Some(9));
    rig.end(1, How::Failed);
    assert_eq!(events!(rig.cx, Event::RunFinished(run) => run.took), [None, None], "no attempt is used");
}

#[test]
fn an_ignored_timeout_keeps_its_slot_until_its_process_is_killed_after_its_neighbours() {
    let mut rig = Rig::new(1, None);
    rig.after(SECOND);
    assert_eq!(rig.sent(), ["run", "cancel"]);
    rig.cancelling(1, 0);
    rig.after(OVERDUE - SECOND / 2);
    rig.start(2, None);
    rig.after(SECOND / 2);
    assert_eq!(
        events!(rig.cx, event @ (Event::Retire(..) | Event::Kill(_)) => matches!(event, Event::Kill(_))),
        [false]
    );
    rig.end(2, How::Done);
    rig.after(SECOND);
    assert_eq!((events!(rig.cx, Event::Kill(process) => process), rig.runs.slots()), (vec![1], 1));
    rig.runs.exited(&mut rig.cx, 1, "crashed", true);
    assert!(
        matches!(&rig.verdicts()[..], [Verdict::Failed { error, crashed: true, .. }] if error == "timed out after 1s")
    );
}

#[test]
fn a_crash_is_not_held_against_a_job_that_another_has_run_before() {
    let mut rig = Rig::new(1, None);
    rig.end(1, How::Done);
    rig.start(2, None);
    rig.runs.exited(&mut rig.cx, 1, "crashed", false);
    assert!(matches!(rig.verdicts()[..], [Verdict::Done { .. }, Verdict::Suspect(..)]));
}

#[test]
fn a_timeout_in_a_process_that_does_not_answer_counts_only_against_a_job_that_had_it_alone() {
    for jobs in [1, 2] {
        let mut rig = Rig::new(jobs, None);
        rig.after(SECOND);
        assert!(rig.is_killed_after(OVERDUE));
        match (jobs, &rig.verdicts()[..]) {
            (1, [Verdict::Failed { .. }]) => {}
            (2, [Verdict::Suspect(_, first), Verdict::Suspect(_, second)]) => assert_ne!(first, second),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_timeout_after_a_stall_is_excused_and_an_unwanted_job_does_not_run_again() {
    let mut rig = Rig::new(3, None);
    rig.after(SECOND);
    rig.runs.cancel(&mut rig.cx, 3, Cause::Host);
    for (id, stalled) in [(1, 99), (2, 100), (3, 100)] {
        rig.cancelling(id, stalled);
        rig.end(id, How::Cancelled);
    }
    assert!(matches!(rig.verdicts()[..], [Verdict::Failed { .. }, Verdict::Suspect(..), Verdict::Interrupted]));
}

#[test]
fn a_job_that_is_killed_for_its_neighbour_runs_again_apart() {
    let mut rig = Rig::new(1, None);
    rig.start_long("queue", Task::Job(job(2)));
    rig.after(SECOND);
    rig.cancelling(1, 0);
    assert!(!rig.is_killed_after(OVERDUE) && rig.is_killed_after(deadlines::NEIGHBOURS));
    assert!(matches!(rig.verdicts()[..], [Verdict::Failed { .. }, Verdict::Suspect(..)]));
}

#[test]
fn a_polled_work_is_not_killed_for_its_neighbours_twice_in_a_row() {
    let mut rig = Rig::new(0, None);
    for (hanging, is_killed) in [(1, true), (3, false)] {
        rig.start(1, None);
        rig.start_long("work", Task::Work);
        rig.after(SECOND);
        rig.cancelling(hanging, 0);
        assert_eq!(rig.is_killed_after(OVERDUE + deadlines::NEIGHBOURS), is_killed);
    }
    rig.end(4, How::Done);
    assert!(rig.is_killed_after(SECOND));
}

#[test]
fn an_outcome_waits_for_what_its_run_has_left_going_on() {
    let mut rig = Rig::new(2, None);
    rig.linger(1);
    rig.linger(2);
    assert_eq!((rig.verdicts().len(), rig.runs.slots()), (0, 2));
    rig.runs.receive(&mut rig.cx, 1, ToHost::Settled { id: 1 });
    assert!(matches!(rig.verdicts()[..], [Verdict::Failed { crashed: false, .. }]));
    assert!(rig.is_killed_after(OVERDUE));
    assert!(matches!(&rig.verdicts()[..], [Verdict::Failed { error, .. }] if error == "its own"));
}

#[test]
fn a_failure_that_the_store_has_caused_uses_no_attempt() {
    let mut rig = Rig::new(2, None);
    rig.runs.answered(&mut rig.cx, Asker { process: 1, run: 1, ask: 1 }, Err::<(), _>(Error::store("down")));
    rig.end(1, How::Failed);
    rig.end(2, How::Failed);
    assert!(matches!(rig.verdicts()[..], [Verdict::Interrupted, Verdict::Failed { .. }]));
}

#[test]
fn a_caller_holds_no_slot_and_hears_its_reply_when_it_has_one_again() {
    let (mut rig, asker) = (Rig::new(1, None), Asker { process: 1, run: 1, ask: 5 });
    let request = raw(json!(protocol::Request::Call { job: protocol::Job::new("other", raw(1)), timeout: 9 }));
    rig.runs.receive(&mut rig.cx, 1, ToHost::Ask { id: 1, ask: 5, request });
    assert_eq!((rig.runs.running(), rig.runs.slots()), (1, 0));
    rig.start(2, None);
    rig.runs.call_replied(&mut rig.cx, asker, Ok(raw(1)), false);
    rig.runs.resume_callers(&mut rig.cx, 1);
    assert_eq!(rig.sent(), ["run", "run"]);
    rig.end(2, How::Done);
    rig.runs.resume_callers(&mut rig.cx, 1);
    assert_eq!((rig.sent(), rig.runs.slots()), (vec!["answer".into()], 1));
}

#[test]
fn a_run_whose_call_has_met_an_outage_is_not_blamed_for_running_out_of_time() {
    for (has_outage, is_calls_timeout) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut rig = Rig::new(1, None);
        let request = raw(json!(protocol::Request::Call { job: protocol::Job::new("other", raw(1)), timeout: 9 }));
        rig.runs.receive(&mut rig.cx, 1, ToHost::Ask { id: 1, ask: 5, request });
        if has_outage {
            rig.runs.note_outage();
        }
        if is_calls_timeout {
            let late = Err(Error::new(ErrorKind::Timeout, "late"));
            rig.runs.call_replied(&mut rig.cx, Asker { process: 1, run: 1, ask: 5 }, late, false);
            rig.end(1, How::Failed);
        } else {
            rig.after(SECOND);
            rig.end(1, How::Cancelled);
        }
        match rig.verdicts()[..] {
            [Verdict::Interrupted] => assert!(has_outage),
            [Verdict::Failed { .. }] => assert!(!has_outage),
            ref other => panic!("{other:?}"),
        }
    }
}

#[test]
fn the_payloads_of_running_jobs_are_bounded() {
    let mut rig = Rig::new(0, None);
    rig.runs.bytes = MOST_BYTES - 2 * job(0).payload.len();
    for (id, is_full) in [(1, false), (2, true)] {
        rig.start(id, None);
        assert_eq!(rig.runs.is_full(), is_full);
    }
    rig.end(1, How::Done);
    assert!(!rig.runs.is_full());
}

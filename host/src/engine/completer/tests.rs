use serde_json::json;
use workrole_plugin::__private::protocol::{Effects, Job};

use super::*;
use crate::{
    engine::testkit::{cx, events, job, raw, spec},
    store::types::Fence,
};

struct Rig {
    completer: Completer,
    cx: EngineContext,
}

impl Rig {
    fn new() -> Self {
        Self { completer: Completer::default(), cx: cx() }
    }

    fn finish(&mut self, id: JobId, verdict: Verdict) {
        self.completer.finish(&mut self.cx, job(id), &spec("q", "queue", json!({"attempts": 2})).info, verdict);
    }

    /// What both lanes send now.
    fn send(&mut self) -> Vec<WriteBatch> {
        self.cx.now += TICK;
        self.completer.send(&mut self.cx);
        self.completer.send_contended(&mut self.cx);
        events!(self.cx, Event::Request(_, Request::Write(batch)) => batch)
    }

    fn answer(&mut self, batch: &WriteBatch, answer: Result<Result<Vec<JobId>>>) {
        let created = |ids: Vec<JobId>| ids.into_iter().map(|id| Enqueued::new(id, true)).collect::<Vec<_>>();
        let answer = answer.map(|each| each.map(created));
        self.completer.answered(&mut self.cx, batch.contended, answer.map(|each| vec![each; batch.writes.len()]));
    }

    /// Plays a store in which the jobs that are `locked` meet a lock. Gives the others, and the number of tries.
    fn drain(&mut self, rounds: usize, locked: impl Fn(JobId) -> bool) -> (Vec<JobId>, usize) {
        let (mut written, mut tries) = (Vec::new(), 0);
        for _ in 0..rounds {
            for batch in self.send() {
                let is_locked = ids(&batch).into_iter().any(&locked);
                written.extend(ids(&batch).into_iter().filter(|_| !is_locked));
                self.answer(&batch, if is_locked { Err(Error::new(ErrorKind::Busy, "")) } else { Ok(Ok(Vec::new())) });
                tries += 1;
            }
        }
        written.sort_unstable();
        (written, tries)
    }
}

fn ids(batch: &WriteBatch) -> Vec<JobId> {
    batch.writes.iter().map(|write| if let Write::Outcome(claim, _) = write { claim.id } else { 0 }).collect()
}

fn done(follow_up: Option<bool>) -> Verdict {
    let effects = |fresh| Effects { jobs: vec![Job::new("q", raw(1))], fresh, ..Effects::default() }.into();
    Verdict::Done { result: None, effects: follow_up.map(effects) }
}

#[test]
fn every_kind_of_outcome_shares_one_batch_and_one_batch_is_under_way() {
    let (mut rig, error) = (Rig::new(), String::new());
    let verdicts =
        [done(None), done(Some(true)), Verdict::Later(1), Verdict::Failed { error, permanent: false, crashed: false }];
    for (id, verdict) in (1..).zip(verdicts) {
        rig.finish(id, verdict);
    }
    let first = rig.send();
    rig.finish(5, done(None));
    assert_eq!((first.iter().map(ids).collect(), rig.send().len()), (vec![vec![1, 2, 3, 4]], 0));
    assert_eq!(rig.completer.claims().count(), 5);
    rig.answer(&first[0], Ok(Ok(Vec::new())));
    assert_eq!(rig.drain(1, |_| false).0, [5]);
    assert!(rig.completer.is_empty());
}

#[test]
fn a_write_of_unknown_fate_is_repeated_under_its_id_and_acknowledged_later() {
    let mut rig = Rig::new();
    rig.completer
        .push(Write::Effects { id: 9, fence: Fence::Host(1), effects: Box::default(), once: None }, Waiter::OneTime);
    for answer in [Err(Error::new(ErrorKind::Uncertain, "")), Ok(Ok(vec![3]))] {
        let batch = rig.send().remove(0);
        assert!(matches!(batch.writes[..], [Write::Effects { id: 9, .. }]) && batch.acknowledged.is_empty());
        rig.answer(&batch, answer);
    }
    assert_eq!(events!(rig.cx, Event::Written(Waiter::OneTime, jobs) => jobs.unwrap()[0].id), [3]);
    rig.finish(1, done(None));
    assert_eq!(rig.send()[0].acknowledged, [9]);
}

#[test]
fn only_the_writes_that_meet_a_lock_wait_for_it() {
    let mut rig = Rig::new();
    for id in 0..64 {
        rig.finish(id, done((id < 32).then_some(true)));
    }
    assert_eq!(rig.drain(2, |id| id % 8 == 0 && id < 32).0, Vec::from_iter(32..64), "these attach nothing");
    assert_eq!(rig.drain(40, |id| id % 8 == 0).0, Vec::from_iter((0..32).filter(|id| id % 8 != 0)));
    assert_eq!(rig.drain(9, |_| false), (vec![0, 8, 16, 24], 2), "once the lock is free, they go together");
}

#[test]
fn a_failed_version_check_uses_an_attempt_unless_the_race_was_lost() {
    let mut rig = Rig::new();
    for fresh in [true, false] {
        rig.finish(fresh.into(), done(Some(fresh)));
    }
    let batch = rig.send().remove(0);
    rig.answer(&batch, Ok(Err(Error::conflict("stale"))));
    match &rig.send()[0].writes[..] {
        [Write::Outcome(_, Outcome::Later(0)), Write::Outcome(_, Outcome::Failed(failure))] => {
            assert!(failure.error == "stale" && failure.retry_in.is_some());
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_buffer_is_bounded_by_bytes() {
    let (mut rig, large) = (Rig::new(), raw(json!("x".repeat((4 << 20) - 2))));
    for id in 0..16 {
        rig.finish(id, Verdict::Done { result: Some(large.clone()), effects: None });
    }
    assert!(rig.completer.is_full());
    assert_eq!(rig.drain(1, |_| false).0, [0, 1]);
    assert!(!rig.completer.is_full());
}

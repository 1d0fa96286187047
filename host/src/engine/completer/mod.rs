//! Every write on a run's behalf, of whatever kind. One batch is under way at a time and what ends meanwhile gathers
//! for the next, so batches grow with the load and an idle host waits for nothing.
//!
//! A batch that meets a lock, or is refused, is halved apart from the others until the write that is to blame stands
//! alone.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use workrole_plugin::__private::protocol::{self, Effects, Progress};

use super::types::{Cx, Event, Purpose, RERUN_WAIT, TICK, Then, Verdict};
use crate::{
    Enqueued, Error, ErrorKind, JobId, Result, WorkInfo,
    store::{
        history::Halt,
        types::{Claim, Claimed, Failure, Log, Outcome, Request, Write, WriteBatch},
    },
};

/// Past either, nothing starts until the store has caught up.
const MOST_WRITES: usize = 20_000;
const MOST_BYTES: usize = 64 << 20;
const BATCH_WRITES: usize = 2000;
const BATCH_BYTES: usize = 8 << 20;
/// How long a write waits for a lock before the log says so.
const LONG_WAIT: Duration = Duration::from_secs(5);

struct Batch {
    writes: Arc<Vec<Write>>,
    thens: Vec<Then>,
    bytes: usize,
    /// An earlier try may have been committed.
    is_repeat: bool,
    /// When it was first found to be the one that meets a lock, and whether the log has said so.
    stuck: Option<(Instant, bool)>,
}

impl Batch {
    fn of(entries: impl IntoIterator<Item = (Write, Then)>, is_repeat: bool) -> Self {
        let (writes, thens): (Vec<_>, _) = entries.into_iter().unzip();
        Self { bytes: writes.iter().map(size).sum(), writes: Arc::new(writes), thens, is_repeat, stuck: None }
    }

    /// Whether it is one write, in place of which its run can be put off.
    fn can_be_put_off(&self) -> bool {
        match (&self.writes[..], &self.thens[..]) {
            ([Write::Outcome(_, outcome)], [Then::Job(_)]) => !matches!(outcome, Outcome::Later(_) | Outcome::HandBack),
            (_, thens) => matches!(thens, [Then::Answer(_) | Then::AnswerCancel(_) | Then::AnswerEmit(..)]),
        }
    }

    fn entries(self) -> impl Iterator<Item = (Write, Then)> {
        Arc::unwrap_or_clone(self.writes).into_iter().zip(self.thens)
    }
}

#[derive(Default)]
struct Lane {
    sent: Option<Batch>,
    waiting: VecDeque<Batch>,
    not_before: Option<Instant>,
}

impl Lane {
    fn is_open(&self, cx: &mut Cx) -> bool {
        self.sent.is_none() && self.not_before.is_none_or(|at| cx.due(at))
    }

    fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.sent.iter().chain(&self.waiting)
    }
}

#[derive(Default)]
pub(super) struct Completer {
    refusals: BTreeMap<JobId, Box<protocol::Failure>>,
    gathered: VecDeque<(Write, Then)>,
    progress: BTreeMap<JobId, (Claim, Progress)>,
    logs: BTreeMap<JobId, Write>,
    /// The claims whose steps or values are being saved, each with what must not overtake that.
    behind: BTreeMap<(JobId, i64), Vec<(Write, Then)>>,
    acknowledged: Vec<i64>,
    plain: Lane,
    contended: Lane,
    /// Of all writes that are not yet answered.
    writes: usize,
    bytes: usize,
}

fn effects(write: &Write) -> Option<&Effects> {
    match write {
        Write::Outcome(_, Outcome::Done { effects, .. }) => effects.as_deref(),
        Write::Effects { effects, .. } => Some(effects),
        _ => None,
    }
}

fn size(write: &Write) -> usize {
    let own = match write {
        Write::Outcome(_, Outcome::Done { result: Some(result), .. }) => result.get().len(),
        Write::Outcome(_, Outcome::Failed(failure)) => failure.error.len(),
        Write::Outcome(_, Outcome::Halted(save, Halt::Done(Some(value)) | Halt::Restart(value))) => {
            save.bytes() + value.get().len()
        }
        Write::Outcome(_, Outcome::Halted(save, _)) | Write::Save(_, save) => save.bytes(),
        Write::Step(_, _, result) => result.len(),
        Write::Emit(_, emit) => emit.values.iter().map(String::len).sum(),
        Write::Log(_, log) => log.text.len(),
        _ => 0,
    };
    own + effects(write).map_or(0, |effects| {
        let jobs = effects.jobs.iter().chain(effects.starts.iter().map(|start| &start.job));
        let jobs =
            jobs.map(|job| &job.payload).chain(effects.signals.iter().map(|it| &it.data)).map(|it| it.get().len());
        let values = effects.writes.iter().flat_map(|write| &write.value).map(|value| value.0.len());
        jobs.chain(values).sum()
    })
}

impl Completer {
    pub fn push(&mut self, write: Write, then: Then) {
        // The store takes a log only while its claim holds.
        if let Write::Outcome(claim, _) = &write
            && let Some(log) = self.logs.remove(&claim.id)
        {
            self.push(log, Then::Nothing);
        }
        (self.writes, self.bytes) = (self.writes + 1, self.bytes + size(&write));
        self.line_up(write, then);
    }

    /// A batch that is halved changes the order of its writes, so a run's steps and values go one write at a time.
    fn line_up(&mut self, write: Write, then: Then) {
        if let Write::Save(claim, _) | Write::Step(claim, ..) | Write::Emit(claim, _) | Write::Outcome(claim, _) =
            &write
        {
            if let Some(behind) = self.behind.get_mut(&(claim.id, claim.token)) {
                match (behind.last_mut(), write) {
                    // The values that come during a commit share the next.
                    (Some((Write::Emit(_, earlier), waiting @ Then::Nothing)), Write::Emit(_, emit))
                        if (earlier.run, &earlier.step) == (emit.run, &emit.step) && !emit.is_first =>
                    {
                        earlier.values.extend(emit.values);
                        *waiting = then;
                        self.writes -= 1;
                    }
                    (_, write) => behind.push((write, then)),
                }
                return;
            }
            if !matches!(write, Write::Outcome(..)) {
                self.behind.insert((claim.id, claim.token), Vec::new());
            }
        }
        self.gathered.push_back((write, then));
    }

    /// Only a job's latest progress is written.
    pub fn report(&mut self, claim: Claim, progress: Progress) {
        self.progress.insert(claim.id, (claim, progress));
    }

    /// And only the latest state of its log.
    pub fn log(&mut self, claim: Claim, log: Log) {
        self.logs.insert(claim.id, Write::Log(claim, log.into()));
    }

    /// Turns a run's verdict into its job's outcome, by its work's rules.
    pub fn finish(&mut self, cx: &mut Cx, job: Claimed, work: &WorkInfo, verdict: Verdict) {
        let mut failure = |error, permanent: bool, crashed: bool| {
            let again = !permanent && !job.is_last_attempt(work);
            let (retry_in, own_process) =
                (again.then(|| cx.backoff(work.backoff_ms, job.attempt())), crashed || job.own_process);
            Outcome::Failed(Failure { error, retry_in, own_process, compensate: work.compensate.clone() })
        };
        let (outcome, instead) = match verdict {
            Verdict::Done { result, effects } => {
                let instead = effects.is_some().then(|| failure(String::new(), false, false).into());
                (Outcome::Done { result, effects }, instead)
            }
            Verdict::Halted(save, halt) => {
                (Outcome::Halted(save, halt), Some(failure(String::new(), false, false).into()))
            }
            Verdict::Failed { error, permanent, crashed } => (failure(error, permanent, crashed), None),
            Verdict::Later(delay) => (Outcome::Later(delay), None),
            Verdict::Interrupted
            | Verdict::Unavailable(_)
            | Verdict::Suspect(..)
            | Verdict::Each(_)
            | Verdict::Split { .. } => return cx.hand_back(job),
        };
        if let Some((claim, progress)) = self.progress.remove(&job.claim.id) {
            self.push(Write::Progress(claim, progress), Then::Nothing);
        }
        self.push(Write::Outcome(job.claim, outcome), Then::Job(instead));
    }

    /// Has the plugin's hook told if the store refuses this job's effects.
    pub fn report_refusal(&mut self, job: JobId, failure: Box<protocol::Failure>) {
        self.refusals.insert(job, failure);
    }

    pub fn is_full(&self) -> bool {
        self.writes >= MOST_WRITES || self.bytes >= MOST_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.writes == 0
    }

    pub fn is_sending(&self) -> bool {
        self.plain.sent.is_some()
    }

    /// Of the batch that is under way, or else of the next.
    pub fn batch_size(&self) -> usize {
        self.plain.sent.as_ref().map_or(self.gathered.len(), |batch| batch.thens.len())
    }

    /// Whether no run waits for what has gathered.
    pub fn has_only_outcomes(&self) -> bool {
        self.gathered.iter().all(|(write, _)| matches!(write, Write::Outcome(..)))
    }

    pub fn has_hand_backs(&self) -> bool {
        let mut writes = self.plain.sent.iter().flat_map(|batch| &*batch.writes);
        writes.any(|write| matches!(write, Write::Outcome(_, Outcome::HandBack)))
    }

    /// The claims whose outcomes are not yet known to be written.
    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        let batched = self.plain.batches().chain(self.contended.batches()).flat_map(|batch| &*batch.writes);
        batched
            .chain(self.gathered.iter().chain(self.behind.values().flatten()).map(|(write, _)| write))
            .filter_map(|write| if let Write::Outcome(claim, _) = write { Some(claim) } else { None })
    }

    pub fn send(&mut self, cx: &mut Cx) {
        if self.plain.is_open(cx)
            && let Some(batch) = self.plain.waiting.pop_front().or_else(|| self.gather())
        {
            let (writes, acknowledged) = (batch.writes.clone(), std::mem::take(&mut self.acknowledged));
            cx.emit(Event::Request(
                Purpose::Write,
                Request::Write(WriteBatch { writes, acknowledged, contended: false }),
            ));
            self.plain.sent = Some(batch);
        }
    }

    pub fn send_contended(&mut self, cx: &mut Cx) {
        if self.contended.is_open(cx)
            && let Some(batch) = self.contended.waiting.pop_front()
        {
            let request = WriteBatch { writes: batch.writes.clone(), acknowledged: Vec::new(), contended: true };
            cx.emit(Event::Request(Purpose::ContendedWrite, Request::Write(request)));
            self.contended.sent = Some(batch);
        }
    }

    fn gather(&mut self) -> Option<Batch> {
        for (claim, progress) in std::mem::take(&mut self.progress).into_values() {
            self.push(Write::Progress(claim, progress), Then::Nothing);
        }
        // Behind a backlog they wait, so that each job has at most one there.
        if self.gathered.len() < BATCH_WRITES && self.bytes < BATCH_BYTES {
            std::mem::take(&mut self.logs).into_values().for_each(|log| self.push(log, Then::Nothing));
        }
        let mut bytes = 0;
        let fits = |(write, _): &&(Write, Then)| {
            let before = bytes;
            bytes += size(write);
            before < BATCH_BYTES
        };
        let count = self.gathered.iter().take(BATCH_WRITES).take_while(fits).count();
        (count > 0).then(|| Batch::of(self.gathered.drain(..count), false))
    }

    pub fn answered(&mut self, cx: &mut Cx, contended: bool, answers: Result<Vec<Result<Vec<Enqueued>>>>) {
        let lane = if contended { &mut self.contended } else { &mut self.plain };
        let Some(mut batch) = lane.sent.take() else { return };
        match answers {
            Ok(answers) => self.settle(cx, batch, answers),
            Err(error) if error.is_outage() || error.is_too_new() => {
                batch.is_repeat |= error.kind() == ErrorKind::Uncertain;
                lane.waiting.push_front(batch);
                lane.not_before = Some(cx.now + TICK);
            }
            Err(_) if batch.thens.len() > 1 => self.split(batch),
            Err(error) if error.kind() == ErrorKind::Busy || (error.is_missing_key() && !batch.can_be_put_off()) => {
                let (since, told) = batch.stuck.get_or_insert((cx.now, false));
                if cx.now - *since > LONG_WAIT && !std::mem::replace(told, true) {
                    let cause = if error.is_missing_key() { "a key" } else { "a lock that another transaction holds" };
                    tracing::warn!(%error, "an outcome waits for {cause}");
                }
                self.contended.waiting.push_back(batch);
                self.contended.not_before = Some(cx.now + Duration::from_millis(10));
            }
            Err(error) => self.settle(cx, batch, vec![Err(error)]),
        }
    }

    fn split(&mut self, batch: Batch) {
        let is_repeat = batch.is_repeat;
        // What attaches nothing touches only rows of the host's own, and is seldom to blame.
        let (mut suspects, others): (Vec<_>, Vec<_>) =
            batch.entries().partition(|(write, _)| effects(write).is_some() || write.saves_instance());
        if suspects.is_empty() {
            suspects = others;
        } else if !others.is_empty() {
            self.plain.waiting.push_back(Batch::of(others, is_repeat));
        }
        let later = suspects.split_off(suspects.len() / 2);
        for half in [later, suspects].into_iter().filter(|half| !half.is_empty()) {
            self.contended.waiting.push_front(Batch::of(half, is_repeat));
        }
    }

    fn settle(&mut self, cx: &mut Cx, batch: Batch, answers: Vec<Result<Vec<Enqueued>>>) {
        (self.writes, self.bytes) = (self.writes - batch.thens.len(), self.bytes - batch.bytes);
        if batch.stuck.is_some() {
            self.merge_stuck();
        }
        let (mut recorded, mut again) = (false, Vec::new());
        for ((write, then), answer) in batch.writes.iter().zip(batch.thens).zip(answers) {
            // The store ran out of time before it came to this one.
            if answer.as_ref().is_err_and(Error::is_transient) {
                again.push((write.clone(), then));
                continue;
            }
            self.acknowledged.extend(if let Write::Effects { id, .. } = write { Some(*id) } else { None });
            match write {
                Write::Save(claim, _) | Write::Step(claim, ..) | Write::Emit(claim, _) => {
                    for (write, then) in self.behind.remove(&(claim.id, claim.token)).unwrap_or_default() {
                        self.line_up(write, then);
                    }
                }
                Write::Outcome(claim, Outcome::Halted(save, _)) if answer.is_ok() => {
                    cx.emit(Event::Halted(claim.id, save.id))
                }
                _ => {}
            }
            recorded |= matches!(then, Then::Job(_) | Then::Work { .. } | Then::OneTime);
            let report = if let Write::Outcome(claim, _) = write { self.refusals.remove(&claim.id) } else { None };
            match (write, then, answer) {
                (Write::Outcome(claim, _), Then::Job(_), Err(error)) if error.is_missing_key() => {
                    tracing::warn!(job = claim.id, %error, "an outcome needs a missing key, so the job will run again");
                    self.push(Write::Outcome(claim.clone(), Outcome::Later(RERUN_WAIT)), Then::Job(None));
                }
                (Write::Outcome(claim, _), Then::Job(instead), Err(error)) => match (error.kind(), instead) {
                    (ErrorKind::NotFound, _) if batch.is_repeat => {}
                    (ErrorKind::NotFound, _) => {
                        tracing::warn!(job = claim.id, "an outcome was refused, because the job's claim is void");
                    }
                    (kind, Some(instead)) => {
                        let lost_race = kind == ErrorKind::Conflict && effects(write).is_none_or(|it| it.fresh);
                        let outcome = match *instead {
                            Outcome::Failed(failure) if !lost_race => {
                                tracing::warn!(job = claim.id, %error, "an outcome was refused, so the attempt has failed");
                                if let Some(mut report) = report {
                                    report.error = error.to_string();
                                    cx.emit(Event::Failed(report, None));
                                }
                                Outcome::Failed(Failure { error: error.to_string(), ..failure })
                            }
                            _ => Outcome::Later(0),
                        };
                        self.push(Write::Outcome(claim.clone(), outcome), Then::Job(None));
                    }
                    (_, None) => {
                        tracing::error!(job = claim.id, %error, "an outcome was refused; the job will run again")
                    }
                },
                (_, Then::Nothing, Err(error)) if error.kind() != ErrorKind::NotFound => {
                    tracing::error!(%error, "the store refused a write");
                }
                (_, Then::Nothing | Then::Job(_), _) => {}
                (_, then, answer) => cx.emit(Event::Written(then, answer)),
            }
        }
        if !again.is_empty() {
            let again = Batch::of(again, batch.is_repeat);
            (self.writes, self.bytes) = (self.writes + again.thens.len(), self.bytes + again.bytes);
            self.contended.waiting.push_front(again);
        }
        cx.events.extend(recorded.then_some(Event::Recorded));
    }

    /// A lock has come free, and it is likely the one that the others wait for.
    fn merge_stuck(&mut self) {
        let (stuck, others): (VecDeque<_>, _) = self.contended.waiting.drain(..).partition(|it| it.stuck.is_some());
        self.contended.waiting = others;
        if !stuck.is_empty() {
            let is_repeat = stuck.iter().any(|batch| batch.is_repeat);
            self.contended.waiting.push_back(Batch::of(stuck.into_iter().flat_map(Batch::entries), is_repeat));
        }
    }
}

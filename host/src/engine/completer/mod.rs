//! Every write on a run's behalf, of whatever kind. One batch is under way at a time and what ends meanwhile gathers
//! for the next, so batches grow with the load and an idle host waits for nothing.
//!
//! A batch that meets a lock, or is refused, is halved apart from the others until the write that is to blame stands
//! alone.

#[cfg(test)]
mod tests;
mod write_set;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use workrole_plugin::__private::protocol::{self, Progress};

use super::types::{EngineContext, Event, Purpose, RERUN_WAIT, TICK, Verdict, Waiter};
use crate::{
    Enqueued, Error, ErrorKind, JobId, Result, WorkInfo,
    store::types::{Claim, Claimed, Failure, Log, Outcome, Request, Write, WriteBatch},
};
use write_set::{Stuck, WriteQueue, WriteSet, effects, size};

/// Past either, nothing starts until the store has caught up.
const MOST_WRITES: usize = 20_000;
const MOST_BYTES: usize = 64 << 20;
const BATCH_WRITES: usize = 2000;
const BATCH_BYTES: usize = 8 << 20;
/// How long a write waits for a lock before the log says so.
const LONG_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Completer {
    /// For the failure hook, should the store refuse a job's effects.
    refusal_reports: BTreeMap<JobId, Box<protocol::Failure>>,
    gathered: VecDeque<(Write, Waiter)>,
    progress: BTreeMap<JobId, (Claim, Progress)>,
    logs: BTreeMap<JobId, Write>,
    /// The claims whose steps or values are being saved, each with what must not overtake that.
    behind: BTreeMap<(JobId, i64), Vec<(Write, Waiter)>>,
    /// The effects whose answers have come, so that the store can forget their receipts.
    acknowledged: Vec<i64>,
    plain: WriteQueue,
    contended: WriteQueue,
    /// Of all writes that are not yet answered.
    writes: usize,
    bytes: usize,
}

impl Completer {
    pub fn push(&mut self, write: Write, waiter: Waiter) {
        // The store takes a log only while its claim holds.
        if let Write::Outcome(claim, _) = &write
            && let Some(log) = self.logs.remove(&claim.id)
        {
            self.push(log, Waiter::Nobody);
        }
        self.writes += 1;
        self.bytes += size(&write);
        self.line_up(write, waiter);
    }

    /// A batch that is halved changes the order of its writes, so a run's steps and values go one write at a time.
    fn line_up(&mut self, write: Write, waiter: Waiter) {
        if let Write::Save(claim, _) | Write::Step(claim, ..) | Write::Emit(claim, _) | Write::Outcome(claim, _) =
            &write
        {
            if let Some(behind) = self.behind.get_mut(&(claim.id, claim.token)) {
                match (behind.last_mut(), write) {
                    // The values that come during a commit share the next.
                    (Some((Write::Emit(_, earlier), waiting @ Waiter::Nobody)), Write::Emit(_, emit))
                        if (earlier.run, &earlier.step) == (emit.run, &emit.step) && !emit.is_first =>
                    {
                        earlier.values.extend(emit.values);
                        *waiting = waiter;
                        self.writes -= 1;
                    }
                    (_, write) => behind.push((write, waiter)),
                }
                return;
            }
            if !matches!(write, Write::Outcome(..)) {
                self.behind.insert((claim.id, claim.token), Vec::new());
            }
        }
        self.gathered.push_back((write, waiter));
    }

    /// Only a job's latest progress is written.
    pub fn set_progress(&mut self, claim: Claim, progress: Progress) {
        self.progress.insert(claim.id, (claim, progress));
    }

    /// And only the latest state of its log.
    pub fn set_log(&mut self, claim: Claim, log: Log) {
        self.logs.insert(claim.id, Write::Log(claim, log.into()));
    }

    /// Turns a run's verdict into its job's outcome, by its work's rules.
    pub fn finish(&mut self, cx: &mut EngineContext, job: Claimed, work: &WorkInfo, verdict: Verdict) {
        let mut failure = |error, permanent: bool, crashed: bool| {
            let is_last = permanent || job.is_last_attempt(work);
            Outcome::Failed(Failure {
                error,
                retry_in: if is_last { None } else { Some(cx.backoff(work.backoff_ms, job.attempt())) },
                own_process: crashed || job.own_process,
                compensate: work.compensate.clone(),
            })
        };
        let outcome = match verdict {
            Verdict::Done { result, effects } => Outcome::Done { result, effects },
            Verdict::Halted(save, halt) => Outcome::Halted(save, halt),
            Verdict::Failed { error, permanent, crashed } => failure(error, permanent, crashed),
            Verdict::Later(delay) => Outcome::Later(delay),
            Verdict::Interrupted
            | Verdict::Unavailable(_)
            | Verdict::Suspect(..)
            | Verdict::Each(_)
            | Verdict::Split { .. } => return cx.hand_back(job),
        };
        let may_be_refused = matches!(outcome, Outcome::Done { effects: Some(_), .. } | Outcome::Halted(..));
        // Its error will be the store's.
        let fallback = if may_be_refused { Some(failure(String::new(), false, false).into()) } else { None };
        if let Some((claim, progress)) = self.progress.remove(&job.claim.id) {
            self.push(Write::Progress(claim, progress), Waiter::Nobody);
        }
        self.push(Write::Outcome(job.claim, outcome), Waiter::Job { fallback });
    }

    /// Has the plugin's hook told if the store refuses this job's effects.
    pub fn report_if_refused(&mut self, job: JobId, failure: Box<protocol::Failure>) {
        self.refusal_reports.insert(job, failure);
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
        self.plain.sent.as_ref().map_or(self.gathered.len(), |batch| batch.waiters.len())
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

    pub fn send(&mut self, cx: &mut EngineContext) {
        if self.plain.is_open(cx)
            && let Some(batch) = self.plain.waiting.pop_front().or_else(|| self.gather())
        {
            let acknowledged = std::mem::take(&mut self.acknowledged);
            let request = WriteBatch { writes: batch.writes.clone(), acknowledged, contended: false };
            cx.emit(Event::Request(Purpose::Write, Request::Write(request)));
            self.plain.sent = Some(batch);
        }
    }

    pub fn send_contended(&mut self, cx: &mut EngineContext) {
        if self.contended.is_open(cx)
            && let Some(batch) = self.contended.waiting.pop_front()
        {
            let request = WriteBatch { writes: batch.writes.clone(), acknowledged: Vec::new(), contended: true };
            cx.emit(Event::Request(Purpose::ContendedWrite, Request::Write(request)));
            self.contended.sent = Some(batch);
        }
    }

    fn gather(&mut self) -> Option<WriteSet> {
        for (claim, progress) in std::mem::take(&mut self.progress).into_values() {
            self.push(Write::Progress(claim, progress), Waiter::Nobody);
        }
        // Behind a backlog they wait, so that each job has at most one there.
        if self.gathered.len() < BATCH_WRITES && self.bytes < BATCH_BYTES {
            for log in std::mem::take(&mut self.logs).into_values() {
                self.push(log, Waiter::Nobody);
            }
        }
        let mut count = 0;
        let mut bytes = 0;
        while count < self.gathered.len().min(BATCH_WRITES) && bytes < BATCH_BYTES {
            let (write, _) = &self.gathered[count];
            bytes += size(write);
            count += 1;
        }
        if count == 0 { None } else { Some(WriteSet::of(self.gathered.drain(..count), false)) }
    }

    pub fn answered(&mut self, cx: &mut EngineContext, contended: bool, answers: Result<Vec<Result<Vec<Enqueued>>>>) {
        let lane = if contended { &mut self.contended } else { &mut self.plain };
        let Some(mut batch) = lane.sent.take() else { return };
        match answers {
            Ok(answers) => self.settle(cx, batch, answers),
            Err(error) if error.is_outage() || error.is_too_new() => {
                batch.is_repeat |= error.kind() == ErrorKind::Uncertain;
                lane.waiting.push_front(batch);
                lane.not_before = Some(cx.now + TICK);
            }
            Err(_) if batch.waiters.len() > 1 => self.split(batch),
            Err(error) if error.kind() == ErrorKind::Busy || (error.is_missing_key() && !batch.can_be_put_off()) => {
                let stuck = batch.stuck.get_or_insert(Stuck { since: cx.now, is_logged: false });
                if cx.now - stuck.since > LONG_WAIT && !stuck.is_logged {
                    stuck.is_logged = true;
                    let cause = if error.is_missing_key() { "a key" } else { "a lock that another transaction holds" };
                    tracing::warn!(%error, "an outcome waits for {cause}");
                }
                self.contended.waiting.push_back(batch);
                self.contended.not_before = Some(cx.now + Duration::from_millis(10));
            }
            Err(error) => self.settle(cx, batch, vec![Err(error)]),
        }
    }

    fn split(&mut self, batch: WriteSet) {
        let is_repeat = batch.is_repeat;
        // What attaches nothing touches only rows of the host's own, and is seldom to blame.
        let (mut risky, others): (Vec<_>, Vec<_>) =
            batch.entries().partition(|(write, _)| effects(write).is_some() || write.saves_instance());
        if risky.is_empty() {
            risky = others;
        } else if !others.is_empty() {
            self.plain.waiting.push_back(WriteSet::of(others, is_repeat));
        }
        let later = risky.split_off(risky.len() / 2);
        for half in [later, risky].into_iter().filter(|half| !half.is_empty()) {
            self.contended.waiting.push_front(WriteSet::of(half, is_repeat));
        }
    }

    fn settle(&mut self, cx: &mut EngineContext, batch: WriteSet, answers: Vec<Result<Vec<Enqueued>>>) {
        self.writes -= batch.waiters.len();
        self.bytes -= batch.bytes;
        if batch.stuck.is_some() {
            self.merge_stuck();
        }
        let mut has_recorded_run = false;
        let mut again = Vec::new();
        for ((write, waiter), answer) in batch.writes.iter().zip(batch.waiters).zip(answers) {
            // The store ran out of time before it came to this one.
            if answer.as_ref().is_err_and(Error::is_transient) {
                again.push((write.clone(), waiter));
                continue;
            }
            has_recorded_run |= matches!(waiter, Waiter::Job { .. } | Waiter::Work { .. } | Waiter::OneTime);
            self.settle_write(cx, write, waiter, answer, batch.is_repeat);
        }
        if !again.is_empty() {
            let again = WriteSet::of(again, batch.is_repeat);
            self.writes += again.waiters.len();
            self.bytes += again.bytes;
            self.contended.waiting.push_front(again);
        }
        if has_recorded_run {
            cx.emit(Event::Recorded);
        }
    }

    fn settle_write(
        &mut self,
        cx: &mut EngineContext,
        write: &Write,
        waiter: Waiter,
        answer: Result<Vec<Enqueued>>,
        is_repeat: bool,
    ) {
        let mut report = None;
        match write {
            Write::Effects { id, .. } => self.acknowledged.push(*id),
            Write::Save(claim, _) | Write::Step(claim, ..) | Write::Emit(claim, _) => {
                for (write, waiter) in self.behind.remove(&(claim.id, claim.token)).unwrap_or_default() {
                    self.line_up(write, waiter);
                }
            }
            Write::Outcome(claim, outcome) => {
                report = self.refusal_reports.remove(&claim.id);
                if let (Outcome::Halted(save, _), Ok(_)) = (outcome, &answer) {
                    cx.emit(Event::Halted(claim.id, save.id));
                }
            }
            _ => {}
        }
        match (write, waiter, answer) {
            // Its first try has been committed.
            (_, Waiter::Job { .. }, Err(error)) if is_repeat && error.kind() == ErrorKind::NotFound => {}
            (Write::Outcome(claim, _), Waiter::Job { fallback }, Err(error)) => {
                let lost_race = error.kind() == ErrorKind::Conflict && effects(write).is_none_or(|it| it.fresh);
                let Some(outcome) = after_refusal(claim.id, &error, fallback, lost_race) else { return };
                if let (Outcome::Failed(failure), Some(mut report)) = (&outcome, report) {
                    report.error.clone_from(&failure.error);
                    cx.emit(Event::ReportFailure(report, None));
                }
                self.push(Write::Outcome(claim.clone(), outcome), Waiter::Job { fallback: None });
            }
            (_, Waiter::Nobody, Err(error)) if error.kind() != ErrorKind::NotFound => {
                tracing::error!(%error, "the store refused a write");
            }
            (_, Waiter::Nobody | Waiter::Job { .. }, _) => {}
            (_, waiter, answer) => cx.emit(Event::Written(waiter, answer)),
        }
    }

    /// A lock has come free, and it is likely the one that the others wait for.
    fn merge_stuck(&mut self) {
        let (stuck, others): (VecDeque<_>, _) = self.contended.waiting.drain(..).partition(|it| it.stuck.is_some());
        self.contended.waiting = others;
        if !stuck.is_empty() {
            let is_repeat = stuck.iter().any(|batch| batch.is_repeat);
            self.contended.waiting.push_back(WriteSet::of(stuck.into_iter().flat_map(WriteSet::entries), is_repeat));
        }
    }
}

/// What to record in place of an outcome that the store has refused.
fn after_refusal(job: JobId, error: &Error, fallback: Option<Box<Outcome>>, lost_race: bool) -> Option<Outcome> {
    if error.is_missing_key() {
        tracing::warn!(job, %error, "an outcome needs a missing key, so the job will run again");
        return Some(Outcome::Later(RERUN_WAIT));
    }
    if error.kind() == ErrorKind::NotFound {
        tracing::warn!(job, "an outcome was refused, because the job's claim is void");
        return None;
    }
    let Some(fallback) = fallback else {
        tracing::error!(job, %error, "an outcome was refused; the job will run again");
        return None;
    };
    match *fallback {
        Outcome::Failed(failure) if !lost_race => {
            tracing::warn!(job, %error, "an outcome was refused, so the attempt has failed");
            Some(Outcome::Failed(Failure { error: error.to_string(), ..failure }))
        }
        _ => Some(Outcome::Later(0)),
    }
}

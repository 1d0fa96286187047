//! What follows from the end of a run.

use std::time::Duration;

use workrole_plugin::__private::{
    limits,
    protocol::{Effects, End, How},
};

use super::{
    Engine,
    runs::{Run, Stop, Task},
};
use crate::{
    ErrorKind,
    config::redact,
    store::{
        claims::{Claim, Claimed},
        outcomes::{self, Failure, Outcome, Success},
        permits,
    },
    text,
};

/// How a run ended, by its own word or the host's finding.
pub(super) enum Verdict {
    Done(End),
    Failed {
        error: String,
        permanent: bool,
        crashed: bool,
    },
    Later(i64),
    /// Through no fault of its own.
    Interrupted,
    /// Its process crashed with others in it.
    Suspect(String),
}

impl Verdict {
    fn failed(error: String) -> Self {
        Self::Failed { error, permanent: false, crashed: false }
    }

    /// For a run that was cancelled, however it then ended.
    pub fn of_stopped(run: &Run) -> Self {
        let what = match run.task {
            _ if run.preparing => "its constructor ",
            Task::Ask(_) => "has_work ",
            _ => "",
        };
        match run.stop {
            Some((Stop::Timeout, _)) => {
                Self::failed(format!("{what}timed out after {}", text::duration(limits::millis(run.limit()))))
            }
            _ => Self::Interrupted,
        }
    }
}

impl Engine {
    /// The plugin's own word that something has ended.
    pub(super) fn ended(&mut self, end: End) {
        let (id, error) = (end.id, end.error.as_deref().map(|error| limits::storable(&redact(error))));
        let error = error.unwrap_or_default();
        let Some(mut run) = self.runs.remove(&id) else { return };
        if end.how == How::Fatal {
            self.fail(format!("the work {:?} reported a fatal error: {error}", run.spec.name));
        }
        let checked = end.effects.as_deref().map_or(Ok(()), Effects::check);
        let checked = checked.and(end.result.as_ref().map_or(Ok(()), |result| limits::json("result", result.get())));
        let verdict = match (end.how, checked) {
            (How::Done, _) if run.preparing => {
                self.prepared(&run);
                run.preparing = false;
                match (run.task.is_run(), run.stop) {
                    (true, None) => return self.dispatch(id, run),
                    _ => Verdict::Interrupted,
                }
            }
            (How::Cancelled, _) => Verdict::of_stopped(&run),
            (How::Done, Ok(())) => Verdict::Done(end),
            (How::Done, Err(error)) => Verdict::Failed { error, permanent: true, crashed: false },
            _ if run.preparing => Verdict::failed(format!("its constructor failed: {error}")),
            (How::Later, _) => Verdict::Later(end.delay.unwrap_or(0).clamp(0, limits::millis(limits::LONGEST))),
            (how, _) if how == How::Unavailable || run.excused => Verdict::Interrupted,
            (how, _) => Verdict::Failed { error, permanent: how == How::Permanent, crashed: false },
        };
        self.conclude(run, verdict);
    }

    fn prepared(&mut self, run: &Run) {
        if let (Some(index), Some(process)) = (run.work, self.processes.get_mut(&run.process)) {
            process.prepared.insert(index);
            if run.spec.info.has_queue() {
                self.works.recover(index);
            }
        }
    }

    /// Frees what the run held, and acts on the verdict. The run has left `runs`.
    pub(super) fn conclude(&mut self, mut run: Run, verdict: Verdict) {
        self.drop_calls(&mut run);
        self.leave_process(run.process);
        self.slots.taken -= usize::from(run.has_slot);
        if run.task.is_run() {
            self.life.epoch += 1;
            self.account(&run, &verdict);
        }
        let Some(index) = run.work else { return self.one_time_ended(&run, verdict) };
        let work = &mut self.works[index];
        match run.task.is_run() {
            true => (work.running, work.waiting) = (work.running - 1, work.waiting - usize::from(!run.has_slot)),
            false => work.pending = None,
        }
        // Old code's failure says nothing of its replacement.
        let is_current = std::sync::Arc::ptr_eq(&work.spec, &run.spec);
        match (std::mem::replace(&mut run.task, Task::Work), verdict) {
            (Task::Job(job), verdict) if !run.preparing || matches!(verdict, Verdict::Interrupted) => {
                self.job_ended(index, &run, job, verdict)
            }
            (task, Verdict::Failed { error, .. } | Verdict::Suspect(error)) => {
                if let Task::Job(job) = task {
                    self.turns.release(job.id);
                }
                if is_current {
                    self.back_off(index, error);
                }
            }
            (_, Verdict::Later(delay)) => {
                self.works[index].idle_in = Some(u64::MAX);
                self.works.rest(index, self.now, Duration::from_millis(delay.max(20) as u64));
            }
            (Task::Ask(epoch), Verdict::Done(end)) => {
                self.answered(index, epoch, end.result.is_some_and(|yes| yes.get() == "true"))
            }
            (Task::Work, Verdict::Done(End { effects: Some(effects), .. })) => {
                return self.commit_work(index, &run, effects);
            }
            (Task::Work, Verdict::Done(_)) => self.works.recover(index),
            _ => {}
        }
        self.return_permit(run.permit, true);
    }

    pub(super) fn back_off(&mut self, index: usize, error: String) {
        self.hand_back(index);
        self.works.back_off(index, self.now, error);
        self.turns.beat_soon(self.now);
    }

    fn account(&mut self, run: &Run, verdict: &Verdict) {
        if run.preparing {
            return;
        }
        let (work, job, seconds) =
            (&*run.spec.name, run.job().map(|job| job.id), (self.now - run.started).as_secs_f64());
        let duration_ms = (seconds * 1e5).round() / 100.0;
        match verdict {
            Verdict::Done(_) => tracing::info!(work, job, duration_ms, "finished"),
            Verdict::Failed { error, .. } => tracing::warn!(work, job, duration_ms, error, "failed"),
            Verdict::Later(delay_ms) => tracing::info!(work, job, duration_ms, delay_ms, "put off"),
            Verdict::Interrupted | Verdict::Suspect(_) => tracing::info!(work, job, duration_ms, "interrupted"),
        }
        if let Verdict::Done(_) | Verdict::Failed { .. } = verdict {
            self.shared.count(|metrics| metrics.record(work, matches!(verdict, Verdict::Done(_)), seconds));
        }
        if let Some(pace) = run.work.map(|index| &mut self.works[index].pace) {
            *pace = Some(pace.map_or(seconds, |pace| pace + (seconds - pace) / 16.0));
        }
    }

    fn answered(&mut self, index: usize, epoch: u64, yes: bool) {
        let work = &mut self.works[index];
        if yes {
            (work.yes, work.idle_in) = (Some(self.now), None);
            return;
        }
        let (poll, permit) = (Duration::from_millis(work.spec.info.poll_ms as u64), work.permit.take());
        work.idle_in = Some(epoch);
        self.return_permit(permit, false);
        self.works.recover(index);
        self.works.rest(index, self.now, poll);
    }

    /// The work is not asked again until what it attached is written, or it would find the same thing to do.
    fn commit_work(&mut self, index: usize, run: &Run, effects: Box<Effects>) {
        let (fence, permit, fresh) = (run.fence, run.permit, effects.fresh);
        self.works[index].pending = Some(self.now + Duration::from_millis(100));
        self.works[index].running += 1;
        let write = move |tx: &mut crate::store::Tx| {
            permit.iter().try_for_each(|id| permits::release(tx, *id, true))?;
            match outcomes::write(tx, fence, &effects) {
                Err(error) if !error.is_transient() => Ok(Some(error)),
                written => written.map(|_| None),
            }
        };
        self.persist(write, move |engine, refused| {
            let work = &mut engine.works[index];
            (work.pending, work.running) = (None, work.running.saturating_sub(1));
            match refused.ok().flatten() {
                Some(error) if error.kind() == ErrorKind::Conflict && !fresh => {
                    engine.back_off(index, error.to_string())
                }
                _ => engine.works.recover(index),
            }
        });
    }

    fn job_ended(&mut self, index: usize, run: &Run, mut job: Claimed, verdict: Verdict) {
        let (claim, info) = (self.claim_of(index, &job), &run.spec.info);
        let failure = |error, permanent: bool, apart| {
            let attempt = job.attempts.saturating_add(1);
            let again = !permanent && attempt < job.max_attempts.unwrap_or(info.attempts);
            let retry_in = again.then(|| limits::backoff(info.backoff_ms, attempt));
            Outcome::Failed(Failure { error, retry_in, apart, compensate: info.compensate.clone() })
        };
        if run.spec.limits.concurrency.is_some() && self.works[index].error.is_none() {
            self.works.rouse(index, self.now);
        }
        match verdict {
            Verdict::Done(End { result, effects: None, .. }) if job.workflow.is_none() => {
                self.turns.succeed(Success { claim, result, is_call: job.is_call });
            }
            Verdict::Done(End { result, effects, .. }) => {
                let on_conflict = match &effects {
                    Some(effects) if !effects.fresh => failure(String::new(), false, false),
                    _ => Outcome::Later(0),
                };
                self.settle(claim, Outcome::Done { result, effects }, Some(on_conflict));
            }
            Verdict::Failed { error, permanent, crashed } => {
                self.settle(claim, failure(error, permanent, crashed || job.apart), None)
            }
            Verdict::Later(delay) => self.settle(claim, Outcome::Later(delay), None),
            Verdict::Interrupted => self.turns.release(job.id),
            Verdict::Suspect(_) => {
                job.apart = true;
                self.works[index].jobs.push_front((job, self.now));
                self.turns.note_claimed(index);
                self.works.review(index, self.now);
            }
        }
    }

    /// Apart from the turn, since what it attaches may have to wait for another transaction's key.
    fn settle(&mut self, claim: Claim, outcome: Outcome, on_conflict: Option<Outcome>) {
        let Claim { id, token, .. } = claim;
        self.turns.settling.insert((id, token));
        let settle =
            move |tx: &mut crate::store::Tx| match (outcomes::settle(tx, id, token, &outcome), on_conflict.clone()) {
                (Err(conflict), Some(mut instead)) if conflict.kind() == ErrorKind::Conflict => {
                    if let Outcome::Failed(failure) = &mut instead {
                        failure.error = conflict.to_string();
                    }
                    outcomes::settle(tx, id, token, &instead)
                }
                (settled, _) => settled,
            };
        self.persist(settle, move |engine, settled| {
            engine.turns.settling.remove(&(id, token));
            if settled.is_err() {
                super::turns::log_void(id);
            }
        });
    }
}

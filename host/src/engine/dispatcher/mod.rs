//! Turns free slots and claims into starts and requests for claims, and keeps each work's back-off.

mod chunks;
mod claims;
mod holds;
mod outage;
mod pick;
mod quarantine;
#[cfg(test)]
mod tests;
mod works;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use workrole_plugin::__private::protocol::RunId;

use super::types::{Cx, Ended, Event, LibraryId, ProcessId, Start, Task, Then, Verdict, WorkId};
use crate::{
    ErrorKind, JobId, Result,
    config::SchedulerName,
    plugins::Spec,
    scheduler::{Aging, Priority, Scheduler, Weighted},
    store::types::{ClaimRequest, Claimed, FetchReply, Grant, NewHold, PermitId, Write},
};
use claims::Claims;
use holds::GroupCheck;
use pick::{Pick, Picker};
use quarantine::Quarantine;
pub(super) use works::Gates;
use works::{ANSWER, Work, Works};

pub(super) struct Dispatcher {
    works: Works,
    picker: Picker,
    quarantine: Quarantine,
    claims: Claims,
    /// What the latest pick could not start for want of a claim.
    wanted: Vec<ClaimRequest>,
}

fn scheduler(name: SchedulerName) -> Box<dyn Scheduler> {
    match name {
        SchedulerName::Priority => Box::new(Priority::default()),
        SchedulerName::Weighted => Box::new(Weighted::default()),
        SchedulerName::Aging => Box::new(Aging::default()),
    }
}

impl Dispatcher {
    pub fn new(name: SchedulerName, has_one_writer: bool, now: Instant) -> Self {
        let picker = Picker { scheduler: scheduler(name), by_priority: name == SchedulerName::Priority, starts: 0 };
        let (works, quarantine, wanted) = Default::default();
        Self { works, picker, quarantine, claims: Claims::new(has_one_writer, now), wanted }
    }

    pub fn use_scheduler(&mut self, name: SchedulerName) {
        (self.picker.scheduler, self.picker.by_priority) = (scheduler(name), name == SchedulerName::Priority);
    }

    /// Those of queues whose works have said that they are unavailable.
    pub fn shorten_backoffs(&mut self, now: Instant, by: Duration) {
        for id in self.works.select(|work| work.error.is_some() && work.spec.info.has_queue()) {
            let Some(until) = self.works[id].resting else { continue };
            self.works.rest(id, now, until.saturating_duration_since(now).saturating_sub(by));
        }
    }

    pub fn set_scheduler(&mut self, scheduler: Box<dyn Scheduler>) {
        (self.picker.scheduler, self.picker.by_priority) = (scheduler, false);
    }

    /// A work's runs, and why it is backed off.
    pub fn describe(&self, name: &str) -> Option<(usize, Option<&String>)> {
        self.works.find(name).map(|id| (self.works[id].running, self.works[id].error.as_ref()))
    }

    pub fn is_all_paused(&self) -> bool {
        self.works.is_paused("")
    }

    pub fn install(&mut self, now: Instant, library: LibraryId, works: Vec<Arc<Spec>>, isolated: bool) {
        works.into_iter().for_each(|spec| self.works.install(spec, library, isolated, now));
        self.claims.works_changed(now, &self.works);
        self.claims.fetch_soon();
        self.stir();
    }

    pub fn serve(&mut self, now: Instant, library: LibraryId, process: Option<ProcessId>) {
        self.works
            .select(|work| work.library == Some(library))
            .into_iter()
            .for_each(|id| self.works.serve(id, process, now));
    }

    pub fn remove(&mut self, cx: &mut Cx, library: LibraryId) {
        for id in self.works.select(|work| work.library == Some(library)) {
            self.works[id].library = None;
            self.works.serve(id, None, cx.now);
            self.works.hand_back(cx, id);
        }
        self.claims.works_changed(cx.now, &self.works);
    }

    /// Something has happened that may give a work something to do.
    pub fn stir(&mut self) {
        self.works.epoch += 1;
    }

    pub fn advance(&mut self, cx: &mut Cx, gates: Gates) {
        self.works.resume_due(cx);
        self.works.resume_filling(cx);
        if gates.stopping {
            self.works.keep_only_own_calls(cx);
        }
        self.wanted = self.pick(cx, gates).run();
        claims::hand_back_stale(cx, &mut self.works, gates);
    }

    fn pick<'a>(&'a mut self, cx: &'a mut Cx, gates: Gates) -> Pick<'a> {
        Pick { cx, works: &mut self.works, quarantine: &mut self.quarantine, picker: &mut self.picker, gates }
    }

    pub fn has_fetched(&self, cx: &Cx) -> bool {
        self.claims.has_fetched(cx)
    }

    pub fn is_fetching(&self) -> bool {
        self.claims.is_fetching()
    }

    /// Whether the next fetch can wait a moment, since the jobs that were claimed ahead keep the slots busy.
    pub fn is_stocked(&self, cx: &mut Cx) -> bool {
        self.wanted.is_empty() && self.claims.is_stocked(cx, &self.works)
    }

    /// Whether the answer to a fetch is meant for this incarnation.
    pub fn awaits_fetch(&self, cx: &Cx) -> bool {
        self.claims.is_own(cx)
    }

    pub fn notified(&mut self) {
        self.works.filling.notified();
        self.claims.fetch_soon();
    }

    pub fn swept(&mut self, is_pinned: bool) {
        self.claims.set_pinned(is_pinned);
    }

    pub fn store_changed(&mut self) {
        self.claims.store_changed();
    }

    pub fn fetch(&mut self, cx: &mut Cx, gates: Gates, others_first: bool, held: impl FnOnce() -> Vec<(JobId, i64)>) {
        let may_start = gates.may_start && self.quarantine.exclusive(&self.works, gates.taken).is_none();
        let wanted = std::mem::take(&mut self.wanted);
        self.claims.fetch(cx, &mut self.works, Gates { may_start, ..gates }, wanted, others_first, held);
    }

    pub fn fetched(&mut self, cx: &mut Cx, reply: Result<Option<FetchReply>>) {
        match reply {
            Ok(reply) => self.claims.fetched(cx, &mut self.works, &self.quarantine, reply),
            Err(_) => self.claims.failed(cx.now),
        }
    }

    pub fn stand_down(&mut self, cx: &mut Cx) {
        self.claims.stand_down(cx);
    }

    pub fn granted(&mut self, cx: &mut Cx, id: WorkId, permit: PermitId, grant: Result<Grant>) {
        let work = &mut self.works[id];
        work.asking = false;
        let rest = match grant {
            Ok(Grant::Granted) => {
                (work.permit, work.kept_until) = (Some(permit), cx.now);
                self.works.holding.insert(id);
                return;
            }
            Ok(Grant::Denied(Some(until))) => cx.clock.instant(until).saturating_duration_since(cx.now),
            Err(error) if error.kind() != ErrorKind::NotFound => return self.works.back_off(cx, id, error.to_string()),
            _ => ANSWER,
        };
        work.idle_in = Some(work.asked_in);
        self.works.rest(id, cx.now, rest);
    }

    pub fn hold(&mut self, cx: &mut Cx, id: WorkId, hold: NewHold) {
        self.works.hold(cx, id, hold);
    }

    pub fn waiting(&mut self, id: WorkId, begins: bool) {
        count(&mut self.works[id].waiting, begins);
    }

    pub fn calling(&mut self, caller: Option<WorkId>, queue: &str, begins: bool) {
        if let Some(id) = self.works.find(queue) {
            count(&mut self.works[id].awaited, begins);
            if caller == Some(id) {
                count(&mut self.works[id].awaited_by_itself, begins);
            }
        }
    }

    pub fn ended(&mut self, cx: &mut Cx, id: WorkId, ended: Ended) {
        self.quarantine.ended(ended.id, &ended.start);
        let Ended { start: Start { spec, task, permit, .. }, process, fence, took, had_slot, verdict, .. } = ended;
        let work = &mut self.works[id];
        if task.is_run() {
            (work.running, work.waiting) =
                (work.running.saturating_sub(1), work.waiting.saturating_sub(usize::from(!had_slot)));
            work.has_started_suspect &= work.running > 0;
            if let Some(seconds) = took.as_ref().map(Duration::as_secs_f64) {
                work.pace = Some(work.pace.map_or(seconds, |pace| pace + (seconds - pace) / 16.0));
            }
            self.works.epoch += 1;
        } else {
            work.asking = false;
        }
        // Old code's word says nothing of its replacement.
        let is_current = Arc::ptr_eq(&self.works[id].spec, &spec);
        let (work, has_run) = (&mut self.works[id], took.is_some());
        match (task, verdict) {
            (task @ (Task::Job(_) | Task::Chunk(_)), Verdict::Suspect(_, cohort)) if has_run => {
                let jobs = self.keep_for_rerun(cx, id, task.into_jobs());
                self.works[id].suspects.extend(jobs.into_iter().map(|job| (job, Some(cohort))));
                self.works.holding.insert(id);
                self.works.review(id, cx.now);
            }
            (Task::Chunk(jobs), Verdict::Split { error, crashed }) => {
                tracing::warn!(
                    work = &*spec.name,
                    jobs = jobs.len(),
                    error,
                    "the chunk is split, to find the job at fault"
                );
                let jobs = self.keep_for_rerun(cx, id, jobs);
                self.works[id].split(cx, jobs, crashed);
                self.works.holding.insert(id);
                self.works.review(id, cx.now);
            }
            (Task::Chunk(jobs), Verdict::Each(verdicts)) => {
                for (job, verdict) in jobs.into_iter().zip(verdicts) {
                    self.finish(cx, id, spec.clone(), job, verdict, has_run);
                }
            }
            (Task::Chunk(jobs), Verdict::Interrupted) => jobs.into_iter().for_each(|job| cx.hand_back(job)),
            (Task::Job(job), verdict) if has_run || matches!(verdict, Verdict::Interrupted) => {
                self.finish(cx, id, spec, job, verdict, has_run);
            }
            (task, Verdict::Failed { error, .. } | Verdict::Suspect(error, _)) => {
                task.into_jobs().into_iter().for_each(|job| cx.hand_back(job));
                if is_current {
                    self.works.back_off(cx, id, error);
                }
            }
            (_, Verdict::Later(delay)) => {
                work.idle_in = Some(u64::MAX);
                self.works.rest(id, cx.now, Duration::from_millis(delay.max(20) as u64));
            }
            (Task::Prepare, Verdict::Done { .. }) if process == work.process => {
                if spec.info.has_queue() {
                    self.works.recover(id);
                }
                self.works.prepared.insert(id);
            }
            (Task::Probe, Verdict::Done { result, .. }) if is_current => {
                self.probed(cx, id, result.is_some_and(|yes| yes.get() == "true"));
            }
            (Task::Work, Verdict::Done { effects: Some(effects), .. }) => {
                let then = Then::Work { work: id, permit, fresh: effects.fresh };
                let write = Write::Effects { id: cx.random_id(), fence, effects, once: None };
                // The permit is kept until then, or another host would find the same thing to do.
                return self.works.write(cx, id, write, then);
            }
            (Task::Work, Verdict::Done { .. }) => self.works.recover(id),
            _ => {}
        }
        self.works.return_permit(cx, id, permit, true);
    }

    /// Hands back those of a broken run's jobs that were cancelled or held while it went on.
    fn keep_for_rerun(&mut self, cx: &mut Cx, id: WorkId, jobs: Vec<Claimed>) -> Vec<Claimed> {
        let mut kept = Vec::new();
        for job in jobs {
            if self.claims.is_cancelled(job.claim.id) || self.works.new_holds.has_group_of(id, &job) {
                cx.hand_back(job);
            } else {
                kept.push(job);
            }
        }
        if kept.iter().any(|job| job.claim.group.is_some()) {
            self.works[id].group_check = GroupCheck::Needed;
            self.claims.fetch_soon();
        }
        kept
    }

    /// Draws from a job's verdict what it says of its work, and passes it on.
    fn finish(&mut self, cx: &mut Cx, id: WorkId, spec: Arc<Spec>, job: Claimed, verdict: Verdict, has_run: bool) {
        let verdict = match verdict {
            Verdict::Unavailable(error) if Arc::ptr_eq(&self.works[id].spec, &spec) => {
                outage::judge(cx, &mut self.works, id, job.claim.id, error)
            }
            Verdict::Done { .. } | Verdict::Halted(..) => {
                self.works[id].outage.succeeded(job.claim.id);
                verdict
            }
            _ => verdict,
        };
        if self.works[id].limits.concurrency.is_some() && self.works[id].error.is_none() {
            self.works.resume(id, cx.now);
        }
        if has_run && self.works[id].resting.is_none() {
            self.works.recover(id);
        }
        cx.emit(Event::Finish(job, spec, verdict));
    }

    fn probed(&mut self, cx: &mut Cx, id: WorkId, is_ready: bool) {
        let work = &mut self.works[id];
        if is_ready {
            (work.probed_ready_at, work.idle_in) = (Some(cx.now), None);
            return;
        }
        let poll = Duration::from_millis(work.spec.info.poll_ms as u64);
        work.idle_in = Some(work.asked_in);
        self.works.hand_back(cx, id);
        self.works.recover(id);
        self.works.rest(id, cx.now, poll);
    }

    pub fn written(&mut self, cx: &mut Cx, then: Then, answer: Result<()>) {
        match then {
            Then::Accused(job) => self.quarantine.accused(job),
            Then::Held(id, group) => {
                self.works.new_holds.written(id, group);
                self.claims.fetch_soon();
            }
            Then::Returned(id) => self.works[id].writing -= 1,
            Then::Work { work: id, permit, fresh } => {
                self.works[id].writing -= 1;
                self.works.return_permit(cx, id, permit, true);
                let is_blameless = |kind| kind == ErrorKind::NotFound || (kind == ErrorKind::Conflict && fresh);
                match answer {
                    Err(error) if !is_blameless(error.kind()) => self.works.back_off(cx, id, error.to_string()),
                    _ => self.works.recover(id),
                }
            }
            _ => {}
        }
    }

    /// What the host holds is void. These runs of it are still going on.
    pub fn lose_lease<'a>(&mut self, cx: &mut Cx, runs: impl Iterator<Item = (RunId, &'a Start, bool)>) {
        runs.for_each(|(id, start, _)| self.quarantine.void(id, start));
        self.works.holding.clone().into_iter().for_each(|id| self.works.hand_back(cx, id));
    }

    /// After a panic: makes the tallies anew from the runs, and has the store hand back what was dropped.
    pub fn recount<'a>(&mut self, now: Instant, runs: impl Iterator<Item = (RunId, &'a Start, bool)>) {
        self.works
            .select(|_| true)
            .into_iter()
            .for_each(|id| (self.works[id].running, self.works[id].waiting) = (0, 0));
        for (id, has_slot) in
            runs.filter_map(|(_, start, has_slot)| start.work.zip(start.task.is_run().then_some(has_slot)))
        {
            self.works[id].running += 1;
            self.works[id].waiting += usize::from(!has_slot);
        }
        self.claims.reconcile(now);
    }

    /// Whether nothing runs or can be claimed, and each `has_work` has said no since anything last happened. What is
    /// not yet known is asked.
    pub fn is_idle<'a>(&mut self, cx: &mut Cx, gates: Gates, mut runs: impl Iterator<Item = &'a Start>) -> bool {
        let (epoch, is_open) = (self.works.epoch, gates.may_start && gates.has_store && gates.has_lease);
        let has_said_no = |work: &Work| work.idle_in.is_some_and(|asked| asked >= epoch);
        let is_quiet =
            runs.all(|run| matches!(run.task, Task::Probe) && run.work.is_some_and(|id| has_said_no(&self.works[id])));
        if !is_open || !is_quiet || self.is_fetching() {
            return false;
        }
        if self.works.trying_until().is_some_and(|until| !cx.due(until)) {
            return false;
        }
        let pick = self.pick(cx, gates);
        if pick.works.maybe_ready().any(|id| !has_said_no(&pick.works[id]) && pick.candidate(id).is_some()) {
            return false;
        }
        if self.works.hurry_filling(cx.now) {
            cx.wake = cx.now;
            return false;
        }
        let unasked = self.works.select(|work| {
            // A queue that was at a limit may have room by now.
            let is_asked = !work.spec.info.has_queue() || (work.backlog && work.resting.is_some());
            is_asked && !work.paused && work.process.is_some() && work.error.is_none() && !has_said_no(work)
        });
        for &id in &unasked {
            cx.wake = if self.works[id].resting.is_some() { cx.now } else { cx.wake };
            self.works.resume(id, cx.now);
        }
        self.claims.is_current(cx, epoch) && unasked.is_empty()
    }
}

fn count(tally: &mut usize, up: bool) {
    *tally = if up { *tally + 1 } else { tally.saturating_sub(1) };
}

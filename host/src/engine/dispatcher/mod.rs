//! Turns free slots and claims into starts and requests for claims, and keeps each work's back-off.

mod chunks;
mod fetch;
mod filling;
mod gates;
mod holds;
mod idle;
mod pick;
mod quarantine;
mod results;
#[cfg(test)]
mod tests;
mod unavailable;
mod work;
mod works;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::types::{EngineContext, LibraryId, OpenRun, ProcessId, WorkId};
use crate::{
    JobId, Result,
    config::SchedulerName,
    plugins::Spec,
    scheduler::Scheduler,
    store::types::{ClaimRequest, FetchReply, NewHold},
};
use fetch::Fetcher;
pub(super) use gates::Gates;
use pick::{Pick, Picker};
use quarantine::Quarantine;
use works::Works;

pub(super) struct Dispatcher {
    works: Works,
    picker: Picker,
    quarantine: Quarantine,
    fetcher: Fetcher,
    /// What the latest pick could not start for want of a claim.
    wanted: Vec<ClaimRequest>,
}

#[derive(Default)]
pub(super) struct WorkState<'a> {
    pub running: usize,
    /// Why it is backed off.
    pub error: Option<&'a String>,
}

impl Dispatcher {
    pub fn new(scheduler: SchedulerName, has_one_writer: bool, now: Instant) -> Self {
        Self {
            works: Works::default(),
            picker: Picker::new(scheduler),
            quarantine: Quarantine::default(),
            fetcher: Fetcher::new(has_one_writer, now),
            wanted: Vec::new(),
        }
    }

    pub fn use_named_scheduler(&mut self, name: SchedulerName) {
        self.picker.use_named(name);
    }

    pub fn use_custom_scheduler(&mut self, scheduler: Box<dyn Scheduler>) {
        self.picker.use_custom(scheduler);
    }

    /// Those of queues whose works have said that they are unavailable.
    pub fn shorten_backoffs(&mut self, now: Instant, by: Duration) {
        for id in self.works.select(|work| work.error.is_some() && work.spec.info.has_queue()) {
            let Some(until) = self.works[id].asleep_until else { continue };
            self.works.sleep(id, now, until.saturating_duration_since(now).saturating_sub(by));
        }
    }

    pub fn state_of(&self, name: &str) -> Option<WorkState<'_>> {
        let work = &self.works[self.works.find(name)?];
        Some(WorkState { running: work.running, error: work.error.as_ref() })
    }

    pub fn is_all_paused(&self) -> bool {
        self.works.is_all_paused()
    }

    pub fn install(&mut self, now: Instant, library: LibraryId, works: Vec<Arc<Spec>>, isolated: bool) {
        for spec in works {
            self.works.install(spec, library, isolated, now);
        }
        self.fetcher.works_changed(now, &self.works);
        self.fetcher.fetch_soon();
        self.note_activity();
    }

    pub fn set_process(&mut self, now: Instant, library: LibraryId, process: Option<ProcessId>) {
        for id in self.works.select(|work| work.library == Some(library)) {
            self.works.set_process(id, process, now);
        }
    }

    pub fn remove(&mut self, cx: &mut EngineContext, library: LibraryId) {
        for id in self.works.select(|work| work.library == Some(library)) {
            self.works[id].library = None;
            self.works.set_process(id, None, cx.now);
            self.works.hand_back(cx, id);
        }
        self.fetcher.works_changed(cx.now, &self.works);
    }

    /// Something has happened that may give a work something to do.
    pub fn note_activity(&mut self) {
        self.works.epoch += 1;
    }

    pub fn advance(&mut self, cx: &mut EngineContext, gates: Gates) {
        self.works.wake_due(cx);
        if gates.stopping {
            // Only the calls that this host's runs wait for may still start.
            let own = Some(cx.owner);
            self.works.hand_back_where(cx, |job| job.claim.caller != own);
        }
        self.wanted = self.pick(cx, gates).run();
        self.works.hand_back_stale(cx, gates);
    }

    fn pick<'a>(&'a mut self, cx: &'a mut EngineContext, gates: Gates) -> Pick<'a> {
        Pick { cx, works: &mut self.works, quarantine: &mut self.quarantine, picker: &mut self.picker, gates }
    }

    pub fn has_fetched(&self, cx: &EngineContext) -> bool {
        self.fetcher.has_fetched(cx)
    }

    pub fn is_fetching(&self) -> bool {
        self.fetcher.is_fetching()
    }

    /// Whether the next fetch can wait a moment, since the jobs that were claimed ahead keep the slots busy.
    pub fn has_plenty_claimed(&self, cx: &mut EngineContext) -> bool {
        self.wanted.is_empty() && self.fetcher.has_plenty_claimed(cx, &self.works)
    }

    /// Whether the answer to a fetch is meant for this incarnation.
    pub fn awaits_fetch(&self, cx: &EngineContext) -> bool {
        self.fetcher.is_own(cx)
    }

    pub fn notified(&mut self) {
        self.works.filling.notified();
        self.fetcher.fetch_soon();
    }

    pub fn set_old_snapshot(&mut self, has_old_snapshot: bool) {
        self.fetcher.set_old_snapshot(has_old_snapshot);
    }

    pub fn store_changed(&mut self) {
        self.fetcher.store_changed();
    }

    /// See [`Fetcher::fetch`].
    pub fn fetch(
        &mut self,
        cx: &mut EngineContext,
        gates: Gates,
        is_handing_back: bool,
        other_claims: impl FnOnce() -> Vec<(JobId, i64)>,
    ) {
        let may_start = gates.may_start && self.quarantine.exclusive(&self.works, gates.taken).is_none();
        let wanted = std::mem::take(&mut self.wanted);
        self.fetcher.fetch(cx, &mut self.works, Gates { may_start, ..gates }, wanted, is_handing_back, other_claims);
    }

    pub fn fetched(&mut self, cx: &mut EngineContext, reply: Result<Option<FetchReply>>) {
        match reply {
            Ok(reply) => self.fetcher.fetched(cx, &mut self.works, &self.quarantine, reply),
            Err(_) => self.fetcher.failed(cx.now),
        }
    }

    pub fn stand_down(&mut self, cx: &mut EngineContext) {
        self.fetcher.stand_down(cx);
    }

    pub fn hold(&mut self, cx: &mut EngineContext, id: WorkId, hold: NewHold) {
        self.works.hold(cx, id, hold);
    }

    pub fn slot_released(&mut self, id: WorkId) {
        self.works[id].running_without_slot += 1;
    }

    pub fn slot_regained(&mut self, id: WorkId) {
        let work = &mut self.works[id];
        work.running_without_slot = work.running_without_slot.saturating_sub(1);
    }

    pub fn call_opened(&mut self, caller: Option<WorkId>, queue: &str) {
        let Some(id) = self.works.find(queue) else { return };
        let callee = &mut self.works[id];
        callee.awaited += 1;
        if caller == Some(id) {
            callee.awaited_by_itself += 1;
        }
    }

    pub fn call_closed(&mut self, caller: Option<WorkId>, queue: &str) {
        let Some(id) = self.works.find(queue) else { return };
        let callee = &mut self.works[id];
        // The work may have been installed since the call was made.
        callee.awaited = callee.awaited.saturating_sub(1);
        if caller == Some(id) {
            callee.awaited_by_itself = callee.awaited_by_itself.saturating_sub(1);
        }
    }

    /// All of the host's claims and permits are void. These runs are still going on.
    pub fn lose_lease<'a>(&mut self, cx: &mut EngineContext, runs: impl Iterator<Item = OpenRun<'a>>) {
        for run in runs {
            self.quarantine.mark_void(run.id, run.start);
        }
        for id in self.works.with_claims.clone() {
            self.works.hand_back(cx, id);
        }
    }

    /// After a panic: counts the runs anew, and has the store hand back what was dropped.
    pub fn recount<'a>(&mut self, now: Instant, runs: impl Iterator<Item = OpenRun<'a>>) {
        for work in self.works.iter_mut() {
            work.running = 0;
            work.running_without_slot = 0;
        }
        for run in runs.filter(|run| run.start.task.is_run()) {
            let Some(id) = run.start.work else { continue };
            self.works[id].running += 1;
            if !run.has_slot {
                self.works[id].running_without_slot += 1;
            }
        }
        self.fetcher.reconcile(now);
    }
}

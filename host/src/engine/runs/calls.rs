//! The calls that runs make to other works. A run holds no slot while it waits for any.

use workrole_plugin::__private::protocol::{Job, Json, RunId};

use super::{Runs, requests::answer};
use crate::{
    Error, ErrorKind, Result,
    commands::Enqueue,
    engine::types::{Asker, EngineContext, Event, Output},
};

/// Bounds what one run can make the host hold.
const MOST_CALLS: usize = 10_000;

impl Runs {
    pub(super) fn open_call(
        &mut self,
        cx: &mut EngineContext,
        asker: Asker,
        index: Option<usize>,
        mut job: Job,
        timeout: i64,
    ) -> Result<()> {
        Enqueue::read_written(&mut job).map_err(Error::invalid)?;
        let Some(run) = self.all.get_mut(&asker.run) else { return Ok(()) };
        let open = &mut run.calls.get_or_insert_default().open;
        if open.len() >= MOST_CALLS {
            return Err(Error::invalid(format!("a run may have {MOST_CALLS} calls in flight; await some first")));
        }
        open.insert(asker.ask, job.queue.clone());
        if let Some(caller) = run.job(index) {
            job.inherit(&caller.meta);
        }
        // Deeper calls go first, so that callers finish and do not pile up.
        let own = run.start.task.jobs().iter().map(|job| job.priority).max();
        job.priority = job.priority.max(own.unwrap_or(0).saturating_add(1));
        cx.emit(Event::CallOpened { caller: run.start.work, queue: job.queue.clone() });
        cx.output(Output::Call { asker, job, timeout, fence: run.fence_of(run.job(index)) });
        self.set_slot(cx, asker.run, false);
        Ok(())
    }

    /// The store is away, so no call that is open now is to blame for being late.
    pub fn note_outage(&mut self) {
        for calls in self.all.values_mut().filter_map(|run| run.calls.as_mut()) {
            calls.has_met_outage |= !calls.open.is_empty();
        }
    }

    pub fn call_replied(&mut self, cx: &mut EngineContext, asker: Asker, reply: Result<Json>, is_stopping: bool) {
        let Some(run) = self.all.get_mut(&asker.run) else { return };
        let Some(calls) = &mut run.calls else { return };
        if !calls.open.contains_key(&asker.ask) {
            return;
        }
        if let Err(error) = &reply {
            let was_held_up = is_stopping || calls.has_met_outage;
            run.host_at_fault |= error.is_transient() || (was_held_up && error.kind() == ErrorKind::Timeout);
        }
        let lacks_key = reply.as_ref().is_err_and(Error::is_missing_key);
        calls.replies.push((asker.ask, reply));
        self.close_call(cx, asker);
        if lacks_key {
            self.cancel_for_missing_key(cx, asker.run);
        }
    }

    /// It has its reply, or its run has dropped it and is going on.
    pub(super) fn close_call(&mut self, cx: &mut EngineContext, asker: Asker) {
        let Some(run) = self.all.get_mut(&asker.run) else { return };
        let Some(calls) = &mut run.calls else { return };
        let Some(queue) = calls.open.remove(&asker.ask) else { return };
        if calls.open.is_empty() {
            calls.has_met_outage = false;
        }
        cx.output(Output::Withdraw(asker));
        cx.emit(Event::CallClosed { caller: run.start.work, queue });
        self.resuming.push_back(asker.run);
    }

    /// A caller whose reply has come goes before any new run.
    pub fn resume_callers(&mut self, cx: &mut EngineContext, slots: usize) {
        while self.slots < slots
            && let Some(id) = self.resuming.pop_front()
        {
            let Some(run) = self.all.get_mut(&id) else { continue };
            let Some(calls) = &mut run.calls else { continue };
            for (ask, reply) in calls.replies.drain(..) {
                answer(cx, Asker { process: run.place.process, run: id, ask }, reply);
            }
            let has_slot = calls.open.is_empty();
            self.set_slot(cx, id, has_slot);
        }
    }

    fn set_slot(&mut self, cx: &mut EngineContext, id: RunId, has_slot: bool) {
        let Some(run) = self.all.get_mut(&id) else { return };
        if !run.start.task.is_run() || run.has_slot == has_slot {
            return;
        }
        run.has_slot = has_slot;
        if has_slot {
            self.slots += 1;
            self.bytes += run.start.task.bytes();
        } else {
            self.slots -= 1;
            self.bytes -= run.start.task.bytes();
        }
        if let Some(work) = run.start.work {
            cx.emit(if has_slot { Event::SlotRegained(work) } else { Event::SlotReleased(work) });
        }
    }
}

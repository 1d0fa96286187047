//! Finding out whether a host that is to run until it is idle has nothing left to do.

use super::{Dispatcher, gates::Gates};
use crate::engine::types::{EngineContext, OpenRun, Task};

impl Dispatcher {
    /// Whether nothing runs or can be claimed, and each `has_work` has said no since anything last happened. What is
    /// not yet known is asked.
    pub fn is_idle<'a>(
        &mut self,
        cx: &mut EngineContext,
        gates: Gates,
        mut runs: impl Iterator<Item = OpenRun<'a>>,
    ) -> bool {
        let epoch = self.works.epoch;
        if !gates.may_start || !gates.has_store || !gates.has_lease || self.is_fetching() {
            return false;
        }
        let only_asks_again = |run: OpenRun| {
            matches!(run.start.task, Task::Probe) && run.start.work.is_some_and(|id| self.works[id].is_idle_in(epoch))
        };
        if !runs.all(only_asks_again) {
            return false;
        }
        if self.works.trying_until().is_some_and(|until| !cx.due(until)) {
            return false;
        }
        let pick = self.pick(cx, gates);
        if pick.works.maybe_ready().any(|id| !pick.works[id].is_idle_in(epoch) && pick.candidate(id).is_some()) {
            return false;
        }
        if self.stop_filling(cx) {
            return false;
        }
        let has_woken = self.wake_unasked(cx);
        self.fetcher.is_current(cx, epoch) && !has_woken
    }

    /// Nothing is left that could fill a chunk, so the short ones start. Says whether there are any.
    fn stop_filling(&mut self, cx: &mut EngineContext) -> bool {
        let filling = self.works.filling.all();
        for &id in &filling {
            self.works.wake(id, cx.now);
            self.works[id].skips_chunk_wait = true;
            self.works[id].idle = None;
            cx.wake = cx.now;
        }
        !filling.is_empty()
    }

    /// Has the works asked whose last answer is older than the epoch. Says whether there are any.
    fn wake_unasked(&mut self, cx: &mut EngineContext) -> bool {
        let unasked = self.works.select(|work| {
            // A queue that was at a limit may have room by now.
            let must_be_asked = !work.spec.info.has_queue() || (work.backlog && work.asleep_until.is_some());
            let can_run = !work.paused && work.process.is_some() && work.error.is_none();
            must_be_asked && can_run && !work.is_idle_in(self.works.epoch)
        });
        for &id in &unasked {
            if self.works[id].asleep_until.is_some() {
                cx.wake = cx.now;
            }
            self.works.wake(id, cx.now);
        }
        !unasked.is_empty()
    }
}

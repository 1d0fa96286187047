//! Taking the code's requests, and beginning those that are new.

use workrole_plugin::__private::{
    limits,
    protocol::journal::{Ask, Op},
};

use super::{BranchId, Exit, ROOT, ROOT_SCOPE, Release, Replay, Reply, Request, Stage};
use crate::{
    engine::journal::{
        history::PATCHED,
        replies::value,
        requests::{RequestKind, out_of_turn},
    },
    store::history::{Entry, Halt, Parked, Watcher, event, kind},
};

const FULL: &str = "the instance is at its limit of 10,000 steps or 32 MiB; have its code call `flow.restart` before that, \
                    and it goes on";

impl Replay {
    /// The answer comes now, or from a later `advance`.
    pub fn ask(&mut self, number: u64, ask: Ask) {
        let id = ask.branch.unwrap_or(ROOT);
        match ask.op {
            Op::Notify => return self.notify(number, ask),
            Op::StepEnd => return self.end_step(id, number, ask),
            _ if self.is_over() || !self.branches.contains_key(&id) => return self.stop(number),
            Op::Emit => return self.emit(id, number, ask),
            Op::Members => return self.add_members(id, number, ask),
            _ => {}
        }
        self.give_up_batch(id);
        let branch = &self.branches[&id];
        let is_join = ask.op == Op::Join && branch.request.is_none();
        if !is_join && let Some(open) = branch.open_step() {
            let fix = "await one at a time, and run things side by side with `flow.all` or `flow.first`";
            let is_inside = ask.inside == Some(true);
            self.fail(match ask.op {
                Op::BranchEnd => format!("a branch returned while {open:?} was open; await it"),
                Op::Restart => out_of_turn("restart", &open, is_inside, fix),
                _ => out_of_turn(ask.name.as_deref().unwrap_or_default(), &open, is_inside, fix),
            });
            return self.stop(number);
        }
        self.take_replayed(id, ask.replayed.unwrap_or(0));
        match ask.op {
            Op::Join => self.ask_to_join(id, number),
            Op::BranchEnd => self.end_branch(id, number),
            Op::Restart => self.restart(number, ask),
            Op::Unfit => self.unfit(number, ask),
            _ => self.ask_by_name(id, number, ask),
        }
    }

    pub(super) fn stop(&mut self, number: u64) {
        self.replies.push(Reply::stop(number));
    }

    fn notify(&mut self, number: u64, ask: Ask) {
        let watcher = (ask.queue.unwrap_or_default(), ask.to.unwrap_or_default());
        if !self.watchers.contains(&watcher) {
            let (queue, to) = watcher.clone();
            match limits::watcher(&queue, &to, self.watchers.len()) {
                Ok(()) => self.unsaved.next.watchers.push(Watcher { queue, to, skip: self.unsaved.next.entries.len() }),
                Err(rule) => self.fail(rule),
            }
            self.watchers.insert(watcher);
        }
        self.replies.push(Reply::done(number));
    }

    fn restart(&mut self, number: u64, ask: Ask) {
        let input = ask.input.unwrap_or_default();
        if let Err(rule) = limits::json("input", input.get()) {
            return self.replies.push(Reply::refusal(number, rule));
        }
        match self.history.first_unreached(ROOT_SCOPE).cloned() {
            Some(left) => self.park_unreached(left),
            None => self.exit(Exit::Halt(Halt::Restart(input))),
        }
        self.stop(number);
    }

    fn unfit(&mut self, number: u64, ask: Ask) {
        let error = limits::storable(&ask.error.unwrap_or_default());
        match ask.step {
            Some(step) => self.park_at(step.clone(), format!("in {step:?}, {error}")),
            // As with any job's payload, newer code may be on its way.
            None if self.history.count() == 0 => self.exit(Exit::Failed(error)),
            None => self.park(error, None, None),
        }
        self.stop(number);
    }

    fn ask_by_name(&mut self, id: BranchId, number: u64, mut ask: Ask) {
        let name = ask.name.take().unwrap_or_default();
        let was = ask.was.clone();
        if let Err(rule) = limits::name(&name).and(was.as_deref().map_or(Ok(()), limits::name)) {
            self.fail(format!("the step {rule}"));
            return self.stop(number);
        }
        let (wanted, kind) = match RequestKind::read(ask, &name, &self.rules.meta) {
            Ok(read) => read,
            Err(rule) => return self.replies.push(Reply::refusal(number, rule)),
        };
        let step = match wanted {
            RequestKind::Patched(_) => format!("{}{PATCHED}{name}", self.branches[&id].scope),
            _ => self.reach(id, &name, was.as_deref(), &kind),
        };
        if let Some(branch) = self.branches.get_mut(&id) {
            branch.is_after_transaction = false;
            // The code may ask for a patch anywhere, and need not in a later release.
            if !matches!(wanted, RequestKind::Patched(_)) {
                branch.last_step.clone_from(&step);
                branch.emitted = 0;
            }
            branch.request = Some(Request { ask: number, step, wanted, stage: Stage::Asked, late: None });
        }
    }

    /// Answers one request that neither has an effect nor waits.
    pub(super) fn answer_at_once(&mut self) -> bool {
        let is_prompt = |it: &Request| {
            matches!((&it.stage, &it.wanted), (Stage::Asked, RequestKind::Fork { .. } | RequestKind::Patched(_)))
        };
        let Some((id, request)) = self.requests().find(|(_, request)| is_prompt(request)) else { return false };
        let step = request.step.clone();
        match request.wanted {
            RequestKind::Fork { branches, is_race } => self.fork(id, step, branches, is_race),
            RequestKind::Patched(ref name) => {
                let is_patched = self.is_patched(id, name.clone(), &step);
                self.finish(id, value(is_patched));
            }
            _ => return false,
        }
        true
    }

    fn is_patched(&mut self, id: BranchId, name: String, step: &str) -> bool {
        self.pass_to(id, step);
        if let Some(said) = self.patches.get(&name) {
            return *said;
        }
        let recorded = self.history.patch(&name);
        let is_patched = recorded.unwrap_or(self.expected(id).is_none() && self.rehearsal.is_none());
        if is_patched && recorded.is_none() && !self.is_lost(id) {
            self.begin(id, Entry { data: Some("true".into()), ..Entry::new(event::DONE, Some(step)) }, kind::PATCH);
        }
        self.patches.insert(name, is_patched);
        is_patched
    }

    /// All saved outcomes are given out. Begins what the branches have asked for, unless the code has changed.
    pub(super) fn begin_requests(&mut self) -> bool {
        let is_next = |(id, it): &(BranchId, &Request)| matches!(it.stage, Stage::Asked) && !self.is_lost(*id);
        let asked = self.requests().filter(is_next).filter(|(_, it)| !self.has_outcome(&it.step));
        let asked = Vec::from_iter(asked.map(|(id, _)| id));
        if asked.is_empty() {
            return false;
        }
        if self.rehearsal.is_some() {
            self.judge_rehearsal(&asked);
            return true;
        }
        if self.has_code_changed(&asked) {
            return true;
        }
        let steps = Vec::from_iter(asked.into_iter().filter_map(|id| Some((id, self.branches[&id].open_step()?))));
        let new = steps.iter().filter(|(_, step)| self.history.get(step).is_none()).count();
        if !self.history.has_room_for(new) {
            self.exit(Exit::Halt(Halt::Parked(Parked { error: FULL.into(), ..Parked::default() })));
        } else if self.rules.is_check {
            match steps.into_iter().find(|(id, _)| self.has_lost_its_timeout(*id)) {
                Some((_, step)) => {
                    let why = format!("{step:?} may time out, but the code now gives it no timeout");
                    self.park_at(step, why);
                }
                None => self.exit(Exit::Halt(Halt::Waiting(None))),
            }
        } else {
            for (id, step) in steps {
                self.begin_request(id, &step);
            }
        }
        true
    }

    fn begin_request(&mut self, id: BranchId, step: &str) {
        let now = self.now;
        let saved = self.history.get(step);
        let is_new = saved.is_none();
        let backs_off = saved.is_some_and(|saved| saved.until.is_some());
        let Some(request) = self.request_mut(id) else { return };
        request.stage = Stage::Waiting;
        let waiting = |until| Entry { until: Some(until), ..Entry::new(event::WAITING, Some(step)) };
        match request.wanted {
            RequestKind::Step { .. } if backs_off => {}
            RequestKind::Step { .. } => self.begin_step(id, step),
            RequestKind::Sleep(delay) if is_new => _ = self.begin(id, waiting(now + delay), kind::SLEEP),
            RequestKind::SleepUntil(time) if is_new => _ = self.begin(id, waiting(time), kind::SLEEP_UNTIL),
            RequestKind::Wait(_) => self.begin_wait(id, step, is_new),
            RequestKind::Enqueue(ref job) => {
                let job = (**job).clone();
                // Its batch may refuse it, and the code must not go on as if it had not.
                let release = if job.options().batch.is_some() { Release::AfterCommit } else { Release::AtOnce };
                self.unsaved.add_job(job);
                let entry = Entry { kind: Some(kind::ENQUEUE.into()), ..Entry::new(event::DONE, Some(step)) };
                self.record_with(entry, release);
                self.pass_to(id, step);
            }
            RequestKind::Batch { .. } => self.begin_batch(id, step),
            _ => {}
        }
    }

    /// Records an entry that says what the branch's step is, and gives its number.
    pub(super) fn begin(&mut self, id: BranchId, entry: Entry, kind: &str) -> usize {
        let step = entry.step.clone().unwrap_or_default();
        let number = self.record(Entry { kind: Some(kind.into()), ..entry });
        self.pass_to(id, &step);
        number
    }
}

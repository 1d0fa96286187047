//! Messages and timers. They are taken in the order in which they came, also if that was while no host ran.

use workrole_plugin::__private::protocol::{
    How,
    journal::{Answer, Ask, Is},
};

use super::{BranchId, Replay, Request, Stage, steps::error_of};
use crate::{
    engine::journal::{
        history::name_and_number,
        replies::value,
        requests::{self, Policy, RequestKind, SHORTEST_REMINDER, Timeout},
    },
    store::history::{Entry, Halt, Message, Starts, event, kind},
};

/// The next thing that happens to a request that waits.
struct Wake<'a> {
    at: i64,
    /// Without one, it is a timer.
    message: Option<&'a Message>,
}

impl Replay {
    pub(super) fn begin_wait(&mut self, id: BranchId, step: &str, is_new: bool) {
        let now = self.now;
        let Some(Request { wanted: RequestKind::Wait(wait), .. }) = self.request_mut(id) else { return };
        let timeout = wait.timeout;
        let starts = wait.starts.take();
        if is_new {
            let step_kind = match starts.as_deref() {
                Some(Starts::Call(job)) => format!("{}{}", kind::CALL, job.queue),
                Some(Starts::Child(start)) => format!("{}{}", kind::CHILD, start.job.queue),
                _ => kind::SIGNAL.into(),
            };
            let until = timeout.map(|timeout| now + timeout.after);
            let deadline = wait.deadline.map(|after| now + after);
            self.begin(id, Entry { until, deadline, starts, ..Entry::new(event::WAITING, Some(step)) }, &step_kind);
        }
        if let Some(saved) = self.history.get_mut(step) {
            saved.on_timeout = timeout.map(|timeout| timeout.policy.as_str());
        }
    }

    /// The oldest message that the request could take.
    fn message_for(&self, request: &Request) -> Option<&Message> {
        match &request.wanted {
            RequestKind::Wait(wait) if !wait.signals.is_empty() => {
                // Only a wait that began under its old name takes signals of that.
                let own = name_and_number(&request.step).0;
                let names = wait.signals.iter().enumerate().filter(|(index, name)| *index == 0 || *name == own);
                names.filter_map(|(_, name)| self.inbox.signal(name)).min_by_key(|message| message.number)
            }
            RequestKind::Wait(_) | RequestKind::Batch { .. } => self.inbox.answer(&request.step),
            _ => None,
        }
    }

    fn next_wake(&self, request: &Request) -> Option<Wake<'_>> {
        let saved = self.history.get(&request.step).filter(|saved| saved.end.is_none())?;
        // A reminder for what has since been answered or given up would only confuse, so it yields to both.
        let reminds = request.wait().and_then(|wait| wait.timeout).is_some_and(|it| it.policy == Policy::Remind);
        let ends_at = if reminds { saved.deadline } else { saved.next_timer() };
        if let Some(message) = self.message_for(request)
            && ends_at.is_none_or(|end| message.at <= end)
        {
            return Some(Wake { at: message.at.min(self.known_until), message: Some(message) });
        }
        let at = match ends_at {
            Some(end) if end <= self.known_until => end,
            _ => saved.next_timer()?,
        };
        Some(Wake { at, message: None })
    }

    pub(super) fn next_timer(&self) -> Option<i64> {
        let waiting = self.requests().filter(|(_, it)| matches!(it.stage, Stage::Waiting | Stage::Retrying));
        waiting.filter_map(|(_, request)| Some(self.next_wake(request)?.at)).min()
    }

    /// Takes the earliest message or timer, and says whether there was any.
    pub(super) fn take_event(&mut self) -> bool {
        let waiting = self.requests().filter(|(_, request)| matches!(request.stage, Stage::Waiting));
        let wakes = waiting.filter_map(|(id, request)| Some((id, request, self.next_wake(request)?)));
        let Some((id, request, wake)) = wakes.min_by_key(|(.., wake)| wake.at) else { return false };
        if wake.at > self.known_until {
            return false;
        }
        let step = request.step.clone();
        let wants_offer = request.wait().is_some_and(|wait| wait.wants_offer);
        match (wake.message.cloned(), &request.wanted) {
            (Some(message), _) if message.error.is_some() => {
                let entry = Entry { error: message.error.clone(), ..Entry::new(event::FAILED, Some(&step)) };
                self.take_message(&message, entry);
            }
            (Some(message), _) if wants_offer => self.offer(id, message, false),
            (Some(message), _) => {
                let entry = Entry { data: Some(message.data.clone()), ..Entry::new(event::DONE, Some(&step)) };
                self.take_message(&message, entry);
            }
            (None, RequestKind::Step { .. }) => self.begin_step(id, &step),
            (None, RequestKind::Wait(_)) => self.time_out(id, step),
            (None, _) => _ = self.record(Entry::new(event::DONE, Some(&step))),
        }
        true
    }

    fn take_message(&mut self, message: &Message, entry: Entry) {
        self.inbox.remove(message);
        self.unsaved.next.consumed.push(message.number);
        self.record(entry);
    }

    fn offer(&mut self, id: BranchId, message: Message, is_late: bool) {
        self.prompt(id, Answer { is: Is::Offer, ..value(&message.data) }, Stage::Offered { message, is_late });
    }

    pub(super) fn end_offer(&mut self, id: BranchId, step: &str, message: Message, is_late: bool, ask: Ask) {
        let how = ask.how;
        let error = error_of(&ask);
        let undo = requests::compensation(ask.compensate, &self.rules.meta);
        let entry = |event| Entry { data: Some(message.data.clone()), ..Entry::new(event, Some(step)) };
        let failed = |error| Entry { error: Some(error), ..Entry::new(event::FAILED, Some(step)) };
        if is_late {
            if let Some(Request { wanted: RequestKind::Wait(wait), late, .. }) = self.request_mut(id) {
                wait.wants_offer = false;
                *late = undo.ok().flatten().map(|undo| Entry { undo: Some(undo), ..entry(event::DONE) }.into());
            }
            return;
        }
        let entry = match (how, undo) {
            (Some(How::Done), Ok(undo)) => Entry { undo, ..entry(event::DONE) },
            (Some(How::Done), Err(rule)) => failed(rule),
            (Some(How::Permanent), _) => failed(error),
            // The answer stays in the inbox for code that can read it.
            _ if message.is_answer => {
                return self.park_at(step.into(), format!("in {step:?}, {error}"));
            }
            // A person's slip must not end a process that has waited for days.
            _ => Entry { error: Some(error), ..entry(event::REJECTED) },
        };
        self.take_message(&message, entry);
    }

    /// A call can succeed too late for its timeout or its race. Its effect is there all the same, and must be undone if the
    /// instance is.
    fn late_answer(&self, request: &Request) -> Option<Message> {
        let is_open = matches!(request.stage, Stage::Asked | Stage::Waiting) && !self.has_outcome(&request.step);
        let wants_offer = request.wait().is_some_and(|wait| wait.wants_offer && wait.signals.is_empty());
        self.inbox.answer(&request.step).filter(|message| is_open && wants_offer && message.error.is_none()).cloned()
    }

    /// Offers one such answer of a branch in the scope, and says whether there was any.
    pub(super) fn offer_late(&mut self, scope: &str) -> bool {
        let is_inside = |(_, request): &(BranchId, &Request)| request.step.starts_with(scope);
        let late = self.requests().filter(is_inside).find_map(|(id, request)| Some((id, self.late_answer(request)?)));
        let Some((id, message)) = late else { return false };
        self.offer(id, message, true);
        true
    }

    /// Saves those answers with their compensations.
    pub(super) fn record_late(&mut self, scope: &str) {
        let inside = self.branches.values_mut().filter(|branch| branch.scope.starts_with(scope));
        for entry in Vec::from_iter(inside.filter_map(|branch| branch.request.as_mut()?.late.take())) {
            if let Some(message) = entry.step.as_deref().and_then(|step| self.inbox.answer(step)).cloned() {
                self.take_message(&message, *entry);
            }
        }
    }

    /// Then the instance parks when the timer is due that the wait began with.
    pub(super) fn has_lost_its_timeout(&self, id: BranchId) -> bool {
        let Some(request) = self.branches[&id].request.as_ref() else { return false };
        let has_none = request.wait().is_some_and(|wait| wait.timeout.is_none());
        has_none && self.next_wake(request).is_some_and(|wake| wake.message.is_none())
    }

    fn time_out(&mut self, id: BranchId, step: String) {
        let Some(request) = self.branches[&id].request.as_ref() else { return };
        let Some(wait) = request.wait() else { return };
        let deadline = self.history.get(&step).and_then(|saved| saved.deadline);
        let error = match wait.timeout {
            Some(Timeout { after: interval, policy: Policy::Remind })
                if deadline.is_none_or(|deadline| deadline > self.known_until) =>
            {
                let until = Some(self.now + interval.max(SHORTEST_REMINDER));
                if let Some(reminder) = wait.reminder.clone() {
                    self.unsaved.add_job(reminder);
                }
                self.record(Entry { until, ..Entry::new(event::REMINDED, Some(&step)) });
                return;
            }
            Some(Timeout { policy: Policy::Continue, .. }) => None,
            Some(_) => Some(format!("{step:?} had no answer in time")),
            None => {
                let why = format!("{step:?} has timed out, but the code now gives it no timeout");
                return self.park_at(step, why);
            }
        };
        if let Some(message) = self.late_answer(request) {
            return self.offer(id, message, true);
        }
        let Entry { data, undo, .. } =
            self.request_mut(id).and_then(|it| it.late.take()).map(|it| *it).unwrap_or_default();
        self.ending = error.clone().map(Halt::TimedOut);
        self.cut_short(Entry { data, undo, error, ..Entry::new(event::TIMED_OUT, Some(&step)) });
    }
}

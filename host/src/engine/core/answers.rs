//! Takes each answer of the store to the component that has asked.

use super::Core;
use crate::{
    Error, Result,
    engine::types::{Event, Goal, Purpose},
    store::types::{Grant, Reply, Tag},
};

/// The store's answer, as the kind that its request was.
macro_rules! reply {
    ($answer:expr, $($kind:pat => $value:expr),+) => {
        $answer.and_then(|reply| match reply {
            $($kind => Ok($value),)+
            other => Err(Error::failed(format!("the store gave an answer of the wrong kind: {other:?}"))),
        })
    };
}

impl Core {
    pub(super) fn answered(&mut self, tag: Tag, answer: Result<Reply>) {
        let cx = &mut self.cx;
        let Some(purpose) = self.requests.answered(cx.now, tag, &answer) else { return };
        self.membership.note_answer(cx, purpose, answer.as_ref().err());
        match purpose {
            Purpose::Heartbeat => {
                self.membership.heartbeat_answered(cx, reply!(answer, Reply::Heartbeat(reply) => reply));
                self.maintenance.begin_round(cx.now);
            }
            Purpose::Declare => {
                self.membership.declared(cx.now, reply!(answer, Reply::Declare(warnings) => warnings));
                self.dispatcher.note_activity();
            }
            Purpose::Fetch | Purpose::StandBy => {
                let reply = reply!(answer, Reply::Fetch(reply) => Some(reply), Reply::Nothing => None);
                if let Ok(Some(reply)) = &reply {
                    let is_own = self.dispatcher.awaits_fetch(cx);
                    if is_own {
                        self.reload.asked(cx.owner, reply.reloads);
                    }
                    self.membership.observe(cx, reply.now, is_own && reply.lost);
                }
                self.dispatcher.fetched(cx, reply);
            }
            Purpose::Write | Purpose::ContendedWrite => {
                let answers = reply!(answer, Reply::Write(answers) => answers);
                self.completer.answered(cx, purpose == Purpose::ContendedWrite, answers);
                self.maintenance.note_write();
                self.dispatcher.store_changed();
            }
            Purpose::Run(asker) => match answer {
                Ok(Reply::Waiting(jobs)) => self.runs.answered(cx, asker, Ok(jobs)),
                answer => self.runs.answered(cx, asker, reply!(answer, Reply::Read(stored) => stored)),
            },
            Purpose::Journals => self.runs.journals.read(cx, reply!(answer, Reply::Journals(journals) => journals)),
            Purpose::Permit { work, permit, owner } => {
                let mut grant = reply!(answer, Reply::Acquire(grant) => grant);
                // An earlier incarnation's permit ended with it.
                if owner != cx.owner && grant.is_ok() {
                    grant = Ok(Grant::Denied(None));
                }
                match work {
                    Some(work) => self.dispatcher.permit_answered(cx, work, permit, grant),
                    None => self.set_up.permit_answered(cx, permit, grant),
                }
            }
            Purpose::Tick => {
                self.maintenance.ticked(cx, reply!(answer, Reply::Tick(next) => next));
                self.dispatcher.store_changed();
            }
            Purpose::Rescue => {
                let rescued = reply!(answer, Reply::Rescue(rescued) => rescued);
                if rescued.as_ref().is_ok_and(|rescued| rescued.jobs > 0) {
                    self.dispatcher.store_changed();
                }
                self.maintenance.rescued(cx.now, rescued);
            }
            Purpose::Sweep => {
                self.maintenance.swept(cx.now, reply!(answer, Reply::Sweep(swept) => swept));
                self.dispatcher.set_old_snapshot(self.maintenance.has_old_snapshot());
                // It may have added jobs, and word of those could come too late for a host that is about to be idle.
                if self.lifecycle.wants(Goal::Idle) {
                    self.dispatcher.store_changed();
                }
            }
            Purpose::Leave => {
                self.lifecycle.left(cx, answer.is_ok());
                if let Err(error) = answer {
                    cx.emit(Event::Abort(format!("the host could not leave the store: {error}")));
                }
            }
            Purpose::LastSweep => self.lifecycle.left(cx, matches!(answer, Ok(Reply::Sweep(swept)) if swept.more)),
        }
    }
}

//! The verdict on a run that has steps, for which its journal counts more than what its plugin says.

use workrole_plugin::__private::protocol::{How, RunId};

use super::{Returned, Session, State, take_save};
use crate::{
    engine::{
        journal::{
            kept::KeptRun,
            replay::{Exit, Replay},
            replies,
            tickets::Tickets,
        },
        types::{EngineContext, Event, Verdict},
    },
    store::{history::Halt, types::Write},
};

pub(in crate::engine::journal) struct Ending {
    pub verdict: Verdict,
    /// It has saved a success, which gives its job the attempts back.
    pub has_progressed: bool,
    /// What it has done and not yet saved, unless the verdict holds that.
    pub write: Option<Write>,
    pub kept: Option<KeptRun>,
}

impl Ending {
    fn of(verdict: Verdict) -> Self {
        Self { verdict, has_progressed: false, write: None, kept: None }
    }
}

impl Session {
    /// `verdict` is what the run would get without a journal.
    pub fn end(self, cx: &mut EngineContext, run: RunId, tickets: Option<&Tickets>, verdict: Verdict) -> Ending {
        let Self { process, claim, spec, state, has_used_attempts, is_to_be_kept, returned, store_verdict, .. } = self;
        let mut replay = match state {
            State::Instance(replay) => replay,
            State::Job(mut steps) => {
                replies::send(cx, process, tickets, steps.replies.drain(..));
                return Ending { write: steps.take_write(&claim), ..Ending::of(store_verdict.unwrap_or(verdict)) };
            }
            State::Woken(_, kept) => {
                kept.stop(cx);
                return Ending::of(store_verdict.unwrap_or(verdict));
            }
            State::Unread(..) => return Ending::of(store_verdict.unwrap_or(verdict)),
        };
        if is_to_be_kept {
            let halt = replay.waiting();
            let save = take_save(cx, &mut replay, false);
            let kept = KeptRun { run, process, spec, replay, is_saved: false };
            return Ending { kept: Some(kept), ..Ending::of(Verdict::Halted(save, halt)) };
        }

        let verdict = note_return(&mut replay, verdict, returned);
        let exit = replay.take_exit();
        replay.abandon();
        replies::send(cx, process, tickets, replay.replies());
        let failed = |error| Verdict::Failed { error, permanent: false, crashed: false };
        let verdict = match (store_verdict, exit) {
            (Some(store_verdict), _) => store_verdict,
            (None, Some(Exit::Halt(mut halt))) => {
                if let Halt::Parked(parked) = &mut halt {
                    parked.host = cx.owner;
                }
                return Ending::of(Verdict::Halted(take_save(cx, &mut replay, false), halt));
            }
            (None, Some(Exit::Failed(error))) => failed(error),
            (None, Some(Exit::Again)) => Verdict::Later(0),
            (None, Some(Exit::Unavailable(error))) => Verdict::Unavailable(error),
            (None, Some(Exit::Fatal(error))) => {
                cx.emit(Event::Fail(format!("the work {:?} reported a fatal error: {error}", spec.name)));
                failed(error)
            }
            (None, None) => verdict,
        };
        let mut ending = Ending { has_progressed: replay.has_progressed(), ..Ending::of(verdict) };
        if replay.has_unsaved() {
            let save = take_save(cx, &mut replay, has_used_attempts);
            ending.has_progressed |= save.is_progress();
            ending.write = Some(Write::Save(claim, save));
        }
        ending
    }
}

/// A function's own result or error ends its instance. Gives the verdict for the case that it does not.
fn note_return(replay: &mut Replay, verdict: Verdict, returned: Option<Returned>) -> Verdict {
    match (verdict, returned) {
        (Verdict::Done { effects: Some(_), .. }, _) => {
            let error = "a workflow has no one outcome to attach to; use `flow.enqueue` or a step".into();
            replay.returned(Halt::Failed { error, step: None }, false);
        }
        (Verdict::Done { result, .. }, _) => replay.returned(Halt::Done(result), false),
        (
            Verdict::Failed { error, permanent, .. },
            Some(Returned { how: How::Done | How::Failed | How::Permanent, step }),
        ) => replay.returned(Halt::Failed { error, step }, !permanent),
        (verdict, _) => return verdict,
    }
    Verdict::Interrupted
}

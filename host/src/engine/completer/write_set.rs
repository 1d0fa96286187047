//! The writes that share a commit, and the lanes in which they wait for it.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use workrole_plugin::__private::protocol::Effects;

use crate::{
    engine::types::{EngineContext, Waiter},
    store::{
        history::Halt,
        types::{Outcome, Write},
    },
};

pub(super) struct WriteSet {
    pub writes: Arc<Vec<Write>>,
    /// One for each write.
    pub waiters: Vec<Waiter>,
    pub bytes: usize,
    /// An earlier try may have been committed.
    pub is_repeat: bool,
    pub stuck: Option<Stuck>,
}

/// A single write that has been found to be the one that meets a lock.
pub(super) struct Stuck {
    pub since: Instant,
    pub is_logged: bool,
}

impl WriteSet {
    pub fn of(entries: impl IntoIterator<Item = (Write, Waiter)>, is_repeat: bool) -> Self {
        let (writes, waiters): (Vec<_>, _) = entries.into_iter().unzip();
        Self { bytes: writes.iter().map(size).sum(), writes: Arc::new(writes), waiters, is_repeat, stuck: None }
    }

    /// Whether it is one write, in place of which its run can be put off.
    pub fn can_be_put_off(&self) -> bool {
        match (&self.writes[..], &self.waiters[..]) {
            ([Write::Outcome(_, outcome)], [Waiter::Job { .. }]) => {
                !matches!(outcome, Outcome::Later(_) | Outcome::HandBack)
            }
            (_, waiters) => matches!(waiters, [Waiter::Answer(_) | Waiter::AnswerCancel(_) | Waiter::AnswerEmit(..)]),
        }
    }

    pub fn entries(self) -> impl Iterator<Item = (Write, Waiter)> {
        Arc::unwrap_or_clone(self.writes).into_iter().zip(self.waiters)
    }
}

/// It has one batch under way at a time.
#[derive(Default)]
pub(super) struct WriteQueue {
    pub sent: Option<WriteSet>,
    pub waiting: VecDeque<WriteSet>,
    pub not_before: Option<Instant>,
}

impl WriteQueue {
    pub fn is_open(&self, cx: &mut EngineContext) -> bool {
        self.sent.is_none() && self.not_before.is_none_or(|at| cx.due(at))
    }

    pub fn batches(&self) -> impl Iterator<Item = &WriteSet> {
        self.sent.iter().chain(&self.waiting)
    }
}

pub(super) fn effects(write: &Write) -> Option<&Effects> {
    match write {
        Write::Outcome(_, Outcome::Done { effects, .. }) => effects.as_deref(),
        Write::Effects { effects, .. } => Some(effects),
        _ => None,
    }
}

/// Of the values in it.
pub(super) fn size(write: &Write) -> usize {
    let own = match write {
        Write::Outcome(_, Outcome::Done { result: Some(result), .. }) => result.get().len(),
        Write::Outcome(_, Outcome::Failed(failure)) => failure.error.len(),
        Write::Outcome(_, Outcome::Halted(save, Halt::Done(Some(value)) | Halt::Restart(value))) => {
            save.bytes() + value.get().len()
        }
        Write::Outcome(_, Outcome::Halted(save, _)) | Write::Save(_, save) => save.bytes(),
        Write::Step(_, _, result) => result.len(),
        Write::Emit(_, emit) => emit.values.iter().map(String::len).sum(),
        Write::Log(_, log) => log.text.len(),
        _ => 0,
    };
    own + effects(write).map_or(0, size_of_effects)
}

fn size_of_effects(effects: &Effects) -> usize {
    let jobs = effects.jobs.iter().map(|job| job.payload.get().len());
    let starts = effects.starts.iter().map(|start| start.job.payload.get().len());
    let signals = effects.signals.iter().map(|signal| signal.data.get().len());
    let state = effects.writes.iter().flat_map(|write| &write.value).map(|value| value.0.len());
    jobs.chain(starts).chain(signals).chain(state).sum()
}

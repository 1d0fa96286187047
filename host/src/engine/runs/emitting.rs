//! The values that a job or a workflow's step emits, on their way to the completer.
//!
//! A run does not wait for each to be committed, or a store that is far away would set its pace. It waits for its first,
//! which finds out whether the stream has room, and then whenever enough has gathered.

use std::collections::BTreeMap;

use workrole_plugin::__private::{
    limits::{self, STREAM_BYTES, STREAM_VALUES},
    protocol::{
        Json, RunId,
        journal::{Answer, Is},
    },
};

use crate::{
    Error, JobId, Result,
    engine::types::{Asker, EngineContext, Event, Waiter},
    store::types::{Claim, Emit, Write},
};

/// A run waits for the store after so many bytes, with each value counted as a little longer than it is.
const WINDOW: usize = 256 << 10;
const OVERHEAD: usize = 64;

/// A chunk's run has one for each job that emits.
#[derive(Default)]
pub(super) struct Emitters(BTreeMap<RunId, BTreeMap<JobId, Emitter>>);

struct Emitter {
    /// Random, since one claim may have several runs.
    run: i64,
    values: usize,
    bytes: usize,
    /// Since the last value that it has waited for.
    unawaited: usize,
    /// A value has been sent, and the store has not refused it.
    is_admitted: bool,
}

/// The answer to a value that is taken.
pub(super) fn taken() -> Answer {
    Answer::of(Is::Value)
}

impl Emitters {
    /// `step` is the one that emits, in a workflow. Says whether the answer must wait for the store's.
    pub fn add(
        &mut self,
        cx: &mut EngineContext,
        asker: Asker,
        claim: &Claim,
        step: Option<String>,
        value: Json,
    ) -> Result<bool> {
        limits::emitted(value.get()).map_err(Error::invalid)?;
        let new = || Emitter { run: cx.random_id(), values: 0, bytes: 0, unawaited: 0, is_admitted: false };
        let emitter = self.0.entry(asker.run).or_default().entry(claim.id).or_insert_with(new);
        let value = String::from(Box::<str>::from(value));
        if emitter.values >= STREAM_VALUES || emitter.bytes + value.len() > STREAM_BYTES {
            return Err(Error::invalid("the stream is at its limit of 100,000 values or 32 MiB; emit less"));
        }
        emitter.values += 1;
        emitter.bytes += value.len();
        emitter.unawaited += value.len() + OVERHEAD;
        let is_first = !emitter.is_admitted;
        emitter.is_admitted = true;
        let waits = is_first || emitter.unawaited >= WINDOW;
        if waits {
            emitter.unawaited = 0;
        }
        let stream = match (claim.workflow, &step) {
            (Some(instance), Some(_)) => instance,
            _ => claim.id,
        };
        let emit = Emit { id: cx.random_id(), stream, run: emitter.run, is_first, step, values: vec![value] };
        let waiter = if waits { Waiter::AnswerEmit(asker, claim.id) } else { Waiter::Nobody };
        cx.emit(Event::Write(Write::Emit(claim.clone(), emit.into()), waiter));
        Ok(waits)
    }

    /// Its next value must find out again whether the stream has room.
    pub fn refused(&mut self, run: RunId, job: JobId) {
        if let Some(emitter) = self.0.get_mut(&run).and_then(|jobs| jobs.get_mut(&job)) {
            emitter.is_admitted = false;
        }
    }

    pub fn end(&mut self, run: RunId) {
        self.0.remove(&run);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testkit::{cx, raw};

    /// How many such values a run may emit, and for how many of them it waits.
    fn emit_until_refused(value: &Json) -> (usize, usize) {
        let (mut cx, mut emitters, asker) = (cx(), Emitters::default(), Asker { process: 1, run: 1, ask: 1 });
        let mut add = || emitters.add(&mut cx, asker, &Claim::default(), None, value.clone()).ok();
        let waits = Vec::from_iter(std::iter::from_fn(&mut add));
        assert_eq!(waits.first(), Some(&true));
        (waits.len(), waits.iter().filter(|waits| **waits).count())
    }

    #[test]
    fn a_run_waits_seldom_and_is_refused_at_either_limit() {
        assert_eq!(emit_until_refused(&raw(0)), (100_000, 25));
        assert_eq!(emit_until_refused(&raw("1".repeat(1 << 20))), (32, 32));
    }
}

//! Many jobs in one run.

use std::sync::{Mutex, OnceLock};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{
    Context, Error, QueueWork, Result,
    dyn_work::{Boxed, DynWork},
    error::{Class, end},
    json::{decode, encode},
    lock,
    protocol::{End, How, Json, Run},
};

/// Runs up to `chunk` jobs of its queue at once. Whoever enqueues one gives one `Input`, and gets one `Output`.
///
/// A work without state can be a function instead.
///
/// ```
/// use workrole_plugin::prelude::*;
///
/// #[derive(Default)]
/// struct Count;
///
/// #[work(name = "count", chunk = 64, chunk_wait = "200ms")]
/// impl ChunkWork for Count {
///     type Input = String;
///     type Output = usize;
///
///     async fn run(&self, _ctx: &Context, texts: Vec<String>) -> Result<Vec<Result<usize>>> {
///         Ok(texts.iter().map(|text| Ok(text.len())).collect())
///     }
/// }
/// ```
pub trait ChunkWork: Send + Sync + 'static {
    /// One job's payload. One that does not fit fails its own attempt, and is left out of the list.
    type Input: DeserializeOwned + Send;
    /// One job's result.
    type Output: Serialize;

    /// Gives an outcome for each input, in order. An error of the whole run is that of each job.
    fn run(
        &self,
        ctx: &Context,
        inputs: Vec<Self::Input>,
    ) -> impl Future<Output = Result<Vec<Result<Self::Output>>>> + Send;
}

/// What the context of a chunk's run knows of its jobs.
#[derive(Default)]
pub(crate) struct Chunk {
    unread: Mutex<Vec<Run>>,
    /// Of those whose payloads fit.
    pub jobs: OnceLock<Vec<Context>>,
    /// The failures of those whose payloads do not.
    undecodable: Mutex<Vec<End>>,
    returned: Mutex<Vec<End>>,
}

impl Chunk {
    pub fn new(jobs: Vec<Run>) -> Self {
        Self { unread: Mutex::new(jobs), ..Self::default() }
    }

    /// `#[around]` can still fail a run whose work has returned.
    pub fn take_outcomes(&self, has_succeeded: bool) -> Vec<End> {
        let mut outcomes = std::mem::take(&mut *lock(&self.undecodable));
        if has_succeeded {
            outcomes.append(&mut lock(&self.returned));
        }
        outcomes
    }

    fn read<I: DeserializeOwned>(&self, ctx: &Context) -> Vec<I> {
        let unread = std::mem::take(&mut *lock(&self.unread));
        let mut inputs = Vec::with_capacity(unread.len());
        let mut jobs = Vec::with_capacity(unread.len());
        for mut job in unread {
            match decode("payload", &std::mem::take(&mut job.payload)) {
                Ok(input) => {
                    inputs.push(input);
                    jobs.push(ctx.for_job(job));
                }
                Err(error) => lock(&self.undecodable).push(end(job.id, Err(error))),
            }
        }
        self.jobs.get_or_init(|| jobs);
        if ctx.was_cancelled() {
            ctx.mark_cancelled();
        }
        inputs
    }

    fn record<O: Serialize>(&self, jobs: &[Context], outcomes: Vec<Result<O>>) -> Result<()> {
        if outcomes.len() != jobs.len() {
            let given = outcomes.len();
            let wanted = jobs.len();
            return Err(Error::new(format!(
                "the work gave {given} outcomes for {wanted} payloads; give one for each, in order"
            )));
        }
        let ends = jobs.iter().zip(outcomes).map(|(job, outcome)| {
            let end = end(job.run_id(), outcome.and_then(|result| encode("result", &result)).map(Some));
            End { effects: job.take_effects().filter(|_| end.how == How::Done), ..end }
        });
        *lock(&self.returned) = ends.collect();
        Ok(())
    }
}

async fn run_chunk(work: &impl ChunkWork, ctx: &Context) -> Result<Option<Json>> {
    let chunk =
        ctx.chunk().ok_or_else(|| Error::unavailable("the work takes chunks, and the host has sent one job"))?;
    let inputs = chunk.read(ctx);
    if !inputs.is_empty() {
        chunk.record(ctx.jobs(), work.run(ctx, inputs).await?)?;
    }
    Ok(None)
}

pub(crate) struct Chunks<W>(pub W);
/// A work that leaves it to the configuration whether it gets chunks.
pub(crate) struct QueueOrChunks<W>(pub W);

impl<W: ChunkWork> DynWork for Chunks<W> {
    fn run<'a>(&'a self, ctx: &'a Context, _: &'a RawValue) -> Boxed<'a, Option<Json>> {
        Box::pin(run_chunk(&self.0, ctx))
    }
}

impl<W: QueueWork + ChunkWork> DynWork for QueueOrChunks<W> {
    fn run<'a>(&'a self, ctx: &'a Context, payload: &'a RawValue) -> Boxed<'a, Option<Json>> {
        if ctx.chunk().is_some() {
            return Box::pin(run_chunk(&self.0, ctx));
        }
        Box::pin(async {
            encode("result", &QueueWork::run(&self.0, ctx, decode("payload", payload)?).await?).map(Some)
        })
    }
}

/// Has the host run a chunk's jobs again in smaller ones, until the job that causes this error has it alone.
pub fn split(error: Error) -> Error {
    Error::of(Class::Split, error)
}

//! What the macros expand to.

#![allow(missing_docs)] // Not part of the API.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    ChunkWork, Construct, Context, Definition, Kind, NoSettings, OneTimeWork, QueueWork, Result, Work, Workflow,
    chunk::{Chunks, QueueOrChunks},
    dyn_work::{Boxed, OneTime, Polled, Queue},
    workflow,
};

/// What `#[work]` leaves for the linker to collect.
pub struct Linked {
    pub package: &'static str,
    pub define: fn() -> Definition,
}

inventory::collect!(Linked);

/// The works linked into this library or program, by name, since the linker's order differs between profiles.
pub fn linked() -> Vec<Definition> {
    let define = |linked: &Linked| {
        let mut definition = (linked.define)();
        definition.meta.package = Some(linked.package.into());
        definition
    };
    let mut all: Vec<_> = inventory::iter::<Linked>().map(define).collect();
    all.sort_by(|a, b| a.meta.name.cmp(&b.meta.name));
    all
}

pub fn one_time<W: OneTimeWork + Construct>(name: &str) -> Definition {
    Definition::new(name, Kind::OneTime, W::new, OneTime)
}

pub fn polled<W: Work + Construct>(name: &str) -> Definition {
    Definition::new(name, Kind::Work, W::new, Polled)
}

pub fn queue<W: QueueWork + Construct>(name: &str) -> Definition {
    Definition::new(name, Kind::Queue, W::new, Queue)
}

pub fn chunks<W: ChunkWork + Construct>(name: &str, chunk: u32) -> Definition {
    Definition::new(name, Kind::Queue, W::new, Chunks).chunk(chunk)
}

pub fn queue_or_chunks<W: QueueWork + ChunkWork + Construct>(name: &str) -> Definition {
    let mut definition = Definition::new(name, Kind::Queue, W::new, QueueOrChunks);
    definition.meta.may_chunk = true;
    definition
}

type OfChunks<I, O> = for<'a> fn(&'a Context, Vec<I>) -> Boxed<'a, Vec<Result<O>>>;

pub fn chunk_function<I, O>(name: &str, chunk: u32, run: OfChunks<I, O>) -> Definition
where
    I: DeserializeOwned + Send + 'static,
    O: Serialize + 'static,
{
    Definition::chunks(name, chunk, move || async move { Ok(ChunkFunction(run)) })
}

pub fn function<I, O>(name: &str, run: for<'a> fn(&'a Context, I) -> Boxed<'a, O>) -> Definition
where
    I: DeserializeOwned + Send + 'static,
    O: Serialize + 'static,
{
    Definition::queue(name, move || async move { Ok(Function(run)) })
}

pub fn workflow<I, O>(name: &str, run: for<'a> fn(&'a Workflow, I) -> Boxed<'a, O>) -> Definition
where
    I: DeserializeOwned + Send + 'static,
    O: Serialize + Send + 'static,
{
    Definition::new(name, Kind::Workflow, move |_: NoSettings| async move { Ok(run) }, workflow::Function)
}

struct Function<I, O>(for<'a> fn(&'a Context, I) -> Boxed<'a, O>);

impl<I: DeserializeOwned + Send + 'static, O: Serialize + 'static> QueueWork for Function<I, O> {
    type Input = I;
    type Output = O;

    async fn run(&self, ctx: &Context, input: I) -> Result<O> {
        self.0(ctx, input).await
    }
}

struct ChunkFunction<I, O>(OfChunks<I, O>);

impl<I: DeserializeOwned + Send + 'static, O: Serialize + 'static> ChunkWork for ChunkFunction<I, O> {
    type Input = I;
    type Output = O;

    async fn run(&self, ctx: &Context, inputs: Vec<I>) -> Result<Vec<Result<O>>> {
        self.0(ctx, inputs).await
    }
}

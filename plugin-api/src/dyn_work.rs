//! Each kind of work behind one trait, which takes and gives JSON.

use std::pin::Pin;

use serde_json::value::RawValue;

use crate::{
    Context, OneTimeWork, QueueWork, Result, Work,
    json::{decode, encode},
    protocol::Json,
};

pub(crate) type Boxed<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// A constructed work of any kind.
pub(crate) trait DynWork: Send + Sync {
    fn has_work<'a>(&'a self, _: &'a Context) -> Boxed<'a, bool> {
        Box::pin(async { Ok(false) })
    }

    fn run<'a>(&'a self, ctx: &'a Context, payload: &'a RawValue) -> Boxed<'a, Option<Json>>;
}

pub(crate) struct OneTime<W>(pub W);
pub(crate) struct Polled<W>(pub W);
pub(crate) struct Queue<W>(pub W);

impl<W: OneTimeWork> DynWork for OneTime<W> {
    fn run<'a>(&'a self, ctx: &'a Context, _: &'a RawValue) -> Boxed<'a, Option<Json>> {
        Box::pin(async { self.0.run(ctx).await.map(|()| None) })
    }
}

impl<W: Work> DynWork for Polled<W> {
    fn has_work<'a>(&'a self, ctx: &'a Context) -> Boxed<'a, bool> {
        Box::pin(self.0.has_work(ctx))
    }

    fn run<'a>(&'a self, ctx: &'a Context, _: &'a RawValue) -> Boxed<'a, Option<Json>> {
        Box::pin(async { self.0.run(ctx).await.map(|()| None) })
    }
}

impl<W: QueueWork> DynWork for Queue<W> {
    fn run<'a>(&'a self, ctx: &'a Context, payload: &'a RawValue) -> Boxed<'a, Option<Json>> {
        Box::pin(async { encode("result", &self.0.run(ctx, decode("payload", payload)?).await?).map(Some) })
    }
}

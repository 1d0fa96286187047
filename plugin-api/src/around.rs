//! `#[around]`: one function that wraps every run of a library.

use std::{
    pin::Pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::{self, Poll},
};

use serde_json::value::RawValue;

use crate::{
    Context, Error, Result,
    dyn_work::{Boxed, DynWork},
    panics::catch_panic,
    protocol::Json,
};

/// The run that an [`around`](macro@crate::around) function wraps. Awaiting it runs the work; a panic, a timeout
/// or a cancel comes as an error.
///
/// The function may fail a run, or change its error. It cannot make a success of a run that failed or was not awaited.
///
/// ```
/// use workrole_plugin::{Next, around, prelude::*};
///
/// #[around]
/// async fn report(ctx: &Context, run: Next<'_>) -> Result<()> {
///     run.await.inspect_err(|error| tracing::error!(tenant = ctx.group(), "{error}"))
/// }
/// ```
#[must_use = "the work runs only when this is awaited"]
pub struct Next<'a>(Boxed<'a, ()>);

impl Future for Next<'_> {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        self.0.as_mut().poll(cx)
    }
}

/// What `#[around]` leaves for the linker to collect.
#[allow(missing_docs)] // Not part of the API.
pub struct Around {
    pub package: &'static str,
    /// It stands in the crate that has `main`.
    pub is_in_program: bool,
    pub function: for<'a> fn(&'a Context, Next<'a>) -> Boxed<'a, ()>,
}

inventory::collect!(Around);

pub(crate) static IS_DROP_IN: AtomicBool = AtomicBool::new(false);

/// A work's is that of its own package, or else that of its whole drop-in or program. So a library that is linked into
/// a host wraps no other's works.
pub(crate) fn of(package: Option<&str>) -> Result<Option<&'static Around>, String> {
    let all = || inventory::iter::<Around>();
    let mut found: Vec<_> = all().filter(|around| Some(around.package) == package).collect();
    if found.is_empty() {
        found.extend(all().filter(|around| around.is_in_program || IS_DROP_IN.load(Relaxed)));
    }
    match found[..] {
        [first, second, ..] => Err(format!(
            "two #[around] functions, in {} and in {}, would wrap the same work; make one of them",
            first.package, second.package
        )),
        _ => Ok(found.pop()),
    }
}

pub(crate) struct Wrapped {
    pub work: Box<dyn DynWork>,
    pub around: &'static Around,
}

impl Wrapped {
    /// A run that is cancelled is no success, even if the work has returned.
    async fn run_until_given_up(&self, ctx: &Context, payload: &RawValue) -> Result<Option<Json>> {
        let cancelled = || Error::new("the run has timed out or was cancelled");
        let run = async {
            tokio::select! {
                biased;
                result = self.work.run(ctx, payload) => result,
                () = ctx.given_up() => Err(cancelled()),
            }
        };
        let result = catch_panic(run).await;
        // `is_cancelled` also earns the function the time of a clean-up, in which to report the error.
        if ctx.was_cancelled() && ctx.is_cancelled() { result.and(Err(cancelled())) } else { result }
    }
}

impl DynWork for Wrapped {
    fn has_work<'a>(&'a self, ctx: &'a Context) -> Boxed<'a, bool> {
        self.work.has_work(ctx)
    }

    fn run<'a>(&'a self, ctx: &'a Context, payload: &'a RawValue) -> Boxed<'a, Option<Json>> {
        Box::pin(async move {
            let mut outcome = None;
            let run = async {
                let result = self.run_until_given_up(ctx, payload).await;
                outcome.insert(result).as_ref().map(drop).map_err(Error::clone)
            };
            (self.around.function)(ctx, Next(Box::pin(run))).await?;
            outcome.unwrap_or_else(|| Err(Error::new("#[around] has returned before the work had run")))
        })
    }
}

use std::future::poll_fn;

use serde::{Serialize, de::DeserializeOwned};

use super::{Undo, Workflow, success};
use crate::{
    NewJob, Result,
    definition::Boxed,
    error::Class,
    limits,
    protocol::workflow::{Entry, event},
    runner::caught,
};

/// A step that runs when it is awaited. See [`Workflow::step`].
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// # async fn f(flow: &Workflow) -> Result<()> {
/// let make = flow.step("folder", async { Ok(std::fs::create_dir_all(flow.key())?) });
/// make.compensate(|()| NewJob::new("remove-folder", flow.key())).await?;
/// # Ok(()) }
/// ```
#[must_use = "a step runs only when it is awaited"]
pub struct Step<'a, T> {
    flow: &'a Workflow,
    name: &'a str,
    code: Boxed<'a, T>,
    undo: Undo<'a, T>,
}

impl<'a, T> Step<'a, T> {
    pub(super) fn new(flow: &'a Workflow, name: &'a str, code: Boxed<'a, T>) -> Self {
        Self { flow, name, code, undo: None }
    }

    /// Saves, with the result, a job that undoes the step. If the workflow then fails, times out or is cancelled,
    /// these jobs run one at a time, the latest first.
    pub fn compensate(self, undo: impl FnOnce(&T) -> NewJob + Send + 'a) -> Self {
        Self { undo: Some(Box::new(undo)), ..self }
    }
}

impl<'a, T: Serialize + DeserializeOwned + Send + 'a> IntoFuture for Step<'a, T> {
    type Output = Result<T>;
    type IntoFuture = Boxed<'a, T>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { flow, name, code, undo } = self;
        Box::pin(async move {
            let step = flow.reach(name, "step").await;
            let saved = flow.book().saved(&step).unwrap_or_default();
            if let Some(end) = saved.end {
                return flow.replayed(&step, end).await;
            }
            if saved.until.is_some() {
                flow.block(&step, |_| saved.until).await;
            }
            let ended = run(flow, &step, code).await.and_then(|value| success(&value, undo));
            let (event, end) = match ended {
                Ok(end) => (event::DONE, end),
                Err(error) => {
                    let delay = match error.class {
                        Class::Later(delay) => Some((limits::millis(delay), None)),
                        Class::Retry | Class::Conflict if saved.failures + 1 < flow.attempts => {
                            Some((limits::backoff(flow.backoff, saved.failures + 1), Some(error.message.clone())))
                        }
                        Class::Fatal | Class::Unavailable => {
                            flow.book().fatal = Some(error);
                            return std::future::pending().await;
                        }
                        _ => None,
                    };
                    if let Some((delay, error)) = delay {
                        return retry(flow, &step, delay, error).await;
                    }
                    (event::FAILED, Entry { error: Some(limits::storable(&error.message)), ..Entry::default() })
                }
            };
            flow.book().record(&step, event, end.clone());
            // Read back from what was saved, so that the first run sees just what a replay will.
            flow.replayed(&step, end).await
        })
    }
}

/// Saves the step's start, then runs its code.
async fn run<T>(flow: &Workflow, step: &str, code: Boxed<'_, T>) -> Result<T> {
    let _running = flow.begin(step, Entry { kind: Some("step".into()), ..Entry::default() }).await;
    let mut code = std::pin::pin!(caught(code));
    poll_fn(|cx| {
        flow.book().inside = Some(step.into());
        let polled = code.as_mut().poll(cx);
        flow.book().inside = None;
        polled
    })
    .await
}

/// The code is used up, so the next attempt belongs to the next run, and this never returns.
async fn retry<T>(flow: &Workflow, step: &str, delay: i64, error: Option<String>) -> T {
    let until = Some(flow.book().now() + delay);
    flow.book().record(step, event::RETRYING, Entry { error, until, ..Entry::default() });
    flow.block(step, |book| until.max(Some(book.known_until() + 1))).await;
    std::future::pending().await
}

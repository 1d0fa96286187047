//! One run of an instance: polls its function from the top, commits what it records, and ends when it can only wait.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;

use super::{Workflow, book::Book};
use crate::{
    Context, Error, Result,
    definition::{Boxed, Instance, decode, encode},
    error::Class,
    limits,
    protocol::{
        Json, Request,
        workflow::{Halt, Journal},
    },
    runner::caught,
};

/// How often mail and timers are looked at while a step runs beside a wait.
const LOOK: Duration = Duration::from_millis(250);

pub(crate) struct Replay<I, O>(pub for<'a> fn(&'a Workflow, I) -> Boxed<'a, O>);

enum Next {
    Return(Result<Json>),
    Halt,
    Commit,
    Wake,
}

impl<I: DeserializeOwned + Send + 'static, O: Serialize + Send + 'static> Instance for Replay<I, O> {
    fn run<'a>(&'a self, ctx: &'a Context, input: &'a RawValue) -> Boxed<'a, Option<Json>> {
        Box::pin(async move {
            ctx.enter_workflow();
            // A conflict says that the job runs no instance, which another attempt would not mend.
            let for_good = |error: Error| if error.is_conflict() { Error::permanent(error) } else { error };
            let journal: Journal = ctx.ask(&Request::Journal).await.map_err(for_good)?;
            let begun = !journal.history.is_empty();
            let flow = Workflow::new(ctx.clone(), journal);
            let result = match decode("input", input) {
                Ok(input) => drive(&flow, Box::pin(async { encode("result", &self.0(&flow, input).await?) })).await?,
                Err(error) if begun => flow.book().park(error.message),
                Err(error) if !ctx.is_last_attempt() => return Err(error),
                Err(error) => flow.book().halt(failed(error)),
            };
            ctx.attach(flow.book().take());
            Ok(result)
        })
    }
}

/// Leaves a `Halt` in the book. An error is one of the run, not of the instance, so the job is tried again.
async fn drive(flow: &Workflow, function: Boxed<'_, Json>) -> Result<Option<Json>> {
    let mut function = pin!(caught(function));
    loop {
        let next = poll_fn(|cx| match function.as_mut().poll(cx) {
            Poll::Ready(result) if flow.book().unsaved.halt.is_none() => Poll::Ready(Next::Return(result)),
            Poll::Ready(_) => Poll::Ready(Next::Halt),
            Poll::Pending => decide(&mut flow.book()),
        });
        match tokio::time::timeout(LOOK, next).await {
            Ok(Next::Return(result)) => return finish(&mut flow.book(), result),
            Ok(Next::Halt) => return flow.book().fatal.take().map_or(Ok(None), Err),
            Ok(Next::Commit) => {
                let effects = flow.book().take();
                // A conflict says that an answer has come meanwhile, which the next run will see.
                let again = |error: Error| if error.is_conflict() { Error::later(Duration::ZERO) } else { error };
                flow.ctx.ask::<IgnoredAny>(&Request::Commit(effects)).await.map_err(again)?;
                flow.book().commits += 1;
            }
            Ok(Next::Wake) => {}
            Err(_) if flow.book().blocked.is_empty() => {}
            Err(_) => {
                let journal = flow.ctx.ask(&Request::Journal).await?;
                flow.book().refresh(journal);
            }
        }
        let wakers = std::mem::take(&mut flow.book().wakers);
        wakers.into_iter().for_each(std::task::Waker::wake);
    }
}

fn decide(book: &mut Book) -> Poll<Next> {
    let next = book.blocked.values().flatten().copied().min();
    if book.unsaved.halt.is_some() {
        Poll::Ready(Next::Halt)
    } else if book.must_commit && (book.running > 0 || book.blocked.is_empty()) {
        Poll::Ready(Next::Commit)
    } else if book.fatal.is_some() {
        Poll::Ready(if book.must_commit { Next::Commit } else { Next::Halt })
    } else if let Some(next) = next.filter(|next| (book.horizon + 1..=book.known_until()).contains(next)) {
        book.horizon = next;
        Poll::Ready(Next::Wake)
    } else if book.running == 0 && !book.blocked.is_empty() {
        book.unsaved.halt = Some(Halt::Waiting { until: next, mails: book.mails });
        Poll::Ready(Next::Halt)
    } else {
        Poll::Pending
    }
}

fn failed(error: Error) -> Halt {
    Halt::Failed { error: limits::storable(&error.message), step: error.step.map(Into::into) }
}

fn finish(book: &mut Book, result: Result<Json>) -> Result<Option<Json>> {
    let left = book.left_behind().min().cloned();
    Ok(match (result, left) {
        (Err(error), _) if matches!(error.class, Class::Fatal | Class::Unavailable) => return Err(error),
        (Err(error), Some(left)) => book.park(format!("it stands at {left:?}, but the code now fails before: {error}")),
        (Ok(_), Some(left)) => book.park(format!("it stands at {left:?}, which the code no longer reaches")),
        (Ok(result), None) => book.halt(Halt::Done).or(Some(result)),
        (Err(error), None) => book.halt(failed(error)),
    })
}

use std::future::poll_fn;

use serde::{Serialize, de::DeserializeOwned};

use super::{Undo, journal::Journal};
use crate::{
    Context, Error, NewJob, Result,
    dyn_work::Boxed,
    json::{decode, encode},
    panics::catch_panic,
    protocol::{
        How,
        durations::Written,
        journal::{Ask, Is, Op},
    },
};

/// A step that runs when it is awaited. See [`Workflow::step`](super::Workflow::step) and [`Context::step`].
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
    journal: Journal<'a>,
    name: &'a str,
    was: Option<String>,
    code: Boxed<'a, T>,
    undo: Undo<'a, T>,
    save: Option<Save<'a>>,
}

/// Writes a ticket through the application's connection.
type Save<'a> = Box<dyn FnOnce(String) -> Boxed<'a, ()> + Send + 'a>;

impl Context {
    /// Runs `code` and saves its result with the job, so that a later attempt gets that without running it.
    ///
    /// An error is not saved, but returned as it is.
    ///
    /// ```
    /// use workrole_plugin::prelude::*;
    ///
    /// #[work(name = "publish")]
    /// async fn publish(ctx: &Context, path: String) -> Result<usize> {
    ///     let text: String = ctx.step("read", async { Ok(std::fs::read_to_string(&path)?) }).await?;
    ///     ctx.step("tell", async { ctx.enqueue("announce", &path).await }).await?;
    ///     Ok(text.len())
    /// }
    /// ```
    pub fn step<'a, T>(&'a self, name: &'a str, code: impl Future<Output = Result<T>> + Send + 'a) -> Step<'a, T> {
        Step::new(Journal { ctx: self, is_workflow: self.is_in_workflow() }, name, Box::pin(code))
    }
}

impl<'a, T> Step<'a, T> {
    pub(super) fn new(journal: Journal<'a>, name: &'a str, code: Boxed<'a, T>) -> Self {
        Self { journal, name, was: None, code, undo: None, save: None }
    }

    /// Saves, with the result, a job that undoes the step. If the workflow then fails, times out or is cancelled,
    /// these jobs run one at a time, the latest first. A plain job's step can have none.
    pub fn compensate(self, undo: impl FnOnce(&T) -> NewJob + Send + 'a) -> Self {
        Self { undo: Some(Box::new(undo)), ..self }
    }

    /// The name that the step had before. What is saved under that counts as this step's.
    pub fn was(self, name: &str) -> Self {
        Self { was: Some(name.into()), ..self }
    }

    /// Saves the step in the application's own transaction on the store's PostgreSQL database, so that it takes effect
    /// exactly once. Once the code has succeeded, `save` gets a ticket for the SQL function `save_step`.
    ///
    /// ```
    /// # use workrole_plugin::prelude::*;
    /// # struct Transaction;
    /// # impl Transaction {
    /// #     async fn execute(&self, _: &str, _: &[&String]) -> Result<u64> { Ok(1) }
    /// #     async fn commit(self) -> Result<()> { Ok(()) }
    /// # }
    /// # async fn f(ctx: &Context, tx: Transaction) -> Result<()> {
    /// let save = async |ticket| tx.execute("SELECT workrole.save_step($1)", &[&ticket]).await;
    /// let debit = ctx.step("debit", tx.execute("UPDATE accounts SET cents = cents - 500", &[]));
    /// debit.transaction(|ticket| save(ticket)).await?;
    /// tx.commit().await?;
    /// # Ok(()) }
    /// ```
    pub fn transaction<F, R, E>(self, save: impl FnOnce(String) -> F + Send + 'a) -> Self
    where
        F: Future<Output = Result<R, E>> + Send + 'a,
        E: Into<Error>,
    {
        let save: Save<'a> =
            Box::new(|ticket| Box::pin(async move { save(ticket).await.map(drop).map_err(Into::into) }));
        Self { save: Some(save), ..self }
    }
}

impl<'a, T: Serialize + DeserializeOwned + Send + 'a> IntoFuture for Step<'a, T> {
    type Output = Result<T>;
    type IntoFuture = Boxed<'a, T>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { journal, name, was, code, undo, save } = self;
        Box::pin(async move {
            if undo.is_some() && !journal.is_workflow {
                let fix = "give the work a `compensate` queue, or make it a workflow";
                return Err(Error::permanent(format!("the step {name:?} of a job cannot be compensated; {fix}")));
            }
            let transaction = save.is_some().then_some(true);
            let mut answer = journal.ask(Ask { was, transaction, ..Ask::named(Op::Step, name) }).await?;
            if answer.is == Is::Run {
                answer = match run(journal, code).await.and_then(|value| success(&value, undo)) {
                    Ok(end) => journal.ask(end).await?,
                    Err(error) if journal.is_workflow => journal.ask(failure(&error)).await?,
                    Err(error) => return journal.ask(failure(&error)).await.and(Err(error)),
                };
            }
            if let Some((ticket, save)) = answer.ticket.take().zip(save) {
                save(ticket).await?;
            }
            journal.outcome(answer).await
        })
    }
}

async fn run<T>(journal: Journal<'_>, code: Boxed<'_, T>) -> Result<T> {
    let mut code = std::pin::pin!(catch_panic(code));
    poll_fn(|cx| {
        journal.position().is_inside = true;
        let polled = code.as_mut().poll(cx);
        journal.position().is_inside = false;
        polled
    })
    .await
}

fn success<T: Serialize + DeserializeOwned>(value: &T, undo: Undo<'_, T>) -> Result<Ask> {
    let result = encode("result", value)?;
    // What cannot be read back would park the instance for good.
    decode::<T>("result back from JSON", &result).map_err(Error::permanent)?;
    Ok(Ask { result: Some(result), ..accepted(value, undo)? })
}

pub(super) fn accepted<T>(value: &T, undo: Undo<'_, T>) -> Result<Ask> {
    let compensate = undo.map(|undo| undo(value).checked()).transpose()?;
    Ok(Ask { how: Some(How::Done), compensate, ..Ask::of(Op::StepEnd) })
}

pub(super) fn failure(error: &Error) -> Ask {
    let (how, delay) = error.how();
    let hold = error.hold();
    let error = Some(crate::limits::storable(&error.message));
    Ask { how: Some(how), delay: delay.map(Written::Millis), hold, error, ..Ask::of(Op::StepEnd) }
}

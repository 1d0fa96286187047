//! Workflows and steps. Each call is a request to the host's journal, which replays, waits, retries and parks.

mod batch;
mod branches;
mod child;
mod function;
mod journal;
mod named;
mod step;
mod wait;

use std::{
    collections::BTreeSet,
    future::pending,
    sync::Mutex,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use crate::{
    Context, Error, NewJob, Result,
    job::millis_since_1970,
    json::encode,
    limits, lock,
    protocol::{
        Json,
        durations::Written,
        journal::{Ask, Op},
    },
};
pub use branches::{Branch, branch};
pub use child::Child;
pub(crate) use function::Function;
use journal::Journal;
pub(crate) use journal::Position;
pub use named::Named;
pub use step::Step;
pub use wait::{OnTimeout, TimedWait, Wait};

/// One instance of a workflow, as its function sees it.
///
/// The function runs again from the top whenever the instance wakes, and each finished step then returns what it
/// saved. So whatever touches the world, the clock or chance belongs inside a [`step`](Self::step).
///
/// ```
/// use {std::time::Duration, workrole_plugin::prelude::*};
///
/// #[workflow(name = "refund")]
/// async fn refund(flow: &Workflow, cents: u64) -> Result<bool> {
///     let day = Duration::from_secs(86_400);
///     let approved = flow.signal::<bool>("approval").timeout(day, OnTimeout::Continue).await?;
///     if approved == Some(true) {
///         flow.call::<()>("pay", NewJob::new("pay-out", &cents)).await?;
///     }
///     Ok(approved == Some(true))
/// }
/// ```
pub struct Workflow {
    ctx: Context,
    /// Each queue and name that `notify` has had.
    watchers: Mutex<BTreeSet<(String, String)>>,
}

/// The payload of the job that tells someone of a workflow's progress. The `email` and `webhook` builtins take it.
///
/// ```
/// use workrole_plugin::{Notice, prelude::*};
///
/// #[work(name = "chat")]
/// async fn chat(_ctx: &Context, notice: Notice) -> Result<()> {
///     tracing::info!(notice.to, "{}", notice.subject);
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// Whom [`Workflow::notify`] named.
    pub to: String,
    /// One line that says what happened.
    pub subject: String,
    /// The same, with the error if there is one.
    pub body: String,
    /// The workflow's name.
    pub workflow: String,
    /// The instance's key.
    pub key: String,
    /// The event, as in the history.
    pub event: String,
    /// The step, or `None` for what befell the whole instance.
    pub step: Option<String>,
}

impl Workflow {
    /// The business key that the instance was started with.
    pub fn key(&self) -> &str {
        self.ctx.instance_key()
    }

    /// For use inside a step: state, cancellation and progress.
    pub fn context(&self) -> &Context {
        &self.ctx
    }

    /// Appends a value to the instance's stream, for whoever follows it. A replay emits nothing again.
    ///
    /// It is no step, so adding or removing one parks no instance. Inside a step it is like [`Context::emit`] in a job:
    /// each attempt of the step emits its own values.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// flow.emit("waiting for approval").await?;
    /// # Ok(()) }
    /// ```
    pub async fn emit(&self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        self.ctx.emit(value).await
    }

    /// From here on, `queue` gets a [`Notice`] for `to` with each step, reminder, timeout and ending, in its commit.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// flow.notify("mail", "ada@example.com")?;
    /// # Ok(()) }
    /// ```
    pub fn notify(&self, queue: &str, to: impl Into<String>) -> Result<()> {
        let to = to.into();
        let watcher = (queue.to_owned(), to.clone());
        let mut watchers = lock(&self.watchers);
        if !watchers.contains(&watcher) {
            limits::watcher(queue, &to, watchers.len()).map_err(Error::permanent)?;
            watchers.insert(watcher);
        }
        self.journal().tell(Ask { queue: Some(queue.into()), to: Some(to), ..Ask::of(Op::Notify) });
        Ok(())
    }

    /// Runs `code` and saves its result, which every later replay gets without running it.
    ///
    /// An error is retried with the workflow's `attempts` and `backoff`; the last one is saved and returned. A name
    /// that is reached again, as in a loop, is a new step each time.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// let text: String = flow
    ///     .step("read", async {
    ///         flow.context().progress(0.5, "reading");
    ///         Ok(std::fs::read_to_string(format!("orders/{}.txt", flow.key()))?)
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn step<'a, T>(&'a self, name: &'a str, code: impl Future<Output = Result<T>> + Send + 'a) -> Step<'a, T> {
        Step::new(self.journal(), name, Box::pin(code))
    }

    /// Waits for a signal of this name. One that was sent earlier is kept until a wait takes it.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// let approved: bool = flow.signal("approval").await?;
    /// # Ok(()) }
    /// ```
    pub fn signal<'a, T>(&'a self, name: &'a str) -> Wait<'a, T> {
        Wait::new(self, Ok(Ask::named(Op::Signal, name)))
    }

    /// Enqueues a job, which is retried like any other, and waits for its result.
    ///
    /// A job with a [key](NewJob::key) or a [batch](NewJob::batch) is refused: the step is what makes it unique, and
    /// another job that held the key would not answer it.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// let receipt: String = flow.call("charge", NewJob::new("charge", &500)).await?;
    /// # Ok(()) }
    /// ```
    pub fn call<'a, T>(&'a self, name: &'a str, job: NewJob) -> Wait<'a, T> {
        Wait::new(self, job.checked().map(|job| Ask { job: Some(job), ..Ask::named(Op::Call, name) }))
    }

    /// Enqueues a job exactly once, and does not wait for it.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// flow.enqueue("thank", NewJob::new("send-mail", "ada@example.com")).await?;
    /// # Ok(()) }
    /// ```
    pub fn enqueue(&self, name: &str, job: NewJob) -> Named<'_, Result<()>> {
        Named::new(Ask::named(Op::Enqueue, name), move |ask| async move {
            self.journal().ask(Ask { job: Some(job.checked()?), ..ask }).await.map(drop)
        })
    }

    /// Waits, holding no slot and no memory, however long it is.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// flow.sleep("cool-off", Duration::from_hours(48)).await;
    /// flow.sleep_until("new-year", UNIX_EPOCH + Duration::from_secs(1_893_456_000)).await;
    /// # Ok(()) }
    /// ```
    pub fn sleep(&self, name: &str, duration: Duration) -> Named<'_, ()> {
        self.timer(Ask { delay: written(duration), ..Ask::named(Op::Sleep, name) })
    }

    /// Like [`sleep`](Self::sleep), until a time by the store's clock. The time that it first reaches is saved.
    pub fn sleep_until(&self, name: &str, time: SystemTime) -> Named<'_, ()> {
        self.timer(Ask { at: Some(Written::Millis(millis_since_1970(time))), ..Ask::named(Op::SleepUntil, name) })
    }

    /// False for an instance that had passed this place before the code changed, and true for all others. So new code
    /// can add or reorder steps, and still replay the old ones. An instance gets one answer for a name, wherever it asks.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// if flow.patched("fraud-check").await {
    ///     flow.call::<()>("check", NewJob::new("check-fraud", flow.key())).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn patched(&self, name: &str) -> bool {
        match self.journal().ask(Ask::named(Op::Patched, name)).await {
            Ok(answer) => answer.value.is_some_and(|value| value.get() == "true"),
            // Only a run that is over is refused this.
            Err(_) => pending().await,
        }
    }

    /// Goes on under the same key, from the top, with this input and an empty history. So an instance can run for ever.
    ///
    /// Signals that no wait has taken are kept, and nothing is compensated. It returns only an error of the input.
    ///
    /// ```
    /// use {std::time::Duration, workrole_plugin::prelude::*};
    ///
    /// #[workflow(name = "subscription")]
    /// async fn subscription(flow: &Workflow, month: u32) -> Result<()> {
    ///     flow.call::<()>("bill", NewJob::new("bill", &month)).await?;
    ///     flow.sleep("month", Duration::from_secs(30 * 86_400)).await;
    ///     flow.restart(&(month + 1)).await
    /// }
    /// ```
    pub async fn restart<T>(&self, input: &(impl Serialize + ?Sized)) -> Result<T> {
        self.journal().ask(Ask { input: Some(encode("input", input)?), ..Ask::of(Op::Restart) }).await?;
        pending().await
    }

    fn new(ctx: Context) -> Self {
        Self { ctx, watchers: Mutex::default() }
    }

    fn journal(&self) -> Journal<'_> {
        Journal { ctx: &self.ctx, is_workflow: true }
    }

    fn timer(&self, ask: Ask) -> Named<'_, ()> {
        Named::new(ask, move |ask| async move {
            // Only a run that is over is refused this.
            if self.journal().ask(ask).await.is_err() {
                pending().await
            }
        })
    }
}

pub(crate) async fn emit(ctx: &Context, value: Json) -> Result<()> {
    Journal { ctx, is_workflow: true }.ask(Ask { value: Some(value), ..Ask::of(Op::Emit) }).await.map(drop)
}

type Undo<'a, T> = Option<Box<dyn FnOnce(&T) -> NewJob + Send + 'a>>;

fn written(duration: Duration) -> Option<Written> {
    Some(Written::Millis(limits::millis(duration)))
}

//! Workflows. The plugin replays an instance; the store keeps its history, mail, notices and compensations.

mod batch;
mod book;
mod branches;
mod child;
mod replay;
mod step;
mod wait;

use std::{
    future::{pending, poll_fn},
    sync::{Mutex, MutexGuard},
    task::Poll,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Context, Error, NewJob, Result,
    definition::{decode, encode},
    job::millis_since_1970,
    limits,
    protocol::{
        Job,
        workflow::{Entry, Halt, Journal, SLEEP_UNTIL, Save, Watcher, event},
    },
    runner::lock,
};
use book::Book;
pub use branches::{Branch, branch};
pub use child::Child;
pub(crate) use replay::Replay;
pub use step::Step;
use wait::Subject;
pub use wait::{OnTimeout, TimedWait, Wait};

const WATCHERS: usize = 100;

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
    key: String,
    attempts: u32,
    backoff: i64,
    book: Mutex<Book>,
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
        &self.key
    }

    /// For use inside a step: state, cancellation and progress.
    pub fn context(&self) -> &Context {
        &self.ctx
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
        let (to, mut book) = (to.into(), self.book());
        limits::name(queue).and(limits::key(&to)).map_err(Error::permanent)?;
        let Save { watchers, entries, .. } = &mut book.unsaved;
        if !watchers.iter().any(|watcher| watcher.queue == queue && watcher.to == to) {
            if watchers.len() == WATCHERS {
                return Err(Error::permanent(format!(
                    "an instance can notify at most {WATCHERS}; tell a list instead"
                )));
            }
            watchers.push(Watcher { queue: queue.into(), to, skip: entries.len() });
        }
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
        Step::new(self, name, Box::pin(code))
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
        Wait::new(self, name, Subject::Signal)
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
        Wait::new(self, name, Subject::Call(job))
    }

    /// Enqueues a job exactly once, and does not wait for it.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// flow.enqueue("thank", NewJob::new("send-mail", "ada@example.com")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn enqueue(&self, name: &str, job: NewJob) -> Result<()> {
        let job = job.checked()?;
        let step = self.reach(name, "enqueue").await;
        let (saved, entry) = (self.book().saved(&step), Entry { kind: Some("enqueue".into()), ..Entry::default() });
        if saved.is_some_and(|saved| saved.end.is_some()) {
            return Ok(());
        }
        // Its batch may refuse it, and that must not take the steps before it, and their compensations, along.
        if job.options().batch.is_some() {
            self.begin(&step, entry.clone()).await;
        }
        let mut book = self.book();
        book.jobs.push(job);
        book.record(&step, event::DONE, entry);
        Ok(())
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
    pub async fn sleep(&self, name: &str, duration: Duration) {
        self.doze(name, "sleep", |now| now + limits::millis(duration)).await;
    }

    /// Like [`sleep`](Self::sleep), until a time by the store's clock. The time that it first reaches is saved.
    pub async fn sleep_until(&self, name: &str, time: SystemTime) {
        self.doze(name, SLEEP_UNTIL, |_| millis_since_1970(time).min(Job::LATEST)).await;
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
        let input = encode("input", input)?;
        {
            let mut book = self.book();
            let refusal = |outer| Halt::Failed {
                error: format!("the restart is inside the step {outer:?}; move it out"),
                step: None,
            };
            let halt = book.inside.as_ref().map_or(Halt::Restart { input }, refusal);
            book.halt::<()>(halt);
        }
        pending().await
    }

    async fn doze(&self, name: &str, kind: &str, until: impl FnOnce(i64) -> i64) {
        let step = self.reach(name, kind).await;
        let saved = self.book().saved(&step);
        let until = match saved {
            Some(saved) if saved.end.is_some() => return,
            Some(saved) => saved.until,
            None => {
                let mut book = self.book();
                let until = Some(until(book.now()));
                book.record(&step, event::WAITING, Entry { kind: Some(kind.into()), until, ..Entry::default() });
                until
            }
        };
        self.block(&step, |_| until).await;
        self.book().record(&step, event::DONE, Entry::default());
    }

    fn new(ctx: Context, mut journal: Journal) -> Self {
        let (key, attempts, backoff) = (std::mem::take(&mut journal.key), journal.attempts, journal.backoff);
        Self { ctx, key, attempts, backoff, book: Mutex::new(Book::new(journal)) }
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        lock(&self.book)
    }

    async fn reach(&self, name: &str, kind: &str) -> String {
        let step = self.book().reach(name, kind);
        let step = or_halt(step).await;
        if self.book().closed_at(&step, kind) {
            self.block(&step, |_| None).await;
        }
        step
    }

    /// Saves that a step has started, and waits for that commit. The step counts as running until the result is dropped.
    async fn begin(&self, step: &str, entry: Entry) -> Finally<impl FnMut()> {
        let commits = {
            let mut book = self.book();
            book.record(step, event::STARTED, entry);
            book.running += 1;
            book.commits
        };
        let running = Finally(|| self.book().running -= 1);
        poll_fn(|cx| {
            let mut book = self.book();
            if book.commits > commits {
                return Poll::Ready(());
            }
            book.wakers.push(cx.waker().clone());
            Poll::Pending
        })
        .await;
        running
    }

    /// Waits until replay has come to the time that `due` gives.
    async fn block(&self, step: &str, due: impl Fn(&Book) -> Option<i64>) {
        let _blocked = Finally(|| _ = self.book().blocked.remove(step));
        poll_fn(|cx| {
            let mut book = self.book();
            let due = due(&book);
            if due.is_some_and(|due| due <= book.horizon) {
                return Poll::Ready(());
            }
            book.blocked.insert(step.into(), due);
            book.wakers.push(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// What a finished step gives. A value that no longer fits its type parks the instance.
    async fn replayed<T: DeserializeOwned>(&self, step: &str, end: Entry) -> Result<T> {
        if let Some(error) = end.error {
            return Err(Error { step: Some(step.into()), ..Error::permanent(format!("{step:?} failed: {error}")) });
        }
        match decode("saved result", serde_json::from_str(end.data.as_deref().unwrap_or("null"))?) {
            Ok(value) => return Ok(value),
            Err(error) => self.book().park::<()>(format!("in {step:?}, {error}")),
        };
        pending().await
    }
}

type Undo<'a, T> = Option<Box<dyn FnOnce(&T) -> NewJob + Send + 'a>>;

/// The entry that ends a step well.
fn success<T: Serialize + DeserializeOwned>(value: &T, undo: Undo<'_, T>) -> Result<Entry> {
    let json = encode("result", value)?;
    // What cannot be read back would park the instance for good.
    decode::<T>("result back from JSON", &json).map_err(Error::permanent)?;
    let data = Some(json.get().into());
    Ok(Entry { data, undo: undo.map(|undo| undo(value).checked()).transpose()?, ..Entry::default() })
}

/// `None` comes with a `Halt` in the book, which ends the run before this is polled again.
async fn or_halt<T>(value: Option<T>) -> T {
    match value {
        Some(value) => value,
        None => pending().await,
    }
}

/// Runs also when the future is dropped, as a race's losers are.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

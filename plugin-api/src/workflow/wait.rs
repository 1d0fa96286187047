use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Undo, Workflow, step, written};
use crate::{
    Error, NewJob, Result,
    dyn_work::Boxed,
    json::decode,
    protocol::journal::{Answer, Ask, Is, Op},
};

/// What a wait does when its timeout passes. As JSON it is `"terminate"`, `"continue"` or `"remind"`.
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// # async fn f(flow: &Workflow) -> Result<()> {
/// let answer: Option<bool> = flow.signal("approval").timeout(Duration::from_hours(24), OnTimeout::Continue).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnTimeout {
    /// The workflow ends as `timed-out`, after its compensations.
    Terminate,
    /// The wait gives `None`.
    Continue,
    /// A reminder goes out and the wait goes on, with the timeout, of at least 100 ms, as the interval.
    Remind,
}

/// A wait for a signal or for a job's result. See [`Workflow::signal`] and [`Workflow::call`].
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// # async fn f(flow: &Workflow) -> Result<()> {
/// let hold = flow.call::<u64>("hold", NewJob::new("hold-funds", &500));
/// let hold = hold.compensate(|hold| NewJob::new("release-funds", hold));
/// hold.timeout(Duration::from_mins(10), OnTimeout::Terminate).await?;
/// # Ok(()) }
/// ```
#[must_use = "a wait starts only when it is awaited"]
pub struct Wait<'a, T> {
    flow: &'a Workflow,
    ask: Result<Ask>,
    undo: Undo<'a, T>,
}

/// A [`Wait`] with a timeout. It gives `None` only under [`OnTimeout::Continue`].
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// # async fn f(flow: &Workflow) -> Result<()> {
/// let day = Duration::from_hours(24);
/// let paid = flow.signal::<()>("paid").timeout(day, OnTimeout::Remind);
/// paid.reminder(NewJob::new("dun", flow.key())).deadline(14 * day).await?;
/// # Ok(()) }
/// ```
#[must_use = "a wait starts only when it is awaited"]
pub struct TimedWait<'a, T>(Wait<'a, T>);

impl<'a, T> Wait<'a, T> {
    pub(super) fn new(flow: &'a Workflow, ask: Result<Ask>) -> Self {
        Self { flow, ask, undo: None }
    }

    pub(super) fn with(mut self, set: impl FnOnce(&mut Ask)) -> Self {
        if let Ok(ask) = &mut self.ask {
            set(ask);
        }
        self
    }

    /// As [`Step::compensate`](super::Step::compensate).
    pub fn compensate(self, undo: impl FnOnce(&T) -> NewJob + Send + 'a) -> Self {
        Self { undo: Some(Box::new(undo)), ..self }
    }

    /// As [`Step::was`](super::Step::was). A wait that began under the old name takes a signal of either.
    pub fn was(self, name: &str) -> Self {
        self.with(|ask| ask.was = Some(name.into()))
    }

    /// Limits the wait. The time counts from when the wait first started; a call that times out is cancelled.
    pub fn timeout(self, after: Duration, then: OnTimeout) -> TimedWait<'a, T> {
        let policy = match then {
            OnTimeout::Terminate => "terminate",
            OnTimeout::Continue => "continue",
            OnTimeout::Remind => "remind",
        };
        TimedWait(self.with(|ask| {
            ask.timeout = written(after);
            ask.on_timeout = Some(policy.into());
        }))
    }
}

impl<T> TimedWait<'_, T> {
    /// Terminates the workflow if a wait that reminds is still unanswered this long after its start. Under the
    /// other policies it only brings the timeout forward.
    pub fn deadline(self, after: Duration) -> Self {
        Self(self.0.with(|ask| ask.deadline = written(after)))
    }

    /// Enqueues this job with each reminder, beside the notices that [`Workflow::notify`] asks for.
    pub fn reminder(self, job: NewJob) -> Self {
        let ask = self.0.ask.and_then(|ask| Ok(Ask { reminder: Some(job.checked()?), ..ask }));
        Self(Wait { ask, ..self.0 })
    }

    /// As [`Wait::was`].
    pub fn was(self, name: &str) -> Self {
        Self(self.0.was(name))
    }
}

impl<'a, T: DeserializeOwned + Send + 'a> IntoFuture for Wait<'a, T> {
    type Output = Result<T>;
    type IntoFuture = Boxed<'a, T>;

    fn into_future(self) -> Self::IntoFuture {
        let journal = self.flow.journal();
        Box::pin(async move {
            let answer = self.wait().await?;
            if answer.is == Is::Timeout {
                let error = Error::new("the wait timed out, but the code now needs its answer");
                return journal.unfit(answer.step, error).await;
            }
            journal.outcome(answer).await
        })
    }
}

impl<'a, T: DeserializeOwned + Send + 'a> IntoFuture for TimedWait<'a, T> {
    type Output = Result<Option<T>>;
    type IntoFuture = Boxed<'a, Option<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let journal = self.0.flow.journal();
        Box::pin(async move {
            match self.0.wait().await? {
                Answer { is: Is::Timeout, .. } => Ok(None),
                answer => journal.outcome(answer).await.map(Some),
            }
        })
    }
}

impl<T: DeserializeOwned + Send> Wait<'_, T> {
    async fn wait(self) -> Result<Answer> {
        let journal = self.flow.journal();
        let ask = self.ask?;
        let mut undo = self.undo;
        let is_signal = ask.op == Op::Signal;
        let mut answer = journal.ask(Ask { offer: Some(is_signal || undo.is_some()), ..ask }).await?;
        while answer.is == Is::Offer {
            let value = decode::<T>(if is_signal { "signal" } else { "result" }, &answer.value.unwrap_or_default());
            let end = value.and_then(|value| step::accepted(&value, undo.take()));
            answer = journal.ask(end.unwrap_or_else(|error| step::failure(&error))).await?;
        }
        Ok(answer)
    }
}

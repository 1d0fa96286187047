//! An instance that another one starts and awaits.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

use super::{OnTimeout, TimedWait, Wait, Workflow};
use crate::{
    NewJob, Result,
    context::checked_start,
    dyn_work::Boxed,
    protocol::journal::{Ask, Op},
};

/// A wait for a child's result. See [`Workflow::child`].
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// # async fn f(flow: &Workflow) -> Result<()> {
/// let pay = flow.child::<u64>("pay", "payment", flow.key(), &500).compensate(|id| NewJob::new("refund", id)).await?;
/// let survey = flow.child::<u8>("ask", "survey", flow.key(), &()).detached();
/// let stars = survey.timeout(Duration::from_hours(1), OnTimeout::Continue).await?;
/// # Ok(()) }
/// ```
#[must_use = "a child starts only when it is awaited"]
pub struct Child<'a, T>(Wait<'a, T>);

impl Workflow {
    /// Starts the instance of `workflow` with this key, and gives its result, or its error. A key that another
    /// instance has is an error. Whatever ends this instance, or the wait, cancels the child.
    ///
    /// ```
    /// use workrole_plugin::prelude::*;
    ///
    /// #[workflow(name = "order")]
    /// async fn order(flow: &Workflow, cents: u64) -> Result<bool> {
    ///     flow.child("pay", "payment", flow.key(), &cents).await
    /// }
    /// ```
    pub fn child<'a, T>(
        &'a self,
        name: &'a str,
        workflow: &str,
        key: impl AsRef<str>,
        input: &(impl Serialize + ?Sized),
    ) -> Child<'a, T> {
        let ask = checked_start(workflow, key.as_ref(), input).map(|start| Ask {
            key: Some(start.key),
            job: Some(start.job),
            ..Ask::named(Op::Child, name)
        });
        Child(Wait::new(self, ask))
    }
}

impl<'a, T> Child<'a, T> {
    /// Lets the child go on when its parent ends, restarts or ceases to wait.
    pub fn detached(self) -> Self {
        Self(self.0.with(|ask| ask.detached = Some(true)))
    }

    /// As [`Step::was`](super::Step::was).
    pub fn was(self, name: &str) -> Self {
        Self(self.0.was(name))
    }

    /// As [`Step::compensate`](super::Step::compensate), for a child that has succeeded.
    pub fn compensate(self, undo: impl FnOnce(&T) -> NewJob + Send + 'a) -> Self {
        Self(self.0.compensate(undo))
    }

    /// As [`Wait::timeout`].
    pub fn timeout(self, after: Duration, then: OnTimeout) -> TimedWait<'a, T> {
        self.0.timeout(after, then)
    }
}

impl<'a, T: DeserializeOwned + Send + 'a> IntoFuture for Child<'a, T> {
    type Output = Result<T>;
    type IntoFuture = Boxed<'a, T>;

    fn into_future(self) -> Self::IntoFuture {
        self.0.into_future()
    }
}

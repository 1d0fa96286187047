//! Branches that run side by side. Each has its own names for steps, so the order of polling cannot confuse them.

use std::{future::poll_fn, pin::pin};

use super::{Named, Workflow};
use crate::{
    Error, Result,
    dyn_work::Boxed,
    protocol::journal::{Ask, Op},
};

/// One branch of [`Workflow::all`] or [`Workflow::first`].
#[must_use]
pub struct Branch<'a, T>(Boxed<'a, T>);

/// Makes a branch of a step, a wait, or an async block with any number of them.
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// # async fn f(flow: &Workflow) -> Result<()> {
/// let signed = branch(async {
///     flow.call::<()>("ask", NewJob::new("ask", "legal")).await?;
///     flow.signal::<bool>("signature").await
/// });
/// flow.all("contract", [signed, branch(flow.signal("budget"))]).await?;
/// # Ok(()) }
/// ```
pub fn branch<'a, T>(code: impl IntoFuture<Output = Result<T>, IntoFuture: Send + 'a>) -> Branch<'a, T> {
    Branch(Box::pin(code.into_future()))
}

impl Workflow {
    /// Runs up to 1,000 branches until all have ended. It gives their results in order, or the first one's error.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// let quote = |shop: &str| branch(flow.call::<u64>("quote", NewJob::new("quote", shop)));
    /// let prices = flow.all("quotes", [quote("north"), quote("south")]).await?;
    /// # Ok(()) }
    /// ```
    pub fn all<'a, T: Send + 'a>(
        &'a self,
        name: &str,
        branches: impl Into<Vec<Branch<'a, T>>>,
    ) -> Named<'a, Result<Vec<T>>> {
        let branches = branches.into();
        Named::new(Ask::named(Op::All, name), move |ask| async move {
            self.fork(ask, branches).await?.outcomes.into_iter().flatten().collect()
        })
    }

    /// Runs up to 1,000 branches until one has ended, and gives its index and result, or its error.
    ///
    /// The winner is saved, and the losers' steps, timers and calls are cancelled, in one commit.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(flow: &Workflow) -> Result<()> {
    /// let answers = [branch(flow.signal::<()>("paid")), branch(flow.signal("withdrawn"))];
    /// let is_paid = flow.first("payment", answers).await?.0 == 0;
    /// # Ok(()) }
    /// ```
    pub fn first<'a, T: Send + 'a>(
        &'a self,
        name: &str,
        branches: impl Into<Vec<Branch<'a, T>>>,
    ) -> Named<'a, Result<(usize, T)>> {
        let branches = branches.into();
        Named::new(Ask::named(Op::First, name), move |ask| async move {
            let Joined { winner, mut outcomes } = self.fork(ask, branches).await?;
            match winner.and_then(|index| Some((index, outcomes.get_mut(index)?.take()?))) {
                Some((index, outcome)) => Ok((index, outcome?)),
                None => Err(Error::new("the host has named a winner that has not ended")),
            }
        })
    }

    /// Polls the branches until the host joins them.
    async fn fork<T>(&self, ask: Ask, mut branches: Vec<Branch<'_, T>>) -> Result<Joined<T>> {
        let journal = self.journal();
        let forked = journal.ask(Ask { branches: Some(branches.len()), ..ask }).await?;
        let first: u32 = journal.outcome(forked).await?;
        let mut outcomes = Vec::from_iter(branches.iter().map(|_| None));
        let mut join = pin!(journal.ask(Ask::of(Op::Join)));
        let joined = poll_fn(|cx| {
            let parent = journal.position().branch;
            for (id, (branch, outcome)) in (first..).zip(branches.iter_mut().zip(&mut outcomes)) {
                if outcome.is_some() {
                    continue;
                }
                journal.position().branch = id;
                if let std::task::Poll::Ready(ended) = branch.0.as_mut().poll(cx) {
                    *outcome = Some(ended);
                    journal.end_branch(id);
                }
            }
            journal.position().branch = parent;
            join.as_mut().poll(cx)
        });
        let joined = joined.await?;
        Ok(Joined { winner: journal.outcome(joined).await?, outcomes })
    }
}

struct Joined<T> {
    /// Of a race.
    winner: Option<usize>,
    /// For each branch, if it has ended.
    outcomes: Vec<Option<Result<T>>>,
}

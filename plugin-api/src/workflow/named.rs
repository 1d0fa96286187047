use std::{
    pin::Pin,
    task::{Context, Poll},
};

use crate::{EndedBatch, Result, protocol::journal::Ask};

type Running<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A sleep, an enqueue, a batch or a set of branches, which begins when it is awaited.
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// # async fn f(flow: &Workflow) -> Result<()> {
/// flow.sleep("cool-off", Duration::from_hours(48)).was("pause").await;
/// # Ok(()) }
/// ```
#[must_use = "it begins only when it is awaited"]
pub struct Named<'a, T> {
    ask: Ask,
    begin: Option<Begin<'a, T>>,
    running: Running<'a, T>,
}

type Begin<'a, T> = Box<dyn FnOnce(Ask) -> Running<'a, T> + Send + 'a>;

impl<'a, T: 'a> Named<'a, T> {
    pub(super) fn new<F: Future<Output = T> + Send + 'a>(ask: Ask, begin: impl FnOnce(Ask) -> F + Send + 'a) -> Self {
        let begin: Begin<'a, T> = Box::new(|ask| Box::pin(begin(ask)));
        Self { ask, begin: Some(begin), running: Box::pin(std::future::pending()) }
    }

    /// As [`Step::was`](super::Step::was).
    pub fn was(mut self, name: &str) -> Self {
        self.ask.was = Some(name.into());
        self
    }
}

impl Named<'_, Result<EndedBatch>> {
    /// Makes the batch fail as soon as one of its jobs is dead, and cancels the others.
    pub fn fail_fast(mut self) -> Self {
        self.ask.fail_fast = Some(true);
        self
    }
}

impl<T> Future for Named<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        if let Some(begin) = self.begin.take() {
            self.running = begin(std::mem::take(&mut self.ask));
        }
        self.running.as_mut().poll(cx)
    }
}

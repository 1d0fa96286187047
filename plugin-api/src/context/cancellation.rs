//! Telling a run that it should end.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;

use super::Context;
use crate::limits;

#[derive(Default)]
pub(super) struct Cancellation {
    is_cancelled: AtomicBool,
    /// Whether the work has ever asked. One that has not has no clean-up to wait for.
    is_watched: AtomicBool,
    notify: Notify,
}

impl Context {
    /// Whether the run should end: it timed out, its job was cancelled, or the host is stopping.
    ///
    /// Async code that never asks is dropped at once. Code that has asked gets two seconds to clean up. What a
    /// cancelled run returns is not recorded.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancellation.is_watched.store(true, SeqCst);
        self.was_cancelled()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled).
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// while !ctx.is_cancelled() {
    ///     tokio::select! {
    ///         () = tokio::time::sleep(Duration::from_secs(1)) => tracing::info!("still waiting"),
    ///         () = ctx.cancelled() => tracing::info!("cleaning up"),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn cancelled(&self) {
        self.0.cancellation.is_watched.store(true, SeqCst);
        self.wait_for_cancel().await;
    }

    pub(crate) fn mark_cancelled(&self) {
        self.0.cancellation.is_cancelled.store(true, SeqCst);
        self.0.cancellation.notify.notify_waiters();
        for job in self.jobs() {
            job.mark_cancelled();
        }
    }

    /// Unlike `is_cancelled`, it earns no time to clean up.
    pub(crate) fn was_cancelled(&self) -> bool {
        self.0.cancellation.is_cancelled.load(SeqCst)
    }

    async fn wait_for_cancel(&self) {
        let notified = self.0.cancellation.notify.notified();
        if !self.was_cancelled() {
            notified.await;
        }
    }

    /// Waits until the run is to be dropped.
    pub(crate) async fn given_up(&self) {
        self.wait_for_cancel().await;
        if self.jobs().iter().chain([self]).any(|ctx| ctx.0.cancellation.is_watched.load(SeqCst)) {
            tokio::time::sleep(limits::CLEAN_UP).await;
        }
    }
}

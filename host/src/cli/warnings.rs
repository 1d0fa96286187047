//! Warnings that follow a change. The change is made, so a failure to look for them is no error.

use crate::Client;

pub(super) fn warn(warning: Option<String>) {
    if let Some(warning) = warning {
        tracing::warn!("{warning}");
    }
}

pub(super) async fn warn_if_unfit(client: &Client, queue: &str) {
    warn(client.unfit_queue(queue).await.ok().flatten());
}

/// Only a warning, since a host with that work may yet come.
pub(super) async fn warn_if_unknown(client: &Client, work: &str) {
    warn(client.unknown_work(work).await.ok().flatten());
}

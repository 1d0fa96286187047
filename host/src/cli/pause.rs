//! `workrole pause` and `workrole resume`.

use super::{
    limit::subject,
    output::{Format, line, say},
    warnings::{warn, warn_if_unknown},
};
use crate::{Client, Result, client::PauseChange};

pub(super) async fn pause(work: Option<&str>, group: Option<&str>, format: Format, client: &Client) -> Result<()> {
    if let (Some(work), Some(group)) = (work, group) {
        let changed = client.pause_group(work, group).await?;
        warn_if_unknown(client, work).await;
        let subject = subject(work, Some(group));
        let words = if changed {
            format!("Paused {subject}.")
        } else {
            format!("Nothing changed: {subject} was paused already.")
        };
        return print_for_group(format, changed, words);
    }
    let PauseChange { changed, warning } = client.set_paused(work, true).await?;
    warn(warning);
    if let Some(work) = work {
        warn_if_unknown(client, work).await;
    }
    if changed { say(format!("Paused {}.", work.unwrap_or("everything"))) } else { say("Nothing changed.") }
}

pub(super) async fn resume(work: Option<&str>, group: Option<&str>, format: Format, client: &Client) -> Result<()> {
    if let (Some(work), Some(group)) = (work, group) {
        let changed = client.resume_group(work, group).await?;
        warn(client.pause_over(work).await);
        let subject = subject(work, Some(group));
        let words = if changed {
            format!("Resumed {subject}.")
        } else {
            format!("Nothing changed: {subject} was not paused or held.")
        };
        return print_for_group(format, changed, words);
    }
    let PauseChange { changed, warning } = client.set_paused(work, false).await?;
    let subject = match work {
        Some(work) => work,
        None if warning.is_some() => "all that has no pause of its own",
        None => "everything",
    };
    warn(warning);
    if let Some(work) = work {
        warn_if_unknown(client, work).await;
    }
    if changed { say(format!("Resumed {subject}.")) } else { say("Nothing changed.") }
}

fn print_for_group(format: Format, changed: bool, words: String) -> Result<()> {
    format.print(&serde_json::json!({"changed": changed}), |_| line(words))
}

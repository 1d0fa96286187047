//! `workrole audit`.

use super::output::{Format, optional, sections, table};
use crate::{Client, Result};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The most entries to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    /// Only entries older than this one: the next page
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(Args { limit, before, format }: Args, client: &Client) -> Result<()> {
    let entries = client.audit(before, limit).await?;
    if entries.len() == limit
        && let Some(last) = entries.last()
    {
        tracing::info!("there may be more; raise --limit, or add --before {}", last.id);
    }
    let rows =
        entries.iter().cloned().map(|it| [it.at.to_string(), it.who, it.via, it.did, optional(it.jobs), it.what]);
    format.print(&entries, |_| {
        sections([table(["AT", "WHO", "VIA", "DID", "JOBS", "WHAT"], rows)], "Nobody has changed anything.")
    })
}

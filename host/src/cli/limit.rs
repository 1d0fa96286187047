//! `workrole limit` and `workrole groups`.

use super::{
    output::{Format, line, optional, sections, table},
    warnings::warn_if_unknown,
};
use crate::{
    Client, Group, Limit, NewLimit, Result,
    client::{LimitChange, MOST_LISTED},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The work
    work: Option<String>,
    /// Only this group of its jobs
    #[arg(long, requires = "work", allow_negative_numbers = true)]
    group: Option<String>,
    /// The most runs at once
    #[arg(long, value_name = "N", requires = "work")]
    concurrency: Option<u32>,
    /// The most starts in a period, as in 100/min
    #[arg(long, requires = "work")]
    rate: Option<String>,
    /// Remove the limit, so that the configuration holds again
    #[arg(long, requires = "work")]
    clear: bool,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn only_lists(&self) -> bool {
        !self.clear && self.concurrency.is_none() && self.rate.is_none()
    }
}

pub(super) async fn run(args: Args, client: &Client) -> Result<()> {
    let only_lists = args.only_lists();
    let Args { work, group, concurrency, rate, clear, format } = args;
    let work = match work {
        Some(work) if !only_lists => work,
        work => {
            let mut limits = client.limits(work.as_deref(), MOST_LISTED).await?;
            limits.retain(|limit| group.is_none() || limit.group == group);
            return format.print(&limits, |limits| sections([list(limits)], "No limits are set."));
        }
    };
    let LimitChange { before, after } =
        client.set_limit(NewLimit { work, group, concurrency, rate, clears: clear }).await?;
    warn_if_unknown(client, &after.work).await;
    let subject = subject(&after.work, after.group.as_deref());
    format.print(&after, |after| match after.describe() {
        None if before == *after => line(format!("No limit was set for {subject}.")),
        None => line(format!("Cleared the limit of {subject}.")),
        Some(limit) => line(format!("Limited {subject} to {limit}.")),
    })
}

pub(super) fn subject(work: &str, group: Option<&str>) -> String {
    match group {
        Some(group) => format!("the group {group:?} of {work}"),
        None => work.into(),
    }
}

fn list(limits: &[Limit]) -> String {
    let rows = limits.iter().map(|it| {
        let note = if it.paused { "paused" } else { "" };
        [
            it.work.clone(),
            optional(it.group.as_ref()),
            optional(it.concurrency),
            optional(it.rate.as_ref()),
            note.into(),
        ]
    });
    table(["WORK", "GROUP", "CONCURRENCY", "RATE", "NOTE"], rows)
}

#[derive(clap::Args)]
pub(super) struct Groups {
    /// The queue
    queue: String,
    /// The most groups to list of each sort
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn groups(Groups { queue, limit, format }: Groups, client: &Client) -> Result<()> {
    let groups = client.groups(&queue, limit).await?;
    warn_if_unknown(client, &queue).await;
    let list = |title, groups: &[Group]| {
        let row =
            |it: &Group| [it.name.clone(), it.waiting.to_string(), it.running.to_string(), optional(it.held.as_ref())];
        table([title, "WAITING", "RUNNING", "NOTE"], groups.iter().map(row))
    };
    format.print(&groups, |it| {
        let totals = line(format!("Groups with unfinished jobs or a pause: {}. Held: {}.", it.total, it.total_held));
        sections([totals, list("LARGEST", &it.largest), list("HELD", &it.held)], "")
    })
}

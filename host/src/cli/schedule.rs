//! `workrole schedule`.

use workrole_plugin::__private::limits::excerpt;

use super::{
    input::argument,
    output::{Format, line, optional, readable, sections, table},
    warnings::{warn_if_unfit, warn_if_unknown},
};
use crate::{Client, NewSchedule, Result, ScheduleStatus};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create or change a schedule
    Set(Set),
    /// List schedules by name, those of works too
    List {
        /// The most schedules to list
        #[arg(long, value_name = "N", default_value_t = 1000)]
        limit: usize,
        /// Only names after this one: the next page
        #[arg(long, value_name = "NAME")]
        after: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Remove a schedule; its jobs stay
    Remove {
        /// The schedule
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub(super) struct Set {
    /// The schedule
    name: String,
    /// A cron expression, as in "30 2 * * *", or an interval, as in 10m
    #[arg(long, value_name = "SPEC")]
    when: String,
    /// The time zone of a cron expression [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// The queue that gets a job at each tick
    #[arg(long, required_unless_present = "workflow")]
    queue: Option<String>,
    /// The workflow that gets an instance at each tick
    #[arg(long, conflicts_with_all = ["queue", "group"])]
    workflow: Option<String>,
    /// The group of its jobs
    #[arg(long, allow_negative_numbers = true)]
    group: Option<String>,
    /// The payload or the input [default: null]
    #[arg(allow_negative_numbers = true)]
    json: Option<String>,
    /// Print JSON
    #[arg(long = "json")]
    prints_json: bool,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Set(args) => set(args, client).await,
            Self::List { limit, after, format } => {
                let schedules = client.schedules(after.as_deref(), limit).await?;
                if schedules.len() == limit
                    && let Some(last) = schedules.last()
                {
                    tracing::info!("there may be more; raise --limit, or add --after {:?}", last.name);
                }
                format.print(&schedules, |schedules| sections([list(schedules)], "No schedules."))
            }
            Self::Remove { name, format } => {
                client.remove_schedule(&name).await?;
                format.print(&serde_json::json!({"removed": name}), |_| line(format!("Removed {name}.")))
            }
        }
    }
}

async fn set(
    Set { name, when, timezone, queue, workflow, group, json, prints_json }: Set,
    client: &Client,
) -> Result<()> {
    let is_workflow = workflow.is_some();
    let target = queue.or(workflow).unwrap_or_default();
    let mut new =
        NewSchedule { is_workflow, timezone, ..NewSchedule::queue(&name, &when, &target, &argument(json.as_deref())?) };
    if let Some(group) = group {
        new = new.group(group);
    }
    let schedule = client.set_schedule(new).await?;
    if is_workflow {
        warn_if_unknown(client, &target).await
    } else {
        warn_if_unfit(client, &target).await
    }
    Format { json: prints_json }.print(&schedule, |it| line(format!("{name} next ticks at {}.", optional(it.next_run))))
}

fn list(schedules: &[ScheduleStatus]) -> String {
    let rows = schedules.iter().map(|it| {
        let when = format!("{} {}", it.when, optional(it.timezone.as_ref())).trim_end().into();
        let target = optional(it.queue.clone().or(it.workflow.as_ref().map(|name| format!("workflow {name}"))));
        let payload = if it.from_code { "(the work's own)".into() } else { excerpt(&readable(&it.payload)) };
        let next = optional(it.next_run);
        let last = optional(it.last_run);
        [it.name.clone(), when, target, optional(it.group.as_ref()), next, last, it.skipped.to_string(), payload]
    });
    table(["NAME", "WHEN", "QUEUE", "GROUP", "NEXT RUN", "LAST RUN", "SKIPPED", "PAYLOAD"], rows)
}

//! `workrole jobs`.

mod list;
mod show;

use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::{
    output::{Format, count, line, sections},
    warnings::warn,
};
use crate::{Client, ErrorKind, JobFilter, JobId, JobState, Result, client::Changed};

/// Long enough for a host to hear of a cancel and for the work to clean up.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List jobs, the newest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// The most jobs to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
        /// Only jobs older than this one: the next page
        #[arg(long, value_name = "ID")]
        before: Option<JobId>,
        #[command(flatten)]
        format: Format,
    },
    /// Show a job, with its payload, its result and every error
    Show {
        /// The job's id
        id: JobId,
        #[command(flatten)]
        format: Format,
    },
    /// Show the end of what each attempt has logged
    Log {
        /// The job's id
        id: JobId,
        #[command(flatten)]
        format: Format,
    },
    /// Print a line of JSON for each value that it emits, its progress and its retries, until it ends
    Follow {
        /// The job's id
        id: JobId,
        #[command(flatten)]
        follow: super::follow::Args,
    },
    /// Make a dead, cancelled or scheduled job ready now; --all takes the dead ones unless --state says otherwise
    Retry {
        #[command(flatten)]
        target: Target,
        /// Drop the steps that the job has saved, so that all run again
        #[arg(long, requires = "id", conflicts_with = "all")]
        fresh: bool,
    },
    /// Cancel a job, also a running one
    #[command(mut_group("which", |group| group.arg("key")))]
    Cancel {
        #[command(flatten)]
        target: Target,
        /// The job that has this key in --queue, in place of an id
        #[arg(long, requires = "queue", allow_negative_numbers = true)]
        #[arg(conflicts_with_all = ["group", "batch", "state", "search", "find"])]
        key: Option<String>,
    },
    /// Erase a finished job, with its errors, its log and its stream
    Delete(Target),
}

#[derive(clap::Args)]
pub(super) struct Filter {
    /// Only this queue's jobs
    #[arg(long)]
    queue: Option<String>,
    /// Only this group's jobs
    #[arg(long, allow_negative_numbers = true)]
    group: Option<String>,
    /// Only this batch's jobs
    #[arg(long, allow_negative_numbers = true)]
    batch: Option<String>,
    /// Only jobs in this state
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(JobState::ALL.iter().map(|state| state.as_str()))
        .try_map(|state| state.parse::<JobState>()))]
    state: Option<JobState>,
    /// Only jobs with this text in their payload, key or error
    #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
    search: Option<String>,
    /// Like --search, in any letter case and spacing, and in results, logs, streams, meta and earlier errors too
    #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
    find: Option<String>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["id", "all"]).required(true))]
pub(super) struct Target {
    /// The job's id
    #[arg(conflicts_with_all = ["queue", "group", "batch", "search", "find"])]
    id: Option<JobId>,
    /// Every job that matches, in place of an id
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    format: Format,
}

impl Filter {
    fn jobs(self) -> JobFilter {
        let Self { queue, group, batch, state, search, find } = self;
        JobFilter { queue, group, batch, state, search, find, ..JobFilter::default() }
    }
}

impl Command {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Show { .. } | Self::Log { .. } | Self::Follow { .. })
    }

    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { filter, limit, before, format } => {
                let filter = JobFilter { before, ..filter.jobs() };
                if format.json {
                    list::json(client, filter, limit).await
                } else {
                    list::table(client, filter, limit).await
                }
            }
            Self::Show { id, format } => format.print(&client.job(id).await?, show::job),
            Self::Follow { id, follow } => follow.print(client.follow(id)).await,
            Self::Log { id, format } => {
                let logs = client.job_log(id).await?;
                format
                    .print(&logs, |logs| sections(logs.iter().map(show::log), &format!("Job {id} has logged nothing.")))
            }
            Self::Retry { target, fresh } => retry(client, target, fresh).await,
            Self::Cancel { target, key } => cancel(client, target, key).await,
            Self::Delete(target) => delete(client, target).await,
        }
    }
}

async fn retry(client: &Client, Target { id, filter, format, .. }: Target, fresh: bool) -> Result<()> {
    let Some(id) = id else { return print_changes(format, "Retried", client.retry_matches(&filter.jobs()).await?) };
    if fresh {
        client.retry_afresh_if(id, filter.state).await?;
        print_change(format, 1, format!("Job {id} is ready, with no saved steps."))
    } else if client.retry_if(id, filter.state).await? {
        print_change(format, 1, format!("Job {id} is ready."))
    } else {
        print_change(format, 0, format!("Job {id} was ready already."))
    }
}

async fn cancel(client: &Client, Target { id, filter, format, .. }: Target, key: Option<String>) -> Result<()> {
    if let Some(key) = key {
        return print_changes(format, "Cancelled", client.cancel_keyed(&filter.queue.unwrap_or_default(), &key).await?);
    }
    let Some(id) = id else {
        let count = client.cancel_all(&filter.jobs()).await?;
        return print_changes(format, "Cancelled", Changed { count, warning: None });
    };
    if client.cancel_if(id, filter.state).await? {
        print_change(format, 1, await_stop(client, id).await?)
    } else {
        print_change(format, 0, format!("Job {id} was cancelled already."))
    }
}

async fn delete(client: &Client, Target { id, filter, format, .. }: Target) -> Result<()> {
    let Some(id) = id else { return print_changes(format, "Deleted", client.delete_matches(&filter.jobs()).await?) };
    client.delete_if(id, filter.state).await?;
    print_change(format, 1, format!("Deleted job {id}."))
}

fn print_change(format: Format, count: u64, sentence: String) -> Result<()> {
    format.print(&Changed { count, warning: None }, |_| line(sentence))
}

fn print_changes(format: Format, verb: &str, changed: Changed) -> Result<()> {
    warn(changed.warning.clone());
    format.print(&changed, |it| line(format!("{verb} {}.", count(it.count as usize, "job"))))
}

async fn await_stop(client: &Client, id: JobId) -> Result<String> {
    let asked = Instant::now();
    loop {
        let state = match client.job_state(id).await {
            // Retention may keep nothing.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(format!("Job {id} has ended.")),
            state => state?,
        };
        match state {
            JobState::Running if asked.elapsed() < STOP_TIMEOUT => tokio::time::sleep(Duration::from_millis(25)).await,
            JobState::Running => return Ok(format!("Job {id} has been asked to stop, and is still running.")),
            state => return Ok(format!("Job {id} is {state}.")),
        }
    }
}

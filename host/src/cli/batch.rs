//! `workrole batch`.

use super::{
    input::argument,
    output::{Format, count, fields, line, sections, table},
    warnings::warn,
};
use crate::{Batch, BatchState, Client, Result, commands::CloseBatch};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Let no more jobs in from outside
    Close {
        /// The batch
        name: String,
        /// The queue that gets one job once all have ended, and the data for it [default: null]
        #[arg(long, num_args = 1..=2, value_names = ["QUEUE", "JSON"], allow_negative_numbers = true)]
        then: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Cancel its unfinished jobs, and close it
    Cancel(Which),
    /// Show its state and its counts
    Show(Which),
    /// Print a line of JSON whenever its counts change, until it ends
    Follow {
        /// The batch
        name: String,
        #[command(flatten)]
        follow: super::follow::Args,
    },
    /// List batches, the newest first
    List {
        /// Only those that are open, closed or ended
        #[arg(long)]
        state: Option<BatchState>,
        /// Only those after this one in the list: the next page
        #[arg(long, value_name = "NAME")]
        before: Option<String>,
        /// The most batches to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub(super) struct Which {
    /// The batch
    name: String,
    #[command(flatten)]
    format: Format,
}

const HEADINGS: [&str; 8] = ["name", "state", "total", "unfinished", "done", "dead", "cancelled", "opened"];

impl Command {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Show(_) | Self::Follow { .. })
    }

    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Close { name, then, format } => {
                let data = then.get(1).map(|json| argument(Some(json))).transpose()?;
                let close = CloseBatch { then: then.into_iter().next(), data, meta: None };
                let answer = client.run_close_batch(&name, close).await?;
                warn(answer.warning);
                format.print(&answer.value, summary)
            }
            Self::Cancel(Which { name, format }) => format.print(&client.cancel_batch(&name).await?, summary),
            Self::Show(Which { name, format }) => {
                format.print(&client.batch(&name).await?, |batch| fields(HEADINGS.into_iter().zip(row(batch))))
            }
            Self::Follow { name, follow } => follow.print(client.follow_batch(&name)).await,
            Self::List { state, before, limit, format } => {
                let batches = client.batches(state, before.as_deref(), limit).await?;
                if batches.len() == limit {
                    tracing::info!("there may be more; raise --limit");
                }
                let headings = HEADINGS.map(str::to_uppercase);
                let list = table(headings.each_ref().map(String::as_str), batches.iter().map(row));
                format.print(&batches, |_| sections([list], "No batches."))
            }
        }
    }
}

fn row(it: &Batch) -> [String; 8] {
    let [total, unfinished, done, dead, cancelled] =
        [it.total, it.unfinished, it.done, it.dead, it.cancelled].map(|count| count.to_string());
    [it.name.clone(), it.state.to_string(), total, unfinished, done, dead, cancelled, it.created_at.to_string()]
}

fn summary(it: &Batch) -> String {
    let Batch { name, state, unfinished, done, dead, cancelled, .. } = it;
    let jobs = count(it.total as usize, "job");
    line(format!(
        "The batch {name:?} is {state}. Of {jobs}: {unfinished} unfinished, {done} done, {dead} dead, {cancelled} cancelled."
    ))
}

//! `workrole workflow`.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use workrole_plugin::__private::limits::excerpt;

use super::{
    input::{argument, entry},
    output::{self, Format, count, fields, optional, readable, relative, say, sections, table},
    warnings::warn,
};
use crate::{
    Client, Instance, InstanceFilter, InstanceLink, InstanceState, OpenStep, Result, Time,
    commands::{Answer, StartWorkflow},
    text,
};

/// Each workflow may have an instance with the same key. Only the newest are put first.
const MOST_EXACT: usize = 50;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Start an instance, unless one has this key, and print its id
    Start {
        #[command(flatten)]
        instance: Which,
        /// The input [default: null]
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        input: Option<String>,
        /// A string beside the input, which its jobs inherit; repeat it for more
        #[arg(long, value_name = "NAME=VALUE", value_parser = entry)]
        meta: Vec<(String, String)>,
    },
    /// Send a signal to an instance
    Signal {
        #[command(flatten)]
        instance: Which,
        /// The signal's name
        signal: String,
        /// The signal's data [default: null]
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        data: Option<String>,
    },
    /// Show where an instance stands, since when, and its history
    Show {
        #[command(flatten)]
        instance: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Print a line of JSON for each value that an instance emits, until it ends
    Follow {
        #[command(flatten)]
        instance: Which,
        #[command(flatten)]
        follow: super::follow::Args,
    },
    /// Cancel an instance; its compensations run
    Cancel(Which),
    /// Run a failed, timed-out or parked instance again from where it stopped, or a cancelled one's failed compensations
    Retry(Which),
    /// Start a new instance with another's input, and with its steps before this one, and print its id
    Fork {
        #[command(flatten)]
        instance: Which,
        /// The first step to run again, as `workflow show` names it
        #[arg(long, value_name = "STEP")]
        from: String,
        /// The new instance's key
        #[arg(long = "as", value_name = "KEY", allow_negative_numbers = true)]
        new_key: String,
    },
    /// Tell which unfinished instances the configured code would park; it runs no step, and changes nothing
    Check(super::workflow_check::Args),
    /// Erase an instance that has ended, with its history and its jobs
    Delete(Which),
    /// List instances, the newest first
    List {
        /// Only this workflow's instances
        name: Option<String>,
        /// Only instances in this state
        #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(InstanceState::ALL.iter().map(|state| state.as_str()))
            .try_map(|state| state.parse::<InstanceState>()))]
        state: Option<InstanceState>,
        /// Only unfinished instances that have not moved for this long
        #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
        stalled: Option<Duration>,
        /// Only instances with this text in their key, in any letter case
        #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
        search: Option<String>,
        /// The most instances to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
        /// Only instances older than this one: the next page
        #[arg(long, value_name = "ID")]
        before: Option<i64>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub(super) struct Which {
    /// The workflow
    name: String,
    /// The instance's business key
    #[arg(long, allow_negative_numbers = true)]
    key: String,
}

impl Command {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Show { .. } | Self::Follow { .. })
    }

    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Start { instance: Which { name, key }, input, meta } => {
                let input = argument(input.as_deref())?;
                let meta = Some(meta.into_iter().collect());
                let start = StartWorkflow { name: name.clone(), key: key.clone(), input, meta };
                let Answer { value: instance, warning } = client.run_start_workflow(start).await?;
                if !instance.created {
                    tracing::warn!("{name:?} has an instance with the key {key:?} already, so nothing was started");
                }
                warn(warning);
                say(instance.id)
            }
            Self::Signal { instance: Which { name, key }, signal, data } => {
                let data = argument(data.as_deref())?;
                match client.signal_and_watch(&name, &key, &signal, &data, Client::SIGNAL_WAIT).await? {
                    Some(untaken) => {
                        tracing::warn!("{}", untaken.warning);
                        say(format!("Stored {signal} for {name} {key:?}."))
                    }
                    None => say(format!("Sent {signal} to {name} {key:?}.")),
                }
            }
            Self::Show { instance: Which { name, key }, format } => {
                let instance = client.workflow(&name, &key).await?;
                let now = client.status().await?.now;
                let has_why = !format.json && !instance.state.is_finished();
                let why = if has_why { client.why_workflow(&name, &key).await? } else { String::new() };
                format.print(&instance, |instance| show(instance, why, now))
            }
            Self::Follow { instance: Which { name, key }, follow } => {
                follow.print(client.follow_workflow(&name, &key)).await
            }
            Self::Cancel(which) => {
                warn(client.cancel_workflow_if(&which.name, &which.key, Default::default()).await?);
                which.say_state(client).await
            }
            Self::Retry(which) => {
                warn(client.retry_workflow_if(&which.name, &which.key, Default::default()).await?);
                which.say_state(client).await
            }
            Self::Fork { instance: Which { name, key }, from, new_key } => {
                say(client.fork_workflow(&name, &key, &from, &new_key).await?)
            }
            Self::Check(_) => unreachable!("it loads the plugins, and so is given the configuration"),
            Self::Delete(Which { name, key }) => {
                let jobs = count(client.delete_workflow(&name, &key).await? as usize, "job");
                say(format!("Deleted the instance {key:?} of {name}, with {jobs}."))
            }
            Self::List { name, state, stalled, search, limit, before, format } => {
                let filter = InstanceFilter { name, state, stalled, search, before, ..InstanceFilter::default() };
                if format.json {
                    return output::print_json(&client.workflows(&filter, limit).await?);
                }
                list(client, filter, limit).await
            }
        }
    }
}

impl Which {
    async fn say_state(&self, client: &Client) -> Result<()> {
        let state = client.workflow(&self.name, &self.key).await?.state;
        say(format!("The instance {:?} of {} is {state}.", self.key, self.name))
    }
}

/// Instances that have the search as their whole key open the first page, and are left out of their own.
async fn list(client: &Client, filter: InstanceFilter, limit: usize) -> Result<()> {
    let mut exact = Vec::new();
    if filter.search.as_deref().is_some_and(|text| !text.trim().is_empty()) {
        let whole_key = InstanceFilter { is_exact: true, before: None, ..filter.clone() };
        exact = client.workflows(&whole_key, limit.min(MOST_EXACT)).await?;
    }
    let mut others = client.workflows(&filter, limit).await?;
    let is_full_page = others.len() == limit;
    let mut last = others.last().map(|it| it.id);
    others.retain(|other| exact.iter().all(|it| it.id != other.id));
    if filter.before.is_some() {
        exact.clear();
    } else if exact.len() + others.len() > limit {
        others.truncate(limit - exact.len());
        last = others.last().map(|it| it.id);
    }
    if is_full_page && limit > 0 {
        let next_page = last.map(|last| format!(", or add --before {last}"));
        tracing::info!("there may be more; raise --limit{}", optional(next_page));
    }
    exact.append(&mut others);
    output::print(&list_table(&exact, client.status().await?.now))
}

fn list_table(instances: &[Instance], now: Time) -> String {
    let rows = instances.iter().map(|it| {
        let steps = it.at.iter().map(|open| open.step.as_str()).collect::<Vec<_>>().join(", ");
        let state = it.state.to_string();
        let moved = relative(it.moved_at, now);
        [it.id.to_string(), it.name.clone(), it.key.clone(), state, moved, excerpt(&steps)]
    });
    sections([table(["ID", "WORKFLOW", "KEY", "STATE", "MOVED", "AT"], rows)], "No instances.")
}

fn show(it: &Instance, why: String, now: Time) -> String {
    let when = |time| format!("{time} ({})", relative(time, now));
    let open = |open: &OpenStep| {
        let what = match &open.signal {
            Some(name) => format!("waits for the signal {name:?}"),
            None => open.kind.clone(),
        };
        let mut words = format!("{}: {what}, since {}", open.step, when(open.since));
        if let Some(time) = open.until {
            words += &format!(", timer due {}", when(time));
            if let Some(effect) = open.timer_effect() {
                words += &format!(", when it {effect}");
            }
        }
        ("at", words)
    };
    let head = [("workflow", it.name.clone()), ("key", it.key.clone()), ("state", it.state.to_string()), ("why", why)];
    let link = |it: &InstanceLink| format!("{} {:?}, which is {}", it.name, it.key, it.state);
    let tail = [
        ("started", when(it.created_at)),
        ("last moved", when(it.moved_at)),
        ("finished", optional(it.finished_at.map(when))),
        ("job", it.job.to_string()),
        ("parent", it.parent_instance.as_ref().map_or(optional(it.parent), link)),
        ("input", readable(&it.input)),
        ("result", optional(it.result.as_ref().map(readable))),
        ("error", optional(it.error.as_deref().map(str::trim))),
    ];
    let history = it.history.iter().map(|entry| {
        let data = entry.data.as_ref().map(|data| excerpt(&readable(data)));
        let detail = entry.error.clone().or(data).or_else(|| entry.job.map(|job| format!("job {job}")));
        [entry.at.to_string(), entry.event.clone(), optional(entry.step.as_ref()), optional(detail)]
    });
    let children = it.children.iter().map(|child| ("child", link(child)));
    let kept = it
        .signals
        .iter()
        .map(|it| ("not taken", format!("{:?}, sent {}: {}", it.name, when(it.at), excerpt(&readable(&it.data)))));
    let summary = fields(head.into_iter().chain(it.at.iter().map(open)).chain(kept).chain(tail).chain(children));
    sections([summary, table(["AT", "EVENT", "STEP", "DETAIL"], history)], "")
}

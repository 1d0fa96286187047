//! `workrole enqueue`.

use std::time::{Duration, SystemTime};

use super::{
    input::{self, Payload, Payloads},
    output, warn_if_unknown,
};
use crate::{Client, Config, Error, JobId, NewJob, Result, text};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    payloads: Payloads,
    /// Order within the queue: higher runs first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Run no sooner than this long from now, as in 90s or "2h 30m"
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    delay: Option<Duration>,
    /// Run no sooner than this time, as in 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "delay")]
    at: Option<SystemTime>,
    /// While a job of the queue with this key is unfinished, print its id and add nothing
    #[arg(long, allow_negative_numbers = true)]
    key: Option<String>,
}

pub(super) async fn run(args: Args, config: &Config) -> Result<()> {
    let payloads = args.payloads.read()?;
    let count = payloads.len();
    if args.key.is_some() && count > 1 {
        return Err(Error::invalid(format!(
            "--key names one job, and the input has {count}; leave it out, or enqueue them one by one"
        )));
    }
    let client = Client::from_config(config).await?;
    let spinner = (count > 1).then(|| input::progress(Some(count as u64), "Storing {human_len} jobs {spinner}"));
    spinner.iter().for_each(|spinner| spinner.enable_steady_tick(Duration::from_millis(100)));
    let ids = client.enqueue_all(payloads.into_iter().map(|payload| args.job(&payload))).await?;
    drop(spinner);
    if ids.is_empty() {
        tracing::warn!("the input holds no jobs");
    }
    warn_if_unknown(&client, &args.payloads.queue).await;
    print_ids(&ids)
}

pub(super) fn print_ids(ids: &[JobId]) -> Result<()> {
    let printed = output::print(&ids.iter().map(|id| format!("{id}\n")).collect::<String>());
    printed.map_err(|error| Error::failed(format!("the jobs are stored, but {error}")))
}

impl Args {
    fn job(&self, payload: &Payload) -> NewJob {
        let job = NewJob::new(&self.payloads.queue, &payload.json).priority(self.priority);
        let job = self.delay.into_iter().fold(job, NewJob::delay);
        let job = self.at.into_iter().fold(job, NewJob::at);
        self.key.iter().fold(job, NewJob::key)
    }
}

fn time(text: &str) -> Result<SystemTime, String> {
    match (text.trim().parse::<jiff::Timestamp>(), text.trim().parse::<jiff::civil::DateTime>()) {
        (Ok(time), _) => SystemTime::try_from(time).map_err(|error| error.to_string()),
        (_, Ok(local)) => Err(format!("it has no offset from UTC; write {local}Z for UTC, or like {local}+02:00")),
        _ => Err("it is not an RFC 3339 time; write it like 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+02:00".into()),
    }
}

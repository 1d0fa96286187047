//! `workrole enqueue`.

use std::time::Duration;

use super::{
    input::{self, Payloads},
    output,
    warnings::warn,
};
use crate::{
    Client, Config, Error, JobId, Result,
    commands::{Answer, Enqueue},
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    payloads: Payloads,
    /// Order within the queue: higher runs first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Run no sooner than this long from now, as in 90s or "2h 30m"
    #[arg(long, value_name = "DURATION")]
    delay: Option<String>,
    /// Run no sooner than this time, as in 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// While a job of the queue with this key is unfinished, print its id and add nothing
    #[arg(long, allow_negative_numbers = true)]
    key: Option<String>,
    /// With `replace`, the holder of the key takes this payload and time, or is followed by this job if it runs
    #[arg(long, value_name = "keep|replace")]
    on_duplicate: Option<String>,
    /// Keep the key taken for this long after the job is done
    #[arg(long, value_name = "DURATION")]
    keep_key: Option<String>,
    /// The batch that counts it; the first job opens that
    #[arg(long, value_name = "NAME", allow_negative_numbers = true)]
    batch: Option<String>,
    /// Start no attempt later than this long from now
    #[arg(long, value_name = "DURATION")]
    expires: Option<String>,
    /// Print JSON: the id, and whether the job was created; with --file, an array of those
    #[arg(long = "json")]
    prints_json: bool,
}

pub(super) async fn run(args: Args, config: &Config) -> Result<()> {
    let mut command = args.command();
    // A mistake in the flags is told before any input is waited for.
    let replaces = command.job().map_err(Error::invalid)?.options().replace;
    let payloads = args.payloads.read()?;
    let count = payloads.len();
    if args.key.is_some() && count > 1 {
        return Err(Error::invalid(format!(
            "--key names one job, and the input has {count}; leave it out, or enqueue them one by one"
        )));
    }
    let client = Client::from_config(config).await?;
    let spinner = (count > 1).then(|| input::progress(Some(count as u64), "Storing {human_len} jobs {spinner}"));
    if let Some(spinner) = &spinner {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    let mut checked = Vec::with_capacity(count);
    for payload in payloads {
        command.payload = payload.json;
        checked.push(command.job().map_err(Error::invalid)?);
    }
    let Answer { value: jobs, warning } = client.run_enqueue(checked).await?;
    drop(spinner);
    match &jobs[..] {
        [] => tracing::warn!("the input holds no jobs"),
        [job] if !job.created && replaces => tracing::info!("job {} has taken the payload", job.id),
        [job] if !job.created => tracing::warn!("job {} has the key, so nothing was added", job.id),
        _ => {}
    }
    warn(warning);
    if !args.prints_json {
        return print_ids(&Vec::from_iter(jobs.iter().map(|job| job.id)));
    }
    match &jobs[..] {
        [job] if !args.payloads.has_file() => stored(output::print_json(job)),
        _ => stored(output::print_json(&jobs)),
    }
}

pub(super) fn print_ids(ids: &[JobId]) -> Result<()> {
    stored(output::print(&ids.iter().map(|id| format!("{id}\n")).collect::<String>()))
}

fn stored(printed: Result<()>) -> Result<()> {
    printed.map_err(|error| Error::failed(format!("the jobs are stored, but {error}")))
}

impl Args {
    /// With no payload yet.
    fn command(&self) -> Enqueue {
        Enqueue {
            queue: self.payloads.queue.clone(),
            priority: Some(self.priority),
            delay: self.delay.clone(),
            at: self.at.clone(),
            key: self.key.clone(),
            on_duplicate: self.on_duplicate.clone(),
            keep_key: self.keep_key.clone(),
            group: self.payloads.group.clone(),
            batch: self.batch.clone(),
            expires: self.expires.clone(),
            meta: Some(self.payloads.meta.iter().cloned().collect()),
            ..Enqueue::default()
        }
    }
}

//! `workrole reload`.

use std::time::Duration;

use super::{
    global::{Global, connect},
    output::{Format, count, line, optional},
};
use crate::{Config, Error, Reload, Result, store::OldStore, text};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only the host of this machine that has this process id
    #[arg(long)]
    pid: Option<u32>,
    /// How long to wait for the answers
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration, default_value = "50s")]
    timeout: Duration,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(Args { pid, timeout, format }: Args, global: &Global) -> Result<()> {
    // The hosts would refuse it for the same reason, and only the file says where they are.
    let config = global.config().and_then(Config::lasting);
    let config = config.map_err(|error| Error::failed(format!("nothing was reloaded: {error}")))?;
    let answers = connect(&config, OldStore::Refuse).await?.reload_only(pid, timeout).await?;
    format.print(&answers, |answers| answers.iter().flat_map(describe).collect())?;
    if answers.is_empty() {
        let which = optional(pid.map(|pid| format!(" with the pid {pid}")));
        return Err(Error::failed(format!(
            "nothing was reloaded: no host{which} runs on {}; if `store` or `schema` has changed, that needs a restart",
            config.store?
        )));
    }
    let refused = answers.iter().filter(|answer| !answer.ok).count();
    if refused > 0 {
        return Err(Error::failed(format!("{} of {} did not reload", count(refused, "host"), answers.len())));
    }
    Ok(())
}

fn describe(it: &Reload) -> impl Iterator<Item = String> {
    let answer = match (&it.error, it.needs_restart.join(", ")) {
        (Some(error), _) => format!("not reloaded: {error}"),
        (None, keys) if keys.is_empty() => "reloaded".into(),
        (None, keys) => format!("reloaded, apart from what needs a restart: {keys}"),
    };
    let warnings = it.warnings.iter().map(|warning| format!("warning: {warning}"));
    [answer].into_iter().chain(warnings).map(|text| line(format!("{} ({}): {text}", it.host, it.pid)))
}

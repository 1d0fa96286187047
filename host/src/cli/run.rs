//! `workrole run`.

use std::path::PathBuf;

use super::signals::Signals;
use crate::{Config, Error, Host, Result};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Exit once there is nothing left to do here
    #[arg(long)]
    until_idle: bool,
    #[command(flatten)]
    folders: Folders,
    /// How many runs there may be at once [env: WORKROLE_CONCURRENCY] [default: 8]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// Serve the dashboard, the HTTP API, health and metrics, as in 127.0.0.1:8080
    #[cfg(feature = "web")]
    #[arg(long, value_name = "ADDR", env = "WORKROLE_LISTEN")]
    listen: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Folders {
    /// A folder of drop-in libraries; repeat it for more [env: WORKROLE_PLUGINS] [default: plugins]
    #[arg(long, value_name = "DIR")]
    plugins: Vec<PathBuf>,
}

impl Folders {
    /// Applies the flag, and then moves to the file's folder, where works run.
    pub fn enter(&self, config: Config) -> Result<Config> {
        let config = if self.plugins.is_empty() { config } else { config.plugins(&self.plugins) };
        let refusal = |error| Error::config(format!("cannot work in {}: {error}", config.folder.display()));
        std::env::set_current_dir(&config.folder).map_err(refusal)?;
        Ok(config)
    }
}

pub(super) async fn run(args: Args, config: Config) -> Result<()> {
    let mut signals = Signals::install()?;
    let config = args.folders.enter(args.concurrency.into_iter().fold(config, Config::concurrency))?;
    serve(&args, config, async || signals.next().await).await
}

/// Builds the host and drives it to its end. Each time that `stop_request` completes, someone has asked it to stop.
async fn serve(args: &Args, config: Config, mut stop_request: impl AsyncFnMut()) -> Result<()> {
    #[cfg(feature = "web")]
    let server = args.listen.as_deref().filter(|address| !address.is_empty()).map(crate::Server::bind).transpose()?;
    let host = tokio::select! {
        host = Host::new(config) => host?,
        () = stop_request() => return Ok(()),
    };
    #[cfg(feature = "web")]
    server.iter().for_each(|server| server.serve(&host));
    let stops = async {
        stop_request().await;
        host.stop();
        loop {
            stop_request().await;
            host.stop_now();
        }
    };
    tokio::select! {
        outcome = async { if args.until_idle { host.run_until_idle().await } else { host.run().await } } => outcome,
        never = stops => never,
    }
}

//! `workrole run`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{
    global::{DEFAULT_FILE, Global, is_set},
    signals::{Signals, shim_is_gone},
    surroundings, until_idle,
};
use crate::{
    Config, Error, Host, Result,
    config::Code,
    paths::{self, FolderFollower, absolute},
    service::{Lifecycle, Service},
    store::Location,
};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Exit once there is nothing left to do here
    #[arg(long)]
    until_idle: bool,
    #[command(flatten)]
    options: Options,
}

// What `service install` takes too.
#[derive(Clone, clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    plugins: PluginArgs,
    /// How many runs there may be at once [env: WORKROLE_CONCURRENCY] [default: 8]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// Swap the code of Python and JavaScript when a source file in this folder changes
    #[arg(long)]
    watch: bool,
    /// Serve the dashboard, the HTTP API, health and metrics, as in 127.0.0.1:8080
    #[cfg(feature = "web")]
    #[arg(long, value_name = "ADDR", env = "WORKROLE_LISTEN")]
    listen: Option<String>,
}

#[derive(Clone, clap::Args)]
pub(super) struct PluginArgs {
    /// Files or modules with works, as in tasks.py, shop.tasks or dist/tasks.js
    #[arg(value_name = "CODE")]
    code: Vec<String>,
    /// How many processes run that code [default: 1]
    #[arg(long, value_name = "N", requires = "code")]
    processes: Option<String>,
    /// Replace a process of that code after this many jobs
    #[arg(long, value_name = "N", requires = "code")]
    max_jobs: Option<String>,
    /// Replace a process of that code once it is larger than this, as in 500MB
    #[arg(long, value_name = "SIZE", requires = "code")]
    max_memory: Option<String>,
    /// A folder of drop-in libraries; repeat it for more [env: WORKROLE_PLUGINS] [default: plugins]
    #[arg(long = "plugins", value_name = "DIR")]
    folders: Vec<PathBuf>,
}

impl PluginArgs {
    /// Applies the arguments, and then moves to the file's folder, where works run.
    pub fn enter(&self, config: Config) -> Result<Config> {
        enter(self.apply(config)?)
    }

    fn apply(&self, config: Config) -> Result<Config> {
        let config = if self.folders.is_empty() { config } else { config.plugins(&self.folders) };
        config.with_code(&self.code, &self.keys())
    }

    /// Those of `[plugin.NAME]` that are given as flags.
    fn keys(&self) -> Vec<(&'static str, String)> {
        let keys = [("processes", &self.processes), ("max_jobs", &self.max_jobs), ("max_memory", &self.max_memory)];
        keys.into_iter().filter_map(|(key, value)| Some((key, value.clone()?))).collect()
    }
}

impl Options {
    pub fn apply(&self, mut config: Config) -> Result<Config> {
        if let Some(slots) = self.concurrency {
            config = config.concurrency(slots);
        }
        config = self.plugins.apply(config)?;
        Ok(if self.watch { config.watching_sources() } else { config })
    }

    pub fn pass_on(&self, service: &mut Service) -> Result<()> {
        for folder in &self.plugins.folders {
            service.path_flag("--plugins", folder)?;
        }
        if let Some(slots) = self.concurrency {
            service.flag("--concurrency", &slots.to_string())?;
        }
        #[cfg(feature = "web")]
        if let Some(address) = self.listen() {
            crate::Server::resolve(address)?;
            service.flag("--listen", address)?;
        }
        for (key, value) in self.plugins.keys() {
            service.flag(&format!("--{}", key.replace('_', "-")), &value)?;
        }
        for code in Code::sort(&self.plugins.code, Path::new("")).map_err(Error::invalid)? {
            for word in &code.words {
                service.argument(word)?;
            }
        }
        if self.watch {
            service.argument("--watch")?;
        }
        Ok(())
    }

    #[cfg(feature = "web")]
    fn listen(&self) -> Option<&str> {
        self.listen.as_deref().filter(|address| !address.is_empty())
    }
}

fn enter(config: Config) -> Result<Config> {
    let refusal = |error| Error::config(format!("cannot work in {}: {error}", config.folder.display()));
    paths::enter(&config.folder).map_err(refusal)?;
    Ok(config)
}

/// What a program would miss of the host's store: it sees no flag, and from its folder a relative path leads elsewhere.
fn store_variables(global: &Global, config: &Config) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    if let Some(file) = global.file().filter(|file| !file.ends_with(DEFAULT_FILE) || is_set("WORKROLE_CONFIG")) {
        variables.insert("WORKROLE_CONFIG".into(), file.display().to_string());
    }
    if global.store.is_some() || is_set("WORKROLE_STORE") {
        let store = match &config.store {
            Ok(Location::File(path)) => path.display().to_string(),
            Ok(Location::Postgres { url, .. }) => url.clone(),
            Ok(Location::Memory) | Err(_) => ":memory:".into(),
        };
        variables.insert("WORKROLE_STORE".into(), store);
    }
    if let Some(schema) = &global.schema {
        variables.insert("WORKROLE_SCHEMA".into(), schema.clone());
    }
    variables
}

/// The first signal drains, and a second stops at once.
pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let mut signals = Signals::install()?;
    let lifecycle = Lifecycle::here();
    let stops = async {
        tokio::select! { () = signals.next() => {}, () = shim_is_gone() => {} }
        lifecycle.stop();
        signals.skip_echo().await;
        loop {
            signals.next().await;
            lifecycle.stop_now();
        }
    };
    let outcome = tokio::select! {
        outcome = serve(&args, global, &lifecycle) => outcome,
        never = stops => never,
    };
    lifecycle.end(outcome.as_ref().err());
    outcome
}

/// Builds the host and drives it to its end.
pub(super) async fn serve(args: &Args, global: &Global, lifecycle: &Lifecycle) -> Result<()> {
    // The same file, also if it is gone by the time of a reload, which is then refused.
    let global = Global { config: global.file().map(|file| absolute(&file)), ..global.clone() };
    let options = args.options.clone();
    #[cfg(feature = "web")]
    let followers = if options.listen().is_some() { crate::web::FOLLOWERS } else { 0 };
    #[cfg(not(feature = "web"))]
    let followers = 0;
    let read = move || -> Result<Config> {
        let config = options.apply(global.config()?)?;
        surroundings::allow_descriptors(&config, followers);
        let variables = store_variables(&global, &config);
        Ok(config.with_store_variables(&variables))
    };
    let config = enter(read()?)?;
    crate::memory::give_back();
    let follower = FolderFollower::new(config.folder.clone());
    #[cfg(feature = "web")]
    let server = args.options.listen().map(|address| crate::Server::bind(address, &config.access()?)).transpose()?;
    let Some(host) = lifecycle.start(Host::builder(config).reload_with(read).build()).await? else { return Ok(()) };
    #[cfg(feature = "web")]
    if let Some(server) = &server {
        server.serve(&host)?;
    }
    let mut ended =
        std::pin::pin!(async { if args.until_idle { host.run_until_idle().await } else { host.run().await } });
    tokio::select! {
        outcome = &mut ended => {
            outcome?;
            if args.until_idle { until_idle::finish(&host).await } else { Ok(()) }
        }
        // A service manager then starts it again, in whichever folder is the current one.
        gone = surroundings::follow(follower) => {
            lifecycle.stop();
            ended.await?;
            Err(gone)
        }
    }
}

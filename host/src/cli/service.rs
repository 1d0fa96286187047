//! `workrole service`.

use super::{
    global::{Global, is_set},
    output::{self, Format, say},
    run,
};
use crate::{
    Result,
    service::{self, Service, control},
};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    /// The service's name; give each host on a machine its own
    #[arg(long, global = true, default_value = "workrole", value_parser = service::name)]
    name: String,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Have the host start at boot, with this configuration file and store
    Install(Install),
    /// Stop the service and remove it; the store is kept
    Uninstall,
    /// Start the service, and wait until its one-time works have run
    Start,
    /// Stop the service, and wait until its running work has finished
    Stop,
    /// Show the state of the service
    Status(Format),
    /// What the Windows service manager runs
    #[cfg(windows)]
    #[command(hide = true)]
    Run(windows::Run),
}

#[derive(clap::Args)]
struct Install {
    /// The account to run as [default: root, or LocalSystem on Windows]
    #[arg(long)]
    user: Option<String>,
    /// Only show what would be installed
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    host: run::Options,
}

pub(super) fn run(Args { command, name }: Args, global: &Global) -> Result<()> {
    match command {
        Command::Install(args) => install(&args, &name, global),
        Command::Uninstall => control::uninstall(&name).and_then(|()| say(format!("Removed the service {name}."))),
        Command::Start => control::start(&name).and_then(|()| say(format!("The service {name} is ready."))),
        Command::Stop => control::stop(&name).and_then(|()| say(format!("The service {name} has stopped."))),
        Command::Status(format) => format.print(&control::status(&name)?, |standing| {
            output::fields([
                ("service", standing.name.clone()),
                ("state", standing.state.to_string()),
                ("pid", output::optional(standing.pid)),
                ("detail", standing.detail.clone()),
            ])
        }),
        #[cfg(windows)]
        Command::Run(args) => windows::serve(args, name, global.clone()),
    }
}

fn install(args: &Install, name: &str, global: &Global) -> Result<()> {
    let config = args.host.apply(global.config()?)?;
    let mut service = Service::new(name, args.user.as_deref(), &config)?;
    if let Some(file) = global.file() {
        service.path_flag("--config", &file)?;
    }
    if global.store.is_some() || is_set("WORKROLE_STORE") {
        service.store(&config.store.clone()?)?;
    }
    if (global.schema.is_some() || is_set("WORKROLE_SCHEMA"))
        && let Some(schema) = &config.schema
    {
        service.flag("--schema", schema)?;
    }
    args.host.pass_on(&mut service)?;
    warn_of_variables();
    config.check()?;
    if args.print {
        return output::print(&control::print(&service)?);
    }
    control::install(&service)?;
    let flag = if name == "workrole" { String::new() } else { format!(" --name {name}") };
    say(format!("Installed the service {name}. It starts at boot, or now with `workrole service start{flag}`."))
}

/// A service inherits nothing from this shell, which is easily forgotten.
fn warn_of_variables() {
    let passed_on =
        ["WORKROLE_CONFIG", "WORKROLE_STORE", "WORKROLE_SCHEMA", "WORKROLE_LISTEN", "WORKROLE_SERVICE_PASSWORD"];
    for variable in std::env::vars_os().filter_map(|(variable, _)| variable.into_string().ok()) {
        if variable.starts_with("WORKROLE_") && is_set(&variable) && !passed_on.contains(&variable.as_str()) {
            tracing::warn!("{variable} is set here, but the service will not see it");
        }
    }
}

impl Args {
    /// Whether this process is the service itself.
    pub fn is_service(&self) -> bool {
        match self.command {
            #[cfg(windows)]
            Command::Run(_) => true,
            _ => false,
        }
    }
}

#[cfg(windows)]
mod windows {
    use std::path::PathBuf;

    use tracing_subscriber::fmt::writer::BoxMakeWriter;

    use crate::{
        Error, Result,
        cli::{global::Global, log, run, runtime},
        service::windows,
    };

    #[derive(clap::Args)]
    pub(super) struct Run {
        /// A service starts in system32.
        #[arg(long)]
        folder: PathBuf,
        #[command(flatten)]
        host: run::Args,
    }

    pub(super) fn serve(Run { folder, host }: Run, name: String, global: Global) -> Result<()> {
        let log_args = global.log.clone();
        let refusal = windows::serve(&name.clone(), move |lifecycle| {
            std::env::set_current_dir(&folder)
                .map_err(|error| Error::config(format!("cannot work in {}: {error}", folder.display())))?;
            log::start_on(BoxMakeWriter::new(windows::log(&name, &folder)?), &global.log, true, false);
            let runtime = runtime(true)?;
            let outcome = runtime.block_on(run::serve(&host, &global, lifecycle));
            runtime.shutdown_background();
            // Now, since the process may not outlive its last report.
            outcome.inspect_err(|error| tracing::error!("{error}"))
        });
        // Someone typed this command, so there is a stderr after all.
        log::start(&log_args, false);
        Err(refusal)
    }
}

//! The `workrole` command line.
//!
//! An application that links builtins of its own gets every command from one call:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     workrole::cli::main()
//! }
//! ```

mod audit;
mod batch;
mod call;
mod enqueue;
mod follow;
mod global;
#[cfg(feature = "web")]
mod health;
#[cfg(target_os = "linux")]
mod init;
mod input;
mod inspect;
mod jobs;
mod limit;
mod log;
mod new;
mod output;
mod pause;
#[cfg(feature = "web")]
mod pipe;
mod reload;
mod run;
mod schedule;
mod service;
mod signals;
mod status;
mod stderr;
mod store;
mod surroundings;
mod until_idle;
mod warnings;
mod workflow;
mod workflow_check;

use std::{io::Write, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{Error, JobId, Result, store::OldStore};
use global::Global;
use output::{Format, say};

/// A background worker host: it runs set-up tasks once, then always the most urgent work that is ready.
#[derive(Parser)]
#[command(name = "workrole", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Run the host
    Run(run::Args),
    /// Have every live host read its configuration again
    Reload(reload::Args),
    /// Ask a host that listens whether it is well
    #[cfg(feature = "web")]
    Health(health::Args),
    /// List the works found, in running order, and the files refused
    Plugins(inspect::Args),
    /// Check the configuration, the plugins and the store; run no work
    Check(inspect::Args),
    /// Add jobs to a queue, and print their ids
    Enqueue(enqueue::Args),
    /// Send requests to a queue, and print their results in order
    Call(call::Args),
    /// Print the result of a request sent with `call --detach`
    Collect(call::Collect),
    /// Show queues, works and hosts
    Status(Format),
    /// List, show, retry, cancel and delete jobs
    #[command(subcommand)]
    Jobs(jobs::Command),
    /// Say why a job is not running
    Why {
        /// The job's id
        id: JobId,
    },
    /// Stop every host from starting a work, or any work
    Pause {
        /// The work [default: everything]
        work: Option<String>,
        /// Only this group of its jobs
        #[arg(long, requires = "work", allow_negative_numbers = true)]
        group: Option<String>,
        /// Print JSON: whether the group's pause has changed
        #[arg(long, requires = "group")]
        json: bool,
    },
    /// Lift a pause or a hold
    Resume {
        /// The work [default: the pause of everything]
        work: Option<String>,
        /// The pause of this group of its jobs
        #[arg(long, requires = "work", allow_negative_numbers = true)]
        group: Option<String>,
        /// Print JSON: whether the group's pause has changed
        #[arg(long, requires = "group")]
        json: bool,
    },
    /// Limit a work, or a group of its jobs, on all hosts; with no limit given, list those that are set
    Limit(limit::Args),
    /// Show a queue's largest groups, and those that are held
    Groups(limit::Groups),
    /// Show who has changed what, the newest first
    Audit(audit::Args),
    /// Close, cancel and inspect batches
    #[command(subcommand)]
    Batch(batch::Command),
    /// Set, list and remove schedules
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// Start, signal and inspect workflow instances
    #[command(subcommand)]
    Workflow(workflow::Command),
    /// Upgrade the store, or move to another
    #[command(subcommand)]
    Store(store::Command),
    /// Install and control the host as a systemd or Windows service
    Service(service::Args),
    /// Create a plugin's project, with a work and a test, in a new folder
    New(new::Args),
    /// Serve a client in another language over stdin and stdout; its package starts this
    #[cfg(feature = "web")]
    #[command(hide = true)]
    Pipe(pipe::Args),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Runs the command in the process's arguments. The code is 0 for success, 1 for a failure, and 2 for bad usage or
/// configuration.
///
/// Call it from `main`, outside any async runtime, and return its code: it takes over logging, panic messages and
/// signals, and may change the current directory.
pub fn main() -> ExitCode {
    let Cli { command, mut global } = match Cli::try_parse_from(input::words()) {
        Ok(cli) => cli,
        Err(usage) => {
            _ = usage.print();
            return ExitCode::from(if usage.use_stderr() { 2 } else { 0 });
        }
    };
    #[cfg(target_os = "linux")]
    if command.is_host() && std::process::id() == 1 {
        return init::run();
    }
    if command.serves_a_package() {
        global.log.default_to_warnings();
    }
    // A Windows service has no stderr, and sets up a log of its own.
    if !matches!(&command, Command::Service(args) if args.is_service()) {
        log::start(&global.log, command.is_host());
    }
    let code = match execute(command, &global) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fatal(&error, &global.log),
    };
    stderr::flush();
    code
}

fn execute(command: Command, global: &Global) -> Result<()> {
    let runtime = runtime(command.is_host())?;
    let outcome = runtime.block_on(command.run(global));
    // Its tasks hold the store open, and its threads may be stuck for good.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    outcome
}

fn fatal(error: &Error, log: &log::Args) -> ExitCode {
    if log.is_for_a_person() {
        let (first, rest) = output::first_and_rest(&error.to_string());
        tracing::error!("{first}");
        stderr::flush();
        _ = std::io::stderr().write_all(rest.as_bytes());
    } else {
        tracing::error!("{error}");
    }
    ExitCode::from(error.exit_code())
}

/// On one thread, tasks start in the order that they were spawned, which keeps `call`'s requests in order.
fn runtime(for_host: bool) -> Result<tokio::runtime::Runtime> {
    use tokio::runtime::Builder;
    let mut builder = if for_host { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let runtime = builder.worker_threads(2).enable_all().build();
    runtime.map_err(|error| Error::failed(format!("cannot start the async runtime: {error}")))
}

impl Command {
    /// Whether it runs for long, and so has threads to spare and times in its log.
    fn is_host(&self) -> bool {
        matches!(self, Self::Run(_))
    }

    /// Its stderr is then that of an application.
    fn serves_a_package(&self) -> bool {
        match self {
            #[cfg(feature = "web")]
            Self::Pipe(_) => true,
            _ => false,
        }
    }

    /// An upgrade locks the earlier release out, which nobody expects of a command that only reads.
    fn old_store(&self) -> OldStore {
        let only_reads = match self {
            Self::Status(_) | Self::Why { .. } | Self::Groups(_) | Self::Audit(_) => true,
            Self::Limit(args) => args.only_lists(),
            Self::Jobs(command) => command.only_reads(),
            Self::Batch(command) => command.only_reads(),
            Self::Schedule(command) => matches!(command, schedule::Command::List { .. }),
            Self::Workflow(command) => command.only_reads(),
            _ => false,
        };
        if only_reads { OldStore::Refuse } else { OldStore::Upgrade }
    }

    async fn run(self, global: &Global) -> Result<()> {
        let old = self.old_store();
        match self {
            Self::Run(args) => run::run(args, global).await,
            Self::Reload(args) => reload::run(args, global).await,
            #[cfg(feature = "web")]
            Self::Health(args) => health::run(&args).await,
            Self::Groups(args) => limit::groups(args, &global.client(old).await?).await,
            Self::Audit(args) => audit::run(args, &global.client(old).await?).await,
            Self::Plugins(args) => inspect::plugins(args, global.config()?).await,
            Self::Check(args) => inspect::check(args, global.config()?).await,
            Self::Enqueue(args) => enqueue::run(args, &global.config()?.lasting()?).await,
            Self::Call(args) => call::run(args, &global.config()?.lasting()?).await,
            Self::Collect(args) => call::collect(args, &global.client(old).await?).await,
            Self::Status(format) => status::show(format, &global.client(old).await?).await,
            Self::Jobs(command) => command.run(&global.client(old).await?).await,
            Self::Why { id } => say(global.client(old).await?.why(id).await?),
            Self::Pause { work, group, json } => {
                pause::pause(work.as_deref(), group.as_deref(), Format { json }, &global.writer(old).await?).await
            }
            Self::Resume { work, group, json } => {
                pause::resume(work.as_deref(), group.as_deref(), Format { json }, &global.writer(old).await?).await
            }
            Self::Limit(args) => limit::run(args, &global.writer(old).await?).await,
            Self::Batch(command) => command.run(&global.writer(old).await?).await,
            Self::Schedule(command) => command.run(&global.writer(old).await?).await,
            Self::Workflow(workflow::Command::Check(args)) => workflow_check::run(args, global.config()?).await,
            Self::Workflow(command) => command.run(&global.writer(old).await?).await,
            Self::Store(command) => command.run(global.config()?).await,
            Self::Service(args) => service::run(args, global),
            Self::New(args) => new::run(&args),
            #[cfg(feature = "web")]
            Self::Pipe(args) => pipe::run(args, global).await,
            Self::Completions { shell } => {
                // The generator panics on a closed pipe, so it gets a buffer.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "workrole", &mut script);
                output::print(&String::from_utf8_lossy(&script))
            }
        }
    }
}

#[cfg(test)]
#[test]
fn the_arguments_are_consistent() {
    Cli::command().debug_assert();
}

//! The loop and the queues, through the real binary.

#![cfg(unix)]

mod builtins;
mod leases;
mod logs;
mod memory;
mod queues;
mod samples;
mod scheduling;
mod stopping;
mod unavailable;
mod values;

use workrole_tests::*;

fn with_builtins(config: &str) -> Project {
    Project::new(config)
}

/// Waits until this many hosts are past their one-time works.
#[track_caller]
fn wait_running(project: &Project, hosts: usize) {
    let running =
        |status: Value| status["hosts"].as_array().unwrap().iter().filter(|h| h["state"] == "running").count();
    eventually(|| running(project.status()) == hosts);
}

/// A job's error, or nothing.
fn error(job: &Value) -> &str {
    job["error"].as_str().unwrap_or_default()
}

/// Runs a future of the library's, for what the command line cannot do.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn advance_clock(project: &Project, seconds: u64) {
    block_on(async {
        let client = workrole::Client::from_config(&project.config()).await.unwrap();
        client.advance_clock(std::time::Duration::from_secs(seconds)).await.unwrap();
    });
}

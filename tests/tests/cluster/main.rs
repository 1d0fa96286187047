//! Several hosts on one store. `postgres` is about that one alone; the rest runs on the store under test.

#![cfg(unix)]

mod formats;
mod hosts;
mod postgres;
mod schemas;

use workrole_tests::*;

/// Starts a host with a name and a configuration of its own, and waits until it is listed as live.
fn start_named(project: &Project, name: &str, config: &str) -> Process {
    start_altered(project, name, config, |_| {})
}

fn start_altered(project: &Project, name: &str, config: &str, alter: impl Fn(&mut std::process::Command)) -> Process {
    let file = format!("{name}.toml");
    project.write(&file, format!("store = {}\nname = '{name}'\n{config}", json!(project.store())));
    let mut command = project.command(&["run", "--config", &file]);
    alter(&mut command);
    let process = project.spawn(&mut command);
    eventually(|| host(project, name)["pid"] == process.pid());
    process
}

/// What `status` says of a host, or null.
fn host(project: &Project, name: &str) -> Value {
    let status = project.status();
    status["hosts"].as_array().unwrap().iter().find(|host| host["name"] == name).cloned().unwrap_or_default()
}

/// Waits until the host has renewed its lease this many more times, which is time enough for it to act on anything.
fn wait_beats(project: &Project, name: &str, beats: usize) {
    for _ in 0..beats {
        let last = host(project, name)["heartbeat"].clone();
        eventually(|| host(project, name)["heartbeat"] != last);
    }
}

fn millis(time: &Value) -> i64 {
    let time = time.as_str().unwrap();
    workrole_tests::postgres::succeed(command("date").args(["-d", time, "+%s%3N"])).parse().unwrap()
}

//! The sources as drop-ins, against real servers. `scripts/test-sources` builds and installs what these need.

#![cfg(unix)]

mod amqp;
mod azure;
mod broker;
mod every;
mod sqs;

use std::{ops::Range, process::Command};

use workrole_tests::*;

use broker::{Broker, Queue};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// A project whose work `source` feeds the queue `do`. Nothing serves that, unless the test adds `misbehave`.
struct Setup {
    project: Project,
    /// Its `uses`, its `settings` and the `variables` that it needs.
    source: Value,
}

impl Setup {
    fn new(queue: &Queue, settings: Value) -> Self {
        Self::on(Project::sqlite(""), queue.source(None), settings)
    }

    fn on(project: Project, source: Value, settings: Value) -> Self {
        let library = format!("workrole-{}", source["uses"].as_str().unwrap());
        let mut setup = Self { project: project.with_plugin(&library), source };
        setup.source["settings"]["queue"] = "do".into();
        setup.set(settings);
        setup
    }

    /// Changes settings. A null takes one away.
    fn set(&mut self, changes: Value) {
        let settings = self.source["settings"].as_object_mut().unwrap();
        settings.extend(changes.as_object().unwrap().clone());
        settings.retain(|_, value| !value.is_null());
        let lines: String = settings.iter().map(|(name, value)| format!("{name} = {value}\n")).collect();
        let uses = &self.source["uses"];
        self.project.configure(&format!("[work.source]\nuses = {uses}\n[work.source.settings]\n{lines}"));
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.project.command(args);
        keep_from_the_cloud(&mut command);
        command.env("HOME", self.project.folder());
        for (name, value) in self.source["variables"].as_object().unwrap() {
            command.env(name, value.as_str().unwrap());
        }
        command
    }

    fn start(&self) -> Process {
        self.project.spawn(&mut self.command(&["run"]))
    }

    fn drain(&self) {
        self.project.finish(&mut self.command(&["run", "--until-idle"]), "").ok();
    }

    fn jobs(&self) -> Vec<Value> {
        self.project.jobs("do")
    }

    /// Waits for at least so many jobs, and gives all.
    #[track_caller]
    fn wait_jobs(&self, count: usize) -> Vec<Value> {
        eventually_some(|| Some(self.jobs()).filter(|jobs| jobs.len() >= count))
    }

    /// Why the source is backed off.
    fn error(&self) -> Option<String> {
        let status = self.project.status();
        let source = status["works"].as_array().unwrap().iter().find(|work| work["name"] == "source")?;
        source["error"].as_str().map(String::from)
    }

    /// Runs a host until its source is backed off, and checks the reason, and that nothing shows the secret.
    #[track_caller]
    fn is_refused(&self, reason: &str, secret: &str) {
        let host = self.project.spawn(&mut self.command(&["run", "--log-level", "trace"]));
        let error = eventually_some(|| self.error());
        assert!(error.contains(reason), "{error}");
        for shown in [self.project.status().to_string(), host.log()] {
            assert!(!shown.contains(secret), "{shown}");
        }
        assert_eq!(host.stop(), Some(0));
    }

    /// What `check` says of the settings.
    #[track_caller]
    fn mistake(&self) -> String {
        let output = self.project.finish(&mut self.command(&["check"]), "");
        assert_ne!(output.code, Some(0), "{output:?}");
        output.stdout + &output.stderr
    }
}

/// The command finds none of the developer's accounts, and asks no metadata service.
fn keep_from_the_cloud(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("AWS_") || upper.starts_with("AZURE_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential");
}

fn bodies<const N: usize>(texts: [&str; N]) -> Value {
    texts.map(|text| json!({ "body": text })).into()
}

/// Messages that are scripts for `misbehave`.
fn numbered(numbers: Range<u64>) -> Value {
    numbers.map(|n| json!({ "body": json!({ "echo": n }).to_string() })).collect()
}

/// The numbers of those messages' jobs, sorted.
fn numbers(jobs: &[Value]) -> Vec<u64> {
    let mut numbers = Vec::from_iter(jobs.iter().map(|job| job["payload"]["echo"].as_u64().unwrap()));
    numbers.sort_unstable();
    numbers
}

/// The job of the message with this id.
#[track_caller]
fn job_of<'a>(jobs: &'a [Value], id: &Value) -> &'a Value {
    let is_it =
        |job: &&Value| job["key"].as_str().is_some_and(|key| Some(key.trim_start_matches("source/")) == id.as_str());
    jobs.iter().find(is_it).unwrap_or_else(|| panic!("no job has the key {id}: {jobs:#?}"))
}

#[track_caller]
fn assert_dead(job: &Value, reason: &str) {
    assert!(job["state"] == "dead" && job["error"].as_str().unwrap().contains(reason), "{}", job["error"]);
}

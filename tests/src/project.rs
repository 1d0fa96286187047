//! A user's folder: `workrole.toml`, `plugins` and a store.

use std::{
    fs,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::atomic::{AtomicU32, Ordering::SeqCst},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Output, Process, eventually_some, output::tail, process::read, store::Store};

/// A temporary folder to run commands in. If the test fails, the logs of its background processes are printed.
pub struct Project {
    store: Store,
    folder: TempDir,
    logs: TempDir,
    processes: AtomicU32,
    program: Option<PathBuf>,
}

/// One `mark` step of the `misbehave` plugin.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Mark {
    pub label: String,
    pub work: String,
    pub job: Option<i64>,
    pub attempt: u32,
    pub pid: u32,
    /// Milliseconds since 1970.
    pub at: u64,
}

impl Project {
    /// A project with this `workrole.toml`, an empty `plugins` folder, and a fresh store of the kind under test.
    pub fn new(config: &str) -> Self {
        Self::with_store(config, Store::fresh)
    }

    /// Like [`new`](Self::new), with the `misbehave` drop-in.
    pub fn misbehaving(config: &str) -> Self {
        Self::new(config).with_plugin("misbehave")
    }

    /// Like [`new`](Self::new), for a test that is about SQLite. The store is `workrole.db`.
    pub fn sqlite(config: &str) -> Self {
        Self::with_store(config, Store::sqlite)
    }

    /// Like [`new`](Self::new), on a store that the test has set up.
    pub fn on(store: &str, config: &str) -> Self {
        Self::with_store(config, |_| Store { location: store.into() })
    }

    pub(crate) fn with_store(config: &str, store: impl FnOnce(&Path) -> Store) -> Self {
        let [folder, logs] = ["workrole-test-", "workrole-logs-"].map(|name| TempDir::with_prefix(name).unwrap());
        fs::create_dir(folder.path().join("plugins")).unwrap();
        let project = Self { store: store(folder.path()), folder, logs, processes: AtomicU32::new(0), program: None };
        project.configure(config);
        project
    }

    /// Copies a built library into `plugins`, by its crate's name.
    #[must_use]
    pub fn with_plugin(self, name: &str) -> Self {
        fs::copy(crate::library(name), self.plugin_path(name)).unwrap();
        self
    }

    /// Runs another build in place of `workrole`.
    #[must_use]
    pub fn with_program(mut self, program: PathBuf) -> Self {
        self.program = Some(program);
        self
    }

    /// Where a library of this name stands in `plugins`.
    pub fn plugin_path(&self, name: &str) -> PathBuf {
        self.path("plugins").join(crate::library_file(name))
    }

    /// Replaces `workrole.toml`. Unless the text names a store, a first line names the project's.
    pub fn configure(&self, config: &str) {
        let has_store = config.lines().any(|line| line.trim_start().starts_with("store ="));
        let store = if has_store { String::new() } else { format!("store = {}\n", Value::from(self.store())) };
        self.write("workrole.toml", store + config);
    }

    /// The store's path or URL.
    pub fn store(&self) -> &str {
        &self.store.location
    }

    /// The configuration, for an embedded `Host` or a `Client`.
    pub fn config(&self) -> workrole::Config {
        workrole::Config::load(self.path("workrole.toml")).unwrap()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// A file's text, which is empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        read(&self.path(name))
    }

    /// `workrole` with these arguments, in the project's folder, for [`spawn`](Self::spawn) or [`finish`](Self::finish).
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = crate::command(self.program.clone().unwrap_or_else(|| crate::program("workrole")));
        command.args(args).current_dir(self.folder());
        command
    }

    /// Starts any command in the background.
    pub fn spawn(&self, command: &mut Command) -> Process {
        self.spawn_with(command, Stdio::null())
    }

    fn spawn_with(&self, command: &mut Command, stdin: Stdio) -> Process {
        Process::spawn(command, stdin, &self.logs.path().join(format!("{:05}", self.processes.fetch_add(1, SeqCst))))
    }

    /// Runs any command to its end, with `stdin` as its input.
    #[track_caller]
    pub fn finish(&self, command: &mut Command, stdin: impl AsRef<[u8]>) -> Output {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(stdin.as_ref()).and_then(|()| file.rewind()).unwrap();
        let mut process = self.spawn_with(command, file.into());
        let output = process.wait();
        process.forget_output();
        output
    }

    /// Runs `workrole` to its end.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.finish(&mut self.command(args), "")
    }

    /// Runs `workrole` with `--json`, asserts success, and returns what it printed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.run(&[args, &["--json"]].concat()).ok().json()
    }

    /// Starts `workrole run` in the background. It does not wait for the host to be ready.
    pub fn start(&self) -> Process {
        self.start_with(&[])
    }

    /// Like [`start`](Self::start), with more arguments.
    pub fn start_with(&self, args: &[&str]) -> Process {
        self.spawn(self.command(&["run"]).args(args))
    }

    /// Runs `workrole run --until-idle`, and asserts success.
    #[track_caller]
    pub fn drain(&self) -> Output {
        let mut host = self.start_with(&["--until-idle"]);
        host.wait().ok()
    }

    #[track_caller]
    pub fn enqueue(&self, queue: &str, payload: Value) -> i64 {
        self.enqueue_with(queue, payload, &[])
    }

    /// Enqueues with flags, such as `["--delay", "1s"]`.
    #[track_caller]
    pub fn enqueue_with(&self, queue: &str, payload: Value, flags: &[&str]) -> i64 {
        self.run(&[&["enqueue", queue, &payload.to_string()], flags].concat()).ok().json().as_i64().unwrap()
    }

    /// Enqueues many jobs in one commit.
    #[track_caller]
    pub fn enqueue_all(&self, queue: &str, payloads: impl IntoIterator<Item = Value>) -> Vec<i64> {
        let lines: String = payloads.into_iter().map(|payload| format!("{payload}\n")).collect();
        let output = self.finish(&mut self.command(&["enqueue", queue, "--file", "-"]), lines).ok();
        output.json_lines().iter().map(|id| id.as_i64().unwrap()).collect()
    }

    /// `jobs show`.
    #[track_caller]
    pub fn job(&self, id: i64) -> Value {
        self.json(&["jobs", "show", &id.to_string()])
    }

    /// Every job of a queue, by id.
    #[track_caller]
    pub fn jobs(&self, queue: &str) -> Vec<Value> {
        let mut jobs = self.json(&["jobs", "list", "--queue", queue, "--limit", "1000"]).as_array().unwrap().clone();
        jobs.sort_by_key(|job| job["id"].as_i64());
        jobs
    }

    /// Waits until a job is in this state, and returns it.
    #[track_caller]
    pub fn wait_state(&self, id: i64, state: &str) -> Value {
        eventually_some(|| Some(self.job(id)).filter(|job| job["state"] == state))
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.json(&["status"])
    }

    /// How many of a queue's jobs `status` counts in this state.
    #[track_caller]
    pub fn count(&self, queue: &str, state: &str) -> u64 {
        let status = self.status();
        let found = status["queues"].as_array().unwrap().iter().find(|found| found["name"] == queue);
        found.map_or(0, |found| found[state].as_u64().unwrap())
    }

    /// Every mark that `misbehave` has made, in order.
    pub fn all_marks(&self) -> Vec<Mark> {
        let text = self.read("marks");
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The label of every mark, in order.
    pub fn labels(&self) -> Vec<String> {
        self.all_marks().into_iter().map(|mark| mark.label).collect()
    }

    /// The marks with this label.
    pub fn marks(&self, label: &str) -> Vec<Mark> {
        self.all_marks().into_iter().filter(|mark| mark.label == label).collect()
    }

    /// Waits for at least `count` marks with this label, and returns all of them.
    #[track_caller]
    pub fn wait_marks(&self, label: &str, count: usize) -> Vec<Mark> {
        eventually_some(|| Some(self.marks(label)).filter(|marks| marks.len() >= count))
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let mut files: Vec<_> = fs::read_dir(&self.logs).into_iter().flatten().flatten().map(|f| f.path()).collect();
        files.sort();
        for file in files.iter().chain([&self.path("marks")]) {
            let text = read(file);
            if !text.is_empty() {
                eprintln!("--- {}\n{}", file.file_name().unwrap_or_default().display(), tail(&text));
            }
        }
    }
}

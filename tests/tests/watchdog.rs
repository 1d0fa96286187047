//! A host never looks alive while it is dead: a failed engine, a wedged loop, a fatal error, and a store that is away.
#![cfg(target_os = "linux")]

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    process::{Child, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use tokio::{runtime::Runtime, task::JoinHandle};
use workrole::{
    Host, HostState,
    scheduler::{Candidate, Scheduler},
};
use workrole_tests::*;

/// Does something at every pick.
struct Hooked<F>(F);

impl<F: FnMut() + Send + 'static> Scheduler for Hooked<F> {
    fn order(&mut self, _works: &mut [Candidate]) {
        self.0();
    }
}

struct Embedded {
    host: Host,
    run: JoinHandle<workrole::Result<()>>,
    runtime: Runtime,
}

impl Embedded {
    /// The host has the queue work `job` and a one-time work that marks `set-up`.
    fn start(project: &Project, config: &str, hook: impl FnMut() + Send + 'static) -> Self {
        let folder = json!(project.folder());
        project.configure(&format!(
            "{config}
             work.job = {{ uses = 'script', settings = {{ folder = {folder} }} }}
             work.set-up = {{ uses = 'once', settings = {{ folder = {folder}, run = {{ mark = 'set-up' }} }} }}"
        ));
        let runtime = Runtime::new().unwrap();
        let host = runtime.block_on(Host::builder(project.config()).scheduler(Hooked(hook)).build()).unwrap();
        let running = host.clone();
        Self { host, run: runtime.spawn(async move { running.run().await }), runtime }
    }

    #[track_caller]
    fn failure(&mut self) -> String {
        eventually(|| self.run.is_finished());
        assert_eq!(self.host.health().state, HostState::Failed);
        self.runtime.block_on(&mut self.run).unwrap().unwrap_err().to_string()
    }
}

fn listed(project: &Project) -> Value {
    project.status()["hosts"][0].clone()
}

#[track_caller]
fn wait_heartbeat(project: &Project) {
    let before = eventually_some(|| Some(listed(project)["heartbeat"].clone()).filter(|beat| !beat.is_null()));
    eventually(|| listed(project)["heartbeat"] != before);
}

#[test]
fn the_heartbeat_beats_idle_and_with_every_slot_blocked() {
    let project = Project::misbehaving("");
    let embedded = Embedded::start(&project, "concurrency = 1\nlease = '3s'", || {});
    for busy in [false, true] {
        if busy {
            project.enqueue("job", json!([{"mark": "start"}, {"block": 600_000}]));
            project.wait_marks("start", 1);
        }
        let before = embedded.host.health().beats;
        wait_heartbeat(&project);
        eventually(|| embedded.host.health().beats > before + 1 && embedded.host.health().alive);
    }
    embedded.host.stop_now();
    eventually(|| embedded.host.health().state == HostState::Stopped);
}

#[test]
fn a_stopped_host_keeps_the_job_of_a_run_that_it_cannot_kill_until_that_returns() {
    let project = Project::misbehaving("");
    let embedded = Embedded::start(&project, "isolation = 'none'", || {});
    let id = project.enqueue("job", json!([{"mark": "start"}, {"block_until": "go"}]));
    project.wait_marks("start", 1);
    embedded.host.stop_now();
    embedded.runtime.block_on(embedded.run).unwrap().unwrap();
    drop(embedded.host);
    wait_heartbeat(&project);
    assert_eq!(project.job(id)["state"], "running");

    project.write("go", "");
    let job = project.wait_state(id, "ready");
    assert_eq!([&job["attempts"], &job["interruptions"]], [0, 0]);
    eventually(|| project.status()["hosts"] == json!([]));
}

#[test]
fn a_failed_engine_is_restarted_three_times_without_rerunning_anything() {
    let (project, panics) = (Project::misbehaving(""), Arc::new(AtomicU32::new(0)));
    let owed = panics.clone();
    let mut embedded = Embedded::start(&project, "", move || {
        assert!(owed.fetch_update(SeqCst, SeqCst, |owed| owed.checked_sub(1)).is_err(), "a faulty scheduler");
    });
    let running = project.enqueue("job", json!([{"mark": "start"}, {"wait_for": "go"}]));
    project.wait_marks("start", 1);
    panics.store(3, SeqCst);
    assert_eq!(project.wait_state(project.enqueue("job", json!(null)), "done")["attempts"], 1);
    assert_eq!(panics.load(SeqCst), 0);
    project.write("go", "");
    project.wait_state(running, "done");
    assert_eq!(project.labels(), ["set-up", "start"]);

    panics.store(1, SeqCst);
    let last = project.enqueue("job", json!(null));
    let failure = embedded.failure();
    assert!(failure.contains("the engine failed 4 times") && failure.contains("a faulty scheduler"), "{failure}");
    assert_eq!(listed(&project)["state"], "failed");
    assert_eq!(project.job(last)["state"], "ready");
}

#[test]
fn a_wedged_loop_stops_the_heartbeat_and_fails_the_host() {
    let (project, gate) = (Project::misbehaving(""), Arc::new(Mutex::new(())));
    let passed = gate.clone();
    let mut embedded = Embedded::start(&project, "watchdog = '4s'\nlease = '1s'", move || drop(passed.lock()));
    project.enqueue("job", json!([{"mark": "start"}, "hang"]));
    let plugin = project.wait_marks("start", 1)[0].pid;
    let shut = gate.lock().unwrap();
    project.enqueue("job", json!(null));
    eventually(|| !embedded.host.health().alive);
    let (beats, heartbeat) = (embedded.host.health().beats, listed(&project)["heartbeat"].clone());
    let failure = embedded.failure();
    assert!(failure.contains("wedged"), "{failure}");
    assert_eq!((embedded.host.health().beats, &listed(&project)["heartbeat"]), (beats, &heartbeat));
    assert_eq!(listed(&project)["state"], "lost");

    // A loop that comes back does not carry on behind the application's back.
    drop(shut);
    eventually(|| listed(&project)["state"] == "failed" && !is_alive(plugin));
    assert!(listed(&project)["warnings"].to_string().contains("wedged"));
}

/// A host whose stderr is a pipe that nobody reads, and that has more to log than fits anywhere.
struct Unheard(Child);

impl Unheard {
    fn start(project: &Project) -> Self {
        project
            .enqueue_all("do", (0..400).map(|_| json!([{"log": "x".repeat(8000)}, {"permanent": "x".repeat(8000)}])));
        Self(project.command(&["run"]).stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn code(&mut self) -> Option<i32> {
        eventually_some(|| self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Unheard {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The log waits two seconds for its reader, which is longer than this watchdog allows.
#[test]
fn a_loop_that_is_wedged_on_stderr_exits_non_zero() {
    assert_eq!(Unheard::start(&Project::misbehaving("watchdog = '1s'")).code(), Some(1));
}

#[test]
fn by_default_a_blocked_stderr_costs_only_log_lines() {
    let project = Project::misbehaving("");
    let mut host = Unheard::start(&project);
    eventually(|| project.count("do", "dead") == 400);
    signal(host.0.id(), libc::SIGTERM);
    assert_eq!(host.code(), Some(0));
    let mut log = String::new();
    host.0.stderr.take().unwrap().read_to_string(&mut log).unwrap();
    assert!(log.len() < 400 * 8000);
}

#[test]
fn a_frozen_host_is_not_taken_for_wedged() {
    let project = Project::misbehaving("watchdog = '2s'\nlease = '3s'");
    let host = project.start();
    wait_heartbeat(&project);
    host.signal(libc::SIGSTOP);
    eventually(|| listed(&project)["state"] == "lost");
    host.signal(libc::SIGCONT);
    project.wait_state(project.enqueue("echo", json!(1)), "done");
    assert_eq!(host.stop(), Some(0));
}

#[test]
fn a_fatal_error_drains_the_host_and_exits_non_zero_with_the_reason() {
    let project = Project::misbehaving("");
    let neighbour = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}]));
    let mut host = project.start();
    project.wait_marks("start", 1);
    let fatal = project.enqueue("do", json!({"fatal": "the licence has run out"}));
    eventually(|| listed(&project)["state"] == "draining");
    project.write("go", "");
    host.wait().exits(1).says("reported a fatal error: the licence has run out");
    assert_eq!(project.job(neighbour)["state"], "done");
    assert_eq!(project.job(fatal)["state"], "scheduled");
    assert_eq!(listed(&project)["state"], "failed");
    assert!(project.run(&["status"]).ok().stdout.contains("the licence has run out"));
}

fn lock(project: &Project) -> rusqlite::Connection {
    let connection = rusqlite::Connection::open(project.store()).unwrap();
    connection.busy_timeout(PATIENCE).unwrap();
    connection.execute_batch("BEGIN IMMEDIATE").unwrap();
    connection
}

/// Ends jobs in each way during an outage, which lasts until what `begin` gives is dropped.
fn outcomes_are_held<T>(project: &Project, cause: &str, begin: impl FnOnce() -> T) {
    let ends = [json!({"echo": 7}), json!({"follow_up": ["next", 1]}), json!({"permanent": "no"})];
    let ids =
        project.enqueue_all("do", ends.map(|end| json!([{"mark": "start"}, {"wait_for": "go"}, {"mark": "end"}, end])));
    let host = project.start();
    project.wait_marks("start", 3);
    let outage = begin();
    host.wait_log("degraded");
    project.write("go", "");
    project.wait_marks("end", 3);
    eventually(|| {
        let status = project.run(&["status"]).ok().stdout;
        assert!(!status.contains("degraded") || !status.contains("No host is running"), "{status}");
        status.contains("degraded") && status.contains(cause)
    });
    assert!(listed(project)["warnings"].to_string().contains(cause) && host.log().contains(cause));
    assert_eq!(project.count("do", "running"), 3);

    drop(outage);
    assert_eq!(project.wait_state(ids[0], "done")["result"], 7);
    project.wait_state(ids[1], "done");
    assert_eq!(project.wait_state(ids[2], "dead")["attempts"], 1);
    assert_eq!((project.count("next", "ready"), project.marks("start").len()), (1, 3));
    host.wait_log("the store is back");
    eventually(|| listed(project)["state"] == "running" && listed(project)["warnings"] == json!([]));
    project.wait_state(project.enqueue("echo", json!(1)), "done");
    assert_eq!(host.stop(), Some(0));
}

fn the_host_gives_up<T>(project: &Project, cause: &str, begin: impl FnOnce() -> T) {
    let id = project.enqueue("do", json!([{"mark": "long"}, {"wait_for": "later"}]));
    let mut host = project.spawn(project.command(&["run"]).env("WORKROLE_STORE_OUTAGE", "1s"));
    let plugin = project.wait_marks("long", 1)[0].pid;
    let outage = begin();
    host.wait().exits(1).says("longer than store_outage (1s)").says(cause);
    assert!(!is_alive(plugin));
    drop(outage);
    project.write("later", "");
    let _next = project.start();
    assert_eq!(project.wait_state(id, "done")["attempts"], 1);
}

#[test]
fn a_locked_store_is_shown_as_degraded_and_outcomes_are_written_afterwards() {
    let project = Project::sqlite("lease = '2s'").with_plugin("misbehave");
    outcomes_are_held(&project, "locked", || lock(&project));
}

#[test]
fn a_store_that_stays_locked_ends_the_host() {
    let project = Project::sqlite("lease = '2s'").with_plugin("misbehave");
    the_host_gives_up(&project, "locked", || lock(&project));
}

#[test]
fn a_timeout_spent_waiting_for_the_store_uses_no_attempt() {
    let project = Project::sqlite("work.do = { timeout = '5s', attempts = 1 }").with_plugin("misbehave");
    let id = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}, {"write": ["key", 1]}]));
    let host = project.start();
    project.wait_marks("start", 1);
    let outage = lock(&project);
    project.write("go", "");
    host.wait_log("interrupted");
    drop(outage);
    assert_eq!(project.wait_state(id, "done")["attempts"], 1);
}

/// Takes all of a disk's free space until it is dropped.
struct Ballast(PathBuf);

impl Ballast {
    fn fill(disk: &Path) -> Self {
        let path = disk.join("ballast");
        assert_eq!(fs::write(&path, vec![1; 16 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
        Self(path)
    }
}

impl Drop for Ballast {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// It runs itself again in a user and mount namespace, where it needs no privilege to have a small disk.
#[test]
fn a_full_disk_is_an_outage() {
    let Some(disk) = std::env::var_os("SMALL_DISK").map(PathBuf::from) else {
        let disk = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o size=8m tmpfs "$SMALL_DISK" && exec "$0" --exact a_full_disk_is_an_outage"#;
        let mut inside = command("unshare");
        inside.args(["-Urm", "sh", "-c", script]).arg(std::env::current_exe().unwrap()).env("SMALL_DISK", disk.path());
        let output = inside.output().expect("this test needs `unshare`, from util-linux");
        let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        return assert!(output.status.success() && said.contains("1 passed"), "{said}");
    };
    let project = |store| Project::on(disk.join(store).to_str().unwrap(), "lease = '2s'").with_plugin("misbehave");
    outcomes_are_held(&project("waits.db"), "disk is full", || Ballast::fill(&disk));
    the_host_gives_up(&project("exits.db"), "disk is full", || Ballast::fill(&disk));
}

#[test]
fn a_host_whose_store_is_deleted_does_not_linger() {
    let project = Project::sqlite("store_outage = '1s'");
    let mut host = project.start();
    wait_heartbeat(&project);
    fs::remove_file(project.store()).unwrap();
    host.wait().exits(1).says("was deleted or replaced");
}

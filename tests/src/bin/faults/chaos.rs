//! The hosts, and all that goes wrong with them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use tokio::{runtime::Handle, task::JoinHandle};
use workrole::{Client, HostState, Status};
use workrole_tests::{
    Process, Project, Relay, command, library,
    postgres::{Postgres, sql, succeed},
    workspace,
};

const PYTHON: &str = include_str!("../../../fixtures/ledger/ledger.py");
/// Texts in the commits of outcomes, of the producers' enqueues, and of steps in a transaction of their own.
const MARKERS: [&str; 5] = ["stamp-", "tally-", "receipt", "flaky", "payments"];
/// The run fails if no job ends for this long.
const STUCK: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Freeze,
    Swap,
    Reload,
    Crash,
    Cut,
    LostCommit,
    Distance,
}

/// What was seen along the way.
#[derive(Default)]
pub struct Observations {
    /// The most claims on the queue `limited` at once.
    pub most_limited: u64,
    /// The process and the last heartbeat of each host that lost its lease.
    pub lost: BTreeSet<(u32, SystemTime)>,
    pub refusals: usize,
    pub reloads: Vec<workrole::Reload>,
    pub lost_commits: usize,
    /// The lines that the timed works left.
    pub runs: String,
    /// On PostgreSQL, the stamps that steps have committed for each number.
    pub payments: Option<BTreeMap<u64, Vec<u64>>>,
}

struct Host {
    process: Process,
    thaw_at: Option<Instant>,
}

/// The hosts reach the server through the relay.
struct Database {
    server: Postgres,
    relay: Relay,
}

pub struct Cluster {
    hosts: Vec<Host>,
    pub client: Client,
    pub project: Project,
    database: Option<Database>,
    /// The table of the Python plugin, but for its processes.
    python: String,
    runtime: Handle,
    rng: fastrand::Rng,
    /// Dealt like cards, so that even a short run has every kind.
    deck: Vec<Fault>,
    pub faults: BTreeMap<Fault, u64>,
    distance_ends_at: Option<Instant>,
    reloads: Vec<JoinHandle<workrole::Result<Vec<workrole::Reload>>>>,
    pub seen: Observations,
}

/// Each reload changes the slots, and the number of Python's processes.
fn config(python: &str, reloads: u64) -> String {
    let (slots, processes) = (16 + reloads % 2 * 8, 1 + reloads % 2);
    format!("lease = '1s'\nconcurrency = {slots}\n{python}\nprocesses = {processes}")
}

/// With a `database`, its steps write there in their own transactions.
fn python_plugin(database: Option<String>) -> String {
    let python = if database.is_some() { python_with_psycopg() } else { "python3".into() };
    let (package, database) = (workspace().join("plugin-api/python"), database.unwrap_or_default());
    format!(
        "[plugin.python]\ncommand = [{python:?}, '-m', 'workrole', 'ledger']\nwatch = ['ledger.py']\n\
         env = {{ PYTHONPATH = {package:?}, LEDGER_DATABASE = {database:?} }}"
    )
}

fn python_with_psycopg() -> PathBuf {
    let tools = workspace().join("target/python-faults");
    if !tools.join("bin/pip").exists() {
        succeed(command("python3").args(["-m", "venv"]).arg(&tools));
    }
    succeed(command(tools.join("bin/pip")).args(["install", "--quiet", "psycopg[binary]==3.3.11"]));
    tools.join("bin/python")
}

fn url(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}

pub fn unfinished(status: &Status) -> u64 {
    status.queues.iter().map(|queue| queue.scheduled + queue.ready + queue.running).sum()
}

impl Cluster {
    pub fn start(on_postgres: bool, seed: u64, runtime: &Handle) -> Self {
        let database = on_postgres.then(|| {
            let server = Postgres::start();
            Database { relay: Relay::to(server.port), server }
        });
        let python = python_plugin(database.as_ref().map(|database| url(database.relay.port)));
        let project = match &database {
            Some(Database { server, relay }) => {
                sql(&url(server.port), "CREATE TABLE payments (number bigint, stamp bigint)");
                Project::on(&url(relay.port), &config(&python, 0))
            }
            None => Project::sqlite(&config(&python, 0)),
        };
        let project = project.with_plugin("ledger");
        project.write("ledger.py", PYTHON);
        // The observer is spared the relay's faults.
        let direct = database.as_ref().map_or(project.store().into(), |database| url(database.server.port));
        let mut cluster = Self {
            client: runtime.block_on(Client::connect(&direct)).unwrap(),
            hosts: (0..3).map(|_| Host { process: start(&project), thaw_at: None }).collect(),
            project,
            database,
            python,
            runtime: runtime.clone(),
            rng: fastrand::Rng::with_seed(seed),
            deck: Vec::new(),
            faults: BTreeMap::new(),
            distance_ends_at: None,
            reloads: Vec::new(),
            seen: Observations::default(),
        };
        cluster.wait(|status| status.hosts.len() >= 3);
        cluster
    }

    pub fn inject_fault(&mut self) {
        use Fault::*;
        if self.deck.is_empty() {
            self.deck = vec![Kill, Freeze, Freeze, Swap, Reload];
            if self.database.is_some() {
                self.deck.extend([Crash, Cut, LostCommit, Distance]);
            }
            self.rng.shuffle(&mut self.deck);
        }
        let fault = self.deck.pop().unwrap();
        let victim = self.rng.usize(..3);
        let pause = Duration::from_millis(self.rng.u64(20..400));
        let duration = Duration::from_millis(self.rng.u64(1500..3000));
        let at = Instant::now() + pause;
        while Instant::now() < at || (fault == Freeze && self.hosts[victim].thaw_at.is_some()) {
            self.poll();
        }
        *self.faults.entry(fault).or_default() += 1;
        match (fault, &self.database) {
            (Kill, _) => self.replace(victim),
            (Freeze, _) => {
                self.hosts[victim].process.signal(libc::SIGSTOP);
                self.hosts[victim].thaw_at = Some(Instant::now() + duration);
            }
            (Swap, _) => {
                // A loader ignores what follows the library, and the host sees another file.
                let version = self.faults[&Swap];
                let next = [std::fs::read(library("ledger")).unwrap(), version.to_le_bytes().into()].concat();
                self.put(self.project.plugin_path("ledger"), next);
                self.put("ledger.py", format!("{PYTHON}# {version}\n"));
            }
            (Reload, _) => {
                let (count, client) = (self.faults[&Reload], self.client.clone());
                let [old, new] = [count - 1, count].map(|reloads| config(&self.python, reloads));
                self.put("workrole.toml", self.project.read("workrole.toml").replace(&old, &new));
                self.reloads.push(self.runtime.spawn(async move { client.reload(Duration::from_secs(5)).await }));
            }
            (Crash, Some(Database { server, .. })) => {
                server.crash();
                server.resume();
            }
            (Cut, Some(Database { relay, .. })) => relay.cut(),
            (LostCommit, Some(Database { relay, .. })) => relay.lose_commit(MARKERS[self.rng.usize(..MARKERS.len())]),
            (Distance, Some(Database { relay, .. })) => {
                relay.delay(Duration::from_millis(100));
                self.distance_ends_at = Some(Instant::now() + duration);
            }
            (Crash | Cut | LostCommit | Distance, None) => unreachable!("not in the deck"),
        }
    }

    /// In one step, since a host may be starting.
    fn put(&self, file: impl AsRef<std::path::Path>, contents: impl AsRef<[u8]>) {
        self.project.write("next", contents);
        std::fs::rename(self.project.path("next"), self.project.path(file)).unwrap();
    }

    fn replace(&mut self, index: usize) {
        self.hosts[index].process.kill();
        self.seen.refusals += refusals(&self.hosts[index].process);
        self.hosts[index] = Host { process: start(&self.project), thaw_at: None };
    }

    /// Thaws what is due, and looks at the store if it is up.
    fn poll(&mut self) -> Option<Status> {
        std::thread::sleep(Duration::from_millis(20));
        for index in 0..self.hosts.len() {
            let host = &mut self.hosts[index];
            if !host.process.is_running() {
                // Only a host that never reached the store may give up, and a service manager would start it again.
                let log = host.process.log();
                assert!(log.lines().count() == 1 && log.contains("PostgreSQL"), "a host ended by itself:\n{log}");
                self.replace(index);
            } else if host.thaw_at.take_if(|at| *at <= Instant::now()).is_some() {
                host.process.signal(libc::SIGCONT);
            }
        }
        if self.distance_ends_at.take_if(|at| *at <= Instant::now()).is_some()
            && let Some(database) = &self.database
        {
            database.relay.delay(Duration::ZERO);
        }
        let status = self.runtime.block_on(self.client.status()).ok()?;
        let lost = status.hosts.iter().filter(|host| host.state == HostState::Lost);
        self.seen.lost.extend(lost.map(|host| (host.pid, host.heartbeat.into())));
        let limited = status.queues.iter().filter(|queue| queue.name == "limited").map(|queue| queue.running);
        self.seen.most_limited = self.seen.most_limited.max(limited.sum());
        Some(status)
    }

    pub fn wait(&mut self, condition: impl Fn(&Status) -> bool) {
        let (mut done, mut since) = (0, Instant::now());
        loop {
            let status = self.poll();
            if status.as_ref().is_some_and(&condition) {
                return;
            }
            let now_done = status.iter().flat_map(|status| &status.queues).map(|queue| queue.done).sum();
            if now_done > done {
                done = now_done;
                since = Instant::now();
            }
            assert!(since.elapsed() < STUCK, "nothing has ended for {STUCK:?}: {status:#?}");
        }
    }

    /// Thaws the hosts first, so that whatever they still hold reaches the store before it is checked.
    pub fn stop(&mut self) {
        while self.hosts.iter().any(|host| host.thaw_at.is_some()) {
            self.poll();
        }
        for mut host in self.hosts.drain(..) {
            host.process.signal(libc::SIGTERM);
            host.process.wait();
            self.seen.refusals += refusals(&host.process);
        }
        let answers = self.reloads.drain(..).flat_map(|asked| self.runtime.block_on(asked).unwrap());
        self.seen.reloads.extend(answers.flatten());
        self.seen.runs = self.project.read("runs");
        if let Some(Database { server, relay }) = &self.database {
            self.seen.lost_commits = relay.lost_commits();
            self.seen.payments = Some(payments(server));
        }
    }
}

fn payments(server: &Postgres) -> BTreeMap<u64, Vec<u64>> {
    let rows = "SELECT coalesce(json_object_agg(number, stamps), '{}') \
                FROM (SELECT number, array_agg(stamp) AS stamps FROM payments GROUP BY number) AS paid";
    serde_json::from_str(&sql(&url(server.port), rows)).unwrap()
}

/// Under a new name, since `status` lists a lost host only until one of its name starts.
fn start(project: &Project) -> Process {
    let name = format!("host-{:08x}", fastrand::u32(..));
    project.spawn(project.command(&["run", "--log-level", "warn"]).env("WORKROLE_NAME", name))
}

fn refusals(host: &Process) -> usize {
    host.log().matches("an outcome was refused").count()
}

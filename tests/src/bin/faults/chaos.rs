//! The hosts, and all that goes wrong with them.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use tokio::runtime::Handle;
use workrole::{Client, Status};
use workrole_tests::{Process, Project, Relay, library, postgres::Postgres};

const CONFIG: &str = "lease = '1s'\nconcurrency = 16";
/// The run fails if no job ends for this long.
const STUCK: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Freeze,
    Swap,
    Crash,
    Cut,
}

struct Host {
    process: Process,
    thaw_at: Option<Instant>,
}

pub struct Cluster {
    hosts: Vec<Host>,
    pub client: Client,
    pub project: Project,
    database: Option<(Postgres, Relay)>,
    runtime: Handle,
    dice: fastrand::Rng,
    /// Dealt like cards, so that even a short run has every kind.
    deck: Vec<Fault>,
    pub faults: BTreeMap<Fault, u64>,
    /// The most claims on the queue `limited` that were seen at once.
    pub most_limited: u64,
    pub refusals: usize,
}

pub fn unfinished(status: &Status) -> u64 {
    status.queues.iter().map(|queue| queue.scheduled + queue.ready + queue.running).sum()
}

impl Cluster {
    pub fn start(on_postgres: bool, seed: u64, runtime: &Handle) -> Self {
        let database = on_postgres.then(Postgres::start).map(|server| (Relay::to(server.port), server));
        let database = database.map(|(relay, server)| (server, relay));
        let project = match &database {
            Some((_, relay)) => Project::on(&format!("postgres://postgres@127.0.0.1:{}/postgres", relay.port), CONFIG),
            None => Project::sqlite(CONFIG),
        };
        let project = project.with_plugin("ledger");
        let mut cluster = Self {
            client: runtime.block_on(Client::connect(project.store())).unwrap(),
            hosts: (0..3).map(|_| Host { process: start(&project), thaw_at: None }).collect(),
            project,
            database,
            runtime: runtime.clone(),
            dice: fastrand::Rng::with_seed(seed),
            deck: Vec::new(),
            faults: BTreeMap::new(),
            most_limited: 0,
            refusals: 0,
        };
        cluster.wait(|status| status.hosts.len() >= 3);
        cluster
    }

    pub fn strike(&mut self) {
        use Fault::*;
        if self.deck.is_empty() {
            self.deck = vec![Kill, Freeze, Freeze, Swap];
            self.deck.extend(self.database.iter().flat_map(|_| [Crash, Cut]));
            self.dice.shuffle(&mut self.deck);
        }
        let (fault, victim) = (self.deck.pop().unwrap(), self.dice.usize(..3));
        let [calm, freeze] = [20..400, 1500..3000].map(|millis| Duration::from_millis(self.dice.u64(millis)));
        let at = Instant::now() + calm;
        while Instant::now() < at || (fault == Freeze && self.hosts[victim].thaw_at.is_some()) {
            self.tend();
        }
        *self.faults.entry(fault).or_default() += 1;
        match (fault, &self.database) {
            (Kill, _) => self.replace(victim),
            (Freeze, _) => {
                self.hosts[victim].process.signal(libc::SIGSTOP);
                self.hosts[victim].thaw_at = Some(Instant::now() + freeze);
            }
            (Swap, _) => {
                // A loader ignores what follows the library, and the host sees another file.
                let version = self.faults[&Swap].to_le_bytes().into();
                self.project.write("next", [std::fs::read(library("ledger")).unwrap(), version].concat());
                std::fs::rename(self.project.path("next"), self.project.plugin_path("ledger")).unwrap();
            }
            (Crash, Some((server, _))) => {
                server.crash();
                server.resume();
            }
            (Cut, Some((_, relay))) => relay.cut(),
            (Crash | Cut, None) => unreachable!("not in the deck"),
        }
    }

    fn replace(&mut self, index: usize) {
        self.hosts[index].process.kill();
        self.refusals += refusals(&self.hosts[index].process);
        self.hosts[index] = Host { process: start(&self.project), thaw_at: None };
    }

    /// Thaws what is due, and looks at the store if it is up.
    fn tend(&mut self) -> Option<Status> {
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
        let status = self.runtime.block_on(self.client.status()).ok()?;
        let limited = status.queues.iter().filter(|queue| queue.name == "limited").map(|queue| queue.running);
        self.most_limited = self.most_limited.max(limited.sum());
        Some(status)
    }

    pub fn wait(&mut self, condition: impl Fn(&Status) -> bool) {
        let (mut done, mut since) = (0, Instant::now());
        loop {
            let status = self.tend();
            if status.as_ref().is_some_and(&condition) {
                return;
            }
            let now_done = status.iter().flat_map(|status| &status.queues).map(|queue| queue.done).sum();
            if now_done > done {
                (done, since) = (now_done, Instant::now());
            }
            assert!(since.elapsed() < STUCK, "nothing has ended for {STUCK:?}: {status:#?}");
        }
    }

    /// Thaws the hosts first, so that whatever they still hold reaches the store before it is checked.
    pub fn stop(&mut self) {
        while self.hosts.iter().any(|host| host.thaw_at.is_some()) {
            self.tend();
        }
        for mut host in self.hosts.drain(..) {
            host.process.signal(libc::SIGTERM);
            host.process.wait();
            self.refusals += refusals(&host.process);
        }
    }
}

fn start(project: &Project) -> Process {
    project.start_with(&["--log-level", "warn"])
}

fn refusals(host: &Process) -> usize {
    host.log().matches("an outcome was refused").count()
}

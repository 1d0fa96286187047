//! Plays the runtime's part for several cores, one step at a time, in the order of an agenda.

mod hosts;
mod incidents;
mod requests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use workrole_plugin::__private::protocol::RunId;

use super::{
    chunks::Chunks,
    faults::{self, FAULT_PERIOD, Incident},
    holds::Holds,
    plugins::{HostId, Plugins},
    promises::{Checked, LEASE, Promises},
    wire::{PlantedFault, Wire},
};
use crate::{
    Error, ErrorKind, JobId, Result,
    engine::types::{Input, ProcessId},
    store::{
        Simulated, Tx,
        types::{Request, Tag},
    },
};
use hosts::{Exit, Host};

const HOSTS: usize = 3;
/// The store's clock at the start.
const EPOCH: i64 = 1_800_000_000_000;
/// How long after the faults all must have finished.
const RECOVERY_PERIOD: Duration = Duration::from_secs(180);
/// How long a message takes between a host and its plugin.
const PIPE: Duration = Duration::from_micros(50);
const FILE: &str = "plugin.so";

enum Step {
    Boot {
        has_all: bool,
    },
    Incident(Incident),
    Input(HostId, Input),
    Wake(HostId),
    /// With no tag, nobody waits for the answer any more.
    Execute(HostId, Option<Tag>, Request),
    /// With the number of the run's step.
    Run(HostId, ProcessId, RunId, u64),
    Exit(HostId, ProcessId),
    CallTimesOut(HostId, JobId),
    LookAtEnd,
}

pub struct World {
    rng: fastrand::Rng,
    start: Instant,
    now: Duration,
    skew: i64,
    agenda: BTreeMap<(Duration, u64), Step>,
    steps: u64,
    hosts: BTreeMap<HostId, Host>,
    last_host: HostId,
    /// The hosts that ended without leaving the store.
    lost: BTreeSet<HostId>,
    is_ending: bool,
    /// The process of a host goes on once the host has ended, as an application's may.
    pub is_embedded: bool,
    crashes_next_load: bool,
    store: Simulated,
    wire: Wire,
    plugins: Plugins,
    promises: Promises,
    holds: Holds,
    chunks: Chunks,
    pub trace: Option<Vec<String>>,
    /// How often each thing happened, to show what a run has covered.
    pub counts: BTreeMap<String, u64>,
}

/// The name of an enum's variant.
fn variant(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

impl World {
    pub fn new(seed: u64, planted_fault: Option<PlantedFault>, trace: bool) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            start: Instant::now(),
            now: Duration::ZERO,
            skew: 0,
            agenda: BTreeMap::new(),
            steps: 0,
            hosts: BTreeMap::new(),
            last_host: 0,
            lost: BTreeSet::new(),
            is_ending: false,
            is_embedded: seed.is_multiple_of(3),
            crashes_next_load: false,
            store: if seed.is_multiple_of(4) { Simulated::new(seed).encrypted() } else { Simulated::new(seed) },
            wire: Wire { planted_fault, ..Wire::default() },
            plugins: Plugins::default(),
            promises: Promises::default(),
            holds: Holds::default(),
            chunks: Chunks::default(),
            trace: trace.then(Vec::new),
            counts: BTreeMap::new(),
        }
    }

    pub fn run(&mut self) -> Checked {
        // With a work that one host has to itself, that host meets its own rescued jobs again.
        let are_hosts_alike = self.rng.bool();
        let incidents = faults::draw(&mut self.rng, if are_hosts_alike { HOSTS } else { 1 });
        self.wire.faults = FAULT_PERIOD;
        self.play(are_hosts_alike, incidents)
    }

    /// Nothing goes wrong but these incidents.
    pub fn run_scene(&mut self, incidents: Vec<(Duration, Incident)>) -> Checked {
        self.play(true, incidents)
    }

    fn play(&mut self, are_hosts_alike: bool, incidents: Vec<(Duration, Incident)>) -> Checked {
        for host in 0..HOSTS {
            self.after(Duration::ZERO, Step::Boot { has_all: are_hosts_alike || host == 0 });
        }
        for (at, incident) in incidents {
            self.after(at, Step::Incident(incident));
        }
        self.after(FAULT_PERIOD + 3 * LEASE, Step::LookAtEnd);
        while let Some(((at, _), step)) = self.agenda.pop_first() {
            self.now = at;
            self.take(step).map_err(|broken| format!("at {at:?}: {broken}"))?;
            if self.steps > 2_000_000 {
                return Err(format!("at {at:?}: a host spins"));
            }
        }
        let too_many = "SELECT id FROM workflows WHERE received > (
            SELECT count(*) FROM history WHERE workflow = workflows.id AND event = 'waiting' AND kind <> 'sleep')";
        if let [column, ..] = &self.store.plain_columns()[..] {
            return Err(format!("an encrypted store was given a plain value for {column}"));
        }
        if !self.store.ints(too_many).is_empty() {
            return Err("the end of a call or a child has reached its instance more than once".into());
        }
        self.store.run(self.clock(), |tx| Ok(self.promises.check_end(tx, &self.lost))).unwrap()
    }

    fn clock(&self) -> i64 {
        EPOCH + self.now.as_millis() as i64 + self.skew
    }

    fn after(&mut self, delay: Duration, step: Step) {
        self.steps += 1;
        self.agenda.insert((self.now + delay, self.steps), step);
    }

    fn log(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>12?} {}", self.now, line()));
        }
    }

    fn count(&mut self, what: &str) {
        *self.counts.entry(what.into()).or_default() += 1;
    }

    fn write<T>(&mut self, op: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        self.store.run(self.clock(), op)
    }

    fn take(&mut self, step: Step) -> Checked {
        match step {
            Step::Boot { .. } if self.is_ending => {}
            Step::Boot { has_all } => self.boot(has_all)?,
            Step::Incident(incident) => self.apply(incident)?,
            Step::Input(host_id, input) => {
                if let Some(host) = self.hosts.get_mut(&host_id) {
                    host.inbox.push(input);
                }
                self.turn(host_id)?;
            }
            Step::Wake(host_id) if self.hosts.get(&host_id).is_some_and(|host| host.wake == self.now) => {
                self.turn(host_id)?
            }
            Step::Wake(_) => {}
            Step::Execute(host_id, tag, request) => self.execute(host_id, tag, request)?,
            Step::Run(host_id, process, id, step) => {
                let actions = self.plugins.step(&mut self.rng, host_id, id, step);
                self.act(host_id, process, actions)?;
            }
            Step::Exit(host_id, process) => self.end_process(host_id, process),
            Step::CallTimesOut(host_id, job) => {
                if let Some(call) = self.hosts.get(&host_id).and_then(|host| host.calls.get(&job)) {
                    let input = Input::Replied(call.asker, Err(Error::new(ErrorKind::Timeout, "timed out")));
                    self.after(Duration::ZERO, Step::Input(host_id, input));
                }
            }
            Step::LookAtEnd => self.look_at_end()?,
        }
        Ok(())
    }

    fn stop(&mut self, host_id: HostId) {
        self.promises.impair(host_id, Duration::MAX);
        self.after(Duration::ZERO, Step::Input(host_id, Input::Stop));
    }

    /// Stops the hosts once all is done, and the store has forgotten the dead ones.
    fn look_at_end(&mut self) -> Checked {
        let queues = self.write(Promises::unfinished).unwrap();
        let live = self.store.ints("SELECT id FROM hosts WHERE live = 1");
        let is_up = live.len() == HOSTS && self.hosts.values().filter(|host| host.core.is_set_up()).count() == HOSTS;
        if queues.is_empty() && self.plugins.todo == 0 && is_up {
            self.is_ending = true;
            for host_id in Vec::from_iter(self.hosts.keys().copied()) {
                self.stop(host_id);
            }
        } else if self.now > FAULT_PERIOD + RECOVERY_PERIOD {
            return Err(format!("not all has finished: {queues:?}, {} to do, {} hosts", self.plugins.todo, live.len()));
        } else {
            self.after(LEASE / 2, Step::LookAtEnd);
        }
        Ok(())
    }
}

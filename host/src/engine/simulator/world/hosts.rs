//! A host's loop and its processes, as the runtime would drive them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use workrole_plugin::__private::protocol::ToPlugin;

use super::{FILE, PIPE, Step, World};
use crate::{
    Config, JobId,
    engine::{
        core::{Core, Surroundings},
        simulator::{
            plugins::{Action, Address, HostId},
            promises::{Checked, LEASE, SLOTS},
            workflows, works,
        },
        types::{Asker, Goal, Input, NewConfig, NewLibrary, Output, ProcessId},
    },
    store::{
        Tx,
        runs::calls,
        types::{FetchRequest, OwnerId, Reply, Request, Tag},
    },
};

/// Few, since a simulated host has few slots.
const BULK_WRITES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    Left,
    /// By itself, without leaving the store.
    Failed,
    /// With its process.
    Killed,
}

pub(super) struct Host {
    pub core: Core,
    has_all: bool,
    /// The incarnation that it last spoke for.
    owner: OwnerId,
    pub wake: Duration,
    pub frozen_until: Duration,
    pub inbox: Vec<Input>,
    pub standby: Option<(Tag, FetchRequest)>,
    pub children: BTreeSet<ProcessId>,
    /// When it is told of each process that loads a library. Only from then on does the runtime listen for its end.
    attached: BTreeMap<ProcessId, Duration>,
    /// Dead processes whose end it has not heard of, with the jobs that it thinks are in them.
    dead: BTreeMap<ProcessId, Vec<Option<JobId>>>,
    pub calls: BTreeMap<JobId, Call>,
    /// It was stopped while the store might not take its last writes.
    pub may_fail: bool,
}

pub(super) struct Call {
    pub asker: Asker,
    /// The incarnation that made it.
    pub owner: OwnerId,
}

fn config() -> Config {
    Config::default().concurrency(SLOTS).lease(LEASE).grace(LEASE)
}

/// The builtins, and the drop-in.
fn libraries(core: &mut Core, has_all: bool) -> [NewLibrary; 2] {
    [
        NewLibrary { id: core.new_id(), file: None, code: works::builtins() },
        NewLibrary { id: core.new_id(), file: Some(FILE.into()), code: works::drop_in(has_all) },
    ]
}

impl World {
    pub(super) fn boot(&mut self, has_all: bool) -> Checked {
        let seed = self.rng.u64(..);
        let has_one_writer = self.rng.bool();
        let surroundings = Surroundings {
            seed,
            machine: "host".into(),
            has_one_writer,
            bulk_writes: BULK_WRITES,
            ..Surroundings::default()
        };
        let mut core = Core::new(&config(), surroundings, self.start + self.now);
        let [builtins, drop_in] = libraries(&mut core, has_all);
        let children = BTreeSet::from([drop_in.id]);
        core.add_library(builtins);
        core.add_library(drop_in);
        let host = Host {
            core,
            has_all,
            owner: 0,
            wake: Duration::ZERO,
            frozen_until: Duration::ZERO,
            inbox: vec![Input::Pursue(1, Goal::Stopped)],
            standby: None,
            children,
            attached: BTreeMap::new(),
            dead: BTreeMap::new(),
            calls: BTreeMap::new(),
            may_fail: false,
        };
        self.last_host += 1;
        self.hosts.insert(self.last_host, host);
        self.turn(self.last_host)
    }

    /// One turn of a host's loop.
    pub(super) fn turn(&mut self, host_id: HostId) -> Checked {
        let Some(host) = self.hosts.get_mut(&host_id) else { return Ok(()) };
        let now = self.start + self.now;
        let before = host.wake;
        if self.now < host.frozen_until {
            host.wake = host.frozen_until;
        } else {
            for input in std::mem::take(&mut host.inbox) {
                // A crash may be held against a job that was alone in the process.
                if let Input::Exited(process, _) = &input
                    && let Some([job]) = host.dead.remove(process).as_deref()
                {
                    self.promises.failed(*job);
                }
                host.core.handle(now, input);
            }
            host.wake = (host.core.advance(now) - self.start).max(self.now + Duration::from_micros(10));
        }
        let Host { wake, may_fail, .. } = *host;
        let outputs = Vec::from_iter(host.core.outputs());
        let end = host.core.end();
        let is_over = host.core.is_over();
        if wake != before {
            self.after(wake - self.now, Step::Wake(host_id));
        }
        let latency = self.wire.latency(&mut self.rng, self.now);
        for output in outputs {
            self.carry_out(host_id, output, latency)?;
        }
        let Some(end) = end else { return Ok(()) };
        // A one-time work fails when its process is crashed under it.
        if let Err(error) = &end
            && !may_fail
            && !error.to_string().contains("the one-time work")
        {
            return Err(format!("host {host_id} failed: {error}"));
        }
        if is_over {
            self.end_host(host_id, if end.is_ok() { Exit::Left } else { Exit::Failed });
        } else if !self.is_embedded {
            self.count("exits beside a straggler");
            self.end_host(host_id, Exit::Killed);
        }
        Ok(())
    }

    pub(super) fn end_host(&mut self, host_id: HostId, exit: Exit) {
        if let Some(host) = self.hosts.remove(&host_id) {
            self.log(|| format!("host {host_id} ends"));
            if self.is_embedded && exit != Exit::Killed {
                for child in host.children {
                    self.plugins.kill(host_id, Some(child));
                }
            } else {
                self.plugins.kill(host_id, None);
            }
            self.promises.impair(host_id, Duration::MAX);
            if exit != Exit::Left {
                self.lost.insert(host_id);
            }
            let pause = LEASE.mul_f64(self.rng.f64());
            self.after(pause, Step::Boot { has_all: host.has_all });
        }
    }

    /// The process lives from now on, and its host is told after `delay`.
    fn load(&mut self, host_id: HostId, process: ProcessId, delay: Duration, loaded: Input) {
        let Some(host) = self.hosts.get_mut(&host_id) else { return };
        host.children.insert(process);
        host.attached.insert(process, self.now + delay);
        self.after(delay, Step::Input(host_id, loaded));
        if std::mem::take(&mut self.crashes_next_load) {
            self.count("crashes while loading");
            self.end_process(host_id, process);
        }
    }

    pub(super) fn end_process(&mut self, host_id: HostId, process: ProcessId) {
        if let Some(host) = self.hosts.get_mut(&host_id).filter(|host| host.children.contains(&process)) {
            host.children.remove(&process);
            host.dead
                .insert(process, self.plugins.kill(host_id, Some(process)).into_iter().map(|run| run.job).collect());
            let unheard = host.attached.remove(&process).unwrap_or_default().saturating_sub(self.now);
            self.log(|| format!("host {host_id}: process {process} ends"));
            self.after(unheard + 20 * PIPE, Step::Input(host_id, Input::Exited(process, "crashed".into())));
        }
    }

    fn carry_out(&mut self, host_id: HostId, output: Output, latency: Duration) -> Checked {
        self.log(|| format!("host {host_id}: {output:?}"));
        let Some(host) = self.hosts.get_mut(&host_id) else { return Ok(()) };
        match output {
            Output::Store(tag, request) => {
                if let Request::Heartbeat(beat) = &request {
                    host.owner = beat.owner;
                }
                // Requests that leave together mostly share a commit, and now and then take different connections.
                let latency = if self.rng.u8(..4) == 0 { self.wire.latency(&mut self.rng, self.now) } else { latency };
                self.after(latency, Step::Execute(host_id, Some(tag), request));
            }
            Output::StandBy(tag, fetch) => host.standby = Some((tag, fetch)),
            Output::StandDown => {
                if let Some((tag, _)) = host.standby.take() {
                    self.after(Duration::ZERO, Step::Input(host_id, Input::Answer(tag, Ok(Reply::Nothing))));
                }
            }
            Output::Call { asker, job, timeout, fence } => {
                let owner = host.core.owner();
                let request = [calls::Request { job, attempts: 1, timeout, fence: Some(fence) }];
                match self.write(|tx| calls::send(tx, owner, &request)).unwrap().remove(0) {
                    Ok(job) => {
                        if let Some(host) = self.hosts.get_mut(&host_id) {
                            host.calls.insert(job, Call { asker, owner });
                        }
                        self.after(Duration::from_millis(timeout as u64), Step::CallTimesOut(host_id, job));
                        self.notify();
                    }
                    Err(refusal) => {
                        self.after(latency, Step::Input(host_id, Input::Replied(asker, Err(refusal.into()))))
                    }
                }
            }
            Output::Withdraw(asker) => {
                let jobs: Vec<_> =
                    host.calls.extract_if(.., |_, call| call.asker == asker).map(|(job, _)| job).collect();
                self.write(|tx| calls::abandon(tx, host_id as i64, &jobs)).unwrap();
            }
            Output::Send(process, message) => match host.dead.get_mut(&process) {
                Some(jobs) => match message {
                    ToPlugin::Run(run) if run.chunk.is_empty() => jobs.push(run.job),
                    ToPlugin::Run(run) => jobs.extend(run.chunk.iter().map(|job| job.job)),
                    _ => {}
                },
                None => {
                    let to = Address { host_id, process, owner: host.owner };
                    let actions = self.plugins.receive(&mut self.rng, self.now, to, message);
                    self.act(host_id, process, actions)?;
                }
            },
            Output::Spawn(process, _) => _ = host.children.insert(process),
            Output::Kill(process) => self.after(latency, Step::Exit(host_id, process)),
            Output::Close(process) => {
                match self.plugins.runs.values().find(|it| (it.host_id, it.process) == (host_id, process)) {
                    Some(run) if host.children.contains(&process) => {
                        return Err(format!("its process was closed under {run:?}"));
                    }
                    _ => self.end_process(host_id, process),
                }
            }
            Output::Load(library, _) => {
                let loaded = Input::Loaded(library, Ok(works::drop_in(host.has_all)));
                self.load(host_id, library, 10 * latency, loaded);
            }
            Output::Reread => {
                let [builtins, drop_in] = libraries(&mut host.core, host.has_all);
                let process = drop_in.id;
                let new = NewConfig {
                    config: config().into(),
                    libraries: vec![builtins, drop_in],
                    refused: Vec::new(),
                    unmatched: Vec::new(),
                    needs_restart: Vec::new(),
                };
                self.load(host_id, process, 10 * latency, Input::Reread(Ok(new.into())));
            }
            Output::ApplyConfig | Output::DiscardConfig => self.count("reloads"),
            Output::Unload(_) | Output::ReadLine(_) | Output::Reached(_) | Output::Count(_) => {}
        }
        Ok(())
    }

    pub(super) fn act(&mut self, host_id: HostId, process: ProcessId, actions: Vec<Action>) -> Checked {
        for act in actions {
            match act {
                Action::Say(message) => {
                    self.log(|| format!("host {host_id} is told {message:?}"));
                    self.after(PIPE, Step::Input(host_id, Input::Messages(process, vec![message])));
                }
                Action::Step(id, step, delay) => self.after(delay, Step::Run(host_id, process, id, step)),
                Action::Crash => self.end_process(host_id, process),
                Action::KillHost => self.end_host(host_id, Exit::Killed),
                Action::Started(run) => {
                    self.count("runs");
                    self.holds.started(&run, self.now)?;
                    self.chunks.started(&run, self.plugins.runs.values(), &self.promises.rescued)?;
                    self.promises.started(&run, self.plugins.runs.values())?;
                }
                Action::Holds(run) => {
                    self.count("holds");
                    self.holds.asked(run, self.now + PIPE);
                }
                Action::Enqueued(run) => self.promises.enqueued(&run),
                Action::Succeeded(run) => self.promises.succeeded(run),
                Action::Failed(run) => self.promises.failed(run.job),
                Action::StepRuns(run) => {
                    self.count("steps");
                    let check = |tx: &mut Tx| Ok(workflows::check_run(tx, &run, &self.promises.rescued));
                    self.store.run(self.clock(), check).unwrap()?;
                }
                Action::StepSucceeded(run) => self.promises.steps.push(run),
            }
        }
        Ok(())
    }
}

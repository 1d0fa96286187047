//! Plays the runtime's part for several cores, one step at a time, in the order of an agenda.

mod incidents;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde_json::json;
use workrole_plugin::__private::protocol::{Close, Job, RunId, ToPlugin, workflow::Start};

use super::{
    chunks::Chunks,
    faults::{self, Incident, STORM},
    holds::Holds,
    plugins::{self, Act, Life, Plugins, Script},
    promises::{Kept, LEASE, Promises, SLOTS},
    wire::{Fate, Sabotage, Wire},
};
use crate::{
    Config, Error, ErrorKind, JobId, NewJob, OnDuplicate, Result,
    engine::{
        core::{Core, Surroundings},
        testkit::raw,
        types::{Asker, Goal, Input, Output, ProcessId},
    },
    plugins::Change,
    store::{
        self, Simulated, Tx,
        admin::{self, jobs, limits},
        runs::calls,
        types::{Claimed, FetchRequest, Grant, OwnerId, Reply, Request, Rescued, Tag},
        workflows,
    },
};

const HOSTS: usize = 3;
/// The store's clock at the start.
const EPOCH: i64 = 1_800_000_000_000;
/// How long after the storm all must have finished.
const CALM: Duration = Duration::from_secs(180);
/// Few, since a simulated host has few slots.
const BULK_WRITES: usize = 3;
const PIPE: Duration = Duration::from_micros(50);
const FILE: &str = "plugin.so";

enum Step {
    /// With whether the host has every work.
    Boot(bool),
    Incident(Incident),
    Input(Life, Input),
    Wake(Life),
    /// With no tag, nobody waits for the answer any more.
    Execute(Life, Option<Tag>, Request),
    Run(Life, ProcessId, RunId, u64),
    Exit(Life, ProcessId),
    CallTimesOut(Life, JobId),
    LookAtEnd,
}

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Left,
    /// By itself, without leaving the store.
    Failed,
    /// With its process.
    Killed,
}

struct Host {
    core: Core,
    has_all: bool,
    /// The incarnation that it last spoke for.
    owner: OwnerId,
    wake: Duration,
    frozen_until: Duration,
    inbox: Vec<Input>,
    standby: Option<(Tag, FetchRequest)>,
    children: BTreeSet<ProcessId>,
    /// When it is told of each process that loads a library. Only from then on does the runtime listen for its end.
    attached: BTreeMap<ProcessId, Duration>,
    /// Dead processes whose end it has not heard of, with the jobs that it thinks are in them.
    dead: BTreeMap<ProcessId, Vec<Option<JobId>>>,
    /// Each with the incarnation that made it.
    calls: BTreeMap<JobId, (Asker, OwnerId)>,
    was_stopped_in_storm: bool,
}

pub struct World {
    rng: fastrand::Rng,
    start: Instant,
    now: Duration,
    skew: i64,
    agenda: BTreeMap<(Duration, u64), Step>,
    steps: u64,
    hosts: BTreeMap<Life, Host>,
    lives: Life,
    /// The hosts that ended without leaving the store.
    lost: BTreeSet<Life>,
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
    pub tally: BTreeMap<String, u64>,
}

fn config() -> Config {
    Config::default().concurrency(SLOTS).lease(LEASE).grace(LEASE)
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>, trace: bool) -> Self {
        let (agenda, hosts, lost, plugins, promises, tally) = Default::default();
        let store = if seed.is_multiple_of(4) { Simulated::new(seed).encrypted() } else { Simulated::new(seed) };
        let wire = Wire { sabotage, ..Wire::default() };
        let (rng, start, now, trace) =
            (fastrand::Rng::with_seed(seed), Instant::now(), Duration::ZERO, trace.then(Vec::new));
        let (skew, steps, lives, is_ending) = (0, 0, 0, false);
        Self {
            rng,
            start,
            now,
            skew,
            agenda,
            steps,
            hosts,
            lives,
            lost,
            is_ending,
            is_embedded: seed.is_multiple_of(3),
            crashes_next_load: false,
            store,
            wire,
            plugins,
            promises,
            holds: Holds::default(),
            chunks: Chunks::default(),
            trace,
            tally,
        }
    }

    pub fn run(&mut self) -> Kept {
        // With a work that one host has to itself, that host meets its own rescued jobs again.
        let is_even = self.rng.bool();
        let incidents = faults::draw(&mut self.rng, if is_even { HOSTS } else { 1 });
        self.wire.storm = STORM;
        self.play(is_even, incidents)
    }

    /// Nothing goes wrong but these incidents.
    pub fn run_scene(&mut self, incidents: Vec<(Duration, Incident)>) -> Kept {
        self.play(true, incidents)
    }

    fn play(&mut self, is_even: bool, incidents: Vec<(Duration, Incident)>) -> Kept {
        for host in 0..HOSTS {
            self.after(Duration::ZERO, Step::Boot(is_even || host == 0));
        }
        for (at, incident) in incidents {
            self.after(at, Step::Incident(incident));
        }
        self.after(STORM + 3 * LEASE, Step::LookAtEnd);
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
        *self.tally.entry(what.into()).or_default() += 1;
    }

    fn write<T>(&mut self, op: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        self.store.run(self.clock(), op)
    }

    fn take(&mut self, step: Step) -> Kept {
        match step {
            Step::Boot(_) if self.is_ending => {}
            Step::Boot(has_all) => self.boot(has_all)?,
            Step::Incident(incident) => self.suffer(incident)?,
            Step::Input(life, input) => {
                self.hosts.entry(life).and_modify(|host| host.inbox.push(input));
                self.turn(life)?;
            }
            Step::Wake(life) if self.hosts.get(&life).is_some_and(|host| host.wake == self.now) => self.turn(life)?,
            Step::Wake(_) => {}
            Step::Execute(life, tag, request) => self.execute(life, tag, request)?,
            Step::Run(life, process, id, step) => {
                let acts = self.plugins.step(&mut self.rng, life, id, step);
                self.act(life, process, acts)?;
            }
            Step::Exit(life, process) => self.end_process(life, process),
            Step::CallTimesOut(life, job) => {
                if let Some((asker, _)) = self.hosts.get(&life).and_then(|host| host.calls.get(&job)) {
                    let input = Input::Replied(*asker, Err(Error::new(ErrorKind::Timeout, "timed out")));
                    self.after(Duration::ZERO, Step::Input(life, input));
                }
            }
            Step::LookAtEnd => self.look_at_end()?,
        }
        Ok(())
    }

    fn boot(&mut self, has_all: bool) -> Kept {
        let (seed, has_one_writer) = (self.rng.u64(..), self.rng.bool());
        let surroundings = Surroundings {
            seed,
            machine: "host".into(),
            has_one_writer,
            bulk_writes: BULK_WRITES,
            ..Surroundings::default()
        };
        let mut core = Core::new(&config(), surroundings, self.start + self.now);
        let (builtins, drop_in) = (core.new_id(), core.new_id());
        core.adopt(builtins, None, plugins::builtins());
        core.adopt(drop_in, Some(FILE.into()), plugins::drop_in(has_all));
        let children = [drop_in].into();
        let (owner, wake, frozen_until, standby, attached, dead, calls, was_stopped_in_storm) = Default::default();
        let inbox = vec![Input::Pursue(1, Goal::Stopped)];
        self.lives += 1;
        let host = Host {
            core,
            has_all,
            owner,
            wake,
            frozen_until,
            inbox,
            standby,
            children,
            attached,
            dead,
            calls,
            was_stopped_in_storm,
        };
        self.hosts.insert(self.lives, host);
        self.turn(self.lives)
    }

    /// One turn of a host's loop.
    fn turn(&mut self, life: Life) -> Kept {
        let (now, Some(host)) = (self.start + self.now, self.hosts.get_mut(&life)) else { return Ok(()) };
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
        let (wake, outputs, end) = (host.wake, host.core.outputs().collect::<Vec<_>>(), host.core.end());
        let (may_fail, is_over) = (host.was_stopped_in_storm, host.core.is_over());
        if wake != before {
            self.after(wake - self.now, Step::Wake(life));
        }
        let latency = self.wire.latency(&mut self.rng, self.now);
        outputs.into_iter().try_for_each(|output| self.carry_out(life, output, latency))?;
        let Some(end) = end else { return Ok(()) };
        // A one-time work fails when its process is crashed under it.
        if let Err(error) = &end
            && !may_fail
            && !error.to_string().contains("the one-time work")
        {
            return Err(format!("host {life} failed: {error}"));
        }
        if is_over {
            self.end_host(life, if end.is_ok() { Exit::Left } else { Exit::Failed });
        } else if !self.is_embedded {
            self.count("exits beside a straggler");
            self.end_host(life, Exit::Killed);
        }
        Ok(())
    }

    fn end_host(&mut self, life: Life, exit: Exit) {
        if let Some(host) = self.hosts.remove(&life) {
            self.log(|| format!("host {life} ends"));
            if self.is_embedded && exit != Exit::Killed {
                for child in host.children {
                    self.plugins.kill(life, Some(child));
                }
            } else {
                self.plugins.kill(life, None);
            }
            self.promises.afflict(life, Duration::MAX);
            if exit != Exit::Left {
                self.lost.insert(life);
            }
            let pause = LEASE.mul_f64(self.rng.f64());
            self.after(pause, Step::Boot(host.has_all));
        }
    }

    /// The process lives from now on, and its host is told after `delay`.
    fn load(&mut self, life: Life, process: ProcessId, delay: Duration, loaded: Input) {
        let Some(host) = self.hosts.get_mut(&life) else { return };
        host.children.insert(process);
        host.attached.insert(process, self.now + delay);
        self.after(delay, Step::Input(life, loaded));
        if std::mem::take(&mut self.crashes_next_load) {
            self.count("crashes while loading");
            self.end_process(life, process);
        }
    }

    fn end_process(&mut self, life: Life, process: ProcessId) {
        if let Some(host) = self.hosts.get_mut(&life).filter(|host| host.children.contains(&process)) {
            host.children.remove(&process);
            host.dead.insert(process, self.plugins.kill(life, Some(process)).into_iter().map(|run| run.job).collect());
            let unheard = host.attached.remove(&process).unwrap_or_default().saturating_sub(self.now);
            self.log(|| format!("host {life}: process {process} ends"));
            self.after(unheard + 20 * PIPE, Step::Input(life, Input::Exited(process, "crashed".into())));
        }
    }

    fn carry_out(&mut self, life: Life, output: Output, latency: Duration) -> Kept {
        self.log(|| format!("host {life}: {output:?}"));
        let Some(host) = self.hosts.get_mut(&life) else { return Ok(()) };
        match output {
            Output::Store(tag, request) => {
                host.owner = if let Request::Heartbeat(beat) = &request { beat.owner } else { host.owner };
                // Requests that leave together mostly share a commit, and now and then take different connections.
                let latency = if self.rng.u8(..4) == 0 { self.wire.latency(&mut self.rng, self.now) } else { latency };
                self.after(latency, Step::Execute(life, Some(tag), request));
            }
            Output::StandBy(tag, fetch) => host.standby = Some((tag, fetch)),
            Output::StandDown => {
                if let Some((tag, _)) = host.standby.take() {
                    self.after(Duration::ZERO, Step::Input(life, Input::Answer(tag, Ok(Reply::Nothing))));
                }
            }
            Output::Call { asker, job, timeout, fence } => {
                let owner = host.core.owner();
                let request = [calls::Request { job, attempts: 1, timeout, fence: Some(fence) }];
                match self.write(|tx| calls::send(tx, owner, &request)).unwrap().remove(0) {
                    Ok(job) => {
                        self.hosts.entry(life).and_modify(|host| _ = host.calls.insert(job, (asker, owner)));
                        self.after(Duration::from_millis(timeout as u64), Step::CallTimesOut(life, job));
                        self.notify();
                    }
                    Err(refusal) => self.after(latency, Step::Input(life, Input::Replied(asker, Err(refusal.into())))),
                }
            }
            Output::Withdraw(asker) => {
                let jobs: Vec<_> =
                    host.calls.extract_if(.., |_, (other, _)| *other == asker).map(|(job, _)| job).collect();
                self.write(|tx| calls::abandon(tx, life as i64, &jobs)).unwrap();
            }
            Output::Send(process, message) => match host.dead.get_mut(&process) {
                Some(jobs) => match message {
                    ToPlugin::Run(run) if run.chunk.is_empty() => jobs.push(run.job),
                    ToPlugin::Run(run) => jobs.extend(run.chunk.iter().map(|job| job.job)),
                    _ => {}
                },
                None => {
                    let acts = self.plugins.receive(&mut self.rng, self.now, (life, process, host.owner), message);
                    self.act(life, process, acts)?;
                }
            },
            Output::Spawn(process, _) => _ = host.children.insert(process),
            Output::Kill(process) => self.after(latency, Step::Exit(life, process)),
            Output::Close(process) => {
                match self.plugins.runs.values().find(|it| (it.life, it.process) == (life, process)) {
                    Some(run) if host.children.contains(&process) => {
                        return Err(format!("its process was closed under {run:?}"));
                    }
                    _ => self.end_process(life, process),
                }
            }
            Output::Load(library, _) => {
                let loaded = Input::Loaded(library, Ok(plugins::drop_in(host.has_all)));
                self.load(life, library, 10 * latency, loaded);
            }
            Output::Reread => {
                let (builtins, drop_in) = (host.core.new_id(), host.core.new_id());
                let libraries = vec![
                    (builtins, None, plugins::builtins()),
                    (drop_in, Some(FILE.into()), plugins::drop_in(host.has_all)),
                ];
                let (config, (refused, unmatched, needs_restart)) = (config().into(), Default::default());
                let new = crate::engine::types::NewConfig { config, libraries, refused, unmatched, needs_restart };
                self.load(life, drop_in, 10 * latency, Input::Reread(Ok(new.into())));
            }
            Output::Reconfigure(_) => self.count("reloads"),
            Output::Unload(_) | Output::ReadLine(_) | Output::Reached(_) | Output::Count(_) => {}
        }
        Ok(())
    }

    fn act(&mut self, life: Life, process: ProcessId, acts: Vec<Act>) -> Kept {
        for act in acts {
            match act {
                Act::Say(message) => {
                    self.log(|| format!("host {life} is told {message:?}"));
                    self.after(PIPE, Step::Input(life, Input::Messages(process, vec![message])));
                }
                Act::Step(id, step, delay) => self.after(delay, Step::Run(life, process, id, step)),
                Act::Crash => self.end_process(life, process),
                Act::KillHost => self.end_host(life, Exit::Killed),
                Act::Started(run) => {
                    self.count("runs");
                    self.holds.started(&run, self.now)?;
                    self.chunks.started(&run, self.plugins.runs.values(), &self.promises.rescued)?;
                    self.promises.started(&run, self.plugins.runs.values())?;
                }
                Act::Holds(run) => {
                    self.count("holds");
                    self.holds.asked(run, self.now + PIPE);
                }
                Act::Enqueued(run) => self.promises.enqueued(&run),
                Act::Succeeded(run) => self.promises.succeeded(run),
                Act::Failed(run) => self.promises.failed(run.job),
                Act::StepRuns(run) => {
                    self.count("steps");
                    let check = |tx: &mut Tx| Ok(super::workflows::check_run(tx, &run, &self.promises.rescued));
                    self.store.run(self.clock(), check).unwrap()?;
                }
                Act::StepSucceeded(run) => self.promises.steps.push(run),
            }
        }
        Ok(())
    }

    fn execute(&mut self, life: Life, tag: Option<Tag>, mut request: Request) -> Kept {
        let fate = tag.map_or(Fate::Served, |_| self.wire.fate(&mut self.rng, self.now, life, &request));
        let (mut latency, uncertain) = (self.wire.latency(&mut self.rng, self.now), ErrorKind::Uncertain);
        self.wire.tamper(&mut self.rng, life, &mut request);
        let answer = match fate {
            Fate::Waits(time) => {
                self.after(time, Step::Execute(life, tag, request));
                return Ok(());
            }
            Fate::Refused => Err(Error::store("refused")),
            Fate::MeetsLock => Err(Error::new(ErrorKind::Busy, "locked")),
            Fate::LostRequest => Err(Error::new(uncertain, "lost")),
            Fate::LostAnswer => self.commit(life, &request, false)?.and(Err(Error::new(uncertain, "lost"))),
            Fate::LateCommit => {
                self.after(LEASE, Step::Execute(life, None, request.clone()));
                Err(Error::new(uncertain, "late"))
            }
            Fate::Served | Fate::SlowAnswer(_) => self.commit(life, &request, tag.is_some())?,
        };
        latency += match fate {
            Fate::SlowAnswer(time) => time,
            Fate::MeetsLock => Duration::from_millis(50),
            _ => Duration::ZERO,
        };
        if fate != Fate::Served {
            self.count(&format!("requests: {}", format!("{fate:?}").split('(').next().unwrap()));
        }
        if matches!((&request, fate), (Request::Heartbeat(_), Fate::SlowAnswer(_) | Fate::LostRequest)) {
            self.promises.afflict(life, self.now + latency);
        }
        self.log(|| format!("host {life}: {tag:?} is {fate:?}: {answer:?}"));
        if let Some(tag) = tag {
            self.after(latency, Step::Input(life, Input::Answer(tag, answer)));
        }
        Ok(())
    }

    /// Runs the real SQL, and checks what it did.
    fn commit(&mut self, life: Life, request: &Request, is_awaited: bool) -> Kept<Result<Reply>> {
        let clock = self.clock();
        let answer = self.store.answer(clock, request);
        match (request, &answer) {
            (Request::Heartbeat(beat), Ok(Reply::Heartbeat(reply))) if !reply.lost => {
                self.promises.beat(beat.owner, life, self.now)
            }
            (Request::Fetch(fetch), Ok(Reply::Fetch(reply))) => {
                for (_, taken) in reply.taken.iter().filter(|(queue, _)| &**queue == "chunked") {
                    for jobs in taken.jobs.chunk_by(Claimed::shares_run) {
                        self.count(if jobs.len() == plugins::CHUNK { "chunks: full" } else { "chunks: short" });
                        self.chunks.claimed(jobs, clock, self.promises.has_clock_stepped())?;
                    }
                }
                for job in reply.taken.iter().flat_map(|(_, taken)| &taken.jobs) {
                    self.promises.check_caller(job, fetch)?;
                }
                for (queue, claim) in
                    reply.taken.iter().flat_map(|(queue, it)| it.jobs.iter().map(move |job| (queue, &job.claim)))
                {
                    self.promises.claimed(queue, claim.id, self.now)?;
                    // A claim whose answer nobody waits for starts nothing.
                    if is_awaited {
                        let note = |tx: &mut Tx| self.holds.claimed(tx, life, claim);
                        self.store.run(clock, note).unwrap();
                    }
                    if let Some(group) = &claim.group {
                        self.store
                            .run(self.clock(), |tx| Ok(Promises::check_group(tx, queue, group, claim.id)))
                            .unwrap()?;
                    }
                    self.wire.claims.insert(claim.id, (life, fetch.owner, claim.token));
                }
            }
            (Request::Acquire(.., work), Ok(Reply::Acquire(Grant::Granted))) if work.chunk.is_some() => {
                self.count("chunks: parts");
                self.chunks.starts_left += 1;
            }
            (Request::Rescue(_), Ok(Reply::Rescue(Rescued { jobs, .. }))) => {
                for row in self.store.ints("SELECT id FROM hosts WHERE live = 0") {
                    self.promises.taken_for_dead(row[0].unwrap(), self.now)?;
                }
                (0..*jobs).for_each(|_| self.count("jobs rescued"));
            }
            (Request::Write(_) | Request::Tick(_), Ok(_)) => {
                self.check_new_jobs()?;
                self.deliver_replies();
                self.notify();
            }
            (_, Err(error)) if !error.is_refusal() => return Err(format!("{request:?} failed: {error}")),
            _ => {}
        }
        Ok(answer)
    }

    fn deliver_replies(&mut self) {
        let callers = self.hosts.iter().flat_map(|(life, host)| host.calls.values().map(|(_, owner)| (*life, *owner)));
        for (life, owner) in BTreeSet::from_iter(callers) {
            for calls::Reply { job, answer } in self.write(|tx| calls::replies(tx, owner)).unwrap().0 {
                self.write(|tx| calls::forget(tx, life as i64, &[job])).unwrap();
                if let Some((asker, _)) = self.hosts.get_mut(&life).and_then(|host| host.calls.remove(&job)) {
                    self.after(PIPE, Step::Input(life, Input::Replied(asker, answer.map(raw).map_err(Error::failed))));
                }
            }
        }
    }

    /// Some hints are lost.
    fn notify(&mut self) {
        for life in Vec::from_iter(self.hosts.keys().copied().filter(|_| self.rng.u8(..3) > 0)) {
            let latency = self.wire.latency(&mut self.rng, self.now);
            self.after(latency, Step::Input(life, Input::Notified));
        }
    }

    fn submit(&mut self, jobs: &[Job]) -> Vec<JobId> {
        let ids =
            Vec::from_iter(self.write(|tx| store::queue::enqueue::submit(tx, jobs)).unwrap().iter().map(|job| job.id));
        self.promises.acknowledged.extend(&ids);
        ids
    }

    fn check_new_jobs(&mut self) -> Kept {
        self.store.run(self.clock(), |tx| Ok(self.promises.check_new_jobs(tx))).unwrap()
    }

    fn stop(&mut self, life: Life) {
        self.promises.afflict(life, Duration::MAX);
        self.after(Duration::ZERO, Step::Input(life, Input::Stop));
    }

    /// Stops the hosts once all is done, and the store has forgotten the dead ones.
    fn look_at_end(&mut self) -> Kept {
        let (queues, live) =
            (self.write(Promises::unfinished).unwrap(), self.store.ints("SELECT id FROM hosts WHERE live = 1"));
        let is_up = live.len() == HOSTS && self.hosts.values().filter(|host| host.core.is_set_up()).count() == HOSTS;
        if queues.is_empty() && self.plugins.todo == 0 && is_up {
            self.is_ending = true;
            Vec::from_iter(self.hosts.keys().copied()).into_iter().for_each(|life| self.stop(life));
        } else if self.now > STORM + CALM {
            return Err(format!("not all has finished: {queues:?}, {} to do, {} hosts", self.plugins.todo, live.len()));
        } else {
            self.after(LEASE / 2, Step::LookAtEnd);
        }
        Ok(())
    }
}

//! The plugins' side: what really runs, whatever a host or the store believes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::json;
use workrole_plugin::__private::protocol::{
    self, Bytes, Effects, End, Hold, How, Job, Json, Progress, Refusal, Request, RunId, Stored, ToHost, ToPlugin, Write,
};

use super::{
    workflows::{Functions, StepRun},
    works::{COUNTER, HOLD, Script, TIMEOUT, VALUES, WORKFLOW},
};
use crate::{
    JobId,
    engine::{testkit::raw, types::ProcessId},
    store::types::OwnerId,
};

/// One start of a host. It keeps this through all its incarnations.
pub type HostId = usize;

#[derive(Clone, Debug)]
pub struct Run {
    pub serial: u64,
    pub host_id: HostId,
    pub process: ProcessId,
    pub id: RunId,
    pub owner: OwnerId,
    pub work: String,
    pub job: Option<JobId>,
    pub group: Option<String>,
    pub batch: Option<String>,
    /// The key and the number that a debounced job has in its meta.
    pub edit: Option<(String, String)>,
    /// The run that it shares with the other jobs of its chunk.
    pub chunk: Option<RunId>,
    pub attempt: u32,
    pub script: Script,
    pub started: Duration,
    pub is_calling: bool,
    cancelled: bool,
    lingers: bool,
    emitted: u64,
    /// Of its next step. Any other that is still on the agenda is void.
    step: u64,
}

impl Run {
    /// So that a chunk counts once.
    pub fn is_first_of_run(&self) -> bool {
        self.chunk.is_none_or(|chunk| self.id == chunk + 1)
    }
}

/// What a plugin does, and from `Holds` on what the promises are told of it.
pub enum Action {
    Say(ToHost),
    /// The run's next step comes after this time.
    Step(RunId, u64, Duration),
    Crash,
    KillHost,

    Holds(Run),
    Started(Run),
    /// Its enqueue was acknowledged.
    Enqueued(Run),
    Succeeded(Run),
    /// It failed or timed out by itself, which may cost its job an attempt.
    Failed(Run),
    StepRuns(StepRun),
    StepSucceeded(StepRun),
}

/// Where a message has arrived.
#[derive(Clone, Copy)]
pub struct Address {
    pub host_id: HostId,
    pub process: ProcessId,
    pub owner: OwnerId,
}

/// In milliseconds.
fn draw_duration(rng: &mut fastrand::Rng, work: &str, script: Script) -> u64 {
    match (work, rng.u8(..20)) {
        _ if script == Script::Long => 1500,
        _ if script == Script::IgnoreCancel => 8000,
        ("bursty", _) => 1,
        ("slow", _) | ("single", 17..) => rng.u64(2000..4800),
        ("single" | "debounced", 10..) | ("ordered" | "paired", 17..) | (_, 19) => rng.u64(..2500),
        (_, 14..) => rng.u64(..300),
        _ => rng.u64(..3),
    }
}

fn say_end(id: RunId, how: How) -> Vec<Action> {
    vec![Action::Say(ToHost::End(End::new(id, how)))]
}

fn hangs(run: &Run) -> bool {
    (run.script, run.attempt) == (Script::HangOnce, 1)
}

#[derive(Default)]
pub struct Plugins {
    pub runs: BTreeMap<(HostId, RunId), Run>,
    /// Apart, since one that waits is no run to its host.
    functions: Functions,
    /// What `poll` has left to do.
    pub todo: u32,
    names: BTreeMap<(HostId, ProcessId, usize), String>,
    blocked: BTreeSet<(HostId, ProcessId)>,
    serial: u64,
    times_unavailable: BTreeMap<Option<JobId>, u32>,
    have_held: BTreeSet<Option<JobId>>,
}

impl Plugins {
    pub fn receive(&mut self, rng: &mut fastrand::Rng, now: Duration, to: Address, message: ToPlugin) -> Vec<Action> {
        let Address { host_id, process, owner } = to;
        match message {
            // Of the runs that time out in a blocked process, only the one that blocks it has failed.
            _ if self.blocked.contains(&(host_id, process)) => {
                let ToPlugin::Cancel { id } = message else { return Vec::new() };
                let guilty = self.runs.get(&(host_id, id)).filter(|run| run.script == Script::BlockOnce);
                Vec::from_iter(guilty.cloned().map(Action::Failed))
            }
            ToPlugin::Prepare { id, work, name, .. } => {
                self.names.insert((host_id, process, work), name);
                say_end(id, How::Done)
            }
            ToPlugin::HasWork { id, .. } => {
                vec![Action::Say(ToHost::End(End { result: Some(raw(self.todo > 0)), ..End::new(id, How::Done) }))]
            }
            ToPlugin::Run(run) => match self.names.get(&(host_id, process, run.work)).cloned() {
                None => say_end(run.id, How::Unavailable),
                Some(work) if work == WORKFLOW => self.functions.start(host_id, process, run),
                Some(work) if !run.chunk.is_empty() => self.start_chunk(rng, now, to, &work, run),
                Some(work) => {
                    let (run, takes) = self.start(rng, now, to, &work, run, None);
                    let id = run.id;
                    vec![Action::Started(run), Action::Step(id, 0, takes)]
                }
            },
            ToPlugin::Cancel { id } if self.functions.has(host_id, id) => {
                vec![Action::Say(ToHost::Cancelling { id, stalled: 0 })]
            }
            ToPlugin::Cancel { id } if !self.chunk(host_id, id).is_empty() => self.cancel_chunk(rng, now, host_id, id),
            ToPlugin::Cancel { id } => self.cancel(rng, now, host_id, id),
            ToPlugin::Answer { ask, answer } => match self.runs.get(&(host_id, ask)) {
                Some(run) if !run.cancelled && run.script == Script::Emit && answer.is_ok() => {
                    let pause = if rng.bool() { rng.u64(..200) } else { 0 };
                    vec![Action::Step(ask, run.step, Duration::from_millis(pause))]
                }
                Some(run) if !run.cancelled => self.answered(run.clone(), answer),
                _ => match answer {
                    Ok(answer) => self.functions.answered(rng, host_id, owner, ask, &answer),
                    Err(_) => Vec::new(),
                },
            },
            other => panic!("a host sent {other:?}"),
        }
    }

    /// Also gives how long it takes.
    fn start(
        &mut self,
        rng: &mut fastrand::Rng,
        now: Duration,
        Address { host_id, process, owner }: Address,
        work: &str,
        message: protocol::Run,
        chunk: Option<RunId>,
    ) -> (Run, Duration) {
        let script = match message.job {
            Some(_) => serde_json::from_str::<Option<Script>>(message.payload.get()).unwrap().unwrap_or_default(),
            None => Script::FollowUp,
        };
        self.serial += 1;
        let run = Run {
            serial: self.serial,
            host_id,
            process,
            id: message.id,
            owner,
            work: work.into(),
            job: message.job,
            group: message.group,
            batch: message.batch,
            edit: message.meta.into_iter().next(),
            chunk,
            attempt: message.attempt,
            script,
            started: now,
            is_calling: false,
            cancelled: false,
            lingers: false,
            emitted: 0,
            step: 0,
        };
        self.runs.insert((host_id, run.id), run.clone());
        (run, Duration::from_millis(draw_duration(rng, work, script)))
    }

    /// It takes as long as its last job would.
    fn start_chunk(
        &mut self,
        rng: &mut fastrand::Rng,
        now: Duration,
        to: Address,
        work: &str,
        chunk: protocol::Run,
    ) -> Vec<Action> {
        let mut actions = Vec::new();
        let mut takes = Duration::ZERO;
        for job in chunk.chunk {
            let (run, own_time) = self.start(rng, now, to, work, job, Some(chunk.id));
            actions.push(Action::Started(run));
            takes = own_time;
        }
        actions.push(Action::Step(chunk.id, 0, takes));
        actions
    }

    fn cancel(&mut self, rng: &mut fastrand::Rng, now: Duration, host_id: HostId, id: RunId) -> Vec<Action> {
        let Some(run) = self.runs.get_mut(&(host_id, id)).filter(|run| !run.lingers) else { return Vec::new() };
        let mut actions = Vec::new();
        if now - run.started >= TIMEOUT {
            actions.push(Action::Failed(run.clone()));
        }
        actions.push(Action::Say(ToHost::Cancelling { id, stalled: 0 }));
        if run.script == Script::IgnoreCancel {
            run.cancelled = true;
        } else if !hangs(run) {
            run.cancelled = true;
            run.step += 1;
            let clean_up = if rng.bool() { rng.u64(..1800) } else { 0 };
            actions.push(Action::Step(id, run.step, Duration::from_millis(clean_up)));
        }
        actions
    }

    fn cancel_chunk(&mut self, rng: &mut fastrand::Rng, now: Duration, host_id: HostId, id: RunId) -> Vec<Action> {
        let jobs = self.chunk(host_id, id);
        let mut actions = vec![Action::Say(ToHost::Cancelling { id, stalled: 0 })];
        // A job is to blame for a timeout only if it has its chunk to itself.
        if let [job] = &jobs[..]
            && now - job.started >= TIMEOUT
        {
            actions.push(Action::Failed(job.clone()));
        }
        if rng.bool() || !jobs.iter().any(hangs) {
            self.runs.retain(|_, run| (run.host_id, run.chunk) != (host_id, Some(id)));
            actions.extend(say_end(id, How::Cancelled));
        }
        actions
    }

    pub fn step(&mut self, rng: &mut fastrand::Rng, host_id: HostId, id: RunId, step: u64) -> Vec<Action> {
        if !self.chunk(host_id, id).is_empty() {
            return self.end_chunk(rng, host_id, id);
        }
        if self.functions.has(host_id, id) && !self.blocked.contains(&(host_id, self.functions.process_of(host_id, id)))
        {
            return self.functions.step_ends(host_id, id, step as u32);
        }
        let Some(run) = self.runs.get_mut(&(host_id, id)).filter(|run| run.step == step) else { return Vec::new() };
        if self.blocked.contains(&(host_id, run.process)) {
            return Vec::new();
        }
        // A run makes one request at a time, which has the run's number.
        let ask = |request| vec![Action::Say(ToHost::Ask { id, ask: id, request: raw(json!(request)) })];
        let follow_up = Effects { jobs: vec![Job::new("after", raw(run.serial))], ..Effects::default() };
        run.is_calling = run.script == Script::Call && !run.cancelled;
        if run.script == Script::LingerOnce && run.attempt == 1 && !run.cancelled && !run.lingers {
            run.lingers = true;
            let end = ToHost::End(End { lingers: true, ..End::new(id, How::Failed) });
            return vec![
                Action::Failed(run.clone()),
                Action::Say(end),
                Action::Step(id, step, Duration::from_millis(rng.u64(..4000))),
            ];
        }
        if run.script == Script::Emit && !run.cancelled && run.emitted < VALUES {
            run.emitted += 1;
            return ask(Request::Emit { value: raw(json!([run.serial, run.emitted])) });
        }
        let run = run.clone();
        match run.script {
            _ if run.lingers => {
                self.runs.remove(&(host_id, id));
                vec![Action::Say(ToHost::Settled { id })]
            }
            _ if run.cancelled => self.end(run, How::Cancelled, None),
            Script::FollowUp => self.end(run, How::Done, Some(follow_up)),
            Script::Enqueue => ask(Request::Commit(follow_up)),
            Script::Increment => ask(Request::Read { key: COUNTER.into() }),
            Script::Call => ask(Request::Call { job: Job::new("callee", raw("null")), timeout: 2000 }),
            Script::Grow => {
                let mut job = Job::new("plain", raw("null"));
                job.options_mut().batch = run.batch.clone();
                self.end(run, How::Done, Some(Effects { jobs: vec![job], ..Effects::default() }))
            }
            Script::FailOnce if run.attempt == 1 => self.end(run, How::Failed, None),
            Script::Emit if run.attempt == 1 && rng.bool() => self.end(run, How::Failed, None),
            Script::Emit if rng.u8(..4) == 0 => self.end(run, How::Later, None),
            Script::Permanent => self.end(run, How::Permanent, None),
            Script::Later if rng.bool() => self.end(run, How::Later, None),
            Script::HoldOnce if self.have_held.insert(run.job) => {
                self.runs.remove(&(host_id, id));
                let hold = Some(if run.group.is_some() { Hold::Group } else { Hold::Work });
                let end = End { delay: Some(HOLD.as_millis() as i64), hold, ..End::new(id, How::Later) };
                vec![Action::Holds(run), Action::Say(ToHost::End(end))]
            }
            Script::Unavailable if self.times_unavailable.get(&run.job).is_none_or(|times| *times < 2) => {
                *self.times_unavailable.entry(run.job).or_default() += 1;
                self.end(run, How::Unavailable, None)
            }
            Script::Crash => vec![Action::Crash],
            Script::HangOnce if run.attempt == 1 => {
                vec![Action::Say(ToHost::Progress {
                    id,
                    progress: Progress { fraction: 0.5, message: "stuck".into() },
                })]
            }
            Script::BlockOnce if run.attempt == 1 => {
                self.blocked.insert((host_id, run.process));
                Vec::new()
            }
            Script::KillHost => vec![Action::KillHost],
            _ => self.end(run, How::Done, None),
        }
    }

    fn chunk(&self, host_id: HostId, id: RunId) -> Vec<Run> {
        self.runs.values().filter(|run| (run.host_id, run.chunk) == (host_id, Some(id))).cloned().collect()
    }

    fn end_chunk(&mut self, rng: &mut fastrand::Rng, host_id: HostId, id: RunId) -> Vec<Action> {
        let jobs = self.chunk(host_id, id);
        if self.blocked.contains(&(host_id, jobs[0].process)) || jobs.iter().any(hangs) {
            return Vec::new();
        }
        if jobs.iter().any(|job| job.script == Script::Crash) {
            return vec![Action::Crash];
        }
        let mut actions = Vec::new();
        let mut end = End::new(id, How::Done);
        for act in jobs.iter().flat_map(|job| self.step(rng, host_id, job.id, 0)) {
            match act {
                Action::Say(ToHost::End(own)) => end.outcomes.push(own),
                other => actions.push(other),
            }
        }
        actions.push(Action::Say(ToHost::End(end)));
        actions
    }

    fn answered(&mut self, run: Run, answer: Result<Json, Refusal>) -> Vec<Action> {
        let Ok(answer) = answer else { return self.end(run, How::Failed, None) };
        let mut effects = Effects { fresh: true, ..Effects::default() };
        match run.script {
            Script::Enqueue => {
                return [Action::Enqueued(run.clone())].into_iter().chain(self.end(run, How::Done, None)).collect();
            }
            Script::Increment => {
                let Stored { value, version } = serde_json::from_str(answer.get()).unwrap();
                let value = Some(Bytes(vec![0; value.map_or(0, |bytes| bytes.0.len()) + 1]));
                effects.writes.push(Write { key: COUNTER.into(), value, expect: Some(version) });
            }
            _ => return self.end(run, How::Done, None),
        }
        self.end(run, How::Done, Some(effects))
    }

    fn end(&mut self, run: Run, how: How, effects: Option<Effects>) -> Vec<Action> {
        self.runs.remove(&(run.host_id, run.id));
        if run.work == "poll" && how == How::Done {
            self.todo = self.todo.saturating_sub(1);
        }
        let result = run.job.map(|_| raw(run.serial));
        let end = Action::Say(ToHost::End(End {
            result,
            delay: Some(100),
            effects: effects.map(Box::new),
            ..End::new(run.id, how)
        }));
        match how {
            How::Done => vec![Action::Succeeded(run), end],
            How::Failed | How::Permanent => vec![Action::Failed(run), end],
            _ => vec![end],
        }
    }

    /// Ends one process of a host, or all, and gives what ran in it.
    pub fn kill(&mut self, host_id: HostId, process: Option<ProcessId>) -> Vec<Run> {
        self.functions.kill(host_id, process);
        let is_hit = |run: &mut Run| run.host_id == host_id && process.is_none_or(|process| process == run.process);
        self.runs.extract_if(.., |_, run| is_hit(run)).map(|(_, run)| run).collect()
    }
}

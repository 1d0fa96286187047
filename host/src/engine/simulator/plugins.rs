//! The plugins' side: what really runs, whatever a host or the store believes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use workrole_plugin::__private::protocol::{
    Bytes, Effects, End, Hold, How, Job, Json, Progress, Refusal, Request, RunId, Stored, ToHost, ToPlugin, Write,
};

use super::workflows::{Functions, StepRun, WORKFLOW};
use crate::{
    JobId,
    engine::{
        testkit::{code, raw},
        types::{Code, ProcessId},
    },
    store::types::OwnerId,
};

/// One process of a host, from its start to its end.
pub type Life = usize;

pub const TIMEOUT: Duration = Duration::from_secs(5);
pub const RATE: usize = 5;
pub const CHUNK: usize = 4;
pub const CHUNK_WAIT: i64 = 300;
pub const HOLD: Duration = Duration::from_millis(400);
pub const VALUES: u64 = 6;
/// The state that `Script::Increment` counts in.
pub const COUNTER: &str = "counter";

pub fn drop_in(has_all: bool) -> Code {
    let queue = |name, mut options: serde_json::Value| {
        (options["timeout"], options["backoff"], options["attempts"]) =
            (json!(TIMEOUT.as_millis()), json!(50), json!(3));
        (name, "queue", options)
    };
    let works = [
        queue("plain", json!({"compensate": "undo"})),
        queue("single", json!({"global_concurrency": 1, "priority": 2})),
        queue("rated", json!({"rate": format!("{RATE}/s"), "priority": 1})),
        queue("slow", json!({"concurrency": 2})),
        queue("ordered", json!({"ordered": true})),
        queue("paired", json!({"group_concurrency": 2})),
        queue(
            "chunked",
            json!({"chunk": CHUNK, "chunk_wait": CHUNK_WAIT, "rate": format!("{RATE}/s"), "global_concurrency": 2, "group_concurrency": 2}),
        ),
        queue("bursty", json!({"concurrency": 2, "priority": 4})),
        queue("debounced", json!({})),
        queue("callee", json!({"priority": 3})),
        queue("cron", json!({"schedule": "2s"})),
        (WORKFLOW, "workflow", json!({"backoff": 50})),
        ("poll", "work", json!({"global_concurrency": 1, "poll": 1500, "backoff": 50})),
        ("once", "one-time", json!({"once_per_store": "1"})),
    ];
    code(
        true,
        &Vec::from_iter(works.into_iter().filter(|(name, ..)| has_all || !["single", "slow", "bursty"].contains(name))),
    )
}

pub fn builtins() -> Code {
    code(false, &[("inside", "queue", json!({"backoff": 50})), ("boot", "one-time", json!({"priority": 1}))])
}

/// A job's payload. What a run enqueues goes to the queue `after`, which nothing serves, and holds the run's serial.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Script {
    #[default]
    Succeed,
    /// Succeeds after three quarters of a lease.
    Long,
    /// Takes four leases, also if it is cancelled.
    IgnoreCancel,
    FollowUp,
    Enqueue,
    Increment,
    Call,
    FailOnce,
    Permanent,
    Later,
    /// Its first run puts a hold on its group, or on its work if it has none.
    HoldOnce,
    /// Blames its work in its first two runs, which must cost it no attempt.
    Unavailable,
    Crash,
    HangOnce,
    /// Keeps everything in its process from going on.
    BlockOnce,
    /// Fails, and leaves a thread going on.
    LingerOnce,
    KillHost,
    /// Adds a job to its own batch as it ends.
    Grow,
    /// Emits its serial with each number up to `VALUES`, and then may fail or be put off.
    Emit,
    Workflow,
    Parent,
    /// A workflow that fails after its last step.
    Doomed,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub serial: u64,
    pub life: Life,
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

pub enum Act {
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

fn hangs(run: &Run) -> bool {
    (run.script, run.attempt) == (Script::HangOnce, 1)
}

#[derive(Default)]
pub struct Plugins {
    pub runs: BTreeMap<(Life, RunId), Run>,
    /// Apart, since one that waits is no run to its host.
    functions: Functions,
    /// What `poll` has left to do.
    pub todo: u32,
    names: BTreeMap<(Life, ProcessId, usize), String>,
    blocked: BTreeSet<(Life, ProcessId)>,
    serial: u64,
    blames: BTreeMap<Option<JobId>, u32>,
    have_held: BTreeSet<Option<JobId>>,
}

impl Plugins {
    pub fn receive(
        &mut self,
        rng: &mut fastrand::Rng,
        now: Duration,
        (life, process, owner): (Life, ProcessId, OwnerId),
        message: ToPlugin,
    ) -> Vec<Act> {
        match message {
            // Of the runs that time out in a blocked process, only the one that blocks it has failed.
            _ if self.blocked.contains(&(life, process)) => {
                let ToPlugin::Cancel { id } = message else { return Vec::new() };
                let guilty = self.runs.get(&(life, id)).filter(|run| run.script == Script::BlockOnce);
                Vec::from_iter(guilty.cloned().map(Act::Failed))
            }
            ToPlugin::Prepare { id, work, name, .. } => {
                self.names.insert((life, process, work), name);
                vec![Act::Say(ToHost::End(End::new(id, How::Done)))]
            }
            ToPlugin::HasWork { id, .. } => {
                vec![Act::Say(ToHost::End(End { result: Some(raw(self.todo > 0)), ..End::new(id, How::Done) }))]
            }
            ToPlugin::Run(run) if !run.chunk.is_empty() => {
                let count = run.chunk.len();
                let mut acts = Vec::new();
                for job in run.chunk {
                    let (id, own) = (job.id, self.receive(rng, now, (life, process, owner), ToPlugin::Run(job)));
                    let Some(member) = self.runs.get_mut(&(life, id)) else {
                        return vec![Act::Say(ToHost::End(End::new(run.id, How::Unavailable)))];
                    };
                    member.chunk = Some(run.id);
                    acts.push(Act::Started(member.clone()));
                    if let (Some(Act::Step(_, step, delay)), true) = (own.last(), acts.len() == count) {
                        acts.push(Act::Step(run.id, *step, *delay));
                    }
                }
                acts
            }
            ToPlugin::Run(run) => {
                let Some(work) = self.names.get(&(life, process, run.work)).cloned() else {
                    return vec![Act::Say(ToHost::End(End::new(run.id, How::Unavailable)))];
                };
                if work == WORKFLOW {
                    return self.functions.start(life, process, run);
                }
                let script = serde_json::from_str::<Option<Script>>(run.payload.get()).unwrap().unwrap_or_default();
                let (id, job, attempt, group, batch) = (run.id, run.job, run.attempt, run.group, run.batch);
                let edit = run.meta.into_iter().next();
                let script = if job.is_some() { script } else { Script::FollowUp };
                let millis = match (work.as_str(), rng.u8(..20)) {
                    _ if script == Script::Long => 1500,
                    _ if script == Script::IgnoreCancel => 8000,
                    ("bursty", _) => 1,
                    ("slow", _) | ("single", 17..) => rng.u64(2000..4800),
                    ("single" | "debounced", 10..) | ("ordered" | "paired", 17..) | (_, 19) => rng.u64(..2500),
                    (_, 14..) => rng.u64(..300),
                    _ => rng.u64(..3),
                };
                self.serial += 1;
                let (serial, started, is_calling, cancelled, step) = (self.serial, now, false, false, 0);
                let run = Run {
                    serial,
                    life,
                    process,
                    id,
                    owner,
                    work,
                    job,
                    group,
                    batch,
                    edit,
                    chunk: None,
                    attempt,
                    script,
                    started,
                    is_calling,
                    cancelled,
                    lingers: false,
                    emitted: 0,
                    step,
                };
                self.runs.insert((life, id), run.clone());
                vec![Act::Started(run), Act::Step(id, 0, Duration::from_millis(millis))]
            }
            ToPlugin::Cancel { id } if self.functions.has(life, id) => {
                vec![Act::Say(ToHost::Cancelling { id, stalled: 0 })]
            }
            // A job is to blame for a timeout only if it has its chunk to itself.
            ToPlugin::Cancel { id } if !self.chunk(life, id).is_empty() => {
                let jobs = self.chunk(life, id);
                let mut acts = vec![Act::Say(ToHost::Cancelling { id, stalled: 0 })];
                acts.extend(
                    (jobs.len() == 1 && now - jobs[0].started >= TIMEOUT).then(|| Act::Failed(jobs[0].clone())),
                );
                if rng.bool() || !jobs.iter().any(hangs) {
                    self.runs.retain(|_, run| (run.life, run.chunk) != (life, Some(id)));
                    acts.push(Act::Say(ToHost::End(End::new(id, How::Cancelled))));
                }
                acts
            }
            ToPlugin::Cancel { id } => {
                let Some(run) = self.runs.get_mut(&(life, id)).filter(|run| !run.lingers) else { return Vec::new() };
                let mut acts = Vec::from_iter((now - run.started >= TIMEOUT).then(|| Act::Failed(run.clone())));
                acts.push(Act::Say(ToHost::Cancelling { id, stalled: 0 }));
                if run.script == Script::IgnoreCancel {
                    run.cancelled = true;
                } else if !hangs(run) {
                    (run.cancelled, run.step) = (true, run.step + 1);
                    acts.push(Act::Step(
                        id,
                        run.step,
                        Duration::from_millis(if rng.bool() { rng.u64(..1800) } else { 0 }),
                    ));
                }
                acts
            }
            ToPlugin::Answer { ask, answer } => match self.runs.get(&(life, ask)) {
                Some(run) if !run.cancelled && run.script == Script::Emit && answer.is_ok() => {
                    let pause = if rng.bool() { rng.u64(..200) } else { 0 };
                    vec![Act::Step(ask, run.step, Duration::from_millis(pause))]
                }
                Some(run) if !run.cancelled => self.answered(run.clone(), answer),
                _ => {
                    answer.ok().and_then(|it| self.functions.answered(rng, (life, owner), ask, &it)).unwrap_or_default()
                }
            },
            other => panic!("a host sent {other:?}"),
        }
    }

    pub fn step(&mut self, rng: &mut fastrand::Rng, life: Life, id: RunId, step: u64) -> Vec<Act> {
        if !self.chunk(life, id).is_empty() {
            return self.end_chunk(rng, life, id);
        }
        if self.functions.has(life, id) && !self.blocked.contains(&(life, self.functions.process_of(life, id))) {
            return self.functions.step_ends(life, id, step as u32);
        }
        let Some(run) = self.runs.get_mut(&(life, id)).filter(|run| run.step == step) else { return Vec::new() };
        if self.blocked.contains(&(life, run.process)) {
            return Vec::new();
        }
        // A run makes one request at a time, which has the run's number.
        let ask = |request| vec![Act::Say(ToHost::Ask { id, ask: id, request: raw(json!(request)) })];
        let follow_up = Effects { jobs: vec![Job::new("after", raw(run.serial))], ..Effects::default() };
        run.is_calling = run.script == Script::Call && !run.cancelled;
        if (run.script, run.attempt, run.cancelled, run.lingers) == (Script::LingerOnce, 1, false, false) {
            run.lingers = true;
            let end = ToHost::End(End { lingers: true, ..End::new(id, How::Failed) });
            return vec![
                Act::Failed(run.clone()),
                Act::Say(end),
                Act::Step(id, step, Duration::from_millis(rng.u64(..4000))),
            ];
        }
        if run.script == Script::Emit && !run.cancelled && run.emitted < VALUES {
            run.emitted += 1;
            return ask(Request::Emit { value: raw(json!([run.serial, run.emitted])) });
        }
        let run = run.clone();
        match run.script {
            _ if run.lingers => {
                self.runs.remove(&(life, id));
                vec![Act::Say(ToHost::Settled { id })]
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
                self.runs.remove(&(life, id));
                let hold = Some(if run.group.is_some() { Hold::Group } else { Hold::Work });
                let end = End { delay: Some(HOLD.as_millis() as i64), hold, ..End::new(id, How::Later) };
                vec![Act::Holds(run), Act::Say(ToHost::End(end))]
            }
            Script::Unavailable if self.blames.get(&run.job).is_none_or(|times| *times < 2) => {
                *self.blames.entry(run.job).or_default() += 1;
                self.end(run, How::Unavailable, None)
            }
            Script::Crash => vec![Act::Crash],
            Script::HangOnce if run.attempt == 1 => {
                vec![Act::Say(ToHost::Progress { id, progress: Progress { fraction: 0.5, message: "stuck".into() } })]
            }
            Script::BlockOnce if run.attempt == 1 => {
                self.blocked.insert((life, run.process));
                Vec::new()
            }
            Script::KillHost => vec![Act::KillHost],
            _ => self.end(run, How::Done, None),
        }
    }

    fn chunk(&self, life: Life, id: RunId) -> Vec<Run> {
        self.runs.values().filter(|run| (run.life, run.chunk) == (life, Some(id))).cloned().collect()
    }

    fn end_chunk(&mut self, rng: &mut fastrand::Rng, life: Life, id: RunId) -> Vec<Act> {
        let jobs = self.chunk(life, id);
        if self.blocked.contains(&(life, jobs[0].process)) || jobs.iter().any(hangs) {
            return Vec::new();
        }
        if jobs.iter().any(|job| job.script == Script::Crash) {
            return vec![Act::Crash];
        }
        let (mut acts, mut end) = (Vec::new(), End::new(id, How::Done));
        for act in jobs.iter().flat_map(|job| self.step(rng, life, job.id, 0)) {
            match act {
                Act::Say(ToHost::End(own)) => end.outcomes.push(own),
                other => acts.push(other),
            }
        }
        acts.push(Act::Say(ToHost::End(end)));
        acts
    }

    fn answered(&mut self, run: Run, answer: Result<Json, Refusal>) -> Vec<Act> {
        let Ok(answer) = answer else { return self.end(run, How::Failed, None) };
        let mut effects = Effects { fresh: true, ..Effects::default() };
        match run.script {
            Script::Enqueue => {
                return [Act::Enqueued(run.clone())].into_iter().chain(self.end(run, How::Done, None)).collect();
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

    fn end(&mut self, run: Run, how: How, effects: Option<Effects>) -> Vec<Act> {
        self.runs.remove(&(run.life, run.id));
        self.todo = self.todo.saturating_sub((run.work == "poll" && how == How::Done).into());
        let (result, delay) = (run.job.map(|_| raw(run.serial)), Some(100));
        let end = Act::Say(ToHost::End(End { result, delay, effects: effects.map(Box::new), ..End::new(run.id, how) }));
        match how {
            How::Done => vec![Act::Succeeded(run), end],
            How::Failed | How::Permanent => vec![Act::Failed(run), end],
            _ => vec![end],
        }
    }

    /// Ends one process of a host, or all, and gives what ran in it.
    pub fn kill(&mut self, life: Life, process: Option<ProcessId>) -> Vec<Run> {
        self.functions.kill(life, process);
        let is_hit = |run: &mut Run| run.life == life && process.is_none_or(|process| process == run.process);
        self.runs.extract_if(.., |_, run| is_hit(run)).map(|(_, run)| run).collect()
    }
}

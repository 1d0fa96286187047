//! Workflows' functions as a package runs them, against the real journal, and the two promises about their steps.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use serde_json::json;
use workrole_plugin::__private::protocol::{
    self, End, How, Job, Json, Request, RunId, ToHost,
    durations::Written,
    journal::{Answer, Ask, Is, Op},
};

use super::{
    plugins::{Action, HostId},
    promises::Checked,
    works::{Script, WORKFLOW},
};
use crate::{
    InstanceFilter, InstanceState, JobState,
    engine::{testkit::raw, types::ProcessId},
    store::{Tx, history::event, types::OwnerId, views},
};

/// By each instance, between its steps.
pub const EMITTED: [u64; 4] = [1, 2, 3, 4];
/// The numbers of these requests lie above those of other runs.
const FIRST_ASK: u64 = 1 << 40;

/// A step's code, as it runs.
#[derive(Clone, Debug)]
pub struct StepRun {
    pub key: String,
    pub step: String,
    pub host_id: HostId,
    pub owner: OwnerId,
}

struct Function {
    process: ProcessId,
    key: String,
    script: Script,
    /// What branch 0 has yet to ask, beginning with what it is asking.
    todo: VecDeque<Ask>,
    ahead: VecDeque<Answer>,
    /// By branch.
    running: BTreeMap<u32, StepRun>,
    /// Sent once no step runs.
    end: Option<How>,
}

struct OpenAsk {
    run: RunId,
    branch: u32,
    step: String,
    op: Op,
}

#[derive(Default)]
pub struct Functions {
    all: BTreeMap<(HostId, RunId), Function>,
    asks: BTreeMap<(HostId, u64), OpenAsk>,
    last_ask: u64,
}

fn job(queue: &str, script: Script) -> Option<Job> {
    Some(Job::new(queue, raw(json!(script))))
}

fn program(script: Script, key: &str) -> VecDeque<Ask> {
    let timed = |op, name| Ask {
        offer: Some(true),
        timeout: Some(Written::Millis(1500)),
        on_timeout: Some("continue".into()),
        ..Ask::named(op, name)
    };
    let call = |name| Ask { job: job("callee", Script::Succeed), ..timed(Op::Call, name) };
    let awaited = match script {
        Script::Parent => Ask {
            job: job(WORKFLOW, Script::Workflow),
            key: Some(format!("child of {key}")),
            ..Ask::named(Op::Child, "child")
        },
        _ => call("ask"),
    };
    let race = Ask { branches: Some(2), ..Ask::named(Op::First, "race") };
    let [first, second, third, last] =
        EMITTED.map(|value| Ask { value: Some(raw(value)), ..Ask::named(Op::Emit, "emit") });
    [first, Ask::named(Op::Step, "book"), awaited, second, third, call("ask"), race, Ask::named(Op::Step, "pay"), last]
        .into()
}

fn succeeded() -> Ask {
    Ask { how: Some(How::Done), compensate: job("callee", Script::Succeed), ..Ask::of(Op::StepEnd) }
}

impl Functions {
    pub fn has(&self, host_id: HostId, id: RunId) -> bool {
        self.all.contains_key(&(host_id, id))
    }

    pub fn kill(&mut self, host_id: HostId, process: Option<ProcessId>) {
        self.all.retain(|(own, _), it| *own != host_id || process.is_some_and(|process| process != it.process));
    }

    pub fn start(&mut self, host_id: HostId, process: ProcessId, run: protocol::Run) -> Vec<Action> {
        let key = run.key.unwrap();
        let script = serde_json::from_str(run.payload.get()).unwrap();
        let todo = program(script, &key);
        let function =
            Function { process, key, script, todo, ahead: VecDeque::new(), running: BTreeMap::new(), end: None };
        self.all.insert((host_id, run.id), function);
        self.go_on(host_id, run.id)
    }

    fn ask(&mut self, host_id: HostId, id: RunId, branch: u32, step: &str, ask: Ask) -> Action {
        self.last_ask += 1;
        let number = FIRST_ASK + self.last_ask;
        self.asks.insert((host_id, number), OpenAsk { run: id, branch, step: step.into(), op: ask.op });
        let request = raw(json!(Request::Journal(Ask { branch: Some(branch), ..ask }.into())));
        Action::Say(ToHost::Ask { id, ask: number, request })
    }

    /// Branch 0 goes to its next request.
    fn go_on(&mut self, host_id: HostId, id: RunId) -> Vec<Action> {
        let function = self.all.get_mut(&(host_id, id)).unwrap();
        let mut replayed = 0;
        while let Some(ask) = function.todo.pop_front() {
            if function.ahead.pop_front_if(|answer| answer.is_for(&ask)).is_none() {
                let step = ask.name.clone().unwrap();
                return vec![self.ask(host_id, id, 0, &step, Ask { replayed: Some(replayed), ..ask })];
            }
            replayed += 1;
        }
        let how = if function.script == Script::Doomed { How::Permanent } else { How::Done };
        self.end(host_id, id, how)
    }

    fn end(&mut self, host_id: HostId, id: RunId, how: How) -> Vec<Action> {
        let function = self.all.get_mut(&(host_id, id)).unwrap();
        function.end = Some(how);
        if !function.running.is_empty() {
            return Vec::new();
        }
        self.all.remove(&(host_id, id));
        vec![Action::Say(ToHost::End(End::error(id, how, "it is doomed")))]
    }

    pub fn answered(
        &mut self,
        rng: &mut fastrand::Rng,
        host_id: HostId,
        owner: OwnerId,
        ask: u64,
        answer: &Json,
    ) -> Vec<Action> {
        let Some(OpenAsk { run: id, branch, step, op }) = self.asks.remove(&(host_id, ask)) else { return Vec::new() };
        let Some(function) = self.all.get_mut(&(host_id, id)) else { return Vec::new() };
        if op == Op::BranchEnd {
            return Vec::new();
        }
        let answer: Answer = serde_json::from_str(answer.get()).unwrap();
        match answer.is {
            Is::Stop if branch == 0 => self.end(host_id, id, How::Suspended),
            Is::Stop => Vec::new(),
            Is::Run => {
                let run = StepRun { key: function.key.clone(), step, host_id, owner };
                function.running.insert(branch, run.clone());
                let takes = Duration::from_millis(if rng.bool() { rng.u64(..600) } else { 0 });
                vec![Action::StepRuns(run), Action::Step(id, branch.into(), takes)]
            }
            Is::Offer => vec![self.ask(host_id, id, branch, &step, succeeded())],
            _ if branch != 0 => vec![self.ask(host_id, id, branch, &step, Ask::of(Op::BranchEnd))],
            _ if step == "race" => {
                let first: u32 = answer.value.unwrap().get().parse().unwrap();
                let limit = Ask { delay: Some(Written::Millis(100)), ..Ask::named(Op::Sleep, "limit") };
                vec![
                    self.ask(host_id, id, first, "race/0/try", Ask::named(Op::Step, "try")),
                    self.ask(host_id, id, first + 1, "race/1/limit", limit),
                    self.ask(host_id, id, 0, "join", Ask::of(Op::Join)),
                ]
            }
            _ => {
                function.ahead = answer.ahead.unwrap_or_default().into();
                self.go_on(host_id, id)
            }
        }
    }

    /// The code of the branch's step has succeeded. It never looks whether it is cancelled.
    pub fn step_ends(&mut self, host_id: HostId, id: RunId, branch: u32) -> Vec<Action> {
        let function = self.all.get_mut(&(host_id, id)).unwrap();
        let Some(run) = function.running.remove(&branch) else { return Vec::new() };
        let end = function.end;
        let mut actions = vec![self.ask(host_id, id, branch, &run.step, succeeded()), Action::StepSucceeded(run)];
        if let Some(how) = end {
            actions.extend(self.end(host_id, id, how));
        }
        actions
    }

    pub fn process_of(&self, host_id: HostId, id: RunId) -> ProcessId {
        self.all[&(host_id, id)].process
    }
}

/// No step that is saved runs again, except in a host that the store has written off.
pub fn check_run(tx: &mut Tx, run: &StepRun, rescued: &BTreeSet<OwnerId>) -> Checked {
    let history = views::instances::show(tx, WORKFLOW, &run.key).unwrap().history;
    let is_saved = history.iter().any(|entry| entry.event == event::DONE && entry.step.as_ref() == Some(&run.step));
    if is_saved && !rescued.contains(&run.owner) { Err(format!("{run:?} was saved, and runs again")) } else { Ok(()) }
}

/// Every instance has ended as it should, and has compensated all that succeeded unless it is done. `succeeded` are the
/// steps whose hosts have lived to hear of it.
pub fn check_end(tx: &mut Tx, succeeded: &[&StepRun], cancelled: &BTreeSet<String>) -> Checked {
    for flow in views::instances::list(tx, &InstanceFilter::default(), 1000).unwrap() {
        let history = views::instances::show(tx, WORKFLOW, &flow.key).unwrap().history;
        let is_doomed = flow.input.decode::<Script>().unwrap() == Script::Doomed;
        let is_right = match flow.state {
            InstanceState::Done => !is_doomed,
            InstanceState::Failed => is_doomed,
            state => state == InstanceState::Cancelled && cancelled.iter().any(|key| flow.key.ends_with(key)),
        };
        if !is_right {
            return Err(format!("{flow:?} has not ended as it should"));
        }
        let steps = |event: &str| Vec::from_iter(history.iter().filter(|it| it.event == event).flat_map(|it| &it.step));
        let (begun, undone) = (steps(event::WAITING), steps(event::COMPENSATING));
        if BTreeSet::from_iter(&begun).len() < begun.len() || BTreeSet::from_iter(&undone).len() < undone.len() {
            return Err(format!("{flow:?} has begun a wait or a compensation twice"));
        }
        let mut is_done = |job| views::jobs::show(tx, job).unwrap().state == JobState::Done;
        let calls = history.iter().filter(|entry| entry.event == event::WAITING && entry.job.is_some_and(&mut is_done));
        let own = succeeded.iter().filter(|run| run.key == flow.key).map(|run| &run.step);
        let left = calls.flat_map(|entry| &entry.step).chain(own).find(|step| !undone.contains(step));
        match (flow.state == InstanceState::Done, left) {
            (true, _) if !undone.is_empty() => return Err(format!("{flow:?} is done, and has compensated")),
            (false, Some(step)) => return Err(format!("{step:?} has succeeded, and {flow:?} has not compensated it")),
            _ => {}
        }
    }
    Ok(())
}

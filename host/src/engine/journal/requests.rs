//! Reading and checking what a workflow's code asks for.

use std::time::Duration;

use workrole_plugin::__private::{
    limits,
    protocol::{
        Job, JobMeta,
        durations::Written,
        journal::{Ask, Op},
        workflow::Start,
    },
};

use crate::{
    commands::{self, Enqueue},
    store::history::{Starts, kind},
};

/// Each reminder adds to the history, so a timeout of zero must not become a flood.
pub(super) const SHORTEST_REMINDER: i64 = 100;
const MOST_BRANCHES: usize = 1000;

/// The rule that a request breaks.
type Checked<T> = Result<T, String>;

/// A request that has a name.
pub(super) enum RequestKind {
    Step { is_in_transaction: bool },
    Sleep(i64),
    SleepUntil(i64),
    Wait(Box<Wait>),
    Enqueue(Box<Job>),
    Batch { fails_fast: bool },
    Fork { branches: usize, is_race: bool },
    Patched(String),
}

/// For a signal, or for the answer to what it starts.
#[derive(Default)]
pub(super) struct Wait {
    /// The names of the signals that it takes. Without any, it takes its step's answer.
    pub signals: Vec<String>,
    pub starts: Option<Box<Starts>>,
    pub timeout: Option<Timeout>,
    pub deadline: Option<i64>,
    pub reminder: Option<Job>,
    /// The code must see a value before it is saved.
    pub wants_offer: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Timeout {
    pub after: i64,
    pub policy: Policy,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Policy {
    Terminate,
    Continue,
    Remind,
}

impl Policy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Terminate => "terminate",
            Self::Continue => "continue",
            Self::Remind => "remind",
        }
    }

    fn parse(text: &str) -> Checked<Self> {
        match text {
            "terminate" => Ok(Self::Terminate),
            "continue" => Ok(Self::Continue),
            "remind" => Ok(Self::Remind),
            _ => {
                Err(format!("on_timeout: {:?} is no policy; use terminate, continue or remind", limits::excerpt(text)))
            }
        }
    }
}

impl RequestKind {
    /// Also gives the kind of step. Jobs inherit `meta`.
    pub fn read(mut ask: Ask, name: &str, meta: &JobMeta) -> Checked<(Self, String)> {
        let mut given_job = || ask.job.take().ok_or_else(|| format!("{name:?} has no job"));
        Ok(match ask.op {
            Op::Sleep => (Self::Sleep(duration("delay", &ask.delay)?.unwrap_or(0)), kind::SLEEP.into()),
            Op::SleepUntil => (Self::SleepUntil(time(&ask.at)?.min(Job::LATEST)), kind::SLEEP_UNTIL.into()),
            Op::Signal => {
                let signals = std::iter::once(name.into()).chain(ask.was.clone()).collect();
                (Self::Wait(Wait { signals, ..wait(ask, name, meta)? }.into()), kind::SIGNAL.into())
            }
            Op::Call => {
                let call = own_job(given_job()?, "a call", meta)?;
                let kind = format!("{}{}", kind::CALL, call.queue);
                (Self::Wait(Wait { starts: Some(Starts::Call(call).into()), ..wait(ask, name, meta)? }.into()), kind)
            }
            Op::Child => {
                let job = job(given_job()?, meta)?;
                let start =
                    Start { key: ask.key.take().unwrap_or_default(), job, detached: ask.detached == Some(true) };
                start.check()?;
                let kind = format!("{}{}", kind::CHILD, start.job.queue);
                (Self::Wait(Wait { starts: Some(Starts::Child(start).into()), ..wait(ask, name, meta)? }.into()), kind)
            }
            Op::Enqueue => (Self::Enqueue(job(given_job()?, meta)?.into()), kind::ENQUEUE.into()),
            Op::Batch => (Self::Batch { fails_fast: ask.fail_fast == Some(true) }, kind::BATCH.into()),
            Op::All | Op::First => {
                let branches = ask.branches.unwrap_or(0);
                let is_race = ask.op == Op::First;
                let least = usize::from(is_race);
                if !(least..=MOST_BRANCHES).contains(&branches) {
                    return Err(format!("{name:?} has {branches} branches; give it from {least} to {MOST_BRANCHES}"));
                }
                (Self::Fork { branches, is_race }, if is_race { kind::RACE } else { kind::ALL }.into())
            }
            Op::Patched => (Self::Patched(name.into()), kind::PATCH.into()),
            _ => (Self::Step { is_in_transaction: ask.transaction == Some(true) }, kind::STEP.into()),
        })
    }
}

/// The request for a step of this kind, with the queue that it names. None for one whose answer cannot be sent ahead.
pub(super) fn op_of(step_kind: &str) -> Option<(Op, Option<&str>)> {
    let op = match step_kind {
        kind::STEP => Op::Step,
        kind::SLEEP => Op::Sleep,
        kind::SLEEP_UNTIL => Op::SleepUntil,
        kind::SIGNAL => Op::Signal,
        kind::ENQUEUE => Op::Enqueue,
        kind::BATCH => Op::Batch,
        _ => {
            let call = step_kind.strip_prefix(kind::CALL).map(|queue| (Op::Call, Some(queue)));
            return call.or_else(|| step_kind.strip_prefix(kind::CHILD).map(|workflow| (Op::Child, Some(workflow))));
        }
    };
    Some((op, None))
}

fn wait(ask: Ask, name: &str, meta: &JobMeta) -> Checked<Wait> {
    let policy = match &ask.on_timeout {
        Some(text) => Policy::parse(text)?,
        None => Policy::Terminate,
    };
    let timeout = duration("timeout", &ask.timeout)?;
    let deadline = duration("deadline", &ask.deadline)?;
    if let (Some(interval @ ..SHORTEST_REMINDER), Policy::Remind) = (timeout, policy) {
        let interval = Duration::from_millis(interval as u64);
        return Err(format!("{name:?} would remind every {interval:?}; give at least {SHORTEST_REMINDER}ms"));
    }
    if timeout.is_none() && policy == Policy::Remind {
        return Err(format!("{name:?} is to remind, but has no timeout; give it one, which is the interval"));
    }
    Ok(Wait {
        timeout: timeout.or(deadline).map(|after| Timeout { after, policy }),
        deadline,
        reminder: ask.reminder.map(|reminder| job(reminder, meta)).transpose()?,
        wants_offer: ask.offer == Some(true),
        ..Wait::default()
    })
}

pub(super) fn duration(field: &str, written: &Option<Written>) -> Checked<Option<i64>> {
    let Some(written) = written else { return Ok(None) };
    let millis = written.millis().map_err(|rule| format!("{field}: {rule}"))?;
    Ok(Some(millis.clamp(0, limits::millis(limits::LONGEST))))
}

fn time(written: &Option<Written>) -> Checked<i64> {
    match written {
        Some(Written::Millis(time)) => Ok(*time),
        Some(Written::Text(text)) => commands::time(text),
        _ => Err("at: the sleep has no time".into()),
    }
}

fn job(mut job: Job, meta: &JobMeta) -> Checked<Job> {
    Enqueue::read_written(&mut job)?;
    job.inherit(meta);
    job.check()?;
    Ok(job)
}

/// A job that only its step can make, and that the step counts.
pub(super) fn own_job(given: Job, what: &str, meta: &JobMeta) -> Checked<Job> {
    let job = job(given, meta)?;
    if job.key.is_some() {
        return Err(format!("{what} cannot have a key; its step already makes it unique"));
    }
    job.check_tied(what)?;
    Ok(job)
}

pub(super) fn compensation(given: Option<Job>, meta: &JobMeta) -> Checked<Option<Box<Job>>> {
    let Some(given) = given else { return Ok(None) };
    let job = job(given, meta)?;
    job.check_tied("a compensation")?;
    Ok(Some(job.into()))
}

/// A step's result, as text.
pub(super) fn result(ask: &Ask) -> Checked<String> {
    let result = ask.result.as_ref().map_or("null", |result| result.get());
    limits::json("result", result)?;
    Ok(result.into())
}

/// What is said to code that does not ask for one thing at a time.
pub(super) fn out_of_turn(name: &str, open: &str, is_inside: bool, fix: &str) -> String {
    if is_inside {
        return format!("{name:?} is inside the step {open:?}, where replay would not find it; move it out");
    }
    format!(
        "{name:?} began while {open:?} had not ended, as with `gather`, `Promise.all`, `join!` or a missing `await`; {fix}"
    )
}

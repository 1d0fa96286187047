//! What users and chance do to a run, all drawn from its seed beforehand.

use std::time::Duration;

use super::{plugins::Script, promises::LEASE};

/// After this, nothing more goes wrong, and all must finish.
pub const STORM: Duration = Duration::from_secs(15);

/// A `usize` picks among the hosts, processes or jobs that there are by then.
#[derive(Debug)]
pub enum Incident {
    /// Through a host, which may have a claim standing by.
    Enqueue(usize, &'static str, Vec<Script>),
    /// Jobs of a few groups, some of them in a batch, which is closed some time later.
    Import(&'static str, Option<String>, Vec<(u8, Script)>),
    Close(String),
    /// A job that replaces the one with this key.
    Edit(u8, Script),
    StartWorkflow(Script),
    /// The latest that was started.
    CancelWorkflow,
    PauseGroup(bool),
    Todo,
    Cancel(usize),
    Pause(bool),

    Kill(usize),
    Stop(usize),
    Freeze(usize, Duration),
    CutOff(usize, Duration),
    Crash(usize, usize),
    /// The next process that loads a library dies before its host is told that it has.
    CrashNextLoad,
    Swap(usize),
    Reload,

    /// The store refuses all, makes all wait, has one row locked, or is far away.
    Outage(Duration),
    Stall(Duration),
    Lock(Duration),
    Distance(Duration),
    ClockStep(i64),
}

impl Incident {
    pub fn name(&self) -> String {
        format!("{self:?}").chars().take_while(char::is_ascii_alphabetic).collect()
    }
}

/// `full_hosts` is how many hosts have every work.
pub fn draw(rng: &mut fastrand::Rng, full_hosts: usize) -> Vec<(Duration, Incident)> {
    let mut incidents = Vec::new();
    let when = |rng: &mut fastrand::Rng| STORM.mul_f64(rng.f64());
    for _ in 0..40 {
        use Script::*;
        let (queue, scripts): (_, &[_]) = match rng.u8(..11) {
            0..2 => ("single", &[Succeed, FollowUp, FailOnce]),
            2 => ("rated", &[Succeed, FollowUp, HoldOnce]),
            10 => ("slow", &[Succeed, FollowUp]),
            3 => ("inside", &[Succeed, FollowUp, Increment, Emit, IgnoreCancel]),
            4 if rng.bool() => ("plain", &[Succeed, FollowUp, Crash, HangOnce, BlockOnce, LingerOnce]),
            _ => {
                ("plain", &[Succeed, FollowUp, Enqueue, Increment, Call, FailOnce, Permanent, Later, Unavailable, Emit])
            }
        };
        let scripts = (0..rng.usize(1..if ["single", "slow"].contains(&queue) { 3 } else { 8 }))
            .map(|_| scripts[rng.usize(..scripts.len())]);
        let scripts = scripts.collect();
        incidents.push((when(rng), Incident::Enqueue(rng.usize(..), queue, scripts)));
    }
    incidents.extend((rng.u8(..5) == 0).then(|| (when(rng), Incident::Enqueue(0, "inside", vec![Script::KillHost]))));
    for _ in 0..4 {
        let (paused, cancel) = (when(rng), Incident::Cancel(rng.usize(..)));
        incidents.extend([Incident::Todo, Incident::Todo, cancel].map(|it| (when(rng), it)));
        for script in [Script::Workflow, Script::Parent, Script::Doomed] {
            let at = when(rng);
            incidents.push((at, Incident::StartWorkflow(script)));
            incidents.extend(rng.bool().then(|| (at + LEASE.mul_f64(rng.f64()), Incident::CancelWorkflow)));
        }
        incidents.extend([(paused, Incident::Pause(true)), (paused + LEASE / 4, Incident::Pause(false))]);
    }
    for import in 0..6 {
        use Script::*;
        let (at, queue) = (when(rng), ["ordered", "paired"][import % 2]);
        let batch = rng.bool().then(|| format!("batch-{import}"));
        let scripts =
            [Succeed, FollowUp, FailOnce, Permanent, Later, HoldOnce, if batch.is_some() { Grow } else { Succeed }];
        let jobs = (0..rng.usize(..9)).map(|_| (rng.u8(..2), scripts[rng.usize(..scripts.len())])).collect();
        incidents.extend(batch.clone().map(|batch| (at + LEASE.mul_f64(rng.f64()), Incident::Close(batch))));
        incidents.push((at, Incident::Import(queue, batch, jobs)));
        incidents.extend(
            [Succeed, FailOnce].map(|script| (at + LEASE.mul_f64(rng.f64()), Incident::Edit(rng.u8(..2), script))),
        );
    }
    for import in 0..4 {
        use Script::*;
        let scripts = [Succeed, Succeed, FollowUp, FailOnce, Permanent, Later, HoldOnce];
        let mut jobs = Vec::from_iter((0..rng.usize(1..8)).map(|_| (rng.u8(..3), scripts[rng.usize(..scripts.len())])));
        jobs.extend((import == 0).then(|| (0, [Crash, HangOnce][rng.usize(..2)])));
        incidents.push((when(rng), Incident::Import("chunked", None, jobs)));
    }
    let paused = when(rng);
    incidents.extend([(paused, Incident::PauseGroup(true)), (paused + LEASE, Incident::PauseGroup(false))]);
    // Quick jobs have hosts claim ahead, and there is one long job more than they have room for. It is handed back,
    // and then claimed again by a host whose hand-back may yet arrive a second time.
    let burst = [vec![Script::Succeed; 6 * full_hosts], vec![Script::Long; 2 * full_hosts + 1]].concat();
    incidents.push((LEASE / 8, Incident::Enqueue(0, "bursty", burst)));
    // The first host may be the only one with this work, and then meets its own void run as it thaws.
    let frozen = when(rng) / 4 + LEASE;
    incidents.push((frozen - LEASE / 8, Incident::Enqueue(0, "slow", vec![Script::Succeed; 2])));
    incidents.push((frozen, Incident::Freeze(0, LEASE.mul_f64(1.3 + 0.5 * rng.f64()))));
    for _ in 0..rng.usize(2..16) {
        let (host, time) = (rng.usize(..), LEASE.mul_f64(0.2 + 2.3 * rng.f64()));
        let fault = match rng.u8(..14) {
            0 => Incident::Kill(host),
            1 => Incident::Stop(host),
            2..5 => Incident::Freeze(host, time),
            5 => Incident::CutOff(host, time),
            6 => Incident::Crash(host, rng.usize(..)),
            7 if host % 2 == 0 => Incident::Reload,
            7 => Incident::Swap(host),
            8 => Incident::Outage(time),
            9 => Incident::Stall(time),
            10 => Incident::Lock(time),
            11 => Incident::Distance(time),
            12 => Incident::ClockStep(rng.i64(-3000..3000)),
            _ => Incident::ClockStep(rng.i64(-10_000..600_000)),
        };
        incidents.push((when(rng), fault));
    }
    incidents
}

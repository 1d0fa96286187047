//! What users and chance do to a run, all drawn from its seed beforehand.

use std::time::Duration;

use super::{promises::LEASE, works::Script};

/// After this, nothing more goes wrong, and all must finish.
pub const FAULT_PERIOD: Duration = Duration::from_secs(15);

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
    /// The polled work gets one more thing to do.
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

/// `full_hosts` is how many hosts have every work.
pub fn draw(rng: &mut fastrand::Rng, full_hosts: usize) -> Vec<(Duration, Incident)> {
    let mut draw = Draw { rng, incidents: Vec::new() };
    draw.enqueues();
    draw.operations();
    draw.groups_and_keys();
    draw.chunks();
    draw.rare_orders(full_hosts);
    draw.faults();
    draw.incidents
}

struct Draw<'a> {
    rng: &'a mut fastrand::Rng,
    incidents: Vec<(Duration, Incident)>,
}

impl Draw<'_> {
    fn any_time(&mut self) -> Duration {
        FAULT_PERIOD.mul_f64(self.rng.f64())
    }

    fn soon_after(&mut self, time: Duration) -> Duration {
        time + LEASE.mul_f64(self.rng.f64())
    }

    fn one_of(&mut self, scripts: &[Script]) -> Script {
        scripts[self.rng.usize(..scripts.len())]
    }

    fn add(&mut self, at: Duration, incident: Incident) {
        self.incidents.push((at, incident));
    }

    fn add_at_any_time(&mut self, incident: Incident) {
        let at = self.any_time();
        self.add(at, incident);
    }

    fn enqueues(&mut self) {
        use Script::*;
        for _ in 0..40 {
            let (queue, scripts): (_, &[_]) = match self.rng.u8(..11) {
                0..2 => ("single", &[Succeed, FollowUp, FailOnce]),
                2 => ("rated", &[Succeed, FollowUp, HoldOnce]),
                10 => ("slow", &[Succeed, FollowUp]),
                3 => ("inside", &[Succeed, FollowUp, Increment, Emit, IgnoreCancel]),
                4 if self.rng.bool() => ("plain", &[Succeed, FollowUp, Crash, HangOnce, BlockOnce, LingerOnce]),
                _ => (
                    "plain",
                    &[Succeed, FollowUp, Enqueue, Increment, Call, FailOnce, Permanent, Later, Unavailable, Emit],
                ),
            };
            let count = self.rng.usize(1..if ["single", "slow"].contains(&queue) { 3 } else { 8 });
            let scripts = (0..count).map(|_| self.one_of(scripts)).collect();
            let at = self.any_time();
            let host = self.rng.usize(..);
            self.add(at, Incident::Enqueue(host, queue, scripts));
        }
        if self.rng.u8(..5) == 0 {
            self.add_at_any_time(Incident::Enqueue(0, "inside", vec![KillHost]));
        }
    }

    fn operations(&mut self) {
        for _ in 0..4 {
            let paused = self.any_time();
            for incident in [Incident::Todo, Incident::Todo, Incident::Cancel(self.rng.usize(..))] {
                self.add_at_any_time(incident);
            }
            for script in [Script::Workflow, Script::Parent, Script::Doomed] {
                let started = self.any_time();
                self.add(started, Incident::StartWorkflow(script));
                if self.rng.bool() {
                    let cancelled = self.soon_after(started);
                    self.add(cancelled, Incident::CancelWorkflow);
                }
            }
            self.add(paused, Incident::Pause(true));
            self.add(paused + LEASE / 4, Incident::Pause(false));
        }
    }

    fn groups_and_keys(&mut self) {
        use Script::*;
        for import in 0..6 {
            let at = self.any_time();
            let batch = if self.rng.bool() { Some(format!("batch-{import}")) } else { None };
            let scripts =
                [Succeed, FollowUp, FailOnce, Permanent, Later, HoldOnce, if batch.is_some() { Grow } else { Succeed }];
            let jobs = (0..self.rng.usize(..9)).map(|_| (self.rng.u8(..2), self.one_of(&scripts))).collect();
            if let Some(batch) = batch.clone() {
                let closed = self.soon_after(at);
                self.add(closed, Incident::Close(batch));
            }
            self.add(at, Incident::Import(["ordered", "paired"][import % 2], batch, jobs));
            for script in [Succeed, FailOnce] {
                let edited = self.soon_after(at);
                let key = self.rng.u8(..2);
                self.add(edited, Incident::Edit(key, script));
            }
        }
    }

    fn chunks(&mut self) {
        use Script::*;
        for import in 0..4 {
            let scripts = [Succeed, Succeed, FollowUp, FailOnce, Permanent, Later, HoldOnce];
            let mut jobs = Vec::from_iter((0..self.rng.usize(1..8)).map(|_| (self.rng.u8(..3), self.one_of(&scripts))));
            if import == 0 {
                jobs.push((0, self.one_of(&[Crash, HangOnce])));
            }
            self.add_at_any_time(Incident::Import("chunked", None, jobs));
        }
    }

    /// What chance alone would seldom bring about.
    fn rare_orders(&mut self, full_hosts: usize) {
        let paused = self.any_time();
        self.add(paused, Incident::PauseGroup(true));
        self.add(paused + LEASE, Incident::PauseGroup(false));
        // Quick jobs have hosts claim ahead, and there is one long job more than they have room for. It is handed back,
        // and then claimed again by a host whose hand-back may yet arrive a second time.
        let burst = [vec![Script::Succeed; 6 * full_hosts], vec![Script::Long; 2 * full_hosts + 1]].concat();
        self.add(LEASE / 8, Incident::Enqueue(0, "bursty", burst));
        // The first host may be the only one with this work, and then meets its own void run as it thaws.
        let frozen = self.any_time() / 4 + LEASE;
        let time = LEASE.mul_f64(1.3 + 0.5 * self.rng.f64());
        self.add(frozen - LEASE / 8, Incident::Enqueue(0, "slow", vec![Script::Succeed; 2]));
        self.add(frozen, Incident::Freeze(0, time));
    }

    fn faults(&mut self) {
        for _ in 0..self.rng.usize(2..16) {
            let host = self.rng.usize(..);
            let time = LEASE.mul_f64(0.2 + 2.3 * self.rng.f64());
            let fault = match self.rng.u8(..14) {
                0 => Incident::Kill(host),
                1 => Incident::Stop(host),
                2..5 => Incident::Freeze(host, time),
                5 => Incident::CutOff(host, time),
                6 => Incident::Crash(host, self.rng.usize(..)),
                7 if host.is_multiple_of(2) => Incident::Reload,
                7 => Incident::Swap(host),
                8 => Incident::Outage(time),
                9 => Incident::Stall(time),
                10 => Incident::Lock(time),
                11 => Incident::Distance(time),
                12 => Incident::ClockStep(self.rng.i64(-3000..3000)),
                _ => Incident::ClockStep(self.rng.i64(-10_000..600_000)),
            };
            self.add_at_any_time(fault);
        }
    }
}

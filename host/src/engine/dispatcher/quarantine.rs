//! When a job that is under suspicion may start. Other jobs pass it meanwhile.
//!
//! | The job | Starts |
//! |---|---|
//! | was in a process that crashed | in the process of its cohort |
//! | has crashed a process by itself | in a process of its own |
//! | was in a chunk that hung or crashed | with a part of that chunk |
//! | has hung or crashed a chunk by itself | in a chunk of its own |
//! | has outlived hosts | beside ever fewer like it, until it is the only one, and a death of the host is a strike against it |
//! | has one strike left | with nothing else on the host, so that no other job's fault can end it |
//! | still has a run here, under a claim that is void | once that has ended |

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::__private::protocol::RunId;

use super::{
    gates::Gates,
    work::{Suspect, Work},
    works::Works,
};
use crate::{
    JobId,
    engine::types::{Cohort, EngineContext, Event, Start, Task, Waiter, WorkId},
    store::types::{Claimed, STRIKES, Write},
};

/// The most processes that hold suspects.
const PROCESSES: usize = 32;
/// After so many deaths of its host, a job that runs in the host's own process is a suspect.
const DEATHS: u32 = 2;
/// A job in a child process cannot crash its host. It can still use up the machine's memory, so patience has an end.
const DEATHS_IF_ISOLATED: u32 = 10;

#[derive(Default)]
pub(super) struct Quarantine {
    runs_by_cohort: BTreeMap<Cohort, usize>,
    /// The running jobs that may have killed hosts.
    host_killers: BTreeSet<JobId>,
    sole_suspect: Option<SoleSuspect>,
    void_runs: BTreeMap<RunId, VoidRun>,
}

/// The one job against which a death of the host is held. The store must know of that before it starts.
#[derive(Clone, Copy)]
struct SoleSuspect {
    work: WorkId,
    job: JobId,
    /// It is to have the host to itself.
    is_exclusive: bool,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Chosen,
    Writing,
    Written,
    Running,
}

/// It goes on, though the host has lost its claim or permit.
struct VoidRun {
    work: WorkId,
    jobs: Vec<JobId>,
}

fn may_have_killed_hosts(job: &Claimed, work: &Work) -> bool {
    job.interruptions >= if work.isolated { DEATHS_IF_ISOLATED } else { DEATHS }
}

/// How many jobs that may have killed hosts can run at once, if this is one of them. Each further death halves that.
fn most_at_once(job: &Claimed, work: &Work, slots: usize) -> usize {
    if !work.isolated {
        return 1;
    }
    let halvings = job.interruptions - DEATHS_IF_ISOLATED + 1;
    (slots >> halvings.min(31)).max(1)
}

impl Quarantine {
    pub fn concerns(&self, job: &Claimed, work: &Work) -> bool {
        let can_be_apart = work.isolated || work.spec.info.chunk.is_some();
        (job.own_process && can_be_apart) || may_have_killed_hosts(job, work) || self.has_void_run(job.claim.id)
    }

    fn has_void_run(&self, job: JobId) -> bool {
        self.void_runs.values().any(|run| run.jobs.contains(&job))
    }

    /// The store has freed these runs' shares of a global limit, but they still use them.
    pub fn has_void_runs(&self, work: WorkId) -> bool {
        self.void_runs.values().any(|run| run.work == work)
    }

    pub fn mark_void(&mut self, run: RunId, start: &Start) {
        if let Some(work) = start.work
            && start.is_leased()
        {
            let jobs = start.task.jobs().iter().map(|job| job.claim.id).collect();
            self.void_runs.insert(run, VoidRun { work, jobs });
        }
    }

    /// The work whose job is to have the host to itself, while that keeps all else from starting.
    pub fn exclusive(&mut self, works: &Works, taken: usize) -> Option<WorkId> {
        let sole = self.sole_suspect?;
        let is_running = sole.stage == Stage::Running;
        if !is_running && !works[sole.work].suspects.iter().any(|suspect| suspect.job.claim.id == sole.job) {
            // It has been handed back.
            self.sole_suspect = None;
            return None;
        }
        // While it waits for a call it holds no slot, and its callee must run.
        let awaits_call = is_running && taken == 0;
        if sole.is_exclusive && !awaits_call { Some(sole.work) } else { None }
    }

    /// Takes the first of the work's suspects that may start now, with the rest of its chunk.
    pub fn release(
        &mut self,
        cx: &mut EngineContext,
        id: WorkId,
        work: &mut Work,
        gates: Gates,
    ) -> Option<(Task, Option<Cohort>)> {
        let index = work.suspects.iter().position(|suspect| self.admits(cx, id, work, suspect, gates))?;
        let Suspect { job, cohort } = work.suspects.remove(index)?;
        if let Some(cohort) = cohort {
            *self.runs_by_cohort.entry(cohort).or_default() += 1;
        }
        if may_have_killed_hosts(&job, work) {
            self.host_killers.insert(job.claim.id);
        }
        Some((work.run_of_suspect(job, index), cohort))
    }

    fn admits(&mut self, cx: &mut EngineContext, id: WorkId, work: &Work, suspect: &Suspect, gates: Gates) -> bool {
        let job = &suspect.job;
        let needs_process = suspect.cohort.is_some_and(|cohort| !self.runs_by_cohort.contains_key(&cohort));
        let lacks_process = needs_process && self.runs_by_cohort.len() >= PROCESSES;
        let is_shut_out = self.sole_suspect.is_some_and(|sole| sole.is_exclusive && sole.job != job.claim.id);
        if lacks_process || is_shut_out || self.has_void_run(job.claim.id) {
            return false;
        }
        if !may_have_killed_hosts(job, work) {
            return true;
        }
        match most_at_once(job, work, gates.slots) {
            1 => self.host_killers.is_empty() && self.admits_as_sole_suspect(cx, id, job, gates),
            most => self.sole_suspect.is_none() && self.host_killers.len() < most,
        }
    }

    fn admits_as_sole_suspect(&mut self, cx: &mut EngineContext, work: WorkId, job: &Claimed, gates: Gates) -> bool {
        let id = job.claim.id;
        let is_exclusive = job.strikes + 1 >= STRIKES;
        let sole = self.sole_suspect.get_or_insert(SoleSuspect { work, job: id, is_exclusive, stage: Stage::Chosen });
        if sole.job != id {
            return false;
        }
        match sole.stage {
            Stage::Chosen if !is_exclusive || gates.taken == 0 => {
                sole.stage = Stage::Writing;
                cx.emit(Event::Write(Write::MarkSoleSuspect(job.claim.clone()), Waiter::SoleSuspect(id)));
            }
            Stage::Written => sole.stage = Stage::Running,
            Stage::Chosen | Stage::Writing | Stage::Running => {}
        }
        sole.stage == Stage::Running
    }

    pub fn sole_suspect_written(&mut self, job: JobId) {
        if let Some(sole) = &mut self.sole_suspect
            && sole.job == job
            && sole.stage == Stage::Writing
        {
            sole.stage = Stage::Written;
        }
    }

    pub fn run_finished(&mut self, run: RunId, start: &Start) {
        self.void_runs.remove(&run);
        if let Some(cohort) = start.cohort
            && let Some(runs) = self.runs_by_cohort.get_mut(&cohort)
        {
            *runs -= 1;
            if *runs == 0 {
                self.runs_by_cohort.remove(&cohort);
            }
        }
        if let Some(job) = start.task.jobs().first()
            && self.host_killers.remove(&job.claim.id)
        {
            self.sole_suspect.take_if(|sole| sole.stage == Stage::Running);
        }
    }
}

//! The promises of `docs/guarantees.md`, checked against what really ran and what the store holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    plugins::{HostId, Run},
    streams::Followers,
    workflows::{self, StepRun},
    works::{COUNTER, RATE, Script, WORKFLOW},
};
use crate::{
    Job, JobFilter, JobId, JobState, Result,
    store::{
        Tx,
        rules::groups::{self, GroupRules},
        runs::state,
        types::{Claimed, FetchRequest, OwnerId},
        views::{self, status},
    },
};

pub const LEASE: Duration = Duration::from_secs(2);
pub const SLOTS: usize = 4;

/// The error is the promise that is broken.
pub type Checked<T = ()> = std::result::Result<T, String>;

macro_rules! promise {
    ($holds:expr, $($why:tt)*) => {
        if !$holds {
            return Err(format!($($why)*));
        }
    };
}

impl Run {
    fn key(&self) -> Option<&String> {
        self.edit.as_ref().map(|(key, _)| key)
    }

    /// Whether the two must never run at once.
    fn excludes(&self, other: &Self) -> bool {
        let is_same_job = self.job.is_some() && self.job == other.job;
        let is_one_at_a_time = match self.work.as_str() {
            "single" | "poll" | "once" => true,
            "ordered" => self.group == other.group,
            _ => false,
        };
        is_same_job || (is_one_at_a_time && self.work == other.work)
    }
}

#[derive(Default)]
pub struct Promises {
    /// Each owner's host, and when the store last took its heartbeat.
    beats: BTreeMap<OwnerId, (HostId, Duration)>,
    pub rescued: BTreeSet<OwnerId>,
    /// Until when each host was frozen, cut off or kept from an answer; for ever if it was killed or is stopping.
    impaired: BTreeMap<HostId, Duration>,
    clock_stepped: Option<Duration>,
    rated: Vec<Duration>,

    booted: BTreeMap<HostId, OwnerId>,
    own_failures: BTreeMap<JobId, u32>,
    claims: BTreeMap<JobId, u32>,
    succeeded: BTreeMap<u64, Run>,
    enqueued: BTreeSet<u64>,
    pub acknowledged: BTreeSet<JobId>,
    pub cancelled: BTreeSet<JobId>,
    pub steps: Vec<StepRun>,
    /// The keys of the instances that were started, and of those that were cancelled.
    pub instances: Vec<String>,
    pub cancelled_instances: BTreeSet<String>,

    /// The batches that are closed, and those whose last jobs are there.
    pub closed: BTreeSet<String>,
    ended: BTreeSet<String>,
    /// For each key, the job and the number of its last edit; and the edits that have run.
    pub edits: BTreeMap<String, (JobId, String)>,
    edited: BTreeSet<(String, String)>,

    followers: Followers,
    last_job: JobId,
    /// The serials of the runs whose jobs are in the queue `after`, and the jobs that are compensated.
    after: BTreeSet<u64>,
    undone: BTreeSet<JobId>,
}

impl Promises {
    pub fn impair(&mut self, host_id: HostId, until: Duration) {
        let latest = self.impaired.entry(host_id).or_default();
        *latest = until.max(*latest);
    }

    pub fn clock_stepped(&mut self, now: Duration) {
        self.clock_stepped = Some(now);
    }

    pub fn has_clock_stepped(&self) -> bool {
        self.clock_stepped.is_some()
    }

    pub fn beat(&mut self, owner: OwnerId, host_id: HostId, now: Duration) {
        self.beats.insert(owner, (host_id, now));
    }

    /// A job is never taken from a host for being slow, or for the store's own trouble.
    pub fn taken_for_dead(&mut self, owner: OwnerId, now: Duration) -> Checked {
        if let Some(&(host_id, beat)) = self.beats.get(&owner)
            && self.rescued.insert(owner)
        {
            promise!(
                self.impaired.get(&host_id).is_some_and(|until| *until >= beat),
                "host {host_id} was healthy, and was rescued"
            );
            let is_early = now - beat < LEASE && self.clock_stepped.is_none_or(|at| at < beat);
            promise!(
                !is_early || self.impaired[&host_id] == Duration::MAX,
                "host {host_id} was rescued within its lease"
            );
        }
        Ok(())
    }

    pub fn claimed(&mut self, queue: &str, job: JobId, now: Duration) -> Checked {
        *self.claims.entry(job).or_default() += 1;
        if queue == "rated" {
            // The store's clock shows whole milliseconds.
            let first = self.rated.iter().nth_back(RATE - 1).filter(|at| now - **at < Duration::from_millis(999));
            promise!(
                first.is_none_or(|first| self.clock_stepped >= Some(*first)),
                "the rate was exceeded by job {job}"
            );
            self.rated.push(now);
        }
        Ok(())
    }

    pub fn check_caller(&self, job: &Claimed, fetch: &FetchRequest) -> Checked {
        let id = job.claim.id;
        promise!(
            job.claim.caller.is_none_or(|host| !self.rescued.contains(&host)),
            "call {id} has outlived its caller's host"
        );
        promise!(
            !fetch.only_own_calls || job.claim.caller == Some(fetch.owner),
            "job {id} is claimed by a host that stops"
        );
        Ok(())
    }

    /// `live` is all that really runs, with the new run.
    pub fn started<'a>(&mut self, run: &Run, live: impl Iterator<Item = &'a Run> + Clone) -> Checked {
        let Run { host_id, job, work, attempt, .. } = run;
        for other in live.clone().filter(|other| other.serial != run.serial) {
            // Only a host that was taken for dead can overlap another, and none overlaps itself.
            let is_void = self.rescued.contains(&other.owner) || self.rescued.contains(&run.owner);
            let is_excused = is_void && other.host_id != *host_id;
            promise!(is_excused || !run.excludes(other), "{run:?} overlaps {other:?}");
            // Nor is a key passed on before the run of its holder has ended, unless the store has written that off.
            let shares_key = run.key().is_some() && run.key() == other.key();
            promise!(is_void || !shares_key, "{run:?} overlaps its key's holder {other:?}");
        }
        let is_peer =
            |other: &&Run| other.work == *work && other.group == run.group && !self.rescued.contains(&other.owner);
        promise!(work != "paired" || live.clone().filter(is_peer).count() <= 2, "{run:?} is the third of its group");
        self.edited.extend(run.edit.clone());
        let holding =
            live.filter(|other| other.host_id == *host_id && !other.is_calling && other.is_first_of_run()).count();
        promise!(holding <= SLOTS, "host {host_id} has {holding} runs in {SLOTS} slots");
        match (work.as_str(), self.booted.get(host_id)) {
            ("boot", Some(owner)) => {
                promise!(self.rescued.contains(owner), "host {host_id} runs a one-time work again")
            }
            ("boot", None) | (_, Some(_)) => {}
            (_, None) => return Err(format!("{run:?} began before its host's one-time work")),
        }
        let failures = job.and_then(|job| self.own_failures.get(&job)).copied().unwrap_or(0);
        promise!(*attempt <= failures + 1, "{run:?} has lost an attempt, after {failures} failures of its own");
        Ok(())
    }

    /// As a job is claimed.
    pub fn check_group(tx: &mut Tx, queue: &str, group: &str, job: JobId) -> Checked {
        let rules = GroupRules { is_ordered: true, ..GroupRules::default() };
        let groups::GroupState { running, oldest, .. } = groups::states(tx, queue, rules, &[group]).unwrap()[0];
        let is_first =
            groups::running_jobs(tx, queue, group).unwrap() == [job] && oldest.is_none_or(|first| first.job() > job);
        promise!(queue != "ordered" || (running == 1 && is_first), "job {job} is claimed out of its order");
        promise!(running <= 2, "job {job} is claimed over its group's limit");
        Ok(())
    }

    pub fn enqueued(&mut self, run: &Run) {
        self.enqueued.insert(run.serial);
    }

    pub fn succeeded(&mut self, run: Run) {
        if run.work == "boot" {
            self.booted.insert(run.host_id, run.owner);
        }
        self.succeeded.insert(run.serial, run);
    }

    pub fn failed(&mut self, job: Option<JobId>) {
        if let Some(job) = job {
            *self.own_failures.entry(job).or_default() += 1;
        }
    }

    /// Looks at the jobs that are new in the store. Their ids have no gaps, since SQLite gives them.
    pub fn check_new_jobs(&mut self, tx: &mut Tx) -> Checked {
        while let Ok(job) = views::jobs::show(tx, self.last_job + 1) {
            self.last_job = job.id;
            let payload: serde_json::Value = job.payload.decode().unwrap();
            if job.queue == WORKFLOW || payload == "Emit" {
                self.followers.follow(job.id);
            }
            match job.queue.as_str() {
                "after" => {
                    promise!(self.after.insert(payload.as_u64().unwrap()), "run {payload} enqueued its job twice")
                }
                "undo" => {
                    promise!(self.undone.insert(payload["id"].as_i64().unwrap()), "{payload} is compensated twice")
                }
                "last" => {
                    let name = payload["batch"].as_str().unwrap();
                    promise!(
                        self.closed.contains(name) && self.ended.insert(name.into()),
                        "{payload} came twice, or unasked"
                    );
                    let members = views::jobs::list(tx, &JobFilter::default().batch(name), 1000).unwrap();
                    let counted = ["done", "dead", "cancelled"].map(|state| {
                        (payload[state].as_u64(), members.iter().filter(|it| it.state.as_str() == state).count())
                    });
                    let is_true = counted.iter().all(|(said, found)| *said == Some(*found as u64));
                    promise!(is_true && members.iter().all(|it| it.state.is_finished()), "{payload} came early");
                }
                _ => {}
            }
        }
        self.followers.read(tx)
    }

    /// The queues that still have something to do.
    pub fn unfinished(tx: &mut Tx) -> Result<Vec<String>> {
        let queues =
            status::status(tx)?.queues.into_iter().filter(|it| !["after", "undo", "cron", "last"].contains(&&*it.name));
        Ok(queues.filter(|queue| queue.scheduled + queue.ready + queue.running > 0).map(|queue| queue.name).collect())
    }

    /// Once all has finished and every host has left.
    pub fn check_end(&mut self, tx: &mut Tx, lost: &BTreeSet<HostId>) -> Checked {
        self.check_new_jobs(tx)?;
        let jobs: BTreeMap<_, _> = (1..=self.last_job).map(|id| (id, views::jobs::show(tx, id).unwrap())).collect();
        promise!(self.acknowledged.iter().all(|id| jobs.contains_key(id)), "an acknowledged job is gone");
        promise!(jobs.values().any(|job| job.queue == "cron"), "the schedule never ticked");
        promise!(self.ended == self.closed, "of the batches {:?}, only {:?} have ended", self.closed, self.ended);
        for (key, (job, number)) in &self.edits {
            let has_run = self.edited.contains(&(key.clone(), number.clone()));
            promise!(has_run || self.cancelled.contains(job), "the last payload of the key {key} never ran");
        }
        self.followers.check_end(tx)?;
        let mut kept = BTreeSet::new();
        for job in jobs.values().filter(|job| job.queue != WORKFLOW) {
            kept.extend(self.check_job(job)?);
        }
        for Run { serial, job, script, owner, host_id, .. } in self.succeeded.values() {
            let has_follow_up = self.after.contains(serial);
            let is_right = match (script, job) {
                (Script::FollowUp, Some(_)) => has_follow_up == kept.contains(serial),
                (Script::FollowUp, None) => has_follow_up || self.rescued.contains(owner) || lost.contains(host_id),
                _ => has_follow_up || !self.enqueued.contains(serial),
            };
            promise!(
                is_right,
                "the follow-up of run {serial} is {}",
                if has_follow_up { "there in error" } else { "lost" }
            );
        }
        let times =
            self.succeeded.values().filter(|run| run.work == "once" && self.after.contains(&run.serial)).count();
        promise!(times == 1, "the work that runs once per store took effect {times} times");
        let increments = kept.iter().filter(|serial| self.succeeded[*serial].script == Script::Increment).count();
        let counter = state::read(tx, COUNTER).unwrap().value.map_or(0, |bytes| bytes.0.len());
        promise!(counter == increments, "{increments} jobs have counted to {counter}");
        let was_heard = |run: &&StepRun| !self.rescued.contains(&run.owner) && !lost.contains(&run.host_id);
        workflows::check_end(tx, &Vec::from_iter(self.steps.iter().filter(was_heard)), &self.cancelled_instances)
    }

    /// Gives the run whose result was kept.
    fn check_job(&self, job: &Job) -> Checked<Option<u64>> {
        let id = job.id;
        let has_killed_hosts = job.error.as_ref().is_some_and(|error| error.contains("its host died"));
        let failures = self.own_failures.get(&id).copied().unwrap_or(0) + u32::from(has_killed_hosts);
        promise!(job.errors.len() <= failures as usize, "{job:?} has failed only {failures} times by itself");
        promise!(!has_killed_hosts || self.claims[&id] >= 5, "{job:?} was condemned early");
        promise!(job.state != JobState::Running, "{job:?} is still claimed");
        let is_compensated = job.queue == "plain" && job.state == JobState::Dead;
        promise!(self.undone.contains(&id) == is_compensated, "the compensation of {job:?} is wrong");
        let may_be_cancelled = self.cancelled.contains(&id) || ["callee", "debounced"].contains(&&*job.queue);
        promise!(job.state != JobState::Cancelled || may_be_cancelled, "nobody cancelled {job:?}");
        let serial = job.result.as_ref().map(|result| result.decode::<u64>().unwrap());
        let is_own = serial.is_none_or(|serial| self.succeeded.get(&serial).is_some_and(|run| run.job == Some(id)));
        promise!(is_own && serial.is_some() == (job.state == JobState::Done), "{job:?} has no result of its own");
        Ok(serial)
    }
}

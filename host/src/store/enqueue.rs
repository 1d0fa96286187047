//! How a job comes to be, or takes the place of the one that has its key.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::{__private::protocol, Enqueued, JobId};

use super::{
    batches,
    driver::{Insert, JobLinks, NEVER, Table},
    keys::{self, Holder, Key, Standing},
    row::{params, to_json, values},
    transitions,
    tx::Tx,
};
use crate::{Error, ErrorKind, JobState, Result, Time};

/// For jobs from outside, which a closed batch refuses.
pub(crate) fn submit(tx: &mut Tx, jobs: &[protocol::Job]) -> Result<Vec<Enqueued>> {
    jobs.iter().try_for_each(|job| check_expiry(tx.now, job))?;
    batches::Gate::lock(tx, jobs, [])?.check_jobs(jobs, None)?;
    enqueue(tx, jobs)
}

/// A delay is checked with the rest of a job. A fixed time needs the store's clock.
pub(super) fn check_expiry(now: i64, job: &protocol::Job) -> Result<()> {
    match job.at.zip(job.options().expires) {
        Some((at, expires)) if now.saturating_add(expires) <= at => Err(Error::invalid(format!(
            "the job would expire before it is due at {}; `expires` counts from now, so make it longer",
            Time(at)
        ))),
        _ => Ok(()),
    }
}

pub(super) fn enqueue<'a>(tx: &mut Tx, jobs: impl IntoIterator<Item = &'a protocol::Job>) -> Result<Vec<Enqueued>> {
    enqueue_linked(tx, jobs.into_iter().map(|job| (job, JobLinks::default())))
}

/// The job that answers an enqueue: one in the store, or the new one at this place.
#[derive(Clone, Copy)]
enum Target {
    Stored(Holder),
    New(usize),
}

#[derive(Default)]
struct Plan<'a> {
    /// Each with its time, if it is a successor.
    new: Vec<(Insert<'a>, Option<i64>)>,
    replaced: BTreeMap<JobId, (Insert<'a>, Option<i64>)>,
    targets: BTreeMap<Key<'a>, Target>,
    /// The keys that jobs which are done give up.
    freed: Vec<(Key<'a>, JobId)>,
}

pub(super) fn enqueue_linked<'a>(
    tx: &mut Tx,
    jobs: impl IntoIterator<Item = (&'a protocol::Job, JobLinks)>,
) -> Result<Vec<Enqueued>> {
    let jobs: Vec<_> = jobs.into_iter().collect();
    let replaces = jobs.iter().any(|(job, _)| job.options().replace);
    let holders = keys::holders(tx, jobs.iter().filter_map(|(job, _)| key(job)), replaces)?;
    let targets = holders.into_iter().map(|(key, holder)| (key, Target::Stored(holder))).collect();
    let mut plan = Plan { targets, ..Plan::default() };
    let answers: Vec<_> = jobs.iter().map(|(job, links)| plan.add(tx, job, *links)).collect();

    keys::free(tx, plan.freed)?;
    replace(tx, &plan.replaced)?;
    let ids = insert(tx, plan.new)?;
    let answer = |(target, created)| match target {
        Target::Stored(holder) => Enqueued::new(holder.job, created),
        Target::New(place) => Enqueued::new(ids[place], created),
    };
    let answers: Vec<_> = answers.into_iter().map(answer).collect();
    let keyed = jobs.iter().zip(&answers).filter(|((job, _), _)| job.key.is_some());
    let mut waits =
        BTreeSet::from_iter(keyed.filter_map(|((job, _), it)| Some((it.id, job.options().batch.as_deref()?))));
    if answers.iter().all(|it| it.created) {
        waits.clear();
    }
    await_holders(tx, waits).map(|()| answers)
}

/// A batch whose job was absorbed by a key awaits the job that has the key, unless that is its own or has finished.
fn await_holders(tx: &mut Tx, mut waits: BTreeSet<(JobId, &str)>) -> Result<()> {
    if waits.is_empty() {
        return Ok(());
    }
    batches::join(tx, waits.iter().map(|(_, batch)| *batch))?;
    let holders = transitions::lock_unfinished(tx, &Vec::from_iter(waits.iter().map(|(job, _)| *job)))?;
    let own_batches = BTreeMap::from_iter(holders.iter().map(|job| (job.id, job.batch.as_deref())));
    waits.retain(|(job, batch)| own_batches.get(job).is_some_and(|own| *own != Some(batch)));
    batches::await_jobs(tx, waits)
}

fn key(job: &protocol::Job) -> Option<Key<'_>> {
    Some((&job.queue, job.key.as_deref()?))
}

impl<'a> Plan<'a> {
    /// Says whether the job is created.
    fn add(&mut self, tx: &Tx, job: &'a protocol::Job, links: JobLinks) -> (Target, bool) {
        let (due, options) = (job.at.unwrap_or(tx.now.saturating_add(job.delay)).max(tx.now), job.options());
        let row = |is_next: bool| {
            let (run_at, meta) = (if is_next { NEVER } else { due }, &options.meta);
            let meta = (!meta.is_empty()).then(|| to_json(meta));
            (Insert { job, state: tx.state_at(run_at), run_at, links, meta }, is_next.then_some(due))
        };
        let is_next = match (key(job).and_then(|key| Some((key, *self.targets.get(&key)?))), options.replace) {
            (None, _) => false,
            (Some((_, Target::Stored(Holder { standing: Standing::Stopping, .. }))), _)
            | (Some((_, Target::Stored(Holder { standing: Standing::Running, .. }))), true) => true,
            (Some((_, target)), false) => return (target, false),
            (Some((key, Target::Stored(Holder { job, standing: Standing::Kept }))), _) => {
                self.freed.push((key, job));
                false
            }
            (Some((_, target @ Target::Stored(holder))), _) => {
                self.replaced.insert(holder.job, row(holder.standing == Standing::Successor));
                return (target, false);
            }
            (Some((_, target @ Target::New(place))), _) => {
                self.new[place] = row(self.new[place].1.is_some());
                return (target, false);
            }
        };
        let target = Target::New(self.new.len());
        self.new.push(row(is_next));
        self.targets.extend(key(job).map(|key| (key, target)));
        (target, true)
    }
}

fn insert(tx: &mut Tx, new: Vec<(Insert, Option<i64>)>) -> Result<Vec<JobId>> {
    let (jobs, successors): (Vec<_>, Vec<_>) = new.into_iter().unzip();
    batches::join(tx, jobs.iter().filter_map(|new| new.job.options().batch.as_deref()))?;
    let mut ids = Vec::with_capacity(jobs.len());
    for jobs in jobs.chunks(5000) {
        ids.extend(tx.db.insert(jobs, tx.now)?);
    }
    for Insert { job, state, .. } in &jobs {
        tx.moved(&job.queue, None, Some(*state), 1);
        job.options().batch.iter().for_each(|batch| tx.unsettled.count(batch, None, *state));
        let group = job.options().group.as_ref().filter(|_| *state == JobState::Ready);
        tx.unsettled.groups.extend(group.map(|group| (job.queue.clone(), group.clone())));
    }
    store_payloads(tx, ids.iter().copied().zip(&jobs))?;
    // The holder's run may have ended since it was seen.
    tx.unsettled.keys |= successors.iter().any(Option::is_some);
    let keyed = jobs.iter().zip(&ids).zip(successors);
    keys::take(tx, keyed.filter_map(|((new, id), due)| Some((key(new.job)?, *id, due)))).map(|()| ids)
}

fn store_payloads<'a>(tx: &mut Tx, jobs: impl Iterator<Item = (JobId, &'a Insert<'a>)>) -> Result<()> {
    let large = jobs.filter(|(_, new)| new.inline_payload().is_none());
    let sql = "INSERT INTO payloads (job, payload) SELECT $1, $2 FOR EACH";
    tx.execute_each(sql, large.map(|(id, new)| values![id, new.job.payload.get()]))
}

/// A job keeps its id, its group and its batch, and gets its attempts back.
fn replace(tx: &mut Tx, jobs: &BTreeMap<JobId, (Insert, Option<i64>)>) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    let (ids, now) = (Vec::from_iter(jobs.keys().copied()), tx.now);
    let old = transitions::lock_where(tx, Table::Waiting, "id = ANY($1) FOR UPDATE", params![&ids])?;
    if old.len() < ids.len() {
        return Err(Error::new(ErrorKind::Busy, "the holder of the key keeps changing its state"));
    }
    for job in old {
        tx.moved(&job.queue, Some(job.state), Some(jobs[&job.id].0.state), 1);
        tx.unsettled.groups.extend(job.group.map(|group| (job.queue.to_string(), group)));
    }
    let sql = "UPDATE waiting SET state = $2, priority = $3, run_at = $4, timed_at = $5, size = $6, payload = $7,
               expires_at = $8, keep_key = $9, meta = $10, attempts = 0, interruptions = 0, strikes = 0
               FOR EACH WHERE id == $1";
    let rows = jobs.iter().map(|(id, (new, _))| {
        let (priority, size, keep_key) = (i64::from(new.job.priority), new.size() as i64, new.job.options().keep_key);
        let (timed_at, payload, expires_at) = (new.timed_at(now), new.inline_payload(), new.expires_at(now));
        values![*id, new.state, priority, new.run_at, timed_at, size, payload, expires_at, keep_key, &new.meta]
    });
    tx.execute_each(sql, rows)?;
    tx.execute_for("DELETE FROM payloads WHERE job = ANY($1)", &ids)?;
    store_payloads(tx, jobs.iter().map(|(id, (new, _))| (*id, new)))?;
    keys::set_due(tx, jobs.iter().filter_map(|(id, (new, due))| Some((key(new.job)?, *id, (*due)?))))
}

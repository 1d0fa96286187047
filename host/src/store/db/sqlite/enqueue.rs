//! How a job comes to be, or takes the place of the one that has its key. `postgres/enqueue.sql` has the same rules.

use std::collections::{BTreeMap, HashSet};

use workrole_plugin::{Enqueued, JobId};

use super::{Prepared, Sqlite, statements::STATEMENTS};
use crate::{
    Result,
    store::db::{CheckedJob, Counts, NEVER, params, sealing::StoredJob, to_json},
};

const INSERT_JOB: &str = "
    INSERT OR FAIL INTO jobs (id, priority, created_at, run_at, size, expires_at, keep_key, batch, max_attempts, caller,
        workflow, erased_with, queue, grp, key, compensated, meta, payload, keep_always)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19)";
const INSERT_READY: &str = "
    INSERT OR FAIL INTO ready (job, priority, expires_at, batch, caller, queue, grp, size)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
const INSERT_SCHEDULED: &str = "
    INSERT OR FAIL INTO scheduled (job, priority, expires_at, batch, caller, queue, grp, run_at, timed_at)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
const TAKE_KEY: &str = "INSERT OR FAIL INTO keys (key, queue, is_successor, job, run_at) VALUES ($1, $2, $3, $4, $5)";

pub(super) fn add_jobs(db: &Sqlite, jobs: &[StoredJob], last_id: JobId, now: i64) -> Result<Vec<Enqueued>> {
    let mut enqueuer = Enqueuer {
        db,
        insert_job: db.prepare(INSERT_JOB)?,
        insert_ready: db.prepare(INSERT_READY)?,
        now,
        last_id,
        queues: BTreeMap::new(),
        batches: BTreeMap::new(),
    };
    let added = jobs.iter().map(|job| enqueuer.add(job)).collect::<Result<_>>()?;
    enqueuer.write_sums()?;
    Ok(added)
}

struct Enqueuer<'a> {
    db: &'a Sqlite,
    insert_job: Prepared<'a>,
    insert_ready: Prepared<'a>,
    now: i64,
    last_id: JobId,
    queues: BTreeMap<&'a str, QueueChanges>,
    /// How many jobs each has gained.
    batches: BTreeMap<i64, i64>,
}

#[derive(Default)]
struct QueueChanges {
    counts: Counts,
    groups: Vec<String>,
    known_groups: HashSet<String>,
}

/// The row of `keys` that a job meets: the successor if there is one, and else the holder.
struct KeyRow {
    job: JobId,
    is_successor: bool,
    is_stopping: bool,
    free_at: Option<i64>,
    batch: Option<i64>,
}

struct ReplacedJob {
    group: String,
    priority: i64,
    batch: Option<i64>,
}

impl<'a> Enqueuer<'a> {
    fn add(&mut self, stored: &'a StoredJob<'a>) -> Result<Enqueued> {
        let CheckedJob { job, batch, .. } = stored.new;
        let run_at = job.at.unwrap_or(self.now.saturating_add(job.delay)).max(self.now);
        let Some(key) = &job.key else { return self.insert(stored, run_at) };
        let replaces = job.options().replace;

        let mut holder = self.find_key(key, &job.queue)?;
        if holder.as_ref().and_then(|holder| holder.free_at).is_some_and(|free_at| replaces || free_at <= self.now) {
            self.db.run("DELETE FROM keys WHERE key = $1 AND queue = $2", &params![key, &job.queue])?;
            holder = None;
        }
        let Some(holder) = holder else {
            self.db.run(TAKE_KEY, &params![key, &job.queue, false, self.last_id + 1, None::<i64>])?;
            return self.insert(stored, run_at);
        };

        if replaces && holder.is_successor {
            self.db
                .run("UPDATE keys SET run_at = $2 WHERE is_successor = 1 AND job = $1", &params![holder.job, run_at])?;
            self.replace(holder.job, stored, NEVER)?;
        } else if (replaces || holder.is_stopping) && !self.replace(holder.job, stored, run_at)? {
            self.db.run(TAKE_KEY, &params![key, &job.queue, true, self.last_id + 1, run_at])?;
            return self.insert(stored, NEVER);
        }
        if let Some(batch) = batch.filter(|batch| holder.free_at.is_none() && holder.batch != Some(*batch)) {
            let await_it = "INSERT INTO batch_waits (job, batch) VALUES ($1, $2) ON CONFLICT DO NOTHING";
            *self.batches.entry(batch).or_default() += self.db.run(await_it, &params![holder.job, batch])? as i64;
        }
        Ok(Enqueued::new(holder.job, false))
    }

    fn find_key(&self, key: &str, queue: &str) -> Result<Option<KeyRow>> {
        let text = "SELECT job, is_successor, is_stopping, free_at, (SELECT batch FROM jobs WHERE id = job) AS batch
                    FROM keys WHERE key = $1 AND queue = $2 ORDER BY is_successor DESC LIMIT 1";
        let mut found = self.db.query_one(text, &params![key, queue])?.decode(|row| {
            Ok(KeyRow {
                job: row.get("job")?,
                is_successor: row.get("is_successor")?,
                is_stopping: row.get("is_stopping")?,
                free_at: row.get("free_at")?,
                batch: row.get("batch")?,
            })
        })?;
        Ok(found.pop())
    }

    fn expires_at(&self, new: &CheckedJob) -> Option<i64> {
        new.expires().map(|after| self.now.saturating_add(after))
    }

    fn insert(&mut self, stored: &'a StoredJob<'a>, run_at: i64) -> Result<Enqueued> {
        self.last_id += 1;
        let StoredJob { new, payload, meta } = stored;
        let CheckedJob { job, batch, links } = *new;
        self.insert_job.execute(&params![
            self.last_id,
            job.priority,
            self.now,
            run_at,
            payload.len(),
            self.expires_at(new),
            new.keep_key(),
            batch,
            links.max_attempts,
            links.caller,
            links.workflow,
            links.erased_with,
            &job.queue,
            new.group(),
            &job.key,
            links.compensated,
            meta,
            &**payload,
            new.keep_always()
        ])?;
        if let Some(batch) = batch {
            *self.batches.entry(batch).or_default() += 1;
        }
        self.add_ticket(self.last_id, stored, new.group(), batch, run_at)?;
        Ok(Enqueued::new(self.last_id, true))
    }

    fn add_ticket(
        &mut self,
        id: JobId,
        stored: &'a StoredJob,
        group: &str,
        batch: Option<i64>,
        run_at: i64,
    ) -> Result<()> {
        let new = &stored.new;
        let job = new.job;
        let expires_at = self.expires_at(new);
        let caller = new.links.caller;
        let changes = self.queues.entry(&job.queue).or_default();
        if !group.is_empty() && !changes.known_groups.contains(group) {
            changes.known_groups.insert(group.into());
            changes.groups.push(group.into());
        }
        if run_at <= self.now {
            changes.counts.ready += 1;
            let size = stored.payload.len();
            self.insert_ready.execute(&params![
                id,
                job.priority,
                expires_at,
                batch,
                caller,
                &job.queue,
                group,
                size
            ])?;
        } else {
            changes.counts.scheduled += 1;
            let timed_at = if job.at.is_none() && run_at != NEVER { Some(self.now) } else { None };
            let ticket = params![id, job.priority, expires_at, batch, caller, &job.queue, group, run_at, timed_at];
            self.db.run(INSERT_SCHEDULED, &ticket)?;
        }
        Ok(())
    }

    /// Gives a waiting job the payload and time of another, and its attempts back. It keeps its id, its group and its
    /// batch. False if it waits no more.
    fn replace(&mut self, id: JobId, stored: &'a StoredJob<'a>, run_at: i64) -> Result<bool> {
        let old = self.db.query_one("SELECT grp, priority, batch FROM jobs WHERE id = $1", &params![id])?;
        let mut old = old.decode(|row| {
            Ok(ReplacedJob { group: row.get("grp")?, priority: row.get("priority")?, batch: row.get("batch")? })
        })?;
        let Some(ReplacedJob { group, priority, batch }) = old.pop() else { return Ok(false) };
        let StoredJob { new, payload, meta } = stored;
        let job = new.job;
        let counts = &mut self.queues.entry(&job.queue).or_default().counts;
        if self.db.run(STATEMENTS.jobs.remove_scheduled.0, &params![id])? > 0 {
            counts.scheduled -= 1;
        } else if self.db.run(STATEMENTS.jobs.remove_ready.0, &params![&job.queue, &group, priority, id])? > 0 {
            counts.ready -= 1;
        } else {
            return Ok(false);
        }
        self.db.run(
            "UPDATE jobs SET priority = $2, run_at = $3, size = $4, payload = $5, expires_at = $6, keep_key = $7, meta = $8,
                 keep_always = $9
             WHERE id = $1",
            &params![id, job.priority, run_at, payload.len(), &**payload, self.expires_at(new), new.keep_key(), meta, new.keep_always()],
        )?;
        let reset = "UPDATE attempts SET used = 0, interruptions = 0, strikes = 0, run_at = NULL WHERE job = $1";
        self.db.run(reset, &params![id])?;
        self.db.run("DELETE FROM steps WHERE job = $1", &params![id])?;
        self.add_ticket(id, stored, &group, batch, run_at)?;
        Ok(true)
    }

    fn write_sums(self) -> Result<()> {
        for (queue, changes) in &self.queues {
            self.db.run(STATEMENTS.jobs.add_counts.0, &changes.counts.params(queue))?;
            if !changes.groups.is_empty() {
                let append = "INSERT INTO group_changes (queue, at, names) VALUES ($1, $2, $3)";
                self.db.run(append, &params![*queue, self.now, &to_json(&changes.groups)])?;
            }
        }
        for (batch, jobs) in self.batches {
            self.db.run("INSERT INTO batch_changes (batch, total) VALUES ($1, $2)", &params![batch, jobs])?;
        }
        Ok(())
    }
}

//! The table `claims`, which both the queue and the views read.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use workrole_plugin::JobId;

use super::{FromRow, Reader, Row, params, sql, unreadable};
use crate::{Result, store::types::OwnerId};

/// A row of `claims`: the running jobs that one owner has taken from one group at once.
#[derive(Clone, Debug)]
pub(in crate::store) struct ClaimRecord {
    pub token: i64,
    pub owner: OwnerId,
    pub group: Option<String>,
    pub started_at: i64,
    /// Sorted.
    pub jobs: Vec<JobId>,
    /// Those of them that are cancelled.
    pub stopping: Vec<JobId>,
}

impl ClaimRecord {
    pub fn has(&self, job: JobId) -> bool {
        self.jobs.binary_search(&job).is_ok()
    }

    pub fn unstopped(&self) -> impl Iterator<Item = JobId> {
        self.jobs.iter().copied().filter(|job| !self.stopping.contains(job))
    }

    /// Those of one queue, or of all.
    pub fn list(tx: &mut Reader, queue: Option<&str>) -> Result<Vec<Self>> {
        match queue {
            Some(queue) => tx.all(sql!("SELECT * FROM claims WHERE queue = $1"), &params![queue]),
            // The condition has PostgreSQL read the index, and not the pages that a past burst has left empty.
            None => tx.all(sql!("SELECT * FROM claims WHERE token > 0"), &[]),
        }
    }

    pub fn of_group(tx: &mut Reader, queue: &str, group: &str) -> Result<Vec<Self>> {
        tx.all(sql!("SELECT * FROM claims WHERE queue = $1 AND grp = $2"), &params![queue, group])
    }

    /// The claim of each of these jobs that has one. Takes their queues, groups and ids.
    pub fn of_jobs<'a>(
        tx: &mut Reader,
        jobs: impl Iterator<Item = (&'a str, &'a str, JobId)>,
    ) -> Result<BTreeMap<JobId, Rc<Self>>> {
        let mut wanted = BTreeSet::new();
        let mut ranges = BTreeMap::<_, (JobId, JobId)>::new();
        for (queue, group, job) in jobs {
            let (first, last) = ranges.entry((queue, group)).or_insert((job, job));
            *first = job.min(*first);
            *last = job.max(*last);
            wanted.insert(job);
        }
        let sql = sql!("SELECT * FROM claims WHERE queue = $1 AND grp = $2 AND last_job >= $3 AND first_job <= $4");
        let rows = ranges.into_iter().map(|((queue, group), (first, last))| params![queue, group, first, last]);
        let mut claims = BTreeMap::new();
        for claim in tx.query_each(sql, rows, Self::from_row)? {
            let claim = Rc::new(claim);
            for job in claim.jobs.iter().filter(|job| wanted.contains(*job)) {
                claims.insert(*job, claim.clone());
            }
        }
        Ok(claims)
    }
}

impl FromRow for ClaimRecord {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            token: row.get("token")?,
            owner: row.get("owner")?,
            group: row.group()?,
            started_at: row.get("started_at")?,
            jobs: row.json("jobs")?.ok_or_else(|| unreadable("jobs"))?,
            stopping: row.json("stopping")?.unwrap_or_default(),
        })
    }
}

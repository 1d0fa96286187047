//! The three statements that every job passes through, each over a whole batch.
//!
//! None has a join. A queue's table is empty one moment and huge the next, and a join planned for the first would read
//! all of the second.

use tokio_postgres::types::Type;
use workrole_plugin::JobId;

use super::link::Link;
use crate::{
    Result,
    store::{claims::Claimed, driver::Take, jobs::Insert, outcomes::Success},
};

/// A batch is split after this much text, to stay within the time and the size allowed for one message.
const BYTES: usize = 8 << 20;

fn pieces<T>(items: &[T], size: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    let mut bytes = 0;
    items.split_inclusive(move |item| {
        bytes = if bytes >= BYTES { 0 } else { bytes } + size(item);
        bytes >= BYTES
    })
}

fn column<'a, T, V>(items: &'a [T], field: impl Fn(&'a T) -> V) -> Vec<V> {
    items.iter().map(field).collect()
}

macro_rules! insert {
    ($conflict:literal) => {
        concat!(
            "INSERT INTO jobs (created_at, queue, key, payload, state, priority, run_at, max_attempts, caller,
                               expires_at, workflow)
             SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ",
            $conflict
        )
    };
}

pub(super) fn insert(link: &mut Link, jobs: &[Insert], now: i64) -> Result<Vec<Option<JobId>>> {
    let mut ids = Vec::with_capacity(jobs.len());
    for jobs in pieces(jobs, |new| new.job.payload.get().len()) {
        // Preparing for a conflict costs a second log record per row.
        let sql = match jobs.iter().any(|new| new.job.key.is_some()) {
            true => insert!("ON CONFLICT DO NOTHING RETURNING id, queue, key"),
            false => insert!("RETURNING id"),
        };
        let rows = link.query(
            sql,
            &[
                (&now, Type::INT8),
                (&column(jobs, |new| new.job.queue.as_str()), Type::TEXT_ARRAY),
                (&column(jobs, |new| new.job.key.as_deref()), Type::TEXT_ARRAY),
                (&column(jobs, |new| new.job.payload.get()), Type::TEXT_ARRAY),
                (&column(jobs, |new| new.state as i64), Type::INT8_ARRAY),
                (&column(jobs, |new| i64::from(new.job.priority)), Type::INT8_ARRAY),
                (&column(jobs, |new| new.run_at), Type::INT8_ARRAY),
                (&column(jobs, |new| new.tie.max_attempts), Type::INT8_ARRAY),
                (&column(jobs, |new| new.tie.caller), Type::INT8_ARRAY),
                (&column(jobs, |new| new.tie.expires_at), Type::INT8_ARRAY),
                (&column(jobs, |new| new.tie.workflow), Type::INT8_ARRAY),
            ],
        )?;
        // The rows come in the jobs' order, less those whose key was taken.
        let mut rows = rows.iter().peekable();
        ids.extend(jobs.iter().map(|Insert { job, .. }| {
            let row =
                rows.next_if(|row| job.key.is_none() || (&*job.queue, job.key.as_deref()) == (row.get(1), row.get(2)));
            row.map(|row| row.get::<_, JobId>(0))
        }));
    }
    Ok(ids)
}

const CLAIM: &str = "
    WITH next AS MATERIALIZED (
        SELECT id, octet_length(payload) AS size FROM jobs WHERE state = 1 AND queue = $1
        ORDER BY priority DESC, id LIMIT $2 FOR UPDATE SKIP LOCKED)
    UPDATE jobs SET state = 2, owner = $4, token = token + 1, started_at = $5
    WHERE id = ANY(ARRAY(
        SELECT id FROM (SELECT id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM next) sized
        WHERE before < $3))
    RETURNING id, token, priority, run_at, attempts, max_attempts, interruptions, apart, caller, expires_at, workflow,
              payload";

pub(super) fn claim(link: &mut Link, take: &Take, now: i64) -> Result<Vec<Claimed>> {
    let ints = [take.most as i64, take.bytes as i64, take.owner, now];
    let [most, bytes, owner, now] = ints.each_ref().map(|int| (int as _, Type::INT8));
    let claimed = |row: &tokio_postgres::Row| {
        let (int, maybe) = (|at: usize| row.get::<_, i64>(at), |at: usize| row.get::<_, Option<i64>>(at));
        Claimed {
            id: int(0),
            token: int(1),
            priority: int(2) as i32,
            run_at: int(3),
            attempts: int(4) as u32,
            max_attempts: maybe(5).map(|most| most as u32),
            interruptions: int(6) as u32,
            apart: int(7) != 0,
            is_call: maybe(8).is_some(),
            expires_at: maybe(9),
            workflow: maybe(10),
            payload: row.get(11),
        }
    };
    let mut jobs = column(&link.query(CLAIM, &[(&take.queue, Type::TEXT), most, bytes, owner, now])?, claimed);
    jobs.sort_unstable_by_key(|job| (std::cmp::Reverse(job.priority), job.id));
    Ok(jobs)
}

/// `width_bucket` finds a row's place in the sorted ids by halving. `+ 0` keeps the planner to the primary key.
const SUCCEED: &str = "
    UPDATE jobs SET state = 3, attempts = attempts + 1, finished_at = $4, result = $3[width_bucket(id, $1)]
    WHERE id = ANY($1) AND token = $2[width_bucket(id, $1)] AND state + 0 = 2 AND stop = 0
    RETURNING width_bucket(id, $1)";

pub(super) fn succeed(link: &mut Link, jobs: &[Success], now: i64) -> Result<Vec<bool>> {
    let mut sorted: Vec<_> = jobs.iter().enumerate().collect();
    // Of two claims on one job, the search finds the last, and only the later can hold.
    sorted.sort_unstable_by_key(|(_, job)| (job.claim.id, job.claim.token));
    let mut recorded = vec![false; jobs.len()];
    for jobs in pieces(&sorted, |(_, job)| job.result().len()) {
        let rows = link.query(
            SUCCEED,
            &[
                (&column(jobs, |(_, job)| job.claim.id), Type::INT8_ARRAY),
                (&column(jobs, |(_, job)| job.claim.token), Type::INT8_ARRAY),
                (&column(jobs, |(_, job)| job.result()), Type::TEXT_ARRAY),
                (&now, Type::INT8),
            ],
        )?;
        rows.iter().for_each(|row| recorded[jobs[row.get::<_, i32>(0) as usize - 1].0] = true);
    }
    Ok(recorded)
}

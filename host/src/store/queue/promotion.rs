//! What time does to tickets: making due jobs ready and ending those that have expired, a page at a time.

use std::{collections::BTreeSet, sync::Arc};

use workrole_plugin::JobId;

use super::{
    Tx, locks, missing_keys,
    transitions::{self, Change},
    turns,
};
use crate::{
    JobState, Result,
    store::{
        db::{Counts, FromRow, Row, params, sql},
        rules::due,
    },
};

const PAGE: usize = 2000;
/// The payloads of the jobs that expire together, each of which may be copied into a compensation.
const EXPIRY_BYTES: usize = 32 << 20;
/// What each queue gets at least, however many have jobs due.
const LEAST_SHARE: usize = 8;

/// A locked row of `scheduled`.
struct Ticket {
    job: JobId,
    queue: Arc<str>,
    group: Option<String>,
}

impl FromRow for Ticket {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { job: row.get("job")?, queue: row.get("queue")?, group: row.group()? })
    }
}

/// Says whether it has found a job to make ready.
pub(in crate::store) fn promote(tx: &mut Tx) -> Result<bool> {
    turns::promote(tx)?;
    let sql = sql!(
        "SELECT job, queue, grp FROM scheduled WHERE run_at <= $1 ORDER BY run_at LIMIT $2";
        "FOR UPDATE SKIP LOCKED"
    );
    let now = tx.now;
    let mut due = tx.all(sql, &params![now, PAGE + 1])?;
    if due.len() > PAGE {
        due = most_urgent(tx)?;
    }
    make_ready(tx, &due)?;
    Ok(!due.is_empty())
}

fn make_ready(tx: &mut Tx, tickets: &[Ticket]) -> Result<()> {
    for ticket in tickets {
        tx.count_move(&ticket.queue, JobState::Scheduled, JobState::Ready, 1);
        if let Some(group) = &ticket.group {
            tx.group_changed(&ticket.queue, group);
        }
    }
    tx.db.change_jobs(|sql| sql.remove_scheduled, tickets.iter().map(|ticket| params![ticket.job]))?;
    tx.db.change_jobs(|sql| sql.add_ready, tickets.iter().map(|ticket| params![ticket.job]))
}

/// Has a job that has run before made ready as the operation ends, if it is scheduled then.
pub(in crate::store) fn wake_soon(tx: &mut Tx, job: JobId) {
    tx.unsettled.woken.push(job);
}

pub(super) fn wake(tx: &mut Tx) -> Result<()> {
    let jobs = BTreeSet::from_iter(std::mem::take(&mut tx.unsettled.woken));
    let sql = sql!("SELECT job, queue, grp FROM scheduled WHERE job = $1"; "FOR UPDATE");
    let tickets = tx.query_each(sql, jobs.into_iter().map(|job| params![job]), Ticket::from_row)?;
    let now = tx.now;
    let sql = sql!("UPDATE attempts SET run_at = $2 WHERE job = $1");
    tx.execute_each(sql, tickets.iter().map(|ticket| params![ticket.job, now]))?;
    make_ready(tx, &tickets)
}

/// More is due than one page. The oldest would overtake every urgent job behind them, so each queue gets a share, and
/// fills it by priority.
fn most_urgent(tx: &mut Tx) -> Result<Vec<Ticket>> {
    let queues = Counts::list(tx)?;
    let now = tx.now;
    let queues = queues.iter().filter(|(_, counts)| counts.scheduled > 0).map(|(queue, _)| queue);
    let due = due::levels(tx, queues, PAGE, usize::MAX)?;
    let queues_with_due = due.iter().filter(|level| level.due_above == 0).count();
    let share = LEAST_SHARE.max(PAGE / queues_with_due.max(1));

    let sql = sql!(
        "SELECT job, queue, grp FROM scheduled WHERE queue = $1 AND priority = $2 AND run_at <= $3
         ORDER BY run_at LIMIT $4";
        "FOR UPDATE SKIP LOCKED"
    );
    let within_share = due.iter().filter(|level| level.due_above < share);
    let rows = within_share.map(|level| params![&level.queue, level.priority, now, share - level.due_above]);
    tx.query_each(sql, rows, Ticket::from_row)
}

/// Says whether more may be left.
pub(in crate::store) fn expire(tx: &mut Tx) -> Result<bool> {
    let now = tx.now;
    let ready =
        sql!("SELECT job FROM ready WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2"; "FOR UPDATE SKIP LOCKED");
    let scheduled =
        sql!("SELECT job FROM scheduled WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2"; "FOR UPDATE SKIP LOCKED");
    let ids: Vec<JobId> = tx.all_of([ready, scheduled].map(|sql| (sql, params![now, PAGE])))?.concat();
    let mut jobs = locks::read(tx, ids)?;
    let unopenable = missing_keys::unopenable_jobs(tx, jobs.iter().map(|job| (job.id, job.workflow)))?;
    jobs.retain(|job| !unopenable.contains(&job.id));
    let found = jobs.len();

    let mut bytes = 0;
    jobs.retain(|job| {
        let fits = bytes < EXPIRY_BYTES;
        bytes += job.size;
        fits
    });
    let more = found >= PAGE || jobs.len() < found;
    transitions::apply(tx, jobs.into_iter().map(|job| (job, Change::Expired)))?;
    Ok(more)
}

//! Taking ready tickets, with their jobs.

use super::Sqlite;
use crate::{
    Result,
    store::db::{CLAIM_BYTES, Cell, Rows, TicketRange, TicketRanges, params},
};

macro_rules! read_ready {
    ($priorities:literal) => {
        concat!(
            "SELECT job.id, job.grp, job.key, job.keep_key, job.keep_always, job.batch,
                 CASE WHEN job.batch IS NOT NULL THEN (SELECT name FROM batches WHERE id = job.batch) END AS batch_name,
                 job.caller, job.workflow, job.priority, job.max_attempts, job.meta,
                 CASE WHEN job.undated IS NULL THEN job.created_at END AS created_at,
                 coalesce(attempt.run_at, job.run_at) AS run_at, job.expires_at,
                 attempt.used, attempt.interruptions, attempt.strikes, attempt.own_process, job.payload,
                 ready.priority AS ticket_priority, ready.job AS ticket
             FROM ready
             CROSS JOIN jobs AS job ON job.id = ready.job
             LEFT JOIN attempts AS attempt ON attempt.job = ready.job
             WHERE ready.queue = $1 AND ready.grp = $2 AND ready.job BETWEEN $5 AND $6 AND ",
            $priorities,
            " ORDER BY ready.priority DESC, ready.job"
        )
    };
}

/// Both take a queue and a span. Only the second can seek its first job in the index.
const READ_SPAN: &str = read_ready!("ready.priority BETWEEN $4 AND $3");
const READ_SPAN_OF_ONE_PRIORITY: &str = read_ready!("ready.priority = $3");
const REMOVE_SPAN: &str = "DELETE FROM ready WHERE queue = $1 AND grp = $2 AND priority = $3 AND job BETWEEN $4 AND $5";

const HAS_TURNS: &str = "
    SELECT 1 WHERE EXISTS (SELECT 1 FROM turns WHERE queue = $1 AND due_at IS NULL)
        OR EXISTS (SELECT 1 FROM group_changes WHERE queue = $1)";

pub(super) fn take(db: &Sqlite, TicketRanges { queue, spans, most, yields_to_groups }: TicketRanges) -> Result<Rows> {
    let mut found = Rows::default();
    if yields_to_groups && db.query_one(HAS_TURNS, &params![queue])?.len() > 0 {
        return Ok(found);
    }
    let mut read_any = db.prepare(READ_SPAN)?;
    let mut read_one = db.prepare(READ_SPAN_OF_ONE_PRIORITY)?;
    let mut remove = db.prepare(REMOVE_SPAN)?;
    let mut tickets = Vec::new();
    let mut bytes = 0;
    for span in spans {
        let TicketRange { group, highest_priority, lowest_priority, first_job, last_job, .. } = *span;
        let most = span.most.min(most - found.len());
        if most == 0 || bytes >= CLAIM_BYTES {
            continue;
        }
        let read = if highest_priority == lowest_priority { &mut read_one } else { &mut read_any };
        let params = params![queue, group, highest_priority, lowest_priority, first_job, last_job];
        tickets.clear();
        read.fetch(&params, &mut found, |found| {
            if let Some(Cell::Int(priority)) = found.last("ticket_priority")
                && let Some(Cell::Int(id)) = found.last("ticket")
            {
                tickets.push((*priority, *id));
            }
            if let Some(Cell::Text(payload)) = found.last("payload") {
                bytes += payload.len();
            }
            tickets.len() < most && bytes < CLAIM_BYTES
        })?;
        for equals in tickets.chunk_by(|a, b| a.0 == b.0) {
            let (priority, first) = equals[0];
            let (_, last) = equals[equals.len() - 1];
            remove.execute(&params![queue, group, priority, first, last])?;
        }
    }
    Ok(found)
}

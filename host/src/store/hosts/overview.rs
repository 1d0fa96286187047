//! What a fetch tells its host: which queues have jobs, what is paused or limited, and when something is next due.

use std::{collections::BTreeMap, time::Instant};

use workrole_plugin::JobId;

use crate::{
    Result,
    store::{
        db::{FromRow, NEVER, Reader, Row, earliest, params, sql},
        types::{FetchReply, FetchRequest, Limits},
    },
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Backlog {
    /// Once that job is claimed, the queue is known to be empty.
    OneJob,
    Any,
}

pub(super) struct Overview {
    pub reply: FetchReply,
    /// Of the queues that may have a job to start.
    pub backlogs: BTreeMap<String, Backlog>,
}

pub(super) fn read(tx: &mut Reader, request: &FetchRequest) -> Result<Overview> {
    // It steps from one queue to the next in the indexes, so neither the backlog nor idle works add to its cost.
    let sql = sql!(
        "WITH RECURSIVE filled (queue) AS (
             SELECT (SELECT queue FROM ready ORDER BY queue LIMIT 1) WHERE $2 = 1
             UNION ALL
             SELECT (SELECT queue FROM ready WHERE queue > filled.queue ORDER BY queue LIMIT 1)
             FROM filled WHERE queue IS NOT NULL
         ), with_turns (queue) AS (
             SELECT (SELECT queue FROM turns WHERE due_at IS NULL ORDER BY queue, priority DESC LIMIT 1) WHERE $3 = 1
             UNION ALL
             SELECT (SELECT queue FROM turns WHERE due_at IS NULL AND queue > with_turns.queue
                     ORDER BY queue, priority DESC LIMIT 1)
             FROM with_turns WHERE queue IS NOT NULL
         ), changed (queue) AS (
             SELECT (SELECT queue FROM group_changes ORDER BY queue LIMIT 1) WHERE $3 = 1
             UNION ALL
             SELECT (SELECT queue FROM group_changes WHERE queue > changed.queue ORDER BY queue LIMIT 1)
             FROM changed WHERE queue IS NOT NULL
         )
         SELECT 'ready' AS kind, queue AS name,
             (SELECT count(*) FROM (SELECT 1 FROM ready WHERE queue = filled.queue AND grp = '' LIMIT 2) AS first) AS number,
             CAST(NULL AS BIGINT) AS concurrency, CAST(NULL AS TEXT) AS rate, CAST(NULL AS TEXT) AS jobs
         FROM filled WHERE queue IS NOT NULL
         UNION ALL SELECT 'groups', queue, NULL, NULL, NULL, NULL FROM with_turns WHERE queue IS NOT NULL
         UNION ALL SELECT 'groups', queue, NULL, NULL, NULL, NULL FROM changed WHERE queue IS NOT NULL
         UNION ALL SELECT 'due', '', (SELECT min(run_at) FROM scheduled), NULL, NULL, NULL
         UNION ALL SELECT 'due', '', (SELECT min(due_at) FROM turns WHERE due_at IS NOT NULL), NULL, NULL, NULL
         UNION ALL SELECT 'due', '', (SELECT min(next_at) FROM user_schedules), NULL, NULL, NULL
         UNION ALL SELECT 'paused', work, NULL, NULL, NULL, NULL FROM pauses
         UNION ALL SELECT 'held', work, ends_at, NULL, NULL, NULL FROM holds WHERE grp = '' AND ends_at + 0 > $4
         UNION ALL SELECT 'limit', work, NULL, concurrency, rate, NULL FROM limits WHERE grp = ''
         UNION ALL SELECT 'strictest', name, NULL, concurrency, rate, NULL FROM works
             WHERE concurrency IS NOT NULL OR rate IS NOT NULL
         UNION ALL SELECT 'stopping', '', NULL, NULL, NULL, stopping FROM claims WHERE stopping IS NOT NULL AND owner = $1
         UNION ALL SELECT 'reloads', '', request, NULL, NULL, NULL FROM reloads WHERE host = $1
         UNION ALL SELECT 'live', '', live, NULL, NULL, NULL FROM hosts WHERE id = $1"
    );
    let mut overview =
        Overview { reply: FetchReply { now: tx.now, lost: true, ..FetchReply::default() }, backlogs: BTreeMap::new() };
    let lists = !request.skips_ready;
    let has_cursors = tx.cursors().is_on();
    if lists && has_cursors {
        overview.backlogs.extend(ready_by_cursors(tx)?.into_iter().map(|queue| (queue, Backlog::Any)));
    }
    tx.query(sql, &params![request.owner, lists && !has_cursors, lists, tx.now], |row| overview.add(row))?;
    Ok(overview)
}

impl Overview {
    fn add(&mut self, row: &mut Row) -> Result<()> {
        let reply = &mut self.reply;
        let kind: String = row.get("kind")?;
        let name: String = row.get("name")?;
        let number: Option<i64> = row.get("number")?;
        match (kind.as_str(), number) {
            ("ready", Some(0)) => {}
            ("ready", Some(1)) => _ = self.backlogs.entry(name).or_insert(Backlog::OneJob),
            ("ready" | "groups", _) => _ = self.backlogs.insert(name, Backlog::Any),
            ("due", at) => reply.next_due = earliest(reply.next_due, at.filter(|at| *at != NEVER)),
            ("paused", _) => reply.paused.add_stored(name),
            ("held", ends_at) => {
                reply.paused.works.insert(name);
                reply.next_due = earliest(reply.next_due, ends_at);
            }
            ("limit" | "strictest", _) => {
                let found = Limits::from_row(row)?;
                let known = reply.limits.entry(name).or_default();
                *known = if kind == "limit" { found.or(*known) } else { known.or(found) };
            }
            ("stopping", _) => reply.stopping.extend(row.json::<Vec<JobId>>("jobs")?.unwrap_or_default()),
            ("reloads", request) => reply.reloads = request.unwrap_or(0),
            (_, live) => reply.lost = live != Some(1),
        }
        Ok(())
    }
}

/// The queues with ready jobs outside any group. The cursors move to the first that each has.
fn ready_by_cursors(tx: &mut Reader) -> Result<Vec<String>> {
    let started = Instant::now();
    let back = tx.cursors().look_back(started);
    let mut queues = tx.cursors().queues();

    // From now on the queues in between have cursors too, also those that only other hosts claim from.
    let sql = sql!(
        "WITH RECURSIVE filled (queue) AS (
             SELECT (SELECT queue FROM ready WHERE queue > $1 AND queue < $2 ORDER BY queue LIMIT 1)
             UNION ALL
             SELECT (SELECT queue FROM ready WHERE queue > filled.queue AND queue < $2 ORDER BY queue LIMIT 1)
             FROM filled WHERE queue IS NOT NULL
         )
         SELECT queue FROM filled WHERE queue IS NOT NULL"
    );
    // The two ends sort before and after any name.
    let bounds = Vec::from_iter([""].into_iter().chain(queues.iter().map(String::as_str)).chain(["\u{10ffff}"]));
    let others = tx.query_each(sql, bounds.windows(2).map(|gap| params![gap[0], gap[1]]), String::from_row)?;
    for queue in &others {
        tx.cursors().move_to(queue, []);
    }
    queues.extend(others);

    let mut rows = Vec::new();
    for queue in &queues {
        let spans = tx.cursors().spans(queue, back);
        rows.extend(
            spans.iter().map(|span| params![queue, span.highest_priority, span.lowest_priority, span.first_job]),
        );
    }
    let first: Vec<(String, i64, JobId)> = tx.query_bulk(
        |sql| sql.first_ready,
        rows,
        |row| Ok((row.get("queue")?, row.get("priority")?, row.get("job")?)),
    )?;
    for (queue, priority, job) in &first {
        tx.cursors().move_to(queue, [(*priority, *job)]);
    }
    tx.cursors().looked_back(back, started.elapsed());
    Ok(first.into_iter().map(|(queue, ..)| queue).collect())
}

//! Finding a queue's scheduled jobs that are due, without reading those that are not, or those of other queues.

use crate::{
    Result,
    store::db::{Reader, params, sql},
};

/// A priority at which a queue has jobs due.
pub(in crate::store) struct Level {
    pub queue: String,
    pub priority: i64,
    /// How many jobs of higher priorities are due.
    pub due_above: usize,
}

/// Steps down each queue's priorities, through `most_levels` at most, until it has seen `most_jobs` that are due.
pub(in crate::store) fn levels<'a>(
    tx: &mut Reader,
    queues: impl Iterator<Item = &'a String>,
    most_jobs: usize,
    most_levels: usize,
) -> Result<Vec<Level>> {
    // The row after a queue's lowest priority has none, and only tells how many are due in all.
    let sql = sql!(
        "WITH RECURSIVE level (priority, due_above) AS (
             SELECT (SELECT priority FROM scheduled WHERE queue = $1 ORDER BY priority DESC LIMIT 1), CAST(0 AS BIGINT)
             UNION ALL
             SELECT
                 (SELECT priority FROM scheduled WHERE queue = $1 AND priority < level.priority
                  ORDER BY priority DESC LIMIT 1),
                 due_above + (SELECT count(*) FROM (
                     SELECT 1 FROM scheduled WHERE queue = $1 AND priority = level.priority AND run_at <= $2 LIMIT $3
                 ) AS due)
             FROM level
             WHERE priority IS NOT NULL AND due_above < $3
         )
         SELECT $1 AS queue, coalesce(priority, 0) AS priority, due_above FROM level LIMIT $4"
    );
    let now = tx.now;
    let rows = queues.map(|queue| params![queue, now, most_jobs, most_levels.saturating_add(1)]);
    let found = tx.query_each(sql, rows, |row| {
        Ok(Level { queue: row.get("queue")?, priority: row.get("priority")?, due_above: row.get("due_above")? })
    })?;
    let mut found = found.into_iter().peekable();
    let mut levels = Vec::new();
    while let Some(level) = found.next() {
        if found.peek().is_some_and(|next| next.queue == level.queue && next.due_above > level.due_above) {
            levels.push(level);
        }
    }
    Ok(levels)
}

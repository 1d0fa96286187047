//! The SQL that begins and ends a transaction.

use std::time::Duration;

use crate::store::db::{Access, FORMAT, Wake};

/// The limits for one round trip. A search may read every job, and holds up no other process meanwhile.
pub(super) const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// What every transaction starts with.
///
/// The idle limit frees the rows of a host that froze. The planner is kept to indexes, because a queue's statistics are
/// always stale; bitmap scans would also never mark dead entries as such. Durability is raised, and never lowered.
const SETTINGS: &str = "
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off;
    SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL max_parallel_workers_per_gather = 0;
    SELECT CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";

pub(super) fn timeout(access: Access) -> Duration {
    match access {
        Access::Write { .. } => WRITE_TIMEOUT,
        Access::Read => READ_TIMEOUT,
    }
}

/// Its last row has the server's `process`, the store's clock as `now`, and the store's `known_keys`.
pub(super) fn begin(schema: &str, access: Access) -> String {
    let (mode, lock_wait) = match access {
        Access::Write { lock_wait } => ("READ COMMITTED READ WRITE", lock_wait),
        Access::Read => ("REPEATABLE READ READ ONLY", Duration::from_secs(5)),
    };
    format!(
        "BEGIN ISOLATION LEVEL {mode}; SET LOCAL search_path = \"{schema}\", pg_temp; SET LOCAL lock_timeout = {};
         SET LOCAL statement_timeout = {}; {SETTINGS};
         SELECT pg_backend_pid() AS process, require_format({FORMAT}) AS now, encryption_keys() AS known_keys",
        lock_wait.as_millis(),
        timeout(access).as_millis()
    )
}

/// `notifier` signs the notification, so that the store which sent it is not woken twice.
pub(super) fn commit(schema: &str, notifier: i64, wake: Wake) -> String {
    if !wake.any() {
        return "COMMIT".into();
    }
    // Inside the transaction, NOTIFY would hold a lock on the whole server while the commit is synced.
    let jobs = if wake.jobs { "jobs" } else { "" };
    let replies = if wake.replies { "replies" } else { "" };
    let streams = if wake.streams { "streams" } else { "" };
    format!("COMMIT; NOTIFY \"{schema}\", '{jobs} {replies} {streams} {notifier}'")
}

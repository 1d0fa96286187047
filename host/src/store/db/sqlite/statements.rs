//! The statements that run for each job, as SQLite has them. Each is run once for each row of parameters.
//!
//! A statement that may be undone alone first copies each page that it changes. `OR FAIL` spares that, and an error
//! rolls back the whole transaction anyway. An `INSERT .. SELECT` still copies if it gives a rowid or is an upsert. So
//! those have `VALUES` with subqueries, and `OR IGNORE` skips the row where one finds nothing.

use crate::store::db::{Bulk, JobStatements, RunStatements, Statements};

pub(super) static STATEMENTS: Statements = Statements { jobs: JOBS, runs: RUNS };

const JOBS: JobStatements = JobStatements {
    read_jobs: Bulk(
        "SELECT id, queue, grp, priority, key, keep_key, keep_always, batch, caller, workflow, size, state, run_at,
             started_at, used, interruptions, strikes, own_process, failures, error_number, suspect_in
         FROM job_states WHERE id = $1",
    ),
    read_attempts: Bulk(
        "SELECT job, 0 AS run_at, started_at, used, interruptions, strikes, own_process, failures, error AS error_number,
             suspect_in
         FROM attempts WHERE job = $1",
    ),
    lock_ready: Bulk("SELECT job FROM ready WHERE queue = $1 AND grp = $2 AND priority = $3 AND job = $4"),
    lock_scheduled: Bulk("SELECT job FROM scheduled WHERE job = $1"),
    lock_outcomes: Bulk("SELECT job FROM outcomes WHERE job = $1"),
    lock_claims: Bulk("SELECT * FROM claims WHERE token = $1"),

    add_ready: Bulk(
        "INSERT OR FAIL INTO ready (queue, grp, priority, job, size, expires_at, batch, caller)
         SELECT queue, grp, priority, id, size, expires_at, batch, caller FROM jobs WHERE id = $1",
    ),
    add_scheduled: Bulk(
        "INSERT OR FAIL INTO scheduled (job, run_at, priority, timed_at, expires_at, batch, caller, queue, grp)
         SELECT id, $2, priority, $3, expires_at, batch, caller, queue, grp FROM jobs WHERE id = $1",
    ),
    add_claims: Bulk(
        "INSERT OR FAIL INTO claims (token, owner, queue, grp, started_at, size, first_job, last_job, jobs)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
    ),
    add_outcomes: Bulk(
        "INSERT OR FAIL INTO outcomes (job, queue, state, started_at, finished_at, result, reason)
         VALUES ($1, $2, $3, $4, $5, $6, $7)",
    ),
    update_claims: Bulk("UPDATE OR FAIL claims SET size = $2, jobs = $3, stopping = $4 WHERE token = $1"),
    remove_ready: Bulk("DELETE FROM ready WHERE queue = $1 AND grp = $2 AND priority = $3 AND job = $4"),
    remove_scheduled: Bulk("DELETE FROM scheduled WHERE job = $1"),
    remove_claims: Bulk("DELETE FROM claims WHERE token = $1"),
    remove_outcomes: Bulk("DELETE FROM outcomes WHERE job BETWEEN $1 AND $2"),

    save_attempts: Bulk(
        "INSERT OR FAIL INTO attempts (job, used, interruptions, strikes, own_process, run_at, started_at, failures, error)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
         ON CONFLICT (job) DO UPDATE
         SET used = $2, interruptions = $3, strikes = $4, own_process = $5, run_at = $6, started_at = $7, failures = $8,
             error = $9",
    ),
    add_errors: Bulk(
        "INSERT OR FAIL INTO errors (job, number, attempt, at, error, reports)
         VALUES ($1, $2, $3, $4, $5, (SELECT reports FROM attempts WHERE job = $1))",
    ),
    add_counts: Bulk(
        "INSERT INTO counts (queue, scheduled, ready, running, done, dead, cancelled, successes, failures, claims, waited,
             expired, deaths)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
         ON CONFLICT (queue) DO UPDATE
         SET scheduled = scheduled + $2, ready = ready + $3, running = running + $4, done = done + $5, dead = dead + $6,
             cancelled = cancelled + $7, successes = successes + $8, failures = failures + $9, claims = claims + $10,
             waited = waited + $11, expired = expired + $12, deaths = deaths + $13",
    ),
    add_replies: Bulk(
        "INSERT OR IGNORE INTO replies (job, caller, expires_at, result, error)
         VALUES ($1, (SELECT caller FROM jobs WHERE id = $1),
             (SELECT CASE WHEN expires_at > $2 THEN expires_at ELSE $2 END + $3 FROM jobs WHERE id = $1), $4, $5)",
    ),

    free_keys: Bulk("DELETE FROM keys WHERE key = $2 AND queue = $1 AND job = $3"),
    keep_keys: Bulk("UPDATE OR FAIL keys SET kept_at = $4, free_at = $5 WHERE key = $2 AND queue = $1 AND job = $3"),
    take_batch_waits: Bulk("DELETE FROM batch_waits WHERE job = $1 RETURNING job, batch"),

    give_turns: Bulk(
        "INSERT OR IGNORE INTO turns (queue, grp, priority)
         VALUES ($1, $2, (SELECT priority FROM ready WHERE queue = $1 AND grp = $2 ORDER BY priority DESC LIMIT 1))
         ON CONFLICT (grp, queue) DO UPDATE SET priority = excluded.priority, due_at = NULL
         WHERE turns.priority <> excluded.priority OR turns.due_at IS NOT NULL",
    ),
    drop_idle_turns: Bulk(
        "DELETE FROM turns WHERE queue = $1 AND grp = $2 AND NOT EXISTS (SELECT 1 FROM ready WHERE queue = $1 AND grp = $2)",
    ),
    move_turns_to_front: Bulk("UPDATE turns SET place = (SELECT min(place) - 1 FROM turns) WHERE queue = $1 AND grp = $2"),
    move_turns_to_back: Bulk("UPDATE OR FAIL turns SET place = (SELECT max(place) + 1 FROM turns) WHERE queue = $1 AND grp = $2"),
    update_turns: Bulk("UPDATE OR FAIL turns SET priority = $3, due_at = $4 WHERE queue = $1 AND grp = $2"),
    remove_turns: Bulk("DELETE FROM turns WHERE queue = $1 AND grp = $2"),
    add_starts: Bulk("INSERT OR FAIL INTO permits (id, work, grp, starts, spent_at, free_at) VALUES ($1, $2, $3, $4, $5, $6)"),

    old_outcomes: Bulk(
        "SELECT job, queue, state FROM outcomes WHERE queue = $1 AND state = $2 AND finished_at <= $3
         ORDER BY finished_at LIMIT $4",
    ),
    remove_jobs: Bulk("DELETE FROM jobs WHERE id BETWEEN $1 AND $2"),
    remove_attempts: Bulk("DELETE FROM attempts WHERE job BETWEEN $1 AND $2"),
    remove_errors: Bulk("DELETE FROM errors WHERE job BETWEEN $1 AND $2"),
    remove_logs: Bulk("DELETE FROM logs WHERE job BETWEEN $1 AND $2"),
    remove_steps: Bulk("DELETE FROM steps WHERE job BETWEEN $1 AND $2"),
    remove_streams: Bulk("DELETE FROM streams WHERE stream BETWEEN $1 AND $2 AND is_instance = 0"),
};

const RUNS: RunStatements = RunStatements {
    save_progress: Bulk(
        "INSERT INTO attempts (job, progress, reports, reported) VALUES ($1, $2, 1, 1)
         ON CONFLICT (job) DO UPDATE SET progress = $2, reports = reports + 1, reported = failures + reports + 1",
    ),
    save_logs: Bulk(
        "INSERT INTO logs (job, token, attempt, at, cut, text, number)
         VALUES ($1, $2, $3, $4, $5, $6, coalesce((SELECT max(number) FROM logs WHERE job = $1), 0) + 1)
         ON CONFLICT (job, token) DO UPDATE SET at = $4, cut = $5, text = $6",
    ),
    trim_logs: Bulk(
        "DELETE FROM logs WHERE job = $1 AND number <= (SELECT number FROM logs WHERE job = $1 ORDER BY number DESC LIMIT 1 OFFSET $2)",
    ),
    remove_replies: Bulk("DELETE FROM replies WHERE job = $1 AND caller = $2"),
    lock_state: Bulk("SELECT key, version FROM state WHERE key = $1"),
    create_state: Bulk("INSERT OR FAIL INTO state (key, version, value) VALUES ($1, $2, $3)"),
    save_state: Bulk(
        "INSERT INTO state (key, version, value) VALUES ($1, $2, $3) ON CONFLICT (key) DO UPDATE SET version = $2, value = $3",
    ),
    remove_state: Bulk("DELETE FROM state WHERE key = $1"),
    find_receipts: Bulk("SELECT id, jobs FROM receipts WHERE id = $1"),
    add_receipts: Bulk("INSERT OR FAIL INTO receipts (id, expires_at, jobs) VALUES ($1, $2, $3)"),
    remove_receipts: Bulk("DELETE FROM receipts WHERE id = $1"),

    read_stream_heads: Bulk(
        "SELECT $1 AS stream, flow.state AS instance_state, outcome.state AS job_state, coalesce(flow.job, $1) AS job,
             attempt.used, attempt.failures, attempt.reports, attempt.reported,
             last.job AS last_job, last.number, last.position, last.emitted, last.bytes, last.run, last.write
         FROM (SELECT 1)
         LEFT JOIN workflows AS flow ON flow.id = $1
         LEFT JOIN outcomes AS outcome ON outcome.job = $1
         LEFT JOIN attempts AS attempt ON attempt.job = coalesce(flow.job, $1)
         LEFT JOIN streams AS last ON last.stream = $1 AND last.number = (SELECT max(number) FROM streams WHERE stream = $1)
         WHERE flow.id IS NOT NULL OR EXISTS (SELECT 1 FROM jobs WHERE id = $1)",
    ),
    read_events: Bulk(
        "SELECT $1 AS stream, $2 AS after, later.number, later.event, later.data
         FROM (SELECT number, bytes FROM streams WHERE stream = $1 AND number > $2 ORDER BY number LIMIT 1) AS next
         CROSS JOIN streams AS later
         WHERE later.stream = $1 AND later.number >= next.number AND later.number < next.number + $3
             AND later.bytes <= next.bytes + $4",
    ),
    add_events: Bulk(
        "INSERT OR FAIL INTO streams (stream, number, is_instance, job, position, emitted, bytes, run, write, place, event,
             data)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
    ),

    add_steps: Bulk("INSERT INTO steps (job, name, at, result) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"),
    read_steps: Bulk("SELECT job, name, at, result, undo FROM steps WHERE job = $1 AND is_new = 1"),
    find_instance_keys: Bulk("SELECT name, key, id FROM workflows WHERE name = $1 AND key = $2"),
    find_instances: Bulk(
        "SELECT job, id, key, last_save, entries, received, ending, has_steps FROM workflows
         WHERE id = (SELECT workflow FROM jobs WHERE id = $1) AND job = $1",
    ),
    lock_instances: Bulk(
        "SELECT id, name, key, state, ending, job, undoing, entries, received, last_save, has_steps, refused_by,
             moved_at, watchers, open, error, undo_errors, failed_step, parent, parent_step, awaited, depth, priority, meta
         FROM workflows WHERE id = $1",
    ),
    link_first_jobs: Bulk("UPDATE jobs SET workflow = id WHERE id = $1"),
    add_instances: Bulk(
        "INSERT INTO workflows (id, name, key, state, job, entries, created_at, moved_at, input, priority, meta)
         VALUES ($1, $2, $3, 'running', $1, 1, $4, $4, $5, $6, $7)",
    ),
    save_instances: Bulk(
        "UPDATE workflows
         SET state = $2, ending = $3, job = $4, undoing = $5, entries = $6, received = $7, last_save = $8, has_steps = $9,
             refused_by = $10, moved_at = $11, finished_at = $12, watchers = $13, open = $14, error = $15, undo_errors = $16,
             failed_step = $17, result = coalesce($18, result)
         WHERE id = $1",
    ),
    add_history: Bulk(
        "INSERT INTO history (workflow, number, live, at, event, step, kind, until, deadline, job, undo, data, error)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
    ),
    read_history: Bulk(
        "SELECT $1 AS job, number, at, event, step, kind, until, deadline, loose, data, error
         FROM history INDEXED BY history_live WHERE workflow = $2 AND live = 1 AND number > $3",
    ),
    read_messages: Bulk(
        "SELECT $1 AS job, number, at, name, is_answer, data, error FROM inbox
         WHERE workflow = $2 AND number > $3 AND number <= $4",
    ),
    find_job_steps: Bulk(
        "SELECT job, step, event FROM history INDEXED BY history_job WHERE workflow = $1 AND job = $2 LIMIT 1",
    ),
    add_messages: Bulk(
        "INSERT INTO inbox (workflow, number, at, name, is_answer, data, error) VALUES ($1, $2, $3, $4, $5, $6, $7)",
    ),
    remove_messages: Bulk("DELETE FROM inbox WHERE workflow = $1 AND number = $2"),

    count_starts: Bulk(
        "SELECT $2 AS grp, coalesce(sum(starts), 0) AS starts, min(free_at) AS first_free_at,
             min(spent_at) AS first_spent_at, max(spent_at) AS last_spent_at, count(*) - count(owner) AS loose_rows
         FROM permits
         WHERE work = $1 AND grp = $2 AND free_at > $3 AND spent_at > $4",
    ),
    read_groups: Bulk(
        "SELECT $2 AS grp, own.paused, own.concurrency, own.rate,
             (SELECT ends_at FROM holds WHERE grp = $2 AND work = $1) AS held_until,
             CASE WHEN $3 = 1 OR own.concurrency IS NOT NULL THEN
                 (SELECT sum(size) FROM claims WHERE queue = $1 AND grp = $2)
             END AS running
         FROM (SELECT 1)
         LEFT JOIN limits AS own ON own.grp = $2 AND own.work = $1",
    ),
    read_ordered_groups: Bulk(
        "SELECT $2 AS grp, own.paused, own.concurrency, own.rate,
             (SELECT ends_at FROM holds WHERE grp = $2 AND work = $1) AS held_until,
             (SELECT sum(size) FROM claims WHERE queue = $1 AND grp = $2) AS running,
             (SELECT min(job) FROM scheduled WHERE grp <> '' AND grp = $2 AND queue = $1) AS first_scheduled,
             (SELECT min(job) FROM ready WHERE queue = $1 AND grp = $2 AND priority = 0) AS first_plain,
             ranked.id AS first_ranked, ranked.priority
         FROM (SELECT 1)
         LEFT JOIN limits AS own ON own.grp = $2 AND own.work = $1
         LEFT JOIN jobs AS ranked ON ranked.id = (
             SELECT min(job) FROM ready INDEXED BY ready_ranked WHERE grp <> '' AND priority <> 0 AND grp = $2 AND queue = $1)",
    ),
    first_ready: Bulk(
        "SELECT queue, priority, job FROM ready
         WHERE queue = $1 AND grp = '' AND priority BETWEEN $3 AND $2 AND job >= $4
         ORDER BY priority DESC, job
         LIMIT 1",
    ),
    show_jobs: Bulk(
        "SELECT id, queue, state, run_at, priority, key, used, interruptions, error, progress, created_at, started_at,
             finished_at, grp, batch_name, expires_at, meta, payload, result
         FROM job_states WHERE id = $1",
    ),
    show_jobs_briefly: Bulk(
        "SELECT id, queue, state, run_at, priority, key, used, interruptions, error, progress, created_at, started_at,
             finished_at, grp, batch_name, expires_at, meta,
             CASE WHEN substr(payload, 1, 1) = '$' THEN payload ELSE substr(payload, 1, 600) END AS payload
         FROM job_states WHERE id = $1",
    ),
    measure_jobs: Bulk(
        "SELECT id,
             size + coalesce((SELECT octet_length(result) FROM outcomes WHERE job = id), 0)
                 + coalesce((SELECT sum(octet_length(error)) FROM errors WHERE job = id), 0)
                 + coalesce((SELECT sum(octet_length(text)) FROM logs WHERE job = id), 0)
                 + coalesce((SELECT sum(octet_length(data)) FROM streams WHERE stream = id), 0) AS bytes
         FROM jobs WHERE id = $1",
    ),
    search_jobs: Bulk("SELECT id, key, payload, meta, result, error FROM job_states WHERE id = $1"),
    search_runs: Bulk(
        "SELECT job, error AS text FROM errors WHERE job = $1
         UNION ALL SELECT job, text FROM logs WHERE job = $1
         UNION ALL SELECT stream, data FROM streams WHERE stream = $1",
    ),
};

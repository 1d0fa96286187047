//! The statements that run for each job, as PostgreSQL has them. Each parameter is an array, with an element for each
//! row.
//!
//! A table of tickets is empty one moment and huge the next, and a join that was planned for the first would read all of
//! the second. So rows are found in one of three ways, each of which can only look them up one by one: `= ANY`, a
//! `LATERAL` subquery with a `LIMIT` or a lock, or `BETWEEN` on an index whose first column alone finds few rows.
//!
//! Arrays are unnested in the select list where that reads as well, since in `FROM` each is first copied to a table.

use crate::store::db::{Bulk, JobStatements, RunStatements, Statements};

/// Takes the queue, the most jobs, the most bytes, whether it yields to groups, and the columns of the spans.
///
/// A ticket that was written after the snapshot is not removed, so what is read of each job is up to date. Ids that
/// follow each other are read in one pass, at half the cost of looking each up.
pub(super) const TAKE_READY: &str = "
    WITH next AS MATERIALIZED (
        SELECT ticket.address, ticket.size
        FROM unnest($5::text[], $6::bigint[], $7::bigint[], $8::bigint[], $9::bigint[], $10::bigint[])
            AS span (grp, highest_priority, lowest_priority, first_job, last_job, most),
        LATERAL (
            SELECT ctid AS address, size FROM ready
            WHERE queue = $1 AND grp = span.grp
                AND priority BETWEEN span.lowest_priority AND span.highest_priority
                AND job BETWEEN span.first_job AND span.last_job
            ORDER BY priority DESC, job
            LIMIT span.most
            FOR UPDATE SKIP LOCKED
        ) AS ticket
        WHERE $4::bigint = 0 OR (
            (SELECT 1 FROM turns WHERE queue = $1 AND due_at IS NULL ORDER BY priority DESC, place LIMIT 1) IS NULL
            AND (SELECT 1 FROM group_changes WHERE queue = $1 LIMIT 1) IS NULL)
        LIMIT $2
    ), taken AS (
        DELETE FROM ready
        WHERE ctid = ANY(ARRAY(
            SELECT address
            FROM (SELECT address, sum(size::int) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM next) AS sized
            WHERE before < $3::bigint))
        RETURNING job
    ), ids AS MATERIALIZED (
        SELECT array_agg(job) AS list, min(job) AS first_job, max(job) AS last_job,
            max(job) - min(job) + 1 = count(*) AS is_run
        FROM taken
    )
    SELECT job.id, job.grp, job.key, job.keep_key, job.keep_always, job.batch,
        CASE WHEN job.batch IS NOT NULL THEN (SELECT name FROM batches WHERE id = job.batch) END AS batch_name,
        job.caller, job.workflow, job.priority, job.max_attempts, job.meta,
        CASE WHEN job.undated IS NULL THEN job.created_at END AS created_at,
        coalesce(attempt.run_at, job.run_at) AS run_at, job.expires_at,
        attempt.used, attempt.interruptions, attempt.strikes, attempt.own_process, job.payload
    FROM (
        SELECT * FROM jobs
        WHERE (SELECT is_run FROM ids) AND id BETWEEN (SELECT first_job FROM ids) AND (SELECT last_job FROM ids)
        UNION ALL
        SELECT * FROM jobs WHERE (SELECT NOT is_run FROM ids) AND id = ANY((SELECT list FROM ids)::bigint[])
    ) AS job
    LEFT JOIN LATERAL (
        SELECT * FROM attempts
        WHERE job = job.id AND (
            SELECT NOT is_run OR (SELECT 1 FROM attempts WHERE job BETWEEN first_job AND last_job LIMIT 1) = 1 FROM ids)
        LIMIT 1
    ) AS attempt ON true";

/// Takes the clock and the columns of the jobs. A transaction that has yet to hear from the store gives NULL for the
/// clock, and last the keys that it believes the store to have. It adds nothing if it is wrong.
pub(super) const ENQUEUE: &str = "
    WITH clock (now) AS MATERIALIZED (
        SELECT coalesce($1::bigint, clock()) WHERE $1 IS NOT NULL OR (SELECT keys FROM encryption WHERE id = 1) IS NOT DISTINCT FROM $20::text
    )
    SELECT added.ids, added.created
    FROM clock, add_jobs(ARRAY(
        SELECT ROW(nextval('job_ids'), priority, greatest(now, coalesce(at, now + delay)), CASE WHEN at IS NULL THEN now END,
            now + expires, keep_key, keep_always, batch, max_attempts, caller, workflow, erased_with, replaces = 1,
            queue, grp, key, compensated, meta, payload)::new_job
        FROM (
            SELECT unnest($2::bigint[]) AS priority, unnest($3::bigint[]) AS delay, unnest($4::bigint[]) AS at,
                unnest($5::bigint[]) AS expires, unnest($6::bigint[]) AS keep_key, unnest($7::bigint[]) AS batch,
                unnest($8::bigint[]) AS max_attempts, unnest($9::bigint[]) AS caller, unnest($10::bigint[]) AS workflow,
                unnest($11::bigint[]) AS erased_with, unnest($12::bigint[]) AS replaces, unnest($13::text[]) AS queue,
                unnest($14::text[]) AS grp, unnest($15::text[]) AS key, unnest($16::text[]) AS compensated,
                unnest($17::text[]) AS meta, unnest($18::text[]) AS payload, unnest($19::bigint[]) AS keep_always
        ) AS job
    ), now) AS added";

/// Takes the owner, its state, its report, and its name and lease if it has yet to join.
pub(super) const HEARTBEAT: &str = "
    WITH joined AS (
        INSERT INTO hosts (id, name, live, state, lease, started_at, beat_at, report)
        SELECT $1::bigint, $4::text, 1, $2::text, $5::bigint, clock(),
            greatest(clock(), (SELECT max(beat_at) FROM hosts WHERE live = 1)), $3::text
        WHERE $4 IS NOT NULL
        ON CONFLICT DO NOTHING
        RETURNING beat_at
    ), renewed AS (
        UPDATE hosts SET beat_at = greatest(beat_at, clock()), state = $2, report = coalesce($3, report)
        WHERE id = $1 AND live = 1
        RETURNING beat_at
    )
    SELECT least(max(beat_at), clock()) AS now, count(*) AS beats
    FROM (SELECT beat_at FROM joined UNION ALL SELECT beat_at FROM renewed) AS beat";

/// Sums the rows of `counts` that no other host is summing.
pub(super) const FOLD_COUNTS: &str = "
    WITH folded AS (
        DELETE FROM counts
        WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM counts
            WHERE queue = ANY(ARRAY(SELECT queue FROM counts GROUP BY queue HAVING count(*) > 1))
            LIMIT 50000
            FOR UPDATE SKIP LOCKED))
        RETURNING *
    )
    INSERT INTO counts (queue, scheduled, ready, running, done, dead, cancelled, successes, failures, claims, waited,
        expired, deaths)
    SELECT queue, sum(scheduled), sum(ready), sum(running), sum(done), sum(dead), sum(cancelled), sum(successes),
        sum(failures), sum(claims), sum(waited), sum(expired), sum(deaths)
    FROM folded
    GROUP BY queue";

/// A lock on a table lasts until its transaction ends, and whoever writes a value has read this one.
pub(super) const OTHER_TRANSACTIONS: &str = "
    SELECT coalesce(pid, 0) AS pid, virtualtransaction AS id
    FROM pg_locks
    WHERE relation = 'encryption'::regclass AND pid IS DISTINCT FROM pg_backend_pid()
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// The process with the oldest snapshot, if dead rows have piled up.
pub(super) const OLDEST_SNAPSHOT: &str = "
    SELECT pid, CAST(coalesce(backend_xmin, backend_xid) AS TEXT) AS horizon
    FROM pg_stat_activity
    WHERE pg_stat_get_dead_tuples('ready'::regclass) + pg_stat_get_dead_tuples('scheduled'::regclass) > 25000
        AND coalesce(datname = current_database(), true) AND usesysid IS NOT NULL
        AND pid <> pg_backend_pid() AND coalesce(backend_xmin, backend_xid) IS NOT NULL
    ORDER BY greatest(age(backend_xmin), age(backend_xid)) DESC, pid
    LIMIT 1";

pub(super) static STATEMENTS: Statements = Statements { jobs: JOBS, runs: RUNS };

const JOBS: JobStatements = JobStatements {
    read_jobs: Bulk(
        "SELECT id, queue, grp, priority, key, keep_key, keep_always, batch, caller, workflow, size, state, run_at,
             started_at, used, interruptions, strikes, own_process, failures, error_number, suspect_in
         FROM job_states WHERE id = ANY($1)",
    ),
    read_attempts: Bulk(
        "SELECT job, 0 AS run_at, started_at, used, interruptions, strikes, own_process, failures, error AS error_number,
             suspect_in
         FROM attempts WHERE job = ANY($1)",
    ),
    lock_ready: Bulk(
        "SELECT ticket.job
         FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[]) AS given (queue, grp, priority, job),
         LATERAL (
             SELECT job FROM ready
             WHERE queue = given.queue AND grp = given.grp AND priority = given.priority AND job = given.job
             FOR UPDATE
         ) AS ticket",
    ),
    lock_scheduled: Bulk("SELECT job FROM scheduled WHERE job = ANY($1) FOR UPDATE"),
    lock_outcomes: Bulk("SELECT job FROM outcomes WHERE job = ANY($1) FOR UPDATE"),
    lock_claims: Bulk("SELECT * FROM claims WHERE token = ANY($1) FOR UPDATE"),

    add_ready: Bulk(
        "INSERT INTO ready (job, priority, size, expires_at, batch, caller, queue, grp)
         SELECT id, priority, size, expires_at, batch, caller, queue, grp FROM jobs WHERE id = ANY($1)",
    ),
    add_scheduled: Bulk(
        "INSERT INTO scheduled (job, run_at, priority, timed_at, expires_at, batch, caller, queue, grp)
         SELECT given.job, given.run_at, priority, given.timed_at, expires_at, batch, caller, queue, grp
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS given (job, run_at, timed_at),
         LATERAL (SELECT * FROM jobs WHERE id = given.job LIMIT 1) AS stored",
    ),
    add_claims: Bulk(
        "INSERT INTO claims (token, owner, queue, grp, started_at, size, first_job, last_job, jobs)
         SELECT unnest($1::bigint[]), unnest($2::bigint[]), unnest($3::text[]), unnest($4::text[]), unnest($5::bigint[]),
             unnest($6::bigint[]), unnest($7::bigint[]), unnest($8::bigint[]), unnest($9::text[])",
    ),
    add_outcomes: Bulk(
        "INSERT INTO outcomes (job, queue, state, started_at, finished_at, result, reason)
         SELECT unnest($1::bigint[]), unnest($2::text[]), unnest($3::text[]), unnest($4::bigint[]), unnest($5::bigint[]),
             unnest($6::text[]), unnest($7::text[])",
    ),
    update_claims: Bulk(
        "UPDATE claims SET size = given.size, jobs = given.jobs, stopping = given.stopping
         FROM unnest($1::bigint[], $2::bigint[], $3::text[], $4::text[]) AS given (token, size, jobs, stopping)
         WHERE claims.token BETWEEN given.token AND given.token",
    ),
    remove_ready: Bulk(
        "DELETE FROM ready
         WHERE ctid = ANY(ARRAY(
             SELECT (SELECT ctid FROM ready
                     WHERE queue = given.queue AND grp = given.grp AND priority = given.priority AND job = given.job)
             FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[]) AS given (queue, grp, priority, job)))",
    ),
    remove_scheduled: Bulk("DELETE FROM scheduled WHERE job = ANY($1)"),
    remove_claims: Bulk("DELETE FROM claims WHERE token = ANY($1)"),
    remove_outcomes: Bulk(
        "DELETE FROM outcomes USING unnest($1::bigint[], $2::bigint[]) AS given (first_job, last_job)
         WHERE job BETWEEN first_job AND last_job",
    ),

    save_attempts: Bulk(
        "INSERT INTO attempts (job, used, interruptions, strikes, own_process, run_at, started_at, failures, error)
         SELECT unnest($1::bigint[]), unnest($2::bigint[]), unnest($3::bigint[]), unnest($4::bigint[]),
             unnest($5::bigint[]), unnest($6::bigint[]), unnest($7::bigint[]), unnest($8::bigint[]), unnest($9::bigint[])
         ON CONFLICT (job) DO UPDATE
         SET used = excluded.used, interruptions = excluded.interruptions, strikes = excluded.strikes,
             own_process = excluded.own_process, run_at = excluded.run_at, started_at = excluded.started_at,
             failures = excluded.failures, error = excluded.error",
    ),
    add_errors: Bulk(
        "INSERT INTO errors (job, number, attempt, at, error, reports)
         SELECT given.*, (SELECT reports FROM attempts WHERE job = given.job)
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::text[])
             AS given (job, number, attempt, at, error)",
    ),
    add_counts: Bulk(
        "INSERT INTO counts (queue, scheduled, ready, running, done, dead, cancelled, successes, failures, claims, waited,
             expired, deaths)
         SELECT * FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[],
             $7::bigint[], $8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bigint[], $13::bigint[])",
    ),
    add_replies: Bulk(
        "INSERT INTO replies (job, caller, expires_at, result, error)
         SELECT given.job, caller, greatest(expires_at, given.now) + given.margin, given.result, given.error
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::text[], $5::text[])
             AS given (job, now, margin, result, error),
         LATERAL (SELECT caller, expires_at FROM jobs WHERE id = given.job LIMIT 1) AS stored
         WHERE caller IS NOT NULL",
    ),

    free_keys: Bulk(
        "DELETE FROM keys USING unnest($1::text[], $2::text[], $3::bigint[]) AS given (queue, key, job)
         WHERE keys.key BETWEEN given.key AND given.key AND keys.queue BETWEEN given.queue AND given.queue
             AND keys.job - given.job = 0",
    ),
    keep_keys: Bulk(
        "UPDATE keys SET kept_at = given.kept_at, free_at = given.free_at
         FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[])
             AS given (queue, key, job, kept_at, free_at)
         WHERE keys.key BETWEEN given.key AND given.key AND keys.queue BETWEEN given.queue AND given.queue
             AND keys.job - given.job = 0",
    ),
    take_batch_waits: Bulk("DELETE FROM batch_waits WHERE job = ANY($1) RETURNING job, batch"),

    // To find a group's first ticket reads a whole page of them. To find that none outranks its turn reads none.
    give_turns: Bulk(
        "INSERT INTO turns (queue, grp, priority)
         SELECT given.queue, given.grp, next.priority
         FROM unnest($1::text[], $2::text[]) AS given (queue, grp),
         LATERAL (
             SELECT priority FROM ready
             WHERE queue = given.queue AND grp = given.grp AND priority > coalesce(
                 (SELECT CASE WHEN due_at IS NULL THEN priority END FROM turns WHERE grp = given.grp AND queue = given.queue),
                 -9223372036854775807)
             ORDER BY priority DESC
             LIMIT 1
         ) AS next
         ON CONFLICT (grp, queue) DO UPDATE SET priority = excluded.priority, due_at = NULL",
    ),
    drop_idle_turns: Bulk(
        "DELETE FROM turns USING unnest($1::text[], $2::text[]) AS given (queue, grp)
         WHERE turns.grp BETWEEN given.grp AND given.grp AND turns.queue || '' BETWEEN given.queue AND given.queue
             AND (SELECT 1 FROM ready WHERE queue = turns.queue AND grp = turns.grp LIMIT 1) IS NULL",
    ),
    move_turns_to_front: Bulk(
        "UPDATE turns SET place = -nextval(pg_get_serial_sequence('turns', 'place'))
         FROM unnest($1::text[], $2::text[]) AS given (queue, grp)
         WHERE turns.grp BETWEEN given.grp AND given.grp AND turns.queue || '' BETWEEN given.queue AND given.queue",
    ),
    move_turns_to_back: Bulk(
        "UPDATE turns SET place = DEFAULT
         FROM unnest($1::text[], $2::text[]) AS given (queue, grp)
         WHERE turns.grp BETWEEN given.grp AND given.grp AND turns.queue || '' BETWEEN given.queue AND given.queue",
    ),
    update_turns: Bulk(
        "UPDATE turns SET priority = given.priority, due_at = given.due_at
         FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[]) AS given (queue, grp, priority, due_at)
         WHERE turns.grp BETWEEN given.grp AND given.grp AND turns.queue || '' BETWEEN given.queue AND given.queue",
    ),
    remove_turns: Bulk(
        "DELETE FROM turns USING unnest($1::text[], $2::text[]) AS given (queue, grp)
         WHERE turns.grp BETWEEN given.grp AND given.grp AND turns.queue || '' BETWEEN given.queue AND given.queue",
    ),
    add_starts: Bulk(
        "INSERT INTO permits (id, work, grp, starts, spent_at, free_at)
         SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[], $4::bigint[], $5::bigint[], $6::bigint[])",
    ),

    old_outcomes: Bulk(
        "SELECT old.job, old.queue, old.state
         FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[]) AS given (queue, state, finished_by, most),
         LATERAL (
             SELECT job, queue, state FROM outcomes
             WHERE queue = given.queue AND state = given.state AND finished_at <= given.finished_by
             ORDER BY finished_at
             LIMIT given.most
             FOR UPDATE SKIP LOCKED
         ) AS old
         LIMIT ($4::bigint[])[1]",
    ),
    remove_jobs: Bulk(
        "DELETE FROM jobs USING unnest($1::bigint[], $2::bigint[]) AS given (first_job, last_job)
         WHERE id BETWEEN first_job AND last_job",
    ),
    remove_attempts: Bulk(
        "DELETE FROM attempts USING unnest($1::bigint[], $2::bigint[]) AS given (first_job, last_job)
         WHERE job BETWEEN first_job AND last_job",
    ),
    remove_errors: Bulk(
        "DELETE FROM errors USING unnest($1::bigint[], $2::bigint[]) AS given (first_job, last_job)
         WHERE job BETWEEN first_job AND last_job",
    ),
    remove_logs: Bulk(
        "DELETE FROM logs USING unnest($1::bigint[], $2::bigint[]) AS given (first_job, last_job)
         WHERE job BETWEEN first_job AND last_job",
    ),
    remove_streams: Bulk(
        "DELETE FROM streams USING unnest($1::bigint[], $2::bigint[]) AS given (first_job, last_job)
         WHERE stream BETWEEN first_job AND last_job AND is_instance = 0",
    ),
    remove_steps: Bulk(
        "DELETE FROM steps USING unnest($1::bigint[], $2::bigint[]) AS given (first_job, last_job)
         WHERE job BETWEEN first_job AND last_job",
    ),
};

const RUNS: RunStatements = RunStatements {
    save_progress: Bulk(
        "INSERT INTO attempts (job, progress, reports, reported) SELECT *, 1, 1 FROM unnest($1::bigint[], $2::text[])
         ON CONFLICT (job) DO UPDATE
         SET progress = excluded.progress, reports = attempts.reports + 1, reported = attempts.failures + attempts.reports + 1",
    ),
    save_logs: Bulk(
        "INSERT INTO logs (job, token, attempt, at, cut, text, number)
         SELECT given.*, coalesce((SELECT max(number + 0) FROM logs WHERE job = given.job), 0) + 1
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::text[])
             AS given (job, token, attempt, at, cut, text)
         ON CONFLICT (job, token) DO UPDATE SET at = excluded.at, cut = excluded.cut, text = excluded.text",
    ),
    trim_logs: Bulk(
        "DELETE FROM logs USING unnest($1::bigint[], $2::bigint[]) AS given (job, kept)
         WHERE logs.job BETWEEN given.job AND given.job
             AND number <= (SELECT number FROM logs WHERE job = given.job ORDER BY number DESC LIMIT 1 OFFSET given.kept)",
    ),
    remove_replies: Bulk(
        "DELETE FROM replies USING unnest($1::bigint[], $2::bigint[]) AS given (job, caller)
         WHERE replies.job BETWEEN given.job AND given.job AND replies.caller - given.caller = 0",
    ),
    lock_state: Bulk("SELECT key, version FROM state WHERE key = ANY($1) FOR UPDATE"),
    create_state: Bulk(
        "INSERT INTO state (key, version, value) SELECT * FROM unnest($1::text[], $2::bigint[], $3::bytea[])",
    ),
    save_state: Bulk(
        "INSERT INTO state (key, version, value) SELECT * FROM unnest($1::text[], $2::bigint[], $3::bytea[])
         ON CONFLICT (key) DO UPDATE SET version = excluded.version, value = excluded.value",
    ),
    remove_state: Bulk("DELETE FROM state WHERE key = ANY($1)"),
    find_receipts: Bulk("SELECT id, jobs FROM receipts WHERE id = ANY($1)"),
    add_receipts: Bulk(
        "INSERT INTO receipts (id, expires_at, jobs) SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::text[])",
    ),
    remove_receipts: Bulk("DELETE FROM receipts WHERE id = ANY($1)"),

    read_stream_heads: Bulk(
        "SELECT given.stream, flow.state AS instance_state, (SELECT state FROM outcomes WHERE job = given.stream) AS job_state,
             coalesce(flow.job, given.stream) AS job, attempt.*, last.*
         FROM unnest($1::bigint[]) AS given (stream)
         LEFT JOIN LATERAL (SELECT state, job FROM workflows WHERE id = given.stream LIMIT 1) AS flow ON true
         LEFT JOIN LATERAL (
             SELECT used, failures, reports, reported FROM attempts WHERE job = coalesce(flow.job, given.stream) LIMIT 1
         ) AS attempt ON true
         LEFT JOIN LATERAL (
             SELECT job AS last_job, number, position, emitted, bytes, run, write FROM streams WHERE stream = given.stream
             ORDER BY number DESC
             LIMIT 1
         ) AS last ON true
         WHERE flow.job IS NOT NULL OR (SELECT 1 FROM jobs WHERE id = given.stream) = 1",
    ),
    read_events: Bulk(
        "SELECT given.stream, given.after, later.*
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[]) AS given (stream, after, numbers, bytes),
         LATERAL (
             SELECT number, bytes FROM streams WHERE stream = given.stream AND number > given.after ORDER BY number LIMIT 1
         ) AS next,
         LATERAL (
             SELECT number, event, data FROM streams
             WHERE stream = given.stream AND number >= next.number AND number < next.number + given.numbers
                 AND bytes <= next.bytes + given.bytes
             ORDER BY number
         ) AS later",
    ),
    add_events: Bulk(
        "INSERT INTO streams (stream, number, is_instance, job, position, emitted, bytes, run, write, place, event, data)
         SELECT * FROM unnest(
             $1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[], $8::bigint[],
             $9::bigint[], $10::text[], $11::text[], $12::text[]
         )",
    ),

    add_steps: Bulk(
        "INSERT INTO steps (job, name, at, result)
         SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::text[])
         ON CONFLICT DO NOTHING",
    ),
    read_steps: Bulk("SELECT job, name, at, result, undo FROM steps WHERE job = ANY($1) AND is_new = 1"),
    find_instance_keys: Bulk(
        "SELECT found.* FROM unnest($1::text[], $2::text[]) AS given (name, key),
         LATERAL (SELECT name, key, id FROM workflows WHERE name = given.name AND key = given.key LIMIT 1) AS found",
    ),
    find_instances: Bulk(
        "SELECT found.* FROM unnest($1::bigint[]) AS given (job),
         LATERAL (
             SELECT job, id, key, last_save, entries, received, ending, has_steps FROM workflows
             WHERE id = (SELECT workflow FROM jobs WHERE id = given.job) AND job = given.job
             LIMIT 1
         ) AS found",
    ),
    lock_instances: Bulk(
        "SELECT id, name, key, state, ending, job, undoing, entries, received, last_save, has_steps, refused_by,
             moved_at, watchers, open, error, undo_errors, failed_step, parent, parent_step, awaited, depth, priority, meta
         FROM workflows WHERE id = ANY($1)
         FOR UPDATE",
    ),
    link_first_jobs: Bulk("UPDATE jobs SET workflow = id WHERE id = ANY($1)"),
    add_instances: Bulk(
        "INSERT INTO workflows (id, name, key, state, job, entries, created_at, moved_at, input, priority, meta)
         SELECT id, name, key, 'running', id, 1, at, at, input, priority, meta
         FROM unnest($1::bigint[], $2::text[], $3::text[], $4::bigint[], $5::text[], $6::bigint[], $7::text[])
             AS given (id, name, key, at, input, priority, meta)",
    ),
    save_instances: Bulk(
        "UPDATE workflows
         SET state = given.state, ending = given.ending, job = given.job, undoing = given.undoing, entries = given.entries,
             received = given.received, last_save = given.last_save, has_steps = given.has_steps,
             refused_by = given.refused_by, moved_at = given.moved_at, finished_at = given.finished_at,
             watchers = given.watchers, open = given.open, error = given.error, undo_errors = given.undo_errors,
             failed_step = given.failed_step, result = coalesce(given.result, workflows.result)
         FROM unnest(
             $1::bigint[], $2::text[], $3::text[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[], $8::bigint[],
             $9::bigint[], $10::text[], $11::bigint[], $12::bigint[], $13::text[], $14::text[], $15::text[], $16::text[],
             $17::text[], $18::text[]
         ) AS given (
             id, state, ending, job, undoing, entries, received, last_save, has_steps, refused_by, moved_at, finished_at,
             watchers, open, error, undo_errors, failed_step, result
         )
         WHERE workflows.id BETWEEN given.id AND given.id",
    ),
    add_history: Bulk(
        "INSERT INTO history (workflow, number, live, at, event, step, kind, until, deadline, job, undo, data, error)
         SELECT * FROM unnest(
             $1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::text[], $6::text[], $7::text[], $8::bigint[],
             $9::bigint[], $10::bigint[], $11::text[], $12::text[], $13::text[]
         )",
    ),
    read_history: Bulk(
        "SELECT given.job, entry.* FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS given (job, workflow, after),
         LATERAL (
             SELECT number, at, event, step, kind, until, deadline, loose, data, error FROM history
             WHERE workflow = given.workflow AND live = 1 AND number > given.after
             ORDER BY number
         ) AS entry",
    ),
    read_messages: Bulk(
        "SELECT given.job, message.*
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[]) AS given (job, workflow, after, last),
         LATERAL (
             SELECT number, at, name, is_answer, data, error FROM inbox
             WHERE workflow = given.workflow AND number > given.after AND number <= given.last
             ORDER BY number
         ) AS message",
    ),
    find_job_steps: Bulk(
        "SELECT entry.* FROM unnest($1::bigint[], $2::bigint[]) AS given (workflow, job),
         LATERAL (
             SELECT job, step, event FROM history
             WHERE workflow = given.workflow AND job BETWEEN given.job AND given.job AND job IS NOT NULL
             ORDER BY job
             LIMIT 1
         ) AS entry",
    ),
    add_messages: Bulk(
        "INSERT INTO inbox (workflow, number, at, name, is_answer, data, error)
         SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::text[], $5::bigint[], $6::text[], $7::text[])",
    ),
    remove_messages: Bulk(
        "DELETE FROM inbox USING unnest($1::bigint[], $2::bigint[]) AS given (workflow, number)
         WHERE inbox.workflow BETWEEN given.workflow AND given.workflow AND inbox.number BETWEEN given.number AND given.number",
    ),

    count_starts: Bulk(
        "SELECT given.grp, spent.*
         FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[]) AS given (work, grp, now, since),
         LATERAL (
             SELECT CAST(coalesce(sum(starts), 0) AS BIGINT) AS starts, min(free_at) AS first_free_at,
                 min(spent_at) AS first_spent_at, max(spent_at) AS last_spent_at, count(*) - count(owner) AS loose_rows
             FROM permits
             WHERE work = given.work AND grp = given.grp AND free_at > given.now AND spent_at > given.since
         ) AS spent",
    ),
    read_groups: Bulk(
        "SELECT given.grp, own.paused, own.concurrency, own.rate,
             (SELECT ends_at FROM holds WHERE grp = given.grp AND work = given.queue) AS held_until,
             CASE WHEN given.is_limited = 1 OR own.concurrency IS NOT NULL THEN
                 (SELECT CAST(sum(size) AS BIGINT) FROM claims WHERE queue = given.queue AND grp = given.grp)
             END AS running
         FROM unnest($1::text[], $2::text[], $3::bigint[]) AS given (queue, grp, is_limited)
         LEFT JOIN LATERAL (SELECT * FROM limits WHERE grp = given.grp AND work = given.queue LIMIT 1) AS own ON true",
    ),
    read_ordered_groups: Bulk(
        "SELECT given.grp, own.paused, own.concurrency, own.rate,
             (SELECT ends_at FROM holds WHERE grp = given.grp AND work = given.queue) AS held_until,
             (SELECT CAST(sum(size) AS BIGINT) FROM claims WHERE queue = given.queue AND grp = given.grp) AS running,
             (SELECT job FROM scheduled WHERE grp <> '' AND queue = given.queue AND grp BETWEEN given.grp AND given.grp
              ORDER BY grp, job LIMIT 1) AS first_scheduled,
             (SELECT job FROM ready WHERE queue = given.queue AND grp = given.grp AND priority = 0
              ORDER BY job LIMIT 1) AS first_plain,
             ranked.job AS first_ranked, ranked.priority
         FROM unnest($1::text[], $2::text[]) AS given (queue, grp)
         LEFT JOIN LATERAL (SELECT * FROM limits WHERE grp = given.grp AND work = given.queue LIMIT 1) AS own ON true
         LEFT JOIN LATERAL (
             SELECT job, priority FROM ready WHERE grp <> '' AND priority <> 0 AND grp = given.grp AND queue = given.queue
             ORDER BY job LIMIT 1
         ) AS ranked ON true",
    ),
    first_ready: Bulk(
        "SELECT given.queue, ticket.priority, ticket.job
         FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::bigint[])
             AS given (queue, highest_priority, lowest_priority, first_job),
         LATERAL (
             SELECT priority, job FROM ready
             WHERE queue = given.queue AND grp = '' AND priority BETWEEN lowest_priority AND highest_priority
                 AND job >= first_job
             ORDER BY priority DESC, job
             LIMIT 1
         ) AS ticket",
    ),
    show_jobs: Bulk(
        "SELECT id, queue, state, run_at, priority, key, used, interruptions, error, progress, created_at, started_at,
             finished_at, grp, batch_name, expires_at, meta, payload, result
         FROM job_states WHERE id = ANY($1)",
    ),
    show_jobs_briefly: Bulk(
        "SELECT id, queue, state, run_at, priority, key, used, interruptions, error, progress, created_at, started_at,
             finished_at, grp, batch_name, expires_at, meta,
             CASE WHEN substr(payload, 1, 1) = '$' THEN payload ELSE substr(payload, 1, 600) END AS payload
         FROM job_states WHERE id = ANY($1)",
    ),
    measure_jobs: Bulk(
        "SELECT id,
             size + coalesce((SELECT octet_length(result) FROM outcomes WHERE job = id), 0)
                 + coalesce((SELECT sum(octet_length(error)) FROM errors WHERE job = id), 0)
                 + coalesce((SELECT sum(octet_length(text)) FROM logs WHERE job = id), 0)
                 + coalesce((SELECT sum(octet_length(data)) FROM streams WHERE stream = id), 0) AS bytes
         FROM jobs WHERE id = ANY($1)",
    ),
    search_jobs: Bulk("SELECT id, key, payload, meta, result, error FROM job_states WHERE id = ANY($1)"),
    search_runs: Bulk(
        "SELECT job, error AS text FROM errors WHERE job = ANY($1)
         UNION ALL SELECT job, text FROM logs WHERE job = ANY($1)
         UNION ALL SELECT stream, data FROM streams WHERE stream = ANY($1)",
    ),
};

-- Joins the three tables in which format 2 had its jobs, and copies the tables that format 1 did not have.

CREATE VIEW old_job_rows AS
SELECT id, queue, state, priority, key, created_at, run_at, started_at, finished_at, token, attempts, max_attempts,
    interruptions, strikes, own_process, caller, expires_at, workflow, result, error, progress, owner, stop, accused,
    timed_at, grp, batch, keep_key, meta,
    coalesce(payload, (SELECT payload FROM old_payloads WHERE job = id)) AS payload,
    (SELECT 1 FROM old_properties WHERE name = 'last_format_1_job' AND value >= id) AS undated
FROM (
    SELECT id, queue, priority, key, created_at, run_at, started_at, token, attempts, max_attempts, interruptions, strikes,
        own_process, caller, expires_at, workflow, payload, error, progress, grp, batch, keep_key, meta, state, timed_at,
        CAST(NULL AS BIGINT) AS owner, CAST(0 AS BIGINT) AS stop, CAST(0 AS BIGINT) AS accused,
        CAST(NULL AS BIGINT) AS finished_at, CAST(NULL AS TEXT) AS result
    FROM old_waiting
    UNION ALL
    SELECT id, queue, priority, key, created_at, run_at, started_at, token, attempts, max_attempts, interruptions, strikes,
        own_process, caller, expires_at, workflow, payload, error, progress, grp, batch, keep_key, meta, CAST(2 AS BIGINT),
        CAST(NULL AS BIGINT), owner, stop, accused, CAST(NULL AS BIGINT), CAST(NULL AS TEXT)
    FROM old_running
    UNION ALL
    SELECT id, queue, priority, key, created_at, run_at, started_at, token, attempts, max_attempts, interruptions, strikes,
        own_process, caller, expires_at, workflow, payload, error, progress, grp, batch, keep_key, meta, state,
        CAST(NULL AS BIGINT), CAST(NULL AS BIGINT), CAST(0 AS BIGINT), CAST(0 AS BIGINT), finished_at, result
    FROM old_finished
) AS every_job;

INSERT INTO keys (key, queue, is_successor, job, is_stopping, run_at, kept_at, free_at)
SELECT key, queue, is_next, job, coalesce((SELECT stop FROM old_running WHERE id = job), 0),
    CASE WHEN is_next = 1 THEN run_at END, CASE WHEN free_at IS NOT NULL THEN run_at END, free_at
FROM old_keys;

INSERT INTO batches (name, state, created_at, changed_at, total, done, dead, cancelled, is_cancelled, workflow, step, last_job,
    last_queue)
SELECT name, state, created_at, changed_at, total, done, dead, cancelled, is_cancelled, workflow, step, last_job,
    -- It starts with {"queue":"
    substr(last_job, 11, strpos(substr(last_job, 11, 200), '"') - 1)
FROM old_batches;

INSERT INTO batch_changes (batch, total, done, dead, cancelled)
SELECT batches.id, old.total, old.done, old.dead, old.cancelled
FROM old_batch_changes AS old JOIN batches ON batches.name = old.batch;

INSERT INTO logs (job, token, number, attempt, at, cut, text) SELECT job, token, token, attempt, at, cut, text FROM old_logs;

INSERT INTO user_schedules (name, spec, timezone, queue, is_workflow, grp, next_at, timed_at, last_at, skipped, payload)
SELECT name, spec, timezone, queue, is_workflow, coalesce(grp, ''), next_at, timed_at, last_at, skipped, payload
FROM old_user_schedules;

INSERT INTO limits (grp, work, paused, concurrency, rate) SELECT grp, work, paused, concurrency, rate FROM old_limits;
INSERT INTO receipts (id, expires_at, jobs) SELECT id, expires_at, jobs FROM old_receipts;
INSERT INTO unused (name, since) SELECT name, since FROM old_unused;
INSERT INTO audit (id, at, who, via, did, what, jobs) SELECT id, at, who, via, did, what, jobs FROM old_audit;
INSERT INTO sign_outs (id, expires_at) SELECT id, expires_at FROM old_sign_outs;
INSERT INTO alerts (host, at, queue) SELECT host, at, queue FROM old_alerts;
INSERT INTO reloads (host, at, request) SELECT host, at, request FROM old_reloads;
INSERT INTO samples (step, at, figures) SELECT step, at, figures FROM old_samples;
INSERT INTO retentions (work, host, done, dead, workflows) SELECT work, host, done, dead, workflows FROM old_retentions;

-- Gives the tables of format 1 the shape in which `jobs.sql` and `rest.sql` read them.

ALTER TABLE old_meta RENAME TO old_properties;
ALTER TABLE old_mail RENAME TO old_inbox;
ALTER TABLE old_workflows RENAME COLUMN mails TO received;
ALTER TABLE old_workflows ADD parent BIGINT;
ALTER TABLE old_workflows ADD parent_step TEXT;
ALTER TABLE old_workflows ADD depth BIGINT NOT NULL DEFAULT 0;
ALTER TABLE old_workflows ADD awaited BIGINT NOT NULL DEFAULT 0;
ALTER TABLE old_workflows ADD detached BIGINT NOT NULL DEFAULT 0;
ALTER TABLE old_counts ADD expired BIGINT NOT NULL DEFAULT 0;
ALTER TABLE old_schedules ADD last_at BIGINT;
ALTER TABLE old_schedules ADD skipped BIGINT NOT NULL DEFAULT 0;
-- A start counts towards a rate for the period that the rate has now. Format 1 has not kept when it was.
ALTER TABLE old_permits ADD spent_at BIGINT;
UPDATE old_permits SET spent_at = free_at;
-- These were receipts.
DELETE FROM old_replies WHERE job < 0;

CREATE VIEW old_job_rows AS
SELECT id, queue, state, priority, key, created_at, run_at, started_at, finished_at, token, attempts, max_attempts,
    interruptions, strikes, apart AS own_process, caller, expires_at, workflow, payload, result, error, progress, owner, stop,
    alone AS accused, CASE WHEN workflow IS NULL THEN started_at END AS timed_at, CAST(NULL AS TEXT) AS grp,
    CAST(NULL AS TEXT) AS batch, CAST(NULL AS BIGINT) AS keep_key, CAST(NULL AS TEXT) AS meta, 1 AS undated
FROM old_jobs;

INSERT INTO keys (key, queue, is_successor, job, is_stopping)
SELECT key, queue, 0, id, stop FROM old_jobs WHERE key IS NOT NULL AND state < 3;

-- Copies the jobs with ids above $1 and up to $2. Both earlier formats numbered the states: 0 scheduled, 1 ready,
-- 2 running, 3 done, 4 dead, 5 cancelled. A token counted a job's claims, and so numbers its errors.

-- A job that had finished well before its batch was opened belongs to an earlier batch of that name.
INSERT INTO jobs (id, priority, created_at, run_at, size, expires_at, keep_key, batch, max_attempts, caller, workflow,
    undated, queue, grp, key, meta, payload)
SELECT id, priority, created_at, run_at, octet_length(payload), expires_at, keep_key,
    (SELECT id FROM batches WHERE name = old.batch AND coalesce(batches.created_at <= old.finished_at + 60000, true)),
    max_attempts, caller, workflow, undated, queue, coalesce(grp, ''), key, meta, payload
FROM old_job_rows AS old
WHERE id > $1 AND id <= $2;

INSERT INTO attempts (job, used, interruptions, strikes, own_process, failures, error, run_at, started_at, suspect_in,
    progress)
SELECT id, CASE WHEN state = 3 AND attempts > 0 THEN attempts - 1 ELSE attempts END, interruptions, strikes, own_process,
    token, (SELECT max(token) FROM old_errors WHERE job = id AND old_errors.error = old.error),
    CASE WHEN state = 0 THEN run_at END, started_at, CASE WHEN accused = 1 THEN id END, progress
FROM old_job_rows AS old
WHERE id > $1 AND id <= $2 AND token > 0
    AND (state <> 3 OR attempts > 1 OR interruptions > 0 OR progress IS NOT NULL);

INSERT INTO scheduled (job, run_at, priority, timed_at, expires_at, batch, caller, queue, grp)
SELECT id, run_at, priority, timed_at, expires_at, (SELECT batch FROM jobs WHERE jobs.id = old.id), caller, queue,
    coalesce(grp, '')
FROM old_job_rows AS old
WHERE id > $1 AND id <= $2 AND state + 0 = 0;

INSERT INTO ready (job, priority, size, expires_at, batch, caller, queue, grp)
SELECT id, priority, octet_length(payload), expires_at, (SELECT batch FROM jobs WHERE jobs.id = old.id), caller, queue,
    coalesce(grp, '')
FROM old_job_rows AS old
WHERE id > $1 AND id <= $2 AND state + 0 = 1;

-- Each gets a claim of its own, whose token is its id.
INSERT INTO claims (token, owner, started_at, size, first_job, last_job, queue, grp, stopping, jobs)
SELECT id, owner, coalesce(started_at, run_at), 1, id, id, queue, coalesce(grp, ''),
    CASE WHEN stop = 1 THEN '[' || id || ']' END, '[' || id || ']'
FROM old_job_rows
WHERE id > $1 AND id <= $2 AND state + 0 = 2;

INSERT INTO outcomes (job, finished_at, started_at, queue, state, reason, result)
SELECT id, finished_at, started_at, queue, CASE state WHEN 3 THEN 'done' WHEN 4 THEN 'dead' ELSE 'cancelled' END,
    CASE WHEN state > 3 AND (SELECT attempts.error FROM attempts WHERE job = id) IS NULL THEN error END, result
FROM old_job_rows AS old
WHERE id > $1 AND id <= $2 AND state + 0 > 2;

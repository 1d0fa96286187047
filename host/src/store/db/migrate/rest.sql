-- Copies the tables that both earlier formats have, once the jobs are there.

INSERT INTO properties (name, value)
SELECT name, value FROM old_properties WHERE name IN ('clock_offset', 'last_job', 'tidied_at');

INSERT INTO counts (queue, scheduled, ready, running, done, dead, cancelled, successes, failures, claims, waited, expired,
    deaths)
SELECT queue, sum(scheduled), sum(ready), sum(running), sum(done), sum(dead), sum(cancelled), sum(successes),
    sum(failures), sum(claims), sum(waited), sum(expired), sum(dead)
FROM old_counts
GROUP BY queue;

INSERT INTO turns (queue, grp, priority)
SELECT queue, grp, max(priority) FROM ready WHERE grp <> '' GROUP BY queue, grp ORDER BY min(job);

INSERT INTO errors (job, number, attempt, at, error) SELECT job, token, attempt, at, error FROM old_errors;
INSERT INTO replies (job, caller, expires_at, result, error) SELECT job, caller, expires_at, result, error FROM old_replies;
INSERT INTO state (key, version, value) SELECT key, version, value FROM old_state;
INSERT INTO works (name, info) SELECT name, info FROM old_works;
INSERT INTO pauses (work) SELECT work FROM old_pauses;
INSERT INTO one_time_runs (work, version, at) SELECT work, version, at FROM old_onces;

INSERT INTO hosts (id, name, live, state, lease, started_at, beat_at, report)
SELECT id, name, live, state, lease, started_at, beat_at, report FROM old_hosts;

-- A group's rate was counted under the name of its work, a space, and its own name.
INSERT INTO permits (id, work, grp, owner, starts, spent_at, free_at)
SELECT id, substr(work, 1, strpos(work || ' ', ' ') - 1), substr(work, strpos(work || ' ', ' ') + 1), owner, starts,
    spent_at, free_at
FROM old_permits;

INSERT INTO schedules (work, schedule, next_at, last_at, skipped)
SELECT work, schedule, next_at, last_at, skipped FROM old_schedules;

-- Format 1 put a schedule's spelling in the key of its job. The next tick must find that job under today's key.
CREATE TABLE old_ticks AS
SELECT min(keys.job) AS job
FROM schedules JOIN keys ON keys.key = 'schedule ' || schedules.schedule AND keys.queue = schedules.work
WHERE keys.is_successor = 0 AND keys.free_at IS NULL
    AND NOT EXISTS (SELECT 1 FROM keys AS taken WHERE taken.key = 'schedule' AND taken.queue = schedules.work)
GROUP BY schedules.work;
UPDATE keys SET key = 'schedule' WHERE job IN (SELECT job FROM old_ticks);
UPDATE jobs SET key = 'schedule' WHERE id IN (SELECT job FROM old_ticks);
DROP TABLE old_ticks;

-- An instance's error went on with what had become of its compensations, which now has a column of its own.
INSERT INTO workflows (id, name, key, state, ending, job, undoing, entries, received, created_at, moved_at, finished_at,
    parent, parent_step, depth, awaited, detached, watchers, open, input, result, priority, meta, error, undo_errors)
SELECT id, name, key, state, ending, job, undoing, entries, received, created_at, moved_at, finished_at,
    parent, parent_step, depth, awaited, detached, watchers, open, input, result,
    coalesce((SELECT priority FROM jobs WHERE jobs.id = old.id), (SELECT priority FROM jobs WHERE jobs.id = old.job), 0),
    (SELECT meta FROM jobs WHERE jobs.id = old.job),
    CASE note WHEN 0 THEN error WHEN 1 THEN NULL ELSE substr(error, 1, note - 3) END,
    CASE WHEN note > 0 THEN substr(error, note) END
FROM (SELECT *, strpos('; ' || error, '; the compensation of') AS note FROM old_workflows) AS old;

INSERT INTO history (workflow, number, live, at, event, step, kind, until, deadline, job, undo, data, error)
SELECT workflow, number, live, at, event, step, kind, until, deadline, job, undo, data, error FROM old_history;

-- A step that a retry runs again comes before later ones in the code, and after them in the history.
UPDATE history SET loose = 1
FROM (SELECT workflow, max(number) AS number FROM old_history WHERE event = 'retried' GROUP BY workflow) AS retry
WHERE history.workflow = retry.workflow AND history.number < retry.number AND history.live = 1;

-- Only its error said which step's failure an instance had returned. One error may quote another, so the longest counts.
UPDATE workflows SET failed_step = (
    SELECT step FROM history
    WHERE workflow = workflows.id AND live = 1 AND event = 'failed'
        AND strpos(workflows.error, '"' || step || '" failed: ' || substr(history.error, 1, 1000)) > 0
    ORDER BY length(step || history.error) DESC LIMIT 1)
WHERE ending = 'failed';

INSERT INTO inbox (workflow, number, at, name, is_answer, data, error)
SELECT workflow, number, at, name, is_answer, data, error FROM old_inbox;

-- The calls that their instances have withdrawn.
UPDATE jobs SET erased_with = called.workflow
FROM (SELECT job, min(workflow) AS workflow FROM history WHERE job IS NOT NULL GROUP BY job) AS called
WHERE jobs.id = called.job AND jobs.workflow IS NULL;

DROP VIEW old_job_rows;

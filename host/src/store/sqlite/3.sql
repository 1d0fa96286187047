-- From format 2 to format 3.

-- What each host says of each of its works. `works` has what follows from the live ones. A row `is_new` until a sweep has
-- taken it into account, since hosts that declare at the same time do not see each other.
CREATE TABLE declarations (work TEXT NOT NULL, host INTEGER NOT NULL, at INTEGER NOT NULL, is_new INTEGER NOT NULL,
    info TEXT NOT NULL, PRIMARY KEY (work, host));
CREATE INDEX declarations_host ON declarations (host, is_new);
-- The strictest global limits, while hosts differ in them.
ALTER TABLE works ADD concurrency INTEGER;
ALTER TABLE works ADD rate TEXT;
CREATE INDEX works_contested ON works (name) WHERE concurrency IS NOT NULL OR rate IS NOT NULL;

-- An unfinished job that a batch awaits, because it had the key of a job that was added to the batch.
CREATE TABLE batch_waits (job INTEGER NOT NULL, batch TEXT NOT NULL, PRIMARY KEY (job, batch));
CREATE INDEX batch_waits_batch ON batch_waits (batch);
-- A batch that is forgotten is taken off its jobs, so that the next of its name does not count them.
UPDATE finished SET batch = NULL WHERE batch IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM batches WHERE name = finished.batch AND batches.created_at <= finished.finished_at + 60000);
CREATE INDEX finished_batch ON finished (batch) WHERE batch IS NOT NULL;

-- What each job that runs an instance is given, also once the first has been removed.
ALTER TABLE workflows ADD priority INTEGER NOT NULL DEFAULT 0;
ALTER TABLE workflows ADD meta TEXT;
UPDATE workflows SET meta = (SELECT meta FROM jobs WHERE jobs.id = workflows.job), priority = coalesce(
    (SELECT priority FROM jobs WHERE jobs.id = workflows.id), (SELECT priority FROM jobs WHERE jobs.id = workflows.job), 0);
-- The jobs that are erased with an instance although their rows do not name it: withdrawn calls, and its batches' jobs.
CREATE TABLE workflow_jobs (job INTEGER PRIMARY KEY, workflow INTEGER NOT NULL);
CREATE INDEX workflow_jobs_workflow ON workflow_jobs (workflow);
INSERT INTO workflow_jobs SELECT job, min(workflow) FROM history
    WHERE job IS NOT NULL AND EXISTS (SELECT 1 FROM jobs WHERE jobs.id = history.job AND jobs.workflow IS NULL) GROUP BY job;

DROP VIEW format_of_schema;
CREATE VIEW format_of_schema AS SELECT 3;

-- Format 1: the tables of the SQLite store, column for column. Times are milliseconds since 1970 by the store's clock,
-- and JSON is text, so that every digit survives. Whatever is indexed sorts by bytes, whatever the database's locale.
--
-- There is no lock order. A wait for a lock ends after 50 ms, and the operation is tried again apart from its batch.

-- clock_offset moves the store's clock, for tests.
CREATE TABLE meta (name TEXT COLLATE "C" PRIMARY KEY, value BIGINT NOT NULL);
INSERT INTO meta VALUES ('format', 0), ('clock_offset', 0);

CREATE SEQUENCE job_ids;

-- state: 0 scheduled, 1 ready, 2 running, 3 done, 4 dead, 5 cancelled.
CREATE TABLE jobs (
    id            BIGINT PRIMARY KEY WITH (fillfactor = 30) DEFAULT nextval('job_ids'), -- room for a job's three versions
    queue         TEXT COLLATE "C" NOT NULL,
    state         BIGINT NOT NULL,
    priority      BIGINT NOT NULL,
    key           TEXT COLLATE "C",
    created_at    BIGINT NOT NULL,
    run_at        BIGINT NOT NULL,
    started_at    BIGINT,
    finished_at   BIGINT,
    owner         BIGINT,                    -- the host that claimed it last
    token         BIGINT NOT NULL DEFAULT 0, -- counts claims; a write must bring the latest
    stop          BIGINT NOT NULL DEFAULT 0, -- cancelled while running; it is over once its run is
    attempts      BIGINT NOT NULL DEFAULT 0,
    max_attempts  BIGINT,                    -- a call's own limit, in place of its work's
    interruptions BIGINT NOT NULL DEFAULT 0, -- its host died
    strikes       BIGINT NOT NULL DEFAULT 0, -- its host died while running nothing else
    alone         BIGINT NOT NULL DEFAULT 0, -- the present run has its host to itself
    apart         BIGINT NOT NULL DEFAULT 0, -- it has crashed a process, so it gets one of its own
    caller        BIGINT,                    -- who awaits its reply; 0 for whoever collects it
    expires_at    BIGINT,                    -- when the caller gives up
    workflow      BIGINT,                    -- the instance that it runs, answers or compensates
    payload       TEXT NOT NULL,
    result        TEXT,
    error         TEXT,
    progress      TEXT
);
-- One index per state, so that no state's rows slow another's queries. Without its id, the entries of jobs_running
-- would be equal, and merging them costs a tenth of a drain.
CREATE INDEX jobs_scheduled ON jobs (run_at) WHERE state = 0;
CREATE INDEX jobs_ready ON jobs (queue, priority DESC, id) WHERE state = 1;
CREATE INDEX jobs_running ON jobs (queue, id) WHERE state = 2;
CREATE INDEX jobs_finished ON jobs (queue, state, finished_at) WHERE state >= 3;
CREATE UNIQUE INDEX jobs_key ON jobs (queue, key) WHERE key IS NOT NULL AND state < 3;
CREATE INDEX jobs_stopping ON jobs (owner) WHERE stop = 1;
CREATE INDEX jobs_expiring ON jobs (expires_at) WHERE expires_at IS NOT NULL AND state < 2;

CREATE TABLE errors (job BIGINT NOT NULL, token BIGINT NOT NULL, attempt BIGINT NOT NULL, at BIGINT NOT NULL,
    error TEXT NOT NULL, PRIMARY KEY (job, token));

-- A queue's counts are the sums of its rows. A transaction only appends, so none waits for another; hosts fold them.
CREATE TABLE counts (queue TEXT COLLATE "C" NOT NULL, scheduled BIGINT NOT NULL, ready BIGINT NOT NULL,
    running BIGINT NOT NULL, done BIGINT NOT NULL, dead BIGINT NOT NULL, cancelled BIGINT NOT NULL,
    successes BIGINT NOT NULL, failures BIGINT NOT NULL, claims BIGINT NOT NULL, waited BIGINT NOT NULL);

-- Apart from jobs, so that retention cannot take a reply that is still awaited.
CREATE TABLE replies (job BIGINT PRIMARY KEY, caller BIGINT NOT NULL, expires_at BIGINT NOT NULL, result TEXT,
    error TEXT);
CREATE INDEX replies_caller ON replies (caller);

CREATE TABLE state (key TEXT COLLATE "C" PRIMARY KEY, version BIGINT NOT NULL, value BYTEA NOT NULL);

-- The owners of claims: hosts, and HTTP claimers, which have no name. Claims of an owner that is not live are void.
CREATE TABLE hosts (id BIGINT PRIMARY KEY, name TEXT COLLATE "C", live BIGINT NOT NULL, state TEXT NOT NULL,
    lease BIGINT NOT NULL, started_at BIGINT NOT NULL, beat_at BIGINT NOT NULL, report TEXT);

CREATE TABLE works (name TEXT COLLATE "C" PRIMARY KEY, info TEXT NOT NULL);
-- The empty name stands for every work.
CREATE TABLE pauses (work TEXT COLLATE "C" PRIMARY KEY);
CREATE TABLE schedules (work TEXT COLLATE "C" NOT NULL, schedule TEXT COLLATE "C" NOT NULL, next_at BIGINT NOT NULL,
    PRIMARY KEY (work, schedule));
CREATE TABLE onces (work TEXT COLLATE "C" NOT NULL, version TEXT COLLATE "C" NOT NULL, at BIGINT NOT NULL,
    PRIMARY KEY (work, version));

-- A row counts towards a work's rate until free_at, and towards its global concurrency while it has an owner.
CREATE TABLE permits (id BIGINT PRIMARY KEY, work TEXT COLLATE "C" NOT NULL, owner BIGINT, starts BIGINT NOT NULL,
    free_at BIGINT NOT NULL);
CREATE INDEX permits_work ON permits (work, free_at);

CREATE TABLE workflows (
    id          BIGINT PRIMARY KEY,        -- that of its first job
    name        TEXT COLLATE "C" NOT NULL,
    key         TEXT COLLATE "C" NOT NULL,
    state       TEXT NOT NULL,
    ending      TEXT,                       -- the state that it reaches once compensated
    job         BIGINT NOT NULL,           -- runs it; scheduled while it waits
    undoing     BIGINT,                    -- the compensation under way
    entries     BIGINT NOT NULL DEFAULT 0, -- numbers its history
    mails       BIGINT NOT NULL DEFAULT 0, -- numbers its mail
    created_at  BIGINT NOT NULL,
    moved_at    BIGINT NOT NULL,
    finished_at BIGINT,
    watchers    TEXT,
    open        TEXT,
    input       TEXT NOT NULL,
    result      TEXT,
    error       TEXT,
    UNIQUE (name, key)
);
CREATE INDEX workflows_finished ON workflows (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX workflows_parked ON workflows (name) WHERE state = 'parked';

-- Replay reads the entries that are live. undo is the job that compensates the step.
CREATE TABLE history (workflow BIGINT NOT NULL, number BIGINT NOT NULL, live BIGINT NOT NULL, at BIGINT NOT NULL,
    event TEXT NOT NULL, step TEXT COLLATE "C", kind TEXT, until BIGINT, deadline BIGINT, job BIGINT,
    undo TEXT, data TEXT, error TEXT,
    PRIMARY KEY (workflow, number));

-- Signals and calls' answers that no wait has taken yet.
CREATE TABLE mail (workflow BIGINT NOT NULL, number BIGINT NOT NULL, at BIGINT NOT NULL,
    name TEXT COLLATE "C" NOT NULL, is_answer BIGINT NOT NULL, data TEXT NOT NULL, error TEXT,
    PRIMARY KEY (workflow, number));

-- Every claim steps over the dead index entries of those before it, so vacuum must come early, and not wait for a
-- fifth of a table that is mostly finished jobs. Giving pages back would lock the table, and they are soon reused.
ALTER TABLE jobs SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000,
    autovacuum_analyze_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true,
    vacuum_truncate = false);
ALTER TABLE counts SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500,
    autovacuum_vacuum_cost_delay = 0);
ALTER TABLE replies SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500,
    autovacuum_vacuum_cost_delay = 0);
ALTER TABLE permits SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500,
    autovacuum_vacuum_cost_delay = 0);
ALTER TABLE hosts SET (fillfactor = 50);

-- For applications, inside their own transactions. It runs as its owner, so a caller needs no right to the tables.
CREATE FUNCTION enqueue(queue text, payload text, priority integer DEFAULT 0, run_at timestamptz DEFAULT NULL,
    key text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = workrole, pg_temp AS $$
#variable_conflict use_column
DECLARE
    clock bigint := floor(extract(epoch FROM clock_timestamp()) * 1000)
        + (SELECT value FROM meta WHERE name = 'clock_offset');
    due bigint;
    brackets text;
    job bigint;
BEGIN
    -- What counts as a letter depends on the database's locale, so a name that a host has declared is taken as it is.
    IF queue IS NULL OR octet_length(queue) > 128 OR (queue COLLATE "default" !~ '^[[:alnum:]_.:-]+$'
        AND NOT EXISTS (SELECT FROM works WHERE name = enqueue.queue COLLATE "C")) THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%s is not a valid name; use 1 to 128 bytes of letters, digits, `-`, `_`, `.` and `:`',
            coalesce(to_json(left(queue, 60))::text, 'NULL'));
    END IF;
    IF octet_length(key) NOT BETWEEN 1 AND 512 OR key ~ E'[\\u0001-\\u001f\\u007f-\\u009f]' THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%s is not a valid key; use 1 to 512 bytes without control characters', to_json(left(key, 60)));
    END IF;
    IF run_at >= '9001-01-01 00:00+00' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the job''s time is after the year 9000; choose an earlier one';
    END IF;
    IF payload IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the payload is NULL; give JSON, such as ''null'' or ''{}''';
    END IF;
    IF octet_length(payload) > 4194304 THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'the payload is %s bytes, over the limit of 4 MiB; keep the data elsewhere and pass a reference',
            octet_length(payload));
    END IF;
    IF octet_length(payload) - octet_length(translate(payload, '[{', '')) > 100 THEN
        brackets := replace(replace(payload, E'\\\\', ''), E'\\"', '');
        brackets := translate(regexp_replace(brackets COLLATE "C", '"[^"]*"|[^][{}"]+', '', 'g'), '{}', '[]');
        -- Each pass takes away the innermost level.
        FOR level IN 1..100 LOOP
            brackets := replace(brackets, '[]', '');
        END LOOP;
        IF strpos(brackets, '[]') > 0 THEN
            RAISE invalid_parameter_value USING MESSAGE = 'the payload is nested more than 100 levels deep; flatten it';
        END IF;
    END IF;
    PERFORM payload::json;

    due := greatest(clock, ceil(extract(epoch FROM greatest(run_at, 'epoch')) * 1000));
    -- The holder of the key may finish between the two statements.
    LOOP
        INSERT INTO jobs (queue, state, priority, key, created_at, run_at, payload)
        VALUES (enqueue.queue, (due = clock)::int, coalesce(enqueue.priority, 0), enqueue.key, clock, due,
            btrim(enqueue.payload, E' \t\r\n'))
        ON CONFLICT (queue, key) WHERE key IS NOT NULL AND state < 3 DO NOTHING RETURNING id INTO job;
        EXIT WHEN FOUND;
        SELECT id INTO job FROM jobs
        WHERE queue = enqueue.queue COLLATE "C" AND key = enqueue.key COLLATE "C" AND key IS NOT NULL AND state < 3;
        IF FOUND THEN
            RETURN job;
        END IF;
    END LOOP;
    INSERT INTO counts VALUES (enqueue.queue, (due > clock)::int, (due = clock)::int, 0, 0, 0, 0, 0, 0, 0, 0);
    PERFORM pg_notify('workrole', 'jobs');
    RETURN job;
END $$;

CREATE FUNCTION enqueue(queue text, payload json, priority integer DEFAULT 0, run_at timestamptz DEFAULT NULL,
    key text DEFAULT NULL) RETURNS bigint
LANGUAGE sql AS 'SELECT workrole.enqueue($1, $2::text, $3, $4, $5)';

CREATE FUNCTION enqueue(queue text, payload jsonb, priority integer DEFAULT 0, run_at timestamptz DEFAULT NULL,
    key text DEFAULT NULL) RETURNS bigint
LANGUAGE sql AS 'SELECT workrole.enqueue($1, $2::text, $3, $4, $5)';

REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA workrole FROM PUBLIC;

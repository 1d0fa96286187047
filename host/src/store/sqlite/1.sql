-- Format 1. Times are milliseconds since 1970 by the store's clock, and JSON is text, so that every digit survives.
-- SQLite has one writer at a time, so there is no lock order to keep.

-- clock_offset moves the store's clock, for tests. last_job outlives the job with the highest id, so that no id is used
-- twice.
CREATE TABLE meta (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO meta VALUES ('clock_offset', 0), ('last_job', 0);

-- state: 0 scheduled, 1 ready, 2 running, 3 done, 4 dead, 5 cancelled.
CREATE TABLE jobs (
    id            INTEGER PRIMARY KEY,
    queue         TEXT NOT NULL,
    state         INTEGER NOT NULL,
    priority      INTEGER NOT NULL,
    key           TEXT,
    created_at    INTEGER NOT NULL,
    run_at        INTEGER NOT NULL,
    started_at    INTEGER,
    finished_at   INTEGER,
    owner         INTEGER,                    -- the host that claimed it last
    token         INTEGER NOT NULL DEFAULT 0, -- counts claims; a write must bring the latest
    stop          INTEGER NOT NULL DEFAULT 0, -- cancelled while running; it is over once its run is
    attempts      INTEGER NOT NULL DEFAULT 0,
    max_attempts  INTEGER,                    -- a call's own limit, in place of its work's
    interruptions INTEGER NOT NULL DEFAULT 0, -- its host died
    strikes       INTEGER NOT NULL DEFAULT 0, -- its host died while running nothing else
    alone         INTEGER NOT NULL DEFAULT 0, -- the present run has its host to itself
    apart         INTEGER NOT NULL DEFAULT 0, -- it has crashed a process, so it gets one of its own
    caller        INTEGER,                    -- who awaits its reply; 0 for whoever collects it
    expires_at    INTEGER,                    -- when the caller gives up
    workflow      INTEGER,                    -- the instance that it runs, answers or compensates
    payload       TEXT NOT NULL,
    result        TEXT,
    error         TEXT,
    progress      TEXT
);
-- One index per state, so that no state's rows slow another's queries. SQLite uses a partial index only for a query
-- that spells its condition the same way.
CREATE INDEX jobs_scheduled ON jobs (run_at) WHERE state = 0;
CREATE INDEX jobs_ready ON jobs (queue, priority DESC, id) WHERE state = 1;
CREATE INDEX jobs_running ON jobs (queue) WHERE state = 2;
CREATE INDEX jobs_finished ON jobs (queue, state, finished_at) WHERE state >= 3;
CREATE UNIQUE INDEX jobs_key ON jobs (queue, key) WHERE key IS NOT NULL AND state < 3;
CREATE INDEX jobs_stopping ON jobs (owner) WHERE stop = 1;
CREATE INDEX jobs_expiring ON jobs (expires_at) WHERE expires_at IS NOT NULL AND state < 2;

CREATE TABLE errors (job INTEGER NOT NULL, token INTEGER NOT NULL, attempt INTEGER NOT NULL, at INTEGER NOT NULL,
    error TEXT NOT NULL, PRIMARY KEY (job, token));

CREATE TABLE counts (queue TEXT PRIMARY KEY, scheduled INTEGER NOT NULL, ready INTEGER NOT NULL,
    running INTEGER NOT NULL, done INTEGER NOT NULL, dead INTEGER NOT NULL, cancelled INTEGER NOT NULL,
    successes INTEGER NOT NULL, failures INTEGER NOT NULL, claims INTEGER NOT NULL, waited INTEGER NOT NULL
) WITHOUT ROWID;

-- Apart from jobs, so that retention cannot take a reply that is still awaited.
CREATE TABLE replies (job INTEGER PRIMARY KEY, caller INTEGER NOT NULL, expires_at INTEGER NOT NULL, result TEXT,
    error TEXT);
CREATE INDEX replies_caller ON replies (caller);

CREATE TABLE state (key TEXT PRIMARY KEY, version INTEGER NOT NULL, value BLOB NOT NULL);

-- The owners of claims: hosts, and HTTP claimers, which have no name. Claims of an owner that is not live are void.
CREATE TABLE hosts (id INTEGER PRIMARY KEY, name TEXT, live INTEGER NOT NULL, state TEXT NOT NULL,
    lease INTEGER NOT NULL, started_at INTEGER NOT NULL, beat_at INTEGER NOT NULL, report TEXT);

CREATE TABLE works (name TEXT PRIMARY KEY, info TEXT NOT NULL);
-- The empty name stands for every work.
CREATE TABLE pauses (work TEXT PRIMARY KEY);
CREATE TABLE schedules (work TEXT NOT NULL, schedule TEXT NOT NULL, next_at INTEGER NOT NULL,
    PRIMARY KEY (work, schedule));
CREATE TABLE onces (work TEXT NOT NULL, version TEXT NOT NULL, at INTEGER NOT NULL, PRIMARY KEY (work, version));

-- A row counts towards a work's rate until free_at, and towards its global concurrency while it has an owner.
CREATE TABLE permits (id INTEGER PRIMARY KEY, work TEXT NOT NULL, owner INTEGER, starts INTEGER NOT NULL,
    free_at INTEGER NOT NULL);
CREATE INDEX permits_work ON permits (work, free_at);

CREATE TABLE workflows (
    id          INTEGER PRIMARY KEY,        -- that of its first job
    name        TEXT NOT NULL,
    key         TEXT NOT NULL,
    state       TEXT NOT NULL,
    ending      TEXT,                       -- the state that it reaches once compensated
    job         INTEGER NOT NULL,           -- runs it; scheduled while it waits
    undoing     INTEGER,                    -- the compensation under way
    entries     INTEGER NOT NULL DEFAULT 0, -- numbers its history
    mails       INTEGER NOT NULL DEFAULT 0, -- numbers its mail
    created_at  INTEGER NOT NULL,
    moved_at    INTEGER NOT NULL,
    finished_at INTEGER,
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
CREATE TABLE history (workflow INTEGER NOT NULL, number INTEGER NOT NULL, live INTEGER NOT NULL, at INTEGER NOT NULL,
    event TEXT NOT NULL, step TEXT, kind TEXT, until INTEGER, deadline INTEGER, job INTEGER, undo TEXT, data TEXT,
    error TEXT, PRIMARY KEY (workflow, number));

-- Signals and calls' answers that no wait has taken yet.
CREATE TABLE mail (workflow INTEGER NOT NULL, number INTEGER NOT NULL, at INTEGER NOT NULL, name TEXT NOT NULL,
    is_answer INTEGER NOT NULL, data TEXT NOT NULL, error TEXT, PRIMARY KEY (workflow, number));

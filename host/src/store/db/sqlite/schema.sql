-- The life of a job
--
--            delay, retry               due                  claim                 end
--   jobs ──────────────────▶ scheduled ──────▶ ready ─────────────────▶ claims ──────────▶ outcomes
--     └──────────────────────────────────────────▲                         │
--                            ▲                   └──── hand-back, rescue ──┤
--                            └──────────────────────── failure, `Later` ───┘
--
-- A job is written once, to `jobs`. What moves is a narrow ticket, and where that stands is the job's state:
--
--   scheduled   It is not due yet.
--   ready       It is due. The index has the tickets in the order in which they start.
--   claims      It runs. One row lists all the jobs that a host has taken at once. Its token is the right to write.
--   outcomes    It is done, dead or cancelled. Retention removes the outcome with the job.
--
-- A job that succeeds at once leaves nothing else. Any other gets a row in `attempts`, and one in `errors` for each
-- failure. The view `job_states` puts all this together for one job.
--
-- Groups take turns. Whoever changes a group appends to `group_changes`, and so locks nothing. Whoever claims from the
-- queue folds those into `turns`, which has one row for each group that may start a job.
--
-- Times are milliseconds since 1970 by the store's clock. JSON is text, so that every digit survives. A flag is 0 or 1.
--
-- Three values are reserved, since NULL can neither stand in a primary key nor be ordered. No user can give one of them.
--
--   ''          In `grp`, no group. In `pauses`, every work.
--   2^63 - 1    In `run_at` and `next_at`, never.
--   0           In `caller`, whoever collects the reply.
--
-- SQLite has one writer at a time, so nothing is locked by row.

-- The format is in the file's header, as `user_version`. `clock_offset` moves the store's clock for tests, and
-- `tidied_at` is when unused names were last sought. `last_job` outlives the job with the highest id, so that no id is
-- used twice.
CREATE TABLE properties (
    name  TEXT PRIMARY KEY,
    value INTEGER NOT NULL
) WITHOUT ROWID;

-- A release that only adds to the tables adds a row here and keeps the format, so that older hosts run beside it.
CREATE TABLE revisions (
    revision       INTEGER PRIMARY KEY,
    oldest_release TEXT NOT NULL -- the first that can use the store
);

-- It has a row once the store is encrypted. Users' values are then stored as `$sealed$ID$...`, with the id of a key.
CREATE TABLE encryption (
    id   INTEGER PRIMARY KEY CHECK (id = 1),
    keys TEXT NOT NULL -- the name and state of each key by its id, and `plain` while a host without keys is left
);

-- Jobs

-- Only a replace changes what a job is. Its links to a caller or a workflow end when those give it up.
CREATE TABLE jobs (
    id           INTEGER PRIMARY KEY,
    priority     INTEGER NOT NULL,
    created_at   INTEGER NOT NULL,
    run_at       INTEGER NOT NULL, -- when it is first due
    size         INTEGER NOT NULL, -- of its payload
    expires_at   INTEGER,          -- no attempt starts from then on
    keep_key     INTEGER,          -- for how long its key stays taken once it is done
    keep_always  INTEGER,          -- 1 if that holds however it ends
    batch        INTEGER,          -- the id of its batch, which may be forgotten
    max_attempts INTEGER,          -- a call's own limit, in place of its work's
    caller       INTEGER,          -- who awaits its reply: a host, a client, or 0 for whoever collects it
    workflow     INTEGER,          -- the instance that it runs, answers or compensates
    erased_with  INTEGER,          -- an instance that does not hear of its end, and is deleted with it
    undated      INTEGER,          -- it is from format 1, whose runs were not told `created_at`
    queue        TEXT NOT NULL,
    grp          TEXT NOT NULL,
    key          TEXT,
    compensated  TEXT,             -- for a compensation, the queues of the dead jobs that it wraps, as a list
    meta         TEXT,
    payload      TEXT NOT NULL
);
-- Finds the expiries that a clock has set while it ran fast.
CREATE INDEX jobs_expiry_timed ON jobs (created_at) WHERE expires_at IS NOT NULL AND caller IS NULL;

-- The columns of both kinds of ticket are copies from `jobs`, so that no search for tickets reads a job.
CREATE TABLE scheduled (
    job        INTEGER PRIMARY KEY,
    run_at     INTEGER NOT NULL, -- the largest integer while only a signal or a key's holder can wake it
    priority   INTEGER NOT NULL,
    timed_at   INTEGER,          -- when its delay began; NULL for a fixed time
    expires_at INTEGER,
    batch      INTEGER,
    caller     INTEGER,
    queue      TEXT NOT NULL,
    grp        TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX scheduled_due ON scheduled (run_at);
-- Finds the urgent jobs in a burst that falls due.
CREATE INDEX scheduled_urgent ON scheduled (queue, priority, run_at);
CREATE INDEX scheduled_timed ON scheduled (timed_at) WHERE timed_at IS NOT NULL;
CREATE INDEX scheduled_expiring ON scheduled (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX scheduled_batch ON scheduled (batch, job) WHERE batch IS NOT NULL;
CREATE INDEX scheduled_group ON scheduled (queue, grp, job) WHERE grp <> '';

-- It has no index by job, since `jobs` gives the whole key.
CREATE TABLE ready (
    queue      TEXT NOT NULL,
    grp        TEXT NOT NULL,
    priority   INTEGER NOT NULL,
    job        INTEGER NOT NULL,
    size       INTEGER NOT NULL,
    expires_at INTEGER,
    batch      INTEGER,
    caller     INTEGER,
    PRIMARY KEY (queue, grp, priority DESC, job)
) WITHOUT ROWID;
CREATE INDEX ready_expiring ON ready (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX ready_batch ON ready (batch, job) WHERE batch IS NOT NULL;
-- An ordered group starts with its oldest job, whatever the priorities.
CREATE INDEX ready_ranked ON ready (queue, grp, job) WHERE grp <> '' AND priority <> 0;

CREATE TABLE claims (
    token      INTEGER PRIMARY KEY, -- random, since a count would come again on a replica that was promoted while it lagged
    owner      INTEGER NOT NULL,    -- a row of `hosts`
    started_at INTEGER NOT NULL,
    size       INTEGER NOT NULL,    -- the number of its jobs
    first_job  INTEGER NOT NULL,    -- its jobs lie between these two
    last_job   INTEGER NOT NULL,
    chunk      INTEGER,             -- the run that its jobs share, for a work with `chunk` and a global concurrency
    queue      TEXT NOT NULL,
    grp        TEXT NOT NULL,
    stopping   TEXT,                -- the list of its jobs that are cancelled, each of which is over once its run is
    jobs       TEXT NOT NULL        -- the list of its jobs that still run
);
CREATE INDEX claims_group ON claims (queue, grp);
CREATE INDEX claims_stopping ON claims (owner) WHERE stopping IS NOT NULL;
CREATE INDEX claims_chunks ON claims (queue, chunk) WHERE chunk IS NOT NULL;

CREATE TABLE outcomes (
    job         INTEGER PRIMARY KEY,
    finished_at INTEGER NOT NULL,
    started_at  INTEGER,
    queue       TEXT NOT NULL,
    state       TEXT NOT NULL, -- done, dead or cancelled
    reason      TEXT,          -- why it was cancelled
    result      TEXT
);
CREATE INDEX outcomes_age ON outcomes (queue, state, finished_at);

CREATE TABLE attempts (
    job           INTEGER PRIMARY KEY,
    used          INTEGER NOT NULL DEFAULT 0, -- a success is not counted here
    interruptions INTEGER NOT NULL DEFAULT 0, -- its host died
    strikes       INTEGER NOT NULL DEFAULT 0, -- its host died while it was the sole suspect
    own_process   INTEGER NOT NULL DEFAULT 0, -- it has crashed a process
    failures      INTEGER NOT NULL DEFAULT 0, -- numbers its errors
    reports       INTEGER NOT NULL DEFAULT 0, -- of its progress; these and its failures number its events
    reported      INTEGER NOT NULL DEFAULT 0, -- the sum of both, with its latest report
    error         INTEGER,                    -- the number of its latest error, while that stands
    run_at        INTEGER,                    -- in place of that in `jobs`
    started_at    INTEGER,                    -- of its latest run that has ended
    suspect_in    INTEGER,                    -- the claim in which a death of its owner is held against it
    cancelled_by  TEXT,                    -- the person, until it is retried
    progress      TEXT
);

CREATE TABLE errors (
    job     INTEGER NOT NULL,
    number  INTEGER NOT NULL,
    attempt INTEGER NOT NULL, -- from 1; an error that no attempt has made, as of a row that cannot be read, has 0
    at      INTEGER NOT NULL,
    reports INTEGER NOT NULL DEFAULT 0, -- as `attempts` had them
    error   TEXT NOT NULL,
    PRIMARY KEY (job, number)
);

-- The end of what each run of a job has logged.
CREATE TABLE logs (
    job     INTEGER NOT NULL,
    token   INTEGER NOT NULL,
    number  INTEGER NOT NULL, -- orders a job's logs
    attempt INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    cut     INTEGER NOT NULL, -- there was more before it
    text    TEXT NOT NULL,
    PRIMARY KEY (job, token)
);

-- What a job or an instance has emitted, with the errors and the progress between those values. Those that have come
-- since its last row are only in `errors` and `attempts`. A row is never changed, but for its place.
CREATE TABLE streams (
    stream      INTEGER NOT NULL, -- the id of the job or the instance
    number      INTEGER NOT NULL,
    is_instance INTEGER NOT NULL, -- it goes with the instance, and not with the job of that id
    job         INTEGER NOT NULL, -- the job that ran, and the sum of its failures and reports by then
    position    INTEGER NOT NULL,
    emitted     INTEGER NOT NULL, -- how many values and bytes the stream has had, with this row
    bytes       INTEGER NOT NULL,
    run         INTEGER,          -- tells one attempt from the next
    write       INTEGER,          -- by which a write is known if it is sent again
    place       TEXT, -- in a workflow's code: the step whose attempt begins here, or the place between steps
    event       TEXT NOT NULL,    -- emitted, progress or retrying
    data        TEXT NOT NULL,
    PRIMARY KEY (stream, number)
);
CREATE INDEX streams_place ON streams (stream, place, number) WHERE place IS NOT NULL;

-- The steps that a plain job has saved. Also those that applications have saved in their own transactions, for any job.
CREATE TABLE steps (
    job    INTEGER NOT NULL,
    name   TEXT NOT NULL,
    at     INTEGER NOT NULL,
    is_new INTEGER NOT NULL DEFAULT 1, -- until an instance's history has taken it over
    token  INTEGER,                    -- the claim that must hold as an application commits it
    undo   TEXT,
    result TEXT NOT NULL,
    PRIMARY KEY (job, name)
);
CREATE INDEX steps_new ON steps (job, is_new) WHERE is_new = 1;

-- Apart from `outcomes`, so that retention cannot take a reply that is still awaited.
CREATE TABLE replies (
    job        INTEGER PRIMARY KEY,
    caller     INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    result     TEXT,
    error      TEXT
);
CREATE INDEX replies_caller ON replies (caller, expires_at);

CREATE TABLE counts (
    queue     TEXT PRIMARY KEY,
    scheduled INTEGER NOT NULL DEFAULT 0, -- the jobs in each state
    ready     INTEGER NOT NULL DEFAULT 0,
    running   INTEGER NOT NULL DEFAULT 0,
    done      INTEGER NOT NULL DEFAULT 0,
    dead      INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0,
    successes INTEGER NOT NULL DEFAULT 0, -- the totals of all time
    failures  INTEGER NOT NULL DEFAULT 0,
    claims    INTEGER NOT NULL DEFAULT 0,
    waited    INTEGER NOT NULL DEFAULT 0, -- for how long the claims' jobs had been due
    expired   INTEGER NOT NULL DEFAULT 0,
    deaths    INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- Keys, groups and batches

-- A key has one holder. Behind one that runs, one successor may wait.
CREATE TABLE keys (
    key          TEXT NOT NULL,
    queue        TEXT NOT NULL,
    is_successor INTEGER NOT NULL,
    job          INTEGER NOT NULL,
    is_stopping  INTEGER NOT NULL DEFAULT 0, -- the holder is cancelled, and still runs
    run_at       INTEGER,                    -- when the successor is due, once it has the key
    kept_at      INTEGER,                    -- the holder has ended, and keeps the key from then until `free_at`
    free_at      INTEGER,
    PRIMARY KEY (key, queue, is_successor)
) WITHOUT ROWID;
CREATE INDEX keys_kept ON keys (free_at) WHERE free_at IS NOT NULL;
CREATE INDEX keys_timed ON keys (kept_at) WHERE kept_at IS NOT NULL;
CREATE INDEX keys_successors ON keys (job) WHERE is_successor = 1;

CREATE TABLE group_changes (
    id       INTEGER PRIMARY KEY,
    queue    TEXT NOT NULL,
    at       INTEGER NOT NULL,
    names    TEXT NOT NULL, -- the list of the groups that may now be able to start a job
    returned TEXT           -- the list of those whose jobs were handed back, and which so have not had their turns
);
CREATE INDEX group_changes_queue ON group_changes (queue);

-- Only the holder of the queue's lock adds or removes a row. A group that is held has none, and so costs nothing.
CREATE TABLE turns (
    place    INTEGER PRIMARY KEY, -- the lowest is served first
    queue    TEXT NOT NULL,
    grp      TEXT NOT NULL,
    priority INTEGER NOT NULL,    -- of its next job, or higher
    due_at   INTEGER,             -- it waits for its rate, or for a job that another transaction has locked
    UNIQUE (grp, queue)
);
CREATE INDEX turns_next ON turns (queue, priority DESC, place) WHERE due_at IS NULL;
CREATE INDEX turns_due ON turns (due_at) WHERE due_at IS NOT NULL;

-- What `limit` and the pause of a group have set. Here the empty name stands for the whole work.
CREATE TABLE limits (
    grp         TEXT NOT NULL,
    work        TEXT NOT NULL,
    paused      INTEGER NOT NULL,
    concurrency INTEGER,
    rate        TEXT,
    PRIMARY KEY (grp, work)
) WITHOUT ROWID;

-- The empty name stands for every work.
CREATE TABLE pauses (work TEXT PRIMARY KEY);

-- What runs have asked for with `Later`. Nothing of the group starts before `ends_at`; with the empty name, of the work.
CREATE TABLE holds (
    grp      TEXT NOT NULL,
    work     TEXT NOT NULL,
    timed_at INTEGER NOT NULL,
    ends_at  INTEGER NOT NULL,
    PRIMARY KEY (grp, work)
) WITHOUT ROWID;
CREATE INDEX holds_ending ON holds (ends_at);
CREATE INDEX holds_timed ON holds (timed_at);

-- A row counts towards a rate until `free_at`, and towards a work's global concurrency while it has an owner.
CREATE TABLE permits (
    id       INTEGER PRIMARY KEY,
    work     TEXT NOT NULL,
    grp      TEXT NOT NULL, -- the group whose rate it counts towards, or none for the work's rate
    owner    INTEGER,
    starts   INTEGER NOT NULL,
    spent_at INTEGER NOT NULL,
    free_at  INTEGER NOT NULL
);
CREATE INDEX permits_work ON permits (work, grp, free_at);
CREATE INDEX permits_free ON permits (free_at);

-- A batch's counts are its own and those of its changes. A transaction only appends a change; hosts fold them.
CREATE TABLE batches (
    id           INTEGER PRIMARY KEY AUTOINCREMENT, -- never given again, so no batch counts a job of an earlier one of its name
    name         TEXT NOT NULL UNIQUE,
    state        TEXT NOT NULL,                     -- open, closed or ended
    created_at   INTEGER NOT NULL,
    changed_at   INTEGER NOT NULL, -- retention counts from then, and puts it off while it must stay
    total        INTEGER NOT NULL DEFAULT 0,
    done         INTEGER NOT NULL DEFAULT 0,
    dead         INTEGER NOT NULL DEFAULT 0,
    cancelled    INTEGER NOT NULL DEFAULT 0,
    is_cancelled INTEGER NOT NULL DEFAULT 0,
    fails_fast   INTEGER NOT NULL DEFAULT 0, -- its step fails at its first dead job
    workflow     INTEGER,                           -- the instance that awaits its end, and in which step
    step         TEXT,
    last_queue   TEXT,                      -- that of `last_job`, which may be sealed
    last_job     TEXT
);
CREATE INDEX batches_age ON batches (created_at);
CREATE INDEX batches_state ON batches (state, changed_at);
CREATE INDEX batches_complete ON batches (name) WHERE state = 'closed' AND total = done + dead + cancelled;
CREATE INDEX batches_cancelled ON batches (name) WHERE state = 'closed' AND is_cancelled = 1;
CREATE INDEX batches_workflow ON batches (workflow) WHERE workflow IS NOT NULL;

CREATE TABLE batch_changes (
    id        INTEGER PRIMARY KEY,
    batch     INTEGER NOT NULL,
    total     INTEGER NOT NULL,
    done      INTEGER NOT NULL DEFAULT 0,
    dead      INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX batch_changes_batch ON batch_changes (batch);

-- An unfinished job that a batch awaits, because it had the key of a job that was added to the batch.
CREATE TABLE batch_waits (
    job   INTEGER NOT NULL,
    batch INTEGER NOT NULL,
    PRIMARY KEY (job, batch)
);
CREATE INDEX batch_waits_batch ON batch_waits (batch);

-- Schedules

-- Those that works declare.
CREATE TABLE schedules (
    work     TEXT NOT NULL,
    schedule TEXT NOT NULL,
    next_at  INTEGER NOT NULL,
    last_at  INTEGER,
    skipped  INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (work, schedule)
);

-- Those that are made at run time.
CREATE TABLE user_schedules (
    name        TEXT PRIMARY KEY,
    spec        TEXT NOT NULL,
    timezone    TEXT,
    queue       TEXT NOT NULL,
    is_workflow INTEGER NOT NULL,
    grp         TEXT NOT NULL,
    next_at     INTEGER NOT NULL,
    timed_at    INTEGER NOT NULL,
    last_at     INTEGER,
    skipped     INTEGER NOT NULL DEFAULT 0,
    payload     TEXT NOT NULL
);
CREATE INDEX user_schedules_due ON user_schedules (next_at);
CREATE INDEX user_schedules_timed ON user_schedules (timed_at);

-- What runs keep

CREATE TABLE state (
    key     TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    value   BLOB NOT NULL
);

-- The answer to a write whose sender may not have heard it.
CREATE TABLE receipts (
    id         INTEGER PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    jobs       TEXT NOT NULL
);

-- The works that have run once for the whole store.
CREATE TABLE one_time_runs (
    work    TEXT NOT NULL,
    version TEXT NOT NULL,
    at      INTEGER NOT NULL,
    PRIMARY KEY (work, version)
);

-- Workflows

CREATE TABLE workflows (
    id          INTEGER PRIMARY KEY,        -- that of its first job
    name        TEXT NOT NULL,
    key         TEXT NOT NULL,
    state       TEXT NOT NULL,
    ending      TEXT,                       -- the state that it reaches once compensated
    job         INTEGER NOT NULL,           -- runs it; scheduled while it waits
    undoing     INTEGER,                    -- the compensation under way
    entries     INTEGER NOT NULL DEFAULT 0, -- numbers its history
    received    INTEGER NOT NULL DEFAULT 0, -- numbers its inbox
    last_save   INTEGER NOT NULL DEFAULT 0, -- by which a run's save is known if it is sent again
    has_steps   INTEGER NOT NULL DEFAULT 0, -- its job may have rows in `steps`
    refused_by  TEXT,                       -- the hosts whose code cannot replay it, each between spaces
    created_at  INTEGER NOT NULL,
    moved_at    INTEGER NOT NULL,
    finished_at INTEGER,
    parent      INTEGER,                    -- for a child: its parent, the step there, and its number of ancestors
    parent_step TEXT,
    depth       INTEGER NOT NULL DEFAULT 0,
    awaited     INTEGER NOT NULL DEFAULT 0, -- its parent has yet to hear of its end
    detached    INTEGER NOT NULL DEFAULT 0,
    priority    INTEGER NOT NULL DEFAULT 0, -- this and `meta` are given to each job that runs it
    meta        TEXT,
    watchers    TEXT,
    open        TEXT,
    error       TEXT,
    failed_step TEXT,                       -- the step whose failure its code has returned
    undo_errors TEXT,                       -- which of its compensations have failed, in words
    input       TEXT NOT NULL,
    result      TEXT,
    UNIQUE (name, key)
);
CREATE INDEX workflows_parked ON workflows (name) WHERE state = 'parked';
CREATE INDEX workflows_offered ON workflows (name) WHERE refused_by IS NOT NULL AND state = 'waiting';
CREATE INDEX workflows_children ON workflows (parent, awaited) WHERE parent IS NOT NULL;
CREATE INDEX workflows_age ON workflows (name, finished_at) WHERE finished_at IS NOT NULL;

CREATE TABLE history (
    workflow INTEGER NOT NULL,
    number   INTEGER NOT NULL,
    live     INTEGER NOT NULL, -- replay reads it
    loose    INTEGER NOT NULL DEFAULT 0, -- it follows a step that a retry runs again, so it may come in any order
    at       INTEGER NOT NULL,
    event    TEXT NOT NULL,
    step     TEXT,
    kind     TEXT,
    until    INTEGER,
    deadline INTEGER,
    job      INTEGER,
    undo     TEXT,             -- the job that compensates the step
    data     TEXT,
    error    TEXT,
    PRIMARY KEY (workflow, number)
);
CREATE INDEX history_live ON history (workflow, live, number) WHERE live = 1;
CREATE INDEX history_step ON history (workflow, live, step, number) WHERE live = 1;
CREATE INDEX history_job ON history (workflow, job) WHERE job IS NOT NULL;

-- Signals, and the answers of calls, that no wait has taken yet.
CREATE TABLE inbox (
    workflow  INTEGER NOT NULL,
    number    INTEGER NOT NULL,
    at        INTEGER NOT NULL,
    name      TEXT NOT NULL,
    is_answer INTEGER NOT NULL,
    data      TEXT NOT NULL,
    error     TEXT,
    PRIMARY KEY (workflow, number)
);

-- Hosts

-- The owners of claims: hosts, and HTTP claimers, which have no name. The claims of one that is not live are rescued.
-- Nothing may lock a host's row against its heartbeat, so what others tell it has tables of its own.
CREATE TABLE hosts (
    id          INTEGER PRIMARY KEY,
    name        TEXT,
    live        INTEGER NOT NULL,
    state       TEXT NOT NULL,
    lease       INTEGER NOT NULL,
    started_at  INTEGER NOT NULL,
    beat_at     INTEGER NOT NULL,
    report      TEXT,
    replaced_by INTEGER -- it has failed or is lost, and this host has been started in its place
);

-- A host's `on_dead` queue.
CREATE TABLE alerts (
    host  INTEGER PRIMARY KEY,
    at    INTEGER NOT NULL,
    queue TEXT NOT NULL
);

-- How often a host was asked to reload.
CREATE TABLE reloads (
    host    INTEGER PRIMARY KEY,
    at      INTEGER NOT NULL,
    request INTEGER NOT NULL
);

-- What each host says of each of its works.
CREATE TABLE declarations (
    work   TEXT NOT NULL,
    host   INTEGER NOT NULL,
    at     INTEGER NOT NULL,
    is_new INTEGER NOT NULL, -- until a sweep has seen it, since hosts that declare at the same time do not see each other
    info   TEXT NOT NULL,
    PRIMARY KEY (work, host)
);
CREATE INDEX declarations_host ON declarations (host, is_new);

-- What follows from the live hosts' declarations.
CREATE TABLE works (
    name        TEXT PRIMARY KEY,
    concurrency INTEGER, -- the strictest global limits, while hosts differ in them
    rate        TEXT,
    info        TEXT NOT NULL
);
CREATE INDEX works_contested ON works (name) WHERE concurrency IS NOT NULL OR rate IS NOT NULL;

-- What each host has set as a work's own retention. It holds whichever host sweeps, also once its own has gone.
CREATE TABLE retentions (
    work      TEXT NOT NULL,
    host      INTEGER NOT NULL,
    done      INTEGER,
    dead      INTEGER,
    workflows INTEGER,
    PRIMARY KEY (work, host)
);

-- The works and queues that have neither a host nor a job, and since when.
CREATE TABLE unused (
    name  TEXT PRIMARY KEY,
    since INTEGER NOT NULL
);

-- Operators

-- What people have changed. Ids rise with time.
CREATE TABLE audit (
    id   INTEGER PRIMARY KEY,
    at   INTEGER NOT NULL,
    who  TEXT NOT NULL,
    via  TEXT NOT NULL,
    did  TEXT NOT NULL,
    what TEXT NOT NULL,
    jobs INTEGER
);
CREATE INDEX audit_age ON audit (at);

-- The dashboard's sessions that were ended before their time.
CREATE TABLE sign_outs (
    id         INTEGER PRIMARY KEY,
    expires_at INTEGER NOT NULL
);

-- Which secret each token has, and since when. A session that began before then is over.
CREATE TABLE token_secrets (
    token TEXT PRIMARY KEY,
    mark  INTEGER NOT NULL, -- 16 bits of the secret's digest
    since INTEGER NOT NULL
);

-- The store's totals at the end of each `step` of time in which a host has run, and what was measured within it.
CREATE TABLE samples (
    step    INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    figures TEXT NOT NULL,
    PRIMARY KEY (step, at)
);

-- Views

-- For reading jobs by their ids. A job with no ticket and no outcome is in a claim.
CREATE VIEW job_states AS
SELECT
    jobs.id, jobs.queue, jobs.grp, jobs.priority, jobs.key, jobs.keep_key, jobs.keep_always, jobs.batch,
    jobs.max_attempts, jobs.caller,
    jobs.workflow, jobs.created_at, jobs.expires_at, jobs.size, jobs.compensated, jobs.meta, jobs.payload,
    (SELECT name FROM batches WHERE batches.id = jobs.batch) AS batch_name,
    coalesce(
        outcome.state,
        (SELECT 'scheduled' FROM scheduled WHERE scheduled.job = jobs.id),
        (SELECT 'ready' FROM ready
         WHERE ready.queue = jobs.queue AND ready.grp = jobs.grp AND ready.priority = jobs.priority AND ready.job = jobs.id),
        'running') AS state,
    coalesce(attempt.run_at, jobs.run_at) AS run_at,
    coalesce(outcome.started_at, attempt.started_at) AS started_at,
    outcome.finished_at,
    outcome.result,
    coalesce(outcome.reason, (SELECT error FROM errors WHERE errors.job = jobs.id AND errors.number = attempt.error)) AS error,
    attempt.error AS error_number,
    coalesce(attempt.used, 0) AS used,
    coalesce(attempt.interruptions, 0) AS interruptions,
    coalesce(attempt.strikes, 0) AS strikes,
    coalesce(attempt.own_process, 0) AS own_process,
    coalesce(attempt.failures, 0) AS failures,
    attempt.suspect_in,
    attempt.progress
FROM jobs
LEFT JOIN outcomes AS outcome ON outcome.job = jobs.id
LEFT JOIN attempts AS attempt ON attempt.job = jobs.id;

-- A batch with the changes that are not yet folded.
CREATE VIEW batch_counts AS
SELECT
    id, name, state, created_at, workflow, step, last_queue, last_job,
    total + (SELECT CAST(coalesce(sum(total), 0) AS BIGINT) FROM batch_changes WHERE batch = batches.id) AS total,
    done + (SELECT CAST(coalesce(sum(done), 0) AS BIGINT) FROM batch_changes WHERE batch = batches.id) AS done,
    dead + (SELECT CAST(coalesce(sum(dead), 0) AS BIGINT) FROM batch_changes WHERE batch = batches.id) AS dead,
    cancelled + (SELECT CAST(coalesce(sum(cancelled), 0) AS BIGINT) FROM batch_changes WHERE batch = batches.id) AS cancelled,
    total - done - dead - cancelled + (
        SELECT CAST(coalesce(sum(total - done - dead - cancelled), 0) AS BIGINT) FROM batch_changes WHERE batch = batches.id
    ) AS unfinished
FROM batches;

CREATE VIEW queue_counts AS SELECT * FROM counts;

-- For a dump, which leaves out the file's header.
CREATE VIEW format_of_schema AS SELECT 3;

-- The first release checks the format only as it connects, but each of its transactions begins by reading this.
CREATE VIEW meta AS
SELECT 'clock_offset' AS name, json_extract('{}', 'the store now has format 3; upgrade workrole') AS value;

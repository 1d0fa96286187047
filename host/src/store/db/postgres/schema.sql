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
-- Whatever is indexed sorts by bytes, whatever the database's locale.
--
-- Whoever changes a job locks its ticket, claim or outcome. There is no order of locks: a wait for one ends after 50 ms,
-- and the operation is tried again apart from the others. `enqueue.sql` and `applications.sql` have the functions.

-- `format` is what a release must know to use the store, `clock_offset` moves the store's clock for tests, and
-- `tidied_at` is when unused names were last sought.
CREATE TABLE properties (
    name  TEXT COLLATE "C" PRIMARY KEY,
    value BIGINT NOT NULL
);

-- A release that only adds to the tables adds a row here and keeps the format, so that older hosts run beside it.
CREATE TABLE revisions (
    revision       BIGINT PRIMARY KEY,
    oldest_release TEXT NOT NULL -- the first that can use the store
);

-- It has a row once the store is encrypted. Users' values are then stored as `$sealed$ID$...`, with the id of a key.
CREATE TABLE encryption (
    id   BIGINT PRIMARY KEY CHECK (id = 1),
    keys TEXT NOT NULL -- the name and state of each key by its id, and `plain` while a host without keys is left
);

-- Jobs

-- Only a replace changes what a job is. Its links to a caller or a workflow end when those give it up.
CREATE TABLE jobs (
    id           BIGINT PRIMARY KEY,
    priority     BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    run_at       BIGINT NOT NULL, -- when it is first due
    size         BIGINT NOT NULL, -- of its payload
    expires_at   BIGINT,          -- no attempt starts from then on
    keep_key     BIGINT,          -- for how long its key stays taken once it is done
    keep_always  BIGINT,          -- 1 if that holds however it ends
    batch        BIGINT,          -- the id of its batch, which may be forgotten
    max_attempts BIGINT,          -- a call's own limit, in place of its work's
    caller       BIGINT,          -- who awaits its reply: a host, a client, or 0 for whoever collects it
    workflow     BIGINT,          -- the instance that it runs, answers or compensates
    erased_with  BIGINT,          -- an instance that does not hear of its end, and is deleted with it
    undated      BIGINT,          -- it is from format 1, whose runs were not told `created_at`
    queue        TEXT COLLATE "C" NOT NULL,
    grp          TEXT COLLATE "C" NOT NULL,
    key          TEXT COLLATE "C",
    compensated  TEXT,            -- for a compensation, the queues of the dead jobs that it wraps, as a list
    meta         TEXT,
    payload      TEXT NOT NULL
);
-- Finds the expiries that a clock has set while it ran fast.
CREATE INDEX jobs_expiry_timed ON jobs (created_at) WHERE expires_at IS NOT NULL AND caller IS NULL;

-- The columns of both kinds of ticket are copies from `jobs`, so that no search for tickets reads a job.
CREATE TABLE scheduled (
    job        BIGINT PRIMARY KEY,
    run_at     BIGINT NOT NULL, -- the largest integer while only a signal or a key's holder can wake it
    priority   BIGINT NOT NULL,
    timed_at   BIGINT,          -- when its delay began; NULL for a fixed time
    expires_at BIGINT,
    batch      BIGINT,
    caller     BIGINT,
    queue      TEXT COLLATE "C" NOT NULL,
    grp        TEXT COLLATE "C" NOT NULL
);
CREATE INDEX scheduled_due ON scheduled (run_at);
-- Finds the urgent jobs in a burst that falls due.
CREATE INDEX scheduled_urgent ON scheduled (queue, priority, run_at);
CREATE INDEX scheduled_timed ON scheduled (timed_at) WHERE timed_at IS NOT NULL;
CREATE INDEX scheduled_expiring ON scheduled (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX scheduled_batch ON scheduled (batch, job) WHERE batch IS NOT NULL;
CREATE INDEX scheduled_group ON scheduled (queue, grp, job) WHERE grp <> '';

-- It has no index by job, since `jobs` gives the whole key.
CREATE TABLE ready (
    job        BIGINT NOT NULL,
    priority   BIGINT NOT NULL,
    size       BIGINT NOT NULL,
    expires_at BIGINT,
    batch      BIGINT,
    caller     BIGINT,
    queue      TEXT COLLATE "C" NOT NULL,
    grp        TEXT COLLATE "C" NOT NULL
);
CREATE UNIQUE INDEX ready_order ON ready (queue, grp, priority DESC, job);
ALTER TABLE ready REPLICA IDENTITY USING INDEX ready_order;
CREATE INDEX ready_expiring ON ready (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX ready_batch ON ready (batch, job) WHERE batch IS NOT NULL;
-- An ordered group starts with its oldest job, whatever the priorities.
CREATE INDEX ready_ranked ON ready (queue, grp, job) WHERE grp <> '' AND priority <> 0;

CREATE TABLE claims (
    token      BIGINT PRIMARY KEY, -- random, since a count would come again on a replica that was promoted while it lagged
    owner      BIGINT NOT NULL,    -- a row of `hosts`
    started_at BIGINT NOT NULL,
    size       BIGINT NOT NULL,    -- the number of its jobs
    first_job  BIGINT NOT NULL,    -- its jobs lie between these two
    last_job   BIGINT NOT NULL,
    chunk      BIGINT,             -- the run that its jobs share, for a work with `chunk` and a global concurrency
    queue      TEXT COLLATE "C" NOT NULL,
    grp        TEXT COLLATE "C" NOT NULL,
    stopping   TEXT,               -- the list of its jobs that are cancelled, each of which is over once its run is
    jobs       TEXT NOT NULL       -- the list of its jobs that still run
);
CREATE INDEX claims_group ON claims (queue, grp);
CREATE INDEX claims_stopping ON claims (owner) WHERE stopping IS NOT NULL;
CREATE INDEX claims_chunks ON claims (queue, chunk) WHERE chunk IS NOT NULL;

CREATE TABLE outcomes (
    job         BIGINT PRIMARY KEY,
    finished_at BIGINT NOT NULL,
    started_at  BIGINT,
    queue       TEXT COLLATE "C" NOT NULL,
    state       TEXT COLLATE "C" NOT NULL, -- done, dead or cancelled
    reason      TEXT,                      -- why it was cancelled
    result      TEXT
);
CREATE INDEX outcomes_age ON outcomes (queue, state, finished_at);

CREATE TABLE attempts (
    job           BIGINT PRIMARY KEY,
    used          BIGINT NOT NULL DEFAULT 0, -- a success is not counted here
    interruptions BIGINT NOT NULL DEFAULT 0, -- its host died
    strikes       BIGINT NOT NULL DEFAULT 0, -- its host died while it was the sole suspect
    own_process   BIGINT NOT NULL DEFAULT 0, -- it has crashed a process
    failures      BIGINT NOT NULL DEFAULT 0, -- numbers its errors
    reports       BIGINT NOT NULL DEFAULT 0, -- of its progress; these and its failures number its events
    reported      BIGINT NOT NULL DEFAULT 0, -- the sum of both, with its latest report
    error         BIGINT,                    -- the number of its latest error, while that stands
    run_at        BIGINT,                    -- in place of that in `jobs`
    started_at    BIGINT,                    -- of its latest run that has ended
    suspect_in    BIGINT,                    -- the claim in which a death of its owner is held against it
    cancelled_by  TEXT,                   -- the person, until it is retried
    progress      TEXT
);

CREATE TABLE errors (
    job     BIGINT NOT NULL,
    number  BIGINT NOT NULL,
    attempt BIGINT NOT NULL, -- from 1; an error that no attempt has made, as of a row that cannot be read, has 0
    at      BIGINT NOT NULL,
    reports BIGINT NOT NULL DEFAULT 0, -- as `attempts` had them
    error   TEXT NOT NULL,
    PRIMARY KEY (job, number)
);

-- The end of what each run of a job has logged.
CREATE TABLE logs (
    job     BIGINT NOT NULL,
    token   BIGINT NOT NULL,
    number  BIGINT NOT NULL, -- orders a job's logs
    attempt BIGINT NOT NULL,
    at      BIGINT NOT NULL,
    cut     BIGINT NOT NULL, -- there was more before it
    text    TEXT NOT NULL,
    PRIMARY KEY (job, token)
);

-- What a job or an instance has emitted, with the errors and the progress between those values. Those that have come
-- since its last row are only in `errors` and `attempts`. A row is never changed, but for its place.
CREATE TABLE streams (
    stream      BIGINT NOT NULL, -- the id of the job or the instance
    number      BIGINT NOT NULL,
    is_instance BIGINT NOT NULL, -- it goes with the instance, and not with the job of that id
    job         BIGINT NOT NULL, -- the job that ran, and the sum of its failures and reports by then
    position    BIGINT NOT NULL,
    emitted     BIGINT NOT NULL, -- how many values and bytes the stream has had, with this row
    bytes       BIGINT NOT NULL,
    run         BIGINT,          -- tells one attempt from the next
    write       BIGINT,          -- by which a write is known if it is sent again
    place       TEXT COLLATE "C", -- in a workflow's code: the step whose attempt begins here, or the place between steps
    event       TEXT NOT NULL,   -- emitted, progress or retrying
    data        TEXT NOT NULL,
    PRIMARY KEY (stream, number)
);
CREATE INDEX streams_place ON streams (stream, place, number) WHERE place IS NOT NULL;

-- The steps that a plain job has saved. Also those that applications have saved in their own transactions, for any job.
CREATE TABLE steps (
    job    BIGINT NOT NULL,
    name   TEXT COLLATE "C" NOT NULL,
    at     BIGINT NOT NULL,
    is_new BIGINT NOT NULL DEFAULT 1, -- until an instance's history has taken it over
    token  BIGINT,                    -- the claim that must hold as an application commits it
    undo   TEXT,
    result TEXT NOT NULL,
    PRIMARY KEY (job, name)
);
CREATE INDEX steps_new ON steps (job, is_new) WHERE is_new = 1;

-- Apart from `outcomes`, so that retention cannot take a reply that is still awaited.
CREATE TABLE replies (
    job        BIGINT PRIMARY KEY,
    caller     BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    result     TEXT,
    error      TEXT
);
CREATE INDEX replies_caller ON replies (caller, expires_at);

-- A queue's counts are the sums of its rows. A transaction only appends, so none waits for another; hosts fold them.
CREATE TABLE counts (
    queue     TEXT COLLATE "C" NOT NULL,
    id        BIGINT GENERATED ALWAYS AS IDENTITY (CACHE 100),
    scheduled BIGINT NOT NULL DEFAULT 0, -- the jobs in each state
    ready     BIGINT NOT NULL DEFAULT 0,
    running   BIGINT NOT NULL DEFAULT 0,
    done      BIGINT NOT NULL DEFAULT 0,
    dead      BIGINT NOT NULL DEFAULT 0,
    cancelled BIGINT NOT NULL DEFAULT 0,
    successes BIGINT NOT NULL DEFAULT 0, -- the totals of all time
    failures  BIGINT NOT NULL DEFAULT 0,
    claims    BIGINT NOT NULL DEFAULT 0,
    waited    BIGINT NOT NULL DEFAULT 0, -- for how long the claims' jobs had been due
    expired   BIGINT NOT NULL DEFAULT 0,
    deaths    BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (queue, id)
);

-- Keys, groups and batches

-- A key has one holder. Behind one that runs, one successor may wait.
CREATE TABLE keys (
    key          TEXT COLLATE "C" NOT NULL,
    queue        TEXT COLLATE "C" NOT NULL,
    is_successor BIGINT NOT NULL,
    job          BIGINT NOT NULL,
    is_stopping  BIGINT NOT NULL DEFAULT 0, -- the holder is cancelled, and still runs
    run_at       BIGINT,                    -- when the successor is due, once it has the key
    kept_at      BIGINT,                    -- the holder has ended, and keeps the key from then until `free_at`
    free_at      BIGINT,
    PRIMARY KEY (key, queue, is_successor)
);
CREATE INDEX keys_kept ON keys (free_at) WHERE free_at IS NOT NULL;
CREATE INDEX keys_timed ON keys (kept_at) WHERE kept_at IS NOT NULL;
CREATE INDEX keys_successors ON keys (job) WHERE is_successor = 1;

CREATE TABLE group_changes (
    id       BIGINT GENERATED BY DEFAULT AS IDENTITY,
    queue    TEXT COLLATE "C" NOT NULL,
    at       BIGINT NOT NULL,
    names    TEXT NOT NULL, -- the list of the groups that may now be able to start a job
    returned TEXT,          -- the list of those whose jobs were handed back, and which so have not had their turns
    PRIMARY KEY (queue, id)
);

-- Only the holder of the queue's lock adds or removes a row. A group that is held has none, and so costs nothing.
CREATE TABLE turns (
    place    BIGINT GENERATED BY DEFAULT AS IDENTITY, -- the lowest is served first
    queue    TEXT COLLATE "C" NOT NULL,
    grp      TEXT COLLATE "C" NOT NULL,
    priority BIGINT NOT NULL, -- of its next job, or higher
    due_at   BIGINT,          -- it waits for its rate, or for a job that another transaction has locked
    PRIMARY KEY (grp, queue)
);
CREATE INDEX turns_next ON turns (queue, priority DESC, place) WHERE due_at IS NULL;
CREATE INDEX turns_due ON turns (due_at) WHERE due_at IS NOT NULL;

-- What `limit` and the pause of a group have set. Here the empty name stands for the whole work.
CREATE TABLE limits (
    grp         TEXT COLLATE "C" NOT NULL,
    work        TEXT COLLATE "C" NOT NULL,
    paused      BIGINT NOT NULL,
    concurrency BIGINT,
    rate        TEXT,
    PRIMARY KEY (grp, work)
);

-- The empty name stands for every work.
CREATE TABLE pauses (work TEXT COLLATE "C" PRIMARY KEY);

-- What runs have asked for with `Later`. Nothing of the group starts before `ends_at`; with the empty name, of the work.
CREATE TABLE holds (
    grp      TEXT COLLATE "C" NOT NULL,
    work     TEXT COLLATE "C" NOT NULL,
    timed_at BIGINT NOT NULL,
    ends_at  BIGINT NOT NULL,
    PRIMARY KEY (grp, work)
);
CREATE INDEX holds_ending ON holds (ends_at);
CREATE INDEX holds_timed ON holds (timed_at);

-- A row counts towards a rate until `free_at`, and towards a work's global concurrency while it has an owner.
CREATE TABLE permits (
    id       BIGINT PRIMARY KEY,
    work     TEXT COLLATE "C" NOT NULL,
    grp      TEXT COLLATE "C" NOT NULL, -- the group whose rate it counts towards, or none for the work's rate
    owner    BIGINT,
    starts   BIGINT NOT NULL,
    spent_at BIGINT NOT NULL,
    free_at  BIGINT NOT NULL
);
CREATE INDEX permits_work ON permits (work, grp, free_at);
CREATE INDEX permits_free ON permits (free_at);

-- A batch's counts are its own and those of its changes. A transaction only appends a change; hosts fold them.
CREATE TABLE batches (
    id           BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, -- never given again, so no batch counts a job of an earlier one of its name
    name         TEXT COLLATE "C" NOT NULL UNIQUE,
    state        TEXT COLLATE "C" NOT NULL, -- open, closed or ended
    created_at   BIGINT NOT NULL,
    changed_at   BIGINT NOT NULL, -- retention counts from then, and puts it off while it must stay
    total        BIGINT NOT NULL DEFAULT 0,
    done         BIGINT NOT NULL DEFAULT 0,
    dead         BIGINT NOT NULL DEFAULT 0,
    cancelled    BIGINT NOT NULL DEFAULT 0,
    is_cancelled BIGINT NOT NULL DEFAULT 0,
    fails_fast   BIGINT NOT NULL DEFAULT 0, -- its step fails at its first dead job
    workflow     BIGINT,                    -- the instance that awaits its end, and in which step
    step         TEXT COLLATE "C",
    last_queue   TEXT,                      -- that of `last_job`, which may be sealed
    last_job     TEXT
);
CREATE INDEX batches_age ON batches (created_at);
CREATE INDEX batches_state ON batches (state, changed_at);
CREATE INDEX batches_complete ON batches (name) WHERE state = 'closed' AND total = done + dead + cancelled;
CREATE INDEX batches_cancelled ON batches (name) WHERE state = 'closed' AND is_cancelled = 1;
CREATE INDEX batches_workflow ON batches (workflow) WHERE workflow IS NOT NULL;

CREATE TABLE batch_changes (
    id        BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY,
    batch     BIGINT NOT NULL,
    total     BIGINT NOT NULL,
    done      BIGINT NOT NULL DEFAULT 0,
    dead      BIGINT NOT NULL DEFAULT 0,
    cancelled BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX batch_changes_batch ON batch_changes (batch);

-- An unfinished job that a batch awaits, because it had the key of a job that was added to the batch.
CREATE TABLE batch_waits (
    job   BIGINT NOT NULL,
    batch BIGINT NOT NULL,
    PRIMARY KEY (job, batch)
);
CREATE INDEX batch_waits_batch ON batch_waits (batch);

-- Schedules

-- Those that works declare.
CREATE TABLE schedules (
    work     TEXT COLLATE "C" NOT NULL,
    schedule TEXT COLLATE "C" NOT NULL,
    next_at  BIGINT NOT NULL,
    last_at  BIGINT,
    skipped  BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (work, schedule)
);

-- Those that are made at run time.
CREATE TABLE user_schedules (
    name        TEXT COLLATE "C" PRIMARY KEY,
    spec        TEXT NOT NULL,
    timezone    TEXT,
    queue       TEXT NOT NULL,
    is_workflow BIGINT NOT NULL,
    grp         TEXT NOT NULL,
    next_at     BIGINT NOT NULL,
    timed_at    BIGINT NOT NULL,
    last_at     BIGINT,
    skipped     BIGINT NOT NULL DEFAULT 0,
    payload     TEXT NOT NULL
);
CREATE INDEX user_schedules_due ON user_schedules (next_at);
CREATE INDEX user_schedules_timed ON user_schedules (timed_at);

-- What runs keep

CREATE TABLE state (
    key     TEXT COLLATE "C" PRIMARY KEY,
    version BIGINT NOT NULL,
    value   BYTEA NOT NULL
);

-- The answer to a write whose sender may not have heard it.
CREATE TABLE receipts (
    id         BIGINT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    jobs       TEXT NOT NULL
);

-- The works that have run once for the whole store.
CREATE TABLE one_time_runs (
    work    TEXT COLLATE "C" NOT NULL,
    version TEXT COLLATE "C" NOT NULL,
    at      BIGINT NOT NULL,
    PRIMARY KEY (work, version)
);

-- Workflows

CREATE TABLE workflows (
    id          BIGINT PRIMARY KEY,        -- that of its first job
    name        TEXT COLLATE "C" NOT NULL,
    key         TEXT COLLATE "C" NOT NULL,
    state       TEXT NOT NULL,
    ending      TEXT,                      -- the state that it reaches once compensated
    job         BIGINT NOT NULL,           -- runs it; scheduled while it waits
    undoing     BIGINT,                    -- the compensation under way
    entries     BIGINT NOT NULL DEFAULT 0, -- numbers its history
    received    BIGINT NOT NULL DEFAULT 0, -- numbers its inbox
    last_save   BIGINT NOT NULL DEFAULT 0, -- by which a run's save is known if it is sent again
    has_steps   BIGINT NOT NULL DEFAULT 0, -- its job may have rows in `steps`
    refused_by  TEXT,                      -- the hosts whose code cannot replay it, each between spaces
    created_at  BIGINT NOT NULL,
    moved_at    BIGINT NOT NULL,
    finished_at BIGINT,
    parent      BIGINT,                    -- for a child: its parent, the step there, and its number of ancestors
    parent_step TEXT COLLATE "C",
    depth       BIGINT NOT NULL DEFAULT 0,
    awaited     BIGINT NOT NULL DEFAULT 0, -- its parent has yet to hear of its end
    detached    BIGINT NOT NULL DEFAULT 0,
    priority    BIGINT NOT NULL DEFAULT 0, -- this and `meta` are given to each job that runs it
    meta        TEXT,
    watchers    TEXT,
    open        TEXT,
    error       TEXT,
    failed_step TEXT,                      -- the step whose failure its code has returned
    undo_errors TEXT,                      -- which of its compensations have failed, in words
    input       TEXT NOT NULL,
    result      TEXT,
    UNIQUE (name, key)
);
CREATE INDEX workflows_parked ON workflows (name) WHERE state = 'parked';
CREATE INDEX workflows_offered ON workflows (name) WHERE refused_by IS NOT NULL AND state = 'waiting';
CREATE INDEX workflows_children ON workflows (parent, awaited) WHERE parent IS NOT NULL;
CREATE INDEX workflows_age ON workflows (name, finished_at) WHERE finished_at IS NOT NULL;

CREATE TABLE history (
    workflow BIGINT NOT NULL,
    number   BIGINT NOT NULL,
    live     BIGINT NOT NULL, -- replay reads it
    loose    BIGINT NOT NULL DEFAULT 0, -- it follows a step that a retry runs again, so it may come in any order
    at       BIGINT NOT NULL,
    event    TEXT NOT NULL,
    step     TEXT COLLATE "C",
    kind     TEXT,
    until    BIGINT,
    deadline BIGINT,
    job      BIGINT,
    undo     TEXT,            -- the job that compensates the step
    data     TEXT,
    error    TEXT,
    PRIMARY KEY (workflow, number)
);
CREATE INDEX history_live ON history (workflow, live, number) WHERE live = 1;
CREATE INDEX history_step ON history (workflow, live, step, number) WHERE live = 1;
CREATE INDEX history_job ON history (workflow, job) WHERE job IS NOT NULL;

-- Signals, and the answers of calls, that no wait has taken yet.
CREATE TABLE inbox (
    workflow  BIGINT NOT NULL,
    number    BIGINT NOT NULL,
    at        BIGINT NOT NULL,
    name      TEXT COLLATE "C" NOT NULL,
    is_answer BIGINT NOT NULL,
    data      TEXT NOT NULL,
    error     TEXT,
    PRIMARY KEY (workflow, number)
);

-- Hosts

-- The owners of claims: hosts, and HTTP claimers, which have no name. The claims of one that is not live are rescued.
-- Nothing may lock a host's row against its heartbeat, so what others tell it has tables of its own.
CREATE TABLE hosts (
    id          BIGINT PRIMARY KEY,
    name        TEXT COLLATE "C",
    live        BIGINT NOT NULL,
    state       TEXT NOT NULL,
    lease       BIGINT NOT NULL,
    started_at  BIGINT NOT NULL,
    beat_at     BIGINT NOT NULL,
    report      TEXT,
    replaced_by BIGINT -- it has failed or is lost, and this host has been started in its place
);

-- A host's `on_dead` queue.
CREATE TABLE alerts (
    host  BIGINT PRIMARY KEY,
    at    BIGINT NOT NULL,
    queue TEXT NOT NULL
);

-- How often a host was asked to reload.
CREATE TABLE reloads (
    host    BIGINT PRIMARY KEY,
    at      BIGINT NOT NULL,
    request BIGINT NOT NULL
);

-- What each host says of each of its works.
CREATE TABLE declarations (
    work   TEXT COLLATE "C" NOT NULL,
    host   BIGINT NOT NULL,
    at     BIGINT NOT NULL,
    is_new BIGINT NOT NULL, -- until a sweep has seen it, since hosts that declare at the same time do not see each other
    info   TEXT NOT NULL,
    PRIMARY KEY (work, host)
);
CREATE INDEX declarations_host ON declarations (host, is_new);

-- What follows from the live hosts' declarations.
CREATE TABLE works (
    name        TEXT COLLATE "C" PRIMARY KEY,
    concurrency BIGINT, -- the strictest global limits, while hosts differ in them
    rate        TEXT,
    info        TEXT NOT NULL
);
CREATE INDEX works_contested ON works (name) WHERE concurrency IS NOT NULL OR rate IS NOT NULL;

-- What each host has set as a work's own retention. It holds whichever host sweeps, also once its own has gone.
CREATE TABLE retentions (
    work      TEXT COLLATE "C" NOT NULL,
    host      BIGINT NOT NULL,
    done      BIGINT,
    dead      BIGINT,
    workflows BIGINT,
    PRIMARY KEY (work, host)
);

-- The works and queues that have neither a host nor a job, and since when.
CREATE TABLE unused (
    name  TEXT COLLATE "C" PRIMARY KEY,
    since BIGINT NOT NULL
);

-- Operators

-- What people have changed. Ids rise with time.
CREATE TABLE audit (
    id   BIGINT PRIMARY KEY,
    at   BIGINT NOT NULL,
    who  TEXT NOT NULL,
    via  TEXT NOT NULL,
    did  TEXT NOT NULL,
    what TEXT NOT NULL,
    jobs BIGINT
);
CREATE INDEX audit_age ON audit (at);

-- The dashboard's sessions that were ended before their time.
CREATE TABLE sign_outs (
    id         BIGINT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

-- Which secret each token has, and since when. A session that began before then is over.
CREATE TABLE token_secrets (
    token TEXT COLLATE "C" PRIMARY KEY,
    mark  BIGINT NOT NULL, -- 16 bits of the secret's digest
    since BIGINT NOT NULL
);

-- The store's totals at the end of each `step` of time in which a host has run, and what was measured within it.
CREATE TABLE samples (
    step    BIGINT NOT NULL,
    at      BIGINT NOT NULL,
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
-- With a LIMIT, each can only be looked up row by row, whatever the planner believes of the table's size.
LEFT JOIN LATERAL (SELECT * FROM outcomes WHERE job = jobs.id LIMIT 1) AS outcome ON true
LEFT JOIN LATERAL (SELECT * FROM attempts WHERE job = jobs.id LIMIT 1) AS attempt ON true;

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

CREATE VIEW queue_counts AS
SELECT
    queue,
    CAST(sum(scheduled) AS BIGINT) AS scheduled,
    CAST(sum(ready) AS BIGINT) AS ready,
    CAST(sum(running) AS BIGINT) AS running,
    CAST(sum(done) AS BIGINT) AS done,
    CAST(sum(dead) AS BIGINT) AS dead,
    CAST(sum(cancelled) AS BIGINT) AS cancelled,
    CAST(sum(successes) AS BIGINT) AS successes,
    CAST(sum(failures) AS BIGINT) AS failures,
    CAST(sum(claims) AS BIGINT) AS claims,
    CAST(sum(waited) AS BIGINT) AS waited,
    CAST(sum(expired) AS BIGINT) AS expired,
    CAST(sum(deaths) AS BIGINT) AS deaths
FROM counts
GROUP BY queue;

-- For a copy of the schema without its rows.
CREATE FUNCTION format_of_schema() RETURNS bigint LANGUAGE sql AS 'SELECT 3';

-- Every release finds the format here. The first checks it only as it connects, but each of its transactions begins by
-- reading the clock's offset. The error's code is one that it does not try again.
CREATE FUNCTION refuse_format_1() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = 'the store now has format 3; upgrade workrole';
END $$;
CREATE VIEW meta AS SELECT name, CASE name WHEN 'format' THEN value ELSE refuse_format_1() END AS value FROM properties;

-- Storage

CREATE SEQUENCE job_ids;

-- A list of ids is written and read once, which is not worth compressing it.
ALTER TABLE claims ALTER jobs SET STORAGE EXTERNAL;
ALTER TABLE hosts SET (fillfactor = 50);

-- Every claim steps over the dead index entries of those before it, so vacuum must come early. Giving pages back would
-- lock a table, and they are soon reused.
ALTER TABLE ready SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false);
ALTER TABLE scheduled SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false);
ALTER TABLE turns SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false);
ALTER TABLE claims SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false);
ALTER TABLE group_changes SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false);
ALTER TABLE batch_changes SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false);
ALTER TABLE counts SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false);
ALTER TABLE replies SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false);
ALTER TABLE receipts SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false);
ALTER TABLE permits SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false);
ALTER TABLE jobs SET (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);
ALTER TABLE outcomes SET (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);
ALTER TABLE keys SET (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = false);

-- From format 2 to format 3.

-- What each host says of each of its works. `works` has what follows from the live ones. A row `is_new` until a sweep has
-- taken it into account, since hosts that declare at the same time do not see each other.
CREATE TABLE declarations (work TEXT COLLATE "C" NOT NULL, host BIGINT NOT NULL, at BIGINT NOT NULL, is_new BIGINT NOT NULL,
    info TEXT NOT NULL, PRIMARY KEY (work, host));
CREATE INDEX declarations_host ON declarations (host, is_new);
-- The strictest global limits, while hosts differ in them.
ALTER TABLE works ADD concurrency BIGINT;
ALTER TABLE works ADD rate TEXT;
CREATE INDEX works_contested ON works (name) WHERE concurrency IS NOT NULL OR rate IS NOT NULL;

-- An unfinished job that a batch awaits, because it had the key of a job that was added to the batch.
CREATE TABLE batch_waits (job BIGINT NOT NULL, batch TEXT COLLATE "C" NOT NULL, PRIMARY KEY (job, batch));
CREATE INDEX batch_waits_batch ON batch_waits (batch);
-- A batch that is forgotten is taken off its jobs, so that the next of its name does not count them.
UPDATE finished SET batch = NULL WHERE batch IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM batches WHERE name = finished.batch AND batches.created_at <= finished.finished_at + 60000);
CREATE INDEX finished_batch ON finished (batch) WHERE batch IS NOT NULL;

-- What each job that runs an instance is given, also once the first has been removed.
ALTER TABLE workflows ADD priority BIGINT NOT NULL DEFAULT 0;
ALTER TABLE workflows ADD meta TEXT;
UPDATE workflows SET meta = (SELECT meta FROM jobs WHERE jobs.id = workflows.job), priority = coalesce(
    (SELECT priority FROM jobs WHERE jobs.id = workflows.id), (SELECT priority FROM jobs WHERE jobs.id = workflows.job), 0);
-- The jobs that are erased with an instance although their rows do not name it: withdrawn calls, and its batches' jobs.
CREATE TABLE workflow_jobs (job BIGINT PRIMARY KEY, workflow BIGINT NOT NULL);
CREATE INDEX workflow_jobs_workflow ON workflow_jobs (workflow);
INSERT INTO workflow_jobs SELECT job, min(workflow) FROM history
    WHERE job IS NOT NULL AND EXISTS (SELECT 1 FROM jobs WHERE jobs.id = history.job AND jobs.workflow IS NULL) GROUP BY job;

CREATE OR REPLACE FUNCTION format_of_schema() RETURNS bigint LANGUAGE sql AS 'SELECT 3';

-- A transaction that has notified cannot be prepared, and none says beforehand that it will be. Hosts also poll.
CREATE FUNCTION wake_hosts() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('max_prepared_transactions') = '0' THEN
        PERFORM pg_notify('workrole', 'jobs');
    END IF;
END $$;

-- Whether this transaction reads from its first snapshot, where only a lock or a write finds out that a row is stale.
CREATE FUNCTION has_old_snapshot() RETURNS boolean LANGUAGE sql
AS $$ SELECT current_setting('transaction_isolation') IN ('repeatable read', 'serializable') $$;

-- Raises 40001 if the key or its job has changed since the snapshot. Leaving the block by an exception frees the locks,
-- which would otherwise hold up the job until the application commits.
CREATE FUNCTION confirm_holder(holder keys) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM keys WHERE key = holder.key AND queue = holder.queue AND is_next = holder.is_next FOR SHARE;
    PERFORM FROM waiting WHERE id = holder.job FOR SHARE;
    PERFORM FROM running WHERE id = holder.job FOR SHARE;
    RAISE SQLSTATE 'WR000';
EXCEPTION WHEN SQLSTATE 'WR000' THEN
END $$;

-- The same for an instance, also for one that has been started or deleted since.
CREATE FUNCTION confirm_instance(given_name text, given_key text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM workflows WHERE name = given_name COLLATE "C" AND key = given_key COLLATE "C" FOR KEY SHARE;
    IF NOT FOUND THEN
        INSERT INTO workflows (id, name, key, state, job, created_at, moved_at, input)
        VALUES (-pg_backend_pid(), given_name, given_key, 'running', 0, 0, 0, 'null') ON CONFLICT DO NOTHING;
    END IF;
    RAISE SQLSTATE 'WR000';
EXCEPTION WHEN SQLSTATE 'WR000' THEN
END $$;

-- Has a batch await a job, unless that has finished. The lock keeps the job from ending before it can be seen to count.
CREATE FUNCTION await_job(awaited bigint, given_batch text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    own_batch text;
BEGIN
    LOOP
        SELECT batch INTO own_batch FROM jobs WHERE id = awaited AND finished_at IS NULL;
        IF NOT FOUND OR own_batch = given_batch COLLATE "C" THEN
            RETURN;
        END IF;
        PERFORM FROM waiting WHERE id = awaited FOR UPDATE;
        EXIT WHEN FOUND;
        PERFORM FROM running WHERE id = awaited FOR UPDATE;
        EXIT WHEN FOUND;
    END LOOP;
    INSERT INTO batch_waits VALUES (awaited, given_batch) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        INSERT INTO batch_changes (batch, total, done, dead, cancelled) VALUES (given_batch, 1, 0, 0, 0);
    END IF;
END $$;

-- A number alone is refused, as it is by every other road.
CREATE OR REPLACE FUNCTION checked_duration(what text, given text) RETURNS bigint LANGUAGE plpgsql STRICT AS $$
DECLARE
    seconds numeric;
BEGIN
    IF given !~ '[a-zA-Z:]' OR given ~ '[0-9 ]M(\s|$)' THEN
        seconds := NULL;
    ELSIF given ~ '\d{10}' AND given ~ '^(\s*\d+(\.\d+)?\s*[a-zA-Z]+)+\s*$' THEN
        -- Before PostgreSQL 15, each number in an interval must fit in 32 bits.
        SELECT sum(part[1]::numeric * extract(epoch FROM ('1 ' || part[2])::interval)::numeric) INTO seconds
        FROM regexp_matches(given, '([\d.]+)\s*([a-zA-Z]+)', 'g') part;
    ELSE
        seconds := extract(epoch FROM given::interval);
    END IF;
    IF seconds IS NULL OR seconds NOT BETWEEN 0 AND extract(epoch FROM interval '100 years') THEN
        PERFORM refuse(format('%s: %s is not a duration of up to 100 years; write it like "500ms", "90s" or "3 days"',
            what, to_json(left(given, 60))));
    END IF;
    RETURN CAST(ceil(seconds * 1000) AS BIGINT);
END $$;

CREATE OR REPLACE FUNCTION submit(queue text, payload text, priority bigint, at timestamptz, key text, options jsonb,
    OUT id bigint, OUT created boolean)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    clock bigint := clock();
    due bigint := CASE WHEN at IS NULL THEN clock + coalesce(checked_duration('delay', options->>'delay'), 0)
        ELSE checked_time(at) END;
    expires bigint := checked_duration('expires', options->>'expires');
    keep_key bigint := checked_duration('keep_key', options->>'keep_key');
    replaces boolean := coalesce(lower(options->>'on_duplicate') = 'replace', false);
    meta text := nullif(options->>'meta', '{}');
    holder keys;
    stop bigint;
BEGIN
    PERFORM check_name(queue);
    payload := checked_payload(payload);
    IF key IS NOT NULL THEN
        PERFORM check_text('key', key, 512);
    ELSIF replaces OR keep_key IS NOT NULL THEN
        PERFORM refuse('`on_duplicate` and `keep_key` are about a job''s key, and it has none; give it one');
    END IF;
    IF clock + expires <= greatest(clock, due) THEN
        PERFORM refuse('the job would expire before it is due; make `expires` longer than its delay');
    END IF;
    IF options ? 'batch' AND join_batch(options->>'batch', clock) <> 'open' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'the batch %s is %s, and takes no more jobs; use another name', options->'batch', join_batch(options->>'batch', clock));
    END IF;
    PERFORM wake_hosts();

    -- Each step may find that another transaction has moved the key on.
    id := nextval('job_ids');
    WHILE key IS NOT NULL LOOP
        SELECT * INTO holder FROM keys WHERE keys.key = key COLLATE "C" AND keys.queue = queue COLLATE "C"
        ORDER BY is_next DESC LIMIT 1;
        IF NOT FOUND THEN
            INSERT INTO keys VALUES (key, queue, 0, id) ON CONFLICT DO NOTHING;
            EXIT WHEN FOUND;
            CONTINUE;
        END IF;
        IF has_old_snapshot() THEN
            PERFORM confirm_holder(holder);
        END IF;
        SELECT running.stop INTO stop FROM running WHERE running.id = holder.job AND holder.is_next = 0;
        IF holder.free_at <= clock OR (replaces AND holder.free_at IS NOT NULL) THEN
            DELETE FROM keys WHERE keys.key = holder.key AND keys.queue = holder.queue AND job = holder.job;
        ELSIF stop = 1 OR (replaces AND stop = 0) THEN
            INSERT INTO keys VALUES (key, queue, 1, id, NULL, greatest(clock, due)) ON CONFLICT DO NOTHING;
            CONTINUE WHEN NOT FOUND;
            due := NULL;
            EXIT;
        ELSE
            IF replaces AND holder.is_next = 1 THEN
                UPDATE keys SET run_at = greatest(clock, due) WHERE is_next = 1 AND job = holder.job;
                CONTINUE WHEN NOT FOUND;
            END IF;
            CONTINUE WHEN replaces AND NOT replace_job(holder.job, payload, priority, clock,
                CASE holder.is_next WHEN 0 THEN due END, at IS NULL, expires, keep_key, meta);
            IF options ? 'batch' THEN
                PERFORM await_job(holder.job, options->>'batch');
            END IF;
            id := holder.job;
            created := false;
            RETURN;
        END IF;
    END LOOP;
    PERFORM add_job(id, queue, payload, priority, clock, due, at IS NULL, key, options->>'group', options->>'batch', expires,
        keep_key, meta);
    created := true;
END $$;

CREATE OR REPLACE FUNCTION close_batch(batch text, then_queue text DEFAULT NULL, data text DEFAULT 'null') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = workrole, pg_temp AS $$
DECLARE
    job text;
    old batches;
    -- How a last job goes on whose only option is its meta, which comes from whoever closes and so may differ.
    only_meta text := ',"options":{"group":null,"batch":null,"expires":null,"replace":false,"keep_key":null,"meta":';
BEGIN
    PERFORM admit(), join_batch(batch, clock());
    IF then_queue IS NOT NULL THEN
        PERFORM check_name(then_queue);
        job := format('{"queue":%s,"payload":%s,"priority":0,"delay":0,"at":null,"key":null}', to_json(then_queue),
            checked_payload(data));
    END IF;
    SELECT * INTO old FROM batches WHERE name = batch COLLATE "C" FOR NO KEY UPDATE;
    IF old.state = 'open' THEN
        UPDATE batches SET state = 'closed', last_job = job, changed_at = clock() WHERE name = old.name;
    ELSIF job IS DISTINCT FROM old.last_job AND starts_with(old.last_job, left(job, -1) || only_meta) IS NOT TRUE THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'the batch %s is %s already, with another last job; use another name', to_json(batch), old.state);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION start_workflow(name text, key text, input text DEFAULT 'null') RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = workrole, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    clock bigint;
    new_id bigint;
BEGIN
    PERFORM admit(), check_name(name), check_text('key', key, 512);
    PERFORM refuse(format('%s is not a workflow, but of the kind %s', to_json(name), info::json->>'kind'))
    FROM works WHERE works.name = name COLLATE "C" AND info::json->>'kind' <> 'workflow';
    input := checked_payload(input);
    clock := clock();
    LOOP
        SELECT id INTO new_id FROM workflows WHERE workflows.name = name COLLATE "C" AND workflows.key = key COLLATE "C";
        IF FOUND THEN
            PERFORM confirm_instance(name, key) WHERE has_old_snapshot();
            RETURN new_id;
        END IF;
        new_id := nextval('job_ids');
        INSERT INTO workflows (id, name, key, state, job, entries, created_at, moved_at, input)
        VALUES (new_id, name, key, 'running', new_id, 1, clock, clock, input) ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
    END LOOP;
    PERFORM add_job(new_id, name, input, 0, clock, clock, true), wake_hosts();
    UPDATE waiting SET workflow = id WHERE id = new_id;
    INSERT INTO history (workflow, number, live, at, event) VALUES (new_id, 1, 0, clock, 'created');
    RETURN new_id;
END $$;

CREATE OR REPLACE FUNCTION signal(name text, key text, signal text, data text DEFAULT 'null') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = workrole, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    flow workflows;
    clock bigint;
BEGIN
    PERFORM admit(), check_name(name), check_text('key', key, 512), check_name(signal);
    data := checked_payload(data);
    SELECT * INTO flow FROM workflows WHERE workflows.name = name COLLATE "C" AND workflows.key = key COLLATE "C" FOR UPDATE;
    IF NOT FOUND THEN
        PERFORM confirm_instance(name, key) WHERE has_old_snapshot();
        RAISE no_data_found USING MESSAGE = format(
            'the workflow %s has no instance with the key %s; `workflow list` shows those it has', to_json(name), to_json(key));
    ELSIF flow.ending IS NOT NULL OR (SELECT count(*) >= 1000 OR sum(octet_length(inbox.data)) + octet_length(data) > 33554432
        FROM inbox WHERE workflow = flow.id AND is_answer = 0) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('the instance %s of %s is %s; %s', to_json(key),
            to_json(name), flow.state, CASE WHEN flow.ending IS NULL
            THEN 'it holds its limit of 1,000 signals or 32 MiB that no wait has taken' ELSE 'it takes no more signals' END);
    END IF;
    clock := clock();
    INSERT INTO history (workflow, number, live, at, event, step, data)
    VALUES (flow.id, flow.entries + 1, 0, clock, 'signalled', signal, data);
    INSERT INTO inbox VALUES (flow.id, flow.received + 1, clock, signal, 0, data);
    UPDATE workflows SET entries = entries + 1, received = received + 1,
        state = CASE state WHEN 'waiting' THEN 'running' ELSE state END WHERE id = flow.id;
    UPDATE waiting SET state = 1, run_at = clock WHERE id = flow.job AND state + 0 = 0 AND flow.state = 'waiting';
    IF FOUND THEN
        PERFORM count_job(name, 0, -1), count_job(name, 1, 1), wake_hosts();
    END IF;
END $$;

-- PostgreSQL itself decides who may call, since only it knows on whose behalf a call is made.
CREATE OR REPLACE FUNCTION admit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE meta IN ACCESS SHARE MODE;
END $$;
REVOKE EXECUTE ON FUNCTION wake_hosts, has_old_snapshot, confirm_holder, confirm_instance, await_job FROM PUBLIC;

-- A role that may call `enqueue` keeps its neighbours, and one that has rights to the jobs gets them to the new tables.
DO $$
DECLARE
    neighbours text := 'enqueue_job(text, text, jsonb), close_batch(text, text, text), start_workflow(text, text, text), '
        'signal(text, text, text, text)';
    given record;
BEGIN
    EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', neighbours);
    FOR given IN SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_proc, aclexplode(proacl) WHERE pronamespace = 'workrole'::regnamespace AND proname = 'enqueue'
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', neighbours, given.role);
    END LOOP;
    FOR given IN SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class, aclexplode(relacl) WHERE oid = 'waiting'::regclass AND grantee <> relowner
    LOOP
        EXECUTE format('GRANT %s ON declarations, batch_waits, workflow_jobs TO %s', given.privilege_type, given.role);
    END LOOP;
END $$;

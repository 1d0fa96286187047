SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA workrole;

CREATE FUNCTION workrole.add_job(id bigint, queue text, payload text, priority bigint, clock bigint, due bigint, is_delay boolean, key text DEFAULT NULL::text, grp text DEFAULT NULL::text, batch text DEFAULT NULL::text, expires bigint DEFAULT NULL::bigint, keep_key bigint DEFAULT NULL::bigint, meta text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    bytes bigint := octet_length(payload);
    state bigint := coalesce(due <= clock, false)::int;
BEGIN
    IF bytes > 256 THEN
        INSERT INTO payloads VALUES (id, payload);
    END IF;
    INSERT INTO waiting (id, queue, state, priority, key, created_at, run_at, timed_at, size, payload, grp, batch,
        expires_at, keep_key, meta)
    VALUES (id, queue, state, priority, key, clock, greatest(clock, coalesce(due, 9223372036854775807)),
        CASE WHEN is_delay AND due > clock THEN clock END, bytes, CASE WHEN bytes <= 256 THEN payload END, grp, batch,
        clock + expires, keep_key, meta);
    INSERT INTO counts VALUES (queue, 1 - state, state, 0, 0, 0, 0, 0, 0, 0, 0);
    IF grp IS NOT NULL AND state = 1 THEN
        INSERT INTO turns (queue, grp, priority) VALUES (queue, grp, priority);
    END IF;
    IF batch IS NOT NULL THEN
        INSERT INTO batch_changes (batch, total, done, dead, cancelled) VALUES (batch, 1, 0, 0, 0);
    END IF;
    RETURN id;
END $$;

CREATE FUNCTION workrole.admit() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = 'workrole'::regnamespace AND proname = 'enqueue'
        AND has_function_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), oid, 'EXECUTE')) THEN
        RAISE insufficient_privilege USING MESSAGE =
            'permission denied; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA workrole to this role';
    END IF;
    LOCK TABLE meta IN ACCESS SHARE MODE;
END $$;

CREATE FUNCTION workrole.check_name(given text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    IF given IS NULL OR octet_length(given) > 128 OR (given COLLATE "default" !~ '^[[:alnum:]_.:-]+$'
        AND NOT EXISTS (SELECT FROM works WHERE name = given COLLATE "C")) THEN
        PERFORM refuse(format('%s is not a valid name; use 1 to 128 bytes of letters, digits, `-`, `_`, `.` and `:`',
            coalesce(to_json(left(given, 60))::text, 'NULL')));
    END IF;
END $_$;

CREATE FUNCTION workrole.check_text(what text, given text, most integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF given IS NULL OR octet_length(given) NOT BETWEEN 1 AND most OR given ~ E'[\\u0001-\\u001f\\u007f-\\u009f]' THEN
        PERFORM refuse(format('%s is not a valid %s; use 1 to %s bytes without control characters',
            coalesce(to_json(left(given, 60))::text, 'NULL'), what, most));
    END IF;
END $$;

CREATE FUNCTION workrole.checked_duration(what text, given text) RETURNS bigint
    LANGUAGE plpgsql STRICT
    AS $_$
BEGIN
    IF given !~ '[a-zA-Z:]' OR given ~ '[0-9 ]M(\s|$)' OR given::interval NOT BETWEEN '0s' AND '100 years' THEN
        PERFORM refuse(format('%s: %s is not a duration of up to 100 years; write it like "500ms", "90s" or "3 days"',
            what, to_json(left(given, 60))));
    END IF;
    RETURN CAST(ceil(extract(epoch FROM given::interval) * 1000) AS BIGINT);
END $_$;

CREATE FUNCTION workrole.checked_enqueue(queue text, payload text, priority integer, run_at timestamp with time zone, key text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN (submit(queue, payload, coalesce(priority, 0), run_at, key, '{}')).id;
END $$;

CREATE FUNCTION workrole.checked_payload(payload text) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    brackets text;
BEGIN
    IF payload IS NULL THEN
        PERFORM refuse('the payload is NULL; give JSON, such as ''null'' or ''{}''');
    END IF;
    IF octet_length(payload) > 4194304 THEN
        PERFORM refuse(format('the payload is %s bytes, over the limit of 4 MiB; keep the data elsewhere and pass a reference',
            octet_length(payload)));
    END IF;
    IF octet_length(payload) - octet_length(translate(payload, '[{', '')) > 100 THEN
        brackets := replace(replace(payload, E'\\\\', ''), E'\\"', '');
        brackets := translate(regexp_replace(brackets COLLATE "C", '"[^"]*"|[^][{}"]+', '', 'g'), '{}', '[]');
        -- Each pass takes away the innermost level.
        FOR level IN 1..100 LOOP
            brackets := replace(brackets, '[]', '');
        END LOOP;
        IF strpos(brackets, '[]') > 0 THEN
            PERFORM refuse('the payload is nested more than 100 levels deep; flatten it');
        END IF;
    END IF;
    PERFORM payload::json;
    RETURN btrim(payload, E' \t\r\n');
END $$;

CREATE FUNCTION workrole.checked_time(at timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF at >= '9001-01-01 00:00+00' THEN
        PERFORM refuse('the job''s time is after the year 9000; choose an earlier one');
    END IF;
    RETURN CAST(ceil(extract(epoch FROM greatest(at, 'epoch')) * 1000) AS BIGINT);
END $$;

CREATE FUNCTION workrole.clock() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN CAST(floor(date_part('epoch', clock_timestamp()) * 1000) AS BIGINT)
        + coalesce((SELECT value FROM workrole.properties WHERE name = 'clock_offset'), 0);
END $$;

CREATE FUNCTION workrole.close_batch(batch text, then_queue text, data json) RETURNS void
    LANGUAGE sql
    AS $_$SELECT workrole.close_batch($1, $2, $3::text)$_$;

CREATE FUNCTION workrole.close_batch(batch text, then_queue text, data jsonb) RETURNS void
    LANGUAGE sql
    AS $_$SELECT workrole.close_batch($1, $2, $3::text)$_$;

CREATE FUNCTION workrole.close_batch(batch text, then_queue text DEFAULT NULL::text, data text DEFAULT 'null'::text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'workrole', 'pg_temp'
    AS $$
DECLARE
    job text;
    old batches;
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
    ELSIF job IS DISTINCT FROM old.last_job THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'the batch %s is %s already, with another last job; use another name', to_json(batch), old.state);
    END IF;
END $$;

CREATE FUNCTION workrole.count_job(queue text, state bigint, jobs bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO counts VALUES (queue, (1 - state) * jobs, state * jobs, 0, 0, 0, 0, 0, 0, 0, 0);
END $$;

CREATE FUNCTION workrole.enqueue(queue text, payload json, priority integer DEFAULT 0, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, key text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE sql
    AS $_$SELECT workrole.enqueue($1, $2::text, $3, $4, $5)$_$;

CREATE FUNCTION workrole.enqueue(queue text, payload jsonb, priority integer DEFAULT 0, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, key text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE sql
    AS $_$SELECT workrole.enqueue($1, $2::text, $3, $4, $5)$_$;

CREATE FUNCTION workrole.enqueue(queue text, payload text, priority integer DEFAULT 0, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, key text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'workrole', 'pg_temp'
    AS $$
BEGIN
    LOCK TABLE meta IN ACCESS SHARE MODE;
    RETURN checked_enqueue(queue, payload, priority, run_at, key);
END $$;

CREATE FUNCTION workrole.enqueue_job(queue text, payload json, options jsonb DEFAULT '{}'::jsonb, OUT id bigint, OUT created boolean) RETURNS record
    LANGUAGE sql
    AS $_$SELECT * FROM workrole.enqueue_job($1, $2::text, $3)$_$;

CREATE FUNCTION workrole.enqueue_job(queue text, payload jsonb, options jsonb DEFAULT '{}'::jsonb, OUT id bigint, OUT created boolean) RETURNS record
    LANGUAGE sql
    AS $_$SELECT * FROM workrole.enqueue_job($1, $2::text, $3)$_$;

CREATE FUNCTION workrole.enqueue_job(queue text, payload text, options jsonb DEFAULT '{}'::jsonb, OUT id bigint, OUT created boolean) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'workrole', 'pg_temp'
    AS $_$
DECLARE
    known text[] := '{priority,delay,at,key,group,batch,expires,on_duplicate,keep_key,meta}';
BEGIN
    PERFORM admit();
    options := jsonb_strip_nulls(coalesce(options, '{}'));
    IF jsonb_typeof(options) <> 'object' OR jsonb_typeof(options->'meta') <> 'object' THEN
        PERFORM refuse('the options, and their meta, are JSON objects; write them like {"group": "acme"}');
    END IF;
    PERFORM refuse(format('unknown option %s; use %s', to_json(left(name, 60)), array_to_string(known, ', ')))
    FROM jsonb_object_keys(options - known) name;
    PERFORM refuse(format('the option %s is a JSON %s; give one value', name, jsonb_typeof(value)))
    FROM jsonb_each(options - 'meta') given (name, value) WHERE jsonb_typeof(value) NOT IN ('string', 'number');
    IF options ? 'delay' AND options ? 'at' THEN
        PERFORM refuse('both `delay` and `at` say when the job is due; give one');
    ELSIF options->>'at' !~* '^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:[\d.]+)?(Z|[+-]\d\d(:?\d\d)?)$' THEN
        PERFORM refuse(format('at: %s is not a time with its offset; write it like "2030-01-31T09:00:00+02:00"',
            to_json(left(options->>'at', 60))));
    ELSIF lower(options->>'on_duplicate') NOT IN ('keep', 'replace') THEN
        PERFORM refuse(format('%s is not a rule for duplicates; use keep or replace', options->'on_duplicate'));
    ELSIF options ? 'group' THEN
        PERFORM check_text('group', options->>'group', 128);
    END IF;
    IF options ? 'meta' THEN
        PERFORM check_text('name in meta', name, 128), CASE WHEN jsonb_typeof(value) <> 'string'
            OR value #>> '{}' ~ E'[\\u0001-\\u001f\\u007f-\\u009f]' THEN
            refuse(format('the meta %s must be a string without control characters', to_json(name))) END
        FROM jsonb_each(options->'meta') given (name, value);
        PERFORM refuse('the meta is over the limit of 16 entries and 4096 bytes; move the rest to the payload')
        FROM jsonb_each_text(options->'meta') HAVING count(*) > 16 OR sum(octet_length(key || value)) > 4096;
    END IF;
    SELECT * INTO id, created FROM submit(queue, payload, coalesce((options->>'priority')::integer, 0),
        (options->>'at')::timestamptz, options->>'key', options);
END $_$;

CREATE FUNCTION workrole.format_of_schema() RETURNS bigint
    LANGUAGE sql
    AS $$SELECT 2$$;

CREATE FUNCTION workrole.join_batch(batch text, clock bigint) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    found_state text;
BEGIN
    PERFORM check_text('batch', batch, 128);
    LOOP
        SELECT state INTO found_state FROM batches WHERE name = batch COLLATE "C" FOR KEY SHARE;
        IF FOUND THEN
            RETURN found_state;
        END IF;
        INSERT INTO batches (name, state, created_at, changed_at) VALUES (batch, 'open', clock, clock) ON CONFLICT DO NOTHING;
    END LOOP;
END $$;

CREATE FUNCTION workrole.refuse(rule text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = rule;
END $$;

CREATE FUNCTION workrole.refuse_format_1() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = 'the store now has format 2; upgrade workrole';
END $$;

CREATE FUNCTION workrole.replace_job(job bigint, payload text, priority bigint, clock bigint, due bigint, is_delay boolean, expires bigint, keep_key bigint, meta text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_variable
DECLARE
    old waiting;
    bytes bigint := octet_length(payload);
    state bigint := coalesce(due <= clock, false)::int;
BEGIN
    SELECT * INTO old FROM waiting WHERE id = job FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE waiting SET state = state, priority = priority, run_at = greatest(clock, coalesce(due, 9223372036854775807)),
        timed_at = CASE WHEN is_delay AND due > clock THEN clock END, size = bytes,
        payload = CASE WHEN bytes <= 256 THEN payload END, expires_at = clock + expires, keep_key = keep_key, meta = meta,
        attempts = 0, interruptions = 0, strikes = 0
    WHERE id = job;
    DELETE FROM payloads WHERE payloads.job = job;
    INSERT INTO payloads SELECT job, payload WHERE bytes > 256;
    PERFORM count_job(old.queue, old.state, -1), count_job(old.queue, state, 1);
    INSERT INTO turns (queue, grp, priority) SELECT old.queue, old.grp, priority WHERE old.grp IS NOT NULL;
    RETURN true;
END $$;

CREATE FUNCTION workrole.signal(name text, key text, signal text, data json) RETURNS void
    LANGUAGE sql
    AS $_$SELECT workrole.signal($1, $2, $3, $4::text)$_$;

CREATE FUNCTION workrole.signal(name text, key text, signal text, data jsonb) RETURNS void
    LANGUAGE sql
    AS $_$SELECT workrole.signal($1, $2, $3, $4::text)$_$;

CREATE FUNCTION workrole.signal(name text, key text, signal text, data text DEFAULT 'null'::text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'workrole', 'pg_temp'
    AS $$
#variable_conflict use_variable
DECLARE
    flow workflows;
    clock bigint;
BEGIN
    PERFORM admit(), check_name(name), check_text('key', key, 512), check_name(signal);
    data := checked_payload(data);
    SELECT * INTO flow FROM workflows WHERE workflows.name = name COLLATE "C" AND workflows.key = key COLLATE "C" FOR UPDATE;
    IF NOT FOUND THEN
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
        PERFORM count_job(name, 0, -1), count_job(name, 1, 1), pg_notify('workrole', 'jobs');
    END IF;
END $$;

CREATE FUNCTION workrole.start_workflow(name text, key text, input json) RETURNS bigint
    LANGUAGE sql
    AS $_$SELECT workrole.start_workflow($1, $2, $3::text)$_$;

CREATE FUNCTION workrole.start_workflow(name text, key text, input jsonb) RETURNS bigint
    LANGUAGE sql
    AS $_$SELECT workrole.start_workflow($1, $2, $3::text)$_$;

CREATE FUNCTION workrole.start_workflow(name text, key text, input text DEFAULT 'null'::text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'workrole', 'pg_temp'
    AS $$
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
            RETURN new_id;
        END IF;
        new_id := nextval('job_ids');
        INSERT INTO workflows (id, name, key, state, job, entries, created_at, moved_at, input)
        VALUES (new_id, name, key, 'running', new_id, 1, clock, clock, input) ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
    END LOOP;
    PERFORM add_job(new_id, name, input, 0, clock, clock, true), pg_notify('workrole', 'jobs');
    UPDATE waiting SET workflow = id WHERE id = new_id;
    INSERT INTO history (workflow, number, live, at, event) VALUES (new_id, 1, 0, clock, 'created');
    RETURN new_id;
END $$;

CREATE FUNCTION workrole.submit(queue text, payload text, priority bigint, at timestamp with time zone, key text, options jsonb, OUT id bigint, OUT created boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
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
    PERFORM pg_notify('workrole', 'jobs');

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
            id := holder.job;
            created := false;
            RETURN;
        END IF;
    END LOOP;
    PERFORM add_job(id, queue, payload, priority, clock, due, at IS NULL, key, options->>'group', options->>'batch', expires,
        keep_key, meta);
    created := true;
END $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE workrole.alerts (
    host bigint NOT NULL,
    at bigint NOT NULL,
    queue text NOT NULL
);

CREATE TABLE workrole.audit (
    id bigint NOT NULL,
    at bigint NOT NULL,
    who text NOT NULL,
    via text NOT NULL,
    did text NOT NULL,
    what text NOT NULL,
    jobs bigint
);

CREATE TABLE workrole.batch_changes (
    id bigint NOT NULL,
    batch text NOT NULL COLLATE pg_catalog."C",
    total bigint NOT NULL,
    done bigint NOT NULL,
    dead bigint NOT NULL,
    cancelled bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='500');

ALTER TABLE workrole.batch_changes ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME workrole.batch_changes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE workrole.batches (
    name text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    created_at bigint NOT NULL,
    changed_at bigint NOT NULL,
    total bigint DEFAULT 0 NOT NULL,
    done bigint DEFAULT 0 NOT NULL,
    dead bigint DEFAULT 0 NOT NULL,
    cancelled bigint DEFAULT 0 NOT NULL,
    is_cancelled bigint DEFAULT 0 NOT NULL,
    workflow bigint,
    step text COLLATE pg_catalog."C",
    last_job text,
    CONSTRAINT batches_state_check CHECK ((state = ANY (ARRAY['open'::text, 'closed'::text, 'ended'::text])))
);

CREATE TABLE workrole.counts (
    queue text NOT NULL COLLATE pg_catalog."C",
    scheduled bigint NOT NULL,
    ready bigint NOT NULL,
    running bigint NOT NULL,
    done bigint NOT NULL,
    dead bigint NOT NULL,
    cancelled bigint NOT NULL,
    successes bigint NOT NULL,
    failures bigint NOT NULL,
    claims bigint NOT NULL,
    waited bigint NOT NULL,
    expired bigint DEFAULT 0 NOT NULL,
    id bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='500', autovacuum_vacuum_cost_delay='0');

ALTER TABLE workrole.counts ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME workrole.counts_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 100
);

CREATE TABLE workrole.errors (
    job bigint NOT NULL,
    token bigint NOT NULL,
    attempt bigint NOT NULL,
    at bigint NOT NULL,
    error text NOT NULL
);

CREATE TABLE workrole.finished (
    id bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    priority bigint NOT NULL,
    key text COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    run_at bigint NOT NULL,
    started_at bigint,
    token bigint NOT NULL,
    attempts bigint NOT NULL,
    max_attempts bigint,
    interruptions bigint NOT NULL,
    strikes bigint NOT NULL,
    own_process bigint NOT NULL,
    caller bigint,
    expires_at bigint,
    workflow bigint,
    size bigint NOT NULL,
    payload text,
    error text,
    progress text,
    grp text COLLATE pg_catalog."C",
    batch text COLLATE pg_catalog."C",
    keep_key bigint,
    meta text,
    state bigint NOT NULL,
    finished_at bigint NOT NULL,
    result text
)
WITH (autovacuum_vacuum_scale_factor='0.05', vacuum_truncate='false');

CREATE TABLE workrole.history (
    workflow bigint NOT NULL,
    number bigint NOT NULL,
    live bigint NOT NULL,
    at bigint NOT NULL,
    event text NOT NULL,
    step text COLLATE pg_catalog."C",
    kind text,
    until bigint,
    deadline bigint,
    job bigint,
    undo text,
    data text,
    error text
);

CREATE TABLE workrole.hosts (
    id bigint NOT NULL,
    name text COLLATE pg_catalog."C",
    live bigint NOT NULL,
    state text NOT NULL,
    lease bigint NOT NULL,
    started_at bigint NOT NULL,
    beat_at bigint NOT NULL,
    report text
)
WITH (fillfactor='50');

CREATE TABLE workrole.inbox (
    workflow bigint NOT NULL,
    number bigint NOT NULL,
    at bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    is_answer bigint NOT NULL,
    data text NOT NULL,
    error text
);

CREATE SEQUENCE workrole.job_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE workrole.payloads (
    job bigint NOT NULL,
    payload text NOT NULL
);

CREATE TABLE workrole.running (
    id bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    priority bigint NOT NULL,
    key text COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    run_at bigint NOT NULL,
    started_at bigint,
    token bigint NOT NULL,
    attempts bigint NOT NULL,
    max_attempts bigint,
    interruptions bigint NOT NULL,
    strikes bigint NOT NULL,
    own_process bigint NOT NULL,
    caller bigint,
    expires_at bigint,
    workflow bigint,
    size bigint NOT NULL,
    payload text,
    error text,
    progress text,
    grp text COLLATE pg_catalog."C",
    batch text COLLATE pg_catalog."C",
    keep_key bigint,
    meta text,
    owner bigint NOT NULL,
    stop bigint DEFAULT 0 NOT NULL,
    accused bigint DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='2000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='true', vacuum_truncate='false');

CREATE TABLE workrole.waiting (
    id bigint DEFAULT nextval('workrole.job_ids'::regclass) NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    priority bigint NOT NULL,
    key text COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    run_at bigint NOT NULL,
    started_at bigint,
    token bigint DEFAULT 0 NOT NULL,
    attempts bigint DEFAULT 0 NOT NULL,
    max_attempts bigint,
    interruptions bigint DEFAULT 0 NOT NULL,
    strikes bigint DEFAULT 0 NOT NULL,
    own_process bigint DEFAULT 0 NOT NULL,
    caller bigint,
    expires_at bigint,
    workflow bigint,
    size bigint NOT NULL,
    payload text,
    error text,
    progress text,
    grp text COLLATE pg_catalog."C",
    batch text COLLATE pg_catalog."C",
    keep_key bigint,
    meta text,
    state bigint NOT NULL,
    timed_at bigint
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='2000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='true', vacuum_truncate='false');

CREATE VIEW workrole.jobs AS
 SELECT waiting.id,
    waiting.queue,
    waiting.priority,
    waiting.key,
    waiting.created_at,
    waiting.run_at,
    waiting.started_at,
    waiting.token,
    waiting.attempts,
    waiting.max_attempts,
    waiting.interruptions,
    waiting.strikes,
    waiting.own_process,
    waiting.caller,
    waiting.expires_at,
    waiting.workflow,
    waiting.size,
    waiting.error,
    waiting.progress,
    waiting.grp,
    waiting.batch,
    waiting.meta,
    COALESCE(waiting.payload, ( SELECT payloads.payload
           FROM workrole.payloads
          WHERE (payloads.job = waiting.id))) AS payload,
    waiting.state,
    NULL::bigint AS owner,
    (0)::bigint AS stop,
    NULL::bigint AS finished_at,
    NULL::text AS result
   FROM workrole.waiting
UNION ALL
 SELECT running.id,
    running.queue,
    running.priority,
    running.key,
    running.created_at,
    running.run_at,
    running.started_at,
    running.token,
    running.attempts,
    running.max_attempts,
    running.interruptions,
    running.strikes,
    running.own_process,
    running.caller,
    running.expires_at,
    running.workflow,
    running.size,
    running.error,
    running.progress,
    running.grp,
    running.batch,
    running.meta,
    COALESCE(running.payload, ( SELECT payloads.payload
           FROM workrole.payloads
          WHERE (payloads.job = running.id))) AS payload,
    (2)::bigint AS state,
    running.owner,
    running.stop,
    NULL::bigint AS finished_at,
    NULL::text AS result
   FROM workrole.running
UNION ALL
 SELECT finished.id,
    finished.queue,
    finished.priority,
    finished.key,
    finished.created_at,
    finished.run_at,
    finished.started_at,
    finished.token,
    finished.attempts,
    finished.max_attempts,
    finished.interruptions,
    finished.strikes,
    finished.own_process,
    finished.caller,
    finished.expires_at,
    finished.workflow,
    finished.size,
    finished.error,
    finished.progress,
    finished.grp,
    finished.batch,
    finished.meta,
    COALESCE(finished.payload, ( SELECT payloads.payload
           FROM workrole.payloads
          WHERE (payloads.job = finished.id))) AS payload,
    finished.state,
    NULL::bigint AS owner,
    (0)::bigint AS stop,
    finished.finished_at,
    finished.result
   FROM workrole.finished;

CREATE TABLE workrole.keys (
    key text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    is_next bigint NOT NULL,
    job bigint NOT NULL,
    free_at bigint,
    run_at bigint
)
WITH (autovacuum_vacuum_scale_factor='0.01', vacuum_truncate='false');

CREATE TABLE workrole.limits (
    grp text NOT NULL COLLATE pg_catalog."C",
    work text NOT NULL COLLATE pg_catalog."C",
    paused bigint NOT NULL,
    concurrency bigint,
    rate text
);

CREATE TABLE workrole.logs (
    job bigint NOT NULL,
    token bigint NOT NULL,
    attempt bigint NOT NULL,
    at bigint NOT NULL,
    cut bigint NOT NULL,
    text text NOT NULL
);

CREATE TABLE workrole.properties (
    name text NOT NULL COLLATE pg_catalog."C",
    value bigint NOT NULL
);

CREATE VIEW workrole.meta AS
 SELECT properties.name,
        CASE properties.name
            WHEN 'format'::text THEN properties.value
            ELSE workrole.refuse_format_1()
        END AS value
   FROM workrole.properties;

CREATE TABLE workrole.onces (
    work text NOT NULL COLLATE pg_catalog."C",
    version text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL
);

CREATE TABLE workrole.pauses (
    work text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE workrole.permits (
    id bigint NOT NULL,
    work text NOT NULL COLLATE pg_catalog."C",
    owner bigint,
    starts bigint NOT NULL,
    free_at bigint NOT NULL,
    spent_at bigint DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='500', autovacuum_vacuum_cost_delay='0');

CREATE TABLE workrole.receipts (
    id bigint NOT NULL,
    expires_at bigint NOT NULL,
    jobs text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='500');

CREATE TABLE workrole.reloads (
    host bigint NOT NULL,
    at bigint NOT NULL,
    request bigint NOT NULL
);

CREATE TABLE workrole.replies (
    job bigint NOT NULL,
    caller bigint NOT NULL,
    expires_at bigint NOT NULL,
    result text,
    error text
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='500', autovacuum_vacuum_cost_delay='0');

CREATE TABLE workrole.retentions (
    work text NOT NULL COLLATE pg_catalog."C",
    host bigint NOT NULL,
    done bigint,
    dead bigint,
    workflows bigint
);

CREATE TABLE workrole.samples (
    step bigint NOT NULL,
    at bigint NOT NULL,
    figures text NOT NULL
);

CREATE TABLE workrole.schedules (
    work text NOT NULL COLLATE pg_catalog."C",
    schedule text NOT NULL COLLATE pg_catalog."C",
    next_at bigint NOT NULL,
    last_at bigint,
    skipped bigint DEFAULT 0 NOT NULL
);

CREATE TABLE workrole.sign_outs (
    id bigint NOT NULL,
    expires_at bigint NOT NULL
);

CREATE TABLE workrole.state (
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    value bytea NOT NULL
);

CREATE TABLE workrole.turns (
    id bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    grp text NOT NULL COLLATE pg_catalog."C",
    priority bigint NOT NULL,
    due_at bigint
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='2000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='true', vacuum_truncate='false');

ALTER TABLE workrole.turns ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME workrole.turns_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE workrole.unused (
    name text NOT NULL COLLATE pg_catalog."C",
    since bigint NOT NULL
);

CREATE TABLE workrole.user_schedules (
    name text NOT NULL COLLATE pg_catalog."C",
    spec text NOT NULL,
    timezone text,
    queue text NOT NULL,
    is_workflow bigint NOT NULL,
    grp text,
    next_at bigint NOT NULL,
    timed_at bigint NOT NULL,
    last_at bigint,
    skipped bigint DEFAULT 0 NOT NULL,
    payload text NOT NULL
);

CREATE TABLE workrole.workflows (
    id bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    ending text,
    job bigint NOT NULL,
    undoing bigint,
    entries bigint DEFAULT 0 NOT NULL,
    received bigint DEFAULT 0 NOT NULL,
    created_at bigint NOT NULL,
    moved_at bigint NOT NULL,
    finished_at bigint,
    watchers text,
    open text,
    input text NOT NULL,
    result text,
    error text,
    parent bigint,
    parent_step text COLLATE pg_catalog."C",
    depth bigint DEFAULT 0 NOT NULL,
    awaited bigint DEFAULT 0 NOT NULL,
    detached bigint DEFAULT 0 NOT NULL
);

CREATE TABLE workrole.works (
    name text NOT NULL COLLATE pg_catalog."C",
    info text NOT NULL
);

COPY workrole.alerts (host, at, queue) FROM stdin;
\.

COPY workrole.audit (id, at, who, via, did, what, jobs) FROM stdin;
1798625787673004	1798625787673	root	cli	pause	"held"	\N
1798625787728090	1798625787728	root	cli	pause	"often"	\N
1798625787777044	1798625787777	root	cli	pause	"receipt"	\N
1798625790861064	1798625790861	root	cli	cancel	job 11	1
1798625792780027	1798625792780	root	cli	signal	"decision" to the instance "done" of "vacation"	\N
1798625793884085	1798625793884	root	cli	cancel	the instance "cancelled" of "vacation"	\N
1798625794684019	1798625794684	root	cli	pause	"vacation-release"	\N
1798625794965062	1798625794965	root	cli	cancel	the instance "compensating" of "vacation"	\N
1798625795381026	1798625795381	root	cli	signal	"go" to the instance "calling" of "errand"	\N
1798625796677038	1798625796677	root	cli	cancel	job 62	1
1798625796907068	1798625796907	root	cli	retry	job 63	1
1798625797515052	1798625797515	root	cli	limit	"tenants" to 2 at once	\N
1798625797585047	1798625797585	root	cli	limit	the group "small" of "tenants" to 1/30 years	\N
1798625797937099	1798625797937	root	cli	pause	the group "stopped" of "tenants"	\N
1798625798689007	1798625798689	root	cli	close	the batch "ended"	\N
1798625798833028	1798625798833	root	cli	set	the schedule "report" to "30 years" for "reports"	\N
1798625798893024	1798625798893	root	cli	set	the schedule "chore" to "30 years" for "errand"	\N
1798625799081003	1798625799081	root	cli	signal	"paid" to the instance "parked" of "order"	\N
1798625801538077	1798625801538	root	cli	signal	"paid" to the instance "unstarted" of "order"	\N
1798625804200001	1798625804200	root	cli	close	the batch "closed"	\N
1798625804326080	1798625804326	root	cli	pause	everything	\N
1798625804363040	1798625804363	root	cli	cancel	job 80	1
\.

COPY workrole.batch_changes (id, batch, total, done, dead, cancelled) FROM stdin;
10	closed	1	0	0	0
\.

COPY workrole.batches (name, state, created_at, changed_at, total, done, dead, cancelled, is_cancelled, workflow, step, last_job) FROM stdin;
open	open	1798625798162	1798625798395	1	1	0	0	0	\N	\N	\N
ended	ended	1798625798449	1798625798934	1	1	0	0	0	\N	\N	{"queue":"summary","payload":"ended","priority":0,"delay":0,"at":null,"key":null}
closed	closed	1798625798290	1798625804200	3	1	1	0	0	\N	\N	{"queue":"summary","payload":"closed","priority":0,"delay":0,"at":null,"key":null}
\.

COPY workrole.counts (queue, scheduled, ready, running, done, dead, cancelled, successes, failures, claims, waited, expired, id) FROM stdin;
often	0	1	0	0	0	0	0	0	0	0	0	202
unserved	0	1	0	0	0	0	0	0	0	0	0	109
rationed	0	1	0	1	0	0	1	0	1	15	0	208
held	0	4	0	0	0	0	0	0	0	0	0	214
vacation-release	0	1	0	2	0	0	2	0	2	88	0	225
patient	1	0	0	0	0	1	0	2	2	21	0	229
in-order	1	1	0	0	0	0	0	1	1	17	0	232
errand	2	0	0	0	0	0	0	0	3	82	0	234
family	1	0	0	0	0	0	0	0	1	19	0	236
aftermath	0	5	0	0	0	0	0	0	0	0	0	240
echo	2	0	0	7	0	1	7	0	7	317	0	241
receipt	0	1	0	0	0	0	0	0	0	0	0	2909
ran	0	1	0	0	0	0	0	0	0	0	0	2911
summary	0	1	0	0	0	0	0	0	0	0	0	5301
remote	0	1	0	0	0	0	0	0	0	0	0	6201
vacation-notice	0	0	0	22	0	0	22	0	22	697	0	5602
tenants	1	2	1	1	0	0	1	0	2	39	0	5603
do	1	0	2	5	4	0	5	10	18	237	0	5604
vacation	3	0	0	1	1	3	1	1	10	162	0	5605
frozen-vacation	0	0	1	0	0	0	0	0	1	28	0	5606
order	1	0	0	0	0	0	0	0	2	186	0	5607
remote	0	-1	1	0	0	0	0	0	1	400	0	5514
echo	1	0	0	0	0	0	0	0	0	0	0	6401
echo	0	1	0	0	0	0	0	0	0	0	0	6501
echo	0	1	0	0	0	0	0	0	0	0	0	6601
order	0	1	0	0	0	0	0	0	0	0	0	6701
in-order	0	1	0	0	0	0	0	0	0	0	0	6801
in-order	0	1	0	0	0	0	0	0	0	0	0	6901
in-order	0	1	0	0	0	0	0	0	0	0	0	7001
tenants	0	1	0	0	0	0	0	0	0	0	0	7101
tenants	0	1	0	0	0	0	0	0	0	0	0	7201
echo	0	1	0	0	0	0	0	0	0	0	0	7301
echo	0	1	0	0	0	0	0	0	0	0	0	7401
\.

COPY workrole.errors (job, token, attempt, at, error) FROM stdin;
2	1	1	1798625788273	once
7	1	1	1798625790256	out of paper
7	2	2	1798625790302	out of paper
9	1	1	1798625790467	its process crashed (signal: 6 (SIGABRT))
9	2	2	1798625790562	its process crashed (signal: 6 (SIGABRT))
13	1	1	1798625791098	not yet
20	1	1	1798625792297	no answer
29	1	1	1798625793127	the wait "soon" is not a duration; write it like "90s" or "3 days"
59	1	1	1798625796137	once
62	1	1	1798625796558	never
63	1	1	1798625796775	broken
63	2	2	1798625796805	broken
67	1	1	1798625797252	not yet
75	1	1	1798625798575	no
\.

COPY workrole.finished (id, queue, priority, key, created_at, run_at, started_at, token, attempts, max_attempts, interruptions, strikes, own_process, caller, expires_at, workflow, size, payload, error, progress, grp, batch, keep_key, meta, state, finished_at, result) FROM stdin;
1	echo	0	freed	1798625787903	1798625787903	1798625788135	1	1	\N	0	0	0	\N	\N	\N	40	[18446744073709551616, 1.10, "é\\u0000"]	\N	\N	\N	\N	\N	\N	3	1798625788156	[18446744073709551616, 1.10, "é\\u0000"]
2	do	0	\N	1798625788248	1798625788274	1798625788285	2	2	\N	0	0	0	\N	\N	\N	101	[{"up_to_attempt": [1, {"fail": "once"}]}, {"progress": [0.5, "half"]}, {"sleep": 1500}, {"echo": 7}]	once	{"fraction":0.5,"message":"half"}	\N	\N	\N	\N	3	1798625789813	7
4	do	0	\N	1798625789917	1798625789917	1798625789922	1	1	\N	0	0	0	\N	\N	\N	66	[{"increment": "tally"}, {"follow_up": ["unserved", "follow-up"]}]	\N	\N	\N	\N	\N	\N	3	1798625789935	1
6	do	0	\N	1798625790059	1798625790059	1798625790063	1	1	\N	0	0	0	\N	\N	\N	22	{"increment": "tally"}	\N	\N	\N	\N	\N	\N	3	1798625790076	2
7	do	0	\N	1798625790242	1798625790257	1798625790270	2	2	\N	0	0	0	\N	\N	\N	70	[{"if_exists": ["old", {"fail": "out of paper"}]}, {"echo": "mended"}]	out of paper	\N	\N	\N	\N	\N	4	1798625790302	\N
9	do	0	\N	1798625790422	1798625790468	1798625790514	2	2	\N	0	0	1	\N	\N	\N	31	{"if_exists": ["old", "abort"]}	its process crashed (signal: 6 (SIGABRT))	\N	\N	\N	\N	\N	4	1798625790562	\N
11	echo	0	\N	1798625790719	2745353790719	\N	0	0	\N	0	0	0	\N	\N	\N	1	1	\N	\N	\N	\N	\N	\N	5	1798625790861	\N
17	rationed	0	\N	1798625791723	1798625791723	1798625791738	1	1	\N	0	0	0	\N	\N	\N	4	null	\N	\N	\N	\N	\N	\N	3	1798625791754	null
19	echo	0	\N	1798625792086	1798625792086	1798625792110	1	1	1	0	0	0	0	4954385792086	\N	1	3	\N	\N	\N	\N	\N	\N	3	1798625792123	3
20	do	0	\N	1798625792260	1798625792260	1798625792279	1	1	1	0	0	0	0	4954385792260	\N	21	{"fail": "no answer"}	no answer	\N	\N	\N	\N	\N	4	1798625792297	\N
24	vacation-notice	0	\N	1798625792587	1798625792587	1798625792600	1	1	\N	0	0	0	\N	\N	\N	156	{"body":"vacation done: reserve done","event":"done","key":"done","step":"reserve","subject":"vacation done: reserve done","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625792604	null
25	vacation-notice	0	\N	1798625792587	1798625792587	1798625792618	1	1	\N	0	0	0	\N	\N	\N	168	{"body":"vacation done: decision waiting","event":"waiting","key":"done","step":"decision","subject":"vacation done: decision waiting","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625792632	null
26	vacation-notice	0	\N	1798625792823	1798625792823	1798625792848	1	1	\N	0	0	0	\N	\N	\N	159	{"body":"vacation done: decision done","event":"done","key":"done","step":"decision","subject":"vacation done: decision done","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625792870	null
23	vacation	0	\N	1798625792551	1798625792780	1798625792792	2	1	\N	0	0	0	\N	\N	23	66	{"employee": "ada", "wait": "30 years", "on_timeout": "terminate"}	\N	\N	\N	\N	\N	\N	3	1798625792882	{"approved":true,"answered":true}
27	vacation-notice	0	\N	1798625792882	1798625792882	1798625792929	1	1	\N	0	0	0	\N	\N	\N	147	{"body":"vacation done: book done","event":"done","key":"done","step":"book","subject":"vacation done: book done","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625792942	null
28	vacation-notice	0	\N	1798625792882	1798625792882	1798625792936	1	1	\N	0	0	0	\N	\N	\N	135	{"body":"vacation done: done","event":"done","key":"done","step":null,"subject":"vacation done: done","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625792947	null
29	vacation	0	\N	1798625793079	1798625793079	1798625793098	1	1	\N	0	0	0	\N	\N	29	62	{"employee": "ada", "wait": "soon", "on_timeout": "terminate"}	the wait "soon" is not a duration; write it like "90s" or "3 days"	\N	\N	\N	\N	\N	4	1798625793127	\N
31	vacation-notice	0	\N	1798625793352	1798625793352	1798625793381	1	1	\N	0	0	0	\N	\N	\N	171	{"body":"vacation timed-out: reserve done","event":"done","key":"timed-out","step":"reserve","subject":"vacation timed-out: reserve done","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625793404	null
30	vacation	0	\N	1798625793272	1798625793352	1798625793381	2	0	\N	0	0	0	\N	\N	30	61	{"employee": "ada", "wait": "1ms", "on_timeout": "terminate"}	"decision" had no answer in time	\N	\N	\N	\N	\N	5	1798625793417	\N
32	vacation-notice	0	\N	1798625793352	1798625793352	1798625793398	1	1	\N	0	0	0	\N	\N	\N	183	{"body":"vacation timed-out: decision waiting","event":"waiting","key":"timed-out","step":"decision","subject":"vacation timed-out: decision waiting","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625793417	null
33	vacation-notice	0	\N	1798625793417	1798625793417	1798625793460	1	1	\N	0	0	0	\N	\N	\N	227	{"body":"vacation timed-out: decision timed-out\\n\\n\\"decision\\" had no answer in time","event":"timed-out","key":"timed-out","step":"decision","subject":"vacation timed-out: decision timed-out","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625793477	null
34	vacation-release	0	\N	1798625793417	1798625793417	1798625793467	1	1	\N	0	0	0	\N	\N	30	11	"timed-out"	\N	\N	\N	\N	\N	\N	3	1798625793491	null
35	vacation-notice	0	\N	1798625793491	1798625793491	1798625793514	1	1	\N	0	0	0	\N	\N	\N	192	{"body":"vacation timed-out: reserve compensated","event":"compensated","key":"timed-out","step":"reserve","subject":"vacation timed-out: reserve compensated","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625793531	null
36	vacation-notice	0	\N	1798625793491	1798625793491	1798625793523	1	1	\N	0	0	0	\N	\N	\N	203	{"body":"vacation timed-out: timed-out\\n\\n\\"decision\\" had no answer in time","event":"timed-out","key":"timed-out","step":null,"subject":"vacation timed-out: timed-out","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625793541	null
38	vacation-notice	0	\N	1798625793758	1798625793758	1798625793785	1	1	\N	0	0	0	\N	\N	\N	171	{"body":"vacation cancelled: reserve done","event":"done","key":"cancelled","step":"reserve","subject":"vacation cancelled: reserve done","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625793807	null
39	vacation-notice	0	\N	1798625793758	1798625793758	1798625793798	1	1	\N	0	0	0	\N	\N	\N	183	{"body":"vacation cancelled: decision waiting","event":"waiting","key":"cancelled","step":"decision","subject":"vacation cancelled: decision waiting","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625793820	null
37	vacation	0	\N	1798625793686	2745353793745	1798625793702	1	0	\N	0	0	0	\N	\N	37	66	{"employee": "ada", "wait": "30 years", "on_timeout": "terminate"}	\N	\N	\N	\N	\N	\N	5	1798625793884	\N
40	vacation-release	0	\N	1798625793884	1798625793884	1798625793922	1	1	\N	0	0	0	\N	\N	37	11	"cancelled"	\N	\N	\N	\N	\N	\N	3	1798625793948	null
41	vacation-notice	0	\N	1798625793948	1798625793948	1798625793977	1	1	\N	0	0	0	\N	\N	\N	192	{"body":"vacation cancelled: reserve compensated","event":"compensated","key":"cancelled","step":"reserve","subject":"vacation cancelled: reserve compensated","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625794009	null
42	vacation-notice	0	\N	1798625793948	1798625793948	1798625793995	1	1	\N	0	0	0	\N	\N	\N	165	{"body":"vacation cancelled: cancelled","event":"cancelled","key":"cancelled","step":null,"subject":"vacation cancelled: cancelled","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625794016	null
44	vacation-notice	0	\N	1798625794194	1798625794194	1798625794214	1	1	\N	0	0	0	\N	\N	\N	165	{"body":"vacation waiting: reserve done","event":"done","key":"waiting","step":"reserve","subject":"vacation waiting: reserve done","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625794234	null
45	vacation-notice	0	\N	1798625794194	1798625794194	1798625794224	1	1	\N	0	0	0	\N	\N	\N	177	{"body":"vacation waiting: decision waiting","event":"waiting","key":"waiting","step":"decision","subject":"vacation waiting: decision waiting","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625794244	null
47	vacation-notice	0	\N	1798625794430	1798625794430	1798625794458	1	1	\N	0	0	0	\N	\N	\N	171	{"body":"vacation reminding: reserve done","event":"done","key":"reminding","step":"reserve","subject":"vacation reminding: reserve done","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625794475	null
48	vacation-notice	0	\N	1798625794430	1798625794430	1798625794467	1	1	\N	0	0	0	\N	\N	\N	183	{"body":"vacation reminding: decision waiting","event":"waiting","key":"reminding","step":"decision","subject":"vacation reminding: decision waiting","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625794485	null
50	vacation-notice	0	\N	1798625794822	1798625794822	1798625794837	1	1	\N	0	0	0	\N	\N	\N	180	{"body":"vacation compensating: reserve done","event":"done","key":"compensating","step":"reserve","subject":"vacation compensating: reserve done","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625794851	null
51	vacation-notice	0	\N	1798625794822	1798625794822	1798625794844	1	1	\N	0	0	0	\N	\N	\N	192	{"body":"vacation compensating: decision waiting","event":"waiting","key":"compensating","step":"decision","subject":"vacation compensating: decision waiting","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625794858	null
49	vacation	0	\N	1798625794769	2745353794807	1798625794780	1	0	\N	0	0	0	\N	\N	49	66	{"employee": "ada", "wait": "30 years", "on_timeout": "terminate"}	\N	\N	\N	\N	\N	\N	5	1798625794965	\N
57	echo	0	\N	1798625795858	1798625795858	1798625795868	1	1	\N	0	0	0	\N	\N	\N	6004	\N	\N	\N	\N	\N	\N	{"tenant":"acme"}	3	1798625795885	["\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9"]
59	do	0	\N	1798625796113	1798625796138	1798625796187	2	2	\N	0	0	0	\N	\N	\N	81	[{"log": "a line"}, {"up_to_attempt": [1, {"fail": "once"}]}, {"log": "another"}]	once	\N	\N	\N	\N	\N	3	1798625796202	null
60	echo	0	kept	1798625796268	1798625796268	1798625796278	1	1	\N	0	0	0	\N	\N	\N	2	11	\N	\N	\N	\N	946728000000	\N	3	1798625796297	11
62	patient	0	\N	1798625796546	2853551282272	1798625796549	1	1	\N	0	0	0	\N	\N	\N	17	{"fail": "never"}	never	\N	\N	\N	\N	\N	5	1798625796677	\N
63	do	0	\N	1798625796765	1798625796907	1798625796923	3	1	\N	0	0	0	\N	\N	\N	45	{"if_exists": ["broken", {"fail": "broken"}]}	broken	\N	\N	\N	\N	\N	3	1798625796934	null
69	tenants	0	\N	1798625797673	1798625797673	1798625797689	1	1	\N	0	0	0	\N	\N	\N	4	null	\N	\N	small	\N	\N	\N	3	1798625797710	null
72	echo	0	\N	1798625798162	1798625798162	1798625798183	1	1	\N	0	0	0	\N	\N	\N	2	12	\N	\N	\N	open	\N	\N	3	1798625798196	12
73	echo	0	\N	1798625798290	1798625798290	1798625798303	1	1	\N	0	0	0	\N	\N	\N	2	12	\N	\N	\N	closed	\N	\N	3	1798625798325	12
74	echo	0	\N	1798625798449	1798625798449	1798625798456	1	1	\N	0	0	0	\N	\N	\N	2	12	\N	\N	\N	ended	\N	\N	3	1798625798463	12
75	do	0	\N	1798625798556	1798625798556	1798625798565	1	1	\N	0	0	0	\N	\N	\N	19	{"permanent": "no"}	no	\N	\N	closed	\N	\N	4	1798625798575	\N
85	vacation-notice	0	\N	1798625800581	1798625800581	1798625800606	1	1	\N	0	0	0	\N	\N	\N	165	{"body":"vacation overdue: reserve done","event":"done","key":"overdue","step":"reserve","subject":"vacation overdue: reserve done","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625800611	null
86	vacation-notice	0	\N	1798625800581	1798625800581	1798625800615	1	1	\N	0	0	0	\N	\N	\N	177	{"body":"vacation overdue: decision waiting","event":"waiting","key":"overdue","step":"decision","subject":"vacation overdue: decision waiting","to":"ada","workflow":"vacation"}	\N	\N	\N	\N	\N	\N	3	1798625800619	null
\.

COPY workrole.history (workflow, number, live, at, event, step, kind, until, deadline, job, undo, data, error) FROM stdin;
23	1	0	1798625792551	created	\N	\N	\N	\N	\N	\N	\N	\N
23	2	1	1798625792575	started	reserve	step	\N	\N	\N	\N	\N	\N
23	3	1	1798625792587	done	reserve	\N	\N	\N	\N	{"queue":"vacation-release","payload":"done","priority":0,"delay":0,"at":null,"key":null}	null	\N
23	4	1	1798625792587	waiting	decision	signal	2745353792580	\N	\N	\N	\N	\N
23	5	0	1798625792780	signalled	decision	\N	\N	\N	\N	\N	{"approved": true}	\N
23	6	1	1798625792823	done	decision	\N	\N	\N	\N	\N	{"approved": true}	\N
23	7	1	1798625792823	started	book	step	\N	\N	\N	\N	\N	\N
23	8	1	1798625792882	done	book	\N	\N	\N	\N	\N	null	\N
23	9	0	1798625792882	done	\N	\N	\N	\N	\N	\N	\N	\N
29	1	0	1798625793079	created	\N	\N	\N	\N	\N	\N	\N	\N
29	2	0	1798625793127	failed	\N	\N	\N	\N	\N	\N	\N	the wait "soon" is not a duration; write it like "90s" or "3 days"
30	1	0	1798625793272	created	\N	\N	\N	\N	\N	\N	\N	\N
30	4	1	1798625793352	waiting	decision	signal	1798625793344	\N	\N	\N	\N	\N
30	5	1	1798625793417	timed-out	decision	\N	\N	\N	\N	\N	\N	"decision" had no answer in time
30	6	0	1798625793417	compensating	reserve	\N	\N	\N	34	\N	\N	\N
30	7	0	1798625793491	compensated	reserve	\N	\N	\N	34	\N	\N	\N
30	2	0	1798625793317	started	reserve	step	\N	\N	\N	\N	\N	\N
30	3	0	1798625793352	done	reserve	\N	\N	\N	\N	{"queue":"vacation-release","payload":"timed-out","priority":0,"delay":0,"at":null,"key":null}	null	\N
30	8	0	1798625793491	timed-out	\N	\N	\N	\N	\N	\N	\N	"decision" had no answer in time
37	1	0	1798625793686	created	\N	\N	\N	\N	\N	\N	\N	\N
37	4	1	1798625793758	waiting	decision	signal	2745353793745	\N	\N	\N	\N	\N
37	5	0	1798625793884	compensating	reserve	\N	\N	\N	40	\N	\N	\N
37	6	0	1798625793948	compensated	reserve	\N	\N	\N	40	\N	\N	\N
37	2	0	1798625793733	started	reserve	step	\N	\N	\N	\N	\N	\N
37	3	0	1798625793758	done	reserve	\N	\N	\N	\N	{"queue":"vacation-release","payload":"cancelled","priority":0,"delay":0,"at":null,"key":null}	null	\N
37	7	0	1798625793948	cancelled	\N	\N	\N	\N	\N	\N	\N	\N
43	1	0	1798625794124	created	\N	\N	\N	\N	\N	\N	\N	\N
43	2	1	1798625794159	started	reserve	step	\N	\N	\N	\N	\N	\N
43	3	1	1798625794194	done	reserve	\N	\N	\N	\N	{"queue":"vacation-release","payload":"waiting","priority":0,"delay":0,"at":null,"key":null}	null	\N
43	4	1	1798625794194	waiting	decision	signal	2745353794182	\N	\N	\N	\N	\N
46	1	0	1798625794359	created	\N	\N	\N	\N	\N	\N	\N	\N
46	2	1	1798625794389	started	reserve	step	\N	\N	\N	\N	\N	\N
46	3	1	1798625794430	done	reserve	\N	\N	\N	\N	{"queue":"vacation-release","payload":"reminding","priority":0,"delay":0,"at":null,"key":null}	null	\N
46	4	1	1798625794430	waiting	decision	signal	2745353794418	\N	\N	\N	\N	\N
49	1	0	1798625794769	created	\N	\N	\N	\N	\N	\N	\N	\N
49	2	1	1798625794801	started	reserve	step	\N	\N	\N	\N	\N	\N
49	3	1	1798625794822	done	reserve	\N	\N	\N	\N	{"queue":"vacation-release","payload":"compensating","priority":0,"delay":0,"at":null,"key":null}	null	\N
49	4	1	1798625794822	waiting	decision	signal	2745353794807	\N	\N	\N	\N	\N
49	5	0	1798625794965	compensating	reserve	\N	\N	\N	52	\N	\N	\N
53	1	0	1798625795166	created	\N	\N	\N	\N	\N	\N	\N	\N
53	2	1	1798625795201	started	stamp	step	\N	\N	\N	\N	\N	\N
53	3	1	1798625795230	done	stamp	\N	\N	\N	\N	\N	3135528155892979534	\N
53	4	1	1798625795230	waiting	go	signal	\N	\N	\N	\N	\N	\N
53	5	0	1798625795381	signalled	go	\N	\N	\N	\N	\N	null	\N
53	6	1	1798625795421	done	go	\N	\N	\N	\N	\N	null	\N
53	7	1	1798625795421	waiting	ask	call to receipt	\N	\N	54	\N	\N	\N
55	1	0	1798625795672	created	\N	\N	\N	\N	\N	\N	\N	\N
55	2	1	1798625795698	started	reserve	step	\N	\N	\N	\N	\N	\N
55	3	1	1798625795727	done	reserve	\N	\N	\N	\N	\N	56	\N
55	4	1	1798625795727	waiting	paid	signal	\N	\N	\N	\N	\N	\N
65	1	0	1798625797021	created	\N	\N	\N	\N	\N	\N	\N	\N
65	2	1	1798625797057	waiting	errand	child errand	\N	\N	\N	\N	\N	\N
66	1	0	1798625797057	created	\N	\N	\N	\N	\N	\N	\N	\N
66	2	1	1798625797115	started	stamp	step	\N	\N	\N	\N	\N	\N
66	3	1	1798625797126	done	stamp	\N	\N	\N	\N	\N	13458488231751843254	\N
66	4	1	1798625797126	waiting	go	signal	\N	\N	\N	\N	\N	\N
55	5	0	1798625799081	signalled	paid	\N	\N	\N	\N	\N	null	\N
55	6	0	1798625799308	parked	\N	\N	\N	\N	\N	\N	\N	this code cannot replay the instance: "reserve" was saved as "step", but the code now makes it "sleep"; put back code that can, and it goes on
78	1	0	1798625799502	created	\N	\N	\N	\N	\N	\N	\N	\N
78	2	1	1798625799548	started	reserve	step	\N	\N	\N	\N	\N	\N
84	1	0	1798625800517	created	\N	\N	\N	\N	\N	\N	\N	\N
84	2	1	1798625800566	started	reserve	step	\N	\N	\N	\N	\N	\N
84	3	1	1798625800581	done	reserve	\N	\N	\N	\N	{"queue":"vacation-release","payload":"overdue","priority":0,"delay":0,"at":null,"key":null}	null	\N
84	4	1	1798625800581	waiting	decision	signal	1798625804565	\N	\N	\N	\N	\N
90	1	0	1798625801300	created	\N	\N	\N	\N	\N	\N	\N	\N
90	2	0	1798625801538	signalled	paid	\N	\N	\N	\N	\N	null	\N
\.

COPY workrole.hosts (id, name, live, state, lease, started_at, beat_at, report) FROM stdin;
4997762405819034	released	1	running	2000	1798625799176	1798625800593	{"version":"0.1.1","machine":"vm","pid":8984,"concurrency":8,"work_concurrency":{"held":1,"vacation-notice":1},"works":["blocking-caller","fibonacci","frozen-vacation","impatient","order","release","tour","vacation","vacation-notice","vacation-release","debounced","entry","errand","family","last","limited","member","metered","paired","receipt","undo","do","echo","set-up","held","in-order","often","patient","rationed","seldom","tenants"],"running":{"do":2,"frozen-vacation":1,"tenants":1},"errors":{},"schedules":{"often":"200ms","seldom":"30 years"},"limits":{"in-order":"ordered = true","limited":"global_concurrency = 2","metered":"rate = 5/250ms","paired":"group_concurrency = 2","rationed":"rate = 1/10957days 12h","tenants":"group_concurrency = 1, keep_done = 36159days 18h"},"refused":[],"warnings":[],"reloaded":{"request":0,"error":null,"needs_restart":[],"warnings":[]}}
7656467468600879	\N	1	starting	4000	1798625800765	1798625800765	\N
\.

COPY workrole.inbox (workflow, number, at, name, is_answer, data, error) FROM stdin;
55	1	1798625799081	paid	0	null	\N
90	1	1798625801538	paid	0	null	\N
\.

COPY workrole.keys (key, queue, is_next, job, free_at, run_at) FROM stdin;
schedule	often	0	3	\N	\N
taken	echo	0	12	\N	\N
third	held	0	14	\N	\N
first	held	0	15	\N	\N
second	held	0	16	\N	\N
kept	echo	0	60	2745353796297	1798625796297
running	do	0	79	\N	\N
relay	tenants	0	81	\N	\N
relay	tenants	1	82	\N	1798625800192
\.

COPY workrole.limits (grp, work, paused, concurrency, rate) FROM stdin;
	tenants	0	2	\N
small	tenants	0	\N	1/30 years
stopped	tenants	1	\N	\N
\.

COPY workrole.logs (job, token, attempt, at, cut, text) FROM stdin;
24	1	1	1798625792604	0	2026-12-30T10:16:32.601Z INFO  notice to="ada" subject="vacation done: reserve done"\n
25	1	1	1798625792632	0	2026-12-30T10:16:32.621Z INFO  notice to="ada" subject="vacation done: decision waiting"\n
26	1	1	1798625792870	0	2026-12-30T10:16:32.849Z INFO  notice to="ada" subject="vacation done: decision done"\n
27	1	1	1798625792942	0	2026-12-30T10:16:32.932Z INFO  notice to="ada" subject="vacation done: book done"\n
28	1	1	1798625792947	0	2026-12-30T10:16:32.939Z INFO  notice to="ada" subject="vacation done: done"\n
31	1	1	1798625793404	0	2026-12-30T10:16:33.382Z INFO  notice to="ada" subject="vacation timed-out: reserve done"\n
32	1	1	1798625793417	0	2026-12-30T10:16:33.399Z INFO  notice to="ada" subject="vacation timed-out: decision waiting"\n
33	1	1	1798625793477	0	2026-12-30T10:16:33.463Z INFO  notice to="ada" subject="vacation timed-out: decision timed-out"\n
35	1	1	1798625793531	0	2026-12-30T10:16:33.517Z INFO  notice to="ada" subject="vacation timed-out: reserve compensated"\n
36	1	1	1798625793541	0	2026-12-30T10:16:33.527Z INFO  notice to="ada" subject="vacation timed-out: timed-out"\n
38	1	1	1798625793807	0	2026-12-30T10:16:33.789Z INFO  notice to="ada" subject="vacation cancelled: reserve done"\n
39	1	1	1798625793820	0	2026-12-30T10:16:33.801Z INFO  notice to="ada" subject="vacation cancelled: decision waiting"\n
41	1	1	1798625794009	0	2026-12-30T10:16:33.985Z INFO  notice to="ada" subject="vacation cancelled: reserve compensated"\n
42	1	1	1798625794016	0	2026-12-30T10:16:33.996Z INFO  notice to="ada" subject="vacation cancelled: cancelled"\n
44	1	1	1798625794234	0	2026-12-30T10:16:34.217Z INFO  notice to="ada" subject="vacation waiting: reserve done"\n
45	1	1	1798625794244	0	2026-12-30T10:16:34.228Z INFO  notice to="ada" subject="vacation waiting: decision waiting"\n
47	1	1	1798625794475	0	2026-12-30T10:16:34.462Z INFO  notice to="ada" subject="vacation reminding: reserve done"\n
48	1	1	1798625794485	0	2026-12-30T10:16:34.470Z INFO  notice to="ada" subject="vacation reminding: decision waiting"\n
50	1	1	1798625794851	0	2026-12-30T10:16:34.839Z INFO  notice to="ada" subject="vacation compensating: reserve done"\n
51	1	1	1798625794858	0	2026-12-30T10:16:34.847Z INFO  notice to="ada" subject="vacation compensating: decision waiting"\n
59	1	1	1798625796137	0	2026-12-30T10:16:36.123Z INFO  a line answer=42\n
59	2	2	1798625796202	0	2026-12-30T10:16:36.189Z INFO  a line answer=42\n2026-12-30T10:16:36.189Z INFO  another answer=42\n
85	1	1	1798625800611	0	2026-12-30T10:16:40.607Z INFO  notice to="ada" subject="vacation overdue: reserve done"\n
86	1	1	1798625800619	0	2026-12-30T10:16:40.616Z INFO  notice to="ada" subject="vacation overdue: decision waiting"\n
\.

COPY workrole.onces (work, version, at) FROM stdin;
set-up	v1	1798625788087
\.

COPY workrole.pauses (work) FROM stdin;
held
often
receipt
vacation-release

\.

COPY workrole.payloads (job, payload) FROM stdin;
57	["\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9\\u00e9"]
58	["\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc\\u00fc"]
\.

COPY workrole.permits (id, work, owner, starts, free_at, spent_at) FROM stdin;
5652126194979274	rationed	\N	1	2745353791738	1798625791738
2923051520359589	tenants small	\N	1	2745353797689	1798625797689
\.

COPY workrole.properties (name, value) FROM stdin;
clock_offset	0
last_format_1_job	0
format	2
tidied_at	1798625788134
\.

COPY workrole.receipts (id, expires_at, jobs) FROM stdin;
\.

COPY workrole.reloads (host, at, request) FROM stdin;
\.

COPY workrole.replies (job, caller, expires_at, result, error) FROM stdin;
19	0	4954385852086	3	\N
20	0	4954385852260	\N	no answer
\.

COPY workrole.retentions (work, host, done, dead, workflows) FROM stdin;
tenants	4997762405819034	3124202400000	\N	\N
\.

COPY workrole.running (id, queue, priority, key, created_at, run_at, started_at, token, attempts, max_attempts, interruptions, strikes, own_process, caller, expires_at, workflow, size, payload, error, progress, grp, batch, keep_key, meta, owner, stop, accused) FROM stdin;
78	frozen-vacation	0	\N	1798625799502	1798625799502	1798625799530	1	0	\N	0	0	0	\N	\N	78	71	[4, {"employee": "ada", "wait": "30 years", "on_timeout": "terminate"}]	\N	\N	\N	\N	\N	\N	4997762405819034	0	0
79	do	0	running	1798625799687	1798625799687	1798625799707	1	0	\N	0	0	0	\N	\N	\N	45	[{"if_exists": ["old", "hang"]}, {"echo": 5}]	\N	\N	\N	\N	\N	\N	4997762405819034	0	0
81	tenants	0	relay	1798625799922	1798625799922	1798625799945	1	0	\N	0	0	0	\N	\N	\N	87	[{"progress": [0.25, "begun"]}, {"if_exists": ["old", "hang"]}, {"increment": "relay"}]	\N	{"fraction":0.25,"message":"begun"}	busy	closed	\N	\N	4997762405819034	0	0
83	remote	0	\N	1798625800365	1798625800365	1798625800765	1	0	\N	0	0	0	\N	\N	\N	1	6	\N	\N	\N	\N	\N	\N	7656467468600879	0	1
80	do	0	\N	1798625799807	1798625799807	1798625799809	1	0	\N	0	0	0	\N	\N	\N	32	[{"mark": "cancelling"}, "hang"]	\N	\N	\N	\N	\N	\N	4997762405819034	1	0
\.

COPY workrole.samples (step, at, figures) FROM stdin;
2000	1798625786000	{"done":0,"failed":0,"polled_done":0,"polled_failed":0,"claimed":0,"waited_ms":0,"ready":1,"peak_ready":1,"oldest_ready_ms":0,"peak_oldest_ready_ms":0}
2000	1798625788000	{"done":0,"failed":0,"polled_done":0,"polled_failed":0,"claimed":0,"waited_ms":0,"ready":1,"peak_ready":1,"oldest_ready_ms":0,"peak_oldest_ready_ms":0}
600000	1798624800000	{"done":0,"failed":0,"polled_done":0,"polled_failed":0,"claimed":0,"waited_ms":0,"ready":1,"peak_ready":1,"oldest_ready_ms":0,"peak_oldest_ready_ms":0}
3600000	1798621200000	{"done":0,"failed":0,"polled_done":0,"polled_failed":0,"claimed":0,"waited_ms":0,"ready":1,"peak_ready":1,"oldest_ready_ms":0,"peak_oldest_ready_ms":0}
2000	1798625790000	{"done":4,"failed":6,"polled_done":0,"polled_failed":0,"claimed":10,"waited_ms":351,"ready":4,"peak_ready":4,"oldest_ready_ms":2827,"peak_oldest_ready_ms":2827}
2000	1798625798000	{"done":37,"failed":14,"polled_done":0,"polled_failed":0,"claimed":65,"waited_ms":1750,"ready":19,"peak_ready":19,"oldest_ready_ms":10934,"peak_oldest_ready_ms":10934}
2000	1798625792000	{"done":15,"failed":8,"polled_done":0,"polled_failed":0,"claimed":27,"waited_ms":832,"ready":10,"peak_ready":10,"oldest_ready_ms":5169,"peak_oldest_ready_ms":5169}
2000	1798625800000	{"done":37,"failed":14,"polled_done":0,"polled_failed":0,"claimed":70,"waited_ms":1849,"ready":20,"peak_ready":20,"oldest_ready_ms":12283,"peak_oldest_ready_ms":12283}
600000	1798625400000	{"done":37,"failed":14,"polled_done":0,"polled_failed":0,"claimed":70,"waited_ms":1849,"ready":20,"peak_ready":20,"oldest_ready_ms":12283,"peak_oldest_ready_ms":12283}
3600000	1798624800000	{"done":37,"failed":14,"polled_done":0,"polled_failed":0,"claimed":70,"waited_ms":1849,"ready":20,"peak_ready":20,"oldest_ready_ms":12283,"peak_oldest_ready_ms":12283}
2000	1798625794000	{"done":29,"failed":8,"polled_done":0,"polled_failed":0,"claimed":45,"waited_ms":1289,"ready":11,"peak_ready":11,"oldest_ready_ms":7067,"peak_oldest_ready_ms":7067}
2000	1798625796000	{"done":33,"failed":13,"polled_done":0,"polled_failed":0,"claimed":59,"waited_ms":1515,"ready":15,"peak_ready":15,"oldest_ready_ms":9073,"peak_oldest_ready_ms":9073}
\.

COPY workrole.schedules (work, schedule, next_at, last_at, skipped) FROM stdin;
seldom	30 years	2745353788106	\N	0
often	200ms	1798625800906	1798625788312	62
\.

COPY workrole.sign_outs (id, expires_at) FROM stdin;
\.

COPY workrole.state (key, version, value) FROM stdin;
tally	5885448638049855	\\x32
calendar/done	7983822532433016	\\x22626f6f6b656422
calendar/timed-out	3248804527438003	\\x226672656522
calendar/cancelled	5517271295585235	\\x226672656522
calendar/waiting	8180482872506428	\\x22726573657276656422
calendar/reminding	1950684937107660	\\x22726573657276656422
calendar/compensating	813572856800954	\\x22726573657276656422
calendar/running	759768299240626	\\x22726573657276656422
calendar/overdue	3422065752042029	\\x22726573657276656422
\.

COPY workrole.turns (id, queue, grp, priority, due_at) FROM stdin;
7	tenants	small	0	1798626397799
11	in-order	line	1	\N
12	in-order	line	2	\N
13	in-order	line	3	\N
14	tenants	busy	0	\N
\.

COPY workrole.unused (name, since) FROM stdin;
\.

COPY workrole.user_schedules (name, spec, timezone, queue, is_workflow, grp, next_at, timed_at, last_at, skipped, payload) FROM stdin;
report	30 years	\N	reports	0	acme	2745353798833	1798625798833	\N	0	13
chore	30 years	\N	errand	1	\N	2745353798893	1798625798893	\N	0	14
\.

COPY workrole.waiting (id, queue, priority, key, created_at, run_at, started_at, token, attempts, max_attempts, interruptions, strikes, own_process, caller, expires_at, workflow, size, payload, error, progress, grp, batch, keep_key, meta, state, timed_at) FROM stdin;
3	often	0	schedule	1798625788312	1798625788312	\N	0	0	\N	0	0	0	\N	\N	\N	4	null	\N	\N	\N	\N	\N	\N	1	\N
5	unserved	0	\N	1798625789935	1798625789935	\N	0	0	\N	0	0	0	\N	\N	\N	11	"follow-up"	\N	\N	\N	\N	\N	\N	1	\N
8	aftermath	0	\N	1798625790302	1798625790302	\N	0	0	\N	0	0	0	\N	\N	\N	125	{"id":7,"queue":"do","payload":[{"if_exists": ["old", {"fail": "out of paper"}]}, {"echo": "mended"}],"error":"out of paper"}	\N	\N	\N	\N	\N	\N	1	\N
10	aftermath	0	\N	1798625790562	1798625790562	\N	0	0	\N	0	0	0	\N	\N	\N	115	{"id":9,"queue":"do","payload":{"if_exists": ["old", "abort"]},"error":"its process crashed (signal: 6 (SIGABRT))"}	\N	\N	\N	\N	\N	\N	1	\N
12	echo	0	taken	1798625790937	2745353790937	\N	0	0	\N	0	0	0	\N	\N	\N	1	2	\N	\N	\N	\N	\N	\N	0	1798625790937
13	patient	0	\N	1798625791065	2934699391098	1798625791083	1	1	\N	0	0	0	\N	\N	\N	43	{"up_to_attempt": [1, {"fail": "not yet"}]}	not yet	\N	\N	\N	\N	\N	0	1798625791098
14	held	-1	third	1798625791213	1798625791213	\N	0	0	\N	0	0	0	\N	\N	\N	17	{"mark": "third"}	\N	\N	\N	\N	\N	\N	1	\N
15	held	5	first	1798625791386	1798625791386	\N	0	0	\N	0	0	0	\N	\N	\N	17	{"mark": "first"}	\N	\N	\N	\N	\N	\N	1	\N
16	held	0	second	1798625791526	1798625791526	\N	0	0	\N	0	0	0	\N	\N	\N	18	{"mark": "second"}	\N	\N	\N	\N	\N	\N	1	\N
18	rationed	0	\N	1798625791904	1798625791904	\N	0	0	\N	0	0	0	\N	\N	\N	4	null	\N	\N	\N	\N	\N	\N	1	\N
21	aftermath	0	\N	1798625792297	1798625792297	\N	0	0	\N	0	0	0	\N	\N	\N	74	{"id":20,"queue":"do","payload":{"fail": "no answer"},"error":"no answer"}	\N	\N	\N	\N	\N	\N	1	\N
22	held	0	\N	1798625792439	1798625792439	\N	0	0	1	0	0	0	0	4954385792439	\N	11	{"echo": 4}	\N	\N	\N	\N	\N	\N	1	\N
52	vacation-release	0	\N	1798625794965	1798625794965	\N	0	0	\N	0	0	0	\N	\N	49	14	"compensating"	\N	\N	\N	\N	\N	\N	1	\N
43	vacation	0	\N	1798625794124	2745353794182	1798625794135	1	0	\N	0	0	0	\N	\N	43	66	{"employee": "ada", "wait": "30 years", "on_timeout": "terminate"}	\N	\N	\N	\N	\N	\N	0	1798625794194
46	vacation	0	\N	1798625794359	2745353794418	1798625794372	1	0	\N	0	0	0	\N	\N	46	63	{"employee": "ada", "wait": "30 years", "on_timeout": "remind"}	\N	\N	\N	\N	\N	\N	0	1798625794430
54	receipt	0	\N	1798625795421	1798625795421	\N	0	0	\N	0	0	0	\N	\N	53	23	[7,3135528155892979534]	\N	\N	\N	\N	\N	\N	1	\N
53	errand	0	\N	1798625795166	9223372036854775807	1798625795405	2	0	\N	0	0	0	\N	\N	53	1	7	\N	\N	\N	\N	\N	\N	0	1798625795421
56	ran	0	\N	1798625795703	1798625795703	\N	0	0	\N	0	0	0	\N	\N	\N	9	"reserve"	\N	\N	\N	\N	\N	\N	1	\N
58	echo	0	\N	1798625795997	2745353795997	\N	0	0	\N	0	0	0	\N	4638809795997	\N	6004	\N	\N	\N	\N	\N	\N	\N	0	1798625795997
61	do	0	\N	1798625796400	2698625796425	1798625796407	1	0	\N	0	0	0	\N	\N	\N	47	{"if_exists": ["old", {"later": 900000000000}]}	\N	\N	\N	\N	\N	\N	0	1798625796425
64	aftermath	0	\N	1798625796805	1798625796805	\N	0	0	\N	0	0	0	\N	\N	\N	95	{"id":63,"queue":"do","payload":{"if_exists": ["broken", {"fail": "broken"}]},"error":"broken"}	\N	\N	\N	\N	\N	\N	1	\N
65	family	0	\N	1798625797021	9223372036854775807	1798625797040	1	0	\N	0	0	0	\N	\N	65	1	8	\N	\N	\N	\N	\N	\N	0	1798625797057
66	errand	0	\N	1798625797057	9223372036854775807	1798625797097	1	0	\N	0	0	0	\N	\N	66	1	8	\N	\N	\N	\N	\N	\N	0	1798625797126
67	in-order	0	\N	1798625797209	2826501911537	1798625797226	1	1	\N	0	0	0	\N	\N	\N	43	{"up_to_attempt": [1, {"fail": "not yet"}]}	not yet	\N	stuck	\N	\N	\N	0	1798625797252
68	in-order	0	\N	1798625797374	1798625797374	\N	0	0	\N	0	0	0	\N	\N	\N	4	null	\N	\N	stuck	\N	\N	\N	1	\N
70	tenants	0	\N	1798625797790	1798625797790	\N	0	0	\N	0	0	0	\N	\N	\N	4	null	\N	\N	small	\N	\N	\N	1	\N
71	tenants	0	\N	1798625798015	1798625798015	\N	0	0	\N	0	0	0	\N	\N	\N	4	null	\N	\N	stopped	\N	\N	\N	1	\N
76	aftermath	0	\N	1798625798575	1798625798575	\N	0	0	\N	0	0	0	\N	\N	\N	65	{"id":75,"queue":"do","payload":{"permanent": "no"},"error":"no"}	\N	\N	\N	\N	\N	\N	1	\N
77	summary	0	\N	1798625798689	1798625798689	\N	0	0	\N	0	0	0	\N	\N	\N	64	{"batch":"ended","done":1,"dead":0,"cancelled":0,"data":"ended"}	\N	\N	\N	\N	\N	\N	1	\N
55	order	0	\N	1798625795672	9223372036854775807	1798625799250	2	0	\N	0	0	0	\N	\N	55	4	null	\N	\N	\N	\N	\N	\N	0	1798625799308
82	tenants	0	relay	1798625800192	9223372036854775807	\N	0	0	\N	0	0	0	\N	\N	\N	22	{"increment": "relay"}	\N	\N	\N	\N	\N	\N	0	\N
87	echo	0	\N	1798625800850	1798625802850	\N	0	0	\N	0	0	0	\N	\N	\N	1	8	\N	\N	\N	\N	\N	\N	0	1798625800850
84	vacation	0	\N	1798625800517	1798625804565	1798625800543	1	0	\N	0	0	0	\N	\N	84	60	{"employee": "ada", "wait": "4s", "on_timeout": "terminate"}	\N	\N	\N	\N	\N	\N	0	1798625800581
88	echo	0	\N	1798625801019	1798625801019	\N	0	0	1	0	0	0	0	1798625803019	\N	1	9	\N	\N	\N	\N	\N	\N	1	\N
89	echo	0	\N	1798625801139	1798625801139	\N	0	0	\N	0	0	0	\N	\N	\N	2	10	\N	\N	\N	\N	\N	\N	1	\N
90	order	0	\N	1798625801300	1798625801300	\N	0	0	\N	0	0	0	\N	\N	90	4	null	\N	\N	\N	\N	\N	\N	1	\N
91	in-order	1	\N	1798625802847	1798625802847	\N	0	0	\N	0	0	0	\N	\N	\N	21	{"increment": "line"}	\N	\N	line	\N	\N	\N	1	\N
92	in-order	2	\N	1798625802999	1798625802999	\N	0	0	\N	0	0	0	\N	\N	\N	21	{"increment": "line"}	\N	\N	line	\N	\N	\N	1	\N
93	in-order	3	\N	1798625803165	1798625803165	\N	0	0	\N	0	0	0	\N	\N	\N	21	{"increment": "line"}	\N	\N	line	\N	\N	\N	1	\N
94	tenants	0	\N	1798625803339	1798625803339	\N	0	0	\N	0	0	0	\N	\N	\N	4	null	\N	\N	busy	\N	\N	\N	1	\N
95	tenants	0	\N	1798625803582	1798625803582	\N	0	0	\N	0	0	0	\N	\N	\N	4	null	\N	\N	\N	\N	\N	\N	1	\N
96	echo	0	\N	1798625803798	1798625803798	\N	0	0	\N	0	0	0	\N	1798625805798	\N	2	15	\N	\N	\N	\N	\N	\N	1	\N
97	echo	0	\N	1798625804006	1798625804006	\N	0	0	\N	0	0	0	\N	\N	\N	2	16	\N	\N	\N	closed	\N	\N	1	\N
\.

COPY workrole.workflows (id, name, key, state, ending, job, undoing, entries, received, created_at, moved_at, finished_at, watchers, open, input, result, error, parent, parent_step, depth, awaited, detached) FROM stdin;
43	vacation	waiting	waiting	\N	43	\N	4	0	1798625794124	1798625794194	\N	[{"queue":"vacation-notice","to":"ada","skip":0}]	[{"step":"decision","kind":"signal","since":1798625794182,"until":2745353794182,"on_timeout":"terminate"}]	{"employee": "ada", "wait": "30 years", "on_timeout": "terminate"}	\N	\N	\N	\N	0	0	0
30	vacation	timed-out	timed-out	timed-out	30	\N	8	0	1798625793272	1798625793491	1798625793491	[{"queue":"vacation-notice","to":"ada","skip":0}]	\N	{"employee": "ada", "wait": "1ms", "on_timeout": "terminate"}	\N	"decision" had no answer in time	\N	\N	0	0	0
66	errand	kin	waiting	\N	66	\N	4	0	1798625797057	1798625797126	\N	[]	[{"step":"go","kind":"signal","since":1798625797117,"until":null}]	8	\N	\N	65	errand	1	1	0
23	vacation	done	done	done	23	\N	9	1	1798625792551	1798625792882	1798625792882	[{"queue":"vacation-notice","to":"ada","skip":0}]	\N	{"employee": "ada", "wait": "30 years", "on_timeout": "terminate"}	{"approved":true,"answered":true}	\N	\N	\N	0	0	0
46	vacation	reminding	waiting	\N	46	\N	4	0	1798625794359	1798625794430	\N	[{"queue":"vacation-notice","to":"ada","skip":0}]	[{"step":"decision","kind":"signal","since":1798625794418,"until":2745353794418,"on_timeout":"remind"}]	{"employee": "ada", "wait": "30 years", "on_timeout": "remind"}	\N	\N	\N	\N	0	0	0
29	vacation	failed	failed	failed	29	\N	2	0	1798625793079	1798625793127	1798625793127	[]	\N	{"employee": "ada", "wait": "soon", "on_timeout": "terminate"}	\N	the wait "soon" is not a duration; write it like "90s" or "3 days"	\N	\N	0	0	0
37	vacation	cancelled	cancelled	cancelled	37	\N	7	0	1798625793686	1798625793948	1798625793948	[{"queue":"vacation-notice","to":"ada","skip":0}]	\N	{"employee": "ada", "wait": "30 years", "on_timeout": "terminate"}	\N	\N	\N	\N	0	0	0
90	order	unstarted	running	\N	90	\N	2	1	1798625801300	1798625801300	\N	[]	\N	null	\N	\N	\N	\N	0	0	0
55	order	parked	parked	\N	55	\N	6	1	1798625795672	1798625795727	\N	[]	[{"step":"paid","kind":"signal","since":1798625795727,"until":null}]	null	\N	this code cannot replay the instance: "reserve" was saved as "step", but the code now makes it "sleep"; put back code that can, and it goes on	\N	\N	0	0	0
53	errand	calling	waiting	\N	53	\N	7	1	1798625795166	1798625795421	\N	[]	[{"step":"ask","kind":"call to receipt","since":1798625795414,"until":null}]	7	\N	\N	\N	\N	0	0	0
49	vacation	compensating	compensating	cancelled	49	52	5	0	1798625794769	1798625794965	\N	[{"queue":"vacation-notice","to":"ada","skip":0}]	\N	{"employee": "ada", "wait": "30 years", "on_timeout": "terminate"}	\N	\N	\N	\N	0	0	0
78	frozen-vacation	running	running	\N	78	\N	2	0	1798625799502	1798625799548	\N	[{"queue":"vacation-notice","to":"ada","skip":0}]	[{"step":"reserve","kind":"step","since":1798625799542,"until":null}]	[4, {"employee": "ada", "wait": "30 years", "on_timeout": "terminate"}]	\N	\N	\N	\N	0	0	0
65	family	kin	waiting	\N	65	\N	2	0	1798625797021	1798625797057	\N	[]	[{"step":"errand","kind":"child errand","since":1798625797049,"until":null}]	8	\N	\N	\N	\N	0	0	0
84	vacation	overdue	waiting	\N	84	\N	4	0	1798625800517	1798625800581	\N	[{"queue":"vacation-notice","to":"ada","skip":0}]	[{"step":"decision","kind":"signal","since":1798625800565,"until":1798625804565,"on_timeout":"terminate"}]	{"employee": "ada", "wait": "4s", "on_timeout": "terminate"}	\N	\N	\N	\N	0	0	0
\.

COPY workrole.works (name, info) FROM stdin;
blocking-caller	{"name":"blocking-caller","kind":"queue","priority":10,"origin":"/proc/self/cwd/plugins/libflows.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
debounced	{"name":"debounced","kind":"queue","priority":2,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
do	{"name":"do","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libmisbehave.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":2,"backoff_ms":1,"poll_ms":1000,"compensate":"aftermath","schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
echo	{"name":"echo","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libmisbehave.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
entry	{"name":"entry","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":3,"backoff_ms":10,"poll_ms":1000,"compensate":"undo","schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
errand	{"name":"errand","kind":"workflow","priority":3,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
family	{"name":"family","kind":"workflow","priority":3,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
fibonacci	{"name":"fibonacci","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libflows.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
frozen-vacation	{"name":"frozen-vacation","kind":"workflow","priority":0,"origin":"/proc/self/cwd/plugins/libflows.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
held	{"name":"held","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libmisbehave.so","uses":"script","concurrency":1,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
impatient	{"name":"impatient","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libflows.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":1,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
in-order	{"name":"in-order","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libmisbehave.so","uses":"script","concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":946728000000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":true,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
last	{"name":"last","kind":"queue","priority":1,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
limited	{"name":"limited","kind":"queue","priority":2,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":2,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
member	{"name":"member","kind":"queue","priority":1,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
metered	{"name":"metered","kind":"queue","priority":2,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":"5/250ms","timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
often	{"name":"often","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libmisbehave.so","uses":"script","concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":"200ms","once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
order	{"name":"order","kind":"workflow","priority":0,"origin":"/proc/self/cwd/plugins/libflows.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
paired	{"name":"paired","kind":"queue","priority":2,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":2,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
patient	{"name":"patient","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libmisbehave.so","uses":"script","concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":946728000000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
rationed	{"name":"rationed","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libmisbehave.so","uses":"script","concurrency":null,"global_concurrency":null,"rate":"1/30 years","timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
receipt	{"name":"receipt","kind":"queue","priority":1,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
release	{"name":"release","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libflows.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
seldom	{"name":"seldom","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libmisbehave.so","uses":"script","concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":"30 years","once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
set-up	{"name":"set-up","kind":"one-time","priority":0,"origin":"/proc/self/cwd/plugins/libmisbehave.so","uses":"once","concurrency":1,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":"v1","group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
tenants	{"name":"tenants","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libmisbehave.so","uses":"script","concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":1,"group_rate":null,"ordered":false,"keep_done_ms":3124202400000,"keep_dead_ms":null,"keep_workflows_ms":null}
tour	{"name":"tour","kind":"workflow","priority":0,"origin":"/proc/self/cwd/plugins/libflows.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
undo	{"name":"undo","kind":"queue","priority":1,"origin":"/proc/self/cwd/plugins/libledger.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
vacation	{"name":"vacation","kind":"workflow","priority":0,"origin":"/proc/self/cwd/plugins/libflows.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
vacation-notice	{"name":"vacation-notice","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libflows.so","uses":null,"concurrency":1,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
vacation-release	{"name":"vacation-release","kind":"queue","priority":0,"origin":"/proc/self/cwd/plugins/libflows.so","uses":null,"concurrency":null,"global_concurrency":null,"rate":null,"timeout_ms":3600000,"attempts":10,"backoff_ms":20000,"poll_ms":1000,"compensate":null,"schedule":null,"once_per_store":null,"group_concurrency":null,"group_rate":null,"ordered":false,"keep_done_ms":null,"keep_dead_ms":null,"keep_workflows_ms":null}
\.

SELECT pg_catalog.setval('workrole.batch_changes_id_seq', 10, true);

SELECT pg_catalog.setval('workrole.counts_id_seq', 7500, true);

SELECT pg_catalog.setval('workrole.job_ids', 97, true);

SELECT pg_catalog.setval('workrole.turns_id_seq', 14, true);

ALTER TABLE ONLY workrole.alerts
    ADD CONSTRAINT alerts_pkey PRIMARY KEY (host);

ALTER TABLE ONLY workrole.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);

ALTER TABLE ONLY workrole.batch_changes
    ADD CONSTRAINT batch_changes_pkey PRIMARY KEY (id);

ALTER TABLE ONLY workrole.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (name);

ALTER TABLE ONLY workrole.counts
    ADD CONSTRAINT counts_pkey PRIMARY KEY (queue, id);

ALTER TABLE ONLY workrole.errors
    ADD CONSTRAINT errors_pkey PRIMARY KEY (job, token);

ALTER TABLE ONLY workrole.finished
    ADD CONSTRAINT finished_pkey PRIMARY KEY (id);

ALTER TABLE ONLY workrole.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (workflow, number);

ALTER TABLE ONLY workrole.hosts
    ADD CONSTRAINT hosts_pkey PRIMARY KEY (id);

ALTER TABLE ONLY workrole.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (key, queue, is_next);

ALTER TABLE ONLY workrole.limits
    ADD CONSTRAINT limits_pkey PRIMARY KEY (grp, work);

ALTER TABLE ONLY workrole.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (job, token);

ALTER TABLE ONLY workrole.inbox
    ADD CONSTRAINT mail_pkey PRIMARY KEY (workflow, number);

ALTER TABLE ONLY workrole.properties
    ADD CONSTRAINT meta_pkey PRIMARY KEY (name);

ALTER TABLE ONLY workrole.onces
    ADD CONSTRAINT onces_pkey PRIMARY KEY (work, version);

ALTER TABLE ONLY workrole.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (work);

ALTER TABLE ONLY workrole.payloads
    ADD CONSTRAINT payloads_pkey PRIMARY KEY (job);

ALTER TABLE ONLY workrole.permits
    ADD CONSTRAINT permits_pkey PRIMARY KEY (id);

ALTER TABLE ONLY workrole.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (id);

ALTER TABLE ONLY workrole.reloads
    ADD CONSTRAINT reloads_pkey PRIMARY KEY (host);

ALTER TABLE ONLY workrole.replies
    ADD CONSTRAINT replies_pkey PRIMARY KEY (job);

ALTER TABLE ONLY workrole.retentions
    ADD CONSTRAINT retentions_pkey PRIMARY KEY (work, host);

ALTER TABLE ONLY workrole.running
    ADD CONSTRAINT running_pkey PRIMARY KEY (id);

ALTER TABLE ONLY workrole.samples
    ADD CONSTRAINT samples_pkey PRIMARY KEY (step, at);

ALTER TABLE ONLY workrole.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (work, schedule);

ALTER TABLE ONLY workrole.sign_outs
    ADD CONSTRAINT sign_outs_pkey PRIMARY KEY (id);

ALTER TABLE ONLY workrole.state
    ADD CONSTRAINT state_pkey PRIMARY KEY (key);

ALTER TABLE ONLY workrole.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (grp, queue, id);

ALTER TABLE ONLY workrole.unused
    ADD CONSTRAINT unused_pkey PRIMARY KEY (name);

ALTER TABLE ONLY workrole.user_schedules
    ADD CONSTRAINT user_schedules_pkey PRIMARY KEY (name);

ALTER TABLE ONLY workrole.waiting
    ADD CONSTRAINT waiting_pkey PRIMARY KEY (id);

ALTER TABLE ONLY workrole.workflows
    ADD CONSTRAINT workflows_name_key_key UNIQUE (name, key);

ALTER TABLE ONLY workrole.workflows
    ADD CONSTRAINT workflows_pkey PRIMARY KEY (id);

ALTER TABLE ONLY workrole.works
    ADD CONSTRAINT works_pkey PRIMARY KEY (name);

CREATE INDEX audit_age ON workrole.audit USING btree (at);

CREATE INDEX batch_changes_batch ON workrole.batch_changes USING btree (batch);

CREATE INDEX batches_age ON workrole.batches USING btree (created_at);

CREATE INDEX batches_cancelled ON workrole.batches USING btree (name) WHERE ((state = 'closed'::text) AND (is_cancelled = 1));

CREATE INDEX batches_complete ON workrole.batches USING btree (name) WHERE ((state = 'closed'::text) AND (total = ((done + dead) + cancelled)));

CREATE INDEX batches_state ON workrole.batches USING btree (state, changed_at);

CREATE INDEX batches_workflow ON workrole.batches USING btree (workflow) WHERE (workflow IS NOT NULL);

CREATE INDEX finished_age ON workrole.finished USING btree (queue, state, finished_at);

CREATE INDEX history_job ON workrole.history USING btree (workflow, job) WHERE (job IS NOT NULL);

CREATE INDEX history_live ON workrole.history USING btree (workflow, live, number) WHERE (live = 1);

CREATE INDEX history_step ON workrole.history USING btree (workflow, live, step, number) WHERE (live = 1);

CREATE INDEX keys_kept ON workrole.keys USING btree (free_at) WHERE (free_at IS NOT NULL);

CREATE INDEX keys_next ON workrole.keys USING btree (job) WHERE (is_next = 1);

CREATE INDEX keys_timed ON workrole.keys USING btree (run_at) WHERE (free_at IS NOT NULL);

CREATE INDEX permits_free ON workrole.permits USING btree (free_at);

CREATE INDEX permits_work ON workrole.permits USING btree (work, free_at);

CREATE INDEX replies_caller ON workrole.replies USING btree (caller, expires_at);

CREATE INDEX running_group ON workrole.running USING btree (queue, grp) WHERE (grp IS NOT NULL);

CREATE INDEX running_stopping ON workrole.running USING btree (owner) WHERE (stop = 1);

CREATE INDEX turns_due ON workrole.turns USING btree (due_at) WHERE (due_at IS NOT NULL);

CREATE INDEX turns_next ON workrole.turns USING btree (queue, priority DESC, id) WHERE (due_at IS NULL);

CREATE INDEX user_schedules_due ON workrole.user_schedules USING btree (next_at);

CREATE INDEX user_schedules_timed ON workrole.user_schedules USING btree (timed_at);

CREATE INDEX waiting_batch ON workrole.waiting USING btree (batch, id) WHERE (batch IS NOT NULL);

CREATE INDEX waiting_due ON workrole.waiting USING btree (run_at) WHERE (state = 0);

CREATE INDEX waiting_expiring ON workrole.waiting USING btree (expires_at) WHERE (expires_at IS NOT NULL);

CREATE INDEX waiting_expiry_timed ON workrole.waiting USING btree (created_at) WHERE ((expires_at IS NOT NULL) AND (caller IS NULL));

CREATE INDEX waiting_group ON workrole.waiting USING btree (queue, grp, id) WHERE (grp IS NOT NULL);

CREATE INDEX waiting_group_ready ON workrole.waiting USING btree (queue, grp, priority DESC, id) WHERE ((state = 1) AND (grp IS NOT NULL));

CREATE INDEX waiting_group_urgent ON workrole.waiting USING btree (queue, grp, priority) WHERE ((state = 1) AND (grp IS NOT NULL) AND (priority > 0));

CREATE INDEX waiting_ready ON workrole.waiting USING btree (queue, priority DESC, id) WHERE ((state = 1) AND (grp IS NULL));

CREATE INDEX waiting_timed ON workrole.waiting USING btree (timed_at) WHERE ((state = 0) AND (timed_at IS NOT NULL));

CREATE INDEX waiting_urgent ON workrole.waiting USING btree (queue, priority, run_at) WHERE (state = 0);

CREATE INDEX workflows_age ON workrole.workflows USING btree (name, finished_at) WHERE (finished_at IS NOT NULL);

CREATE INDEX workflows_children ON workrole.workflows USING btree (parent, awaited) WHERE (parent IS NOT NULL);

CREATE INDEX workflows_parked ON workrole.workflows USING btree (name) WHERE (state = 'parked'::text);

REVOKE ALL ON FUNCTION workrole.add_job(id bigint, queue text, payload text, priority bigint, clock bigint, due bigint, is_delay boolean, key text, grp text, batch text, expires bigint, keep_key bigint, meta text) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.admit() FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.check_name(given text) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.check_text(what text, given text, most integer) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.checked_duration(what text, given text) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.checked_enqueue(queue text, payload text, priority integer, run_at timestamp with time zone, key text) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.checked_payload(payload text) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.checked_time(at timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.count_job(queue text, state bigint, jobs bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.enqueue(queue text, payload json, priority integer, run_at timestamp with time zone, key text) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.enqueue(queue text, payload jsonb, priority integer, run_at timestamp with time zone, key text) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.enqueue(queue text, payload text, priority integer, run_at timestamp with time zone, key text) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.join_batch(batch text, clock bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.refuse(rule text) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.replace_job(job bigint, payload text, priority bigint, clock bigint, due bigint, is_delay boolean, expires bigint, keep_key bigint, meta text) FROM PUBLIC;

REVOKE ALL ON FUNCTION workrole.submit(queue text, payload text, priority bigint, at timestamp with time zone, key text, options jsonb, OUT id bigint, OUT created boolean) FROM PUBLIC;


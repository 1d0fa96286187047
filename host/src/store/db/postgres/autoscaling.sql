-- The numbers for autoscalers, which must have them while no host runs. The two functions at the end are the public ones.
--
-- `views/startable.rs` counts the same for the metrics, and a test holds both to what claims get. No search here reads more
-- than 10,000 rows, and only the groups that a claim would look at are read: those with a turn or a change.

CREATE FUNCTION parsed_rate(rate text, OUT starts bigint, OUT period bigint) LANGUAGE plpgsql STRICT AS $$
DECLARE
    per text := btrim(split_part(rate, '/', 2));
BEGIN
    starts := split_part(rate, '/', 1)::bigint;
    period := checked_duration('rate', CASE WHEN per ~ '^[0-9]' THEN per ELSE '1' || per END);
END $$;

-- NULL where there is no rate.
CREATE FUNCTION starts_left(given_work text, given_group text, allowed bigint, period bigint, clock bigint) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN allowed - (
        SELECT coalesce(sum(starts), 0) FROM permits
        WHERE work = given_work AND grp = given_group AND free_at > clock AND spent_at > clock - period);
END $$;

CREATE FUNCTION live_owners(clock bigint) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT id FROM hosts WHERE live = 1 AND beat_at + lease >= clock);
END $$;

-- Whether an ordered group's oldest waiting job is ready, or is this one.
CREATE FUNCTION is_oldest_due(given_queue text, given_group text, first_due bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    first_scheduled bigint := (
        SELECT job FROM scheduled WHERE grp <> '' AND queue = given_queue AND grp BETWEEN given_group AND given_group
        ORDER BY grp, job LIMIT 1);
BEGIN
    IF first_scheduled IS NULL OR first_scheduled = first_due THEN
        RETURN true;
    END IF;
    RETURN first_scheduled > least(
        (SELECT job FROM ready WHERE queue = given_queue AND grp = given_group AND priority = 0 ORDER BY job LIMIT 1),
        (SELECT job FROM ready WHERE grp <> '' AND priority <> 0 AND grp = given_group AND queue = given_queue
         ORDER BY job LIMIT 1)) IS TRUE;
END $$;

-- The jobs of one queue that another host could start. With `is_cut`, a search has stopped short, and there may be more.
-- Jobs that expire by `expired_by` are passed over.
CREATE FUNCTION count_startable(given text, clock bigint, expired_by bigint, owners bigint[],
    OUT startable bigint, OUT is_cut boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most CONSTANT bigint := 10000;
    declared json := (SELECT info::json FROM works WHERE name = given);
    is_ordered boolean := coalesce((declared->>'ordered')::boolean, false);
    group_concurrency bigint := declared->>'group_concurrency';
    is_any_due boolean := (SELECT min(run_at) FROM scheduled) <= clock;
    work_limits limits;
    work_rate record;
    group_rate record;
    work_room bigint;
BEGIN
    startable := 0;
    is_cut := false;
    IF EXISTS (SELECT FROM pauses WHERE work IN ('', given))
        OR EXISTS (SELECT FROM holds WHERE grp = '' AND work = given AND ends_at > clock) THEN
        RETURN;
    END IF;
    SELECT * INTO work_limits FROM limits WHERE grp = '' AND work = given;
    SELECT * INTO work_rate FROM parsed_rate(coalesce(work_limits.rate, declared->>'rate'));
    SELECT * INTO group_rate FROM parsed_rate(declared->>'group_rate');
    -- A limit that is not set is NULL, which `least` passes over. These two count runs, and a chunk is one.
    work_room := least(most, coalesce((declared->>'chunk')::bigint, 1) * least(
        starts_left(given, '', work_rate.starts, work_rate.period, clock),
        coalesce(work_limits.concurrency, (declared->>'global_concurrency')::bigint)
            - (SELECT coalesce(sum(size) FILTER (WHERE chunk IS NULL), 0) + count(DISTINCT chunk)
               FROM claims WHERE queue = given AND owner = ANY(owners))));
    IF work_room <= 0 THEN
        RETURN;
    END IF;

    WITH RECURSIVE level (priority) AS (
        SELECT (SELECT priority FROM scheduled WHERE queue = given ORDER BY priority DESC LIMIT 1) WHERE is_any_due
        UNION ALL
        SELECT (SELECT priority FROM scheduled WHERE queue = given AND priority < level.priority ORDER BY priority DESC LIMIT 1)
        FROM level WHERE priority IS NOT NULL
    ), levels AS MATERIALIZED (
        SELECT priority FROM level WHERE priority IS NOT NULL LIMIT most
    ), due AS MATERIALIZED (
        SELECT ticket.*
        FROM levels, LATERAL (
            SELECT job, grp, expires_at FROM scheduled WHERE queue = given AND priority = levels.priority AND run_at <= clock
            ORDER BY run_at LIMIT most
        ) AS ticket
        LIMIT most
    ), present_turns AS MATERIALIZED (
        SELECT grp FROM turns WHERE queue = given AND due_at IS NULL ORDER BY priority DESC, place LIMIT most
    ), due_turns AS MATERIALIZED (
        SELECT queue, grp FROM turns WHERE due_at <= clock ORDER BY due_at LIMIT most
    ), changed AS MATERIALIZED (
        SELECT grp COLLATE "C"
        FROM (SELECT names FROM group_changes WHERE queue = given ORDER BY id LIMIT most) AS oldest,
            json_array_elements_text(names::json) AS grp
        LIMIT most
    ), candidates AS (
        -- A job arrives if a host would make it ready at once: it is due, or its owner's lease has run out.
        SELECT grp, sum(due) + sum(orphans) AS arriving, sum(orphans) AS orphans, min(job) AS first_due
        FROM (
            SELECT grp, CASE WHEN expires_at <= expired_by THEN 0 ELSE 1 END AS due, 0 AS orphans, job FROM due
            UNION ALL SELECT grp, 0, size, NULL FROM claims WHERE queue = given AND owner <> ALL(owners)
            UNION ALL SELECT grp, 0, 0, NULL FROM present_turns
            UNION ALL SELECT grp, 0, 0, NULL FROM due_turns WHERE queue = given
            UNION ALL SELECT grp, 0, 0, NULL FROM changed
            UNION ALL SELECT '', 0, 0, NULL
        ) AS found
        GROUP BY grp
    ), rooms AS (
        SELECT candidates.grp, arriving, CASE
            WHEN candidates.grp = '' THEN most
            WHEN own.paused = 1 OR (SELECT ends_at FROM holds WHERE grp = candidates.grp AND work = given) > clock THEN 0
            WHEN is_ordered AND orphans = 0 AND NOT is_oldest_due(given, candidates.grp, first_due) THEN 0
            ELSE greatest(0, least(
                most,
                starts_left(given, candidates.grp, coalesce(own_rate.starts, group_rate.starts),
                    coalesce(own_rate.period, group_rate.period), clock),
                CASE WHEN is_ordered THEN 1 ELSE coalesce(own.concurrency, group_concurrency) END + orphans
                    - (SELECT coalesce(sum(size), 0) FROM claims WHERE queue = given AND grp = candidates.grp)))
            END AS room
        FROM candidates
        LEFT JOIN LATERAL (SELECT * FROM limits WHERE grp = candidates.grp AND work = given LIMIT 1) AS own ON true
        LEFT JOIN LATERAL parsed_rate(own.rate) AS own_rate ON true
    ), each_job AS (
        SELECT FROM rooms, LATERAL (
            SELECT FROM generate_series(1, arriving::bigint)
            UNION ALL
            SELECT FROM ready WHERE queue = given AND grp = rooms.grp AND (expires_at IS NULL OR expires_at > expired_by)
            LIMIT rooms.room
        ) AS in_group
        LIMIT work_room
    )
    SELECT (SELECT count(*) FROM each_job),
        most IN ((SELECT count(*) FROM levels), (SELECT count(*) FROM due), (SELECT count(*) FROM present_turns),
            (SELECT count(*) FROM due_turns), (SELECT count(*) FROM changed))
    INTO startable, is_cut;
END $$;

-- The sums over these queues, or over all. `slots` is for the jobs that could start and those that run.
CREATE FUNCTION count_demand(given text[], clock bigint, OUT startable bigint, OUT slots bigint, OUT is_cut boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    owners bigint[] := live_owners(clock);
    expired_by bigint := clock;
BEGIN
    PERFORM check_name(name) FROM unnest(given) AS name;
    -- So many take too long to pass over, and a host is needed to end them.
    IF EXISTS (SELECT FROM ready WHERE expires_at <= clock OFFSET 9999) THEN
        expired_by := 0;
    END IF;
    SELECT coalesce(sum(counted.startable), 0),
        coalesce(sum(ceil(counted.startable / own.jobs_per_run) + ceil(own.claimed / own.jobs_per_run)), 0),
        coalesce(bool_or(counted.is_cut), false)
    INTO startable, slots, is_cut
    FROM (
        SELECT queue FROM counts WHERE given IS NULL OR queue = ANY(given)
        GROUP BY queue HAVING sum(counts.scheduled + counts.ready + counts.running) > 0
    ) AS filled, LATERAL (
        SELECT coalesce((SELECT (info::json->>'chunk')::numeric FROM works WHERE name = filled.queue), 1) AS jobs_per_run,
            (SELECT coalesce(sum(size), 0) FROM claims WHERE queue = filled.queue AND owner = ANY(owners)) AS claimed
    ) AS own, count_startable(filled.queue, clock, expired_by, owners) AS counted;
END $$;

-- Whether a schedule would give one of these queues a job, if a host ran.
CREATE FUNCTION is_tick_due(given text[], clock bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM (
            SELECT work AS queue FROM schedules
            WHERE next_at <= clock AND schedule = (SELECT info::json->>'schedule' FROM works WHERE name = work)
            UNION ALL
            SELECT queue COLLATE "C" FROM user_schedules WHERE next_at <= clock
        ) AS ticks
        WHERE (given IS NULL OR queue = ANY(given)) AND NOT EXISTS (SELECT FROM pauses WHERE work IN ('', queue)));
END $$;

-- Whether jobs may follow from what any host does within a second: ending a job that has expired or a batch, or passing a
-- key on.
CREATE FUNCTION is_upkeep_due(clock bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM ready WHERE expires_at <= clock)
        OR EXISTS (SELECT FROM scheduled WHERE expires_at <= clock)
        OR EXISTS (SELECT FROM batches WHERE state = 'closed' AND total = done + dead + cancelled)
        OR EXISTS (SELECT FROM batches WHERE state = 'closed' AND is_cancelled = 1)
        OR EXISTS (
            SELECT FROM (SELECT batch FROM batch_changes ORDER BY id LIMIT 10000) AS unfolded
            WHERE (SELECT state FROM batches WHERE id = unfolded.batch) = 'closed')
        OR EXISTS (
            SELECT FROM keys AS successor
            WHERE is_successor = 1 AND (
                SELECT 1 FROM keys WHERE key = successor.key AND queue = successor.queue AND is_successor = 0 AND free_at IS NULL
            ) IS NULL);
END $$;

-- The jobs that another host could start now, in these queues or in all.
CREATE OR REPLACE FUNCTION startable_jobs(VARIADIC queues text[] DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    RETURN (count_demand(queues, clock())).startable;
END $$;

-- The slots for those and for the jobs that run, and at least 1 while it takes a host to find out whether there are any.
CREATE OR REPLACE FUNCTION slots_needed(VARIADIC queues text[] DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    clock bigint := clock();
    demand record := count_demand(queues, clock);
BEGIN
    IF demand.slots > 0 THEN
        RETURN demand.slots;
    ELSIF is_tick_due(queues, clock) THEN
        RETURN 1;
    ELSIF EXISTS (SELECT FROM hosts WHERE name IS NOT NULL AND live = 1 AND beat_at + lease >= clock) THEN
        RETURN 0;
    END IF;
    RETURN CASE WHEN demand.is_cut OR is_upkeep_due(clock) THEN 1 ELSE 0 END;
END $$;

-- They plan as a host does, since a queue's statistics are always stale.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['startable_jobs', 'slots_needed'] LOOP
        EXECUTE format(
            'ALTER FUNCTION %I SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off '
            'SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0', name);
    END LOOP;
END $$;
REVOKE EXECUTE ON FUNCTION startable_jobs, slots_needed FROM PUBLIC;

-- Gives other roles the rights that they had, and goes on with the ids.
DO $$
DECLARE
    given record;
BEGIN
    -- A table takes over from the one of its name, or else from the one that had the waiting jobs.
    FOR given IN
        SELECT new.oid::regclass AS relation, privilege_type,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class AS new
        JOIN pg_class AS old ON old.oid = coalesce(
            to_regclass('old_' || CASE new.relname WHEN 'job_states' THEN 'jobs' ELSE new.relname END),
            to_regclass('old_waiting'), to_regclass('old_jobs')),
        aclexplode(old.relacl)
        WHERE new.relnamespace = old.relnamespace AND new.relname NOT LIKE 'old\_%' AND grantee <> old.relowner
            AND new.xmin::text = (txid_current() % 4294967296)::text
            AND (new.relkind IN ('r', 'v') OR new.relkind = 'S' AND privilege_type = 'UPDATE')
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s',
            CASE WHEN (SELECT relkind FROM pg_class WHERE oid = given.relation) = 'S' THEN 'ALL' ELSE given.privilege_type END,
            given.relation, given.role);
    END LOOP;

    -- In format 2, a role that could call `enqueue` could call its neighbours.
    FOR given IN SELECT role FROM old_callers LOOP
        EXECUTE format(
            'GRANT EXECUTE ON FUNCTION enqueue(text, text, integer, timestamptz, text), enqueue_job(text, text, jsonb), '
            'close_batch(text, text, text), start_workflow(text, text, text), signal(text, text, text, text), '
            'save_step(text) TO %s',
            given.role);
    END LOOP;
END $$;
DROP TABLE old_callers;

SELECT setval('job_ids', last_value, is_called) FROM old_job_ids;
DROP SEQUENCE old_job_ids CASCADE;

-- The rules for what applications give in SQL. They are those of every other road.

CREATE FUNCTION refuse(rule text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = rule;
END $$;

-- What counts as a letter depends on the database's locale, so a name that a host has declared is taken as it is.
CREATE FUNCTION check_name(given text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF given IS NULL OR octet_length(given) > 128 OR (given COLLATE "default" !~ '^[[:alnum:]_.:-]+$'
        AND NOT EXISTS (SELECT FROM works WHERE name = given COLLATE "C")) THEN
        PERFORM refuse(format('%s is not a valid name; use 1 to 128 bytes of letters, digits, `-`, `_`, `.` and `:`',
            coalesce(to_json(left(given, 60))::text, 'NULL')));
    END IF;
END $$;

CREATE FUNCTION check_text(what text, given text, most integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF given IS NULL OR octet_length(given) NOT BETWEEN 1 AND most OR given ~ E'[\\u0001-\\u001f\\u007f-\\u009f]' THEN
        PERFORM refuse(format('%s is not a valid %s; use 1 to %s bytes without control characters',
            coalesce(to_json(left(given, 60))::text, 'NULL'), what, most));
    END IF;
END $$;

CREATE FUNCTION checked_payload(payload text) RETURNS text LANGUAGE plpgsql AS $$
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

CREATE FUNCTION checked_time(at timestamptz) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF at >= '9001-01-01 00:00+00' THEN
        PERFORM refuse('the job''s time is after the year 9000; choose an earlier one');
    END IF;
    RETURN CAST(ceil(extract(epoch FROM greatest(at, 'epoch')) * 1000) AS BIGINT);
END $$;

-- A number alone is refused, as it is by every other road.
CREATE FUNCTION checked_duration(what text, given text) RETURNS bigint LANGUAGE plpgsql STRICT AS $$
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

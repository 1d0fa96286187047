//! A store of an earlier format is migrated whole or not at all, never under an old host or by a command that only reads,
//! and loses no job of an application.

#![cfg(unix)]

use workrole_tests::{postgres::*, *};

fn format_of(project: &Project) -> u32 {
    let query = match project.is_postgres() {
        true => "SELECT value FROM meta WHERE name = 'format'",
        false => "PRAGMA user_version",
    };
    project.sql(query).unwrap().parse().unwrap()
}

#[test]
fn nothing_is_migrated_under_an_old_host() {
    for OldStore { project, format, .. } in OldStore::all() {
        project.sql("INSERT INTO hosts VALUES (1, 'elder', 1, 'running', 30000, 0, 9000000000000000, NULL)").unwrap();
        for command in [&["enqueue", "q"][..], &["store", "upgrade"]] {
            project.run(command).exits(1).says("stop them").says("elder");
        }
        project.configure("store_outage = '1s'");
        let host = project.start();
        host.wait_log("elder");
        assert_eq!(format_of(&project), format);

        project.sql("DELETE FROM hosts WHERE id = 1").unwrap();
        eventually(|| format_of(&project) == 3);
        eventually(|| project.status()["hosts"].as_array().unwrap().iter().any(|host| host["state"] == "paused"));
        // Each transaction of the first release begins with this.
        assert!(
            project.sql("SELECT value FROM meta WHERE name = 'clock_offset'").unwrap_err().contains("upgrade workrole")
        );
        assert_eq!(project.json(&["store", "upgrade"]), json!({"format": 3, "before": 3}));
        assert_eq!(host.stop(), Some(0));
    }
}

#[test]
fn a_command_that_only_reads_leaves_the_format_and_says_what_to_run() {
    let commands = [
        "status",
        "check",
        "reload",
        "why 1",
        "audit",
        "groups echo",
        "limit",
        "limit echo",
        "jobs list",
        "jobs show 1",
        "jobs log 1",
        "batch list",
        "batch show open",
        "schedule list",
        "workflow list",
        "workflow show vacation --key done",
        "store copy --to copy.db",
    ];
    for OldStore { project, format, .. } in OldStore::all() {
        project.configure("");
        for command in commands {
            let output = project.run(&Vec::from_iter(command.split(' '))).exits(1);
            assert!((output.stdout + &output.stderr).contains("run `workrole store upgrade`"), "{command}");
        }
        project.run(&["plugins"]).ok();
        assert_eq!(format_of(&project), format);
        project.run(&["limit", "echo", "--concurrency", "1"]).ok();
        assert_eq!(format_of(&project), 3);
    }
}

#[test]
fn a_mistyped_store_is_not_created_and_called_upgraded_or_copied() {
    let OldStore { project, .. } = OldStore::postgres(2);
    project.write("empty.db", "");
    for store in [["--schema", "typo"], ["--store", "typo.db"], ["--store", "empty.db"]] {
        for command in [&["store", "upgrade"][..], &["store", "copy", "--to", "copy.db"]] {
            project.run(&[command, &store].concat()).exits(2).says("there is no store at");
        }
    }
    assert_eq!(project.sql("SELECT count(*) FROM pg_namespace WHERE nspname = 'typo'").unwrap(), "0");
    assert!(!project.path("typo.db").exists() && !project.path("copy.db").exists());
}

#[test]
fn a_store_is_created_on_request_with_its_key_and_no_host() {
    let OldStore { project, .. } = OldStore::postgres(2);
    project.configure(&format!("encryption_keys = ['{}']", "1".repeat(64)));
    for store in [["--schema", "fresh"], ["--store", "fresh.db"]] {
        let command = [&["store", "upgrade", "--create"][..], &store].concat();
        assert_eq!(project.json(&command), json!({"format": 3, "before": null}));
        assert_eq!(project.json(&command), json!({"format": 3, "before": 3}));
        assert_eq!(project.json(&[&["status"][..], &store].concat())["hosts"], json!([]));
    }
    assert!(project.sql("SELECT fresh.enqueue('q', '1')").unwrap_err().contains("the store is encrypted"));
    assert_eq!(project.json(&["store", "upgrade", "--create"]), json!({"format": 3, "before": 2}));
    project.run(&["store", "upgrade", "--create", "--store", ":memory:"]).exits(2);
}

fn schema_of(project: &Project) -> String {
    if project.is_postgres() {
        let dump =
            succeed(command(postgres::program("pg_dump")).args(["--schema-only", "--no-privileges", project.store()]));
        // The key of `\restrict` is random.
        return dump.lines().filter(|line| !line.starts_with('\\')).map(|line| format!("{line}\n")).collect();
    }
    let settings = "PRAGMA application_id; PRAGMA user_version; PRAGMA auto_vacuum";
    project
        .sql(&format!("{settings}; SELECT name || ': ' || coalesce(sql, '') FROM sqlite_schema ORDER BY name"))
        .unwrap()
}

#[test]
fn a_migrated_store_has_the_schema_of_a_new_one() {
    for OldStore { project, format, .. } in OldStore::all() {
        let new =
            if project.is_postgres() { Project::on(&Postgres::shared().database(), "") } else { Project::sqlite("") };
        new.status();
        assert_eq!(project.json(&["store", "upgrade"]), json!({"format": 3, "before": format}));
        let (migrated, expected) = (schema_of(&project), schema_of(&new));
        assert!(expected.contains("CREATE TABLE"), "{expected}");
        for (migrated, expected) in migrated.lines().zip(expected.lines()) {
            assert_eq!(migrated, expected, "from format {format}");
        }
        assert_eq!(migrated.len(), expected.len());
        assert_eq!(project.sql("SELECT revision || ' ' || oldest_release FROM revisions").unwrap(), "0 0.2.0");
    }
}

#[test]
fn a_kill_in_the_middle_loses_nothing() {
    for OldStore { project, format, .. } in [OldStore::sqlite(1), OldStore::sqlite(2), OldStore::postgres(2)] {
        let insert = match format {
            1 => "INSERT INTO jobs (id, queue, state, priority, key, created_at, run_at, payload)
                  SELECT id, 'many', 1, 0, id, 0, 0, id FROM ids",
            _ => "INSERT INTO waiting (id, queue, state, priority, key, created_at, run_at, payload, size)
                  SELECT id, 'many', 1, 0, id, 0, 0, id, 5 FROM ids;
                  INSERT INTO keys (key, queue, is_next, job) SELECT key, queue, 0, id FROM waiting WHERE queue = 'many'",
        };
        project
            .sql(&format!(
                "WITH RECURSIVE ids (id) AS (SELECT 10001 UNION ALL SELECT id + 1 FROM ids WHERE id < 60000) {insert};
                 INSERT INTO counts (queue, scheduled, ready, running, done, dead, cancelled, successes, failures, claims, waited)
                 VALUES ('many', 0, 50000, 0, 0, 0, 0, 0, 0, 0, 0)"
            ))
            .unwrap();
        let census = || project.sql("SELECT count(*) + sum(id * length(payload)) FROM jobs").unwrap();
        let before = (census(), schema_of(&project));
        let mut upgrade = project.spawn(&mut project.command(&["store", "upgrade"]));
        upgrade.wait_log("upgrading the store");
        upgrade.kill();
        assert_eq!(format_of(&project), format);
        assert_eq!((census(), schema_of(&project)), before);
        project.run(&["store", "upgrade"]).ok();
        assert_eq!((census(), project.count("many", "ready")), (before.0, 50_000));
        assert_eq!(project.enqueue_with("many", json!(0), &["--key", "55555"]), 55_555);
    }
}

#[test]
fn an_application_keeps_its_grants_and_loses_no_job() {
    let server = Postgres::start();
    sql(&server.url("postgres"), "CREATE ROLE worker LOGIN; CREATE ROLE shop LOGIN; CREATE ROLE guest LOGIN");
    for format in [1, 2] {
        let admin = server.database();
        let url = |role: &str| admin.replace("//postgres@", &format!("//{role}@"));
        sql(&admin, "DO $$ BEGIN EXECUTE format('GRANT CREATE ON DATABASE %I TO worker', current_database()); END $$");
        let as_worker = OldStore::restored(format, &url("worker")).project;
        sql(
            &admin,
            "GRANT USAGE ON SCHEMA workrole TO shop, guest; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA workrole TO shop;
             CREATE FUNCTION gate() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); END';
             CREATE EVENT TRIGGER gate ON ddl_command_end WHEN TAG IN ('CREATE VIEW') EXECUTE FUNCTION gate()",
        );
        let [as_admin, as_shop] = [admin.clone(), url("shop")].map(|url| Project::on(&url, ""));
        let waiting =
            |what| sql(&admin, &format!("SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype = '{what}'"));
        let enqueue = |key| format!("SELECT workrole.enqueue('shop', jsonb_build_object('n', 1), key => '{key}')");

        let (mut gate, mut open) = (Application::join(&as_admin), Application::join(&as_shop));
        gate.ask("COMMIT; SELECT 1 FROM pg_advisory_lock(1)");
        let before = open.ask(&enqueue("before"));
        let mut upgrade = as_admin.spawn(&mut as_admin.command(&["store", "upgrade"]));
        upgrade.wait_log("waits for an open transaction");
        open.ask("COMMIT; SELECT 1");
        eventually(|| waiting("advisory") == "1");
        let mut during = as_shop.spawn(psql(&url("shop")).args(["-c", &enqueue("during")]));
        eventually(|| waiting("relation") == "1");
        gate.end("SELECT pg_advisory_unlock(1)");
        upgrade.wait().ok();

        // The call has either stored its job, or has failed and stored nothing.
        let during = during.wait();
        let mut expected = vec![json!(before)];
        expected.extend((during.code == Some(0)).then(|| during.json()));
        assert_eq!(Vec::from_iter(as_worker.jobs("shop").iter().map(|job| job["id"].clone())), expected);

        // This connection has the old functions in its cache.
        assert_eq!(open.ask(&enqueue("before")), before);
        assert!(open.ask(&enqueue("during")) > before);
        open.end("SELECT");
        let neighbour = "SELECT created FROM workrole.enqueue_job('other', '1', '{\"group\": \"a\"}')";
        assert_eq!(sql(&url("shop"), neighbour), "t");
        for call in [neighbour, &enqueue("guest")] {
            assert!(Project::on(&url("guest"), "").sql(call).unwrap_err().contains("permission denied"));
        }
    }
}

#[test]
fn a_reader_that_goes_on_to_enqueue_meets_no_deadlock_and_other_roles_keep_their_rights() {
    let server = Postgres::start();
    sql(&server.url("postgres"), "CREATE ROLE second LOGIN; CREATE ROLE analyst LOGIN");
    for format in [1, 2] {
        let admin = server.database();
        let project = OldStore::restored(format, &admin).project;
        sql(&admin, "GRANT USAGE ON SCHEMA workrole TO second, analyst; GRANT SELECT ON workrole.jobs TO analyst");
        for what in ["TABLES", "SEQUENCES", "FUNCTIONS"] {
            sql(&admin, &format!("GRANT ALL ON ALL {what} IN SCHEMA workrole TO second"));
        }
        let mut open = Application::join(&project);
        open.ask("SELECT count(*) FROM workrole.jobs");
        let mut upgrade = project.spawn(&mut project.command(&["store", "upgrade"]));
        upgrade.wait_log("waits for an open transaction");
        let id = open.ask("SELECT workrole.enqueue('shop', '1')");
        open.end("COMMIT");
        upgrade.wait().ok();

        let [second, analyst] =
            ["//second@", "//analyst@"].map(|role| Project::on(&admin.replace("//postgres@", role), ""));
        let second = second.with_plugin("misbehave");
        assert!(second.enqueue("shop", json!(2)) > id && second.jobs("shop").len() == 2);
        second.run(&["resume"]).ok();
        let _host = second.start();
        second
            .wait_state(second.enqueue_with("echo", json!(1), &["--group", "g", "--batch", "b", "--key", "k"]), "done");
        assert_eq!(analyst.sql("SELECT count(*) FROM job_states WHERE queue = 'shop'").unwrap(), "2");
        assert!(analyst.sql("DELETE FROM jobs").unwrap_err().contains("permission denied"));
    }
}

#[test]
fn what_a_user_has_attached_to_the_tables_is_named_and_kept() {
    let view = ("CREATE VIEW mine AS SELECT id FROM jobs", "view mine", "DROP VIEW mine");
    let on_sqlite =
        [("CREATE TRIGGER spy AFTER INSERT ON workflows BEGIN SELECT 1; END", "trigger spy", "DROP TRIGGER spy")];
    let on_postgres = [
        (
            "ALTER TABLE workflows ENABLE ROW LEVEL SECURITY",
            "row-level security",
            "ALTER TABLE workflows DISABLE ROW LEVEL SECURITY",
        ),
        ("CREATE POLICY own ON workflows USING (name = 'a')", "policy own", "DROP POLICY own ON workflows"),
        ("CREATE TABLE orders (flow bigint REFERENCES workflows)", "on table orders", "DROP TABLE orders"),
        (
            "CREATE TRIGGER spy BEFORE UPDATE ON workflows EXECUTE FUNCTION suppress_redundant_updates_trigger()",
            "trigger spy",
            "DROP TRIGGER spy ON workflows",
        ),
    ];
    for OldStore { project, .. } in OldStore::all() {
        let others = if project.is_postgres() { &on_postgres[..] } else { &on_sqlite };
        for (attach, name, remove) in others.iter().chain([&view]) {
            project.sql(attach).unwrap();
            assert_ne!(project.run(&["store", "upgrade"]).says(name).code, Some(0));
            project.sql(remove).unwrap();
        }
        project.run(&["store", "upgrade"]).ok();
    }
}

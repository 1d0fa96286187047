//! A store of format 1 is migrated whole or not at all, never under an old host, and without failing an application.

#![cfg(unix)]

use workrole_tests::{postgres::*, *};

/// A store that the first release wrote.
struct Old(Project);

impl Old {
    fn sqlite() -> Self {
        let project = Project::sqlite("");
        std::fs::write(project.store(), std::fs::read(workspace().join("tests/data/format-1/store.sqlite")).unwrap())
            .unwrap();
        Self(project)
    }

    fn postgres() -> Self {
        let url = Postgres::shared().database();
        succeed(psql(&url).arg("-f").arg(workspace().join("tests/data/format-1/store.sql")));
        Self(Project::on(&url, ""))
    }

    /// Gives the first column of a statement's first row, or its error.
    fn sql(&self, statement: &str) -> Result<String, String> {
        if self.0.store().starts_with("postgres") {
            let output = psql(self.0.store())
                .args(["-c", &format!("SET search_path = workrole; {statement}")])
                .output()
                .unwrap();
            let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
            return if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) };
        }
        match rusqlite::Connection::open(self.0.store()).unwrap().query_row(statement, [], |row| row.get::<_, i64>(0)) {
            Err(rusqlite::Error::QueryReturnedNoRows) => Ok(String::new()),
            result => result.map(|number| number.to_string()).map_err(|error| error.to_string()),
        }
    }

    /// Each transaction of the first release begins with this.
    fn begin_as_the_first_release(&self) -> Result<String, String> {
        self.sql("SELECT value FROM meta WHERE name = 'clock_offset'")
    }
}

#[test]
fn nothing_is_migrated_under_an_old_host() {
    for old in [Old::sqlite(), Old::postgres()] {
        old.sql("INSERT INTO hosts VALUES (1, 'elder', 1, 'running', 30000, 0, 9000000000000000, NULL)").unwrap();
        for command in [&["status"][..], &["store", "upgrade"]] {
            old.0.run(command).exits(1).says("stop them").says("elder");
        }
        old.0.configure("store_outage = '1s'");
        let host = old.0.spawn(&mut old.0.command(&["run"]));
        eventually(|| host.log().contains("elder"));
        assert!(old.begin_as_the_first_release().is_ok());

        old.sql("DELETE FROM hosts WHERE id = 1").unwrap();
        eventually(|| old.0.status()["hosts"].as_array().unwrap().iter().any(|host| host["state"] == "paused"));
        assert!(old.begin_as_the_first_release().unwrap_err().contains("upgrade workrole"));
        assert_eq!(old.0.json(&["store", "upgrade"]), json!({"format": 3}));
        assert_eq!(host.stop(), Some(0));
    }
}

#[test]
fn a_kill_in_the_middle_loses_nothing() {
    for old in [Old::sqlite(), Old::postgres()] {
        old.sql(
            "WITH RECURSIVE ids (id) AS (SELECT 1001 UNION ALL SELECT id + 1 FROM ids WHERE id < 101000)
             INSERT INTO jobs (id, queue, state, priority, key, created_at, run_at, payload)
             SELECT id, 'many', 1, 0, id, 0, 0, id FROM ids",
        )
        .unwrap();
        old.sql("INSERT INTO counts VALUES ('many', 0, 100000, 0, 0, 0, 0, 0, 0, 0, 0)").unwrap();
        let census = || old.sql("SELECT count(*) + sum(state * id) + sum(length(payload)) FROM jobs").unwrap();
        let before = census();
        let mut upgrade = old.0.spawn(&mut old.0.command(&["store", "upgrade"]));
        upgrade.wait_log("upgrading the store");
        upgrade.kill();
        assert_eq!(census(), before);
        old.0.run(&["store", "upgrade"]).ok();
        assert_eq!((census(), old.0.count("many", "ready")), (before, 100_000));
        assert_eq!(old.0.enqueue_with("many", json!(0), &["--key", "77777"]), 77_777);
    }
}

#[test]
fn an_application_keeps_its_grant_and_its_calls_wait() {
    let server = Postgres::start();
    let admin = server.database();
    let url = |role: &str| admin.replace("//postgres@", &format!("//{role}@"));
    sql(&admin, "CREATE ROLE worker LOGIN; CREATE ROLE shop LOGIN");
    sql(&admin, "DO $$ BEGIN EXECUTE format('GRANT CREATE ON DATABASE %I TO worker', current_database()); END $$");
    succeed(psql(&url("worker")).arg("-f").arg(workspace().join("tests/data/format-1/store.sql")));
    sql(
        &admin,
        "GRANT USAGE ON SCHEMA workrole TO shop; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA workrole TO shop;
         CREATE FUNCTION gate() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); END';
         CREATE EVENT TRIGGER gate ON ddl_command_end WHEN TAG IN ('CREATE VIEW') EXECUTE FUNCTION gate()",
    );
    let [as_admin, as_worker, as_shop] = [admin.clone(), url("worker"), url("shop")].map(|url| Project::on(&url, ""));
    let waiting = || sql(&admin, "SELECT count(*) FROM pg_locks WHERE NOT granted");
    let enqueue = |key| format!("SELECT workrole.enqueue('shop', jsonb_build_object('n', 1), key => '{key}')");

    let (mut gate, mut open) = (Application::join(&as_admin), Application::join(&as_shop));
    gate.ask("COMMIT; SELECT 1 FROM pg_advisory_lock(1)");
    let before = open.ask(&enqueue("before"));
    let mut upgrade = as_admin.spawn(&mut as_admin.command(&["store", "upgrade"]));
    upgrade.wait_log("waits for the open transactions");
    open.end("COMMIT");
    eventually(|| sql(&admin, "SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype = 'advisory'") == "1");
    let mut during = Application::join(&as_shop);
    during.send(&enqueue("during"));
    eventually(|| waiting() == "2");
    gate.end("SELECT pg_advisory_unlock(1)");
    upgrade.wait().ok();
    let id = during.answer();
    during.end("COMMIT");

    assert_eq!(sql(&url("shop"), &enqueue("before")), before.to_string());
    let neighbour = "SELECT created FROM workrole.enqueue_job('other', '1', '{\"group\": \"a\"}')";
    assert_eq!(sql(&url("shop"), neighbour), "t");
    sql(&admin, "CREATE ROLE guest LOGIN; GRANT USAGE ON SCHEMA workrole TO guest");
    let refused = psql(&url("guest")).args(["-c", neighbour]).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("permission denied"), "{refused:?}");
    assert_eq!(Vec::from_iter(as_worker.jobs("shop").iter().map(|job| job["id"].clone())), [before, id]);
}

#[test]
fn a_reader_that_goes_on_to_enqueue_meets_no_deadlock_and_a_second_role_keeps_working() {
    let server = Postgres::start();
    let admin = server.database();
    succeed(psql(&admin).arg("-f").arg(workspace().join("tests/data/format-1/store.sql")));
    sql(&admin, "CREATE ROLE second LOGIN; GRANT USAGE ON SCHEMA workrole TO second");
    for what in ["TABLES", "SEQUENCES", "FUNCTIONS"] {
        sql(&admin, &format!("GRANT ALL ON ALL {what} IN SCHEMA workrole TO second"));
    }
    let project = Project::on(&admin, "");
    // This one has the old function in its cache, and holds no lock that would tell of it.
    let mut older = Application::join(&project);
    older.ask("SELECT workrole.enqueue('early', '1')");
    let pid = older.ask("COMMIT; BEGIN; SELECT pg_backend_pid()");
    let mut upgrade = project.spawn(&mut project.command(&["store", "upgrade"]));
    upgrade.wait_log(&format!("server processes: {pid}"));
    let mut open = Application::join(&project);
    open.ask("SELECT count(*) FROM workrole.jobs");
    older.ask("SELECT workrole.enqueue('early', '2')");
    older.end("COMMIT");
    upgrade.wait_log("waits for an open transaction");
    let id = open.ask("SELECT workrole.enqueue('shop', '1')");
    open.end("COMMIT");
    upgrade.wait().ok();
    let second = Project::on(&admin.replace("//postgres@", "//second@"), "");
    assert!(second.enqueue("shop", json!(2)) > id && second.jobs("shop").len() == 2);
    assert_eq!(second.jobs("early").len(), 2);
}

#[test]
fn what_a_user_has_attached_to_the_jobs_is_named_and_kept() {
    let view = ("CREATE VIEW mine AS SELECT id FROM jobs", "view mine", "DROP VIEW mine");
    let on_sqlite =
        [("CREATE TRIGGER spy AFTER INSERT ON jobs BEGIN SELECT 1; END", "trigger spy", "DROP TRIGGER spy")];
    let on_postgres = [
        (
            "ALTER TABLE jobs ENABLE ROW LEVEL SECURITY",
            "row-level security",
            "ALTER TABLE jobs DISABLE ROW LEVEL SECURITY",
        ),
        ("CREATE POLICY own ON jobs USING (queue = 'a')", "policy own", "DROP POLICY own ON jobs"),
        ("CREATE TABLE orders (job bigint REFERENCES jobs)", "on table orders", "DROP TABLE orders"),
        (
            "CREATE TRIGGER spy BEFORE UPDATE ON jobs EXECUTE FUNCTION suppress_redundant_updates_trigger()",
            "trigger spy",
            "DROP TRIGGER spy ON jobs",
        ),
    ];
    for (old, others) in [(Old::sqlite(), &on_sqlite[..]), (Old::postgres(), &on_postgres)] {
        for (attach, name, remove) in others.iter().chain([&view]) {
            old.sql(attach).unwrap();
            assert_ne!(old.0.run(&["store", "upgrade"]).says(name).code, Some(0));
            old.sql(remove).unwrap();
        }
        old.0.run(&["store", "upgrade"]).ok();
    }
}

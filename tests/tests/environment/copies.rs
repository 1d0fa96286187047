//! Stores that are copied, dumped and replicated.

use workrole_tests::{postgres::*, *};

#[test]
fn once_all_has_stopped_the_file_alone_has_every_job() {
    let project = Project::sqlite("").with_plugin("misbehave");
    let copied = || {
        std::fs::copy(project.path("workrole.db"), project.path("copy.db")).unwrap();
        assert!(!project.path("workrole.db-wal").exists());
        project.json(&["jobs", "list", "--store", "copy.db"]).as_array().unwrap().len()
    };
    let host = project.start_with(&["--listen", "127.0.0.1:0"]);
    project.run(&["call", "do", r#"{"call": ["echo", 1]}"#]).ok();
    assert_eq!((host.stop(), copied()), (Some(0), 2));
    project.enqueue("echo", json!(1));
    assert_eq!(copied(), 3);
    project.run(&["call", "nobody", "--timeout", "1ms"]).exits(1);
    project.drain();
    assert!(copied() >= 3);
}

#[test]
fn a_sqlite_dump_that_is_loaded_again_is_ours() {
    let (project, old) = (Project::sqlite(""), workspace().join("tests/data/format-1/store.sqlite"));
    project.enqueue("q", json!(1));
    std::fs::write(project.path("old.db"), std::fs::read(old).unwrap()).unwrap();
    for (from, what, is_empty) in [
        ("workrole.db", ".dump", false),
        ("workrole.db", "'.schema --nosys'", true),
        ("old.db", ".dump", false),
        ("old.db", ".schema", true),
    ] {
        let script = format!("rm -f new.db*; sqlite3 {from} {what} | sqlite3 new.db && \"$@\"");
        crate::in_shell(&project, &script, &["store", "upgrade", "--store", "new.db"]).ok();
        let listed = project.json(&["jobs", "list", "--store", "new.db"]);
        assert_eq!(listed == json!([]), is_empty, "{from} {what}");
        project.run(&["enqueue", "q", "--store", "new.db"]).ok();
    }
}

#[test]
fn a_dump_of_the_schema_alone_is_an_empty_store() {
    let server = Postgres::shared();
    let [today, old] = [server.database(), server.database()];
    Project::on(&today, "").status();
    succeed(psql(&old).arg("-f").arg(workspace().join("tests/data/format-1/store.sql")));
    for source in [&today, &old] {
        let project = Project::on(&server.database(), "").with_plugin("misbehave");
        project.write("schema.sql", succeed(command(postgres::program("pg_dump")).args(["--schema-only", source])));
        succeed(psql(project.store()).arg("-f").arg(project.path("schema.sql")));
        if *source == today {
            assert_eq!(sql(project.store(), "SELECT workrole.enqueue('echo', '1')"), "1");
        }
        let id = project.enqueue("echo", json!(2));
        project.drain();
        assert_eq!(project.job(id)["result"], 2);
    }
}

#[test]
fn every_table_can_be_published() {
    let project = Project::on(&Postgres::shared().database(), "keep_done = '0s'").with_plugin("misbehave");
    sql(project.store(), "CREATE PUBLICATION everything FOR ALL TABLES");
    succeed(psql(project.store()).arg("-f").arg(workspace().join("tests/data/format-1/store.sql")));
    project.run(&["resume"]).ok();
    project.enqueue_with("echo", json!(1), &["--group", "g", "--batch", "b", "--key", "k"]);
    assert!(!project.drain().stderr.contains("replica identity") && project.count("echo", "done") == 0);
    let keyless = "SELECT relname FROM pg_class WHERE relnamespace = 'workrole'::regnamespace AND relkind = 'r'
                   AND oid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary OR indisreplident)";
    assert_eq!(sql(project.store(), keyless), "");
}

//! Stores in different schemas of one PostgreSQL database.

use workrole_tests::postgres::{Postgres, psql, sql, succeed};

use crate::*;

fn production_and_staging() -> [Project; 2] {
    let url = Postgres::shared().database();
    ["", "schema = 'staging'"].map(|config| Project::on(&url, config).with_plugin("misbehave"))
}

#[test]
fn tables_and_functions_are_apart() {
    let [production, staging] = production_and_staging();
    let waiting = production.enqueue_with("echo", json!("production"), &["--key", "k"]);
    production.run(&["pause"]).ok();
    staging.enqueue_with("echo", json!("staging"), &["--key", "k"]);
    sql(staging.store(), "SET search_path = workrole; SELECT staging.enqueue('echo', to_jsonb('by SQL'::text))");
    staging.drain();
    assert_eq!(Vec::from_iter(staging.jobs("echo").iter().map(|job| job["result"].clone())), ["staging", "by SQL"]);
    assert_eq!((production.jobs("echo").len(), &production.job(waiting)["state"]), (1, &json!("ready")));

    assert_eq!(production.json(&["jobs", "list", "--schema", "staging"]).as_array().unwrap().len(), 2);
    let listed =
        production.finish(production.command(&["jobs", "list", "--json"]).env("WORKROLE_SCHEMA", "staging"), "");
    assert_eq!(listed.ok().json().as_array().unwrap().len(), 2);

    sql(staging.store(), "DROP SCHEMA workrole CASCADE");
    let id = sql(staging.store(), "SELECT id FROM staging.enqueue_job('echo', '3'::json, '{\"batch\": \"b\"}')");
    staging.drain();
    assert_eq!(staging.job(id.parse().unwrap())["result"], 3);
    assert_eq!(sql(staging.store(), "SELECT to_regnamespace('workrole')"), "");
}

#[test]
fn locks_are_apart() {
    let [production, staging] = production_and_staging();
    let mut application = Application::begin(&production);
    application.ask("SELECT id FROM workrole.enqueue_job('echo', '1', '{\"key\": \"k\", \"batch\": \"b\"}')");
    // The lock of a migration, and the tables.
    application.ask(
        "LOCK workrole.properties, workrole.jobs; SELECT 1 FROM pg_advisory_xact_lock(x'776f726b726f6c65'::bigint)",
    );
    let id = staging.enqueue_with("echo", json!(2), &["--key", "k", "--batch", "b"]);
    staging.drain();
    assert_eq!(staging.job(id)["result"], 2);
    application.end("COMMIT");
}

#[test]
fn notifications_are_apart() {
    let [production, staging] = production_and_staging();
    production.status();
    let host = staging.start();
    let listeners = "SELECT query FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN \"%'";
    eventually(|| sql(staging.store(), listeners) == "LISTEN \"staging\"");
    assert_eq!(host.stop(), Some(0));

    let by_command = format!("\\! {} enqueue echo", program("workrole").display());
    for enqueue in ["SELECT staging.enqueue('echo', '1')", &by_command] {
        let mut listener = psql(staging.store());
        listener.current_dir(staging.folder()).args([
            "-c",
            "LISTEN workrole; LISTEN staging",
            "-c",
            enqueue,
            "-c",
            "SELECT",
        ]);
        let heard = succeed(&mut listener);
        assert!(heard.contains("notification \"staging\"") && !heard.contains("\"workrole\""), "{heard}");
    }
}

#[test]
fn a_store_is_copied_between_schemas() {
    let [production, staging] = production_and_staging();
    let (file, other) = (Project::sqlite(""), Postgres::shared().database());
    let id = file.enqueue("echo", json!(1));
    file.run(&["store", "copy", "--to", staging.store(), "--to-schema", "staging"]).ok();
    staging.run(&["store", "copy", "--to", staging.store()]).exits(2).says("the store itself");
    staging.run(&["store", "copy", "--to", "copy.db", "--to-schema", "staging"]).exits(2).says("SQLite");
    staging.run(&["store", "copy", "--to", "copy.db"]).ok();
    staging.run(&["store", "copy", "--to", &other]).ok();
    staging.run(&["store", "copy", "--to", staging.store(), "--to-schema", "workrole"]).ok();
    for copy in [&production, &Project::on(&other, "schema = 'staging'")] {
        assert_eq!(copy.job(id)["payload"], 1);
    }
}

#[test]
fn a_service_gets_the_schema_and_a_reload_keeps_it() {
    let [production, staging] = production_and_staging();
    #[cfg(target_os = "linux")]
    assert!(production.run(&["service", "install", "--print", "--schema", "qa"]).ok().stdout.contains(" --schema qa"));

    let host = staging.start();
    staging.run(&["call", "echo"]).ok();
    staging.configure("schema = 'other'");
    let answers = production.json(&["reload", "--schema", "staging"]);
    assert_eq!(answers[0]["needs_restart"], json!(["schema"]));
    production.run(&["call", "echo", "--schema", "staging"]).ok();
    assert_eq!(host.stop(), Some(0));
}

#[test]
fn a_schema_that_cannot_hold_is_refused() {
    let url = Postgres::shared().database();
    for name in ["", "Staging", "a-b", "a\"b", "pg_temp", &"x".repeat(64)] {
        let project = Project::on(&url, &format!("schema = '{name}'"));
        project.run(&["status"]).exits(2).says("workrole.toml").says("lower-case letters");
        Project::on(&url, "").run(&["status", "--schema", name]).exits(2).says("lower-case letters");
    }
    for name in ["user", "1st", &"x".repeat(63)] {
        Project::on(&url, &format!("schema = '{name}'")).enqueue("q", json!(1));
    }
    let project = Project::sqlite("schema = 'staging'");
    project.run(&["enqueue", "q"]).exits(2).says("`schema`").says("SQLite");
    project.run(&["enqueue", "q", "--store", &url]).ok();
    assert!(!project.path("workrole.db").exists());
}

#[test]
fn a_search_path_is_refused_and_the_key_is_named() {
    let url = Postgres::shared().database();
    for parameter in [
        "search_path=staging",
        "options=-csearch_path%3Dstaging",
        "options=-c%20jit%3Doff%20--Search-Path%3Dstaging",
        "currentSchema=staging",
        "schema=staging",
    ] {
        Project::on(&format!("{url}?{parameter}"), "").run(&["enqueue", "q"]).exits(2).says("the key `schema`");
    }
    let project = Project::on(&url, "");
    project.finish(project.command(&["status"]).env("PGOPTIONS", "-c search_path=a"), "").exits(2).says("PGOPTIONS");
    assert_eq!(sql(&url, "SELECT to_regnamespace('workrole')"), "");
    Project::on(&format!("{url}?schema=public&options=-cjit%3Doff"), "").status();
}

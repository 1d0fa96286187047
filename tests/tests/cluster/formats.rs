//! A store that a later release upgrades while this one has it open.

use workrole::{Client, ErrorKind, NewJob, NewSchedule};

use crate::*;

/// What a release might do that only adds: a new table, and a new column in each of the others.
fn add_revision(project: &Project) {
    let tables = project.sql(match project.is_postgres() {
        true => "SELECT tablename FROM pg_tables WHERE schemaname = 'workrole'",
        false => "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'",
    });
    // One at a time, since to lock them all could be a deadlock with a host.
    for table in tables.unwrap().lines() {
        project.sql(&format!("ALTER TABLE {table} ADD novelty TEXT")).unwrap();
    }
    let record = "INSERT INTO revisions (revision, oldest_release) SELECT revision + 1, oldest_release FROM revisions";
    project.sql(&format!("CREATE TABLE novelties (id BIGINT PRIMARY KEY); {record}")).unwrap();
}

fn raise_format(project: &Project) {
    let raise = match project.is_postgres() {
        true => "UPDATE properties SET value = 99 WHERE name = 'format'",
        false => "PRAGMA user_version = 99",
    };
    project.sql(&format!("INSERT INTO revisions (revision, oldest_release) VALUES (50, '7.1.0'); {raise}")).unwrap();
}

/// Leads jobs through most of the tables.
async fn use_the_store(project: &Project, client: &Client, round: &str) {
    let script = json!([{"log": "a line"}, {"up_to_attempt": [1, {"fail": "once"}]}, {"increment": "rounds"}]);
    let job = NewJob::new("do", &script).key(round).group("g").batch(round);
    let id = client.acting_as("ada").enqueue_job(job).await.unwrap();
    project.run(&["batch", "close", round, "--then", "echo"]).ok();
    project.run(&["limit", "do", "--group", "g", "--rate", "100/s"]).ok();
    assert_eq!(project.wait_state(id, "done")["attempts"], 2);
    eventually(|| project.json(&["batch", "show", round])["state"] == "ended");

    client.set_schedule(NewSchedule::queue(round, "1d", "echo", &0)).await.unwrap();
    client.start_workflow("order", round, &()).await.unwrap();
    client.signal("order", round, "paid", &()).await.unwrap();
    eventually(|| project.json(&["workflow", "show", "order", "--key", round])["state"] == "done");
    client.workflow("order", round).await.unwrap();
    client.status().await.unwrap();
    assert_eq!(project.run(&["call", "do", r#"{"call": ["echo", 7]}"#]).ok().json(), 7);
}

#[tokio::test]
async fn hosts_and_clients_go_on_through_a_revision() {
    let project = Project::misbehaving("work.do.backoff = '1ms'").with_plugin("flows");
    let (before, client) = (project.start(), Client::connect(project.store()).await.unwrap());
    use_the_store(&project, &client, "first").await;
    let running = project.enqueue("do", json!([{"mark": "begun"}, {"wait_for": "revised"}]));
    project.wait_marks("begun", 1);

    add_revision(&project);
    project.write("revised", "");
    project.wait_state(running, "done");
    use_the_store(&project, &client, "second").await;
    assert_eq!((before.stop(), project.marks("begun").len()), (Some(0), 1));

    let after = project.start();
    use_the_store(&project, &client, "third").await;
    assert_eq!(after.stop(), Some(0));
    project.run(&["store", "upgrade"]).ok();
    assert_eq!(project.sql("SELECT count(*) FROM revisions; SELECT count(*) FROM novelties").unwrap(), "2\n0");
}

#[test]
fn a_later_format_is_left_untouched_and_names_the_release_that_it_needs() {
    let project = Project::misbehaving("");
    project.enqueue("echo", json!(1));
    raise_format(&project);
    for command in [&["status"][..], &["enqueue", "echo"], &["store", "upgrade"], &["run"]] {
        project.run(command).exits(2).says("format 99").says("upgrade workrole to 7.1.0 or later");
    }
    assert_eq!(project.sql("SELECT state FROM job_states; SELECT count(*) FROM hosts").unwrap(), "ready\n0");
}

#[test]
fn a_running_host_stops_and_says_why() {
    let project = Project::misbehaving("");
    let mut host = project.start();
    project.wait_state(project.enqueue("echo", json!(1)), "done");
    raise_format(&project);
    assert!(host.wait().says("format 99").says("upgrade workrole to 7.1.0").code.is_some_and(|code| code != 0));
}

#[tokio::test]
async fn a_connected_client_is_refused_and_told_why() {
    let project = Project::new("");
    let client = Client::connect(project.store()).await.unwrap();
    let id = client.enqueue("echo", &1).await.unwrap();
    client.job(id).await.unwrap();
    raise_format(&project);
    let errors = [client.enqueue("echo", &2).await.err(), client.cancel(id).await.err(), client.job(id).await.err()];
    for error in errors.map(|error| error.expect("the client went on")) {
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains("to 7.1.0"), "{error}");
    }
}

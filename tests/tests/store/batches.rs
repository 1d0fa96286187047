//! A batch counts all the work that it was given, and no other.

use workrole::{Client, NewJob, OnDuplicate};

use crate::*;

fn close(project: &Project, name: &str) {
    project.run(&["batch", "close", name, "--then", "last"]).ok();
}

#[test]
fn a_batch_awaits_the_job_that_has_absorbed_its_own() {
    let project = Project::misbehaving("");
    let _host = project.start();
    let running = project.enqueue_with("do", json!({"wait_for": "go"}), &["--key", "running"]);
    project.wait_state(running, "running");
    let kept = project.enqueue_with("do", json!({"permanent": "no"}), &["--key", "kept", "--delay", "1h"]);
    let replaced = project.enqueue_with("do", json!(null), &["--key", "replaced", "--delay", "1h", "--batch", "other"]);
    let done = project.enqueue_with("do", json!(null), &["--key", "done", "--keep-key", "1h"]);
    project.wait_state(done, "done");

    for _twice in 0..2 {
        for (key, rule) in [("running", "keep"), ("kept", "keep"), ("replaced", "replace"), ("done", "keep")] {
            let flags = ["--key", key, "--on-duplicate", rule, "--delay", "1h", "--batch", "b"];
            project.enqueue_with("do", json!(null), &flags);
        }
    }
    close(&project, "b");
    close(&project, "other");
    assert_eq!((&batch(&project, "b")["state"], &batch(&project, "b")["unfinished"]), (&json!("closed"), &json!(3)));

    project.write("go", "");
    project.run(&["jobs", "retry", &kept.to_string()]).ok();
    eventually(|| batch(&project, "b")["unfinished"] == 1);
    assert!(project.jobs("last").is_empty());
    project.run(&["jobs", "cancel", &replaced.to_string()]).ok();
    assert_eq!([counts_at_end(&project, "b"), counts_at_end(&project, "other")], [[1, 1, 1], [0, 0, 1]]);
}

#[tokio::test]
async fn jobs_that_share_a_key_in_one_commit_count_once_in_each_batch() {
    for rule in [OnDuplicate::Keep, OnDuplicate::Replace] {
        let project = Project::misbehaving("");
        let client = Client::connect(project.store()).await.unwrap();
        let jobs = ["a", "a", "b"].map(|batch| NewJob::new("echo", &1).key("k").on_duplicate(rule).batch(batch));
        client.enqueue_all(jobs).await.unwrap();
        for name in ["a", "b"] {
            close(&project, name);
        }
        assert!(project.jobs("last").is_empty());
        let _host = project.start();
        assert_eq!(["a", "b"].map(|name| counts_at_end(&project, name)), [[1, 0, 0]; 2]);
    }
}

#[test]
fn a_cancelled_batch_ends_and_leaves_the_job_that_it_awaited() {
    let project = Project::misbehaving("");
    let _host = project.start();
    let outsider = project.enqueue_with("echo", json!(1), &["--key", "k", "--delay", "1h"]);
    project.enqueue_with("echo", json!(2), &["--key", "k", "--batch", "b"]);
    close(&project, "b");
    project.run(&["batch", "cancel", "b"]).ok();
    assert_eq!(counts_at_end(&project, "b"), [0, 0, 1]);
    assert_eq!(project.job(outsider)["state"], "scheduled");
}

#[test]
fn by_sql_a_batch_awaits_a_job_that_ends_while_the_transaction_is_open() {
    let project = on_postgres("");
    let _host = project.start();
    let holder = project.enqueue_with("do", json!([{"wait_for": "go"}, {"mark": "end"}]), &["--key", "k"]);
    project.wait_state(holder, "running");
    let mut application = Application::join(&project);
    for _twice in 0..2 {
        let answer =
            application.ask(r#"SELECT id FROM workrole.enqueue_job('do', 'null', '{"key": "k", "batch": "b"}')"#);
        assert_eq!(answer, holder);
    }
    project.write("go", "");
    project.wait_marks("end", 1);
    application.end("SELECT workrole.close_batch('b', 'last'); COMMIT");
    assert_eq!(counts_at_end(&project, "b"), [1, 0, 0]);
}

#[test]
fn a_batch_does_not_count_a_job_of_an_earlier_one_of_its_name() {
    let project =
        Project::misbehaving("keep_done = '0s'\nkeep_dead = '0s'\n[work.do]\nkeep_dead = '1h'\nkeep_done = '1h'");
    let _host = project.start();
    project.write("broken", "");
    let dead = project.enqueue_with("do", json!({"if_exists": ["broken", {"permanent": "no"}]}), &["--batch", "b"]);
    let cancelled = project.enqueue_with("do", json!(null), &["--batch", "b", "--delay", "1h"]);
    project.wait_state(dead, "dead");
    project.run(&["jobs", "cancel", &cancelled.to_string()]).ok();
    project.run(&["batch", "close", "b"]).ok();
    eventually(|| project.run(&["batch", "show", "b"]).code == Some(1));

    project.wait_state(project.enqueue_with("do", json!({"permanent": "no"}), &["--batch", "b"]), "dead");
    assert_eq!(project.json(&["jobs", "list", "--batch", "b"]).as_array().unwrap().len(), 1);
    std::fs::remove_file(project.path("broken")).unwrap();
    for old in [dead, cancelled] {
        project.run(&["jobs", "retry", &old.to_string()]).ok();
        project.wait_state(old, "done");
    }
    close(&project, "b");
    assert_eq!(counts_at_end(&project, "b"), [0, 1, 0]);
}

#[test]
fn closing_again_under_another_trace_changes_nothing() {
    let project = Project::new("");
    let site = Site::start(&project);
    let close = |span: &str, body: Value| {
        let header = format!("traceparent: 00-{}-{}-01", "a".repeat(32), span.repeat(16));
        site.send("POST", "/api/v1/batches/b/close", &[&header], &body.to_string()).status
    };
    assert_eq!(["1", "2"].map(|span| close(span, json!({"then": "last"}))), [200; 2]);
    project.run(&["batch", "close", "b", "--then", "last"]).ok();
    assert_eq!([json!({"then": "other"}), json!({})].map(|body| close("3", body)), [409; 2]);
    project.run(&["batch", "close", "b", "--then", "last", "1"]).exits(1).says("another last job");
    assert_eq!(project.jobs("last").len(), 1);
}

#[tokio::test]
async fn by_sql_closing_again_changes_nothing_whatever_the_first_meta() {
    let project = on_postgres("");
    let client = Client::connect(project.store()).await.unwrap();
    client.close_batch("b", Some(NewJob::new("last", &1).meta("request", "17"))).await.unwrap();
    sql(project.store(), "SELECT workrole.close_batch('b', 'last', '1')");
    for other in ["'b', 'last', '12'", "'b', 'other', '1'", "'b'"] {
        let refused = try_sql(project.store(), &format!("SELECT workrole.close_batch({other})")).unwrap_err();
        assert!(refused.contains("another last job"), "{refused}");
    }
    assert_eq!(project.jobs("last").len(), 1);
}

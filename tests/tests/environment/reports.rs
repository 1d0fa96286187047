//! What a host says of things that would otherwise pass in silence.

use workrole_tests::*;

#[test]
fn hosts_that_disagree_on_a_limit_say_so() {
    let project = Project::misbehaving("[work.do]\nglobal_concurrency = 1\nrate = '60/min'");
    let _first = project.start();
    eventually(|| project.status()["hosts"][0]["works"].as_array().is_some_and(|works| !works.is_empty()));
    project.configure("[work.do]\nglobal_concurrency = 5\nrate = '60/1m'");
    project.start().wait_log("this one has global_concurrency = 5, rate = 60/1m, and");
    let _second = project.start();
    eventually(|| project.run(&["status"]).ok().stdout.contains("hosts disagree on the limits of \"do\""));
}

#[test]
fn a_run_until_idle_says_what_it_has_left() {
    let project = Project::misbehaving("[work.echo]\nrate = '1/day'");
    project.enqueue_all("echo", [json!(1), json!(2), json!(3)]);
    project.drain().says("jobs are left queue=\"echo\" ready=2").says("at its rate limit of 1/day");
}

#[test]
fn a_skipped_tick_is_logged_and_counted() {
    let project = Project::misbehaving("[work.slow]\nuses = 'script'\nschedule = '100ms'\nsettings.run = 'hang'");
    let host = project.start();
    host.wait_log("a tick was skipped");
    eventually(|| project.run(&["status"]).ok().stdout.contains("ticks skipped"));
}

#[test]
fn why_tells_of_a_wait_that_the_work_has_asked_for() {
    let project = Project::misbehaving("");
    let id = project.enqueue("do", json!([{"progress": [0.0, "told to wait"]}, {"later": 60_000}]));
    project.drain();
    let why = project.run(&["why", &id.to_string()]).ok().stdout;
    assert!(why.contains("is put off until") && why.ends_with("which last said: told to wait.\n"), "{why}");
}

#[test]
fn a_death_a_retry_and_a_failed_workflow_each_have_their_line() {
    let project = Project::misbehaving("").with_plugin("flows");
    project.enqueue_all("do", [json!({"fail": "again"}), json!({"permanent": "never"})]);
    let request = r#"{"employee": "ada", "wait": "soon", "on_timeout": "remind"}"#;
    project.run(&["workflow", "start", "vacation", "--key", "k", request]).ok();
    let log = project.drain().stderr;
    for line in
        ["WARN failed work=\"do\"", "ERROR failed for good work=\"do\"", "ERROR failed for good work=\"vacation\""]
    {
        assert!(log.matches(line).count() == 1 && !log.contains("finished"), "{line}: {log}");
    }
}

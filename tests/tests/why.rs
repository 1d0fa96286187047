//! `workrole why`, for each reason that a job may have not to run.

use workrole_tests::*;

/// Waits until the sentence holds `text`, since some of it comes with a heartbeat, and gives the sentence.
#[track_caller]
fn says(project: &Project, id: i64, text: &str) -> String {
    let mut last = String::new();
    eventually(|| {
        let sentence = project.run(&["why", &id.to_string()]).ok().stdout;
        if sentence != last {
            eprint!("{sentence}");
        }
        last = sentence;
        last.contains(text)
    });
    assert!(
        last.starts_with(&format!("Job {id} ")) && last.trim_end().ends_with(['.', '…']) && last.lines().count() == 1
    );
    last
}

/// Fills a slot with a job of this work, until the file `go` exists.
fn occupy(project: &Project, work: &str) -> i64 {
    let id = project.enqueue(work, json!([{"mark": work}, {"wait_for": "go"}]));
    project.wait_marks(work, 1);
    id
}

#[test]
fn a_job_that_is_not_due_unserved_or_paused() {
    let project = Project::misbehaving("[work.poller]\nuses = 'polled'\nsettings.has_work = {echo = false}");
    project.drain();
    let later = project.enqueue_with("echo", json!(1), &["--at", "2090-01-02T03:04:05Z"]);
    says(&project, later, "is not due until 2090-01-02T03:04:05.000Z (in ");
    says(&project, project.enqueue("ecko", json!(1)), r#"no host has the work "ecko"; the nearest is "echo"."#);
    says(&project, project.enqueue("poller", json!(1)), r#""poller" is a polled work, which takes no jobs"#);

    let id = project.enqueue("echo", json!(1));
    says(&project, id, r#"is ready, but no host that is running has the work "echo"."#);
    project.run(&["pause", "echo"]).ok();
    says(&project, id, r#""echo" is paused; `workrole resume echo` lifts that"#);
    project.run(&["pause"]).ok();
    says(&project, id, "everything is paused; `workrole resume` lifts that");
    project.run(&["why", "999"]).exits(1).says("there is no job 999");
}

#[test]
fn a_job_that_runs_backs_off_or_has_ended() {
    let project = Project::misbehaving("[work.do]\nbackoff = '1h'");
    let _host = project.start();
    says(&project, project.enqueue("echo", json!(1)), "is done.");
    let failing = project.enqueue("do", json!({"fail": "no disk\nat all."}));
    assert!(says(&project, failing, "is backing off until ").ends_with("attempt 1 failed with: no disk at all.\n"));
    let dead = project.enqueue("do", json!({"permanent": "é".repeat(5000)}));
    assert!(says(&project, dead, "is dead after attempt 1 failed with: éé").len() < 400);

    let running = project.enqueue("do", json!([{"mark": "started"}, {"block_until": "go"}]));
    project.wait_marks("started", 1);
    says(&project, running, "is running on ");
    project.run(&["jobs", "cancel", &failing.to_string()]).ok();
    says(&project, failing, "was cancelled by ");
    project.write("go", "");
}

#[test]
fn a_job_whose_work_is_at_a_limit() {
    let project = Project::misbehaving(
        "concurrency = 8
         work.local = {uses = 'script', concurrency = 1}
         work.global = {uses = 'script', global_concurrency = 1}
         work.rated = {uses = 'script', rate = '1/h'}",
    );
    let _host = project.start();
    for (work, limit) in [
        ("local", "concurrency limit of 1"),
        ("global", "global_concurrency limit of 1"),
        ("rated", "rate limit of 1/h until "),
    ] {
        occupy(&project, work);
        says(&project, project.enqueue(work, json!([])), &format!("is ready, but {work:?} is at its {limit}"));
    }
}

#[test]
fn a_job_is_outranked_only_by_a_work_that_could_start() {
    let project = Project::misbehaving(
        "concurrency = 1
         lease = '6s'
         work.urgent = {uses = 'script', priority = 20}
         work.rated = {uses = 'script', priority = 30, rate = '1/h'}",
    );
    let _host = project.start();
    project.wait_state(project.enqueue("rated", json!([])), "done");
    occupy(&project, "do");
    project.enqueue("rated", json!([]));
    let id = project.enqueue("echo", json!(1));
    says(&project, id, r#"is at its concurrency limit of 1, busy with "do" (priority 0)."#);
    project.enqueue("urgent", json!([]));
    says(&project, id, r#"is ready, but it is outranked by "urgent" (priority 20 over 0)."#);
    project.run(&["pause", "urgent"]).ok();
    says(&project, id, r#"busy with "do" (priority 0)."#);
}

#[test]
fn a_job_whose_host_is_starting_or_cannot_construct_its_work() {
    let project = Project::misbehaving(
        "lease = '6s'
         work.set-up = {uses = 'once', settings.run = {wait_for = 'go'}}
         work.broken = {uses = 'script', backoff = '1h', settings.construct = {fail = 'no database'}}",
    );
    let id = project.enqueue("broken", json!([]));
    let _host = project.start();
    says(&project, id, " is starting.");
    project.write("go", "");
    assert!(says(&project, id, "is backing off").contains("no database"));
}

#[test]
fn a_workflows_job_names_what_its_instance_waits_for() {
    let project = Project::new("").with_plugin("sample-vacation");
    let input = json!({"employee": "ada@example.com", "wait": "3 days", "on_timeout": "terminate"});
    project.run(&["workflow", "start", "vacation", "--key", "june", &input.to_string()]).ok();
    project.drain();
    let id = project.json(&["workflow", "show", "vacation", "--key", "june"])["job"].as_i64().unwrap();
    says(
        &project,
        id,
        r#"runs the instance "june" of "vacation", which waits for the signal "decision", and is not due"#,
    );
}

//! What a work can do, however it is hosted.

use workrole_tests::*;

use crate::hosting::{Hosting, however_hosted};

however_hosted!(
    a_drop_in_runs_where_isolation_says,
    timers_sockets_and_stdout_work,
    plain_functions_may_block_side_by_side,
    a_panic_is_a_failed_attempt_with_its_message,
    a_timeout_fails_the_attempt,
    progress_shows_and_cancellation_is_heard,
    attached_effects_need_a_success_and_direct_ones_do_not,
    version_checks_lose_no_update,
    works_are_constructed_once_and_only_when_needed,
    a_failing_constructor_uses_no_attempt,
    settings_are_typed,
    one_time_works_go_first_by_priority,
    a_failing_one_time_work_stops_the_host_by_name,
);

fn a_drop_in_runs_where_isolation_says(hosting: Hosting) {
    let project = hosting.project("");
    let host = hosting.start(&project);
    let job = project.wait_state(project.enqueue("do", json!("pid")), "done");
    assert_eq!(job["result"] != host.pid(), hosting.isolated);
}

fn timers_sockets_and_stdout_work(hosting: Hosting) {
    let project = hosting.project("");
    // Without isolation, an application's stdout is the test's own.
    let lines = if hosting.embedded { 0 } else { 5000 };
    let id = project.enqueue("do", json!([{"sleep": 20}, {"flood": lines}, {"socket": "ping"}]));
    hosting.drain(&project).unwrap();
    assert_eq!(project.job(id)["result"], "ping");
}

fn plain_functions_may_block_side_by_side(hosting: Hosting) {
    let project = hosting.project("concurrency = 40");
    project.enqueue_all("meet", vec![json!(40); 40]);
    hosting.drain(&project).unwrap();
    assert_eq!((project.count("meet", "done"), project.count("met", "ready")), (40, 40));
}

fn a_panic_is_a_failed_attempt_with_its_message(hosting: Hosting) {
    let project = hosting.project("[work.flaky]\nuses = 'script'\nbackoff = '1ms'\nsettings = { HERE }");
    let id = project.enqueue("flaky", json!([{"mark": "try"}, {"up_to_attempt": [1, {"panic": "out of cheese"}]}]));
    let _host = hosting.start(&project);
    let job = project.wait_state(id, "done");
    assert!(job["attempts"] == 2 && job["errors"][0]["error"].as_str().unwrap().contains("out of cheese"), "{job}");
    let marks = project.marks("try");
    assert!(marks.iter().map(|mark| (mark.job, mark.attempt, mark.pid)).eq([1, 2].map(|n| (
        Some(id),
        n,
        marks[0].pid
    ))));
}

fn a_timeout_fails_the_attempt(hosting: Hosting) {
    let project = hosting.project("[work.slow]\nuses = 'script'\ntimeout = '100ms'\nattempts = 1");
    let id = project.enqueue("slow", json!("hang"));
    hosting.drain(&project).unwrap();
    let job = project.job(id);
    assert_eq!([&job["state"], &job["error"]], ["dead", "timed out after 100ms"]);
}

fn progress_shows_and_cancellation_is_heard(hosting: Hosting) {
    let project = hosting.project("");
    let id = project.enqueue("do", json!([{"progress": [0.5, "half"]}, "cancelled", {"mark": "cleaned up"}]));
    let _host = hosting.start(&project);
    eventually(|| project.job(id)["progress"] == json!({"fraction": 0.5, "message": "half"}));
    project.run(&["jobs", "cancel", &id.to_string()]).ok();
    project.wait_state(id, "cancelled");
    assert_eq!(project.labels(), ["cleaned up"]);
}

fn attached_effects_need_a_success_and_direct_ones_do_not(hosting: Hosting) {
    let project = hosting.project("concurrency = 1");
    for (name, ending) in [("good", json!({"echo": 1})), ("bad", json!({"permanent": "no"}))] {
        let (now, then) = (format!("{name}-now"), format!("{name}-then"));
        let direct = [json!({"enqueue": ["out", now]}), json!({"write": [now, 1]})];
        let attached = [json!({"follow_up": ["out", then]}), json!({"write_on_success": [then, 1]})];
        project.enqueue("do", [&direct[..], &attached, &[ending]].concat().into());
    }
    let reads =
        project.enqueue_all("do", ["good-now", "good-then", "bad-now", "bad-then"].map(|key| json!({"read": key})));
    hosting.drain(&project).unwrap();
    assert!(project.jobs("out").iter().map(|job| &job["payload"]).eq(["good-now", "good-then", "bad-now"]));
    let read: Value = reads.into_iter().map(|id| project.job(id)["result"].clone()).collect();
    assert_eq!(read, json!([1, 1, 1, null]));
}

fn version_checks_lose_no_update(hosting: Hosting) {
    let project = hosting.project("");
    project.enqueue_all("do", vec![json!({"increment": "n"}); 30]);
    hosting.drain(&project).unwrap();
    let jobs = project.jobs("do");
    let mut sums: Vec<_> = jobs.iter().filter_map(|job| job["result"].as_u64()).collect();
    sums.sort();
    assert_eq!(sums, Vec::from_iter(1..=30));
    assert!(jobs.iter().all(|job| job["attempts"] == 1));
}

fn works_are_constructed_once_and_only_when_needed(hosting: Hosting) {
    let work =
        |name| format!("[work.{name}]\nuses = 'fixed'\nsettings = {{ HERE, construct = {{ mark = '{name}' }} }}\n");
    let project = hosting.project(&(work("used") + &work("unused")));
    project.run(&["plugins"]).ok();
    project.run(&["check"]).ok();
    hosting.drain(&project).unwrap();
    assert!(project.labels().is_empty());
    project.enqueue_all("used", vec![Value::Null; 20]);
    hosting.drain(&project).unwrap();
    assert_eq!((project.labels(), project.count("used", "done")), (vec!["used".into()], 20));
}

fn a_failing_constructor_uses_no_attempt(hosting: Hosting) {
    let project = hosting.project(
        "[work.picky]\nuses = 'fixed'\nattempts = 1\nsettings = { HERE, construct = { if_exists = ['down', { panic = 'no pool' }] } }",
    );
    project.write("down", "");
    let id = project.enqueue("picky", json!(1));
    let _host = hosting.start(&project);
    eventually(|| project.run(&["why", &id.to_string()]).ok().stdout.contains("no pool"));
    std::fs::remove_file(project.path("down")).unwrap();
    assert_eq!(project.wait_state(id, "done")["errors"], json!([]));
}

fn settings_are_typed(hosting: Hosting) {
    let project = hosting.project("[work.order]\nsettings = { price = 7 }");
    let id = project.enqueue("order", json!({"customer": "ada", "lines": [{"count": 1}, {"count": 2}]}));
    hosting.drain(&project).unwrap();
    assert_eq!(project.job(id)["result"], "ada owes 21");

    let error = hosting.drain(&hosting.project("[work.order]\nsettings = { price = 'seven' }")).unwrap_err();
    assert!(["workrole.toml:3", "order", "price", "seven"].iter().all(|word| error.contains(word)), "{error}");
}

fn once(name: &str, priority: i32, step: &str) -> String {
    format!(
        "[work.{name}]\nuses = 'once'\npriority = {priority}\nsettings = {{ HERE, run = [{step}, {{ mark = '{name}' }}] }}\n"
    )
}

fn one_time_works_go_first_by_priority(hosting: Hosting) {
    let project = hosting.project(&(once("a", -5, "'pid'") + &once("b", -1, "{ sleep = 50 }")));
    project.enqueue("do", json!({"mark": "job"}));
    hosting.drain(&project).unwrap();
    hosting.drain(&project).unwrap();
    assert_eq!(project.labels(), ["b", "a", "job", "b", "a"]);
}

fn a_failing_one_time_work_stops_the_host_by_name(hosting: Hosting) {
    let project = hosting.project(&(once("migrate", 1, "{ fail = 'no table' }") + &once("later", 0, "'pid'")));
    project.enqueue("do", json!({"mark": "job"}));
    let error = hosting.drain(&project).unwrap_err();
    assert!(error.contains(r#""migrate" failed: no table"#), "{error}");
    assert!(project.labels().is_empty());
}

//! What a host says, and when it says nothing.

use workrole_tests::*;

#[test]
fn each_run_is_logged_before_and_after_as_text() {
    let project = Project::misbehaving("");
    let good = project.enqueue("echo", json!(1));
    let bad = project.enqueue("do", json!({"permanent": "no paper\nINFO forged \u{1b}[31m"}));
    let output = project.drain();
    let logged = |words: &[&str]| output.stderr.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(logged(&["started", "echo", &format!("job={good}")]), "{output:?}");
    assert!(logged(&["finished", "echo", &format!("job={good}"), "duration_ms="]), "{output:?}");
    assert!(logged(&["failed", &format!("job={bad}"), "duration_ms=", "no paper", "forged"]), "{output:?}");
    assert!(output.stdout.is_empty() && !output.stderr.contains('\u{1b}'), "{output:?}");
}

#[test]
fn json_logs_are_an_object_a_line_and_place_a_plugins_events_in_their_job() {
    for isolation in ["process", "none"] {
        let project = Project::misbehaving(&format!("isolation = '{isolation}'"));
        let id = project.enqueue("do", json!({"log": "hello from the plugin"}));
        let output = project.run(&["run", "--until-idle", "--log-format", "json"]).ok();
        let lines: Vec<Value> = output.stderr.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
        let position = |message: &str| {
            let found = lines.iter().position(|line| line["message"].as_str().is_some_and(|m| m.starts_with(message)));
            let line = &lines[found.unwrap_or_else(|| panic!("no {message:?} in {output:?}"))];
            let field = |name| line.get(name).unwrap_or(&line["span"][name]);
            assert_eq!((field("work"), field("job")), (&json!("do"), &json!(id)), "{line}");
            found.unwrap()
        };
        let order = ["started", "hello from the plugin", "finished"].map(position);
        assert!(order.is_sorted() && lines[order[2]]["duration_ms"].is_number(), "{output:?}");
        assert!(lines[order[1]].to_string().contains("answer"), "{output:?}");
    }
}

#[test]
fn idling_logs_nothing() {
    let project = Project::misbehaving(
        "lease = '2s'\n[work.p]\nuses = 'polled'\npoll = '50ms'\nsettings = { has_work = [{ mark = 'asked' }, { echo = false }] }",
    );
    let host = project.start();
    project.enqueue("echo", json!(1));
    host.wait_log("finished");
    let (before, asked) = (host.log(), project.marks("asked").len());
    project.wait_marks("asked", asked + 50);
    assert_eq!(host.log(), before);
}

#[test]
fn a_secret_is_hidden_in_a_plugins_events_panics_and_errors() {
    let project = Project::misbehaving(
        "[work.leaky]\nuses = 'once'\nsettings = { run = [{ log = { env = 'SECRET' } }, { panic = { env = 'SECRET' } }] }",
    );
    let output = project.finish(project.command(&["run"]).env("SECRET", "hunter2"), "").exits(1).says("panicked: ***");
    assert!(!output.stderr.contains("hunter2"), "{output:?}");
}

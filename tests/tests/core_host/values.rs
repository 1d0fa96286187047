//! Payloads, results and errors come back as they went in.

use workrole_tests::*;

use crate::error;

#[test]
fn nul_is_kept_in_payloads_and_results_and_escaped_in_errors() {
    let project = Project::misbehaving("");
    let scripts =
        [json!({"echo": 1}), json!({"echo": {"a\0": "b\0c"}}), json!({"permanent": "x\0y"}), json!({"echo": 2})];
    project.enqueue_all("do", scripts.clone());
    project.drain();
    let jobs = project.jobs("do");
    assert!(jobs.iter().map(|job| &job["payload"]).eq(&scripts));
    assert_eq!([0, 1, 3].map(|n| &jobs[n]["result"]), [&json!(1), &json!({"a\0": "b\0c"}), &json!(2)]);
    assert_eq!((&jobs[2]["state"], error(&jobs[2])), (&json!("dead"), r"x\0y"));
}

#[test]
fn invalid_utf8_is_refused_at_enqueue_and_stores_nothing() {
    let project = Project::new("");
    let mut enqueue = project.command(&["enqueue", "echo", "--file", "-"]);
    let output = project.finish(&mut enqueue, b"1\n\"\xff\xfe\"\n3\n");
    assert_ne!(output.says("2").code, Some(0));
    assert_eq!(project.count("echo", "ready"), 0);
}

#[test]
fn invalid_utf8_from_a_program_harms_no_other_job() {
    let project = Project::new(
        r#"
        [work.bytes]
        uses = "exec"
        attempts = 1
        settings = { command = ["sh", "-c", 'read code; printf "a\377\0b"; printf "c\377\0d" >&2; exit $code'] }"#,
    );
    project.enqueue_all("bytes", [0, 1, 0].map(Value::from));
    project.drain();
    let jobs = project.jobs("bytes");
    assert_eq!([&jobs[0]["result"], &jobs[2]["result"]], ["a\u{fffd}\0b"; 2]);
    assert!(error(&jobs[1]).contains("c\u{fffd}\\0d"), "{}", jobs[1]);
}

#[test]
fn long_numbers_keep_their_digits_through_delay_retry_compensation_and_display() {
    const NUMBERS: &str = "[9007199254740993,18446744073709551615,123456789012345678901234567890,0.10]";
    let project = Project::misbehaving(
        r#"
        [work.flaky]
        uses = "fixed"
        backoff = "10ms"
        settings = { run = { up_to_attempt = [1, { fail = "once" }] } }
        [work.doomed]
        uses = "fixed"
        compensate = "echo"
        settings = { run = { permanent = "no" } }"#,
    );
    let _host = project.start();
    for queue in ["flaky", "doomed"] {
        project.run(&["enqueue", queue, NUMBERS, "--delay", "50ms"]).ok();
    }
    for queue in ["flaky", "echo"] {
        eventually(|| project.count(queue, "done") == 1);
        let id = project.jobs(queue)[0]["id"].to_string();
        for args in [&["jobs", "show", &id][..], &["jobs", "show", &id, "--json"]] {
            let shown: String = project.run(args).ok().stdout.split_whitespace().collect();
            assert_eq!(shown.matches(NUMBERS).count(), 2, "the payload and the result in {shown}");
        }
    }
}

#[test]
fn a_payload_at_the_size_limit_runs_and_one_past_it_is_refused() {
    let project = Project::misbehaving("");
    let text = |json_bytes: usize| json!("x".repeat(json_bytes - 2));
    let id = project.enqueue_all("echo", [text(4 << 20)])[0];
    project.drain();
    assert!(project.job(id)["result"] == text(4 << 20));

    let mut enqueue = project.command(&["enqueue", "echo", "--file", "-"]);
    assert_ne!(project.finish(&mut enqueue, text((4 << 20) + 1).to_string()).says("4 MiB").code, Some(0));
    let nested = "[".repeat(101) + &"]".repeat(101);
    assert_ne!(project.run(&["enqueue", "echo", &nested]).says("100 levels").code, Some(0));
    assert_eq!(project.count("echo", "ready"), 0);
}

#[test]
fn a_payload_that_does_not_fit_is_retried_and_names_the_field() {
    let project = Project::new("[work.order]\nattempts = 3\nbackoff = '0s'").with_plugin("typed");
    let payload = json!({"customer": "ada", "lines": [{"count": "three"}]});
    let id = project.enqueue("order", payload.clone());
    project.drain();
    let job = project.job(id);
    assert_eq!([&job["state"], &job["attempts"], &job["payload"]], [&json!("dead"), &json!(3), &payload]);
    assert!(error(&job).contains("lines[0].count"), "{job}");
}

#[test]
fn around_hears_of_a_timeout() {
    let project = Project::new("[work.order]\nattempts = 1\ntimeout = '1s'").with_plugin("typed");
    let id = project.enqueue_with("order", json!({"customer": "undecided", "lines": []}), &["--meta", "tenant=acme"]);
    project.drain().says("a run of acme has failed");
    assert!(error(&project.job(id)).contains("timed out"));
}

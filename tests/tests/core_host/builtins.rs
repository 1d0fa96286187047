//! `exec` and `watch-folder` under a real host. `builds` runs these tests again with the two as drop-ins.

use workrole_tests::*;

use crate::with_builtins;

#[test]
fn the_three_exec_templates_run_programs() {
    let config = r#"
        [work.prepare]
        uses = "exec-once"
        settings = { command = ["touch", "todo"] }
        [work.collect]
        uses = "exec-poll"
        settings = { has_work = ["test", "-e", "todo"], command = ["mv", "todo", "collected"] }
        [work.wrap]
        uses = "exec"
        settings = { command = ["sh", "-c", 'echo "[$WORKROLE_JOB_ID, $WORKROLE_ATTEMPT, $(cat)]"'], output = "json" }
        [work.broken]
        uses = "exec"
        attempts = 1
        settings = { command = ["sh", "-c", "echo out of ink >&2; exit 3"] }"#;
    let project = with_builtins(config);
    let (wrapped, broken) = (project.enqueue("wrap", json!({"n": 1})), project.enqueue("broken", Value::Null));
    project.drain();
    assert!(project.path("collected").exists());
    assert_eq!(project.job(wrapped)["result"], json!([wrapped, 1, {"n": 1}]));
    assert!(project.job(broken)["error"].to_string().contains("out of ink"));
}

#[test]
fn a_timeout_or_a_cancel_ends_a_programs_whole_tree() {
    let settings = r#"settings = { command = ["sh", "-c", "sleep 600 & echo $! > $WORKROLE_JOB_ID.pid; wait"] }"#;
    let config = format!(
        "[work.slow]\nuses = 'exec'\ntimeout = '3s'\nattempts = 1\n{settings}\n[work.unwanted]\nuses = 'exec'\n{settings}"
    );
    let project = with_builtins(&config);
    let ids = ["slow", "unwanted"].map(|queue| project.enqueue(queue, Value::Null));
    let _host = project.start();
    let pids = ids.map(|id| eventually_some(|| project.read(&format!("{id}.pid")).trim().parse().ok()));
    project.run(&["jobs", "cancel", &ids[1].to_string()]).ok();
    assert!(project.wait_state(ids[0], "dead")["error"].to_string().contains("timed out"));
    project.wait_state(ids[1], "cancelled");
    eventually(|| !pids.into_iter().any(is_alive));
}

#[test]
fn watch_folder_makes_one_job_of_each_finished_file_across_restarts() {
    let config = r#"
        [work.inbox]
        uses = "watch-folder"
        poll = "20ms"
        settings = { folder = "inbox", queue = "import", settle = "100ms" }"#;
    let project = with_builtins(config);
    project.write("inbox/late.csv.part", "12");
    project.write("inbox/early.csv", "1");
    let host = project.start();
    eventually(|| project.count("import", "ready") == 1);
    assert_eq!(host.stop(), Some(0));

    let _host = project.start();
    std::fs::rename(project.path("inbox/late.csv.part"), project.path("inbox/late.csv")).unwrap();
    eventually(|| project.count("import", "ready") >= 2);
    let jobs = project.jobs("import");
    assert!(jobs.iter().map(|job| &job["payload"]["name"]).eq(["early.csv", "late.csv"]), "{jobs:?}");
}

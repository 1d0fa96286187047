//! A host's states, its stop, and pausing.
#![cfg(unix)]

use workrole_tests::*;

#[track_caller]
fn wait_host(project: &Project, state: &str) {
    eventually(|| project.status()["hosts"][0]["state"] == state);
}

#[track_caller]
fn assert_handed_back(project: &Project, id: i64) {
    let job = project.job(id);
    assert_eq!((&job["state"], &job["attempts"], &job["interruptions"]), (&json!("ready"), &json!(0), &json!(0)));
}

#[test]
fn a_host_is_starting_running_paused_draining_and_gone() {
    let project = Project::misbehaving("[work.set-up]\nuses = 'once'\nsettings = { run = { wait_for = 'set' } }");
    let running = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}]));
    let mut host = project.start();
    wait_host(&project, "starting");
    assert_eq!(project.job(running)["state"], "ready");
    project.write("set", "");
    wait_host(&project, "running");
    project.wait_marks("start", 1);
    project.run(&["pause"]).ok();
    wait_host(&project, "paused");
    project.run(&["resume"]).ok();
    wait_host(&project, "running");

    host.signal(libc::SIGTERM);
    wait_host(&project, "draining");
    let late = project.enqueue("echo", json!(1));
    project.write("go", "");
    host.wait().ok();
    assert_eq!(project.job(running)["state"], "done");
    assert_handed_back(&project, late);
    assert_eq!((project.marks("start").len(), &project.status()["hosts"]), (1, &json!([])));
}

#[test]
fn past_grace_a_stop_cancels_allows_clean_up_and_hands_back() {
    let project = Project::misbehaving("grace = '1s'\n[work.do]\nattempts = 1");
    let id = project.enqueue("do", json!([{"mark": "start"}, "cancelled", {"sleep": 50}, {"mark": "clean"}]));
    let host = project.start();
    project.wait_marks("start", 1);
    let asked = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    assert_eq!(host.stop(), Some(0));
    assert!(project.marks("clean")[0].at >= asked + 1000, "it was cancelled within grace");
    assert_handed_back(&project, id);
}

#[test]
fn a_job_that_ignores_cancellation_does_not_hold_a_stop() {
    for isolation in ["process", "none"] {
        let config = format!("isolation = '{isolation}'\ngrace = '100ms'\nlease = '1s'\nwork.do.attempts = 1");
        let project = Project::misbehaving(&config);
        let id = project.enqueue("do", json!([{"mark": "start"}, {"block_until": "go"}]));
        let host = project.start();
        let pid = project.wait_marks("start", 1)[0].pid;
        assert_eq!(host.stop(), Some(0));
        assert!(!is_alive(pid));
        if isolation == "process" {
            assert_handed_back(&project, id);
        } else {
            assert_eq!(project.job(id)["state"], "running", "it ran until the exit, so it must be rescued");
        }
        project.write("go", "");
        let _next = project.start();
        assert_eq!(project.wait_state(id, "done")["attempts"], 1);
    }
}

#[test]
fn a_second_signal_ends_the_wait() {
    let project = Project::misbehaving("grace = '1h'");
    let id = project.enqueue("do", json!([{"mark": "start"}, {"block": 600_000}]));
    let host = project.start();
    project.wait_marks("start", 1);
    host.signal(libc::SIGINT);
    wait_host(&project, "draining");
    assert_eq!(host.stop(), Some(0));
    assert_handed_back(&project, id);
}

#[test]
fn a_stop_ends_a_one_time_work_that_hangs() {
    let project = Project::misbehaving(
        "grace = '100ms'\n[work.set-up]\nuses = 'once'\nsettings = { run = [{ mark = 'start' }, 'hang'] }",
    );
    let host = project.start();
    project.wait_marks("start", 1);
    assert_eq!(host.stop(), Some(0));
}

#[test]
fn a_backup_of_a_store_in_use_can_be_restored() {
    let project = Project::sqlite("lease = '1s'").with_plugin("misbehave");
    let id = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}]));
    let host = project.start();
    project.wait_marks("start", 1);
    let backup = project.path("backup.db");
    rusqlite::Connection::open(project.store()).unwrap().execute("VACUUM INTO ?", [backup.to_str()]).unwrap();
    project.write("go", "");
    project.wait_state(id, "done");
    assert_eq!(host.stop(), Some(0));

    ["workrole.db-wal", "workrole.db-shm"].into_iter().for_each(|file| _ = std::fs::remove_file(project.path(file)));
    std::fs::rename(backup, project.store()).unwrap();
    let _host = project.start();
    project.wait_state(id, "done");
    assert_eq!(project.marks("start").len(), 2);
}

#[test]
fn pauses_hold_across_restarts_and_swaps_and_let_running_work_end() {
    let project = Project::misbehaving(
        "[work.polled]
         uses = 'polled'
         poll = '20ms'
         settings = { has_work = { exists = 'todo' }, run = { remove = 'todo' } }",
    );
    let running = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}]));
    let mut host = project.start();
    project.wait_marks("start", 1);
    project.run(&["pause", "do"]).ok();
    project.run(&["pause"]).ok();
    wait_host(&project, "paused");
    let (held, echo) = (project.enqueue("do", json!(null)), project.enqueue("echo", json!(1)));
    project.write("go", "");
    project.wait_state(running, "done");
    host.kill();

    project.write("todo", "");
    project.drain();
    assert!(project.path("todo").exists());
    assert_eq!(project.job(echo)["state"], "ready");

    let host = project.start();
    host.wait_log("plugin loaded");
    std::fs::copy(library("misbehave"), project.plugin_path("misbehave")).unwrap();
    eventually(|| host.log().matches("plugin loaded").count() == 2);
    project.run(&["resume"]).ok();
    project.wait_state(echo, "done");
    eventually(|| !project.path("todo").exists());
    assert_handed_back(&project, held);
    project.run(&["resume", "do"]).ok();
    project.wait_state(held, "done");
}

//! SIGTERM and Ctrl-C.

use std::os::unix::process::CommandExt;

use workrole_tests::*;

fn start_with_hang_up(project: &Project, handling: libc::sighandler_t) -> Process {
    let mut run = project.command(&["run"]);
    // SAFETY: between fork and exec this makes one system call.
    project.spawn(unsafe { run.pre_exec(move || Ok(_ = libc::signal(libc::SIGHUP, handling))) })
}

fn wait_draining(project: &Project) {
    eventually(|| project.status()["hosts"][0]["state"] == "draining");
}

#[test]
fn one_signal_finishes_what_runs_and_starts_nothing_new() {
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        let project = Project::misbehaving("concurrency = 1");
        let ids = project.enqueue_all("do", vec![json!([{"mark": "start"}, {"wait_for": "go"}]); 2]);
        let mut host = start_with_hang_up(&project, libc::SIG_DFL);
        project.wait_marks("start", 1);
        host.signal(signal);
        wait_draining(&project);
        project.write("go", "");
        host.wait().ok();
        assert_eq!([&project.job(ids[0])["state"], &project.job(ids[1])["state"]], ["done", "ready"]);
        assert_eq!(project.labels(), ["start"]);
    }
}

#[test]
fn a_second_signal_stops_at_once_and_hands_the_job_back() {
    let project = Project::misbehaving("grace = '1h'");
    let id = project.enqueue("do", json!([{"mark": "start"}, {"block_until": "never"}]));
    let mut host = project.start();
    let child = project.wait_marks("start", 1)[0].pid;
    host.signal(libc::SIGTERM);
    wait_draining(&project);
    host.signal(libc::SIGTERM);
    assert!(host.wait().code.is_some());
    eventually(|| !is_alive(child));
    let job = project.job(id);
    assert_eq!([&job["state"], &job["attempts"]], [&json!("ready"), &json!(0)]);
}

#[test]
fn a_job_that_outlasts_grace_is_ready_again_with_its_only_attempt_unused() {
    let project = Project::misbehaving("grace = '200ms'\n[work.do]\nattempts = 1");
    let id = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}]));
    let host = project.start();
    project.wait_marks("start", 1);
    assert_eq!(host.stop(), Some(0));
    let job = project.job(id);
    assert_eq!([&job["state"], &job["attempts"], &job["interruptions"]], [&json!("ready"), &json!(0), &json!(0)]);
    project.write("go", "");
    project.drain();
    assert_eq!(project.job(id)["state"], "done");
}

#[test]
fn a_host_under_nohup_outlives_its_terminal() {
    let project = Project::misbehaving("");
    let host = start_with_hang_up(&project, libc::SIG_IGN);
    for _ in 0..3 {
        project.wait_state(project.enqueue("echo", json!(1)), "done");
        host.signal(libc::SIGHUP);
    }
    assert!(!host.log().contains("stopping"));
}

//! What one run does to the others in its process uses none of their attempts.

use std::process::Stdio;

use super::*;

#[track_caller]
fn assert_done_uncharged(project: &Project, id: i64) {
    let job = eventually_some(|| Some(project.job(id)).filter(|job| job["state"] == "done" || job["state"] == "dead"));
    assert_eq!((&job["state"], &job["errors"]), (&json!("done"), &json!([])), "{job}");
}

/// The works are the suite's, and those that `code` gives to `more`.
fn node(config: &str, code: &str) -> Project {
    let project = Language::TypeScript.project(config);
    project.write("tasks.mjs", include_str!("tasks.mjs").replace("serve([", &format!("{code}\nserve([...more,")));
    project
}

fn blocked_beside_another(language: Language) {
    let project =
        language.project("[work.do]\ntimeout = '2s'\nattempts = 1\n[work.echo]\ntimeout = '1s'\nattempts = 1");
    let _host = project.start();
    assert_done_uncharged(&project, project.enqueue("echo", json!(1)));
    let guilty = project.enqueue("do", json!([{"mark": "start"}, {"spin": 600_000}]));
    project.wait_marks("start", 1);
    assert_done_uncharged(&project, project.enqueue("echo", json!(2)));
    assert_eq!(project.wait_state(guilty, "dead")["error"], "timed out after 2s");
}

#[test]
fn a_blocked_event_loop_costs_only_the_job_that_blocks_it() {
    blocked_beside_another(Language::TypeScript);
}

#[test]
fn a_kept_interpreter_lock_costs_only_the_job_that_keeps_it() {
    blocked_beside_another(Language::Python);
}

#[test]
fn a_job_that_times_out_behind_a_stall_which_then_ends_runs_again() {
    let project = Language::AsyncPython.project("[work.do]\ntimeout = '2s'\nattempts = 1");
    let blocker = "import time\nfrom workrole import work\n@work\nasync def block(ctx):\n    \
                   open('blocked', 'w').close()\n    time.sleep(3)";
    Language::AsyncPython.install(&project, blocker);
    let _host = project.start();
    assert_done_uncharged(&project, project.enqueue("do", json!({"echo": 1})));
    let blocking = project.enqueue("block", json!(null));
    eventually(|| project.path("blocked").exists());
    assert_done_uncharged(&project, project.enqueue("do", json!({"echo": 2})));
    assert_done_uncharged(&project, blocking);
}

#[test]
fn a_drop_in_whose_workers_are_all_blocked_charges_no_job_that_waited_for_one() {
    let project = Project::misbehaving("concurrency = 20\n[work.echo]\ntimeout = '1s'\nattempts = 1");
    let _host = project.start();
    assert_done_uncharged(&project, project.enqueue("echo", json!(1)));
    project.enqueue_all("do", vec![json!([{"mark": "start"}, {"hog": 2500}]); 16]);
    project.wait_marks("start", 16);
    assert_done_uncharged(&project, project.enqueue("echo", json!(2)));
}

#[test]
fn a_promise_that_nobody_awaits_fails_only_a_run_that_is_still_going_on() {
    let project = node(
        "",
        "const refuse = async (ctx, file) => { await steps.wait_for(ctx, file); throw new Error('refused'); };
         const more = [
           work({ name: 'careless' }, (ctx) => void refuse(ctx, 'reject')),
           work({ name: 'early', attempts: 1 }, async () => { Promise.reject(new Error('early')); await setTimeout(1); }),
         ];",
    );
    let host = project.start();
    let innocent = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}]));
    project.wait_marks("start", 1);
    assert_done_uncharged(&project, project.enqueue("careless", json!(null)));
    project.write("reject", "");
    host.wait_log("is an `await` missing? Error: refused");
    assert!(
        project.wait_state(project.enqueue("early", json!(null)), "dead")["error"].as_str().unwrap().contains("early")
    );
    project.write("go", "");
    assert_done_uncharged(&project, innocent);
    assert_eq!(project.marks("start").len(), 1);
}

#[test]
fn a_crash_that_a_finished_job_has_left_behind_is_not_held_against_the_next() {
    let project = node(
        "[work.do]\nattempts = 1",
        "const more = [work({ name: 'careless' }, (ctx) => void steps.wait_for(ctx, 'crash').then(() => process.exit(3)))];",
    );
    let _host = project.start();
    assert_done_uncharged(&project, project.enqueue("careless", json!(null)));
    let innocent = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}]));
    project.wait_marks("start", 1);
    project.write("crash", "");
    project.wait_marks("start", 2);
    project.write("go", "");
    assert_done_uncharged(&project, innocent);
}

#[test]
fn a_flood_of_logs_that_nobody_reads_holds_up_no_outcome() {
    for language in [Language::Rust, Language::Python, Language::TypeScript] {
        // A host that waited for its reader would be found wedged.
        let project = language.project("");
        project.configure(&format!("watchdog = '1900ms'\n{}", project.read("workrole.toml")));
        project.enqueue_all("do", vec![json!({"log": "x".repeat(15_000)}); 100]);
        let mut command = project.command(&["run", "--until-idle"]);
        let mut host = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        eventually(|| project.count("do", "done") == 100 || host.try_wait().unwrap().is_some());
        drop(host.stderr.take());
        assert!(host.wait().unwrap().success());
    }
}

#[test]
fn logs_that_the_host_does_not_take_are_dropped_and_counted() {
    let project = node(
        "",
        "const more = [work({ name: 'flood' }, async (ctx) => {
           mark(ctx, 'start');
           await steps.wait_for(ctx, 'go');
           for (let n = 0; n < 20000; n++) ctx.log.info('x'.repeat(16000));
           mark(ctx, 'end');
         })];",
    );
    let host = project.start();
    let id = project.enqueue("flood", json!(null));
    project.wait_marks("start", 1);
    host.signal(libc::SIGSTOP);
    project.write("go", "");
    let megabytes = memory(project.wait_marks("end", 1)[0].pid, "VmHWM");
    host.signal(libc::SIGCONT);
    assert!(megabytes < 200, "320 MB of lines took {megabytes} MB");
    assert_done_uncharged(&project, id);
    host.wait_log("log lines were dropped");
}

#[test]
fn requests_under_way_share_one_listener_and_a_cancel_gives_them_all_up() {
    let project = node(
        "",
        "import { getEventListeners } from 'node:events';
         const more = [work({ name: 'fan-out' }, async (ctx) => {
           const calls = Array.from({ length: 50 }, () => ctx.call('nobody', null, { timeout: '1h' }));
           mark(ctx, `${getEventListeners(ctx.signal, 'abort').length} listening`);
           await Promise.allSettled(calls);
           mark(ctx, 'given up');
         })];",
    );
    let _host = project.start();
    let id = project.enqueue("fan-out", json!(null));
    eventually(|| project.count("nobody", "ready") == 50);
    project.run(&["jobs", "cancel", &id.to_string()]).ok();
    project.wait_state(id, "cancelled");
    assert_eq!(project.labels(), ["1 listening", "given up"]);
}

#[test]
fn progress_starts_no_thread() {
    let project = Language::AsyncPython.project("");
    let counter = "import threading\nfrom workrole import work\n@work\nasync def report(ctx):\n    \
                   before = set(threading.enumerate())\n    ctx.progress(0.5)\n    \
                   return len(set(threading.enumerate()) - before)";
    Language::AsyncPython.install(&project, counter);
    let _host = project.start();
    assert_eq!(project.run(&["call", "report"]).ok().json(), 0);
}

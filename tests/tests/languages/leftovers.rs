//! A run never overlaps its own retry, nor do the threads and programs that it has started.

use super::*;

const LONG: u64 = 600_000;
const ALL: [Language; 4] = [Language::Rust, Language::Python, Language::AsyncPython, Language::TypeScript];

/// Side by side, since each waits out the time that a run gets to clean up.
fn for_each<T: Sync>(cases: &[T], test: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| test(case));
        }
    });
}

/// Has a job's first attempt do this, and asserts that nothing of it is left when the second begins.
fn retried(language: Language, timeout: &str, first: &Value) -> Value {
    let project = language.project(&format!("[work.do]\ntimeout = '{timeout}'\nbackoff = '0s'"));
    let id = project.enqueue("do", json!([{"mark": "start"}, {"up_to_attempt": [1, first]}]));
    let _host = project.start();
    eventually(|| project.marks("start").iter().any(|mark| mark.attempt == 2));
    let left = Vec::from_iter(project.all_marks().into_iter().filter(|mark| mark.attempt == 1 && is_alive(mark.pid)));
    assert!(left.is_empty(), "after {first}, the retry began beside {left:?}");
    project.wait_state(id, "done")["errors"][0]["error"].clone()
}

#[test]
fn a_program_ends_before_the_retry_of_a_timeout() {
    for_each(&ALL, |&language| {
        assert_eq!(retried(language, "2s", &json!([{"spawn": LONG}, {"sleep": LONG}])), "timed out after 2s");
    });
}

#[test]
fn a_program_that_has_left_the_group_ends_before_the_retry_of_a_failure_or_a_crash() {
    for_each(&ALL, |&language| {
        let error = retried(language, "1h", &json!(["detach", {"fail": "no luck"}]));
        assert!(error.as_str().unwrap().contains("no luck"), "{error}");
        retried(language, "1h", &json!(["detach", {"exit": 3}]));
    });
}

#[test]
fn a_thread_ends_before_the_retry_of_a_timeout() {
    let own = ALL.map(|language| (language, "thread"));
    let pooled = [Language::Rust, Language::Python, Language::AsyncPython].map(|language| (language, "pool"));
    for_each(&[&own[..], &pooled[..]].concat(), |&(language, step)| {
        assert_eq!(retried(language, "2s", &json!([{step: LONG}, {"sleep": LONG}])), "timed out after 2s");
    });
}

#[test]
fn a_program_ends_with_its_cancelled_job_and_with_a_killed_host() {
    for_each(&ALL, |&language| {
        let project = language.project("");
        let script = json!(["detach", {"sleep": LONG}]);
        let id = project.enqueue("do", script.clone());
        let mut host = project.start();
        let program = project.wait_marks("child", 1)[0].pid;
        project.run(&["jobs", "cancel", &id.to_string()]).ok();
        project.wait_state(id, "cancelled");
        eventually(|| !is_alive(program));

        project.enqueue("do", script);
        let program = project.wait_marks("child", 2)[1].pid;
        host.kill();
        eventually(|| !is_alive(program));
    });
}

#[test]
fn a_failure_beside_the_program_of_another_run_keeps_its_process() {
    for_each(&ALL, |&language| {
        let project = language.project("");
        let failing = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}, {"permanent": "no"}]));
        let _host = project.start();
        let process = project.wait_marks("start", 1)[0].pid;
        project.wait_state(project.enqueue("do", json!({"spawn": LONG})), "done");
        project.write("go", "");
        project.wait_state(failing, "dead");
        assert!(is_alive(process) && is_alive(project.marks("child")[0].pid));
    });
}

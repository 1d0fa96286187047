//! Under an old snapshot, each SQL function does what it would under a new one, or raises 40001.

use crate::*;

const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];

/// Takes a snapshot, lets the store move on, and makes the call as an application does: again, if it raises 40001. Gives
/// the SQLSTATE of any other error.
fn call_after(project: &Project, level: &str, meanwhile: impl FnOnce(), call: &str) -> Option<i64> {
    let mut application = Application::join(project);
    application.ask(&format!(
        "CREATE FUNCTION pg_temp.try() RETURNS bigint LANGUAGE plpgsql AS $$
             BEGIN PERFORM workrole.{call}; RETURN 0;
             EXCEPTION WHEN no_data_found THEN RETURN 2; WHEN OTHERS THEN RETURN SQLSTATE; END $$;
         COMMIT; BEGIN ISOLATION LEVEL {level}; SELECT 1"
    ));
    meanwhile();
    let mut state = application.ask("SELECT pg_temp.try()");
    if state == 40001 {
        assert_ne!(level, "READ COMMITTED");
        state = application.ask(&format!("ROLLBACK; BEGIN ISOLATION LEVEL {level}; SELECT pg_temp.try()"));
    }
    application.end("COMMIT");
    (state != 0).then_some(state)
}

fn cancel(project: &Project, id: i64) {
    project.run(&["jobs", "cancel", &id.to_string()]).ok();
}

fn payloads(project: &Project, queue: &str, state: &str) -> Vec<Value> {
    project.jobs(queue).into_iter().filter(|job| job["state"] == state).map(|job| job["payload"].clone()).collect()
}

#[test]
fn a_key_that_was_freed_since_takes_a_new_job() {
    let project = on_postgres("");
    let calls = [
        "enqueue('QUEUE', '2', key => 'k')",
        r#"enqueue_job('QUEUE', '2', '{"key": "k"}')"#,
        r#"enqueue_job('QUEUE', '2', '{"key": "k", "on_duplicate": "replace"}')"#,
    ];
    for (number, (level, call)) in LEVELS.iter().flat_map(|level| calls.map(|call| (level, call))).enumerate() {
        let queue = format!("q{number}");
        let first = project.enqueue_with(&queue, json!(1), &["--key", "k"]);
        assert_eq!(call_after(&project, level, || cancel(&project, first), &call.replace("QUEUE", &queue)), None);
        assert_eq!(payloads(&project, &queue, "ready"), [2], "{level}: {call}");
    }
}

#[test]
fn a_key_that_was_taken_since_takes_no_second_job() {
    let project = on_postgres("");
    for (level, queue) in LEVELS.into_iter().zip(["a", "b", "c"]) {
        let take = || _ = project.enqueue_with(queue, json!(1), &["--key", "k"]);
        assert_eq!(call_after(&project, level, take, &format!("enqueue('{queue}', '2', key => 'k')")), None);
        assert_eq!(payloads(&project, queue, "ready"), [1], "{level}");
    }
}

#[test]
fn a_holder_that_was_cancelled_since_in_its_run_gets_a_successor() {
    let project = on_postgres("");
    let site = Site::start(&project);
    for (level, queue) in LEVELS.into_iter().zip(["a", "b", "c"]) {
        let first = project.enqueue_with(queue, json!(1), &["--key", "k"]);
        site.post(&format!("queues/{queue}/claim"), json!({"lease": "1h"})).json(200);
        let call = format!("enqueue('{queue}', '2', key => 'k')");
        assert_eq!(call_after(&project, level, || cancel(&project, first), &call), None);
        assert_eq!(payloads(&project, queue, "scheduled"), [2], "{level}");
    }
}

#[test]
fn an_enqueue_that_a_key_absorbs_does_not_hold_up_the_job() {
    let project = on_postgres("");
    let id = project.enqueue_with("echo", json!(1), &["--key", "k"]);
    let mut application = Application::join(&project);
    application.send("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ");
    assert_eq!(application.ask("SELECT workrole.enqueue('echo', '2', key => 'k')"), id);
    let _host = project.start();
    project.wait_state(id, "done");
    application.end("COMMIT");
}

#[test]
fn a_batch_that_has_ended_since_takes_no_job_and_no_other_last_job() {
    let project = on_postgres("");
    let calls = [r#"enqueue_job('late', '1', '{"batch": "NAME"}')"#, "close_batch('NAME', 'late')"];
    for (number, (level, call)) in LEVELS.iter().flat_map(|level| calls.map(|call| (level, call))).enumerate() {
        let name = format!("b{number}");
        let member = project.enqueue_with("q", json!(1), &["--batch", &name]);
        let end = || {
            project.run(&["batch", "close", &name]).ok();
            cancel(&project, member);
        };
        assert_eq!(call_after(&project, level, end, &call.replace("NAME", &name)), Some(55000), "{level}: {call}");
    }
    assert!(project.jobs("late").is_empty());
}

#[test]
fn an_instance_that_was_deleted_since_is_started_again() {
    let project = on_postgres("");
    for level in LEVELS {
        for verb in ["start", "cancel"] {
            project.run(&["workflow", verb, "flow", "--key", level]).ok();
        }
        let delete = || _ = project.run(&["workflow", "delete", "flow", "--key", level]).ok();
        assert_eq!(call_after(&project, level, delete, &format!("start_workflow('flow', '{level}', '2')")), None);
        assert_eq!(instance(&project, "flow", level)["input"], 2);
    }
}

#[test]
fn a_signal_reaches_an_instance_that_has_started_since() {
    let project = on_postgres("").with_plugin("flows");
    let _host = project.start();
    for level in LEVELS {
        let start = || {
            project.run(&["workflow", "start", "order", "--key", level]).ok();
            eventually(|| instance(&project, "order", level)["state"] == "waiting");
        };
        assert_eq!(call_after(&project, level, start, &format!("signal('order', '{level}', 'paid')")), None);
        eventually(|| instance(&project, "order", level)["state"] == "done");
    }
}

#[test]
fn an_instance_that_has_ended_since_takes_no_signal() {
    let project = on_postgres("");
    for level in LEVELS {
        project.run(&["workflow", "start", "flow", "--key", level]).ok();
        let end = || _ = project.run(&["workflow", "cancel", "flow", "--key", level]).ok();
        assert_eq!(call_after(&project, level, end, &format!("signal('flow', '{level}', 'go')")), Some(55000));
    }
}

//! Success is reported only for what has happened.

use super::*;

#[test]
fn a_key_in_use_and_a_work_that_takes_no_jobs_are_said() {
    let project = Project::misbehaving("[work.poll]\nuses = 'polled'\nsettings.has_work = { echo = false }");
    let project = project.with_plugin("sample-vacation");
    let holder = project.enqueue_with("echo", json!(1), &["--key", "k", "--delay", "1h"]);
    let (_host, browser) = visit(&project, "");
    browser.click("Add a job to echo");
    browser.fill("key", "k");
    browser.fill("payload", "\"typed\"");
    browser.click("Add");
    browser.sees("dialog [role=alert]", &format!("Nothing was added: job {holder} has this key"));
    assert_eq!(browser.eval("document.querySelector('dialog [name=payload]').value"), "\"typed\"");
    browser.fill("queue", "poll");
    browser.click("Add");
    browser.sees("dialog [role=alert]", "poll is a polled work, and takes no jobs");
    browser.fill("queue", "echo");
    browser.fill("priority", "99999999999");
    browser.click("Add");
    browser.sees("dialog [role=alert]", "99999999999");
    browser.until("!/i32|column/.test(document.querySelector('dialog [role=alert]').innerText)");
    browser.click("Back");
    project.run(&["enqueue", "poll"]).ok().says("takes no jobs");
    browser.sees(".notice.bad", "No running host can take 1 ready job, in poll");

    request(&project, "taken");
    browser.click("Start vacation");
    browser.fill("key", "taken");
    browser.click("Start");
    browser.sees("dialog [role=alert]", "Nothing was started");
}

#[test]
fn the_sender_learns_what_has_become_of_a_signal() {
    let project = Project::new("").with_plugin("sample-vacation");
    let (_host, browser) = visit(&project, "");
    request(&project, "k");
    go(&browser, "workflows/vacation/k");
    browser.sees(".notice", "It ends as timed-out in");
    project.run(&["jobs", "retry", "--all", "--state", "scheduled"]).ok().says("1 more matches, and is left");
    let send = |signal: &str, data: &str, answer: &str| {
        browser.fill("signal", signal);
        browser.fill("data", data);
        browser.click("Send");
        browser.sees("#toast .failed", answer);
        assert_eq!(browser.eval("document.querySelector('[name=data]').value"), data);
    };
    send("desicion", r#"{"approved": true}"#, r#"nothing waits for "desicion""#);
    browser.sees("[data-key='Signals that no wait has taken']", "desicion");
    send("decision", r#"{"approved": "yes"}"#, "its data was rejected");
    browser.sees(".timeline .badge", "unreadable");
    send("decision", "7", "expected an object");
    browser.until("!/struct|Decision/.test(document.body.innerText)");
    let notices = || json!(project.jobs("vacation-notice")).to_string();
    assert!(notices().contains("could not be read") && !notices().contains("decision rejected"), "{}", notices());

    project.run(&["pause", "vacation"]).ok();
    browser.sees(".notice", "vacation is paused");
    browser.fill("data", r#"{"approved": 1}"#);
    browser.click("Send");
    browser.sees("#toast .done", "which reads it when it next runs");
    advance(&project, 31);
    send("decision", r#"{"approved": true}"#, "it came too late");
    project.run(&["pause", "vacation-release"]).ok();
    project.run(&["resume", "vacation"]).ok();
    browser.sees("#why", "It compensates a step");
    browser.sees("#why", r#""vacation-release" is paused"#);
    project.run(&["resume", "vacation-release"]).ok();
    browser.sees("h1", "timed-out");
    browser.click("Retry");
    browser.sees("dialog", "2 signals that no wait has taken");
    browser.click("Back");

    request(&project, "k-2");
    project.run(&["pause", "vacation-release"]).ok();
    go(&browser, "workflows?search=K");
    browser.until("[...document.querySelectorAll('tbody a')].map((a) => a.innerText).join() === 'k,k-2'");
    browser.click("k-2");
    browser.click("Cancel");
    browser.click("Cancel the instance");
    browser.sees("#toast", "Cancelling k-2. It ends once its steps are compensated.");
    project.run(&["resume", "vacation-release"]).ok();
    browser.click("Delete…");
    browser.sees("dialog", "stay, and so do the jobs that it has only enqueued, such as notices");
    browser.click("Delete the instance");
    browser.until("location.hash === '#/workflows?search=K'");
    assert!(notices().contains("k-2"), "{}", notices());
}

#[test]
fn what_an_action_leaves_out_is_said() {
    let project = Project::misbehaving("");
    project.run(&["pause", "echo"]).ok();
    project.run(&["pause"]).ok();
    for payload in ["needle", "needle", "hay"] {
        project.enqueue_with("idle", json!(payload), &["--key", payload]);
        project.run(&["jobs", "cancel", "--all", "--queue", "idle"]).ok();
    }
    let (_host, browser) = visit(&project, "");
    browser.click("Resume all");
    browser.sees("#toast", r#""echo" is still paused"#);
    go(&browser, "jobs?state=cancelled&search=needle");
    browser.click("Retry all…");
    browser.sees("dialog strong", "2 jobs");
    browser.click("Retry them");
    browser.sees("#toast", "Retried 1 job. But 1 more matches, and is left: another job has the same key");
}

#[test]
fn a_slow_answer_is_awaited_in_sight_and_a_lost_one_may_hide_an_action() {
    let project = Project::misbehaving("");
    let (_host, browser) = visit(&project, "");
    browser.sees("h1", "Overview");
    let hold = "async (...args) => { if (args[1].method) await window.gate?.promise; return real(...args) }";
    browser.eval(&format!("void ((real) => window.fetch = {hold})(fetch)"));
    let slowly = |label: &str, meanwhile: &str, after: &str| {
        browser.eval("void (window.gate = Promise.withResolvers())");
        browser.click(label);
        browser.sees("#toast .working", meanwhile);
        browser.eval("window.gate.resolve()");
        browser.sees("#toast .done", after);
    };
    slowly("Reload their configuration", "Waiting for the hosts to reload…", "has reloaded.");
    let id = project.enqueue("do", json!([{"mark": "blocks"}, {"block_until": "go"}]));
    project.wait_marks("blocks", 1);
    go(&browser, &format!("jobs/{id}"));
    slowly("Cancel", "Cancelling job 1…", "Asked job 1 to stop.");
    project.run(&["jobs", "cancel", "1"]).ok();
    assert_eq!(project.json(&["audit"]).as_array().unwrap().len(), 2, "the second cancel has changed nothing");

    go(&browser, "");
    let lose = "async (...args) => { const answer = await real(...args); if (args[1].method) throw new TypeError(); return answer }";
    browser.eval(&format!("void ((real) => window.fetch = {lose})(fetch)"));
    browser.click("Pause echo");
    browser.sees("#toast .failed", "The action may have happened all the same");
    browser.sees("tr[data-key=echo]", "paused");
}

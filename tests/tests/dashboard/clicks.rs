//! A click does what it was aimed at, once.

use super::*;

#[test]
fn a_double_click_does_the_action_once() {
    let project = Project::misbehaving("");
    let (_host, browser) = visit(&project, "");
    for gap in [120, 300] {
        let id = project.enqueue_with("echo", json!(1), &["--delay", "3 days"]);
        go(&browser, &format!("jobs/{id}"));
        browser.sees("h1", &format!("Job {id} scheduled"));
        browser.double_click("Cancel", gap);
        browser.sees("h1", "cancelled");
        await_update(&browser);
        assert_eq!(project.job(id)["state"], "cancelled");
    }
    let id = project.enqueue("do", json!([{"if_exists": ["mended", "hang"]}, {"permanent": "no"}]));
    project.wait_state(id, "dead");
    project.write("mended", "");
    go(&browser, &format!("jobs/{id}"));
    browser.sees("h1", "dead");
    browser.double_click("Retry", 250);
    browser.sees("h1", "running");

    go(&browser, "");
    browser.double_click("Pause echo", 250);
    browser.sees("tr[data-key=echo]", "paused");
    browser.click("Pause all");
    browser.double_click("Pause", 200);
    browser.sees(".notice", "Everything is paused");
    assert_eq!(browser.eval("String(getSelection())"), "");
    browser.sees("#live", "Live");
    let audit = project.json(&["audit"]);
    let deeds = Vec::from_iter(audit.as_array().unwrap().iter().map(|it| it["did"].as_str().unwrap()));
    assert_eq!(deeds, ["pause", "pause", "retry", "cancel", "cancel"]);
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn rows_stay_under_a_resting_pointer() {
    let project = Project::misbehaving("");
    let dies = || project.enqueue("do", json!([{"if_exists": ["mended", "hang"]}, {"permanent": "no"}]));
    let first = dies();
    let (_host, browser) = visit(&project, "jobs?state=dead");
    let place = browser.point_at(&format!("Retry: job {first}"));
    browser.sees("#live", "Held");
    let second = dies();
    project.wait_state(second, "dead");
    project.write("mended", "");
    browser.eval("new Promise((resolve) => setTimeout(resolve, 2500))");
    browser.press_mouse(&place, 1);
    project.wait_state(first, "running");
    assert_eq!(project.job(second)["state"], "dead");
}

#[test]
fn an_action_names_the_state_that_it_was_offered_for() {
    let project = Project::misbehaving("");
    let id = project.enqueue_with("echo", json!(1), &["--delay", "3 days"]).to_string();
    let (_host, browser) = visit(&project, &format!("jobs/{id}"));
    browser.sees("h1", "scheduled");
    browser.click("Live");
    browser.sees("#live", "Held");
    project.run(&["jobs", "cancel", &id]).ok();
    browser.click("Run now");
    browser.sees("#toast .failed", "is cancelled");
    project.run(&["jobs", "retry", &id, "--state", "scheduled"]).exits(1).says("is cancelled");
    assert_eq!(project.count("echo", "cancelled"), 1);
}

#[test]
fn an_open_dialog_does_not_act_on_what_has_taken_the_place_of_its_subject() {
    let project = Project::misbehaving("").with_plugin("sample-vacation");
    let (_host, browser) = visit(&project, "");
    request(&project, "k");
    go(&browser, "workflows/vacation/k");
    browser.click("Cancel");
    project.run(&["workflow", "cancel", "vacation", "--key", "k"]).ok();
    eventually(|| project.run(&["workflow", "delete", "vacation", "--key", "k"]).code == Some(0));
    request(&project, "k");
    browser.click("Cancel the instance");
    browser.sees("dialog [role=alert]", "meant for an earlier one with that key");
    browser.click("Back");

    project.run(&["schedule", "set", "s", "--when", "1d", "--queue", "echo"]).ok();
    browser.click("Schedules");
    browser.click("Change s");
    project.run(&["schedule", "remove", "s"]).ok();
    browser.click("Save");
    browser.sees("dialog [role=alert]", "has been removed");
    browser.click("Back");

    go(&browser, "queues/echo");
    browser.double_click("Its jobs", 350);
    browser.sees("h1", "Jobs");
    assert_eq!(browser.eval("document.querySelector('dialog')"), Value::Null);
}

#[test]
fn no_control_takes_the_place_of_another() {
    let project = Project::misbehaving("");
    let later = |group: &str| project.enqueue_with("echo", json!(1), &["--delay", "3 days", "--group", group]);
    let (id, other) = (later("acme"), later("bolt"));
    let (_host, browser) = visit(&project, &format!("jobs/{id}"));
    let place = browser.point_at("Cancel");
    browser.click_again(&place);
    browser.sees("#toast", "Cancelled job");
    browser.sees("h1", "cancelled");
    browser.click_again(&place);
    await_update(&browser);
    assert_eq!(project.job(id)["state"], "cancelled");

    // Neither a message nor a question goes along to another job.
    browser.click("Delete…");
    go(&browser, &format!("jobs/{other}"));
    browser.until("!document.querySelector('dialog, #toast p')");

    // The rows stay, though their order changes and one of them leaves the list.
    later("acme");
    let paused = || {
        Vec::from_iter(
            project.json(&["groups", "echo"])["held"].as_array().unwrap().iter().map(|it| it["name"].clone()),
        )
    };
    go(&browser, "queues/echo");
    let place = browser.point_at("Pause acme");
    later("bolt");
    browser.click_again(&place);
    browser.sees("tr[data-key=acme]", "it is paused");
    browser.click_again(&place);
    browser.sees("#toast", "Resumed acme.");
    assert_eq!(paused(), Vec::<Value>::new());
    for group in ["acme", "bolt"] {
        project.run(&["pause", "echo", "--group", group]).ok();
    }
    go(&browser, "queues/echo?only=held");
    let place = browser.point_at("Resume bolt");
    browser.click_again(&place);
    browser.sees("tr.gone", "no longer listed");
    browser.click_again(&place);
    await_update(&browser);
    assert_eq!(paused(), ["acme"]);

    // Where a change does bring another button under the pointer, a click on it does nothing.
    go(&browser, "");
    let place = browser.point_at("Pause echo");
    project.run(&["pause", "echo"]).ok();
    browser.sees("tr[data-key=echo] button", "Resume");
    browser.click_again(&place);
    browser.sees("#toast", "nothing was done");
    assert_eq!(project.status()["queues"][1]["paused"], true);
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_schedule_that_someone_has_changed_meanwhile_is_not_removed() {
    let project = Project::misbehaving("");
    let set = |when| project.run(&["schedule", "set", "nightly", "--when", when, "--queue", "echo"]).ok();
    set("1d");
    let (_host, browser) = visit(&project, "schedules");
    browser.click("Remove nightly");
    set("2d");
    browser.click("Remove the schedule");
    browser.sees("dialog [role=alert]", "Someone else has changed the schedule");
    assert_eq!(project.json(&["schedule", "list"])[0]["when"], "2d");
}

//! The dashboard of the real binary, in real Chromium.

#![cfg(unix)]

mod browser;
mod clicks;
mod figures;
mod finding;
mod outcomes;
mod pages;
mod reasons;
mod streams;
mod works;

use std::time::Duration;

use browser::{Browser, ENTER, ESCAPE, TAB};
use workrole_tests::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>&amp;";
const BIG: &str = r#"{"id":18446744073709551615,"data":[9007199254740993,1.10,{}],"2":"\"payload\":"}"#;
const NO_ERRORS: [&str; 0] = [];

/// Starts a host, and gives its address.
fn serve(project: &Project, address: &str, token: Option<&str>) -> (Process, String) {
    let mut command = project.command(&["run", "--listen", address]);
    let host = project.spawn(command.envs(token.map(|token| ("WORKROLE_TOKEN", token))));
    let address = address_after("listening on http://", || host.log());
    (host, address)
}

fn address_after(words: &str, output: impl Fn() -> String) -> String {
    eventually_some(|| Some(output().split_once(words)?.1.split_once('\n')?.0.into()))
}

fn visit(project: &Project, page: &str) -> (Process, Browser) {
    let ((host, address), browser) = (serve(project, "127.0.0.1:0", None), Browser::new());
    browser.open(&format!("http://{address}/#/{page}"));
    (host, browser)
}

/// A project whose only plugin is this Python code.
fn with_python(config: &str, code: &str) -> Project {
    let project = Project::new(&format!(
        "{config}\n[plugin.tasks]\ncommand = ['python3', '-m', 'workrole', 'tasks']\nenv.PYTHONPATH = {:?}",
        workspace().join("plugin-api/python")
    ));
    project.write("tasks.py", code);
    project
}

fn go(browser: &Browser, page: &str) {
    browser.eval(&format!("location.hash = {}", json!(format!("#/{page}"))));
}

fn request(project: &Project, key: &str) {
    let input = json!({"employee": "ada@example.com", "wait": "30 days", "on_timeout": "terminate"});
    project.run(&["workflow", "start", "vacation", "--key", key, &input.to_string()]).ok();
    eventually(|| project.json(&["workflow", "show", "vacation", "--key", key])["state"] == "waiting");
}

fn advance(project: &Project, days: u64) {
    advance_by(project, Duration::from_secs(days * 86_400));
}

fn advance_by(project: &Project, time: Duration) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = workrole::Client::connect(project.store()).await.unwrap();
        client.advance_clock(time).await.unwrap();
    });
}

/// Waits until the page has asked for fresh data twice, and so has had a whole update.
fn await_update(browser: &Browser) {
    browser.eval("performance.clearResourceTimings()");
    browser.until("performance.getEntriesByType('resource').filter((e) => e.name.endsWith('/status')).length > 1");
}

#[test]
fn the_page_can_follow_a_job_with_its_session() {
    let project = Project::misbehaving("");
    let id = project.enqueue("do", json!([{"emit": 1}, {"wait_for": "go"}, {"emit": 2}]));
    let ((_host, address), browser) = (serve(&project, "127.0.0.1:0", Some(TOKEN)), Browser::new());
    browser.open(&format!("http://{address}/"));
    browser.fill("token", &format!("{TOKEN}{ENTER}"));
    browser.sees("[data-key=Hosts]", "running");
    browser.eval(&format!(
        "(window.heard = [], window.events = new EventSource('api/v1/jobs/{id}/events'),
          ['emitted', 'done'].forEach((kind) => events.addEventListener(kind, (it) => heard.push(it.data))))"
    ));
    browser.until("heard.length === 1");
    project.write("go", "");
    browser.until("events.readyState === EventSource.CLOSED");
    assert_eq!(browser.eval("heard"), json!(["1", "2", "null"]));
}

#[test]
fn users_text_stays_text_and_numbers_keep_their_digits() {
    let project = Project::misbehaving("");
    let dead = project.enqueue_with("do", json!({"permanent": MARKUP}), &["--key", MARKUP]);
    let (_host, browser) = visit(&project, "jobs");
    browser.sees("td code", MARKUP);
    browser.sees("td small", &format!("key {MARKUP}"));
    browser.sees("td .error", MARKUP);
    assert_eq!(browser.eval("document.querySelector('main img, main b')"), Value::Null);
    browser.click(&format!("#{dead}"));
    for place in ["#why", "pre:not(.error)", ".timeline pre", "dd"] {
        browser.sees(place, MARKUP);
    }
    assert_eq!(browser.eval("document.querySelector('main img, main b')"), Value::Null);
    let why = project.run(&["why", &dead.to_string()]).ok().stdout;
    assert_eq!(browser.eval("document.querySelector('#why').textContent"), why.trim());

    browser.click("Overview");
    browser.click("Add a job to echo");
    browser.fill("payload", "{oops");
    browser.click("Add");
    browser.sees("dialog [role=alert]", "The payload is not JSON");
    browser.fill("payload", BIG);
    browser.click("Add");
    browser.click(&format!("job {}", dead + 1));
    let indented = "{\n  \"id\": 18446744073709551615,\n  \"data\": [\n    9007199254740993,\n    1.10,\n    {}\n  ],\n  \
                    \"2\": \"\\\"payload\\\":\"\n}";
    browser.sees("[data-key=Payload] pre", indented);
    browser.sees("[data-key=Result] pre", indented);
    assert!(project.run(&["jobs", "show", &(dead + 1).to_string(), "--json"]).stdout.contains(BIG));
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn jobs_are_paged_searched_retried_and_cancelled() {
    let project = Project::misbehaving("");
    let flaky = project.enqueue("do", json!([{"if_exists": ["broken", {"permanent": "no disk"}]}, {"echo": 7}]));
    let slow = project.enqueue("do", json!([{"progress": [0.25, "resizing"]}, "hang"]));
    project.enqueue_all("unserved", (0..60).map(|n| json!(format!("{}-{n}", ["even", "odd"][n % 2]))));
    project.write("broken", "");
    let (_host, browser) = visit(&project, &format!("jobs/{flaky}"));
    browser.sees("h1", "dead");
    std::fs::remove_file(project.path("broken")).unwrap();
    browser.click("Retry");
    browser.sees("[data-key=Result] pre", "7");
    browser.sees(".timeline", "no disk");

    go(&browser, &format!("jobs/{slow}"));
    browser.sees("[data-key=Progress]", "25% resizing");
    browser.click("Cancel");
    browser.sees("h1", "cancelled");

    let rows = |count: usize| browser.until(&format!("document.querySelectorAll('tbody tr').length === {count}"));
    browser.click("Jobs");
    browser.click("unserved");
    browser.sees(".tabs", "cancelled 0");
    rows(50);
    browser.click("Older →");
    rows(10);
    browser.fill("search", &format!("odd{ENTER}"));
    rows(30);
    browser.click("Cancel all…");
    browser.sees("dialog", "every ready job in unserved that matches “odd”");
    browser.press(ENTER);
    browser.until("!document.querySelector('dialog')");
    assert_eq!(project.count("unserved", "cancelled"), 0, "Enter must decline");
    browser.click("Cancel all…");
    browser.click("Cancel them");
    browser.sees("#toast", "Cancelled 30 jobs.");
    assert_eq!(project.count("unserved", "ready"), 30);
    browser.click("cancelled");
    browser.click("Retry all…");
    browser.click("Retry them");
    browser.sees("#toast", "Retried 30 jobs.");
    assert_eq!(project.count("unserved", "ready"), 60);
    assert_eq!(browser.errors(), NO_ERRORS);

    go(&browser, "jobs/999");
    browser.sees(".empty", "There is no job 999");
}

#[test]
fn the_overview_shows_the_store_and_pauses_it() {
    let project = Project::misbehaving("[work.echo]\npriority = 9\n[work.do]\nschedule = '0 6 1 1 *'");
    std::fs::write(project.plugin_path("broken"), "not a library").unwrap();
    let (_host, browser) = visit(&project, "");
    browser.sees("tbody tr:first-child", "echo");
    browser.sees("[data-key=Hosts]", "running");
    #[cfg(target_os = "linux")]
    browser.until(r"/misbehave\S*\s+[\d.]+ MB · 0 runs/.test(document.querySelector('[data-key=Hosts]').innerText)");
    browser.sees("[data-key=Plugins] tr:has(.bad)", &library_file("broken"));
    browser.sees("[data-key=Plugins] tr:has(.good)", &library_file("misbehave"));
    browser.sees("[data-key=Schedules]", "0 6 1 1 *");

    browser.click("Pause echo");
    browser.sees("tr[data-key=echo]", "paused");
    browser.click("Add a job to echo");
    browser.fill("copies", "3");
    browser.fill("delay", "soon");
    browser.click("Add");
    browser.sees("dialog [role=alert]", "\"soon\" is not a duration");
    assert_eq!(browser.errors().len(), 1, "only the refused request");
    browser.fill("delay", "");
    browser.click("Add");
    browser.sees(".totals [href$=ready] strong", "3");
    browser.until("/at most 3 /.test(document.querySelector('.chart.soon svg').ariaLabel)");
    browser.click("Resume echo");
    browser.sees(".totals [href$=done] strong", "3");
    browser.until("!/at most 0 /.test(document.querySelector('.chart.good svg').ariaLabel)");

    browser.click("Pause all");
    browser.click("Pause");
    browser.sees(".notice", "Everything is paused");
    assert_eq!(project.status()["paused"], true);
    browser.click("Resume all");
    eventually(|| project.status()["paused"] == false);
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_stalled_workflow_stands_out_and_takes_a_signal() {
    let project = Project::new("lease = '30 days'").with_plugin("sample-vacation");
    let (_host, browser) = visit(&project, "workflows");
    browser.sees(".empty", "No workflow instances yet");
    let key = format!("a/b?c#d%20 {MARKUP}");
    request(&project, &key);
    advance(&project, 2);
    browser.click("Start a workflow");
    browser.fill("name", "vacation");
    browser.fill("key", "fresh");
    browser.fill("input", r#"{"employee": "bo@example.com", "wait": "3 days", "on_timeout": "terminate"}"#);
    browser.click("Start");
    browser.sees("h1", "fresh waiting");

    browser.click("Overview");
    browser.click("Show them");
    browser.sees("tr.stalled", "Waits for the signal decision");
    assert_eq!(browser.eval("document.querySelectorAll('tbody tr').length"), 1);
    browser.click(&key);
    browser.sees("h1", &key);
    browser.sees(".notice", "Waits for the signal decision, for 2d");
    browser.fill("data", r#"{"approved": true, "#);
    await_update(&browser);
    browser.press(r#""by": 9007199254740993}"#);
    browser.click("Send");
    browser.sees("[data-key=Result]", "\"approved\": true");
    browser.sees(".timeline pre", "9007199254740993");
    assert_eq!(browser.eval("document.querySelector('main img, main b')"), Value::Null);

    go(&browser, "workflows/vacation/fresh");
    browser.click("Cancel");
    browser.click("Cancel the instance");
    browser.sees("h1", "fresh cancelled");
    browser.sees(".timeline", "compensated");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn the_keyboard_reaches_everything_and_updates_leave_the_reader_alone() {
    let project = Project::misbehaving("");
    let (_host, browser) = visit(&project, "jobs");
    browser.sees(".empty", "No jobs yet");
    let focused = || browser.eval("document.activeElement.ariaLabel ?? document.activeElement.textContent");
    browser.press(TAB);
    assert_eq!(focused(), "Skip to the content");
    browser.press(&format!("{ENTER}{TAB}"));
    assert_eq!(focused(), "Add a job");
    browser.press(ENTER);
    browser.sees("dialog", "Payload");
    browser.press(ESCAPE);
    browser.until("!document.querySelector('dialog')");
    browser.press(ENTER);
    browser.sees("dialog", "Payload");
    browser.press(&format!("unserved{TAB}\"needle\"{TAB}{ENTER}"));
    browser.sees("tbody", "needle");
    browser.until("!document.querySelector('dialog')");
    assert_eq!(focused(), "Add a job");

    browser.press("/nee");
    project.enqueue("unserved", json!("hay"));
    browser.sees("tbody", "hay");
    browser.press(&format!("dle{ENTER}"));
    browser.until("location.hash === '#/jobs?search=needle' && !document.body.innerText.includes('hay')");
    assert_eq!(focused(), "Search");
    browser.eval("history.back()");
    browser.sees("tbody", "hay");
    assert_eq!(browser.eval("document.activeElement.value"), "");

    // A row that has the focus outlives its place on the page.
    browser.eval("document.querySelector('tbody a').focus()");
    project.enqueue_all("unserved", (0..60).map(|_| json!("straw")));
    browser.sees("tr.gone", "no longer listed");
    assert_eq!(focused(), "#2");

    browser.eval("getSelection().selectAllChildren(document.querySelector('tbody code'))");
    browser.sees("#live", "Held");
    project.enqueue_all("unserved", (0..60).map(|_| json!("chaff")));
    // Long enough for the page's own timer to come due, on all but a loaded machine.
    browser.eval("new Promise((resolve) => setTimeout(resolve, 2500))");
    assert_eq!(browser.eval("String(getSelection())"), "\"straw\"");
    browser.click("Held");
    browser.sees("tbody", "chaff");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn no_page_scrolls_sideways_and_both_schemes_apply() {
    let long = "w".repeat(120);
    let project = Project::misbehaving(&format!("[work.{long}]\nuses = 'script'")).with_plugin("sample-vacation");
    let id = project.enqueue_with(&long, json!({"permanent": long.repeat(9)}), &["--key", &long]);
    let (_host, browser) = visit(&project, "");
    project.wait_state(id, "dead");
    request(&project, &long);
    project.enqueue_with(&long, json!("hang"), &["--group", &long, "--batch", &long]);
    project.run(&["schedule", "set", &long, "--when", "1d", "--queue", &long]).ok();
    let (job, instance, groups) =
        (format!("jobs/{id}"), format!("workflows/vacation/{long}"), format!("queues/{long}"));
    for (page, title) in [
        ("jobs", "Jobs"),
        (&job, "Job 1"),
        ("workflows", "Workflows"),
        (&instance, &long),
        (&groups, "Groups"),
        ("batches", "Batches"),
        ("schedules", "Schedules"),
        ("audit", "Audit"),
        ("", "Overview"),
    ] {
        go(&browser, page);
        browser.sees("h1", title);
        for width in [320, 700, 1020] {
            let screen = json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false});
            browser.emulate("setDeviceMetricsOverride", screen);
            let overflow = browser.eval("document.documentElement.scrollWidth - document.documentElement.clientWidth");
            assert_eq!(overflow, 0, "#/{page} at {width} pixels");
        }
    }

    let is_dark = || browser.eval("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128");
    for (scheme, dark) in [("light", false), ("dark", true)] {
        browser.emulate("setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}));
        assert_eq!(is_dark(), dark);
    }
    browser.click("Switch between light and dark");
    assert_eq!(is_dark(), false);
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_token_is_asked_for_and_a_silent_host_is_reported() {
    let (project, browser) = (Project::new(""), Browser::new());
    let (mut host, address) = serve(&project, "127.0.0.1:0", Some("the-first-long-enough-secret"));
    browser.open(&format!("http://{address}/"));
    browser.fill("token", &format!("a-wrong-guess{ENTER}"));
    browser.until("document.querySelector('[role=alert]').textContent");
    browser.fill("token", &format!("the-first-long-enough-secret{ENTER}"));
    browser.sees(".empty", "No works yet");

    host.kill();
    browser.sees("#trouble", "The host does not answer");
    browser.sees("#live", "Offline");
    let (host, _) = serve(&project, &address, Some("the-second-long-enough-secret"));
    browser.sees("h1", "Sign in");
    browser.fill("token", &format!("the-second-long-enough-secret{ENTER}"));
    browser.sees("#live", "Live");

    // The browser still has the cookie of the first secret.
    assert_eq!(host.stop(), Some(0));
    let _host = serve(&project, &address, Some("the-first-long-enough-secret"));
    browser.sees("h1", "Sign in");
    browser.fill("token", &format!("the-first-long-enough-secret{ENTER}"));
    browser.sees("#live", "Live");
}

#[test]
fn in_the_priority_sample_a_newcomer_sees_a_overtake_b() {
    let (project, browser) = (Project::new(""), Browser::new());
    let mut sample = project.spawn(command(program("sample-priority")).args(["--dashboard", "127.0.0.1:0"]));
    browser.open(&format!("http://{}/", address_after("The dashboard is at http://", || sample.stdout())));
    // The pause makes the order certain, however slowly the browser clicks.
    browser.click("Pause all");
    browser.click("Pause");
    for queue in ["b", "a"] {
        browser.click(&format!("Add a job to {queue}"));
        browser.sees("dialog", "filled in from job");
        browser.click("Add");
        browser.sees(&format!("tr[data-key={queue}] [href$=ready]"), "1");
    }
    browser.click("Resume all");
    browser.sees(".totals [href$=done] strong", "10");
    let started = |job: &str| eventually_some(|| sample.log().find(&format!("started {job}")));
    assert!(started(r#"work="a" job=10"#) < started(r#"work="b" job=9"#));
    assert_eq!(browser.errors(), NO_ERRORS);
    sample.signal(libc::SIGINT);
    assert_eq!(sample.wait().code, Some(0));
}

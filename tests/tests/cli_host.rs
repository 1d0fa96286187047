//! The command line with plugins and a host: `run`, `call`, `status`, `plugins` and `check`.

#![cfg(unix)]

use std::{fs, process::Stdio};

use workrole_tests::*;

fn lines(payloads: impl IntoIterator<Item = Value>) -> String {
    payloads.into_iter().map(|payload| format!("{payload}\n")).collect()
}

#[test]
fn works_run_in_the_files_folder_and_flags_start_at_the_current_one() {
    let project = Project::sqlite("").with_plugin("misbehave");
    project.write("etc/host.toml", "");
    let id = project.enqueue("do", json!({"touch": "here"}));
    let flags = ["--config", "etc/host.toml", "--store", "workrole.db", "--plugins", "plugins", "--until-idle"];
    project.start_with(&flags).wait().ok();
    assert_eq!(project.job(id)["state"], "done");
    assert!(project.path("etc/here").exists());
    assert_eq!(project.status()["hosts"], json!([]), "a host that exits when idle signs off");
    project.run(&["run", "--concurrency", "0"]).exits(2).says("concurrency");
    project.run(&["run", "--plugins", "nowhere"]).exits(2).says("nowhere");
}

#[test]
fn the_first_signal_drains_and_the_second_stops_at_once() {
    let project = Project::misbehaving("grace = '1h'");
    let mut host = project.start();
    let quick = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}]));
    let endless = project.enqueue("do", json!([{"mark": "start"}, "hang"]));
    project.wait_marks("start", 2);
    host.signal(libc::SIGINT);
    eventually(|| project.status()["hosts"][0]["state"] == "draining");
    project.write("go", "");
    project.wait_state(quick, "done");
    assert!(host.is_running());
    assert_eq!(host.stop(), Some(0));
    assert_eq!(project.job(endless)["attempts"], 0);
}

#[test]
fn a_plugins_text_stays_on_its_line_inside_its_span() {
    let project = Project::misbehaving("");
    let forged = "one\nINFO two\u{1b}[2J";
    let script = json!([{"log": forged}, {"permanent": forged}]);
    let id = project.enqueue("do", script.clone());
    let log = project.drain().stderr;
    let line = log.lines().find(|line| line.contains("answer=42")).expect(&log);
    assert!(line.contains(r"one\nINFO two\u{1b}[2J") && line.contains("run{") && line.contains(&format!("job={id}")));
    let tables = [&["jobs", "list"][..], &["jobs", "show", &id.to_string()]].map(|args| project.run(args).ok().stdout);
    for text in tables.iter().chain([&log]) {
        assert!(text.contains(r"one\nINFO two") && !text.contains('\u{1b}') && !text.contains("\nINFO two"), "{text}");
    }

    let id = project.enqueue("do", script);
    let log = project.start_with(&["--until-idle", "--log-format", "json"]).wait().ok().stderr;
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let event = events.iter().find(|event| event["message"].as_str().unwrap().starts_with(forged)).expect(&log);
    assert_eq!((&event["span"]["work"], &event["span"]["job"]), (&json!("do"), &json!(id)));
}

#[test]
fn a_stderr_that_nobody_reads_holds_up_neither_jobs_nor_the_exit() {
    let project = Project::misbehaving("");
    project.enqueue_all("do", (0..200).map(|_| json!({"log": "x".repeat(15_000)})));
    let mut command = project.command(&["run", "--until-idle"]);
    let mut host = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(eventually_some(|| host.try_wait().unwrap()).success());
    assert_eq!(project.count("do", "done"), 200);
}

#[test]
fn results_come_in_the_order_of_the_requests_past_errors() {
    let project = Project::misbehaving("");
    let _host = project.start();
    let input = [
        json!([{"wait_for": "last"}, {"echo": 1}]),
        json!({"fail": "no luck"}),
        json!([{"touch": "last"}, {"echo": 3}]),
    ];
    let output = project.finish(&mut project.command(&["call", "do", "--file", "-"]), format!("\n{}", lines(input)));
    let output = output.exits(1).says("line 3: ").says("no luck").says("1 of 3 requests failed");
    assert_eq!(output.stdout, "1\n3\n");

    let many = lines((0..2500).map(Value::from));
    assert_eq!(project.finish(&mut project.command(&["call", "echo", "--file", "-"]), &many).ok().stdout, many);
    let spread = project.run(&["call", "echo", "[\n  18446744073709551616,\r\n  -1.0\n]"]).ok();
    assert_eq!(spread.stdout, "[18446744073709551616,-1.0]\n");
    project.run(&["call", "ecko", "--timeout", "50ms"]).exits(1).says("did you mean \"echo\"").says("timed out");
}

#[test]
fn ctrl_c_withdraws_the_requests_in_flight() {
    let project = Project::misbehaving("");
    project.write("requests", lines((0..50).map(|_| json!({"mark": "ran"}))));
    let args = ["call", "do", "--file", "requests", "--in-flight", "7", "--timeout", "1h"];
    let mut caller = project.spawn(&mut project.command(&args));
    eventually(|| project.count("do", "ready") == 7);
    caller.signal(libc::SIGINT);
    caller.wait().exits(1).says("withdrawn");
    assert_eq!((project.count("do", "ready"), project.count("do", "cancelled")), (0, 7));
    project.drain();
    assert_eq!(project.marks("ran").len(), 0);
}

#[test]
fn a_detached_reply_is_collected_once() {
    let project = Project::misbehaving("keep_done = '0s'");
    let id = project.run(&["call", "echo", "--detach", "-7"]).ok().json().to_string();
    project.run(&["collect", &id, "--timeout", "10ms"]).exits(1).says("no reply yet");
    project.drain();
    assert_eq!(project.run(&["collect", &id]).ok().stdout, "-7\n");
    project.run(&["collect", &id]).exits(1).says("it was collected");
}

#[test]
fn status_shows_what_holds_a_work_back() {
    let project = Project::misbehaving(
        "name = 'alpha'
        [work.broken]
        uses = 'polled'
        settings = { has_work = { fail = 'no broker' } }
        [work.yearly]
        uses = 'fixed'
        schedule = '0 0 29 2 *'",
    );
    fs::write(project.plugin_path("junk"), "not a library").unwrap();
    let _host = project.start();
    let has_row = |words: &[&str]| {
        project.run(&["status"]).ok().stdout.lines().any(|line| words.iter().all(|word| line.contains(word)))
    };
    eventually(|| has_row(&["broken", "backed off", "no broker"]));
    eventually(|| has_row(&["yearly", "-02-29T00:00:00.000Z (in "]));
    eventually(|| has_row(&["alpha", env!("CARGO_PKG_VERSION"), "running", "ago"]));
    assert!(has_row(&["alpha", "refused", &library_file("junk")]));
    project.run(&["pause", "ecko"]).ok().says("did you mean \"echo\"");
    project.run(&["pause", "echo"]).ok();
    assert!(has_row(&["echo", "paused"]));
    project.run(&["resume"]).ok().says("2 works are still paused (echo, ecko)");
    project.run(&["resume", "echo"]).ok();
    assert!(!has_row(&["echo", "paused"]));

    let id = project.enqueue("do", json!([{"mark": "start"}, "hang"]));
    project.wait_marks("start", 1);
    project.run(&["jobs", "cancel", &id.to_string()]).ok();
    project.wait_state(id, "cancelled");
}

#[test]
fn check_and_plugins_report_and_run_no_work() {
    let once = "[work.setup]\nuses = 'once'\nsettings = { run = { mark = 'ran' } }\n[work.echo]\npriority = 9";
    let project = Project::misbehaving(once);
    project.run(&["check"]).ok();
    let works = project.json(&["plugins"])["works"].as_array().unwrap().clone();
    assert_eq!(works.iter().map(|work| &work["name"]).collect::<Vec<_>>(), ["setup", "echo", "do"]);
    assert!(project.run(&["plugins"]).ok().stdout.contains(&library_file("misbehave")));

    project.write("text.db", "This is not a store, though it is named like one.");
    assert!(project.run(&["check", "--store", "text.db"]).exits(1).stdout.contains("not usable"));

    fs::write(project.plugin_path("junk"), "not a library").unwrap();
    let checked = project.run(&["check", "--json"]).exits(1).json();
    assert!(checked["ok"] == false && checked["refused"][0]["file"].as_str().unwrap().contains("junk"));
    assert!(project.run(&["plugins"]).ok().stdout.contains("Refused "));

    project.configure("[work.echo]\npriorty = 9");
    project.run(&["check"]).exits(2).says("workrole.toml:3").says("did you mean \"priority\"?");
    assert_eq!(project.marks("ran").len(), 0);
}

#[test]
fn until_idle_fails_while_a_polled_work_backs_off_unless_that_is_paused() {
    let project = Project::misbehaving("[work.source]\nuses = 'polled'\nsettings.has_work.fail = 'no broker'");
    let id = project.enqueue("echo", json!(1));
    project.run(&["run", "--until-idle"]).exits(1).says(r#"work may be left, since "source" was backing off after"#);
    assert_eq!(project.job(id)["state"], "done");
    project.run(&["pause", "source"]).ok();
    project.drain();
}

#[test]
fn a_search_for_instances_opens_with_the_whole_key_and_lists_each_once() {
    let project = Project::new("");
    for key in ["order-1", "order-10", "order-11", "order-12"] {
        project.run(&["workflow", "start", "ship", "--key", key]).ok();
    }
    let list = |flags: &[&str]| {
        let output = project.run(&[&["workflow", "list", "--search", "order-1"], flags].concat()).ok();
        let keys = output.stdout.split_whitespace().filter(|word| word.starts_with("order-"));
        (Vec::from_iter(keys).join(" "), output.stderr)
    };
    assert_eq!(list(&[]).0, "order-1 order-12 order-11 order-10");
    let (first_page, hint) = list(&["--limit", "2"]);
    assert_eq!(first_page, "order-1 order-12");
    assert_eq!(list(&["--before", hint.split_whitespace().last().unwrap()]).0, "order-11 order-10");
}

//! Messages that cannot be read, in either direction. Each holds the word `secret`, which no error may repeat.

use std::{
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Stdio},
};

use workrole_tests::*;

const DONE: &str = r#"{"end": {"id": ID, "how": "done", "result": 7}}"#;

fn garbled(isolation: &str) -> Project {
    Project::misbehaving(&format!("isolation = '{isolation}'\nconcurrency = 1\nwork.say.attempts = 1"))
        .with_plugin("garbled")
}

#[track_caller]
fn assert_dies(project: &Project, text: &str, why: &str) {
    let job = project.wait_state(project.enqueue("say", json!([text])), "dead");
    let error = job["error"].as_str().unwrap();
    assert!(error.contains(why) && !error.contains("secret"), "{error}");
}

#[test]
fn an_unknown_kind_is_passed_over_and_an_unreadable_one_ends_its_run_at_once() {
    for isolation in ["process", "none"] {
        let project = garbled(isolation);
        let host = project.start();
        let result = |texts| project.wait_state(project.enqueue("say", texts), "done")["result"].clone();
        assert_eq!(result(json!([r#"{"novelty": {"id": ID}}"#, r#""ping""#, DONE])), 7);
        for (text, why) in [
            (r#"{"end": {"id": ID, "result": "secret"}}"#, "`end` that cannot be read (missing field `how`"),
            (r#"{"end": {"id": ID, "how": "later", "lingers": "secret"}}"#, "a value that does not fit at line 1"),
            (r#"{"end": {"id": ID, "how": "later", "delay": ["1s", "soon"]}}"#, "is not a duration"),
            (r#"{"progress": {"id": ID, "progress": "secret"}}"#, "`progress` that cannot be read"),
            (r#"{"ask": {"id": ID, "request": "secret"}}"#, "missing field `ask`"),
        ] {
            assert_dies(&project, text, why);
        }
        for request in ["", r#", "request": {"read": {"key": ["secret"]}}"#] {
            let answer = result(json!([format!(r#"{{"ask": {{"id": ID, "ask": ID{request}}}}}"#)]));
            assert!(answer["Err"]["message"].as_str().is_some_and(|why| !why.contains("secret")), "{answer}");
        }
        assert!(!host.log().contains("secret"));
        assert_eq!(host.stop(), Some(0));
    }
}

#[test]
fn a_child_that_sends_what_belongs_to_no_run_is_killed() {
    let project = garbled("process");
    let host = project.start();
    for (text, what) in [
        (r#"{"end": {"id": "secret", "how": "done"}}"#, "a message of the kind `end`"),
        (r#"{"end": {"id": ID, "how": secret"#, "a message that is not a JSON object"),
        ("!a secret, printed in the wrong place", "bytes that are not a message"),
    ] {
        assert_dies(&project, text, &format!("its process was killed for sending {what}"));
        host.wait_log(&format!("the plugin sent {what}"));
    }
    project.wait_state(project.enqueue("say", json!([DONE])), "done");
    assert!(!host.log().contains("secret"));
}

#[test]
fn a_library_that_cannot_be_understood_while_it_loads_is_refused_with_the_reason() {
    for (file, text, why) in [
        ("on-hello", r#"{"manifest": {"needs": 2, "works": "secret"}}"#, "`manifest` that cannot be read"),
        ("on-hello", r#"{"manifest": {"needs": 1, "works": []}}"#, "at least 2; rebuild it"),
        (
            "on-hello",
            r#"{"manifest": {"needs": 2, "works": [{"name": "w", "kind": "workflow", "template": false, "options": {}}]}}"#,
            "its workflows were built for an earlier workrole; rebuild it",
        ),
        ("on-check", r#"{"end": {"id": ID, "error": "secret"}}"#, "`end` that cannot be read"),
    ] {
        let project = garbled("process");
        project.write(file, text);
        let refused = project.run(&["plugins", "--json"]).json()["refused"].to_string();
        assert!(refused.contains(why) && !refused.contains("secret"), "{refused}");
        let id = project.enqueue("echo", json!(1));
        project.run(&["run", "--until-idle"]).exits(1).says("without [work.say]");
        assert_eq!(project.job(id)["state"], "done");
    }
}

/// A library in the process that a host would start for it, with the test as its host.
struct Plugin(Child);

impl Plugin {
    fn start(name: &str) -> Self {
        let mut child = command(program("workrole"));
        child.env("WORKROLE_CHILD_ORIGINAL", library(name));
        child.env("WORKROLE_CHILD_LIBRARY", library(name)).env("WORKROLE_CHILD_FOLDER", ".").process_group(0);
        Self(child.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn send(&mut self, message: Value) {
        let text = message.to_string();
        let bytes = [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
        self.0.stdin.as_mut().unwrap().write_all(&bytes).unwrap();
    }

    fn ask(&mut self, message: Value) -> Value {
        self.send(message);
        let (output, mut length) = (self.0.stdout.as_mut().unwrap(), [0; 4]);
        let mut messages = std::iter::repeat_with(|| {
            output.read_exact(&mut length).unwrap();
            serde_json::from_reader::<_, Value>(output.take(u32::from_le_bytes(length).into())).unwrap()
        });
        messages.find(|message| message["log"].is_null()).unwrap()
    }
}

#[test]
fn a_plugin_answers_what_it_cannot_read() {
    let mut plugin = Plugin::start("misbehave");
    // A thread of its own, since a plugin that stayed silent would block the read for ever.
    let talk = std::thread::spawn(move || {
        let says = |text: &Value, why| text.as_str().is_some_and(|text| text.contains(why) && !text.contains("secret"));
        let refused = plugin.ask(json!({"hello": {"level": "secret"}}));
        assert!(says(&refused["refused"]["reason"], "`hello` that cannot be read"), "{refused}");
        plugin.send(json!({"novelty": {"id": 1}}));
        assert!(plugin.ask(json!({"hello": {"level": 2, "log": "off", "slots": 1}}))["manifest"].is_object());
        let prepare = json!({"id": 1, "work": 0, "name": "do", "uses": "do", "settings": {}});
        assert_eq!(plugin.ask(json!({"prepare": prepare}))["end"]["how"], "done");

        let end = plugin.ask(json!({"run": {"id": 2, "work": "secret"}}))["end"].clone();
        assert!(end["id"] == 2 && says(&end["error"], "`run` that cannot be read"), "{end}");
        let run = json!({"id": 3, "work": 0, "job": 1, "attempt": 1, "of": 1, "payload": {"read": "key"}});
        let ask = plugin.ask(json!({"run": run}))["ask"]["ask"].clone();
        let end = plugin.ask(json!({"answer": {"ask": ask, "answer": "secret"}}))["end"].clone();
        assert!(end["id"] == 3 && says(&end["error"], "`answer` that cannot be read"), "{end}");
        plugin.0.wait().unwrap();
    });
    eventually(|| talk.is_finished());
    talk.join().unwrap();
}

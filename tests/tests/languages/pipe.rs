//! `workrole pipe`, spoken to as a package does.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
};

use super::*;

fn send(to: &mut impl Write, message: &Value) {
    let text = message.to_string();
    to.write_all(&[&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat()).unwrap();
}

fn receive(from: &mut impl Read) -> Option<Value> {
    let mut length = [0; 4];
    from.read_exact(&mut length).ok()?;
    let mut text = vec![0; u32::from_le_bytes(length) as usize];
    from.read_exact(&mut text).unwrap();
    Some(serde_json::from_slice(&text).unwrap())
}

pub struct Pipe(Child);

impl Pipe {
    fn spawn(project: &Project, args: &[&str]) -> Self {
        Self(project.command(&["pipe"]).args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    pub fn open(project: &Project) -> Self {
        let mut pipe = Self::spawn(project, &[]);
        assert!(pipe.receive()["ready"].is_object());
        pipe
    }

    fn send(&mut self, message: Value) {
        send(self.0.stdin.as_mut().unwrap(), &message);
    }

    fn receive(&mut self) -> Value {
        receive(self.0.stdout.as_mut().unwrap()).unwrap()
    }

    fn begin(&mut self, id: u64, route: &str, body: Value) {
        let (method, path) = route.split_once(' ').unwrap();
        self.send(json!({"request": {"id": id, "method": method, "path": path, "body": body}}));
    }

    /// Gives the status and the body.
    pub fn ask(&mut self, route: &str, body: Value) -> (u64, Value) {
        self.begin(0, route, body);
        let response = self.receive()["response"].take();
        assert_eq!(response["id"], 0);
        (response["status"].as_u64().unwrap(), response["body"].clone())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn a_call_that_waits_holds_up_nothing_and_can_be_forgotten() {
    let project = Project::new("");
    let mut pipe = Pipe::open(&project);
    for id in 1..=300 {
        pipe.begin(id, "POST calls", json!({"queue": "slow", "timeout": "1h"}));
    }
    let count = |pipe: &mut Pipe| pipe.ask("GET jobs/count?queue=slow&state=ready", json!(null)).1["count"].take();
    eventually(|| count(&mut pipe) == 300);
    pipe.send(json!({"forget": {"id": 1}}));
    eventually(|| count(&mut pipe) == 299);

    assert_eq!(pipe.ask("GET jobs/777777", json!(null)).1["error"]["code"], "not_found");
    assert_eq!(pipe.ask("GET no such", json!(null)).0, 400);
    assert_eq!(pipe.ask("POST jobs", json!({"queue": "q", "payload": "x".repeat(6 << 20)})).0, 413);
    assert_eq!(pipe.ask("POST test/advance", json!({"by": "1h"})).0, 404, "a real store's clock stays");
    let bad = json!({"effects": {"jobs": [{"queue": "q", "payload": 1, "options": {"written": {"delay": "soon"}}}]}});
    assert!(pipe.ask("POST check", bad).1["error"]["message"].as_str().unwrap().contains("is not a duration"));
    pipe.send(json!({"request": {"id": 5, "path": "jobs"}}));
    assert_eq!(pipe.receive()["response"]["status"], 400);
}

#[test]
fn it_outlasts_signals_and_ends_with_its_input_once_that_is_stored() {
    let project = Project::new("");
    let mut pipe = Pipe::open(&project);
    signal(pipe.0.id(), libc::SIGINT);
    signal(pipe.0.id(), libc::SIGTERM);
    assert_eq!(pipe.ask("POST pause", json!({})).0, 200);
    for id in 1..=50 {
        pipe.begin(id, "POST jobs", json!({"queue": "q"}));
    }
    drop(pipe.0.stdin.take());
    assert!(pipe.0.wait().unwrap().success());
    assert_eq!(project.count("q", "ready"), 50);
}

#[test]
fn an_enqueue_is_answered_alike_alone_and_among_others() {
    let project = Project::new("");
    let mut pipe = Pipe::open(&project);
    assert_eq!(pipe.ask("POST batches/over/close", json!({})).0, 200);
    pipe.ask("POST jobs", json!({"queue": "q", "key": "taken"}));
    let bodies = [
        json!({"queue": "q", "key": "taken"}),
        json!({"queue": "q", "batch": "over"}),
        json!({"queue": "q", "delay": "soon"}),
        json!({"queue": "q", "dely": "1s"}),
        json!(["q", 1, null, null, null, null, null, null, null, null, null, null]),
    ];
    let alone = bodies.clone().map(|body| pipe.ask("POST jobs", body));
    assert_eq!(alone.each_ref().map(|(status, _)| *status), [201, 409, 400, 400, 400]);
    pipe.begin(1, "POST calls", json!({"queue": "slow", "timeout": "1h"}));
    assert_eq!(bodies.map(|body| pipe.ask("POST jobs", body)), alone);
}

#[test]
fn an_enqueue_that_came_alone_is_answered_before_the_exit() {
    let project = Project::new("");
    let mut pipe = Pipe::open(&project);
    pipe.ask("GET status", json!(null));
    pipe.begin(1, "POST jobs", json!({"queue": "q"}));
    drop(pipe.0.stdin.take());
    assert_eq!(pipe.receive()["response"]["body"]["created"], true);
    assert!(pipe.0.wait().unwrap().success());
}

#[test]
fn a_store_that_cannot_be_used_is_refused() {
    let project = Project::sqlite("");
    assert_eq!(Pipe::spawn(&project, &["--store", "mysql://db/x"]).receive()["refused"]["code"], "invalid");
    let absent = format!("postgresql+psycopg:///x?host={}", project.folder().display());
    assert_eq!(Pipe::spawn(&project, &["--store", &absent]).receive()["refused"]["code"], "unavailable");
}

/// A plugin whose one work fails at its first attempt.
fn flaky(mut host: TcpStream) {
    while let Some(message) = receive(&mut host) {
        let (kind, body) = message.as_object().unwrap().iter().next().unwrap();
        let work = json!({"name": "flaky", "kind": "queue", "template": false, "options": {}});
        let answer = match kind.as_str() {
            "hello" => json!({"manifest": {"needs": 3, "works": [work]}}),
            "run" if body["attempt"] == 1 => json!({"end": {"id": body["id"], "how": "failed", "error": "not yet"}}),
            _ => json!({"end": {"id": body["id"], "how": "done", "result": body["payload"]}}),
        };
        send(&mut host, &answer);
    }
}

#[test]
fn the_test_host_runs_the_parents_works_by_its_own_clock() {
    let project = Project::new("");
    let mut pipe = Pipe::spawn(&project, &["--test"]);
    pipe.send(json!({"test": {"config": "work.flaky.backoff = '1h'"}}));
    let connect = pipe.receive()["connect"].take();
    let mut host = TcpStream::connect(("127.0.0.1", connect["port"].as_u64().unwrap() as u16)).unwrap();
    host.write_all(connect["key"].as_str().unwrap().as_bytes()).unwrap();
    let plugin = std::thread::spawn(move || flaky(host));
    assert!(pipe.receive()["ready"].is_object());

    let id = pipe.ask("POST jobs", json!({"queue": "flaky", "payload": 7})).1["id"].take();
    let result = format!("GET test/jobs/{id}/result");
    assert_eq!(pipe.ask("POST test/run-until-idle", json!(null)).0, 200);
    assert!(pipe.ask(&result, json!(null)).1["error"]["message"].as_str().unwrap().contains("scheduled: not yet"));
    assert_eq!(pipe.ask("POST test/advance", json!({"by": "3 days"})).0, 200);
    assert_eq!(pipe.ask(&result, json!(null)), (200, json!({"result": 7})));
    assert_eq!(pipe.ask("GET test/queues/flaky/enqueued", json!(null)).1, json!([7]));
    assert_eq!(pipe.ask("POST test/write-state", json!({"key": "k", "value": "MQ=="})).0, 200);
    assert_eq!(pipe.ask("POST test/read-state", json!({"key": "k"})).1["value"], "MQ==");

    drop(pipe.0.stdin.take());
    assert!(pipe.0.wait().unwrap().success());
    plugin.join().unwrap();
    assert_eq!(project.count("flaky", "done"), 0, "the project's store plays no part");
}

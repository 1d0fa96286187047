use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use super::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

/// A loopback server that keeps the head and body of each request.
struct Receiver(String, Arc<Mutex<Vec<(String, String)>>>);

impl Receiver {
    fn new() -> Self {
        let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let receiver = Self(format!("http://{}", listener.local_addr().unwrap()), requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(BufReader::new) {
                let (mut head, mut body) = (String::new(), Vec::new());
                while stream.read_line(&mut head).unwrap_or(0) > 2 {}
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                _ = stream.by_ref().take(length.unwrap_or(0)).read_to_end(&mut body);
                requests.lock().unwrap().push((head, String::from_utf8_lossy(&body).into()));
                _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
            }
        });
        receiver
    }

    fn requests(&self) -> Vec<(String, String)> {
        self.1.lock().unwrap().clone()
    }
}

#[test]
fn a_traceparent_goes_with_all_that_comes_of_a_job() {
    let hook = Receiver::new();
    let program = r#"[work.show]
        uses = "exec"
        settings.command = ["sh", "-c", "echo $TRACEPARENT $TRACESTATE > seen"]"#;
    let config = format!("{program}\n[work.hook]\nuses = 'webhook'\nsettings.url = '{}'", hook.0);
    let project = Project::misbehaving(&config).with_plugin("sample-vacation");
    let site = Site::start(&project);
    let post = |path: &str, body: Value| {
        let headers = [&format!("traceparent: {PARENT}"), "tracestate: a=b", "tracestate: c=d"];
        site.send("POST", &format!("/api/v1/{path}"), &headers, &body.to_string())
    };
    let script = json!([{"call": ["echo", 1]}, {"enqueue": ["hook", 1]}, {"follow_up": ["show", 1]}]);
    post("jobs", json!({"queue": "do", "payload": script}));
    let input = json!({"employee": "ada", "wait": "1 day", "on_timeout": "remind"});
    post("workflows", json!({"name": "vacation", "key": "k", "input": input}));
    post("batches/empty/close", json!({"then": "last"})).json(200);
    assert_eq!(project.jobs("last")[0]["meta"]["traceparent"], PARENT);
    for queue in ["do", "echo", "hook", "show", "vacation-notice"] {
        eventually(|| project.count(queue, "done") > 0);
        assert_eq!(project.jobs(queue)[0]["meta"], json!({"traceparent": PARENT, "tracestate": "a=b,c=d"}), "{queue}");
    }
    assert_eq!(project.read("seen"), format!("{PARENT} a=b,c=d\n"));
    assert!(hook.requests()[0].0.contains(&format!("traceparent: {PARENT}\r\n")));
}

#[test]
fn only_a_valid_traceparent_is_passed_on_by_any_road() {
    let show = r#"settings.command = ["sh", "-c", 'printf %s "$TRACEPARENT $TRACESTATE"']"#;
    let project = Project::new(&format!("[work.show]\nuses = 'exec'\n{show}"));
    let site = Site::start(&project);
    let flagged = PARENT.replace("-01", "-03");
    for (given, expected) in [
        (flagged.clone(), Some(&*flagged)),
        (format!("cc{}-more", &PARENT[2..]), Some(PARENT)),
        (format!("{PARENT}-more"), None),
        (format!("ff{}", &PARENT[2..]), None),
        (PARENT.to_uppercase(), None),
        (PARENT.replace(TRACE, &"0".repeat(32)), None),
        (PARENT.replace("00f067aa0ba902b7", &"0".repeat(16)), None),
        ("00-1-2-01".into(), None),
    ] {
        let headers = [&*format!("traceparent: {given}"), "tracestate: a=b"];
        let by_header = site.send("POST", "/api/v1/jobs", &headers, r#"{"queue": "show"}"#).json(201)["id"].clone();
        let meta = ["--meta", &format!("traceparent={given}"), "--meta", "tracestate=a=b"];
        for id in [by_header.as_i64().unwrap(), project.enqueue_with("show", Value::Null, &meta)] {
            let shown = expected.map_or(" ".into(), |parent| format!("{parent} a=b"));
            assert_eq!(project.wait_state(id, "done")["result"], shown, "{given}");
        }
        project.enqueue_with("remote", Value::Null, &meta);
        let claimed = site.post("queues/remote/claim", json!({})).json(200).to_string();
        assert!(claimed.contains(expected.unwrap_or("token")), "{claimed}");
        assert_eq!(claimed.contains("trace"), expected.is_some(), "{claimed}");
    }
}

#[test]
fn the_variables_are_read_as_their_specification_says() {
    let project = Project::misbehaving("");
    let export = |variables: &[(&str, &str)]| {
        let collector = Receiver::new();
        project.enqueue("echo", json!(1));
        let mut command = project.command(&["run", "--until-idle"]);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{}/", collector.0)).env("NO_PROXY", "*");
        project
            .finish(command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json").envs(variables.iter().copied()), "")
            .ok();
        collector.requests().pop()
    };
    let attribute = |body: &str, key: &str| {
        let body: Value = serde_json::from_str(body).unwrap();
        let attributes = body["resourceSpans"][0]["resource"]["attributes"].as_array().unwrap();
        attributes.iter().find(|it| it["key"] == key).unwrap()["value"]["stringValue"].clone()
    };

    let (head, body) = export(&[
        ("OTEL_RESOURCE_ATTRIBUTES", "service.namespace=shop, team=a%2Cb%20c"),
        ("OTEL_SERVICE_NAME", ""),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=1%202%2541"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", ""),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", ""),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
    ])
    .unwrap();
    assert!(head.starts_with("POST /v1/traces ") && head.contains("x-key: 1 2%41\r\n"), "{head}");
    assert_eq!([attribute(&body, "service.name"), attribute(&body, "team")], ["workrole", "a,b c"]);

    let named = ("OTEL_RESOURCE_ATTRIBUTES", "service.name=the%20shop");
    assert_eq!(attribute(&export(&[named]).unwrap().1, "service.name"), "the shop");
    assert_eq!(attribute(&export(&[named, ("OTEL_SERVICE_NAME", "own")]).unwrap().1, "service.name"), "own");
    assert_eq!(export(&[("OTEL_TRACES_SAMPLER", "ALWAYS_OFF")]), None);
}

fn drain_with(project: &Project, endpoint: &str, protocol: &str) -> Output {
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint), ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)];
    project.finish(project.command(&["run", "--until-idle"]).envs(variables).env("NO_PROXY", "*"), "").ok()
}

#[test]
fn each_run_is_exported_as_a_span_under_its_parent() {
    let (project, collector) = (Project::misbehaving(""), Receiver::new());
    let script = json!({"follow_up": ["do", {"permanent": "xyzzy"}]});
    let id = project.enqueue_with("do", script, &["--meta", &format!("traceparent={PARENT}")]);
    drain_with(&project, &collector.0, "http/json");
    let mut spans = Vec::new();
    for (head, body) in collector.requests() {
        assert!(head.starts_with("POST /v1/traces ") && body.contains("workrole") && !body.contains("xyzzy"));
        let body: Value = serde_json::from_str(&body).unwrap();
        spans.extend(body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone());
    }
    let [first, second] = &spans[..] else { panic!("{spans:?}") };
    let attribute = |span: &Value, key: &str| {
        span["attributes"].as_array().unwrap().iter().find(|it| it["key"] == key).unwrap()["value"]["stringValue"]
            .clone()
    };
    assert!(spans.iter().all(|span| span["traceId"] == TRACE && span["name"] == "process do" && span["kind"] == 5));
    assert_eq!([&first["parentSpanId"], &second["parentSpanId"]], [&json!("00f067aa0ba902b7"), &first["spanId"]]);
    assert_eq!(attribute(first, "messaging.message.id"), id.to_string());
    assert_eq!(attribute(first, "messaging.destination.name"), "do");
    assert!(first["status"]["code"] != 2 && second["status"]["code"] == 2, "{spans:?}");

    project.enqueue("echo", json!(1));
    drain_with(&project, &collector.0, "");
    let (head, body) = collector.requests().pop().unwrap();
    assert!(head.contains("application/x-protobuf") && body.contains("process echo"), "{head}");
}

#[test]
fn a_collector_that_is_silent_or_down_costs_no_job() {
    let (project, silent) = (Project::misbehaving(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let hangs_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoints = [&silent, &hangs_up].map(|it| format!("http://{}", it.local_addr().unwrap()));
    std::thread::spawn(move || hangs_up.incoming().for_each(drop));
    for endpoint in &endpoints {
        // More than the exporter's queue holds.
        project.enqueue_all("echo", (0..3000).map(Value::from));
        drain_with(&project, endpoint, "");
    }
    assert_eq!(project.count("echo", "done"), 6000);
    drain_with(&project, &endpoints[0], "grpc").says("no traces are exported");
}

#[test]
fn one_function_wraps_every_run_of_its_library_and_of_no_other() {
    for isolation in ["process", "none"] {
        let project = Project::misbehaving(&format!("isolation = '{isolation}'")).with_plugin("typed");
        let order = json!({"customer": "ada", "lines": []});
        let ids = [
            ("order", &order, "good"),
            ("order", &order, "banned"),
            ("order", &json!(7), "good"),
            ("echo", &order, "banned"),
        ]
        .map(|(queue, payload, tenant)| {
            project.enqueue_with(queue, payload.clone(), &["--meta", &format!("tenant={tenant}")])
        });
        project.drain();
        let jobs = ids.map(|id| project.job(id));
        assert_eq!(jobs.each_ref().map(|job| job["state"].as_str().unwrap()), ["done", "dead", "scheduled", "done"]);
        assert_eq!([&jobs[0]["result"], &jobs[1]["error"]], ["ada owes 0", "this tenant is banned"]);
        assert!(project.run(&["jobs", "log", &ids[2].to_string()]).stdout.contains("a run of good has failed"));
    }
}

//! Jobs, calls, errors and the OpenAPI document.

use workrole_tests::*;

#[test]
fn a_job_runs_and_keeps_every_digit() {
    let project = Project::misbehaving("");
    let site = Site::start(&project);
    let payload = "[9007199254740993,123456789012345678901234567890.10,1e999]";
    let stored = site.send("POST", "/api/v1/jobs", &[], &format!(r#"{{"queue": "echo", "payload": {payload}}}"#));
    let id = stored.json(201)["id"].clone();
    assert_eq!(stored.json(201), json!({"id": id, "created": true}));
    let both = format!(r#""payload":{payload},"result":{payload}"#);
    eventually(|| site.get(&format!("jobs/{id}")).body.contains(&both));
    assert!(site.get("jobs?state=done").body.contains(&both));
    let reply = site.send("POST", "/api/v1/calls", &[], &format!(r#"{{"queue": "echo", "payload": {payload}}}"#));
    assert_eq!(reply.body, format!(r#"{{"result":{payload}}}"#));
    eventually(|| {
        site.get("samples").json(200)["samples"].as_array().unwrap().iter().any(|sample| sample["done"] == 2)
    });
}

#[test]
fn jobs_are_listed_explained_cancelled_and_retried() {
    let project = Project::misbehaving("");
    let site = Site::start(&project);
    let typo = site.post("jobs", json!({"queue": "ehco", "priority": 3, "key": "k"})).json(201);
    assert!(typo["warning"].as_str().unwrap().contains(r#"did you mean "echo""#), "{typo}");
    let first = site.enqueue(json!({"queue": "ehco", "key": "k"}));
    assert_eq!((&typo["id"], &site.job(first)["priority"]), (&json!(first), &json!(3)));
    let delayed = site.enqueue(json!({"queue": "echo", "payload": "a needle", "delay": "3 days"}));
    let timed = site.enqueue(json!({"queue": "echo", "at": "2999-01-01T01:00:00+01:00"}));
    assert_eq!(site.job(timed)["run_at"], "2999-01-01T00:00:00.000Z");

    assert_eq!(site.ids("jobs"), [timed, delayed, first]);
    assert_eq!(site.ids(&format!("jobs?before={timed}&limit=1")), [delayed]);
    assert_eq!(site.ids("jobs?queue=echo&state=scheduled&search=a+needle"), [delayed]);
    let why = project.run(&["why", &first.to_string()]).ok().stdout;
    assert_eq!(site.get(&format!("jobs/{first}/why")).json(200)["why"], why.trim());

    site.post(&format!("jobs/{first}/cancel"), json!({})).json(200);
    assert_eq!(site.job(first)["state"], "cancelled");
    site.send("POST", &format!("/api/v1/jobs/{first}/retry"), &[], "").json(200);
    assert_eq!(site.post("jobs/cancel", json!({"queue": "echo"})).json(200), json!({"count": 2}));
    assert_eq!(
        site.post("jobs/retry", json!({"all": true})).json(200)["count"],
        0,
        "only dead jobs, unless a state is given"
    );
    site.post(&format!("jobs/{first}/cancel"), json!({"bogus": 1})).refused(400, "invalid", "unknown field");
    site.get("jobs/abc").refused(400, "invalid", "`abc` is not an id");
    assert_eq!(site.post("jobs/retry", json!({"state": "cancelled", "search": "needle"})).json(200)["count"], 1);
    assert_eq!(site.wait_state(delayed, "done")["result"], "a needle");
    assert_eq!([&site.job(first)["state"], &site.job(timed)["state"]], ["ready", "cancelled"]);
    site.post(&format!("jobs/{delayed}/cancel"), json!({})).refused(409, "conflict", "is done");
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all() {
    let project = Project::new("");
    let site = Site::start(&project);
    let batch = |jobs: Vec<Value>| site.post("jobs/batch", json!({"jobs": jobs}));
    batch(vec![json!({"queue": "a"}), json!({"queue": "no good"})]).refused(400, "invalid", "jobs[1]");
    batch(vec![json!({"queue": "a"}); 1001]).refused(400, "invalid", "limit of 1000");
    assert!(site.ids("jobs").is_empty());
    let stored = batch(vec![json!({"queue": "a"}), json!({"queue": "b"})]).json(201);
    assert_eq!(stored["ids"], json!([site.ids("jobs?queue=a")[0], site.ids("jobs?queue=b")[0]]));
}

#[test]
fn a_pause_holds_a_work_until_it_is_resumed() {
    let project = Project::misbehaving("");
    let site = Site::start(&project);
    assert_eq!(site.post("pause", json!({"work": "echo"})).json(200), json!({}));
    let id = site.enqueue(json!({"queue": "echo"}));
    site.post("calls", json!({"queue": "do"})).json(200);
    assert_eq!(site.job(id)["state"], "ready");
    site.post("resume", json!({"work": "echo"})).json(200);
    site.wait_state(id, "done");
    site.send("POST", "/api/v1/pause", &[], "").json(200);
    assert_eq!(site.get("status").json(200)["paused"], true);
    eventually(|| site.send("GET", "/readyz", &[], "").json(200)["state"] == "paused");
}

#[test]
fn calls_fail_time_out_detach_and_are_withdrawn() {
    let project = Project::misbehaving("");
    let site = Site::start(&project);
    site.post("calls", json!({"queue": "do", "payload": {"fail": "no luck"}})).refused(422, "failed", "no luck");
    site.post("calls", json!({"queue": "nobody", "timeout": "50ms"})).refused(504, "timeout", "nobody");

    let script = json!([{"wait_for": "go"}, {"echo": 7}]);
    let id = site.post("calls", json!({"queue": "do", "payload": script, "detach": true})).json(202)["id"].clone();
    let collect = |body| site.post(&format!("calls/{id}/collect"), body);
    assert_eq!(collect(json!({})).json(202)["id"], id);
    project.write("go", "");
    assert_eq!(collect(json!({"wait": "1m"})).json(200), json!({"result": 7}));
    collect(json!({})).refused(404, "not_found", "collected");

    let caller = site.begin("calls", json!({"queue": "later", "timeout": "1h"}));
    let id = eventually_some(|| site.ids("jobs?queue=later").pop());
    drop(caller);
    site.wait_state(id, "cancelled");
}

#[test]
fn every_mistake_is_explained_in_one_shape_and_changes_nothing() {
    let project = Project::new("");
    let site = Site::start(&project);
    let id = site.enqueue(json!({"queue": "q"}));
    let deep = format!(r#"{{"queue": "q", "payload": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for (method, path, body, text) in [
        ("POST", "jobs", "{", "EOF"),
        ("POST", "jobs", "[]", "not a JSON object"),
        ("POST", "jobs", "", "missing field `queue`"),
        ("POST", "jobs", r#"{"queue": "q", "priority": "high"}"#, "priority"),
        ("POST", "jobs", r#"{"queue": "q", "delay": "soon"}"#, "not a duration"),
        ("POST", "jobs", r#"{"queue": "q", "at": "noon"}"#, "not a time"),
        ("POST", "jobs", r#"{"queue": "q", "at": "2999-01-01T00:00:00Z", "delay": "1s"}"#, "give one"),
        ("POST", "jobs", r#"{"queue": "q", "key": "\u0000"}"#, "not a valid key"),
        ("POST", "jobs", &deep, "nested"),
        ("POST", "jobs/cancel", r#"{"queu": "other"}"#, "unknown field `queu`"),
        ("POST", "jobs/cancel", "", "no filter"),
        ("POST", "jobs/cancel?queue=other", "", "no query"),
        ("POST", "calls", r#"{"queue": "q", "timeout": "2h"}"#, "limit of 1h"),
        ("POST", "queues/q/claim", r#"{"lease": "1ms"}"#, "500ms"),
        ("GET", "jobs/seven", "", "seven"),
        ("GET", "jobs?state=asleep", "", "asleep"),
        ("GET", "jobs?limit=1001", "", "1000"),
        ("GET", "jobs?stat=dead", "", "unknown field"),
        ("GET", "workflows/a/%FF", "", "UTF-8"),
    ] {
        site.send(method, &format!("/api/v1/{path}"), &[], body).refused(400, "invalid", text);
    }
    site.get("jobs/999").refused(404, "not_found", "no job 999");
    site.get("nothing").refused(404, "not_found", "/api/v1/nothing");
    let wrong = site.send("DELETE", "/api/v1/jobs", &[], "");
    wrong.refused(405, "method_not_allowed", "DELETE");
    assert!(wrong.header("allow").contains("POST"), "{wrong:?}");
    assert_eq!((site.ids("jobs"), site.ids("jobs?state=ready")), (vec![id], vec![id]));
}

#[test]
fn the_openapi_document_is_whole_and_the_manual_has_its_routes() {
    let project = Project::new("");
    let response = Site::start(&project).get("openapi.json");
    let document = response.json(200);
    for reference in response.body.split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is not defined");
    }
    assert_eq!(document["components"]["schemas"]["JobState"]["enum"][0], "scheduled");
    let manual = std::fs::read_to_string(workspace().join("docs/http.md")).unwrap();
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.contains_key("/api/v1/queues/{queue}/claim"));
    for (path, methods) in paths {
        for method in methods.as_object().unwrap().keys() {
            let route = format!("`{} {}`", method.to_uppercase(), path.trim_start_matches("/api/v1"));
            assert!(manual.contains(&route), "docs/http.md lacks {route}");
        }
    }
}

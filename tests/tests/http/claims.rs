//! Workers that are not hosts.

use std::{io::Read, net::Shutdown};

use workrole_tests::*;

#[test]
fn a_claim_waits_is_extended_fails_and_completes_once() {
    let project = Project::new("");
    let site = Site::start(&project);
    assert_eq!(site.post("queues/q/claim", json!({"wait": "30ms"})).status, 204);
    let waiting = site.begin("queues/q/claim", json!({"wait": "1m", "lease": "1h"}));
    let id = site.enqueue(json!({"queue": "q", "payload": 4, "delay": "100ms"}));
    let first = Response::read(waiting).json(200);
    let claim = json!({"id": id, "token": first["token"], "attempt": 1, "payload": 4, "group": null, "batch": null, "meta": {}});
    assert_eq!(first, claim);
    let act = |verb: &str, body| site.post(&format!("jobs/{id}/{verb}"), body);
    assert_eq!(act("extend", json!({"token": first["token"]})).json(200), json!({"cancelling": false}));
    act("fail", json!({"token": first["token"], "error": "not now"})).json(200);
    assert_eq!([&site.job(id)["state"], &site.job(id)["error"]], ["scheduled", "not now"]);

    act("retry", json!({})).json(200);
    let second = site.post("queues/q/claim", json!({"lease": "1h"})).json(200);
    assert_eq!(second["attempt"], 2);
    act("complete", json!({"token": first["token"], "result": 1})).refused(409, "conflict", "void");
    act("complete", json!({"token": second["token"], "result": 2})).json(200);
    act("complete", json!({"token": second["token"], "result": 3})).refused(409, "conflict", "void");
    assert_eq!(site.job(id)["result"], 2);
}

#[test]
fn a_silent_claimer_is_rescued_from_and_then_writes_nothing() {
    let project = Project::new("lease = '2s'");
    let site = Site::start(&project);
    let id = site.enqueue(json!({"queue": "q"}));
    let silent = site.post("queues/q/claim", json!({"lease": "500ms"})).json(200);
    let next = site.post("queues/q/claim", json!({"lease": "1h", "wait": "1m"})).json(200);
    assert_eq!((&next["id"], &next["attempt"]), (&json!(id), &json!(1)));
    let (act, token) = (|verb: &str, body| site.post(&format!("jobs/{id}/{verb}"), body), &silent["token"]);
    act("extend", json!({"token": token})).refused(409, "conflict", "void");
    act("complete", json!({"token": token})).refused(409, "conflict", "void");
    act("fail", json!({"token": token, "error": "late"})).refused(409, "conflict", "void");

    act("cancel", json!({})).json(200);
    assert_eq!(act("extend", json!({"token": next["token"]})).json(200), json!({"cancelling": true}));
    act("fail", json!({"token": next["token"], "error": "stopped"})).json(200);
    assert_eq!(site.job(id)["state"], "cancelled");
}

#[test]
fn no_token_reaches_a_job_that_a_host_runs_and_a_pause_holds_claims() {
    let project = Project::misbehaving("");
    let site = Site::start(&project);
    let id = site.enqueue(json!({"queue": "do", "payload": [{"mark": "start"}, "hang"]}));
    project.wait_marks("start", 1);
    for token in 0..4 {
        site.post(&format!("jobs/{id}/complete"), json!({"token": token})).refused(409, "conflict", "void");
    }
    site.enqueue(json!({"queue": "q"}));
    site.post("pause", json!({"work": "q"})).json(200);
    assert_eq!(site.post("queues/q/claim", json!({"wait": "30ms"})).status, 204);
    let waiting = site.begin("queues/q/claim", json!({"wait": "1m"}));
    site.post("resume", json!({"work": "q"})).json(200);
    Response::read(waiting).json(200);
}

#[test]
fn a_claimer_that_has_hung_up_takes_no_job() {
    hang_up("queues/q/claim", json!({"wait": "1h", "lease": "1h"}));
    hang_up("queues/q/claims", json!({"wait": "1h", "lease": "1h", "count": 9}));
}

fn hang_up(route: &str, body: Value) {
    let project = Project::sqlite("");
    let site = Site::start(&project);
    let id = site.enqueue(json!({"queue": "q"}));
    // The worst moment: the claim is already queued at the store, behind this lock.
    let neighbour = rusqlite::Connection::open(project.store()).unwrap();
    neighbour.execute_batch("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE").unwrap();
    let mut gone = site.begin(route, body);
    site.get("status").json(200);
    gone.shutdown(Shutdown::Write).unwrap();
    assert_eq!(gone.read(&mut [0]).unwrap(), 0);
    drop(neighbour);
    let claim = site.post("queues/q/claim", json!({"wait": "50s"})).json(200);
    assert_eq!((&claim["id"], &claim["attempt"], &site.job(id)["interruptions"]), (&json!(id), &json!(1), &json!(0)));
}

#[test]
fn the_python_responder_answers_calls() {
    let project = Project::new("");
    let site = Site::with_token(&project);
    let mut python = command("python3");
    python.arg(workspace().join("samples/responder/responder.py")).arg(format!("http://{}", site.address));
    python.env("no_proxy", "*");
    project.finish(&mut python, "").exits(1).says("unauthorized");
    let _responder = project.spawn(python.env("WORKROLE_TOKEN", TOKEN));
    for unfit in ["-1", "\"four\"", "1e999"] {
        project.run(&["call", "sqrt", "--", unfit]).exits(1).says("no real square root");
    }
    let replies = project.finish(&mut project.command(&["call", "sqrt", "--file", "-"]), "4\n9\n2\n").ok();
    assert_eq!(replies.json_lines(), [2.0, 3.0, 2f64.sqrt()]);
}

#[test]
fn a_queue_that_only_claimers_serve_is_known_and_shows_its_pause() {
    let project = Project::new("");
    let site = Site::start(&project);
    site.enqueue(json!({"queue": "q"}));
    site.post("queues/q/claim", json!({"lease": "1h"})).json(200);
    site.post("pause", json!({"work": "q"})).json(200);
    let stored = site.post("jobs", json!({"queue": "q"})).json(201);
    assert!(stored["warning"].is_null(), "{stored}");
    assert_eq!(project.status()["queues"][0]["paused"], true);
    assert!(project.run(&["why", &stored["id"].to_string()]).ok().stdout.contains("is paused"));
}

#[test]
fn a_call_takes_a_priority_and_attempts() {
    let project = Project::new("");
    let site = Site::start(&project);
    let call = json!({"queue": "q", "priority": 3, "attempts": 2, "detach": true});
    let id = site.post("calls", call).json(202)["id"].as_i64().unwrap();
    let token = site.post("queues/q/claim", json!({})).json(200)["token"].clone();
    site.post(&format!("jobs/{id}/fail"), json!({"token": token, "error": "once"})).json(200);
    assert_eq!([&site.job(id)["state"], &site.job(id)["priority"]], [&json!("scheduled"), &json!(3)]);
}

#[test]
fn a_remote_work_has_its_own_rules_log_lines_and_metrics() {
    let project = Project::new("[work.q]\nuses = 'remote'\nattempts = 1\ncompensate = 'undo'\nglobal_concurrency = 3");
    let site = Site::start(&project);
    eventually(|| project.status()["works"][0]["name"] == "q");
    let ids = project.enqueue_all("q", (0..5).map(|n| json!(n)));
    assert!(project.run(&["why", &ids[0].to_string()]).ok().stdout.contains("no HTTP claimer has asked"));
    site.post("queues/q/claims", json!({"count": 1001})).refused(400, "invalid", "1,000");
    let claim = || site.post("queues/q/claims", json!({"count": 9, "wait": "0s"})).json(200);
    let claims = claim();
    assert_eq!((claims.as_array().unwrap().len(), claim()), (3, json!([])));

    let act = |place: usize, verb: &str, mut body: Value| {
        body["token"] = claims[place]["token"].clone();
        site.post(&format!("jobs/{}/{verb}", ids[place]), body).json(200)
    };
    assert_eq!(act(0, "progress", json!({"fraction": 0.5, "message": "half"})), json!({"cancelling": false}));
    assert_eq!(site.job(ids[0])["progress"]["message"], "half");
    act(0, "complete", json!({}));
    act(1, "fail", json!({"error": "no"}));
    act(2, "later", json!({"delay": "1h"}));
    assert_eq!([0, 1, 2].map(|place| site.job(ids[place])["state"].clone()), ["done", "dead", "scheduled"]);
    assert!(site.job(ids[2])["attempts"] == 0 && project.jobs("undo").len() == 1);
    for line in ["started work=\"q\" job=3", "finished work=\"q\" job=1", "failed for good work=\"q\" job=2", "put off"]
    {
        site.host.wait_log(line);
    }
    for outcome in ["succeeded", "failed"] {
        assert_eq!(site.metric(&format!("workrole_runs_total{{work=\"q\",outcome=\"{outcome}\"}}")), Some(1.0));
    }
}

#[test]
fn jobs_whose_claimer_fell_silent_go_one_by_one() {
    let project = Project::new("lease = '1s'");
    let site = Site::start(&project);
    let ids = project.enqueue_all("q", (0..3).map(|n| json!(n)));
    let claim = |lease| site.post("queues/q/claims", json!({"count": 9, "lease": lease})).json(200);
    assert_eq!(claim("500ms").as_array().unwrap().len(), 3);
    eventually(|| project.count("q", "ready") == 3);
    for id in ids {
        assert!(matches!(&claim("1h").as_array().unwrap()[..], [only] if only["id"] == id));
    }
}

//! A replica that is promoted while it lags gives ids out again. What was meant for a lost job must not reach the new one.

use std::time::Duration;

use workrole::{Call, Client, NewJob};
use workrole_tests::postgres::{self, succeed};

use crate::*;

/// A server that can go back to an earlier state, which is all that its clients see of such a failover.
struct Lagging(Postgres);

impl Lagging {
    fn start() -> (Self, Project) {
        let server = Postgres::start();
        let project = Project::on(&server.url("postgres"), "lease = '10m'\nconcurrency = 16").with_plugin("misbehave");
        project.status();
        (Self(server), project)
    }

    /// The replica gets nothing from here on.
    fn fall_behind(&self) {
        succeed(self.0.command(postgres::program("pg_ctl")).args(["-D", "data", "-m", "fast", "stop"]));
        succeed(self.0.command("cp").args(["-a", "data", "replica"]));
        self.0.resume();
    }

    fn fail_over(&self) {
        self.0.crash();
        succeed(self.0.command("mv").args(["data", "lost"]));
        succeed(self.0.command("mv").args(["replica", "data"]));
        self.0.resume();
    }
}

#[test]
fn nothing_that_a_lost_run_writes_reaches_the_job_with_its_id() {
    let (server, project) = Lagging::start();
    let host = project.start();
    project.wait_state(project.enqueue("echo", json!(0)), "done");
    server.fall_behind();
    let acts = [
        json!([{"log": "stale"}, {"progress": [0.5, "stale"]}, {"echo": "stale"}]),
        json!({"permanent": "stale"}),
        json!({"follow_up": ["stale", 1]}),
        json!({"enqueue": ["stale", 1]}),
        json!({"call": ["stale", 1]}),
        json!({"later": 3_600_000}),
    ];
    let script = |act: &Value| json!([{"mark": "old"}, {"wait_for": "go-old"}, {"if_exists": ["go-old", act]}]);
    let old = project.enqueue_all("do", acts.iter().map(script));
    project.wait_marks("old", old.len());

    server.fail_over();
    let new = project
        .enqueue_all("do", old.iter().map(|_| json!([{"mark": "new"}, {"wait_for": "go-new"}, {"echo": "new"}])));
    assert_eq!(new, old);
    project.wait_marks("new", new.len());
    project.write("go-old", "");
    eventually(|| host.log().matches("an outcome was refused").count() >= 4);
    project.write("go-new", "");
    for id in new {
        let job = project.wait_state(id, "done");
        assert_eq!((&job["result"], &job["attempts"]), (&json!("new"), &json!(1)));
        assert!(!job.to_string().contains("stale"), "{job}");
        assert!(!project.run(&["jobs", "log", &id.to_string()]).ok().stdout.contains("stale"));
    }
    assert!(project.jobs("stale").is_empty());
    assert_eq!(project.marks("new").len(), old.len());
}

#[test]
fn a_claimers_old_token_is_void_for_the_job_with_its_id() {
    let (server, project) = Lagging::start();
    let site = Site::start(&project);
    server.fall_behind();
    let claim = || {
        project.enqueue("remote", json!(null));
        let claimed = || Some(site.post("queues/remote/claim", json!({"lease": "1h"}))).filter(|it| it.status == 200);
        eventually_some(claimed).json(200)
    };
    let old = claim();
    server.fail_over();
    let new = claim();
    assert_eq!(new["id"], old["id"]);
    assert!(new["token"].as_u64().unwrap() < 1 << 53, "JavaScript must be able to hold a token");

    let act = |verb: &str, claim: &Value, mut body: Value| {
        body["token"] = claim["token"].clone();
        site.post(&format!("jobs/{}/{verb}", claim["id"]), body)
    };
    for (verb, body) in [
        ("extend", json!({})),
        ("progress", json!({"fraction": 0.5, "message": "stale"})),
        ("later", json!({"delay": "1h"})),
        ("fail", json!({"error": "stale"})),
        ("complete", json!({})),
    ] {
        act(verb, &old, body).refused(409, "conflict", "void");
    }
    act("complete", &new, json!({})).json(200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_whose_request_was_lost_neither_takes_nor_cancels_anothers() {
    let (server, project) = Lagging::start();
    server.fall_behind();
    let call = |client: &Client, text: &'static str| {
        let (client, call) = (client.clone(), Call::new(NewJob::new("echo", text)).timeout(Duration::from_hours(1)));
        tokio::spawn(async move { client.call_with::<String>(call).await })
    };
    let loser = Client::connect(project.store()).await.unwrap();
    let lost = call(&loser, "old");
    let id = id_of(&eventually_some(|| project.jobs("echo").pop()));

    server.fail_over();
    let awaited = call(&Client::connect(project.store()).await.unwrap(), "new");
    assert_eq!(id_of(&eventually_some(|| project.jobs("echo").pop())), id);
    // The first write on its broken connection may fail.
    until(async || loser.enqueue("other", &()).await.ok()).await;
    lost.abort();
    assert!(lost.await.unwrap_err().is_cancelled());
    loser.flush().await;
    assert_eq!(project.job(id)["state"], "ready");
    let _host = project.start();
    assert_eq!(awaited.await.unwrap().unwrap(), "new");
}

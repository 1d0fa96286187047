//! Health, metrics, and the server's own life.

use std::{io::Write, net::TcpStream};

use workrole::scheduler::{Candidate, Scheduler};
use workrole_tests::*;

#[test]
fn health_answers_from_loading_to_draining() {
    let project =
        Project::misbehaving("[work.set-up]\nuses = 'once'\nsettings.run = [{mark = 'up'}, {wait_for = 'go'}]");
    project.write("hang-on-load", "");
    let mut site = Site::spawn(&project, &[]);
    let ask = |path, status| site.send("GET", path, &[], "").json(status);
    assert_eq!(ask("/healthz", 200)["state"], "starting");
    assert_eq!(ask("/readyz", 503)["state"], "starting");
    let early = site.begin("jobs", json!({"queue": "do", "payload": [{"mark": "start"}, {"wait_for": "end"}]}));
    std::fs::remove_file(project.path("hang-on-load")).unwrap();
    Response::read(early).json(201);

    project.wait_marks("up", 1);
    assert_eq!(ask("/healthz", 200)["state"], "starting");
    assert_eq!(ask("/readyz", 503)["error"]["code"], "unavailable");
    project.write("go", "");
    project.wait_marks("start", 1);
    let ready = ask("/readyz", 200);
    assert_eq!(ready, json!({"state": "running", "alive": true, "degraded": null, "warnings": ready["warnings"]}));

    let claimer = site.begin("queues/q/claim", json!({"wait": "1h"}));
    site.host.signal(libc::SIGTERM);
    eventually(|| ask("/healthz", 200)["state"] == "draining");
    ask("/readyz", 503);
    project.write("end", "");
    Response::read(claimer).refused(503, "unavailable", "stopping");
    site.host.wait().ok();
}

#[test]
fn metrics_count_what_happened_and_please_promtool() {
    let project = Project::misbehaving("name = 'a \"quoted\\ name'\n[work.do]\nattempts = 1");
    let site = Site::start(&project);
    site.enqueue(json!({"queue": "unserved"}));
    site.wait_state(site.enqueue(json!({"queue": "do", "payload": {"fail": "no"}})), "dead");
    site.wait_state(site.enqueue(json!({"queue": "do", "payload": "abort"})), "dead");
    (0..3).for_each(|_| _ = site.post("calls", json!({"queue": "echo"})).json(200));
    for (series, value) in [
        (r#"workrole_runs_total{work="echo",outcome="succeeded"}"#, 3.0),
        (r#"workrole_run_duration_seconds_bucket{work="echo",le="+Inf"}"#, 3.0),
        (r#"workrole_jobs_done_total{queue="echo"}"#, 3.0),
        (r#"workrole_jobs{queue="do",state="dead"}"#, 2.0),
        (r#"workrole_jobs{queue="unserved",state="ready"}"#, 1.0),
        ("workrole_alive", 1.0),
        ("workrole_store_up", 1.0),
    ] {
        eventually(|| site.metric(series) == Some(value));
    }
    assert!(site.metric(r#"workrole_oldest_ready_job_age_seconds{queue="unserved"}"#) > Some(0.0));
    let page = site.send("GET", "/metrics", &[], "").body;
    let restarted = |line: &str| line.starts_with("workrole_plugin_restarts_total{") && !line.ends_with(" 0");
    assert!(page.lines().any(restarted) && page.contains(r#"host="a \"quoted\\ name""#), "{page}");
    project.finish(command("promtool").args(["check", "metrics"]), page).ok();
}

#[test]
fn an_outage_of_the_store_makes_a_host_unready_and_leaves_it_alive() {
    let project = Project::sqlite("lease = '2s'");
    let site = Site::start(&project);
    let neighbour = rusqlite::Connection::open(project.store()).unwrap();
    neighbour.execute_batch("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE").unwrap();
    let unready = eventually_some(|| Some(site.send("GET", "/readyz", &[], "")).filter(|answer| answer.status == 503));
    assert!(unready.json(503)["degraded"].is_string(), "{unready:?}");
    site.send("GET", "/healthz", &[], "").json(200);
    drop(neighbour);
    site.ready();
}

/// Blocks the host's loop until the sender is dropped.
struct Stuck(std::sync::mpsc::Receiver<()>);

impl Scheduler for Stuck {
    fn order(&mut self, _: &mut [Candidate]) {
        _ = self.0.recv();
    }
}

#[test]
fn an_embedded_host_is_not_alive_while_its_loop_is_stuck_or_after_its_end() {
    let project = Project::misbehaving("watchdog = '1h'\nisolation = 'none'");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let host = runtime.block_on(workrole::Host::new(project.config())).unwrap();
    let server = runtime.block_on(async { host.listen("127.0.0.1:0") }).unwrap();
    let health = || {
        let mut stream = TcpStream::connect(server.address()).unwrap();
        stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
        Response::read(stream)
    };
    let running = runtime.spawn({
        let host = host.clone();
        async move { host.run().await }
    });
    eventually(|| health().body.contains("running"));
    let (release, stuck) = std::sync::mpsc::channel();
    host.set_scheduler(Stuck(stuck));
    project.enqueue("echo", json!(1));
    eventually(|| health().status == 503);
    drop(release);
    eventually(|| health().status == 200);
    host.stop();
    runtime.block_on(running).unwrap().unwrap();
    assert_eq!(health().json(503)["state"], "stopped");
    runtime.block_on(async { drop(server) });
}

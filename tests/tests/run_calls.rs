//! The calls that running work makes, when its host stops or dies, or the store is away.

#![cfg(unix)]

use workrole_tests::{postgres::Postgres, *};

/// A script that calls `do` this deep, and there runs `last`.
fn chain(depth: usize, last: Value) -> Value {
    (0..depth).fold(last, |inner, _| json!({"call": ["do", inner]}))
}

fn begin_stop(project: &Project, host: &Process) {
    host.signal(libc::SIGTERM);
    eventually(|| project.status()["hosts"][0]["state"] == "draining");
}

#[test]
fn a_stop_starts_the_calls_that_running_work_waits_for_and_nothing_else() {
    let project = Project::misbehaving("grace = '1h'\nconcurrency = 2");
    let script = json!([{"mark": "start"}, {"wait_for": "go"}, chain(20, json!([{"mark": "last"}, {"echo": 7}]))]);
    let caller = project.enqueue("do", script);
    let unrelated = project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "end"}]));
    let mut host = project.start();
    project.wait_marks("start", 2);
    begin_stop(&project, &host);

    // These all stand before the calls: a plain job, one of a group, and somebody else's call.
    let other = json!({"mark": "other"});
    project.enqueue_with("do", other.clone(), &["--priority", "1000"]);
    project.enqueue_with("do", other.clone(), &["--priority", "1000", "--group", "g"]);
    let call = ["call", "do", &other.to_string(), "--priority", "1000", "--timeout", "1h"];
    let _client = project.spawn(&mut project.command(&call));
    eventually(|| project.count("do", "ready") == 3);

    project.write("go", "");
    assert_eq!(project.wait_state(caller, "done")["result"], 7);
    project.write("end", "");
    host.wait().ok();
    assert_eq!(project.job(unrelated)["state"], "done");
    assert_eq!(project.labels(), ["start", "start", "last"]);
    assert_eq!(project.count("do", "ready"), 3);
}

#[test]
fn a_killed_hosts_calls_are_cancelled_so_that_a_chain_is_built_again_only_once() {
    let project = Project::misbehaving("lease = '2s'");
    let first = project.enqueue("do", chain(20, json!([{"mark": "last"}, {"wait_for": "go"}])));
    let mut host = project.start();
    project.wait_marks("last", 1);
    host.kill();
    project.configure("");
    let _host = project.start();
    project.wait_marks("last", 2);
    project.write("go", "");
    project.wait_state(first, "done");
    assert_eq!([project.count("do", "done"), project.count("do", "cancelled")], [21, 20]);
    assert_eq!((project.jobs("do").len(), project.marks("last").len()), (41, 2));
}

#[test]
fn a_killed_hosts_call_that_has_not_started_never_does() {
    let project = Project::misbehaving("lease = '2s'");
    project.enqueue("do", json!({"if_exists": ["first", {"call": ["nobody", 1]}]}));
    project.write("first", "");
    let mut host = project.start();
    eventually(|| project.count("nobody", "ready") == 1);
    host.kill();
    std::fs::remove_file(project.path("first")).unwrap();
    let _host = project.start();
    eventually(|| project.count("nobody", "cancelled") == 1);
    assert_eq!(project.jobs("nobody")[0]["error"], "its caller's host has died");
}

#[test]
fn a_call_waits_out_an_outage_and_its_job_goes_on() {
    let server = Postgres::start();
    let project = Project::on(&server.url("postgres"), "").with_plugin("misbehave");
    let script = json!([{"mark": "start"}, {"wait_for": "go"}, {"mark": "calls"}, {"call": ["echo", 7]}]);
    let ids = project.enqueue_all("do", vec![script; 3]);
    let host = project.start();
    project.wait_marks("start", 3);
    server.crash();
    host.wait_log("the store is unreachable");
    project.write("go", "");
    project.wait_marks("calls", 3);
    project.run(&["status"]).exits(1);
    server.resume();
    for id in ids {
        assert_eq!(project.wait_state(id, "done")["result"], 7);
    }
    assert_eq!((project.marks("start").len(), project.jobs("echo").len()), (3, 3));
}

mod groups {
    use std::time::Duration;

    use tokio::sync::Notify;
    use workrole::{Host, HostState, JobState};
    use workrole_plugin::prelude::*;
    use workrole_tests::{PATIENCE, Project, until};

    static STARTED: Notify = Notify::const_new();
    static GO: Notify = Notify::const_new();

    #[work(name = "in-order", ordered = true)]
    async fn in_order(_ctx: &Context, n: u32) -> Result<u32> {
        Ok(n)
    }

    #[work(name = "asks")]
    async fn asks(ctx: &Context) -> Result<(bool, u32)> {
        STARTED.notify_one();
        GO.notified().await;
        let call = |group: &str, timeout| ctx.call_job::<u32>(NewJob::new("in-order", &7).group(group), timeout);
        Ok((call("held", Duration::from_millis(300)).await.is_ok(), call("free", PATIENCE).await?))
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_stop_starts_a_call_of_a_group_but_not_out_of_its_order() -> Result<()> {
        let project = Project::new("grace = '1h'");
        let host = Host::new(project.config()).await?;
        let client = workrole::Client::from_config(&project.config()).await?;
        let caller = client.enqueue("asks", &()).await?;
        let running = tokio::spawn({
            let host = host.clone();
            async move { host.run().await }
        });
        STARTED.notified().await;
        host.stop();
        until(async || (client.status().await.unwrap().hosts[0].state == HostState::Draining).then_some(())).await;
        let first = client.enqueue_all([NewJob::new("in-order", &1).group("held")]).await?[0];
        GO.notify_one();
        running.await.unwrap()?;
        assert_eq!(client.job(caller).await?.result.unwrap().decode::<(bool, u32)>()?, (false, 7));
        assert_eq!(client.job(first).await?.state, JobState::Ready);
        Ok(())
    }
}

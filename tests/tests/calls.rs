//! Request and reply.

#[path = "../fixtures/flows/src/callers.rs"]
mod callers;

use std::time::Duration;

use tokio::task::JoinSet;
use workrole::{Call, Client, ErrorKind, Host, Job, JobFilter, JobState};
use workrole_plugin::prelude::*;
use workrole_tests::{PATIENCE, Project, command, json, program, until};

const MOMENT: Duration = Duration::from_millis(50);

#[work(name = "echo")]
async fn echo(_ctx: &Context, n: u64) -> Result<u64> {
    Ok(n)
}

#[work(name = "fails", backoff = "1ms")]
async fn fails(ctx: &Context, times: u32) -> Result<u32> {
    if ctx.attempt() > times { Ok(ctx.attempt()) } else { Err(format!("attempt {} failed", ctx.attempt()).into()) }
}

#[work(name = "hangs")]
async fn hangs(_ctx: &Context) -> Result<()> {
    std::future::pending().await
}

async fn connect(config: &str) -> Result<(Project, Client)> {
    let project = Project::new(config);
    let client = Client::from_config(&project.config()).await?;
    Ok((project, client))
}

/// Stops its host when it is dropped.
struct Serving(Host);

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.stop_now();
    }
}

async fn serve(project: &Project) -> Result<Serving> {
    let host = Host::new(project.config()).await?;
    let running = host.clone();
    tokio::spawn(async move { running.run().await });
    Ok(Serving(host))
}

async fn jobs(client: &Client, queue: &str) -> Vec<Job> {
    client.jobs(&JobFilter::default().queue(queue), 100).await.unwrap()
}

async fn wait_for(client: &Client, queue: &str, state: JobState, count: usize) {
    let found = async || jobs(client, queue).await.iter().filter(|job| job.state == state).count();
    until(async || (found().await >= count).then_some(())).await;
}

fn echoes(client: &Client, count: u64) -> JoinSet<()> {
    let call = |n| {
        let (client, call) = (client.clone(), Call::new(NewJob::new("echo", &n)).timeout(5 * PATIENCE));
        async move { assert_eq!(client.call_with::<u64>(call).await.unwrap(), n) }
    };
    (u64::MAX - count..u64::MAX).map(call).collect()
}

async fn assert_no_reply(client: &Client, id: i64) {
    assert_eq!(client.collect::<u64>(id, PATIENCE).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_10_000_callers_gets_its_own_reply_with_retention_at_zero() -> Result<()> {
    let (project, client) = connect("keep_done = \"0s\"\nlease = \"3s\"").await?;
    let host = serve(&project).await?;
    // One client is in the host, and the other has only the store.
    tokio::join!(echoes(&client, 5000).join_all(), echoes(host.0.client(), 5000).join_all());
    until(async || jobs(&client, "echo").await.is_empty().then_some(())).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_beyond_the_bound_wait_their_turn() -> Result<()> {
    let (project, client) = connect("").await?;
    let client = client.max_in_flight(3);
    let calls = echoes(&client, 20);
    wait_for(&client, "echo", JobState::Ready, 3).await;
    client.flush().await;
    assert_eq!(jobs(&client, "echo").await.len(), 3);
    let _host = serve(&project).await?;
    calls.join_all().await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_whose_caller_timed_out_or_left_does_not_run_and_leaves_nothing() -> Result<()> {
    let (project, client) = connect("").await?;
    let client = client.max_in_flight(1);
    let late = client.call_with::<u64>(Call::new(NewJob::new("echo", &1)).timeout(MOMENT)).await.unwrap_err();
    assert_eq!(late.kind(), ErrorKind::Timeout);
    let mut dropped = echoes(&client, 1);
    wait_for(&client, "echo", JobState::Ready, 1).await;
    dropped.shutdown().await;
    client.flush().await;
    Host::new(project.config()).await?.run_until_idle().await?;
    for job in jobs(&client, "echo").await {
        assert_eq!((job.state, job.started_at), (JobState::Cancelled, None));
        assert_no_reply(&client, job.id).await;
    }
    let _host = serve(&project).await?;
    assert_eq!(client.call::<u64>("echo", &2).await?, 2, "the one place is free again");
    Ok(())
}

#[tokio::test]
async fn calls_that_are_dropped_as_soon_as_they_are_sent_are_all_withdrawn() -> Result<()> {
    let (_project, client) = connect("").await?;
    for n in 0..20_000 {
        tokio::select! {
            biased;
            reply = client.call::<u64>("echo", &n) => panic!("no host runs, but got {reply:?}"),
            () = async {} => {}
        }
    }
    client.flush().await;
    assert_eq!(client.status().await?.queues.iter().map(|queue| queue.ready).sum::<u64>(), 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_call_cancels_its_run() -> Result<()> {
    let (project, client) = connect("").await?;
    let _host = serve(&project).await?;
    tokio::select! {
        reply = client.call::<()>("hangs", &()) => panic!("got {reply:?}"),
        () = wait_for(&client, "hangs", JobState::Running, 1) => {}
    }
    wait_for(&client, "hangs", JobState::Cancelled, 1).await;
    assert_no_reply(&client, jobs(&client, "hangs").await[0].id).await;
    Ok(())
}

#[tokio::test]
async fn the_request_of_a_caller_that_was_killed_does_not_run_after_its_timeout() -> Result<()> {
    let (project, client) = connect("").await?;
    let mut caller = project.spawn(&mut project.command(&["call", "echo", "1", "--timeout", "1h"]));
    wait_for(&client, "echo", JobState::Ready, 1).await;
    caller.kill();
    client.advance_clock(Duration::from_hours(1)).await?;
    Host::new(project.config()).await?.run_until_idle().await?;
    let job = &jobs(&client, "echo").await[0];
    assert_eq!((job.state, job.attempts), (JobState::Cancelled, 0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_has_one_attempt_unless_it_asks_for_more() -> Result<()> {
    let (project, client) = connect("").await?;
    let _host = serve(&project).await?;
    let error = client.call::<u32>("fails", &1).await.unwrap_err();
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Failed, "attempt 1 failed"));
    assert_eq!(client.call_with::<u32>(Call::new(NewJob::new("fails", &2)).attempts(3)).await?, 3);
    assert_eq!(client.call::<String>("echo", &1).await.unwrap_err().kind(), ErrorKind::Invalid);
    let keyed = client.call_with::<u64>(Call::new(NewJob::new("echo", &1).key("k"))).await;
    assert_eq!(keyed.unwrap_err().kind(), ErrorKind::Invalid);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_detached_reply_outlives_restarts_and_retention_until_it_is_collected_or_expires() -> Result<()> {
    let (project, caller) = connect("keep_done = \"0s\"\nlease = \"3s\"").await?;
    let send = async |n: u64| caller.call_detached(Call::new(NewJob::new("echo", &n))).await;
    let (wanted, forgotten) = (send(7).await?, send(8).await?);
    assert_eq!(caller.collect::<u64>(wanted, MOMENT).await.unwrap_err().kind(), ErrorKind::Timeout);
    drop(caller);
    Host::new(project.config()).await?.run_until_idle().await?;

    let (client, _host) = (Client::from_config(&project.config()).await?, serve(&project).await?);
    let sweep_after = async |days: u64| {
        client.advance_clock(Duration::from_hours(24 * days)).await?;
        client.enqueue("echo", &0).await?;
        until(async || jobs(&client, "echo").await.is_empty().then_some(())).await;
        Ok::<_, Error>(())
    };
    sweep_after(6).await?;
    assert_eq!(client.collect::<u64>(wanted, Duration::ZERO).await?, 7);
    assert_no_reply(&client, wanted).await;
    sweep_after(2).await?;
    assert_no_reply(&client, forgotten).await;
    Ok(())
}

/// On a host with one slot.
async fn works_call_works(client: &Client) -> Result<()> {
    assert_eq!(client.call::<u64>("fibonacci", &8).await?, 21);
    for id in client.enqueue_all((0..8).map(|_| NewJob::new("blocking-caller", &4))).await? {
        let job = until(async || Some(client.job(id).await.unwrap()).filter(|job| job.state.is_finished())).await;
        assert_eq!(job.result.map(|result| result.to_string()), Some("3".into()), "{:?}", job.error);
    }
    for (queue, millis, error) in [("fibonacci", 60_000, "cannot read the payload"), ("nobody", 50, "timed out")] {
        let reply: String = client.call("impatient", &(queue, millis)).await?;
        assert!(reply.contains(error), "{reply}");
    }
    assert!(jobs(client, "nobody").await.iter().all(|job| job.state == JobState::Cancelled));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn builtins_call_recursively_with_every_slot_waiting() -> Result<()> {
    let (project, client) = connect("concurrency = 1").await?;
    let _host = serve(&project).await?;
    works_call_works(&client).await
}

#[tokio::test]
async fn drop_ins_call_recursively_with_every_slot_waiting() -> Result<()> {
    for isolation in ["process", "none"] {
        let (project, client) = connect(&format!("concurrency = 1\nisolation = {isolation:?}")).await?;
        let project = project.with_plugin("flows");
        let _host = project.start();
        works_call_works(&client).await?;
    }
    Ok(())
}

#[test]
fn the_roots_sample_checks_every_answer_in_both_modes() {
    let project = Project::new("").with_plugin("sample-roots");
    let _host = project.start();
    for (mode, flags) in [("correlated", "--count 3000"), ("naive", "--count 200 --in-flight 20 --naive")] {
        let mut roots = command(program("roots"));
        let report = project.finish(roots.args(["--store", project.store()]).args(flags.split(' ')), "").ok().json();
        assert_eq!(report["mode"], json!(mode));
        assert_eq!(Some(report["count"].to_string().as_str()), flags.split(' ').nth(1));
    }
    assert_eq!(project.count("sqrt", "done"), 3200);
}

//! Hosts that really run and restart, on the kind of store under test.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokio::task::JoinSet;
use workrole::{Client, Host, InstanceState, JobFilter};
use workrole_tests::{Project, json, until};

use super::*;

pub async fn serve(project: &Project) -> Result<Host> {
    let host = Host::new(project.config()).await?;
    let running = host.clone();
    tokio::spawn(async move { running.run().await.unwrap() });
    Ok(host)
}

pub async fn finished(client: &Client, name: &str, key: &str) -> Instance {
    until(async || Some(client.workflow(name, key).await.unwrap()).filter(|found| found.state.is_finished())).await
}

#[tokio::test]
async fn three_reminders_with_restarts_between_and_then_one_signal() -> Result<()> {
    let project = Project::new("");
    let client = Client::from_config(&project.config()).await?;
    let restart = async || Host::new(project.config()).await?.run_until_idle().await;
    client.start_workflow("ask", "k", &json!({"policy": "remind", "hours": 24})).await?;
    restart().await?;
    for downtime in [DAY, 100 * DAY, DAY / 2, DAY / 2] {
        client.advance_clock(downtime).await?;
        restart().await?;
    }
    client.signal("ask", "k", "answer", "YES").await?;
    restart().await?;
    let expected = [&["answer waiting"], &["answer reminded"; 3][..], &["answer signalled", "answer done", "done"]];
    assert_eq!(story(&client.workflow("ask", "k").await?)[1..], expected.concat());
    assert_eq!(client.jobs(&JobFilter::default().queue("nudge"), 10).await?.len(), 3);
    Ok(())
}

#[workflow(name = "woken")]
async fn woken(flow: &Workflow, (): ()) -> Result<u32> {
    flow.signal("wake").await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_that_races_the_start_of_its_wait_wakes_it_once() -> Result<()> {
    let project = Project::new("");
    let (host, client) = (serve(&project).await?, Client::from_config(&project.config()).await?);
    let racer = |lane: u32| {
        let client = client.clone();
        async move {
            let mut random = fastrand::Rng::with_seed(lane.into());
            for n in lane * 50..(lane + 1) * 50 {
                client.start_workflow("woken", &n.to_string(), &()).await.unwrap();
                tokio::time::sleep(Duration::from_millis(random.u64(0..30))).await;
                client.signal("woken", &n.to_string(), "wake", &n).await.unwrap();
            }
        }
    };
    (0..20).map(racer).collect::<JoinSet<_>>().join_all().await;
    for n in 0..1000 {
        let instance = finished(&client, "woken", &n.to_string()).await;
        assert_eq!((result(&instance), count(&instance, "wake done")), (json!(n), 1));
    }
    host.stop();
    Ok(())
}

#[workflow(name = "photo-finish")]
async fn photo_finish(flow: &Workflow, (): ()) -> Result<(bool, bool)> {
    let answered = flow.signal::<()>("answer").timeout(Duration::from_millis(50), OnTimeout::Continue).await?.is_some();
    let first_seen = flow.step("note", async { Ok(answered) }).await?;
    flow.signal::<()>("replay").await?;
    Ok((first_seen, answered))
}

#[tokio::test(flavor = "multi_thread")]
async fn of_a_signal_and_a_timeout_exactly_one_wins_and_replay_agrees() -> Result<()> {
    let project = Project::new("");
    // The races below may all go one way on a given machine, so each side also gets one that it cannot lose.
    let client = Client::from_config(&project.config()).await?;
    client.start_workflow("photo-finish", "early", &()).await?;
    client.signal("photo-finish", "early", "answer", &()).await?;
    client.start_workflow("photo-finish", "late", &()).await?;
    let host = serve(&project).await?;
    let late = async || client.workflow("photo-finish", "late").await.unwrap();
    until(async || (count(&late().await, "answer timed-out") > 0).then_some(())).await;
    client.signal("photo-finish", "late", "answer", &()).await?;

    let racer = |n: u64| {
        let (client, key) = (host.client().clone(), n.to_string());
        async move {
            tokio::time::sleep(Duration::from_millis(n * 10)).await;
            client.start_workflow("photo-finish", &key, &()).await.unwrap();
            tokio::time::sleep(Duration::from_millis(30 + n % 50)).await;
            client.signal("photo-finish", &key, "answer", &()).await.unwrap();
        }
    };
    (0..200).map(racer).collect::<JoinSet<_>>().join_all().await;
    let keys = (0..200).map(|n| n.to_string()).chain(["early".into(), "late".into()]);
    for key in keys.clone() {
        until(async || (count(&client.workflow("photo-finish", &key).await.ok()?, "note done") > 0).then_some(()))
            .await;
        client.signal("photo-finish", &key, "replay", &()).await?;
    }
    for key in keys {
        let instance = finished(&client, "photo-finish", &key).await;
        let (signal, timeout) = (count(&instance, "answer done"), count(&instance, "answer timed-out"));
        assert_eq!((signal + timeout, result(&instance)), (1, json!([signal == 1, signal == 1])));
    }
    for (key, answered) in [("early", true), ("late", false)] {
        assert_eq!(result(&finished(&client, "photo-finish", key).await), json!([answered, answered]), "{key}");
    }
    host.stop();
    Ok(())
}

#[workflow(name = "stuck")]
async fn stuck(flow: &Workflow, (): ()) -> Result<()> {
    act(flow, "first").await?;
    flow.step("endless", std::future::pending()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiting_instance_holds_no_slot_and_a_cancel_stops_a_running_step() -> Result<()> {
    let project = Project::new("concurrency = 1");
    let host = serve(&project).await?;
    let client = host.client();
    client.start_workflow("woken", "k", &()).await?;
    client.start_workflow("stuck", "k", &()).await?;
    until(async || (count(&client.workflow("stuck", "k").await.ok()?, "endless started") > 0).then_some(())).await;
    client.cancel_workflow("stuck", "k").await?;
    let cancelled = finished(client, "stuck", "k").await;
    assert_eq!((cancelled.state, count(&cancelled, "first compensated")), (InstanceState::Cancelled, 1));
    until(async || (client.workflow("woken", "k").await.ok()?.state == InstanceState::Waiting).then_some(())).await;
    host.stop();
    Ok(())
}

/// Its step succeeds just as it hears of the cancel.
#[workflow(name = "stubborn")]
async fn stubborn(flow: &Workflow, (): ()) -> Result<()> {
    let code = async {
        flow.context().cancelled().await;
        Ok(())
    };
    flow.step("book", code).compensate(|()| NewJob::new("undo", "undo book")).await?;
    act(flow, "never").await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_that_succeeds_as_a_cancel_arrives_is_compensated() -> Result<()> {
    let project = Project::new("");
    let host = serve(&project).await?;
    let client = host.client();
    client.start_workflow("stubborn", "k", &()).await?;
    until(async || (count(&client.workflow("stubborn", "k").await.ok()?, "book started") > 0).then_some(())).await;
    client.cancel_workflow("stubborn", "k").await?;
    let expected = ["created", "book started", "book done", "book compensating", "book compensated", "cancelled"];
    assert_eq!(story(&finished(client, "stubborn", "k").await), expected);
    host.stop();
    Ok(())
}

static REPLAYS: AtomicU32 = AtomicU32::new(0);

#[workflow(name = "marathon")]
async fn marathon(flow: &Workflow, calls: u32) -> Result<u32> {
    REPLAYS.fetch_add(1, Relaxed);
    let mut sum = 0;
    for number in 0..calls {
        sum += flow.call::<u32>("lap", NewJob::new("lap", &number)).await?;
    }
    Ok(sum)
}

#[work(name = "lap")]
async fn lap(_ctx: &Context, number: u32) -> Result<u32> {
    Ok(number)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_is_not_replayed_at_each_wake_also_if_hosts_take_turns_with_it() -> Result<()> {
    let project = Project::new("");
    let hosts = [serve(&project).await?, serve(&project).await?];
    hosts[0].client().start_workflow("marathon", "k", &300).await?;
    assert_eq!(result(&finished(hosts[0].client(), "marathon", "k").await), 299 * 150);
    assert!(REPLAYS.load(Relaxed) < 30, "it was replayed {REPLAYS:?} times");
    hosts.iter().for_each(Host::stop);
    Ok(())
}

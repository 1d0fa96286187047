//! Cancelling a job by its key.

use workrole::{JobState, NewJob, testing::TestHost};
use workrole_plugin::{Context, Result, work};

use super::{failures::project, *};

#[test]
fn every_road_cancels_by_key() {
    let project = project("");
    let site = Site::start(&project);
    let remind = || project.enqueue_with("remind", json!(null), &["--key", "k", "--delay", "1h"]);
    let bystander = project.enqueue_with("other", json!(null), &["--key", "k"]);
    let key = json!({"queue": "remind", "key": "k"});
    let run = |payload: Value| project.run(&["call", "do", &payload.to_string()]).ok().json();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(workrole::Client::connect(project.store())).unwrap();
    let roads: [&dyn Fn() -> bool; 4] = [
        &|| project.json(&["jobs", "cancel", "--queue", "remind", "--key", "k"])["count"] == 1,
        &|| site.post("jobs/cancel", key.clone()).json(200)["count"] == 1,
        &|| runtime.block_on(client.cancel_by_key("remind", "k")).unwrap(),
        &|| run(json!({"ask": {"cancel": key}}))["Ok"].as_bool().unwrap(),
    ];
    for cancel in roads {
        let id = remind();
        assert!(cancel() && !cancel());
        assert_eq!(project.job(id)["state"], "cancelled");
    }

    let id = remind();
    let effects = json!({"cancels": [key], "jobs": [{"queue": "remind", "payload": 2, "key": "k"}]});
    run(json!({"end": {"how": "done", "effects": effects}}));
    assert_eq!(project.job(id)["state"], "cancelled");
    assert_eq!(project.jobs("remind").last().unwrap()["payload"], 2, "a follow-up takes the key");
    assert_eq!(project.job(bystander)["state"], "ready");

    let running = project.enqueue_with("do", json!("hang"), &["--key", "k"]);
    project.wait_state(running, "running");
    let successor = project.enqueue_with("do", json!("hang"), &["--key", "k", "--on-duplicate", "replace"]);
    assert_eq!(project.json(&["jobs", "cancel", "--queue", "do", "--key", "k"])["count"], 2);
    [running, successor].into_iter().for_each(|id| _ = project.wait_state(id, "cancelled"));

    site.post("jobs/delete", key).json(400);
    site.post("jobs/cancel", json!({"key": "k"})).json(400);
    project.run(&["jobs", "cancel", "--key", "k"]).exits(2);
}

#[work(name = "paid")]
async fn paid(ctx: &Context, order: String) -> Result<[bool; 2]> {
    ctx.cancel_on_success("expire", &order)?;
    Ok([ctx.cancel("remind", &order).await?, ctx.cancel("remind", &order).await?])
}

#[tokio::test]
async fn a_work_in_rust_cancels_at_once_or_on_success() {
    let host = TestHost::new().await.unwrap();
    let jobs = ["remind", "expire"].map(|queue| NewJob::new(queue, &()).key("order-17"));
    let ids = host.client().enqueue_all(jobs).await.unwrap();
    let job = host.enqueue("paid", "order-17").await.unwrap();
    host.run_until_idle().await.unwrap();
    assert_eq!(host.result::<[bool; 2]>(job).await.unwrap(), [true, false]);
    for id in ids {
        assert_eq!(host.client().job(id).await.unwrap().state, JobState::Cancelled);
    }
}

//! An instance keeps what it was started with, and takes all its jobs along when it is deleted.

use workrole::{Client, testing::TestHost};
use workrole_plugin::prelude::*;

use crate::{Project, eventually, instance, json};

#[tokio::test]
async fn a_retry_has_the_meta_and_priority_after_the_first_job_is_gone() -> Result<()> {
    let project = Project::new("keep_done = '0s'").with_plugin("sample-vacation");
    let _host = project.start();
    let input = json!({"employee": "ada", "wait": "100ms", "on_timeout": "terminate"});
    let job = NewJob::new("vacation", &input).priority(7).meta("tenant", "acme");
    Client::connect(project.store()).await?.submit_workflow_job("k", job).await?;
    eventually(|| instance(&project, "vacation", "k")["state"] == "timed-out" && project.jobs("vacation").is_empty());
    project.run(&["pause"]).ok();
    project.run(&["workflow", "retry", "vacation", "--key", "k"]).ok();
    let job = &project.jobs("vacation")[0];
    assert_eq!((&job["priority"], &job["meta"]), (&json!(7), &json!({"tenant": "acme"})));
    Ok(())
}

/// A call that loses a race, a restart that empties the history, a batch, and a call that is never answered.
#[workflow(name = "scatter")]
async fn scatter(flow: &Workflow, has_restarted: bool) -> Result<()> {
    let call = |name: &'static str| async move { flow.call::<()>(name, NewJob::new("unserved", flow.key())).await };
    if !has_restarted {
        let signal = async { flow.signal::<()>("go").await };
        flow.first("race", [branch(call("loser")), branch(signal)]).await?;
        return flow.restart(&true).await;
    }
    flow.batch("members", [NewJob::new("member", flow.key())]).await?;
    call("last").await
}

#[work(name = "member")]
async fn member(_ctx: &Context, _key: String) -> Result<()> {
    Ok(())
}

#[tokio::test]
async fn a_delete_takes_withdrawn_calls_and_the_jobs_of_batches() -> Result<()> {
    let host = TestHost::new().await?;
    for key in ["erased", "kept"] {
        host.start("scatter", key, &false).await?;
        host.signal("scatter", key, "go", &()).await?;
        host.client().cancel_workflow("scatter", key).await?;
        host.run_until_idle().await?;
    }
    assert_eq!(host.client().delete_workflow("scatter", "erased").await?, 4);
    assert_eq!(host.enqueued::<String>("unserved").await?, ["kept", "kept"]);
    assert_eq!(host.enqueued::<String>("member").await?, ["kept"]);
    Ok(())
}

#[test]
fn a_delete_takes_a_call_that_a_cancel_has_withdrawn() {
    let project = Project::new("").with_plugin("flows");
    let _host = project.start();
    project.run(&["pause", "fibonacci"]).ok();
    project.run(&["workflow", "start", "tour", "--key", "k"]).ok();
    eventually(|| project.jobs("fibonacci").len() == 1);
    project.run(&["workflow", "cancel", "tour", "--key", "k"]).ok();
    eventually(|| instance(&project, "tour", "k")["state"] == "cancelled");
    project.run(&["workflow", "delete", "tour", "--key", "k"]).ok();
    assert!(project.jobs("fibonacci").is_empty() && project.jobs("tour").is_empty());
}

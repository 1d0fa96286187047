//! Steps that the application saves in its own transaction. Here the test is that application.
#![cfg(target_os = "linux")]

use std::{collections::BTreeMap, sync::Mutex};

use tokio::sync::oneshot;
use workrole::{Client, InstanceState, JobFilter};
use workrole_tests::{
    Application, Project,
    postgres::{Postgres, psql},
    until,
};

use super::{
    hosts::{finished, serve},
    *,
};

/// For each key, a run's ticket, and the way to tell that run how the commit went.
type Handed = (String, oneshot::Sender<Result<()>>);
static TICKETS: Mutex<BTreeMap<String, Handed>> = Mutex::new(BTreeMap::new());

#[workflow(name = "transfer", backoff = "10ms")]
async fn transfer(flow: &Workflow, (): ()) -> Result<u32> {
    let commit = |ticket| async move {
        let (tell, told) = oneshot::channel();
        TICKETS.lock().unwrap().insert(flow.key().into(), (ticket, tell));
        told.await?
    };
    let debit = flow.step("debit", async { effect(flow.context(), "debit").await.map(|()| 500) });
    debit.compensate(|_| NewJob::new("undo", "undo debit")).transaction(commit).await
}

async fn ticket(key: &str) -> Handed {
    until(async || TICKETS.lock().unwrap().remove(key)).await
}

fn save(ticket: &str) -> String {
    format!("SELECT workrole.save_step($ticket${ticket}$ticket$)")
}

async fn effects(client: &Client) -> Result<Vec<String>> {
    let jobs = client.jobs(&JobFilter::default().queue("ran"), 100).await?;
    Ok(jobs.iter().rev().map(|job| job.payload.decode().unwrap()).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_counts_only_if_it_is_committed_and_then_never_runs_again() -> Result<()> {
    let project = Project::on(&Postgres::shared().database(), "");
    let host = serve(&project).await?;
    let client = host.client();
    client.start_workflow("transfer", "once", &()).await?;
    for end in ["ROLLBACK", "COMMIT"] {
        let (ticket, tell) = ticket("once").await;
        let mut application = Application::join(&project);
        application.send(&save(&ticket));
        application.end(end);
        if end == "COMMIT" {
            project
                .finish(psql(project.store()).args(["-c", &save(&ticket)]), "")
                .exits(1)
                .says("another run has saved");
        }
        _ = tell.send(Err("the commit's answer is lost".into()));
    }
    let done = finished(client, "transfer", "once").await;
    assert_eq!((result(&done), count(&done, "debit done")), (500.into(), 1));
    assert_eq!(effects(client).await?, ["debit", "debit"]);
    host.stop();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_compensates_a_step_that_is_committed_and_refuses_one_that_is_not_yet() -> Result<()> {
    let project = Project::on(&Postgres::shared().database(), "");
    let host = serve(&project).await?;
    let client = host.client();
    client.start_workflow("transfer", "early", &()).await?;
    let (early, _tell) = ticket("early").await;
    project.finish(psql(project.store()).args(["-c", &save(&early)]), "").ok();
    client.cancel_workflow("transfer", "early").await?;
    assert_eq!(count(&finished(client, "transfer", "early").await, "debit compensated"), 1);

    client.start_workflow("transfer", "late", &()).await?;
    let (late, _tell) = ticket("late").await;
    let mut application = Application::join(&project);
    assert_eq!(application.ask(&format!("SELECT count(*) FROM ({}) AS saved", save(&late))), 1);
    client.cancel_workflow("transfer", "late").await?;
    assert_eq!(finished(client, "transfer", "late").await.state, InstanceState::Cancelled);
    application.send("\\set ON_ERROR_STOP off\nCOMMIT");
    assert_eq!(application.ask("SELECT count(*) FROM workrole.steps WHERE is_new = 1"), 0);
    assert_eq!(effects(client).await?, ["debit", "undo debit", "debit"]);
    host.stop();
    Ok(())
}

#[tokio::test]
async fn another_store_refuses_such_a_step_before_it_runs() -> Result<()> {
    let project = Project::sqlite("");
    let host = serve(&project).await?;
    host.client().start_workflow("transfer", "sqlite", &()).await?;
    assert_error(&finished(host.client(), "transfer", "sqlite").await, "failed", "needs a store on PostgreSQL");
    assert!(effects(host.client()).await?.is_empty());
    host.stop();
    Ok(())
}

#[tokio::test]
async fn a_start_that_waits_for_an_application_holds_up_none_that_came_with_it() -> Result<()> {
    let project = Project::on(&Postgres::shared().database(), "");
    let client = Client::from_config(&project.config()).await?;
    let mut application = Application::join(&project);
    let id = application.ask("SELECT workrole.start_workflow('woken', '7')");
    let start = |key: u32| {
        let client = client.clone();
        tokio::spawn(async move { client.start_workflow("woken", &key.to_string(), &()).await })
    };
    let mut starts = Vec::from_iter((0..20).map(start));
    let blocked = starts.remove(7);
    for start in starts {
        start.await??;
    }
    application.end("COMMIT");
    assert_eq!(blocked.await??, id);
    Ok(())
}

use workrole::{ErrorKind, InstanceState};

use super::*;

#[workflow(name = "trip")]
async fn trip(flow: &Workflow, (): ()) -> Result<()> {
    flow.step("plan", effect(flow.context(), "plan")).await?;
    act(flow, "flight").await?;
    let hotel = flow.call::<String>("hotel", NewJob::new("remote", "hotel"));
    hotel.compensate(|booking| NewJob::new("undo", &format!("undo {booking}"))).await?;
    act(flow, "car").await?;
    flow.signal::<()>("go").timeout(DAY, OnTimeout::Terminate).await?;
    act(flow, "pay").await
}

const BOOKED: [&str; 4] = ["plan", "flight", "hotel", "car"];
const UNDONE: [&str; 3] = ["undo car", "undo HOTEL", "undo flight"];

async fn booked() -> Result<TestHost> {
    let host = TestHost::new().await?;
    host.start("trip", "k", &()).await?;
    assert_eq!(ran(&host).await?, BOOKED);
    Ok(host)
}

async fn cancel(host: &TestHost) -> Result<Instance> {
    host.client().cancel_workflow("trip", "k").await?;
    host.run_until_idle().await?;
    Ok(host.workflow("trip", "k").await?)
}

#[tokio::test]
async fn success_compensates_nothing_and_is_final() -> Result<()> {
    let host = booked().await?;
    assert_eq!(host.signal("trip", "k", "go", &()).await?.state, InstanceState::Done);
    assert_eq!(host.client().cancel_workflow("trip", "k").await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(host.client().retry_workflow("trip", "k").await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(ran(&host).await?[4..], ["pay"]);
    Ok(())
}

#[tokio::test]
async fn a_failure_compensates_in_reverse_and_a_retry_runs_the_compensated_steps_again() -> Result<()> {
    let host = booked().await?;
    set_broken(&host, "pay", true).await?;
    assert_error(&host.signal("trip", "k", "go", &()).await?, "failed", "pay is broken");
    assert_eq!(ran(&host).await?[5..], UNDONE);
    for broken in [true, false] {
        set_broken(&host, "pay", broken).await?;
        host.client().retry_workflow("trip", "k").await?;
        host.run_until_idle().await?;
    }
    let again = ["flight", "hotel", "car", "pay"];
    assert_eq!(ran(&host).await?[8..], [&again[..], &UNDONE, &again].concat());
    let done = host.workflow("trip", "k").await?;
    assert_eq!((done.state, done.error), (InstanceState::Done, None));
    Ok(())
}

#[tokio::test]
async fn a_timeout_compensates_in_reverse_and_a_retry_waits_afresh() -> Result<()> {
    let host = booked().await?;
    host.advance(DAY).await?;
    assert_error(&host.workflow("trip", "k").await?, "timed-out", "\"go\" had no answer");
    assert_eq!(ran(&host).await?[4..], UNDONE);
    host.client().retry_workflow("trip", "k").await?;
    host.advance(DAY - HOUR).await?;
    assert_eq!(host.signal("trip", "k", "go", &()).await?.state, InstanceState::Done);
    Ok(())
}

#[tokio::test]
async fn a_cancel_compensates_in_reverse_one_at_a_time() -> Result<()> {
    let host = booked().await?;
    host.client().pause(Some("undo")).await?;
    assert_eq!(cancel(&host).await?.state, InstanceState::Compensating);
    assert_eq!(host.enqueued::<String>("undo").await?, ["undo car"]);
    host.client().resume(Some("undo")).await?;
    assert_eq!(cancel(&host).await?.state, InstanceState::Cancelled);
    assert_eq!(ran(&host).await?[4..], UNDONE);
    Ok(())
}

#[tokio::test]
async fn a_call_that_succeeded_just_before_a_cancel_is_compensated_too() -> Result<()> {
    let host = TestHost::new().await?;
    host.client().pause(Some("remote")).await?;
    host.start("trip", "k", &()).await?;
    host.client().pause(Some("trip")).await?;
    host.client().resume(Some("remote")).await?;
    host.run_until_idle().await?;
    host.client().resume(Some("trip")).await?;
    assert_eq!(cancel(&host).await?.state, InstanceState::Cancelled);
    assert_eq!(ran(&host).await?, ["plan", "flight", "hotel", "undo HOTEL", "undo flight"]);
    Ok(())
}

#[tokio::test]
async fn a_compensation_that_fails_is_reported_and_the_others_still_run() -> Result<()> {
    let host = booked().await?;
    set_broken(&host, "undo HOTEL", true).await?;
    assert_error(&cancel(&host).await?, "cancelled", "the compensation of \"hotel\" failed: undo HOTEL is broken");
    assert_eq!(ran(&host).await?[4..], UNDONE);
    Ok(())
}

#[workflow(name = "fallback")]
async fn fallback(flow: &Workflow, (): ()) -> Result<()> {
    if effect_of(flow, "train").await.is_err() {
        effect_of(flow, "bus").await?;
    }
    let seat = flow.signal::<()>("seat").timeout(DAY, OnTimeout::Continue).await?;
    Ok(seat.ok_or("there is no room")?)
}

async fn effect_of(flow: &Workflow, name: &str) -> Result<()> {
    flow.step(name, effect(flow.context(), name)).await
}

#[tokio::test]
async fn a_retry_keeps_a_failure_that_was_handled_and_repeats_the_wait_that_ended_it() -> Result<()> {
    let host = TestHost::new().await?;
    set_broken(&host, "train", true).await?;
    host.start("fallback", "k", &()).await?;
    host.advance(DAY).await?;
    assert_error(&host.workflow("fallback", "k").await?, "failed", "there is no room");
    host.client().retry_workflow("fallback", "k").await?;
    assert_eq!(host.signal("fallback", "k", "seat", &()).await?.state, InstanceState::Done);
    assert_eq!(ran(&host).await?, ["train", "bus"]);
    Ok(())
}

#[workflow(name = "hedge")]
async fn hedge(flow: &Workflow, how: String) -> Result<()> {
    let book = |name| {
        let call = flow.call::<String>("book", NewJob::new("remote", name));
        call.compensate(|booking| NewJob::new("undo", &format!("undo {booking}")))
    };
    match how.as_str() {
        "race" => _ = flow.first("race", [branch(book("a")), branch(book("b"))]).await?,
        "continue" => _ = book("a").timeout(HOUR, OnTimeout::Continue).await?,
        "terminate" => _ = book("a").timeout(HOUR, OnTimeout::Terminate).await?,
        _ => {
            let sibling = flow.signal("never").timeout(HOUR, OnTimeout::Terminate);
            flow.all("set", [branch(async { book("a").await.map(Some) }), branch(sibling)]).await?;
        }
    }
    Err("the trip is off".into())
}

#[tokio::test]
async fn a_call_that_succeeded_too_late_for_its_timeout_or_race_is_compensated() -> Result<()> {
    for how in ["race", "continue", "terminate", "sibling"] {
        let host = TestHost::new().await?;
        host.client().pause(Some("remote")).await?;
        host.start("hedge", "k", how).await?;
        host.client().pause(Some("hedge")).await?;
        host.advance(DAY).await?;
        for work in ["remote", "hedge"] {
            host.client().resume(Some(work)).await?;
            host.run_until_idle().await?;
        }
        let mut undone = host.enqueued::<String>("undo").await?;
        undone.sort();
        assert_eq!(undone, ["undo A", "undo B"][..if how == "race" { 2 } else { 1 }], "{how}");
    }
    Ok(())
}

#[tokio::test]
async fn every_call_that_succeeds_is_compensated_however_it_races_with_the_run() -> Result<()> {
    let host = TestHost::new().await?;
    for key in 0..100 {
        host.client().start_workflow("hedge", &key.to_string(), "race").await?;
    }
    host.run_until_idle().await?;
    let succeeded = workrole::JobFilter::default().queue("remote").state(workrole::JobState::Done);
    assert_eq!(host.enqueued::<String>("undo").await?.len(), host.client().jobs(&succeeded, 1000).await?.len());
    Ok(())
}

#[workflow(name = "alarm")]
async fn alarm(flow: &Workflow, (): ()) -> Result<()> {
    if effect_of(flow, "pay").await.is_ok() {
        return Ok(());
    }
    flow.enqueue("tell", NewJob::new("alerts", &())).await?;
    Err("no payment".into())
}

#[tokio::test]
async fn a_retry_repeats_a_failure_that_was_only_reported() -> Result<()> {
    let host = TestHost::new().await?;
    set_broken(&host, "pay", true).await?;
    assert_error(&host.start("alarm", "k", &()).await?, "failed", "no payment");
    set_broken(&host, "pay", false).await?;
    host.client().retry_workflow("alarm", "k").await?;
    host.run_until_idle().await?;
    assert_eq!(host.workflow("alarm", "k").await?.state, InstanceState::Done);
    Ok(())
}

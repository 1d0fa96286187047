use std::time::Duration;

use workrole::{Instance, InstanceState, testing::TestHost};
use workrole_plugin::{
    Notice, Result,
    serde_json::{Value, json},
    tokio,
};

const DAY: Duration = Duration::from_hours(24);

async fn ask(wait: &str, on_timeout: &str) -> Result<TestHost> {
    let host = TestHost::new().await?;
    host.start("vacation", "ada-july", &json!({"employee": "ada", "wait": wait, "on_timeout": on_timeout})).await?;
    Ok(host)
}

async fn decide(host: &TestHost, approved: bool) -> Result<Instance> {
    Ok(host.signal("vacation", "ada-july", "decision", &json!({"approved": approved})).await?)
}

async fn calendar(host: &TestHost) -> Result<String> {
    Ok(host.client().state("calendar/ada-july").await?.value.unwrap_or_default())
}

async fn told(host: &TestHost) -> Result<Vec<String>> {
    let notices = host.enqueued::<Notice>("vacation-notice").await?;
    assert!(notices.iter().all(|notice| notice.to == "ada"));
    Ok(notices.iter().map(|notice| notice.subject.replace("vacation ada-july: ", "")).collect())
}

fn result(instance: Instance) -> Value {
    instance.result.expect("the instance is done").decode().unwrap()
}

#[tokio::test]
async fn an_approval_books_the_days_and_the_employee_hears_of_each_step() -> Result<()> {
    let host = ask("3 days", "terminate").await?;
    host.advance(2 * DAY).await?;
    assert_eq!(calendar(&host).await?, "reserved");
    assert_eq!(result(decide(&host, true).await?), json!({"approved": true, "answered": true}));
    host.advance(2 * DAY).await?;
    assert_eq!(calendar(&host).await?, "booked");
    assert_eq!(told(&host).await?, ["reserve done", "decision waiting", "decision done", "book done", "done"]);
    Ok(())
}

#[tokio::test]
async fn a_refusal_frees_the_days() -> Result<()> {
    let host = ask("3 days", "terminate").await?;
    assert_eq!(result(decide(&host, false).await?), json!({"approved": false, "answered": true}));
    assert_eq!(calendar(&host).await?, "free");
    Ok(())
}

#[tokio::test]
async fn terminate_undoes_the_reservation() -> Result<()> {
    let host = ask("3 days", "terminate").await?;
    host.advance(3 * DAY).await?;
    assert_eq!(host.workflow("vacation", "ada-july").await?.state, InstanceState::TimedOut);
    assert_eq!(calendar(&host).await?, "free");
    assert_eq!(told(&host).await?[2..], ["decision timed-out", "reserve compensated", "timed-out"]);
    Ok(())
}

#[tokio::test]
async fn continue_goes_on_without_a_decision() -> Result<()> {
    let host = ask("3 days", "continue").await?;
    host.advance(3 * DAY).await?;
    assert_eq!(result(host.workflow("vacation", "ada-july").await?), json!({"approved": false, "answered": false}));
    Ok(())
}

#[tokio::test]
async fn remind_keeps_waiting() -> Result<()> {
    let host = ask("1 day", "remind").await?;
    host.advance(3 * DAY).await?;
    assert_eq!(told(&host).await?[2..], ["decision reminded"; 3]);
    assert_eq!(result(decide(&host, true).await?)["approved"], true);
    Ok(())
}

#[tokio::test]
async fn a_wait_that_cannot_be_used_fails_with_the_rule() -> Result<()> {
    for (wait, rule) in [("soon", "\"soon\" is not a duration"), ("0s", "give at least 100ms")] {
        let instance = ask(wait, "remind").await?.workflow("vacation", "ada-july").await?;
        assert_eq!(instance.state, InstanceState::Failed);
        assert!(instance.error.as_ref().is_some_and(|error| error.contains(rule)), "{instance:?}");
    }
    Ok(())
}

//! Schedules, by the store's clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use workrole::{Client, Host, JobFilter, testing::TestHost};
use workrole_plugin::prelude::*;
use workrole_tests::{Project, until};

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
/// New York's clock changes of 2090, in seconds since 1970. The store's clock only goes forward, hence the year.
const SPRING: u64 = 3_792_985_200;
const AUTUMN: u64 = 3_813_544_800;

#[work(name = "tick", template)]
async fn tick(_ctx: &Context) -> Result<()> {
    Ok(())
}

#[work(name = "stumbles", template, attempts = 2, backoff = "150m")]
async fn stumbles(_ctx: &Context) -> Result<()> {
    Err("no luck".into())
}

fn scheduled(name: &str, schedule: &str) -> String {
    format!("[work.{name}]\nuses = \"tick\"\nschedule = {schedule:?}\n")
}

async fn now(client: &Client) -> Result<SystemTime> {
    Ok(client.status().await?.now.into())
}

/// When each of a queue's jobs was enqueued, in whole minutes since `start`.
async fn ticks(client: &Client, queue: &str, start: SystemTime) -> Result<Vec<u64>> {
    let jobs = client.jobs(&JobFilter::default().queue(queue), 10_000).await?;
    Ok(jobs
        .iter()
        .rev()
        .map(|job| SystemTime::from(job.created_at).duration_since(start).unwrap().as_secs() / 60)
        .collect())
}

async fn next_run(client: &Client, work: &str) -> Result<Option<SystemTime>> {
    let works = client.status().await?.works;
    Ok(works.into_iter().find(|found| found.info.name == work).and_then(|found| found.next_run).map(Into::into))
}

/// The minutes at which a New York schedule fires, counted from `margin` before a clock change to as long after.
async fn around(change: u64, margin: Duration, schedule: &str) -> Result<Vec<u64>> {
    let host = TestHost::with(&(scheduled("job", schedule) + "timezone = \"America/New_York\""), []).await?;
    let start = UNIX_EPOCH + Duration::from_secs(change) - margin;
    host.client().advance_clock(start.duration_since(now(host.client()).await?)? + MINUTE / 60).await?;
    host.advance(2 * margin).await?;
    ticks(host.client(), "job", start).await
}

#[tokio::test]
async fn dailies_fire_once_a_day_over_both_clock_changes() -> Result<()> {
    // The count starts at 02:00 two days before in spring, and at 02:00 summer time in autumn.
    let hours = |ticks: Vec<u64>| ticks.into_iter().map(|minutes| minutes as f64 / 60.0).collect::<Vec<_>>();
    assert_eq!(hours(around(SPRING, 48 * HOUR, "30 1 * * *").await?), [23.5, 47.5, 70.5, 94.5]);
    // There is no 02:30 on that day, so it fires when the clock jumps over it.
    assert_eq!(hours(around(SPRING, 48 * HOUR, "30 2 * * *").await?), [0.5, 24.5, 48.0, 71.5, 95.5]);
    // There is 01:30 twice, and it fires at the first.
    assert_eq!(hours(around(AUTUMN, 48 * HOUR, "30 1 * * *").await?), [23.5, 47.5, 72.5]);
    assert_eq!(hours(around(AUTUMN, 48 * HOUR, "30 2 * * *").await?), [0.5, 24.5, 49.5, 73.5]);
    Ok(())
}

#[tokio::test]
async fn a_minutely_schedule_never_pauses_over_either_clock_change() -> Result<()> {
    for change in [SPRING, AUTUMN] {
        assert_eq!(around(change, 65 * MINUTE, "* * * * *").await?[..130], (1..=130).collect::<Vec<_>>());
    }
    Ok(())
}

#[tokio::test]
async fn restarts_do_not_hold_a_schedule_back_and_missed_ticks_make_one_job() -> Result<()> {
    let project = Project::new(&format!("keep_done = \"1 year\"\n{}", scheduled("job", "1 day")));
    let client = Client::from_config(&project.config()).await?;
    let restart = async || Host::new(project.config()).await?.run_until_idle().await;
    restart().await?;
    let start = next_run(&client, "job").await?.unwrap() - 24 * HOUR;
    for downtime in [8, 8, 8, 8, 8, 8, 100 * 24 + 8, 8, 8] {
        client.advance_clock(downtime * HOUR).await?;
        restart().await?;
    }
    let hours: Vec<_> = ticks(&client, "job", start).await?.iter().map(|minutes| minutes / 60).collect();
    assert_eq!(hours, [24, 48, 102 * 24 + 8, 103 * 24]);
    assert_eq!(next_run(&client, "job").await?, Some(start + 104 * 24 * HOUR));
    Ok(())
}

#[tokio::test]
async fn a_tick_is_skipped_while_the_job_of_an_earlier_one_is_unfinished_but_takes_the_place_of_a_retry() -> Result<()>
{
    let config = scheduled("paused", "1h") + &scheduled("retried", "1h").replace("tick", "stumbles");
    let host = TestHost::with(&config, []).await?;
    host.client().pause(Some("paused")).await?;
    host.advance(3 * HOUR - MINUTE).await?;
    assert_eq!(host.enqueued::<()>("paused").await?.len(), 1);
    host.client().resume(Some("paused")).await?;
    host.advance(MINUTE).await?;
    assert_eq!(host.enqueued::<()>("paused").await?.len(), 2);
    // Its first job has had its two attempts at the first two ticks.
    assert_eq!(host.enqueued::<()>("retried").await?.len(), 2);
    host.advance(2 * HOUR).await?;
    assert_eq!(host.enqueued::<()>("retried").await?.len(), 3);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_tick_fires_once_however_many_hosts_run() -> Result<()> {
    let project = Project::new(&scheduled("job", "1h"));
    let client = Client::from_config(&project.config()).await?;
    let mut hosts = Vec::new();
    for _ in 0..3 {
        let host = Host::new(project.config()).await?;
        hosts.push((host.clone(), tokio::spawn(async move { host.run().await })));
    }
    until(async || next_run(&client, "job").await.unwrap()).await;
    let done = async || client.status().await.unwrap().queues[0].done;
    for tick in 1..=10 {
        client.advance_clock(HOUR).await?;
        until(async || (done().await >= tick).then_some(())).await;
    }
    for (host, running) in hosts {
        host.stop();
        running.await??;
    }
    assert_eq!(ticks(&client, "job", UNIX_EPOCH).await?.len(), 10);
    Ok(())
}

#[test]
fn status_shows_the_next_time_and_follows_a_changed_schedule() {
    let project = Project::new("").with_plugin("flows");
    let next_with = |keys: &str| {
        project.configure(&format!("[work.release]\n{keys}"));
        project.drain();
        let status = project.status();
        status["works"].as_array().unwrap().iter().find(|work| work["name"] == "release").unwrap()["next_run"].clone()
    };
    let next = next_with("schedule = \"0 9 1 1 *\"\ntimezone = \"Asia/Kolkata\"");
    assert!(next.as_str().unwrap().ends_with("-01-01T03:30:00.000Z"), "{next}");
    let next = next_with("schedule = \"0 9 29 2 *\"");
    assert!(next.as_str().unwrap().ends_with("-02-29T09:00:00.000Z"), "{next}");
    assert!(next_with("").is_null());
}

#[test]
fn a_schedule_that_cannot_be_used_is_refused_with_the_rule() {
    for (keys, rule) in [
        ("schedule = \"61 * * * *\"", "neither a cron expression"),
        ("schedule = \"0 0 30 2 *\"", "a date that never comes"),
        ("schedule = \"0s\"", "under the limit of 100ms"),
        ("timezone = \"America/New_Yrok\"", "did you mean \"America/New_York\""),
    ] {
        let error = workrole::Config::parse(&format!("[work.job]\n{keys}")).unwrap_err().to_string();
        assert!(error.contains(rule), "{error}");
    }
}

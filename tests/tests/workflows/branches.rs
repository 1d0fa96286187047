use workrole::{InstanceState, JobFilter, JobState};
use workrole_tests::json;

use super::*;

#[workflow(name = "panel")]
async fn panel(flow: &Workflow, (): ()) -> Result<Vec<String>> {
    let judge = |name| {
        branch(async move {
            let verdict = flow.signal(name).await?;
            act(flow, "thank").await.map(|()| verdict)
        })
    };
    flow.all("panel", [judge("ada"), judge("bob"), branch(flow.call("robot", NewJob::new("remote", "beep")))]).await
}

#[tokio::test]
async fn all_gives_results_in_the_order_of_its_branches() -> Result<()> {
    let host = TestHost::new().await?;
    host.start("panel", "k", &()).await?;
    let waiting = host.signal("panel", "k", "bob", "no").await?;
    assert_eq!(waiting.at.iter().map(|open| &open.step).collect::<Vec<_>>(), ["panel/0/ada"]);
    assert_eq!(result(&host.signal("panel", "k", "ada", "yes").await?), json!(["yes", "no", "BEEP"]));
    assert_eq!(ran(&host).await?, ["beep", "thank", "thank"]);
    Ok(())
}

#[tokio::test]
async fn all_lets_every_branch_end_before_it_fails_and_a_retry_runs_what_is_missing() -> Result<()> {
    let host = TestHost::new().await?;
    set_broken(&host, "beep", true).await?;
    host.start("panel", "k", &()).await?;
    assert_eq!(host.signal("panel", "k", "bob", "no").await?.state, InstanceState::Waiting);
    assert_error(&host.signal("panel", "k", "ada", "yes").await?, "failed", "beep is broken");
    set_broken(&host, "beep", false).await?;
    host.client().retry_workflow("panel", "k").await?;
    host.run_until_idle().await?;
    assert_eq!(result(&host.workflow("panel", "k").await?), json!(["yes", "no", "BEEP"]));
    Ok(())
}

#[workflow(name = "meet")]
async fn meet(flow: &Workflow, (): ()) -> Result<Vec<usize>> {
    let barrier = tokio::sync::Barrier::new(50);
    let arrive = |n| {
        let barrier = &barrier;
        branch(flow.step("arrive", async move {
            barrier.wait().await;
            Ok(n)
        }))
    };
    flow.all("meet", (0..50).map(arrive).collect::<Vec<_>>()).await
}

#[tokio::test]
async fn steps_of_branches_really_run_side_by_side() -> Result<()> {
    let instance = TestHost::new().await?.start("meet", "k", &()).await?;
    assert_eq!(result(&instance), json!((0..50).collect::<Vec<_>>()));
    Ok(())
}

#[workflow(name = "race")]
async fn race(flow: &Workflow, (): ()) -> Result<(usize, String)> {
    let nap = async {
        flow.sleep("nap", 3 * DAY).await;
        Ok("late".into())
    };
    let ada = async { Ok(flow.signal("ada").timeout(HOUR, OnTimeout::Remind).deadline(4 * DAY).await?.unwrap()) };
    let robot = flow.call("robot", NewJob::new("remote", "beep"));
    let winner = flow.first("race", [branch(nap), branch(ada), branch(flow.signal("bob")), branch(robot)]).await?;
    // So that the result comes from a replay.
    flow.signal::<()>("finish").await?;
    Ok(winner)
}

async fn start_race() -> Result<TestHost> {
    let host = TestHost::new().await?;
    host.client().pause(Some("remote")).await?;
    host.start("race", "k", &()).await?;
    Ok(host)
}

#[tokio::test]
async fn first_saves_the_winner_and_cancels_the_losers_in_one_commit() -> Result<()> {
    let host = start_race().await?;
    let won = host.signal("race", "k", "bob", "me").await?;
    let cancelled = ["race/0/nap cancelled", "race/1/ada cancelled", "race/3/robot cancelled"];
    assert_eq!(story(&won)[7..12], [&["race/2/bob done"], &cancelled[..], &["race done"]].concat());
    assert!(won.history[7..12].iter().all(|entry| entry.at == won.history[7].at));
    assert_eq!(host.client().jobs(&JobFilter::default().queue("remote"), 9).await?[0].state, JobState::Cancelled);
    host.signal("race", "k", "ada", "too late").await?;
    host.advance(5 * DAY).await?;
    let done = host.signal("race", "k", "finish", &()).await?;
    assert_eq!((result(&done), count(&done, "race/1/ada reminded")), (json!([2, "me"]), 0));
    Ok(())
}

#[tokio::test]
async fn what_happened_first_while_no_host_ran_wins() -> Result<()> {
    for (signals_after, winner) in [(2 * DAY, json!([2, "bob"])), (3 * DAY + HOUR, json!([0, "late"]))] {
        let host = start_race().await?;
        host.client().advance_clock(signals_after).await?;
        for name in ["bob", "ada"] {
            host.client().signal("race", "k", name, name).await?;
            host.client().advance_clock(3 * DAY).await?;
        }
        assert_eq!(result(&host.signal("race", "k", "finish", &()).await?), winner);
    }
    Ok(())
}

#[tokio::test]
async fn a_race_that_a_failure_won_is_run_afresh_by_a_retry() -> Result<()> {
    let host = TestHost::new().await?;
    set_broken(&host, "beep", true).await?;
    assert_error(&host.start("race", "k", &()).await?, "failed", "beep is broken");
    host.client().pause(Some("remote")).await?;
    host.client().retry_workflow("race", "k").await?;
    host.signal("race", "k", "bob", "me").await?;
    assert_eq!(result(&host.signal("race", "k", "finish", &()).await?), json!([2, "me"]));
    Ok(())
}

#[workflow(name = "outrun")]
async fn outrun(flow: &Workflow, (): ()) -> Result<usize> {
    let timer = async {
        flow.sleep("limit", Duration::from_millis(50)).await;
        Ok(())
    };
    Ok(flow.first("race", [branch(flow.step("endless", std::future::pending())), branch(timer)]).await?.0)
}

#[tokio::test]
async fn a_timer_beats_a_step_that_is_running() -> Result<()> {
    let instance = TestHost::new().await?.start("outrun", "k", &()).await?;
    assert_eq!((result(&instance), count(&instance, "race/0/endless cancelled")), (json!(1), 1));
    Ok(())
}

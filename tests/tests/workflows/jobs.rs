//! The steps of plain jobs.

use workrole::JobState;

use super::*;

#[work(name = "stepwise", attempts = 1)]
async fn stepwise(ctx: &Context, names: Vec<String>) -> Result<()> {
    for name in &names {
        match name.as_str() {
            "later" => return Err(Error::later(HOUR)),
            "nested" => ctx.step(name, ctx.step("inner", async { Ok(()) }).into_future()).await?,
            _ => ctx.step(name, effect(ctx, name)).await?,
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_retry_goes_on_after_the_saved_steps_unless_it_is_fresh() -> Result<()> {
    let host = TestHost::new().await?;
    set_broken(&host, "b", true).await?;
    let id = host.enqueue("stepwise", &["a", "a", "b"]).await?;
    host.run_until_idle().await?;
    let dead = host.client().job(id).await?;
    assert_eq!(dead.error.as_deref(), Some("b is broken"));
    assert_eq!(Vec::from_iter(dead.steps.iter().map(|step| &*step.name)), ["a", "a#2"]);
    host.client().retry(id).await?;
    host.run_until_idle().await?;
    set_broken(&host, "b", false).await?;
    host.client().retry_afresh(id).await?;
    host.run_until_idle().await?;
    assert_eq!(host.client().job(id).await?.state, JobState::Done);
    assert_eq!(ran(&host).await?.join(" "), "a a b b a a b");
    Ok(())
}

#[tokio::test]
async fn a_replace_drops_the_steps() -> Result<()> {
    let host = TestHost::new().await?;
    for names in [&["a", "later"][..], &["a"]] {
        host.client().enqueue_job(NewJob::new("stepwise", names).key("k").on_duplicate(OnDuplicate::Replace)).await?;
        host.run_until_idle().await?;
    }
    assert_eq!(ran(&host).await?, ["a", "a"]);
    Ok(())
}

#[tokio::test]
async fn a_step_inside_a_step_is_refused() -> Result<()> {
    let host = TestHost::new().await?;
    let id = host.enqueue("stepwise", &["nested"]).await?;
    host.run_until_idle().await?;
    assert!(host.client().job(id).await?.error.unwrap().contains("\"inner\" is inside the step \"nested\""));
    Ok(())
}

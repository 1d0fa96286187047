//! Workflows whose steps do nothing.

use std::time::{Duration, Instant};

use workrole::{Client, InstanceFilter, InstanceState};

use crate::{
    Args, Result,
    cases::together,
    report,
    rig::{Rig, until},
};

/// `bench0-steps`, `bench0-calls` or `bench0-signals`. Its input is how many it takes.
fn workflow(args: &Args) -> &'static str {
    format!("bench0-{}", args.get("of", "steps".to_owned())).leak()
}

/// From the first start to the last end, with a host that is running.
pub async fn rate(rig: &Rig, args: &Args) -> Result {
    let (name, n, _host) = (workflow(args), args.get("n", 10_000), rig.idle_host().await?);
    let start = move |client: Client, key: usize| async move {
        Ok(key < n && client.start_workflow(name, &key.to_string(), &5).await? > 0)
    };
    let started = Instant::now();
    together(rig, 200, start).await?;
    until(async || Ok(rig.queue(name).await?.total_done == n as u64)).await?;
    report("rate", n as f64 / started.elapsed().as_secs_f64());
    let done = rig.client.workflows(&InstanceFilter::default().state(InstanceState::Done), 1).await?;
    assert_eq!(done[0].result.as_ref().map(|result| result.as_str()), Some("5"));
    Ok(())
}

/// The processor time of one long instance in the host and its plugins, in milliseconds.
pub async fn long(rig: &Rig, args: &Args) -> Result {
    let (name, n, host) = (workflow(args), args.get("n", 1000), rig.idle_host().await?);
    let before = host.cpu()?;
    rig.client.start_workflow(name, "long", &n).await?;
    let signals = if name == "bench0-signals" { n } else { 0 };
    for _ in 0..signals {
        // Far enough apart for the instance to wait for each.
        tokio::time::sleep(Duration::from_millis(2)).await;
        rig.client.signal(name, "long", "go", &()).await?;
    }
    until(async || Ok(rig.queue(name).await?.total_done == 1)).await?;
    report("cost", (host.cpu()? - before) * 1e3);
    Ok(())
}

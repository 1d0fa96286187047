//! The workloads. They follow the peers' drivers, and each checks that its work was really done.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use tokio::{task::JoinSet, time::sleep};
use workrole::{Call, Client, Host, JobState, NewJob, NewLimit, NewSchedule, QueueStatus};

use crate::{
    Args, Result, report,
    rig::{Process, Rig, message, message_of, until},
};

pub const NOOP: &str = "bench0-noop";

const TENANTS: &str = "bench0-tenants";

fn rate(count: usize, since: Instant) {
    report("rate", count as f64 / since.elapsed().as_secs_f64());
}

/// From the start of the host's process, or with `warm` from a resume, until the store shows `n` more outcomes.
pub async fn drain(rig: &Rig, args: &Args) -> Result {
    let n = args.get("n", 50_000);
    let priorities = args.get("prios", 1);
    let groups = args.get("groups", 0);
    let has_batch = args.get("batch", false);
    let work = &*format!("bench0-{}", args.get("work", "noop".to_owned()));
    let fails = work == "bench0-fail";
    let mut finished = args.get("finished", 0);
    let ended = async |count: usize| {
        until(async || rig.queue(work).await.map(|queue| queue.total_done + queue.total_failed >= count as u64)).await
    };
    if finished > 0 {
        rig.fill(finished, |n| message(work, n)).await?;
        let _host = rig.spawn()?;
        ended(finished).await?;
    }
    rig.fill(args.get("delayed", 0), |n| message(work, n).delay(Duration::from_secs(86_400))).await?;
    let text = format!("{:1$}", "hello world", args.get("bytes", 0));
    finished += hold_groups(rig, args.get("held", 0)).await?;
    let job = |n| {
        let job = message_of(work, n, &text).priority((n % priorities) as i32);
        let job = if groups > 0 { job.group(format!("tenant-{}", n % groups)) } else { job };
        if has_batch { job.batch("import") } else { job }
    };
    let ids = rig.fill(args.get("backlog", n), job).await?;
    if has_batch {
        rig.client.close_batch("import", Some(NewJob::new("summary", &()))).await?;
    }
    rig.analyse()?;
    let warm = if args.get("warm", false) { Some(warm_hosts(rig, args, work).await?) } else { None };
    let started = Instant::now();
    let hosts = match warm {
        Some(hosts) => rig.client.resume(Some(work)).await.map(|()| hosts)?,
        None => (0..args.get("hosts", 1)).map(|_| rig.spawn()).collect::<Result<_>>()?,
    };
    // The status grows with the works and would take a core from the drain, so it is not polled until the last job of
    // the lowest priority has run.
    let last = ids[(n - 1) / priorities * priorities];
    rig.await_state(last, if fails { JobState::Scheduled } else { JobState::Done }).await?;
    ended(finished + n).await?;
    if has_batch {
        until(async || Ok(rig.queue("summary").await?.ready == 1)).await?;
    }
    // Of a backlog in groups, many later jobs have run before the last of the first `n`.
    let QueueStatus { total_done, total_failed: failed, .. } = rig.queue(work).await?;
    rate((total_done + failed) as usize - finished, started);
    report("rss", hosts[0].memory("VmHWM")?);
    let follow_ups = rig.queue("follow-ups").await?.ready;
    assert_eq!(failed, if fails { n as u64 } else { 0 });
    assert_eq!(follow_ups, if work == "bench0-follow" { n as u64 } else { 0 });
    Ok(())
}

/// Gives each of so many groups of an ordered work a ready job that it may not start: a third are paused, a third at
/// their rates, and a third behind a job that is not due. A host has met them all. Gives the number of jobs that ran.
async fn hold_groups(rig: &Rig, groups: usize) -> Result<usize> {
    if groups == 0 {
        return Ok(0);
    }
    let job = |n| message(NOOP, n).group(format!("held-{n}"));
    let hold = move |client: Client, n: usize| async move {
        if n >= groups {
            return Ok(false);
        }
        let group = format!("held-{n}");
        match n % 3 {
            0 => _ = client.pause_group(NOOP, &group).await?,
            1 => _ = client.limit(NewLimit::new(NOOP).group(group).rate("1/day")).await?,
            _ => {}
        }
        Ok(true)
    };
    together(rig, 100, hold).await?;
    rig.fill(groups, |n| job(n).delay(Duration::from_secs(if n % 3 == 2 { 86_400 } else { 0 }))).await?;
    rig.fill(groups, job).await?;
    let _host = rig.spawn()?;
    let rated = (groups + 1) / 3;
    let is_settled = |queue: QueueStatus| queue.done == rated as u64 && queue.oldest_ready_ms.is_none();
    until(async || rig.queue(NOOP).await.map(is_settled)).await.map(|()| rated)
}

/// Hosts with the drain paused. Each of their idle queues has had a job, since only those are watched.
async fn warm_hosts(rig: &Rig, args: &Args, work: &str) -> Result<Vec<Process>> {
    rig.client.pause(Some(work)).await?;
    let queues = args.get("idle_works", 0) / 2;
    let ids = rig.fill(queues, |n| message(&format!("idle-{}", 2 * n + 1), n)).await?;
    let hosts = rig.idle_hosts(args.get("hosts", 1)).await?;
    for id in ids {
        rig.await_done(id).await?;
    }
    Ok(hosts)
}

pub async fn bulk(rig: &Rig, args: &Args) -> Result {
    let n = args.get("n", 50_000);
    let started = Instant::now();
    rig.fill(n, |n| message(NOOP, n)).await?;
    rate(n, started);
    assert_eq!(rig.queue(NOOP).await?.ready, n as u64);
    Ok(())
}

/// Runs `each` for the numbers from 0 on `callers` tasks, until it says no, and gives how many said yes.
pub async fn together<F>(
    rig: &Rig,
    callers: usize,
    each: impl Fn(Client, usize) -> F + Copy + Send + 'static,
) -> Result<usize>
where
    F: Future<Output = Result<bool>> + Send,
{
    let (next, mut tasks) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
    for _ in 0..callers {
        let (client, next) = (rig.client.clone(), next.clone());
        tasks.spawn(async move {
            while each(client.clone(), next.fetch_add(1, Relaxed)).await? {}
            Result::Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect::<Result>()?;
    Ok(next.load(Relaxed) - callers)
}

pub async fn single(rig: &Rig, args: &Args) -> Result {
    let started = Instant::now();
    let enqueue = move |client: Client, n| async move {
        Ok(started.elapsed() < Duration::from_millis(1500) && client.enqueue_job(message(NOOP, n)).await? > 0)
    };
    let count = together(rig, args.get("callers", 1), enqueue).await?;
    rate(count, started);
    assert_eq!(rig.queue(NOOP).await?.ready, count as u64);
    Ok(())
}

/// From before the enqueue to the start of the work's code, for jobs 10 to 20 ms apart.
pub async fn latency(rig: &Rig, args: &Args) -> Result {
    let (waiting, busy) = (args.get("waiting", 0), args.get("busy", 0));
    if waiting > 0 {
        let start = move |client: Client, n: usize| async move {
            Ok(n < waiting && client.start_workflow("bench0-wait", &n.to_string(), &()).await? > 0)
        };
        together(rig, 500, start).await?;
        let _host = rig.spawn()?;
        until(async || Ok(rig.queue("bench0-wait").await?.scheduled == waiting as u64)).await?;
    }
    let schedules = args.get("schedules", 0);
    let set = move |client: Client, n: usize| async move {
        let schedule = NewSchedule::queue(&format!("digest-{n}"), "1 day", NOOP, &());
        Ok(n < schedules && client.set_schedule(schedule).await?.next_run.is_some())
    };
    together(rig, 100, set).await?;
    let behind = args.0.get("behind").map(|_| args.get("behind", 0));
    rig.fill(behind.unwrap_or(0), |_| NewJob::new(TENANTS, &()).group("large")).await?;
    if schedules + behind.unwrap_or(0) > 0 {
        rig.analyse()?;
    }
    let (client, process) = if args.get("embedded", false) {
        let host = Host::new(rig.config()?).await?;
        let client = host.client().clone();
        tokio::spawn(async move { host.run().await });
        sleep(Duration::from_secs(1)).await;
        (client, None)
    } else {
        (rig.client.clone(), Some(rig.idle_host().await?))
    };
    let mut ids = Vec::new();
    while ids.len() < args.get("samples", 200) + 10 {
        sleep(Duration::from_micros(10_000 + (ids.len() as u64 * 7919) % 10_000)).await;
        // Refilled well before it runs dry, so that every sample meets a drain.
        if busy > 0 && rig.queue(NOOP).await?.ready < busy as u64 / 10 {
            client.enqueue_all((0..busy).map(|n| message(NOOP, n))).await?;
            continue;
        }
        let job = NewJob::new(if behind.is_some() { TENANTS } else { "bench0-urgent" }, &SystemTime::now());
        ids.push(client.enqueue_job(if behind.is_some() { job.group("small") } else { job }).await?);
    }
    for id in &ids {
        rig.await_done(*id).await?;
    }
    if let Some(process) = process {
        report("rss", process.memory("VmRSS")?);
    }
    let mut waits = Vec::new();
    for id in &ids[10..] {
        waits.push(client.job(*id).await?.result.ok_or("no result")?.decode::<f64>()?);
    }
    waits.sort_by(f64::total_cmp);
    report("p50", waits[waits.len().div_ceil(2) - 1]);
    report("p99", waits[(waits.len() * 99).div_ceil(100) - 1]);
    Ok(())
}

/// Square roots with 1,000 in flight.
pub async fn replies(rig: &Rig, args: &Args) -> Result {
    let n = args.get("n", 50_000);
    let _host = rig.idle_host().await?;
    let ask = move |client: Client, index: usize| async move {
        if index >= n {
            return Ok(false);
        }
        let root: f64 = client.call_with(Call::new(message("bench0-sqrt", index))).await?;
        assert_eq!(root, (index as f64).sqrt());
        Ok(true)
    };
    let started = Instant::now();
    rate(together(rig, 1000, ask).await?, started);
    Ok(())
}

pub async fn idle(rig: &Rig, args: &Args) -> Result {
    let host = rig.idle_host().await?;
    let (before, started) = (host.cpu()?, Instant::now());
    sleep(Duration::from_secs(args.get("seconds", 10))).await;
    report("cpu", (host.cpu()? - before) / started.elapsed().as_secs_f64() * 100.0);
    report("rss", host.memory("VmRSS")?);
    Ok(())
}

/// Enqueues as fast as a host drains.
pub async fn feed(rig: &Rig, time: Duration) -> Result {
    let started = Instant::now();
    while started.elapsed() < time {
        match rig.queue(NOOP).await?.ready {
            ..10_000 => _ = rig.fill(5000, |n| message(NOOP, n)).await?,
            _ => sleep(Duration::from_millis(10)).await,
        }
    }
    Ok(())
}

/// Counts the jobs that were enqueued, run and removed, while all three go on at once.
pub async fn life(rig: &Rig, args: &Args) -> Result {
    let (_host, started) = (rig.idle_host().await?, Instant::now());
    feed(rig, Duration::from_secs(args.get("seconds", 60))).await?;
    let queue = rig.queue(NOOP).await?;
    rate((queue.total_done - queue.done) as usize, started);
    Ok(())
}

/// Compares the last tenth of the time with the first.
pub async fn steady(rig: &Rig, args: &Args) -> Result {
    let (host, tenth) = (rig.idle_host().await?, Duration::from_secs(args.get("seconds", 600)) / 10);
    for part in 0..10 {
        let (started, before) = (Instant::now(), rig.queue(NOOP).await?.total_done);
        feed(rig, tenth).await?;
        let rate = (rig.queue(NOOP).await?.total_done - before) as f64 / started.elapsed().as_secs_f64();
        if let 0 | 9 = part {
            let [store, wal] = rig.sizes()?;
            let figures = [("rate", rate), ("rss", host.memory("VmRSS")?), ("store", store), ("wal", wal)];
            let when = if part == 0 { "first" } else { "last" };
            for (name, value) in figures {
                report(&format!("{when}_{name}"), value);
            }
        }
    }
    Ok(())
}

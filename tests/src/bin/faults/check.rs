//! Compares the store, once all is quiet, with what was acknowledged. The works are in `fixtures/ledger`.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, SystemTime},
};

use workrole::{Client, EndedBatch, InstanceState, Job, JobFilter, JobId, JobState, Result};
use workrole_tests::Value;

use crate::{
    chaos::Observations,
    overlaps::{Runs, kept_run},
    producers::{Acknowledged, AcknowledgedJob},
};

const CONCURRENCY: u64 = 2;
const RATE_STARTS: usize = 5;
const RATE_PERIOD: Duration = Duration::from_millis(250);
/// The one way for a sound job to die here.
const STRUCK_OUT: &str = "while running this job alone";

#[derive(Default)]
pub struct Report {
    pub summary: String,
    pub violations: Vec<String>,
}

macro_rules! require {
    ($report:expr, $holds:expr, $($violation:tt)*) => {
        if !$holds {
            $report.violations.push(format!($($violation)*));
        }
    };
}

type Jobs = BTreeMap<JobId, Job>;

fn of<'a>(jobs: &'a Jobs, queue: &'a str) -> impl Iterator<Item = &'a Job> {
    jobs.values().filter(move |job| job.queue == queue)
}

/// In Rust and in Python.
fn entries(jobs: &Jobs) -> impl Iterator<Item = &Job> {
    jobs.values().filter(|job| job.queue.ends_with("entry"))
}

pub async fn check(client: &Client, acknowledged: &Acknowledged, seen: &Observations) -> Result<Report> {
    let (mut report, mut jobs) = (Report::default(), Jobs::new());
    loop {
        let before = jobs.keys().next().copied().unwrap_or(JobId::MAX);
        match client.jobs(&JobFilter::default().before(before), 20_000).await? {
            page if page.is_empty() => break,
            page => jobs.extend(page.into_iter().map(|job| (job.id, job))),
        }
    }
    let mut receipts = HashMap::<u64, Vec<u64>>::new();
    for receipt in of(&jobs, "receipt") {
        let (number, stamp) = receipt.payload.decode()?;
        receipts.entry(number).or_default().push(stamp);
    }
    outcomes(client, &jobs, acknowledged, &mut report).await?;
    effects(client, &jobs, &mut receipts, &mut report).await?;
    workflows(client, acknowledged, &mut receipts, &mut report).await?;
    require!(report, receipts.is_empty(), "{} receipts belong to nothing", receipts.len());
    if let Some(paid) = &seen.payments {
        payments(client, &jobs, acknowledged, paid, &mut report).await?;
    }
    let runs = Runs::read(seen);
    limits(&jobs, &runs, seen.most_limited, &mut report);
    groups_and_keys(&jobs, &runs, acknowledged, &mut report);
    for reload in &seen.reloads {
        let is_silence = |error: &String| error.contains("no answer") || error.contains("has not answered");
        require!(report, reload.error.as_ref().is_none_or(is_silence), "a reload was refused: {reload:?}");
    }
    batches(&jobs, acknowledged, &mut report)?;
    report.summary = format!(
        "{} jobs acknowledged, {} in all, {} workflows, {} jobs rescued, {} late outcomes refused, \
         {} runs timed, {} reloads answered, {} commits unanswered, {} steps in a transaction",
        acknowledged.jobs.len(),
        jobs.len(),
        acknowledged.workflows.len(),
        jobs.values().filter(|job| job.interruptions > 0).count(),
        seen.refusals,
        runs.count(),
        seen.reloads.iter().filter(|reload| reload.ok).count(),
        seen.lost_commits,
        seen.payments.as_ref().map_or(0, BTreeMap::len),
    );
    Ok(report)
}

/// Every acknowledged job is there, and has exactly one outcome.
async fn outcomes(client: &Client, jobs: &Jobs, acknowledged: &Acknowledged, report: &mut Report) -> Result<()> {
    for AcknowledgedJob { id, payload, .. } in &acknowledged.jobs {
        let stored = jobs.get(id).map(|job| job.payload.decode::<Value>()).transpose()?;
        require!(report, stored.as_ref() == Some(payload), "job {id} was acknowledged as {payload}, and is {stored:?}");
    }
    for job in jobs.values() {
        let is = |kind: &str| job.queue.ends_with("entry") && job.payload.as_str().contains(kind);
        let has_error = |text: &str| job.error.as_ref().is_some_and(|error| error.contains(text));
        let expected = if has_error(STRUCK_OUT) {
            (JobState::Dead, job.attempts)
        } else if is("doomed") {
            (JobState::Dead, 3)
        } else if has_error("replaced by") {
            (JobState::Cancelled, 0)
        } else if is("flaky") || (job.queue == "in-order" && job.payload.decode::<u64>()?.is_multiple_of(3)) {
            (JobState::Done, 2)
        } else {
            (JobState::Done, 1)
        };
        let found = (job.state, job.attempts);
        require!(report, found == expected, "job {} has {found:?} for state and attempts, not {expected:?}", job.id);
    }
    for queue in client.status().await?.queues {
        let done = of(jobs, &queue.name).filter(|job| job.state == JobState::Done).count() as u64;
        let counted = [queue.done, queue.total_done];
        require!(report, counted == [done; 2], "{} has {done} done jobs, and counts {counted:?}", queue.name);
    }
    Ok(())
}

/// Each follow-up, compensation and state write happened once, and by the run whose result was kept.
async fn effects(
    client: &Client,
    jobs: &Jobs,
    receipts: &mut HashMap<u64, Vec<u64>>,
    report: &mut Report,
) -> Result<()> {
    let (mut tallies, mut numbers) = ([0_u64; 31], HashSet::new());
    for job in entries(jobs) {
        let (id, (number, kind)) = (job.id, job.payload.decode::<(u64, String)>()?);
        require!(report, numbers.insert(number), "the entry {number} was stored twice");
        let stamp: Option<u64> = job.result.as_ref().map(|result| result.decode()).transpose()?;
        let (found, expected) = (receipts.remove(&number).unwrap_or_default(), stamp.filter(|_| kind != "plain"));
        require!(report, found == expected.as_slice(), "job {id} left the receipts {found:?}, not {expected:?}");
        if kind == "write" {
            let written = client.state::<u64>(&format!("stamp-{number}")).await?.value;
            require!(report, written == stamp, "job {id} wrote {written:?}, and its result is {stamp:?}");
        }
        tallies[number as usize % 31] += u64::from(kind == "tally" && stamp.is_some());
    }
    for (index, expected) in tallies.into_iter().enumerate() {
        let tally = client.state::<u64>(&format!("tally-{index}")).await?.value.unwrap_or(0);
        require!(report, tally == expected, "tally {index} is {tally} after {expected} additions");
    }
    let dead: Vec<_> = entries(jobs).filter(|job| job.state == JobState::Dead).map(|job| Some(job.id)).collect();
    let undone = of(jobs, "undo").map(|job| Ok(job.payload.decode::<Value>()?["id"].as_i64()));
    let mut undone = undone.collect::<Result<Vec<_>>>()?;
    undone.sort_unstable();
    require!(report, undone == dead, "{} compensations do not match the {} dead jobs", undone.len(), dead.len());
    Ok(())
}

async fn workflows(
    client: &Client,
    acknowledged: &Acknowledged,
    receipts: &mut HashMap<u64, Vec<u64>>,
    report: &mut Report,
) -> Result<()> {
    for (name, number) in &acknowledged.workflows {
        let instance = client.workflow(name, &number.to_string()).await?;
        if let Some(stamp) = instance.result.as_ref().filter(|_| instance.parent.is_some()) {
            let parent = client.workflow("family", &instance.key).await?;
            let answers = parent.history.iter().filter(|entry| entry.step.is_some() && entry.event == "done").count();
            let is_told = parent.result.is_some_and(|result| result.as_str() == stamp.as_str()) && answers == 1;
            require!(report, is_told, "the parent of {number} is {}, after {answers} answers", parent.state);
        }
        let (state, found) = (instance.state, receipts.remove(number).unwrap_or_default());
        let sound = match instance.result {
            Some(stamp) => state == InstanceState::Done && found == [stamp.decode::<u64>()?; 2],
            None => state == InstanceState::Failed && instance.error.is_some_and(|error| error.contains(STRUCK_OUT)),
        };
        require!(report, sound, "the workflow {number} is {state}, with the receipts {found:?}");
    }
    Ok(())
}

/// Each step in a transaction has left one row, whose stamp is the result of its job or its instance.
async fn payments(
    client: &Client,
    jobs: &Jobs,
    acknowledged: &Acknowledged,
    paid: &BTreeMap<u64, Vec<u64>>,
    report: &mut Report,
) -> Result<()> {
    let mut results = BTreeMap::new();
    for job in of(jobs, "python-payment") {
        results.insert(job.payload.decode::<u64>()?, job.result.clone());
    }
    for (name, number) in acknowledged.workflows.iter().filter(|(name, _)| *name == "python-errand") {
        results.insert(*number, client.workflow(name, &number.to_string()).await?.result);
    }
    require!(report, paid.keys().all(|number| results.contains_key(number)), "a payment belongs to nothing");
    for (number, result) in results {
        let stamps = paid.get(&number).map_or(&[][..], Vec::as_slice);
        let is_sound = match result {
            Some(stamp) => stamps == [stamp.decode::<u64>()?],
            None => stamps.len() <= 1,
        };
        require!(report, is_sound, "{number} was paid with the stamps {stamps:?}");
    }
    Ok(())
}

fn limits(jobs: &Jobs, runs: &Runs, most_sampled: u64, report: &mut Report) {
    let most = runs.most_at_once(of(jobs, "limited")).max(most_sampled);
    require!(report, most <= CONCURRENCY, "{most} runs at once, under a limit of {CONCURRENCY}");

    let mut starts: Vec<_> = of(jobs, "metered").filter_map(|job| job.started_at).map(SystemTime::from).collect();
    starts.sort_unstable();
    let crowded =
        starts.windows(RATE_STARTS + 1).filter(|starts| starts[RATE_STARTS] < starts[0] + RATE_PERIOD).count();
    require!(report, crowded == 0, "the rate was exceeded {crowded} times");
}

fn groups_and_keys(jobs: &Jobs, runs: &Runs, acknowledged: &Acknowledged, report: &mut Report) {
    let committed = acknowledged.jobs.iter().map(|job| (job.id, job.committed_by)).collect();
    for (queue, limit) in [("paired", 2), ("in-order", 1), ("debounced", 1)] {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for job in of(jobs, queue) {
            groups.entry((&job.group, &job.key)).or_default().push(job);
        }
        for (group, jobs) in groups {
            let most = runs.most_at_once(jobs.iter().copied());
            require!(report, most <= limit, "{most} runs of {queue} {group:?} at once, under a limit of {limit}");
            if queue == "in-order" {
                order(&jobs, &committed, report);
            }
        }
    }
    for (key, number) in &acknowledged.edits {
        let last = of(jobs, "debounced").filter(|job| job.key.as_ref() == Some(key)).last();
        let has_run = last.is_some_and(|job| job.state == JobState::Done && job.payload.as_str() == number.to_string());
        require!(report, has_run, "the last payload of a key was {number}, and its last job is {last:?}");
    }
}

/// Goes by the runs' own times. The store's are those at which transactions began, and a distant host's claim may begin
/// before the outcome that it goes on to see.
fn order(group: &[&Job], committed: &HashMap<JobId, SystemTime>, report: &mut Report) {
    let runs = Vec::from_iter(group.iter().filter_map(|job| Some((job, *committed.get(&job.id)?, kept_run(job)?))));
    for ((first, committed, first_run), (next, _, next_run)) in runs.iter().zip(runs.iter().skip(1)) {
        // Two producers' commits may come in another order than their ids.
        let was_there = next.started_at.is_some_and(|at| *committed < at.into());
        require!(report, first_run.ended <= next_run.began || !was_there, "{first:?} was overtaken by {next:?}");
    }
}

/// Each has one last job, which came after all its members and has counted them.
fn batches(jobs: &Jobs, acknowledged: &Acknowledged, report: &mut Report) -> Result<()> {
    let (mut members, mut lasts) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for job in of(jobs, "member") {
        members.entry(job.batch.clone().unwrap_or_default()).or_default().push(job);
    }
    for job in of(jobs, "last") {
        let ended: EndedBatch = job.payload.decode()?;
        lasts.entry(ended.batch.clone()).or_default().push((job.id, ended));
    }
    for name in &acknowledged.batches {
        let (members, lasts) = (members.remove(name).unwrap_or_default(), lasts.remove(name).unwrap_or_default());
        let is_sound = matches!(&lasts[..], [(id, ended)]
            if ended.done + ended.dead == members.len() as u64 && members.iter().all(|job| job.id < *id));
        require!(report, is_sound, "the batch {name} has {} jobs, and ended as {lasts:?}", members.len());
    }
    Ok(())
}

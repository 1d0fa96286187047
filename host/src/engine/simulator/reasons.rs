//! The promise that `why` is true: what it names does keep a job from being claimed, and lifting that changes its answer.
//!
//! Each check is rehearsed with real claims, in a transaction that is rolled back.

use super::promises::Checked;
use crate::{
    Job, JobFilter, JobState, Result,
    store::{
        Simulated, Tx,
        admin::{jobs, limits},
        queue::holds,
        rules::{
            obstacles::{self, FullLimit, Obstacle},
            works,
        },
        runs::remote,
        types::Claimed,
        views,
    },
};

const QUEUES: [&str; 5] = ["plain", "rated", "single", "ordered", "paired"];
/// More than any queue has jobs.
const PLENTY: u32 = 1000;

/// Checks the newest ready job of one queue, and gives the obstacles that it has lifted.
pub fn check(store: &mut Simulated, now: i64, pick: usize) -> Checked<Vec<Obstacle>> {
    let queue = QUEUES[pick % QUEUES.len()];
    match store.rehearse(now, |tx| claim_agrees(tx, queue)).unwrap()? {
        Some(_) => store.rehearse(now, |tx| lifting_helps(tx, queue)).unwrap(),
        None => Ok(Vec::new()),
    }
}

fn claim_agrees(tx: &mut Tx, queue: &str) -> Result<Checked<Option<Obstacle>>> {
    let Some(job) = newest(tx, queue)? else { return Ok(Ok(None)) };
    let (obstacle, work) = (obstacle_of(tx, &job)?, works::one(tx, queue)?);
    let could_start = obstacles::has_job_to_start(tx, queue, work.as_ref())?;
    let taken = claim(tx, queue)?;
    Ok(match obstacle {
        _ if could_start == taken.is_empty() => {
            Err(format!("a claim of {queue} got {taken:?}, against what `why` says"))
        }
        Some(obstacle) if taken.iter().any(|it| it.claim.id == job.id) => {
            Err(format!("{job:?} started in spite of {obstacle:?}"))
        }
        None if taken.is_empty() => Err(format!("`why` names no obstacle of {job:?}, and its queue starts nothing")),
        obstacle => Ok(obstacle),
    })
}

fn lifting_helps(tx: &mut Tx, queue: &str) -> Result<Checked<Vec<Obstacle>>> {
    let Some(job) = newest(tx, queue)? else { return Ok(Ok(Vec::new())) };
    let mut lifted = Vec::new();
    while let Some(obstacle) = obstacle_of(tx, &job)? {
        if lifted.contains(&obstacle) {
            return Ok(Err(format!("{obstacle:?} is lifted, and `why` still names it for {job:?}")));
        }
        lift(tx, &job, obstacle)?;
        lifted.push(obstacle);
    }
    Ok(if claim(tx, queue)?.is_empty() {
        Err(format!("{job:?} does not start without {lifted:?}"))
    } else {
        Ok(lifted)
    })
}

fn lift(tx: &mut Tx, job: &Job, obstacle: Obstacle) -> Result<()> {
    let (queue, group) = (&job.queue, job.group.as_deref());
    match obstacle {
        Obstacle::AllPaused => limits::set_paused(tx, None, false).map(drop),
        Obstacle::WorkPaused => limits::set_paused(tx, Some(queue), false).map(drop),
        Obstacle::GroupPaused => limits::change(tx, queue, group, |limit| limit.paused = false).map(drop),
        Obstacle::WorkHeld(_) => holds::lift(tx, queue, None).map(drop),
        Obstacle::GroupHeld(_) => holds::lift(tx, queue, group).map(drop),
        Obstacle::Filling(_) => unreachable!("none of these queues has chunks"),
        Obstacle::Behind(first) => {
            let first = views::jobs::show(tx, first)?;
            let owner = views::jobs::owner(tx, &first)?;
            jobs::cancel(tx, first.id)?;
            remote::hand_back(tx, owner.as_slice())
        }
        Obstacle::Group(reached) => raise(tx, queue, group, reached),
        Obstacle::Work(reached) => raise(tx, queue, None, reached),
    }
}

fn raise(tx: &mut Tx, queue: &str, group: Option<&str>, reached: FullLimit) -> Result<()> {
    let raised = limits::change(tx, queue, group, |limit| match reached {
        FullLimit::Concurrency(_) => limit.concurrency = Some(PLENTY),
        FullLimit::Rate(..) => limit.rate = Some(format!("{PLENTY}/s")),
    });
    raised.map(drop)
}

fn newest(tx: &mut Tx, queue: &str) -> Result<Option<Job>> {
    // Any claim first makes ready what is due.
    claim(tx, "empty")?;
    Ok(views::jobs::list(tx, &JobFilter::default().queue(queue).state(JobState::Ready), 1)?.pop())
}

fn obstacle_of(tx: &mut Tx, job: &Job) -> Result<Option<Obstacle>> {
    let work = works::one(tx, &job.queue)?;
    obstacles::of_job(tx, &job.queue, job.group.as_deref(), job.id, work.as_ref())
}

fn claim(tx: &mut Tx, queue: &str) -> Result<Vec<Claimed>> {
    remote::claim(tx, &Vec::from_iter(1..=i64::from(PLENTY)), queue, 1000)
}

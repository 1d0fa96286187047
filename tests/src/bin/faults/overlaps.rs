//! What really ran side by side, by the works' own record.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use workrole::{Job, JobId};

use crate::chaos::Observations;

/// How long after its last heartbeat a host that is frozen may still start a job: a lease, and the longest freeze.
const LAST_START: Duration = Duration::from_secs(5);

/// In microseconds since 1970.
#[derive(Clone, Copy)]
pub struct Span {
    pub began: u64,
    pub ended: u64,
}

struct Run {
    span: Span,
    /// Its host lost its lease meanwhile, which is the one way in which a run may overlap its rerun.
    is_void: bool,
}

/// Of the run whose result was kept.
pub fn kept_run(job: &Job) -> Option<Span> {
    let (began, ended) = job.result.as_ref()?.decode().unwrap();
    Some(Span { began, ended })
}

pub struct Runs(HashMap<JobId, Vec<Run>>);

impl Runs {
    pub fn read(seen: &Observations) -> Self {
        let mut runs = HashMap::<_, Vec<_>>::new();
        for line in seen.runs.lines() {
            let (job, host, began, ended): (JobId, u32, u64, u64) = serde_json::from_str(line).unwrap();
            let [from, to] = [began, ended].map(|micros| SystemTime::UNIX_EPOCH + Duration::from_micros(micros));
            let is_void = seen.lost.range((host, from - LAST_START)..=(host, to)).next().is_some();
            runs.entry(job).or_default().push(Run { span: Span { began, ended }, is_void });
        }
        Self(runs)
    }

    pub fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// The most runs of these jobs at once. One whose result was kept always counts.
    pub fn most_at_once<'a>(&self, jobs: impl Iterator<Item = &'a Job>) -> u64 {
        let mut edges = Vec::new();
        for job in jobs {
            let kept = kept_run(job);
            let is_other = |run: &&Run| !run.is_void && kept.is_none_or(|kept| kept.began != run.span.began);
            let others = self.0.get(&job.id).into_iter().flatten().filter(is_other).map(|run| run.span);
            for span in others.chain(kept) {
                edges.extend([(span.began, 1), (span.ended, -1)]);
            }
        }
        // At the same time, an end comes before a start.
        edges.sort_unstable();
        let (mut running, mut most) = (0_i64, 0);
        for (_, change) in edges {
            running += change;
            most = most.max(running);
        }
        most as u64
    }
}

//! What follows when a job's run says that its work is unavailable: the work is backed off, and no attempt is used.
//!
//! The run may be wrong, and the fault its job's. So the job gives way to those behind it, and once other jobs have
//! succeeded between its runs often enough, it fails like any other.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::works::Works;
use crate::{
    JobId,
    engine::types::{Cx, Verdict, WorkId},
};

/// A service that comes and goes can do this to a sound job once or twice.
const CONTRADICTIONS: u32 = 3;
/// A job that gives way stays off for this much longer than its work at least, and for the other at most.
const HEAD_START: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(900);
const MOST_REPORTS: usize = 1000;

/// What one job has said of its work.
struct Report {
    first: Instant,
    /// The work's successes when the job last said so, and how often these had risen since the time before.
    successes: u64,
    contradictions: u32,
}

#[derive(Default)]
pub(super) struct Outage {
    reports: BTreeMap<JobId, Report>,
    successes: u64,
    /// Whether other jobs were waiting when the present back-off began.
    has_others: bool,
    /// Until then, the jobs behind the first that reported have their turn, so the work is not idle.
    pub trying_until: Option<Instant>,
}

impl Outage {
    pub fn succeeded(&mut self, job: JobId) {
        self.successes += 1;
        self.reports.remove(&job);
    }

    fn note(&mut self, job: JobId, now: Instant) -> &Report {
        if self.reports.len() >= MOST_REPORTS && !self.reports.contains_key(&job) {
            self.reports.pop_first();
        }
        let successes = self.successes;
        let report = self.reports.entry(job).or_insert(Report { first: now, successes, contradictions: 0 });
        report.contradictions += u32::from(report.successes != successes);
        report.successes = successes;
        report
    }
}

/// Backs the work off, and says what becomes of the job.
pub(super) fn judge(cx: &mut Cx, works: &mut Works, id: WorkId, job: JobId, error: String) -> Verdict {
    let work = &mut works[id];
    let is_repeat = work.outage.reports.contains_key(&job);
    let &Report { first, contradictions, .. } = work.outage.note(job, cx.now);
    if contradictions >= CONTRADICTIONS {
        tracing::warn!(work = &*work.spec.name, job, error, "failed, as other jobs find the work available");
        return Verdict::Failed { error, permanent: false, crashed: false };
    }

    // The runs that were under way together count as one failure.
    if work.error.is_none() || work.resting.is_none() {
        work.outage.has_others = work.backlog || !work.jobs.is_empty();
        works.back_off(cx, id, error);
    }
    let work = &mut works[id];
    let is_first_failure = work.failures == 1;
    if !work.outage.has_others || !(is_first_failure || is_repeat) {
        // It stays ready, for another host or for this one once it is mended.
        return Verdict::Interrupted;
    }
    let rest = work.resting.map_or(Duration::ZERO, |until| until.saturating_duration_since(cx.now));
    // The longer a job has said so, the longer it stays off, or a few such jobs would take all the turns.
    let delay = (cx.now - first).min(LONGEST).max(rest + HEAD_START);
    if is_first_failure {
        work.outage.trying_until = Some(cx.now + rest + HEAD_START);
    }
    Verdict::Later(delay.as_millis() as i64)
}

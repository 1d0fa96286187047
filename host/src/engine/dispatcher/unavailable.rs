//! What follows when a job's run says that its work is unavailable: the work is backed off, and no attempt is used.
//!
//! The run may be wrong, and the fault its job's. So the job gives way to those behind it, and once other jobs have
//! succeeded between its runs often enough, it fails like any other.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{JobId, engine::types::Verdict};

/// A service that comes and goes can do this to a sound job once or twice.
const CONTRADICTIONS: u32 = 3;
/// A job that gives way is put off for this much longer than its work.
const HEAD_START: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(900);
const MOST_COMPLAINTS: usize = 1000;

/// One job's word that its work is unavailable.
#[derive(Clone, Copy)]
pub(super) struct Complaint {
    first_at: Instant,
    is_repeat: bool,
    /// The work's successes when the job last said so, and how often these had risen since the time before.
    successes: u64,
    contradictions: u32,
}

impl Complaint {
    pub fn is_refuted(self) -> bool {
        self.contradictions >= CONTRADICTIONS
    }
}

#[derive(Default)]
pub(super) struct Unavailability {
    complaints: BTreeMap<JobId, Complaint>,
    successes: u64,
    /// Whether other jobs were waiting when the present back-off began.
    pub has_other_jobs: bool,
    /// Until then, the jobs behind the first that complained have their turn, so the work is not idle.
    pub trying_until: Option<Instant>,
}

impl Unavailability {
    pub fn succeeded(&mut self, job: JobId) {
        self.successes += 1;
        self.complaints.remove(&job);
    }

    pub fn note_complaint(&mut self, job: JobId, now: Instant) -> Complaint {
        if let Some(complaint) = self.complaints.get_mut(&job) {
            if complaint.successes != self.successes {
                complaint.contradictions += 1;
            }
            complaint.successes = self.successes;
            complaint.is_repeat = true;
            return *complaint;
        }
        if self.complaints.len() >= MOST_COMPLAINTS {
            self.complaints.pop_first();
        }
        let complaint = Complaint { first_at: now, is_repeat: false, successes: self.successes, contradictions: 0 };
        self.complaints.insert(job, complaint);
        complaint
    }

    /// What becomes of the job, now that its work is backed off for `backoff` after so many failures in a row.
    pub fn verdict(&mut self, complaint: Complaint, now: Instant, backoff: Duration, failures: u32) -> Verdict {
        let is_first_failure = failures == 1;
        if !self.has_other_jobs || !(is_first_failure || complaint.is_repeat) {
            // It stays ready, for another host or for this one once it is mended.
            return Verdict::Interrupted;
        }
        if is_first_failure {
            self.trying_until = Some(now + backoff + HEAD_START);
        }
        // The longer a job has said so, the longer it stays off, or a few such jobs would take all the turns.
        let delay = (now - complaint.first_at).min(LONGEST_DELAY).max(backoff + HEAD_START);
        Verdict::Later(delay.as_millis() as i64)
    }
}

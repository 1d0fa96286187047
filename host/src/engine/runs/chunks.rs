//! The run of a chunk. Its jobs have the numbers that follow its own, for their requests, progress and outcomes.

use workrole_plugin::__private::protocol::{End, How, RunId};

use super::{
    Runs,
    run::{Phase, Run, error_of},
};
use crate::{
    engine::types::{EngineContext, Task, Verdict},
    store::types::Claimed,
};

pub(super) fn number_of_job(run: RunId, index: usize) -> RunId {
    run + 1 + index as u64
}

impl Runs {
    /// The run that a plugin means by this number, and the index of the job if it means one of a chunk.
    pub(super) fn resolve(&self, id: RunId) -> (RunId, Option<usize>) {
        if let Some((&number, run)) = self.all.range(..=id).next_back()
            && let Some(index) = run.index_of(number, id)
        {
            return (number, Some(index));
        }
        (id, None)
    }
}

impl Run {
    fn index_of(&self, own: RunId, id: RunId) -> Option<usize> {
        let Task::Chunk(jobs) = &self.start.task else { return None };
        let index = id.checked_sub(number_of_job(own, 0))? as usize;
        if index < jobs.len() { Some(index) } else { None }
    }

    /// The job that a message is about: that at this index of its chunk, or the one that it runs.
    pub fn job(&self, index: Option<usize>) -> Option<&Claimed> {
        match index {
            Some(index) => self.start.task.jobs().get(index),
            None => self.start.task.job(),
        }
    }

    /// By the plugin's own word. A job without an outcome shares that of the run.
    pub fn verdict_of_chunk(&self, cx: &mut EngineContext, mut end: End) -> Verdict {
        let id = end.id;
        let jobs = self.start.task.jobs();
        let outcomes = std::mem::take(&mut end.outcomes);
        let failed = |error: &str| Verdict::failed(error.into());
        if end.how == How::Done && end.effects.is_some() {
            return failed("a chunk has an outcome for each job; attach effects to those, and not to its run");
        }
        self.pass_on_demands(cx, &end, jobs);
        let error = error_of(&end);
        let shared = match end.how {
            How::Done => failed("the work gave no outcome for this job of its chunk; give one for each payload"),
            How::Split if jobs.len() > 1 => return self.split(error, false),
            _ => self.verdict(None, end, error),
        };
        if outcomes.is_empty() {
            return shared;
        }
        let mut verdicts = Vec::from_iter(jobs.iter().map(|_| None));
        for outcome in outcomes {
            let Some(index) = self.index_of(id, outcome.id) else { continue };
            self.pass_on_demands(cx, &outcome, &jobs[index..=index]);
            let error = error_of(&outcome);
            verdicts[index] = Some(self.verdict(Some(&jobs[index]), outcome, error));
        }
        Verdict::Each(verdicts.into_iter().map(|own| own.unwrap_or_else(|| share(&shared))).collect())
    }

    /// What the verdict on a whole run means for the jobs of a chunk. A timeout or a crash counts only against a job
    /// that had the run to itself.
    pub fn spread_over_chunk(&mut self, verdict: Verdict) -> Verdict {
        let has_timed_out = self.has_timed_out();
        let (Task::Chunk(jobs), Phase::Running) = (&mut self.start.task, self.phase) else { return verdict };
        match verdict {
            Verdict::Failed { error, crashed, .. } if jobs.len() > 1 && (crashed || has_timed_out) => {
                self.split(error, crashed)
            }
            failed @ Verdict::Failed { .. } if has_timed_out => {
                // Each of its retries would hold up another chunk, and make that run three times.
                jobs[0].own_process = true;
                Verdict::Each(vec![failed])
            }
            Verdict::Each(_) | Verdict::Split { .. } | Verdict::Suspect(..) => verdict,
            shared => Verdict::Each(jobs.iter().map(|_| share(&shared)).collect()),
        }
    }

    fn split(&self, error: String, crashed: bool) -> Verdict {
        // Its claims may be void.
        if self.is_unwanted { Verdict::Interrupted } else { Verdict::Split { error, crashed } }
    }
}

/// One job's copy of a verdict that is no success.
fn share(verdict: &Verdict) -> Verdict {
    match verdict {
        Verdict::Failed { error, permanent, crashed } => {
            Verdict::Failed { error: error.clone(), permanent: *permanent, crashed: *crashed }
        }
        Verdict::Later(delay) => Verdict::Later(*delay),
        Verdict::Unavailable(error) => Verdict::Unavailable(error.clone()),
        _ => Verdict::Interrupted,
    }
}

//! Any number of jobs as one step.

use super::{Named, Workflow};
use crate::{
    EndedBatch, NewJob, Result,
    protocol::journal::{Ask, Is, Op},
};

/// A commit takes jobs until it has this many, or this many bytes of payloads.
const PART_JOBS: usize = 5000;
const PART_BYTES: usize = 4 << 20;

impl Workflow {
    /// Runs the jobs side by side, and gives their counts once all have ended. Whatever ends this instance cancels them.
    ///
    /// It gives none of their results. Have the jobs store those, or use [`all`](Self::all) with a call in each branch.
    ///
    /// Many jobs are saved in parts, and a replay skips those that are, so it must give the same jobs in the same order.
    ///
    /// ```
    /// use workrole_plugin::prelude::*;
    ///
    /// #[workflow(name = "resize-all")]
    /// async fn resize_all(flow: &Workflow, images: Vec<String>) -> Result<u64> {
    ///     let jobs: Vec<_> = images.iter().map(|image| NewJob::new("resize", image)).collect();
    ///     Ok(flow.batch("resize", jobs).await?.dead)
    /// }
    /// ```
    pub fn batch<'a>(
        &'a self,
        name: &str,
        jobs: impl IntoIterator<Item = NewJob, IntoIter: Send + 'a>,
    ) -> Named<'a, Result<EndedBatch>> {
        let jobs: Box<dyn Iterator<Item = NewJob> + Send + 'a> = Box::new(jobs.into_iter());
        Named::new(Ask::named(Op::Batch, name), move |ask| async move {
            let journal = self.journal();
            let mut answer = journal.ask(ask).await?;
            let saved = match &answer.value {
                Some(count) if answer.is == Is::Members => count.get().parse()?,
                _ => 0,
            };
            let mut jobs = jobs.skip(saved).peekable();
            while answer.is == Is::Members {
                let mut part = Vec::new();
                let mut bytes = 0;
                while let Some(job) = jobs.next_if(|_| part.len() < PART_JOBS && bytes < PART_BYTES) {
                    let job = job.checked()?;
                    bytes += job.payload.get().len();
                    part.push(job);
                }
                let last = Some(jobs.peek().is_none());
                answer = journal.ask(Ask { jobs: Some(part), last, ..Ask::of(Op::Members) }).await?;
            }
            journal.outcome(answer).await
        })
    }
}

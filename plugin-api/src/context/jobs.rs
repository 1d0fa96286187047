//! Enqueueing and cancelling jobs, and closing batches.

use serde::Serialize;

use super::Context;
use crate::{
    Enqueued, Error, JobId, NewJob, Result, limits,
    protocol::{Cancel, Close, Effects, Request},
};

impl Context {
    /// Adds a job to `queue`. It is on disk when this returns, whatever becomes of this run.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// ctx.enqueue("thumbnail", "cat.png").await?;
    /// ctx.enqueue_job(NewJob::new("thumbnail", "dog.png").priority(5)).await?;
    /// if !ctx.submit(NewJob::new("reindex", &()).key("all")).await?.created {
    ///     tracing::info!("one is under way already");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn enqueue(&self, queue: &str, payload: &(impl Serialize + ?Sized)) -> Result<JobId> {
        self.enqueue_job(NewJob::new(queue, payload)).await
    }

    /// Like [`enqueue`](Self::enqueue), with the options of a [`NewJob`].
    pub async fn enqueue_job(&self, job: NewJob) -> Result<JobId> {
        Ok(self.submit(job).await?.id)
    }

    /// Like [`enqueue_job`](Self::enqueue_job), and says whether the job's key was free.
    pub async fn submit(&self, job: NewJob) -> Result<Enqueued> {
        self.commit_one(Effects { jobs: vec![job.checked()?], ..Effects::default() }).await
    }

    /// Like [`submit`](Self::submit), for many jobs in one commit. Together they may have up to 64 MiB.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// let room = 1000_u64.saturating_sub(ctx.waiting("crawl").await?);
    /// ctx.submit_all((0..room).map(|page| NewJob::new("crawl", &page))).await?;
    /// # Ok(()) }
    /// ```
    pub async fn submit_all(&self, jobs: impl IntoIterator<Item = NewJob>) -> Result<Vec<Enqueued>> {
        let jobs = jobs.into_iter().map(NewJob::checked).collect::<Result<_>>()?;
        self.commit(Effects { jobs, ..Effects::default() }).await
    }

    /// Adds a job that is dead from the start, with this error: input that no run could use, and that someone should see.
    /// It is not compensated.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// ctx.submit_dead(NewJob::new("import", "<html>"), "the message is not JSON").await?;
    /// # Ok(()) }
    /// ```
    pub async fn submit_dead(&self, job: NewJob, error: &str) -> Result<Enqueued> {
        let request = Request::Dead { job: job.checked()?, error: limits::storable(error) };
        self.ask::<Vec<Enqueued>>(&request).await?.pop().ok_or_else(|| Error::new("the host gave no id"))
    }

    /// How many jobs of `queue` are ready or scheduled, on all hosts.
    pub async fn waiting(&self, queue: &str) -> Result<u64> {
        self.ask(&Request::Waiting { queue: queue.into() }).await
    }

    /// Adds a job in the same commit as this run's success, so exactly once. If the run fails, there is no job.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// ctx.enqueue_on_success(NewJob::new("receipt", "order-17"))?;
    /// # Ok(()) }
    /// ```
    pub fn enqueue_on_success(&self, job: NewJob) -> Result<()> {
        let job = job.checked()?;
        self.attach(|effects| effects.jobs.push(job))
    }

    /// Cancels the unfinished job that has this key in `queue`, and says whether there was one. One that runs is asked
    /// to stop.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// ctx.cancel("remind", "order-17").await?;
    /// ctx.cancel_on_success("expire", "order-17")?;
    /// # Ok(()) }
    /// ```
    pub async fn cancel(&self, queue: &str, key: &str) -> Result<bool> {
        self.ask(&Request::Cancel(checked_cancel(queue, key)?)).await
    }

    /// Like [`cancel`](Self::cancel), in the same commit as this run's success, and before its follow-ups are added.
    pub fn cancel_on_success(&self, queue: &str, key: &str) -> Result<()> {
        let cancel = checked_cancel(queue, key)?;
        self.attach(|effects| effects.cancels.push(cancel))
    }

    /// Lets no more jobs into a batch from outside. Once all have ended, `then` is enqueued, exactly once, with an
    /// [`EndedBatch`](crate::EndedBatch) around its payload.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// ctx.close_batch("import-17", Some(NewJob::new("summary", "ada@example.com"))).await?;
    /// # Ok(()) }
    /// ```
    pub async fn close_batch(&self, batch: &str, then: Option<NewJob>) -> Result<()> {
        self.commit(Effects { closes: vec![checked_close(batch, then)?], ..Effects::default() }).await.map(drop)
    }

    /// Like [`close_batch`](Self::close_batch), in the same commit as this run's success and its follow-ups.
    ///
    /// ```
    /// use workrole_plugin::prelude::*;
    ///
    /// #[work(name = "import")]
    /// async fn import(ctx: &Context, rows: Vec<String>) -> Result<()> {
    ///     let batch = format!("import-{}", ctx.job_id().unwrap_or_default());
    ///     for row in &rows {
    ///         ctx.enqueue_on_success(NewJob::new("import-row", row).batch(&batch))?;
    ///     }
    ///     ctx.close_batch_on_success(&batch, Some(NewJob::new("summary", "ada@example.com")))
    /// }
    /// ```
    pub fn close_batch_on_success(&self, batch: &str, then: Option<NewJob>) -> Result<()> {
        let close = checked_close(batch, then)?;
        self.attach(|effects| effects.closes.push(close))
    }
}

fn checked_cancel(queue: &str, key: &str) -> Result<Cancel> {
    let cancel = Cancel { queue: queue.into(), key: key.into() };
    cancel.check().map_err(Error::permanent)?;
    Ok(cancel)
}

fn checked_close(batch: &str, then: Option<NewJob>) -> Result<Close> {
    let close = Close { batch: batch.into(), then: then.map(NewJob::checked).transpose()? };
    close.check().map_err(Error::permanent)?;
    Ok(close)
}

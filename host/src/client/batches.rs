use workrole_plugin::__private::{limits, protocol::Close};

use super::{Client, checked, listable, loose};
use crate::{
    Batch, BatchState, Error, JobFilter, NewJob, Result,
    store::{
        Tx, admin, queue,
        views::{batches, search},
    },
};

impl Client {
    /// Lets no more jobs into a batch from outside. Once all have ended, `then` is enqueued, exactly once, with an
    /// [`EndedBatch`](crate::EndedBatch) around its payload. A batch that has no jobs ends at once.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> workrole::Result<()> {
    /// use workrole::NewJob;
    ///
    /// let client = workrole::Client::connect(":memory:").await?;
    /// client.enqueue_all((0..3).map(|row| NewJob::new("import-row", &row).batch("import-17"))).await?;
    /// let batch = client.close_batch("import-17", Some(NewJob::new("summary", "ada@example.com"))).await?;
    /// assert_eq!(batch.unfinished, 3);
    /// # Ok(()) }
    /// ```
    pub async fn close_batch(&self, name: &str, then: Option<NewJob>) -> Result<Batch> {
        let close = Close { batch: name.into(), then: then.map(checked).transpose()? };
        close.check().map_err(Error::invalid)?;
        let action = self.action("close", format!("the batch {name:?}"));
        let close = move |tx: &mut Tx| {
            let was_open = batches::find(tx, &close.batch)?.is_none_or(|it| it.state == BatchState::Open);
            let batch = admin::close_batch(tx, &close)?;
            action.record_if(tx, was_open, None)?;
            Ok(batch)
        };
        self.store.write(close).await
    }

    /// Closes a batch, even to its own jobs, and cancels those that are unfinished. A last job that it was closed with
    /// is still enqueued.
    pub async fn cancel_batch(&self, name: &str) -> Result<Batch> {
        let batch = batch_name(name)?;
        let action = self.action("cancel", format!("the batch {name:?}"));
        // Hosts cancel its jobs too, so they are counted here, and not as they are cancelled.
        let cancel = move |tx: &mut Tx| {
            let before = batches::show(tx, &batch)?;
            let changed = queue::batches::cancel(tx, &batch)? && !before.is_cancelled;
            action.record_if(tx, changed, Some(before.unfinished as i64))
        };
        self.store.write(cancel).await?;
        self.cancel_for(&JobFilter::default().batch(name), None).await?;
        self.batch(name).await
    }

    /// One batch, with its counts.
    pub async fn batch(&self, name: &str) -> Result<Batch> {
        let name = batch_name(name)?;
        self.store.look_up(move |tx| batches::show(tx, &name)).await
    }

    /// Up to `limit` batches, in one state or in any, the newest first. `before` is the last name of the page before.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// for open in client.batches(Some(BatchState::Open), None, 100).await? {
    ///     client.cancel_batch(&open.name).await?;
    ///     println!("{} have yet to stop", client.batch(&open.name).await?.unfinished);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn batches(&self, state: Option<BatchState>, before: Option<&str>, limit: usize) -> Result<Vec<Batch>> {
        self.find_batches(state, None, false, before, limit).await
    }

    /// Only those with the search in their name, or if it `is_exact`, as their name.
    pub(crate) async fn find_batches(
        &self,
        state: Option<BatchState>,
        search: Option<&str>,
        is_exact: bool,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Batch>> {
        let pattern = loose(search)?.as_deref().map(if is_exact { search::whole } else { search::forgiving });
        let before = before.map(batch_name).transpose()?;
        let limit = listable(limit)?;
        self.store.read(move |tx| batches::list(tx, state, pattern.as_deref(), before.as_deref(), limit)).await
    }
}

fn batch_name(name: &str) -> Result<String> {
    limits::label("batch", name).map_err(Error::invalid)?;
    Ok(name.into())
}

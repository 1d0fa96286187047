//! Retrying, cancelling and deleting jobs.

use workrole_plugin::__private::protocol;

use super::Client;
use crate::{
    Error, JobFilter, JobId,
    JobState::{self, *},
    Result,
    store::{
        Tx,
        admin::{audit::AuditedAction, jobs},
        views::listing,
    },
    text,
};

/// How many jobs one transaction changes.
const PAGE: usize = 1000;

/// What an action on all matches has done.
#[derive(Default, serde::Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
pub(crate) struct Changed {
    /// How many jobs were changed.
    pub count: u64,
    /// Set if some that match were left as they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// The warning for matches that an action has not changed.
fn left_unchanged(jobs: u64, why: &str) -> Option<String> {
    match jobs {
        0 => None,
        1 => Some(format!("1 more matches, and is left: {why}")),
        _ => Some(format!("{jobs} more match, and are left: {why}")),
    }
}

/// A blank filter is most likely a variable that was not set.
fn refuse_blank(JobFilter { queue, group, batch, search, find, .. }: &JobFilter) -> Result<()> {
    // To `find`, an escaped space is a space.
    let find = &find.as_deref().map(text::unescaped);
    for (name, value) in [("queue", queue), ("group", group), ("batch", batch), ("search", search), ("find", find)] {
        if value.as_ref().is_some_and(|value| value.trim().is_empty()) {
            return Err(Error::invalid(format!(
                "the filter `{name}` is blank, and without it the action would match every job; \
                 give it a value, or leave it out"
            )));
        }
    }
    Ok(())
}

/// The text of a search stays out, since it may be the very data that is to be erased.
fn describe(JobFilter { queue, state, group, batch, search, find, .. }: &JobFilter) -> String {
    let mut words = match state {
        Some(state) => format!("all {state} jobs"),
        None => "all jobs".to_owned(),
    };
    for (what, name) in [("queue", queue), ("group", group), ("batch", batch)] {
        if let Some(name) = name {
            words += &format!(" of the {what} {name:?}");
        }
    }
    if search.is_some() || find.is_some() {
        words += " that match a search";
    }
    words
}

impl Client {
    /// Makes a dead, cancelled or scheduled job ready now. A finished one gets its attempts back.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client, id: JobId) -> Result<()> {
    /// client.retry(id).await?;
    /// client.cancel(id).await?;
    /// client.delete(id).await?;
    /// # Ok(()) }
    /// ```
    pub async fn retry(&self, id: JobId) -> Result<()> {
        self.retry_if(id, None).await.map(drop)
    }

    /// Like [`retry`](Self::retry), and drops the steps that the job has saved, so that all run again.
    pub async fn retry_afresh(&self, id: JobId) -> Result<()> {
        self.retry_afresh_if(id, None).await
    }

    pub(crate) async fn retry_afresh_if(&self, id: JobId, expected: Option<JobState>) -> Result<()> {
        self.change_job("retry", id, expected, move |tx, _| jobs::retry_afresh(tx, id).map(|()| true)).await.map(drop)
    }

    /// Cancels a job. One that runs is asked to stop, and is cancelled once it has.
    pub async fn cancel(&self, id: JobId) -> Result<()> {
        self.cancel_if(id, None).await.map(drop)
    }

    /// Cancels the unfinished job that has this key in `queue`, and says whether there was one.
    ///
    /// ```
    /// # use workrole::*;
    /// # async fn f(client: Client) -> Result<()> {
    /// let was_due = client.cancel_by_key("remind", "order-17").await?;
    /// # Ok(()) }
    /// ```
    pub async fn cancel_by_key(&self, queue: &str, key: &str) -> Result<bool> {
        Ok(self.cancel_keyed(queue, key).await?.count > 0)
    }

    /// A job that waits to replace a running one is cancelled with that, which makes two.
    pub(crate) async fn cancel_keyed(&self, queue: &str, key: &str) -> Result<Changed> {
        let cancel = protocol::Cancel { queue: queue.into(), key: key.into() };
        cancel.check().map_err(Error::invalid)?;
        // A key may be the very data that is erased later.
        let action = self.action("cancel", format!("a job of the queue {queue:?}, by its key"));
        let change = move |tx: &mut Tx| {
            let count = jobs::cancel_by_key(tx, &cancel.queue, &cancel.key, action.actor.as_deref())?;
            action.record_if(tx, count > 0, Some(count as i64))?;
            Ok(count as u64)
        };
        let count = self.store.write(change).await?;
        let warning = (count == 0).then(|| format!("no job of {queue:?} with that key is left to cancel"));
        Ok(Changed { count, warning })
    }

    /// Erases a finished job, with its errors and its log.
    pub async fn delete(&self, id: JobId) -> Result<()> {
        self.delete_if(id, None).await
    }

    /// This and its neighbours act only on a job that is in the state `expected`. They say whether they have changed it.
    pub(crate) async fn retry_if(&self, id: JobId, expected: Option<JobState>) -> Result<bool> {
        self.change_job("retry", id, expected, move |tx, state| jobs::retry(tx, id).map(|()| state != Ready)).await
    }

    pub(crate) async fn cancel_if(&self, id: JobId, expected: Option<JobState>) -> Result<bool> {
        let actor = self.actor.clone();
        let cancel = move |tx: &mut Tx, _| {
            let changed = jobs::cancel(tx, id)?;
            if changed {
                jobs::name_canceller(tx, [id], actor.as_deref())?;
            }
            Ok(changed)
        };
        self.change_job("cancel", id, expected, cancel).await
    }

    pub(crate) async fn delete_if(&self, id: JobId, expected: Option<JobState>) -> Result<()> {
        let delete = move |tx: &mut Tx, state: JobState| {
            if !state.is_finished() {
                return Err(Error::conflict(format!(
                    "job {id} is {state}; only a finished job can be deleted, so cancel it first"
                )));
            }
            jobs::clear_traces(tx);
            jobs::delete_all(tx, &mut vec![id])?;
            Ok(true)
        };
        self.change_job("delete", id, expected, delete).await.map(drop)
    }

    /// `act` says whether it has changed the job.
    async fn change_job(
        &self,
        did: &'static str,
        id: JobId,
        expected: Option<JobState>,
        act: impl Fn(&mut Tx, JobState) -> Result<bool> + Send + 'static,
    ) -> Result<bool> {
        let action = self.action(did, format!("job {id}"));
        let change = move |tx: &mut Tx| {
            let state = jobs::expect(tx, id, expected)?;
            let changed = act(tx, state)?;
            action.record_if(tx, changed, Some(1))?;
            Ok(changed)
        };
        self.store.write(change).await
    }

    /// Retries every matching job that can be, and gives their number. A filter with no state takes the dead ones.
    ///
    /// This and its neighbours refuse a filter with a blank value.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let acme = JobFilter::default().group("acme");
    /// let retried = client.retry_all(&acme.clone().search("timed out")).await?;
    /// let (cancelled, erased) = (client.cancel_all(&acme).await?, client.delete_all(&acme).await?);
    /// # Ok(()) }
    /// ```
    pub async fn retry_all(&self, filter: &JobFilter) -> Result<u64> {
        Ok(self.retry_matches(filter).await?.count)
    }

    /// Cancels every job that matches and is unfinished as this begins, and gives the number that it has cancelled or
    /// asked to stop.
    pub async fn cancel_all(&self, filter: &JobFilter) -> Result<u64> {
        refuse_blank(filter)?;
        self.cancel_for(filter, Some(self.action("cancel", describe(filter)))).await
    }

    /// Erases every matching job that has finished, and gives their number.
    pub async fn delete_all(&self, filter: &JobFilter) -> Result<u64> {
        Ok(self.delete_matches(filter).await?.count)
    }

    pub(super) async fn cancel_for(&self, filter: &JobFilter, action: Option<AuditedAction>) -> Result<u64> {
        let ids = self.matches(filter, [Scheduled, Ready, Running]).await?;
        let actor = self.actor.clone();
        self.change_in_pages(ids, action, move |tx, ids| jobs::cancel_all(tx, ids, actor.as_deref())).await
    }

    pub(crate) async fn retry_matches(&self, filter: &JobFilter) -> Result<Changed> {
        refuse_blank(filter)?;
        let filter = filter.clone().state(filter.state.unwrap_or(Dead));
        let ids = self.matches(&filter, [Scheduled, Dead, Cancelled]).await?;
        let all = ids.len() as u64;
        let count = self.change_in_pages(ids, Some(self.action("retry", describe(&filter))), jobs::retry_all).await?;
        let why = "another job has the same key, or the job is a workflow's own, or the state has changed";
        Ok(Changed { count, warning: left_unchanged(all - count, why) })
    }

    pub(crate) async fn delete_matches(&self, filter: &JobFilter) -> Result<Changed> {
        refuse_blank(filter)?;
        let ids = self.matches(filter, [Done, Dead, Cancelled]).await?;
        let count = self.change_in_pages(ids, Some(self.action("delete", describe(filter))), jobs::delete_all).await?;
        if count > 0 {
            self.clear_traces().await?;
        }
        let unfinished = self.matches(filter, [Scheduled, Ready, Running]).await?.len() as u64;
        Ok(Changed {
            count,
            warning: left_unchanged(unfinished, "only a finished job can be deleted, so cancel first"),
        })
    }

    /// Has the store clear what was deleted from its files.
    pub(super) async fn clear_traces(&self) -> Result<()> {
        let clear = |tx: &mut Tx| {
            jobs::clear_traces(tx);
            Ok(())
        };
        self.store.write(clear).await
    }

    /// From one snapshot, since a job that moves on meanwhile could slip past a search in pages.
    async fn matches(&self, filter: &JobFilter, states: [JobState; 3]) -> Result<Vec<JobId>> {
        let filter = self.searchable(filter)?;
        self.store.read(move |tx| listing::ids(tx, &filter, &states, usize::MAX)).await
    }

    /// In short transactions, so that hosts keep their turns.
    async fn change_in_pages(
        &self,
        mut ids: Vec<JobId>,
        action: Option<AuditedAction>,
        act: impl Fn(&mut Tx, &mut Vec<JobId>) -> Result<usize> + Clone + Send + 'static,
    ) -> Result<u64> {
        // The newest go first: hosts work from the other end.
        ids.reverse();
        let mut changed = 0;
        let mut entry = None;
        while !ids.is_empty() {
            let page = ids.split_off(ids.len().saturating_sub(PAGE));
            let act = act.clone();
            let action = action.clone();
            let act = move |tx: &mut Tx| {
                let mut left = page.clone();
                let count = act(tx, &mut left)?;
                let entry = match &action {
                    Some(action) => action.count(tx, entry, count as i64)?,
                    None => None,
                };
                Ok((count as u64, left, entry))
            };
            let so_far = |error: Error| match changed {
                0 => error,
                _ => error.reworded(format!("{error}; {changed} jobs had been changed before that")),
            };
            let (count, left, recorded) = self.store.write(act).await.map_err(so_far)?;
            changed += count;
            entry = recorded;
            ids.extend(left);
        }
        Ok(changed)
    }
}

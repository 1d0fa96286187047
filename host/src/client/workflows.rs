use serde::Serialize;
use workrole_plugin::__private::{limits, protocol::workflow::Start};

use super::{Client, checked, listable, loose};
use crate::{
    Enqueued, Error, Instance, InstanceFilter, InstanceState, NewJob, Result,
    store::{Reader, Tx, admin::jobs, views::instances, workflows},
};

/// Checks an instance's names, and gives them in words.
pub(super) fn instance(name: &str, key: &str) -> Result<String> {
    limits::name(name).map_err(Error::invalid)?;
    limits::key(key).map_err(Error::invalid)?;
    Ok(format!("the instance {key:?} of {name:?}"))
}

impl Client {
    /// Starts the instance of workflow `name` with this business key, and gives its id. If there is one already,
    /// even a finished one, it gives that one's id and changes nothing.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// client.start_workflow("refund", "order-17", &500).await?;
    /// client.signal("refund", "order-17", "approval", &true).await?;
    /// let is_done = client.workflow("refund", "order-17").await?.state == InstanceState::Done;
    /// # Ok(()) }
    /// ```
    pub async fn start_workflow(&self, name: &str, key: &str, input: &(impl Serialize + ?Sized)) -> Result<i64> {
        Ok(self.submit_workflow(name, key, input).await?.id)
    }

    /// Like [`start_workflow`](Self::start_workflow), and says whether the key was free.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let is_new = client.submit_workflow("refund", "order-17", &500).await?.created;
    /// client.submit_workflow_job("order-18", NewJob::new("refund", &900).priority(5)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn submit_workflow(&self, name: &str, key: &str, input: &(impl Serialize + ?Sized)) -> Result<Enqueued> {
        self.submit_workflow_job(key, NewJob::new(name, input)).await
    }

    /// The same for a job that names the workflow and holds the input, and so may have a priority, a delay and meta.
    pub async fn submit_workflow_job(&self, key: &str, job: NewJob) -> Result<Enqueued> {
        let start = Start { key: key.into(), job: checked(job)?, detached: false };
        start.check().map_err(Error::invalid)?;
        self.store.start(start).await
    }

    /// One instance, with its history.
    pub async fn workflow(&self, name: &str, key: &str) -> Result<Instance> {
        self.read_instance(name, key, instances::show).await.map(|it| self.shown(it))
    }

    /// Up to `limit` matching instances, the newest first.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let stalled = client.workflows(&InstanceFilter::default().name("refund").stalled(Duration::from_hours(24)), 50).await?;
    /// # Ok(()) }
    /// ```
    pub async fn workflows(&self, filter: &InstanceFilter, limit: usize) -> Result<Vec<Instance>> {
        if let Some(name) = &filter.name {
            limits::name(name).map_err(Error::invalid)?;
        }
        let filter = InstanceFilter { search: loose(filter.search.as_deref())?, ..filter.clone() };
        let limit = listable(limit)?;
        self.store.read(move |tx| instances::list(tx, &filter, limit)).await.map(|all| self.shown(all))
    }

    /// Cancels an instance. Its compensations run first.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// client.cancel_workflow("refund", "order-17").await?;
    /// client.retry_workflow("refund", "order-18").await?;
    /// client.delete_workflow("refund", "order-19").await?;
    /// # Ok(()) }
    /// ```
    pub async fn cancel_workflow(&self, name: &str, key: &str) -> Result<()> {
        self.cancel_workflow_if(name, key, Default::default()).await.map(drop)
    }

    /// Acts only on an instance that is the one `expected`. Gives a warning if nothing was left to do.
    pub(crate) async fn cancel_workflow_if(
        &self,
        name: &str,
        key: &str,
        expected: workflows::ExpectedInstance,
    ) -> Result<Option<String>> {
        let action = self.action("cancel", instance(name, key)?);
        let cancel = move |tx: &mut Tx, name: &str, key: &str| {
            let state = workflows::expect(tx, name, key, expected)?;
            let job = instances::brief_by_key(tx, name, key)?.job;
            workflows::cancel(tx, name, key)?;
            if matches!(state, InstanceState::Compensating | InstanceState::Cancelled) {
                return Ok(Some("it had been cancelled already".into()));
            }
            action.record(tx, None)?;
            jobs::name_canceller(tx, [job], action.actor.as_deref())?;
            Ok(None)
        };
        self.change_instance(name, key, cancel).await
    }

    /// Runs a failed or timed-out instance again from the step that ended it, or has a parked one try again.
    /// Steps that were compensated run again too. For a cancelled instance, the compensations that failed do.
    pub async fn retry_workflow(&self, name: &str, key: &str) -> Result<()> {
        self.retry_workflow_if(name, key, Default::default()).await.map(drop)
    }

    /// Acts only on an instance that is the one `expected`. Gives a warning if old signals may now be taken.
    pub(crate) async fn retry_workflow_if(
        &self,
        name: &str,
        key: &str,
        expected: workflows::ExpectedInstance,
    ) -> Result<Option<String>> {
        let action = self.action("retry", instance(name, key)?);
        let retry = move |tx: &mut Tx, name: &str, key: &str| {
            let state = workflows::expect(tx, name, key, expected)?;
            workflows::retry(tx, name, key)?;
            action.record(tx, None)?;
            let kept = instances::kept_signals(tx, name, key)?.join(", ");
            if kept.is_empty() || state == InstanceState::Cancelled {
                return Ok(None);
            }
            Ok(Some(format!("it holds earlier signals, which its waits will take: {}", limits::excerpt(&kept))))
        };
        self.change_instance(name, key, retry).await
    }

    /// Starts an instance under `new_key`, with the input of the one under `key` and with its steps before `from`, and
    /// gives its id. The first is untouched, and it alone compensates those steps.
    ///
    /// ```
    /// # use workrole::*;
    /// # async fn f(client: Client) -> Result<()> {
    /// client.fork_workflow("refund", "order-17", "settle", "order-17-again").await?;
    /// # Ok(()) }
    /// ```
    pub async fn fork_workflow(&self, name: &str, key: &str, from: &str, new_key: &str) -> Result<i64> {
        limits::key(new_key).and(limits::key(from)).map_err(Error::invalid)?;
        let action = self.action("fork", format!("{} from {from:?} as {new_key:?}", instance(name, key)?));
        let from = from.to_owned();
        let new_key = new_key.to_owned();
        let fork = move |tx: &mut Tx, name: &str, key: &str| {
            let started = workflows::fork(tx, name, key, &from, &new_key)?;
            action.record(tx, None)?;
            Ok(started.id)
        };
        self.change_instance(name, key, fork).await
    }

    /// Erases an instance that has ended, with its history, its signals and its jobs, and gives the number of those.
    /// Its key is free again. Its children are instances of their own, and stay.
    pub async fn delete_workflow(&self, name: &str, key: &str) -> Result<u64> {
        self.delete_workflow_if(name, key, Default::default()).await
    }

    pub(crate) async fn delete_workflow_if(
        &self,
        name: &str,
        key: &str,
        expected: workflows::ExpectedInstance,
    ) -> Result<u64> {
        let action = self.action("delete", instance(name, key)?);
        let jobs = self.read_instance(name, key, instances::jobs).await?;
        let delete = move |tx: &mut Tx, name: &str, key: &str| {
            workflows::expect(tx, name, key, expected)?;
            let count = workflows::delete(tx, name, key, &jobs)?;
            action.record(tx, Some(count as i64))?;
            Ok(count as u64)
        };
        self.change_instance(name, key, delete).await
    }

    pub(super) async fn read_instance<T: Send + 'static>(
        &self,
        name: &str,
        key: &str,
        op: fn(&mut Reader, &str, &str) -> Result<T>,
    ) -> Result<T> {
        instance(name, key)?;
        let name = name.to_owned();
        let key = key.to_owned();
        self.store.read(move |tx| op(tx, &name, &key)).await
    }

    async fn change_instance<T: Send + 'static>(
        &self,
        name: &str,
        key: &str,
        op: impl Fn(&mut Tx, &str, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        instance(name, key)?;
        let name = name.to_owned();
        let key = key.to_owned();
        self.store.write(move |tx| op(tx, &name, &key)).await
    }
}

use serde::Serialize;
use workrole_plugin::__private::limits;

use super::{Client, checked, listable};
use crate::{
    Error, Instance, InstanceFilter, Kind, NewJob, Result,
    store::{Tx, status, workflows},
};

impl Client {
    /// Starts the instance of workflow `name` with this business key, and gives its id. If there is one already,
    /// even a finished one, it gives that one's id and changes nothing.
    pub async fn start_workflow(&self, name: &str, key: &str, input: &(impl Serialize + ?Sized)) -> Result<i64> {
        let job = checked(NewJob::new(name, input))?;
        self.with_instance(true, name, key, move |tx, name, key| match status::work(tx, name)? {
            Some(work) if work.kind != Kind::Workflow => {
                Err(Error::invalid(format!("{name:?} is not a workflow, but of the kind {}", work.kind)))
            }
            _ => workflows::start(tx, key, &job),
        })
        .await
    }

    /// Sends a signal to an instance. It is kept until a wait for that name takes it.
    pub async fn signal(&self, name: &str, key: &str, signal: &str, data: &(impl Serialize + ?Sized)) -> Result<()> {
        let mail = checked(NewJob::new(signal, data))?;
        self.with_instance(true, name, key, move |tx, name, key| {
            workflows::signal(tx, name, key, &mail.queue, mail.payload.get())
        })
        .await
    }

    /// One instance, with its history.
    pub async fn workflow(&self, name: &str, key: &str) -> Result<Instance> {
        self.with_instance(false, name, key, workflows::show).await
    }

    /// Up to `limit` matching instances, the newest first.
    pub async fn workflows(&self, filter: &InstanceFilter, limit: usize) -> Result<Vec<Instance>> {
        filter.name.as_deref().map_or(Ok(()), limits::name).map_err(Error::invalid)?;
        let (filter, limit) = (filter.clone(), listable(limit)?);
        self.store.read(move |tx| workflows::list(tx, &filter, limit)).await
    }

    /// Cancels an instance. Its compensations run first.
    pub async fn cancel_workflow(&self, name: &str, key: &str) -> Result<()> {
        self.with_instance(true, name, key, workflows::cancel).await
    }

    /// Runs a failed or timed-out instance again from the step that ended it, or has a parked one try again.
    /// Steps that were compensated run again too.
    pub async fn retry_workflow(&self, name: &str, key: &str) -> Result<()> {
        self.with_instance(true, name, key, workflows::retry).await
    }

    async fn with_instance<T: Send + 'static>(
        &self,
        writes: bool,
        name: &str,
        key: &str,
        op: impl Fn(&mut Tx, &str, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        limits::name(name).and(limits::key(key)).map_err(Error::invalid)?;
        let (name, key) = (name.to_owned(), key.to_owned());
        let op = move |tx: &mut Tx| op(tx, &name, &key);
        if writes { self.store.write(op).await } else { self.store.read(op).await }
    }
}

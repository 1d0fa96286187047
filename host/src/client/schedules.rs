use workrole_plugin::__private::limits;

use super::{Client, checked, listable};
use crate::{Error, NewSchedule, Result, ScheduleStatus, schedule::Schedule, store::schedules};

/// Hundreds may tick in one commit.
const PAYLOAD_BYTES: usize = 64 << 10;

impl Client {
    /// Creates or changes a schedule. Its next tick stays as long as its times do.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// client.set_schedule(NewSchedule::workflow("close-books", "0 0 L * *", "closing", &())).await?;
    /// assert!(!client.schedules(None, 100).await?.is_empty());
    /// client.remove_schedule("close-books").await?;
    /// # Ok(()) }
    /// ```
    pub async fn set_schedule(&self, new: NewSchedule) -> Result<ScheduleStatus> {
        limits::label("schedule's name", &new.name).map_err(Error::invalid)?;
        let parsed = Schedule::accept(&new.when, new.timezone.as_deref()).map_err(Error::invalid)?;
        let job = checked(new.job.clone())?;
        let bytes = job.payload.get().len();
        if bytes > PAYLOAD_BYTES {
            return Err(Error::invalid(format!(
                "the payload is {bytes} bytes, over a schedule's limit of 64 KiB; pass a reference"
            )));
        } else if new.is_workflow && job.options().group.is_some() {
            return Err(Error::invalid("an instance of a workflow has no group; leave that out"));
        }
        let deed = self.deed("set", format!("the schedule {:?} to {:?} for {:?}", new.name, new.when, job.queue));
        self.store
            .write(move |tx| schedules::set(tx, &new, &parsed, &job).and_then(|it| deed.record(tx, None).map(|_| it)))
            .await
    }

    /// Removes a schedule that was made at run time. Its jobs stay.
    pub async fn remove_schedule(&self, name: &str) -> Result<()> {
        limits::label("schedule's name", name).map_err(Error::invalid)?;
        let (deed, name) = (self.deed("remove", format!("the schedule {name:?}")), name.to_owned());
        self.store.write(move |tx| schedules::remove(tx, &name).and_then(|()| deed.record_if(tx, true, None))).await
    }

    /// Up to `limit` schedules by name, those of works too. `after` is the last name of the page before.
    pub async fn schedules(&self, after: Option<&str>, limit: usize) -> Result<Vec<ScheduleStatus>> {
        after.map_or(Ok(()), |name| limits::label("schedule's name", name)).map_err(Error::invalid)?;
        let (after, limit) = (after.unwrap_or_default().to_owned(), listable(limit)?);
        self.store.read(move |tx| schedules::list(tx, &after, limit)).await.map(|all| self.shown(all))
    }
}

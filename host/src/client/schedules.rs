use workrole_plugin::__private::limits;

use super::{Client, checked, listable, loose};
use crate::{
    Error, NewSchedule, Result, ScheduleStatus,
    schedule::Schedule,
    store::{Tx, admin::audit::AuditedAction, schedules, views::search},
};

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
        let action = self.action("set", String::new());
        let set = move |tx: &mut Tx| {
            let (before, after) = schedules::set(tx, &new, &parsed, &job)?;
            if let Some(what) = describe_change(before.as_ref(), &after) {
                AuditedAction { what, ..action.clone() }.record(tx, None)?;
            }
            Ok(after)
        };
        self.store.write(set).await
    }

    /// Removes a schedule that was made at run time. Its jobs stay.
    pub async fn remove_schedule(&self, name: &str) -> Result<()> {
        self.remove_schedule_if(name, None).await
    }

    /// With a version, it leaves a schedule alone that has another.
    pub(crate) async fn remove_schedule_if(&self, name: &str, version: Option<String>) -> Result<()> {
        limits::label("schedule's name", name).map_err(Error::invalid)?;
        let action = self.action("remove", format!("the schedule {name:?}"));
        let name = name.to_owned();
        let remove = move |tx: &mut Tx| {
            schedules::remove(tx, &name, version.as_deref())?;
            action.record(tx, None)?;
            Ok(())
        };
        self.store.write(remove).await
    }

    /// Up to `limit` schedules by name, those of works too. `after` is the last name of the page before.
    pub async fn schedules(&self, after: Option<&str>, limit: usize) -> Result<Vec<ScheduleStatus>> {
        self.find_schedules(None, false, after, limit).await
    }

    /// Only those with the search in their name, their queue or their group, or if it `is_exact`, as their name.
    pub(crate) async fn find_schedules(
        &self,
        search: Option<&str>,
        is_exact: bool,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<ScheduleStatus>> {
        let pattern = loose(search)?.as_deref().map(if is_exact { search::whole } else { search::forgiving });
        if let Some(name) = after {
            limits::label("schedule's name", name).map_err(Error::invalid)?;
        }
        let after = after.unwrap_or_default().to_owned();
        let limit = listable(limit)?;
        self.store
            .read(move |tx| schedules::list(tx, pattern.as_deref(), is_exact, &after, limit))
            .await
            .map(|all| self.shown(all))
    }
}

/// For the audit trail, or `None` if nothing has changed. The payload stays out, as all users' data does.
fn describe_change(before: Option<&ScheduleStatus>, after: &ScheduleStatus) -> Option<String> {
    let ScheduleStatus { name, when, timezone, queue, workflow, group, .. } = after;
    let Some(before) = before else {
        let zone = timezone.as_ref().map_or(String::new(), |zone| format!(" in {zone}"));
        let group = group.as_ref().map_or(String::new(), |group| format!(", in the group {group:?}"));
        let target = queue.as_ref().or(workflow.as_ref())?;
        return Some(format!("the schedule {name:?} to {when:?}{zone} for {target:?}{group}"));
    };
    let shown = |value: Option<&String>| value.map_or("none".into(), |value| format!("{value:?}"));
    let mut changes = Vec::new();
    for (part, old, new) in [
        ("times", Some(&before.when), Some(when)),
        ("time zone", before.timezone.as_ref(), timezone.as_ref()),
        ("queue", before.queue.as_ref(), queue.as_ref()),
        ("workflow", before.workflow.as_ref(), workflow.as_ref()),
        ("group", before.group.as_ref(), group.as_ref()),
    ] {
        if old != new {
            changes.push(format!("its {part} from {} to {}", shown(old), shown(new)));
        }
    }
    if before.payload.as_str() != after.payload.as_str() {
        changes.push("its payload".into());
    }
    (!changes.is_empty()).then(|| format!("the schedule {name:?}: {}", changes.join(", and ")))
}

use workrole_plugin::__private::limits;

use super::{Client, listable, loose};
use crate::{
    Error, Groups, Limit, NewLimit, Result,
    model::Rate,
    store::{
        Tx, admin,
        queue::holds,
        rules::{self, obstacles::Obstacle},
        views,
    },
};

pub(crate) struct LimitChange {
    pub before: Limit,
    pub after: Limit,
}

impl Client {
    /// Sets or clears a limit over all hosts, for a work or for one group of its jobs, and gives what then holds. It is
    /// kept in the store, like a pause, and beats the configuration.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// client.limit(NewLimit::new("sync").group("acme").concurrency(2)).await?;
    /// println!("{:?} {:?}", client.limits(Some("sync"), 100).await?, client.groups("sync", 10).await?);
    /// # Ok(()) }
    /// ```
    pub async fn limit(&self, new: NewLimit) -> Result<Limit> {
        Ok(self.set_limit(new).await?.after)
    }

    /// Stops every host from starting this group's jobs of a work. Says whether it was not paused already.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// client.pause_group("sync", "acme").await?;
    /// client.resume_group("sync", "acme").await?;
    /// # Ok(()) }
    /// ```
    pub async fn pause_group(&self, work: &str, group: &str) -> Result<bool> {
        Ok(!self.change_limit(work, Some(group), |limit| limit.paused = true).await?.before.paused)
    }

    /// Lifts the pause and the hold of a group, and says whether it had either.
    pub async fn resume_group(&self, work: &str, group: &str) -> Result<bool> {
        let was_paused = self.change_limit(work, Some(group), |limit| limit.paused = false).await?.before.paused;
        let action = self.action("resume", format!("the group {group:?} of {work:?}"));
        let work = work.to_owned();
        let group = group.to_owned();
        let lift = move |tx: &mut Tx| {
            let was_held = holds::lift(tx, &work, Some(&group))?;
            action.record_if(tx, was_held && !was_paused, None)?;
            Ok(was_held)
        };
        Ok(self.store.write(lift).await? || was_paused)
    }

    /// A warning for one who has resumed a group, if its whole work is paused or held.
    pub(crate) async fn pause_over(&self, work: &str) -> Option<String> {
        let name = work.to_owned();
        Some(match self.store.look_up(move |tx| rules::obstacles::pause(tx, &name)).await.ok()?? {
            Obstacle::AllPaused => format!("all of {work:?} is still paused; `workrole resume` lifts that"),
            Obstacle::WorkHeld(_) => format!("all of {work:?} is still held; `workrole resume {work}` lifts that"),
            _ => format!("all of {work:?} is still paused; `workrole resume {work}` lifts that"),
        })
    }

    /// Up to `limit` of the limits, and pauses of groups, that the store keeps for one work or for all.
    pub async fn limits(&self, work: Option<&str>, limit: usize) -> Result<Vec<Limit>> {
        if let Some(work) = work {
            limits::name(work).map_err(Error::invalid)?;
        }
        let limit = listable(limit)?;
        let work = work.map(String::from);
        self.store.read(move |tx| rules::limits::list(tx, work.as_deref(), limit)).await
    }

    /// Up to `limit` of a queue's largest groups, and as many of those that are held. It reads all that wait.
    pub async fn groups(&self, queue: &str, limit: usize) -> Result<Groups> {
        self.find_groups(queue, None, limit).await
    }

    /// For each queue, the jobs that another host could start now, up to 10,000. Those that a pause, a hold, a limit or
    /// their group's order keeps waiting do not count. It is the number to scale by.
    pub async fn startable_jobs(&self) -> Result<std::collections::BTreeMap<String, u64>> {
        self.store.read(views::startable::count).await
    }

    pub(crate) async fn find_groups(&self, queue: &str, search: Option<&str>, limit: usize) -> Result<Groups> {
        let search = loose(search)?;
        limits::name(queue).map_err(Error::invalid)?;
        let queue = queue.to_owned();
        let limit = listable(limit)?;
        self.store.read(move |tx| views::groups::of(tx, &queue, search.as_deref(), limit)).await
    }

    pub(crate) async fn set_limit(&self, new: NewLimit) -> Result<LimitChange> {
        let NewLimit { work, group, concurrency, rate, clears } = new;
        if let Some(rate) = &rate {
            Rate::parse(rate).map_err(Error::invalid)?;
        }
        if concurrency == Some(0) {
            return Err(Error::invalid("a concurrency of 0 would start nothing; give 1 or more, or pause it"));
        }
        let change = move |limit: &mut Limit| {
            if clears || concurrency.is_some() {
                limit.concurrency = concurrency;
            }
            if clears || rate.is_some() {
                limit.rate.clone_from(&rate);
            }
        };
        self.change_limit(&work, group.as_deref(), change).await
    }

    async fn change_limit(
        &self,
        work: &str,
        group: Option<&str>,
        change: impl Fn(&mut Limit) + Send + 'static,
    ) -> Result<LimitChange> {
        limits::name(work).map_err(Error::invalid)?;
        let subject = match group {
            Some(group) => {
                limits::label("group", group).map_err(Error::invalid)?;
                format!("the group {group:?} of {work:?}")
            }
            None => format!("{work:?}"),
        };
        let action = self.action("limit", subject);
        let work = work.to_owned();
        let group = group.map(String::from);
        let change = move |tx: &mut Tx| {
            let (before, after) = admin::limits::change(tx, &work, group.as_deref(), &change)?;
            let mut action = action.clone();
            match (before.paused, after.paused) {
                (false, true) => action.did = "pause",
                (true, false) => action.did = "resume",
                _ => action.what += &format!(" to {}", after.describe().unwrap_or("what is configured".into())),
            }
            action.record_if(tx, before != after, None)?;
            Ok(LimitChange { before, after })
        };
        self.store.write(change).await
    }
}

//! Pausing and resuming works.

use workrole_plugin::__private::limits;

use super::Client;
use crate::{
    Error, Result,
    store::{Tx, admin, rules},
};

/// What a pause or a resume has done.
pub(crate) struct PauseChange {
    pub changed: bool,
    /// Set if it has done less than it seems to.
    pub warning: Option<String>,
}

impl Client {
    /// Stops every host from starting one work, or any with `None`, until it is resumed. Running work goes on.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// client.pause(Some("charge")).await?;
    /// client.resume(Some("charge")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn pause(&self, work: Option<&str>) -> Result<()> {
        self.set_paused(work, true).await.map(drop)
    }

    /// Lifts a pause, and a named work's hold. The pause of everything and those of single works are lifted apart.
    pub async fn resume(&self, work: Option<&str>) -> Result<()> {
        self.set_paused(work, false).await.map(drop)
    }

    pub(crate) async fn set_paused(&self, work: Option<&str>, paused: bool) -> Result<PauseChange> {
        if let Some(work) = work {
            limits::name(work).map_err(Error::invalid)?;
        }
        let subject = work.map_or("everything".into(), |work| format!("{work:?}"));
        let action = self.action(if paused { "pause" } else { "resume" }, subject.clone());
        let own = work.map(String::from);
        let change = move |tx: &mut Tx| {
            let changed = admin::limits::set_paused(tx, own.as_deref(), paused)?;
            action.record_if(tx, changed, None)?;
            Ok((changed, rules::limits::pauses(tx)?))
        };
        let (changed, pauses) = self.store.write(change).await?;
        let still_paused = Vec::from_iter(pauses.works);
        let warning = match (work, &still_paused[..]) {
            _ if paused => (!changed).then(|| format!("{subject} was paused already")),
            (Some(_), _) if pauses.everything => {
                Some("everything is still paused; `workrole resume` lifts that".into())
            }
            (None, [only]) => Some(format!("{only:?} is still paused; `workrole resume {only}` lifts that")),
            (None, [_, ..]) => {
                let names = limits::excerpt(&still_paused.join(", "));
                let count = still_paused.len();
                Some(format!("{count} works are still paused ({names}); `workrole resume WORK` lifts each"))
            }
            (None, []) => (!changed).then(|| "nothing was paused".into()),
            _ => (!changed).then(|| format!("{subject} was not paused or held")),
        };
        Ok(PauseChange { changed, warning })
    }
}

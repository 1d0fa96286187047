//! Whether a run may still write.

use crate::{
    Error, Result,
    store::{
        db::{FromRow, params, sql},
        queue::{
            Tx, claims,
            locks::{self, Run},
        },
        types::{Fence, OwnerId},
    },
};

/// The rows that decide it are locked, so that no rescue comes between the check and the commit.
pub(in crate::store) struct Fences {
    live_hosts: Vec<OwnerId>,
}

impl Fences {
    pub fn lock(tx: &mut Tx, fences: impl IntoIterator<Item = Fence>) -> Result<Self> {
        let mut tokens = Vec::new();
        let mut hosts = Vec::new();
        for fence in fences {
            match fence {
                Fence::Job { token, .. } => tokens.push(token),
                Fence::Host(owner) if !hosts.contains(&owner) => hosts.push(owner),
                Fence::Host(_) => {}
            }
        }
        // This lock keeps a rescuer out, and lets the host's heartbeat in.
        let sql = sql!("SELECT id FROM hosts WHERE id = $1 AND live = 1"; "FOR KEY SHARE");
        let live_hosts = tx.query_each(sql, hosts.into_iter().map(|owner| params![owner]), OwnerId::from_row)?;
        locks::lock_claims(tx, tokens)?;
        Ok(Self { live_hosts })
    }

    /// Gives the job's run, for a fence that has one.
    pub fn check(&self, tx: &Tx, fence: Fence) -> Result<Option<Run>> {
        match fence {
            Fence::Job { id, token } => locks::run_of(tx, id, token).map(Some).ok_or_else(|| claims::void_claim(id)),
            Fence::Host(owner) if self.live_hosts.contains(&owner) => Ok(None),
            Fence::Host(_) => Err(Error::not_found("this host was taken for dead, so its runs can write nothing")),
        }
    }
}

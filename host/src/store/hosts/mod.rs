//! Hosts as the store knows them: what they declare, their fetches, their leaving, and the rescue of what a dead one
//! held.

pub(super) mod fetch;
mod overview;
pub(crate) mod reloads;
pub(super) mod rescue;
pub(super) mod retention;

use std::collections::BTreeMap;

use crate::{
    Kind, Result, WorkInfo,
    model::HostReport,
    store::{
        db::{params, secret, sql, to_json},
        queue::{Tx, claims, declarations, permits},
        types::OwnerId,
        workflows,
    },
};

/// Hands back all that the host holds. One that failed stays listed, with its report.
pub(super) fn leave(tx: &mut Tx, id: OwnerId, failure: Option<&HostReport>) -> Result<()> {
    claims::hand_back_all_but(tx, &[id], &[])?;
    permits::release_all_of(tx, &[id])?;
    match failure {
        Some(report) => {
            let sql = sql!("UPDATE hosts SET live = 0, state = 'failed', beat_at = $2, report = $3 WHERE id = $1");
            tx.execute(sql, &params![id, tx.now, secret(&to_json(report))])?;
        }
        None => tx.execute(sql!("DELETE FROM hosts WHERE id = $1"), &params![id])?,
    }
    declarations::host_left(tx, id)
}

/// Records some of a host's works, and lets parked instances try the new code. Says where other hosts have other limits.
pub(super) fn declare(tx: &mut Tx, host: OwnerId, works: &[WorkInfo]) -> Result<Vec<String>> {
    let works = BTreeMap::from_iter(works.iter().map(|work| (work.name.as_str(), work)));
    tx.execute_each(sql!("DELETE FROM unused WHERE name = $1"), works.keys().map(|name| params![*name]))?;
    declarations::add(tx, host, works.values().copied())?;
    retention::declare(tx, host, works.values().copied())?;
    let flows = works.values().filter(|work| work.kind == Kind::Workflow);
    workflows::wake_parked(tx, flows.map(|work| &*work.name))?;

    let mut others = reloads::live(tx)?;
    others.remove(&host);
    let mut own = HostReport::default();
    for work in works.values() {
        own.add(work);
    }
    Ok(others.values().flat_map(|(name, other)| own.disagreements(name, other)).collect())
}

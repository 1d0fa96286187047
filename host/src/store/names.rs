//! Forgetting the works and queues that are gone.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    driver::COUNTS,
    row::{Decoded, params, values},
    status,
    tx::{DEATHS_OF, Tx},
};
use crate::{Result, model::HostReport};

const INTERVAL: i64 = 3_600_000;
/// How long a name is kept that has neither a host nor a job.
const KEEP: i64 = 7 * 86_400_000;

/// One host does it, about once an hour. A name goes only if it was unused at every look for a week.
pub(super) fn tidy(tx: &mut Tx) -> Result<()> {
    let sql =
        "SELECT value FROM properties WHERE name = 'tidied_at' AND value NOT BETWEEN $1 AND $2 FOR UPDATE SKIP LOCKED";
    if !tx.exists(sql, params![tx.now - INTERVAL, tx.now + INTERVAL])? {
        return Ok(());
    }
    tx.execute("UPDATE properties SET value = $1 WHERE name = 'tidied_at'", params![tx.now])?;
    // Locked first: a host that declares a work takes it off this list, and waits for that.
    let listed: BTreeMap<String, i64> = tx.all("SELECT name, since FROM unused FOR UPDATE", &[])?.into_iter().collect();
    let (unused, now) = (unused(tx)?, tx.now);
    let gone = listed.iter().filter(|(name, since)| unused.contains(*name) && **since < now - KEEP);
    let gone: BTreeSet<_> = gone.map(|(name, _)| name).collect();
    let unlisted = listed.keys().filter(|name| !unused.contains(*name) || gone.contains(name));
    tx.execute_each("DELETE FROM unused FOR EACH WHERE name == $1", unlisted.map(|name| values![name]))?;
    let new = unused.iter().filter(|name| !listed.contains_key(*name));
    tx.execute_each("INSERT INTO unused (name, since) SELECT $1, $2 FOR EACH", new.map(|name| values![name, now]))?;

    // The sum is taken in the same statement, since a job may have come meanwhile.
    let jobs = COUNTS[..6].join(" + ");
    for sql in [
        "DELETE FROM works FOR EACH WHERE name == $1",
        "DELETE FROM retentions FOR EACH WHERE work == $1",
        "DELETE FROM schedules FOR EACH WHERE work == $1",
        &format!(
            "DELETE FROM counts FOR EACH WHERE queue == $1 AND (SELECT sum({jobs}) FROM counts WHERE queue = $1) = 0"
        ),
    ] {
        tx.execute_each(sql, gone.iter().map(|name| values![*name]))?;
    }
    let deaths: Vec<_> = gone.iter().map(|name| format!("{DEATHS_OF}{name}")).collect();
    tx.execute_each("DELETE FROM counts FOR EACH WHERE queue == $1", deaths.iter().map(|row| values![row]))
}

fn unused(tx: &mut Tx) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::from_iter(tx.all::<String>("SELECT name FROM works", &[])?);
    for queue in status::counts(tx)? {
        match queue.scheduled + queue.ready + queue.running + queue.done + queue.dead + queue.cancelled {
            0 => names.insert(queue.name),
            _ => names.remove(&queue.name),
        };
    }
    let reports =
        tx.all::<Decoded<HostReport>>("SELECT report FROM hosts WHERE live = 1 AND report IS NOT NULL", &[])?;
    reports.iter().flat_map(|report| &report.0.works).for_each(|name| _ = names.remove(name));
    Ok(names)
}

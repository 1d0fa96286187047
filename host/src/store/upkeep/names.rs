//! Forgetting the works and queues that are gone.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Result,
    model::HostReport,
    store::{
        db::{Counts, params, sql},
        queue::Tx,
    },
};

const INTERVAL: i64 = 3_600_000;
/// How long a name is kept that has neither a host nor a job.
const KEEP: i64 = 7 * 86_400_000;

/// One host does it, about once an hour. A name goes only if it was unused at every look for a week.
pub(super) fn forget_unused(tx: &mut Tx) -> Result<()> {
    // It could not tell which works the other hosts have.
    if !tx.sealer().missing_keys().is_empty() {
        return Ok(());
    }
    let now = tx.now;
    let is_recent = sql!("SELECT 1 FROM properties WHERE name = 'tidied_at' AND value BETWEEN $1 AND $2");
    // No queue can have this name.
    if tx.exists(is_recent, &params![now - INTERVAL, now + INTERVAL])? || !tx.try_lock(" names")? {
        return Ok(());
    }
    let sql = sql!(
        "INSERT INTO properties (name, value) VALUES ('tidied_at', $1) ON CONFLICT (name) DO UPDATE SET value = $1"
    );
    tx.execute(sql, &params![now])?;
    // Locked first: a host that declares a work takes it off this list, and waits for that.
    let sql = sql!("SELECT name, since FROM unused"; "FOR UPDATE");
    let listed: Vec<(String, i64)> = tx.query(sql, &[], |row| Ok((row.get("name")?, row.get("since")?)))?;
    let listed = BTreeMap::from_iter(listed);
    let unused = unused(tx)?;
    let gone = listed.iter().filter(|(name, since)| unused.contains(*name) && **since < now - KEEP);
    let gone = BTreeSet::from_iter(gone.map(|(name, _)| name));
    let unlisted = listed.keys().filter(|name| !unused.contains(*name) || gone.contains(name));
    tx.execute_each(sql!("DELETE FROM unused WHERE name = $1"), unlisted.map(|name| params![name]))?;
    let new = unused.iter().filter(|name| !listed.contains_key(*name));
    tx.execute_each(sql!("INSERT INTO unused (name, since) VALUES ($1, $2)"), new.map(|name| params![name, now]))?;

    for sql in [
        sql!("DELETE FROM works WHERE name = $1"),
        sql!("DELETE FROM retentions WHERE work = $1"),
        sql!("DELETE FROM schedules WHERE work = $1"),
        // The sum is taken in the same statement, since a job may have come meanwhile.
        sql!(
            "DELETE FROM counts
             WHERE queue = $1 AND (SELECT sum(scheduled + ready + running + done + dead + cancelled) FROM counts WHERE queue = $1) = 0"
        ),
    ] {
        tx.execute_each(sql, gone.iter().map(|name| params![*name]))?;
    }
    Ok(())
}

fn unused(tx: &mut Tx) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::from_iter(tx.all::<String>(sql!("SELECT name FROM works"), &[])?);
    for (queue, counts) in Counts::list(tx)? {
        if counts.jobs() == 0 {
            names.insert(queue);
        } else {
            names.remove(&queue);
        }
    }
    let sql = sql!("SELECT report FROM hosts WHERE live = 1");
    for report in tx.query(sql, &[], |row| row.json::<HostReport>("report"))?.into_iter().flatten() {
        for name in &report.works {
            names.remove(name);
        }
    }
    Ok(names)
}

//! Asking hosts to read their configuration again. Each answers in its report.

use std::collections::BTreeMap;

use crate::{
    Result,
    model::HostReport,
    store::{
        db::{Reader, host_report, params, sql},
        queue::Tx,
        types::OwnerId,
    },
};

/// The hosts whose leases last, each with its name.
pub(crate) fn live(tx: &mut Reader) -> Result<BTreeMap<OwnerId, (String, HostReport)>> {
    let sql =
        sql!("SELECT id, name, report FROM hosts WHERE live = 1 AND beat_at + lease >= $1 AND report IS NOT NULL");
    let hosts = tx.query(sql, &params![tx.now], |row| Ok((row.get("id")?, (row.get("name")?, host_report(row)?))))?;
    Ok(BTreeMap::from_iter(hosts))
}

/// Gives the number of each host's request.
pub(crate) fn ask(tx: &mut Tx, hosts: &[OwnerId]) -> Result<BTreeMap<OwnerId, i64>> {
    let sql = sql!(
        "INSERT INTO reloads (host, at, request) VALUES ($1, $2, 1)
         ON CONFLICT (host) DO UPDATE SET request = reloads.request + 1
         RETURNING host, request"
    );
    tx.wake.jobs = true;
    let now = tx.now;
    let asked = tx.query_each(sql, hosts.iter().map(|host| params![*host, now]), |row| {
        Ok((row.get("host")?, row.get("request")?))
    })?;
    Ok(BTreeMap::from_iter(asked))
}

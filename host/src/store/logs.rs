//! What jobs have logged.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use super::{
    listing::missing,
    row::{params, values},
    tx::Tx,
    types::Write,
};
use crate::{JobLog, Result};

/// Of a job that is claimed again and again, as a workflow's is, only this many logs are kept.
const RUNS: i64 = 25;

/// It locks no job, so that one which logs still ends by the fast way. The log of a void claim is dropped.
pub(super) fn write(tx: &mut Tx, writes: &[Write]) -> Result<()> {
    let logs = BTreeMap::from_iter(writes.iter().filter_map(|write| match write {
        Write::Log(claim, log) => Some(((claim.id, claim.token), log)),
        _ => None,
    }));
    if logs.is_empty() {
        return Ok(());
    }
    let (ids, now) = (Vec::from_iter(logs.keys().map(|(id, _)| *id)), tx.now);
    let held: Vec<(JobId, i64)> = tx.all("SELECT id, token FROM running WHERE id = ANY($1)", params![&ids])?;
    let logs = || held.iter().filter_map(|claim| logs.get_key_value(claim));
    let sql = "INSERT INTO logs (job, token, attempt, at, cut, text) SELECT $1, $2, $3, $4, $5, $6 FOR EACH
               ON CONFLICT (job, token) DO UPDATE SET at = excluded.at, cut = excluded.cut, text = excluded.text";
    tx.execute_each(sql, logs().map(|((id, token), log)| values![*id, *token, log.attempt, now, log.cut, &log.text]))?;
    let sql = "DELETE FROM logs FOR EACH WHERE job == $1
               AND token <= (SELECT token FROM logs newer WHERE newer.job = $1 ORDER BY token DESC LIMIT 1 OFFSET $2)";
    tx.execute_each(sql, logs().map(|((id, _), _)| values![*id, RUNS]))
}

pub(crate) fn of(tx: &mut Tx, id: JobId) -> Result<Vec<JobLog>> {
    if !tx.exists("SELECT id FROM jobs WHERE id = $1", params![id])? {
        return Err(missing(id));
    }
    let logs = tx.all("SELECT attempt, at, cut, text FROM logs WHERE job = $1 ORDER BY token", params![id])?;
    Ok(logs.into_iter().map(|(attempt, at, cut, text)| JobLog { attempt, at, cut, text }).collect())
}

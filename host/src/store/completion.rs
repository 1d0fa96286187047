//! What follows from the end of a job: its compensation, its reply, and the next move of its workflow, its key, its batch
//! and its group.

use std::collections::BTreeMap;

use serde_json::json;
use workrole_plugin::{__private::protocol, JobId};

use super::{
    alerts, batches, declarations,
    driver::PAYLOAD,
    enqueue::enqueue,
    row::{Decoded, params},
    successors,
    transitions::{self, Change, Ended, Ending, Locked},
    turns,
    tx::Tx,
    workflows,
};
use crate::{Batch, Json, Result};

/// How long a reply outlives its caller's timeout.
const SLACK: i64 = 60_000;

/// Makes the changes, and all that follows from them.
pub(super) fn change<'a>(tx: &mut Tx, changes: impl IntoIterator<Item = (Locked, Change<'a>)>) -> Result<()> {
    let applied = transitions::apply(tx, &Vec::from_iter(changes))?;
    follow_up(tx, &applied.ended)
}

pub(super) fn follow_up(tx: &mut Tx, ended: &[Ended]) -> Result<()> {
    compensate(tx, ended)?;
    reply(tx, ended)?;
    workflows::jobs_ended(tx, ended)
}

/// Ends every operation. It comes last, so that a batch has all the jobs that its members add as they end.
pub(super) fn settle(tx: &mut Tx) -> Result<()> {
    if std::mem::take(&mut tx.unsettled.keys) {
        successors::promote(tx)?;
    }
    let mut last_jobs = Vec::new();
    for batches::Ended { batch, last_job, step } in batches::settle(tx)? {
        let Batch { name, done, dead, cancelled, .. } = batch;
        let (name, data) = (json!(name), last_job.as_ref().map_or("null", |job| job.payload.get()));
        let counts = format!(r#"{{"batch":{name},"done":{done},"dead":{dead},"cancelled":{cancelled},"data":{data}}}"#);
        step.iter().try_for_each(|(instance, step)| workflows::answer(tx, *instance, step, &counts, None))?;
        last_jobs.extend(last_job.map(|job| protocol::Job { payload: Json::stored(counts).0, ..job }));
    }
    last_jobs.extend(alerts::settle(tx)?);
    enqueue(tx, &last_jobs)?;
    turns::settle(tx)
}

/// Gives the batch as this leaves it.
pub(crate) fn close_batch(tx: &mut Tx, close: &protocol::Close) -> Result<Batch> {
    batches::Gate::lock(tx, [], [close])?.check_close(close)?;
    batches::close_all(tx, [close].into_iter())?;
    settle(tx)?;
    batches::show(tx, &close.batch)
}

fn compensate(tx: &mut Tx, ended: &[Ended]) -> Result<()> {
    let has_expired = |job: &&Ended| matches!(job.ending, Ending::Cancelled { has_expired: true });
    let expired = compensations_of(tx, &Vec::from_iter(ended.iter().filter(has_expired).map(|job| job.id)))?;
    let dead = ended.iter().filter_map(|job| match job.ending {
        Ending::Dead(failure) => Some((job.id, (failure.compensate.as_ref()?, &*failure.error))),
        _ => None,
    });
    let dead: BTreeMap<_, _> = dead.chain(expired.iter().map(|(id, to)| (*id, (to, transitions::EXPIRED)))).collect();
    if dead.is_empty() {
        return Ok(());
    }
    let sql = &format!("SELECT id, queue, {PAYLOAD}, meta FROM finished WHERE id = ANY($1) ORDER BY id");
    let compensation = |(id, queue, payload, meta): (JobId, String, Json, Option<Decoded<protocol::JobMeta>>)| {
        let (to, error) = dead[&id];
        if wrapped_queues(payload.as_str()).filter(|earlier| earlier == to).count() > 1 {
            tracing::error!(
                job = id,
                "`compensate` leads from {queue:?} back to {to:?} again and again, so it ends here; remove it from one work"
            );
            return None;
        }
        // Written out, because a `Value` would round the payload's long numbers.
        let text = format!(r#"{{"id":{id},"queue":{},"payload":{payload},"error":{}}}"#, json!(queue), json!(error));
        let mut job = protocol::Job::new(to, Json::stored(text).0);
        job.inherit(&meta.unwrap_or_default().0);
        Some(job)
    };
    let jobs = tx.all(sql, params![&Vec::from_iter(dead.keys().copied())])?;
    enqueue(tx, &Vec::from_iter(jobs.into_iter().filter_map(compensation))).map(drop)
}

/// For each of these finished jobs whose work declares one, the queue that compensates it.
fn compensations_of(tx: &mut Tx, ids: &[JobId]) -> Result<Vec<(JobId, String)>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let jobs: Vec<(JobId, String)> = tx.all("SELECT id, queue FROM finished WHERE id = ANY($1)", params![ids])?;
    let works = declarations::in_force(tx, jobs.iter().map(|(_, queue)| &**queue))?;
    Ok(jobs.iter().filter_map(|(id, queue)| Some((*id, works.get(queue)?.compensate.clone()?))).collect())
}

/// Those of the dead jobs that a compensation's payload wraps. A host can refuse only a circle whose works it has all.
fn wrapped_queues(mut payload: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let after_id = payload.strip_prefix(r#"{"id":"#)?.trim_start_matches(|c: char| c.is_ascii_digit());
        let (queue, rest) = after_id.strip_prefix(r#","queue":""#)?.split_once('"')?;
        payload = rest.strip_prefix(r#","payload":"#)?;
        Some(queue)
    })
}

fn reply(tx: &mut Tx, ended: &[Ended]) -> Result<()> {
    let ids: Vec<_> = ended.iter().filter(|job| job.is_call).map(|job| job.id).collect();
    if ids.is_empty() {
        return Ok(());
    }
    tx.wake.replies = true;
    let sql = "INSERT INTO replies (job, caller, expires_at, result, error)
               SELECT id, caller, CASE WHEN expires_at > $2 THEN expires_at ELSE $2 END + $3, result,
                      CASE state WHEN DEAD THEN error WHEN CANCELLED THEN coalesce(error, 'the request was cancelled') END
               FROM finished WHERE id = ANY($1) AND caller IS NOT NULL";
    tx.execute(sql, params![&ids, tx.now, SLACK]).map(drop)
}

//! What follows from the end of a job: its reply, its compensation, and the message to its workflow.

use std::collections::BTreeMap;

use serde_json::json;
use workrole_plugin::{__private::protocol, JobId};

use super::{
    ForWorkflow, JobEnd, Tx,
    enqueue::enqueue_linked,
    transitions::{Change, Move},
};
use crate::{
    Json, Result,
    store::{
        db::{Links, params, secret, sql, to_json},
        rules::works,
    },
};

/// How long a reply outlives its caller's timeout.
const REPLY_MARGIN: i64 = 60_000;
/// Compensations are made in pages of about this many bytes of payloads.
const PAGE_BYTES: usize = 8 << 20;

pub(super) fn make(tx: &mut Tx, moves: &[Move]) -> Result<()> {
    let ended = || moves.iter().filter(|one| one.to.is_finished());
    reply(tx, ended())?;
    compensate(tx, &Vec::from_iter(ended().filter(|one| !matches!(one.change, Change::Done(_)))))?;
    for one in ended() {
        let Some(instance) = one.job.workflow else { continue };
        let end = match one.change {
            Change::Done(result) => JobEnd::Done { result: result.into() },
            Change::Failed(failure) => JobEnd::Dead { error: failure.error.clone() },
            _ if one.has_expired() => JobEnd::Expired,
            _ => JobEnd::Cancelled,
        };
        tx.for_workflows.push(ForWorkflow::JobEnded { instance, job: one.job.id, end });
    }
    Ok(())
}

fn reply<'a>(tx: &mut Tx, ended: impl Iterator<Item = &'a Move<'a>>) -> Result<()> {
    let mut replies = Vec::new();
    for Move { job, change, .. } in ended.filter(|one| one.job.caller.is_some()) {
        let (result, error) = match change {
            Change::Done(result) => (Some(*result), None),
            Change::Failed(failure) => (None, Some(failure.error.as_str())),
            _ => (None, change.reason(job).or(Some("the request was cancelled"))),
        };
        replies.push(params![job.id, tx.now, REPLY_MARGIN, secret(result), secret(error)]);
    }
    tx.wake.replies |= !replies.is_empty();
    tx.db.change_jobs(|sql| sql.add_replies, replies)
}

/// A compensation that is yet to be made.
#[derive(Clone, Copy)]
struct Compensation<'a> {
    queue: &'a str,
    error: &'a str,
}

/// A job that has expired is compensated as a dead one is.
fn compensate(tx: &mut Tx, ended: &[&Move]) -> Result<()> {
    let works = works::named(tx, ended.iter().filter(|one| one.has_expired()).map(|one| &*one.job.queue))?;
    let mut page = BTreeMap::new();
    let mut bytes = 0;
    for one in ended {
        let (queue, error) = match one.change {
            Change::Failed(failure) => (failure.compensate.as_deref(), failure.error.as_str()),
            change if one.has_expired() => {
                let queue = works.get(&*one.job.queue).and_then(|work| work.compensate.as_deref());
                (queue, change.reason(one.job).unwrap_or_default())
            }
            _ => continue,
        };
        let Some(queue) = queue else { continue };
        page.insert(one.job.id, Compensation { queue, error });
        bytes += one.job.size;
        if bytes >= PAGE_BYTES {
            enqueue_compensations(tx, &std::mem::take(&mut page))?;
            bytes = 0;
        }
    }
    enqueue_compensations(tx, &page)
}

fn enqueue_compensations(tx: &mut Tx, compensations: &BTreeMap<JobId, Compensation>) -> Result<()> {
    let sql = sql!("SELECT id, queue, compensated, meta, payload FROM jobs WHERE id = $1");
    let jobs = tx.query_each(sql, compensations.keys().map(|id| params![*id]), |row| {
let id: JobId = row.get("id")?;
let from: String = row.get("queue")?;
        let Compensation { queue: to, error } = compensations[&id];
        // A host refuses a circle of `compensate` only if it has all its works, so one across hosts must end here.
        let mut compensated: Vec<String> = row.json("compensated")?.unwrap_or_default();
        if compensated.iter().filter(|earlier| *earlier == to).count() > 1 {
            tracing::error!(
                job = id,
                "`compensate` leads from {from:?} back to {to:?} again and again, so it ends here; remove it from one work"
            );
            return Ok(None);
        }
        // Written out, because a `Value` would round the payload's long numbers.
        let payload: Json = row.get("payload")?;
        let text = format!(r#"{{"id":{id},"queue":{},"payload":{payload},"error":{}}}"#, json!(from), json!(error));
        let mut job = protocol::Job::new(to, Json::stored(text).0);
        job.inherit(&row.json("meta")?.unwrap_or_default());
        compensated.push(from);
        Ok(Some((job, to_json(&compensated))))
    })?;
    let links = |compensated| Links { compensated: Some(compensated), ..Links::default() };
    enqueue_linked(tx, jobs.iter().flatten().map(|(job, compensated)| (job, links(compensated))))?;
    Ok(())
}

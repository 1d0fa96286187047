//! `on_dead`: the queues that hear of every dead job and failed workflow.

use serde_json::json;
use workrole_plugin::{__private::protocol, JobId};

use super::{Tx, enqueue::enqueue};
use crate::{
    JobState, Json, Result,
    store::{
        db::{FromRow, Row, params, sql},
        types::OwnerId,
    },
};

/// In the meta of an alert, and so of all that comes of one. The death of such a job gives no alert.
const MARK: &str = "workrole.alert";

/// It holds for all jobs of the store, for as long as the host lives.
pub(in crate::store) fn subscribe(tx: &mut Tx, host: OwnerId, queue: Option<&str>) -> Result<()> {
    let Some(queue) = queue else { return tx.execute(sql!("DELETE FROM alerts WHERE host = $1"), &params![host]) };
    let sql =
        sql!("INSERT INTO alerts (host, at, queue) VALUES ($1, $2, $3) ON CONFLICT (host) DO UPDATE SET queue = $3");
    tx.execute(sql, &params![host, tx.now, queue])
}

/// The job that runs an instance is cancelled as that times out, and is told of as if it had died.
pub(in crate::store) fn note_timeout(tx: &mut Tx, job: JobId) {
    tx.unsettled.dead.push(job);
}

struct Death {
    id: JobId,
    queue: String,
    state: JobState,
    meta: protocol::JobMeta,
    /// Of the instance that the job has run.
    key: Option<String>,
}

impl FromRow for Death {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            queue: row.get("queue")?,
            state: row.get("state")?,
            meta: row.json("meta")?.unwrap_or_default(),
            key: row.get("instance_key")?,
        })
    }
}

/// Enqueues the alerts for what has died in this operation.
pub(super) fn settle(tx: &mut Tx) -> Result<()> {
    let mut dead = std::mem::take(&mut tx.unsettled.dead);
    if dead.is_empty() {
        return Ok(());
    }
    let sql =
        sql!("SELECT DISTINCT queue FROM alerts WHERE host IN (SELECT id FROM hosts WHERE live = 1) ORDER BY queue");
    let listeners: Vec<String> = tx.all(sql, &[])?;
    if listeners.is_empty() {
        return Ok(());
    }
    dead.sort_unstable();
    let sql = sql!(
        "SELECT id, queue, state, meta,
             (SELECT key FROM workflows WHERE id = job_states.workflow AND job = job_states.id) AS instance_key
         FROM job_states WHERE id = $1"
    );
    let mut alerts = Vec::new();
    let deaths = tx.query_each(sql, dead.iter().map(|id| params![*id]), Death::from_row)?;
    for Death { id, queue, state, mut meta, key } in deaths {
        if meta.contains_key(MARK) {
            continue;
        }
        // Not even the error goes along, since it may quote the payload.
        let (state, subject, command) = match (&key, state) {
            (None, _) => ("dead", format!("Job {id} of {queue} is dead"), "jobs show"),
            (Some(key), JobState::Dead) => ("failed", format!("{queue} {key} has failed"), "workflow show"),
            (Some(key), _) => ("timed-out", format!("{queue} {key} has timed out"), "workflow show"),
        };
        let alert = json!({
            "id": id, "queue": queue, "state": state, "workflow": key.as_ref().map(|_| &queue), "key": key,
            "body": format!("{subject}. `workrole {command}` tells why."), "subject": subject,
        });
        meta.retain(|name, _| ["traceparent", "tracestate"].contains(&name.as_str()));
        meta.insert(MARK.into(), id.to_string());
        for listener in &listeners {
            let mut job = protocol::Job::new(listener, Json::stored(alert.to_string()).0);
            job.inherit(&meta);
            alerts.push(job);
        }
    }
    enqueue(tx, &alerts).map(drop)
}

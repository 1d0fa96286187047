//! How far each stream has come, and its tail.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use workrole_plugin::JobId;

use crate::{
    Event, InstanceState, JobState, Result,
    store::db::{FromRow, Reader, Row, params, sql},
};

/// Of a longer series of errors with no value between them, a tail has only the latest.
const TAIL_ERRORS: usize = 25;

/// Where a stream ends, and what its job has done since.
pub(super) struct Head {
    pub stream: i64,
    pub is_instance: bool,
    /// The last state, once it is reached.
    pub end: Option<&'static str>,
    /// For an instance, the one that now runs it.
    pub job: JobId,
    /// These four are the job's, as `attempts` has them.
    pub used: u32,
    failures: i64,
    reports: i64,
    reported: i64,
    pub last: LastRow,
}

/// The last row, or zeros.
#[derive(Clone, Copy, Default)]
pub(super) struct LastRow {
    pub number: i64,
    /// How many numbers the head's job had taken for its failures and reports by then.
    pub position: i64,
    pub emitted: i64,
    pub bytes: i64,
    pub run: Option<i64>,
    pub write: Option<i64>,
}

impl FromRow for Head {
    fn from_row(row: &mut Row) -> Result<Self> {
        let instance: Option<InstanceState> = row.get("instance_state")?;
        let outcome: Option<JobState> = row.get("job_state")?;
        let end = match instance {
            Some(state) if state.is_finished() => Some(state.as_str()),
            Some(_) => None,
            None => outcome.map(JobState::as_str),
        };
        let job = row.get("job")?;
        let is_same_job = row.get::<Option<JobId>>("last_job")? == Some(job);
        let run = row.get("run")?;
        let write = row.get("write")?;
        let used = row.get::<Option<u32>>("used")?.unwrap_or(0);
        let mut count = |column| row.get::<Option<i64>>(column).map(Option::unwrap_or_default);
        Ok(Self {
            stream: count("stream")?,
            is_instance: instance.is_some(),
            end,
            job,
            used,
            failures: count("failures")?,
            reports: count("reports")?,
            reported: count("reported")?,
            last: LastRow {
                number: count("number")?,
                position: if is_same_job { count("position")? } else { 0 },
                emitted: count("emitted")?,
                bytes: count("bytes")?,
                run,
                write,
            },
        })
    }
}

impl Head {
    /// Retention may have removed the job of an instance, and its counts with it.
    pub fn position(&self) -> i64 {
        self.last.position.max(self.failures + self.reports)
    }

    fn number_at(&self, position: i64) -> i64 {
        self.last.number + position - self.last.position
    }

    /// The number that the tail ends with.
    pub fn newest(&self) -> i64 {
        self.number_at(self.position())
    }

    /// A dead job's last error is its last state, and becomes a `retrying` if the job is retried.
    fn ends_with_error(&self) -> bool {
        self.end == Some(JobState::Dead.as_str()) && self.position() > self.last.position
    }

    pub fn number_of_end(&self) -> i64 {
        self.newest() + i64::from(!self.ends_with_error())
    }
}

/// Those of the jobs and instances that exist.
pub(super) fn read(tx: &mut Reader, streams: impl IntoIterator<Item = i64>) -> Result<BTreeMap<i64, Head>> {
    let streams = BTreeSet::from_iter(streams).into_iter().map(|stream| params![stream]);
    let heads = tx.query_bulk(|sql| sql.read_stream_heads, streams, Head::from_row)?;
    Ok(heads.into_iter().map(|head| (head.stream, head)).collect())
}

pub(super) fn retrying(attempt: Option<u32>, error: Option<&str>, step: Option<&str>) -> String {
    json!({"attempt": attempt, "error": error, "step": step}).to_string()
}

/// Each stream's events after its last row and before its last state, in order.
pub(super) fn tails<'a>(
    tx: &mut Reader,
    heads: impl IntoIterator<Item = &'a Head>,
) -> Result<BTreeMap<i64, Vec<Event>>> {
    let heads = heads.into_iter().filter(|head| head.position() > head.last.position);
    let heads = BTreeMap::from_iter(heads.map(|head| (head.stream, head)));
    // A run of an instance that fails is replayed, and repeats no value.
    let failed = heads.values().filter(|head| head.failures > 0 && !head.is_instance);
    let sql = sql!(
        "SELECT job, number + reports AS position, attempt, error FROM errors
         WHERE job = $1 AND number + reports > $2
         ORDER BY number DESC LIMIT $3"
    );
    let mut events = tx.query_each(sql, failed.map(|it| params![it.job, it.last.position, TAIL_ERRORS]), |row| {
        let head = heads[&row.get::<JobId>("job")?];
        let data = retrying(row.get("attempt")?, Some(&row.get::<String>("error")?), None);
        Ok((head, Event::new(head.number_at(row.get("position")?), Event::RETRYING, data)))
    })?;
    events.retain(|(head, event)| !head.ends_with_error() || (event.n as i64) < head.newest());

    let reporting = heads.values().filter(|head| head.reported > head.last.position);
    let sql = sql!("SELECT CAST($1 AS BIGINT) AS stream, progress FROM attempts WHERE job = $2");
    events.extend(tx.query_each(sql, reporting.map(|head| params![head.stream, head.job]), |row| {
        let head = heads[&row.get::<i64>("stream")?];
        Ok((head, Event::new(head.number_at(head.reported), Event::PROGRESS, row.get("progress")?)))
    })?);

    events.sort_unstable_by_key(|(_, event)| event.n);
    let mut tails = BTreeMap::<i64, Vec<Event>>::new();
    for (head, event) in events {
        tails.entry(head.stream).or_default().push(event);
    }
    Ok(tails)
}

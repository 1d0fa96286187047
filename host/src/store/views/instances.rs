//! Instances as people see them.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::{
    __private::{limits, protocol::JobMeta},
    JobId,
};

use super::{jobs::check_size, search};
use crate::{
    HistoryEntry, Instance, InstanceFilter, InstanceLink, InstanceState, Json, KeptSignal, OpenStep, Result, Time,
    store::{
        db::{FromRow, Reader, Row, instance_error, no_such_instance, params, sql},
        history::{Journal, JournalPart, Open, Query},
        workflows,
    },
    text,
};

const MOST_CHILDREN: i64 = 100;

fn id_of(tx: &mut Reader, name: &str, key: &str) -> Result<i64> {
    let sql = sql!("SELECT id FROM workflows WHERE name = $1 AND key = $2");
    tx.first(sql, &params![name, key])?.ok_or_else(|| no_such_instance(name, key))
}

pub(crate) fn show(tx: &mut Reader, name: &str, key: &str) -> Result<Instance> {
    let sql = sql!("SELECT * FROM workflows WHERE name = $1 AND key = $2");
    let mut it: Instance = tx.first(sql, &params![name, key])?.ok_or_else(|| no_such_instance(name, key))?;
    let sql = sql!("SELECT at, event, step, kind, data, error, job FROM history WHERE workflow = $1 ORDER BY number");
    it.history = tx.all(sql, &params![it.id])?;
    let sql = sql!("SELECT name, at, data FROM inbox WHERE workflow = $1 AND is_answer = 0 ORDER BY number");
    it.signals = tx.query(sql, &params![it.id], |row| {
        Ok(KeptSignal { name: row.get("name")?, at: row.get("at")?, data: row.get("data")? })
    })?;

    it.parent_instance =
        tx.first(sql!("SELECT id, name, key, state FROM workflows WHERE id = $1"), &params![it.parent])?;
    let sql = sql!("SELECT id, name, key, state FROM workflows WHERE parent = $1 ORDER BY id + 0 DESC LIMIT $2");
    it.children = tx.all(sql, &params![it.id, MOST_CHILDREN])?;
    let jobs = BTreeSet::from_iter(it.history.iter().filter_map(|entry| entry.job).chain([it.job]));
    let kept =
        tx.query_each(sql!("SELECT id FROM jobs WHERE id = $1"), jobs.iter().map(|id| params![*id]), JobId::from_row)?;
    it.removed_jobs = jobs.difference(&BTreeSet::from_iter(kept)).copied().collect();
    Ok(it)
}

/// The newest matches first.
pub(crate) fn list(tx: &mut Reader, filter: &InstanceFilter, limit: usize) -> Result<Vec<Instance>> {
    let sql = sql!(
        "SELECT id FROM workflows
         WHERE id < $1 AND name = coalesce($2, name) AND state = coalesce($3, state)
             AND (CAST($4 AS BIGINT) IS NULL OR finished_at IS NULL AND moved_at <= $4)
             AND (CAST($5 AS TEXT) IS NULL OR textregexeq(key, $5))
         ORDER BY id DESC LIMIT $6"
    );
    let name = filter.name.as_deref().filter(|name| !name.is_empty());
    let moved_by = filter.stalled.map(|stalled| tx.now - limits::millis(stalled));
    let search = filter.search.as_deref().map(if filter.is_exact { search::whole } else { search::forgiving });
    let before = filter.before.unwrap_or(i64::MAX);
    let ids = tx.all(sql, &params![before, name, filter.state.map(InstanceState::as_str), moved_by, &search, limit])?;
    if filter.is_brief {
        return brief(tx, &ids);
    }
    let sql =
        sql!("SELECT octet_length(input) + coalesce(octet_length(result), 0) AS bytes FROM workflows WHERE id = $1");
    check_size(tx, sql, &ids, filter.most_bytes)?;
    tx.query_each(sql!("SELECT * FROM workflows WHERE id = $1"), ids.iter().map(|id| params![*id]), read_or_redact)
}

/// Without their inputs and results, and with their errors in short.
pub(crate) fn brief(tx: &mut Reader, ids: &[i64]) -> Result<Vec<Instance>> {
    let sql = sql!(
        "SELECT id, name, key, state, error, undo_errors, job, undoing, created_at, moved_at, finished_at, open, parent,
             CAST('null' AS TEXT) AS input, CAST(NULL AS TEXT) AS result
         FROM workflows WHERE id = $1"
    );
    tx.query_each(sql, ids.iter().map(|id| params![*id]), |row| {
        let it = read_or_redact(row)?;
        Ok(Instance { error: it.error.as_deref().map(text::summary), ..it })
    })
}

pub(crate) fn brief_by_key(tx: &mut Reader, name: &str, key: &str) -> Result<Instance> {
    let id = id_of(tx, name, key)?;
    brief(tx, &[id])?.pop().ok_or_else(|| no_such_instance(name, key))
}

/// All that an instance has had: its own, its calls, its batches' and its compensations. It reads every job since the
/// first.
pub(crate) fn jobs(tx: &mut Reader, name: &str, key: &str) -> Result<Vec<JobId>> {
    let id = id_of(tx, name, key)?;
    tx.all(sql!("SELECT id FROM jobs WHERE id >= $1 AND coalesce(workflow, erased_with) = $1"), &params![id])
}

/// How many instances of each workflow may still run.
pub(crate) fn count_unfinished(tx: &mut Reader) -> Result<BTreeMap<String, usize>> {
    let sql = sql!("SELECT name, count(*) AS instances FROM workflows WHERE ending IS NULL GROUP BY name");
    tx.query(sql, &[], |row| Ok((row.get("name")?, row.get("instances")?))).map(BTreeMap::from_iter)
}

/// All that replaying an instance takes.
pub(crate) struct Unfinished {
    pub job: JobId,
    pub input: Json,
    pub meta: JobMeta,
    pub journal: Journal,
}

/// A page of those, by key.
pub(crate) fn unfinished(tx: &mut Reader, name: &str, after: &str, most: usize) -> Result<Vec<Unfinished>> {
    let sql = sql!(
        "SELECT job, input, meta FROM workflows WHERE name = $1 AND key > $2 AND ending IS NULL ORDER BY key LIMIT $3"
    );
    let page: Vec<(JobId, Json, JobMeta)> = tx.query(sql, &params![name, after, most], |row| {
        Ok((row.get("job")?, row.get("input")?, row.json("meta")?.unwrap_or_default()))
    })?;
    let queries = Vec::from_iter(page.iter().map(|(job, ..)| Query { job: *job, wants: JournalPart::Instance }));
    let mut unfinished = Vec::new();
    for ((job, input, meta), journal) in page.into_iter().zip(workflows::journals(tx, &queries)?) {
        if let Some(journal) = journal {
            unfinished.push(Unfinished { job, input, meta, journal });
        }
    }
    Ok(unfinished)
}

/// The names of the signals that no wait has taken.
pub(crate) fn kept_signals(tx: &mut Reader, name: &str, key: &str) -> Result<Vec<String>> {
    let sql = sql!(
        "SELECT DISTINCT name FROM inbox
         WHERE is_answer = 0 AND workflow = (SELECT id FROM workflows WHERE name = $1 AND key = $2)
         ORDER BY name"
    );
    tx.all(sql, &params![name, key])
}

impl FromRow for InstanceLink {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { id: row.get("id")?, name: row.get("name")?, key: row.get("key")?, state: row.get("state")? })
    }
}

impl FromRow for HistoryEntry {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            at: row.get("at")?,
            event: row.get("event")?,
            step: row.get("step")?,
            kind: row.get("kind")?,
            data: row.get("data")?,
            error: row.get("error")?,
            job: row.get("job")?,
        })
    }
}

impl FromRow for Instance {
    fn from_row(row: &mut Row) -> Result<Self> {
        let mut instance = without_values(row)?;
        add_values(&mut instance, row)?;
        Ok(instance)
    }
}

/// A list goes on past an instance whose key is missing, and gives that as its error.
fn read_or_redact(row: &mut Row) -> Result<Instance> {
    let mut instance = without_values(row)?;
    match add_values(&mut instance, row) {
        Err(error) if error.is_missing_key() => {
            instance.error = Some(error.to_string());
            instance.redacted = true;
        }
        added => added?,
    }
    Ok(instance)
}

fn add_values(instance: &mut Instance, row: &mut Row) -> Result<()> {
    let error: Option<String> = row.get("error")?;
    let undo_errors: Option<String> = row.get("undo_errors")?;
    instance.error = instance_error(error.as_deref(), undo_errors.as_deref());
    instance.input = row.get("input")?;
    instance.result = row.get("result")?;
    Ok(())
}

fn without_values(row: &mut Row) -> Result<Instance> {
    let open: Vec<Open> = row.json("open")?.unwrap_or_default();
    Ok(Instance {
        id: row.get("id")?,
        name: row.get("name")?,
        key: row.get("key")?,
        state: row.get("state")?,
        job: row.get("job")?,
        undoing: row.get("undoing")?,
        created_at: row.get("created_at")?,
        moved_at: row.get("moved_at")?,
        finished_at: row.get("finished_at")?,
        at: open.into_iter().map(open_step).collect(),
        parent: row.get("parent")?,
        error: None,
        input: Json::default(),
        result: None,
        history: Vec::new(),
        signals: Vec::new(),
        parent_instance: None,
        children: Vec::new(),
        removed_jobs: Vec::new(),
        redacted: false,
    })
}

fn open_step(Open { step, kind, since, until, on_timeout, deadline }: Open) -> OpenStep {
    let signal = if kind == "signal" { Some(signal_name(&step).into()) } else { None };
    OpenStep {
        step,
        kind,
        signal,
        since: Time(since),
        until: until.map(Time),
        on_timeout,
        deadline: deadline.map(Time),
    }
}

/// `ask` for the step `race/0/ask#2`.
fn signal_name(step: &str) -> &str {
    let numbered = step.rsplit_once('/').map_or(step, |(_, last)| last);
    numbered.split_once('#').map_or(numbered, |(name, _)| name)
}

//! A new instance with the beginning of another's history.

use std::collections::BTreeSet;

use workrole_plugin::{
    __private::protocol::{Job, workflow::Start},
    Enqueued,
};

use super::{instance::LockedInstance, starting};
use crate::{
    Error, Result,
    store::{
        db::{params, sql},
        history::{Entry, event},
        queue::Tx,
    },
};

/// An entry of the instance that is forked.
struct OldEntry {
    number: i64,
    event: String,
    step: String,
    is_live: bool,
}

/// Starts `new_key` with the input of `key`, and with those of its steps that had ended when `from` began.
///
/// The copies have no compensations. What they did is the first instance's, and only that undoes it.
pub(crate) fn fork(tx: &mut Tx, name: &str, key: &str, from: &str, new_key: &str) -> Result<Enqueued> {
    let source = LockedInstance::by_key(tx, name, key)?;
    let sql =
        sql!("SELECT number, event, step, live FROM history WHERE workflow = $1 AND step IS NOT NULL ORDER BY number");
    let mut history = tx.query(sql, &params![source.id], |row| {
        Ok(OldEntry {
            number: row.get("number")?,
            event: row.get("event")?,
            step: row.get("step")?,
            is_live: row.get("live")?,
        })
    })?;
    history.retain(|entry| entry.event != event::SIGNALLED);
    let Some(cut) = first_entry_of(&history, from) else {
        let fix = "`workflow show` lists those that it has";
        return Err(Error::not_found(format!("the instance {key:?} of {name:?} has no step {from:?}; {fix}")));
    };
    // A step that was compensated is not live, and so runs again.
    let ended = history.iter().filter(|entry| entry.number < cut && entry.is_live && event::ends(&entry.event));
    let ended = BTreeSet::from_iter(ended.map(|entry| &entry.step));

    let mut job = Job { priority: source.priority, ..Job::new(name, source.input(tx)?.0) };
    job.inherit(&source.meta);
    let started = starting::start(tx, &Start { key: new_key.into(), job, detached: false })?;
    let Some(mut flow) = LockedInstance::by_id(tx, started.id)?.filter(|_| started.created) else {
        return Err(Error::conflict(format!("{name:?} has an instance with the key {new_key:?}; choose another")));
    };
    // As after a retry, the code may take another way from a step that runs again.
    let first_undone =
        history.iter().find(|entry| !entry.is_live && event::ends(&entry.event) && !ended.contains(&entry.step));
    let loose_from = first_undone.map_or(i64::MAX, |entry| entry.number);
    let is_kept = |entry: &OldEntry| entry.number < cut && entry.is_live && ended.contains(&entry.step);
    // After a retry, the first instance may hold steps of a way that it has left, and a rehearsal would miss those.
    let sql = sql!("SELECT 1 FROM history WHERE workflow = $1 AND loose = 1 LIMIT 1");
    let needs_rehearsal = history.iter().any(|entry| is_kept(entry) && entry.number > loose_from)
        && !tx.exists(sql, &params![source.id])?;
    let mut undone = BTreeSet::new();
    if needs_rehearsal {
        let entries =
            history.iter().filter(|entry| entry.number < cut && !entry.is_live && !ended.contains(&entry.step));
        undone.extend(entries.map(|entry| &entry.step));
    }
    let is_undone =
        |entry: &OldEntry| undone.contains(&entry.step) && (entry.number < cut || entry.event == event::COMPENSATED);
    let copied = Vec::from_iter(history.iter().filter(|it| is_kept(it) || is_undone(it)));

    let origin = serde_json::json!({"key": key, "from": from}).to_string();
    flow.record(tx.now, &Entry { data: Some(origin), ..Entry::new(event::FORKED, None) }, needs_rehearsal, None);
    let sql = sql!(
        "INSERT INTO history (workflow, number, live, at, event, step, kind, until, deadline, loose, data, error)
         SELECT CAST($3 AS BIGINT), CAST($4 AS BIGINT), CAST($6 AS BIGINT), at, event, step, kind, until, deadline,
             CASE WHEN number > $5 THEN 1 ELSE loose END, data, error
         FROM history WHERE workflow = $1 AND number = $2"
    );
    let numbered = copied.iter().zip(flow.entries + 1..);
    let rows = numbered.map(|(old, new)| params![source.id, old.number, flow.id, new, loose_from, is_kept(old)]);
    tx.execute_each(sql, rows)?;
    flow.entries += copied.len() as i64;
    flow.store(tx)?;
    Ok(started)
}

/// The number of the entry at which the step, or a branch of it, begins.
fn first_entry_of(history: &[OldEntry], step: &str) -> Option<i64> {
    let is_of_step =
        |entry: &&OldEntry| entry.step.strip_prefix(step).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    // A step that a retry has run again counts where replay finds it.
    let live = history.iter().filter(is_of_step).find(|entry| entry.is_live);
    let first = live.or_else(|| history.iter().find(is_of_step))?;
    Some(first.number)
}

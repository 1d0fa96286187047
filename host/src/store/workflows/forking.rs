//! A new instance with the beginning of another's history.

use std::collections::BTreeSet;

use workrole_plugin::{
    __private::protocol::{Job, workflow::Start},
    Enqueued,
};

use super::{instance::Flow, starting};
use crate::{
    Error, Result,
    store::{
        db::{params, sql},
        history::{Entry, event},
        queue::Tx,
    },
};

/// Starts `new_key` with the input of `key`, and with those of its steps that had ended when `from` began.
///
/// The copies have no compensations. What they did is the first instance's, and only that undoes it.
pub(crate) fn fork(tx: &mut Tx, name: &str, key: &str, from: &str, new_key: &str) -> Result<Enqueued> {
    let source = Flow::by_key(tx, name, key)?;
    let sql =
        sql!("SELECT number, event, step, live FROM history WHERE workflow = $1 AND step IS NOT NULL ORDER BY number");
    let mut history: Vec<(i64, String, String, bool)> = tx.query(sql, &params![source.id], |row| {
        Ok((row.get("number")?, row.get("event")?, row.get("step")?, row.get("live")?))
    })?;
    history.retain(|(_, event, ..)| event != event::SIGNALLED);
    let is_from = |step: &str| step.strip_prefix(from).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    // A step that a retry has run again counts where replay finds it.
    let mut reached = history.iter().filter(|(.., step, _)| is_from(step));
    let Some(&(cut, ..)) = reached.clone().find(|(.., is_live)| *is_live).or_else(|| reached.next()) else {
        let fix = "`workflow show` lists those that it has";
        return Err(Error::not_found(format!("the instance {key:?} of {name:?} has no step {from:?}; {fix}")));
    };
    // A step that was compensated is not live, and so runs again.
    let ended = history.iter().filter(|(number, event, _, is_live)| *number < cut && *is_live && event::ends(event));
    let ended = BTreeSet::from_iter(ended.map(|(.., step, _)| step));

    let mut job = Job { priority: source.priority, ..Job::new(name, source.input(tx)?.0) };
    job.inherit(&source.meta);
    let started = starting::start(tx, &Start { key: new_key.into(), job, detached: false })?;
    let Some(mut flow) = Flow::by_id(tx, started.id)?.filter(|_| started.created) else {
        return Err(Error::conflict(format!("{name:?} has an instance with the key {new_key:?}; choose another")));
    };
    let origin = serde_json::json!({"key": key, "from": from}).to_string();
    flow.record(tx.now, &Entry { data: Some(origin), ..Entry::new(event::FORKED, None) }, false, None);
    let copied = history.iter().filter(|(number, _, step, is_live)| *number < cut && *is_live && ended.contains(step));
    let copied = Vec::from_iter(copied.map(|(number, ..)| *number));
    // As after a retry, the code may take another way from a step that runs again.
    let first_undone =
        history.iter().find(|(_, event, step, is_live)| !is_live && event::ends(event) && !ended.contains(step));
    let loose_from = first_undone.map_or(i64::MAX, |(number, ..)| *number);
    let sql = sql!(
        "INSERT INTO history (workflow, number, live, at, event, step, kind, until, deadline, loose, data, error)
         SELECT CAST($3 AS BIGINT), CAST($4 AS BIGINT), 1, at, event, step, kind, until, deadline,
             CASE WHEN number > $5 THEN 1 ELSE loose END, data, error
         FROM history WHERE workflow = $1 AND number = $2"
    );
    let rows =
        copied.iter().zip(flow.entries + 1..).map(|(old, new)| params![source.id, *old, flow.id, new, loose_from]);
    tx.execute_each(sql, rows)?;
    flow.entries += copied.len() as i64;
    flow.store(tx).map(|()| started)
}

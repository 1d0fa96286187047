//! Instances as people see them.

use workrole_plugin::__private::{limits, protocol::workflow::Open};

use crate::{
    HistoryEntry, Instance, InstanceFilter, InstanceState, Json, OpenStep, Result, Time,
    store::{
        Tx,
        driver::{Row, params},
    },
};

const COLUMNS: &str = "id, name, key, state, input, result, error, job, created_at, moved_at, finished_at, open";

pub(crate) fn show(tx: &mut Tx, name: &str, key: &str) -> Result<Instance> {
    let row = tx.row(&format!("SELECT {COLUMNS} FROM workflows WHERE name = $1 AND key = $2"), params![name, key])?;
    let mut instance = read(row.ok_or_else(|| super::missing(name, key))?);
    let entry = |mut row: Row| HistoryEntry {
        at: Time(row.int()),
        event: row.text(),
        step: row.maybe_text(),
        data: row.maybe_text().map(Json::stored),
        error: row.maybe_text(),
        job: row.maybe_int(),
    };
    let sql = "SELECT at, event, step, data, error, job FROM history WHERE workflow = $1 ORDER BY number";
    instance.history = tx.rows(sql, params![instance.id])?.into_iter().map(entry).collect();
    Ok(instance)
}

/// The newest matches first.
pub(crate) fn list(tx: &mut Tx, filter: &InstanceFilter, limit: usize) -> Result<Vec<Instance>> {
    let sql = "SELECT id FROM workflows WHERE id < $1 AND ($2 = '' OR name = $2) AND ($3 = '' OR state = $3)
                   AND ($4 = 0 OR (finished_at IS NULL AND moved_at <= $5))
               ORDER BY id DESC LIMIT $6";
    let (name, state) = (filter.name.as_deref().unwrap_or_default(), filter.state.map_or("", InstanceState::as_str));
    let (before, moved) = (filter.before.unwrap_or(i64::MAX), tx.now - filter.stalled.map_or(0, limits::millis));
    let ids = tx.ints(sql, params![before, name, state, filter.stalled.is_some(), moved, limit as i64])?;
    crate::store::listing::check_size(tx, "workflows", "input", &ids, filter.most_bytes)?;
    let rows =
        tx.rows(&format!("SELECT {COLUMNS} FROM workflows WHERE id = ANY($1) ORDER BY id DESC"), params![&ids])?;
    Ok(rows.into_iter().map(read).collect())
}

fn read(mut row: Row) -> Instance {
    let open = |Open { step, kind, since, until }| {
        let name = step.rsplit('/').next().and_then(|name: &str| name.split('#').next());
        let signal = name.filter(|_| kind == "signal").map(Into::into);
        OpenStep { step, kind, signal, since: Time(since), until: until.map(Time) }
    };
    Instance {
        id: row.int(),
        name: row.text(),
        key: row.text(),
        state: row.text().parse().unwrap_or(InstanceState::Parked),
        input: Json::stored(row.text()),
        result: row.maybe_text().map(Json::stored),
        error: row.maybe_text(),
        job: row.int(),
        created_at: Time(row.int()),
        moved_at: Time(row.int()),
        finished_at: row.maybe_int().map(Time),
        at: row.json::<Vec<Open>>().unwrap_or_default().into_iter().map(open).collect(),
        history: Vec::new(),
    }
}

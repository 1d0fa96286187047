//! What has become of the signals that callers have sent.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::__private::protocol::workflow::Signal;

use super::instances::brief;
use crate::{
    Instance, Result,
    store::{
        db::{FromRow, Reader, params, sql},
        history::event,
        types::SentSignal,
    },
};

/// What has become of a signal.
pub(crate) enum Fate {
    Taken,
    /// With the reason why its data cannot be read.
    Rejected(String),
    /// It is in the inbox.
    Kept {
        instance: Box<Instance>,
        /// A host may be about to look at it.
        is_served: bool,
    },
}

pub(in crate::store) fn fates(tx: &mut Reader, signals: &[(&Signal, SentSignal)]) -> Result<Vec<Fate>> {
    let sql = sql!("SELECT workflow, number FROM inbox WHERE workflow = $1 AND number = $2");
    let rows = signals.iter().map(|(_, sent)| params![sent.instance, sent.number]);
    let kept: Vec<(i64, i64)> = tx.query_each(sql, rows, |row| Ok((row.get("workflow")?, row.get("number")?)))?;
    let kept = BTreeSet::from_iter(kept);
    let ids = Vec::from_iter(kept.iter().map(|(instance, _)| *instance));
    let instances = BTreeMap::from_iter(brief(tx, &ids)?.into_iter().map(|it| (it.id, it)));

    let sql = sql!(
        "SELECT CAST($1 AS TEXT) AS work FROM hosts
         WHERE name IS NOT NULL AND live = 1 AND beat_at + lease >= $2
             AND NOT EXISTS (SELECT 1 FROM pauses WHERE work IN ('', $1))
         LIMIT 1"
    );
    let names = BTreeSet::from_iter(instances.values().map(|it| &*it.name));
    let now = tx.now;
    let served = tx.query_each(sql, names.into_iter().map(|name| params![name, now]), String::from_row)?;

    let sql = sql!(
        "SELECT CAST($1 AS BIGINT) AS place, data, error FROM history WHERE workflow = $2 AND number > $3 AND event = $4"
    );
    let is_kept = |sent: &SentSignal| kept.contains(&(sent.instance, sent.number));
    let read = signals.iter().enumerate().filter(|(_, (_, sent))| !is_kept(sent));
    let rows = read.map(|(place, (_, sent))| params![place, sent.instance, sent.entry, event::REJECTED]);
    let mut rejected = BTreeMap::<usize, String>::new();
    tx.query_each(sql, rows, |row| {
        let place = row.get::<i64>("place")? as usize;
        if row.get::<Option<String>>("data")?.as_deref() == Some(signals[place].0.data.get()) {
            rejected.entry(place).or_insert(row.get("error")?);
        }
        Ok(())
    })?;

    let mut fates = Vec::with_capacity(signals.len());
    for (place, (_, sent)) in signals.iter().enumerate() {
        fates.push(match instances.get(&sent.instance).filter(|_| is_kept(sent)) {
            Some(it) => Fate::Kept { instance: it.clone().into(), is_served: served.contains(&it.name) },
            None => rejected.remove(&place).map_or(Fate::Taken, Fate::Rejected),
        });
    }
    Ok(fates)
}

//! Which host has been started in the place of which.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Result,
    store::{
        db::{Reader, params, sql},
        types::OwnerId,
    },
};

/// Hosts beat every second, so one that has been silent for this long has a reason.
pub(in crate::store) const SILENCE: i64 = 5000;

struct Incarnation {
    id: OwnerId,
    name: String,
    started_at: i64,
    beat_at: i64,
    is_missing: bool,
    replaced_by: Option<OwnerId>,
}

/// For each host that has failed or is silent, the one that has taken its place, unless `replaced_by` has that already.
///
/// Hosts on one machine share a name by default. So a start stands for only one host of its name: the last to have ended.
pub(in crate::store) fn replacements(tx: &mut Reader) -> Result<BTreeMap<OwnerId, OwnerId>> {
    let sql = sql!(
        "WITH missing AS (
             SELECT id, name FROM hosts
             WHERE name IS NOT NULL AND replaced_by IS NULL AND (live = 0 OR beat_at + lease < $1 OR beat_at <= $2)
         )
         SELECT id, name, started_at, beat_at, replaced_by,
             CASE WHEN id IN (SELECT id FROM missing) THEN 1 ELSE 0 END AS is_missing
         FROM hosts WHERE name IN (SELECT name FROM missing)
         ORDER BY started_at, id"
    );
    let hosts = tx.query(sql, &params![tx.now, tx.now - SILENCE], |row| {
        Ok(Incarnation {
            id: row.get("id")?,
            name: row.get("name")?,
            started_at: row.get("started_at")?,
            beat_at: row.get("beat_at")?,
            is_missing: row.get("is_missing")?,
            replaced_by: row.get("replaced_by")?,
        })
    })?;
    let counted = BTreeSet::from_iter(hosts.iter().filter_map(|host| host.replaced_by));
    let mut missing = Vec::from_iter(hosts.iter().filter(|host| host.is_missing));
    missing.sort_by_key(|host| host.beat_at);
    let mut replacements = BTreeMap::new();
    for new in hosts.iter().filter(|host| !counted.contains(&host.id)) {
        let precedes = |old: &&Incarnation| old.name == new.name && old.beat_at <= new.started_at && old.id != new.id;
        if let Some(place) = missing.iter().rposition(precedes) {
            replacements.insert(missing.remove(place).id, new.id);
        }
    }
    Ok(replacements)
}

//! Which keys a store takes: turning encryption on, bringing in a key, and retiring the others.

use crate::{
    Error, Result,
    store::{
        db::{
            Reader, params,
            sealing::{Key, KeyState, KnownKeys, PLAIN, key_of},
            sql, to_json,
        },
        queue::Tx,
    },
};

/// Whether `adopt` may have something to do.
pub(in crate::store) fn is_unsettled(tx: &Reader) -> bool {
    let keys = tx.sealer().keys();
    let known = tx.sealer().known();
    keys.first().is_some_and(|first| known.trusts(keys) && (known.takes(PLAIN) || !known.0.contains_key(&first.id)))
}

/// Has the store take this process's first key, unless that is retired. Plain values end once no host without keys is
/// left to write them.
pub(in crate::store) fn adopt(tx: &mut Tx) -> Result<()> {
    let keys = tx.sealer().keys().clone();
    let Some(first) = keys.first() else { return Ok(()) };
    let has_plain_host = live_hosts(tx)?.iter().any(|host| host.key.is_none());
    change(tx, |known| {
        if known.trusts(&keys) {
            if !known.has_retired(&first.id) {
                known.add(&first.id, &first.name);
            }
            known.0.retain(|id, _| id != PLAIN || has_plain_host);
        }
    })
}

/// Ends plain values once the last host without keys has gone.
pub(in crate::store) fn sweep(tx: &mut Tx) -> Result<()> {
    if tx.sealer().known().0.contains_key(PLAIN) && live_hosts(tx)?.iter().all(|host| host.key.is_some()) {
        change(tx, |known| _ = known.0.remove(PLAIN))?;
    }
    Ok(())
}

/// From its commit on, nothing new is plain or has another key than the first, which it gives.
pub(crate) fn begin_retiring(tx: &mut Tx) -> Result<Key> {
    let Some(first) = tx.sealer().keys().first().cloned() else {
        return Err(Error::config(
            "no `encryption_keys` are set; make a key with `openssl rand -hex 32`, and set them",
        ));
    };
    if !tx.sealer().known().trusts(tx.sealer().keys()) {
        return Err(tx.sealer().cannot_seal());
    }
    if tx.sealer().known().has_retired(&first.id) {
        return Err(Error::config(format!(
            "an earlier reseal has retired the key {first}; put another first in `encryption_keys`"
        )));
    }
    let mut behind = live_hosts(tx)?;
    behind.retain(|host| host.key.as_ref() != Some(&first.id));
    if !behind.is_empty() {
        let names = Vec::from_iter(behind.into_iter().map(|host| host.name)).join(", ");
        return Err(Error::conflict(format!(
            "some hosts do not seal with the key {first} ({names}); restart them with that as the first of \
             `encryption_keys`, or wait out the lease of any that was killed"
        )));
    }
    change(tx, |known| {
        known.0.remove(PLAIN);
        move_keys(known, KeyState::Sealing, KeyState::Retiring);
        known.add(&first.id, &first.name);
    })?;
    Ok(first)
}

/// No value has a retiring key any more.
pub(crate) fn end_retiring(tx: &mut Tx, first: &Key) -> Result<()> {
    let known = tx.sealer().known();
    if let Some(other) = known.ids(&[KeyState::Sealing]).into_iter().find(|id| *id != first.id) {
        return Err(Error::conflict(format!(
            "a process has started meanwhile that seals with the key {}; give it {first} as its first, and reseal again",
            known.label(other)
        )));
    }
    change(tx, |known| move_keys(known, KeyState::Retiring, KeyState::Retired))
}

fn move_keys(known: &mut KnownKeys, from: KeyState, to: KeyState) {
    for key in known.0.values_mut().filter(|key| key.state == from) {
        key.state = to;
    }
}

fn change(tx: &mut Tx, change: impl FnOnce(&mut KnownKeys)) -> Result<()> {
    let mut unencrypted = KnownKeys::default();
    unencrypted.add(PLAIN, "");
    let sql = sql!("INSERT INTO encryption (id, keys) VALUES (1, $1) ON CONFLICT DO NOTHING");
    tx.execute(sql, &params![&to_json(&unencrypted)])?;
    let stored: Option<String> = tx.first(sql!("SELECT keys FROM encryption WHERE id = 1"; "FOR UPDATE"), &[])?;
    let mut known = KnownKeys::parse(stored.as_deref())?;
    change(&mut known);
    tx.execute(sql!("UPDATE encryption SET keys = $1 WHERE id = 1"), &params![&to_json(&known)])
}

struct LiveHost {
    name: String,
    /// The id of the key that it seals with, as its report shows.
    key: Option<String>,
}

fn live_hosts(tx: &mut Reader) -> Result<Vec<LiveHost>> {
    let sql = sql!(
        "SELECT name, substr(report, 1, 32) AS head FROM hosts
         WHERE live = 1 AND beat_at + lease >= $1 AND report IS NOT NULL
         ORDER BY name"
    );
    tx.query(sql, &params![tx.now], |row| {
        let head: String = row.get("head")?;
        Ok(LiveHost { name: row.get("name")?, key: key_of(head.as_bytes()).map(Into::into) })
    })
}

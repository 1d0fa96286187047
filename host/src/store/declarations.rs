//! What hosts declare of their works, and what is in force as a result.
//!
//! Each host's word is kept apart, and counts while that host lives. Where they differ, the strictest limits hold. The
//! schedule in force stays so while any host ticks it. With no live host, a work stays as its last hosts have left it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    row::{Decoded, params, to_json, values},
    turns,
    tx::Tx,
    types::{Limits, OwnerId},
};
use crate::{Result, WorkInfo, model::Rate};

/// The most declarations that one sweep takes on.
const STEP: i64 = 2000;

struct Declaration {
    work: WorkInfo,
    /// Its host is neither draining nor silent.
    is_ticking: bool,
}

/// Of those works that a host has ever declared.
pub(super) fn in_force<'a>(tx: &mut Tx, names: impl Iterator<Item = &'a str>) -> Result<BTreeMap<String, WorkInfo>> {
    let names = BTreeSet::from_iter(names).into_iter().map(|name| values![name]);
    let works: Vec<Decoded<WorkInfo>> =
        tx.query_each("SELECT info FROM works WHERE name = $1 LIMIT 1", names, usize::MAX)?;
    Ok(works.into_iter().map(|Decoded(work)| (work.name.clone(), work)).collect())
}

/// Whether another schedule than this is in force for a work.
pub(super) fn is_outranked(works: &BTreeMap<String, WorkInfo>, work: &str, schedule: &str) -> bool {
    works.get(work).and_then(|work| work.schedule.as_deref()).is_some_and(|in_force| in_force != schedule)
}

/// Takes the place of what this host has said of these works before.
pub(super) fn add(tx: &mut Tx, host: OwnerId, works: &[WorkInfo]) -> Result<()> {
    let (known, now) = (of_host(tx, host)?, tx.now);
    let mut changed: BTreeMap<_, _> = works.iter().map(|work| (&work.name, to_json(work))).collect();
    changed.retain(|name, info| known.get(*name) != Some(info));
    let sql = "INSERT INTO declarations (work, host, at, is_new, info) SELECT $1, $2, $3, 1, $4 FOR EACH
               ON CONFLICT (work, host) DO UPDATE SET at = excluded.at, is_new = 1, info = excluded.info";
    tx.execute_each(sql, changed.iter().map(|(name, info)| values![*name, host, now, info]))?;
    merge(tx, &Vec::from_iter(changed.into_keys().cloned()), Some(host))
}

/// Takes back what this host has said of any work but these.
pub(super) fn keep_only(tx: &mut Tx, host: OwnerId, works: &[WorkInfo]) -> Result<()> {
    let mut dropped = of_host(tx, host)?;
    for work in works {
        dropped.remove(&work.name);
    }
    let sql = "DELETE FROM declarations FOR EACH WHERE work == $1 AND host == $2";
    tx.execute_each(sql, dropped.keys().map(|name| values![name, host]))?;
    merge(tx, &Vec::from_iter(dropped.into_keys()), None)
}

/// Once the host is live no more. A sweep does the same, so this only saves the time until then.
pub(super) fn host_left(tx: &mut Tx, host: OwnerId) -> Result<()> {
    let names = of_host(tx, host)?;
    review(tx, names.keys().map(String::as_str)).map(drop)
}

fn of_host(tx: &mut Tx, host: OwnerId) -> Result<BTreeMap<String, String>> {
    Ok(tx.all("SELECT work, info FROM declarations WHERE host = $1", params![host])?.into_iter().collect())
}

/// Takes in the declarations that are new, and drops those of hosts that are gone. Says whether more may be left.
pub(super) fn sweep(tx: &mut Tx) -> Result<bool> {
    // It steps from one host to the next in the index, so that hosts with many works cost no more than others.
    let sql = "WITH RECURSIVE declarers (host) AS (
                   SELECT min(host) FROM declarations
                   UNION ALL SELECT (SELECT min(host) FROM declarations WHERE host > declarers.host)
                   FROM declarers WHERE host IS NOT NULL)
               SELECT host, coalesce((SELECT live FROM hosts WHERE id = declarers.host), 0) FROM declarers
               WHERE host IS NOT NULL";
    let hosts = BTreeMap::from_iter(tx.all::<(OwnerId, bool)>(sql, &[])?);
    // Of a live host the rows that are new, and of any other all.
    let sql = "SELECT work, host FROM declarations WHERE host = $1 AND is_new >= $2 LIMIT $3 FOR UPDATE SKIP LOCKED";
    let asked = hosts.iter().map(|(host, is_live)| values![*host, *is_live, STEP]);
    let mut rows: Vec<(String, OwnerId)> = tx.query_each(sql, asked, STEP as usize)?;
    let reviewed = review(tx, rows.iter().map(|(work, _)| &**work))?;
    rows.retain(|(work, _)| reviewed.contains(work));

    let (new, gone): (Vec<_>, Vec<_>) = rows.iter().partition(|(_, host)| hosts[host]);
    let sql = "UPDATE declarations SET is_new = 0 FOR EACH WHERE work == $1 AND host == $2";
    tx.execute_each(sql, new.iter().map(|(work, host)| values![work, *host]))?;
    for sql in [
        "DELETE FROM declarations FOR EACH WHERE work == $1 AND host == $2",
        "DELETE FROM retentions FOR EACH WHERE work == $1 AND host == $2 AND (SELECT host FROM declarations
             WHERE declarations.work = $1 AND declarations.host IN (SELECT id FROM hosts WHERE live = 1) LIMIT 1) IS NOT NULL",
    ] {
        tx.execute_each(sql, gone.iter().map(|(work, host)| values![work, *host]))?;
    }
    Ok(rows.len() as i64 == STEP)
}

/// Merges those of these works that no other transaction is changing, and gives their names.
pub(super) fn review<'a>(tx: &mut Tx, names: impl Iterator<Item = &'a str>) -> Result<BTreeSet<String>> {
    let names = BTreeSet::from_iter(names).into_iter().map(|name| values![name]);
    let locked = tx.query_each("SELECT name FROM works WHERE name = $1 FOR UPDATE SKIP LOCKED", names, usize::MAX)?;
    merge(tx, &locked, None).map(|()| locked.into_iter().collect())
}

/// The live hosts' declarations of each work, the latest last. `declarer` counts as live.
fn live(tx: &mut Tx, names: &[String], declarer: Option<OwnerId>) -> Result<BTreeMap<String, Vec<Declaration>>> {
    let sql = "SELECT at, info, CASE WHEN host = $2 OR host IN (
                       SELECT id FROM hosts WHERE state <> 'draining' AND beat_at + lease >= $3) THEN 1 ELSE 0 END
               FROM declarations WHERE work = $1 AND (host = $2 OR host IN (SELECT id FROM hosts WHERE live = 1))
               ORDER BY host LIMIT $4";
    let now = tx.now;
    let mut rows: Vec<(i64, Decoded<WorkInfo>, bool)> =
        tx.query_each(sql, names.iter().map(|name| values![name, declarer, now, i64::MAX]), usize::MAX)?;
    rows.sort_by_key(|(at, ..)| *at);
    let mut works = BTreeMap::<_, Vec<_>>::new();
    for (_, Decoded(work), is_ticking) in rows {
        works.entry(work.name.clone()).or_default().push(Declaration { work, is_ticking });
    }
    Ok(works)
}

/// Puts in force what follows from the live hosts' declarations of these works.
fn merge(tx: &mut Tx, names: &[String], declarer: Option<OwnerId>) -> Result<()> {
    let declared = live(tx, names, declarer)?;
    let sql = "SELECT name, info, concurrency, rate FROM works WHERE name = $1 LIMIT 1";
    let stored: Vec<(String, String, Option<i64>, Option<String>)> =
        tx.query_each(sql, declared.keys().map(|name| values![name]), usize::MAX)?;
    let stored = BTreeMap::from_iter(stored.into_iter().map(|(name, info, most, rate)| (name, (info, most, rate))));
    let mut changed = Vec::new();
    for (name, all) in &declared {
        let before = stored.get(name).and_then(|(info, ..)| serde_json::from_str::<WorkInfo>(info).ok());
        let Some(work) = strictest(all, before.as_ref()) else { continue };
        let group_rules = |work: &WorkInfo| (Limits::of_groups(work), work.ordered);
        if before.is_some_and(|before| group_rules(&before) != group_rules(&work)) {
            turns::stir_all(tx, name)?;
        }
        // Each host brings its own global limits to its claims, and must be told of stricter ones.
        let is_contested = all.iter().any(|it| Limits::of(&it.work) != Limits::of(&work));
        let concurrency = work.global_concurrency.filter(|_| is_contested).map(i64::from);
        let row = (to_json(&work), concurrency, work.rate.filter(|_| is_contested));
        if stored.get(name) != Some(&row) {
            changed.push((name, row));
        }
    }
    tx.wake.jobs |= !changed.is_empty();
    let sql = "INSERT INTO works (name, info, concurrency, rate) SELECT $1, $2, $3, $4 FOR EACH ON CONFLICT (name)
               DO UPDATE SET info = excluded.info, concurrency = excluded.concurrency, rate = excluded.rate";
    tx.execute_each(sql, changed.iter().map(|(name, (info, most, rate))| values![*name, info, *most, rate]))?;

    let sql = "SELECT work, schedule FROM schedules WHERE work = $1 LIMIT $2";
    let mut replaced: Vec<(String, String)> =
        tx.query_each(sql, declared.keys().map(|name| values![name, i64::MAX]), usize::MAX)?;
    replaced.retain(|(name, schedule)| declared[name].iter().all(|it| it.work.schedule.as_ref() != Some(schedule)));
    let sql = "DELETE FROM schedules FOR EACH WHERE work == $1 AND schedule == $2";
    tx.execute_each(sql, replaced.iter().map(|(name, schedule)| values![name, schedule]))
}

/// What has no strictest value comes from the latest declaration.
fn strictest(all: &[Declaration], before: Option<&WorkInfo>) -> Option<WorkInfo> {
    let works = || all.iter().map(|it| &it.work);
    Some(WorkInfo {
        global_concurrency: works().filter_map(|work| work.global_concurrency).min(),
        rate: slowest(works().filter_map(|work| work.rate.as_ref())),
        group_concurrency: works().filter_map(|work| work.group_concurrency).min(),
        group_rate: slowest(works().filter_map(|work| work.group_rate.as_ref())),
        ordered: works().any(|work| work.ordered),
        compensate: works().rev().find_map(|work| work.compensate.clone()),
        schedule: schedule(all, before.and_then(|work| work.schedule.as_ref())),
        ..all.last()?.work.clone()
    })
}

/// Of two that are as slow, the one with the smaller bursts.
fn slowest<'a>(rates: impl Iterator<Item = &'a String>) -> Option<String> {
    let rates = rates.filter_map(|text| Some((Rate::parse(text).ok()?, text)));
    let pace = |rate: &Rate, other: &Rate| (i128::from(rate.starts) * i128::from(other.period), rate.starts);
    rates.min_by(|(a, _), (b, _)| pace(a, b).cmp(&pace(b, a))).map(|(_, text)| text.clone())
}

/// The one in force stays, so that a host which joins and leaves again neither adds a tick nor takes one away.
fn schedule(all: &[Declaration], in_force: Option<&String>) -> Option<String> {
    let versions = all.iter().filter_map(|it| Some((it.is_ticking, it.work.schedule.as_ref()?)));
    let chosen = versions.max_by_key(|(is_ticking, version)| (*is_ticking, Some(*version) == in_force));
    chosen.map(|(_, version)| version.clone())
}

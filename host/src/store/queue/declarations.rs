//! What hosts declare of their works, and what is in force as a result.
//!
//! Each host's declarations are kept apart, and count while that host lives. Where they differ, the strictest limits
//! hold. The schedule in force stays so while any host ticks it. With no live host, a work stays as its last hosts have
//! left it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Result, WorkInfo,
    model::Rate,
    store::{
        db::{FromRow, params, sql, to_json},
        queue::{Tx, turns},
        rules::groups::GroupRules,
        types::{Limits, OwnerId},
    },
};

/// The most declarations of one host that one sweep takes on.
const STEP: usize = 2000;

struct Declaration {
    work: WorkInfo,
    /// Its host is neither draining nor silent.
    is_ticking: bool,
}

/// A row of `works`.
#[derive(PartialEq)]
struct WorkRow {
    info: String,
    concurrency: Option<u32>,
    rate: Option<String>,
}

/// Takes the place of what this host has said of these works before.
pub(in crate::store) fn add<'a>(tx: &mut Tx, host: OwnerId, works: impl Iterator<Item = &'a WorkInfo>) -> Result<()> {
    let known = of_host(tx, host)?;
    let now = tx.now;
    let mut changed = BTreeMap::from_iter(works.map(|work| (&work.name, to_json(work))));
    changed.retain(|name, info| known.get(*name) != Some(info));
    let sql = sql!(
        "INSERT INTO declarations (work, host, at, is_new, info) VALUES ($1, $2, $3, 1, $4)
         ON CONFLICT (work, host) DO UPDATE SET at = $3, is_new = 1, info = $4"
    );
    tx.execute_each(sql, changed.iter().map(|(name, info)| params![*name, host, now, info]))?;
    merge(tx, &Vec::from_iter(changed.into_keys().cloned()), Some(host))
}

/// Takes back what this host has said of any work but these.
pub(in crate::store) fn keep_only(tx: &mut Tx, host: OwnerId, works: &[WorkInfo]) -> Result<()> {
    let mut dropped = of_host(tx, host)?;
    for work in works {
        dropped.remove(&work.name);
    }
    remove(tx, dropped.keys().map(|work| (work, host)))?;
    merge(tx, &Vec::from_iter(dropped.into_keys()), None)
}

fn remove<'a>(tx: &mut Tx, declarations: impl Iterator<Item = (&'a String, OwnerId)>) -> Result<()> {
    let sql = sql!("DELETE FROM declarations WHERE work = $1 AND host + 0 = $2");
    tx.execute_each(sql, declarations.map(|(work, host)| params![work, host]))
}

/// Once the host is live no more. A sweep does the same, so this only saves the time until then.
pub(in crate::store) fn host_left(tx: &mut Tx, host: OwnerId) -> Result<()> {
    let names = of_host(tx, host)?;
    merge_unless_locked(tx, names.keys().map(String::as_str))?;
    Ok(())
}

fn of_host(tx: &mut Tx, host: OwnerId) -> Result<BTreeMap<String, String>> {
    let sql = sql!("SELECT work, info FROM declarations WHERE host = $1");
    tx.query(sql, &params![host], |row| Ok((row.get("work")?, row.get("info")?))).map(BTreeMap::from_iter)
}

/// Takes in the declarations that are new, and drops those of hosts that are gone. Says whether more may be left.
pub(in crate::store) fn sweep(tx: &mut Tx) -> Result<bool> {
    // It steps from one host to the next in the index, so that hosts with many works cost no more than others.
    let sql = sql!(
        "WITH RECURSIVE declarers (host) AS (
             SELECT min(host) FROM declarations
             UNION ALL
             SELECT (SELECT min(host) FROM declarations WHERE host > declarers.host) FROM declarers WHERE host IS NOT NULL
         )
         SELECT host, coalesce((SELECT live FROM hosts WHERE id = declarers.host), 0) AS live
         FROM declarers
         WHERE host IS NOT NULL"
    );
    let hosts = tx.query(sql, &[], |row| Ok((row.get::<OwnerId>("host")?, row.get::<bool>("live")?)))?;
    let hosts = BTreeMap::from_iter(hosts);
    // `is_new >= 1` finds the new rows of a live host, and `is_new >= 0` all the rows of one that is gone.
    let sql =
        sql!("SELECT work, host FROM declarations WHERE host = $1 AND is_new >= $2 LIMIT $3"; "FOR UPDATE SKIP LOCKED");
    let asked = hosts.iter().map(|(host, is_live)| params![*host, *is_live, STEP]);
    let mut rows: Vec<(String, OwnerId)> = tx.query_each(sql, asked, |row| Ok((row.get("work")?, row.get("host")?)))?;
    rows.truncate(STEP);
    let reviewed = merge_unless_locked(tx, rows.iter().map(|(work, _)| &**work))?;
    rows.retain(|(work, _)| reviewed.contains(work));

    let (new, gone): (Vec<_>, Vec<_>) = rows.iter().partition(|(_, host)| hosts[host]);
    let sql = sql!("UPDATE declarations SET is_new = 0 WHERE work = $1 AND host + 0 = $2");
    tx.execute_each(sql, new.iter().map(|(work, host)| params![work, *host]))?;
    remove(tx, gone.iter().map(|(work, host)| (work, *host)))?;
    let sql = sql!(
        "DELETE FROM retentions
         WHERE work = $1 AND host = $2
             AND EXISTS (SELECT 1 FROM declarations WHERE work = $1 AND host IN (SELECT id FROM hosts WHERE live = 1))"
    );
    tx.execute_each(sql, gone.iter().map(|(work, host)| params![work, *host]))?;
    Ok(rows.len() == STEP)
}

/// Merges those of these works that no other transaction is changing, and gives their names.
pub(in crate::store) fn merge_unless_locked<'a>(
    tx: &mut Tx,
    names: impl Iterator<Item = &'a str>,
) -> Result<BTreeSet<String>> {
    let names = BTreeSet::from_iter(names).into_iter().map(|name| params![name]);
    let sql = sql!("SELECT name FROM works WHERE name = $1"; "FOR UPDATE SKIP LOCKED");
    let locked = tx.query_each(sql, names, String::from_row)?;
    merge(tx, &locked, None)?;
    Ok(locked.into_iter().collect())
}

/// The live hosts' declarations of each work, the latest last. `declarer` counts as live.
fn live(tx: &mut Tx, names: &[String], declarer: Option<OwnerId>) -> Result<BTreeMap<String, Vec<Declaration>>> {
    let sql = sql!(
        "SELECT info,
             CASE WHEN host = $2 OR host IN (SELECT id FROM hosts WHERE state <> 'draining' AND beat_at + lease >= $3)
             THEN 1 ELSE 0 END AS is_ticking
         FROM declarations
         WHERE work = $1 AND (host = $2 OR host IN (SELECT id FROM hosts WHERE live = 1))
         ORDER BY at, host"
    );
    let now = tx.now;
    let all = tx.query_each(sql, names.iter().map(|name| params![name, declarer, now]), |row| {
        Ok(Declaration { work: WorkInfo::from_row(row)?, is_ticking: row.get("is_ticking")? })
    })?;
    let mut works = BTreeMap::<_, Vec<_>>::new();
    for declaration in all {
        works.entry(declaration.work.name.clone()).or_default().push(declaration);
    }
    Ok(works)
}

/// Puts in force what follows from the live hosts' declarations of these works.
fn merge(tx: &mut Tx, names: &[String], declarer: Option<OwnerId>) -> Result<()> {
    let declared = live(tx, names, declarer)?;
    let sql = sql!("SELECT name, info, concurrency, rate FROM works WHERE name = $1");
    let stored = tx.query_each(sql, declared.keys().map(|name| params![name]), |row| {
        let name: String = row.get("name")?;
        Ok((name, WorkRow { info: row.get("info")?, concurrency: row.get("concurrency")?, rate: row.get("rate")? }))
    })?;
    let stored = BTreeMap::from_iter(stored);
    let mut changed = Vec::new();
    for (name, all) in &declared {
        let before = stored.get(name).and_then(|row| serde_json::from_str::<WorkInfo>(&row.info).ok());
        let Some(work) = strictest(all, before.as_ref()) else { continue };
        if GroupRules::of(before.as_ref()) != GroupRules::of(Some(&work)) && before.is_some() {
            turns::change_all(tx, name)?;
        }
        // Each host brings its own global limits to its claims, and must be told of stricter ones.
        let is_contested = all.iter().any(|it| Limits::of(&it.work) != Limits::of(&work));
        let merged = WorkRow {
            info: to_json(&work),
            concurrency: work.global_concurrency.filter(|_| is_contested),
            rate: work.rate.filter(|_| is_contested),
        };
        if stored.get(name) != Some(&merged) {
            changed.push((name, merged));
        }
    }
    tx.wake.jobs |= !changed.is_empty();
    let sql = sql!(
        "INSERT INTO works (name, info, concurrency, rate) VALUES ($1, $2, $3, $4)
         ON CONFLICT (name) DO UPDATE SET info = $2, concurrency = $3, rate = $4"
    );
    tx.execute_each(sql, changed.iter().map(|(name, it)| params![*name, &it.info, it.concurrency, &it.rate]))?;

    let sql = sql!("SELECT work, schedule FROM schedules WHERE work = $1");
    let mut replaced: Vec<(String, String)> = tx.query_each(sql, declared.keys().map(|name| params![name]), |row| {
        Ok((row.get("work")?, row.get("schedule")?))
    })?;
    replaced.retain(|(name, schedule)| declared[name].iter().all(|it| it.work.schedule.as_ref() != Some(schedule)));
    let sql = sql!("DELETE FROM schedules WHERE work = $1 AND schedule = $2");
    tx.execute_each(sql, replaced.iter().map(|(name, schedule)| params![name, schedule]))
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
        encrypt: if works().all(|work| work.encrypt == Some(false)) { Some(false) } else { None },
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

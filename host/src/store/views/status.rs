//! The whole store at a glance.

use std::collections::BTreeMap;

use super::waiting;
use crate::{
    HostStatus, QueueStatus, Result, Status, Time, WorkStatus,
    model::HostReport,
    store::{
        db::{Counts, NEVER, Reader, Row, host_report, params, sql},
        rules::{
            holds::{self, WorkHolds},
            hosts::{SILENCE, replacements},
            limits, works,
        },
        types::{OwnerId, Pauses},
    },
};

pub(crate) fn status(tx: &mut Reader) -> Result<Status> {
    let hosts = hosts(tx)?;
    let paused = limits::pauses(tx)?;
    let held = holds::by_work(tx)?;
    let works = works(tx, &hosts, &paused, &held)?;
    let sql = sql!(
        "SELECT (SELECT count(*) FROM batches WHERE state = 'open') AS open,
             (SELECT count(*) FROM batches WHERE state = 'closed') AS closed"
    );
    let batches = tx.query(sql, &[], |row| Ok((row.get("open")?, row.get("closed")?)))?;
    let (open_batches, closed_batches) = batches.first().copied().unwrap_or_default();
    Ok(Status {
        now: Time(tx.now),
        paused: paused.everything,
        queues: queues(tx, &works, &paused, &held)?,
        limits: limits::of_works(tx)?,
        works,
        hosts,
        open_batches,
        closed_batches,
        degraded: None,
    })
}

fn works(
    tx: &mut Reader,
    hosts: &[HostStatus],
    paused: &Pauses,
    held: &BTreeMap<String, WorkHolds>,
) -> Result<Vec<WorkStatus>> {
    let known = works::all(tx)?;
    let mut ticks = BTreeMap::<String, (i64, u64)>::new();
    tx.query(sql!("SELECT work, schedule, next_at, skipped FROM schedules"), &[], |row| {
        let work: String = row.get("work")?;
        let schedule: String = row.get("schedule")?;
        if !works::is_outranked(&known, &work, &schedule) {
            ticks.insert(work, (row.get("next_at")?, row.get("skipped")?));
        }
        Ok(())
    })?;
    let live = Vec::from_iter(hosts.iter().filter(|host| host.state.is_live()));
    let mut served = BTreeMap::<&str, u32>::new();
    for work in live.iter().flat_map(|host| &host.works) {
        *served.entry(work).or_default() += 1;
    }
    let mut works = Vec::from_iter(known.into_values().map(|info| WorkStatus {
        paused: paused.covers(&info.name),
        held_until: held.get(&info.name).and_then(|held| held.until).map(Time),
        hosts: served.get(info.name.as_str()).copied().unwrap_or(0),
        running: live.iter().filter_map(|host| host.running.get(&info.name)).sum(),
        error: live.iter().find_map(|host| host.errors.get(&info.name)).cloned(),
        next_run: ticks.get(&info.name).filter(|(at, _)| *at != NEVER).map(|(at, _)| Time(*at)),
        skipped_ticks: ticks.get(&info.name).map_or(0, |(_, skipped)| *skipped),
        info,
    }));
    works.sort_by(|a, b| a.info.running_order(&b.info));
    Ok(works)
}

fn queues(
    tx: &mut Reader,
    works: &[WorkStatus],
    paused: &Pauses,
    held: &BTreeMap<String, WorkHolds>,
) -> Result<Vec<QueueStatus>> {
    let mut queues = BTreeMap::from_iter(counts(tx)?.into_iter().map(|queue| (queue.name.clone(), queue)));
    // A pause of a name that no work has holds for HTTP claimers, so it must show.
    let strays = paused.works.iter().filter(|name| works.iter().all(|work| work.info.name != **name));
    for name in works.iter().filter(|work| work.info.has_queue()).map(|work| &work.info.name).chain(strays) {
        queues.entry(name.clone()).or_insert_with(|| QueueStatus { name: name.clone(), ..QueueStatus::default() });
    }
    let oldest = waiting::oldest_ready(tx, queues.values().filter(|queue| queue.ready > 0).map(|queue| &*queue.name))?;
    let now = tx.now;
    for queue in queues.values_mut() {
        queue.paused = paused.covers(&queue.name);
        let held = held.get(&queue.name).copied().unwrap_or_default();
        queue.held_until = held.until.map(Time);
        queue.held_groups = held.groups;
        queue.oldest_ready_ms = oldest.get(&queue.name).map(|since| (now - since).max(0) as u64);
    }
    let sql = sql!("SELECT work, count(*) AS paused FROM limits WHERE grp <> '' AND paused = 1 GROUP BY work");
    tx.query(sql, &[], |row| {
        if let Some(queue) = queues.get_mut(&row.get::<String>("work")?) {
            queue.paused_groups = row.get("paused")?;
        }
        Ok(())
    })?;
    // A job that fell due while no host ran is ready, though none has marked it so.
    let sql = sql!(
        "SELECT queue, count(*) AS due, min(run_at) AS since FROM scheduled WHERE run_at <= $1 GROUP BY queue || '', queue"
    );
    tx.query(sql, &params![now], |row| {
        if let Some(queue) = queues.get_mut(&row.get::<String>("queue")?) {
            let due = row.get("due")?;
            queue.scheduled = queue.scheduled.saturating_sub(due);
            queue.ready += due;
            queue.oldest_ready_ms = queue.oldest_ready_ms.max(Some((now - row.get::<i64>("since")?) as u64));
        }
        Ok(())
    })?;
    Ok(queues.into_values().collect())
}

pub(in crate::store) fn counts(tx: &mut Reader) -> Result<Vec<QueueStatus>> {
    // Only rows that were changed by hand can make a count negative.
    let shown = |count: i64| count.max(0) as u64;
    let queues = Counts::list(tx)?.into_iter().map(|(name, counts)| QueueStatus {
        name,
        scheduled: shown(counts.scheduled),
        ready: shown(counts.ready),
        running: shown(counts.running),
        done: shown(counts.done),
        dead: shown(counts.dead),
        cancelled: shown(counts.cancelled),
        total_done: shown(counts.successes),
        total_failed: shown(counts.failures),
        total_claimed: shown(counts.claims),
        total_waited_ms: shown(counts.waited),
        total_expired: shown(counts.expired),
        total_dead: shown(counts.deaths),
        ..QueueStatus::default()
    });
    Ok(queues.collect())
}

pub(crate) fn hosts(tx: &mut Reader) -> Result<Vec<HostStatus>> {
    let sql = sql!(
        "SELECT id, name, CASE WHEN live = 1 AND beat_at + lease < $1 THEN 'lost' ELSE state END AS state, started_at,
             beat_at, report
         FROM hosts
         WHERE name IS NOT NULL AND replaced_by IS NULL
         ORDER BY live DESC, name, started_at, id"
    );
    let replaced = replacements(tx)?;
    let mut hosts = Vec::new();
    let mut live = Vec::<(String, HostReport)>::new();
    for (mut host, report) in tx.query(sql, &params![tx.now], host)? {
        if host.state.is_live() {
            host.silent = tx.now - host.heartbeat.0 >= SILENCE;
            let others = live.iter().flat_map(|(name, other)| report.disagreements(name, other));
            host.warnings.extend(others.take(10));
            // Most hosts are alike, and one of each kind is enough to compare with.
            let is_alike = |other: &HostReport| {
                other.works == report.works && other.limits == report.limits && other.schedules == report.schedules
            };
            if !live.iter().any(|(_, other)| is_alike(other)) {
                live.push((host.name.clone(), report));
            }
        }
        let is_replaced = replaced.contains_key(&host.id);
        host.missing = (host.silent || !host.state.is_live()) && !is_replaced;
        if host.state.is_live() || !is_replaced {
            hosts.push(host);
        }
    }
    Ok(hosts)
}

fn host(row: &mut Row) -> Result<(HostStatus, HostReport)> {
    let report = host_report(row)?;
    let HostReport { version, pid, concurrency, work_concurrency, works, running, errors, refused, warnings, .. } =
        report.clone();
    let host = HostStatus {
        id: row.get("id")?,
        name: row.get("name")?,
        state: row.get("state")?,
        started_at: row.get("started_at")?,
        heartbeat: row.get("beat_at")?,
        silent: false,
        missing: false,
        version,
        pid,
        concurrency,
        processes: report.processes.clone(),
        work_concurrency,
        works,
        running,
        errors,
        refused,
        warnings,
    };
    Ok((host, report))
}

pub(crate) fn is_alive(tx: &mut Reader, owner: Option<OwnerId>) -> Result<bool> {
    tx.exists(sql!("SELECT 1 FROM hosts WHERE id = $1 AND live = 1 AND beat_at + lease >= $2"), &params![owner, tx.now])
}

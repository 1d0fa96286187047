//! The whole store at a glance.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    batches, declarations,
    driver::{COUNTS, NEVER},
    limits,
    row::{Decoded, FromRow, Row, params},
    turns,
    tx::{DEATHS_OF, Tx},
};
use crate::{HostStatus, QueueStatus, Result, Status, Time, WorkInfo, WorkStatus, model::HostReport};

/// How many of a queue's job priorities are looked at for its oldest ready job.
const PRIORITIES: usize = 16;
/// Hosts beat every second, so one that has been silent for this long has a reason.
const SILENCE: i64 = 5000;
/// Of a row of `hosts` that has failed or is lost: a host of its name has started since.
pub(super) const IS_REPLACED: &str = "EXISTS (SELECT 1 FROM hosts AS later
    WHERE later.name = hosts.name AND later.started_at >= hosts.beat_at AND later.id <> hosts.id)";

pub(crate) fn status(tx: &mut Tx) -> Result<Status> {
    let (known, hosts) = (works(tx)?, hosts(tx)?);
    let paused = BTreeSet::from_iter(tx.all::<String>("SELECT work FROM pauses", &[])?);
    let mut ticks: Vec<(String, String, i64, u64)> =
        tx.all("SELECT work, schedule, next_at, skipped FROM schedules", &[])?;
    ticks.retain(|(work, schedule, ..)| !declarations::is_outranked(&known, work, schedule));
    let ticks = BTreeMap::from_iter(ticks.into_iter().map(|(work, _, at, skipped)| (work, (at, skipped))));
    let mut served = BTreeMap::<&str, u32>::new();
    let live: Vec<_> = hosts.iter().filter(|host| host.state.is_live()).collect();
    live.iter().flat_map(|host| &host.works).for_each(|work| *served.entry(work).or_default() += 1);
    let describe = |info: WorkInfo| WorkStatus {
        paused: paused.contains("") || paused.contains(&info.name),
        hosts: served.get(info.name.as_str()).copied().unwrap_or(0),
        running: live.iter().filter_map(|host| host.running.get(&info.name)).sum(),
        error: live.iter().find_map(|host| host.errors.get(&info.name)).cloned(),
        next_run: ticks.get(&info.name).filter(|(at, _)| *at != NEVER).map(|(at, _)| Time(*at)),
        skipped_ticks: ticks.get(&info.name).map_or(0, |(_, skipped)| *skipped),
        info,
    };
    let mut works: Vec<_> = known.into_values().map(describe).collect();
    works.sort_by(|a, b| a.info.running_order(&b.info));
    let (queues, limits, (open_batches, closed_batches)) =
        (queues(tx, &works, &paused)?, limits::of_works(tx)?, batches::unended(tx)?);
    Ok(Status {
        now: Time(tx.now),
        paused: paused.contains(""),
        queues,
        works,
        hosts,
        limits,
        open_batches,
        closed_batches,
        degraded: None,
    })
}

/// Changes nothing, yet needs the write lock and room on the disk. No work can have this name.
pub(crate) fn probe(tx: &mut Tx) -> Result<()> {
    tx.execute("INSERT INTO pauses (work) VALUES (' ')", &[])?;
    tx.execute("DELETE FROM pauses WHERE work = ' '", &[]).map(drop)
}

fn queues(tx: &mut Tx, works: &[WorkStatus], paused: &BTreeSet<String>) -> Result<Vec<QueueStatus>> {
    let mut queues: BTreeMap<_, _> = counts(tx)?.into_iter().map(|queue| (queue.name.clone(), queue)).collect();
    // A pause of a name that no work has holds for HTTP claimers, so it must show.
    let strays = paused.iter().filter(|name| !name.is_empty() && works.iter().all(|work| work.info.name != **name));
    for name in works.iter().filter(|work| work.info.has_queue()).map(|work| &work.info.name).chain(strays) {
        queues.entry(name.clone()).or_insert_with(|| QueueStatus { name: name.clone(), ..QueueStatus::default() });
    }
    queues.values_mut().for_each(|queue| queue.paused = paused.contains("") || paused.contains(&queue.name));
    for queue in queues.values_mut().filter(|queue| queue.ready > 0) {
        queue.oldest_ready_ms = oldest_ready(tx, &queue.name)?.map(|since| (tx.now - since).max(0) as u64);
    }
    // A job that fell due while no host ran is ready, though none has marked it so.
    let sql =
        "SELECT queue, count(*), min(run_at) FROM waiting WHERE state = SCHEDULED AND run_at <= $1 GROUP BY queue";
    for (name, due, since) in tx.all::<(String, u64, i64)>(sql, params![tx.now])? {
        if let Some(queue) = queues.get_mut(&name) {
            (queue.scheduled, queue.ready) = (queue.scheduled.saturating_sub(due), queue.ready + due);
            queue.oldest_ready_ms = queue.oldest_ready_ms.max(Some((tx.now - since) as u64));
        }
    }
    Ok(queues.into_values().collect())
}

/// Looks at the first job of each priority, from the lowest, since those are the ones that starve.
fn oldest_ready(tx: &mut Tx, queue: &str) -> Result<Option<i64>> {
    let (mut oldest, mut above) = (turns::next_due_since(tx, queue)?, i64::MIN);
    for _ in 0..PRIORITIES {
        // With `=`, PostgreSQL may walk the primary key for the order, through every other queue's jobs.
        let sql =
            "SELECT priority, run_at FROM waiting WHERE state = READY AND grp IS NULL AND queue = $1 AND priority <= (
                       SELECT priority FROM waiting WHERE state = READY AND grp IS NULL AND queue = $1 AND priority > $2
                       ORDER BY priority LIMIT 1)
                   ORDER BY priority DESC, id LIMIT 1";
        let Some((priority, since)) = tx.first(sql, params![queue, above])? else { break };
        (above, oldest) = (priority, oldest.into_iter().chain([since]).min());
    }
    Ok(oldest)
}

pub(super) fn counts(tx: &mut Tx) -> Result<Vec<QueueStatus>> {
    let sums = COUNTS.map(|column| format!("CAST(sum({column}) AS BIGINT)")).join(", ");
    let mut queues: Vec<QueueStatus> =
        tx.all(&format!("SELECT queue, {sums} FROM counts GROUP BY queue ORDER BY queue"), &[])?;
    let deaths = queues.extract_if(.., |row| row.name.starts_with(DEATHS_OF));
    let deaths: BTreeMap<_, _> = deaths.map(|row| (row.name[DEATHS_OF.len()..].to_owned(), row.total_failed)).collect();
    for queue in &mut queues {
        queue.total_dead = deaths.get(&queue.name).copied().unwrap_or(0);
    }
    Ok(queues)
}

impl FromRow for QueueStatus {
    fn from_row(row: &mut Row) -> Result<Self> {
        let name = row.get()?;
        // Only rows that were changed by hand can make a count negative.
        let mut count = || row.get::<i64>().map(|count| count.max(0) as u64);
        Ok(Self {
            name,
            scheduled: count()?,
            ready: count()?,
            running: count()?,
            done: count()?,
            dead: count()?,
            cancelled: count()?,
            total_done: count()?,
            total_failed: count()?,
            total_claimed: count()?,
            total_waited_ms: count()?,
            total_expired: count()?,
            ..Self::default()
        })
    }
}

/// The names of all works, unless this is one of them or a queue that someone has claimed from.
pub(crate) fn works_unless_known(tx: &mut Tx, name: &str) -> Result<Option<Vec<String>>> {
    let sql = "SELECT 1 WHERE EXISTS (SELECT 1 FROM works WHERE name = $1)
                   OR EXISTS (SELECT 1 FROM counts WHERE queue = $1 AND claims > 0)";
    (!tx.exists(sql, params![name])?).then(|| tx.all("SELECT name FROM works ORDER BY name", &[])).transpose()
}

/// Every work that a host has declared, by name.
pub(super) fn works(tx: &mut Tx) -> Result<BTreeMap<String, WorkInfo>> {
    let works = tx.all::<Decoded<WorkInfo>>("SELECT info FROM works", &[])?;
    Ok(works.into_iter().map(|Decoded(work)| (work.name.clone(), work)).collect())
}

pub(crate) fn work(tx: &mut Tx, name: &str) -> Result<Option<WorkInfo>> {
    Ok(tx.first("SELECT info FROM works WHERE name = $1", params![name])?.map(|Decoded(work)| work))
}

pub(crate) fn hosts(tx: &mut Tx) -> Result<Vec<HostStatus>> {
    let sql = &format!(
        "SELECT id, name, CASE WHEN live = 1 AND beat_at + lease < $1 THEN 'lost' ELSE state END, started_at, beat_at, report
         FROM hosts WHERE name IS NOT NULL AND (live = 1 AND beat_at + lease >= $1 OR NOT {IS_REPLACED})
         ORDER BY live DESC, name, started_at, id"
    );
    let (mut hosts, mut live) = (Vec::new(), Vec::<(String, HostReport)>::new());
    for Reported(mut host, report) in tx.all(sql, params![tx.now])? {
        if host.state.is_live() {
            host.silent = tx.now - host.heartbeat.0 >= SILENCE;
            let others = live.iter().flat_map(|(name, other)| report.disagreements(name, other));
            host.warnings.extend(others.take(10));
            // Most hosts are alike, and one of each kind is enough to compare with.
            if live.iter().all(|(_, other)| {
                (&other.works, &other.limits, &other.schedules) != (&report.works, &report.limits, &report.schedules)
            }) {
                live.push((host.name.clone(), report));
            }
        }
        hosts.push(host);
    }
    Ok(hosts)
}

struct Reported(HostStatus, HostReport);

impl FromRow for Reported {
    fn from_row(row: &mut Row) -> Result<Self> {
        let ((id, name, state), (started_at, heartbeat)) = (FromRow::from_row(row)?, FromRow::from_row(row)?);
        let report: HostReport = row.get::<Option<Decoded<_>>>()?.unwrap_or_default().0;
        let HostReport { version, pid, concurrency, works, running, errors, refused, warnings, .. } = report.clone();
        let host = HostStatus {
            id,
            name,
            version,
            pid,
            state,
            started_at,
            heartbeat,
            silent: false,
            concurrency,
            work_concurrency: report.work_concurrency.clone(),
            works,
            running,
            errors,
            refused,
            warnings,
        };
        Ok(Self(host, report))
    }
}

//! Ticks: of works' schedules, which hosts bring, and of those that are made at run time and kept here.
//!
//! Any number of missed ticks make one job. Its key skips a tick while the job of an earlier one is unfinished, unless
//! that only waits to be retried.

use std::collections::BTreeMap;

use workrole_plugin::{
    __private::protocol::{self, workflow::Start},
    Enqueued, JobId,
};

use super::{
    declarations::{self, is_outranked},
    driver::{BELIEVABLE, NEVER, SLACK},
    enqueue::enqueue,
    keys,
    row::{FromRow, Row, params, values},
    status,
    tx::Tx,
    types::Tick,
    workflows,
};
use crate::{Error, Kind, NewSchedule, Result, ScheduleStatus, Time, schedule::Schedule};

/// The same for every spelling, so that a schedule which is changed does not overlap its old self.
const KEY: &str = "schedule";
const STEP: i64 = 500;

/// A stored time that a fast clock has put so far off that more than one tick would be lost is brought forward. One tick
/// is not made up for: the fast clock has had it.
fn corrected(schedule: &Schedule, stored: i64, now: i64) -> i64 {
    let next = schedule.next(now, now);
    let is_far = next.and_then(|next| schedule.next(next, next)).is_some_and(|after| after < stored);
    next.filter(|_| is_far && now >= BELIEVABLE).unwrap_or(stored)
}

/// The first of a row of skips is logged, and then ever fewer.
fn log_skip(name: &str, job: i64, skipped: u64) {
    if skipped < 4 || skipped.is_power_of_two() {
        tracing::warn!(schedule = name, job, skipped, "a tick was skipped, as the job of an earlier one is unfinished");
    }
}

/// Says for each job whether its tick has had an effect. A retry that still waits is due at once, as the tick's job. It
/// keeps its attempts, or a schedule that always fails would never have a dead job to tell of that.
fn fire(tx: &mut Tx, mut jobs: Vec<protocol::Job>) -> Result<Vec<Enqueued>> {
    let sql = "SELECT $1, id, attempts FROM waiting
               WHERE id = (SELECT job FROM keys WHERE key = $3 AND keys.queue = $2 AND is_next = 0)
               AND attempts > 0 AND run_at + 0 > $4 FOR UPDATE SKIP LOCKED";
    let now = tx.now;
    let rows = (0_i64..).zip(&jobs).map(|(place, job)| values![place, &job.queue, &job.key, now]);
    let retries: Vec<(u64, JobId, u32)> = tx.query_each(sql, rows, usize::MAX)?;
    for (place, ..) in &retries {
        jobs[*place as usize].options_mut().replace = true;
    }
    let mut fired = enqueue(tx, &jobs)?;
    for (place, id, _) in &retries {
        fired[*place as usize] = Enqueued::new(*id, true);
    }
    let sql = "UPDATE waiting SET attempts = $2 FOR EACH WHERE id == $1";
    tx.execute_each(sql, retries.iter().map(|(_, id, attempts)| values![*id, *attempts])).map(|()| fired)
}

/// Leaves out the ticks of works for which another host's schedule is in force.
fn in_force<'a>(tx: &mut Tx, mut ticks: Vec<&'a Tick>) -> Result<Vec<&'a Tick>> {
    let mut works = declarations::in_force(tx, ticks.iter().map(|tick| &*tick.work))?;
    let outranked = Vec::from_iter(ticks.iter().filter(|tick| is_outranked(&works, &tick.work, &tick.spelt)));
    if !outranked.is_empty() {
        // The hosts that have the other one may be draining, or silent.
        declarations::review(tx, outranked.iter().map(|tick| &*tick.work))?;
        works = declarations::in_force(tx, ticks.iter().map(|tick| &*tick.work))?;
    }
    ticks.retain(|tick| !is_outranked(&works, &tick.work, &tick.spelt));
    Ok(ticks)
}

/// Enqueues the job of each schedule whose tick is due, and gives the times of their next ticks.
pub(super) fn tick(tx: &mut Tx, ticks: &[Tick]) -> Result<Vec<i64>> {
    let now = tx.now;
    let next_after = |tick: &Tick, last| tick.schedule.next(last, now).unwrap_or(NEVER);
    let sql = "INSERT INTO schedules (work, schedule, next_at) SELECT $1, $2, $3 FOR EACH ON CONFLICT DO NOTHING";
    tx.execute_each(sql, ticks.iter().map(|tick| values![&*tick.work, &tick.spelt, next_after(tick, now)]))?;
    let sql = "SELECT work, next_at, skipped FROM schedules WHERE work = $1 AND schedule = $2 FOR UPDATE";
    let rows: Vec<(String, i64, u64)> =
        tx.query_each(sql, ticks.iter().map(|tick| values![&*tick.work, &tick.spelt]), usize::MAX)?;
    let stored: BTreeMap<_, _> = rows.iter().map(|(work, at, skipped)| (&**work, (*at, *skipped))).collect();
    let stored = |tick: &Tick| stored.get(&*tick.work).copied().unwrap_or((NEVER, 0));
    let due = in_force(tx, ticks.iter().filter(|tick| stored(tick).0 <= now).collect())?;

    // The first release put the spelling in the key.
    let old_keys: Vec<_> = due.iter().map(|tick| format!("{KEY} {}", tick.spelt)).collect();
    let old = keys::holders(tx, due.iter().zip(&old_keys).map(|(tick, key)| (&*tick.work, &**key)), false)?;
    let job = |(tick, old_key): (&&Tick, &String)| {
        let key = if old.contains_key(&(&*tick.work, &**old_key)) { old_key } else { KEY };
        protocol::Job { key: Some(key.into()), ..protocol::Job::new(&tick.work, Box::default()) }
    };
    let jobs = Vec::from_iter(due.iter().zip(&old_keys).map(job));
    let fired: BTreeMap<_, _> = due.iter().map(|tick| &tick.work).zip(fire(tx, jobs)?).collect();

    let (mut moved, mut times) = (Vec::new(), Vec::new());
    for tick in ticks {
        let ((before, skipped), job) = (stored(tick), fired.get(&tick.work));
        let next = if before <= now { next_after(tick, before) } else { corrected(&tick.schedule, before, now) };
        let skip = job.filter(|job| !job.created).inspect(|job| log_skip(&tick.work, job.id, skipped + 1));
        let ran_at = job.filter(|job| job.created).map(|_| now);
        moved.extend((next != before).then(|| values![&*tick.work, &tick.spelt, next, ran_at, skip.is_some()]));
        times.push(next);
    }
    let sql = "UPDATE schedules SET next_at = $3, last_at = coalesce($4, last_at), skipped = skipped + $5 FOR EACH
               WHERE work == $1 AND schedule == $2";
    tx.execute_each(sql, moved).map(|()| times)
}

const COLUMNS: &str = "name, spec, timezone, queue, is_workflow, grp, next_at, last_at, skipped, payload";

impl FromRow for ScheduleStatus {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (name, when, timezone, target, is_workflow): (_, _, _, String, bool) = FromRow::from_row(row)?;
        let (group, next_run, last_run, skipped, payload): (_, Time, _, _, _) = FromRow::from_row(row)?;
        let (queue, workflow) = if is_workflow { (None, Some(target)) } else { (Some(target), None) };
        let next_run = Some(next_run).filter(|at| at.0 != NEVER);
        Ok(Self {
            name,
            when,
            timezone,
            queue,
            workflow,
            group,
            payload,
            next_run,
            last_run,
            skipped,
            from_code: false,
            redacted: false,
        })
    }
}

impl ScheduleStatus {
    /// One that this machine cannot read, as for want of its zone, is tried again in a minute and holds up no other.
    fn parsed(&self) -> Option<Schedule> {
        let parsed = Schedule::parse(&self.when, self.timezone.as_deref());
        parsed.inspect_err(|error| tracing::warn!(schedule = self.name, error, "a schedule cannot be read")).ok()
    }
}

/// Says whether any was due.
pub(super) fn fire_due(tx: &mut Tx) -> Result<bool> {
    let sql = format!(
        "SELECT {COLUMNS} FROM user_schedules WHERE next_at <= $1 ORDER BY next_at LIMIT $2 FOR UPDATE SKIP LOCKED"
    );
    let (now, due): (_, Vec<ScheduleStatus>) = (tx.now, tx.all(&sql, params![tx.now, STEP])?);
    let (mut moved, mut queued, mut jobs, mut starts) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for schedule in &due {
        let (name, tick) = (&schedule.name, schedule.next_run.unwrap_or_default());
        let Some(parsed) = schedule.parsed() else {
            moved.push(values![name, now + 60_000, None::<i64>, false, now]);
            continue;
        };
        let next = parsed.next(tick.0, now).unwrap_or(NEVER);
        let target = schedule.queue.as_deref().or(schedule.workflow.as_deref()).unwrap_or_default();
        let mut job = protocol::Job::new(target, schedule.payload.0.clone());
        if schedule.workflow.is_some() {
            starts.push(Start { key: format!("{name} {tick}"), job, detached: false });
            moved.push(values![name, next, now, false, now]);
        } else {
            (job.key, job.options_mut().group) = (Some(format!("{KEY}: {name}")), schedule.group.clone());
            queued.push((schedule, next));
            jobs.push(job);
        }
    }
    workflows::start_all(tx, &Vec::from_iter(&starts))?;
    for ((schedule, next), job) in queued.into_iter().zip(fire(tx, jobs)?) {
        if !job.created {
            log_skip(&schedule.name, job.id, schedule.skipped + 1);
        }
        moved.push(values![&schedule.name, next, job.created.then_some(now), !job.created, now]);
    }
    let sql =
        "UPDATE user_schedules SET next_at = $2, last_at = coalesce($3, last_at), skipped = skipped + $4, timed_at = $5
               FOR EACH WHERE name == $1";
    tx.execute_each(sql, moved).map(|()| !due.is_empty())
}

/// After the clock has stepped back. Says whether more is left.
pub(super) fn correct(tx: &mut Tx, now: i64) -> Result<bool> {
    let columns = COLUMNS.replace("payload", "'null'");
    let sql = format!("SELECT {columns} FROM user_schedules WHERE timed_at > $1 LIMIT $2 FOR UPDATE SKIP LOCKED");
    let ahead: Vec<ScheduleStatus> = tx.all(&sql, params![now + SLACK, STEP])?;
    let rows = ahead.iter().map(|schedule| {
        let stored = schedule.next_run.map_or(NEVER, |at| at.0);
        values![&schedule.name, schedule.parsed().map_or(stored, |parsed| corrected(&parsed, stored, now)), now]
    });
    tx.execute_each("UPDATE user_schedules SET next_at = $2, timed_at = $3 FOR EACH WHERE name == $1", rows)?;
    Ok(ahead.len() as i64 == STEP)
}

/// Its next tick stays while its times do.
pub(crate) fn set(tx: &mut Tx, new: &NewSchedule, parsed: &Schedule, job: &protocol::Job) -> Result<ScheduleStatus> {
    let (name, target, kind) = (&new.name, &job.queue, if new.is_workflow { Kind::Workflow } else { Kind::Queue });
    if let Some(work) = status::work(tx, target)?.filter(|work| work.kind != kind) {
        return Err(Error::invalid(format!(
            "{target:?} is {}, and not {}",
            crate::text::kind(work.kind),
            crate::text::kind(kind)
        )));
    }
    refuse_code(tx, name)?;
    match (new.exists, tx.exists("SELECT 1 FROM user_schedules WHERE name = $1 FOR UPDATE", params![name])?) {
        (Some(false), true) => Err(format!("there is a schedule {name:?} already; change it, or choose another name")),
        (Some(true), false) => Err(format!("the schedule {name:?} has been removed, so nothing was changed")),
        _ => Ok(()),
    }
    .map_err(Error::conflict)?;
    let next = parsed.next(tx.now, tx.now);
    let next =
        next.ok_or_else(|| Error::invalid(format!("the schedule {:?} never fires again; correct the year", new.when)))?;
    let sql = "INSERT INTO user_schedules (name, spec, timezone, queue, is_workflow, grp, next_at, timed_at, payload)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (name) DO UPDATE SET
                   next_at = CASE WHEN user_schedules.spec = $2 AND coalesce(user_schedules.timezone, '') = coalesce($3, '')
                       THEN user_schedules.next_at ELSE $7 END,
                   spec = $2, timezone = $3, queue = $4, is_workflow = $5, grp = $6, timed_at = $8, payload = $9";
    let (group, payload) = (&job.options().group, job.payload.get());
    tx.execute(sql, params![name, &new.when, &new.timezone, target, new.is_workflow, group, next, tx.now, payload])?;
    tx.wake.jobs = true;
    tx.first(&format!("SELECT {COLUMNS} FROM user_schedules WHERE name = $1"), params![name])?
        .ok_or_else(|| missing(name))
}

fn refuse_code(tx: &mut Tx, name: &str) -> Result<()> {
    let sql = "SELECT 1 FROM schedules WHERE work = $1 AND NOT EXISTS (SELECT 1 FROM user_schedules WHERE name = $1)";
    match tx.exists(sql, params![name])? {
        true => Err(Error::conflict(format!(
            "the schedule {name:?} is that of the work of that name; change it in the work's code or configuration"
        ))),
        false => Ok(()),
    }
}

fn missing(name: &str) -> Error {
    Error::not_found(format!("there is no schedule {name:?}; `schedule list` shows those that there are"))
}

pub(crate) fn remove(tx: &mut Tx, name: &str) -> Result<()> {
    refuse_code(tx, name)?;
    (tx.execute("DELETE FROM user_schedules WHERE name = $1", params![name])? > 0)
        .then_some(())
        .ok_or_else(|| missing(name))
}

/// By name, from after this one.
pub(crate) fn list(tx: &mut Tx, after: &str, limit: usize) -> Result<Vec<ScheduleStatus>> {
    // A work's schedule, in the shape of `COLUMNS`.
    let sql = "SELECT work, schedule, CAST(NULL AS TEXT), work AS queue, 0, CAST(NULL AS TEXT), next_at, last_at,
                   skipped, CAST('null' AS TEXT) FROM schedules
               WHERE work IN (SELECT DISTINCT work FROM schedules WHERE work > $1 ORDER BY work LIMIT $2)";
    let mut all: Vec<ScheduleStatus> = tx.all(sql, params![after, limit as i64])?;
    let works = declarations::in_force(tx, all.iter().map(|schedule| &*schedule.name))?;
    all.retain(|schedule| !is_outranked(&works, &schedule.name, &schedule.when));
    all.iter_mut().for_each(|schedule| schedule.from_code = true);
    let sql = format!("SELECT {COLUMNS} FROM user_schedules WHERE name > $1 ORDER BY name LIMIT $2");
    all.extend(tx.all(&sql, params![after, limit as i64])?);
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all.truncate(limit);
    Ok(all)
}

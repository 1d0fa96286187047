//! The schedules that are made at run time.

use sha2::{Digest, Sha256};
use workrole_plugin::__private::protocol::{self, workflow::Start};

use super::{KEY, corrected, fire, log_skip};
use crate::{
    Error, Kind, NewSchedule, Result, ScheduleStatus, Time,
    schedule::Schedule,
    store::{
        db::{CLOCK_SLACK, FromRow, NEVER, NO_GROUP, Reader, Row, Sql, params, secret, sql, to_json},
        queue::Tx,
        rules::works::{self, is_outranked},
        workflows,
    },
    text,
};

const STEP: usize = 500;
const RETRY_UNREADABLE: i64 = 60_000;

impl FromRow for ScheduleStatus {
    fn from_row(row: &mut Row) -> Result<Self> {
        let name = row.get("name")?;
        let when = row.get("spec")?;
        let timezone = row.get("timezone")?;
        let target = Some(row.get("queue")?);
        let (queue, workflow) = if row.get("is_workflow")? { (None, target) } else { (target, None) };
        Ok(Self {
            name,
            when,
            timezone,
            queue,
            workflow,
            group: row.group()?,
            next_run: Some(row.get::<Time>("next_at")?).filter(|at| at.0 != NEVER),
            last_run: row.get("last_at")?,
            skipped: row.get("skipped")?,
            payload: row.get("payload")?,
            from_code: false,
            version: None,
            redacted: false,
        })
    }
}

impl ScheduleStatus {
    fn with_version(row: &mut Row) -> Result<Self> {
        let it = Self::from_row(row)?;
        let digest =
            Sha256::digest(to_json(&(&it.when, &it.timezone, &it.queue, &it.workflow, &it.group, &it.payload)));
        Ok(Self { version: Some(hex::encode(&digest[..8])), ..it })
    }

    /// One that this machine cannot read, as for want of its zone, is tried again in a minute and holds up no other.
    fn parsed(&self) -> Option<Schedule> {
        let parsed = Schedule::parse(&self.when, self.timezone.as_deref());
        parsed.inspect_err(|error| tracing::warn!(schedule = self.name, error, "a schedule cannot be read")).ok()
    }
}

/// Leaves out those that are for a host with their key. The query takes a time, and the most to find.
fn openable(tx: &mut Tx, sql: Sql, time: i64) -> Result<Vec<ScheduleStatus>> {
    let found = tx.query(sql, &params![time, STEP], |row| match ScheduleStatus::from_row(row) {
        Err(error) if error.is_missing_key() => Ok(None),
        schedule => schedule.map(Some),
    })?;
    Ok(found.into_iter().flatten().collect())
}

/// Where a schedule moves to, and what has come of the tick before.
struct NextTick<'a> {
    name: &'a str,
    at: i64,
    has_run: bool,
    is_skipped: bool,
}

/// Says whether any was due.
pub(in crate::store) fn fire_due(tx: &mut Tx) -> Result<bool> {
    let sql =
        sql!("SELECT * FROM user_schedules WHERE next_at <= $1 ORDER BY next_at LIMIT $2"; "FOR UPDATE SKIP LOCKED");
    let now = tx.now;
    let due = openable(tx, sql, now)?;
    let mut moved = Vec::new();
    let mut queued = Vec::new();
    let mut jobs = Vec::new();
    let mut starts = Vec::new();
    for schedule in &due {
        let name = &schedule.name;
        let tick = schedule.next_run.unwrap_or_default();
        let Some(parsed) = schedule.parsed() else {
            moved.push(NextTick { name, at: now + RETRY_UNREADABLE, has_run: false, is_skipped: false });
            continue;
        };
        let next = parsed.next(tick.0, now).unwrap_or(NEVER);
        let target = schedule.queue.as_deref().or(schedule.workflow.as_deref()).unwrap_or_default();
        let mut job = protocol::Job::new(target, schedule.payload.0.clone());
        if schedule.workflow.is_some() {
            starts.push(Start { key: format!("{name} {tick}"), job, detached: false });
            moved.push(NextTick { name, at: next, has_run: true, is_skipped: false });
        } else {
            job.key = Some(format!("{KEY}: {name}"));
            job.options_mut().group = schedule.group.clone();
            queued.push((schedule, next));
            jobs.push(job);
        }
    }
    workflows::start_all(tx, &Vec::from_iter(&starts))?;
    for ((schedule, next), job) in queued.into_iter().zip(fire(tx, jobs)?) {
        if !job.created {
            log_skip(&schedule.name, job.id, schedule.skipped + 1);
        }
        moved.push(NextTick { name: &schedule.name, at: next, has_run: job.created, is_skipped: !job.created });
    }
    let sql = sql!(
        "UPDATE user_schedules SET next_at = $2, last_at = coalesce($3, last_at), skipped = skipped + $4, timed_at = $5
         WHERE name = $1"
    );
    let rows = moved.iter().map(|next| {
        let last_at = if next.has_run { Some(now) } else { None };
        params![next.name, next.at, last_at, next.is_skipped, now]
    });
    tx.execute_each(sql, rows)?;
    Ok(!due.is_empty())
}

/// After the clock has stepped back. Says whether more is left.
pub(in crate::store) fn correct(tx: &mut Tx, now: i64) -> Result<bool> {
    let sql = sql!("SELECT * FROM user_schedules WHERE timed_at > $1 LIMIT $2"; "FOR UPDATE SKIP LOCKED");
    let ahead = openable(tx, sql, now + CLOCK_SLACK)?;
    let rows = ahead.iter().map(|schedule| {
        let stored = schedule.next_run.map_or(NEVER, |at| at.0);
        params![&schedule.name, schedule.parsed().map_or(stored, |parsed| corrected(&parsed, stored, now)), now]
    });
    tx.execute_each(sql!("UPDATE user_schedules SET next_at = $2, timed_at = $3 WHERE name = $1"), rows)?;
    Ok(ahead.len() == STEP)
}

/// Gives it as it was, and as it is. Its next tick stays while its times do.
pub(crate) fn set(
    tx: &mut Tx,
    new: &NewSchedule,
    parsed: &Schedule,
    job: &protocol::Job,
) -> Result<(Option<ScheduleStatus>, ScheduleStatus)> {
    let name = &new.name;
    let target = &job.queue;
    let kind = if new.is_workflow { Kind::Workflow } else { Kind::Queue };
    if let Some(work) = works::one(tx, target)?.filter(|work| work.kind != kind) {
        return Err(Error::invalid(format!("{target:?} is {}, and not {}", text::kind(work.kind), text::kind(kind))));
    }
    refuse_if_declared(tx, name)?;
    let sql = sql!("SELECT * FROM user_schedules WHERE name = $1"; "FOR UPDATE");
    let before = tx.query(sql, &params![name], ScheduleStatus::with_version)?.pop();
    let exists = before.is_some();
    if new.exists == Some(false) && exists {
        return Err(Error::conflict(format!(
            "there is a schedule {name:?} already; change it, or choose another name"
        )));
    }
    if (new.exists == Some(true) || new.version.is_some()) && !exists {
        return Err(Error::conflict(format!("the schedule {name:?} has been removed, so nothing was changed")));
    }
    check_version(before.as_ref(), new.version.as_deref())?;
    let now = tx.now;
    let never = || Error::invalid(format!("the schedule {:?} never fires again; correct the year", new.when));
    let next = parsed.next(now, now).ok_or_else(never)?;
    let sql = sql!(
        "INSERT INTO user_schedules (name, spec, timezone, queue, is_workflow, grp, next_at, timed_at, payload)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
         ON CONFLICT (name) DO UPDATE
         SET next_at = CASE WHEN user_schedules.spec = $2 AND coalesce(user_schedules.timezone, '') = coalesce($3, '')
                 THEN user_schedules.next_at ELSE $7 END,
             spec = $2, timezone = $3, queue = $4, is_workflow = $5, grp = $6, timed_at = $8, payload = $9
         RETURNING *"
    );
    let group = job.options().group.as_deref().unwrap_or(NO_GROUP);
    let payload = job.payload.get();
    tx.wake.jobs = true;
    let params = params![name, &new.when, &new.timezone, target, new.is_workflow, group, next, now, secret(payload)];
    let after = tx.query(sql, &params, ScheduleStatus::with_version)?.pop().ok_or_else(|| missing(name))?;
    Ok((before, after))
}

/// Refuses a schedule that has left the version for which an action was meant.
fn check_version(schedule: Option<&ScheduleStatus>, expected: Option<&str>) -> Result<()> {
    match schedule {
        Some(ScheduleStatus { name, version, .. }) if expected.is_some() && version.as_deref() != expected => {
            Err(Error::conflict(format!(
                "someone else has changed the schedule {name:?} meanwhile, so nothing was done; look at it again"
            )))
        }
        _ => Ok(()),
    }
}

fn refuse_if_declared(tx: &mut Reader, name: &str) -> Result<()> {
    let sql =
        sql!("SELECT 1 FROM schedules WHERE work = $1 AND NOT EXISTS (SELECT 1 FROM user_schedules WHERE name = $1)");
    if tx.exists(sql, &params![name])? {
        return Err(Error::conflict(format!(
            "the schedule {name:?} is that of the work of that name; change it in the work's code or configuration"
        )));
    }
    Ok(())
}

fn missing(name: &str) -> Error {
    Error::not_found(format!("there is no schedule {name:?}; `schedule list` shows those that there are"))
}

pub(crate) fn remove(tx: &mut Tx, name: &str, version: Option<&str>) -> Result<()> {
    refuse_if_declared(tx, name)?;
    if version.is_some() {
        let sql = sql!("SELECT * FROM user_schedules WHERE name = $1"; "FOR UPDATE");
        check_version(tx.query(sql, &params![name], ScheduleStatus::with_version)?.first(), version)?;
    }
    let was_there = tx.exists(sql!("DELETE FROM user_schedules WHERE name = $1 RETURNING name"), &params![name])?;
    if was_there { Ok(()) } else { Err(missing(name)) }
}

/// Those of works too, by name, from after this one. `pattern` must match a name, or unless `only_names`, a queue or a
/// group.
pub(crate) fn list(
    tx: &mut Reader,
    pattern: Option<&str>,
    only_names: bool,
    after: &str,
    limit: usize,
) -> Result<Vec<ScheduleStatus>> {
    let sql = sql!(
        "SELECT work AS name, schedule AS spec, CAST(NULL AS TEXT) AS timezone, work AS queue, 0 AS is_workflow,
             CAST('' AS TEXT) AS grp, next_at, last_at, skipped, CAST('null' AS TEXT) AS payload
         FROM schedules
         WHERE work IN (
             SELECT DISTINCT work FROM schedules WHERE work > $1 AND (CAST($3 AS TEXT) IS NULL OR textregexeq(work, $3))
             ORDER BY work LIMIT $2)"
    );
    let mut all = tx.query(sql, &params![after, limit, pattern], |row| {
        Ok(ScheduleStatus { from_code: true, ..ScheduleStatus::from_row(row)? })
    })?;
    let works = works::named(tx, all.iter().map(|schedule| &*schedule.name))?;
    all.retain(|schedule| !is_outranked(&works, &schedule.name, &schedule.when));
    let sql = sql!(
        "SELECT * FROM user_schedules
         WHERE name > $1
             AND (CAST($3 AS TEXT) IS NULL OR textregexeq(name, $3)
                 OR $4 = 0 AND (textregexeq(queue, $3) OR textregexeq(grp, $3)))
         ORDER BY name LIMIT $2"
    );
    all.extend(tx.query(sql, &params![after, limit, pattern, only_names], ScheduleStatus::with_version)?);
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all.truncate(limit);
    Ok(all)
}

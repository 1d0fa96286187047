//! The schedules of works.

use std::collections::BTreeMap;

use workrole_plugin::__private::protocol;

use super::{KEY, corrected, fire, log_skip};
use crate::{
    Result,
    store::{
        db::{NEVER, params, sql},
        queue::{Tx, declarations},
        rules::works::{self, is_outranked},
        types::Tick,
    },
};

#[derive(Clone, Copy)]
struct ScheduleRow {
    next_at: i64,
    skipped: u64,
}

/// Leaves out the ticks of works for which another host's schedule is in force.
fn in_force<'a>(tx: &mut Tx, mut ticks: Vec<&'a Tick>) -> Result<Vec<&'a Tick>> {
    let mut works = works::named(tx, ticks.iter().map(|tick| &*tick.work))?;
    let outranked = Vec::from_iter(ticks.iter().filter(|tick| is_outranked(&works, &tick.work, &tick.text)));
    if !outranked.is_empty() {
        // The hosts that have the other one may be draining, or silent.
        declarations::merge_unless_locked(tx, outranked.iter().map(|tick| &*tick.work))?;
        works = works::named(tx, ticks.iter().map(|tick| &*tick.work))?;
    }
    ticks.retain(|tick| !is_outranked(&works, &tick.work, &tick.text));
    Ok(ticks)
}

/// Enqueues the job of each schedule whose tick is due, and gives the times of their next ticks.
pub(in crate::store) fn tick(tx: &mut Tx, ticks: &[Tick]) -> Result<Vec<i64>> {
    let now = tx.now;
    let next_after = |tick: &Tick, last| tick.schedule.next(last, now).unwrap_or(NEVER);
    let sql = sql!("INSERT INTO schedules (work, schedule, next_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
    tx.execute_each(sql, ticks.iter().map(|tick| params![&tick.work, &tick.text, next_after(tick, now)]))?;
    let sql = sql!("SELECT work, next_at, skipped FROM schedules WHERE work = $1 AND schedule = $2"; "FOR UPDATE");
    let stored = tx.query_each(sql, ticks.iter().map(|tick| params![&tick.work, &tick.text]), |row| {
        Ok((row.get::<String>("work")?, ScheduleRow { next_at: row.get("next_at")?, skipped: row.get("skipped")? }))
    })?;
    let stored = BTreeMap::from_iter(stored);
    let stored = |tick: &Tick| stored.get(&*tick.work).copied().unwrap_or(ScheduleRow { next_at: NEVER, skipped: 0 });

    let due = in_force(tx, ticks.iter().filter(|tick| stored(tick).next_at <= now).collect())?;
    let job = |tick: &&Tick| protocol::Job { key: Some(KEY.into()), ..protocol::Job::new(&tick.work, Box::default()) };
    let fired = fire(tx, due.iter().map(job).collect())?;
    let fired = BTreeMap::from_iter(due.iter().map(|tick| &tick.work).zip(fired));

    let mut moved = Vec::new();
    let mut times = Vec::new();
    for tick in ticks {
        let ScheduleRow { next_at: before, skipped } = stored(tick);
        let next = if before <= now { next_after(tick, before) } else { corrected(&tick.schedule, before, now) };
        let mut ran_at = None;
        let mut is_skipped = false;
        match fired.get(&tick.work) {
            Some(job) if job.created => ran_at = Some(now),
            Some(job) => {
                log_skip(&tick.work, job.id, skipped + 1);
                is_skipped = true;
            }
            None => {}
        }
        if next != before {
            moved.push(params![&tick.work, &tick.text, next, ran_at, is_skipped]);
        }
        times.push(next);
    }
    let sql = sql!(
        "UPDATE schedules SET next_at = $3, last_at = coalesce($4, last_at), skipped = skipped + $5
         WHERE work = $1 AND schedule = $2"
    );
    tx.execute_each(sql, moved)?;
    Ok(times)
}

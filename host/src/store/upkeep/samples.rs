//! Recording the store's totals. Each step of time in which a host runs gets a row, so a missing row is a gap.

use std::cmp::Reverse;

use crate::{
    Result,
    store::{
        db::{Counts, params, sql, to_json},
        queue::Tx,
        types::PolledRuns,
        views::{
            samples::{Figures, LONGEST_INTERVAL, Measured, Resolution, SPANS, Sample},
            waiting,
        },
    },
};

/// The oldest ready job is sought in this many of the fullest queues.
const QUEUES: usize = 100;
/// A row that is further ahead was written by a clock that has since been put right.
const AHEAD: i64 = 60_000;
const SHORTEST_STEP: i64 = SPANS[0].step;

struct SampleRow {
    step: i64,
    at: i64,
    sample: Sample,
}

/// False if another host is at it.
pub(super) fn take(tx: &mut Tx, queues: &[(String, Counts)], polled: PolledRuns) -> Result<bool> {
    // No queue can have this name.
    if !tx.try_lock(" samples")? {
        return Ok(false);
    }
    let now = tx.now;
    let sql = sql!("SELECT step, at, figures FROM samples WHERE step = $1 AND at <= $2 ORDER BY at DESC LIMIT 1");
    let latest = tx.query_each(sql, SPANS.map(|span| params![span.step, now + AHEAD]), |row| {
        Ok(SampleRow { step: row.get("step")?, at: row.get("at")?, sample: row.json("figures")?.unwrap_or_default() })
    })?;
    let before = latest.iter().max_by_key(|row| row.at).map(|row| row.sample).unwrap_or_default();
    let sum =
        |count: fn(&Counts) -> i64| queues.iter().map(|(_, it)| count(it).max(0) as u64).fold(0, u64::saturating_add);
    let ready = sum(|counts| counts.ready);
    let oldest_ready_ms = oldest_ready(tx, queues)?;
    let figures = Figures {
        done: sum(|counts| counts.successes),
        failed: sum(|counts| counts.failures),
        polled_done: before.figures.polled_done + polled.done,
        polled_failed: before.figures.polled_failed + polled.failed,
        claimed: sum(|counts| counts.claims),
        waited_ms: sum(|counts| counts.waited),
        ready,
        peak_ready: ready,
        oldest_ready_ms,
        peak_oldest_ready_ms: oldest_ready_ms,
    };
    let is_same = figures == Figures { peak_ready: ready, peak_oldest_ready_ms: oldest_ready_ms, ..before.figures };
    if is_same && before.taken_at / SHORTEST_STEP == now / SHORTEST_STEP {
        return Ok(true);
    }
    let measured = if was_watched(tx, before.taken_at)? {
        Measured::between(&before.figures, &figures, (now - before.taken_at).max(0))
    } else {
        Measured::default()
    };
    record(tx, &latest, Sample { taken_at: now, figures, measured })?;
    Ok(true)
}

/// Whether a host has run all the time from then until now.
fn was_watched(tx: &mut Tx, since: i64) -> Result<bool> {
    let sql = sql!("SELECT 1 FROM hosts WHERE name IS NOT NULL AND live = 1 AND started_at <= $1 LIMIT 1");
    let interval = (tx.now - since).abs();
    Ok(interval <= SHORTEST_STEP || (interval <= LONGEST_INTERVAL && tx.exists(sql, &params![since])?))
}

fn record(tx: &mut Tx, latest: &[SampleRow], sample: Sample) -> Result<()> {
    let now = tx.now;
    let mut rows = Vec::new();
    let mut opened = Vec::new();
    for Resolution { step, kept_for } in SPANS {
        let slot = now - now.rem_euclid(step);
        match latest.iter().find(|row| row.step == step && row.at >= slot) {
            Some(row) => rows.push((step, row.at, to_json(&row.sample.followed_by(sample)))),
            None => {
                rows.push((step, slot, to_json(&sample)));
                opened.push(params![step, now + AHEAD, now - kept_for - step]);
            }
        }
    }
    tx.execute_each(sql!("DELETE FROM samples WHERE step = $1 AND (at > $2 OR at < $3)"), opened)?;
    let sql = sql!(
        "INSERT INTO samples (step, at, figures) VALUES ($1, $2, $3) ON CONFLICT (step, at) DO UPDATE SET figures = $3"
    );
    tx.execute_each(sql, rows.iter().map(|(step, at, figures)| params![*step, *at, figures]))
}

/// Of the jobs that a free slot would help.
fn oldest_ready(tx: &mut Tx, queues: &[(String, Counts)]) -> Result<u64> {
    let mut busy = Vec::from_iter(queues.iter().filter(|(_, counts)| counts.ready > 0));
    busy.sort_by_key(|(_, counts)| Reverse(counts.ready));
    let served = waiting::served(tx, busy.iter().take(QUEUES).map(|(queue, _)| queue.as_str()))?;
    let due_since = waiting::oldest_ready(tx, served.iter().map(String::as_str))?;
    Ok(due_since.into_values().min().map_or(0, |since| (tx.now - since).max(0) as u64))
}

//! Recording the store's totals. A row is written only when a figure has changed, so an idle store is left alone.

use std::cmp::Reverse;

use crate::{
    Result,
    store::{
        db::{Counts, params, sql, to_json},
        queue::Tx,
        views::{
            samples::{Figures, SPANS},
            waiting,
        },
    },
};

/// The oldest ready job is sought in this many of the fullest queues.
const QUEUES: usize = 100;
/// A row that is further ahead was written by a clock that has since been put right.
const AHEAD: i64 = 60_000;

struct Sample {
    step: i64,
    at: i64,
    figures: Figures,
}

/// False if another host is at it.
pub(super) fn take(tx: &mut Tx, queues: &[(String, Counts)], polled: [u64; 2]) -> Result<bool> {
    // No queue can have this name.
    if !tx.try_lock(" samples")? {
        return Ok(false);
    }
    let now = tx.now;
    let sql = sql!("SELECT step, at, figures FROM samples WHERE step = $1 AND at <= $2 ORDER BY at DESC LIMIT 1");
    let latest = tx.query_each(sql, SPANS.map(|(step, _)| params![step, now + AHEAD]), |row| {
        Ok(Sample { step: row.get("step")?, at: row.get("at")?, figures: row.json("figures")?.unwrap_or_default() })
    })?;
    let before = latest.iter().max_by_key(|sample| sample.at).map(|sample| sample.figures);
    let sum =
        |count: fn(&Counts) -> i64| queues.iter().map(|(_, it)| count(it).max(0) as u64).fold(0, u64::saturating_add);
    let figures = Figures {
        done: sum(|counts| counts.successes),
        failed: sum(|counts| counts.failures),
        polled_done: before.unwrap_or_default().polled_done + polled[0],
        polled_failed: before.unwrap_or_default().polled_failed + polled[1],
        claimed: sum(|counts| counts.claims),
        waited_ms: sum(|counts| counts.waited),
        ready: sum(|counts| counts.ready),
        oldest_ready_ms: oldest_ready(tx, queues)?,
        ..Figures::default()
    }
    .carried();
    if before.map(Figures::carried) != Some(figures) {
        record(tx, &latest, figures)?;
    }
    Ok(true)
}

fn record(tx: &mut Tx, latest: &[Sample], figures: Figures) -> Result<()> {
    let now = tx.now;
    let (mut rows, mut opened) = (Vec::new(), Vec::new());
    for (step, kept) in SPANS {
        let slot = now - now.rem_euclid(step);
        match latest.iter().find(|sample| sample.step == step) {
            Some(Sample { at, figures: old, .. }) if *at >= slot => {
                let peak_oldest_ready_ms = old.peak_oldest_ready_ms.max(figures.oldest_ready_ms);
                let peaks = Figures { peak_ready: old.peak_ready.max(figures.ready), peak_oldest_ready_ms, ..figures };
                rows.push((step, *at, to_json(&peaks)));
            }
            found => {
                // The very first needs one before it to differ from.
                if found.is_none() {
                    rows.push((step, slot - step, to_json(&figures)));
                }
                rows.push((step, slot, to_json(&figures)));
                opened.push(params![step, now + AHEAD, now - kept - step]);
            }
        }
    }
    // The last row before the span stays, since it holds until the next.
    let sql = sql!(
        "DELETE FROM samples WHERE step = $1 AND (at > $2 OR at < (SELECT max(at) FROM samples WHERE step = $1 AND at <= $3))"
    );
    tx.execute_each(sql, opened)?;
    let sql = sql!(
        "INSERT INTO samples (step, at, figures) VALUES ($1, $2, $3) ON CONFLICT (step, at) DO UPDATE SET figures = $3"
    );
    tx.execute_each(sql, rows.iter().map(|(step, at, figures)| params![*step, *at, figures]))
}

fn oldest_ready(tx: &mut Tx, queues: &[(String, Counts)]) -> Result<u64> {
    let mut busy = Vec::from_iter(queues.iter().filter(|(_, counts)| counts.ready > 0));
    busy.sort_by_key(|(_, counts)| Reverse(counts.ready));
    let due_since = waiting::oldest_ready(tx, busy.iter().take(QUEUES).map(|(queue, _)| queue.as_str()))?;
    Ok(due_since.into_values().min().map_or(0, |since| (tx.now - since).max(0) as u64))
}

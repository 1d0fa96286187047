//! The store's past, for graphs.

use serde::{Deserialize, Serialize};

/// Each step of time, and for how long its rows are kept.
pub(crate) const SPANS: [(i64, i64); 3] = [(2000, 900_000), (600_000, 86_400_000), (3_600_000, 7 * 86_400_000)];

/// The store's totals over all queues. The difference of two is what happened between them.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[serde(default)]
pub(crate) struct Figures {
    /// The jobs that have ever succeeded.
    pub(in crate::store) done: u64,
    /// The attempts that have ever failed.
    pub(in crate::store) failed: u64,
    /// The runs of polled works that have ever succeeded.
    pub(in crate::store) polled_done: u64,
    /// Those that have ever failed.
    pub(in crate::store) polled_failed: u64,
    /// The claims ever made.
    pub(in crate::store) claimed: u64,
    /// How long those claims' jobs had been due, summed.
    pub(in crate::store) waited_ms: u64,
    /// The jobs that wait for a slot.
    pub(in crate::store) ready: u64,
    /// The most that have since the sample before.
    pub(in crate::store) peak_ready: u64,
    /// How long the oldest of them has been due.
    pub(in crate::store) oldest_ready_ms: u64,
    /// The longest that one has since the sample before.
    pub(in crate::store) peak_oldest_ready_ms: u64,
}

impl Figures {
    /// As they stand in a later step in which nothing has changed.
    pub(in crate::store) fn carried(self) -> Self {
        Self { peak_ready: self.ready, peak_oldest_ready_ms: self.oldest_ready_ms, ..self }
    }
}

/// One for each step of the span, from the store's first on, with the time of the step's end.
#[cfg(feature = "web")]
pub(crate) fn list(
    tx: &mut crate::store::Reader,
    (step, span): (i64, i64),
) -> crate::Result<Vec<(crate::Time, Figures)>> {
    use crate::store::db::{params, sql};

    let rows = tx.query(sql!("SELECT at, figures FROM samples WHERE step = $1"), &params![step], |row| {
        Ok((row.get::<i64>("at")?, row.json::<Figures>("figures")?.unwrap_or_default()))
    })?;
    let rows = std::collections::BTreeMap::from_iter(rows);
    let last = tx.now - tx.now.rem_euclid(step);
    let sample = |slot: i64| {
        let (at, figures) = rows.range(..=slot).next_back()?;
        let end = (slot + step).min(tx.now.max(slot + SPANS[0].0));
        Some((crate::Time(end), if *at == slot { *figures } else { figures.carried() }))
    };
    Ok((0..=span / step).rev().filter_map(|back| sample(last - back * step)).collect())
}

//! The store's past, for graphs.

use serde::{Deserialize, Serialize};

/// How finely the past is sampled, and how far back. Both are in milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Resolution {
    pub step: i64,
    pub kept_for: i64,
}

pub(crate) const SPANS: [Resolution; 3] = [
    Resolution { step: 2000, kept_for: 900_000 },
    Resolution { step: 600_000, kept_for: 86_400_000 },
    Resolution { step: 3_600_000, kept_for: 7 * 86_400_000 },
];
/// Even a slow store is sampled this often, so a longer silence was not measured.
pub(in crate::store) const LONGEST_INTERVAL: i64 = 12_000;

/// What a row of `samples` holds: the latest of the readings within its step.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sample {
    pub taken_at: i64,
    #[serde(flatten)]
    pub figures: Figures,
    pub measured: Measured,
}

/// The store's totals over all queues.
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
    /// The jobs that are ready.
    pub(in crate::store) ready: u64,
    /// The most that have been since the sample before.
    pub(in crate::store) peak_ready: u64,
    /// How long the oldest of them has been due, of those that are not paused and that a host has the work for.
    pub(in crate::store) oldest_ready_ms: u64,
    /// The longest that one has since the sample before.
    pub(in crate::store) peak_oldest_ready_ms: u64,
}

/// What has happened since the sample before, while a host was there to see it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
pub(crate) struct Measured {
    /// For how long that was.
    pub(in crate::store) ms: u64,
    /// The runs that have succeeded, those of polled works too.
    pub(in crate::store) done: u64,
    /// Those that have failed.
    pub(in crate::store) failed: u64,
    /// The jobs that were claimed.
    pub(in crate::store) claimed: u64,
    /// How long those had been due, summed.
    pub(in crate::store) waited_ms: u64,
}

impl Measured {
    pub(in crate::store) fn between(from: &Figures, to: &Figures, ms: i64) -> Self {
        Self {
            ms: ms as u64,
            done: (to.done + to.polled_done).saturating_sub(from.done + from.polled_done),
            failed: (to.failed + to.polled_failed).saturating_sub(from.failed + from.polled_failed),
            claimed: to.claimed.saturating_sub(from.claimed),
            waited_ms: to.waited_ms.saturating_sub(from.waited_ms),
        }
    }
}

impl Sample {
    /// One that stands for both.
    pub(in crate::store) fn followed_by(self, mut later: Self) -> Self {
        later.figures.peak_ready = later.figures.peak_ready.max(self.figures.peak_ready);
        later.figures.peak_oldest_ready_ms = later.figures.peak_oldest_ready_ms.max(self.figures.peak_oldest_ready_ms);
        later.measured.ms += self.measured.ms;
        later.measured.done += self.measured.done;
        later.measured.failed += self.measured.failed;
        later.measured.claimed += self.measured.claimed;
        later.measured.waited_ms += self.measured.waited_ms;
        later
    }
}

#[cfg(feature = "web")]
pub(crate) use reading::{latest, list};

#[cfg(feature = "web")]
mod reading {
    use super::{LONGEST_INTERVAL, Measured, Resolution, SPANS, Sample};
    use crate::{
        Result,
        store::db::{Reader, params, sql},
    };

    /// The present is this long, so that a rate does not depend on which side of a reading a job has ended.
    const PRESENT: i64 = 5000;

    /// Oldest first. A step in which no host has run has none.
    pub(crate) fn list(tx: &mut Reader, Resolution { step, kept_for }: Resolution) -> Result<Vec<Sample>> {
        let sql = sql!("SELECT at, figures FROM samples WHERE step = $1 AND at > $2 AND at <= $3 ORDER BY at");
        let mut before: Option<Sample> = None;
        let now = tx.now;
        tx.query(sql, &params![step, now - kept_for - step, now], |row| {
            let mut sample: Sample = row.json("figures")?.unwrap_or_default();
            // A row of format 2 has only the totals at the end of its step.
            if sample.taken_at == 0 {
                sample.taken_at = now.min(row.get::<i64>("at")? + step);
                sample.measured = Measured::between(&before.unwrap_or(sample).figures, &sample.figures, step);
            }
            before = Some(sample);
            Ok(sample)
        })
    }

    /// The last few seconds as one sample, unless no host has measured them.
    pub(crate) fn latest(tx: &mut Reader) -> Result<Option<Sample>> {
        let recent = list(tx, Resolution { kept_for: LONGEST_INTERVAL, ..SPANS[0] })?;
        let since = recent.last().map_or(0, |last| last.taken_at - PRESENT);
        Ok(recent.into_iter().filter(|sample| sample.taken_at > since).reduce(Sample::followed_by))
    }
}

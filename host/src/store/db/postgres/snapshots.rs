//! Notices another transaction's old snapshot, which keeps vacuum from clearing dead rows.

use std::time::{Duration, Instant};

use super::{pipeline::Pipeline, statements};
use crate::Result;

/// How long a snapshot must stay the oldest to be blamed.
const WARN_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct SnapshotWatch {
    oldest: Option<Snapshot>,
}

struct Snapshot {
    process: i64,
    horizon: String,
    first_seen: Instant,
}

impl SnapshotWatch {
    /// Gives a warning if the same snapshot has been the oldest for too long.
    pub fn check(&mut self, pipeline: &mut Pipeline) -> Result<Option<String>> {
        let mut found = pipeline.query_one(statements::OLDEST_SNAPSHOT, Vec::new())?.decode(|row| {
            Ok(Snapshot { process: row.get("pid")?, horizon: row.get("horizon")?, first_seen: Instant::now() })
        })?;
        match (&self.oldest, found.pop()) {
            (Some(known), Some(found)) if known.process == found.process && known.horizon == found.horizon => {}
            (_, found) => self.oldest = found,
        }
        match self.oldest {
            Some(Snapshot { process, first_seen, .. }) if first_seen.elapsed() > WARN_AFTER => Ok(Some(format!(
                "PostgreSQL process {process} holds an old snapshot, so vacuum cannot clear finished claims and the \
                 tables grow; end its transaction"
            ))),
            _ => Ok(None),
        }
    }
}

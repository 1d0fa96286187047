//! Which files have had their job.
//!
//! A share that is away looks like an empty folder, for any length of time. So a file's absence alone changes nothing:
//! missing files are forgotten only while new ones arrive, which is also the only way in which a record grows.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::folder::Stamp;

/// The files of one part that have had their job, by name.
pub(crate) type Record = BTreeMap<String, Stamp>;

/// How long a missing file is remembered at least, in seconds. Files may arrive in a mount point whose share is away.
const REMEMBERED: u64 = 86_400;
/// Keeps a record small in a folder that very many files pass through.
const MOST_MISSING: usize = 1000;

/// Notes that these files are missing at `now`, and forgets those that have been so for long.
pub(crate) fn note_missing(record: &mut Record, names: Vec<String>, now: u64) {
    let mut missing = Vec::new();
    for name in names {
        if let Some(stamp) = record.get_mut(&name) {
            missing.push((*stamp.missing_since.get_or_insert(now), name));
        }
    }
    missing.sort_by_key(|(since, _)| Reverse(*since));
    for (rank, (since, name)) in missing.iter().enumerate() {
        if rank >= MOST_MISSING || now.saturating_sub(*since) > REMEMBERED {
            record.remove(name);
        }
    }
}

//! The steps that a retry or a fork runs again, as they had ended before. Its first run replays those too.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::JobId;

use crate::{
    Result,
    store::{
        db::{FromRow, Reader, Row, params, sql},
        history::{Entry, event},
    },
};

pub(super) struct NumberedEntry {
    /// The job that runs its instance.
    pub job: JobId,
    pub number: i64,
    pub entry: Entry,
}

impl FromRow for NumberedEntry {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { job: row.get("job")?, number: row.get("number")?, entry: Entry::from_row(row)? })
    }
}

/// A step may have run several times. It has the place of the first, and the kind and the end of the latest.
struct UndoneStep {
    first: i64,
    kind: String,
    end: Option<(i64, Entry)>,
}

/// The beginning and the end of each such step. Takes the instances by their jobs, and the entries that are live.
pub(super) fn read(
    tx: &mut Reader,
    instances: &BTreeMap<JobId, i64>,
    live: &[NumberedEntry],
) -> Result<Vec<NumberedEntry>> {
    let sql = sql!(
        "SELECT CAST($1 AS BIGINT) AS job, number, at, event, step, kind, until, deadline, loose, data, error
         FROM history
         WHERE workflow = $2 AND live = 0 AND step IS NOT NULL AND event <> $3
         ORDER BY number"
    );
    let rows = instances.iter().map(|(job, instance)| params![*job, *instance, event::SIGNALLED]);
    let forgotten = tx.query_each(sql, rows, NumberedEntry::from_row)?;
    let live = live.iter().filter(|it| instances.contains_key(&it.job));
    let live = BTreeSet::from_iter(live.map(|it| (it.job, it.entry.step.clone())));

    let mut steps = BTreeMap::<_, UndoneStep>::new();
    for NumberedEntry { job, number, entry } in forgotten {
        let step = (job, entry.step.clone());
        match (entry.kind.clone(), steps.get_mut(&step)) {
            (Some(kind), earlier) if !live.contains(&step) => {
                let first = earlier.map_or(number, |earlier| earlier.first);
                let end = if event::ends(&entry.event) { Some((number, entry)) } else { None };
                steps.insert(step, UndoneStep { first, kind, end });
            }
            (None, Some(undone)) if event::ends(&entry.event) => _ = undone.end.get_or_insert((number, entry)),
            _ => {}
        }
    }
    let mut entries = Vec::new();
    for ((job, step), UndoneStep { first, kind, end }) in steps {
        let beginning = Entry { kind: Some(kind), ..Entry::new(event::STARTED, step.as_deref()) };
        for (number, entry) in std::iter::once((first, beginning)).chain(end) {
            entries.push(NumberedEntry { job, number, entry: Entry { is_loose: true, is_undone: true, ..entry } });
        }
    }
    Ok(entries)
}

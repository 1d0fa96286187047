//! What runs read of their instances and steps.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use super::{
    steps,
    undone::{self, NumberedEntry},
};
use crate::{
    InstanceState, Result,
    store::{
        db::{FromRow, Reader, Row, params},
        history::{Entry, Journal, JournalPart, Message, Query, Version},
    },
};

impl FromRow for Entry {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            at: row.get("at")?,
            event: row.get("event")?,
            step: row.get("step")?,
            kind: row.get("kind")?,
            until: row.get("until")?,
            deadline: row.get("deadline")?,
            is_loose: row.get("loose")?,
            data: row.get("data")?,
            error: row.get("error")?,
            ..Self::default()
        })
    }
}

impl FromRow for Message {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            number: row.get("number")?,
            at: row.get("at")?,
            name: row.get("name")?,
            is_answer: row.get("is_answer")?,
            data: row.get("data")?,
            error: row.get("error")?,
        })
    }
}

struct InstanceJournal {
    instance: i64,
    has_steps: bool,
    journal: Journal,
}

/// Answers each query, or gives `None` for a job that runs no instance. A call or a compensation is tied to an instance
/// too, and must not be mistaken for it.
pub(crate) fn journals(tx: &mut Reader, queries: &[Query]) -> Result<Vec<Option<Journal>>> {
    let now = tx.now;
    // The counts are read first: a message that comes after them wakes the instance again.
    let of_instances = queries.iter().filter(|query| !matches!(query.wants, JournalPart::Steps));
    let read = |row: &mut Row| -> Result<(JobId, InstanceJournal)> {
        let job = row.get("job")?;
        let instance = row.get("id")?;
        let key = row.get("key")?;
        let version =
            Version { last_save: row.get("last_save")?, entries: row.get("entries")?, received: row.get("received")? };
        let is_closing = row.get::<Option<InstanceState>>("ending")?.is_some();
        let journal = Journal { key, now, version, is_closing, ..Journal::default() };
        Ok((job, InstanceJournal { instance, has_steps: row.get("has_steps")?, journal }))
    };
    let found = tx.query_bulk(|sql| sql.find_instances, of_instances.map(|query| params![query.job]), read)?;
    let mut found = BTreeMap::from_iter(found);

    let mut entries = Vec::new();
    let mut messages = Vec::new();
    let mut with_steps = Vec::new();
    for &Query { job, wants } in queries {
        let Some(InstanceJournal { instance, has_steps, journal: Journal { version, .. } }) = found.get(&job) else {
            if let JournalPart::Steps = wants {
                with_steps.push(job);
            }
            continue;
        };
        let (after_entry, after_message) = match wants {
            JournalPart::Messages(seen) => (None, seen),
            JournalPart::Since(known) if known.last_save == version.last_save => (None, known.received),
            JournalPart::Since(known) => (Some(known.entries), 0),
            // No run has saved anything in an instance that has only been created.
            JournalPart::Instance | JournalPart::Steps if version.entries <= 1 => (None, 0),
            JournalPart::Instance | JournalPart::Steps => (Some(0), 0),
        };
        if let Some(after) = after_entry {
            entries.push(params![job, *instance, after]);
            if *has_steps {
                with_steps.push(job);
            }
        }
        if version.received > after_message {
            messages.push(params![job, *instance, after_message, version.received]);
        }
    }

    let mut entries = tx.query_bulk(|sql| sql.read_history, entries, NumberedEntry::from_row)?;
    let rehearsing = entries.iter().filter(|it| it.entry.asks_for_rehearsal());
    let rehearsing = BTreeMap::from_iter(rehearsing.filter_map(|it| Some((it.job, found.get(&it.job)?.instance))));
    if !rehearsing.is_empty() {
        let undone = undone::read(tx, &rehearsing, &entries)?;
        entries.extend(undone);
    }
    entries.sort_by_key(|it| it.number);
    for NumberedEntry { job, entry, .. } in entries {
        if let Some(found) = found.get_mut(&job) {
            found.journal.history.push(entry);
        }
    }
    let mut messages =
        tx.query_bulk(|sql| sql.read_messages, messages, |row| Ok((row.get("job")?, Message::from_row(row)?)))?;
    messages.sort_by_key(|(_, message): &(JobId, Message)| message.number);
    for (job, message) in messages {
        if let Some(found) = found.get_mut(&job) {
            found.journal.inbox.push(message);
        }
    }

    let mut steps = steps::read(tx, with_steps.into_iter())?;
    let answer = |query: &Query| {
        let mut journal = match query.wants {
            JournalPart::Steps => Journal { now, ..Journal::default() },
            _ => found.remove(&query.job)?.journal,
        };
        journal.history.extend(steps.remove(&query.job).unwrap_or_default());
        Some(journal)
    };
    Ok(queries.iter().map(answer).collect())
}

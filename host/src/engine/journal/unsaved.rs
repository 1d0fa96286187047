//! What a run has recorded, on its way into the store. One save is under way at a time, and the rest gathers.

use std::collections::BTreeSet;

use workrole_plugin::__private::limits::{self, STREAM_BYTES, STREAM_VALUES};

use crate::store::history::{Entry, Open, PlacedValue, Save, event, kind};

/// Past this, the code does not go on until the store has caught up.
const MOST_BYTES: usize = 4 << 20;
/// A step's start is saved with its end, unless the step takes this long.
const LINGER: i64 = 100;
/// A value is saved with the step or the wait that follows it, unless the code takes this long to come to that.
const VALUES_LINGER: i64 = 20;

#[derive(Default)]
pub(super) struct Unsaved {
    pub next: Save,
    bytes: usize,
    /// When the first of the values in `next` was emitted.
    values_since: i64,
    /// The id of the latest save that was sent, or else of the one that the instance had.
    pub last_save: i64,
    /// This run numbers its entries from 1. This is the latest.
    recorded: usize,
    /// The latest that must be saved before a step runs.
    urgent: usize,
    /// The latest that is saved.
    committed: usize,
    sent: Option<Sent>,
    /// The steps whose own code has succeeded since the last save that was committed.
    ran: BTreeSet<String>,
    /// A success is saved, which gives the job its attempts back.
    pub has_progressed: bool,
}

struct Sent {
    after: i64,
    up_to: usize,
    is_progress: bool,
    /// Those of its entries that would stand if it were refused.
    successes: Vec<Entry>,
}

impl Unsaved {
    /// Gives the entry's number.
    pub fn add(&mut self, entry: Entry) -> usize {
        self.recorded += 1;
        let kind = entry.kind.as_deref();
        let replay_would_record_it =
            kind == Some(kind::PATCH) || entry.event == event::STARTED && kind == Some(kind::STEP);
        if !replay_would_record_it {
            self.urgent = self.recorded;
        }
        self.bytes += entry.bytes();
        self.next.entries.push(entry);
        self.recorded
    }

    pub fn add_job(&mut self, job: workrole_plugin::__private::protocol::Job) {
        self.bytes += job.payload.get().len();
        self.next.jobs.push(job);
    }

    pub fn check_room_to_emit(&self, value: &str) -> limits::Check {
        if self.next.values.len() < STREAM_VALUES && self.bytes + value.len() <= STREAM_BYTES {
            return Ok(());
        }
        Err("the stream is at its limit of 100,000 values or 32 MiB; emit less".into())
    }

    /// No step runs before it is saved, or that step's own values could overtake it.
    pub fn add_value(&mut self, now: i64, value: PlacedValue) {
        if self.next.values.is_empty() {
            self.values_since = now;
        }
        self.recorded += 1;
        self.make_urgent();
        self.bytes += value.value.len();
        self.next.values.push(value);
    }

    pub fn note_success(&mut self, step: &str) {
        self.ran.insert(step.into());
    }

    pub fn make_urgent(&mut self) {
        self.urgent = self.recorded;
    }

    pub fn recorded(&self) -> usize {
        self.recorded
    }

    pub fn urgent(&self) -> usize {
        self.urgent
    }

    pub fn is_committed(&self, entry: usize) -> bool {
        entry <= self.committed
    }

    pub fn is_large(&self) -> bool {
        self.bytes > MOST_BYTES
    }

    /// When the next save is due, if somebody waits for it or a step runs meanwhile.
    pub fn due(&self) -> Option<i64> {
        if self.values_due().is_some() {
            return Some(self.values_since);
        }
        if self.sent.is_some() {
            return None;
        }
        let first = self.next.entries.first()?;
        Some(if self.urgent > self.committed { first.at } else { first.at + LINGER })
    }

    /// The same while the code itself goes on.
    pub fn values_due(&self) -> Option<i64> {
        if self.sent.is_some() || self.next.values.is_empty() {
            return None;
        }
        Some(self.values_since + VALUES_LINGER)
    }

    pub fn take(&mut self, id: i64, open: Vec<Open>, received: i64) -> Save {
        let after = std::mem::replace(&mut self.last_save, id);
        let save = Save { id, after, open, received, ..std::mem::take(&mut self.next) };
        let successes = save.entries.iter().filter(|entry| self.is_success(entry)).cloned().collect();
        self.sent = Some(Sent { after, up_to: self.recorded, is_progress: save.is_progress(), successes });
        self.ran.clear();
        self.bytes = 0;
        save
    }

    fn is_success(&self, entry: &Entry) -> bool {
        matches!(&*entry.event, event::STARTED | event::DONE)
            && entry.step.as_ref().is_some_and(|it| self.ran.contains(it))
    }

    pub fn committed(&mut self) {
        if let Some(sent) = self.sent.take() {
            self.committed = sent.up_to;
            self.has_progressed |= sent.is_progress;
        }
    }

    /// Keeps only what steps have really done. All that came before those is committed.
    pub fn refused(&mut self) {
        let Some(Sent { after, mut successes, .. }) = self.sent.take() else { return };
        successes.extend(self.next.entries.iter().filter(|entry| self.is_success(entry)).cloned());
        self.next = Save { entries: successes, ..Save::default() };
        self.last_save = after;
    }
}

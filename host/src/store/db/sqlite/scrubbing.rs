//! Clearing the bytes of what has been erased, where `secure_delete` does not reach.
//!
//! The write-ahead log keeps old versions of pages until it is emptied. And when SQLite moves a row to another page, it
//! sometimes leaves a copy in the unused middle of the first, which only a rewrite of the file removes.

use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::{neighbours::Neighbours, open};

/// A rewrite holds up every writer, and takes a fraction of a second up to this size.
const REWRITE_BYTES: i64 = 32 << 20;
/// How often a host empties the log, for what retention removes and for what another process could not clear.
const INTERVAL: Duration = Duration::from_secs(60);
/// How long one try to empty it waits for readers, while it holds up every writer.
const WAIT: Duration = Duration::from_millis(100);
/// How often that is tried after an erasure.
const TRIES: u32 = 10;

pub(super) struct Scrubber {
    has_erased: bool,
    is_due: bool,
    tried_at: Instant,
}

impl Scrubber {
    pub fn new() -> Self {
        Self { has_erased: false, is_due: false, tried_at: Instant::now() }
    }

    pub fn note_erasure(&mut self) {
        self.has_erased = true;
    }

    pub fn note_sweep(&mut self) {
        self.is_due = self.tried_at.elapsed() > INTERVAL;
    }

    /// The commit stands whatever happens here, so a failure is only logged.
    pub fn after_commit(&mut self, connection: &mut Connection, neighbours: &Neighbours) {
        if !self.has_erased && !self.is_due {
            return;
        }
        let scrubbed = match self.has_erased {
            true => scrub(connection, neighbours),
            false => empty_log(connection, neighbours).map(drop),
        };
        if let Err(error) = scrubbed {
            tracing::warn!(%error, "cannot clear erased data from the store's files");
        }
        *self = Self::new();
    }
}

fn scrub(connection: &mut Connection, neighbours: &Neighbours) -> rusqlite::Result<()> {
    let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    if connection.query_row(sql, [], |row| row.get::<_, i64>(0))? <= REWRITE_BYTES {
        let _turn = neighbours.take_turn();
        connection.execute_batch("VACUUM")?;
    }
    for _ in 0..TRIES {
        if empty_log(connection, neighbours)? {
            return Ok(());
        }
        // SQLite does not wait for another connection's checkpoint.
        std::thread::sleep(WAIT / 2);
    }
    tracing::warn!(
        "a reader keeps the erased data in the store's files; a host clears it within a minute of that read's end"
    );
    Ok(())
}

/// False if another connection is in the way.
fn empty_log(connection: &mut Connection, neighbours: &Neighbours) -> rusqlite::Result<bool> {
    let _turn = neighbours.take_turn();
    connection.busy_timeout(WAIT)?;
    let is_busy = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    connection.busy_handler(Some(open::wait))?;
    Ok(!is_busy?)
}

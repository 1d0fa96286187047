//! Empties the write-ahead log, which keeps old versions of pages, and so the bytes of what has been erased.

use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::{open, side_files::SideFiles};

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
    pub fn after_commit(&mut self, connection: &mut Connection, side_files: &SideFiles) {
        if !self.has_erased && !self.is_due {
            return;
        }
        let scrubbed =
            if self.has_erased { scrub(connection, side_files) } else { empty_log(connection, side_files).map(drop) };
        if let Err(error) = scrubbed {
            tracing::warn!(%error, "cannot clear erased data from the store's files");
        }
        *self = Self::new();
    }
}

fn scrub(connection: &mut Connection, side_files: &SideFiles) -> rusqlite::Result<()> {
    for _ in 0..TRIES {
        if empty_log(connection, side_files)? {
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
fn empty_log(connection: &mut Connection, side_files: &SideFiles) -> rusqlite::Result<bool> {
    let _turn = side_files.take_turn();
    connection.busy_timeout(WAIT)?;
    let is_busy = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>("busy"));
    connection.busy_handler(Some(open::wait))?;
    // A cached page may still have a copy in its unused space, and would bring it into the new log.
    connection.execute_batch("PRAGMA shrink_memory")?;
    Ok(!is_busy?)
}

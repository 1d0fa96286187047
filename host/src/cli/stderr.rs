//! Stderr behind a thread of its own, so that a reader who has stopped reading holds up neither the host nor its exit.

use std::{
    io::{self, Write},
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tracing::Metadata;
use tracing_subscriber::fmt::MakeWriter;

use crate::lock;

/// Past so much of its own lines, the host waits for the reader.
const MOST_OWN_BYTES: usize = 1 << 20;
/// Past so much in all, the lines of works are dropped. They never wait, since the outcomes of other jobs come behind
/// them.
const MOST_BYTES: usize = 8 << 20;
/// A reader that takes nothing for this long is stuck, and not merely slow.
const STUCK_AFTER: Duration = Duration::from_secs(2);
const PIPE_WRITE_BYTES: usize = 4096;

static BACKLOG: Mutex<Backlog> =
    Mutex::new(Backlog { bytes: Vec::new(), own: 0, writing: false, writes: 0, stuck: false, dropped: 0 });
static ARRIVED: Condvar = Condvar::new();
static TAKEN: Condvar = Condvar::new();

struct Backlog {
    bytes: Vec<u8>,
    /// How many of them are the host's own.
    own: usize,
    /// Whether the thread holds bytes that it has not written yet.
    writing: bool,
    /// Rises while the reader reads.
    writes: u64,
    stuck: bool,
    dropped: u64,
}

pub(super) struct Stderr;

impl MakeWriter<'_> for Stderr {
    type Writer = Lines;

    fn make_writer(&self) -> Lines {
        Lines { are_own: true }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Lines {
        Lines { are_own: event.target().split("::").next() == Some(env!("CARGO_CRATE_NAME")) }
    }
}

/// Takes one whole line with each write.
pub(super) struct Lines {
    are_own: bool,
}

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let is_full = |backlog: &Backlog| {
            if self.are_own { backlog.own >= MOST_OWN_BYTES } else { backlog.bytes.len() >= MOST_BYTES }
        };
        let mut backlog = wait_while(|backlog| self.are_own && is_full(backlog));
        if is_full(&backlog) {
            backlog.dropped += 1;
        } else {
            backlog.bytes.extend_from_slice(line);
            backlog.own += if self.are_own { line.len() } else { 0 };
            if !backlog.writing {
                ARRIVED.notify_one();
            }
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn start() -> io::Result<()> {
    std::thread::Builder::new().name("workrole-log".into()).spawn(drain).map(drop)
}

/// Waits until every line is out, or the reader is stuck.
pub(super) fn flush() {
    drop(wait_while(|backlog| backlog.writing || !backlog.bytes.is_empty()));
}

fn wait_while(condition: impl Fn(&Backlog) -> bool) -> MutexGuard<'static, Backlog> {
    let mut backlog = lock(&BACKLOG);
    while condition(&backlog) && !backlog.stuck {
        let before = backlog.writes;
        let waited = TAKEN.wait_timeout_while(backlog, STUCK_AFTER, |backlog| condition(backlog));
        backlog = waited.unwrap_or_else(PoisonError::into_inner).0;
        backlog.stuck = condition(&backlog) && backlog.writes == before;
    }
    backlog
}

fn drain() {
    let mut taken = Vec::new();
    loop {
        let waited = ARRIVED.wait_while(lock(&BACKLOG), |backlog| backlog.bytes.is_empty());
        let mut backlog = waited.unwrap_or_else(PoisonError::into_inner);
        std::mem::swap(&mut taken, &mut backlog.bytes);
        backlog.own = 0;
        backlog.writing = true;
        let dropped = std::mem::take(&mut backlog.dropped);
        drop(backlog);
        TAKEN.notify_all();
        if dropped > 0 {
            tracing::warn!(lines = dropped, "log lines were dropped, since stderr was read too slowly");
        }
        write_out(&taken);
        taken.clear();
        taken.shrink_to(MOST_OWN_BYTES);
        lock(&BACKLOG).writing = false;
        TAKEN.notify_all();
    }
}

/// In whole lines, and in pieces that a pipe takes at once, so that what a child process prints cannot split a line.
fn write_out(mut lines: &[u8]) {
    let is_end = |byte: &u8| *byte == b'\n';
    while !lines.is_empty() {
        let end = lines[..lines.len().min(PIPE_WRITE_BYTES)]
            .iter()
            .rposition(is_end)
            .or_else(|| lines.iter().position(is_end));
        let (piece, rest) = lines.split_at(end.map_or(lines.len(), |end| end + 1));
        _ = io::stderr().write_all(piece);
        lines = rest;
        let mut backlog = lock(&BACKLOG);
        backlog.writes += 1;
        backlog.stuck = false;
    }
}

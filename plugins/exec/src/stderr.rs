//! A program's stderr: its end goes into the error, and into the job's log as it comes.

use std::time::Duration;

use tokio::{
    io::AsyncReadExt,
    process::ChildStderr,
    time::{Instant, sleep_until},
};
use workrole_plugin::{__private::limits::LOG_BYTES, prelude::*};

const ERROR_BYTES: usize = 4 << 10;
/// So that a program which floods costs the host little.
const PAUSE: Duration = Duration::from_millis(100);

/// What the job's log has not had yet. It gets the rest also when the run is dropped.
struct Unlogged<'a> {
    ctx: &'a Context,
    bytes: Vec<u8>,
}

impl Unlogged<'_> {
    fn send(&mut self, bytes: usize) {
        if bytes > 0 && (self.ctx.job_id().is_some() || !self.ctx.jobs().is_empty()) {
            self.ctx.log_output(String::from_utf8_lossy(&self.bytes[..bytes]).into());
        }
        self.bytes.drain(..bytes);
    }
}

impl Drop for Unlogged<'_> {
    fn drop(&mut self) {
        self.send(self.bytes.len());
    }
}

pub(crate) async fn read(ctx: &Context, pipe: Option<ChildStderr>, tail: &mut Vec<u8>) -> Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let mut chunk = Vec::new();
    let mut unlogged = Unlogged { ctx, bytes: Vec::new() };
    let mut due = None;
    loop {
        chunk.reserve(LOG_BYTES);
        tokio::select! {
            read = pipe.read_buf(&mut chunk) => {
                if read? == 0 {
                    return Ok(());
                }
                keep_end(tail, &chunk, ERROR_BYTES);
                // More than the host keeps, so that it knows of the cut.
                keep_end(&mut unlogged.bytes, &chunk, 2 * LOG_BYTES);
                chunk.clear();
                due.get_or_insert_with(|| Instant::now() + PAUSE);
            }
            () = async { sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => {
                // Whole lines, since the host could not tell that a part is one of a secret.
                unlogged.send(unlogged.bytes.iter().rposition(|byte| b"\n\r".contains(byte)).map_or(0, |last| last + 1));
                due = None;
            }
        }
    }
}

fn keep_end(tail: &mut Vec<u8>, more: &[u8], most: usize) {
    tail.extend(more);
    if let Some(cut @ 1..) = tail.len().checked_sub(most) {
        // The rest of a word that is cut goes too, since the host could not tell that it is part of a secret.
        let rest = tail[cut..].iter().take(512).position(u8::is_ascii_whitespace);
        tail.drain(..cut + rest.unwrap_or(0));
    }
}

//! Input for a debugger. A plugin's process is not in the terminal's foreground, so the host reads for it.

use std::io::{self, IsTerminal};

use crate::{Error, Result};

/// It blocks until somebody types.
pub(super) fn read_line() -> Result<String> {
    if !io::stdin().is_terminal() || !is_in_foreground() {
        return Err(Error::invalid("a debugger needs the host to run in the foreground of a terminal"));
    }
    let mut line = String::new();
    io::stdin().read_line(&mut line).map_err(|error| Error::failed(format!("cannot read the terminal: {error}")))?;
    Ok(line)
}

/// Reading in the background would stop the whole host.
#[cfg(unix)]
fn is_in_foreground() -> bool {
    // SAFETY: neither call touches memory.
    let (foreground, own) = unsafe { (libc::tcgetpgrp(libc::STDIN_FILENO), libc::getpgrp()) };
    // A terminal that does not control this process has no foreground for it, and stops nobody.
    foreground == own || foreground < 0
}

#[cfg(not(unix))]
fn is_in_foreground() -> bool {
    true
}

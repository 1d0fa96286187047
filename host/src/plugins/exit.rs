//! How a process has ended.

use std::process::ExitStatus;

pub(super) fn describe(status: ExitStatus) -> String {
    match status.code() {
        Some(code @ 0..=255) => format!("exited with code {code}"),
        _ => format!("crashed ({status})"),
    }
}

/// Ends this process as a program has, so that the host can tell how that was.
pub(super) fn end_as(status: ExitStatus) -> ! {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        // SAFETY: the one pointer is to a live value. The program has left its own core file, if any.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().unwrap_or(1))
}

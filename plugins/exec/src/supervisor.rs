//! A process between the work and its program, which sees to it that nothing outlives either.
//!
//! As a subreaper it inherits every orphan below it, so it finds even those that began a session of their own. It is
//! a fork of a threaded process that never calls `exec`: nothing that it runs may allocate, lock or panic.

use std::{
    io::{self, Write},
    mem::zeroed,
    os::fd::AsRawFd,
    ptr::null_mut,
};

use libc::{c_int, pid_t};
use tokio::process::Command;

/// The supervisor's only two descriptors.
const LIFELINE: c_int = 0;
const CHILD_SIGNALS: c_int = 1;

/// Makes `command` start under a supervisor. A byte in the returned pipe asks the tree to end, and closing it kills it.
pub(crate) fn interpose(command: &mut Command) -> io::Result<io::PipeWriter> {
    let (watched, held) = io::pipe()?;
    // SAFETY: `split` makes only system calls that are safe after a fork.
    unsafe { command.pre_exec(move || split(watched.as_raw_fd())) };
    Ok(held)
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Forks, and returns only in the process that is to become the program.
fn split(lifeline: c_int) -> io::Result<()> {
    // SAFETY: the pointers are to live locals, for which zeroes are valid. The descriptors that are replaced belong to
    // code that this process never returns to.
    unsafe {
        // With every signal blocked, the host's handlers never run here, and a script's `kill 0` does no harm.
        let mut signals = zeroed();
        let mut before = zeroed();
        libc::sigfillset(&mut signals);
        libc::sigprocmask(libc::SIG_SETMASK, &signals, &mut before);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGCHLD);
        let child_signals = checked(libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
        checked(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong))?;
        let program = checked(libc::fork())?;
        if program == 0 {
            libc::sigprocmask(libc::SIG_SETMASK, &before, null_mut());
            return Ok(());
        }
        libc::prctl(libc::PR_SET_NAME, c"exec-supervisor".as_ptr());
        libc::dup2(lifeline, LIFELINE);
        libc::dup2(child_signals, CHILD_SIGNALS);
        close_from(2);
        let status = watch(program);
        kill_descendants();
        exit_like(status)
    }
}

/// # Safety
/// Nothing may use these descriptors afterwards.
unsafe fn close_from(first: c_int) {
    // SAFETY: the caller gives the descriptors up, and `limit` is a live local.
    unsafe {
        // `close_range` came with Linux 5.9.
        if libc::syscall(libc::SYS_close_range, first, c_int::MAX, 0) != 0 {
            let mut limit: libc::rlimit = zeroed();
            libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
            for descriptor in first..limit.rlim_cur.min(1 << 20) as c_int {
                libc::close(descriptor);
            }
        }
    }
}

/// Reaps orphans until the program ends, which gives its wait status, or until the lifeline closes.
///
/// Once the tree is asked to end, all of it is awaited: a shell dies at once, while what it started still cleans up.
fn watch(program: pid_t) -> Option<c_int> {
    let mut watched = [LIFELINE, CHILD_SIGNALS].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let (mut status, mut bytes) = (0, [0u8; size_of::<libc::signalfd_siginfo>()]);
    let mut outcome = None;
    let mut asked = false;
    loop {
        // SAFETY: each pointer is to a live local of at least the stated length.
        unsafe {
            libc::poll(watched.as_mut_ptr(), 2, -1);
            if watched[0].revents != 0 {
                if libc::read(LIFELINE, bytes.as_mut_ptr().cast(), 1) != 1 {
                    return None;
                }
                asked = true;
                terminate();
            }
            libc::read(CHILD_SIGNALS, bytes.as_mut_ptr().cast(), bytes.len());
            let none_left = loop {
                match libc::waitpid(-1, &mut status, libc::WNOHANG) {
                    ended if ended == program => outcome = Some(status),
                    ended @ ..=0 => break ended < 0,
                    _ => {}
                }
            };
            if outcome.is_some() && (none_left || !asked) {
                return outcome;
            }
        }
    }
}

/// Sends SIGTERM to each descendant that has left this process's group, and then to that.
fn terminate() {
    terminate_below(None, 16);
    // SAFETY: no pointers. The signal is blocked here.
    unsafe { libc::kill(0, libc::SIGTERM) };
}

/// Children come before their parents, whose end would move them out of the list.
fn terminate_below(parent: Option<pid_t>, depth: u32) {
    for child in children(parent, &mut [0; 4096]).filter(|_| depth > 0) {
        terminate_below(Some(child), depth - 1);
        // SAFETY: no pointers.
        unsafe {
            if libc::getpgid(child) != libc::getpgrp() {
                libc::kill(child, libc::SIGTERM);
            }
        }
    }
}

/// With no `parent`, this process's own.
fn children(parent: Option<pid_t>, list: &mut [u8; 4096]) -> impl Iterator<Item = pid_t> + Clone {
    let mut path = [0u8; 64];
    _ = match parent {
        Some(id) => write!(&mut path[..63], "/proc/{id}/task/{id}/children"),
        None => write!(&mut path[..63], "/proc/thread-self/children"),
    };
    // SAFETY: the path ends in NUL, and the buffer has the stated length.
    let length = unsafe {
        let file = libc::open(path.as_ptr().cast(), libc::O_RDONLY);
        let length = libc::read(file, list.as_mut_ptr().cast(), list.len());
        libc::close(file);
        length
    };
    // A number that the buffer cut short has no space after it, and is left out.
    let words = list.get(..length.max(0) as usize).unwrap_or_default().split_inclusive(|&byte| byte == b' ');
    words.filter_map(|word| str::from_utf8(word).ok()?.strip_suffix(' ')?.parse().ok())
}

/// Kills a generation at a time: the children of the dead become this process's own.
fn kill_descendants() {
    let mut list = [0; 4096];
    loop {
        let children = children(None, &mut list);
        // SAFETY: no pointers. A child keeps its number until it is reaped here, so no stranger is hit.
        let kill = |&child: &pid_t| unsafe { libc::kill(child, libc::SIGKILL) } == 0;
        if children.clone().filter(kill).count() == 0 {
            return;
        }
        // Asking again passes over another user's process, which cannot be killed and so must not be awaited.
        for child in children.filter(kill) {
            // SAFETY: a null status is allowed.
            unsafe { libc::waitpid(child, null_mut(), 0) };
        }
    }
}

fn exit_like(status: Option<c_int>) -> ! {
    // SAFETY: the pointers are to a live local, for which zeroes are valid.
    unsafe {
        match status {
            Some(status) if libc::WIFEXITED(status) => libc::_exit(libc::WEXITSTATUS(status)),
            Some(status) => {
                let signal = libc::WTERMSIG(status);
                let mut only = zeroed();
                // A core file of this process would be a copy of the host's memory.
                libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
                libc::signal(signal, libc::SIG_DFL);
                libc::sigaddset(&mut only, signal);
                libc::sigprocmask(libc::SIG_UNBLOCK, &only, null_mut());
                libc::kill(libc::getpid(), signal);
            }
            // Where /proc lists no children, the group is all that can be found.
            None => _ = libc::kill(0, libc::SIGKILL),
        }
        libc::_exit(1)
    }
}

//! As a container's first process, `run` starts itself again, and stays behind as that one's init.
//!
//! Process 1 inherits every orphan, such as what a killed plugin had started, and only it can reap them. The host cannot
//! wait for any child itself, since it would take the ends of its own from those who wait for them.

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitCode, ExitStatus},
};

pub(super) fn run() -> ExitCode {
    match serve() {
        Ok(status) => match (status.code(), status.signal()) {
            (Some(code), _) => ExitCode::from(code as u8),
            (None, Some(signal)) => ExitCode::from(128 + signal as u8),
            (None, None) => ExitCode::FAILURE,
        },
        Err(error) => {
            eprintln!("cannot start the host under process 1: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> io::Result<ExitStatus> {
    // SAFETY: zeroes are valid for both types, and every pointer is to a live local. The closure makes one system call
    // between fork and exec, which allocates and locks nothing.
    unsafe {
        let (mut signals, mut info): (libc::sigset_t, libc::siginfo_t) = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        for signal in [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            libc::sigaddset(&mut signals, signal);
        }
        libc::sigprocmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
        let mut words = std::env::args_os();
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0(words.next().unwrap_or_default()).args(words);
        command.pre_exec(move || Ok(_ = libc::sigprocmask(libc::SIG_UNBLOCK, &signals, std::ptr::null_mut())));
        let host = command.spawn()?.id() as libc::pid_t;
        let mut status = 0;
        loop {
            match libc::waitpid(-1, &mut status, libc::WNOHANG) {
                ended if ended == host => return Ok(ExitStatus::from_raw(status)),
                0 => {}
                -1 => return Err(io::Error::last_os_error()),
                _ => continue,
            }
            let signal = libc::sigwaitinfo(&signals, &mut info);
            // A terminal's Ctrl-C has reached the host too, and a second would cut its drain short.
            if signal > 0 && signal != libc::SIGCHLD && (signal, info.si_code) != (libc::SIGINT, libc::SI_KERNEL) {
                libc::kill(host, signal);
            }
        }
    }
}

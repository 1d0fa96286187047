//! A child's way to its host, which it starts with as its standard input and output.

use std::{
    fs::File,
    io::{self, Write},
};

use workrole_plugin::__private::protocol::{self, ToHost};

pub(super) struct Pipes {
    pub from_host: File,
    pub to_host: File,
}

pub(super) fn refuse(mut output: &File, reason: String) -> io::Result<()> {
    let mut message = Vec::new();
    protocol::write(&mut message, &ToHost::Refused { reason });
    output.write_all(&message)
}

/// Moves the pipes out of the plugin's reach: what it prints goes to the host's stderr, and it reads nothing.
#[cfg(unix)]
pub(super) fn take() -> io::Result<Pipes> {
    use std::os::fd::{AsFd, AsRawFd};
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let nothing = File::open("/dev/null")?;
    // SAFETY: the descriptors are open, and the name is a terminated string. Rust's start-up, which has not run,
    // would have ignored SIGPIPE too.
    unsafe {
        libc::dup2(nothing.as_raw_fd(), 0);
        libc::dup2(2, 1);
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        #[cfg(target_os = "linux")]
        libc::prctl(libc::PR_SET_NAME, c"workrole-plugin".as_ptr());
    }
    Ok(Pipes { from_host: input.into(), to_host: output.into() })
}

#[cfg(windows)]
pub(super) fn take() -> io::Result<Pipes> {
    use std::os::windows::io::AsHandle;
    use windows_sys::Win32::System::Console::{STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, SetStdHandle};
    let input = io::stdin().as_handle().try_clone_to_owned()?;
    let output = io::stdout().as_handle().try_clone_to_owned()?;
    // SAFETY: the name is a terminated string, and the descriptors and their handles stay open for good. The C runtime
    // keeps its own table, so both it and the process's handles are changed.
    unsafe {
        let nothing = libc::open(c"NUL".as_ptr(), libc::O_RDWR);
        libc::dup2(nothing, 0);
        libc::dup2(if libc::get_osfhandle(2) < 0 { nothing } else { 2 }, 1);
        SetStdHandle(STD_INPUT_HANDLE, libc::get_osfhandle(0) as _);
        SetStdHandle(STD_OUTPUT_HANDLE, libc::get_osfhandle(1) as _);
    }
    Ok(Pipes { from_host: input.into(), to_host: output.into() })
}

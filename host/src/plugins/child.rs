//! A plugin's child process, from the inside: it loads one library, or keeps one program, and relays its messages.
//!
//! The host starts its own program again, and the child is caught here before `main`. So isolation works in any
//! application or test that links this crate, with no helper to install and no call to remember.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use workrole_plugin::__private::protocol::{self, ToHost};

use super::library::Library;
use crate::{config::Follower, lock};

pub(super) const LIBRARY: &str = "WORKROLE_CHILD_LIBRARY";
pub(super) const ORIGINAL: &str = "WORKROLE_CHILD_ORIGINAL";
/// A `Program`, in place of those two.
pub(super) const PROGRAM: &str = "WORKROLE_CHILD_PROGRAM";
/// The folder that the host works in, if the host follows it.
pub(super) const FOLDER: &str = "WORKROLE_CHILD_FOLDER";
const FOLLOW_EVERY: Duration = Duration::from_millis(50);

// SAFETY: the C runtime calls each pointer in these sections once, before `main`, and this is such a function.
#[used]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(any(windows, target_vendor = "apple")), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    let (library, program) = (std::env::var_os(LIBRARY).zip(std::env::var_os(ORIGINAL)), std::env::var(PROGRAM));
    if library.is_none() && program.is_err() {
        return;
    }
    let follower = std::env::var_os(FOLDER).map(|folder| Follower::new(folder.into()));
    // SAFETY: there is no other thread yet. A program that the plugin starts must not become a child in its turn.
    unsafe { [LIBRARY, ORIGINAL, PROGRAM, FOLDER].into_iter().for_each(|name| std::env::remove_var(name)) };
    let served = prepare().and_then(|(input, output)| match library {
        Some((library, original)) => serve(library.as_ref(), original.as_ref(), follower, input, output),
        None => super::program::keep(&program.unwrap_or_default(), input, output),
    });
    if let Err(error) = served {
        _ = writeln!(io::stderr(), "workrole: a plugin's process failed: {error}");
    }
    end();
}

/// Gives the pipes from and to the host.
fn prepare() -> io::Result<(File, File)> {
    #[cfg(target_os = "linux")]
    super::privileges::give_up()?;
    let (input, output) = take_pipes()?;
    #[cfg(unix)]
    outlive_nobody(input.try_clone()?)?;
    Ok((input, output))
}

fn serve(
    library: &Path,
    original: &Path,
    mut follower: Option<Follower>,
    mut input: File,
    output: File,
) -> io::Result<()> {
    crate::memory::give_back();
    let output = Arc::new(Mutex::new(output));
    let sent = output.clone();
    let library = match Library::open(library, original, Box::new(move |bytes| _ = lock(&sent).write_all(bytes))) {
        Ok(library) => library,
        Err(reason) => return refuse(&lock(&output), reason),
    };
    let (mut buffer, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    let mut followed = Instant::now();
    loop {
        match input.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => break,
            Ok(read) => buffer.extend(&chunk[..read]),
        }
        if let Some(follower) = follower.as_mut().filter(|_| followed.elapsed() > FOLLOW_EVERY) {
            // A folder that is gone is the host's to report.
            (_, followed) = (follower.follow(), Instant::now());
        }
        let whole = protocol::whole(&buffer);
        if whole > 0 {
            library.call(&buffer[..whole]);
            buffer.drain(..whole);
            buffer.shrink_to(2 * chunk.len());
        }
    }
    library.shutdown();
    Ok(())
}

pub(super) fn refuse(mut output: &File, reason: String) -> io::Result<()> {
    let mut message = Vec::new();
    protocol::write(&mut message, &ToHost::Refused { reason });
    output.write_all(&message)
}

/// Moves the pipes out of the plugin's reach: what it prints goes to the host's stderr, and it reads nothing.
#[cfg(unix)]
fn take_pipes() -> io::Result<(File, File)> {
    use std::os::fd::{AsFd, AsRawFd};
    let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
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
    Ok((input.into(), output.into()))
}

#[cfg(windows)]
fn take_pipes() -> io::Result<(File, File)> {
    use std::os::windows::io::AsHandle;
    use windows_sys::Win32::System::Console::{STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, SetStdHandle};
    let (input, output) =
        (io::stdin().as_handle().try_clone_to_owned()?, io::stdout().as_handle().try_clone_to_owned()?);
    // SAFETY: the name is a terminated string, and the descriptors and their handles stay open for good. The C runtime
    // keeps its own table, so both it and the process's handles are changed.
    unsafe {
        let nothing = libc::open(c"NUL".as_ptr(), libc::O_RDWR);
        libc::dup2(nothing, 0);
        libc::dup2(if libc::get_osfhandle(2) < 0 { nothing } else { 2 }, 1);
        SetStdHandle(STD_INPUT_HANDLE, libc::get_osfhandle(0) as _);
        SetStdHandle(STD_OUTPUT_HANDLE, libc::get_osfhandle(1) as _);
    }
    Ok((input.into(), output.into()))
}

/// Ends the process soon after the host's end of the pipe closes, whatever the plugin is doing. On Windows the job
/// object sees to that.
#[cfg(unix)]
fn outlive_nobody(input: File) -> io::Result<()> {
    let watch = move || {
        let mut hang_up = libc::pollfd { fd: std::os::fd::AsRawFd::as_raw_fd(&input), events: 0, revents: 0 };
        // SAFETY: it points at one `pollfd`, whose descriptor is open.
        while unsafe { libc::poll(&raw mut hang_up, 1, -1) } < 1 {}
        std::thread::sleep(Duration::from_millis(700));
        end();
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

/// Takes along whatever the plugin has started.
fn end() -> ! {
    #[cfg(target_os = "linux")]
    if let Ok(mark) = std::env::var(super::tree::MARK) {
        super::tree::kill(std::process::id().cast_signed(), &mark);
    }
    #[cfg(unix)]
    // SAFETY: it touches no memory, and only a group that this process leads is hit.
    unsafe {
        libc::killpg(libc::getpid(), libc::SIGKILL);
    }
    std::process::exit(0)
}

//! A plugin's child process, from the inside: it loads one library, or keeps one program, and relays its messages.
//!
//! The host starts its own program again, and the child is caught here before `main`. So isolation works in any
//! application or test that links this crate, with no helper to install and no call to remember.

mod keeper;
mod pipes;
#[cfg(target_os = "linux")]
mod privileges;

use std::{
    env,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use workrole_plugin::__private::protocol;

use super::library::Library;
use crate::{lock, paths::FolderFollower};
use pipes::Pipes;

pub(super) const LIBRARY: &str = "WORKROLE_CHILD_LIBRARY";
pub(super) const ORIGINAL: &str = "WORKROLE_CHILD_ORIGINAL";
/// A `Program`, in place of those two.
pub(super) const PROGRAM: &str = "WORKROLE_CHILD_PROGRAM";
/// The folder that the host works in, if the host follows it.
pub(super) const FOLDER: &str = "WORKROLE_CHILD_FOLDER";
const FOLLOW_EVERY: Duration = Duration::from_millis(50);
/// How long a plugin gets to end by itself once the host has hung up.
#[cfg(unix)]
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(700);

// SAFETY: the C runtime calls each pointer in these sections once, before `main`, and this is such a function.
#[used]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(any(windows, target_vendor = "apple")), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = before_main;

/// What the host has started this process for.
enum Role {
    Library { copy: PathBuf, original: PathBuf },
    Program { json: String },
}

impl Role {
    fn from_env() -> Option<Self> {
        match (env::var_os(LIBRARY), env::var_os(ORIGINAL)) {
            (Some(copy), Some(original)) => Some(Self::Library { copy: copy.into(), original: original.into() }),
            _ => Some(Self::Program { json: env::var(PROGRAM).ok()? }),
        }
    }
}

extern "C" fn before_main() {
    let Some(task) = Role::from_env() else { return };
    if let Err(error) = run(task) {
        _ = writeln!(io::stderr(), "workrole: a plugin's process failed: {error}");
    }
    end();
}

fn run(task: Role) -> io::Result<()> {
    let follower = env::var_os(FOLDER).map(|folder| FolderFollower::new(folder.into()));
    // A program that the plugin starts must not become a child in its turn.
    for name in [LIBRARY, ORIGINAL, PROGRAM, FOLDER] {
        // SAFETY: there is no other thread yet.
        unsafe { env::remove_var(name) };
    }
    #[cfg(target_os = "linux")]
    privileges::give_up()?;
    #[cfg(windows)]
    crash_without_dialog();
    let pipes = pipes::take()?;
    #[cfg(unix)]
    end_with_host(pipes.from_host.try_clone()?)?;
    match task {
        Role::Library { copy, original } => serve(&copy, &original, follower, pipes),
        Role::Program { json } => keeper::keep(serde_json::from_str(&json)?, pipes),
    }
}

/// Windows would keep a crashed process until somebody closes a dialog. What this one starts inherits the setting.
#[cfg(windows)]
fn crash_without_dialog() {
    use windows_sys::Win32::System::Diagnostics::Debug::{GetErrorMode, SEM_NOGPFAULTERRORBOX, SetErrorMode};
    // SAFETY: neither call takes a pointer.
    unsafe { SetErrorMode(GetErrorMode() | SEM_NOGPFAULTERRORBOX) };
}

fn serve(copy: &Path, original: &Path, mut follower: Option<FolderFollower>, pipes: Pipes) -> io::Result<()> {
    crate::memory::give_back();
    let Pipes { mut from_host, to_host } = pipes;
    let to_host = Arc::new(Mutex::new(to_host));
    let output = to_host.clone();
    let library = match Library::open(copy, original, Box::new(move |bytes| _ = lock(&output).write_all(bytes))) {
        Ok(library) => library,
        Err(reason) => return pipes::refuse(&lock(&to_host), reason),
    };
    let mut buffer = Vec::new();
    let mut chunk = vec![0; 64 << 10];
    let mut followed = Instant::now();
    loop {
        match from_host.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => break,
            Ok(read) => buffer.extend(&chunk[..read]),
        }
        if let Some(follower) = &mut follower
            && followed.elapsed() > FOLLOW_EVERY
        {
            // A folder that is gone is the host's to report.
            _ = follower.follow();
            followed = Instant::now();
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

/// Ends the process soon after the host's end of the pipe closes, whatever the plugin is doing. On Windows the job
/// object sees to that.
#[cfg(unix)]
fn end_with_host(input: std::fs::File) -> io::Result<()> {
    let watch = move || {
        let mut hang_up = libc::pollfd { fd: std::os::fd::AsRawFd::as_raw_fd(&input), events: 0, revents: 0 };
        // SAFETY: it points at one `pollfd`, whose descriptor is open.
        while unsafe { libc::poll(&raw mut hang_up, 1, -1) } < 1 {}
        std::thread::sleep(SHUTDOWN_TIMEOUT);
        end();
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

/// Takes along whatever the plugin has started.
fn end() -> ! {
    #[cfg(target_os = "linux")]
    if let Ok(mark) = env::var(super::procfs::TREE_MARK) {
        super::procfs::kill_tree(std::process::id().cast_signed(), &mark);
    }
    #[cfg(unix)]
    // SAFETY: it touches no memory, and only a group that this process leads is hit.
    unsafe {
        libc::killpg(libc::getpid(), libc::SIGKILL);
    }
    std::process::exit(0)
}

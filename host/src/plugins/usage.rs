//! The memory and the ports that a plugin's processes hold. Only Linux tells; elsewhere there are none.

use std::time::{Duration, Instant};

/// Reading costs microseconds, so a busy process is measured after nearly every job that could have grown it.
const AT_MOST_EVERY: Duration = Duration::from_millis(10);
/// In a program's environment, and not in its keeper's: which host and which plugin it is of.
pub(super) const PROGRAM_MARK: &str = "WORKROLE_PLUGIN_OF";

/// Measures the processes that a plugin had when it first spoke. What its runs start comes and goes, and does not count.
pub(super) struct Gauge {
    processes: Vec<u32>,
    read_at: Option<Instant>,
}

impl Gauge {
    /// It may read all of `/proc`.
    pub fn new(child: u32, is_program: bool) -> Self {
        Self { processes: if is_program { system::kept_by(child) } else { vec![child] }, read_at: None }
    }

    /// Their resident bytes, unless they have only just been read.
    pub fn read(&mut self) -> Option<u64> {
        if self.read_at.is_some_and(|at| at.elapsed() < AT_MOST_EVERY) {
            return None;
        }
        self.read_at = Some(Instant::now());
        let bytes: u64 = self.processes.iter().filter_map(|id| system::resident(*id)).sum();
        if bytes == 0 { None } else { Some(bytes) }
    }
}

/// Whether a process with this value of `PROGRAM_MARK` listens on a TCP port.
pub(super) async fn listens(mark: &str) -> bool {
    let variable = format!("{PROGRAM_MARK}={mark}");
    tokio::task::spawn_blocking(move || system::listens(&variable)).await.is_ok_and(|listens| listens)
}

#[cfg(target_os = "linux")]
mod system {
    use std::{collections::HashSet, fs, path::PathBuf};

    use crate::plugins::procfs;

    const LISTEN: &str = "0A";

    pub fn kept_by(keeper: u32) -> Vec<u32> {
        let kept = procfs::processes().filter(|it| it.group == keeper.cast_signed() && it.id != it.group);
        kept.map(|it| it.id.cast_unsigned()).collect()
    }

    pub fn resident(id: u32) -> Option<u64> {
        let pages: u64 = fs::read_to_string(format!("/proc/{id}/statm")).ok()?.split(' ').nth(1)?.parse().ok()?;
        // SAFETY: it touches no memory.
        Some(pages * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64)
    }

    pub fn listens(variable: &str) -> bool {
        let mut open = HashSet::new();
        for process in procfs::processes().filter(|it| procfs::is_marked(it.id, variable)) {
            let descriptors = fs::read_dir(format!("/proc/{}/fd", process.id)).into_iter().flatten().flatten();
            open.extend(descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok()));
        }
        let is_theirs = |socket: &str| match Vec::from_iter(socket.split_whitespace())[..] {
            [_, _, _, LISTEN, _, _, _, _, _, inode, ..] => open.contains(&PathBuf::from(format!("socket:[{inode}]"))),
            _ => false,
        };
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter();
        !open.is_empty() && tables.filter_map(|it| fs::read_to_string(it).ok()).any(|it| it.lines().any(is_theirs))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn kept_by(_: u32) -> Vec<u32> {
        Vec::new()
    }

    pub fn resident(_: u32) -> Option<u64> {
        None
    }

    pub fn listens(_: &str) -> bool {
        false
    }
}

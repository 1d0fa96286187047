//! A child and all that it starts: a process group, and on Linux also the processes that have left it.
//!
//! `process-wrap` serves only on Windows. Here it would kill the group alone, which is one call.

use std::{io, process::ExitStatus};

use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// Dropping it kills them.
pub(super) struct Tree {
    child: Child,
    /// `None` once they are killed.
    members: Option<Members>,
}

impl Tree {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        // In a group of its own, it does not get the terminal's Ctrl-C.
        command.process_group(0);
        #[cfg(target_os = "linux")]
        let mark = format!("{:016x}", rand::random::<u64>());
        #[cfg(target_os = "linux")]
        command.env(super::procfs::TREE_MARK, &mark);
        let child = command.spawn()?;
        let members = Members {
            leader: child.id().ok_or(io::ErrorKind::NotFound)?.cast_signed(),
            #[cfg(target_os = "linux")]
            mark,
        };
        Ok(Self { child, members: Some(members) })
    }

    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    pub fn take_pipes(&mut self) -> Option<(ChildStdin, ChildStdout)> {
        self.child.stdin.take().zip(self.child.stdout.take())
    }

    /// Waits for the child, and not for what it has started.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Kills them all, and says how the child has ended.
    pub async fn kill(mut self) -> io::Result<ExitStatus> {
        let members = self.members.take();
        // Finding them reads `/proc`, which must not hold up the loop.
        _ = tokio::task::spawn_blocking(move || drop(members)).await;
        self.wait().await
    }
}

struct Members {
    leader: libc::pid_t,
    #[cfg(target_os = "linux")]
    mark: String,
}

impl Drop for Members {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        super::procfs::kill_tree(self.leader, &self.mark);
        // SAFETY: it touches no memory. A group's id is not reused while the group has a member.
        unsafe { libc::killpg(self.leader, libc::SIGKILL) };
    }
}

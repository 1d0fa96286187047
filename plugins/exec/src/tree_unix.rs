//! A program and all that it starts: a process group, which on Linux is led by a supervisor.

use std::{
    io::{self, Write},
    process::ExitStatus,
};

use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

pub(crate) struct Tree {
    /// On Linux the supervisor, which exits as the program did.
    child: Child,
    /// `None` once killed, since the number may then be given to another.
    group: Option<libc::pid_t>,
    /// When this closes, as it also does if this process is killed, the supervisor ends the tree.
    lifeline: Option<io::PipeWriter>,
}

impl Tree {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        command.process_group(0);
        #[cfg(target_os = "linux")]
        let lifeline = Some(crate::supervisor::interpose(&mut command)?);
        #[cfg(not(target_os = "linux"))]
        let lifeline = None;
        let child = command.spawn()?;
        Ok(Self { group: child.id().map(u32::cast_signed), child, lifeline })
    }

    pub fn take_pipes(&mut self) -> (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>) {
        (self.child.stdin.take(), self.child.stdout.take(), self.child.stderr.take())
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Has SIGTERM sent to all. Under a supervisor, `child` then ends only when they all have.
    pub fn ask_to_end(&mut self) -> bool {
        match &mut self.lifeline {
            Some(lifeline) => _ = lifeline.write(&[0]),
            None => signal(self.group, libc::SIGTERM),
        }
        signal(self.group, libc::SIGCONT);
        true
    }

    /// Kills what still runs, and waits for it.
    pub async fn end(&mut self) {
        self.begin_ending();
        _ = self.child.wait().await;
        self.kill_group();
    }

    fn begin_ending(&mut self) {
        // A supervisor that lives must be spared: only it can find the processes that left the group.
        if self.lifeline.take().is_some() && matches!(self.child.try_wait(), Ok(None)) {
            signal(self.group, libc::SIGCONT);
        } else {
            self.kill_group();
        }
    }

    fn kill_group(&mut self) {
        signal(self.group.take(), libc::SIGKILL);
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.begin_ending();
    }
}

fn signal(group: Option<libc::pid_t>, signal: libc::c_int) {
    if let Some(group) = group {
        // SAFETY: the call takes no pointers.
        unsafe { libc::killpg(group, signal) };
    }
}

//! A program and all that it starts: a job object, which kills them when it is closed, also by this process's death.

use std::{io, process::ExitStatus};

use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

/// A new group does not get the console's Ctrl-C.
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

pub(crate) struct Tree {
    job: Box<dyn ChildWrapper>,
}

impl Tree {
    pub fn spawn(command: Command) -> io::Result<Self> {
        let mut command = CommandWrap::from(command);
        command.wrap(CreationFlags(CREATE_NEW_PROCESS_GROUP)).wrap(KillOnDrop).wrap(JobObject);
        Ok(Self { job: command.spawn()? })
    }

    pub fn take_pipes(&mut self) -> (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>) {
        (self.job.stdin().take(), self.job.stdout().take(), self.job.stderr().take())
    }

    /// Waits for the program, and not for what it has started.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.job.inner_mut().wait().await
    }

    /// Says whether it could ask. Windows has no signal for that, and a service has no console to send a break by.
    pub fn ask_to_end(&mut self) -> bool {
        false
    }

    /// Kills what still runs, and waits for it.
    pub async fn end(&mut self) {
        _ = self.job.start_kill();
        _ = self.job.wait().await;
    }
}

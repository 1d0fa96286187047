//! A child and all that it starts: a job object, which Windows also closes when the host dies.

use std::{io, process::ExitStatus};

use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};
use tokio::process::{ChildStdin, ChildStdout, Command};

/// A new group does not get the console's Ctrl-C.
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

/// Dropping it kills them.
pub(super) struct Tree {
    job: Box<dyn ChildWrapper>,
}

impl Tree {
    pub fn spawn(command: Command) -> io::Result<Self> {
        let mut command = CommandWrap::from(command);
        command.wrap(CreationFlags(CREATE_NEW_PROCESS_GROUP)).wrap(KillOnDrop).wrap(JobObject);
        Ok(Self { job: command.spawn()? })
    }

    pub fn id(&self) -> Option<u32> {
        self.job.id()
    }

    pub fn take_pipes(&mut self) -> Option<(ChildStdin, ChildStdout)> {
        self.job.stdin().take().zip(self.job.stdout().take())
    }

    /// Waits for the child, and not for what it has started.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.job.inner_mut().wait().await
    }

    /// Kills them all, and says how the child has ended.
    pub async fn kill(mut self) -> io::Result<ExitStatus> {
        self.job.start_kill()?;
        self.wait().await
    }
}

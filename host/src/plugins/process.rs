//! A plugin's child process, from the host's side.

use std::{io, process::Stdio, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdout, Command},
    sync::{mpsc, oneshot},
    time::timeout,
};
use workrole_plugin::__private::{
    limits,
    protocol::{self, Unreadable},
};

use super::{
    child,
    events::{EventSender, PluginEvent, receive},
    exit,
    source::Source,
    tree::Tree,
    usage::Gauge,
};

/// How long a child gets to end by itself once its pipe is closed.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long its exit may take to follow the end of its output, or the other way round.
const EXIT_TIMEOUT: Duration = Duration::from_millis(200);
/// How often the memory of a silent child is measured.
const MEASURE_EVERY: Duration = Duration::from_secs(1);

/// Dropping it closes the child's pipe, at which the child ends.
pub(super) struct Process {
    messages: mpsc::UnboundedSender<Vec<u8>>,
    kill: Option<oneshot::Sender<()>>,
}

impl Process {
    pub fn spawn(source: &Source, sender: EventSender) -> io::Result<Self> {
        let mut tree = Tree::spawn(command(source)?)?;
        let (mut stdin, stdout) = tree.take_pipes().ok_or(io::ErrorKind::BrokenPipe)?;
        let (messages, mut outgoing) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(bytes) = outgoing.recv().await
                && stdin.write_all(&bytes).await.is_ok()
            {}
        });
        let (kill, killed) = oneshot::channel();
        let source = source.clone();
        tokio::spawn(async move {
            let is_program = matches!(source, Source::Program(_));
            let how = supervise(tree, is_program, stdout, killed, &sender).await;
            // Windows cannot remove the copy while the child has it loaded.
            drop(source);
            _ = sender.send(PluginEvent::Closed(how));
        });
        Ok(Self { messages, kill: Some(kill) })
    }

    pub fn write(&self, bytes: Vec<u8>) {
        _ = self.messages.send(bytes);
    }

    pub fn kill(&mut self) {
        if let Some(kill) = self.kill.take() {
            _ = kill.send(());
        }
    }
}

/// The child is this same program, which `child` catches before `main`.
fn command(source: &Source) -> io::Result<Command> {
    // The link leads to the running program even after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg("--workrole-plugin-process");
    match source {
        Source::Child(copy) => command.env(child::LIBRARY, copy.path()).env(child::ORIGINAL, &copy.original),
        Source::Program(it) => command.env(child::PROGRAM, serde_json::to_string(&**it)?).current_dir(&it.folder),
        Source::Builtin(_) | Source::InHost(_) | Source::Attached(_) => return Err(io::ErrorKind::Unsupported.into()),
    };
    if let Some(folder) = crate::paths::entered() {
        command.env(child::FOLDER, folder);
    }
    for private in workrole_plugin::__private::withheld() {
        command.env_remove(private);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    #[cfg(unix)]
    command.arg0("workrole-plugin");
    #[cfg(target_os = "linux")]
    if let Source::Child(copy) = source {
        let file = std::os::fd::AsRawFd::as_raw_fd(&copy.file);
        // SAFETY: between fork and exec this makes one system call, which allocates and locks nothing.
        unsafe { command.pre_exec(move || Ok(_ = libc::fcntl(file, libc::F_SETFD, 0))) };
    }
    Ok(command)
}

/// What has ended the wait for a child.
enum Cause {
    ClosedPipe,
    Unreadable(Unreadable),
    Exited,
    Unwanted,
}

/// Passes on what the child says until it is dead, with all that it started, and says how it ended.
async fn supervise(
    mut tree: Tree,
    is_program: bool,
    stdout: ChildStdout,
    killed: oneshot::Receiver<()>,
    sender: &EventSender,
) -> String {
    let mut listening = std::pin::pin!(listen(stdout, tree.id().unwrap_or_default(), is_program, sender));
    let unwanted = async {
        let is_dropped = killed.await.is_err();
        if is_dropped {
            tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
        }
    };
    let cause = tokio::select! {
        listened = &mut listening => match listened {
            Ok(()) => Cause::ClosedPipe,
            Err(unreadable) => Cause::Unreadable(unreadable),
        },
        _ = tree.wait() => Cause::Exited,
        () = unwanted => Cause::Unwanted,
    };
    if let Cause::ClosedPipe = cause {
        // Its own exit says more than our kill would.
        _ = timeout(EXIT_TIMEOUT, tree.wait()).await;
    }
    let status = tree.kill().await;
    match cause {
        Cause::Unreadable(unreadable) => return format!("was killed for sending {unreadable}"),
        Cause::ClosedPipe => {}
        Cause::Exited | Cause::Unwanted => _ = timeout(EXIT_TIMEOUT, listening).await,
    }
    match status {
        Ok(status) => exit::describe(status),
        Err(error) => format!("was lost: {error}"),
    }
}

/// Ends when the child closes its pipe, or fails when it can no longer be understood.
async fn listen(mut stdout: ChildStdout, child: u32, is_program: bool, sender: &EventSender) -> Result<(), Unreadable> {
    const CHUNK: usize = 64 << 10;
    let mut buffer = Vec::new();
    let mut gauge = None;
    let mut reported = None;
    let mut ticks = tokio::time::interval(MEASURE_EVERY);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        buffer.reserve(CHUNK);
        let is_tick = tokio::select! {
            read = stdout.read_buf(&mut buffer) => match read {
                Ok(1..) => false,
                _ => return Ok(()),
            },
            _ = ticks.tick() => true,
        };
        if gauge.is_none() && !is_tick {
            gauge = tokio::task::spawn_blocking(move || Gauge::new(child, is_program)).await.ok();
        }
        if let Some(bytes) = gauge.as_mut().and_then(Gauge::read)
            && (is_tick || reported != Some(bytes))
        {
            reported = Some(bytes);
            _ = sender.send(PluginEvent::Memory(bytes));
        }
        let whole = protocol::whole(&buffer);
        // Stray text reads as a length over the limit, and the rest of that "message" would never come.
        let next = buffer[whole..].first_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize);
        let whole = if next > limits::MESSAGE_BYTES { buffer.len() } else { whole };
        if whole > 0 {
            receive(sender, &buffer[..whole]).map_err(|mut unreadable| unreadable.swap_remove(0))?;
            buffer.drain(..whole);
            buffer.shrink_to(2 * CHUNK);
            // A plugin that never stops talking must not keep the loop from its turn.
            tokio::task::yield_now().await;
        }
    }
}

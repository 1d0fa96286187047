//! A plugin's child process, from the host's side.

use std::{
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdout, Command},
    sync::{mpsc, oneshot},
    time::timeout,
};
use workrole_plugin::__private::{
    limits,
    protocol::{self, Unreadable},
};

use super::{
    Source,
    channel::{PluginEvent, receive},
    child,
    usage::Gauge,
};

/// How long a child gets to end by itself once its pipe is closed.
const PARTING: Duration = Duration::from_millis(1500);
/// How often the memory of a silent child is measured.
const MEASURE_EVERY: Duration = Duration::from_secs(1);

/// Dropping it closes the child's pipe, at which the child ends.
pub(super) struct Process {
    messages: mpsc::UnboundedSender<Vec<u8>>,
    kill: Option<oneshot::Sender<()>>,
}

impl Process {
    pub fn spawn(source: &Source, sender: mpsc::UnboundedSender<PluginEvent>) -> io::Result<Self> {
        let (mut child, tree) = Tree::spawn(command(source)?)?;
        let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (messages, mut outgoing) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(bytes) = outgoing.recv().await
                && stdin.write_all(&bytes).await.is_ok()
            {}
        });
        let ((kill, killed), source) = (oneshot::channel(), source.clone());
        tokio::spawn(async move {
            let is_program = matches!(source, Source::Program(_));
            let how = supervise(child, is_program, tree, stdout, killed, &sender).await;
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
        self.kill.take().map(|kill| kill.send(()));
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
    command.envs(crate::config::entered().map(|folder| (child::FOLDER, folder)));
    for private in workrole_plugin::__private::withheld() {
        command.env_remove(private);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    // In a group of its own, it does not get the terminal's Ctrl-C.
    #[cfg(unix)]
    command.arg0("workrole-plugin").process_group(0);
    #[cfg(windows)]
    command.creation_flags(0x200); // CREATE_NEW_PROCESS_GROUP
    #[cfg(target_os = "linux")]
    if let Source::Child(copy) = source {
        let file = std::os::fd::AsRawFd::as_raw_fd(&copy.file);
        // SAFETY: between fork and exec this makes one system call, which allocates and locks nothing.
        unsafe { command.pre_exec(move || Ok(_ = libc::fcntl(file, libc::F_SETFD, 0))) };
    }
    Ok(command)
}

/// Passes on what the child says until it is dead, with all that it started, and says how it ended.
async fn supervise(
    mut child: Child,
    is_program: bool,
    tree: Tree,
    stdout: ChildStdout,
    killed: oneshot::Receiver<()>,
    sender: &mpsc::UnboundedSender<PluginEvent>,
) -> String {
    let mut listening = std::pin::pin!(listen(stdout, child.id().unwrap_or_default(), is_program, sender));
    let unwanted = async {
        if killed.await.is_err() {
            tokio::time::sleep(PARTING).await;
        }
    };
    let heard = tokio::select! {
        heard = &mut listening => Some(heard),
        _ = child.wait() => None,
        () = unwanted => None,
    };
    if let Some(Ok(())) = heard {
        // Its own exit says more than our kill would.
        _ = timeout(Duration::from_millis(200), child.wait()).await;
    }
    // Finding its members reads `/proc`, which must not hold up the loop.
    _ = tokio::task::spawn_blocking(move || drop(tree)).await;
    let status = child.wait().await;
    match heard {
        Some(Err(unreadable)) => return format!("was killed for sending {unreadable}"),
        Some(Ok(())) => {}
        None => _ = timeout(Duration::from_millis(200), listening).await,
    }
    status.map_or_else(|error| format!("was lost: {error}"), describe)
}

/// Ends when the child closes its pipe, or fails when it can no longer be understood.
async fn listen(
    mut stdout: ChildStdout,
    child: u32,
    is_program: bool,
    sender: &mpsc::UnboundedSender<PluginEvent>,
) -> Result<(), Unreadable> {
    const CHUNK: usize = 64 << 10;
    let (mut buffer, mut gauge, mut reported) = (Vec::new(), None, 0);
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
        if let Some(bytes) = gauge.as_mut().and_then(Gauge::read).filter(|bytes| is_tick || *bytes != reported) {
            reported = bytes;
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

pub(super) fn describe(status: ExitStatus) -> String {
    match status.code() {
        Some(code @ 0..=255) => format!("exited with code {code}"),
        _ => format!("crashed ({status})"),
    }
}

/// The child and all that it starts. Dropping this kills them.
#[cfg(unix)]
struct Tree {
    leader: libc::pid_t,
    #[cfg(target_os = "linux")]
    mark: String,
}

#[cfg(unix)]
impl Tree {
    fn spawn(mut command: Command) -> io::Result<(Child, Self)> {
        #[cfg(target_os = "linux")]
        let mark = format!("{:016x}", crate::store::random_id());
        #[cfg(target_os = "linux")]
        command.env(super::tree::MARK, &mark);
        let child = command.spawn()?;
        let tree = Self {
            leader: child.id().ok_or(io::ErrorKind::NotFound)?.cast_signed(),
            #[cfg(target_os = "linux")]
            mark,
        };
        Ok((child, tree))
    }
}

#[cfg(unix)]
impl Drop for Tree {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        super::tree::kill(self.leader, &self.mark);
        // SAFETY: it touches no memory. A group's id is not reused while the group has a member.
        unsafe { libc::killpg(self.leader, libc::SIGKILL) };
    }
}

/// A job object, which Windows also closes when the host dies.
#[cfg(windows)]
struct Tree(#[allow(dead_code)] std::os::windows::io::OwnedHandle);

#[cfg(windows)]
impl Tree {
    fn spawn(mut command: Command) -> io::Result<(Child, Self)> {
        let child = command.spawn()?;
        Self::of(&child).map(|tree| (child, tree))
    }

    fn of(child: &Child) -> io::Result<Self> {
        use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
        use windows_sys::Win32::System::JobObjects::*;
        let process = child.raw_handle().ok_or(io::ErrorKind::NotFound)?;
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags =
            JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
        // SAFETY: the handles are valid and the job's is new, so ours alone; the size is that of `limits`.
        unsafe {
            let job = CreateJobObjectW(std::ptr::null(), std::ptr::null());
            if job.is_null() {
                return Err(io::Error::last_os_error());
            }
            let job = OwnedHandle::from_raw_handle(job);
            let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
            if SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size) == 0
                || AssignProcessToJobObject(job.as_raw_handle(), process) == 0
            {
                return Err(io::Error::last_os_error());
            }
            Ok(Self(job))
        }
    }
}

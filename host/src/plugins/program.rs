//! A plugin that is a program, from inside the child process that keeps it.
//!
//! The host sees a child like any other. So whatever the program does, or starts, it ends with the host. It speaks
//! over a loopback connection, which every language has on every system, and which nothing that it prints can reach.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{child::refuse, process::describe};
use crate::{linger, lock};

/// How much of what a program has printed last is its reason for not starting, and how much if it is not shown otherwise.
const TAIL: usize = 1000;
const QUIET_TAIL: usize = 8 << 10;
/// How long its last words may take, since something that it has started may keep their way open.
const LAST_WORDS: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub(crate) struct Program {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub is_quiet: bool,
    #[serde(skip)]
    pub folder: PathBuf,
}

/// Relays between the host's pipes and the program, and ends as that does. It returns once the host has hung up.
pub(super) fn keep(program: &str, input: File, output: File) -> io::Result<()> {
    let Program { command, env, is_quiet, .. } = serde_json::from_str(program)?;
    let (listener, (mut printed, print)) = (TcpListener::bind("127.0.0.1:0")?, io::pipe()?);
    let key = make_key();
    // Only once the host speaks is this process in its job object on Windows, so that the program is too.
    let mut input = io::BufReader::new(input);
    input.fill_buf()?;
    let (name, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let started = Command::new(name)
        .args(arguments)
        .envs(env)
        .env("WORKROLE_PLUGIN_PORT", listener.local_addr()?.port().to_string())
        .env("WORKROLE_PLUGIN_KEY", &key)
        .stdin(Stdio::null())
        .stdout(print.try_clone()?)
        .stderr(print)
        .spawn();
    let mut child = match started {
        Ok(child) => child,
        Err(error) => return refuse(&output, format!("cannot start `{name}`: {error}; install it, or give its path")),
    };

    let (tail, has_hung_up) = <(Arc<Mutex<Vec<u8>>>, Arc<AtomicBool>)>::default();
    let kept = tail.clone();
    let printing = thread::Builder::new().spawn(move || {
        let mut chunk = [0; 8192];
        while let Ok(read @ 1..) = printed.read(&mut chunk) {
            let mut tail = lock(&kept);
            tail.extend(&chunk[..read]);
            *tail = tail[tail.len().saturating_sub(if is_quiet { QUIET_TAIL } else { TAIL })..].to_vec();
            drop(tail);
            if !is_quiet {
                _ = io::stderr().write_all(&chunk[..read]);
            }
        }
    })?;
    // The relay takes the pipe for itself, so that the host learns when the program closes its connection.
    let unused = Arc::new(Mutex::new(Some(output)));
    let (hung_up, output) = (has_hung_up.clone(), unused.clone());
    let relaying = thread::Builder::new().spawn(move || -> io::Result<()> {
        let stream = accept(listener, &key)?;
        let to_host = lock(&output).take().ok_or(io::ErrorKind::BrokenPipe)?;
        let to_program = stream.try_clone()?;
        thread::Builder::new().spawn(move || {
            let is_host_gone = relay(input, &to_program).is_ok();
            hung_up.store(is_host_gone, SeqCst);
            _ = to_program.shutdown(Shutdown::Write);
        })?;
        relay(stream, to_host)
    })?;

    let status = child.wait()?;
    linger(LAST_WORDS, || printing.is_finished() && (relaying.is_finished() || lock(&unused).is_some()));
    if let Some(output) = lock(&unused).take() {
        let tail = String::from_utf8_lossy(&lock(&tail)).trim().to_owned();
        let words = if tail.is_empty() { "it printed nothing".into() } else { tail };
        refuse(&output, format!("`{name}` {} before it connected to the host: {words}", describe(status)))?;
    }
    if has_hung_up.load(SeqCst) { Ok(()) } else { end_as(status) }
}

pub(crate) fn make_key() -> String {
    format!("{:016x}{:016x}", crate::store::random_id(), crate::store::random_id())
}

/// Anyone on the machine can connect, and only the program has the key.
pub(crate) fn accept(listener: TcpListener, key: &str) -> io::Result<TcpStream> {
    loop {
        let ((mut stream, _), mut given) = (listener.accept()?, vec![0; key.len()]);
        stream.set_read_timeout(Some(Duration::from_secs(2)))?;
        if stream.read_exact(&mut given).is_ok() && given == key.as_bytes() {
            stream.set_read_timeout(None)?;
            return stream.set_nodelay(true).map(|()| stream);
        }
    }
}

/// Not `io::copy`, whose `splice` keeps a pipe locked while it waits.
fn relay(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    loop {
        match from.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return Ok(()),
            Ok(read) => to.write_all(&chunk[..read])?,
        }
    }
}

/// So that the host can tell how the program ended.
fn end_as(status: ExitStatus) -> ! {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        // SAFETY: the one pointer is to a live value. The program has left its own core file, if any.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().unwrap_or(1))
}

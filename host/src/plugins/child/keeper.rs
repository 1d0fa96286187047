//! Starts a plugin that is a program, from inside the child process that keeps it.
//!
//! The host sees a child like any other. So whatever the program does, or starts, it ends with the host.

use std::{
    fs::File,
    io::{self, PipeReader, Read, Write},
    net::{Shutdown, TcpListener},
    process::{Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use super::pipes::{Pipes, refuse};
use crate::{
    linger, lock,
    plugins::{
        exit,
        program::{Program, accept, make_key},
    },
};

/// How much of what a program has printed last is its reason for not starting, and how much if it is not shown otherwise.
const TAIL_BYTES: usize = 1000;
const QUIET_TAIL_BYTES: usize = 8 << 10;
/// How long its output may take after its exit, since something that it has started may keep the pipe open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

/// What the keeper's threads share.
struct Shared {
    /// The end of what the program has printed.
    tail: Mutex<Vec<u8>>,
    /// Until the program connects. The relay then takes it, so that the pipe closes when the connection does.
    to_host: Mutex<Option<File>>,
    is_host_gone: AtomicBool,
}

/// Relays between the host's pipes and the program, and ends as that does. It returns once the host has hung up.
pub(super) fn keep(program: Program, Pipes { from_host, to_host }: Pipes) -> io::Result<()> {
    let Program { command, env, is_quiet, .. } = program;
    let (name, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let key = make_key();
    let (printed, print) = io::pipe()?;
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
        Err(error) => return refuse(&to_host, format!("cannot start `{name}`: {error}; install it, or give its path")),
    };

    let shared = Arc::new(Shared {
        tail: Mutex::default(),
        to_host: Mutex::new(Some(to_host)),
        is_host_gone: AtomicBool::new(false),
    });
    let printing = thread::Builder::new().spawn({
        let shared = shared.clone();
        move || pass_on_output(printed, is_quiet, &shared)
    })?;
    let relaying = thread::Builder::new().spawn({
        let shared = shared.clone();
        move || relay_both_ways(listener, &key, from_host, shared)
    })?;

    let status = child.wait()?;
    linger(DRAIN_TIMEOUT, || printing.is_finished() && (relaying.is_finished() || lock(&shared.to_host).is_some()));
    if let Some(to_host) = lock(&shared.to_host).take() {
        let tail = String::from_utf8_lossy(&lock(&shared.tail)).trim().to_owned();
        let words = if tail.is_empty() { "it printed nothing".into() } else { tail };
        refuse(&to_host, format!("`{name}` {} before it connected to the host: {words}", exit::describe(status)))?;
    }
    if shared.is_host_gone.load(SeqCst) { Ok(()) } else { exit::end_as(status) }
}

fn pass_on_output(mut printed: PipeReader, is_quiet: bool, shared: &Shared) {
    let most = if is_quiet { QUIET_TAIL_BYTES } else { TAIL_BYTES };
    let mut chunk = [0; 8192];
    while let Ok(read @ 1..) = printed.read(&mut chunk) {
        let mut tail = lock(&shared.tail);
        tail.extend(&chunk[..read]);
        let excess = tail.len().saturating_sub(most);
        tail.drain(..excess);
        drop(tail);
        if !is_quiet {
            _ = io::stderr().write_all(&chunk[..read]);
        }
    }
}

/// Waits for the program to connect, and returns when it has closed its connection.
fn relay_both_ways(listener: TcpListener, key: &str, from_host: File, shared: Arc<Shared>) -> io::Result<()> {
    let from_program = accept(listener, key)?;
    let to_host = lock(&shared.to_host).take().ok_or(io::ErrorKind::BrokenPipe)?;
    let to_program = from_program.try_clone()?;
    thread::Builder::new().spawn(move || {
        let is_host_gone = relay(from_host, &to_program).is_ok();
        shared.is_host_gone.store(is_host_gone, SeqCst);
        _ = to_program.shutdown(Shutdown::Write);
    })?;
    relay(from_program, to_host)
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

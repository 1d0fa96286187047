//! Runs one program to its end, and gathers what it printed.

use std::{
    collections::BTreeMap,
    fmt, io,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use serde::Deserialize;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdin, ChildStdout, Command},
    time::{Instant, sleep_until},
};
use workrole_plugin::{
    __private::{
        FOLDER,
        limits::{CLEAN_UP, VALUE_BYTES},
        put_off, shortage, withheld,
    },
    prelude::*,
};

use crate::{stderr, tree::Tree};

/// How long a process that could not be ended, such as another user's, may keep the pipes open.
const LINGER: Duration = Duration::from_secs(2);
/// How long a program may clean up. The rest of the run's own time for that is needed to see the tree dead.
const GRACE: Duration = CLEAN_UP.saturating_sub(Duration::from_millis(500));
/// What may belong to a job that started the host.
const OF_A_JOB: [&str; 7] = [
    "WORKROLE_JOB_ID",
    "WORKROLE_JOB_IDS",
    "WORKROLE_ATTEMPT",
    "WORKROLE_GROUP",
    "WORKROLE_BATCH",
    "TRACEPARENT",
    "TRACESTATE",
];

/// A program and its arguments. It is shown without them, since they may be secret.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Program {
    name: String,
    arguments: Vec<String>,
}

impl TryFrom<Value> for Program {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match serde_json::from_value::<Vec<String>>(value).unwrap_or_default().as_slice() {
            words if words.iter().any(|word| word.contains('\0')) => Err("a command cannot hold a NUL character"),
            [name, arguments @ ..] if !name.is_empty() => Ok(Self { name: name.clone(), arguments: arguments.into() }),
            _ => Err(r#"a command is a list of strings, such as ["./program", "--flag"]; no shell splits it"#),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.name)
    }
}

/// Variables to add to a program's environment.
#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub(crate) struct Env(Vec<(String, String)>);

impl TryFrom<BTreeMap<String, Value>> for Env {
    type Error = String;

    fn try_from(table: BTreeMap<String, Value>) -> Result<Self, String> {
        let variable = |(name, value): (String, Value)| match value {
            _ if name.is_empty() || name.contains(['=', '\0']) => {
                Err(format!("{name:?} is not a variable's name, which is not empty and holds no `=` or NUL"))
            }
            Value::String(value) if !value.contains('\0') => Ok((name, value)),
            _ => Err(format!("the value of {name:?} must be a string in quotes, without NUL")),
        };
        table.into_iter().map(variable).collect::<Result<_, _>>().map(Self)
    }
}

/// What a program gets and gives when it runs a job. Otherwise its stdin is empty and its stdout is discarded.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub input: &'a str,
    pub keeps_stdout: bool,
}

/// As much of stdout as a result may hold, and the length of it all.
#[derive(Default)]
pub(crate) struct Printed {
    pub start: Vec<u8>,
    pub bytes: u64,
}

pub(crate) struct Exit<'a> {
    program: &'a Program,
    pub status: ExitStatus,
    stdout: Printed,
    stderr: Vec<u8>,
}

impl Exit<'_> {
    /// The output, if the program exited with 0.
    pub fn success(self) -> Result<Printed> {
        if self.status.success() { Ok(self.stdout) } else { Err(self.failure()) }
    }

    pub fn failure(&self) -> Error {
        let how = match self.status.code() {
            Some(code) => format!("exited with code {code}"),
            None => format!("was ended by {}", self.status.to_string().replace(':', "")),
        };
        match String::from_utf8_lossy(&self.stderr).trim() {
            "" => Error::new(format!("{} {how}", self.program)),
            stderr => Error::new(format!("{} {how}: {stderr}", self.program)),
        }
    }
}

/// Which folder programs work in, unless it is gone.
fn folder() -> Option<impl PartialEq> {
    let path = FOLDER.get().cloned().or_else(|| std::env::current_dir().ok())?;
    #[cfg(unix)]
    let path = std::os::unix::fs::MetadataExt::ino(&path.metadata().ok()?);
    Some(path)
}

impl Program {
    /// Returns when the program and all that it started are gone.
    pub async fn run(&self, ctx: &Context, env: &Env, job: Option<Job<'_>>) -> Result<Exit<'_>> {
        // Asking also earns the time to see the tree dead after a later cancellation.
        if ctx.is_cancelled() {
            return Err(Error::new("cancelled"));
        }
        let folder = folder();
        let swapped = || put_off("the folder that it works in has been swapped or deleted");
        if folder.is_none() {
            return Err(swapped());
        }
        let mut command = self.command(ctx, env, job);
        if let Some(path) = FOLDER.get() {
            command.current_dir(path);
        }
        let is_swapped = || self::folder() != folder;
        let mut tree =
            Tree::spawn(command).map_err(|error| if is_swapped() { swapped() } else { self.unstarted(&error) })?;
        let mut stdout = Printed::default();
        let mut stderr = Vec::new();
        let status = {
            let (input, output, errors) = tree.take_pipes();
            let feed = feed(input, job.map_or("", |job| job.input));
            let out = read_start(output, &mut stdout);
            let err = stderr::read(ctx, errors, &mut stderr);
            let mut pipes = pin!(async { tokio::try_join!(feed, out, err).map(drop) });
            let mut drained = false;
            let mut deadline = None;
            let status = loop {
                tokio::select! {
                    status = tree.wait() => break status.map_err(Error::from),
                    () = ctx.cancelled(), if deadline.is_none() => {
                        deadline = Some(Instant::now() + if tree.ask_to_end() { GRACE } else { Duration::ZERO });
                    }
                    () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => {
                        break Err(Error::new("cancelled"));
                    }
                    // A program that cleans up may print, so the pipes are read meanwhile.
                    result = &mut pipes, if !drained => match result {
                        Ok(()) => drained = true,
                        Err(error) => break Err(error),
                    },
                }
            };
            tree.end().await;
            if status.is_ok() && !drained {
                tokio::time::timeout(LINGER, pipes).await.unwrap_or(Ok(()))?;
            }
            status?
        };
        // Its files may have been deleted under it.
        if !status.success() && is_swapped() {
            return Err(swapped());
        }
        Ok(Exit { program: self, status, stdout, stderr })
    }

    fn command(&self, ctx: &Context, env: &Env, job: Option<Job>) -> Command {
        let pipe = |wanted| if wanted { Stdio::piped() } else { Stdio::null() };
        let mut command = Command::new(&self.name);
        command.args(&self.arguments).stdin(pipe(job.is_some())).stderr(Stdio::piped());
        command.stdout(pipe(job.is_some_and(|job| job.keeps_stdout)));
        for name in withheld().iter().map(String::as_str).chain(OF_A_JOB) {
            command.env_remove(name);
        }
        command.envs(env.0.iter().map(|(name, value)| (name, value)));
        if let Some(id) = ctx.job_id() {
            command.env("WORKROLE_JOB_ID", id.to_string()).env("WORKROLE_ATTEMPT", ctx.attempt().to_string());
        }
        if !ctx.jobs().is_empty() {
            let ids = Vec::from_iter(ctx.jobs().iter().filter_map(Context::job_id).map(|id| id.to_string()));
            command.env("WORKROLE_JOB_IDS", ids.join(" ")).env("WORKROLE_ATTEMPT", ctx.attempt().to_string());
        }
        command.envs(ctx.group().map(|group| ("WORKROLE_GROUP", group)));
        command.envs(ctx.batch().map(|batch| ("WORKROLE_BATCH", batch)));
        command.envs(ctx.meta("traceparent").map(|trace| ("TRACEPARENT", trace)));
        command.envs(ctx.meta("tracestate").map(|trace| ("TRACESTATE", trace)));
        command
    }

    fn unstarted(&self, error: &io::Error) -> Error {
        let advice = match error.kind() {
            io::ErrorKind::NotFound => "; give a program on PATH or a path to one, and check a script's `#!` line",
            io::ErrorKind::PermissionDenied => "; make it executable",
            io::ErrorKind::WouldBlock => return put_off("it may start no more processes; raise its limit on them"),
            // The settings hold no NUL, so this comes of the job's own variables.
            io::ErrorKind::InvalidInput => return Error::new(format!("cannot start {self}: {error}")),
            _ => "",
        };
        shortage(error).unwrap_or_else(|| Error::unavailable(format!("cannot start {self}: {error}{advice}")))
    }
}

async fn read_start(pipe: Option<ChildStdout>, printed: &mut Printed) -> Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    while (&mut pipe).take(VALUE_BYTES as u64 - printed.bytes).read_buf(&mut printed.start).await? > 0 {
        printed.bytes = printed.start.len() as u64;
    }
    printed.bytes += tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    Ok(())
}

async fn feed(pipe: Option<ChildStdin>, input: &str) -> Result<()> {
    if let Some(mut pipe) = pipe {
        // A program is free to leave its input unread.
        _ = pipe.write_all(input.as_bytes()).await;
        _ = pipe.flush().await;
    }
    Ok(())
}

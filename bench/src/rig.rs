//! A folder with a configuration and the drop-in, and real `workrole` processes on it.

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    fmt::Write,
    path::PathBuf,
    process::{Child, Command},
    time::{Duration, Instant},
};

use workrole::{Client, Config, HostState, JobId, JobState, NewJob, QueueStatus};

use crate::{Args, Result};

pub struct Rig {
    folder: tempfile::TempDir,
    pub store: String,
    pub client: Client,
}

/// A host process, killed when it is dropped.
pub struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

fn built(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

pub fn message(queue: &str, n: usize) -> NewJob {
    #[derive(serde::Serialize)]
    struct Message {
        n: usize,
        msg: &'static str,
    }
    NewJob::new(queue, &Message { n, msg: "hello world" })
}

impl Rig {
    pub async fn new(args: &Args) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let store = args.get("url", args.get("path", folder.path().join("bench.db").display().to_string()));
        std::fs::create_dir(folder.path().join("plugins"))?;
        let mut library = std::fs::read(built(&format!("{DLL_PREFIX}bench_plugin{DLL_SUFFIX}"))?)?;
        let names: Vec<_> =
            library.windows(7).enumerate().filter(|(_, bytes)| bytes == b"bench0-").map(|(at, _)| at).collect();
        for copy in 0..args.get("plugins", 1) {
            names.iter().for_each(|at| library[at + 5] = b'0' + copy);
            std::fs::write(folder.path().join(format!("plugins/{copy}{DLL_SUFFIX}")), &library)?;
        }
        let (slots, isolation) = (args.get("conc", 8), args.get("isolation", "process".to_owned()));
        let keep = args.get("keep", "1 day".to_owned());
        let mut config =
            format!("store = {store:?}\nconcurrency = {slots}\nisolation = {isolation:?}\nkeep_done = {keep:?}\n");
        // Half are polled and half are queues.
        for index in 0..args.get("idle_works", 0) {
            let uses = ["bench0-idle", "bench0-noop"][index % 2];
            writeln!(config, "[work.idle-{index}]\nuses = {uses:?}\npriority = 10")?;
        }
        std::fs::write(folder.path().join("workrole.toml"), config)?;
        Ok(Self { client: Client::connect(&store).await?, folder, store })
    }

    pub fn config(&self) -> Result<Config> {
        Ok(Config::load(self.folder.path().join("workrole.toml"))?)
    }

    pub fn spawn(&self) -> Result<Process> {
        let mut host = Command::new(built("workrole")?);
        Ok(Process(host.args(["run", "--log-level", "warn"]).current_dir(self.folder.path()).spawn()?))
    }

    /// A host that has started and gone idle.
    pub async fn idle_host(&self) -> Result<Process> {
        let host = self.spawn()?;
        let is_up = |status: workrole::Status| {
            status.hosts.iter().any(|up| up.pid == host.0.id() && up.state == HostState::Running)
        };
        until(async || Ok(is_up(self.client.status().await?))).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(host)
    }

    /// In calls of 1,000, as the peers are filled.
    pub async fn fill(&self, jobs: usize, job: impl Fn(usize) -> NewJob) -> Result<Vec<JobId>> {
        let mut ids = Vec::with_capacity(jobs);
        for start in (0..jobs).step_by(1000) {
            ids.extend(self.client.enqueue_all((start..jobs.min(start + 1000)).map(&job)).await?);
        }
        Ok(ids)
    }

    pub async fn await_done(&self, id: JobId) -> Result {
        until(async || Ok(self.client.job(id).await?.state == JobState::Done)).await
    }

    pub async fn queue(&self, name: &str) -> Result<QueueStatus> {
        Ok(self.client.status().await?.queues.into_iter().find(|queue| queue.name == name).unwrap_or_default())
    }

    /// The peers' tables are vacuumed and analysed before a drain, so ours are too.
    pub fn analyse(&self) -> Result {
        if self.store.starts_with("postgres")
            && !Command::new("psql").args(["-Xqc", "vacuum analyze", &self.store]).status()?.success()
        {
            return Err("psql could not vacuum the store".into());
        }
        Ok(())
    }
}

pub async fn until(mut done: impl AsyncFnMut() -> Result<bool>) -> Result {
    let started = Instant::now();
    while !done().await? {
        if started.elapsed() > Duration::from_secs(600) {
            return Err("gave up after ten minutes".into());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

impl Process {
    /// A line of `/proc/PID/status`, in megabytes.
    pub fn memory(&self, line: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let kilobytes = status.lines().find_map(|text| text.strip_prefix(line)?.split_whitespace().nth(1));
        Ok(kilobytes.ok_or("no such line")?.parse::<f64>()? / 1024.0)
    }

    /// The processor time of the host's threads and its children's, in seconds.
    pub fn cpu(&self) -> Result<f64> {
        let (mut processes, mut nanoseconds) = (vec![self.0.id().to_string()], 0.0);
        while let Some(process) = processes.pop() {
            for thread in std::fs::read_dir(format!("/proc/{process}/task"))? {
                let read = |name| {
                    Result::Ok(std::fs::read_to_string(
                        thread.as_ref().map_err(|error| error.to_string())?.path().join(name),
                    )?)
                };
                nanoseconds += read("schedstat")?.split(' ').next().unwrap_or_default().parse::<f64>()?;
                processes.extend(read("children")?.split_whitespace().map(String::from));
            }
        }
        Ok(nanoseconds / 1e9)
    }
}

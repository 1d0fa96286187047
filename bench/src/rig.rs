//! A folder with a configuration and the drop-in, and real `workrole` processes on it.

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    fmt::Write,
    path::{Path, PathBuf},
    process::{Child, Command},
    time::{Duration, Instant},
};

use workrole::{Client, Config, HostState, JobId, JobState, NewJob, QueueStatus};

use crate::{Args, Result, relay::Relay};

pub struct Rig {
    folder: tempfile::TempDir,
    pub store: String,
    pub client: Client,
    log_level: String,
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
    message_of(queue, n, "hello world")
}

pub fn message_of(queue: &str, n: usize, msg: &str) -> NewJob {
    #[derive(serde::Serialize)]
    struct Message<'a> {
        n: usize,
        msg: &'a str,
    }
    NewJob::new(queue, &Message { n, msg })
}

/// The way to a database on loopback on which each round trip takes this much longer.
fn distant(url: &str, round_trip: Duration) -> Result<String> {
    let parts = url.rsplit_once(':').and_then(|(server, rest)| Some((server, rest.split_once('/')?)));
    let (server, (port, database)) = parts.ok_or("away= needs a url= with a port and a database")?;
    let relay = Relay::to(port.parse()?);
    relay.delay(round_trip);
    Ok(format!("{server}:{}/{database}", relay.port))
}

impl Rig {
    pub async fn new(args: &Args) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let store = args.get("url", args.get("path", folder.path().join("bench.db").display().to_string()));
        std::fs::create_dir(folder.path().join("plugins"))?;
        let mut library = std::fs::read(built(&format!("{DLL_PREFIX}bench_plugin{DLL_SUFFIX}"))?)?;
        let names: Vec<_> =
            library.windows(7).enumerate().filter(|(_, bytes)| bytes == b"bench0-").map(|(at, _)| at).collect();
        let language = args.get("language", String::new());
        for copy in 0..args.get("plugins", u8::from(language.is_empty())) {
            // Each copy needs names of its own: `bench1-noop` and so on.
            for at in &names {
                library[at + 5] = b'0' + copy;
            }
            std::fs::write(folder.path().join(format!("plugins/{copy}{DLL_SUFFIX}")), &library)?;
        }
        let (slots, isolation) = (args.get("conc", 8), args.get("isolation", "process".to_owned()));
        let keep = args.get("keep", "1 day".to_owned());
        let way = match args.get("away", 0) {
            0 => store.clone(),
            ms => distant(&store, Duration::from_millis(ms))?,
        };
        let mut config =
            format!("store = {way:?}\nconcurrency = {slots}\nisolation = {isolation:?}\nkeep_done = {keep:?}\n");
        let keys = if args.get("encrypted", false) { vec!["5".repeat(64)] } else { Vec::new() };
        writeln!(config, "encryption_keys = {keys:?}")?;
        if !language.is_empty() {
            let bench = Path::new(env!("CARGO_MANIFEST_DIR"));
            let [py, js] = ["tasks.py", "tasks.mjs"].map(|file| bench.join("plugin/programs").join(file));
            let words = if language == "python" {
                format!("'python3', '-m', 'workrole', {py:?}")
            } else {
                format!("'node', {js:?}")
            };
            let (processes, package) = (args.get("processes", 1), bench.join("../plugin-api/python"));
            writeln!(
                config,
                "[plugin.bench]\ncommand = [{words}]\nprocesses = {processes}\nenv.PYTHONPATH = {package:?}"
            )?;
        }
        // Half are polled and half are queues.
        for index in 0..args.get("idle_works", 0) {
            let uses = ["bench0-idle", "bench0-noop"][index % 2];
            writeln!(config, "[work.idle-{index}]\nuses = {uses:?}\npriority = 10")?;
        }
        for index in 0..args.get("queues", 0) {
            writeln!(config, "[work.busy-{index}]\nuses = \"bench0-noop\"")?;
        }
        writeln!(config, "[work.bench0-noop]")?;
        for (key, value) in ["rate", "group_concurrency", "ordered"].iter().filter_map(|key| args.0.get_key_value(*key))
        {
            writeln!(config, "{key} = {value:?}")?;
        }
        std::fs::write(folder.path().join("workrole.toml"), config)?;
        let client = Client::from_config(&Config::default().store(&store).encryption_keys(keys)).await?;
        Ok(Self { client, folder, store, log_level: args.get("log", "warn".into()) })
    }

    pub fn config(&self) -> Result<Config> {
        Ok(Config::load(self.folder.path().join("workrole.toml"))?)
    }

    pub fn spawn(&self) -> Result<Process> {
        let mut host = Command::new(built("workrole")?);
        Ok(Process(host.args(["run", "--log-level", &self.log_level]).current_dir(self.folder.path()).spawn()?))
    }

    /// A host that has started and gone idle.
    pub async fn idle_host(&self) -> Result<Process> {
        Ok(self.idle_hosts(1).await?.remove(0))
    }

    pub async fn idle_hosts(&self, count: usize) -> Result<Vec<Process>> {
        let hosts = (0..count).map(|_| self.spawn()).collect::<Result<Vec<_>>>()?;
        for host in &hosts {
            let is_up = |status: workrole::Status| {
                status.hosts.iter().any(|up| up.pid == host.0.id() && up.state == HostState::Running)
            };
            until(async || Ok(is_up(self.client.status().await?))).await?;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(hosts)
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
        self.await_state(id, JobState::Done).await
    }

    pub async fn await_state(&self, id: JobId, state: JobState) -> Result {
        until(async || Ok(self.client.job(id).await?.state == state)).await
    }

    pub async fn queue(&self, name: &str) -> Result<QueueStatus> {
        Ok(self.client.status().await?.queues.into_iter().find(|queue| queue.name == name).unwrap_or_default())
    }

    pub fn is_postgres(&self) -> bool {
        self.store.starts_with("postgres")
    }

    pub fn psql(&self) -> Command {
        let mut psql = Command::new("psql");
        psql.args(["-XqAt", "-v", "ON_ERROR_STOP=1", &self.store]);
        psql
    }

    fn sql(&self, statement: &str) -> Result<String> {
        let output = self.psql().args(["-c", statement]).output()?;
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout)?.trim().into()),
            false => Err(format!("{statement}: {}", String::from_utf8_lossy(&output.stderr)).into()),
        }
    }

    /// The peers' tables are vacuumed and analysed before a drain, so ours are too.
    pub fn analyse(&self) -> Result {
        if self.is_postgres() { self.sql("vacuum analyze").map(drop) } else { Ok(()) }
    }

    /// The sizes of the store and of its log, in megabytes.
    pub fn sizes(&self) -> Result<[f64; 2]> {
        let size = |suffix, query| match self.is_postgres() {
            true => Result::Ok(self.sql(query)?.parse::<f64>()? / 1048576.0),
            false => Ok(std::fs::metadata(format!("{}{suffix}", self.store))?.len() as f64 / 1048576.0),
        };
        let store = size("", "select pg_database_size(current_database())")?;
        Ok([store, size("-wal", "select sum(size) from pg_ls_waldir()")?])
    }

    /// The processor time of all the PostgreSQL server's processes, ended ones included, in seconds.
    pub fn server_cpu(&self) -> Result<f64> {
        if !self.is_postgres() {
            return Ok(0.0);
        }
        let server = self.sql("select split_part(pg_read_file('postmaster.pid'), E'\\n', 1)")?;
        let children = std::fs::read_to_string(format!("/proc/{server}/task/{server}/children"))?;
        let mut ticks = 0.0;
        // A child that has ended by now counts for the server, which is read last.
        for process in children.split_whitespace().chain([server.as_str()]) {
            let Ok(stat) = std::fs::read_to_string(format!("/proc/{process}/stat")) else { continue };
            // Its own time as user and as system, and the same of the children that it has reaped.
            let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(4);
            ticks += times.map(str::parse::<f64>).sum::<std::result::Result<f64, _>>()?;
        }
        Ok(ticks / 100.0)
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

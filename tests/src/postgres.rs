//! A private PostgreSQL for tests: a temporary cluster on loopback, which ends with the process that started it.
//!
//! The store's own tests include this file by its path, so it uses nothing else of this crate.

use std::{
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

/// A running server, whose superuser `postgres` needs no password.
pub struct Postgres {
    /// Holds the cluster in `data`, the Unix socket and `log`. The server's user owns it.
    pub folder: PathBuf,
    pub port: u16,
    /// Stops the server and removes the folder once its input closes, which it does even if the tests are killed.
    guardian: Child,
    databases: AtomicU32,
}

/// The folder of the server's programs: `PGBIN`, the newest of Debian's, or else whatever `PATH` finds.
pub fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max();
    std::env::var_os("PGBIN").map(PathBuf::from).or(debian).unwrap_or_default().join(name)
}

/// The words that run a server's program, since those refuse to run as root.
fn unprivileged() -> &'static [&'static str] {
    let is_root = tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0;
    if is_root { &["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"] } else { &["env"] }
}

/// A port below those that outgoing connections get, so that none takes it while its server is down.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(15_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Runs a command that must succeed, and gives its output.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; see scripts/test"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// `psql`, printing bare values and stopping at the first error.
pub fn psql(url: &str) -> Command {
    let mut psql = Command::new(program("psql"));
    psql.args(["-XqAt", "-v", "ON_ERROR_STOP=1", url]);
    psql
}

/// Runs statements that must succeed, and gives what they print.
pub fn sql(url: &str, statements: &str) -> String {
    succeed(psql(url).args(["-c", statements]))
}

impl Postgres {
    /// The server of all the tests in this process that do it no harm.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    pub fn start() -> Self {
        let folder = tempfile::Builder::new().prefix("workrole-pg").tempdir().unwrap().keep();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        if unprivileged().len() > 1 {
            succeed(Command::new("chown").arg("postgres:").arg(&folder));
        }
        let guardian = Command::new("sh")
            .args(["-c", r#"read _; "$@" -D "$0/data" -m immediate stop; rm -rf "$0""#])
            .arg(&folder)
            .args(unprivileged())
            .arg(program("pg_ctl"))
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self { folder, port: free_port(), guardian, databases: AtomicU32::new(0) };
        let options = ["-D", "data", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync"];
        succeed(server.command(program("initdb")).args(options));
        // Tests crash the server and never the machine, so its writes need not reach the disk.
        server.configure(&format!(
            "port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = '{}'\nmax_connections = 300\nfsync = off",
            server.port,
            server.folder.display()
        ));
        server.resume();
        server
    }

    /// A command that runs as the server's user, in its folder.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(unprivileged()[0]);
        command.args(&unprivileged()[1..]).arg(program.as_ref()).current_dir(&self.folder);
        command
    }

    /// Adds lines to the server's configuration, for its next start.
    pub fn configure(&self, lines: &str) {
        let file = self.folder.join("data/postgresql.conf");
        std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + lines + "\n").unwrap();
    }

    /// Ends the server with no checkpoint, so that its next start must recover.
    pub fn crash(&self) {
        succeed(self.command(program("pg_ctl")).args(["-D", "data", "-m", "immediate", "stop"]));
    }

    pub fn resume(&self) {
        let started = self.command(program("pg_ctl")).args(["-D", "data", "-l", "log", "-t", "120", "start"]).output();
        let log = || std::fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        assert!(started.unwrap().status.success(), "PostgreSQL did not start:\n{}", log());
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// Creates an empty database, and gives its URL.
    pub fn database(&self) -> String {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::Relaxed));
        sql(&self.url("postgres"), &format!("CREATE DATABASE {name}"));
        self.url(&name)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.guardian.wait();
    }
}

//! A user's folder, with a space in its name, and `misbehave.dll` among its plugins.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;
use windows_sys::Win32::{
    Foundation::{CloseHandle, WAIT_TIMEOUT},
    System::Threading::{OpenProcess, PROCESS_SYNCHRONIZE, WaitForSingleObject},
};

use crate::{
    Output, eventually, eventually_some,
    process::{self, Process},
};

pub struct Project(TempDir);

impl Project {
    pub fn new(config: &str) -> Self {
        let project = Self(TempDir::with_prefix("work role ").unwrap());
        ["plugins", "temp"].into_iter().for_each(|folder| fs::create_dir(project.path(folder)).unwrap());
        fs::copy(built("misbehave.dll"), project.path(r"plugins\works.dll")).unwrap();
        project.write("workrole.toml", config);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        process::read(&self.path(name))
    }

    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(built(program));
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("WORKROLE_")) {
            command.env_remove(name);
        }
        command.args(args).env("TMP", self.path("temp")).current_dir(self.0.path());
        command
    }

    pub fn start(&self) -> Process {
        Process::spawn(&mut self.command("workrole.exe", &["run"]), Stdio::null(), &self.path("host"))
    }

    #[track_caller]
    pub fn finish(&self, mut command: Command) -> Output {
        Process::spawn(&mut command, Stdio::null(), &self.path("command")).wait()
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.finish(self.command("workrole.exe", args))
    }

    #[track_caller]
    pub fn enqueue(&self, queue: &str, payload: Value) -> Value {
        self.run(&["enqueue", queue, &payload.to_string()]).ok().json()
    }

    #[track_caller]
    pub fn job(&self, id: &Value) -> Value {
        self.run(&["jobs", "show", &id.to_string(), "--json"]).ok().json()
    }

    #[track_caller]
    pub fn wait_state(&self, id: &Value, state: &str) -> Value {
        eventually_some(|| Some(self.job(id)).filter(|job| job["state"] == state))
    }

    #[track_caller]
    pub fn wait_file(&self, name: &str) {
        eventually(|| self.path(name).exists());
    }

    /// The log of a service.
    pub fn log(&self) -> String {
        let entries = |folder| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        entries(self.path("logs")).flat_map(entries).map(|file| process::read(&file)).collect()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}{}", self.read("host.log"), self.log());
        }
    }
}

pub fn built(file: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(file)
}

/// A running process. While it is watched, its id cannot pass to another.
pub struct Watched(windows_sys::Win32::Foundation::HANDLE);

impl Watched {
    #[track_caller]
    pub fn new(pid: u64) -> Self {
        // SAFETY: it takes only numbers.
        let process = Self(unsafe { OpenProcess(PROCESS_SYNCHRONIZE, 0, pid as u32) });
        assert!(!process.0.is_null() && process.runs(), "{pid} does not run");
        process
    }

    pub fn runs(&self) -> bool {
        // SAFETY: the handle is open.
        unsafe { WaitForSingleObject(self.0, 0) == WAIT_TIMEOUT }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // SAFETY: the handle has no other owner.
        unsafe { CloseHandle(self.0) };
    }
}

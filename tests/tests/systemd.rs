//! The host under a real systemd, which `scripts/systemd-env` starts in private, and the units that it writes.

#![cfg(target_os = "linux")]

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    process::{Child, ChildStdout, Stdio},
};

use workrole_tests::*;

const SLOW_START: &str = r#"
[work.set-up]
uses = "once"
settings.run = [{ mark = "set-up" }, { wait_for = "begin" }]
"#;

/// A shell beside a private systemd, in a project's folder. Everything in it ends when the shell's input does.
struct Machine {
    shell: Child,
    answers: BufReader<ChildStdout>,
    project: Project,
}

impl Machine {
    /// The service is installed, with `overrides` as an operator's drop-in.
    fn new(config: &str, overrides: &str) -> Self {
        let project = Project::sqlite(config).with_plugin("misbehave");
        // The manager runs as another user, who may have no way into the workspace.
        fs::set_permissions(project.folder(), PermissionsExt::from_mode(0o777)).unwrap();
        let (script, binary) = (workspace().join("scripts/systemd-env"), program("workrole"));
        project.finish(command("cp").args([&script, &binary]).arg(project.folder()), "").ok();
        let mut shell = command(project.path("systemd-env"));
        shell.arg("bash").current_dir(project.folder()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = shell.spawn().unwrap();
        let mut machine = Self { answers: BufReader::new(shell.stdout.take().unwrap()), shell, project };
        machine.project.write("overrides.conf", format!("[Service]\nRestartSec=100ms\n{overrides}\n"));
        machine.sh("PATH=$PWD:$PATH; units=/etc/systemd/system; mkdir $units/workrole.service.d").ok();
        machine.sh("cp overrides.conf $units/workrole.service.d && workrole service install").ok();
        machine
    }

    #[track_caller]
    fn sh(&mut self, line: &str) -> Output {
        writeln!(self.shell.stdin.as_ref().unwrap(), "{{ {line}\n}} </dev/null >out 2>err; echo $?").unwrap();
        let mut code = String::new();
        self.answers.read_line(&mut code).unwrap();
        let code = code.trim().parse().expect("the private systemd ended; it needs systemd and user namespaces");
        Output { code: Some(code), stdout: self.project.read("out"), stderr: self.project.read("err") }
    }

    #[track_caller]
    fn show(&mut self, property: &str) -> String {
        self.sh(&format!("systemctl show --value -p {property} workrole")).ok().stdout.trim().into()
    }

    #[track_caller]
    fn status(&mut self) -> Value {
        self.sh("workrole service status --json").ok().json()
    }

    #[track_caller]
    fn wait(&mut self, state: &str) -> Value {
        eventually_some(|| Some(self.status()).filter(|status| status["state"] == state))
    }

    /// Waits until systemd's own clock says that the unit has been in its state for `seconds`, or it has left it.
    fn outlast(&mut self, seconds: f64) {
        let since: f64 = self.show("StateChangeTimestampMonotonic").parse().unwrap();
        eventually(|| {
            let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: `now` is a valid place for the answer.
            unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
            now.tv_sec as f64 > since / 1e6 + seconds
        });
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = writeln!(self.shell.stdin.as_ref().unwrap(), "cat /run/systemd.log /run/units.log >logs");
        }
        _ = self.shell.wait();
        eprint!("{}", self.project.read("logs"));
    }
}

#[test]
fn is_ready_only_after_a_one_time_work_that_outlasts_the_start_timeout() {
    let mut machine = Machine::new(SLOW_START, "TimeoutStartSec=5");
    machine.sh("systemctl start --no-block workrole").ok();
    machine.project.wait_marks("set-up", 1);
    machine.outlast(6.0);
    let status = machine.status();
    assert_eq!((&status["state"], &status["detail"]), (&json!("starting"), &json!("running one-time works")));
    machine.project.write("begin", "");
    machine.wait("running");
    assert_eq!(machine.show("NRestarts"), "0");
}

#[test]
fn a_frozen_host_is_restarted_and_an_idle_or_paused_one_is_not() {
    let mut machine = Machine::new("", "WatchdogSec=5\nWatchdogSignal=SIGKILL");
    machine.sh("workrole service start && workrole pause").ok();
    let pid = machine.wait("paused")["pid"].clone();
    machine.outlast(6.0);
    machine.sh("workrole resume").ok();
    assert_eq!(machine.wait("running")["pid"], pid);

    machine.sh(&format!("kill -STOP {pid}")).ok();
    eventually(|| machine.show("NRestarts") == "1");
    assert_ne!(machine.wait("running")["pid"], pid);
    machine.sh("grep 'Watchdog timeout' /run/systemd.log").ok();
    assert_eq!(machine.sh("workrole call echo 7").ok().json(), 7);
}

#[test]
fn a_stop_outlasts_the_stop_timeout_and_the_job_finishes() {
    let mut machine = Machine::new("", "TimeoutStopSec=3");
    machine.sh("workrole service start").ok();
    machine.sh(r#"workrole enqueue do '[{"mark": "start"}, {"wait_for": "go"}, {"env": "NOTIFY_SOCKET"}]'"#).ok();
    machine.project.wait_marks("start", 1);
    machine.sh("systemctl stop --no-block workrole").ok();
    machine.wait("draining");
    machine.outlast(4.0);
    assert_eq!(machine.status()["state"], "draining");
    machine.project.write("go", "");
    machine.wait("stopped");
    assert_eq!(machine.show("Result"), "success");
    let job = machine.sh("workrole jobs show 1 --json").ok().json();
    assert_eq!((&job["state"], &job["result"]), (&json!("done"), &Value::Null));
}

#[test]
fn a_failure_is_reported_with_its_reason_and_restarted() {
    let mut machine = Machine::new("", "RestartSec=1h");
    machine.sh("workrole service start").ok();
    machine.sh(r#"workrole enqueue do '{"up_to_attempt": [1, {"fatal": "the licence\nREADY=1 ran out"}]}'"#).ok();
    let status = machine.wait("failed");
    assert!(status["detail"].as_str().unwrap().contains("the licence READY=1 ran out"), "{status}");
    assert_eq!([machine.show("ExecMainStatus"), machine.show("SubState")], ["1", "auto-restart"]);

    machine.sh("workrole service stop").ok();
    machine.project.configure("concurency = 2");
    machine.sh("workrole service start").exits(1).says("did you mean");
}

#[test]
fn installs_replaces_and_removes_only_its_own_unit() {
    let mut machine = Machine::new("", "");
    assert_eq!(machine.show("UnitFileState"), "enabled");
    // systemd itself is the judge of the quoting.
    let folder = r#"a "b" 'c' %n $HOME ${HOME} \t;#é"#;
    machine.project.write(&format!("{folder}/w.toml"), "");
    fs::set_permissions(machine.project.path(folder), PermissionsExt::from_mode(0o777)).unwrap();
    machine.sh("mkdir 'bin %n $x' && mv workrole bin*/ && PATH=$(echo $PWD/bin*):$PATH").ok();
    machine.sh(r#"odd=$(echo a*) && workrole service install --config "$odd/w.toml" --store "$odd/s.db""#).ok();
    let pid =
        machine.sh("workrole service start >/dev/null && workrole service status --json").ok().json()["pid"].clone();
    assert!(machine.project.path(folder).join("s.db").exists());
    assert!(machine.sh(&format!("readlink /proc/{pid}/cwd")).ok().stdout.trim_end().ends_with(folder));

    machine.sh("workrole service uninstall").ok();
    machine.sh(&format!("test ! -e /proc/{pid} && test -z $(find $units -name workrole.service)")).ok();
    machine.sh("workrole service status").exits(1).says("there is no service");

    machine.sh(r"printf '[Service]\nExecStart=/bin/true\n' >$units/other.service").ok();
    for verb in ["install", "uninstall"] {
        machine.sh(&format!("workrole service {verb} --name other")).exits(1).says("choose another --name");
    }
    machine.sh("grep /bin/true $units/other.service").ok();
    machine.sh("workrole service install --user no-such-user").exits(2).says("there is no user");
}

#[test]
fn the_unit_is_sound() {
    let project = Project::sqlite("watchdog = \"2m\"");
    let flags =
        ["--user", "daemon", "--name", "jobs", "--store", "postgres://jobs@db/jobs", "--listen", "127.0.0.1:8080"];
    let unit = project.run(&[&["service", "install", "--print"], &flags[..]].concat()).ok().stdout;
    let folder = project.folder().canonicalize().unwrap();
    for line in ["Type=notify", "WatchdogSec=240", "Restart=on-failure", "KillMode=mixed", "OOMPolicy=continue"] {
        assert!(unit.lines().any(|found| found == line), "{line} is not in {unit}");
    }
    let folder = folder.display();
    assert!(unit.contains(&format!("\nWorkingDirectory={folder}\n")) && unit.contains("\nUser=daemon\n"), "{unit}");
    let flags =
        format!(" run --config {folder}/workrole.toml --store \"postgres://jobs@db/jobs\" --listen 127.0.0.1:8080");
    assert!(unit.contains(&flags), "{unit}");

    project.write("jobs.service", &unit);
    let mut verify = command("systemd-analyze");
    verify.args(["verify", "--recursive-errors=no"]).arg(project.path("jobs.service"));
    assert_eq!(project.finish(&mut verify, "").ok().stderr, "");
}

#[test]
fn what_a_unit_cannot_hold_is_refused() {
    let project = Project::sqlite("");
    let print = |flags: &[&str]| project.run(&[&["service", "install", "--print"], flags].concat()).exits(2);
    project.write("a\nUser=root/w.toml", "");
    project.write("b\\/w.toml", "");
    print(&["--config", "a\nUser=root/w.toml"]).says("control character");
    print(&["--config", "b\\/w.toml"]).says("backslash");
    print(&["--store", "a\nb.db"]).says("control character");
    print(&["--user", "a b"]).says("not a user's name");
    print(&["--name", "../a"]).says("letters, digits");

    let url = "postgres://jobs:hunter2@db/jobs";
    let from_env = project.finish(project.command(&["service", "install", "--print"]).env("WORKROLE_STORE", url), "");
    for output in [print(&["--store", url]), from_env.exits(2)] {
        let output = output.says("/etc/workrole/workrole.env");
        assert!(!format!("{output:?}").contains("hunter2"));
    }
    project.configure(&format!("store = \"{url}\""));
    assert!(!project.run(&["service", "install", "--print"]).ok().stdout.contains("hunter2"));
}

//! The host under the service manager.

use std::ffi::OsStr;

use serde_json::json;
use windows_service::{
    service::{
        Service, ServiceAccess, ServiceControlAccept, ServiceExitCode,
        ServiceState::{self, *},
        ServiceStatus,
    },
    service_manager::{ServiceManager, ServiceManagerAccess},
};

use crate::{
    Output, eventually, eventually_some,
    project::{Project, Watched},
};

/// A project whose service is installed for as long as this lives.
struct Installed {
    name: String,
    project: Project,
}

impl Installed {
    fn new(label: &str, config: &str) -> Self {
        let service = Self { name: format!("workrole-test-{label}"), project: Project::new(config) };
        service.command("install").ok();
        service
    }

    #[track_caller]
    fn command(&self, verb: &str) -> Output {
        self.project.run(&["service", verb, "--name", &self.name])
    }

    fn handle(&self) -> Service {
        let manager = ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CONNECT).unwrap();
        manager.open_service(&self.name, ServiceAccess::ALL_ACCESS).unwrap()
    }

    #[track_caller]
    fn wait(&self, state: ServiceState) -> ServiceStatus {
        eventually_some(|| Some(self.handle().query_status().unwrap()).filter(|status| status.current_state == state))
    }

    #[track_caller]
    fn keeps_asking_for_time(&self, state: ServiceState) {
        let first = self.wait(state);
        assert!(!first.wait_hint.is_zero());
        eventually(|| self.wait(state).checkpoint >= first.checkpoint + 3);
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        self.project.write("go", "");
        self.command("uninstall");
    }
}

#[test]
fn starts_pauses_continues_and_drains_with_a_job_in_flight() {
    let service = Installed::new("cycle", "[work.set-up]\nuses = 'once'\nsettings.run = { wait_for = 'begin' }");
    let project = &service.project;
    service.handle().start::<&OsStr>(&[]).unwrap();
    service.keeps_asking_for_time(StartPending);
    project.write("begin", "");
    let running = service.wait(Running);
    assert!(running.controls_accepted.contains(ServiceControlAccept::PRESHUTDOWN));
    let host = Watched::new(running.process_id.unwrap().into());
    let in_flight = project.enqueue("do", json!([{"touch": "started"}, {"wait_for": "go"}, {"log": "nearly done"}]));
    project.wait_file("started");

    service.handle().pause().unwrap();
    service.wait(Paused);
    let held = project.enqueue("echo", json!(7));
    assert!(project.run(&["why", &held.to_string()]).ok().stdout.contains("paused"));
    assert!(service.command("status").ok().stdout.contains("paused"));
    assert_eq!(project.job(&held)["state"], "ready");
    service.handle().resume().unwrap();
    service.wait(Running);
    project.wait_state(&held, "done");

    service.handle().stop().unwrap();
    service.keeps_asking_for_time(StopPending);
    project.write("go", "");
    assert_eq!(service.wait(Stopped).exit_code, ServiceExitCode::NO_ERROR);
    assert_eq!(project.job(&in_flight)["state"], "done");
    assert!(project.log().contains("nearly done"));
    eventually(|| !host.runs());

    service.command("uninstall").ok();
    eventually(|| service.command("status").stderr.contains("there is no service"));
}

#[test]
fn a_pause_outlasts_a_restart() {
    let service = Installed::new("paused", "");
    service.command("install").ok();
    service.project.run(&["pause"]).ok();
    service.command("start").ok();
    service.wait(Paused);
    service.command("stop").ok();
    assert!(service.command("status").ok().stdout.contains("stopped"));
}

#[test]
fn a_fatal_error_is_reported_as_a_failure() {
    let service = Installed::new("fatal", "");
    service.command("start").ok();
    service.project.enqueue("do", json!({"fatal": "the licence ran out"}));
    assert_eq!(service.wait(Stopped).exit_code, ServiceExitCode::ServiceSpecific(1));
    assert!(service.project.log().contains("the licence ran out"));
    assert!(service.command("status").ok().stdout.contains("failed"));
}

#[test]
fn a_bad_configuration_fails_the_start() {
    let service = Installed::new("config", "");
    service.project.write("workrole.toml", "concurency = 2");
    service.command("start").exits(1).says("exit code 2");
    assert!(service.project.log().contains("did you mean"));
}

#[test]
fn a_pause_that_cannot_be_stored_fails_the_service() {
    let service = Installed::new("control", "");
    service.command("start").ok();
    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON pauses BEGIN SELECT RAISE(ABORT, 'no pauses'); END";
    rusqlite::Connection::open(service.project.path("workrole.db")).unwrap().execute_batch(refuse).unwrap();
    service.handle().pause().unwrap();
    assert_eq!(service.wait(Stopped).exit_code, ServiceExitCode::ServiceSpecific(1));
    assert!(service.project.log().contains("could not pause"));
}

#[test]
fn what_a_command_line_cannot_hold_is_refused() {
    let project = Project::new("grace = '5m'");
    let print = |flags: &[&str]| project.run(&[&["service", "install", "--print"], flags].concat());
    assert!(print(&[]).ok().stdout.contains("preshutdown timeout: 360s"));
    print(&["--store", "%TEMP%.db"]).exits(2).says("would expand");
    let refusal = print(&["--store", "postgres://jobs:hunter2@db/jobs"]).exits(2).says("holds a password");
    assert!(!format!("{refusal:?}").contains("hunter2"));
}

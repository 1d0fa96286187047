//! What the host sends to `NOTIFY_SOCKET`, read from a socket of the test's own.

#![cfg(target_os = "linux")]

use std::os::{
    linux::net::SocketAddrExt,
    unix::net::{SocketAddr, UnixDatagram},
};

use workrole_tests::*;

/// A host that reports to an abstract socket, as it does in a container.
fn start(project: &Project, watchdog_pid: Option<&str>) -> (Process, UnixDatagram) {
    let name = project.folder().to_str().unwrap();
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut run = project.command(&["run"]);
    run.env("NOTIFY_SOCKET", format!("@{name}")).env("WATCHDOG_USEC", "1000").env_remove("WATCHDOG_PID");
    (project.spawn(run.envs(watchdog_pid.map(|pid| ("WATCHDOG_PID", pid)))), socket)
}

/// Every message up to the first that holds `text`.
#[track_caller]
fn until(socket: &UnixDatagram, text: &str) -> String {
    let (mut messages, mut buffer) = (String::new(), [0; 4096]);
    eventually(|| {
        let length = socket.recv(&mut buffer).unwrap();
        messages += str::from_utf8(&buffer[..length]).unwrap();
        messages.contains(text)
    });
    messages
}

#[test]
fn time_is_asked_for_again_and_again_while_a_plugin_loads_and_while_a_job_drains() {
    let project = Project::misbehaving("");
    project.write("hang-on-load", "");
    let (mut host, socket) = start(&project, None);
    let loading: String = (0..3).map(|_| until(&socket, "EXTEND_TIMEOUT_USEC=")).collect();
    assert!(loading.starts_with("STATUS=starting") && !loading.contains("READY=1"), "{loading}");
    std::fs::remove_file(project.path("hang-on-load")).unwrap();
    until(&socket, "READY=1\nSTATUS=running\n");
    until(&socket, "WATCHDOG=1\n");

    project.enqueue("do", json!([{"mark": "start"}, {"wait_for": "go"}]));
    project.wait_marks("start", 1);
    host.signal(libc::SIGTERM);
    until(&socket, "STOPPING=1\nSTATUS=draining");
    (0..3).for_each(|_| drop(until(&socket, "EXTEND_TIMEOUT_USEC=")));
    project.write("go", "");
    until(&socket, "STATUS=stopped\n");
    host.wait().ok();
}

#[test]
fn a_watchdog_meant_for_another_process_is_not_fed() {
    let project = Project::misbehaving("");
    let (_host, socket) = start(&project, Some("1"));
    let mut messages = until(&socket, "READY=1");
    let heartbeat = || project.status()["hosts"][0]["heartbeat"].clone();
    let first = heartbeat();
    project.run(&["pause"]).ok();
    messages += &until(&socket, "STATUS=paused");
    eventually(|| heartbeat() != first);
    project.run(&["resume"]).ok();
    messages += &until(&socket, "STATUS=running");
    assert!(!messages.contains("WATCHDOG"), "{messages}");
}

#[test]
fn a_stop_while_a_plugin_loads_is_clean_and_never_ready() {
    let project = Project::misbehaving("");
    project.write("hang-on-load", "");
    let (mut host, socket) = start(&project, None);
    until(&socket, "STATUS=starting");
    host.signal(libc::SIGTERM);
    assert!(!until(&socket, "STATUS=stopped").contains("READY=1"));
    host.wait().ok();
}

#[test]
fn an_outage_of_the_store_is_shown_and_the_watchdog_is_still_fed() {
    let project = Project::sqlite("lease = \"1s\"");
    let (_host, socket) = start(&project, None);
    until(&socket, "READY=1");
    let other = rusqlite::Connection::open(project.store()).unwrap();
    other.busy_timeout(PATIENCE).and_then(|()| other.execute_batch("BEGIN IMMEDIATE")).unwrap();
    until(&socket, "STATUS=running, degraded: ");
    until(&socket, "WATCHDOG=1");
    drop(other);
    until(&socket, "STATUS=running\n");
}

#[test]
fn a_host_whose_program_is_refused_is_not_ready_and_lets_its_start_run_out() {
    let project = Project::misbehaving("[plugin.broken]\ncommand = ['false']");
    let (host, socket) = start(&project, None);
    let before = until(&socket, "STATUS=starting: a plugin is refused");
    project.wait_state(project.enqueue("echo", json!(1)), "done");
    let after: String = (0..4).map(|_| until(&socket, "WATCHDOG=1")).collect();
    assert!(!before.contains("READY=1") && !after.contains("READY=1") && !after.contains("EXTEND"), "{before}{after}");
    assert_eq!(host.stop(), Some(0));
}

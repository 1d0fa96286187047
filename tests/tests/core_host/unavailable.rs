//! A fault of the work, and not of the job. `exec` has one while its program is missing.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::unix::fs::symlink,
};

use workrole_tests::*;

const MISSING: &str = "[work.w]\nuses = 'exec'\nattempts = 1\nsettings.command = ['./program']";

fn work_error(project: &Project) -> Option<String> {
    project.status()["works"][0]["error"].as_str().map(String::from)
}

#[test]
fn jobs_wait_with_their_attempts_until_the_work_is_mended() {
    let project = Project::new(MISSING);
    project.enqueue_all("w", vec![Value::Null; 20]);
    let _host = project.start();
    assert!(eventually_some(|| work_error(&project)).contains("cannot start `./program`"));
    symlink("/bin/true", project.path("program")).unwrap();
    eventually(|| project.count("w", "done") == 20 && work_error(&project).is_none());
    assert!(project.jobs("w").iter().all(|job| job["error"].is_null()));
}

#[test]
fn a_host_that_runs_until_idle_leaves_the_jobs_for_the_next() {
    let project = Project::new(MISSING);
    project.enqueue_all("w", vec![Value::Null; 20]);
    project.run(&["run", "--until-idle"]).says("cannot start `./program`");
    assert_eq!(project.count("w", "ready") + project.count("w", "scheduled"), 20);
    fs::copy("/bin/true", project.path("program")).unwrap();
    let _host = project.start();
    eventually(|| project.count("w", "done") == 20);
}

/// A webhook that takes one job at a time, and whose receiver forbids the payload `0` alone.
fn picky() -> Project {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let (mut head, mut body) = (String::new(), [0]);
            while stream.read_line(&mut head).unwrap_or(0) > 2 {}
            _ = stream.read_exact(&mut body);
            let status = if &body == b"0" { "403 Forbidden" } else { "200 OK" };
            _ = write!(stream.get_mut(), "HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n");
        }
    });
    Project::new(&format!("[work.w]\nuses = 'webhook'\nconcurrency = 1\nattempts = 1\nsettings.url = '{url}'"))
}

#[test]
fn a_job_that_blames_its_work_gives_way_to_the_others() {
    let project = picky();
    project.enqueue_with("w", json!(0), &["--priority", "9"]);
    project.enqueue_all("w", vec![json!(1); 5]);
    project.run(&["run", "--until-idle"]);
    assert_eq!((project.count("w", "done"), project.count("w", "dead")), (5, 0));
}

#[test]
fn a_job_that_blames_its_work_while_others_succeed_fails_in_the_end() {
    let project = picky();
    let id = project.enqueue("w", json!(0));
    let _host = project.start();
    eventually(|| {
        project.wait_state(project.enqueue("w", json!(1)), "done");
        project.job(id)["state"] == "dead"
    });
    assert!(project.job(id)["error"].to_string().contains("403"));
}

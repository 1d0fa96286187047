//! Processes that are replaced: past a limit, or to free their port.

use std::collections::BTreeMap;

use super::*;

fn python(table: &str, source: &str) -> Project {
    let package = workspace().join("plugin-api/python");
    let project = Project::new(&format!(
        "[plugin.tasks]\ncode = 'tasks.py'\nwatch = 'tasks.py'\nenv.PYTHONPATH = {package:?}\n{table}"
    ));
    project.write("tasks.py", source);
    project
}

/// How many of the queue's jobs each process has run. All are done, at their first attempt.
fn jobs_by_process(project: &Project, queue: &str) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    for job in project.jobs(queue) {
        assert!(job["state"] == "done" && job["attempts"] == 1, "{job}");
        *counts.entry(job["result"].to_string()).or_default() += 1;
    }
    counts.into_values().collect()
}

#[test]
fn no_process_runs_more_than_max_jobs() {
    let drop_in = Project::misbehaving("[plugin.misbehave]\nmax_jobs = 4");
    for project in [drop_in, Language::Python.project("max_jobs = 4\nprocesses = 2")] {
        project.enqueue_all("do", vec![json!("pid"); 21]);
        project.drain();
        let counts = jobs_by_process(&project, "do");
        assert!(counts.iter().sum::<usize>() == 21 && counts.iter().all(|count| *count <= 4), "{counts:?}");
    }
    let misnamed = Project::misbehaving("[plugin.behave]\nmax_jobs = 4").run(&["check"]).ok();
    assert!(misnamed.stdout.contains("no drop-in is named \"behave\""), "{misnamed:?}");
}

#[test]
fn a_process_past_max_memory_is_replaced_and_its_size_is_shown() {
    let source = "import os, time\nfrom workrole import work\nkept = []\n@work(concurrency=1)\n\
                  def leak(ctx):\n    kept.append(b'x' * 40_000_000)\n    time.sleep(0.02)\n    return os.getpid()\n";
    let project = python("max_memory = '120MB'", source);
    let ids = project.enqueue_all("leak", vec![json!(null); 7]);
    let site = Site::start(&project);
    ids.into_iter().for_each(|id| _ = project.wait_state(id, "done"));
    let mut counts = jobs_by_process(&project, "leak");
    counts.sort_unstable();
    assert_eq!(counts, [1, 3, 3]);

    let memory = || project.status()["hosts"][0]["processes"][0]["memory_bytes"].as_u64();
    eventually(|| memory().is_some_and(|bytes| (40_000_000..80_000_000).contains(&bytes)));
    assert!(project.run(&["status"]).ok().stdout.contains(" MB"));
    eventually(|| {
        site.send("GET", "/metrics", &[], "")
            .body
            .contains("workrole_plugin_memory_bytes{plugin=\"plugin.tasks\",process=\"1\"}")
    });
}

#[test]
fn a_program_that_listens_is_swapped_reloaded_and_recycled() {
    // Each process takes the port that the first one was given.
    let source = |version: u32| {
        format!(
            "import os, pathlib, socket, time\nfrom workrole import work\nport = pathlib.Path('port')\n\
             server = socket.create_server(('127.0.0.1', int(port.read_text()) if port.exists() else 0))\n\
             port.write_text(str(server.getsockname()[1]))\n\
             @work\ndef who(ctx, wait):\n    while wait and not os.path.exists('go'): time.sleep(0.02)\n    \
             return [{version}, os.getpid()]\n"
        )
    };
    let project = python("", &source(1));
    let host = project.start();
    let who = || project.run(&["call", "who"]).ok().json();
    let running = project.enqueue("who", json!(true));
    project.wait_state(running, "running");
    project.write("tasks.py", source(2));
    host.wait_log("listens on a port");
    project.write("go", "");
    assert_eq!(project.wait_state(running, "done")["result"][0], 1);
    let swapped = who();
    assert_eq!(swapped[0], 2);

    project.write("workrole.toml", project.read("workrole.toml") + "max_jobs = 1");
    project.run(&["reload"]).ok();
    let [reloaded, recycled] = [who(), who()];
    assert!(reloaded != swapped && recycled != reloaded);
    assert!(!host.log().contains("ERROR"), "{}", host.log());
}

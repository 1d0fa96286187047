//! Adding, replacing and removing libraries while the host runs.
#![cfg(target_os = "linux")]

use std::{
    fs,
    io::Write,
    path::PathBuf,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use workrole::Client;
use workrole_tests::*;

const QUEUE: &str = "swapped-a.build";

/// A version of the drop-in `swapped`.
#[derive(Clone, Copy)]
struct Version {
    letter: char,
    set_up: u8,
    build: u32,
}

fn build(build: u32) -> Version {
    Version { letter: 'a', set_up: 1, build }
}

impl Version {
    fn bytes(self) -> Vec<u8> {
        static BUILT: LazyLock<(Vec<u8>, [Vec<usize>; 3])> = LazyLock::new(|| {
            let bytes = fs::read(library("swapped")).unwrap();
            let text: String = bytes.iter().map(|byte| (byte & 0x7f) as char).collect();
            let ends = |before: &str| text.match_indices(before).map(|(at, _)| at + before.len()).collect::<Vec<_>>();
            let letters = ends("swapped-a.").iter().map(|end| end - 2).collect();
            (bytes, [letters, ends("swapped-a.set-up-"), ends("swapped-build-")])
        });
        let mut bytes = BUILT.0.clone();
        let patches = [self.letter.to_string(), self.set_up.to_string(), format!("{:06}", self.build)];
        for (places, patch) in BUILT.1.iter().zip(patches) {
            assert!(!places.is_empty(), "the fixture has no place for {patch:?}");
            places.iter().for_each(|at| bytes[*at..][..patch.len()].copy_from_slice(patch.as_bytes()));
        }
        bytes
    }

    fn path(self, project: &Project) -> PathBuf {
        project.plugin_path(&self.letter.to_string())
    }

    /// By plain `cp`, which overwrites the file in place.
    fn install(self, project: &Project) {
        project.write("built", self.bytes());
        project.finish(command("cp").arg(project.path("built")).arg(self.path(project)), "").ok();
    }
}

fn serving(config: &str) -> (Project, Process) {
    let project = Project::new(config);
    build(1).install(&project);
    let host = project.start();
    assert_eq!(answer(&project), 1);
    (project, host)
}

/// The build that serves a new job.
#[track_caller]
fn answer(project: &Project) -> Value {
    project.run(&["call", QUEUE]).ok().json()
}

/// Starts a job that runs until `release`.
fn hold(project: &Project) -> i64 {
    project.write("gate", "");
    let id = project.enqueue(QUEUE, json!("gate"));
    eventually(|| project.path("held").exists());
    id
}

fn release(project: &Project, gate: &str) {
    fs::remove_file(project.path(gate)).unwrap();
}

fn refused(project: &Project) -> String {
    project.status()["hosts"][0]["refused"].to_string()
}

fn children(host: &Process) -> usize {
    let parent = format!("\nPPid:\t{}\n", host.pid());
    let status = |process: fs::DirEntry| fs::read_to_string(process.path().join("status")).ok();
    fs::read_dir("/proc").unwrap().flatten().filter_map(status).filter(|status| status.contains(&parent)).count()
}

#[test]
fn a_library_is_added_replaced_and_removed_and_running_work_ends_on_the_old_code() {
    let project = Project::new("");
    let host = project.start();
    let early = project.enqueue(QUEUE, json!(null));
    eventually(|| project.status()["hosts"][0]["state"] == "running");
    build(1).install(&project);
    assert_eq!(project.wait_state(early, "done")["result"], 1);

    let old = hold(&project);
    build(2).install(&project);
    eventually(|| answer(&project) == 2);
    fs::remove_file(build(2).path(&project)).unwrap();
    eventually(|| !project.status()["hosts"][0]["works"].to_string().contains(QUEUE));
    let late = project.enqueue(QUEUE, json!(null));
    release(&project, "gate");
    let old = project.wait_state(old, "done");
    assert_eq!((&old["result"], &old["attempts"]), (&json!(1), &json!(1)));
    eventually(|| children(&host) == 0);
    assert_eq!(project.job(late)["state"], "ready");

    build(3).install(&project);
    assert_eq!(project.wait_state(late, "done")["result"], 3);
    assert_eq!(project.read("set-ups"), "swapped-a.set-up-1 1\n", "a one-time work ran again");
    assert_eq!(host.stop(), Some(0));
}

#[test]
fn a_half_copied_or_broken_replacement_leaves_the_old_one_serving() {
    for isolation in ["process", "none"] {
        let (project, host) = serving(&format!("isolation = '{isolation}'"));
        let (path, whole) = (build(2).path(&project), build(2).bytes());
        let mut hollow = whole.clone();
        hollow[4096..].fill(0);
        let foreign = fs::read(library("workrole-macros")).unwrap();
        project.write("crash-on-load", "");
        let crashing = fs::read(library("misbehave")).unwrap();
        let (half, rest) = whole.split_at(whole.len() / 2);
        for (bytes, reason) in [
            (&hollow[..], "load"),
            (b"text", "only 4 bytes"),
            (&crashing, "SIGABRT"),
            (&foreign, "not a workrole plugin"),
            (half, "truncated"),
        ] {
            fs::write(&path, bytes).unwrap();
            eventually(|| refused(&project).contains(reason));
            assert_eq!(answer(&project), 1);
        }
        assert!(project.run(&["status"]).ok().stdout.contains("liba.so: it is truncated"));
        fs::File::options().append(true).open(&path).unwrap().write_all(rest).unwrap();
        eventually(|| answer(&project) == 2 && refused(&project) == "[]");
        assert_eq!(host.stop(), Some(0));
    }
}

#[test]
fn a_crash_after_a_broken_replacement_restarts_the_old_code() {
    let project = Project::misbehaving("[work.do]\nattempts = 1");
    let _host = project.start();
    project.run(&["call", "echo", "1"]).ok();
    fs::write(project.plugin_path("misbehave"), "text").unwrap();
    eventually(|| refused(&project).contains("only 4 bytes"));
    project.wait_state(project.enqueue("do", json!("abort")), "dead");
    assert_eq!(project.run(&["call", "echo", "2"]).ok().json(), 2);
}

#[test]
fn a_library_under_a_new_name_takes_over_once_the_old_file_is_gone() {
    let (project, _host) = serving("");
    fs::write(project.plugin_path("next"), build(2).bytes()).unwrap();
    eventually(|| refused(&project).contains("two works are named"));
    assert_eq!(answer(&project), 1);
    fs::remove_file(build(1).path(&project)).unwrap();
    eventually(|| answer(&project) == 2 && refused(&project) == "[]");
}

#[test]
fn a_new_one_time_work_runs_before_its_library_and_holds_up_no_other() {
    let (project, _host) = serving("");
    project.write("hold-set-up", "");
    let waiting = project.enqueue("swapped-b.build", json!(null));
    Version { letter: 'b', ..build(7) }.install(&project);
    eventually(|| project.path("held").exists());
    build(2).install(&project);
    eventually(|| answer(&project) == 2);
    assert_eq!(project.job(waiting)["state"], "ready");
    release(&project, "hold-set-up");
    assert_eq!(project.wait_state(waiting, "done")["result"], 7);
    assert_eq!(project.read("set-ups"), "swapped-a.set-up-1 1\nswapped-b.set-up-1 7\n");
}

#[test]
fn the_old_code_serves_while_a_new_one_time_work_runs_and_after_it_fails() {
    let (project, host) = serving("");
    project.write("hold-set-up", "");
    project.write("fail-set-up", "");
    Version { set_up: 2, ..build(2) }.install(&project);
    eventually(|| project.path("held").exists());
    assert_eq!(answer(&project), 1);
    release(&project, "hold-set-up");
    eventually(|| refused(&project).contains("told to fail"));
    assert_eq!(answer(&project), 1);

    release(&project, "fail-set-up");
    Version { set_up: 2, ..build(3) }.install(&project);
    eventually(|| answer(&project) == 3 && refused(&project) == "[]");
    assert_eq!(project.read("set-ups"), "swapped-a.set-up-1 1\nswapped-a.set-up-2 3\n");
    assert_eq!(host.stop(), Some(0));
}

#[test]
fn a_replacement_does_not_wait_for_the_old_code_to_answer() {
    let project = Project::misbehaving(
        "[work.undecided]
         uses = 'polled'
         settings = { has_work = [{ mark = 'ask' }, 'hang'] }",
    );
    let _host = project.start();
    let old = project.wait_marks("ask", 1).remove(0);
    fs::copy(library("misbehave"), project.plugin_path("misbehave")).unwrap();
    let new = project.wait_marks("ask", 2).remove(1);
    assert!(new.pid != old.pid && new.at - old.at < 29_000, "it waited out the 30 seconds that has_work gets");
}

/// What a host holds.
#[derive(Debug)]
struct Usage {
    kilobytes: usize,
    descriptors: usize,
    threads: usize,
    mappings: usize,
    temporary_files: usize,
}

fn usage(project: &Project, host: &Process) -> Usage {
    let process = PathBuf::from(format!("/proc/{}", host.pid()));
    let read = |file| fs::read_to_string(process.join(file)).unwrap();
    let count = |folder: PathBuf| fs::read_dir(folder).unwrap().count();
    Usage {
        kilobytes: read("status")
            .split_whitespace()
            .skip_while(|it| *it != "RssAnon:")
            .nth(1)
            .unwrap()
            .parse()
            .unwrap(),
        descriptors: count(process.join("fd")),
        threads: count(process.join("task")),
        mappings: read("maps").lines().count(),
        temporary_files: count(project.path("tmp")) + count(project.path("plugins")) - 1,
    }
}

/// Replaces the library again and again, each time waiting for the new code, while four callers keep it busy.
fn swap_under_load(project: &Project, builds: impl Iterator<Item = u32>) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(Client::connect(project.store())).unwrap();
    let answer = || runtime.block_on(client.call::<u32>(QUEUE, &())).unwrap();
    let over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut latest = 0;
                while !over.load(SeqCst) {
                    let build = answer();
                    assert!(build >= std::mem::replace(&mut latest, build), "old code ran after new");
                }
            });
        }
        let swaps = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for number in builds {
                fs::write(build(number).path(project), build(number).bytes()).unwrap();
                eventually(|| answer() == number);
            }
        }));
        over.store(true, SeqCst);
        swaps.unwrap();
    });
    let status = project.status();
    let queue = status["queues"].as_array().unwrap().iter().find(|queue| queue["name"] == QUEUE).unwrap();
    assert_eq!(queue["total_failed"], 0);
    assert_eq!(project.read("set-ups").lines().count(), 1);
}

/// `WORKROLE_TEST_SWAPS` sets the number of swaps; `--nocapture` shows the figures.
#[test]
fn swaps_under_load_leave_the_host_flat() {
    const WARM: u32 = 20;
    let swaps = std::env::var("WORKROLE_TEST_SWAPS").map_or(100, |swaps| swaps.parse().unwrap());
    let project = Project::new("keep_done = '0s'");
    fs::create_dir(project.path("tmp")).unwrap();
    build(0).install(&project);
    let host = project.spawn(project.command(&["run"]).env("TMPDIR", project.path("tmp")));
    let measure = |builds| {
        swap_under_load(&project, builds);
        eventually(|| children(&host) == 1);
        usage(&project, &host)
    };
    let (before, after) = (measure(1..=WARM), measure(WARM + 1..=WARM + swaps));
    println!("before {swaps} swaps: {before:?}\nafter: {after:?}");
    // The margins allow for the store's cache filling and for a pooled thread, and are far below one of anything a swap.
    assert!(after.kilobytes <= before.kilobytes + 3000, "{before:?} {after:?}");
    assert!(after.descriptors <= before.descriptors + 4, "{before:?} {after:?}");
    assert!(after.threads <= before.threads + 4 && after.mappings <= before.mappings + 30, "{before:?} {after:?}");
    assert_eq!(after.temporary_files, 0);
    assert!(!host.log().contains("a plugin failed"));
    assert_eq!(host.stop(), Some(0));
}

#[test]
fn fifty_swaps_under_load_crash_no_host_without_isolation() {
    let (project, host) = serving("isolation = 'none'");
    swap_under_load(&project, 2..52);
    assert_eq!(host.stop(), Some(0));
}

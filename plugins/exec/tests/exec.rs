#![cfg(target_os = "linux")]

#[path = "../../harness.rs"]
mod harness;

use harness::*;
use serde_json::json;
use workrole_exec as _;

use std::{fs, path::Path, process::Command};

fn shell(script: &str) -> Plugin {
    Plugin::new("exec", json!({ "command": ["sh", "-c", script] }))
}

#[test]
fn passes_input_arguments_and_environment() {
    let script = r#"cat; printf '%s \377' "$WORKROLE_JOB_ID $WORKROLE_ATTEMPT $COLOUR $0""#;
    let plugin = Plugin::new("exec", json!({ "command": ["sh", "-c", script, "$HOME;"], "env": { "COLOUR": "red" } }));
    assert_eq!(result(plugin.job(7, "[1]")), json!("[1]\n7 2 red $HOME; \u{fffd}").to_string());
}

#[test]
fn json_keeps_every_digit() {
    let plugin = Plugin::new("exec", json!({ "command": ["cat"], "output": "json" }));
    for payload in ["[123456789012345678901234567890,1.10]", &format!("\"{}\"", "x".repeat(3 << 20))] {
        assert!(result(plugin.job(1, payload)) == payload);
    }
    let plugin = Plugin::new("exec", json!({ "command": ["echo", "hello"], "output": "json" }));
    failed(plugin.job(1, 0), How::Permanent, "is not JSON");
}

#[test]
fn failures_say_what_happened() {
    failed(shell("echo oops >&2; exit 3").job(1, 0), How::Failed, "`sh` exited with code 3: oops");
    failed(shell("kill -SEGV $$").job(1, 0), How::Failed, "signal 11 (SIGSEGV)");
    failed(shell("kill 0").job(1, 0), How::Failed, "SIGTERM");
    for program in ["./absent", "/dev/null"] {
        let end = Plugin::new("exec", json!({ "command": [program] })).job(1, 0);
        failed(end, How::Unavailable, &format!("cannot start `{program}`"));
    }
    assert!(Plugin::refusal("exec", json!({ "command": "ls -l" })).contains("list of strings"));
    assert!(Plugin::refusal("exec", json!({ "command": [] })).contains("list of strings"));
    assert!(Plugin::refusal("exec-once", json!({ "command": ["ls"], "output": "json" })).contains("unknown field"));
}

#[test]
fn floods_and_unread_input_are_bounded() {
    let payload = json!("x".repeat(1 << 20));
    let end = shell("yes | head -c 20000000 >&2; echo last >&2; exit 1").job(1, payload);
    assert!(failed(end, How::Failed, "y\nlast").len() < 5000);
}

#[test]
fn a_program_may_print_more_than_a_result_holds() {
    let folder = tempfile::tempdir().unwrap();
    let run = |output: &str, print: &str| {
        let (script, mark) = (format!("{print} && touch \"$0\""), folder.path().join(output));
        let end = Plugin::new("exec", json!({ "command": ["sh", "-c", script, mark], "output": output })).job(1, 0);
        assert!(mark.exists(), "the program did not finish");
        end
    };
    // The second is short enough until it is escaped.
    for (output, print, bytes) in [("text", "yes é", 5_000_000), ("TEXT", "cat /dev/zero", 1_000_000)] {
        let json = result(run(output, &format!("{print} | head -c {bytes}")));
        assert!(((4 << 20) - 8..=4 << 20).contains(&json.len()), "{}", json.len());
        assert!(json.ends_with(&format!("[cut: the program printed {bytes} bytes, and a result holds 4 MiB]\"")));
    }
    failed(run("json", "head -c 5000000 /dev/zero"), How::Permanent, "more than 4 MiB");
    let end = run("none", "head -c 5000000 /dev/zero");
    assert!(end.how == How::Done && end.result.is_none(), "{end:?}");
}

#[test]
fn a_cancel_lets_each_process_clean_up() {
    let folder = tempfile::tempdir().unwrap();
    let careful = r#"trap 'seq 30000; rm $1; exit' TERM; : > $1; while :; do sleep 0.05; done"#;
    fs::write(folder.path().join("careful"), careful).unwrap();
    // The outer shell has no trap, so it dies first.
    let plugin = shell(&format!(
        "cd {:?}; (setsid sh careful apart &); setsid sh careful below & sh careful inner; :",
        folder.path()
    ));
    plugin.begin(Some(1), 0);
    let locks = || ["apart", "below", "inner"].map(|name| folder.path().join(name).exists());
    until(|| locks() == [true; 3]);
    assert_eq!((plugin.cancel().how, locks()), (How::Cancelled, [false; 3]));
}

#[test]
fn polls_and_runs_once() {
    let (folder, store) = (tempfile::tempdir().unwrap(), Store::default());
    let flag = folder.path().join("flag");
    let poll = Plugin::new("exec-poll", json!({ "has_work": ["test", "-e", flag], "command": ["rm", flag] }));
    assert_eq!(poll.has_work(&store), Ok(false));
    assert_eq!(Plugin::new("exec-once", json!({ "command": ["touch", flag] })).run(&store).how, How::Done);
    assert_eq!(poll.has_work(&store), Ok(true));
    assert_eq!(poll.run(&store).how, How::Done);
    failed(poll.run(&store), How::Failed, "exited with code 1");
}

/// Starts a child, and an orphan in a session of its own, notes all three ids, and goes on with `then`.
fn family(folder: &Path, then: &str) -> Plugin {
    let start = "echo $$ >> ids; sleep 300 & echo $! >> ids; (setsid sh -c 'echo $$ >> ids; exec sleep 300' &)";
    let wait = "until [ $(wc -l < ids) = 3 ]; do sleep 0.01; done";
    let plugin = shell(&format!("cd {folder:?}; env > env; {start}; {wait}; {then}"));
    plugin.begin(Some(1), 0);
    plugin
}

fn living(folder: &Path) -> usize {
    let ids = || fs::read_to_string(folder.join("ids")).unwrap_or_default();
    until(|| ids().lines().count() == 3);
    let alive = |id: &&str| fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    ids().lines().filter(alive).count()
}

#[test]
fn a_cancel_ends_the_tree() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = family(folder.path(), "trap '' TERM; touch deaf; sleep 300");
    assert_eq!(living(folder.path()), 3);
    until(|| folder.path().join("deaf").exists());
    assert_eq!(plugin.cancel().how, How::Cancelled);
    until(|| living(folder.path()) == 0);
}

#[test]
fn what_a_program_leaves_is_dead_before_the_run_ends() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(result(family(folder.path(), "printf done").end(&Store::default())), "\"done\"");
    assert_eq!(living(folder.path()), 0);
}

#[test]
fn the_group_ends_if_the_supervisor_is_killed() {
    let folder = tempfile::tempdir().unwrap();
    let script = "sleep 300 & echo $! >> ids; sleep 300 & echo $! >> ids; echo $$ >> ids; kill -9 $PPID; wait";
    failed(shell(&format!("cd {:?}; {script}", folder.path())).job(1, 0), How::Failed, "SIGKILL");
    until(|| living(folder.path()) == 0);
}

#[test]
fn killing_the_host_ends_the_tree() {
    // The test runs itself again, to be the host that is killed.
    if let Some(folder) = std::env::var_os("PLAY_HOST_IN") {
        family(folder.as_ref(), "wait").end(&Store::default());
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let private = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "WORKROLE_TOKEN"];
    let mut host = Command::new(std::env::current_exe().unwrap());
    host.arg("killing_the_host").env("PLAY_HOST_IN", folder.path()).envs(private.map(|name| (name, "private")));
    let mut host = host.spawn().unwrap();
    assert_eq!(living(folder.path()), 3);
    let group = |id: &str| fs::read_to_string(format!("/proc/{id}/stat")).unwrap().split(' ').nth(4).map(String::from);
    let ids = fs::read_to_string(folder.path().join("ids")).unwrap();
    assert_ne!(group(ids.lines().next().unwrap()), group("self"), "Ctrl-C would reach the program");
    host.kill().unwrap();
    host.wait().unwrap();
    until(|| living(folder.path()) == 0);
    assert!(!fs::read_to_string(folder.path().join("env")).unwrap().contains("=private"));
}

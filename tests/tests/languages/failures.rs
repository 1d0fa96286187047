//! The host's side of a failure hook and a debugger, with a plugin that speaks the bare protocol.

use super::*;

pub fn project(config: &str) -> Project {
    let project = Project::new(&format!("[plugin.bare]\ncommand = ['python3', 'bare.py']\n{config}"));
    project.write("bare.py", include_str!("bare.py"));
    project
}

#[test]
fn the_hook_hears_of_each_kind_once_before_the_host_ends() {
    let project = project("[work.do]\nattempts = 1\ntimeout = '1s'");
    let missing = json!({"signals": [{"workflow": "none", "key": "k", "name": "go", "data": null}]});
    let cases = [
        ("do", json!("crash"), "crash", "exited with code 3"),
        ("do", json!({"end": {"how": "failed", "error": "its own"}}), "error", "its own"),
        ("do", json!("hang"), "timeout", "timed out after 1s"),
        ("do", json!({"end": {"how": "done", "effects": {"jobs": [{"queue": "a b", "payload": 1}]}}}), "error", "a b"),
        ("do", json!({"end": {"how": "done", "effects": missing}}), "error", "none"),
        ("unbuilt", json!(null), "setup", "no model"),
    ];
    for (queue, payload, kind, error) in cases {
        project.write("failures", "");
        let id = project.enqueue_with(queue, payload, &["--group", "acme"]);
        project.drain();
        let heard = project.read("failures");
        let failure: Value = serde_json::from_str(heard.lines().next().expect(kind)).unwrap();
        assert!(failure["kind"] == kind && failure["error"].as_str().unwrap().contains(error), "{heard}");
        if queue == "do" {
            assert!(failure["job"] == id && failure["retries"] == false && failure["group"] == "acme", "{heard}");
            assert_eq!(heard.lines().count(), 1, "{heard}");
        }
    }
}

#[test]
fn a_debugger_reads_the_hosts_terminal_and_does_not_time_out() {
    let project = project("[work.do]\nattempts = 1\ntimeout = '1s'");
    let ask = json!({"ask": {"read_line": {}}});
    let id = project.enqueue("do", ask.clone());
    project.drain();
    assert!(project.job(id)["result"]["Err"]["message"].as_str().unwrap().contains("terminal"));

    let id = project.enqueue("do", ask);
    let terminal = "import os, pty, sys, time\npid, terminal = pty.fork()\n\
                    if not pid: os.execv(sys.argv[1], [sys.argv[1], 'run', '--until-idle'])\nshown = b''\n\
                    while b'started' not in shown: shown += os.read(terminal, 1000)\n\
                    time.sleep(1.5)\nos.write(terminal, b'next\\n')\nsys.exit(os.waitpid(pid, 0)[1])";
    let mut python = command("python3");
    project.finish(python.args(["-c", terminal]).arg(program("workrole")).current_dir(project.folder()), "").ok();
    assert_eq!(project.job(id)["result"], json!({"Ok": "next\n"}));
}

//! What is particular to plugins that are programs.

use super::*;

#[test]
fn one_that_cannot_serve_is_refused_with_the_reason() {
    let nonsense = "import os, socket, time; s = socket.create_connection(('127.0.0.1', os.environ['WORKROLE_PLUGIN_PORT']))\n\
                    s.sendall(os.environ['WORKROLE_PLUGIN_KEY'].encode() + b'hello there'); time.sleep(600)";
    for (command, time, reason) in [
        (json!(["no-such-program"]), "1m", "cannot start `no-such-program`"),
        (json!(["sh", "-c", "echo out of luck; exit 3"]), "1m", "code 3 before it connected to the host: out of luck"),
        (json!(["sleep", "600"]), "300ms", "raise `start_timeout`"),
        (json!(["python3", "-c", nonsense]), "1m", "not a message"),
    ] {
        let project = Project::new(&format!("[plugin.odd]\ncommand = {command}\nstart_timeout = '{time}'"));
        let refused = &project.json(&["plugins"])["refused"][0];
        assert!(refused["file"] == "plugin.odd" && refused["reason"].as_str().unwrap().contains(reason), "{refused}");
    }
}

#[test]
fn a_bad_table_names_its_line_and_rule() {
    for (table, rule) in [
        ("processes = 2", "has no command"),
        ("command = 'node tasks.js'", "a list of words"),
        ("command = ['node']\nprocesses = 0", "from 1 to 256"),
        ("command = ['node']\nmax_memory = 500", "write it like \"500MB\""),
        ("command = ['node']\ncode = ['a.py']", "give one"),
        ("command = ['node']\nwach = []", "did you mean \"watch\""),
        ("command = ['node']\nwatch = ['gone.js']", "gone.js does not exist"),
        ("command = ['node']\nenv = { A = 1 }", "put it in quotes"),
    ] {
        Project::new(&format!("[plugin.odd]\n{table}")).run(&["check"]).exits(2).says("workrole.toml:").says(rule);
    }
}

#[test]
fn old_code_serves_on_while_the_new_fails_on_import() {
    for (language, broken, reason) in [
        (Language::Python, "import not_installed", "ModuleNotFoundError: No module named 'not_installed'"),
        (Language::TypeScript, "import 'not-installed';", "Cannot find package 'not-installed'"),
    ] {
        let project = language.project("");
        let _host = project.start();
        let pid = || project.run(&["call", "do", r#""pid""#]).ok().json();
        let (old, refused) = (pid(), || project.status()["hosts"][0]["refused"].to_string());
        language.install(&project, broken);
        eventually(|| refused().contains(reason));
        assert_eq!(pid(), old);
        language.install(&project, "");
        eventually(|| pid() != old && refused() == "[]");
    }
}

#[test]
fn jobs_are_spread_over_the_processes_and_a_crash_takes_only_one() {
    let project = Language::Python.project("processes = 3");
    let ids = project.enqueue_all("do", vec![json!([{"mark": "in"}, {"wait_for": "go"}]); 6]);
    let _host = project.start();
    let mut pids = Vec::from_iter(project.wait_marks("in", 6).iter().map(|mark| mark.pid));
    pids.sort_unstable();
    assert_eq!(Vec::from_iter(pids.chunk_by(u32::eq).map(<[_]>::len)), [2, 2, 2]);
    signal(pids[5], libc::SIGKILL);
    project.wait_marks("in", 8);
    project.write("go", "");
    ids.into_iter().for_each(|id| assert_eq!(project.wait_state(id, "done")["attempts"], 1));
    assert_eq!(project.marks("in").len(), 8);
}

#[test]
fn forked_children_that_log_leave_the_protocol_alone() {
    let project = Language::Python.project("");
    let _host = project.start();
    assert_eq!(project.run(&["call", "do", r#"{"fork": 400}"#]).ok().json(), 400);
}

#[test]
fn one_function_wraps_every_run() {
    let python = "from workrole import Permanent, around\n@around\ndef guard(ctx):\n    \
                  if ctx.group == 'banned': raise Permanent('no entry')\n    \
                  try: yield\n    except Exception: pass";
    let script = "globalThis.around = async (ctx, run) => { if (ctx.group) throw new Permanent('no entry'); await run().catch(() => {}) };";
    for language in [Language::Python, Language::AsyncPython, Language::TypeScript] {
        let project = language.project("");
        language.install(&project, if language == Language::TypeScript { script } else { python });
        let ids = [
            project.enqueue("do", json!({"echo": 7})),
            project.enqueue_with("do", json!({"echo": 7}), &["--group", "banned"]),
            project.enqueue("do", json!({"permanent": "its own"})),
        ];
        project.drain();
        let [passed, refused, failed] = ids.map(|id| project.job(id));
        assert_eq!(passed["result"], 7);
        for (job, error) in [(refused, "no entry"), (failed, "its own")] {
            assert!(job["state"] == "dead" && job["error"].as_str().unwrap().contains(error), "{job}");
        }
    }
}

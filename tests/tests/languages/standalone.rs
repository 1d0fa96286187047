//! Works that are given as files or modules, with no configuration file.

use std::process::Command;

use super::*;

const TASKS: &str = "import os\nfrom workrole import work\n@work\ndef pid(ctx): return os.getpid()\n";

fn project() -> Project {
    let project = Project::sqlite("");
    fs::remove_file(project.path("workrole.toml")).unwrap();
    project.write("tasks.py", TASKS);
    project
}

fn with_package(project: &Project, args: &[&str]) -> Command {
    let mut command = project.command(args);
    command.env("PYTHONPATH", workspace().join("plugin-api/python"));
    command
}

fn run(project: &Project, args: &[&str]) -> Output {
    project.finish(&mut with_package(project, args), "")
}

#[test]
fn files_and_modules_run_and_a_table_of_their_name_gives_keys() {
    let project = project();
    project.write("shop/jobs.py", "import os\nfrom workrole import work\n@work\ndef shop(ctx): return os.getenv('A')");
    run(&project, &["check", "gone.py"]).exits(2).says("gone.py does not exist");
    run(&project, &["check", "a/b"]).exits(2).says("is neither a file");
    project.write("lone.js", "");
    assert!(run(&project, &["check", "lone.js"]).exits(1).stdout.contains("npm install workrole"));
    assert!(run(&project, &["check", "tasks.py", "shop.jobs"]).ok().stdout.contains("valid, with 2 works"));

    project.write("workrole.toml", "[plugin.tasks]\nenv.A = 'given'");
    let id = project.enqueue("shop", json!(null));
    run(&project, &["run", "--until-idle", "tasks.py", "shop.jobs"]).ok();
    assert_eq!(project.job(id)["result"], "given");
}

#[test]
fn a_traceback_is_shown_once_as_lines_and_ends_a_host_that_does_not_watch() {
    let project = project();
    project.write("tasks.py", "def load():\n    raise KeyError('model')\nload()\n");
    let checked = run(&project, &["check", "tasks.py"]).exits(1);
    assert!(checked.stdout.contains("\n  KeyError: 'model'\n") && !checked.stdout.contains("valid"), "{checked:?}");
    assert!(!checked.stderr.contains("KeyError"), "{checked:?}");
    run(&project, &["run", "tasks.py"]).exits(1).says("plugin.tasks is refused");

    let host = project.spawn(&mut with_package(&project, &["run", "--watch", "tasks.py"]));
    host.wait_log("plugin refused");
    project.write("tasks.py", TASKS);
    let pid = || project.run(&["call", "pid"]).ok().json();
    let first = pid();
    project.write("shop/imported.py", "");
    eventually(|| pid() != first);
}

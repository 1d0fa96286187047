//! A new SQLite store is for its owner alone.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use crate::*;

/// With a umask that takes nothing away.
fn unmasked(project: &Project, args: &[&str]) -> Command {
    let mut shell = command("sh");
    shell.args(["-c", r#"umask 0; exec "$@""#, "sh"]).arg(program("workrole")).args(args).current_dir(project.folder());
    shell
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_modes(folder: &Path, expected: u32) {
    let files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()));
    assert!(!files.is_empty());
    for file in files {
        assert_eq!(mode(&file), expected, "{}", file.display());
    }
}

#[test]
fn a_store_its_side_files_and_its_copy_are_private() {
    let project = Project::sqlite("store = 'data/jobs.db'").with_plugin("misbehave");
    let host = project.spawn(&mut unmasked(&project, &["run"]));
    eventually(|| project.path("data/jobs.db-wal").exists());
    project.wait_state(project.enqueue("echo", json!("private")), "done");
    assert_eq!(mode(&project.path("data")), 0o700);
    assert_modes(&project.path("data"), 0o600);
    assert_eq!(host.stop(), Some(0));
    project.finish(&mut unmasked(&project, &["store", "copy", "--to", "copies/jobs.db"]), "").ok();
    assert_modes(&project.path("copies"), 0o600);
}

#[test]
fn a_store_that_its_owner_has_shared_stays_so() {
    let project = Project::sqlite("store = 'data/jobs.db'").with_plugin("misbehave");
    project.write("data/jobs.db", "");
    fs::set_permissions(project.path("data/jobs.db"), Permissions::from_mode(0o660)).unwrap();
    let _host = project.start();
    project.wait_state(project.enqueue("echo", json!(1)), "done");
    assert_modes(&project.path("data"), 0o660);
}

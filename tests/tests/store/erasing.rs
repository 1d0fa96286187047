//! What is erased is gone from a SQLite store's files at once.

use crate::*;

fn files_with(project: &Project, text: &str) -> Vec<String> {
    let mut names = Vec::from_iter(["", "-wal", "-shm"].map(|suffix| format!("workrole.db{suffix}")));
    names.retain(|name| project.read(name).contains(text));
    names
}

#[test]
fn deleted_jobs_leave_no_bytes_while_a_host_runs() {
    let project = Project::sqlite("concurrency = 64").with_plugin("misbehave");
    let host = project.start();
    let mut random = fastrand::Rng::with_seed(1);
    let scripts = (0..1500).map(|n| {
        let name = if n % 5 == 0 { "erase-me" } else { "keep-me" };
        let longest = if n % 7 == 0 { 9000 } else { 150 };
        let text = format!("{name} {} {name}", "x".repeat(random.usize(..longest)));
        match n % 3 {
            // Jobs that end out of order make SQLite move rows between pages.
            0 => json!([{"sleep": random.u8(..30)}, {"echo": text}]),
            1 => json!({"permanent": text}),
            _ => json!([{"log": name}, {"progress": [0.5, name]}]),
        }
    });
    project.enqueue_all("do", scripts);
    eventually(|| project.count("do", "done") + project.count("do", "dead") == 1500);
    assert!(!files_with(&project, "erase-me").is_empty());

    assert_eq!(project.json(&["jobs", "delete", "--all", "--find", "erase-me"])["count"], 300);
    assert_eq!(files_with(&project, "erase-me"), [""; 0]);
    assert_eq!(host.stop(), Some(0));
    assert_eq!(files_with(&project, "erase-me"), [""; 0]);
    assert_eq!(project.count("do", "done") + project.count("do", "dead"), 1200);
}

#[test]
fn a_deleted_instance_leaves_no_bytes_while_a_host_runs() {
    let project = Project::sqlite("").with_plugin("sample-vacation");
    let _host = project.start();
    let input = json!({"employee": "ada", "wait": "erase-me", "on_timeout": "remind"}).to_string();
    project.run(&["workflow", "start", "vacation", "--key", "k", &input, "--meta", "name=erase-me"]).ok();
    eventually(|| instance(&project, "vacation", "k")["state"] == "failed");
    assert!(!files_with(&project, "erase-me").is_empty());
    project.run(&["workflow", "delete", "vacation", "--key", "k"]).ok();
    assert_eq!(files_with(&project, "erase-me"), [""; 0]);
}

#[test]
fn a_delete_says_so_if_a_reader_keeps_the_old_bytes() {
    let project = Project::sqlite("");
    let id = project.enqueue("q", json!("erase-me")).to_string();
    project.run(&["jobs", "cancel", &id]).ok();
    let backup = rusqlite::Connection::open(project.store()).unwrap();
    backup.execute_batch("BEGIN").unwrap();
    backup.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(())).unwrap();
    project.run(&["jobs", "delete", &id]).ok().says("a reader keeps the erased data");
    drop(backup);
    assert_eq!(files_with(&project, "erase-me"), [""; 0]);
}

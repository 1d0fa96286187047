#[path = "../../harness.rs"]
mod harness;

use harness::*;
use serde_json::json;
use workrole_watch_folder as _;

use std::{
    collections::HashSet,
    fs,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

/// Only an old file can be settled within a test.
fn watch(folder: &Path) -> Plugin {
    Plugin::new("watch-folder", json!({ "folder": folder, "queue": "files", "settle": "1h" }))
}

fn write_at(path: impl AsRef<Path>, text: &str, time: SystemTime) {
    fs::write(&path, text).unwrap();
    fs::File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

fn drain(plugin: &Plugin, store: &mut Store) -> usize {
    while plugin.has_work(store).unwrap() {
        assert!(store.commit(plugin.run(store)));
    }
    store.jobs.len()
}

#[test]
fn an_old_file_gets_one_job_across_restarts() {
    let (folder, mut store) = (tempfile::tempdir().unwrap(), Store::default());
    let folder = folder.path();
    for name in ["a.csv", ".hidden", "b.csv.part", "c.CRDOWNLOAD"] {
        write_at(folder.join(name), "abc", UNIX_EPOCH);
    }
    #[cfg(target_os = "linux")]
    write_at(folder.join(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\xff")), "", UNIX_EPOCH);
    fs::write(folder.join("arriving"), "").unwrap();
    fs::create_dir(folder.join("folder")).unwrap();
    assert_eq!(drain(&watch(folder), &mut store), 1);
    assert_eq!(drain(&watch(folder), &mut store), 1);
    let expected = json!({ "path": folder.join("a.csv"), "name": "a.csv", "size": 3 });
    assert_eq!((&*store.jobs[0].queue, store.jobs[0].payload.get()), ("files", &*expected.to_string()));
}

#[test]
fn a_growing_file_waits_though_its_time_is_old() {
    let (folder, mut store) = (tempfile::tempdir().unwrap(), Store::default());
    let (plugin, file) = (watch(folder.path()), folder.path().join("a"));
    write_at(&file, "a", UNIX_EPOCH);
    assert_eq!(plugin.has_work(&store), Ok(true));
    write_at(&file, "ab", UNIX_EPOCH);
    assert_eq!(drain(&plugin, &mut store) + drain(&plugin, &mut store), 0);
}

#[test]
fn a_replacement_is_a_new_job() {
    let (folder, mut store) = (tempfile::tempdir().unwrap(), Store::default());
    let settings = json!({ "folder": folder.path(), "queue": "files", "settle": "50ms", "pattern": "*.csv" });
    let (plugin, file) = (Plugin::new("watch-folder", settings), folder.path().join("a.csv"));
    write_at(folder.path().join("other.txt"), "", UNIX_EPOCH);
    for (jobs, text) in [(1, "one"), (2, "second")] {
        write_at(&file, text, SystemTime::now() + Duration::from_secs(86_400));
        until(|| drain(&plugin, &mut store) == jobs);
    }
}

/// Enough files for each record to get some.
fn fill(folder: &Path, prefix: &str) {
    fs::create_dir_all(folder).unwrap();
    (0..2000).for_each(|n| write_at(folder.join(format!("{prefix}{n}")), "", UNIX_EPOCH));
}

/// Makes it seem that what is recorded as missing has been so since 1970.
fn age(store: &mut Store) {
    for bytes in store.state.values_mut().filter_map(|kept| kept.value.as_mut()) {
        let mut record: serde_json::Map<_, _> = serde_json::from_slice(&bytes.0).unwrap();
        record.values_mut().filter_map(|file| file.get_mut("missing_since")).for_each(|since| *since = json!(0));
        bytes.0 = serde_json::to_vec(&record).unwrap();
    }
}

#[test]
fn a_share_that_was_away_makes_no_second_job() {
    let (root, mut store) = (tempfile::tempdir().unwrap(), Store::default());
    let (inbox, share) = (root.path().join("inbox"), root.path().join("share"));
    fill(&inbox, "old");
    assert_eq!(drain(&watch(&inbox), &mut store), 2000);
    // The bare mount point is empty the first time, and then gets files of its own.
    for (stray, jobs) in [(None, 2000), (Some("first"), 4000), (Some("second"), 6000)] {
        fs::rename(&inbox, &share).unwrap();
        fs::create_dir(&inbox).unwrap();
        if let Some(prefix) = stray {
            fill(&inbox, prefix);
        }
        assert_eq!(drain(&watch(&inbox), &mut store), jobs);
        age(&mut store);
        assert_eq!(drain(&watch(&inbox), &mut store), jobs);
        fs::remove_dir_all(&inbox).unwrap();
        fs::rename(&share, &inbox).unwrap();
        assert_eq!(drain(&watch(&inbox), &mut store), jobs);
    }
}

#[test]
fn files_that_are_long_gone_are_forgotten_as_others_arrive() {
    let (root, mut store) = (tempfile::tempdir().unwrap(), Store::default());
    let inbox = root.path().join("inbox");
    for prefix in ["first", "second", "third"] {
        fill(&inbox, prefix);
        drain(&watch(&inbox), &mut store);
        fs::remove_dir_all(&inbox).unwrap();
        age(&mut store);
    }
    let records = store.state.values().map(|kept| String::from_utf8_lossy(&kept.value.as_ref().unwrap().0));
    let with_arrivals: String =
        records.filter(|record| record.contains("second") && record.contains("third")).collect();
    assert!(with_arrivals.contains("second") && !with_arrivals.contains("first"));
}

#[test]
fn a_file_from_the_future_gets_its_job_from_hosts_that_look_only_once() {
    let (folder, mut store) = (tempfile::tempdir().unwrap(), Store::default());
    write_at(folder.path().join("a"), "", SystemTime::now() + Duration::from_secs(86_400));
    assert_eq!(drain(&watch(folder.path()), &mut store), 0, "it has only just arrived");
    let settings = json!({ "folder": folder.path(), "queue": "files", "settle": "1s" });
    until(|| drain(&Plugin::new("watch-folder", settings.clone()), &mut store) == 1);
}

#[test]
fn lost_commits_and_racing_hosts_neither_lose_nor_double() {
    let (folder, mut store) = (tempfile::tempdir().unwrap(), Store::default());
    write_at(folder.path().join("a"), "", UNIX_EPOCH);
    let hosts = [(); 3].map(|()| watch(folder.path()));
    assert_eq!(hosts[0].has_work(&store), Ok(true));
    assert!(hosts[0].run(&store).effects.is_some(), "and is never committed");
    hosts.iter().for_each(|host| assert_eq!(host.has_work(&store), Ok(true)));
    let (winner, loser) = (hosts[0].run(&store), hosts[1].run(&store));
    assert!(store.commit(winner) && !store.commit(loser));
    hosts.iter().for_each(|host| assert_eq!(drain(host, &mut store), 1));
}

#[test]
fn a_large_folder_writes_each_record_once() {
    let (folder, mut store) = (tempfile::tempdir().unwrap(), Store::default());
    (0..10_000).for_each(|n| write_at(folder.path().join(n.to_string()), "", UNIX_EPOCH));
    assert_eq!(drain(&watch(folder.path()), &mut store), 10_000);
    assert_eq!(store.jobs.iter().map(|job| job.payload.get()).collect::<HashSet<_>>().len(), 10_000);
    assert_eq!(
        store.bytes_written,
        store.state.values().map(|kept| kept.value.as_ref().unwrap().0.len()).sum::<usize>()
    );
}

#[test]
fn mistakes_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let error = watch(&folder.path().join("absent")).has_work(&Store::default()).unwrap_err();
    assert!(error.contains("cannot read the folder") && error.contains("absent"), "{error}");
    for (key, value) in [("queue", "a b"), ("pattern", "[a"), ("pattern", "a/*"), ("settle", "soon"), ("folder", "")] {
        let mut settings = json!({ "folder": "inbox", "queue": "files" });
        settings[key] = value.into();
        assert!(Plugin::refusal("watch-folder", settings).contains(&format!("at `{key}`")));
    }
}

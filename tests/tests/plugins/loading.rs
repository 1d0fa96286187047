//! Finding libraries, and refusing files that are none.

use std::fs;

use workrole_tests::*;

#[test]
fn bad_files_are_refused_in_a_line_each_and_the_others_load() {
    let whole = fs::read(library("typed")).unwrap();
    let mut bad = vec![
        ("empty.so", Vec::new(), ""),
        ("junk.so", b"not a library\n".repeat(500), ""),
        ("header.so", whole[..100].to_vec(), ""),
        ("half.so", whole[..whole.len() / 2].to_vec(), ""),
        ("old.so", fs::read(library("incompatible")).unwrap(), "incompatible"),
    ];
    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let foreign = maps.split_whitespace().find(|word| word.contains("libgcc_s")).unwrap();
        bad.push(("foreign.so", fs::read(foreign).unwrap(), "not a workrole plugin"));
    }
    for isolation in ["process", "none"] {
        let project = Project::misbehaving(&format!("isolation = '{isolation}'"));
        project.write("plugins/notes.txt", "no library, and no mistake");
        bad.iter().for_each(|(name, bytes, _)| project.write(&format!("plugins/{name}"), bytes));

        let refused = project.run(&["plugins", "--json"]).json()["refused"].as_array().unwrap().clone();
        assert_eq!(refused.len(), bad.len(), "{refused:?}");
        let id = project.enqueue("echo", json!(1));
        let log = project.drain().stderr;
        assert_eq!(project.job(id)["state"], "done");
        for (name, _, words) in &bad {
            let found = refused.iter().find(|file| file["file"].as_str().unwrap().ends_with(name)).unwrap();
            let reason = found["reason"].as_str().unwrap();
            assert!(reason.contains(words) && (10..300).contains(&reason.len()) && !reason.contains('\n'), "{found}");
            assert_eq!(log.lines().filter(|line| line.contains(name)).count(), 1, "{name} in {log}");
        }
    }
}

#[test]
fn two_works_of_one_name_are_an_error_that_names_both_files() {
    let project = Project::new("").with_plugin("typed");
    fs::copy(library("typed"), project.plugin_path("twin")).unwrap();
    for command in [&["run", "--until-idle"][..], &["check"]] {
        let output = project.run(command).exits(2);
        let said = output.stdout + &output.stderr;
        assert!(said.contains(&library_file("typed")) && said.contains(&library_file("twin")), "{said}");
    }
}

#[test]
fn works_come_from_every_folder_and_the_file_overrides_their_metadata() {
    let project =
        Project::misbehaving("plugins = ['plugins', 'more']\n[work.echo]\npriority = 99\n[work.do]\nenabled = false");
    project.write(&format!("more/{}", library_file("typed")), fs::read(library("typed")).unwrap());
    let works = project.json(&["plugins"])["works"].as_array().unwrap().clone();
    let listed: Value = works.iter().map(|work| json!([work["name"], work["priority"]])).collect();
    assert_eq!(listed, json!([["echo", 99], ["order", 30], ["meet", 0]]));
}

#[test]
fn a_child_that_dies_is_started_again() {
    let project = Project::misbehaving("");
    let _host = project.start();
    let pid = || project.wait_state(project.enqueue("do", json!("pid")), "done")["result"].as_u64().unwrap() as u32;
    let first = pid();
    signal(first, libc::SIGKILL);
    eventually(|| !is_alive(first));
    assert_ne!(pid(), first);
}

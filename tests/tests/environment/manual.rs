//! What can be checked of the manual without following it. `scripts/check-manual` and `scripts/check-install` do that.

use std::{fs, path::PathBuf};

use workrole_tests::{Project, command, workspace};

fn pages() -> Vec<(PathBuf, String)> {
    let folders = ["docs", "docs/recipes"].map(|folder| fs::read_dir(workspace().join(folder)).unwrap());
    let docs = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages =
        docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([workspace().join("README.md")]);
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_toml_block_is_valid() {
    let pages = pages();
    let all = Vec::from_iter(pages.iter().flat_map(|(path, page)| blocks(page, "toml").map(move |it| (path, it))));
    assert!(all.len() > 15);
    for (path, block) in all {
        let project = Project::sqlite("");
        if block.contains("[dependencies]") {
            project.write("Cargo.toml", format!("[package]\nname = 'a'\nedition = '2024'\n{block}"));
            project.write("src/lib.rs", "");
            let mut cargo = command(env!("CARGO"));
            let read = project.finish(cargo.args(["metadata", "--no-deps"]).current_dir(project.folder()), "").ok();
            assert!(!read.stderr.contains("unused"), "{read:?}");
            continue;
        }
        project.write("workrole.toml", block);
        for (file, digit) in [("shop.secret", "1"), ("support.secret", "3"), ("grace.secret", "4")] {
            project.write(file, digit.repeat(32));
        }
        ["target/debug/empty", "tasks.py", "dist/main.js"].iter().for_each(|file| project.write(file, ""));
        // The flag keeps it from a server that the block names.
        let has_schema = block.lines().any(|line| line.starts_with("schema"));
        let store =
            if has_schema { workrole_tests::postgres::Postgres::shared().database() } else { "workrole.db".into() };
        let mut check = project.command(&["check", "--store", &store]);
        check.envs([("SUPPORT_TOKEN", &*"2".repeat(32)), ("DATABASE_URL", "db"), ("HOOK_URL", "https://example.com")]);
        let output = project.finish(&mut check, "");
        // 1 is for a plugin that the reader has, and this folder has not.
        let templates = ["\"letter\"", "\"azure-queue\"", "\"sqs\"", "\"amqp\""];
        let lacks_template = templates.iter().any(|name| output.stderr.contains(name));
        let is_about_plugin = output.code == Some(1) || lacks_template;
        assert!(output.code == Some(0) || is_about_plugin, "{path:?}\n{block}\n{output:?}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        // Python's `Queue[A, B]("name")` is no link.
        for link in links.filter(|link| !link.contains("://") && !link.starts_with('"')) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{path:?} links to {link}");
            if !heading.is_empty() {
                let target = fs::read_to_string(target).unwrap();
                let is_there = target.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
                assert!(is_there, "{path:?} links to {link}");
            }
        }
    }
}

#[test]
fn every_page_with_rust_is_a_doctest() {
    let doctests = fs::read_to_string(workspace().join("tests/src/docs.rs")).unwrap();
    for (path, page) in pages() {
        let name = path.file_name().unwrap().to_str().unwrap();
        let is_listed = doctests.contains(&format!("/{name}\"")) || doctests.contains(&format!("\"{name}\""));
        assert!(is_listed || !page.contains("```rust"), "tests/src/docs.rs lacks {name}");
    }
}

#[test]
fn ci_runs_the_two_commands_of_the_readme() {
    let [readme, ci] = ["README.md", ".ci/run"].map(|file| fs::read_to_string(workspace().join(file)).unwrap());
    let commands = Vec::from_iter(blocks(&readme, "sh").next().unwrap().lines());
    assert_eq!(commands.len(), 2);
    for line in commands {
        assert!(ci.contains(&format!("step {} ||", line.split('#').next().unwrap().trim())), "{line}");
    }
}

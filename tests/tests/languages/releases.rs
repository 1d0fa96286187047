//! Pointing a link at the next release swaps the code behind it, with no `watch`.

use super::*;

/// Makes the releases `1` and `2`, each with a work that gives its name, and moves `current` from the one to the other.
fn assert_swapped(project: &Project, arguments: &[&str]) {
    fs::create_dir_all(project.path("node_modules")).unwrap();
    symlink(workspace().join("plugin-api/typescript"), project.path("node_modules/workrole")).unwrap();
    for release in ["1", "2"] {
        let python = format!("from workrole import work\n@work\ndef python(ctx): return {release}");
        let node =
            format!("import {{ serve, work }} from 'workrole'; serve([work({{ name: 'node' }}, () => {release})]);");
        project.write(&format!("{release}/tasks.py"), python);
        project.write(&format!("{release}/main.mjs"), node);
        project.write(&format!("{release}/workrole.toml"), project.read("workrole.toml"));
        fs::create_dir(project.path(release).join("plugins")).unwrap();
        fs::copy(library("misbehave"), project.path(release).join("plugins/misbehave.so")).unwrap();
    }
    symlink("1", project.path("current")).unwrap();
    let _host = project.start_with(arguments);
    let call = |work, payload| project.run(&["call", work, payload]).ok().json();
    assert_eq!([call("python", "null"), call("node", "null")], [1, 1]);
    let drop_in = call("do", r#""pid""#);

    symlink("2", project.path("next")).unwrap();
    fs::rename(project.path("next"), project.path("current")).unwrap();
    eventually(|| call("python", "null") == 2 && call("node", "null") == 2 && call("do", r#""pid""#) != drop_in);
}

fn project(code: &str) -> Project {
    let path = format!("{}:{code}", workspace().join("plugin-api/python").display());
    Project::new(&format!(
        "plugins = ['{code}/plugins']
         [plugin.python]
         command = ['python3', '-m', 'workrole', 'tasks']
         env = {{ PYTHONPATH = {path:?} }}
         [plugin.node]
         command = ['node', '{code}/main.mjs']"
    ))
}

#[test]
fn when_the_configuration_is_in_the_release() {
    assert_swapped(&project("."), &["--config", "current/workrole.toml"]);
}

#[test]
fn when_the_configuration_names_paths_through_the_link() {
    assert_swapped(&project("current"), &[]);
}

//! Each package's own tests, beside a real host on PostgreSQL.

use workrole_tests::postgres::{Postgres, succeed};

use super::*;

fn test(package: &str) {
    let project =
        Project::on(&Postgres::shared().database(), "").with_plugin("misbehave").with_plugin("sample_vacation");
    let host = project
        .spawn(project.command(&["run", "--listen", "127.0.0.1:0"]).env("WORKROLE_TOKEN", "a-long-enough-token"));
    host.wait_log("listening on");
    let log = host.log();
    let url = log.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    project.run(&["call", "echo"]).ok();
    let variables = [("HOST_URL", url), ("DATABASE_URL", project.store()), ("WORKROLE_TOKEN", "a-long-enough-token")];
    let mut run = command(workspace().join("plugin-api").join(package).join("tests/run"));
    succeed(run.envs(variables).env("HOST_PROGRAM", program("workrole")));
}

#[test]
fn python() {
    test("python");
    let package = workspace().join("plugin-api/python");
    let python = workspace().join("target/python-tests/bin/python");
    let path = format!("{0}:{0}/tests", package.display());
    roads::package(&format!("command = [{python:?}, '-B', '-m', 'workrole', 'roads']\nenv.PYTHONPATH = {path:?}"));
}

#[test]
fn typescript() {
    test("typescript");
    roads::package(&format!("command = ['node', {:?}]", workspace().join("plugin-api/typescript/tests/roads.js")));
}

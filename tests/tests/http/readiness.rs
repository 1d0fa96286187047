//! What a host says of itself when it starts without a plugin or a store, or leaves jobs behind.

use workrole_tests::*;

fn probe(site: &Site, path: &str) -> u16 {
    site.send("GET", path, &[], "").status
}

#[test]
fn a_host_is_not_ready_until_its_configured_program_has_loaded() {
    let project = Project::misbehaving(&format!(
        "[plugin.tasks]\ncommand = ['python3', '-m', 'workrole', 'tasks']\nwatch = 'tasks.py'\n\
         env.PYTHONPATH = {:?}",
        workspace().join("plugin-api/python")
    ));
    let (broken, whole) = ("import not_in_the_image", "from workrole import work\n@work\ndef task(ctx): pass\n");
    project.write("tasks.py", broken);
    project.run(&["run", "--until-idle"]).exits(1).says("without [plugin.tasks]");

    let site = Site::spawn(&project, &[]);
    project.wait_state(project.enqueue("echo", json!(1)), "done");
    let unready = site.send("GET", "/readyz", &[], "");
    assert!(unready.status == 503 && unready.body.contains("[plugin.tasks]"), "{unready:?}");
    assert!(!unready.body.contains("not_in_the_image"), "anybody may ask");
    assert_eq!(probe(&site, "/healthz"), 200);

    project.write("tasks.py", whole);
    let site = site.ready();
    project.write("tasks.py", broken);
    eventually(|| project.status()["hosts"][0]["refused"][0]["file"] == "plugin.tasks");
    assert_eq!(probe(&site, "/readyz"), 200, "the old code serves on");
}

#[test]
fn a_refused_file_matters_only_if_a_configured_work_is_missing() {
    let project = Project::misbehaving("[work.do]\nattempts = 1");
    std::fs::write(project.plugin_path("stray"), "not a library").unwrap();
    project.drain().says("plugin refused");
    drop(Site::start(&project));

    std::fs::write(project.plugin_path("misbehave"), "cut short").unwrap();
    let site = Site::spawn(&project, &[]);
    eventually(|| site.send("GET", "/readyz", &[], "").body.contains("without [work.do]"));
    assert_eq!(probe(&site, "/readyz"), 503);
    std::fs::copy(library("misbehave"), project.plugin_path("misbehave")).unwrap();
    site.ready();
}

#[test]
fn a_host_that_starts_while_its_store_is_away_is_alive_and_not_ready() {
    let server = postgres::Postgres::start();
    let project = Project::on(&server.database(), "");
    server.crash();
    let site = Site::spawn(&project, &[]);
    site.host.wait_log("waiting for the store");
    assert_eq!([probe(&site, "/healthz"), probe(&site, "/readyz")], [200, 503]);
    project.run(&["health", &site.address.to_string()]).ok();
    server.resume();
    site.ready();
}

#[test]
fn until_idle_names_what_has_held_the_jobs_that_it_leaves() {
    let project = Project::misbehaving("[work.do]\nrate = '1/h'");
    project.enqueue_all("do", vec![json!({"echo": 1}); 2]);
    project.enqueue("unserved", json!(null));
    let log = project.drain().stderr;
    let reason = |queue: &str| log.lines().find(|line| line.contains("jobs are left") && line.contains(queue)).unwrap();
    assert!(reason("\"do\"").contains("rate limit of 1/h"), "{log}");
    assert!(reason("unserved").contains("no host has the work"), "{log}");

    // This rate mostly has room again by the time that the host says why. A slow host never reaches it.
    let project = Project::misbehaving("[work.do]\nrate = '1/20ms'");
    project.enqueue_all("do", vec![json!({"echo": 1}); 20]);
    let log = project.drain().stderr;
    assert!(log.contains("rate limit of 1/20ms") || project.count("do", "done") == 20, "{log}");
}

#[test]
fn until_idle_names_a_work_that_was_backing_off() {
    let project = Project::misbehaving("[work.broken]\nuses = 'fixed'\nsettings.construct = { fail = 'no licence' }");
    project.enqueue("broken", json!(null));
    let log = project.drain().stderr;
    let reason = log.lines().find(|line| line.contains("jobs are left")).unwrap();
    assert!(reason.contains("was backing off after") && reason.contains("no licence"), "{log}");
}

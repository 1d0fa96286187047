use super::*;

#[test]
fn on_dead_hears_of_each_death_without_payloads_and_cannot_feed_itself() {
    let run = "[{ enqueue = ['do', { permanent = 'so does its helper' }] }, { permanent = 'the alert fails' }]";
    let config = format!("on_dead = 'alert'\n[work.alert]\nuses = 'fixed'\nsettings.run = {run}");
    let project = Project::misbehaving(&config).with_plugin("sample-vacation");
    let dead = project.enqueue_all("do", (0..50).map(|_| json!({"permanent": "xyzzy"})));
    let cancelled = project.enqueue("do", json!("hang"));
    project.run(&["jobs", "cancel", &cancelled.to_string()]).ok();
    let input = json!({"employee": "ada", "wait": "xyzzy", "on_timeout": "remind"}).to_string();
    project.run(&["workflow", "start", "vacation", "--key", "k", &input]).ok();
    project.drain();

    let alerts = Vec::from_iter(project.jobs("alert").iter().map(|job| job["payload"].clone()));
    assert_eq!([alerts.len() as u64, project.count("alert", "dead"), project.count("do", "dead")], [51, 51, 101]);
    assert!(!json!(alerts).to_string().contains("xyzzy"));
    assert!(
        dead.iter().all(|id| alerts.iter().any(|it| it["id"] == *id && it["queue"] == "do" && it["state"] == "dead"))
    );
    assert!(alerts.iter().any(|it| it["workflow"] == "vacation" && it["key"] == "k" && it["state"] == "failed"));

    project.enqueue("alert", json!("an ordinary job of that queue"));
    project.drain();
    assert_eq!(project.count("alert", "dead"), 54, "it, its alert, and that of its helper");

    project.configure("on_dead = 'nobody'");
    let output = project.run(&["check"]).ok();
    assert!((output.stdout + &output.stderr).contains("nothing serves the `on_dead` queue"));
}

#[test]
fn the_rules_of_the_manual_pass_promtool_and_name_real_metrics() {
    let manual = std::fs::read_to_string(workspace().join("docs/monitoring.md")).unwrap();
    let rules = manual.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    let project = Project::misbehaving("");
    project.write("rules.yml", rules);
    project.write("test.yml", include_str!("rules_test.yml"));
    project.finish(command("promtool").args(["test", "rules", "test.yml"]).current_dir(project.folder()), "").ok();

    let site = Site::start(&project);
    project.wait_state(project.enqueue("do", json!({"permanent": "no"})), "dead");
    project.enqueue("unserved", json!(null));
    let names = rules.split(|c: char| c != '_' && !c.is_alphanumeric()).filter(|word| word.starts_with("workrole_"));
    for name in names {
        eventually(|| site.send("GET", "/metrics", &[], "").body.lines().any(|line| line.starts_with(name)));
    }
}

#[test]
fn every_host_counts_every_death_whatever_becomes_of_the_dead() {
    let project = Project::misbehaving("[work.do]\nattempts = 1\n[work.far]\nuses = 'remote'");
    let deaths = |site: &Site, queue: &str| site.metric(&format!("workrole_jobs_dead_total{{queue=\"{queue}\"}}"));
    project.enqueue_all("do", [json!({"permanent": "no"}), json!({"fail": "no"}), json!("abort"), json!({"echo": 1})]);
    project.drain();
    let sites = [Site::start(&project), Site::start(&project)];
    assert_eq!(sites.each_ref().map(|site| deaths(site, "do")), [Some(3.0); 2], "of a host that nobody scraped");
    assert_eq!(deaths(&sites[0], "far"), Some(0.0));

    project.run(&["jobs", "retry", "--all"]).ok();
    eventually(|| deaths(&sites[0], "do") == Some(6.0));
    project.run(&["jobs", "delete", "--all"]).ok();
    assert_eq!(deaths(&sites[1], "do"), Some(6.0));

    // No run of this one ever reports. It dies in its third rescue.
    let id = project.enqueue("far", json!(null));
    (0..3).for_each(|_| _ = sites[0].post("queues/far/claim", json!({"lease": "500ms", "wait": "1m"})).json(200));
    project.wait_state(id, "dead");
    assert_eq!(deaths(&sites[1], "far"), Some(1.0));
    assert!(
        project.status()["queues"].as_array().unwrap().iter().all(|it| !it["name"].as_str().unwrap().contains(' '))
    );
}

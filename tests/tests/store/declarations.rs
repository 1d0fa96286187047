//! What a work declares follows the live hosts, and the strictest holds where they differ.

use crate::*;

/// The most of six jobs of one group that run at once.
fn most_at_once(project: &Project) -> i32 {
    project.write("marks", "");
    let script = "[{\"mark\": \"start\"}, {\"sleep\": 100}, {\"mark\": \"end\"}]\n".repeat(6);
    project.finish(&mut project.command(&["enqueue", "do", "--file", "-", "--group", "acme"]), script).ok();
    project.wait_marks("end", 6);
    let (mut running, mut most) = (0, 0);
    for label in project.labels() {
        running += if label == "start" { 1 } else { -1 };
        most = most.max(running);
    }
    most
}

#[test]
fn a_limit_holds_beside_a_host_without_it_and_after_that_has_left() {
    for limit in ["ordered = true", "group_concurrency = 1", "global_concurrency = 1"] {
        let project = Project::misbehaving("");
        let _strict = start_named(&project, "strict", &format!("concurrency = 4\n[work.do]\n{limit}"));
        let canary = start_named(&project, "canary", "concurrency = 4");
        assert_eq!(most_at_once(&project), 1, "{limit}, beside the canary");
        assert_eq!(canary.stop(), Some(0));
        assert_eq!(most_at_once(&project), 1, "{limit}, after the canary");
    }
}

#[test]
fn a_limit_goes_with_the_host_that_had_it_however_that_ends() {
    for is_killed in [false, true] {
        let project = Project::misbehaving("");
        let _plain = start_named(&project, "plain", "concurrency = 4\n[work.do]\nattempts = 7");
        let limits = "[work.do]\nordered = true\nglobal_concurrency = 1\nattempts = 2";
        let mut canary = start_named(&project, "canary", &format!("lease = '4s'\n{limits}"));
        assert_eq!(work(&project, "do")["ordered"], true);
        if is_killed {
            canary.kill();
        } else {
            assert_eq!(canary.stop(), Some(0));
        }
        eventually(|| work(&project, "do")["ordered"] == false);
        assert_eq!(work(&project, "do")["attempts"], 7);
        for _ in 0..2 {
            project.enqueue_with("do", json!([{"mark": "start"}, "hang"]), &["--group", "acme"]);
        }
        project.wait_marks("start", 2);
    }
}

#[test]
fn the_slowest_rate_holds_for_a_host_that_has_a_faster_one() {
    let project = Project::misbehaving("");
    let _slow = start_named(&project, "slow", "[work.do]\nrate = '2/h'\ngroup_rate = '100/h'");
    let _fast = start_named(&project, "fast", "[work.do]\nrate = '1000/s'\ngroup_rate = '10/min'");
    let declared = work(&project, "do");
    assert_eq!([&declared["rate"], &declared["group_rate"]], ["2/h", "100/h"]);
    project.enqueue_all("do", vec![json!(null); 5]);
    eventually(|| project.count("do", "done") >= 2);
    for witness in ["only-slow", "only-fast"] {
        project.wait_state(project.enqueue(witness, json!(null)), "done");
    }
    assert_eq!(project.count("do", "ready"), 3);
}

#[test]
fn a_canary_with_a_short_retention_erases_nothing() {
    let project = Project::misbehaving("");
    let sweep = || {
        let witness = project.enqueue("echo", json!(1)).to_string();
        eventually(|| project.run(&["jobs", "show", &witness]).code == Some(1));
    };
    let brief_echo = "[work.echo]\nkeep_done = '0s'";
    let _plain = start_named(&project, "plain", brief_echo);
    let kept = project.enqueue("do", json!(null));
    project.wait_state(kept, "done");
    let canary = start_named(&project, "canary", &format!("{brief_echo}\n[work.do]\nkeep_done = '0s'"));
    sweep();
    assert_eq!(canary.stop(), Some(0));
    sweep();
    assert_eq!(project.job(kept)["state"], "done");
}

const OFTEN: &str = "[work.report]\nuses = 'fixed'\nschedule = '100ms'";
const YEARLY: &str = "[work.report]\nuses = 'fixed'\nschedule = '0 3 1 6 *'";

/// Whether the only schedule of `report` that is shown is the yearly one.
fn is_yearly(project: &Project) -> bool {
    let mut shown = project.json(&["schedule", "list"]).as_array().unwrap().clone();
    shown.retain(|schedule| schedule["name"] == "report");
    shown.push(work(project, "report"));
    shown.len() == 2 && shown.iter().all(|it| it["next_run"].as_str().is_some_and(|at| at.contains("-06-01T03:00")))
}

#[test]
fn a_canarys_schedule_neither_fires_nor_stays() {
    let project = Project::misbehaving("");
    let _old = start_named(&project, "old", YEARLY);
    let canary =
        start_named(&project, "canary", &format!("{OFTEN}\n[work.witness]\nuses = 'fixed'\nschedule = '200ms'"));
    eventually(|| project.count("witness", "done") >= 3);
    assert!(is_yearly(&project) && project.jobs("report").is_empty());
    assert_eq!(canary.stop(), Some(0));
    assert!(is_yearly(&project) && project.jobs("report").is_empty());
}

#[test]
fn a_new_schedule_takes_over_when_the_last_old_host_has_left() {
    let project = Project::misbehaving("");
    let old = start_named(&project, "old", OFTEN);
    let _new = start_named(&project, "new", YEARLY);
    let before = project.count("report", "done");
    eventually(|| project.count("report", "done") > before + 1);
    assert_eq!(old.stop(), Some(0));
    eventually(|| is_yearly(&project));
}

#[test]
fn a_host_that_drains_does_not_silence_the_new_schedule() {
    let project = Project::misbehaving("");
    let mut old = start_named(&project, "old", &format!("{YEARLY}\n[work.long]\nuses = 'script'"));
    project.wait_state(project.enqueue("long", json!("hang")), "running");
    let _new = start_named(&project, "new", OFTEN);
    old.signal(libc::SIGTERM);
    eventually(|| project.count("report", "done") > 0);
    assert!(old.is_running());
}

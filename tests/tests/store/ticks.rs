//! A tick takes the place of a retry that still waits.

use crate::*;

#[test]
fn a_failure_does_not_silence_a_schedule_and_one_that_always_fails_still_dies() {
    let project = Project::misbehaving(
        "[work.tick]\nuses = 'script'\nschedule = '100ms'\nbackoff = '1h'\nattempts = 3\n\
         settings.run = { if_exists = ['broken', { fail = 'no' }] }",
    );
    project.write("broken", "");
    let _host = project.start();
    eventually(|| project.count("tick", "dead") > 0);
    assert_eq!(project.job(id_of(&project.jobs("tick")[0]))["errors"].as_array().unwrap().len(), 3);
    std::fs::remove_file(project.path("broken")).unwrap();
    eventually(|| project.count("tick", "done") >= 2);
}

#[test]
fn a_schedule_made_at_run_time_goes_on_with_its_present_payload() {
    let project = Project::misbehaving("[work.do]\nbackoff = '1h'\nattempts = 100000");
    let _host = project.start();
    let set = |script: Value| {
        project.run(&["schedule", "set", "s", "--when", "100ms", "--queue", "do", &script.to_string()]).ok();
    };
    set(json!([{"mark": "failed"}, {"fail": "no"}]));
    project.wait_marks("failed", 2);
    set(json!({"mark": "mended"}));
    project.wait_marks("mended", 2);
}

#[test]
fn a_job_that_has_put_itself_off_is_left_to_wait() {
    let project = Project::misbehaving(
        "[work.tick]\nuses = 'script'\nschedule = '100ms'\nsettings.run = [{ mark = 'ran' }, { later = 3600000 }]",
    );
    let _host = project.start();
    eventually(|| project.count("tick", "scheduled") == 1);
    let skipped = || work(&project, "tick")["skipped_ticks"].as_u64().unwrap();
    let before = skipped();
    eventually(|| skipped() >= before + 3);
    assert_eq!(project.marks("ran").len(), 1);
}

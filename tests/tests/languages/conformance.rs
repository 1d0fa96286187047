//! What holds whatever a plugin is written in.

use super::*;

macro_rules! in_every_language {
    ($($test:ident,)*) => {
        in_every_language!(rust Rust $($test)*);
        in_every_language!(python Python $($test)*);
        in_every_language!(async_python AsyncPython $($test)*);
        in_every_language!(typescript TypeScript $($test)*);
    };
    ($module:ident $language:ident $($test:ident)*) => {
        mod $module {
            $(#[test] fn $test() { super::$test(crate::Language::$language) })*
        }
    };
}

in_every_language!(
    results_keep_every_digit_whatever_is_printed,
    each_kind_of_error_has_its_effect,
    the_context_reaches_the_store_and_the_log,
    one_time_works_come_before_polled_ones,
    a_timeout_is_heeded_or_its_process_replaced,
    a_crash_costs_only_the_guilty_job,
    a_swap_under_load_loses_and_repeats_nothing,
    a_killed_host_leaves_no_process,
);

fn error(job: &Value) -> &str {
    job["error"].as_str().unwrap_or_default()
}

fn results_keep_every_digit_whatever_is_printed(language: Language) {
    let project = language.project("");
    let host = project.start();
    let value = r#"[9007199254740993,-123456789012345678901234567890,1.5,"1234567890123456789",{"a":null}]"#;
    assert_eq!(project.run(&["call", "echo", value]).ok().stdout.trim(), value);
    let text = json!("é\"\0😀".repeat(100_000));
    let id = project.enqueue_all("do", [json!([{"flood": 3000}, {"echo": text}])])[0];
    assert_eq!(project.wait_state(id, "done")["result"], text);
    assert_eq!(host.stop(), Some(0));
}

fn each_kind_of_error_has_its_effect(language: Language) {
    let project = language.project("[work.do]\nattempts = 2\nbackoff = '0s'");
    let scripts = [json!({"fail": "again"}), json!({"permanent": "never"}), json!({"later": 3_600_000})];
    let ids = project.enqueue_all("do", scripts);
    let mut host = project.start();
    let [failed, permanent] = [0, 1].map(|place| project.wait_state(ids[place], "dead"));
    assert!(failed["attempts"] == 2 && error(&failed).contains("again"), "{failed}");
    assert!(permanent["attempts"] == 1 && error(&permanent) == "never", "{permanent}");
    assert_eq!(project.wait_state(ids[2], "scheduled")["attempts"], 0);
    let blameless = project.enqueue("do", json!({"unavailable": "our key is refused"}));
    eventually(|| project.status()["works"].as_array().unwrap().iter().any(|it| it["error"] == "our key is refused"));
    project.run(&["jobs", "cancel", &blameless.to_string()]).ok();
    assert!(project.wait_state(blameless, "cancelled")["errors"].as_array().unwrap().is_empty());
    project.enqueue("do", json!({"fatal": "the disk is gone"}));
    host.wait().exits(1).says("the disk is gone");
}

fn the_context_reaches_the_store_and_the_log(language: Language) {
    let project = language.project("");
    let script = json!([{"log": "hello"}, {"enqueue": ["now", 1]}, {"follow_up": ["after", 2]}, {"write": ["k", [3]]},
        {"progress": [0.5, "half"]}, {"wait_for": "go"}, {"call": ["do", {"read": "k"}]}]);
    let id = project.enqueue_with("do", script, &["--meta", "trace=7"]);
    let host = project.start();
    eventually(|| project.job(id)["progress"] == json!({"fraction": 0.5, "message": "half"}));
    assert_eq!([project.jobs("now").len(), project.jobs("after").len()], [1, 0]);
    project.write("go", "");
    assert_eq!(project.wait_state(id, "done")["result"], json!([3]));
    assert_eq!(project.jobs("after")[0]["meta"], json!({"trace": "7"}));
    let log = host.log();
    assert!(
        matches!(Vec::from_iter(log.lines().filter(|it| it.contains("hello")))[..], [line] if line.contains("job=1"))
    );

    for id in project.enqueue_all("do", vec![json!({"increment": "n"}); 8]) {
        assert_eq!(project.wait_state(id, "done")["attempts"], 1);
    }
    assert_eq!(project.run(&["call", "do", r#"{"read": "n"}"#]).ok().json(), 8);
    project.run(&["call", "do", r#"{"call": ["do", {"permanent": "no"}]}"#]).exits(1).says("no");
}

fn one_time_works_come_before_polled_ones(language: Language) {
    let project = language.project(
        "[work.first]\nuses = 'once'\nsettings.run = { mark = 'once' }\n\
         [work.inbox]\nuses = 'polled'\nsettings = { has_work = { exists = 'mail' }, run = [{ mark = 'polled' }, { remove = 'mail' }] }",
    );
    project.write("mail", "");
    project.drain();
    assert_eq!(project.labels(), ["once", "polled"]);
}

fn a_timeout_is_heeded_or_its_process_replaced(language: Language) {
    let project = language.project("[work.do]\nattempts = 1\ntimeout = '1s'");
    let _host = project.start();
    let careful = project.enqueue("do", json!(["cancelled", {"enqueue": ["tidied", 1]}]));
    assert!(error(&project.wait_state(careful, "dead")).contains("timed out") && project.jobs("tidied").len() == 1);
    let deaf = project.enqueue("do", json!([{"mark": "deaf"}, {"spin": 600_000}]));
    assert!(error(&project.wait_state(deaf, "dead")).contains("timed out"));
    eventually(|| !is_alive(project.marks("deaf")[0].pid));
    assert_eq!(project.run(&["call", "echo", "1"]).ok().json(), 1);
}

fn a_crash_costs_only_the_guilty_job(language: Language) {
    let project = language.project("[work.do]\nattempts = 1");
    let innocent = project.enqueue_all("do", vec![json!([{"mark": "in"}, {"wait_for": "go"}]); 2]);
    let _host = project.start();
    project.wait_marks("in", 2);
    let guilty = project.enqueue("do", json!("abort"));
    assert!(error(&project.wait_state(guilty, "dead")).contains("SIGABRT"), "{}", project.job(guilty));
    project.write("go", "");
    innocent.into_iter().for_each(|id| assert_eq!(project.wait_state(id, "done")["attempts"], 1));
    assert!(error(&project.wait_state(project.enqueue("do", json!({"exit": 3})), "dead")).contains("code 3"));
}

fn a_swap_under_load_loses_and_repeats_nothing(language: Language) {
    let project = language.project("");
    let held = project.enqueue("do", json!([{"mark": "old"}, {"wait_for": "go"}]));
    let _host = project.start();
    let (old, mut ids) = (project.wait_marks("old", 1)[0].pid, vec![held]);
    language.install(&project, "");
    eventually(|| {
        ids.extend(project.enqueue_all("do", vec![json!([{"sleep": 20}, {"mark": "load"}]); 20]));
        project.marks("load").iter().any(|mark| mark.pid != old)
    });
    assert!(is_alive(old));
    project.write("go", "");
    eventually(|| project.count("do", "done") == ids.len() as u64 && !is_alive(old));
    assert_eq!(project.all_marks().len(), ids.len());
}

fn a_killed_host_leaves_no_process(language: Language) {
    let project = language.project("");
    project.enqueue("do", json!([{"spawn": 600_000}, {"mark": "plugin"}, {"spin": 600_000}]));
    let mut host = project.start();
    project.wait_marks("plugin", 1);
    host.kill();
    eventually(|| project.all_marks().iter().all(|mark| !is_alive(mark.pid)));
}

//! A filter that has lost its value never widens an action.

use workrole::{Client, ErrorKind, JobFilter};
use workrole_tests::*;

const VERBS: [&str; 3] = ["retry", "cancel", "delete"];
const TEXT_FILTERS: [&str; 5] = ["queue", "group", "batch", "search", "find"];
const BLANKS: [&str; 3] = ["", " ", "\u{a0}"];

/// Has a job for each verb to take.
fn with_jobs() -> (Project, impl Fn(&Project)) {
    let project = Project::misbehaving("");
    let ids = [project.enqueue("do", json!({"permanent": "a b"})), project.enqueue("unserved", json!("a b"))];
    project.drain();
    let are_untouched = move |project: &Project| {
        assert_eq!(ids.map(|id| project.job(id)["state"].clone()), ["dead", "ready"]);
        assert_eq!(project.json(&["audit"]), json!([]));
    };
    (project, are_untouched)
}

#[test]
fn over_http() {
    let (project, are_untouched) = with_jobs();
    let site = Site::start(&project);
    for verb in VERBS {
        let refuses = |body: Value, text: &str| site.post(&format!("jobs/{verb}"), body).refused(400, "invalid", text);
        for name in TEXT_FILTERS {
            refuses(json!({name: null}), &format!("{name}: it is null"));
            refuses(json!({name: null, "state": "dead", "all": true}), "null");
            BLANKS.iter().for_each(|blank| refuses(json!({name: blank}), &format!("`{name}` is blank")));
        }
        refuses(json!({"find": r"\u0020"}), "blank");
        refuses(json!({"state": null}), "null");
        refuses(json!({"state": ""}), "state");
        for nothing in [json!({}), json!({"all": false}), json!({"all": null})] {
            refuses(nothing, r#"{"all": true}"#);
        }
    }
    for route in ["pause", "resume", "limits"] {
        for body in [json!({"work": null}), json!({"work": "do", "group": null})] {
            site.post(route, body).refused(400, "invalid", "null");
        }
    }
    are_untouched(&project);
    assert_eq!(site.post("jobs/cancel", json!({"all": true})).json(200)["count"], 1);
    assert_eq!(site.post("jobs/delete", json!({"all": true, "queue": "do"})).json(200)["count"], 1);
}

#[test]
fn on_the_command_line() {
    let (project, are_untouched) = with_jobs();
    for verb in VERBS {
        for (name, blank) in TEXT_FILTERS.iter().zip(BLANKS.iter().cycle()) {
            project.run(&["jobs", verb, "--all", &format!("--{name}"), blank]).exits(2).says("is blank");
        }
        project.run(&["jobs", verb, "--all", "--state", ""]).exits(2);
    }
    are_untouched(&project);
}

#[test]
fn from_rust() {
    let (project, are_untouched) = with_jobs();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::from_config(&project.config()).await.unwrap();
        for blank in BLANKS {
            let all = JobFilter::default;
            for filter in
                [all().queue(blank), all().group(blank), all().batch(blank), all().search(blank), all().find(blank)]
            {
                let answers = [
                    client.retry_all(&filter).await,
                    client.cancel_all(&filter).await,
                    client.delete_all(&filter).await,
                ];
                assert_eq!(answers.map(|it| it.unwrap_err().kind()), [ErrorKind::Invalid; 3], "{filter:?}");
            }
        }
    });
    are_untouched(&project);
}

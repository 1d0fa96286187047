//! Workflows and steps, whatever they are written in. `durable.py`, `durable_async.py`, `durable.mjs` and the fixture
//! `flows` have the same ones. A drain ends with its host, so each that follows it replays from the top.

use super::*;

in_every_language!(
    every_call_gives_the_same_in_a_replay,
    timeouts_failures_and_races_end_as_they_should,
    a_change_of_code_parks_before_any_effect_unless_it_is_marked,
    a_host_that_cannot_replay_an_instance_leaves_it_to_one_that_can,
    mistakes_are_named,
);

struct Durable(Project);

impl Durable {
    fn new(language: Language) -> Self {
        Self::on(language, None)
    }

    fn on(language: Language, store: Option<&str>) -> Self {
        let packages = workspace().join("plugin-api");
        let python = format!(
            "command = ['python3', '-m', 'workrole', 'durable']\nenv = {{ PYTHONPATH = {:?} }}",
            packages.join("python")
        );
        let (table, file, code) = match language {
            Language::Rust => (None, "", ""),
            Language::Python => (Some(python), "durable.py", include_str!("durable.py")),
            Language::AsyncPython => (Some(python), "durable.py", include_str!("durable_async.py")),
            Language::TypeScript => {
                (Some("command = ['node', 'durable.mjs']".into()), "durable.mjs", include_str!("durable.mjs"))
            }
        };
        let config = table.as_ref().map_or(String::new(), |table| format!("[plugin.durable]\n{table}"));
        let project = store.map_or_else(|| Project::new(&config), |store| Project::on(store, &config));
        if table.is_none() {
            return Self(project.with_plugin("flows"));
        }
        fs::create_dir(project.path("node_modules")).unwrap();
        symlink(packages.join("typescript"), project.path("node_modules/workrole")).unwrap();
        project.write(file, code);
        Self(project)
    }

    fn start(&self, name: &str, key: &str, input: Value) {
        self.0.run(&["workflow", "start", name, "--key", key, &input.to_string()]).ok();
    }

    fn signal(&self, name: &str, key: &str, signal: &str, data: Value) {
        self.0.run(&["workflow", "signal", name, "--key", key, signal, &data.to_string()]).ok();
    }

    fn show(&self, name: &str, key: &str) -> Value {
        self.0.json(&["workflow", "show", name, "--key", key])
    }

    #[track_caller]
    fn reaches(&self, name: &str, key: &str, state: &str) -> Value {
        eventually_some(|| Some(self.show(name, key)).filter(|it| it["state"] == state))
    }

    #[track_caller]
    fn waits_at(&self, name: &str, key: &str, step: &str) {
        eventually(|| self.reaches(name, key, "waiting")["at"].as_array().unwrap().iter().any(|it| it["step"] == step));
    }

    /// The payloads of a queue's jobs, oldest first.
    fn payloads(&self, queue: &str) -> Vec<Value> {
        let mut jobs = self.0.jobs(queue);
        jobs.sort_by_key(|job| job["id"].as_i64());
        jobs.into_iter().map(|job| job["payload"].clone()).collect()
    }

    fn times_run(&self, step: &str) -> usize {
        self.payloads("ran").iter().filter(|it| *it == step).count()
    }

    /// Nothing serves compensations, so this does, by cancelling them. Gives their payloads.
    fn undo_all(&self, name: &str, key: &str) -> Vec<Value> {
        let mut undone = Vec::new();
        eventually(|| {
            let instance = self.show(name, key);
            let latest = instance["history"].as_array().unwrap().last().unwrap();
            if let Some(id) = latest["job"].as_i64().filter(|_| latest["event"] == "compensating") {
                undone.push(self.0.job(id)["payload"].clone());
                self.0.run(&["jobs", "cancel", &id.to_string()]).ok();
            }
            !instance["finished_at"].is_null()
        });
        undone
    }
}

#[track_caller]
fn assert_says(text: &Value, words: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(words)), "expected {words:?} in {text}");
}

fn events(instance: &Value, event: &str) -> usize {
    instance["history"].as_array().unwrap().iter().filter(|entry| entry["event"] == event).count()
}

fn every_call_gives_the_same_in_a_replay(language: Language) {
    let it = Durable::new(language);
    let host = it.0.start();
    it.start("basics", "k", json!(20));
    it.start("branches", "k", Value::Null);
    for (signal, data) in [("s1", "one"), ("s0", "zero"), ("fast", "won")] {
        it.signal("branches", "k", signal, json!(data));
    }
    it.start("again", "k", json!(1));
    for op in ["step", "call"] {
        it.start("long", op, json!({"op": op, "n": 100}));
    }
    let job = it.0.enqueue("resumable", Value::Null);
    it.waits_at("basics", "k", "go");
    it.waits_at("branches", "k", "end");
    assert_eq!(it.reaches("again", "k", "done")["result"], 3);
    assert_eq!(["step", "call"].map(|op| it.reaches("long", op, "done")["result"].clone()), [100, 100]);
    assert_eq!(it.0.wait_state(job, "done")["result"], 3);
    assert_eq!(host.stop(), Some(0));

    it.signal("basics", "k", "go", json!("not a number"));
    it.signal("basics", "k", "go", json!(7));
    it.signal("branches", "k", "end", Value::Null);
    it.0.drain();
    let basics = it.show("basics", "k");
    assert_eq!((&basics["result"], events(&basics, "rejected")), (&json!(["A", 40, 41, 1, 1, 7]), 1), "{basics}");
    assert_eq!(it.show("branches", "k")["result"], json!([["zero", "one"], [1, 0], 1, "won"]));
    assert_eq!(it.0.jobs("nobody")[0]["state"], "cancelled");
    assert_eq!(["a", "b", "told", "1", "2", "3"].map(|step| it.times_run(step)), [2, 2, 1, 1, 1, 1]);
    let notices = it.payloads("notices");
    assert_eq!(
        [&notices[0]["subject"], &notices[notices.len() - 1]["subject"]],
        ["basics k: a done", "basics k: done"]
    );
}

fn timeouts_failures_and_races_end_as_they_should(language: Language) {
    let it = Durable::new(language);
    let _host = it.0.start();
    for policy in ["continue", "terminate", "remind"] {
        it.start("timed", policy, json!(policy));
    }
    for name in ["undone", "flaky", "hasty"] {
        it.start(name, "k", Value::Null);
    }
    eventually(|| it.payloads("nudge").len() >= 2);
    it.signal("timed", "remind", "go", json!(5));
    assert_eq!(it.reaches("timed", "remind", "done")["result"], 5);
    assert_eq!(it.reaches("timed", "continue", "done")["result"], Value::Null);
    assert_eq!(it.undo_all("timed", "terminate"), ["A"]);
    assert_says(&it.reaches("timed", "terminate", "timed-out")["error"], "\"go\" had no answer in time");

    it.signal("undone", "k", "go", json!("signalled"));
    assert_eq!(it.undo_all("undone", "k"), [json!("signalled"), json!(4), json!("A")]);
    assert_says(&it.reaches("undone", "k", "failed")["error"], "\"boom\" failed: boom");
    assert_says(&it.reaches("flaky", "k", "done")["result"], "no luck");
    assert_eq!(it.times_run("try"), 3);
    assert_says(&it.reaches("hasty", "k", "failed")["error"], "one of its jobs is dead");
    eventually(|| it.0.count("nobody", "cancelled") == 1);
}

fn a_change_of_code_parks_before_any_effect_unless_it_is_marked(language: Language) {
    let it = Durable::new(language);
    let deploy = |version: &str| it.0.write("version", version);
    let check = || it.0.run(&["workflow", "check", "--json"]);
    deploy("1");
    ["was", "patched"].into_iter().for_each(|key| it.start("changing", key, Value::Null));
    it.0.drain();
    it.signal("changing", "was", "go", Value::Null);
    for (version, met) in [("renamed", "b"), ("inserted", "x")] {
        deploy(version);
        let before = it.show("changing", "was");
        let found = check().exits(1).says("2 would park").json();
        let why = format!("it expected \"a\", and met {met:?}");
        assert_says(&found[1]["why"], &why);
        assert_eq!(
            (&found[1]["name"], &found[1]["key"], it.show("changing", "was")),
            (&json!("changing"), &json!("was"), before)
        );
        it.0.drain();
        assert_says(&it.reaches("changing", "was", "parked")["error"], &why);
    }
    assert_eq!(it.payloads("ran"), ["a", "a"]);

    deploy("was");
    assert_eq!(check().ok().json(), json!([]));
    it.0.drain();
    assert_eq!(it.show("changing", "was")["result"], "was");
    deploy("patched");
    it.start("changing", "new", Value::Null);
    it.0.drain();
    ["patched", "new"].into_iter().for_each(|key| it.signal("changing", key, "go", Value::Null));
    it.0.drain();
    assert_eq!(it.payloads("ran"), ["a", "a", "z", "x", "a", "z", "z"]);

    it.0.run(&["workflow", "fork", "changing", "--key", "new", "--from", "z", "--as", "copy"]).ok();
    it.0.drain();
    assert_eq!(
        (&it.show("changing", "copy")["result"], &it.payloads("ran")[7..]),
        (&json!("patched"), &[json!("z")][..])
    );
}

fn a_host_that_cannot_replay_an_instance_leaves_it_to_one_that_can(language: Language) {
    let new = Durable::new(language);
    let old = Durable::on(language, Some(new.0.store()));
    new.0.write("version", "renamed");
    old.0.write("version", "1");
    let hosts = [new.0.start(), old.0.start()];
    // Either host may begin an instance, and either may be the one to wake it.
    let mut instances = 0;
    eventually(|| {
        instances += 1;
        let key = instances.to_string();
        new.start("changing", &key, Value::Null);
        new.waits_at("changing", &key, "go");
        new.signal("changing", &key, "go", Value::Null);
        assert_eq!(events(&new.reaches("changing", &key, "done"), "parked"), 0);
        hosts.iter().any(|host| host.log().contains("cannot replay"))
    });
    assert_eq!([new.times_run("a") + new.times_run("b"), new.times_run("z")], [instances; 2]);
}

fn mistakes_are_named(language: Language) {
    let it = Durable::new(language);
    let inside = "\"inner\" is inside the step \"outer\"";
    let together = if language == Language::Python { inside } else { "`flow.all` or `flow.first`" };
    let mistakes = [("nested", inside), ("together", together), ("not-json", "JSON")];
    for how in mistakes.map(|(how, _)| how).into_iter().chain(["swallow"]) {
        it.start("careless", how, json!(how));
    }
    it.0.drain();
    for (how, words) in mistakes {
        assert_says(&it.reaches("careless", how, "failed")["error"], words);
    }
    it.signal("careless", "swallow", "go", Value::Null);
    it.0.drain();
    assert_eq!((&it.show("careless", "swallow")["result"], it.times_run("swallowed")), (&json!("ok"), 0));
}

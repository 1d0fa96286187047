use super::*;

fn exec(name: &str, program: &str, keys: &str) -> String {
    format!("[work.{name}]\nuses = 'exec'\nsettings.command = ['{program}']\n{keys}\n")
}

#[test]
fn check_warns_of_what_is_likely_a_mistake_and_passes() {
    let project = Project::sqlite(&exec("elsewhere", "true", ""));
    project.drain();
    project.write("plain.sh", "");
    let works = [
        (
            "a",
            "true",
            "compensate = 'undoo'",
            "nothing serves its `compensate` queue \"undoo\"; did you mean \"undo\"?",
        ),
        ("b", "no-such-program", "", "`no-such-program` is not found"),
        ("c", "./plain.sh", "", "not executable"),
        ("d", "true", "schedule = '0 0 9 1 1 * 2020'", "never fires"),
    ];
    let sound = exec("undo", "/bin/true", "compensate = 'elsewhere'") + &exec("f", "true", "compensate = 'undo'");
    project
        .configure(&works.iter().fold(sound, |config, (name, program, keys, _)| config + &exec(name, program, keys)));
    let warnings = project.json(&["check"])["warnings"].as_array().unwrap().clone();
    assert_eq!(warnings.len(), works.len(), "{warnings:?}");
    for (name, _, _, words) in works {
        let is_it = |warning: &str| warning.contains(&format!("work {name:?}")) && warning.contains(words);
        assert!(warnings.iter().filter_map(Value::as_str).any(is_it), "{words} in {warnings:?}");
    }
    project.drain().says("never fires");
}

#[test]
fn a_cron_expression_with_two_readings_is_refused() {
    let project = Project::sqlite("");
    let set = |when| project.run(&["schedule", "set", "s", "--when", when, "--queue", "q"]);
    set("0 9 */2 * MON").exits(2).says("0 9 */2 * +MON").says("0 9 1-31/2 * MON");
    set("0 9 */2 * +MON").ok();
    project.configure(&exec("w", "true", "schedule = '0 0 9 ? * 2'"));
    project.run(&["check"]).exits(2).says("0 0 9 ? * MON").says("0 0 9 ? * TUE");
}

#[test]
fn a_circle_of_compensations_is_refused() {
    let link = |from, to| exec(from, "true", &format!("compensate = '{to}'"));
    let project = Project::sqlite(&(link("a", "b") + &link("b", "c") + &link("c", "b"))).with_plugin("misbehave");
    project.run(&["check"]).exits(2).says(r#"leads from "b" to "c" to "b""#);
    project.configure(&(link("a", "echo") + "[work.echo]\ncompensate = 'a'"));
    project.run(&["run", "--until-idle"]).exits(2).says("would never end");
}

#[test]
fn a_payload_that_does_not_fit_stays_out_of_the_log() {
    let project =
        Project::sqlite("[work.mail]\nuses = 'email'\nsettings = { host = '127.0.0.1', from = 'a@example.com' }");
    project.enqueue_all("mail", [json!("private"), json!({"to": "private", "subject": "", "body": ""})]);
    let log = project.drain().says("invalid type: string").says("at `to`").stderr;
    assert!(!log.contains("private"), "{log}");
}

#[test]
fn nothing_is_written_to_a_store_that_ends_with_the_command() {
    let project = Project::sqlite("");
    for command in [&["enqueue", "q"][..], &["call", "q"], &["pause"], &["workflow", "start", "w", "--key", "k"]] {
        project.run(&[command, &["--store", ":memory:"]].concat()).exits(2).says("no host can see it");
    }
    let id = project.enqueue("q", Value::Null);
    project.run(&["store", "copy", "--to", ":MEMORY:"]).exits(2).says("no host can see it");
    assert_eq!(project.json(&["jobs", "list", "--state", "READY"])[0]["id"], id);
}

#[test]
fn python_reads_the_pattern_of_a_name() {
    let project = Project::sqlite("");
    let host = project.start_with(&["--listen", "127.0.0.1:0"]);
    let address = eventually_some(|| Some(host.log().split_once("listening on ")?.1.split_once('\n')?.0.to_owned()));
    let script = r#"
import json, re, sys, urllib.request as http
schemas = json.load(http.build_opener(http.ProxyHandler({})).open(sys.argv[1] + "/api/v1/openapi.json"))["components"]["schemas"]
patterns = {name: re.compile(schema["pattern"]) for name, schema in schemas.items() if "pattern" in schema}
print("".join(filter(patterns["Name"].search, map(chr, [*range(160), 0x416]))))"#;
    let allowed =
        project.finish(command("python3").args(["-Xutf8", "-c", script, address.split(' ').next().unwrap()]), "");
    assert_eq!(allowed.ok().stdout, "-.0123456789:ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyzЖ\n");
}

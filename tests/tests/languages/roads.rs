//! Every road must answer the cases of `roads.json` alike: the same job is stored, or none is.
//!
//! A case gives a `job` as the HTTP API takes it, whose queue is `q` unless it says otherwise. It is `refused` with
//! these words, or is stored as given, with the `delay` and `expires` in milliseconds and the `run_at` that the case
//! names. `except` lists roads that cannot say such a thing. `{"repeat": [text, count]}` and `{"nested": depth}` stand
//! for large values. SQL knows a letter beyond ASCII only by the database's locale, and that of the tests has none.

use std::time::{Duration, SystemTime};

use serde::Deserialize;
use workrole::{Client, JobFilter, NewJob};
use workrole_plugin::__private::limits::parse_duration;
use workrole_tests::postgres::{Postgres, psql};

use super::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    job: Value,
    refused: Option<String>,
    delay: Option<i64>,
    expires: Option<i64>,
    run_at: Option<String>,
    #[serde(default)]
    except: Vec<String>,
}

/// A job's id, or the refusal.
type Answer = Result<i64, String>;

fn expanded(value: &Value) -> Value {
    match (value, &value["repeat"], value["nested"].as_u64()) {
        (_, Value::Array(it), _) => it[0].as_str().unwrap().repeat(it[1].as_u64().unwrap() as usize).into(),
        (_, _, Some(depth)) => (0..depth).fold(json!(1), |inner, _| json!([inner])),
        (Value::Object(fields), ..) => fields.iter().map(|(name, value)| (name.clone(), expanded(value))).collect(),
        _ => value.clone(),
    }
}

fn millis(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<jiff::Timestamp>().unwrap().as_millisecond())
}

/// Sends every case down one road, and compares what is stored.
fn check(project: &Project, road: &str, send: impl FnOnce(&[Value]) -> Vec<Answer>) {
    let mut cases: Vec<Case> = serde_json::from_str(include_str!("roads.json")).unwrap();
    cases.retain(|case| !case.except.iter().any(|it| it == road));
    let mut jobs = Vec::from_iter(cases.iter().map(|case| expanded(&case.job)));
    for job in &mut jobs {
        job.as_object_mut().unwrap().entry("queue").or_insert("q".into());
    }
    let answers = send(&jobs);
    assert_eq!(answers.len(), jobs.len());

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(Client::connect(project.store())).unwrap();
    let mut faults = Vec::new();
    for ((case, job), answer) in cases.iter().zip(&jobs).zip(&answers) {
        let fault = match (answer, &case.refused) {
            (Err(message), Some(words)) if message.contains(words) => None,
            (Ok(id), None) => difference(case, job, &json!(runtime.block_on(client.job(*id)).unwrap())),
            _ => Some(format!("{answer:?}")),
        };
        faults.extend(fault.map(|fault| format!("{road}: {}: {fault:.300}", case.job)));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    // That frees the keys for the next road.
    let stored = runtime.block_on(client.cancel_all(&JobFilter::default())).unwrap();
    assert_eq!(stored as usize, answers.iter().flatten().count(), "{road} has stored what it refused");
}

fn difference(case: &Case, given: &Value, stored: &Value) -> Option<String> {
    let created = millis(&stored["created_at"]).unwrap();
    let run_at = millis(&json!(case.run_at)).unwrap_or(created + case.delay.unwrap_or(0));
    let or = |value: &Value, default: Value| if value.is_null() { default } else { value.clone() };
    let mut fields = vec![
        ("run_at", json!(run_at), json!(millis(&stored["run_at"]).unwrap_or(created).max(created))),
        ("expires", json!(case.expires), json!(millis(&stored["expires_at"]).map(|at| at - created))),
        ("priority", or(&given["priority"], json!(0)), stored["priority"].clone()),
        ("meta", or(&given["meta"], json!({})), or(&stored["meta"], json!({}))),
    ];
    for name in ["queue", "payload", "key", "group", "batch"] {
        fields.push((name, given[name].clone(), stored[name].clone()));
    }
    let (name, wanted, found) = fields.into_iter().find(|(_, wanted, found)| wanted != found)?;
    Some(format!("{name} is {found}, not {wanted}"))
}

fn project(config: &str) -> Project {
    let project = Project::on(&Postgres::shared().database(), config);
    project.status();
    project
}

fn options(job: &Value) -> impl Iterator<Item = (&String, &Value)> {
    job.as_object().unwrap().iter().filter(|(name, _)| !["queue", "payload"].contains(&name.as_str()))
}

/// A duration is read as the `work` attribute reads it.
fn built(given: &Value) -> Result<NewJob, String> {
    let mut job = NewJob::new(given["queue"].as_str().unwrap(), &given["payload"]);
    for (name, value) in options(given).filter(|(_, value)| !value.is_null()) {
        let text = value.as_str().unwrap_or_default();
        job = match name.as_str() {
            "priority" => job.priority(value.as_i64().unwrap().try_into().unwrap()),
            "delay" => job.delay(parse_duration(text)?),
            "expires" => job.expires(parse_duration(text)?),
            "keep_key" => job.keep_key(parse_duration(text)?),
            "at" => job.at(SystemTime::try_from(text.parse::<jiff::Timestamp>().unwrap()).unwrap()),
            "on_duplicate" => job.on_duplicate(text.parse()?),
            "key" => job.key(text),
            "group" => job.group(text),
            "batch" => job.batch(text),
            "meta" => {
                value.as_object().unwrap().iter().fold(job, |job, (name, text)| job.meta(name, text.as_str().unwrap()))
            }
            _ => panic!("Rust has no option {name}"),
        };
    }
    Ok(job)
}

#[test]
fn rust() {
    let project = Project::new("");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(Client::connect(project.store())).unwrap();
    let send = |job: &Value| runtime.block_on(client.enqueue_job(built(job)?)).map_err(|error| error.to_string());
    check(&project, "rust", |jobs| jobs.iter().map(send).collect());
}

#[test]
fn command_line() {
    let project = Project::new("");
    let text = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
    let send = |job: &Value| {
        let mut command = project.command(&["enqueue", "--file", "-", &text(&job["queue"])]);
        for (name, value) in options(job).filter(|(_, value)| !value.is_null()) {
            match value.as_object() {
                Some(meta) => command.args(meta.iter().map(|(name, value)| format!("--meta={name}={}", text(value)))),
                None => command.arg(format!("--{}={}", name.replace('_', "-"), text(value))),
            };
        }
        let output = project.finish(&mut command, job["payload"].to_string());
        if output.code == Some(0) { Ok(output.json().as_i64().unwrap()) } else { Err(output.exits(2).stderr) }
    };
    check(&project, "cli", |jobs| jobs.iter().map(send).collect());
}

#[test]
fn http() {
    let project = Project::new("");
    let site = Site::start(&project);
    let send = |job: &Value| match site.post("jobs", job.clone()) {
        response if response.status == 201 => Ok(response.json(201)["id"].as_i64().unwrap()),
        response => Err(response.json(400)["error"]["message"].as_str().unwrap().into()),
    };
    check(&project, "http", |jobs| jobs.iter().map(send).collect());
}

#[test]
fn pipe() {
    let project = Project::new("");
    let mut pipe = super::pipe::Pipe::open(&project);
    let send = |job: &Value| match pipe.ask("POST jobs", job.clone()) {
        (201, stored) => Ok(stored["id"].as_i64().unwrap()),
        (_, refusal) => Err(refusal["error"]["message"].as_str().unwrap().into()),
    };
    check(&project, "http", |jobs| jobs.iter().map(send).collect());
}

#[test]
fn sql() {
    let project = project("");
    let mut script = "CREATE FUNCTION pg_temp.try(queue text, payload text, options jsonb) RETURNS json AS $$
        BEGIN RETURN to_json((workrole.enqueue_job(queue, payload, options)).id);
        EXCEPTION WHEN data_exception THEN RETURN to_json(SQLERRM); END $$ LANGUAGE plpgsql;"
        .to_owned();
    check(&project, "sql", |jobs| {
        for job in jobs {
            let (queue, payload) = (job["queue"].as_str().unwrap(), &job["payload"]);
            let options = Value::from_iter(options(job).map(|(name, value)| (name.clone(), value.clone())));
            script += &format!("SELECT pg_temp.try($v${queue}$v$, $v${payload}$v$, $v${options}$v$);\n");
        }
        project.finish(&mut psql(project.store()), script).ok().json_lines().iter().map(answer).collect()
    });
}

fn answer(given: &Value) -> Answer {
    given.as_i64().ok_or_else(|| given.as_str().unwrap().into())
}

/// A package's three roads, through a plugin with this table. Its own tests have installed the database's driver.
pub fn package(table: &str) {
    let project = project(&format!("[plugin.roads]\n{table}"));
    let site = Site::start(&project);
    let url = format!("http://{}", site.address);
    for road in ["client", "transaction", "context"] {
        check(&project, road, |jobs| {
            project.write("jobs.json", json!(jobs).to_string());
            let order = json!({"road": road, "url": url, "store": project.store(), "jobs": project.path("jobs.json")});
            let answers = project.run(&["call", "road", &order.to_string(), "--timeout", "5m"]).ok().json();
            answers.as_array().unwrap().iter().map(answer).collect()
        });
    }

    let id = project.enqueue("later", json!(["1h", "1 month", 5]));
    let job = project.wait_state(id, "scheduled");
    let delay = Duration::from_millis((millis(&job["run_at"]).unwrap() - millis(&job["created_at"]).unwrap()) as u64);
    assert_eq!(delay.as_secs() / 3600, 730, "the longest counts, and a month has 30.44 days");
    for (work, payload) in [("later", r#"["1h", "soon"]"#), ("call", r#""soon""#)] {
        project.run(&["call", work, payload]).exits(1).says("is not a duration");
    }
}

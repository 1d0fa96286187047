//! Workflows in drop-ins, under the real binary.

use std::process::Stdio;

use workrole::{Client, InstanceState, JobFilter};
use workrole_plugin::Notice;
use workrole_tests::{Project, command, eventually, eventually_some, json, library, until, workspace};

use super::*;

async fn payloads<T: serde::de::DeserializeOwned>(client: &Client, queue: &str) -> Result<Vec<T>> {
    let jobs = client.jobs(&JobFilter::default().queue(queue), 10_000).await?;
    Ok(jobs.iter().rev().map(|job| job.payload.decode().unwrap()).collect())
}

async fn reaches(client: &Client, name: &str, key: &str, state: InstanceState) -> Instance {
    until(async || Some(client.workflow(name, key).await.unwrap()).filter(|found| found.state == state)).await
}

#[test]
fn the_sample_runs_from_the_command_line_with_no_mail_server() {
    let project = Project::new("").with_plugin("sample-vacation");
    let host = project.start();
    let input = r#"{"employee": "ada", "wait": "200ms", "on_timeout": "remind"}"#;
    project.run(&["workflow", "start", "vacation", "--key", "k", input]).ok();
    let show = || project.json(&["workflow", "show", "vacation", "--key", "k"]);
    eventually(|| show()["history"].as_array().unwrap().iter().any(|entry| entry["event"] == "reminded"));
    project.run(&["workflow", "signal", "vacation", "--key", "k", "decision", r#"{"approved": true}"#]).ok();
    let done = eventually_some(|| Some(show()).filter(|shown| shown["state"] == "done"));
    assert_eq!(done["result"]["approved"], true);
    host.wait_log("vacation k: done");
}

/// Two instances are frozen at each point of the sample, one to be approved and one to time out. Then the host dies.
#[tokio::test]
async fn the_sample_survives_a_kill_at_every_step_boundary() -> Result<()> {
    const POINTS: u32 = 36;
    const NAME: &str = "frozen-vacation";
    let project = Project::new("lease = \"1s\"\nconcurrency = 96\nkeep_done = \"1 year\"").with_plugin("flows");
    let client = Client::from_config(&project.config()).await?;
    let mut keys = Vec::new();
    // Point 0 never comes.
    for (point, wait) in (0..=POINTS).flat_map(|point| [(point, "9days"), (point, "1day")]) {
        let request = json!({"employee": "ada", "wait": wait, "on_timeout": "terminate"});
        client.start_workflow(NAME, &format!("{point}-{wait}"), &(point, request)).await?;
        keys.push(format!("{point}-{wait}"));
    }
    let frozen = |key: &str| project.path(format!("frozen-{key}")).exists();
    let all_reach = async |states: &[&str]| {
        for key in &keys {
            let state = async || client.workflow(NAME, key).await.unwrap().state.as_str();
            until(async || (frozen(key) || states.contains(&state().await)).then_some(())).await;
        }
    };
    let decide = async |early: bool| {
        for key in keys.iter().filter(|key| key.ends_with("9days") && frozen(key) != early) {
            let signalled = count(&client.workflow(NAME, key).await?, "decision signalled") > 0;
            if !signalled {
                client.signal(NAME, key, "decision", &json!({"approved": true})).await?;
            }
        }
        client.advance_clock(2 * DAY).await
    };

    project.write("armed", "");
    client.pause(Some("vacation-release")).await?;
    let mut host = project.start();
    all_reach(&["waiting"]).await;
    decide(true).await?;
    all_reach(&["done", "compensating"]).await;
    host.kill();
    let last = |wait| (1..=POINTS).take_while(|point| frozen(&format!("{point}-{wait}"))).last().unwrap_or(0);
    assert!([last("9days"), last("1day")].iter().all(|last| (8..POINTS).contains(last)), "some points were not met");

    std::fs::remove_file(project.path("armed"))?;
    client.resume(Some("vacation-release")).await?;
    let _host = project.start();
    for key in &keys {
        until(async || (count(&client.workflow(NAME, key).await.ok()?, "decision waiting") > 0).then_some(())).await;
    }
    decide(false).await?;
    for key in &keys {
        let (state, calendar, ending) = match key.ends_with("9days") {
            true => (InstanceState::Done, "booked", ["decision done", "book done", "done"]),
            false => (InstanceState::TimedOut, "free", ["decision timed-out", "reserve compensated", "timed-out"]),
        };
        let instance = reaches(&client, NAME, key, state).await;
        assert_eq!(client.state::<String>(&format!("calendar/{key}")).await?.value.as_deref(), Some(calendar));
        let notices = payloads::<Notice>(&client, "vacation-notice").await?;
        let told: Vec<_> =
            notices.iter().filter_map(|notice| notice.subject.strip_prefix(&format!("{NAME} {key}: "))).collect();
        assert_eq!(told, [&["reserve done", "decision waiting"], &ending[..]].concat(), "{key}");
        assert!(told.iter().all(|line| count(&instance, line) == 1), "{instance:#?}");
    }
    Ok(())
}

/// A host with the `flows` drop-in, whose workflow `order` differs from one release to the next.
struct Shop {
    _host: workrole_tests::Process,
    project: Project,
    client: Client,
}

impl Shop {
    async fn open() -> Result<Self> {
        let project = Project::new("").with_plugin("flows");
        Ok(Self { client: Client::from_config(&project.config()).await?, _host: project.start(), project })
    }

    async fn waiting(&self, key: &str) -> Result<Instance> {
        self.client.start_workflow("order", key, &()).await?;
        Ok(reaches(&self.client, "order", key, InstanceState::Waiting).await)
    }

    /// Replaces the file under the running host, and waits until the new code serves.
    async fn deploy(&self, release: char) -> Result<()> {
        let mut bytes = std::fs::read(library("flows"))?;
        let at = bytes.windows(15).position(|window| window == b"flows-release-a").unwrap();
        bytes[at + 14] = release as u8;
        self.project.write("upload", bytes);
        std::fs::rename(self.project.path("upload"), self.project.plugin_path("flows"))?;
        until(async || self.client.call::<char>("release", &()).await.ok().filter(|found| *found == release)).await;
        Ok(())
    }
}

#[tokio::test]
async fn steps_that_are_added_behind_a_waiting_instance_run() -> Result<()> {
    let shop = Shop::open().await?;
    shop.waiting("k").await?;
    shop.deploy('b').await?;
    shop.client.signal("order", "k", "paid", &()).await?;
    assert_eq!(result(&reaches(&shop.client, "order", "k", InstanceState::Done).await), "b");
    assert_eq!(payloads::<String>(&shop.client, "ran").await?, ["reserve", "added-after", "ship"]);
    Ok(())
}

#[tokio::test]
async fn a_change_that_cannot_be_replayed_parks_the_instance_until_the_code_is_put_back() -> Result<()> {
    let shop = Shop::open().await?;
    shop.waiting("k").await?;
    for (release, why) in [
        ('c', "\"reserve\" was saved as \"step\", but the code now makes it \"sleep\""),
        ('d', "in \"reserve\", cannot read the saved result"),
        ('e', "it expected \"paid\", and met \"settled\""),
        ('f', "it stands at \"paid\", which the code no longer reaches"),
    ] {
        shop.deploy(release).await?;
        if release == 'c' {
            shop.client.signal("order", "k", "paid", &()).await?;
        }
        let parked = async || reaches(&shop.client, "order", "k", InstanceState::Parked).await;
        until(async || parked().await.error.filter(|error| error.contains(why))).await;
    }
    shop.deploy('a').await?;
    assert_eq!(result(&reaches(&shop.client, "order", "k", InstanceState::Done).await), "a");
    assert_eq!(payloads::<String>(&shop.client, "ran").await?, ["reserve", "ship"]);
    Ok(())
}

#[cfg(unix)]
#[tokio::test]
async fn the_samples_mail_configuration_delivers_its_notices_over_smtp() -> Result<()> {
    let project = Project::new("").with_plugin("sample-vacation");
    let mut openssl = command("openssl");
    openssl.args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test".split(' '));
    openssl.args("-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE".split(' '));
    project.finish(openssl.args(["-keyout", "key.pem", "-out", "cert.pem"]).current_dir(project.folder()), "").ok();
    // The server ends when its stdin closes, so also if this test fails.
    let mut server = command("/usr/bin/python3");
    server.arg(workspace().join("plugins/email/tests/server.py")).arg("starttls").current_dir(project.folder());
    let mut server = server.stdin(Stdio::piped()).stdout(std::fs::File::create(project.path("mails"))?).spawn()?;
    let lines =
        |count| eventually_some(|| Some(project.read("mails")).filter(|text| text.matches('\n').count() >= count));

    let config = std::fs::read_to_string(workspace().join("samples/vacation/mail.toml"))?;
    let config = config.replace("smtp.example.com", "127.0.0.1").replace("\"vacations\"", "\"ada\"");
    project.configure(&format!("{config}port = {}\nca_file = \"cert.pem\"", lines(1).trim()));
    let _host = project.spawn(project.command(&["run"]).env("SMTP_PASSWORD", "sesame"));
    let client = Client::connect(project.store()).await?;
    let request = json!({"employee": "ada@example.com", "wait": "100ms", "on_timeout": "continue"});
    client.start_workflow("vacation", "k", &request).await?;

    let mails: Vec<Value> = lines(6).lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect();
    let subjects: Vec<_> = mails.iter().map(|mail| mail["headers"]["Subject"].as_str().unwrap()).collect();
    let events = ["reserve done", "decision waiting", "decision timed-out", "decline done", "done"];
    assert_eq!(subjects, events.map(|event| format!("vacation k: {event}")));
    assert!(mails.iter().all(|mail| mail["to"] == json!(["ada@example.com"]) && mail["login"] == true));
    server.wait()?;
    Ok(())
}

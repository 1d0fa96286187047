//! What holds for each broker. Their modules say which of these they run.

use std::time::{Duration, Instant};

use workrole_tests::{postgres::Postgres, *};

use crate::*;

macro_rules! tests_of {
    ($broker:ident: $($test:ident),* $(,)?) => {$(
        #[test]
        fn $test() {
            crate::every::$test(&$broker);
        }
    )*};
}
pub(crate) use tests_of;

/// Settings by which what a killed host has taken soon comes again. AMQP needs none.
fn soon_again(queue: &Queue) -> Value {
    let timeout = (queue.source(None)["uses"] != "amqp").then_some("2s");
    json!({ "format": "json", "visibility_timeout": timeout })
}

pub fn text_arrives_as_it_was_sent(broker: &'static Broker) {
    let queue = broker.queue("");
    let texts = ["plain", "  <a b=\"c\">&amp; 'ü' 🙂</a>\n\ttwo lines ", "{\"n\": 1}"];
    let ids = queue.send(bodies(texts));
    let setup = Setup::new(&queue, json!({}));
    setup.drain();
    let jobs = setup.jobs();
    for (place, text) in texts.iter().enumerate() {
        assert_eq!(job_of(&jobs, &ids[place])["payload"], *text);
    }
    assert_eq!((jobs.len(), queue.depth()), (3, 0));
}

pub fn what_cannot_be_a_payload_is_a_dead_job_and_blocks_nothing(broker: &'static Broker) {
    let queue = broker.queue("");
    let (nested, exact) = ("[".repeat(500) + &"]".repeat(500), "12345678901234567890123.10");
    let ids = queue.send(bodies(["<html>", &nested, "\u{feff} {\"n\": 1} ", exact]));
    let setup = Setup::new(&queue, json!({ "format": "json" }));
    setup.drain();

    let jobs = setup.jobs();
    let [html, deep, marked] = [0, 1, 2].map(|place| job_of(&jobs, &ids[place]));
    assert_dead(html, "the message is not JSON: expected value at line 1");
    assert_dead(deep, "nested more than 100 levels");
    assert_eq!([&html["payload"], &deep["payload"]], ["<html>", &nested]);
    assert_eq!((&marked["state"], &marked["payload"]), (&json!("ready"), &json!({ "n": 1 })));
    assert!(setup.project.run(&["jobs", "list", "--json"]).ok().stdout.contains(exact));
    assert_eq!((jobs.len(), queue.depth()), (4, 0));
}

pub fn the_backlog_stays_on_the_broker(broker: &'static Broker) {
    let queue = broker.queue("");
    queue.send(numbered(0..100));
    let mut setup = Setup::new(&queue, json!({ "format": "json", "ahead": 45 }));
    // Whoever has enqueued them, and whether or not they are due.
    let other = setup.project.enqueue_with("do", json!({ "echo": 100 }), &["--delay", "1h"]);
    let host = setup.start();
    setup.wait_jobs(45);
    eventually(|| queue.depth() == 56);
    setup.project.run(&["jobs", "cancel", &other.to_string()]).ok();
    setup.wait_jobs(46);
    assert_eq!(host.stop(), Some(0));
    assert_eq!((setup.project.count("do", "ready"), queue.depth()), (45, 55));

    setup.project = setup.project.with_plugin("misbehave");
    setup.set(json!({ "ahead": 20 }));
    setup.drain();
    assert_eq!(numbers(&setup.jobs()), Vec::from_iter(0..=100));
    assert_eq!((setup.project.count("do", "done"), queue.depth()), (100, 0));
}

pub fn two_hosts_lose_and_double_nothing_through_kills_and_an_outage_of_the_store(broker: &'static Broker) {
    let (queue, server) = (broker.queue(""), Postgres::start());
    let project = Project::on(&server.database(), "").with_plugin("misbehave");
    let mut setup = Setup::on(project, queue.source(None), soon_again(&queue));
    setup.set(json!({ "ahead": 20 }));
    let start = || setup.project.spawn(setup.command(&["run"]).env("WORKROLE_LEASE", "3s"));

    let mut hosts = [start(), start()];
    for round in 0..4 {
        queue.send(numbered(round * 50..(round + 1) * 50));
        setup.wait_jobs(round as usize * 50 + 1);
        if round == 2 {
            server.crash();
            queue.send(numbered(200..250));
            server.resume();
        } else {
            hosts[round as usize % 2].kill();
            hosts[round as usize % 2] = start();
        }
    }
    eventually(|| setup.project.count("do", "done") >= 250 && queue.depth() == 0);
    assert_eq!(hosts.map(Process::stop), [Some(0); 2]);
    assert_eq!((numbers(&setup.jobs()), queue.depth()), (Vec::from_iter(0..250), 0));
}

pub fn a_restart_of_the_broker_loses_nothing(broker: &'static Broker) {
    broker.alone(|queue| {
        queue.send(numbered(0..60));
        let mut setup = Setup::new(queue, soon_again(queue));
        setup.set(json!({ "ahead": 20 }));
        let host = setup.start();
        setup.wait_jobs(20);
        broker.call("stop", json!({}));
        setup.project = setup.project.with_plugin("misbehave");
        eventually(|| setup.error().is_some());
        // A slow start would lengthen the backoff, and so this test.
        setup.project.run(&["pause", "source"]).ok();
        broker.call("start", json!({}));
        setup.project.run(&["resume", "source"]).ok();
        eventually(|| setup.project.count("do", "done") >= 60 && queue.depth() == 0 && setup.error().is_none());
        assert_eq!(host.stop(), Some(0));
        assert_eq!(numbers(&setup.jobs()), Vec::from_iter(0..60));
    });
}

pub fn a_message_that_comes_again_gets_no_second_job_however_the_first_has_ended(broker: &'static Broker) {
    let queue = broker.queue("");
    let port = broker.call("front", json!({}));
    broker.call("front_state", json!({ "port": port, "throttles": true }));
    queue.send(bodies(["1", "2", "not JSON"]));
    let setup = Setup::on(Project::sqlite(""), queue.source(port.as_u64()), soon_again(&queue));
    let host = setup.start();
    assert!(eventually_some(|| setup.error()).contains("503"));
    let jobs = setup.wait_jobs(3);
    let first = jobs.iter().find(|job| job["payload"] == 1).unwrap();
    setup.project.run(&["jobs", "cancel", &first["id"].to_string()]).ok();

    broker.call("front_state", json!({ "port": port, "throttles": false }));
    eventually(|| queue.depth() == 0);
    assert_eq!(host.stop(), Some(0));
    assert_eq!(["ready", "cancelled", "dead"].map(|state| setup.project.count("do", state)), [1, 1, 1]);
}

pub fn an_idle_source_asks_ever_more_rarely_and_still_hears_of_a_message(broker: &'static Broker) {
    let queue = broker.queue("");
    let port = broker.call("front", json!({}));
    let setup = Setup::on(Project::sqlite(""), queue.source(port.as_u64()), json!({}));
    let began = Instant::now();
    let host = setup.start();
    eventually(|| broker.call("front_state", json!({ "port": port }))["receives"].as_u64() >= Some(5));
    // The four waits between them. A slow machine only makes this longer.
    assert!(began.elapsed() >= Duration::from_millis(250 + 500 + 1000 + 2000));
    queue.send(bodies(["late"]));
    assert_eq!(setup.wait_jobs(1)[0]["payload"], "late");
    assert_eq!(host.stop(), Some(0));
}

pub fn mistakes_in_the_settings_are_found_by_check(broker: &'static Broker) {
    let queue = broker.queue("");
    for (settings, words) in [
        (json!({ "ahead": 0 }), "give 1 or more"),
        (json!({ "format": "xml" }), "use text or json"),
        (json!({ "queue": "two words" }), "is not a valid name"),
        (json!({ "queue": null }), "missing field `queue`"),
        (json!({ "keep_key": "soon" }), "is not a duration"),
        (json!({ "ahaed": 5 }), "unknown field `ahaed`"),
    ] {
        let said = Setup::new(&queue, settings).mistake();
        assert!(said.contains(words), "{said}");
    }
}

#![cfg(unix)]

#[path = "../../harness.rs"]
mod harness;

use harness::*;
use serde_json::json;
use workrole_email as _;

use serde_json::Value;
use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

struct Server {
    process: Child,
    settings: Value,
    _folder: tempfile::TempDir,
}

impl Server {
    fn start(tls: &str, certified: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        certificate(folder.path(), certified);
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", include_str!("server.py"), tls]).current_dir(&folder);
        let process = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let settings = json!({
            "host": "127.0.0.1", "from": "Jobs <jobs@example.com>", "tls": tls, "username": "ada", "password": "sesame",
            "ca_file": (tls != "none").then(|| folder.path().join("cert.pem")),
        });
        let mut server = Self { process, settings, _folder: folder };
        server.settings["port"] = server.next();
        server
    }

    fn next(&mut self) -> Value {
        let line = BufReader::new(self.process.stdout.as_mut().unwrap()).lines().next();
        serde_json::from_str(&line.expect("the server needs python3-aiosmtpd").unwrap()).unwrap()
    }

    fn client(&self, changes: Value) -> Plugin {
        let mut settings = self.settings.clone();
        settings.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        Plugin::new("email", settings)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn mail(to: &str) -> Value {
    json!({ "to": to, "subject": "Grüße\r\nBcc: eve@example.com", "body": "één\n.\nend\r.\r", "workflow": "order" })
}

#[test]
fn delivers_with_a_login_and_text_stays_text() {
    for tls in ["starttls", "tls", "none"] {
        let mut server = Server::start(tls, "127.0.0.1");
        let client = server.client(json!({}));
        let ids = [1, 1, 2].map(|job| {
            let (sent, got) = (result(client.job(job, mail("Bo <bo@example.com>"))), server.next());
            assert_eq!((&got["to"], &got["login"]), (&json!(["bo@example.com"]), &json!(true)));
            assert_eq!(got["headers"]["Subject"], "Grüße  Bcc: eve@example.com");
            assert_eq!(got["headers"].get("Bcc"), None);
            assert!(got["body"].as_str().unwrap().starts_with("één\r\n.\r\nend\r.\r"), "{got}");
            assert_eq!(sent, json!({ "message_id": got["headers"]["Message-ID"] }).to_string());
            sent
        });
        assert!(ids[0] == ids[1] && ids[1] != ids[2]);
    }
}

#[test]
fn greets_with_a_full_name() {
    let mut server = Server::start("starttls", "127.0.0.1");
    let mut greeting = |changes| {
        result(server.client(changes).job(1, mail("a@example.com")));
        server.next()["hello"].as_str().unwrap().to_owned()
    };
    let usual = greeting(json!({ "tls": "STARTTLS" }));
    assert!(usual.contains('.') && !usual.starts_with('['), "{usual}");
    assert_eq!(greeting(json!({ "hello": "worker.example.com" })), "worker.example.com");
    assert_eq!(greeting(json!({ "hello": "192.0.2.1" })), "[192.0.2.1]");
}

#[test]
fn a_mail_that_was_taken_is_done_though_quit_gets_no_answer() {
    let server = Server::start("none", "127.0.0.1");
    assert!(result(server.client(json!({})).job(1, mail("stall@example.com"))).contains("message_id"));
}

#[test]
fn refusals_are_permanent_or_retried() {
    let server = Server::start("starttls", "127.0.0.1");
    let client = server.client(json!({}));
    failed(client.job(1, mail("550@example.com")), How::Permanent, "550");
    failed(client.job(1, mail("451@example.com")), How::Failed, "451");
    for to in ["nobody", "a@example.com\r\nBcc: b@example.com", "a@example.com, b@example.com"] {
        failed(client.job(1, mail(to)), How::Failed, "is not one mail address");
    }
    failed(client.job(1, mail("550-5.1.1@refused.example")), How::Permanent, "5.1.1");
    failed(client.job(1, mail("450-4.7.1@refused.example")), How::Failed, "4.7.1");
}

#[test]
fn what_would_stop_any_mail_makes_the_work_unavailable() {
    let server = Server::start("starttls", "127.0.0.1");
    let send = |changes, to: &str| server.client(changes).job(1, mail(to));
    let end = send(json!({ "password": "hunter2" }), "a@example.com");
    assert!(!failed(end, How::Unavailable, "535").contains("hunter2"));
    failed(send(json!({ "from": "stranger@example.com" }), "a@example.com"), How::Unavailable, "550");
    for reply in ["530", "421", "554-5.7.1", "550-5.1.8"] {
        failed(send(json!({}), &format!("{reply}@refused.example")), How::Unavailable, &reply[..3]);
    }
    let hangs_up = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = hangs_up.local_addr().unwrap().port();
    std::thread::spawn(move || hangs_up.incoming().for_each(drop));
    failed(send(json!({ "port": port }), "a@example.com"), How::Unavailable, "cannot send through");
}

#[test]
fn an_address_that_is_not_ascii_needs_smtputf8() {
    let mut server = Server::start("tls", "127.0.0.1");
    result(server.client(json!({})).job(1, mail("zoë@example.com")));
    assert_eq!(server.next()["to"], json!(["zoë@example.com"]));
    let server = Server::start("none", "127.0.0.1");
    failed(server.client(json!({})).job(1, mail("zoë@example.com")), How::Failed, "SMTPUTF8");
}

#[test]
fn sends_nothing_to_a_server_that_it_cannot_trust() {
    let send = |server: Server, changes| server.client(changes).job(1, mail("a@example.com"));
    failed(send(Server::start("starttls", "127.0.0.1"), json!({ "ca_file": null })), How::Unavailable, "certificate");
    let other = Server::start("tls", "127.0.0.1");
    let others_file = json!({ "ca_file": other.settings["ca_file"] });
    failed(send(Server::start("starttls", "127.0.0.1"), others_file), How::Unavailable, "certificate");
    failed(send(Server::start("tls", "127.0.0.2"), json!({})), How::Unavailable, "not valid for name");
    failed(send(Server::start("none", "127.0.0.1"), json!({ "tls": "starttls" })), How::Unavailable, "STARTTLS");
}

#[test]
fn bad_settings_are_refused_without_the_password() {
    for (key, value, words) in [
        ("password", json!(987654), "must be a string"),
        ("username", json!(null), "needs both"),
        ("tls", json!("none"), "in the clear"),
        ("host", json!("mail.invalid:25"), "bare name"),
        ("hello", json!("a\r\nRSET"), "`hello` must be"),
        ("from", json!("me"), "mail address"),
    ] {
        let mut settings =
            json!({ "host": "mail.invalid", "from": "a@example.com", "username": "a", "password": "987654" });
        settings[key] = value;
        let error = Plugin::refusal("email", settings);
        assert!(error.contains(words) && !error.contains("987654"), "{error}");
    }
}

#[path = "../../harness.rs"]
mod harness;

use harness::*;
use serde_json::json;
use workrole_tls::rustls;
use workrole_webhook as _;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::{
    io::{self, Read, Write},
    net::TcpListener,
    sync::Arc,
};

fn listen(scheme: &str) -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("{scheme}://{}/hook?token=secret", listener.local_addr().unwrap());
    (listener, url)
}

/// Reads a request whose body is an array, and answers with a body that never ends.
fn answer(mut stream: impl Read + Write, status: &str) -> io::Result<String> {
    let (mut request, mut byte) = (String::new(), [0]);
    while !request.ends_with(']') {
        stream.read_exact(&mut byte)?;
        request.push(byte[0].into());
    }
    stream.write_all(format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n").as_bytes())?;
    while stream.write_all(&b"secret".repeat(1000)).is_ok() {}
    Ok(request)
}

#[test]
fn posts_the_payload_and_judges_the_status() {
    let ((listener, url), store) = (listen("http"), Store::default());
    let plugin = Plugin::new("webhook", json!({ "url": url, "headers": { "Authorization": "Bearer secret" } }));
    let post = |job, status| {
        plugin.begin(Some(job), "[123456789012345678901234567890]");
        (answer(listener.accept().unwrap().0, status).unwrap(), plugin.end(&store))
    };
    let (request, end) = post(7, "202 Accepted");
    assert_eq!(result(end), r#"{"status":202}"#);
    for part in [
        "POST /hook?token=secret ",
        "authorization: Bearer secret\r\n",
        "content-type: application/json\r\n",
        "idempotency-key: workrole-7-",
        "\r\n\r\n[123456789012345678901234567890]",
    ] {
        assert!(request.contains(part), "{request}");
    }
    assert_eq!(post(7, "200 OK").0, request);
    let of_other_stores = [1, 2].map(|created| {
        plugin.begin_created(Some(7), Some(created), "[123456789012345678901234567890]");
        (answer(listener.accept().unwrap().0, "200 OK").unwrap(), plugin.end(&store)).0
    });
    assert!(of_other_stores[0] != of_other_stores[1] && !of_other_stores.contains(&request));
    for (status, how) in [
        ("307 Moved\r\nLocation: /secret", How::Unavailable),
        ("401 secret", How::Unavailable),
        ("403 secret", How::Unavailable),
        ("404 secret", How::Unavailable),
        ("400 secret", How::Permanent),
        ("422 secret", How::Permanent),
        ("408 Slow", How::Failed),
        ("409 Under Way", How::Failed),
        ("425 Early", How::Failed),
        ("429 Busy", How::Failed),
        ("503 Busy\r\nRetry-After: soon", How::Failed),
        ("500 Broken", How::Failed),
    ] {
        assert!(!failed(post(1, status).1, how, &status[..3]).contains("secret"));
    }
    for (status, seconds) in [
        ("503 Busy\r\nRetry-After: 999999999999999999999999", 3600),
        ("409 Under Way\r\nRetry-After: 7", 7),
        ("429 Busy\r\nRetry-After: Sun, 06 Nov 1994 08:51:37 GMT\r\nDate: Sun, 06 Nov 1994 08:49:37 GMT", 120),
        ("429 Busy\r\nRetry-After: Sun Nov  6 08:49:37 1994", 1),
        ("503 Busy\r\nRetry-After: Fri, 01 Jan 2100 00:00:00 GMT", 3600),
    ] {
        let end = post(1, status).1;
        assert_eq!((end.how, end.delay), (How::Later, Some(seconds * 1000)), "{status}");
    }
}

#[test]
fn a_receiver_cannot_put_a_job_off_for_ever() {
    let (listener, url) = listen("http");
    let plugin = Plugin::new("webhook", json!({ "url": url, "max_wait": "1m" }));
    let post = |job| {
        plugin.begin(Some(job), "[]");
        answer(listener.accept().unwrap().0, "429 Busy\r\nRetry-After: 30").unwrap();
        plugin.end(&Store::default())
    };
    assert_eq!([1, 1, 2].map(|job| post(job).how), [How::Later; 3]);
    failed(post(1), How::Failed, "max_wait");
}

#[test]
fn a_url_is_read_as_curl_reads_it() {
    let (listener, _) = listen("http");
    let url = format!("HTTP://ada:p%40ss@{}/a/../café?q=1#part", listener.local_addr().unwrap());
    for (headers, login) in [(json!({}), "Basic YWRhOnBAc3M="), (json!({ "Authorization": "Own" }), "Own")] {
        let plugin = Plugin::new("webhook", json!({ "url": url, "headers": headers }));
        plugin.begin(Some(1), "[]");
        let request = answer(listener.accept().unwrap().0, "200 OK").unwrap();
        assert!(request.starts_with("POST /caf%C3%A9?q=1 HTTP/1.1\r\n"), "{request}");
        assert!(request.lines().filter_map(|line| line.strip_prefix("authorization: ")).eq([login]), "{request}");
    }
}

#[test]
fn a_cancel_closes_the_connection() {
    let (listener, url) = listen("http");
    let plugin = Plugin::new("webhook", json!({ "url": url, "timeout": "1h" }));
    plugin.begin(Some(1), "[]");
    let mut stream = listener.accept().unwrap().0;
    stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.read_exact(&mut [0])).unwrap();
    assert_eq!(plugin.cancel().how, How::Cancelled);
    stream.read_to_end(&mut Vec::new()).expect("the request went on");
}

#[test]
fn a_silent_server_times_out() {
    let (_listener, url) = listen("http");
    let end = Plugin::new("webhook", json!({ "url": url, "timeout": "1s" })).job(1, "[]");
    assert!(!failed(end, How::Failed, "did not answer").contains("secret"));
}

#[test]
fn https_needs_a_trusted_certificate() {
    let ((listener, url), folder) = (listen("https"), tempfile::tempdir().unwrap());
    certificate(folder.path(), "127.0.0.1");
    let (cert, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
    let (chain, key) =
        (vec![CertificateDer::from_pem_file(&cert).unwrap()], PrivateKeyDer::from_pem_file(key).unwrap());
    #[allow(deprecated, reason = "the provider that the crate itself uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).unwrap());
    let post = |settings| {
        let plugin = Plugin::new("webhook", settings);
        plugin.begin(Some(1), "[]");
        let connection = rustls::ServerConnection::new(config.clone()).unwrap();
        _ = answer(rustls::StreamOwned::new(connection, listener.accept().unwrap().0), "200 OK");
        plugin.end(&Store::default())
    };
    assert_eq!(result(post(json!({ "url": url, "ca_file": cert }))), r#"{"status":200}"#);
    assert!(!failed(post(json!({ "url": url })), How::Unavailable, "certificate").contains("secret"));
}

#[test]
fn bad_settings_are_refused_without_their_secrets() {
    for (key, value) in [
        ("url", json!("ftp://hook.invalid/secret")),
        ("url", json!("http://hook.invalid:secret/")),
        ("headers", json!("Authorization: secret")),
        ("headers", json!({ "Authorization: secret": "" })),
        ("headers", json!({ "Authorization": "secret\r\nX: y" })),
        ("timeout", json!("0s")),
    ] {
        let mut settings = json!({ "url": "http://hook.invalid/" });
        settings[key] = value;
        let error = Plugin::refusal("webhook", settings);
        assert!(error.contains(&format!("at `{key}`")) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_payloads_url_is_signed_for_the_standards_own_verifier() {
    let (listener, url) = listen("http");
    let [old, new, own] = ["b2xk", "bmV3", "b3du"].map(|letters| format!("whsec_{}", letters.repeat(8)));
    let plugin = Plugin::new("webhook", json!({"url_from_payload": true, "allow_private": true, "secret": [old, new]}));
    let verified = |secret: Option<&str>| {
        plugin.begin(Some(1), json!({"url": url, "body": ["zoe", 1.5], "secret": secret}));
        let request = answer(listener.accept().unwrap().0, "200 OK").unwrap();
        result(plugin.end(&Store::default()));
        let (head, body) = request.split_once("\r\n\r\n").unwrap();
        assert_eq!(body, r#"["zoe",1.5]"#);
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        let headers: reqwest::header::HeaderMap =
            headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        [&old, &new, &own]
            .map(|key| standardwebhooks::Webhook::new(key).unwrap().verify(body.as_bytes(), &headers).is_ok())
    };
    assert_eq!([verified(None), verified(Some(&own))], [[true, true, false], [false, false, true]]);
    let refusal = Plugin::refusal("webhook", json!({"url": url, "secret": "hush"}));
    assert!(refusal.contains("whsec_") && !refusal.contains("hush"), "{refusal}");
}

#[test]
fn a_payloads_url_may_not_lead_to_loopback() {
    let ((listener, url), plugin) = (listen("http"), Plugin::new("webhook", json!({"url_from_payload": true})));
    for host in ["127.0.0.1", "localhost", "2130706433"] {
        let end = plugin.job(1, json!({"url": url.replace("127.0.0.1", host), "body": []}));
        failed(end, How::Permanent, "allow_private");
    }
    failed(plugin.job(1, json!({"url": "file:///x", "body": []})), How::Failed, "not an http or https URL");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "a connection was made");
}

#[test]
fn the_operators_credentials_cannot_go_to_a_payloads_url() {
    for (key, name) in [
        ("headers", "Authorization"),
        ("headers", "X-Shop"),
        ("public_headers", "authorization"),
        ("public_headers", "Proxy-Authorization"),
        ("public_headers", "Cookie"),
    ] {
        let refusal = Plugin::refusal("webhook", json!({"url_from_payload": true, key: {name: "hush"}}));
        assert!(refusal.contains("every URL") && !refusal.contains("hush"), "{refusal}");
    }
}

#[test]
fn a_payloads_receiver_decides_only_its_own_job() {
    let ((listener, url), (elsewhere, other_url)) = (listen("http"), listen("http"));
    let settings = json!({"url_from_payload": true, "allow_private": true, "public_headers": {"X-Source": "shop"}});
    let plugin = Plugin::new("webhook", settings);
    for status in ["401 No", "404 No", "407 No", &format!("307 Moved\r\nLocation: {other_url}")] {
        plugin.begin(Some(1), json!({"url": url, "body": []}));
        assert!(answer(listener.accept().unwrap().0, status).unwrap().contains("x-source: shop\r\n"));
        failed(plugin.end(&Store::default()), How::Permanent, &status[..3]);
    }
    elsewhere.set_nonblocking(true).unwrap();
    assert!(elsewhere.accept().is_err(), "the redirect was followed");

    plugin.begin(Some(1), json!({"url": url.replace("http", "https"), "body": []}));
    drop(listener.accept());
    failed(plugin.end(&Store::default()), How::Failed, "cannot reach");
}

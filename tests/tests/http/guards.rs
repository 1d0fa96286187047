//! Who may ask.

use workrole_tests::*;

const JOB: &str = r#"{"queue": "q"}"#;

#[test]
fn an_address_that_is_open_bad_or_taken_is_refused_before_anything_runs() {
    let project = Project::sqlite("");
    project.run(&["run", "--listen", "0.0.0.0:0"]).exits(2).says("WORKROLE_TOKEN");
    let variables = [("WORKROLE_LISTEN", "[::]:0"), ("WORKROLE_TOKEN", "")];
    project.finish(project.command(&["run"]).envs(variables), "").exits(2).says("WORKROLE_TOKEN");
    project.run(&["run", "--listen", "8080"]).exits(2).says("127.0.0.1:8080");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    project.run(&["run", "--listen", &taken.local_addr().unwrap().to_string()]).exits(1).says("in use");
    assert!(!project.path("workrole.db").exists());
}

#[test]
fn a_token_that_could_be_guessed_is_refused() {
    let (project, run) = (Project::sqlite(""), ["run", "--listen", "127.0.0.1:0"]);
    for secret in ["admin", "fifteen-letters", "padded          ", " "] {
        let output = project.finish(project.command(&run).env("WORKROLE_TOKEN", secret), "");
        output.exits(2).says("WORKROLE_TOKEN has under 16 characters").says("openssl rand -hex 32");
    }
    let _site = Site::spawn(&project, &[("WORKROLE_TOKEN", "sixteen-letters!")]).ready();
    project.configure("[token.desk]\nsecret = 'hush'\ncan = ['read']");
    for command in [&run[..], &["check"]] {
        assert!(!project.run(command).exits(2).says("openssl rand -hex 32").stderr.contains("hush"));
    }
    assert!(project.run(&["reload"]).exits(1).stdout.contains("under 16 characters"));
}

#[test]
fn with_a_token_every_route_but_health_needs_it() {
    let project = Project::new("");
    let site = Site::with_token(&project);
    let bearer = format!("Authorization: Bearer {TOKEN}");
    let document = site.send("GET", "/api/v1/openapi.json", &[&bearer], "").json(200);
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let response = site.send(&method.to_uppercase(), &path.replace(['{', '}'], ""), &[], "");
            match path.as_str() {
                "/healthz" | "/readyz" => assert_eq!(response.status, 200),
                _ => response.refused(401, "unauthorized", "Bearer"),
            }
        }
    }
    for path in ["/api/v1/openapi.json", "/assets/app.js", "/healthz/../metrics", "/nothing"] {
        site.send("GET", path, &[], "").refused(401, "unauthorized", "Bearer");
    }
    for wrong in [&format!("{bearer}x"), &bearer[..bearer.len() - 1], "Authorization: Bearer", "Cookie: workrole-="] {
        site.send("POST", "/api/v1/jobs", &[wrong], JOB).refused(401, "unauthorized", "Bearer");
    }
    assert_eq!(project.count("q", "ready"), 0);
    site.send("POST", "/api/v1/jobs", &[&bearer], JOB).json(201);
    assert!(!site.host.log().contains(TOKEN));
}

#[test]
fn signing_in_gives_a_cookie_that_every_host_with_the_token_takes() {
    let project = Project::new("");
    let site = Site::with_token(&project);
    let page = site.send("GET", "/", &[], "");
    assert!(page.status == 401 && page.body.contains(r#"name="token""#), "{page:?}");
    assert_eq!(site.send("GET", "/assets/style.css", &[], "").status, 200);
    let sign_in = |token: &str, more: &[&str]| {
        let headers = [&["Content-Type: application/x-www-form-urlencoded"], more].concat();
        site.send("POST", "/sign-in", &headers, &format!("token={}", token.replace('+', "%2B")))
    };
    let wrong = sign_in("guess", &[]);
    assert_eq!((wrong.status, wrong.header("set-cookie")), (401, ""));

    let right = sign_in(TOKEN, &[]);
    let (cookie, attributes) = right.header("set-cookie").split_once("; ").unwrap();
    assert_eq!((right.status, attributes), (303, "Max-Age=43200; HttpOnly; SameSite=Lax"));
    assert!(!cookie.contains("horse"));
    let cookie = format!("Cookie: other=é; {cookie}");
    assert_eq!(Site::with_token(&project).send("GET", "/", &[&cookie], "").status, 200);
    let stranger = Site::spawn(&project, &[("WORKROLE_TOKEN", "another-long-enough-secret")]);
    assert_eq!(stranger.send("GET", "/", &[&cookie], "").status, 401);

    let proxied = sign_in(TOKEN, &["Host: jobs.example", "Origin: https://jobs.example"]);
    assert!(proxied.header("set-cookie").ends_with("; Secure"), "{proxied:?}");
    let rewritten = [&cookie, "X-Forwarded-Host: jobs.example", "Origin: http://jobs.example"];
    site.send("POST", "/api/v1/jobs", &rewritten, JOB).json(201);
    site.send("POST", "/api/v1/jobs", &[&cookie, "Sec-Fetch-Site: same-site"], JOB).refused(403, "forbidden", "site");
}

#[test]
fn cross_site_posts_and_foreign_hosts_are_refused() {
    let project = Project::new("");
    let site = Site::start(&project);
    let post = |header: &str| site.send("POST", "/api/v1/jobs", &[header], JOB);
    for header in
        ["Sec-Fetch-Site: cross-site", "Origin: null", "Origin: http://other.example", "Origin: http://127.0.0.1:1"]
    {
        post(header).refused(403, "forbidden", "another site");
    }
    for host in ["Host: other.example", "Host: localhost.other.example", "Host: 127.0.0.1.other.example:80", "Host: é"]
    {
        post(host).refused(403, "forbidden", "Host");
        site.send("GET", "/api/v1/status", &[host], "").refused(403, "forbidden", "Host");
    }
    assert!(site.ids("jobs").is_empty());
    let own = format!("Origin: http://{}", site.address);
    for header in [&own, "Sec-Fetch-Site: same-origin", "Host: localhost:9000", "Host: [::1]:9000"] {
        post(header).json(201);
    }
    for path in ["/", "/api/v1/status", "/nothing"] {
        let response = site.send("GET", path, &[], "");
        let policy = response.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{response:?}");
        assert_eq!(response.header("x-content-type-options"), "nosniff");
    }
}

//! Who gets in while there is no token. Acting as another user needs root or `sudo`.

use std::{
    net::{SocketAddr, TcpListener},
    os::unix::process::CommandExt,
    process::Command,
};

use workrole_tests::*;

const STATUS: &str = "/api/v1/status";
const NOBODY: u32 = 65534;
const STRANGER: u32 = 65533;

fn is_root() -> bool {
    // SAFETY: `geteuid` takes nothing, and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

fn as_user(user: u32) -> Command {
    let mut command = command(if is_root() { "env" } else { "sudo" });
    command.args(["setpriv", &format!("--reuid={user}"), &format!("--regid={user}"), "--clear-groups"]);
    command
}

/// The status and the body of the answer.
fn get_as(project: &Project, user: u32, address: SocketAddr, path: &str) -> String {
    let script = "import http.client, sys\nc = http.client.HTTPConnection(sys.argv[1])\nc.request('GET', sys.argv[2])\n\
                  r = c.getresponse()\nprint(r.status, r.read().decode())";
    let mut python = as_user(user);
    python.args(["/usr/bin/python3", "-c", script, &address.to_string(), path]).current_dir("/");
    project.finish(&mut python, "").ok().stdout
}

/// An nginx of the tests' own user, with `more` beside its `proxy_pass`.
fn nginx(project: &Project, upstream: SocketAddr, more: &str) -> Site {
    let folders =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};")).concat();
    _ = std::fs::remove_file(project.path("nginx.pid"));
    // Another process may take the port between its choice and its use.
    eventually_some(|| {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let server = format!("server {{ listen {address}; location / {{ proxy_pass http://{upstream}; {more} }} }}");
        let http = format!("http {{ access_log off; {folders} {server} }}");
        project.write("nginx.conf", format!("daemon off; master_process off; pid nginx.pid; events {{}} {http}"));
        let mut nginx = command("/usr/sbin/nginx");
        let mut nginx = project.spawn(nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(project.folder()));
        eventually(|| project.path("nginx.pid").exists() || !nginx.is_running());
        nginx.is_running().then_some(Site { host: nginx, address })
    })
}

#[track_caller]
fn is_refused(response: Response, why: &str) {
    assert!(response.status == 403 && response.body.contains(why), "{response:?}");
}

#[test]
fn another_user_gets_only_health_and_metrics() {
    let project = Project::new("");
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let site = Site::of(project.start_with(&["--listen", address])).ready();
        let job = format!("/api/v1/jobs/{}", site.enqueue(json!({"queue": "q", "payload": "private"})));
        for path in [&job, STATUS, "/"] {
            let answer = get_as(&project, STRANGER, site.address, path);
            assert!(answer.starts_with("403") && answer.contains("another user's"), "{answer}");
        }
        for path in ["/healthz", "/readyz", "/metrics"] {
            assert!(get_as(&project, STRANGER, site.address, path).starts_with("200"), "{path}");
        }
        assert!(!site.host.log().contains("token="), "no token is made where none is needed");
    }
}

#[test]
fn an_ipv6_socket_that_speaks_to_an_ipv4_address_is_known_too() {
    let project = Project::new("");
    let mut site = Site::start(&project);
    site.address = format!("[::ffff:127.0.0.1]:{}", site.address.port()).parse().unwrap();
    site.get("status").json(200);
}

#[test]
fn a_proxy_of_the_hosts_own_user_lets_nobody_in() {
    let project = Project::new("");
    let site = Site::start(&project);
    for header in ["X-Forwarded-For: 192.0.2.1", "X-Forwarded-Proto: https", "Forwarded: for=x", "Via: 1.1 x"] {
        site.send("GET", STATUS, &[header], "").refused(403, "forbidden", "proxy");
    }
    // The second leaves no trace in the request.
    for more in ["proxy_http_version 1.0;", "proxy_http_version 1.1; proxy_set_header Connection '';"] {
        let front = nginx(&project, site.address, more);
        is_refused(front.get("status"), "proxy");
        is_refused(front.post("jobs", json!({"queue": "q"})), "WORKROLE_TOKEN");
        assert_eq!(["/readyz", "/metrics"].map(|path| front.send("GET", path, &[], "").status), [200, 200]);
        assert!(site.ids("jobs").is_empty());
    }

    let site = Site::with_token(&project);
    let front = nginx(&project, site.address, "");
    assert_eq!(front.send("GET", STATUS, &[&format!("Authorization: Bearer {TOKEN}")], "").status, 200);
}

#[test]
fn root_gets_into_another_users_host_and_roots_proxy_does_not() {
    let project = Project::sqlite("");
    project.finish(command("cp").arg(program("workrole")).arg(project.folder()), "").ok();
    project.finish(command("chmod").args(["-R", "a+rwX"]).arg(project.folder()), "").ok();
    let mut run = command(project.path("workrole"));
    run.args(["run", "--listen", "127.0.0.1:0"]).current_dir(project.folder());
    if is_root() {
        run.uid(NOBODY).gid(NOBODY);
    }
    let site = Site::of(project.spawn(&mut run)).ready();
    // Root is refused while another test's proxy runs as root.
    eventually(|| get_as(&project, 0, site.address, STATUS).starts_with("200"));
    assert!(get_as(&project, STRANGER, site.address, STATUS).starts_with("403"));
    is_refused(nginx(&project, site.address, "proxy_http_version 1.1;").get("status"), "nginx");
}

/// Forbids netlink sockets, as systemd's `RestrictAddressFamilies` does.
fn without_netlink(command: &mut Command) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, skip_unless: u8| libc::sock_filter { code: code as u16, jt: 0, jf: skip_unless, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_socket as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, args) as u32, 0),
        step(BPF_JMP | BPF_JEQ, libc::AF_NETLINK as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EAFNOSUPPORT as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let restrict = move || {
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the filter and its steps outlive the calls.
        let failed = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) != 0
        };
        if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: `restrict` only makes system calls, which may be done after a fork.
    unsafe { command.pre_exec(restrict) };
}

#[test]
fn where_the_system_cannot_tell_a_token_is_made_and_its_link_signs_in() {
    let project = Project::sqlite("");
    let start = || {
        let mut run = project.command(&["run", "--listen", "127.0.0.1:0"]);
        without_netlink(&mut run);
        let site = Site::of(project.spawn(&mut run)).ready();
        let link = format!("sign in at http://{}/sign-in?token=", site.address);
        let secret = eventually_some(|| Some(site.host.log().split_once(&link)?.1.split_once('\n')?.0.to_owned()));
        (site, secret)
    };
    let ((site, secret), (_other, other_secret)) = (start(), start());
    site.get("status").refused(401, "unauthorized", "token");
    assert_eq!(site.send("GET", "/metrics", &[], "").status, 200);
    let follow = |secret: &str| site.send("GET", &format!("/sign-in?token={secret}"), &[], "");
    assert_eq!(follow(&other_secret).status, 401);

    let cookie = format!("Cookie: {}", follow(&secret).header("set-cookie").split(';').next().unwrap());
    let bearer = format!("Authorization: Bearer {secret}");
    let statuses = || [&cookie, &bearer].map(|header| site.send("GET", STATUS, &[header], "").status);
    assert_eq!(statuses(), [200, 200]);
    project.run(&["reload"]).ok();
    assert_eq!(statuses(), [200, 200]);

    project.configure("[token.desk]\nsecret = 'a-long-enough-secret'\ncan = ['read']");
    project.run(&["reload"]).ok();
    assert_eq!(statuses(), [401, 401], "a configured token takes its place");
    assert_eq!(follow("a-long-enough-secret").header("set-cookie"), "");
}

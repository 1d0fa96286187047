//! Knows a proxy by its program, since one that only copies bytes leaves no trace in a request.

use std::{fs, io, path::PathBuf};

use super::owner::Socket;

/// Programs that connect for others, by the first 15 bytes of their names, which is what Linux keeps. `ssh` does so
/// for `-R`; the tunnel of `-L` ends in `sshd`, and is its user's own.
const PROXIES: [&str; 17] = [
    "caddy",
    "cloudflared",
    "envoy",
    "frpc",
    "haproxy",
    "hitch",
    "nginx",
    "ngrok",
    "openresty",
    "redir",
    "rinetd",
    "socat",
    "ssh",
    "stunnel",
    "stunnel4",
    "systemd-socket-",
    "traefik",
];

struct Proxy {
    name: &'static str,
    pid: u32,
    parent: u32,
    user: u32,
}

/// The name of the proxy that holds this socket, or that may.
pub(super) fn holding(socket: &Socket) -> io::Result<Option<&'static str>> {
    let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let proxies: Vec<_> = pids.filter_map(Proxy::with_pid).collect();
    for proxy in &proxies {
        let may_hold = match proxy.holds(socket) {
            // Root's open files are hidden from other users. A master leaves the connections to its workers.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let is_master = proxies.iter().any(|worker| worker.parent == proxy.pid && worker.user != proxy.user);
                proxy.user == socket.user && !is_master
            }
            // It has ended meanwhile.
            Err(_) if !PathBuf::from(format!("/proc/{}", proxy.pid)).exists() => false,
            holds => holds?,
        };
        if may_hold {
            return Ok(Some(proxy.name));
        }
    }
    Ok(None)
}

impl Proxy {
    fn with_pid(pid: u32) -> Option<Self> {
        let program = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
        let name = PROXIES.into_iter().find(|name| *name == program.trim_end())?;
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let field = |title: &str| status.lines().find_map(|line| line.strip_prefix(title));
        if field("State:")?.trim_start().starts_with('Z') {
            return None;
        }
        // The last of a process's users is the one that its sockets belong to.
        let number = |title: &str| field(title)?.split_whitespace().last()?.parse().ok();
        Some(Self { name, pid, parent: number("PPid:")?, user: number("Uid:")? })
    }

    fn holds(&self, socket: &Socket) -> io::Result<bool> {
        let wanted = PathBuf::from(format!("socket:[{}]", socket.inode));
        for entry in fs::read_dir(format!("/proc/{}/fd", self.pid))? {
            match fs::read_link(entry?.path()) {
                Ok(target) if target == wanted => return Ok(true),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(false)
    }
}

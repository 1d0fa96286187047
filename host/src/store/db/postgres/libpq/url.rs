//! Connection URLs as libpq reads them and providers hand them out. No message here quotes more than a parameter's
//! name, since a password that was not escaped can end up in any part.

use std::{collections::BTreeMap, fmt, net::IpAddr, path::Path, sync::Once};

use percent_encoding::percent_decode_str;

use super::{files, parameters};
use crate::{Error, Result};

const SOCKETS: &str = "/var/run/postgresql";

pub(super) type Pairs = BTreeMap<String, String>;

pub(crate) struct Url(Pairs);

/// One entry in the list of hosts.
pub(super) struct Server {
    /// A name, an address, or the folder of a Unix socket.
    pub host: String,
    /// Where to connect without looking the name up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Server {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}

fn default_host() -> &'static str {
    if cfg!(unix) && Path::new(SOCKETS).is_dir() { SOCKETS } else { "localhost" }
}

fn malformed(rule: impl fmt::Display) -> Error {
    Error::config(format!(
        "the store's URL {rule}; write postgres://user:password@host:5432/database?name=value, \
         with special characters percent-encoded"
    ))
}

impl Url {
    /// The URL beats its service, which beats the environment.
    pub fn parse(url: &str) -> Result<Self> {
        let given = Self::split(url)?.0;
        let variables = parameters::variables().collect::<Result<Pairs>>()?;
        let find = |key| given.get(key).or(variables.get(key)).map(String::as_str);
        let service = find("service").map(|name| files::service(name, find("servicefile"))).transpose()?;
        let mut url = Self(Pairs::new());
        for pairs in [given, service.unwrap_or_default(), variables] {
            url.fill(pairs);
        }
        let host = url.get("hostaddr").unwrap_or(default_host());
        let name = url.get("fallback_application_name").unwrap_or("workrole");
        url.fill([("host".into(), host.into()), ("application_name".into(), name.into())].into());
        Ok(url)
    }

    /// Takes what is not set yet.
    fn fill(&mut self, mut pairs: Pairs) {
        let is_on = |key: &str| pairs.get(key).is_some_and(|value| !["false", "0"].contains(&value.as_str()));
        if is_on("ssl") || is_on("requiressl") {
            pairs.entry("sslmode".into()).or_insert("require".into());
        }
        pairs.append(&mut self.0);
        self.0 = pairs;
    }

    fn split(url: &str) -> Result<Self> {
        let cut = |text, at| str::split_once(text, at).unwrap_or((text, ""));
        let (address, query) = cut(url.split_once("://").map_or(url, |(_, rest)| rest), '?');
        let (login, address) = address.rsplit_once('@').unwrap_or(("", address));
        let (user, password) = cut(login, ':');
        let (servers, database) = cut(address, '/');
        let server = |server| match str::strip_prefix(server, '[') {
            Some(server) => (cut(server, ']').0, cut(server, ']').1.trim_start_matches(':')),
            None => cut(server, ':'),
        };
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(server).unzip();
        if ports.iter().any(|port| !port.is_empty() && port.parse::<u16>().is_err()) {
            return Err(malformed("has a port that is not a number up to 65535"));
        }
        let hosts = hosts.join(",");
        let ports = ports.join(",");
        let mut pairs =
            vec![("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let pair = pair.split_once('=').filter(|(key, _)| !key.contains('@'));
            pairs.push(pair.ok_or_else(|| malformed("has a parameter that is not name=value"))?);
        }
        let decode = |(key, value): (&str, &str)| match percent_decode_str(value).decode_utf8() {
            Ok(value) => Ok((key.into(), value.into())),
            Err(_) => Err(malformed("has an escape that is not UTF-8")),
        };
        pairs.into_iter().filter(|(_, value)| !value.is_empty()).map(decode).collect::<Result<_>>().map(Self)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn ssl_mode(&self) -> &str {
        self.get("sslmode").unwrap_or(if self.get("sslrootcert").is_some() { "require" } else { "prefer" })
    }

    /// What holds for every server. A parameter that would not work as it does in libpq is refused here.
    pub(super) fn config(&self) -> Result<tokio_postgres::Config> {
        static WARNING: Once = Once::new();
        let mut passed = String::new();
        let mut unknown = Vec::new();
        for (key, value) in &self.0 {
            if !parameters::check(key, value)? {
                // Its name would be the start of a password with a `?` in it.
                if value.contains('@') {
                    return Err(malformed("has an `@` in a parameter that is not known"));
                }
                unknown.push(key);
            } else if let Some(key) = parameters::passed_as(key) {
                passed += &format!("{key}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"));
            }
        }
        if !unknown.is_empty() {
            WARNING.call_once(|| tracing::warn!("the store's parameters {unknown:?} are not libpq's, and do nothing"));
        }
        passed.parse().map_err(|error| {
            Error::config(format!("the store's URL or a PG variable gives an {}", super::describe(&error)))
        })
    }

    pub(super) fn servers(&self) -> Result<Vec<Server>> {
        let list = |key| self.get(key).map_or(Vec::new(), |list| list.split(',').map(str::trim).collect());
        let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(list);
        let refuse = |rule: &str| Error::config(format!("in the store's URL or PG variables, {rule}"));
        if ![0, hosts.len()].contains(&addresses.len()) || ![0, 1, hosts.len()].contains(&ports.len()) {
            return Err(refuse("the lists host, hostaddr and port differ in length; give each host its entry"));
        }
        let server = |(at, host): (usize, &&str)| {
            let address = addresses.get(at).copied().filter(|text| !text.is_empty());
            let port = ports.get(at).or(ports.first()).filter(|text| !text.is_empty()).unwrap_or(&"5432");
            if host.starts_with('@') {
                return Err(refuse("a host is an abstract socket, which is not supported; give a socket's folder"));
            }
            Ok(Server {
                host: if host.is_empty() { address.unwrap_or(default_host()) } else { host }.into(),
                address: address.map(str::parse).transpose().map_err(|_| refuse("hostaddr must be an IP address"))?,
                port: port.parse().map_err(|_| refuse("a port must be a number up to 65535"))?,
            })
        };
        hosts.iter().enumerate().map(server).collect()
    }

    /// Read for each connection, so that a password can change while a host runs.
    pub(super) fn password_from_file(&self, server: &Server) -> Option<String> {
        if self.get("password").is_some() {
            return None;
        }
        let user = self.get("user").map(String::from).or_else(|| whoami::username().ok())?;
        let host = if server.host == SOCKETS { "localhost" } else { &server.host };
        let wanted = [host, &server.port.to_string(), self.get("dbname").unwrap_or(&user), &user];
        files::password(self.get("passfile"), wanted)
    }
}

/// The host and the database.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [host, port, database] = ["host", "port", "dbname"].map(|key| self.get(key).unwrap_or_default());
        let host = if host.contains(':') { format!("[{host}]") } else { host.replace('/', "%2F") };
        let colon = if port.is_empty() { "" } else { ":" };
        f.write_str(&crate::text::one_line(&format!("postgres://{host}{colon}{port}/{database}")))
    }
}

/// For `crate::fuzz`: any text is read or refused, and whatever stands beside a password, that is never shown.
#[cfg(any(test, fuzzing))]
pub(crate) fn check_url(text: &str) {
    const SECRET: &str = "\u{1F511}";
    let shown = |text: &str| {
        let read = |url: Url| Ok(format!("{url} {:?} {}", url.config()?, url.servers()?.len()));
        Url::split(text).and_then(read).unwrap_or_else(|error: Error| error.to_string())
    };
    shown(text);
    let rest = text.split_once('@').map_or(text, |(_, rest)| rest);
    let shown = shown(&format!("postgres://user:{SECRET}@{rest}"));
    assert!(text.contains(SECRET) || text.contains('%') || !shown.contains(SECRET), "{shown}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_providers_hand_out() {
        let url = "postgresql://u%40x:p@ss'\\%2F@db.example:6543/app?sslmode=verify-full&pgbouncer=true&supa=x";
        let url = Url::split(url).unwrap();
        let config = url.config().unwrap();
        assert_eq!((config.get_user(), config.get_password()), (Some("u@x"), Some(&b"p@ss'\\/"[..])));
        assert_eq!(url.ssl_mode(), "verify-full");
        assert_eq!(url.to_string(), "postgres://db.example:6543/app");
        for (url, shown) in [
            ("postgres://[::1]:5/a?password=secret", "postgres://[::1]:5/a"),
            ("postgres:///a?host=/run/pg&user=me@work", "postgres://%2Frun%2Fpg/a"),
            ("postgres://u:se/cr#et@h/a", "postgres://h/a"),
        ] {
            assert_eq!(Url::split(url).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn refuses_mistakes_without_quoting_them() {
        for url in [
            "postgres://u:secret/a",
            "postgres://u:secret?secret@h/a",
            "postgres://u:1?secret@h/a?x=y",
            "postgres://u:secret%ff@h/a",
            "postgres://u:1?secret=x@h/a",
            "postgres://h/a?sslmode=secret",
            "postgres://h/a?sslpassword=secret",
            "postgres://h/a?pasword=secret",
            "postgres://h/a?sslmod=secret",
            "postgres://h/a?connect_timeout=secret",
        ] {
            let error = Url::split(url).and_then(|url| url.config()).expect_err(url);
            assert!(!error.to_string().contains("secret"), "{error}");
        }
    }
}

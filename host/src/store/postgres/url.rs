//! Connection URLs as libpq reads them and providers hand them out. No message here quotes more than a parameter's
//! name, since a password that was not escaped can end up in any part.

use std::{collections::BTreeMap, fmt};

use percent_encoding::percent_decode_str;
use tokio_postgres::config::SslMode;

use crate::{Error, Result};

/// The parameters that tokio-postgres reads itself.
const PASSED: [&str; 17] = [
    "host",
    "hostaddr",
    "port",
    "user",
    "password",
    "dbname",
    "options",
    "application_name",
    "connect_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "target_session_attrs",
    "load_balance_hosts",
    "channel_binding",
    "sslnegotiation",
];
const TLS: [&str; 8] = ["ssl", "sslmode", "sslrootcert", "sslcert", "sslkey", "sslsni", "sslcompression", "sslaccept"];
const ENVIRONMENT: [(&str, &str); 9] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

pub(in crate::store) struct Url(BTreeMap<String, String>);

fn malformed(rule: impl fmt::Display) -> Error {
    Error::config(format!(
        "the store's URL {rule}; write postgres://user:password@host:5432/database?name=value, \
         with special characters percent-encoded"
    ))
}

impl Url {
    pub fn parse(url: &str) -> Result<Self> {
        let mut parts = Self::split(url)?;
        for (key, variable) in ENVIRONMENT {
            if let Some(value) = std::env::var(variable).ok().filter(|value| !value.is_empty()) {
                parts.0.entry(key.into()).or_insert(value);
            }
        }
        let socket = Some("/var/run/postgresql").filter(|folder| cfg!(unix) && std::path::Path::new(folder).is_dir());
        let host = parts.get("hostaddr").or(socket).unwrap_or("localhost").to_owned();
        parts.0.entry("host".into()).or_insert(host);
        parts.0.entry("application_name".into()).or_insert("workrole".into());
        Ok(parts)
    }

    fn split(url: &str) -> Result<Self> {
        let cut = |text, at| str::split_once(text, at).unwrap_or((text, ""));
        let (address, query) = cut(url.split_once("://").map_or(url, |(_, rest)| rest), '?');
        let (login, address) = address.rsplit_once('@').unwrap_or(("", address));
        let ((user, password), (servers, database)) = (cut(login, ':'), cut(address, '/'));
        let server = |server| match str::strip_prefix(server, '[') {
            Some(server) => (cut(server, ']').0, cut(server, ']').1.trim_start_matches(':')),
            None => cut(server, ':'),
        };
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(server).unzip();
        if ports.iter().any(|port| !port.is_empty() && port.parse::<u16>().is_err()) {
            return Err(malformed("has a port that is not a number up to 65535"));
        }
        let (hosts, ports) = (hosts.join(","), ports.join(","));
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

    /// Parameters meant for other clients are passed over, unless they ask for a protection that would be missing.
    pub(super) fn config(&self) -> Result<(tokio_postgres::Config, Verify)> {
        let guards = |key: &str, value: &str| {
            (key.to_lowercase().starts_with("ssl") && !TLS.contains(&key) && !PASSED.contains(&key))
                || ["require_auth", "requirepeer", "requiressl"].contains(&key)
                || [("gssencmode", "require"), ("sslaccept", "strict")].contains(&(key, value))
        };
        if let Some((key, _)) = self.0.iter().find(|(key, value)| guards(key, value)) {
            return Err(Error::config(format!(
                "the store's URL has {key:?}, which is not supported; use sslmode, sslrootcert, sslcert and sslkey"
            )));
        }
        let passed = self.0.iter().filter(|(key, _)| PASSED.contains(&key.as_str()));
        let quote =
            |(key, value): (_, &String)| format!("{key}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"));
        let config = passed.map(quote).collect::<String>().parse::<tokio_postgres::Config>();
        let mut config = config.map_err(|error| malformed(format!("is an {}", super::link::explain(&error))))?;

        let roots = self.get("sslrootcert");
        // Anyone can get a certificate from the system's authorities, so with those only the name proves anything.
        let issuer = if roots.is_some_and(|roots| roots != "system") { Verify::Issuer } else { Verify::IssuerAndName };
        let asked = roots.is_some() || self.get("ssl").is_some_and(|ssl| !["false", "0"].contains(&ssl));
        let (mode, verify) = match self.get("sslmode").unwrap_or(if asked { "require" } else { "prefer" }) {
            "disable" => (SslMode::Disable, Verify::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Verify::Nothing),
            "require" if roots.is_none() => (SslMode::Require, Verify::Nothing),
            "require" | "verify-ca" => (SslMode::Require, issuer),
            "verify-full" => (SslMode::Require, Verify::IssuerAndName),
            _ => return Err(Error::config("sslmode must be disable, prefer, require, verify-ca or verify-full")),
        };
        let is_socket = self.get("host").is_some_and(|hosts| hosts.split(',').all(|host| host.starts_with('/')));
        config.ssl_mode(if is_socket { SslMode::Disable } else { mode });
        Ok((config, verify))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_providers_hand_out() {
        let url = "postgresql://u%40x:p@ss'\\%2F@db.example:6543/app?sslmode=verify-full&pgbouncer=true&supa=x";
        let url = Url::split(url).unwrap();
        let (config, verify) = url.config().unwrap();
        assert_eq!((config.get_user(), config.get_password()), (Some("u@x"), Some(&b"p@ss'\\/"[..])));
        assert_eq!((config.get_ssl_mode(), verify), (SslMode::Require, Verify::IssuerAndName));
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
            "postgres://h/a?sslmode=secret",
            "postgres://h/a?sslmod=secret",
            "postgres://h/a?connect_timeout=secret",
        ] {
            let error = Url::split(url).and_then(|url| url.config()).expect_err(url);
            assert!(!error.to_string().contains("secret"), "{error}");
        }
    }
}

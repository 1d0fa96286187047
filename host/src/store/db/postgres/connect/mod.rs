//! Finds a server that suits the URL. As in libpq, each address of each host gets its own time.

mod announced;

use std::{error::Error as _, io, net::IpAddr, sync::Once, time::Duration};

use tokio::time::timeout;
use tokio_postgres::{
    Client, Config, SimpleQueryMessage, Socket, config::SslMode, error::SqlState, tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use workrole_tls::rustls;

use super::{
    link::{PROMPT, explain},
    tls,
    url::{Server, Url},
};
use crate::{Error, ErrorKind, Result};

type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// Most poolers pass a client's name on with SET, where a server has it from the start of the connection.
const FACTS: &str = "
    SELECT pg_backend_pid(), (SELECT source = 'client' FROM pg_settings WHERE name = 'application_name'),
        pg_is_in_recovery(), current_setting('transaction_read_only') = 'on',
        current_setting('server_encoding') = 'SQL_ASCII',
        EXISTS (SELECT FROM pg_class WHERE relname = 'job_ids')";

pub(super) struct Session {
    pub client: Client,
    pub connection: Connection,
    /// The server's process, if it serves this connection alone.
    pub backend: Option<String>,
}

pub(super) async fn connect(url: &Url) -> Result<Session> {
    let (mut servers, base) = (url.servers()?, url.config()?);
    let limit = base.get_connect_timeout().copied().unwrap_or(PROMPT).min(PROMPT * 60);
    let shuffles = url.get("load_balance_hosts") == Some("random");
    if shuffles {
        fastrand::shuffle(&mut servers);
    }
    let (modes, tls) = tls::plan(url, servers.iter().all(Server::is_socket))?;
    let rounds = match url.get("target_session_attrs").unwrap_or("any") {
        "prefer-standby" => vec!["standby", "any"],
        wanted => vec![wanted],
    };
    let mut failures = Vec::new();
    for wanted in rounds {
        failures.clear();
        for server in &servers {
            let mut addresses = addresses(server, limit).await.unwrap_or_else(|error| {
                failures.push((server, error));
                Vec::new()
            });
            if shuffles {
                fastrand::shuffle(&mut addresses);
            }
            for address in addresses {
                let mut config = base.clone();
                config.host(&server.host).port(server.port);
                address.map(|address| config.hostaddr(address));
                url.password_from_file(server).map(|password| config.password(password));
                let modes = if server.is_socket() { &[SslMode::Disable] } else { modes };
                let silent = |_| Err(Error::store(format!("PostgreSQL gave no answer in {limit:?}")));
                match timeout(limit, open(config, modes, &tls, wanted)).await.unwrap_or_else(silent) {
                    Ok(session) => return Ok(session),
                    Err(error) => failures.push((server, error)),
                }
            }
        }
    }
    // A server that answered says more than another of its addresses, at which nothing listens.
    let is_lasting = |server: &Server| {
        failures.iter().any(|(failed, error)| std::ptr::eq(*failed, server) && error.kind() == ErrorKind::Config)
    };
    let kind = if servers.iter().all(is_lasting) { ErrorKind::Config } else { ErrorKind::Store };
    let describe = |(server, error): &(&Server, Error)| match servers.len() {
        1 => error.to_string(),
        _ => format!("at {} port {}, {error}", crate::text::one_line(&server.host), server.port),
    };
    let mut reasons: Vec<_> = failures.iter().map(describe).collect();
    reasons.dedup();
    Err(Error::new(kind, reasons.join("; ")))
}

/// A Unix socket has `None` for its address.
async fn addresses(server: &Server, limit: Duration) -> Result<Vec<Option<IpAddr>>> {
    if server.address.is_some() || server.is_socket() {
        return Ok(vec![server.address]);
    }
    let found = timeout(limit, tokio::net::lookup_host((server.host.as_str(), server.port))).await;
    let found = found.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let found = found.map_err(|error| Error::store(format!("the host's name cannot be resolved: {error}")))?;
    Ok(found.map(|address| Some(address.ip())).collect())
}

/// The second of `modes` is for a server whose `pg_hba.conf` refuses the first. TLS that fails is never given up.
async fn open(mut config: Config, modes: &[SslMode], tls: &MakeRustlsConnect, wanted: &str) -> Result<Session> {
    static WARNING: Once = Once::new();
    let mut connected = config.ssl_mode(modes[0]).connect(tls.clone()).await;
    if let (Err(error), [_, other]) = (&connected, modes)
        && error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        && error.as_db_error().is_some_and(|error| error.routine() == Some("ClientAuthentication"))
    {
        let second = config.ssl_mode(*other).connect(tls.clone()).await;
        if second.is_ok() && *other == SslMode::Disable {
            WARNING.call_once(|| {
                tracing::warn!("PostgreSQL admits this login only without TLS; set sslmode=disable if that is meant");
            });
        }
        // The second's error tells more only if it got past those rules.
        let is_past = |error: &tokio_postgres::Error| match error.code() {
            Some(code) => *code != SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
            None => lacks_password(error),
        };
        if second.as_ref().err().is_none_or(is_past) {
            connected = second;
        }
    }
    let (client, mut connection) = connected.map_err(|error| refusal(&error))?;
    let facts = tokio::select! {
        facts = client.simple_query(FACTS) => facts,
        ended = &mut connection => ended.map(|()| Vec::new()),
    };
    let row = facts.map_err(|error| refusal(&error))?.into_iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    let row = row.ok_or_else(|| Error::store("PostgreSQL closed the connection"))?;
    let [named_directly, is_standby, is_read_only, is_ascii, has_store] =
        [1, 2, 3, 4, 5].map(|at| row.get(at) == Some("t"));
    let suits = match wanted {
        "primary" | "standby" => is_standby == (wanted == "standby"),
        "read-write" | "read-only" => is_read_only == (wanted == "read-only"),
        _ => true,
    };
    if !suits {
        return Err(Error::store(format!("the server is not {wanted}, as target_session_attrs asks")));
    }
    if is_ascii {
        refuse_sql_ascii(has_store)?;
    }
    let announced = announced::process(&client).await.map(|number| number.to_string());
    let backend = announced.filter(|number| named_directly && row.get(0) == Some(number));
    Ok(Session { client, connection, backend })
}

/// Such a database takes any bytes from an application, and then cannot give them out. A store that is there still opens.
fn refuse_sql_ascii(has_store: bool) -> Result<()> {
    static WARNING: Once = Once::new();
    const WHY: &str = "the database's encoding is SQL_ASCII, in which one byte that is not UTF-8 blocks a queue; \
                       create one with ENCODING 'UTF8'";
    if !has_store {
        return Err(Error::config(WHY));
    }
    WARNING.call_once(|| tracing::warn!("{WHY}, and move there with `workrole store copy`"));
    Ok(())
}

/// Why a connection could not be made, and what to do about it.
fn refusal(error: &tokio_postgres::Error) -> Error {
    let message = match error.as_db_error() {
        Some(refused) if *refused.code() == SqlState::INSUFFICIENT_PRIVILEGE => {
            format!("{}; have the database's owner GRANT CONNECT on it to this role", refused.message())
        }
        _ if lacks_password(error) => {
            "the server asks for a password; give it in PGPASSWORD, ~/.pgpass or the URL".into()
        }
        _ => explain(error),
    };
    // tokio-postgres has no other way to tell these.
    let fix = [
        ("server does not support TLS", "turn on its `ssl`, or set sslmode=disable"),
        ("unsupported authentication method", "have pg_hba.conf ask for a password or a client certificate"),
        ("server did not use channel binding", "channel_binding=require needs TLS and a SCRAM password"),
    ];
    let fix = fix.iter().find(|(end, _)| message.ends_with(end)).map(|(_, fix)| *fix).or(match tls_cause(error) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            Some("sslrootcert must hold the certificate's authority, and for verify-full it must name the host")
        }
        Some(rustls::Error::PeerIncompatible(_) | rustls::Error::AlertReceived(_)) => {
            Some("the server's log says what it wants of TLS, and only sslmode=disable goes without")
        }
        _ => None,
    });
    match fix {
        Some(fix) => Error::config(format!("PostgreSQL: {message}; {fix}")),
        None => Error::new(kind(error), format!("PostgreSQL: {message}")),
    }
}

fn lacks_password(error: &tokio_postgres::Error) -> bool {
    error.source().is_some_and(|cause| cause.to_string() == "password missing")
}

fn tls_cause(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
}

/// What only the operator can mend is a fault of the configuration. The rest may pass.
pub(super) fn kind(error: &tokio_postgres::Error) -> ErrorKind {
    let codes = [
        SqlState::INVALID_PASSWORD,
        SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
        SqlState::INVALID_CATALOG_NAME,
        SqlState::INSUFFICIENT_PRIVILEGE,
    ];
    let lasting =
        error.code().is_some_and(|code| codes.contains(code)) || error.to_string().starts_with("invalid configuration");
    if lasting { ErrorKind::Config } else { ErrorKind::Store }
}

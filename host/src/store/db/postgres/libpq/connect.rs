//! Finds a server that suits the URL. As in libpq, each address of each host gets its own time.

use std::{net::IpAddr, sync::Once, time::Duration};

use tokio::time::timeout;
use tokio_postgres::{Client, Config, Socket, config::SslMode, error::SqlState, tls::MakeTlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    TextRow,
    errors::{connection_failed, is_mismatch},
    process_id, tls,
    url::{Server, Url},
};
use crate::{Error, ErrorKind, Result};

type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(600);

/// Most poolers pass a client's name on with SET, where a server has it from the start of the connection.
const ABOUT_SERVER: &str = "
    SELECT pg_backend_pid() AS process,
        (SELECT source = 'client' FROM pg_settings WHERE name = 'application_name') AS is_named_directly,
        pg_is_in_recovery() AS is_standby,
        current_setting('transaction_read_only') = 'on' AS is_read_only";

pub(crate) struct Session {
    pub client: Client,
    pub connection: Connection,
    /// The server's process, if it serves this connection alone.
    pub backend: Option<String>,
}

struct FailedAttempt<'a> {
    server: &'a Server,
    error: Error,
}

pub(crate) async fn connect(url: &Url) -> Result<Session> {
    let mut servers = url.servers()?;
    let base = url.config()?;
    let limit = base.get_connect_timeout().copied().unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT);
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
            let mut addresses = match addresses(server, limit).await {
                Ok(addresses) => addresses,
                Err(error) => {
                    failures.push(FailedAttempt { server, error });
                    continue;
                }
            };
            if shuffles {
                fastrand::shuffle(&mut addresses);
            }
            for address in addresses {
                let mut config = base.clone();
                config.host(&server.host).port(server.port);
                if let Some(address) = address {
                    config.hostaddr(address);
                }
                if let Some(password) = url.password_from_file(server) {
                    config.password(password);
                }
                let modes = if server.is_socket() { &[SslMode::Disable] } else { modes };
                let error = match timeout(limit, open(config, modes, &tls, wanted)).await {
                    Ok(Ok(session)) => return Ok(session),
                    Ok(Err(error)) => error,
                    Err(_) => Error::store(format!("PostgreSQL gave no answer in {limit:?}")),
                };
                failures.push(FailedAttempt { server, error });
            }
        }
    }
    Err(all_failed(&servers, &failures))
}

fn all_failed(servers: &[Server], failures: &[FailedAttempt]) -> Error {
    // A server that answered says more than another of its addresses, at which nothing listens.
    let is_lasting = |server: &Server| {
        failures.iter().any(|failure| std::ptr::eq(failure.server, server) && failure.error.kind() == ErrorKind::Config)
    };
    let kind = if servers.iter().all(is_lasting) { ErrorKind::Config } else { ErrorKind::Store };
    let describe = |FailedAttempt { server, error }: &FailedAttempt| match servers.len() {
        1 => error.to_string(),
        _ => format!("at {} port {}, {error}", crate::text::one_line(&server.host), server.port),
    };
    let mut reasons: Vec<_> = failures.iter().map(describe).collect();
    reasons.dedup();
    Error::new(kind, reasons.join("; "))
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

/// `wanted` is a value of `target_session_attrs`.
async fn open(mut config: Config, modes: &[SslMode], tls: &MakeRustlsConnect, wanted: &str) -> Result<Session> {
    let (client, mut connection) = log_in(&mut config, modes, tls).await?;
    let answer = tokio::select! {
        answer = client.simple_query(ABOUT_SERVER) => answer,
        ended = &mut connection => ended.map(|()| Vec::new()),
    };
    let messages = answer.map_err(|error| connection_failed(&error, &config))?;
    let about = TextRow::last_of(messages).ok_or_else(|| Error::store("PostgreSQL closed the connection"))?;
    let suits = match wanted {
        "primary" => !about.flag("is_standby")?,
        "standby" => about.flag("is_standby")?,
        "read-write" => !about.flag("is_read_only")?,
        "read-only" => about.flag("is_read_only")?,
        _ => true,
    };
    if !suits {
        return Err(Error::store(format!("the server is not {wanted}, as target_session_attrs asks")));
    }
    let announced = process_id::announced(&client).await.map(|number| number.to_string());
    let is_direct = about.flag("is_named_directly")? && about.text("process")? == announced.as_deref();
    Ok(Session { client, connection, backend: if is_direct { announced } else { None } })
}

/// The second of `modes` is for a server whose `pg_hba.conf` refuses the first. TLS that fails is never given up.
async fn log_in(config: &mut Config, modes: &[SslMode], tls: &MakeRustlsConnect) -> Result<(Client, Connection)> {
    static WARNING: Once = Once::new();
    let first = match config.ssl_mode(modes[0]).connect(tls.clone()).await {
        Ok(connected) => return Ok(connected),
        Err(error) => error,
    };
    let first_failure = connection_failed(&first, config);
    let Some(&other_mode) = modes.get(1).filter(|_| is_refused_by_hba(&first)) else { return Err(first_failure) };
    let second = match config.ssl_mode(other_mode).connect(tls.clone()).await {
        Ok(connected) => {
            if other_mode == SslMode::Disable {
                WARNING.call_once(|| {
                    tracing::warn!(
                        "PostgreSQL admits this login only without TLS; set sslmode=disable if that is meant"
                    );
                });
            }
            return Ok(connected);
        }
        Err(error) => error,
    };
    // The second error tells more only if that attempt got past pg_hba.conf.
    let got_further = match second.code() {
        Some(code) => *code != SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
        None => is_mismatch(&second) && config.get_password().is_none(),
    };
    Err(if got_further { connection_failed(&second, config) } else { first_failure })
}

/// An unknown role has the same code, and comes from another routine.
fn is_refused_by_hba(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|refusal| {
        *refusal.code() == SqlState::INVALID_AUTHORIZATION_SPECIFICATION
            && refusal.routine() == Some("ClientAuthentication")
    })
}

//! What tokio-postgres's errors mean. They are told apart by their SQLSTATE and by the type of their source.

use std::{error::Error as _, io};

use tokio_postgres::{
    Config,
    config::{ChannelBinding, SslMode},
    error::{DbError, SqlState},
};
use workrole_tls::rustls;

use crate::{Error, ErrorKind};

/// Leaves out the server's detail, which may quote a row.
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// What only the operator can mend is a fault of the configuration. The rest may pass.
pub(crate) fn kind(error: &tokio_postgres::Error) -> ErrorKind {
    let lasting = [
        SqlState::INVALID_PASSWORD,
        SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
        SqlState::INVALID_CATALOG_NAME,
        SqlState::INSUFFICIENT_PRIVILEGE,
    ];
    if error.code().is_some_and(|code| lasting.contains(code)) { ErrorKind::Config } else { ErrorKind::Store }
}

/// Why a connection could not be made with this configuration, and what to do about it.
pub(super) fn connection_failed(error: &tokio_postgres::Error, config: &Config) -> Error {
    let message = describe(error);
    match fix(error, config) {
        Some(fix) => Error::config(format!("PostgreSQL: {message}; {fix}")),
        None => Error::new(kind(error), format!("PostgreSQL: {message}")),
    }
}

/// Whether the client itself gave up, because the server wants what it lacks, or lacks what it wants. Any other failure
/// to connect comes from the server or from the network.
pub(super) fn is_mismatch(error: &tokio_postgres::Error) -> bool {
    error.source().is_some_and(|cause| !cause.is::<DbError>() && !cause.is::<io::Error>())
}

fn fix(error: &tokio_postgres::Error, config: &Config) -> Option<String> {
    if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) {
        return Some("have the database's owner GRANT CONNECT on it to this role".into());
    }
    if is_mismatch(error) {
        return Some(mismatch_fixes(config));
    }
    match tls_cause(error)? {
        rustls::Error::InvalidCertificate(_) => {
            Some("sslrootcert must hold the certificate's authority, and for verify-full it must name the host".into())
        }
        rustls::Error::PeerIncompatible(_) | rustls::Error::AlertReceived(_) => {
            Some("the server's log says what it wants of TLS, and only sslmode=disable goes without".into())
        }
        _ => None,
    }
}

/// Only the error's text says which mismatch it was, so this names each that the configuration allows.
fn mismatch_fixes(config: &Config) -> String {
    let mut fixes = Vec::new();
    if config.get_ssl_mode() == SslMode::Require {
        fixes.push("if the server has no TLS, turn on its `ssl`, or set sslmode=disable");
    }
    if config.get_channel_binding() == ChannelBinding::Require {
        fixes.push("channel_binding=require needs TLS and a SCRAM password");
    }
    if config.get_password().is_none() {
        fixes.push("if the server asks for a password, give it in PGPASSWORD, ~/.pgpass or the URL");
    }
    if fixes.is_empty() {
        fixes.push("have pg_hba.conf ask for a password or a client certificate");
    }
    fixes.join("; ")
}

fn tls_cause(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
}

//! Each of libpq's parameters, with its variable and the values that work here.

use crate::{Error, Result};

enum Values {
    Any,
    /// Read by tokio-postgres, under this name.
    Passed(&'static str),
    /// Any other is refused.
    Only(&'static [&'static str]),
    /// With what to do in its place.
    Refused(&'static str),
}
use Values::*;

const FLAG: Values = Only(&["0", "1"]);
const TLS_VERSION: &[&str] = &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
const SESSIONS: &[&str] = &["any", "read-write", "read-only", "primary", "standby", "prefer-standby"];
const LOG_IN: Values = Refused("log in with a password or a client certificate");
const REVOKED: Values = Refused("revocation lists are not read, so leave it out");

const PARAMETERS: &[(&str, &str, Values)] = &[
    ("host", "PGHOST", Any),
    ("hostaddr", "PGHOSTADDR", Any),
    ("port", "PGPORT", Any),
    ("dbname", "PGDATABASE", Passed("dbname")),
    ("user", "PGUSER", Passed("user")),
    ("password", "PGPASSWORD", Passed("password")),
    ("passfile", "PGPASSFILE", Any),
    ("service", "PGSERVICE", Any),
    ("servicefile", "PGSERVICEFILE", Any),
    ("options", "PGOPTIONS", Passed("options")),
    ("application_name", "PGAPPNAME", Passed("application_name")),
    ("fallback_application_name", "", Any),
    ("connect_timeout", "PGCONNECT_TIMEOUT", Passed("connect_timeout")),
    ("keepalives", "", Passed("keepalives")),
    ("keepalives_idle", "", Passed("keepalives_idle")),
    ("keepalives_interval", "", Passed("keepalives_interval")),
    ("keepalives_count", "", Passed("keepalives_retries")),
    ("tcp_user_timeout", "", Passed("tcp_user_timeout")),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", Only(SESSIONS)),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", Only(&["disable", "random"])),
    ("channel_binding", "PGCHANNELBINDING", Passed("channel_binding")),
    ("sslmode", "PGSSLMODE", Only(&["disable", "allow", "prefer", "require", "verify-ca", "verify-full"])),
    ("requiressl", "PGREQUIRESSL", FLAG),
    ("sslnegotiation", "PGSSLNEGOTIATION", Passed("sslnegotiation")),
    ("sslrootcert", "PGSSLROOTCERT", Any),
    ("sslcert", "PGSSLCERT", Any),
    ("sslkey", "PGSSLKEY", Any),
    ("sslcertmode", "PGSSLCERTMODE", Only(&["disable", "allow"])),
    ("sslsni", "PGSSLSNI", FLAG),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", Only(TLS_VERSION)),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", Only(&["TLSv1.2", "TLSv1.3"])),
    ("min_protocol_version", "PGMINPROTOCOLVERSION", Only(&["3.0"])),
    ("max_protocol_version", "PGMAXPROTOCOLVERSION", Only(&["3.0", "3.2", "latest"])),
    ("gssencmode", "PGGSSENCMODE", Only(&["disable", "prefer"])),
    ("replication", "", Only(&["0", "false", "no", "off"])),
    // These change nothing: servers do not compress, no text is ever in another encoding, and GSSAPI is never tried.
    ("sslcompression", "PGSSLCOMPRESSION", FLAG),
    ("client_encoding", "PGCLIENTENCODING", Any),
    ("krbsrvname", "PGKRBSRVNAME", Any),
    ("gsslib", "PGGSSLIB", Any),
    ("gssdelegation", "PGGSSDELEGATION", FLAG),
    ("require_auth", "PGREQUIREAUTH", Refused("channel_binding=require insists on SCRAM")),
    ("requirepeer", "PGREQUIREPEER", Refused("leave it out, and guard the socket by its folder's permissions")),
    ("sslcrl", "PGSSLCRL", REVOKED),
    ("sslcrldir", "PGSSLCRLDIR", REVOKED),
    ("sslpassword", "", Refused("decrypt the key, with `openssl pkey`")),
    ("sslkeylogfile", "", Refused("leave it out")),
    ("scram_client_key", "", LOG_IN),
    ("scram_server_key", "", LOG_IN),
    ("oauth_issuer", "", LOG_IN),
    ("oauth_client_id", "", LOG_IN),
    ("oauth_client_secret", "", LOG_IN),
    ("oauth_scope", "", LOG_IN),
    ("oauth_ca_file", "PGOAUTHCAFILE", LOG_IN),
    // Those of other clients, which providers put in the URLs that they hand out.
    ("keepalives_retries", "", Passed("keepalives_retries")),
    ("ssl", "", Any),
    ("sslaccept", "", Only(&["accept_invalid_certs"])),
    ("pgbouncer", "", Any),
    ("supa", "", Any),
];

/// What the environment says.
pub(super) fn variables() -> impl Iterator<Item = Result<(String, String)>> {
    PARAMETERS.iter().filter(|(_, variable, _)| !variable.is_empty()).filter_map(|(key, variable, _)| {
        let value = std::env::var_os(variable).filter(|value| !value.is_empty())?.into_string();
        Some(value.map(|value| (key.to_string(), value)).map_err(|_| Error::config(format!("{variable} is not UTF-8"))))
    })
}

/// The name by which tokio-postgres reads a parameter, if it does.
pub(super) fn passed_as(key: &str) -> Option<&'static str> {
    PARAMETERS.iter().find_map(|parameter| match parameter {
        (known, _, Passed(name)) if *known == key => Some(*name),
        _ => None,
    })
}

/// Whether the parameter asks for a schema, in the words of any client. Prisma's URLs name `public` unasked.
fn chooses_schema(key: &str, value: &str) -> bool {
    match key.to_lowercase().as_str() {
        "search_path" => true,
        "options" => value.to_lowercase().replace('-', "_").contains("search_path"),
        "schema" | "currentschema" => value != "public",
        _ => false,
    }
}

/// Says whether the parameter is known. One that is not may be another client's, unless it looks like a typo.
pub(super) fn check(key: &str, value: &str) -> Result<bool> {
    if chooses_schema(key, value) {
        let named = if key == "options" { "search_path in options (or PGOPTIONS)" } else { key };
        return Err(Error::config(format!(
            "the store's {named} does not choose where the store is; remove it, and set the key `schema` in \
             workrole.toml, or WORKROLE_SCHEMA"
        )));
    }
    let Some((_, variable, values)) = PARAMETERS.iter().find(|(known, ..)| *known == key) else {
        let lower = key.to_lowercase();
        let mut known = PARAMETERS.iter().map(|(known, ..)| *known);
        let hint = crate::text::suggestion(&lower, known.clone());
        let is_near = |known: &str| strsim::damerau_levenshtein(&lower, known) <= 1 + known.len() / 8;
        if lower.starts_with("ssl") || lower == "database" || known.any(is_near) {
            return Err(Error::config(format!("the store's parameter {key:?} is not one of libpq's{hint}")));
        }
        return Ok(false);
    };
    let named = if variable.is_empty() { key.into() } else { format!("{key} (or {variable})") };
    match values {
        Only(values) if !values.contains(&value) => Err(Error::config(format!(
            "the store's {named} has a value that is not supported; give one of {}",
            values.join(", ")
        ))),
        Refused(fix) => Err(Error::config(format!("the store's {named} is not supported; {fix}"))),
        _ => Ok(true),
    }
}

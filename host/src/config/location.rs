//! `store`: a file's path, a PostgreSQL URL, or `:memory:`.

use std::path::Path;

use crate::{Error, Result, paths::absolute, store::Location};

/// The parameters of a PostgreSQL URL that name files.
const FILE_PARAMETERS: [&str; 5] = ["sslrootcert", "sslcert", "sslkey", "passfile", "servicefile"];

/// Relative paths start at `base`.
pub(super) fn parse(store: &Path, base: &Path) -> Result<Location> {
    let text = store.to_string_lossy();
    if let Some((scheme, rest)) = text.trim().split_once("://") {
        return parse_url(scheme, rest, base);
    }
    if text.is_empty() {
        return Err(Error::config("the store is empty; give a file's path or a postgres:// URL"));
    }
    if text.split([' ', ';']).any(is_connection_word) {
        return Err(Error::config(
            "the store looks like a connection string; write it as postgres://USER@HOST/DATABASE",
        ));
    }
    if ["file:", "sqlite:", "service="].iter().any(|start| text.starts_with(start)) {
        return Err(Error::config(
            "the store looks like another client's address; give a plain path, :memory: or a postgres:// URL",
        ));
    }
    if store.starts_with("~") {
        return Err(Error::config(format!(
            "{text:?} starts with `~`, which only a shell expands; write the folder out"
        )));
    }
    if text.eq_ignore_ascii_case(":memory:") {
        return Ok(Location::Memory);
    }
    Ok(Location::File(absolute(&base.join(store))))
}

fn parse_url(scheme: &str, rest: &str, base: &Path) -> Result<Location> {
    // SQLAlchemy names its driver in the scheme, as in `postgresql+psycopg`.
    let plain = scheme.split_once('+').map_or(scheme, |(plain, _driver)| plain);
    if !["postgres", "postgresql"].contains(&plain.to_lowercase().as_str()) {
        // Only the scheme is shown, since the rest may hold a password.
        return Err(Error::config(format!(
            "{scheme}:// is not a kind of store; give a file's path or a postgres:// URL"
        )));
    }
    Ok(Location::postgres(with_absolute_files(&format!("{plain}://{rest}"), base)))
}

/// Taken for a file's name, a connection string would make a store, and show its password.
fn is_connection_word(word: &str) -> bool {
    let keys = ["host", "server", "dbname", "database", "user", "password"];
    word.starts_with("postgres:")
        || word.starts_with("postgresql:")
        || word.split_once('=').is_some_and(|(key, _)| keys.contains(&key.to_lowercase().as_str()))
}

fn with_absolute_files(url: &str, base: &Path) -> String {
    let Some((address, query)) = url.split_once('?') else { return url.into() };
    let base = absolute(base).to_string_lossy().replace('%', "%25").replace('&', "%26");
    let mut pairs = Vec::new();
    for pair in query.split('&') {
        match pair.split_once('=') {
            Some((key, path)) if FILE_PARAMETERS.contains(&key) && !path.is_empty() && pair != "sslrootcert=system" => {
                pairs.push(format!("{key}={}", Path::new(&base).join(decode_separators(path)).display()));
            }
            _ => pairs.push(pair.into()),
        }
    }
    format!("{address}?{}", pairs.join("&"))
}

/// Only these signs decide whether a path is absolute. All else stays encoded.
fn decode_separators(path: &str) -> String {
    let mut path = path.to_owned();
    for (code, sign) in [("%2F", "/"), ("%5C", "\\"), ("%3A", ":")] {
        path = path.replace(code, sign).replace(&code.to_lowercase(), sign);
    }
    path
}

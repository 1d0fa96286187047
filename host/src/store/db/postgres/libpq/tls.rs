//! TLS with the meanings that libpq gives to `sslmode` and its neighbours.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use workrole_tls::{
    Trust, Verify, certificates,
    rustls::{
        ClientConfig,
        pki_types::{PrivateKeyDer, pem::PemObject},
        sign::{CertifiedKey, SingleCertAndKey},
        version::{TLS12, TLS13},
    },
};

use super::{Url, files::tls_default};
use crate::{Error, Result, paths::from_start};

/// The modes to try in turn, and the means. A Unix socket never has TLS, so it needs none of the files.
pub(super) fn plan(url: &Url, only_sockets: bool) -> Result<(&'static [SslMode], MakeRustlsConnect)> {
    let mode = if only_sockets { "disable" } else { url.ssl_mode() };
    let modes: &[_] = match mode {
        "disable" => &[SslMode::Disable],
        "allow" => &[SslMode::Disable, SslMode::Require],
        "prefer" => &[SslMode::Prefer, SslMode::Disable],
        _ => &[SslMode::Require],
    };
    let is_required = modes == [SslMode::Require];
    for (key, value) in [("sslnegotiation", "direct"), ("sslrootcert", "system")] {
        if !is_required && !only_sockets && url.get(key) == Some(value) {
            return Err(Error::config(format!("{key}={value} does not go with sslmode={mode}; set verify-full")));
        }
    }
    let trust = if is_required { trust(url, mode)? } else { Trust::new(Verify::Nothing, Vec::new()) };
    let versions: &[_] = match ["min", "max"].map(|end| url.get(&format!("ssl_{end}_protocol_version"))) {
        [Some("TLSv1.3"), Some("TLSv1.2")] => {
            return Err(Error::config("ssl_min_protocol_version is above ssl_max_protocol_version; change one"));
        }
        [Some("TLSv1.3"), _] => &[&TLS13],
        [_, Some("TLSv1.2")] => &[&TLS12],
        _ => &[&TLS13, &TLS12],
    };
    let unusable = |error| Error::config(format!("cannot set up TLS for the store: {error}"));
    let mut config = trust.client(versions).map_err(unusable)?.with_no_client_auth();
    if mode != "disable" && url.get("sslcertmode") != Some("disable") {
        identify(url, &mut config)?;
    }
    config.enable_sni = url.get("sslsni") != Some("0");
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok((modes, MakeRustlsConnect::new(config)))
}

fn file(url: &Url, key: &str, default: &str) -> Option<PathBuf> {
    url.get(key).map(from_start).or_else(|| tls_default(default))
}

fn trust(url: &Url, mode: &str) -> Result<Trust> {
    let is_system = url.get("sslrootcert") == Some("system");
    let roots = file(url, "sslrootcert", "root.crt").filter(|_| !is_system);
    if mode == "require" && roots.is_none() && !is_system {
        return Ok(Trust::new(Verify::Nothing, Vec::new()));
    }
    if let Some(list) = tls_default("root.crl") {
        return Err(Error::config(format!("revocation lists are not supported; move {} away", list.display())));
    }
    // Anyone can get a certificate from the system's authorities, so with those only the name proves anything.
    let Some(roots) = roots else { return Trust::system_and(None).map_err(Error::config) };
    let named = certificates(&roots).map_err(|why| unreadable("sslrootcert", &roots, why))?;
    Ok(Trust::new(if mode == "verify-full" { Verify::IssuerAndName } else { Verify::Issuer }, named))
}

/// rustls's usual way to set a client's certificate refuses one of version 1.
fn identify(url: &Url, config: &mut ClientConfig) -> Result<()> {
    let (certificate, key) = match (file(url, "sslcert", "postgresql.crt"), file(url, "sslkey", "postgresql.key")) {
        (Some(certificate), Some(key)) => (certificate, key),
        (None, _) if url.get("sslkey").is_none() => return Ok(()),
        _ => return Err(Error::config("the store has only one of sslcert and sslkey; give both")),
    };
    let chain = certificates(&certificate).map_err(|why| unreadable("sslcert", &certificate, why))?;
    let bad_key = |why: &dyn std::fmt::Display| unreadable("sslkey", &key, format!("{why} (it must not be encrypted)"));
    let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| bad_key(&error))?;
    let key = config.crypto_provider().key_provider.load_private_key(key).map_err(|error| bad_key(&error))?;
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    Ok(())
}

fn unreadable(key: &str, path: &Path, why: String) -> Error {
    Error::config(format!("cannot read {key} {path:?}: {why}; give the path of a PEM file"))
}

//! The settings, checked as they are read, and the client that they describe.
//!
//! What may be secret is first read as a `Value`, because serde's error for a wrong type would show it.

use std::{net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;
use ureq::{
    Agent, Proxy,
    http::{HeaderMap, HeaderName, HeaderValue, Uri},
    tls::{Certificate, TlsConfig},
};
use workrole_plugin::prelude::*;

const SET_FOR_EACH_JOB: [&str; 3] = ["content-length", "transfer-encoding", "idempotency-key"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    #[serde(deserialize_with = "url")]
    pub url: Uri,
    #[serde(default, deserialize_with = "headers")]
    pub headers: HeaderMap,
    #[serde(default = "half_a_minute", deserialize_with = "timeout")]
    timeout: Duration,
    ca_file: Option<PathBuf>,
}

fn half_a_minute() -> Duration {
    Duration::from_secs(30)
}

fn url<'de, D: Deserializer<'de>>(from: D) -> Result<Uri, D::Error> {
    let usable = |url: &Uri| {
        let (Some("http" | "https"), Some(authority)) = (url.scheme_str(), url.authority()) else { return false };
        // A port that is not a number would otherwise be taken for none.
        !authority.host().is_empty() && (url.port().is_some() || authority.as_str().ends_with(authority.host()))
    };
    let url = Value::deserialize(from)?.as_str().and_then(|text| text.parse().ok()).filter(usable);
    url.ok_or_else(|| D::Error::custom("not an http or https URL; write one like \"https://example.com/hook\""))
}

fn headers<'de, D: Deserializer<'de>>(from: D) -> Result<HeaderMap, D::Error> {
    let Value::Object(table) = Value::deserialize(from)? else {
        return Err(D::Error::custom("not a table; write one like { Authorization = \"Bearer ...\" }"));
    };
    let mut headers = HeaderMap::new();
    for (name, value) in table {
        // A whole header line, mistaken for a name, has its secret after the colon.
        let shown = name.split(':').next().unwrap_or_default();
        let refuse = |why: &str| D::Error::custom(format!("the header {shown:?} {why}"));
        let name = HeaderName::try_from(&name).map_err(|_| refuse("needs a name of letters, digits and `-`"))?;
        if SET_FOR_EACH_JOB.contains(&name.as_str()) {
            return Err(refuse("is set for each job; remove it"));
        }
        let value = value.as_str().filter(|text| text.is_ascii()).and_then(|text| HeaderValue::from_str(text).ok());
        let mut value = value.ok_or_else(|| refuse("needs a string of printable ASCII, on one line"))?;
        value.set_sensitive(true);
        headers.try_append(name, value).map_err(|_| refuse("is one too many"))?;
    }
    Ok(headers)
}

fn timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(from)?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
    let timeout =
        workrole_plugin::__private::limits::parse_duration(&text).ok().filter(|timeout| allowed.contains(timeout));
    timeout.ok_or_else(|| D::Error::custom(format!("{text:?} is not a duration from \"1ms\" to \"1h\"")))
}

impl Settings {
    pub fn agent(&self) -> Result<Agent> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build than aws-lc")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(self.roots()?.into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(if local { None } else { Proxy::try_from_env() })
            .user_agent(concat!("workrole/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            .max_redirects(0)
            // A kept connection that the server has closed meanwhile would cost a job an attempt.
            .max_idle_connections(0);
        Ok(config.build().into())
    }

    fn roots(&self) -> Result<Vec<Certificate<'static>>> {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        if let Some(path) = &self.ca_file {
            let extra = rustls_native_certs::load_certs_from_paths(Some(path), None);
            if extra.certs.is_empty() {
                let why = extra.errors.first().map_or("it holds no certificate in PEM form".into(), |e| e.to_string());
                return Err(format!("cannot use the `ca_file` {path:?}: {why}").into());
            }
            roots.extend(extra.certs);
        }
        Ok(roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect())
    }
}

//! The settings, checked as they are read, and the client that they describe.
//!
//! What may be secret is first read as a `Value`, because serde's error for a wrong type would show it.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use reqwest::{
    Client, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;
use workrole_plugin::{__private::limits::parse_duration, prelude::*};
use workrole_tls::{Trust, rustls};

use crate::{proxy, public, signing::Secrets};

const SET_FOR_EACH_JOB: [&str; 3] = ["content-length", "transfer-encoding", "idempotency-key"];
const CREDENTIALS: [&str; 3] = ["authorization", "proxy-authorization", "cookie"];

#[derive(Deserialize)]
#[serde(try_from = "Fields")]
pub(crate) struct Settings(pub Fields);

impl TryFrom<Fields> for Settings {
    type Error = &'static str;

    fn try_from(fields: Fields) -> Result<Self, Self::Error> {
        match (&fields.url, fields.url_from_payload) {
            (None, false) => Err("missing field `url`; give one, or set `url_from_payload = true`"),
            (Some(_), true) => Err("both `url` and `url_from_payload` say where to post; remove one"),
            (Some(_), false) if fields.allow_private => Err("`allow_private` is for `url_from_payload`; remove it"),
            (Some(_), false) if !fields.public_headers.is_empty() => {
                Err("`public_headers` is for `url_from_payload`; with a `url`, write `headers`")
            }
            // No name or value tells for certain whether a header is a credential.
            (None, true) if !fields.headers.is_empty() => {
                Err("`headers` would go to every URL that a payload names; move those that anyone may see to \
                 `public_headers`, and post what needs your credentials from a work with a `url`")
            }
            (None, true) if CREDENTIALS.iter().any(|name| fields.public_headers.contains_key(*name)) => {
                Err("`public_headers` go to every URL that a payload names, so they cannot hold Authorization, \
                 Proxy-Authorization or Cookie; sign with `secret`, or post from a work with a `url`")
            }
            _ => Ok(Self(fields)),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fields {
    pub url: Option<Target>,
    #[serde(default)]
    url_from_payload: bool,
    #[serde(default)]
    pub allow_private: bool,
    pub secret: Option<Secrets>,
    #[serde(default, deserialize_with = "headers")]
    headers: HeaderMap,
    #[serde(default, deserialize_with = "headers")]
    public_headers: HeaderMap,
    #[serde(default = "half_a_minute", deserialize_with = "timeout")]
    timeout: Duration,
    #[serde(default = "a_day", deserialize_with = "duration")]
    pub max_wait: Duration,
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Target {
    pub address: Url,
    /// It is written as `localhost` or a loopback address, for which no proxy is meant.
    pub is_local: bool,
}

fn a_day() -> Duration {
    Duration::from_secs(86_400)
}

fn half_a_minute() -> Duration {
    Duration::from_secs(30)
}

impl TryFrom<Value> for Target {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let target = |text: &str| {
            let address = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
            let host = address.host_str()?.trim_matches(['[', ']']);
            let is_loopback = text.contains(host) && host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            Some(Target { is_local: host == "localhost" || is_loopback, address })
        };
        value.as_str().and_then(target).ok_or("not an http or https URL; write one like \"https://example.com/hook\"")
    }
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

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(from)?).map_err(D::Error::custom)
}

fn timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(from)?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
    let timeout = parse_duration(&text).ok().filter(|timeout| allowed.contains(timeout));
    timeout.ok_or_else(|| D::Error::custom(format!("{text:?} is not a duration from \"1ms\" to \"1h\"")))
}

impl Fields {
    pub fn headers(&self) -> HeaderMap {
        if self.url_from_payload { self.public_headers.clone() } else { self.headers.clone() }
    }

    /// For URLs of this scheme, through its proxy; or with none, for those that get no proxy.
    pub fn client(&self, scheme: Option<&str>) -> Result<Client> {
        let bundle = std::env::var_os("CURL_CA_BUNDLE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let (source, file) = match &self.ca_file {
            Some(file) => ("the `ca_file`", Some(file.as_path())),
            None => ("CURL_CA_BUNDLE", bundle.as_deref()),
        };
        let trust = Trust::system_and(file)
            .map_err(|why| format!("cannot use {source} {:?}: {why}", file.unwrap_or("".as_ref())))?;
        let builder = Client::builder()
            .tls_backend_preconfigured(trust.client(rustls::ALL_VERSIONS)?.with_no_client_auth())
            .user_agent(concat!("workrole/", env!("CARGO_PKG_VERSION")))
            .timeout(self.timeout)
            // It comes first, so that a receiver that is away can be told from one that is slow over this job.
            .connect_timeout(self.timeout.mul_f64(0.9))
            .redirect(Policy::none())
            // A kept connection that the server has closed meanwhile would cost a job an attempt.
            .pool_max_idle_per_host(0)
            .no_proxy();
        if self.url_from_payload && !self.allow_private {
            // A proxy would resolve the name itself, unchecked.
            if let Some(scheme) = scheme.filter(|scheme| !matches!(proxy::from_env(scheme), Ok(None))) {
                tracing::warn!(
                    "a payload's {scheme} URL gets no proxy, unless `allow_private` leaves the check to that"
                );
            }
            return Ok(builder.dns_resolver(public::Resolver).build()?);
        }
        if let Some(scheme) = scheme
            && let Some(proxy) = proxy::from_env(scheme)?
        {
            return Ok(builder.proxy(proxy).build()?);
        }
        Ok(builder.build()?)
    }
}

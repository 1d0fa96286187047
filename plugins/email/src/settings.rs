//! The settings, checked as they are read, and the connection that they describe.

use std::{net::IpAddr, num::NonZeroU16, path::PathBuf};

use lettre::{
    AsyncSmtpTransport, Tokio1Executor,
    transport::smtp::{
        authentication::Credentials,
        client::{Certificate, Tls, TlsParameters},
    },
};
use serde::Deserialize;
use serde_json::Value;
use workrole_plugin::prelude::*;

use crate::Address;

#[derive(Deserialize)]
#[serde(try_from = "Fields")]
pub(crate) struct Settings(pub Fields);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fields {
    pub host: String,
    port: Option<NonZeroU16>,
    pub from: Address,
    #[serde(default)]
    tls: Security,
    ca_file: Option<PathBuf>,
    username: Option<String>,
    /// Not a `String`, because serde's error for another type would show the value.
    password: Option<Value>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Security {
    #[default]
    Starttls,
    Tls,
    None,
}

impl TryFrom<Fields> for Settings {
    type Error = &'static str;

    fn try_from(fields: Fields) -> Result<Self, Self::Error> {
        let Fields { host, username, password, tls, ca_file, .. } = &fields;
        let ip = host.parse::<IpAddr>().ok();
        let named = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let local = host == "localhost" || ip.is_some_and(|ip| ip.is_loopback());
        if ip.is_none() && !named {
            Err("`host` must be a bare name or address, such as \"smtp.example.com\"; the port goes in `port`")
        } else if username.is_some() != password.is_some() {
            Err("a login needs both `username` and `password`")
        } else if password.as_ref().is_some_and(|password| password.as_str().is_none_or(str::is_empty)) {
            Err("`password` must be a string in quotes, and not empty")
        } else if *tls == Security::None && password.is_some() && !local {
            Err("`tls = \"none\"` would send the password over the network in the clear; use \"starttls\" or \"tls\"")
        } else if *tls == Security::None && ca_file.is_some() {
            Err("`ca_file` has no effect with `tls = \"none\"`; remove one of them")
        } else {
            Ok(Self(fields))
        }
    }
}

impl Settings {
    pub fn transport(&self) -> Result<AsyncSmtpTransport<Tokio1Executor>> {
        let (tls, port) = match self.0.tls {
            Security::Starttls => (Tls::Required(self.trust()?), 587),
            Security::Tls => (Tls::Wrapper(self.trust()?), 465),
            Security::None => (Tls::None, 25),
        };
        let builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&self.0.host);
        let mut builder = builder.tls(tls).port(self.0.port.map_or(port, u16::from));
        if let Some((username, password)) = self.0.username.clone().zip(self.password()) {
            builder = builder.credentials(Credentials::new(username, password.into()));
        }
        Ok(builder.build())
    }

    /// A server may quote what it was sent.
    pub fn redact(&self, text: String) -> String {
        self.password().map(|password| text.replace(password, "***")).unwrap_or(text)
    }

    fn password(&self) -> Option<&str> {
        self.0.password.as_ref()?.as_str()
    }

    fn trust(&self) -> Result<TlsParameters> {
        let mut builder = TlsParameters::builder(self.0.host.clone());
        if let Some(path) = &self.0.ca_file {
            let pem = std::fs::read_to_string(path)
                .map_err(|error| format!("cannot read the `ca_file` {path:?} as PEM text: {error}"))?;
            if !pem.contains("-----BEGIN CERTIFICATE-----") {
                return Err(format!("the `ca_file` {path:?} holds no certificate in PEM form").into());
            }
            builder = builder.add_root_certificate(Certificate::from_pem(pem.as_bytes())?);
        }
        Ok(builder.build_rustls()?)
    }
}

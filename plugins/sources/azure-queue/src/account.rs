//! Where a storage account is, and its key or token. No error quotes any part of what it was given.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use reqsign_azure_storage::Credential;
use serde::Deserialize;
use url::Url;
use workrole_source::{http::address, variable};

/// What `UseDevelopmentStorage=true` stands for. Every emulator has this account, and its key is public.
const EMULATOR: &str = "QueueEndpoint=http://127.0.0.1:10001/devstoreaccount1;AccountName=devstoreaccount1;\
    AccountKey=Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

pub struct Account {
    /// Of its queue service.
    pub endpoint: Url,
    /// With none, Entra ID is asked for a token.
    pub credential: Option<Credential>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct ConnectionString(pub Account);

impl TryFrom<String> for ConnectionString {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut fields = HashMap::new();
        for field in text.split(';').map(str::trim).filter(|field| !field.is_empty()) {
            let (name, value) = field
                .split_once('=')
                .ok_or("a connection string is `Name=value;Name=value`; copy it from the account's access keys")?;
            fields.insert(name.trim().to_ascii_lowercase(), value.trim());
        }
        let field = |name: &str| fields.get(name).copied();
        if field("usedevelopmentstorage").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Self::try_from(EMULATOR.to_owned());
        }
        let endpoint = match (field("queueendpoint"), field("accountname")) {
            (Some(endpoint), _) => endpoint.to_owned(),
            (None, Some(name)) => endpoint(field("defaultendpointsprotocol"), name, field("endpointsuffix"))?,
            (None, None) => return Err("the connection string has neither `AccountName` nor `QueueEndpoint`".into()),
        };
        Account::new(&endpoint, field("accountname"), field("accountkey"), field("sharedaccesssignature")).map(Self)
    }
}

/// The address of the queue service, with or without a shared access signature.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct AccountUrl(pub Account);

impl TryFrom<String> for AccountUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Account::new(&text, None, None, None).map(Self)
    }
}

impl Account {
    /// Those of the `az` command.
    pub fn from_variables() -> Result<Self, String> {
        if let Some(text) = variable("AZURE_STORAGE_CONNECTION_STRING") {
            let parsed = ConnectionString::try_from(text);
            return parsed.map(|it| it.0).map_err(|why| format!("in AZURE_STORAGE_CONNECTION_STRING, {why}"));
        }
        let name = variable("AZURE_STORAGE_ACCOUNT");
        let endpoint = match (variable("AZURE_STORAGE_SERVICE_ENDPOINT"), &name) {
            (Some(endpoint), _) => endpoint,
            (None, Some(name)) => endpoint(None, name, None)?,
            (None, None) => {
                return Err("no storage account is named; give `connection_string` or `url` in the settings, or set \
                            AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_ACCOUNT"
                    .into());
            }
        };
        let key = variable("AZURE_STORAGE_KEY");
        let signature = variable("AZURE_STORAGE_SAS_TOKEN");
        Self::new(&endpoint, name.as_deref(), key.as_deref(), signature.as_deref())
    }

    fn new(endpoint: &str, name: Option<&str>, key: Option<&str>, signature: Option<&str>) -> Result<Self, String> {
        let mut endpoint = address(endpoint).map_err(|why| format!("the account's address is wrong: {why}"))?;
        let signature = signature.or(endpoint.query()).map(|signature| signature.trim_start_matches('?'));
        let credential = match (name, key, signature) {
            (_, Some(key), _) if key.is_empty() || STANDARD.decode(key).is_err() => {
                return Err("the account's key is not base64; copy it again, with the `=` at its end".into());
            }
            (Some(name), Some(key), _) => Some(Credential::with_shared_key(name, key)),
            (None, Some(_), _) => return Err("a key needs the name of its account; give that too".into()),
            (_, None, Some(signature)) => Some(Credential::with_sas_token(signature)),
            (_, None, None) if endpoint.scheme() == "https" => None,
            (_, None, None) => {
                return Err("there is no key or signature, and a token of Entra ID is sent only by https".into());
            }
        };
        endpoint.set_query(None);
        endpoint.set_fragment(None);
        Ok(Self { endpoint, credential })
    }
}

fn endpoint(protocol: Option<&str>, name: &str, suffix: Option<&str>) -> Result<String, String> {
    if !(3..=24).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err("the account's name must be 3 to 24 letters and digits".into());
    }
    Ok(format!("{}://{name}.queue.{}", protocol.unwrap_or("https"), suffix.unwrap_or("core.windows.net")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let Account { endpoint, credential } = ConnectionString::try_from(text.to_owned())?.0;
        Ok(match credential {
            Some(Credential::SharedKey { account_name, .. }) => format!("{endpoint} as {account_name}"),
            Some(Credential::SasToken { token, .. }) => format!("{endpoint} with {token}"),
            _ => endpoint.into(),
        })
    }

    #[test]
    fn connection_strings_are_read_in_each_of_their_forms() {
        for (text, expected) in [
            ("AccountName=shop;AccountKey=a2V5;", "https://shop.queue.core.windows.net/ as shop"),
            (
                "defaultendpointsprotocol=http; accountname=shop; accountkey=a2V5cw==; EndpointSuffix=example.cn",
                "http://shop.queue.example.cn/ as shop",
            ),
            (
                "QueueEndpoint=https://q.example/;SharedAccessSignature=?sv=1&sig=x",
                "https://q.example/ with sv=1&sig=x",
            ),
            ("QueueEndpoint=https://q.example/?sv=1&sig=x", "https://q.example/ with sv=1&sig=x"),
            ("AccountName=shop", "https://shop.queue.core.windows.net/"),
            ("UseDevelopmentStorage=true", "http://127.0.0.1:10001/devstoreaccount1 as devstoreaccount1"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_wrong_connection_string_is_refused_and_not_quoted() {
        for (text, expected) in [
            ("hunter2", "`Name=value;Name=value`"),
            ("AccountKey=hunter2", "neither `AccountName` nor `QueueEndpoint`"),
            ("AccountName=shop;AccountKey=hunter2", "not base64"),
            ("AccountName=shop/hunter2", "3 to 24 letters"),
            ("QueueEndpoint=ftp://q.example/?sig=hunter2", "must begin with https://"),
            ("QueueEndpoint=http://q.example/hunter2", "only by https"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}

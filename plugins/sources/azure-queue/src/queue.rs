//! Get Messages and Delete Message.

use std::{path::PathBuf, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, future::join_all, stream};
use http::{Method, Request, Response};
use reqsign_azure_storage::{Credential, RequestSigner};
use serde::Deserialize;
use url::Url;
use workrole_plugin::{Error, Result};
use workrole_source::{
    Broker, Message, RoundSize,
    http::{Bytes, Client, SigningClient, first_line, portions, received},
};

use crate::{account::Account, entra::Credentials};

/// The service's limit for one request.
const PER_REQUEST: usize = 32;
/// Each message is deleted by a request of its own, and this many are under way at a time.
const DELETES: usize = 32;
const API_VERSION: &str = "2021-12-02";

/// A queue's name, by the service's rules.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_word =
            |word: &str| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
        if (3..=63).contains(&name.len()) && name.split('-').all(is_word) {
            return Ok(Self(name));
        }
        Err("the name of an Azure queue is 3 to 63 lower-case letters and digits, with single hyphens between them"
            .into())
    }
}

pub struct Settings {
    pub account: Account,
    pub name: Name,
    pub base64: bool,
    /// In seconds.
    pub visibility_timeout: u64,
    pub ca_file: Option<PathBuf>,
}

pub struct Queue {
    client: SigningClient<Credential>,
    name: String,
    /// Of its messages.
    url: Url,
    base64: bool,
    visibility_timeout: u64,
    /// The address that deletes each message of the latest round.
    receipts: Vec<Url>,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "QueueMessage", default)]
    messages: Vec<Received>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Received {
    message_id: String,
    pop_receipt: String,
    #[serde(default)]
    message_text: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Refusal {
    code: String,
    message: String,
}

impl Refusal {
    fn of(response: &Response<Bytes>) -> Self {
        quick_xml::de::from_str(&String::from_utf8_lossy(response.body())).unwrap_or_default()
    }
}

impl Broker for Queue {
    type Settings = Settings;

    const ROUND: RoundSize = RoundSize { least: PER_REQUEST, most: 8 * PER_REQUEST };

    async fn connect(settings: &Settings) -> Result<Self> {
        let Settings { account, name: Name(name), base64, visibility_timeout, ca_file } = settings;
        let credentials = Credentials(account.credential.clone());
        Ok(Self {
            client: SigningClient::new(Client::new(ca_file.as_deref())?, credentials, RequestSigner::new()),
            name: name.clone(),
            url: messages_url(&account.endpoint, name),
            base64: *base64,
            visibility_timeout: *visibility_timeout,
            receipts: Vec::new(),
        })
    }

    /// The service never waits for a message.
    async fn receive(&mut self, most: usize, _wait: Duration) -> Result<Vec<Message>> {
        let all = received(join_all(portions(most, PER_REQUEST).map(|most| self.get(most))).await)?;
        self.receipts = all.iter().map(|one| self.receipt(one)).collect();
        Ok(all.into_iter().map(|one| self.message(one)).collect())
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let receipts = std::mem::take(&mut self.receipts);
        let deletes = Vec::from_iter(receipts.into_iter().map(|url| self.delete(url)));
        // All are tried, so that few messages come again where one delete fails.
        stream::iter(deletes).buffer_unordered(DELETES).collect::<Vec<_>>().await.into_iter().collect()
    }
}

impl Queue {
    async fn get(&self, most: usize) -> Result<Vec<Received>> {
        let mut url = self.url.clone();
        url.set_query(Some(&format!("numofmessages={most}&visibilitytimeout={}", self.visibility_timeout)));
        let response = self.send(Method::GET, &url).await?;
        if !response.status().is_success() {
            return Err(self.refused("receive from", &response));
        }
        let listed: Listed = quick_xml::de::from_str(&String::from_utf8_lossy(response.body()))
            .map_err(|error| format!("the answer is no list of messages, so check the account's address: {error}"))?;
        Ok(listed.messages)
    }

    async fn delete(&self, receipt: Url) -> Result<()> {
        let response = self.send(Method::DELETE, &receipt).await?;
        // The message has expired, or has been received again. Whoever has it now finds its key taken, and deletes it.
        let is_gone = || ["MessageNotFound", "PopReceiptMismatch"].contains(&Refusal::of(&response).code.as_str());
        if response.status().is_success() || is_gone() { Ok(()) } else { Err(self.refused("delete from", &response)) }
    }

    async fn send(&self, method: Method, url: &Url) -> Result<Response<Bytes>> {
        let request = Request::builder().method(method).uri(url.as_str()).header("x-ms-version", API_VERSION);
        self.client.send(request.body(Bytes::new())?).await
    }

    fn refused(&self, action: &str, response: &Response<Bytes>) -> Error {
        let Refusal { code, message } = Refusal::of(response);
        let answer = match first_line(&code) {
            "" => response.status().to_string(),
            code => format!("{} {code}: {}", response.status().as_u16(), first_line(&message)),
        };
        Error::new(format!("cannot {action} the queue {:?}: Azure answered {answer}", self.name))
    }

    fn receipt(&self, received: &Received) -> Url {
        let mut url = below(&self.url, &[&received.message_id]);
        url.query_pairs_mut().append_pair("popreceipt", &received.pop_receipt);
        url
    }

    fn message(&self, Received { message_id, message_text, .. }: Received) -> Message {
        let id = message_id.into_bytes();
        let body = message_text.into_bytes();
        let mut message = Message { id: Some(id), body, ..Message::default() };
        if self.base64 {
            // Some encoders break their lines.
            let digits = Vec::from_iter(message.body.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
            match STANDARD.decode(digits) {
                Ok(body) => message.body = body,
                Err(_) => message.fault = Some("the message is not base64, as the source's settings expect".into()),
            }
        }
        message
    }
}

/// The portal gives a queue's signature with the queue's own address, and not with its account's.
fn messages_url(endpoint: &Url, name: &str) -> Url {
    // An emulator has the account's name in the path.
    let is_emulator = endpoint.domain().is_none_or(|domain| !domain.contains('.'));
    let mut path = endpoint.path().split('/').filter(|segment| !segment.is_empty()).skip(is_emulator.into());
    if path.next() == Some(name) { below(endpoint, &["messages"]) } else { below(endpoint, &[name, "messages"]) }
}

fn below(url: &Url, segments: &[&str]) -> Url {
    let mut url = url.clone();
    url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(segments);
    url
}

#[test]
fn an_address_may_be_the_accounts_or_the_queues() {
    for (endpoint, path) in [
        ("https://shop.queue.core.windows.net", "/orders/messages"),
        ("https://shop.queue.core.windows.net/orders", "/orders/messages"),
        ("http://127.0.0.1:10001/shop/orders/", "/shop/orders/messages"),
        ("http://azurite:10001/orders", "/orders/orders/messages"),
    ] {
        assert_eq!(messages_url(&endpoint.parse().unwrap(), "orders").path(), path);
    }
}

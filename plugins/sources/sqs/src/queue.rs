//! ReceiveMessage and DeleteMessageBatch.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use futures_util::future::join_all;
use http::{Request, Response};
use reqsign_aws_v4::{Credential, RequestSigner, SharedConfig};
use serde::{Deserialize, de::DeserializeOwned};
use workrole_plugin::{
    Error, Result,
    serde_json::{self, Value, json},
};
use workrole_source::{
    Broker, Message, RoundSize, TRACE_CONTEXT,
    http::{Bytes, Client, SigningClient, first_line, portions, received},
};

use crate::{QueueUrl, credentials::Credentials};

/// The service's limit for one request, of either kind.
const PER_REQUEST: usize = 10;
const GROUP: &str = "MessageGroupId";

pub struct Settings {
    pub url: QueueUrl,
    pub region: Option<String>,
    /// In seconds.
    pub visibility_timeout: u64,
    pub ca_file: Option<PathBuf>,
}

pub struct Queue {
    client: SigningClient<Credential>,
    url: QueueUrl,
    endpoint: String,
    visibility_timeout: u64,
    /// Of the latest round.
    receipts: Vec<String>,
    /// One of the latest round's requests found nothing, so more than one now would be billed in vain.
    has_run_dry: bool,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "Messages")]
    messages: Option<Vec<Received>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Received {
    message_id: String,
    receipt_handle: String,
    #[serde(default)]
    body: String,
    attributes: Option<HashMap<String, String>>,
    message_attributes: Option<HashMap<String, Attribute>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attribute {
    string_value: Option<String>,
}

#[derive(Deserialize)]
struct Deleted {
    #[serde(rename = "Failed")]
    failed: Option<Vec<Refusal>>,
}

/// Why a request, or one entry of a batch, was refused. The names of its fields differ from case to case.
#[derive(Deserialize)]
struct Refusal(serde_json::Map<String, Value>);

impl Refusal {
    fn field(&self, names: [&str; 2]) -> &str {
        first_line(names.iter().find_map(|name| self.0.get(*name)?.as_str()).unwrap_or_default())
    }

    fn code(&self) -> &str {
        self.field(["Code", "__type"]).rsplit('#').next().unwrap_or_default()
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.code(), self.field(["Message", "message"]))
    }
}

impl Broker for Queue {
    type Settings = Settings;

    const ROUND: RoundSize = RoundSize { least: PER_REQUEST, most: 16 * PER_REQUEST };

    async fn connect(Settings { url, region, visibility_timeout, ca_file }: &Settings) -> Result<Self> {
        let ca_file = ca_file.clone().or_else(|| workrole_source::variable("AWS_CA_BUNDLE").map(PathBuf::from));
        let client = Client::new(ca_file.as_deref())?;
        let region = match region.as_deref().or(url.region()) {
            Some(region) => region.to_owned(),
            None => SharedConfig::new()
                .resolve_region(&client.context())
                .await
                .map_err(Error::new)?
                .ok_or("the queue's URL names no region; give `region` in the settings, or set AWS_REGION")?,
        };
        Ok(Self {
            client: SigningClient::new(client, Credentials, RequestSigner::new("sqs", &region)),
            url: url.clone(),
            endpoint: url.endpoint()?,
            visibility_timeout: *visibility_timeout,
            receipts: Vec::new(),
            has_run_dry: false,
        })
    }

    async fn receive(&mut self, most: usize, wait: Duration) -> Result<Vec<Message>> {
        // Several requests do not wait, since one that did would hold up the messages of the others.
        let answers = if most <= PER_REQUEST || self.has_run_dry {
            Vec::new()
        } else if self.url.is_fifo() {
            self.get_in_order(most).await
        } else {
            join_all(portions(most, PER_REQUEST).map(|most| self.get(most, 0))).await
        };
        self.has_run_dry = answers.iter().flatten().any(Vec::is_empty);
        let mut all = received(answers)?;
        // Such a request asks only some of the service's machines, so its empty answer proves nothing.
        if all.is_empty() {
            all = self.get(most.min(PER_REQUEST), wait.as_secs().max(1)).await?;
        }
        self.receipts = all.iter_mut().map(|one| std::mem::take(&mut one.receipt_handle)).collect();
        Ok(all.into_iter().map(message).collect())
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let receipts = std::mem::take(&mut self.receipts);
        join_all(receipts.chunks(PER_REQUEST).map(|receipts| self.delete(receipts))).await.into_iter().collect()
    }
}

impl Queue {
    async fn get(&self, most: usize, seconds: u64) -> Result<Vec<Received>> {
        let request = json!({
            "QueueUrl": self.url.0.as_str(),
            "MaxNumberOfMessages": most,
            "WaitTimeSeconds": seconds,
            "VisibilityTimeout": self.visibility_timeout,
            "MessageSystemAttributeNames": [GROUP],
            "MessageAttributeNames": TRACE_CONTEXT,
        });
        Ok(self.call::<Listed>("ReceiveMessage", &request).await?.messages.unwrap_or_default())
    }

    /// Requests side by side may be served in any order, and the jobs must be enqueued in that of the messages.
    async fn get_in_order(&self, most: usize) -> Vec<Result<Vec<Received>>> {
        let mut answers = Vec::new();
        for most in portions(most, PER_REQUEST) {
            let answer = self.get(most, 0).await;
            let is_full = answer.as_ref().is_ok_and(|messages| messages.len() == most);
            answers.push(answer);
            if !is_full {
                break;
            }
        }
        answers
    }

    async fn delete(&self, receipts: &[String]) -> Result<()> {
        let entries = receipts.iter().enumerate().map(|(id, it)| json!({ "Id": id.to_string(), "ReceiptHandle": it }));
        let request = json!({ "QueueUrl": self.url.0.as_str(), "Entries": Vec::from_iter(entries) });
        let failed = self.call::<Deleted>("DeleteMessageBatch", &request).await?.failed.unwrap_or_default();
        // A receipt is void once its message is visible again. Whoever gets that finds its key taken, and deletes it.
        let is_void = |refusal: &Refusal| ["ReceiptHandleIsInvalid", "InvalidParameterValue"].contains(&refusal.code());
        match failed.iter().find(|refusal| !is_void(refusal)) {
            Some(refusal) => {
                Err(Error::new(format!("SQS did not delete a message of {:?}: {refusal}", self.url.name())))
            }
            None => Ok(()),
        }
    }

    async fn call<T: DeserializeOwned>(&self, action: &str, request: &Value) -> Result<T> {
        let body = request.to_string();
        let request = Request::post(&self.endpoint)
            .header("content-type", "application/x-amz-json-1.0")
            .header("x-amz-target", format!("AmazonSQS.{action}"))
            .header("x-amz-content-sha256", workrole_source::http::sha256(body.as_bytes()));
        let response = self.client.send(request.body(Bytes::from(body))?).await?;
        if !response.status().is_success() {
            return Err(self.refused(action, &response));
        }
        serde_json::from_slice(response.body()).map_err(|error| {
            Error::new(format!("the answer to {action} is not that of SQS, so check the URL: {error}"))
        })
    }

    fn refused(&self, action: &str, response: &Response<Bytes>) -> Error {
        let answered = format!("SQS answered {} to {action} on {:?}", response.status(), self.url.name());
        match serde_json::from_slice::<Refusal>(response.body()) {
            Ok(refusal) => Error::new(format!("{answered}: {refusal}")),
            Err(_) => Error::new(answered),
        }
    }
}

fn message(received: Received) -> Message {
    let mut attributes = received.message_attributes.unwrap_or_default();
    Message {
        id: Some(received.message_id.into_bytes()),
        body: received.body.into_bytes(),
        group: received.attributes.unwrap_or_default().remove(GROUP),
        trace: TRACE_CONTEXT.map(|name| attributes.remove(name)?.string_value),
        ..Message::default()
    }
}

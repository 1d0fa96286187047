//! A queue's URL, and what it says of the queue's place.

use serde::Deserialize;
use url::Url;
use workrole_source::{http::address, variable};

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct QueueUrl(pub Url);

impl TryFrom<String> for QueueUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let wrong = |why| format!("{why}; a queue's is like https://sqs.eu-west-1.amazonaws.com/123456789012/orders");
        let url = Self(address(&text).map_err(wrong)?);
        if url.name().is_empty() { Err(wrong("the URL names no queue".into())) } else { Ok(url) }
    }
}

impl QueueUrl {
    pub fn name(&self) -> &str {
        self.0.path().rsplit('/').next().unwrap_or_default()
    }

    pub fn is_fifo(&self) -> bool {
        self.name().ends_with(".fifo")
    }

    /// Only AWS's own addresses name one.
    pub fn region(&self) -> Option<&str> {
        let host = self.0.host_str()?;
        let own = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"].iter().find_map(|end| host.strip_suffix(end))?;
        match Vec::from_iter(own.split('.'))[..] {
            ["sqs" | "sqs-fips", region] | [region, "queue"] | [_, "sqs", region, "vpce"] => Some(region),
            ["queue"] => Some("us-east-1"),
            _ => None,
        }
    }

    /// Where requests go.
    pub fn endpoint(&self) -> Result<String, String> {
        for name in ["AWS_ENDPOINT_URL_SQS", "AWS_ENDPOINT_URL"] {
            if let Some(text) = variable(name) {
                return address(&text).map(String::from).map_err(|why| format!("{name} is wrong: {why}"));
            }
        }
        Ok(self.0.origin().ascii_serialization() + "/")
    }
}

#[test]
fn the_region_is_read_from_each_form_of_address() {
    for (host, region) in [
        ("sqs.eu-west-1.amazonaws.com", Some("eu-west-1")),
        ("sqs-fips.us-east-2.amazonaws.com", Some("us-east-2")),
        ("sqs.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
        ("sqs.eu-west-1.api.aws", Some("eu-west-1")),
        ("eu-west-1.queue.amazonaws.com", Some("eu-west-1")),
        ("queue.amazonaws.com", Some("us-east-1")),
        ("vpce-0a1b.sqs.eu-west-1.vpce.amazonaws.com", Some("eu-west-1")),
        ("sqs.internal.example.com", None),
        ("127.0.0.1:5000", None),
    ] {
        let url = QueueUrl::try_from(format!("https://{host}/123456789012/orders")).unwrap();
        assert_eq!((url.region(), url.name()), (region, "orders"));
    }
}

use std::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use workrole_plugin::__private::limits;

use crate::{Error, Result};

/// JSON as it was written, every digit included. The default is `null`.
///
/// ```
/// assert_eq!(workrole::Json::parse("1.10")?.as_str(), "1.10");
/// # Ok::<(), workrole::Error>(())
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(pub(crate) Box<RawValue>);

impl Json {
    /// Checks that `text` is one JSON value.
    pub fn parse(text: &str) -> Result<Self> {
        limits::size("JSON", text.len()).map_err(Error::invalid)?;
        let invalid = |error| Error::invalid(format!("{:?} is not JSON: {error}", limits::excerpt(text)));
        serde_json::from_str(text).map(Self).map_err(invalid)
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Reads the value as a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        workrole_plugin::__private::decode("value", &self.0).map_err(|error| Error::invalid(error.to_string()))
    }

    /// What the store holds was checked on its way in. Text that was edited since is shown as a string.
    pub(crate) fn stored(text: String) -> Self {
        match serde_json::from_str(&text) {
            Ok(json) => Self(json),
            Err(_) => Self(serde_json::value::to_raw_value(&text).unwrap_or_default()),
        }
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

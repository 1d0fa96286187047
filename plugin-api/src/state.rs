use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Error, Result, protocol};

/// Marks one value of a key. Versions have no order, and a key that is deleted and written again gets a new one.
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// let only_if_new = StateWrite::record("leader", "us").if_version(workrole_plugin::Version::ABSENT);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(i64);

impl Version {
    /// The version of a key that has no value.
    pub const ABSENT: Self = Self(0);
}

/// What a key held when it was read.
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// # async fn f(ctx: &Context) -> Result<()> {
/// let token = ctx.state::<String>("token").await?;
/// if token.value.is_some_and(|token| token.is_empty()) {
///     ctx.write_state(StateWrite::delete("token").if_version(token.version)).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct State<T> {
    /// The value, if the key has one.
    pub value: Option<T>,
    /// For [`StateWrite::if_version`].
    pub version: Version,
}

impl State<Vec<u8>> {
    #[doc(hidden)]
    pub fn of(stored: protocol::Stored) -> Self {
        Self { value: stored.value.map(|bytes| bytes.0), version: Version(stored.version) }
    }

    #[doc(hidden)]
    pub fn record<T: DeserializeOwned>(self, key: &str) -> Result<State<T>> {
        let value = self.value.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        let value =
            value.map_err(|error| Error::new(format!("the state {key:?} is not the expected record: {error}")))?;
        Ok(State { value, version: self.version })
    }
}

/// A change to one key of the store's state, which all works share.
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// # async fn f(ctx: &Context) -> Result<()> {
/// ctx.write_state(StateWrite::record("cursor", &1200)).await?;
/// ctx.write_state(StateWrite::bytes("logo", std::fs::read("logo.png")?)).await?;
/// ctx.write_state_on_success(StateWrite::delete("draft"))?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct StateWrite(std::result::Result<protocol::Write, String>);

impl StateWrite {
    /// Stores a record, as JSON.
    pub fn record(key: &str, value: &(impl Serialize + ?Sized)) -> Self {
        match crate::json::write(value) {
            Ok(json) => Self::bytes(key, json.get()),
            Err(error) => Self(Err(format!("the state {key:?} cannot be written as JSON: {error}"))),
        }
    }

    /// Stores bytes as they are.
    pub fn bytes(key: &str, value: impl Into<Vec<u8>>) -> Self {
        Self(Ok(protocol::Write { key: key.into(), value: Some(protocol::Bytes(value.into())), expect: None }))
    }

    /// Removes the key.
    pub fn delete(key: &str) -> Self {
        Self(Ok(protocol::Write { key: key.into(), value: None, expect: None }))
    }

    /// Makes the change only if the key is still at `version`.
    pub fn if_version(self, version: Version) -> Self {
        Self(self.0.map(|write| protocol::Write { expect: Some(version.0), ..write }))
    }

    #[doc(hidden)]
    pub fn checked(self) -> Result<protocol::Write> {
        let write = self.0.map_err(Error::permanent)?;
        write.check().map_err(Error::permanent)?;
        Ok(write)
    }
}

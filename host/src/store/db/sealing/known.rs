//! What a store knows of keys: the one row of the table `encryption`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::keys::{Key, label};
use crate::{Result, store::db::unreadable};

/// It stands among the ids for as long as the store takes plain values too.
pub(in crate::store) const PLAIN: &str = "plain";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::store) enum KeyState {
    Sealing,
    /// Nothing new is sealed with it, and `store reseal` has yet to finish.
    Retiring,
    /// No value has it any more.
    Retired,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::store) struct KnownKey {
    pub name: String,
    pub state: KeyState,
}

/// By their ids. Empty until the store is encrypted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::store) struct KnownKeys(pub BTreeMap<String, KnownKey>);

impl KnownKeys {
    pub fn parse(text: Option<&str>) -> Result<Self> {
        let Some(text) = text else { return Ok(Self::default()) };
        serde_json::from_str(text).map_err(|_| unreadable("keys"))
    }

    /// Whether a new value may have this key, or with `PLAIN` none.
    pub fn takes(&self, id: &str) -> bool {
        match self.0.get(id) {
            Some(key) => key.state == KeyState::Sealing,
            None => self.0.is_empty(),
        }
    }

    /// Such a key may have leaked, so it never seals again.
    pub fn has_retired(&self, id: &str) -> bool {
        self.0.get(id).is_some_and(|key| key.state != KeyState::Sealing)
    }

    /// The ids of the keys in these states.
    pub fn ids(&self, states: &[KeyState]) -> Vec<&str> {
        let keys = self.0.iter().filter(|(id, key)| *id != PLAIN && states.contains(&key.state));
        keys.map(|(id, _)| id.as_str()).collect()
    }

    /// Only who has a key that seals may bring in another, so that a mistyped key seals nothing.
    pub fn trusts(&self, keys: &[Key]) -> bool {
        let sealing = self.ids(&[KeyState::Sealing]);
        sealing.is_empty() || keys.iter().any(|key| sealing.contains(&key.id.as_str()))
    }

    pub fn add(&mut self, id: &str, name: &str) {
        self.0.insert(id.into(), KnownKey { name: name.into(), state: KeyState::Sealing });
    }

    pub fn label(&self, id: &str) -> String {
        label(id, self.0.get(id).map_or("", |key| &key.name))
    }
}

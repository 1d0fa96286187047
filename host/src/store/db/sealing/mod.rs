//! Encryption. Users' values are sealed as they go into a statement, and opened as they are taken from a row, so all that
//! stands on `db` has only plain text, and nothing can be sealed twice.
//!
//! A parameter is sealed if it is wrapped in [`secret`]. A column of a result is opened if it has a name of [`SEALED`].
//! SQL may copy such a value whole, and can do nothing else with it.

mod columns;
mod keys;
mod known;

use std::borrow::Cow;

use super::{Cell, CheckedJob, Param, to_json, unreadable};
use crate::{Error, Result, store::types::Heartbeat};
pub(in crate::store) use columns::{SEALED, SealedTable, is_sealed};
pub(in crate::store) use keys::{HEAD_BYTES, MARK, key_of};
pub(crate) use keys::{Key, Keyring};
pub(in crate::store) use known::{KeyState, KnownKeys, PLAIN};

/// It goes before a plain value that starts with `MARK`, which could otherwise pass for a sealed one.
const ESCAPE: &str = "$sealed$$";

/// Marks a parameter as one for a column of [`SEALED`].
pub(in crate::store) fn secret<'a>(value: impl Into<Param<'a>>) -> Param<'a> {
    match value.into() {
        Param::Text(text) => Param::SecretText(text),
        Param::Bytes(bytes) => Param::SecretBytes(bytes),
        other => other,
    }
}

/// The keys of a process, with what the store knew of keys as a transaction began.
#[derive(Default)]
pub(crate) struct Sealer {
    keys: Keyring,
    known: KnownKeys,
    /// `known` as the store has it.
    source: Option<String>,
}

/// A job's payload and meta, as they are stored.
pub(in crate::store) struct StoredJob<'a> {
    pub new: CheckedJob<'a>,
    pub payload: Cow<'a, str>,
    pub meta: Option<String>,
}

impl Sealer {
    pub fn new(keys: Keyring) -> Self {
        Self { keys, ..Self::default() }
    }

    /// Takes the row of the table `encryption`.
    pub fn knowing(self, known: Option<&str>) -> Result<Self> {
        Ok(Self { known: KnownKeys::parse(known)?, source: known.map(Into::into), ..self })
    }

    pub fn keys(&self) -> &Keyring {
        &self.keys
    }

    pub(in crate::store) fn known(&self) -> &KnownKeys {
        &self.known
    }

    pub(in crate::store) fn source(&self) -> Option<&str> {
        self.source.as_deref()
    }

    /// Whether any value may be sealed.
    pub(in crate::store) fn is_on(&self) -> bool {
        !self.keys.is_empty() || self.source.is_some()
    }

    /// `None` leaves values plain. It is the first key, unless `store reseal` has retired that.
    pub fn sealing_key(&self) -> Result<Option<&Key>> {
        match self.keys.iter().find(|key| self.known.takes(&key.id)) {
            None if !self.keys.is_empty() || !self.known.takes(PLAIN) => Err(self.cannot_seal()),
            key => Ok(key),
        }
    }

    pub(in crate::store) fn cannot_seal(&self) -> Error {
        let wanted = Vec::from_iter(self.known.ids(&[KeyState::Sealing]).iter().map(|id| self.known.label(id)));
        Error::missing_key(format!(
            "the store is encrypted with the key {}, {}",
            wanted.join(" or "),
            self.how_to_add_key()
        ))
    }

    /// The end of a sentence about a missing key.
    fn how_to_add_key(&self) -> String {
        match Vec::from_iter(self.keys.iter().map(Key::to_string)).join(", ").as_str() {
            "" => "and no `encryption_keys` are set; set them".into(),
            own => format!("and `encryption_keys` has only {own}; add that key"),
        }
    }

    pub(in crate::store) fn has(&self, id: &str) -> bool {
        self.keys.iter().any(|key| key.id == id)
    }

    /// Whether an operator has given this key up: `store reseal` has retired it, and this process lacks it although it
    /// has one that seals. A key that is merely missing here may be a slip in the configuration.
    pub(in crate::store) fn has_lost(&self, id: &str) -> bool {
        !self.has(id) && self.known.has_retired(id) && self.sealing_key().is_ok()
    }

    /// A warning for each key that values may have and this process has not.
    pub(in crate::store) fn missing_keys(&self) -> Vec<String> {
        let mut ids = self.known.ids(&[KeyState::Sealing, KeyState::Retiring]);
        ids.retain(|id| !self.has(id));
        let warning = |id| {
            format!("jobs wait if they are sealed with the key {}, {}", self.known.label(id), self.how_to_add_key())
        };
        ids.into_iter().map(warning).collect()
    }

    /// The text as it is stored.
    pub fn seal<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        Ok(match self.sealing_key()? {
            Some(key) => key.seal(text.as_bytes()).into(),
            None if text.starts_with(MARK) => format!("{ESCAPE}{text}").into(),
            None => text.into(),
        })
    }

    /// `None` if the parameter goes as it is.
    fn seal_param(&self, param: &Param) -> Result<Option<Cell>> {
        Ok(match *param {
            Param::SecretText(Some(text)) => Some(Cell::Text(self.seal(text)?.into_owned())),
            Param::SecretBytes(Some(bytes)) => match self.sealing_key()? {
                Some(key) => Some(Cell::Bytes(key.seal(bytes).into_bytes())),
                None if is_marked(bytes) => Some(Cell::Bytes([ESCAPE.as_bytes(), bytes].concat())),
                None => None,
            },
            _ => None,
        })
    }

    /// Gives `send` the parameters with their secrets sealed.
    pub(super) fn with_sealed<T>(&self, params: &[Param], send: impl FnOnce(&[Param]) -> Result<T>) -> Result<T> {
        let is_on = self.is_on();
        let changes = |param: &Param| match param {
            Param::SecretText(Some(text)) => is_on || is_marked(text.as_bytes()),
            Param::SecretBytes(Some(bytes)) => is_on || is_marked(bytes),
            _ => false,
        };
        if !params.iter().any(changes) {
            return send(params);
        }
        let sealed = params.iter().map(|param| self.seal_param(param)).collect::<Result<Vec<_>>>()?;
        let params = params.iter().zip(&sealed).map(|(plain, sealed)| sealed.as_ref().map_or(*plain, Cell::as_param));
        send(&Vec::from_iter(params))
    }

    pub(in crate::store) fn seal_job<'a>(&self, new: CheckedJob<'a>) -> Result<StoredJob<'a>> {
        let meta = match new.meta() {
            Some(meta) => Some(self.seal(&meta)?.into_owned()),
            None => None,
        };
        Ok(StoredJob { new, payload: self.seal(new.job.payload.get())?, meta })
    }

    pub(in crate::store) fn seal_report(&self, beat: &Heartbeat) -> Result<Option<String>> {
        let Some(report) = &beat.report else { return Ok(None) };
        Ok(Some(self.seal(&to_json(report))?.into_owned()))
    }

    /// A cell of a result, in plain text.
    pub(super) fn open(&self, column: &str, cell: Cell) -> Result<Cell> {
        let Some(stored) = cell.bytes().filter(|stored| is_marked(stored) && is_sealed(column)) else {
            return Ok(cell);
        };
        let plain = match (stored.strip_prefix(ESCAPE.as_bytes()), key_of(stored)) {
            (Some(plain), _) => plain.to_vec(),
            (_, Some(id)) => self.key(id)?.open(stored).ok_or_else(|| unreadable(column))?,
            (None, None) => return Ok(cell),
        };
        match cell {
            Cell::Text(_) => String::from_utf8(plain).map(Cell::Text).map_err(|_| unreadable(column)),
            _ => Ok(Cell::Bytes(plain)),
        }
    }

    fn key(&self, id: &str) -> Result<&Key> {
        self.keys.iter().find(|key| key.id == id).ok_or_else(|| {
            Error::missing_key(format!(
                "a value is sealed with the key {}, {}",
                self.known.label(id),
                self.how_to_add_key()
            ))
        })
    }
}

fn is_marked(value: &[u8]) -> bool {
    value.starts_with(MARK.as_bytes())
}

/// For `crate::fuzz`: any value comes back as it went in, with a key and with none. What only looks sealed is refused.
#[cfg(any(test, fuzzing))]
pub(crate) fn check_sealed(input: &[u8]) {
    let key = Key::parse("", &"5a".repeat(32)).expect("those are 64 digits");
    let forged = [MARK.as_bytes(), key.id.as_bytes(), b"$", input].concat();
    let with_key = Sealer::new([key].into());
    assert!(with_key.open("payload", Cell::Bytes(forged)).is_err());

    let text = String::from_utf8_lossy(input);
    for sealer in [with_key, Sealer::default()] {
        _ = sealer.open("payload", Cell::Bytes(input.into()));
        for (param, plain) in
            [(secret(input), Cell::Bytes(input.into())), (secret(&*text), Cell::Text(text.to_string()))]
        {
            let stored = sealer.seal_param(&param).expect("the store takes any key").unwrap_or_else(|| plain.clone());
            assert!(!sealer.is_on() || stored.bytes().and_then(key_of).is_some());
            assert_eq!(sealer.open("payload", stored).ok(), Some(plain));
        }
    }
}

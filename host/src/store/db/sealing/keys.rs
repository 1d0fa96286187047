//! The keys that a process has, and the form of a sealed value.
//!
//! That form is `$sealed$ID$BODY`. The body is a nonce, the ciphertext and its tag, in base64. The cipher is
//! XAES-256-GCM, whose nonces of 192 bits are long enough to be drawn at random for any number of values.

use std::{fmt, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use sha2::{Digest, Sha256};
use xaes_256_gcm::{
    Xaes256Gcm,
    aead::{AeadInOut, KeyInit},
};

/// No JSON starts like this.
pub(in crate::store) const MARK: &str = "$sealed$";
const ID_BYTES: usize = 8;
/// The length of all that comes before the body.
pub(in crate::store) const HEAD_BYTES: usize = MARK.len() + ID_BYTES + 1;
const NONCE_BYTES: usize = 24;
const TAG_BYTES: usize = 16;

#[derive(Clone)]
pub(crate) struct Key {
    /// The start of its digest, so that it follows from the key and tells nothing of it.
    pub id: String,
    /// Where it came from, such as a variable. It is for messages, and may be empty.
    pub name: String,
    cipher: Xaes256Gcm,
}

impl Key {
    /// The error is a rule, and does not quote the key.
    pub fn parse(name: &str, digits: &str) -> Result<Self, String> {
        let mut secret = [0; 32];
        hex::decode_to_slice(digits.trim(), &mut secret)
            .map_err(|_| "is not 64 hexadecimal digits; make a key with `openssl rand -hex 32`")?;
        let digest = Sha256::new_with_prefix("workrole key ").chain_update(secret).finalize();
        let id = hex::encode(&digest[..ID_BYTES / 2]);
        Ok(Self { id, name: name.into(), cipher: Xaes256Gcm::new(&secret.into()) })
    }

    pub(super) fn seal(&self, plain: &[u8]) -> String {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let mut body = Vec::with_capacity(NONCE_BYTES + plain.len() + TAG_BYTES);
        body.extend_from_slice(&nonce);
        body.extend_from_slice(plain);
        let tag = self.cipher.encrypt_inout_detached(&nonce.into(), &[], (&mut body[NONCE_BYTES..]).into());
        body.extend_from_slice(&tag.expect("a value is far below the 64 GiB that the cipher takes"));

        let mut sealed = String::with_capacity(HEAD_BYTES + body.len().div_ceil(3) * 4);
        sealed.extend([MARK, &self.id, "$"]);
        STANDARD_NO_PAD.encode_string(&body, &mut sealed);
        sealed
    }

    /// Takes a value that has this key's id. `None` if it has been changed.
    pub(super) fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let mut body = STANDARD_NO_PAD.decode(sealed.get(HEAD_BYTES..)?).ok()?;
        let (nonce, rest) = body.split_first_chunk_mut::<NONCE_BYTES>()?;
        let (text, tag) = rest.split_last_chunk_mut::<TAG_BYTES>()?;
        self.cipher.decrypt_inout_detached(&(*nonce).into(), &[], text.into(), &(*tag).into()).ok()?;
        body.truncate(body.len() - TAG_BYTES);
        body.drain(..NONCE_BYTES);
        Some(body)
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&label(&self.id, &self.name))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What messages call a key.
pub(super) fn label(id: &str, name: &str) -> String {
    if name.is_empty() { id.into() } else { format!("{id} ({name})") }
}

/// The id of the key that a value is sealed with, if it is. Its head is enough.
pub(in crate::store) fn key_of(stored: &[u8]) -> Option<&str> {
    let id = stored.get(..HEAD_BYTES)?.strip_prefix(MARK.as_bytes())?.strip_suffix(b"$")?;
    str::from_utf8(id).ok().filter(|id| id.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// `encryption_keys`. The first seals, and all open.
pub(crate) type Keyring = Arc<[Key]>;

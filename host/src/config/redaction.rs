//! Keeps secrets out of the messages that may quote them.

use std::{collections::BTreeSet, sync::Mutex};

use crate::lock;

/// The encryption keys, and what settings have read from the environment, which like it belongs to the whole process.
static SECRETS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
/// Hiding a shorter value, such as a port, would garble every message.
const SHORTEST_SECRET: usize = 4;

/// Hides what came from the environment, in a plugin's message that may quote a setting.
pub(crate) fn redact(message: &str) -> String {
    let mut message = message.to_owned();
    // In this order, a secret goes before another that it starts with.
    for secret in lock(&SECRETS).iter().rev() {
        message = message.replace(secret, "***");
    }
    message
}

/// Has `redact` hide this too.
pub(super) fn hide(secret: &str) {
    if secret.len() >= SHORTEST_SECRET {
        lock(&SECRETS).extend([secret.escape_debug().to_string(), secret.into()]);
    }
}

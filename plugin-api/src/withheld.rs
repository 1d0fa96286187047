//! The variables that belong to the host, and that no plugin's process or program inherits.

#![allow(missing_docs)] // Not part of the API.

use std::{collections::BTreeSet, sync::Mutex};

use crate::lock;

static TOKENS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub fn withhold(variable: &str) {
    lock(&TOKENS).insert(variable.into());
}

pub fn withheld() -> Vec<String> {
    let fixed = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "WORKROLE_TOKEN"].map(String::from);
    fixed.into_iter().chain(lock(&TOKENS).iter().cloned()).collect()
}

//! Ends sessions before their time: at Sign out, and when their token's secret changes, even if it later changes back.
//!
//! Either holds on this host at once, and on all once the store has it. So neither waits for a store that is locked.

use std::{collections::BTreeMap, sync::Mutex};

use super::session::{self, Session};
use crate::{
    Result,
    config::Access,
    lock,
    store::{
        Reader, Store, Tx,
        admin::sign_outs::{self, Secret},
    },
};

/// What the store keeps as the fingerprint of a token that has been taken out of the configuration.
const REMOVED: i64 = -1;

#[derive(Default)]
pub(super) struct SignOuts {
    /// The fingerprint of each token's secret, as this host last saw it.
    fingerprints: Mutex<BTreeMap<String, i64>>,
    unsaved: Mutex<Vec<Change>>,
}

#[derive(Clone, PartialEq)]
enum Change {
    Ended { session: i64, expires_at: i64 },
    Seen { token: String, secret: Secret },
}

/// A token's secret once a host has seen it with `seen`. The first that is known has ended no session.
fn after(known: Option<Secret>, seen: Secret) -> Secret {
    match known {
        None => Secret { since: 0, ..seen },
        Some(known) if known.mark == seen.mark => known,
        Some(_) => seen,
    }
}

impl SignOuts {
    pub fn end(&self, session: &Session) {
        lock(&self.unsaved).push(Change::Ended { session: session.id, expires_at: session.expires_at });
    }

    /// Notes the secrets that are not those of the last call.
    pub fn note_secrets(&self, access: &Access) {
        let mut fingerprints = lock(&self.fingerprints);
        let mut present = BTreeMap::from_iter(fingerprints.keys().map(|token| (token.clone(), REMOVED)));
        present.extend(access.tokens.iter().map(|token| (token.name.clone(), session::fingerprint(token))));
        for (token, mark) in present {
            if fingerprints.insert(token.clone(), mark) != Some(mark) {
                lock(&self.unsaved).push(Change::Seen { token, secret: Secret { mark, since: session::now() } });
            }
        }
    }

    /// As far as this host knows without the store.
    pub fn is_signed_out(&self, id: i64) -> bool {
        lock(&self.unsaved).iter().any(|change| matches!(change, Change::Ended { session, .. } if *session == id))
    }

    pub async fn is_over(&self, store: &Store, session: &Session) -> Result<bool> {
        let session = session.clone();
        let unsaved = lock(&self.unsaved).clone();
        let look = move |tx: &mut Reader| {
            let mut known = sign_outs::secret(tx, &session.token.name)?;
            for change in &unsaved {
                if let Change::Seen { token, secret } = change
                    && *token == session.token.name
                {
                    known = Some(after(known, *secret));
                }
            }
            // The secret has been another since the session began, and is now the same again.
            let is_back =
                |secret: Secret| secret.mark == session::fingerprint(&session.token) && secret.since > session.began_at;
            Ok(known.is_some_and(is_back) || sign_outs::has(tx, session.id)?)
        };
        store.look_up(look).await
    }

    pub async fn save(&self, store: &Store) -> Result<()> {
        let changes = lock(&self.unsaved).clone();
        if changes.is_empty() {
            return Ok(());
        }
        let own = changes.clone();
        store.write(move |tx| own.iter().try_for_each(|change| write(tx, change))).await?;
        lock(&self.unsaved).retain(|change| !changes.contains(change));
        Ok(())
    }
}

fn write(tx: &mut Tx, change: &Change) -> Result<()> {
    match change {
        Change::Ended { session, expires_at } => sign_outs::add(tx, *session, expires_at - session::now()),
        Change::Seen { token, secret } => {
            let known = sign_outs::secret(tx, token)?;
            sign_outs::set_secret(tx, token, after(known, *secret))
        }
    }
}

//! What has ended the dashboard's sessions before their time. The others need no row.

use crate::{
    Result,
    store::{
        db::{Reader, params, sql},
        queue::Tx,
    },
};

/// The secret that a token has had since a time, by the hosts' own clocks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Secret {
    /// Enough to tell it from another, and too little to test a guess against.
    pub mark: i64,
    pub since: i64,
}

/// The session would have lasted for another `left` milliseconds.
pub(crate) fn add(tx: &mut Tx, session: i64, left: i64) -> Result<()> {
    // Hosts' clocks may be behind the store's.
    let expires_at = tx.now + left + 86_400_000;
    let sql = sql!("INSERT INTO sign_outs (id, expires_at) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    tx.execute(sql, &params![session, expires_at])
}

pub(crate) fn has(tx: &mut Reader, session: i64) -> Result<bool> {
    tx.exists(sql!("SELECT 1 FROM sign_outs WHERE id = $1"), &params![session])
}

pub(crate) fn secret(tx: &mut Reader, token: &str) -> Result<Option<Secret>> {
    let sql = sql!("SELECT mark, since FROM token_secrets WHERE token = $1");
    Ok(tx.query(sql, &params![token], |row| Ok(Secret { mark: row.get("mark")?, since: row.get("since")? }))?.pop())
}

pub(crate) fn set_secret(tx: &mut Tx, token: &str, secret: Secret) -> Result<()> {
    let sql = sql!(
        "INSERT INTO token_secrets (token, mark, since) VALUES ($1, $2, $3)
         ON CONFLICT (token) DO UPDATE SET mark = $2, since = $3"
    );
    tx.execute(sql, &params![token, secret.mark, secret.since])
}

//! The dashboard's sessions that were ended before their time. The others need no row.

use crate::{
    Result,
    store::{
        db::{Reader, params, sql},
        queue::Tx,
    },
};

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

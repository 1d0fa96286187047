//! `store reseal`.

use std::time::{Duration, Instant};

use super::Client;
use crate::{
    Error, Result,
    store::{
        Key, Tx,
        admin::{
            encryption,
            reseal::{COLUMNS, Page, Tally},
        },
    },
};

/// Only rows that stay locked need more than two.
const MOST_PASSES: usize = 10;
const PAUSE: Duration = Duration::from_millis(200);
/// How long it waits for the transactions that were open as it began.
const TRANSACTIONS_TIMEOUT: Duration = Duration::from_secs(60);
/// How often it says how far it has come.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

impl Client {
    /// Seals every value in the store with the first of the `encryption_keys`, and gives the number that it has changed.
    /// The other keys can then be dropped. Hosts may run meanwhile, and if it is stopped it can be run again.
    pub async fn reseal(&self) -> Result<u64> {
        let key = self.store.write(encryption::begin_retiring).await?;
        self.wait_for_open_transactions().await?;
        let mut changed = 0;
        let mut is_done = false;
        let mut unreadable = Vec::new();
        for pass in 0..MOST_PASSES {
            let tally = self.reseal_once(&key).await?;
            changed += tally.were_plain + tally.had_old_key;
            // SQL may have copied a value to a row that the pass had left behind. Plain ones may keep coming, though,
            // for a work with `encrypt = false`.
            is_done = tally.had_old_key + tally.skipped == 0 && (pass > 0 || tally.were_plain == 0);
            unreadable = Vec::from_iter(tally.unreadable.iter().map(|(why, values)| format!("{values} times: {why}")));
            if is_done {
                break;
            }
            tokio::time::sleep(PAUSE).await;
        }
        self.clear_traces().await?;
        let so_far = format!("{changed} values are resealed, but others");
        if !unreadable.is_empty() {
            return Err(Error::failed(format!("{so_far} cannot be opened; {}", unreadable.join("; "))));
        } else if !is_done {
            return Err(Error::conflict(format!(
                "{so_far} stay locked or keep coming; keep the old keys, and run it again"
            )));
        }
        let action = self.action("reseal", format!("the store, with the key {key}"));
        let end = move |tx: &mut Tx| {
            encryption::end_retiring(tx, &key)?;
            action.record_if(tx, changed > 0, None)
        };
        self.store.write(end).await?;
        Ok(changed)
    }

    /// Those that began before the old keys were retired may still write with them.
    async fn wait_for_open_transactions(&self) -> Result<()> {
        let started = Instant::now();
        let mut open = self.store.look_up(|tx| tx.other_transactions()).await?;
        while let Some(transaction) = open.first() {
            let process = transaction.process;
            if started.elapsed() > TRANSACTIONS_TIMEOUT {
                return Err(Error::conflict(format!(
                    "PostgreSQL process {process} has had a transaction open for over a minute, which may yet add values \
                     as they were sealed before; end that, and run it again"
                )));
            }
            tokio::time::sleep(PAUSE).await;
            let still_open = self.store.look_up(|tx| tx.other_transactions()).await?;
            open.retain(|transaction| still_open.contains(transaction));
        }
        Ok(())
    }

    async fn reseal_once(&self, key: &Key) -> Result<Tally> {
        let mut tally = Tally::default();
        let mut logged_at = Instant::now();
        for column in COLUMNS.iter() {
            let mut page = Page::default();
            loop {
                let key = key.clone();
                page = self.store.read(move |tx| column.page_after(tx, &page, &key)).await?;
                if page.is_past_end() {
                    break;
                }
                if page.has_stale() {
                    let page = page.clone();
                    tally.add(self.store.write(move |tx| column.reseal(tx, &page)).await?);
                }
                if logged_at.elapsed() > PROGRESS_INTERVAL {
                    tracing::info!(values = tally.were_plain + tally.had_old_key, "resealing");
                    logged_at = Instant::now();
                }
            }
        }
        Ok(tally)
    }
}

//! Vacuuming the tables that a busy host churns.
//!
//! Autovacuum comes once a minute at best. By then such a host has left a million dead tickets, which every claim steps
//! over, and the tables have grown to hold them. A store that is less busy is left to autovacuum alone.

use std::{
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use super::{Link, Url};
use crate::Result;

/// Gives `name` for each table that has many dead rows, for its kind and its size.
///
/// One of over 1 GiB is left to autovacuum, which paces itself. So is one for which an operator has turned that off.
pub(super) const BLOATED: &str = "
    SELECT churned.name
    FROM (VALUES ('ready', 0.01), ('scheduled', 0.01), ('claims', 0.01), ('turns', 0.01), ('replies', 0.01),
        ('jobs', 0.2), ('outcomes', 0.2), ('attempts', 0.2), ('errors', 0.2), ('logs', 0.2), ('keys', 0.2),
        ('streams', 0.2))
        AS churned (name, share),
    LATERAL (SELECT oid, relpages, reloptions FROM pg_class WHERE oid = churned.name::regclass LIMIT 1) AS stored
    WHERE pg_stat_get_dead_tuples(oid) > 20000 + share * pg_stat_get_live_tuples(oid)
        AND relpages < 131072
        AND (SELECT option_value::boolean FROM pg_options_to_table(reloptions) WHERE option_name = 'autovacuum_enabled')
            IS NOT FALSE";

/// After a vacuum, a host rests this many times as long as it took, and at least `LEAST_REST`.
const REST: u32 = 10;
const LEAST_REST: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(60);

/// Each vacuum has a thread and a connection for as long as it takes, so that nothing waits behind it.
pub(super) struct Vacuum {
    url: Arc<Url>,
    /// It gives the time of the next.
    running: Option<JoinHandle<Instant>>,
    not_before: Instant,
}

impl Vacuum {
    pub fn new(url: Url) -> Self {
        Self { url: url.into(), running: None, not_before: Instant::now() }
    }

    pub fn is_due(&mut self) -> bool {
        if let Some(finished) = self.running.take_if(|thread| thread.is_finished()) {
            self.not_before = finished.join().unwrap_or_else(|_| Instant::now() + AFTER_FAILURE);
        }
        self.running.is_none() && self.not_before <= Instant::now()
    }

    /// The tables are those of `BLOATED`.
    pub fn start(&mut self, schema: &str, tables: &[String]) {
        self.not_before = Instant::now() + LEAST_REST;
        if tables.is_empty() {
            return;
        }
        let tables = Vec::from_iter(tables.iter().map(|table| format!("\"{schema}\".{table}"))).join(", ");
        let url = self.url.clone();
        let thread = std::thread::Builder::new().name("workrole-vacuum".into()).spawn(move || {
            let started = Instant::now();
            let rest = match vacuum(&url, &tables) {
                Ok(()) => LEAST_REST.max(REST * started.elapsed()),
                Err(error) => {
                    tracing::info!(%error, "cannot vacuum the store's tables, so they are left to autovacuum");
                    AFTER_FAILURE.max(REST * started.elapsed())
                }
            };
            Instant::now() + rest
        });
        self.running = thread.ok();
    }
}

/// It skips a table that another host is at. Giving pages back would lock a table, and they are soon reused.
fn vacuum(url: &Url, tables: &str) -> Result<()> {
    let mut link = Link::open(url, drop)?;
    link.wire.limit = TIMEOUT;
    link.run_script(&format!("VACUUM (SKIP_LOCKED, TRUNCATE false, PARALLEL 0) {tables}"))
}

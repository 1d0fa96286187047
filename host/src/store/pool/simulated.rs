//! A store for the simulator: the real SQL, with no thread, and with time and chance as inputs.

use std::sync::{Arc, Mutex};

use super::requests::execute;
use crate::{
    Result,
    store::{
        db::{
            Access, Cell, Cursors, Driver, OldStore, Sqlite, connect_sqlite,
            sealing::{Key, MARK, SEALED, Sealer},
        },
        queue::Tx,
        types::{Reply, Request},
        workflows::settle,
    },
};

pub(crate) struct Simulated {
    db: Sqlite,
    cursors: Mutex<Cursors>,
    sealer: Arc<Sealer>,
    random: fastrand::Rng,
}

impl Simulated {
    pub fn new(seed: u64) -> Self {
        let db = connect_sqlite(None, OldStore::Upgrade).unwrap();
        Self { db, cursors: Mutex::default(), sealer: Arc::default(), random: fastrand::Rng::with_seed(seed) }
    }

    /// From now on it seals, and notes each plain value that is written.
    pub fn encrypted(mut self) -> Self {
        for (table, column) in SEALED.iter().flat_map(|it| it.columns.iter().map(|column| (it.name, column))) {
            for change in ["INSERT", "UPDATE"] {
                let trigger = format!(
                    "CREATE TRIGGER {table}_{column}_{change} AFTER {change} ON {table}
                     WHEN CAST(substr(NEW.{column}, 1, {}) AS TEXT) <> '{MARK}'
                     BEGIN INSERT INTO plain_values VALUES ('{table}.{column}'); END",
                    MARK.len()
                );
                self.db.query_text("CREATE TABLE IF NOT EXISTS plain_values (place TEXT)", &[]).unwrap();
                self.db.query_text(&trigger, &[]).unwrap();
            }
        }
        Self { sealer: Sealer::new([Key::parse("", &"7".repeat(64)).unwrap()].into()).into(), ..self }
    }

    /// The columns that have been given a plain value although the store is encrypted.
    pub fn plain_columns(&mut self) -> Vec<String> {
        if !self.sealer.is_on() {
            return Vec::new();
        }
        self.db
            .query_text("SELECT DISTINCT place FROM plain_values", &[])
            .unwrap()
            .decode(|row| row.get("place"))
            .unwrap()
    }

    /// One transaction, which is rolled back if `op` fails.
    pub fn run<T>(&mut self, now: i64, op: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        self.db.fixed_time = Some(now);
        self.db.begin(Access::WRITE)?;
        let mut tx = Tx::new(&mut self.db, &self.cursors, self.sealer.clone(), now, self.random.u64(..));
        let result = op(&mut tx).and_then(|result| {
            settle(&mut tx)?;
            tx.commit()?;
            Ok(result)
        });
        assert!(self.db.rollback());
        result
    }

    /// A transaction that leaves no trace, not even in the random numbers that follow.
    pub fn rehearse<T>(&mut self, now: i64, op: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        self.db.fixed_time = Some(now);
        self.db.begin(Access::WRITE)?;
        let result = op(&mut Tx::new(&mut self.db, &Mutex::default(), self.sealer.clone(), now, 0));
        assert!(self.db.rollback());
        result
    }

    pub fn answer(&mut self, now: i64, request: &Request) -> Result<Reply> {
        let Request::Heartbeat(beat) = request else {
            return self.run(now, |tx| execute(tx, request));
        };
        self.db.fixed_time = Some(now);
        self.db.commit_heartbeat(beat, self.sealer.seal_report(beat)?.as_deref()).map(Reply::Heartbeat)
    }

    /// The rows of a query, with `None` for whatever is no integer.
    pub fn ints(&mut self, sql: &str) -> Vec<Vec<Option<i64>>> {
        let int = |cell: &Cell| if let Cell::Int(value) = cell { Some(*value) } else { None };
        self.db.query_text(sql, &[]).unwrap().iter().map(|row| row.iter().map(int).collect()).collect()
    }
}

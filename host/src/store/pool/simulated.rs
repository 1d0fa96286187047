//! A store for the simulator: the real SQL, with no thread, and with time and chance as inputs.

use std::sync::Mutex;

use super::requests::execute;
use crate::{
    Result,
    store::{
        db::{Access, Cell, Cursors, Driver, sqlite::Sqlite},
        migrate::{OldStore, connect_sqlite},
        queue::Tx,
        types::{Reply, Request},
        workflows::settle,
    },
};

pub(crate) struct Simulated {
    db: Sqlite,
    cursors: Mutex<Cursors>,
    random: fastrand::Rng,
}

impl Simulated {
    pub fn new(seed: u64) -> Self {
        let db = connect_sqlite(None, OldStore::Upgrade).unwrap();
        Self { db, cursors: Mutex::default(), random: fastrand::Rng::with_seed(seed) }
    }

    /// One transaction, which is rolled back if `op` fails.
    pub fn run<T>(&mut self, now: i64, op: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        self.db.fixed_time = Some(now);
        self.db.begin(Access::WRITE)?;
        let mut tx = Tx::new(&mut self.db, &self.cursors, now, self.random.u64(..));
        let result = op(&mut tx).and_then(|result| settle(&mut tx).and_then(|()| tx.commit()).map(|_| result));
        assert!(self.db.rollback());
        result
    }

    /// A transaction that leaves no trace, not even in the random numbers that follow.
    pub fn rehearse<T>(&mut self, now: i64, op: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        self.db.fixed_time = Some(now);
        self.db.begin(Access::WRITE)?;
        let result = op(&mut Tx::new(&mut self.db, &Mutex::default(), now, 0));
        assert!(self.db.rollback());
        result
    }

    pub fn answer(&mut self, now: i64, request: &Request) -> Result<Reply> {
        let Request::Heartbeat(beat) = request else {
            return self.run(now, |tx| execute(tx, request));
        };
        self.db.fixed_time = Some(now);
        self.db.commit_heartbeat(beat).map(Reply::Heartbeat)
    }

    /// The rows of a query, with `None` for whatever is no integer.
    pub fn ints(&mut self, sql: &str) -> Vec<Vec<Option<i64>>> {
        let int = |cell: &Cell| if let Cell::Int(value) = cell { Some(*value) } else { None };
        self.db.query_text(sql, &[]).unwrap().iter().map(|row| row.iter().map(int).collect()).collect()
    }
}

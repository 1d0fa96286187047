//! A driver that counts what is asked of another.

use std::cell::Cell;

use super::*;
use crate::store::db::{OpenTransaction, Param, ParamRows, Rows, Sql, Statements, TicketRanges, sealing::StoredJob};

pub(super) struct CountingDriver<'a> {
    pub inner: &'a mut dyn Driver,
    pub calls: &'a Cell<usize>,
    /// Takes the name of a method.
    pub is_counted: fn(&str) -> bool,
}

macro_rules! counted {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $($argument: $type),*) -> $result {
            if (self.is_counted)(stringify!($name)) {
                self.calls.update(|calls| calls + 1);
            }
            self.inner.$name($($argument),*)
        })*
    };
}

impl Driver for CountingDriver<'_> {
    counted! {
        fn begin(access: Access) -> Result<i64>;
        fn flush() -> Result<()>;
        fn commit(wake: Wake) -> Result<()>;
        fn rollback() -> bool;
        fn query(sql: Sql, rows: &mut dyn Iterator<Item = &[Param]>) -> Result<Rows>;
        fn query_several(queries: &[(Sql, &[Param])]) -> Result<Vec<Rows>>;
        fn execute(sql: Sql, rows: &mut dyn Iterator<Item = &[Param]>) -> Result<()>;
        fn query_bulk(text: &'static str, rows: ParamRows, most: usize) -> Result<Rows>;
        fn execute_bulk(text: &'static str, rows: ParamRows) -> Result<()>;
        fn enqueue(jobs: &[StoredJob], now: i64) -> Result<Vec<Enqueued>>;
        fn take_ready(spans: TicketRanges) -> Result<Rows>;
        fn commit_heartbeat(beat: &Heartbeat, report: Option<&str>) -> Result<HeartbeatReply>;
        fn commit_enqueue(job: &StoredJob, known_keys: Option<&str>) -> Result<Option<Enqueued>>;
        fn other_transactions() -> Result<Vec<OpenTransaction>>;
        fn clock() -> Result<i64>;
        fn try_lock(name: &str) -> Result<bool>;
        fn maintain() -> Result<Swept>;
        fn scrub() -> ();
        fn last_id() -> Result<JobId>;
        fn skip_ids(last: JobId) -> Result<()>;
        fn query_text(text: &str, params: &[Param]) -> Result<Rows>;
        fn load(table: &str, rows: &Rows) -> Result<()>;

    }

    fn known_keys(&self) -> Option<&str> {
        self.inner.known_keys()
    }

    fn statements(&self) -> &'static Statements {
        self.inner.statements()
    }
}

//! What a database must provide.

use std::time::Duration;

use workrole_plugin::{__private::protocol, Enqueued, JobId};

use super::{NO_GROUP, Param, ParamRows, Rows, Sql, Statements, Wake, earliest, sealing::StoredJob};
use crate::{
    Result,
    store::types::{Heartbeat, HeartbeatReply, Swept},
};

/// One connection.
///
/// A statement that gives nothing back may be queued, and sent with the next that does. Its error then comes from that
/// later call, or from the commit.
pub(in crate::store) trait Driver {
    /// Starts a transaction, checks the format, and gives the store's clock in milliseconds.
    fn begin(&mut self, access: Access) -> Result<i64>;
    /// The row of the table `encryption`, as the latest `begin` has found it.
    fn known_keys(&self) -> Option<&str>;
    /// Sends the statements that are queued.
    fn flush(&mut self) -> Result<()>;
    /// Commits, and wakes other processes. Unless the error is `Uncertain`, nothing was written.
    fn commit(&mut self, wake: Wake) -> Result<()>;
    /// False if the connection is of no further use.
    fn rollback(&mut self) -> bool;

    /// Runs the query with each row of parameters, in one round trip, and joins what they find.
    fn query(&mut self, sql: Sql, rows: &mut dyn Iterator<Item = &[Param]>) -> Result<Rows>;
    /// Runs different queries in one round trip, and gives what each finds.
    fn query_several(&mut self, queries: &[(Sql, &[Param])]) -> Result<Vec<Rows>>;
    /// Like `query`, for a statement that gives nothing back.
    fn execute(&mut self, sql: Sql, rows: &mut dyn Iterator<Item = &[Param]>) -> Result<()>;

    fn statements(&self) -> &'static Statements;
    /// Runs one of its own statements over all the rows, until it has found `most`.
    fn query_bulk(&mut self, text: &'static str, rows: ParamRows, most: usize) -> Result<Rows>;
    fn execute_bulk(&mut self, text: &'static str, rows: ParamRows) -> Result<()>;

    /// Adds the jobs, as if one after another, by the rules for keys. The ids of new jobs rise in their order.
    fn enqueue(&mut self, jobs: &[StoredJob], now: i64) -> Result<Vec<Enqueued>>;
    /// Removes tickets that no other transaction has locked, span after span, and gives their jobs in any order. It
    /// adds no job once the payloads have reached [`CLAIM_BYTES`].
    fn take_ready(&mut self, spans: TicketRanges) -> Result<Rows>;

    /// A whole transaction, in as few round trips as can be: a host holds its row for no longer than the server takes.
    /// `report` is the beat's, as it is stored.
    ///
    /// A host that joins starts no earlier than the latest heartbeat of the others. If the clock has just stepped back,
    /// and soon steps forward again, a rescuer that saw neither step would otherwise take it for dead.
    fn commit_heartbeat(&mut self, beat: &Heartbeat, report: Option<&str>) -> Result<HeartbeatReply>;
    /// The same for a job that has neither a key nor a batch. It wakes other processes. It does nothing if it has no
    /// shorter way than a transaction like any other, or if the store no longer has these `known_keys`.
    fn commit_enqueue(&mut self, job: &StoredJob, known_keys: Option<&str>) -> Result<Option<Enqueued>>;

    /// A time that no visible commit is later than, unless the clock has stepped back.
    fn clock(&mut self) -> Result<i64>;
    /// Takes a lock of this name until the transaction ends, unless another has it.
    fn try_lock(&mut self, name: &str) -> Result<bool>;
    /// The open transactions of others that may yet write by what they have read of the store's keys.
    fn other_transactions(&mut self) -> Result<Vec<OpenTransaction>>;
    /// Housekeeping, about once a second.
    fn maintain(&mut self) -> Result<Swept>;
    /// Sees that what this transaction deletes is gone from the files too, as far as a client can.
    fn scrub(&mut self);

    /// The highest id ever given to a job.
    fn last_id(&mut self) -> Result<JobId>;
    /// Sees that no id up to this one is given again, even with its job gone.
    fn skip_ids(&mut self, last: JobId) -> Result<()>;
    /// Runs a query that was put together at run time. Only a copy of whole tables needs that.
    fn query_text(&mut self, text: &str, params: &[Param]) -> Result<Rows>;
    /// Adds whole rows from another store.
    fn load(&mut self, table: &str, rows: &Rows) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(in crate::store) enum Access {
    /// It sees one snapshot.
    Read,
    /// A longer wait for a row that another transaction holds ends in `ErrorKind::Busy`.
    Write {
        #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
        lock_wait: Duration,
    },
}

impl Access {
    pub const WRITE: Self = Self::Write { lock_wait: Duration::from_millis(50) };
}

#[derive(PartialEq)]
pub(crate) struct OpenTransaction {
    /// On the server.
    pub process: i64,
    pub id: String,
}

/// A job that has been checked, on its way into the store.
#[derive(Clone, Copy)]
pub(in crate::store) struct CheckedJob<'a> {
    pub job: &'a protocol::Job,
    /// The id of its batch, which cannot end before this transaction has.
    pub batch: Option<i64>,
    pub links: Links<'a>,
}

/// Who, beside the queue, has a stake in a job. `schema.sql` explains each.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::store) struct Links<'a> {
    pub max_attempts: Option<u32>,
    /// How long from now its caller waits.
    pub timeout: Option<i64>,
    pub caller: Option<i64>,
    pub workflow: Option<i64>,
    pub erased_with: Option<i64>,
    pub compensated: Option<&'a str>,
}

impl CheckedJob<'_> {
    pub fn group(&self) -> &str {
        self.job.options().group.as_deref().unwrap_or(NO_GROUP)
    }

    pub fn meta(&self) -> Option<String> {
        let meta = &self.job.options().meta;
        if meta.is_empty() { None } else { Some(super::to_json(meta)) }
    }

    pub fn keep_key(&self) -> Option<i64> {
        self.job.options().keep_key.map(|time| time.max(0))
    }

    /// NULL takes no room in the rows of all other jobs.
    pub fn keep_always(&self) -> Option<i64> {
        if self.job.options().keep_key_always { Some(1) } else { None }
    }

    /// How long from now an attempt may start.
    pub fn expires(&self) -> Option<i64> {
        earliest(self.job.options().expires, self.links.timeout)
    }
}

/// No job is added to a claim whose payloads have reached this size, which keeps a host's memory flat.
pub(in crate::store) const CLAIM_BYTES: usize = 2 << 20;

/// A part of a group's ready jobs, in the order in which they start.
#[derive(Clone, Copy)]
pub(in crate::store) struct TicketRange<'a> {
    pub group: &'a str,
    pub highest_priority: i64,
    pub lowest_priority: i64,
    pub first_job: JobId,
    pub last_job: JobId,
    /// The most jobs to take from it.
    pub most: usize,
}

impl<'a> TicketRange<'a> {
    pub fn whole(group: &'a str) -> Self {
        Self {
            group,
            highest_priority: i64::MAX,
            lowest_priority: i64::MIN,
            first_job: 0,
            last_job: JobId::MAX,
            most: usize::MAX,
        }
    }

    pub fn one(group: &'a str, priority: i64, job: JobId) -> Self {
        Self { group, highest_priority: priority, lowest_priority: priority, first_job: job, last_job: job, most: 1 }
    }
}

/// What a claim takes from one queue.
#[derive(Clone, Copy)]
pub(in crate::store) struct TicketRanges<'a> {
    pub queue: &'a str,
    pub spans: &'a [TicketRange<'a>],
    /// The most jobs in all.
    pub most: usize,
    /// Takes nothing if a group of the queue has a turn, or has changed.
    pub yields_to_groups: bool,
}

//! What a database must provide.
//!
//! Shared SQL is written for PostgreSQL, with `$1` parameters, `= ANY($1)` for lists and `FOR UPDATE` where rows must
//! be locked. It uses only 64-bit integers, text and bytes; a sum is cast back with `CAST(.. AS BIGINT)`. A job's state
//! is its name in capitals, and `state + 0` keeps a planner from reading all of a state's index where an id is known.
//! The view `jobs` has every job, and is only for reading by id.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    rc::Rc,
    time::{Duration, Instant},
};

use workrole_plugin::{__private::protocol, JobId};

use super::{
    notifier::Wake,
    row::{Param, Row, values},
    types::{Heartbeat, HeartbeatReply, Swept},
};
use crate::{Error, JobState, Result};

/// The layout of the tables. Each step from one format to the next is a migration in every driver.
pub(crate) const FORMAT: i64 = 3;
/// A payload up to this size stands in its job's row. A larger one is written once, apart.
pub(super) const INLINE_BYTES: usize = 256;
/// A job's payload, wherever it is.
pub(super) const PAYLOAD: &str = "coalesce(payload, (SELECT payload FROM payloads WHERE job = id))";
/// The due time of a job that only its workflow's inbox can wake, or the end of its key's holder.
pub(super) const NEVER: i64 = i64::MAX;
/// The start of 2026. An earlier clock is itself the wrong one, as on a machine that has not yet heard the time.
pub(super) const BELIEVABLE: i64 = 1_767_225_600_000;
/// A smaller step back of the clock delays too little to matter.
pub(super) const SLACK: i64 = 2000;
/// How long a write waits for a row that another transaction holds.
pub(super) const LOCK_WAIT: Duration = Duration::from_millis(50);

/// The columns of `counts`: first the jobs in each state, in the order of `JobState`, then the totals.
pub(super) const COUNTS: [&str; 11] = [
    "scheduled",
    "ready",
    "running",
    "done",
    "dead",
    "cancelled",
    "successes",
    "failures",
    "claims",
    "waited",
    "expired",
];

/// What a transaction adds to each queue's counts.
pub(super) type Counts = BTreeMap<String, [i64; COUNTS.len()]>;

pub(super) fn check_format(found: i64) -> Result<()> {
    if found <= FORMAT {
        return Ok(());
    }
    Err(Error::too_new(format!(
        "the store has format {found}, and this release knows only up to {FORMAT}; upgrade workrole"
    )))
}

/// One connection. A wait for another transaction's lock on a row must be short, and end in `ErrorKind::Busy`.
pub(super) trait Driver {
    /// Starts a transaction, checks the format, and gives the store's clock in milliseconds. One that only reads sees
    /// one snapshot.
    fn begin(&mut self, writes: bool) -> Result<i64>;
    /// Adds to the queues' counts, commits, and wakes other processes.
    fn commit(&mut self, counts: &Counts, wake: Wake) -> Result<()>;
    /// False if the connection is of no further use.
    fn rollback(&mut self) -> bool;
    /// In place of `LOCK_WAIT`, for the transactions to come.
    fn set_lock_wait(&mut self, _wait: Duration) {}
    /// A time that no visible commit is later than, unless the clock has stepped back.
    fn clock(&mut self, begun: i64) -> Result<i64> {
        Ok(begun)
    }

    fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>>;
    /// Gives the number of rows changed.
    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64>;
    /// Runs a query for each row of the batch, in one round trip, until `most` rows are found. It must have a `LIMIT`
    /// or lock its rows.
    fn query_each(&mut self, sql: &str, batch: Batch, most: usize) -> Result<Vec<Row>>;
    /// Runs a statement for each row of the batch, in one round trip. `FOR EACH` stands where a `FROM` would, and `==`
    /// compares the key, whose first column alone must find few rows. No two may change the same row.
    fn execute_each(&mut self, sql: &str, batch: Batch) -> Result<()>;
    /// Moves the job of each row, whose first parameter is its id, in one round trip. Says for each whether it has.
    fn move_each(&mut self, how: &Move, batch: Batch) -> Result<Vec<bool>>;

    /// Adds rows to `waiting`, and gives their ids, which rise in their order.
    fn insert(&mut self, jobs: &[Insert], now: i64) -> Result<Vec<JobId>>;
    /// Makes the move `CLAIM`, and gives the jobs' `CLAIMED` columns in any order.
    fn claim(&mut self, take: &Take, now: i64) -> Result<Vec<Row>>;
    /// Takes a lock of this name until the transaction ends, unless another has it. One writer needs none.
    fn try_lock(&mut self, _name: &str) -> Result<bool> {
        Ok(true)
    }
    /// For a driver whose indexes keep dead entries for as long as someone may see them.
    fn cursors(&mut self) -> Option<&mut Cursors> {
        None
    }
    /// A whole transaction in one round trip, for a driver that has round trips.
    fn heartbeat(&mut self, _beat: &Heartbeat) -> Option<Result<HeartbeatReply>> {
        None
    }
    /// The same for one job without a key or options. It wakes other processes.
    fn enqueue(&mut self, _job: &protocol::Job) -> Option<Result<JobId>> {
        None
    }

    /// Housekeeping, about once a second.
    fn maintain(&mut self) -> Result<Swept>;

    /// The highest id ever given to a job.
    fn last_id(&mut self) -> Result<JobId>;
    /// Sees that no id up to this one is given.
    fn skip_ids(&mut self, last: JobId) -> Result<()>;
    /// Notes that a job with this id was deleted, for a driver whose ids could otherwise come again.
    fn retire(&mut self, _id: JobId) -> Result<()> {
        Ok(())
    }
    /// Notes that this transaction erases on demand, for a driver that can then clear the old bytes from its files.
    fn note_erasure(&mut self) {}
    /// Adds whole rows from another store. A null comes as `Param::Int`, whatever its column.
    fn load(&mut self, table: &str, rows: &[Vec<Param>]) -> Result<()>;
}

/// Rows of parameters, one after another.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub params: &'a [Param<'a>],
    pub width: usize,
}

/// Who, beside the queue, has a stake in a job.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct JobLinks {
    pub max_attempts: Option<i64>,
    pub caller: Option<i64>,
    pub expires_at: Option<i64>,
    pub workflow: Option<i64>,
}

pub(super) struct Insert<'a> {
    pub job: &'a protocol::Job,
    pub state: JobState,
    pub run_at: i64,
    pub links: JobLinks,
    pub meta: Option<String>,
}

impl<'a> Insert<'a> {
    pub const COLUMNS: &'static str = "queue, state, priority, key, created_at, run_at, timed_at, size, payload, \
                                       max_attempts, caller, expires_at, workflow, grp, batch, keep_key, meta";

    /// For `COLUMNS`.
    pub fn values(&self, now: i64) -> [Param<'_>; 17] {
        let (Self { job, state, run_at, links, .. }, options) = (self, self.job.options());
        values![
            &job.queue,
            *state,
            i64::from(job.priority),
            &job.key,
            now,
            *run_at,
            self.timed_at(now),
            self.size() as i64,
            self.inline_payload(),
            links.max_attempts,
            links.caller,
            self.expires_at(now),
            links.workflow,
            &options.group,
            &options.batch,
            options.keep_key,
            &self.meta
        ]
    }

    pub fn timed_at(&self, now: i64) -> Option<i64> {
        (self.job.at.is_none() && (now + 1..NEVER).contains(&self.run_at)).then_some(now)
    }

    pub fn expires_at(&self, now: i64) -> Option<i64> {
        self.job.options().expires.map(|after| now.saturating_add(after)).into_iter().chain(self.links.expires_at).min()
    }

    pub fn size(&self) -> usize {
        self.job.payload.get().len()
    }

    pub fn inline_payload(&self) -> Option<&'a str> {
        (self.size() <= INLINE_BYTES).then(|| self.job.payload.get())
    }
}

/// Where a job's row stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Table {
    Waiting,
    Running,
    Finished,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::Waiting, Self::Running, Self::Finished];

    pub fn of(state: JobState) -> Self {
        match state {
            JobState::Scheduled | JobState::Ready => Self::Waiting,
            JobState::Running => Self::Running,
            _ => Self::Finished,
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["waiting", "running", "finished"][*self as usize])
    }
}

/// How a job's row goes from one table to another.
pub(super) struct Move<'a> {
    pub from: Table,
    pub to: Table,
    /// The columns that change, or that only the new table has, with their values.
    pub set: &'a [(&'a str, &'a str)],
    /// What must hold for the old row.
    pub condition: &'a str,
}

impl Move<'_> {
    /// All of the statement that writes the new rows but its `FROM`.
    pub fn insert(&self) -> String {
        const COMMON: &str = "id queue priority key created_at run_at started_at token attempts max_attempts \
                              interruptions strikes own_process caller expires_at workflow size payload error progress \
                              grp batch keep_key meta";
        let kept = COMMON.split(' ').filter(|column| self.set.iter().all(|(changed, _)| changed != column));
        let (columns, values): (Vec<_>, Vec<_>) =
            kept.map(|column| (column, column)).chain(self.set.iter().copied()).unzip();
        format!("INSERT INTO {} ({}) SELECT {}", self.to, columns.join(", "), values.join(", "))
    }
}

/// A token is made of the time, and of `chance` where two servers' clocks may differ. A count would come again, with the
/// job's id, on a replica that was promoted while it lagged.
pub(super) fn token(now: i64, chance: i64) -> i64 {
    now * 1000 + chance % 1000
}

/// The token of a job's next claim: `$4`, unless that would not rise.
pub(super) const TOKEN: &str = "CASE WHEN token < $4 THEN $4 ELSE token + 1 END";

/// It takes the owner, the time and the token as `$2`, `$3` and `$4`. A job that has expired is about to be cancelled.
pub(super) const CLAIM: Move = Move {
    from: Table::Waiting,
    to: Table::Running,
    set: &[("token", TOKEN), ("owner", "$2"), ("started_at", "CASE WHEN expires_at <= $3 THEN started_at ELSE $3 END")],
    condition: "",
};

pub(super) struct Take<'a> {
    pub queue: &'a str,
    pub owner: i64,
    pub which: Which<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Which<'a> {
    /// Up to this many ready jobs, by priority and then age, unless a group of the queue has a turn.
    Next(usize, #[cfg_attr(not(feature = "postgres"), allow(dead_code))] &'a [Stretch]),
    /// These, which are locked.
    Chosen(&'a [JobId]),
}

/// No job is added to a claim whose payloads have reached this size, which keeps a host's memory flat.
pub(super) const CLAIM_BYTES: usize = 2 << 20;

/// A part of a queue's order: the priorities from the first down to the second, from the id that is the third.
pub(super) type Stretch = [i64; 3];
pub(super) const WHOLE: Stretch = [i64::MAX, i64::MIN, 0];

/// Where one connection's claims resume.
#[derive(Default)]
pub(super) struct Cursors {
    pub is_on: bool,
    /// For each queue and priority, the id from which to look.
    pub floors: BTreeMap<String, BTreeMap<i64, JobId>>,
    /// When next to look a little behind them, and all the way.
    pub look_back: [Option<Instant>; 2],
}

/// What a claim gives of a job, between its id and new token and its payload.
pub(super) const CLAIMED: &str = "key, keep_key, grp, batch, caller, workflow, priority, attempts, max_attempts, \
    interruptions, strikes, own_process, meta, \
    CASE WHEN id > (SELECT value FROM properties WHERE name = 'last_format_1_job') THEN created_at END, run_at, expires_at";
/// Whether a group of the queue `$1` has a turn.
pub(super) const HAS_TURN: &str = "EXISTS (SELECT 1 FROM turns WHERE queue = $1 AND due_at IS NULL)";

/// Statements as one database spells them.
#[derive(Default)]
pub(super) struct Translations(HashMap<String, Rc<str>>);

impl Translations {
    /// States become literals, since a parameter would keep a planner from a partial index.
    pub fn get(&mut self, sql: &str, dialect: impl FnOnce(String) -> String) -> Rc<str> {
        if let Some(known) = self.0.get(sql) {
            return known.clone();
        }
        let number =
            |sql: String, state: &JobState| sql.replace(&state.as_str().to_uppercase(), &(*state as i64).to_string());
        let translated = dialect(JobState::ALL.iter().fold(sql.into(), number));
        self.0.entry(sql.into()).or_insert(translated.into()).clone()
    }
}

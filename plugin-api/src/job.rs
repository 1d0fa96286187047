use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, limits, protocol};

/// A job's number in its store. It is never reused.
pub type JobId = i64;

/// A job to be enqueued.
///
/// ```
/// # use {std::time::Duration, workrole_plugin::NewJob};
/// let job = NewJob::new("send-mail", "ada@example.com").priority(5).delay(Duration::from_secs(60)).key("welcome-ada");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewJob(std::result::Result<protocol::Job, String>);

impl NewJob {
    /// A job for `queue`. A payload that cannot be serialised, or breaks a limit, is reported by the enqueue.
    pub fn new(queue: &str, payload: &(impl Serialize + ?Sized)) -> Self {
        Self(match crate::json::write(payload) {
            Ok(payload) => Ok(protocol::Job::new(queue, payload)),
            Err(error) => Err(format!("the payload cannot be written as JSON: {error}")),
        })
    }

    /// Orders the job within its queue: higher runs first. The default is 0.
    pub fn priority(self, priority: i32) -> Self {
        Self(self.0.map(|job| protocol::Job { priority, ..job }))
    }

    /// Runs the job no sooner than this long after it is stored.
    pub fn delay(self, delay: Duration) -> Self {
        Self(self.0.map(|job| protocol::Job { delay: limits::millis(delay), at: None, ..job }))
    }

    /// Runs the job no sooner than this time, by the store's clock.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// let new_year = NewJob::new("greet", "all").at(UNIX_EPOCH + Duration::from_secs(1_893_456_000));
    /// ```
    pub fn at(self, time: SystemTime) -> Self {
        Self(self.0.map(|job| protocol::Job { delay: 0, at: Some(millis_since_1970(time)), ..job }))
    }

    /// Makes the job unique: while one with this key is unfinished in the queue, an enqueue returns that one's id.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self(self.0.map(|job| protocol::Job { key: Some(key.into()), ..job }))
    }

    /// What an enqueue does when the [`key`](Self::key) is taken. With a delay, `Replace` is a debounce.
    ///
    /// ```
    /// # use {std::time::Duration, workrole_plugin::{NewJob, OnDuplicate}};
    /// let job = NewJob::new("index", &7).key("doc-7").delay(Duration::from_secs(5)).on_duplicate(OnDuplicate::Replace);
    /// ```
    pub fn on_duplicate(self, rule: OnDuplicate) -> Self {
        self.with(|options| options.replace = rule == OnDuplicate::Replace)
    }

    /// Keeps the [`key`](Self::key) taken for this long after the job is done, for messages that are delivered twice.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// let job = NewJob::new("payment", &500).key("event-9041").keep_key(Duration::from_hours(24));
    /// ```
    pub fn keep_key(self, time: Duration) -> Self {
        self.with(|options| options.keep_key = Some(limits::millis(time)))
    }

    /// Like [`keep_key`](Self::keep_key), and also after the job is dead or cancelled.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// let job = NewJob::new("payment", &500).key("event-9041").keep_key_always(Duration::from_hours(24));
    /// ```
    pub fn keep_key_always(self, time: Duration) -> Self {
        self.keep_key(time).with(|options| options.keep_key_always = true)
    }

    /// Says whose job it is: a tenant, an account, a document. Groups take turns, and can be limited and ordered.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// let job = NewJob::new("sync", &7).group("acme").batch("sync-17").meta("user", "ada");
    /// ```
    pub fn group(self, group: impl Into<String>) -> Self {
        self.with(|options| options.group = Some(group.into()))
    }

    /// Counts the job in this batch, which the first job opens.
    pub fn batch(self, batch: impl Into<String>) -> Self {
        self.with(|options| options.batch = Some(batch.into()))
    }

    /// Cancels the job in place of any attempt that would start later than this after the enqueue.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// let job = NewJob::new("send-code", "4711").expires(Duration::from_mins(5));
    /// ```
    pub fn expires(self, after: Duration) -> Self {
        self.with(|options| options.expires = Some(limits::millis(after)))
    }

    /// Adds a string beside the payload. Follow-ups, calls and compensations inherit it.
    pub fn meta(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|options| _ = options.meta.insert(name.into(), value.into()))
    }

    /// Says which limit the job breaks, for which an enqueue would refuse it and all that come with it.
    ///
    /// ```
    /// # use workrole_plugin::prelude::*;
    /// assert!(NewJob::new("import", &"x".repeat(5 << 20)).check().is_err());
    /// ```
    pub fn check(&self) -> Result<()> {
        self.0.as_ref().map_err(Error::permanent)?.check().map_err(Error::permanent)
    }

    fn with(mut self, set: impl FnOnce(&mut protocol::JobOptions)) -> Self {
        if let Ok(job) = &mut self.0 {
            set(job.options_mut());
        }
        self
    }

    #[doc(hidden)]
    pub fn checked(self) -> Result<protocol::Job> {
        let job = self.0.map_err(Error::permanent)?;
        job.check().map_err(Error::permanent)?;
        Ok(job)
    }
}

pub(crate) fn millis_since_1970(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX)
}

/// What an enqueue does when its key is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDuplicate {
    /// Adds nothing.
    #[default]
    Keep,
    /// A holder that waits takes the new payload and time. Behind one that runs, one successor waits.
    Replace,
}

impl std::str::FromStr for OnDuplicate {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word.to_ascii_lowercase().as_str() {
            "keep" => Ok(Self::Keep),
            "replace" => Ok(Self::Replace),
            _ => Err(format!("{:?} is not a rule for duplicates; use keep or replace", limits::excerpt(word))),
        }
    }
}

/// What came of an enqueue.
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// # async fn f(ctx: &Context) -> Result<()> {
/// let job = ctx.submit(NewJob::new("reindex", &()).key("all")).await?;
/// tracing::info!(job.id, job.created);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Enqueued {
    /// The new job, or the one that has its key.
    pub id: JobId,
    /// False if the key was taken, also where its holder has taken the new payload.
    pub created: bool,
}

impl Enqueued {
    #[doc(hidden)]
    pub fn new(id: JobId, created: bool) -> Self {
        Self { id, created }
    }
}

/// How a batch ended: the payload of its last job, and what [`Workflow::batch`](crate::Workflow::batch) gives.
///
/// ```
/// use workrole_plugin::prelude::*;
///
/// #[work(name = "summary")]
/// async fn summary(_ctx: &Context, ended: EndedBatch<String>) -> Result<String> {
///     Ok(format!("To {}: {} rows were imported, and {} failed", ended.data, ended.done, ended.dead))
/// }
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EndedBatch<T = ()> {
    /// Its name.
    pub batch: String,
    /// How many of its jobs succeeded.
    pub done: u64,
    /// How many failed for good.
    pub dead: u64,
    /// How many were cancelled, or expired.
    pub cancelled: u64,
    /// What it was closed with.
    pub data: T,
}

/// The payload of a compensation job: what a work's `compensate` queue gets when one of its jobs is dead.
///
/// ```
/// use workrole_plugin::{DeadJob, prelude::*};
///
/// #[work(name = "ship", attempts = 3, compensate = "unship")]
/// async fn ship(_ctx: &Context, order: u64) -> Result<()> {
///     Err(Error::new(format!("no carrier takes order {order}")))
/// }
///
/// #[work(name = "unship")]
/// async fn unship(ctx: &Context, dead: DeadJob<u64>) -> Result<()> {
///     tracing::warn!("job {} has failed: {}", dead.id, dead.error);
///     ctx.enqueue_on_success(NewJob::new("refund", &dead.payload))
/// }
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadJob<T> {
    /// The dead job.
    pub id: JobId,
    /// Its queue.
    pub queue: String,
    /// Its payload.
    pub payload: T,
    /// Its last error.
    pub error: String,
}

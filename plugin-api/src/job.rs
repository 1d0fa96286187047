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
        Self(match serde_json::value::to_raw_value(payload) {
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
    pub fn at(self, time: SystemTime) -> Self {
        let at = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().div_ceil(1_000_000);
        Self(self.0.map(|job| protocol::Job { delay: 0, at: Some(at.try_into().unwrap_or(i64::MAX)), ..job }))
    }

    /// Makes the job unique: while one with this key is unfinished in the queue, an enqueue returns that one's id.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self(self.0.map(|job| protocol::Job { key: Some(key.into()), ..job }))
    }

    #[doc(hidden)]
    pub fn checked(self) -> Result<protocol::Job> {
        self.0.and_then(|job| job.check().map(|()| job)).map_err(Error::permanent)
    }
}

/// The payload of a compensation job: what a work's `compensate` queue gets when one of its jobs is dead.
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

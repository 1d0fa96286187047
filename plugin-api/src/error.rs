use std::{fmt, time::Duration};

use crate::{
    limits,
    protocol::{End, Hold, How, Json, RunId},
};

/// The result of a work.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a run failed, and what the host should do about it.
///
/// Any error or string converts into one with `?` or `.into()`, and then counts as a failed attempt.
///
/// ```
/// # use {std::time::*, workrole_plugin::prelude::*};
/// fn outcome(status: &str) -> Result<()> {
///     match status.parse::<u16>()? {
///         200 => Ok(()),
///         401 => Err(Error::unavailable("our key was revoked")),
///         404 => Err(Error::permanent("there is no such customer")),
///         429 => Err(Error::later(Duration::from_secs(30))),
///         other => Err(Error::new(format!("the server said {other}"))),
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Error {
    pub(crate) class: Class,
    pub(crate) message: String,
    /// The workflow's step whose failure this is.
    pub(crate) step: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Class {
    Retry,
    Permanent,
    Later(Duration, Option<Hold>),
    Unavailable,
    Fatal,
    Conflict,
    Split,
}

impl Error {
    /// A failed attempt. The job is tried again, after a backoff, while it has attempts left.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::of(Class::Retry, message)
    }

    /// A failure that another attempt would not mend. The job is dead at once.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self::of(Class::Permanent, message)
    }

    /// Not now: the job runs again after `delay`, and uses no attempt.
    pub fn later(delay: Duration) -> Self {
        Self::put_off(delay, None)
    }

    /// Like [`later`](Self::later), and no host starts this work for that long. It is for an API that answers 429.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// fn too_many_requests(retry_after: Duration, is_tenants_own_quota: bool) -> Error {
    ///     if is_tenants_own_quota { Error::hold_group(retry_after) } else { Error::hold_work(retry_after) }
    /// }
    /// ```
    pub fn hold_work(delay: Duration) -> Self {
        Self::put_off(delay, Some(Hold::Work))
    }

    /// Like [`later`](Self::later), and no host starts a job of this one's [group](crate::NewJob::group) for that long.
    /// A job without a group holds no other.
    pub fn hold_group(delay: Duration) -> Self {
        Self::put_off(delay, Some(Hold::Group))
    }

    fn put_off(delay: Duration, hold: Option<Hold>) -> Self {
        Self::of(Class::Later(delay, hold), format_args!("try again in {}", humantime::format_duration(delay)))
    }

    /// The fault is the work's, and any job would meet it, as with a password that has expired. The work is backed off,
    /// `workrole status` shows this message, and the job uses no attempt.
    ///
    /// A job that keeps saying so while others succeed fails like any other.
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::of(Class::Unavailable, message)
    }

    /// The host cannot go on. It counts a failed attempt, drains, and exits non-zero with this message.
    pub fn fatal(message: impl fmt::Display) -> Self {
        Self::of(Class::Fatal, message)
    }

    /// Puts words in front, and keeps all else: what the host does about it, and which step `workflow retry` runs again.
    ///
    /// ```
    /// # use workrole_plugin::prelude::*;
    /// assert_eq!(Error::permanent("no funds").context("cannot order").to_string(), "cannot order: no funds");
    /// ```
    #[must_use]
    pub fn context(self, words: impl fmt::Display) -> Self {
        Self { message: format!("{words}: {}", self.message), ..self }
    }

    /// Whether a [`StateWrite`](crate::StateWrite) was refused because the key is not at the expected version.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// let take = StateWrite::record("leader", "us").if_version(workrole_plugin::Version::ABSENT);
    /// match ctx.write_state(take).await {
    ///     Err(error) if error.is_conflict() => tracing::info!("another was first"),
    ///     other => other?,
    /// }
    /// # Ok(()) }
    /// ```
    pub fn is_conflict(&self) -> bool {
        self.class == Class::Conflict
    }

    /// As the host is told, with the delay of `later`.
    pub(crate) fn how(&self) -> (How, Option<i64>) {
        match self.class {
            Class::Retry | Class::Conflict => (How::Failed, None),
            Class::Permanent => (How::Permanent, None),
            Class::Later(delay, _) => (How::Later, Some(limits::millis(delay))),
            Class::Unavailable => (How::Unavailable, None),
            Class::Fatal => (How::Fatal, None),
            Class::Split => (How::Split, None),
        }
    }

    pub(crate) fn hold(&self) -> Option<Hold> {
        if let Class::Later(_, hold) = self.class { hold } else { None }
    }

    pub(crate) fn of(class: Class, message: impl fmt::Display) -> Self {
        Self { class, message: message.to_string(), step: None }
    }
}

/// The message that ends a run with this result.
pub(crate) fn end(id: RunId, result: Result<Option<Json>>) -> End {
    let error = match result {
        Ok(result) => return End { result, ..End::new(id, How::Done) },
        Err(error) => error,
    };
    let (how, delay) = error.how();
    let hold = error.hold();
    End { delay, hold, step: error.step.map(Into::into), ..End::error(id, how, &error.message) }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()).take(16) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self { class: Class::Retry, message, step: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.class, self.message)
    }
}

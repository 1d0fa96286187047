//! The durable state, and the only place with SQL.
//!
//! An operation is a function of a [`Tx`], or of a [`Reader`] if it changes nothing. The modules stand in layers, and
//! none imports from one below it in this list.
//!
//! The compiler holds them to this much:
//!
//! - The two drivers and the migrations are private to `db`. All else has only its interface.
//! - Only `queue` gets at the `Writer` in a `Tx`, and so at the statements that move a job.
//! - `rules` and `views` are given a `Reader`, with which no operation that takes a `Tx` can be called.
//! - What a folder keeps to itself is `pub(super)`. Only what clients and the engine use is `pub(crate)`.
//!
//! The order of the rest is a convention. Rust can narrow an item only to a module that contains it, so what `workflows`
//! offers to `runs`, or to a client, is in reach of `queue` too. Only separate crates would forbid that.

// What a host and its store exchange.
pub(crate) mod history;
pub(crate) mod types;
// The two databases, and bringing one to the present format.
mod db;
// What may start.
pub(crate) mod rules;
// Jobs, from enqueue to their end.
pub(crate) mod queue;
// What stands on the queue.
pub(crate) mod schedules;
pub(crate) mod streams;
pub(crate) mod workflows;
// What runs and hosts ask for.
pub(crate) mod hosts;
pub(crate) mod runs;
// What people are shown.
pub(crate) mod views;
// What people and time bring about.
pub(crate) mod admin;
pub(crate) mod upkeep;
// The connections that run it all.
mod pool;

#[cfg(test)]
mod conformance;

#[cfg(any(test, feature = "web"))]
pub(crate) use db::sealing::Sealer;
pub(crate) use db::sealing::{Key, Keyring};
pub(crate) use db::{FORMAT, Listener, Location, OldStore, Reader, existing_format, random_id};
#[cfg(all(any(test, fuzzing), feature = "postgres"))]
pub(crate) use db::{check_libpq_files, check_url};
#[cfg(any(test, fuzzing))]
pub(crate) use db::{check_page, check_sealed};

#[cfg(test)]
pub(crate) use pool::Simulated;
pub(crate) use pool::{NameLookup, Store};
pub(crate) use queue::Tx;

/// For an operation that checks many requests, and then serves those that passed together. It puts their `answers` back
/// among the refusals, in the order of the requests.
fn with_refusals<T, E>(checks: Vec<Result<(), E>>, answers: impl IntoIterator<Item = T>) -> Vec<Result<T, E>> {
    let mut answers = answers.into_iter();
    let next = |check: Result<(), E>| check.map(|()| answers.next().expect("each request that passed is answered"));
    checks.into_iter().map(next).collect()
}

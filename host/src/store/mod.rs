//! The durable state, and the only place with SQL.
//!
//! An operation is a function of a [`Tx`], written once in the SQL that SQLite and PostgreSQL share. A driver adds what
//! differs. The modules below stand in layers, and none imports from a later layer, nor two from each other.

// Plain data.
mod notifier;
mod row;
pub(crate) mod types;

// The drivers.
mod driver;
mod location;
mod migration;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(all(any(test, fuzzing), feature = "postgres"))]
pub(crate) use postgres::check_url;
mod sqlite;

// The operations.
mod alerts;
pub(crate) mod audit;
pub(crate) mod batches;
pub(crate) mod calls;
mod claims;
pub(crate) mod clock;
pub(crate) mod completion;
mod cursors;
mod declarations;
mod enqueue;
pub(crate) mod erasing;
pub(crate) mod groups;
pub(crate) mod hosts;
pub(crate) mod jobs;
pub(crate) mod keys;
pub(crate) mod limits;
pub(crate) mod listing;
pub(crate) mod logs;
mod maintenance;
mod names;
pub(crate) mod permits;
mod promotion;
pub(crate) mod receipts;
pub(crate) mod reloads;
pub(crate) mod remote;
mod requests;
mod retention;
pub(crate) mod samples;
pub(crate) mod schedules;
mod search;
#[cfg(feature = "web")]
pub(crate) mod sign_outs;
pub(crate) mod state;
pub(crate) mod status;
mod successors;
mod sync;
mod transitions;
pub(crate) mod turns;
mod tx;
pub(crate) mod workflows;
mod writes;

// The connections that run them.
mod connection;
pub(crate) mod copy;
mod handle;
#[cfg(test)]
mod simulated;
mod task;

#[cfg(test)]
mod conformance;

pub(crate) use driver::FORMAT;
pub(crate) use handle::Store;
pub(crate) use location::Location;
pub(crate) use notifier::{Listener, random_id};
pub(crate) use tx::Tx;
#[cfg(test)]
pub(crate) use {requests::execute, simulated::Simulated};

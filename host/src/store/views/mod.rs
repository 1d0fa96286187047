//! What people and programs are shown: lists, status and search. All of it takes a transaction that cannot write.

pub(crate) mod audit;
pub(crate) mod batches;
pub(crate) mod groups;
pub(crate) mod instances;
pub(crate) mod jobs;
pub(crate) mod listing;
pub(crate) mod samples;
mod sealed_search;
pub(crate) mod search;
pub(crate) mod signals;
pub(crate) mod startable;
pub(crate) mod status;
#[cfg(feature = "web")]
pub(crate) mod streams;
pub(super) mod waiting;

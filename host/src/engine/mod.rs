//! What a host decides, and the thin runtime that carries it out.
//!
//! The `core` is given the time and an input, and gives outputs and the time of its next timer. It does no I/O, reads
//! no clock, and draws its random numbers from a seed. Its components know only `types`, in which they speak to each
//! other. `docs/architecture.md` has the map.

mod completer;
mod core;
mod dispatcher;
pub(crate) mod journal;
mod lifecycle;
mod maintenance;
mod membership;
mod requests;
mod runs;
mod runtime;
#[cfg(test)]
mod simulator;
mod supervisor;
#[cfg(test)]
mod testkit;
mod types;

#[cfg(feature = "web")]
pub(crate) use runtime::{BUCKETS, Metrics};
pub(crate) use runtime::{Extras, Handle, start};
pub(crate) use types::{Goal, Input};

//! What runs, callers and HTTP claimers write on a job's behalf: outcomes, effects, state, logs and calls.

pub(crate) mod calls;
pub(super) mod fences;
pub(crate) mod receipts;
pub(crate) mod remote;
mod saves;
pub(crate) mod state;
pub(super) mod writes;

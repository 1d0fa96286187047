//! The HTTP API, the dashboard, health and metrics.
//!
//! `server` listens. A request passes `connections`, `guard` and `peer` (who asks), `rights` (what they may), `limits`
//! (how much at once) and then one of `routes`. `responses` bounds what waits to be read. `direct` serves the API's
//! routes with no server, for `workrole pipe`.

mod api;
mod app;
mod caller;
mod connections;
mod dashboard;
mod direct;
mod error;
mod guard;
mod headers;
mod health;
mod limits;
mod metrics;
mod openapi;
mod peer;
mod responses;
mod rights;
mod routes;
mod server;
mod session;
mod sign_in;
mod sign_outs;
mod throttle;

pub(crate) use direct::DirectApi;
pub(crate) use limits::FOLLOWERS;
pub use server::Server;
#[cfg(any(test, fuzzing))]
pub(crate) use session::check_cookies;

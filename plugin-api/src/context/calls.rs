//! Request and reply.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

use super::Context;
use crate::{NewJob, Result, limits, protocol::Request};

impl Context {
    /// Sends a request to a queue work and waits up to a minute for its reply. Meanwhile this run holds no slot.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// let root: f64 = ctx.call("sqrt", &2.0).await?;
    /// # Ok(()) }
    /// ```
    pub async fn call<R: DeserializeOwned>(&self, queue: &str, request: &(impl Serialize + ?Sized)) -> Result<R> {
        self.call_job(NewJob::new(queue, request), Duration::from_secs(60)).await
    }

    /// Like [`call`](Self::call), with a priority and a timeout. Dropping the future withdraws the request.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// let root: f64 = ctx.call_job(NewJob::new("sqrt", &2.0).priority(9), Duration::from_secs(5)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn call_job<R: DeserializeOwned>(&self, request: NewJob, timeout: Duration) -> Result<R> {
        self.ask(&Request::Call { job: request.checked()?, timeout: limits::millis(timeout) }).await
    }
}

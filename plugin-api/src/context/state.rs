//! The state that all works share.

use serde::de::DeserializeOwned;

use super::Context;
use crate::{
    Error, Result, State, StateWrite, limits, lock,
    protocol::{Effects, Request, Stored},
};

/// Past so many reads of one run, a conflict on a later one uses an attempt.
const MOST_VERSIONS: usize = 10_000;

impl Context {
    /// Reads a record from the store's state.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// let cursor: u64 = ctx.state("cursor").await?.value.unwrap_or(0);
    /// let logo: Option<Vec<u8>> = ctx.state_bytes("logo").await?.value;
    /// # Ok(()) }
    /// ```
    pub async fn state<T: DeserializeOwned>(&self, key: &str) -> Result<State<T>> {
        self.state_bytes(key).await?.record(key)
    }

    /// Reads bytes from the store's state.
    pub async fn state_bytes(&self, key: &str) -> Result<State<Vec<u8>>> {
        limits::key(key).map_err(Error::permanent)?;
        let stored: Stored = self.ask(&Request::Read { key: key.into() }).await?;
        let mut pending = lock(&self.0.pending);
        if pending.versions_read.len() < MOST_VERSIONS {
            pending.versions_read.push((key.into(), stored.version));
        }
        Ok(State::of(stored))
    }

    /// Changes the store's state now. A failed version check is an error with [`Error::is_conflict`].
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// ctx.write_state(StateWrite::record("cursor", &1200)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn write_state(&self, write: StateWrite) -> Result<()> {
        self.commit(Effects { writes: vec![write.checked()?], ..Effects::default() }).await.map(drop)
    }

    /// Changes the store's state in the same commit as this run's success, so exactly once.
    ///
    /// If another run has changed the key since this one read it, nothing is recorded and the job runs again, without
    /// using an attempt.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// let count = ctx.state::<u64>("count").await?;
    /// let next = StateWrite::record("count", &(count.value.unwrap_or(0) + 1));
    /// ctx.write_state_on_success(next.if_version(count.version))?;
    /// # Ok(()) }
    /// ```
    pub fn write_state_on_success(&self, write: StateWrite) -> Result<()> {
        let write = write.checked()?;
        // A second write to a key replaces the first, whose version check would otherwise defeat its own.
        self.attach(|effects| match effects.writes.iter_mut().find(|earlier| earlier.key == write.key) {
            Some(earlier) => {
                earlier.value = write.value;
                earlier.expect = write.expect.or(earlier.expect);
            }
            None => effects.writes.push(write),
        })
    }
}

//! Starting instances, and signalling them.

use serde::Serialize;

use super::Context;
use crate::{
    Error, NewJob, Result,
    json::encode,
    protocol::{
        Effects,
        workflow::{Signal, Start},
    },
};

impl Context {
    /// Starts the instance of a workflow with this key, unless there is one, and gives its id.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// ctx.start_workflow("refund", "order-17", &500).await?;
    /// ctx.start_workflow_on_success("survey", "order-17", &())?;
    /// # Ok(()) }
    /// ```
    pub async fn start_workflow(&self, name: &str, key: &str, input: &(impl Serialize + ?Sized)) -> Result<i64> {
        Ok(self.commit_one(Effects { starts: vec![checked_start(name, key, input)?], ..Effects::default() }).await?.id)
    }

    /// Like [`start_workflow`](Self::start_workflow), in the same commit as this run's success.
    pub fn start_workflow_on_success(&self, name: &str, key: &str, input: &(impl Serialize + ?Sized)) -> Result<()> {
        let start = checked_start(name, key, input)?;
        self.attach(|effects| effects.starts.push(start))
    }

    /// Sends a signal to an instance. It is kept until a wait for that name takes it.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// ctx.signal("refund", "order-17", "approval", &true).await?;
    /// ctx.signal_on_success("order", "order-17", "shipped", &())?;
    /// # Ok(()) }
    /// ```
    pub async fn signal(&self, name: &str, key: &str, signal: &str, data: &(impl Serialize + ?Sized)) -> Result<()> {
        self.commit(Effects { signals: vec![checked_signal(name, key, signal, data)?], ..Effects::default() })
            .await
            .map(drop)
    }

    /// Like [`signal`](Self::signal), in the same commit as this run's success. If the instance is missing or has
    /// ended, the attempt fails.
    pub fn signal_on_success(
        &self,
        name: &str,
        key: &str,
        signal: &str,
        data: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        let signal = checked_signal(name, key, signal, data)?;
        self.attach(|effects| effects.signals.push(signal))
    }
}

pub(crate) fn checked_start(name: &str, key: &str, input: &(impl Serialize + ?Sized)) -> Result<Start> {
    let start = Start { key: key.into(), job: NewJob::new(name, input).checked()?, detached: false };
    start.check().map_err(Error::permanent)?;
    Ok(start)
}

fn checked_signal(workflow: &str, key: &str, name: &str, data: &(impl Serialize + ?Sized)) -> Result<Signal> {
    let signal =
        Signal { workflow: workflow.into(), key: key.into(), name: name.into(), data: encode("signal", data)? };
    signal.check().map_err(Error::permanent)?;
    Ok(signal)
}

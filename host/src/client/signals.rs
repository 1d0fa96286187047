//! Sending signals, and telling their senders what has become of them.

use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep};
use workrole_plugin::__private::protocol::workflow::Signal;

use super::{Client, checked, workflows::instance};
use crate::{Instance, InstanceState, NewJob, Result, Time, store::views::signals::Fate};

/// Why a signal has not done what its sender expects.
pub(crate) struct SignalWarning {
    pub warning: String,
    /// A wait for it is open, and the instance has only yet to run.
    #[cfg_attr(not(feature = "web"), expect(dead_code))]
    pub is_pending: bool,
}

impl Client {
    /// How long a person waits to hear what has become of a signal.
    pub(crate) const SIGNAL_WAIT: Duration = Duration::from_secs(2);

    /// Sends a signal to an instance. It is kept until a wait for that name takes it.
    pub async fn signal(&self, name: &str, key: &str, signal: &str, data: &(impl Serialize + ?Sized)) -> Result<()> {
        self.signal_and_watch(name, key, signal, data, Duration::ZERO).await.map(drop)
    }

    /// Gives a warning if, within `wait`, it turns out that the signal will not do what its sender expects.
    pub(crate) async fn signal_and_watch(
        &self,
        name: &str,
        key: &str,
        signal: &str,
        data: &(impl Serialize + ?Sized),
        wait: Duration,
    ) -> Result<Option<SignalWarning>> {
        let message = checked(NewJob::new(signal, data))?;
        let action = self.action("signal", format!("{signal:?} to {}", instance(name, key)?));
        let signal = Signal { workflow: name.into(), key: key.into(), name: message.queue, data: message.payload };
        let sent = self.store.signal(signal.clone(), action).await?;
        let began = Instant::now();
        while !wait.is_zero() {
            sleep(began.elapsed().clamp(Duration::from_millis(5), Duration::from_millis(100))).await;
            // The signal is stored, and must not look failed just because this does.
            match self.store.fate(signal.clone(), sent).await {
                Ok(Fate::Kept { instance, is_served: true })
                    if instance.state == InstanceState::Running && began.elapsed() < wait => {}
                Ok(Fate::Kept { instance, .. }) => return Ok(Some(untaken(&instance, &signal.name, Time(sent.at)))),
                Ok(Fate::Rejected(why)) => {
                    let warning = format!("its data was rejected, and the wait goes on: {why}");
                    return Ok(Some(SignalWarning { warning, is_pending: false }));
                }
                Ok(Fate::Taken) | Err(_) => break,
            }
        }
        Ok(None)
    }
}

fn untaken(it: &Instance, signal: &str, sent: Time) -> SignalWarning {
    let awaited = || it.at.iter().filter_map(|open| open.signal.as_deref());
    let Some(wait) = it.at.iter().find(|open| open.signal.as_deref() == Some(signal)) else {
        let others = Vec::from_iter(awaited().take(5).map(|name| format!("{name:?}"))).join(" and ");
        let warning = match it.state {
            state if state.is_finished() || state == InstanceState::Compensating => {
                format!("it came too late: no wait has taken it, and the instance is {state}")
            }
            _ if others.is_empty() => format!("nothing waits for {signal:?} now, so it is kept until something does"),
            _ => format!("nothing waits for {signal:?}, so it is only kept; the instance waits for {others}"),
        };
        return SignalWarning { warning, is_pending: false };
    };
    let end = match wait.on_timeout.as_deref() {
        Some("remind") => wait.deadline,
        Some(_) => wait.until,
        None => None,
    };
    let (warning, is_pending) = match end {
        Some(end) if end < sent => (format!("it came too late: the time of its wait was up at {end}"), false),
        _ if it.state == InstanceState::Parked => ("the instance is parked, so it is only kept".into(), false),
        _ => ("the instance has not run since, so nothing has read its data yet".into(), true),
    };
    SignalWarning { warning, is_pending }
}

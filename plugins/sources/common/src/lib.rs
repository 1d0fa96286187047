//! What workrole's sources share. It is no API for others.
//!
//! A source works in rounds: it receives messages, commits a job for each under the message's id, and only then
//! acknowledges them. Whatever breaks a round, the broker delivers its messages again, and their keys absorb the repeat.
//!
//! All of that happens in `has_work`. A run needs a slot, for which it may wait for hours, and a broker counts it against
//! a message that is held for long. So a source takes no slot while it waits, and holds no message between two turns.

#[cfg(feature = "http")]
pub mod http;
mod message;
mod pace;
mod settings;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use workrole_plugin::prelude::*;
use workrole_tls::{Trust, rustls};

use message::Arrival;
pub use message::{Message, TRACE_CONTEXT};
pub use pace::RoundSize;
use pace::{Next, Pace};
pub use settings::{Ahead, Format, Period, QueueName, Target};

/// No round begins this long after the host has asked, so that a pause or a new configuration takes hold.
const TURN: Duration = Duration::from_secs(3);
/// For connecting and receiving, with the longest wait for a message. The host gives `has_work` 30 seconds.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(24);
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(10);
/// A round is committed in parts of about this many bytes of payloads.
const COMMIT_BYTES: usize = 16 << 20;

/// One connection to one queue of a broker. It is dropped after any error, which leaves its messages to come again.
pub trait Broker: Send + Sized {
    type Settings: Send + Sync;

    const ROUND: RoundSize;

    /// Finds the credentials afresh, so that those which were mended or replaced are picked up.
    fn connect(settings: &Self::Settings) -> impl Future<Output = Result<Self>> + Send;

    /// Takes up to `most` messages. A broker that can wait for the first does so for `wait`.
    fn receive(&mut self, most: usize, wait: Duration) -> impl Future<Output = Result<Vec<Message>>> + Send;

    /// Removes all that the latest `receive` gave.
    fn acknowledge(&mut self) -> impl Future<Output = Result<()>> + Send;
}

pub struct Source<B: Broker> {
    settings: B::Settings,
    target: Target,
    state: Mutex<State<B>>,
}

/// The host may end a turn at any point, so a round marks itself as failed first, and takes that back at its end.
struct State<B> {
    broker: Option<B>,
    pace: Pace,
}

impl<B: Broker> Source<B> {
    /// An idle source asks at least once in `longest_wait`. For a broker that waits, that is 20 seconds at most.
    pub fn new(settings: B::Settings, target: Target, longest_wait: Duration) -> Self {
        let pace = Pace::new(B::ROUND, target.ahead.0, longest_wait, Instant::now());
        Self { settings, target, state: Mutex::new(State { broker: None, pace }) }
    }

    /// Moves messages to jobs for a while, and says whether to go on at once.
    pub async fn take_turn(&self, ctx: &Context) -> Result<bool> {
        let state = &mut *self.state.lock().await;
        let began = Instant::now();
        while began.elapsed() < TURN {
            if state.pace.is_backing_off(Instant::now()) || ctx.is_cancelled() {
                return Ok(false);
            }
            // This comes first, so that no message is taken while the store is away.
            let waiting = ctx.waiting(&self.target.queue.0).await?;
            match state.pace.next(waiting, Instant::now()) {
                Next::Ask { most, wait } => {
                    if self.round(ctx, state, most, wait).await? == 0 {
                        return Ok(false);
                    }
                }
                Next::LookAgain(after) => sleep(after).await,
                Next::Full => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Gives the number of messages.
    async fn round(&self, ctx: &Context, state: &mut State<B>, most: usize, wait: Duration) -> Result<usize> {
        let asked = Instant::now();
        let kept = state.broker.take();
        state.pace.expect_failure();
        let receive = async {
            let mut broker = match kept {
                Some(broker) => broker,
                None => B::connect(&self.settings).await?,
            };
            let messages = broker.receive(most, wait).await?;
            Ok((broker, messages))
        };
        // A stop ends the wait for messages, but lets those that have come be committed and acknowledged.
        let (mut broker, messages) = tokio::select! {
            received = within(RECEIVE_TIMEOUT, receive) => received?,
            () = ctx.cancelled() => return Ok(0),
        };
        let count = messages.len();
        let bytes = messages.iter().map(|message| message.body.len()).sum();
        if count > 0 {
            self.commit(ctx, messages).await?;
            within(ACKNOWLEDGE_TIMEOUT, broker.acknowledge()).await?;
        }
        state.broker = Some(broker);
        state.pace.received(count, bytes, wait, asked, Instant::now());
        Ok(count)
    }

    async fn commit(&self, ctx: &Context, messages: Vec<Message>) -> Result<()> {
        let mut jobs = Vec::new();
        let mut unfit = Vec::new();
        let mut bytes = 0;
        for message in messages {
            match message.into_job(&self.target, ctx.work()) {
                Arrival::Job { job, size } => {
                    jobs.push(job);
                    bytes += size;
                }
                Arrival::Unfit { job, why } => unfit.push(submit_dead(ctx, job, why)),
            }
            if bytes >= COMMIT_BYTES {
                submit(ctx, std::mem::take(&mut jobs)).await?;
                bytes = 0;
            }
        }
        submit(ctx, jobs).await?;
        // Side by side they share commits. One after another, a round of them could outlast its turn.
        try_join_all(unfit).await.map(drop)
    }
}

async fn submit_dead(ctx: &Context, job: NewJob, why: String) -> Result<()> {
    let dead = ctx.submit_dead(job, &why).await?;
    if dead.created {
        tracing::warn!(job = dead.id, "a message cannot be a payload, so its job is dead: {why}");
    }
    Ok(())
}

async fn submit(ctx: &Context, jobs: Vec<NewJob>) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    let repeats = ctx.submit_all(jobs).await?.iter().filter(|job| !job.created).count();
    if repeats > 0 {
        tracing::info!(repeats, "messages came whose ids have had their jobs, so they get no others");
    }
    Ok(())
}

async fn within<T>(limit: Duration, action: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::new(format!("the broker did not answer within {} seconds", limit.as_secs()));
    timeout(limit, action).await.map_err(late)?
}

/// Trusts the system's authorities and those in `ca_file`.
pub fn tls(ca_file: Option<&Path>) -> Result<rustls::ClientConfig> {
    let trust = Trust::system_and(ca_file).map_err(|why| format!("cannot use the `ca_file`: {why}"))?;
    Ok(trust.client(rustls::DEFAULT_VERSIONS)?.with_no_client_auth())
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

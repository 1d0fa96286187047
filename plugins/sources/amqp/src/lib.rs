//! A workrole source that turns each message of an AMQP 0-9-1 queue, such as RabbitMQ's, into a job: the template `amqp`.

mod connection;
mod content;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod queue;

use std::{path::PathBuf, time::Duration};

use serde::Deserialize;
use workrole_plugin::prelude::*;
use workrole_source::{Ahead, Format, Period, QueueName, Source, Target};

use queue::{Address, Name, Queue};

const LONGEST_WAIT: Duration = Duration::from_secs(16);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    url: Address,
    source: Name,
    queue: QueueName,
    #[serde(default)]
    format: Format,
    #[serde(default)]
    ahead: Ahead,
    keep_key: Option<Period>,
    subscribe: Option<bool>,
    ca_file: Option<PathBuf>,
}

struct Amqp(Source<Queue>);

impl Construct for Amqp {
    type Settings = Settings;

    async fn new(settings: Settings) -> Result<Self> {
        let Settings { url, source, queue, format, ahead, keep_key, subscribe, ca_file } = settings;
        let own = queue::Settings { address: url, name: source, subscribe, ca_file };
        Ok(Self(Source::new(own, Target { queue, format, ahead, keep_key }, LONGEST_WAIT)))
    }
}

#[work(name = "amqp", template, priority = 1000, poll = "100ms", backoff = "1s")]
impl Work for Amqp {
    async fn has_work(&self, ctx: &Context) -> Result<bool> {
        self.0.take_turn(ctx).await
    }

    /// After a run, the host gives the next turn at once.
    async fn run(&self, _ctx: &Context) -> Result<()> {
        Ok(())
    }
}

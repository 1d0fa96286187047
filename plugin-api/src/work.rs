//! The traits that authors implement.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Context, Result};

/// Runs once per host instance, before any other work. It is for outside effects, such as tables and folders: it does
/// not run again when the plugin's process restarts, so what lives in memory belongs in [`Construct::new`].
///
/// ```
/// use workrole_plugin::prelude::*;
///
/// #[derive(Default)]
/// struct CreateInbox;
///
/// #[work(name = "create-inbox")]
/// impl OneTimeWork for CreateInbox {
///     async fn run(&self, _ctx: &Context) -> Result<()> {
///         Ok(std::fs::create_dir_all("inbox")?)
///     }
/// }
/// ```
pub trait OneTimeWork: Send + Sync + 'static {
    /// Does the work. An error at start stops the host.
    fn run(&self, ctx: &Context) -> impl Future<Output = Result<()>> + Send;
}

/// Finds its own work: in a folder, a table or any broker.
///
/// ```
/// use workrole_plugin::prelude::*;
///
/// #[derive(Default)]
/// struct Flush;
///
/// #[work(name = "flush", poll = "5s")]
/// impl Work for Flush {
///     async fn has_work(&self, _ctx: &Context) -> Result<bool> {
///         Ok(std::fs::exists("cache/stale")?)
///     }
///
///     async fn run(&self, _ctx: &Context) -> Result<()> {
///         Ok(std::fs::remove_dir_all("cache")?)
///     }
/// }
/// ```
pub trait Work: Send + Sync + 'static {
    /// Whether there is something to do. A yes is good for one run, and a no is remembered for the `poll` interval.
    fn has_work(&self, ctx: &Context) -> impl Future<Output = Result<bool>> + Send;

    /// Does one piece of work. After an error the work is backed off.
    fn run(&self, ctx: &Context) -> impl Future<Output = Result<()>> + Send;
}

/// Runs the jobs of the queue that bears its name. A work without state can be a function instead.
///
/// ```
/// use {std::sync::atomic::*, workrole_plugin::prelude::*};
///
/// #[derive(Default)]
/// struct Total(AtomicU64);
///
/// #[work(name = "total")]
/// impl QueueWork for Total {
///     type Input = u64;
///     type Output = u64;
///
///     async fn run(&self, _ctx: &Context, n: u64) -> Result<u64> {
///         Ok(self.0.fetch_add(n, Ordering::Relaxed) + n)
///     }
/// }
/// ```
pub trait QueueWork: Send + Sync + 'static {
    /// A job's payload. One that does not fit fails the attempt.
    type Input: DeserializeOwned + Send;
    /// A job's result.
    type Output: Serialize;

    /// Runs one job. It may run more than once, though its outcome is recorded only once.
    fn run(&self, ctx: &Context, input: Self::Input) -> impl Future<Output = Result<Self::Output>> + Send;
}

/// Builds a work from its `settings` in the configuration, when it is first needed in a process.
///
/// Every type with `Default` has this already, and takes no settings.
///
/// ```
/// use workrole_plugin::prelude::*;
///
/// #[derive(serde::Deserialize)]
/// struct Settings {
///     template: String,
/// }
///
/// struct Letter(String);
///
/// impl Construct for Letter {
///     type Settings = Settings;
///
///     async fn new(settings: Settings) -> Result<Self> {
///         Ok(Self(std::fs::read_to_string(settings.template)?))
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    note = "add `#[derive(Default)]` to `{Self}`, or implement `Construct` to take settings"
)]
pub trait Construct: Sized {
    /// What the work's `settings` table is read as.
    type Settings: DeserializeOwned + Send;

    /// After an error the work is backed off, and its jobs wait without using attempts.
    fn new(settings: Self::Settings) -> impl Future<Output = Result<Self>> + Send;
}

#[diagnostic::do_not_recommend]
impl<T: Default> Construct for T {
    type Settings = NoSettings;

    async fn new(_: NoSettings) -> Result<Self> {
        Ok(Self::default())
    }
}

/// The settings of a work that takes none.
///
/// ```
/// use workrole_plugin::{NoSettings, prelude::*};
///
/// struct Words(String);
///
/// impl Construct for Words {
///     type Settings = NoSettings;
///
///     async fn new(_: NoSettings) -> Result<Self> {
///         Ok(Self(std::fs::read_to_string("words.txt")?))
///     }
/// }
/// ```
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NoSettings {}

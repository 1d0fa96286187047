//! Reads the configuration again and loads every library under it, beside all that runs.

use std::sync::Arc;

use crate::{
    Config, Definition, Error, Result,
    config::Access,
    plugins::{self, Found},
    scheduler::Scheduler,
};

/// What an application adds to the configuration.
#[derive(Default)]
pub(crate) struct Extras {
    pub works: Vec<Definition>,
    pub scheduler: Option<Box<dyn Scheduler>>,
    pub reread: Option<Reread>,
}

pub(super) type Reread = Arc<dyn Fn() -> Result<Config> + Send + Sync>;

/// What a reload changes outside the core.
#[derive(Clone)]
pub(super) struct Settings {
    pub config: Arc<Config>,
    /// `None` while the host does not listen.
    pub access: Option<Arc<Access>>,
}

/// What a reload has read.
pub(super) struct Candidate {
    pub settings: Settings,
    pub found: Found,
    /// The keys that have changed, and that a running host cannot change.
    pub needs_restart: Vec<String>,
}

pub(super) async fn read(reread: Option<Reread>, works: Vec<Definition>, running: Settings) -> Result<Candidate> {
    let no_file = || Error::config("its application has not said how to read it again; see `HostBuilder::reload_with`");
    let reread = reread.ok_or_else(no_file)?;
    let read = move || {
        let mut config = reread()?;
        let needs_restart = config.keep_fixed(&running.config)?;
        let access = running.access.as_ref().map(|_| config.access()).transpose()?;
        if let (Some(old), Some(new)) = (&running.access, &access)
            && !old.tokens.is_empty()
            && new.tokens.is_empty()
        {
            return Err(Error::config(
                "with no token left, no client could sign in any more; keep one, or restart the host",
            ));
        }
        Ok((Settings { config: config.into(), access: access.map(Arc::new) }, needs_restart))
    };
    let (settings, needs_restart) = tokio::task::spawn_blocking(read).await.map_err(Error::failed)??;
    let found = plugins::find(&settings.config, works).await?;
    Ok(Candidate { settings, found, needs_restart })
}

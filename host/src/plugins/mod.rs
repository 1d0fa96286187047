//! Finding libraries, loading them, and talking to them, wherever they run.

mod advice;
mod attached;
mod catalog;
mod channel;
mod child;
mod copy;
mod folders;
mod library;
#[cfg(target_os = "linux")]
mod origin;
#[cfg(target_os = "linux")]
mod privileges;
mod process;
mod program;
#[cfg(target_os = "linux")]
mod tree;
mod usage;

use std::{path::PathBuf, sync::Arc, time::Duration};

use workrole_plugin::__private::{
    linked,
    protocol::{self, How, Meta, ToHost, ToPlugin},
};

use crate::{Config, Definition, Error, Isolation, Refused, Result, WorkInfo, config::ProgramConfig, text};
pub(crate) use catalog::{Catalog, Spec};
pub(crate) use channel::{Channel, PluginEvent, PluginEvents};
use copy::PrivateCopy;
pub(crate) use folders::{Change, Stamps, watch};
#[cfg(feature = "web")]
pub(crate) use program::{accept, make_key};

const LOAD_TIME: Duration = Duration::from_secs(10);

/// Where a library's code is.
#[derive(Clone)]
pub(crate) enum Source {
    Builtin(Vec<Definition>),
    Child(Arc<PrivateCopy>),
    InHost(Arc<PrivateCopy>),
    Program(Arc<program::Program>),
    Attached(Arc<std::net::TcpStream>),
}

/// A library that has answered, with the channel by which it did.
pub(crate) struct Loaded {
    /// `None` for the builtins.
    pub file: Option<PathBuf>,
    pub source: Source,
    pub catalog: Catalog,
    pub channel: Channel,
    pub inbox: PluginEvents,
}

#[derive(Debug)]
pub(crate) enum Refusal {
    /// It will not load until it changes.
    File(String),
    /// It may load another time.
    ForNow(String),
    /// It may load once its old process, which listens on a port, has ended.
    PortHeld(String),
    /// The configuration does not fit it.
    Config(String),
}

impl Refusal {
    pub fn reason(&self) -> String {
        text::one_line(self.lines()).into()
    }

    fn lines(&self) -> &str {
        let (Self::File(reason) | Self::ForNow(reason) | Self::PortHeld(reason) | Self::Config(reason)) = self;
        reason
    }
}

/// All that a host starts with.
pub(crate) struct Found {
    pub libraries: Vec<Loaded>,
    pub refused: Vec<(PathBuf, Refusal)>,
    pub stamps: Stamps,
    /// The configured works that no plugin offers, each with its warning.
    pub warnings: Vec<(String, String)>,
}

impl Found {
    fn advice(&self, config: &Config) -> impl Iterator<Item = String> {
        let works = self.libraries.iter().flat_map(|library| &library.catalog.works);
        works.flat_map(|spec| advice::on(spec)).chain(advice::on_recycling(config, &self.stamps))
    }
}

/// What `plugins` and `check` show.
pub(crate) struct Inventory {
    pub works: Vec<WorkInfo>,
    pub templates: Vec<String>,
    pub refused: Vec<Refused>,
    pub warnings: Vec<String>,
    /// Likely mistakes, with which a host runs all the same.
    pub advice: Vec<String>,
}

pub(crate) fn refused(file: &std::path::Path, refusal: &Refusal) -> Refused {
    Refused { file: file.display().to_string(), reason: refusal.reason() }
}

/// Reads every library's metadata, in child processes, and constructs no work.
pub(crate) async fn inspect(config: &Config) -> Result<Inventory> {
    let mut apart = config.clone().isolation(Isolation::Process);
    for program in apart.programs.values_mut() {
        program.is_quiet = true;
    }
    let found = load_all(&Arc::new(apart), Vec::new()).await?;
    let in_lines = |(file, why): &(PathBuf, Refusal)| Refused { reason: why.lines().into(), ..refused(file, why) };
    let catalogs = || found.libraries.iter().map(|library| &library.catalog);
    let mut works: Vec<_> = catalogs().flat_map(|catalog| &catalog.works).map(|spec| spec.info.clone()).collect();
    works.sort_by(WorkInfo::running_order);
    Ok(Inventory {
        works,
        templates: catalogs().flat_map(Catalog::templates).map(String::from).collect(),
        refused: found.refused.iter().map(in_lines).collect(),
        warnings: found.warnings.iter().map(|(_, warning)| warning.clone()).collect(),
        advice: found.advice(config).collect(),
    })
}

/// Loads the builtins and every drop-in. A work in `registered` replaces a linked one of its name.
pub(crate) async fn find(config: &Arc<Config>, registered: Vec<Definition>) -> Result<Found> {
    let found = load_all(config, registered).await?;
    let is_required = |file: &PathBuf| config.programs.get(file).is_some_and(|program| program.is_required);
    let mut failed = found.refused.iter().filter(|(_, refusal)| !matches!(refusal, Refusal::PortHeld(_)));
    if let Some((file, refusal)) = failed.find(|(file, _)| is_required(file)) {
        return Err(Error::failed(format!("{} is refused: {}", file.display(), text::summary(refusal.lines()))));
    }
    found.advice(config).for_each(|advice| tracing::warn!("{advice}"));
    Ok(found)
}

async fn load_all(config: &Arc<Config>, registered: Vec<Definition>) -> Result<Found> {
    config.check()?;
    config.withhold_tokens();
    let mut builtins = linked();
    builtins.retain(|linked| registered.iter().all(|own| own.meta().name != linked.meta().name));
    builtins.extend(registered);
    let unusable = |refusal: Refusal| Error::config(refusal.reason());
    let mut attached = None;
    if let Some(connection) = config.attached.clone() {
        let test = open(config, Some("the test".into()), Source::Attached(connection)).await.map_err(unusable)?;
        builtins.retain(|builtin| test.catalog.templates().all(|double| double != builtin.meta().name));
        attached = Some(test);
    }
    let mut libraries = vec![open(config, None, Source::Builtin(builtins)).await.map_err(unusable)?];
    libraries.extend(attached);
    let stamps = folders::scan(config).map_err(Error::config)?;
    let loads: Vec<_> =
        stamps.keys().map(|file| (file.clone(), tokio::spawn(load(config.clone(), file.clone())))).collect();
    let mut found = Found { libraries, refused: Vec::new(), stamps, warnings: Vec::new() };
    for (file, loading) in loads {
        match loading.await.map_err(Error::failed)? {
            Ok(loaded) => {
                let clash = found.libraries.iter().find_map(|other| loaded.catalog.clash(&other.catalog));
                clash.map_or(Ok(()), |clash| Err(Error::config(clash)))?;
                found.libraries.push(loaded);
            }
            Err(Refusal::Config(reason)) => return Err(Error::config(reason)),
            Err(refusal) => found.refused.push((file, refusal)),
        }
    }
    let catalogs: Vec<_> = found.libraries.iter().map(|library| &library.catalog).collect();
    catalog::circle(&catalogs).map_or(Ok(()), |circle| Err(Error::config(circle)))?;
    found.warnings = catalog::unmatched(config, &catalogs, !found.refused.is_empty())?;
    Ok(found)
}

pub(crate) async fn load(config: Arc<Config>, file: PathBuf) -> Result<Loaded, Refusal> {
    if let Some(own) = config.programs.get(&file) {
        return load_program(&config, file.clone(), own).await;
    }
    let original = file.clone();
    let copy = tokio::task::spawn_blocking(move || PrivateCopy::of(&original)).await;
    let copy = Arc::new(copy.map_err(|error| Refusal::ForNow(error.to_string()))??);
    // Even a library that is to run in the host is tried in a child first, since a bad file can crash the loader.
    let tried = open(&config, Some(file.clone()), Source::Child(copy.clone())).await?;
    match config.isolation {
        Isolation::Process => Ok(tried),
        Isolation::None => open(&config, Some(file), Source::InHost(copy)).await,
    }
}

async fn load_program(config: &Config, file: PathBuf, own: &ProgramConfig) -> Result<Loaded, Refusal> {
    const PORT_HELD: &str = "its old process listens on a port, so the new code starts once that has ended";
    let mut env = own.variables().map_err(|rule| Refusal::Config(format!("{}: {rule}", own.place)))?;
    let command = own.command().map_err(Refusal::ForNow)?;
    let mark = format!("{}:{}", std::process::id(), file.display());
    let is_port_held = usage::listens(&mark).await;
    env.insert(usage::PROGRAM_MARK.into(), mark.clone());
    let program = program::Program { command, env, is_quiet: own.is_quiet, folder: config.folder.clone() };
    match open(config, Some(file), Source::Program(program.into())).await {
        Ok(mut loaded) => {
            loaded.catalog.holds_port = usage::listens(&mark).await;
            Ok(loaded)
        }
        Err(Refusal::File(_) | Refusal::ForNow(_)) if is_port_held => Err(Refusal::PortHeld(PORT_HELD.into())),
        // What a program lacks, such as a package or a database, may come while its own files stay the same.
        Err(Refusal::File(reason)) => Err(Refusal::ForNow(crate::config::redact(&reason))),
        Err(other) => Err(other),
    }
}

async fn open(config: &Config, file: Option<PathBuf>, source: Source) -> Result<Loaded, Refusal> {
    let (mut channel, mut inbox) = Channel::open(&source, config.concurrency).map_err(Refusal::ForNow)?;
    let greet = async {
        let (works, wants_failures) = manifest(&mut inbox).await?;
        let mut catalog = Catalog::new(config, file.as_deref(), works).map_err(Refusal::Config)?;
        if wants_failures {
            catalog.report_failures();
        }
        check_settings(&catalog, &mut channel, &mut inbox).await?;
        Ok(catalog)
    };
    let program = file.as_ref().and_then(|file| config.programs.get(file));
    let time = program.map_or(LOAD_TIME, |program| program.start_timeout);
    match tokio::time::timeout(time, greet).await {
        Ok(catalog) => Ok(Loaded { file, source, catalog: catalog?, channel, inbox }),
        Err(_) => {
            channel.kill();
            let hint =
                program.map_or("", |_| "; if it speaks the plugin protocol and is only slow, raise `start_timeout`");
            Err(Refusal::ForNow(format!("it hangs while loading: no answer in {time:?}{hint}")))
        }
    }
}

async fn listen(inbox: &mut PluginEvents) -> Result<Vec<ToHost>, Refusal> {
    match inbox.recv().await {
        Some(PluginEvent::Messages(messages)) => Ok(messages),
        Some(PluginEvent::Memory(_)) => Ok(Vec::new()),
        Some(PluginEvent::Closed(how)) => Err(Refusal::ForNow(format!("its process {how} while loading"))),
        None => Err(Refusal::ForNow("it ended while loading".into())),
    }
}

/// The works, and whether the plugin wants to hear of their failures.
async fn manifest(inbox: &mut PluginEvents) -> Result<(Vec<Meta>, bool), Refusal> {
    loop {
        for message in listen(inbox).await? {
            match message {
                ToHost::Manifest { needs, .. } if needs < protocol::OLDEST_LEVEL => {
                    return Err(Refusal::File(format!(
                        "it speaks protocol level {needs}, and this host needs at least {}; rebuild it with workrole-plugin {}",
                        protocol::OLDEST_LEVEL,
                        env!("CARGO_PKG_VERSION")
                    )));
                }
                ToHost::Manifest { needs, works, .. }
                    if needs < protocol::WORKFLOW_LEVEL
                        && works.iter().any(|work| work.kind == crate::Kind::Workflow) =>
                {
                    return Err(Refusal::File(format!(
                        "its workflows were built for an earlier workrole; rebuild it with workrole-plugin {}",
                        env!("CARGO_PKG_VERSION")
                    )));
                }
                ToHost::Manifest { needs, works, on_failure } if needs <= protocol::LEVEL => {
                    return Ok((works, on_failure));
                }
                ToHost::Manifest { .. } => {
                    return Err(Refusal::File("it needs a later workrole; upgrade the host".into()));
                }
                ToHost::Refused { reason } => return Err(Refusal::File(reason)),
                _ => {}
            }
        }
    }
}

/// A work that the configuration does not mention may be unwanted, so its missing settings show only when it is needed.
async fn check_settings(catalog: &Catalog, channel: &mut Channel, inbox: &mut PluginEvents) -> Result<(), Refusal> {
    let configured: Vec<_> =
        catalog.works.iter().filter(|spec| spec.place.is_some() && !spec.info.is_remote()).collect();
    for (id, spec) in (0..).zip(&configured) {
        channel.send(&ToPlugin::Check { id, uses: spec.uses().into(), settings: spec.settings.clone() });
    }
    channel.flush();
    let mut waiting = configured.len();
    while waiting > 0 {
        for message in listen(inbox).await? {
            let end = match message {
                ToHost::End(end) => end,
                ToHost::Refused { reason } => return Err(Refusal::File(reason)),
                _ => continue,
            };
            if let Some(spec) = configured.get(end.id as usize).filter(|_| end.how != How::Done) {
                return Err(Refusal::Config(spec.blame(&crate::config::redact(&end.error.unwrap_or_default()))));
            }
            waiting = waiting.saturating_sub(1);
        }
    }
    Ok(())
}

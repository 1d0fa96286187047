//! Starts one plugin, and hears what it offers.

use std::{path::PathBuf, sync::Arc, time::Duration};

use workrole_plugin::__private::protocol::{self, How, Meta, ToHost, ToPlugin};

use super::{
    catalog::Catalog,
    channel::Channel,
    copy::PrivateCopy,
    events::{PluginEvent, PluginEvents},
    program::Program,
    refusal::Refusal,
    source::Source,
    usage,
};
use crate::{
    Config, Isolation, Kind,
    config::{ProgramConfig, redact},
};

/// For a library. A program has its `start_timeout`.
const LOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// A library that has answered, with the channel by which it did.
pub(crate) struct Loaded {
    /// `None` for the builtins.
    pub file: Option<PathBuf>,
    pub source: Source,
    pub catalog: Catalog,
    pub channel: Channel,
    pub inbox: PluginEvents,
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
    let program = Program { command, env, is_quiet: own.is_quiet, folder: config.folder.clone() };
    match open(config, Some(file), Source::Program(program.into())).await {
        Ok(mut loaded) => {
            loaded.catalog.holds_port = usage::listens(&mark).await;
            Ok(loaded)
        }
        Err(Refusal::File(_) | Refusal::ForNow(_)) if is_port_held => Err(Refusal::PortHeld(PORT_HELD.into())),
        // What a program lacks, such as a package or a database, may come while its own files stay the same.
        Err(Refusal::File(reason)) => Err(Refusal::ForNow(redact(&reason))),
        Err(other) => Err(other),
    }
}

pub(super) async fn open(config: &Config, file: Option<PathBuf>, source: Source) -> Result<Loaded, Refusal> {
    let (mut channel, mut inbox) = Channel::open(&source, config.concurrency).map_err(Refusal::ForNow)?;
    let handshake = async {
        let manifest = read_manifest(&mut inbox).await?;
        let mut catalog = Catalog::new(config, file.as_deref(), manifest.works).map_err(Refusal::Config)?;
        if manifest.wants_failures {
            catalog.report_failures();
        }
        check_settings(&catalog, &mut channel, &mut inbox).await?;
        Ok(catalog)
    };
    let (timeout, hint) = match file.as_ref().and_then(|file| config.programs.get(file)) {
        Some(program) => {
            (program.start_timeout, "; if it speaks the plugin protocol and is only slow, raise `start_timeout`")
        }
        None => (LOAD_TIMEOUT, ""),
    };
    match tokio::time::timeout(timeout, handshake).await {
        Ok(catalog) => Ok(Loaded { file, source, catalog: catalog?, channel, inbox }),
        Err(_) => {
            channel.kill();
            Err(Refusal::ForNow(format!("it hangs while loading: no answer in {timeout:?}{hint}")))
        }
    }
}

async fn next_messages(inbox: &mut PluginEvents) -> Result<Vec<ToHost>, Refusal> {
    match inbox.recv().await {
        Some(PluginEvent::Messages(messages)) => Ok(messages),
        Some(PluginEvent::Memory(_)) => Ok(Vec::new()),
        Some(PluginEvent::Closed(how)) => Err(Refusal::ForNow(format!("its process {how} while loading"))),
        None => Err(Refusal::ForNow("it ended while loading".into())),
    }
}

struct Manifest {
    works: Vec<Meta>,
    /// The plugin wants to hear of their failures.
    wants_failures: bool,
}

async fn read_manifest(inbox: &mut PluginEvents) -> Result<Manifest, Refusal> {
    loop {
        for message in next_messages(inbox).await? {
            match message {
                ToHost::Manifest { needs, works, on_failure } => {
                    check_level(needs, &works).map_err(Refusal::File)?;
                    return Ok(Manifest { works, wants_failures: on_failure });
                }
                ToHost::Refused { reason } => return Err(Refusal::File(reason)),
                _ => {}
            }
        }
    }
}

fn check_level(level: u32, works: &[Meta]) -> Result<(), String> {
    const FIX: &str = concat!("rebuild it with workrole-plugin ", env!("CARGO_PKG_VERSION"));
    if level < protocol::OLDEST_LEVEL {
        let oldest = protocol::OLDEST_LEVEL;
        return Err(format!("it speaks protocol level {level}, and this host needs at least {oldest}; {FIX}"));
    }
    if level < protocol::WORKFLOW_LEVEL && works.iter().any(|work| work.kind == Kind::Workflow) {
        return Err(format!("its workflows were built for an earlier workrole; {FIX}"));
    }
    if level > protocol::LEVEL {
        return Err("it needs a later workrole; upgrade the host".into());
    }
    Ok(())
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
        for message in next_messages(inbox).await? {
            let end = match message {
                ToHost::End(end) => end,
                ToHost::Refused { reason } => return Err(Refusal::File(reason)),
                _ => continue,
            };
            if end.how != How::Done
                && let Some(spec) = configured.get(end.id as usize)
            {
                return Err(Refusal::Config(spec.blame(&redact(&end.error.unwrap_or_default()))));
            }
            waiting = waiting.saturating_sub(1);
        }
    }
    Ok(())
}

//! Loads all the plugins of a configuration, and checks that they fit together.

use std::{path::PathBuf, sync::Arc};

use workrole_plugin::__private::linked;

use super::{
    advice,
    catalog::{self, Catalog},
    folders::{self, Stamps},
    load::{Loaded, load, open},
    refusal::Refusal,
    source::Source,
};
use crate::{Config, Definition, Error, Isolation, Refused, Result, WorkInfo, text};

/// All that a host starts with.
pub(crate) struct Found {
    pub libraries: Vec<Loaded>,
    pub refused: Vec<(PathBuf, Refusal)>,
    pub stamps: Stamps,
    /// The configured works that no plugin offers, each with its warning.
    pub warnings: Vec<(String, String)>,
}

impl Found {
    fn catalogs(&self) -> Vec<&Catalog> {
        self.libraries.iter().map(|library| &library.catalog).collect()
    }

    fn advice(&self, config: &Config) -> Vec<String> {
        let works = self.libraries.iter().flat_map(|library| &library.catalog.works);
        works.flat_map(|spec| advice::on_work(spec)).chain(advice::on_recycling(config, &self.stamps)).collect()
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

/// Reads every library's metadata, in child processes, and constructs no work.
pub(crate) async fn inspect(config: &Config) -> Result<Inventory> {
    let mut isolated = config.clone().isolation(Isolation::Process);
    for program in isolated.programs.values_mut() {
        program.is_quiet = true;
    }
    let found = load_all(&Arc::new(isolated), Vec::new()).await?;
    let catalogs = found.catalogs();
    let mut works: Vec<_> = catalogs.iter().flat_map(|catalog| &catalog.works).map(|spec| spec.info.clone()).collect();
    works.sort_by(WorkInfo::running_order);
    let mut refused = Vec::new();
    for (file, refusal) in &found.refused {
        refused.push(Refused { file: file.display().to_string(), reason: refusal.lines().into() });
    }
    Ok(Inventory {
        works,
        templates: catalogs.iter().flat_map(|catalog| catalog.templates()).map(String::from).collect(),
        refused,
        warnings: found.warnings.iter().map(|(_, warning)| warning.clone()).collect(),
        advice: found.advice(config),
    })
}

/// Loads the builtins and every drop-in. A work in `registered` replaces a linked one of its name.
pub(crate) async fn find(config: &Arc<Config>, registered: Vec<Definition>) -> Result<Found> {
    let found = load_all(config, registered).await?;
    for (file, refusal) in &found.refused {
        let is_required = config.programs.get(file).is_some_and(|program| program.is_required);
        if is_required && !matches!(refusal, Refusal::PortHeld(_)) {
            return Err(Error::failed(format!("{} is refused: {}", file.display(), text::summary(refusal.lines()))));
        }
    }
    for advice in found.advice(config) {
        tracing::warn!("{advice}");
    }
    Ok(found)
}

async fn load_all(config: &Arc<Config>, registered: Vec<Definition>) -> Result<Found> {
    config.check()?;
    config.withhold_tokens();
    let libraries = open_without_files(config, registered).await.map_err(|refusal| Error::config(refusal.reason()))?;
    let stamps = folders::scan(config).map_err(Error::config)?;
    let loads: Vec<_> =
        stamps.keys().map(|file| (file.clone(), tokio::spawn(load(config.clone(), file.clone())))).collect();
    let mut found = Found { libraries, refused: Vec::new(), stamps, warnings: Vec::new() };
    for (file, loading) in loads {
        match loading.await.map_err(Error::failed)? {
            Ok(loaded) => {
                if let Some(clash) = found.libraries.iter().find_map(|other| loaded.catalog.clash(&other.catalog)) {
                    return Err(Error::config(clash));
                }
                found.libraries.push(loaded);
            }
            Err(Refusal::Config(reason)) => return Err(Error::config(reason)),
            Err(refusal) => found.refused.push((file, refusal)),
        }
    }
    let catalogs = found.catalogs();
    catalog::check_compensations(&catalogs).map_err(Error::config)?;
    found.warnings = catalog::unmatched(config, &catalogs, !found.refused.is_empty())?;
    Ok(found)
}

/// The builtins, and after them the works of an attached test, whose templates take the place of builtins.
async fn open_without_files(config: &Config, registered: Vec<Definition>) -> Result<Vec<Loaded>, Refusal> {
    let mut builtins = linked();
    builtins.retain(|linked| registered.iter().all(|own| own.meta().name != linked.meta().name));
    builtins.extend(registered);
    let Some(connection) = config.attached.clone() else {
        return Ok(vec![open(config, None, Source::Builtin(builtins)).await?]);
    };
    let test = open(config, Some("the test".into()), Source::Attached(connection)).await?;
    builtins.retain(|builtin| test.catalog.templates().all(|double| double != builtin.meta().name));
    Ok(vec![open(config, None, Source::Builtin(builtins)).await?, test])
}

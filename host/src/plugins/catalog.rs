//! The works that a library gives, once the configuration has had its say.

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

use workrole_plugin::__private::protocol::{Meta, Options};

use super::spec::Spec;
use crate::{
    Config, Error, Kind, Result, WorkInfo,
    config::{Recycling, WorkConfig},
    text,
};

pub(crate) struct Catalog {
    declared: Vec<Declared>,
    pub works: Vec<Arc<Spec>>,
    /// How many processes its jobs are spread over.
    pub processes: usize,
    pub recycling: Recycling,
    /// Its program listens on a port, which a second process may not be able to.
    pub holds_port: bool,
}

/// A work or a template as its code has it.
struct Declared {
    /// Its file, or `builtin:` and its package.
    origin: String,
    meta: Meta,
}

impl Declared {
    fn new(file: Option<&Path>, meta: Meta) -> Self {
        let origin = match file {
            Some(file) => file.display().to_string(),
            None => format!("builtin:{}", meta.package.as_deref().unwrap_or("application")),
        };
        Self { origin, meta }
    }

    /// The works that are made of it, each with its table.
    fn works<'a>(&'a self, config: &'a Config) -> Vec<(&'a String, Option<&'a WorkConfig>)> {
        let mut works = Vec::new();
        let own_table = config.works.get(&self.meta.name);
        // The file beats a plugin, so a table with `uses` takes the place of a plugin's work of that name.
        if !self.meta.template && own_table.is_none_or(|table| table.uses.is_none() && !table.disabled) {
            works.push((&self.meta.name, own_table));
        }
        for (name, table) in &config.works {
            if table.uses.as_ref() == Some(&self.meta.name) && !table.disabled {
                works.push((name, Some(table)));
            }
        }
        works
    }
}

impl Catalog {
    /// `file` is `None` for the builtins.
    pub fn new(config: &Config, file: Option<&Path>, mut metas: Vec<Meta>) -> Result<Self, String> {
        let uses_remote = config.works.values().any(|work| work.uses.as_deref() == Some(WorkInfo::REMOTE));
        if file.is_none() && uses_remote && metas.iter().all(|meta| meta.name != WorkInfo::REMOTE) {
            metas.push(remote_template());
        }
        let declared: Vec<_> = metas.into_iter().map(|meta| Declared::new(file, meta)).collect();
        let program = file.and_then(|file| config.programs.get(file));
        let start_timeout = program.map_or(Duration::ZERO, |program| program.start_timeout);
        let mut works = Vec::new();
        for one in &declared {
            for (name, table) in one.works(config) {
                let place = table.map_or(&one.origin, |table| &table.place);
                let spec = Spec::new(name, &one.meta, &one.origin, table)
                    .map_err(|rule| format!("{place}: work {name:?}: {rule}"))?;
                works.push(Arc::new(Spec { start_timeout, ..spec }));
            }
        }
        let catalog = Self {
            declared,
            works,
            processes: program.map_or(1, |program| program.processes),
            recycling: file.map(|file| config.recycling(file)).unwrap_or_default(),
            holds_port: false,
        };
        check_names(&[&catalog])?;
        check_compensations(&[&catalog])?;
        Ok(catalog)
    }

    /// Before any work is shared.
    pub fn report_failures(&mut self) {
        for spec in self.works.iter_mut().filter_map(Arc::get_mut) {
            spec.reports_failures = true;
        }
    }

    pub fn templates(&self) -> impl Iterator<Item = &str> {
        self.declared.iter().filter(|one| one.meta.template).map(|one| one.meta.name.as_str())
    }

    /// Why the two cannot be used together, if they cannot.
    pub fn clash(&self, other: &Self) -> Option<String> {
        check_names(&[other, self]).and_then(|()| check_compensations(&[self, other])).err()
    }
}

/// No code stands behind it, since the claimers of such a work come over HTTP.
fn remote_template() -> Meta {
    Meta {
        name: WorkInfo::REMOTE.into(),
        package: Some(WorkInfo::REMOTE.into()),
        kind: Kind::Queue,
        template: true,
        may_chunk: false,
        options: Options::default(),
    }
}

/// No two works have one name, nor two templates. A work may have a template's.
fn check_names(catalogs: &[&Catalog]) -> Result<(), String> {
    let mut origins = HashMap::new();
    for catalog in catalogs {
        let templates = catalog.declared.iter().filter(|one| one.meta.template);
        let templates = templates.map(|one| ("templates", one.meta.name.as_str(), &one.origin));
        let works = catalog.works.iter().map(|spec| ("works", &*spec.name, &spec.info.origin));
        for (sort, name, origin) in templates.chain(works) {
            if let Some(first) = origins.insert((sort, name), origin) {
                return Err(format!("two {sort} are named {name:?}, in {first} and in {origin}; rename or remove one"));
            }
        }
    }
    Ok(())
}

/// Works that compensate one another would make jobs without end once they all fail.
pub(super) fn check_compensations(catalogs: &[&Catalog]) -> Result<(), String> {
    let works = || catalogs.iter().flat_map(|catalog| &catalog.works);
    // Each link is followed once, whichever chain reaches it first.
    let mut unvisited: HashMap<_, _> = works().map(|spec| (&*spec.name, spec)).collect();
    for start in works() {
        let mut name = &*start.name;
        let mut chain = Vec::new();
        while let Some(spec) = unvisited.remove(name)
            && let Some(next) = &spec.info.compensate
        {
            chain.push(spec);
            name = next;
        }
        if let Some(first) = chain.iter().position(|spec| &*spec.name == name) {
            let names: String = chain[first..].iter().map(|spec| format!("{:?} to ", spec.name)).collect();
            return Err(chain[first].blame(&format!(
                "`compensate` leads from {names}{name:?}, so a dead job would never end; remove it from one of them"
            )));
        }
    }
    Ok(())
}

/// Warns of tables that match nothing, since their libraries may still be dropped in. A template that nothing offers
/// is an error, unless a refused file may be the cause.
pub(super) fn unmatched(config: &Config, catalogs: &[&Catalog], any_refused: bool) -> Result<Vec<(String, String)>> {
    let metas = || catalogs.iter().flat_map(|catalog| &catalog.declared).map(|one| &one.meta);
    let mut warnings = Vec::new();
    for (name, table) in config.works.iter().filter(|(_, table)| !table.disabled) {
        let wanted = table.uses.as_ref().unwrap_or(name);
        let usable = || metas().filter(|meta| table.uses.is_some() || !meta.template).map(|meta| meta.name.as_str());
        if usable().any(|offered| offered == wanted) {
            continue;
        }
        let missing = match table.uses {
            Some(_) => format!("the template {wanted:?}"),
            None => format!("the work {wanted:?}, and the table has no `uses`"),
        };
        let warning = format!("{}: no plugin offers {missing}{}", table.place, text::suggestion(wanted, usable()));
        if table.uses.is_some() && !any_refused {
            return Err(Error::config(warning));
        }
        warnings.push((name.clone(), warning));
    }
    Ok(warnings)
}

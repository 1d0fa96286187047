//! `workrole plugins` and `workrole check`, which load the plugins and run no work.

use serde::Serialize;

use super::{
    output::{Format, count, fields, line, optional, sections, table},
    run::PluginArgs,
};
use crate::{Client, Config, Error, Refused, Result, WorkInfo, plugins, store::OldStore, text};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    plugins: PluginArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Found {
    works: Vec<WorkInfo>,
    templates: Vec<String>,
    refused: Vec<Refused>,
    warnings: Vec<String>,
    /// How many of the refusals and warnings fail a check. The other warnings are of what may be meant.
    #[serde(skip)]
    problems: usize,
}

#[derive(Serialize)]
struct Checked {
    ok: bool,
    store: String,
    store_error: Option<String>,
    #[serde(flatten)]
    found: Found,
}

impl Found {
    async fn load(config: &Config) -> Result<Self> {
        config.check()?;
        let found = plugins::inspect(config).await?;
        let problems = found.refused.len() + found.warnings.len();
        let warnings = [found.warnings, found.advice].concat();
        Ok(Self { works: found.works, templates: found.templates, refused: found.refused, warnings, problems })
    }

    fn faults(&self) -> String {
        let warnings = self.warnings.iter().map(|warning| line(format!("Warning: {warning}")));
        self.refused.iter().map(refusal).chain(warnings).collect()
    }
}

/// The further lines of a traceback are indented, so that none can pass for one of ours.
fn refusal(Refused { file, reason, .. }: &Refused) -> String {
    let reason = text::colourless(reason).replace('\t', "    ");
    let mut lines = reason.lines();
    let first = line(format!("Refused {file}: {}", lines.next().unwrap_or_default()));
    first + &lines.map(|it| line(format!("  {it}"))).collect::<String>()
}

pub(super) async fn plugins(args: Args, config: Config) -> Result<()> {
    args.format.print(&Found::load(&args.plugins.enter(config)?).await?, |found| {
        let rows = found.works.iter().map(|work| {
            let template = work.uses.as_ref().map(|template| format!(" (uses {template})"));
            let origin = format!("{}{}", work.origin, optional(template));
            [work.name.clone(), work.kind.to_string(), work.priority.to_string(), origin]
        });
        let nothing = "No works. Name a file such as tasks.py, or put a plugin's library in the plugins folder; `workrole new NAME` makes one.";
        let works = sections([table(["WORK", "KIND", "PRIORITY", "ORIGIN"], rows)], nothing);
        sections([works, fields([("Templates:", found.templates.join(", "))]), found.faults()], "")
    })
}

pub(super) async fn check(args: Args, config: Config) -> Result<()> {
    let config = args.plugins.enter(config)?;
    let store = config.store.clone()?.to_string();
    let mut found = Found::load(&config).await?;
    config.access()?;
    let store_error = try_store(&config, &mut found).await.err().map(|error| error.to_string());
    let faults = found.problems + usize::from(store_error.is_some());
    args.format.print(&Checked { ok: faults == 0, store, store_error, found }, |checked| {
        let store = match &checked.store_error {
            Some(error) => format!("The store {} is not usable: {error}", checked.store),
            None => format!("The store {} is usable.", checked.store),
        };
        let works = count(checked.found.works.len(), "work");
        let verdict = match checked.found.problems {
            0 => format!("The configuration is valid, with {works}."),
            problems => format!("The configuration has {}; {works} would run.", count(problems, "problem")),
        };
        line(verdict) + &line(store) + &checked.found.faults()
    })?;
    if faults == 0 { Ok(()) } else { Err(Error::failed(format!("the check found {}", count(faults, "problem")))) }
}

/// A store that can only be read is of no use to a host, so this takes a turn at writing.
async fn try_store(config: &Config, found: &mut Found) -> Result<()> {
    let client = Client::open(config, OldStore::Refuse).await?;
    client.store.write(|_| Ok(())).await?;
    client.store.sealer().sealing_key()?;
    // Only the store knows whether another host serves a queue.
    let mut queues = Vec::new();
    for work in &found.works {
        if let Some(queue) = &work.compensate {
            queues.push((format!("work {:?}: nothing serves its `compensate`", work.name), queue));
        }
    }
    if let Some(queue) = &config.on_dead {
        queues.push(("nothing serves the `on_dead`".into(), queue));
    }
    for (lack, queue) in queues {
        let is_served = found.works.iter().any(|other| other.name == *queue && other.has_queue());
        if !is_served && client.unknown_work(queue).await?.is_some() {
            let hint =
                text::suggestion(queue, found.works.iter().filter(|it| it.has_queue()).map(|it| it.name.as_str()));
            found.warnings.push(format!("{lack} queue {queue:?}{hint}"));
        }
    }
    Ok(())
}

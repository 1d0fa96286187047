//! `workrole workflow check`: replays unfinished instances on the configured code. It only reads the store.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Serialize;
use workrole_plugin::__private::protocol::{self, End, How, Refusal, Request, RunId, ToHost, ToPlugin};

use super::{
    output::{Format, count, sections, table},
    run::PluginArgs,
};
use crate::{
    Client, Config, Error, Isolation, Kind, Result,
    config::redact,
    engine::journal::{Exit, Replay, Rules},
    plugins::{self, Loaded, PluginEvent, Spec},
    store::{
        OldStore,
        history::Halt,
        runs::state,
        views::instances::{self, Unfinished},
    },
};

/// So many instances are read, and replayed, at once.
const PAGE: usize = 64;
/// Replaying runs no step, so code that is silent for this long is stuck.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    plugins: PluginArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct WouldPark {
    name: String,
    key: String,
    why: String,
}

struct Check {
    client: Client,
    found: Vec<WouldPark>,
    checked: usize,
    total: usize,
    progress_logged_at: Instant,
    last_run: RunId,
}

pub(super) async fn run(args: Args, config: Config) -> Result<()> {
    let config = Arc::new(args.plugins.enter(config)?.isolation(Isolation::Process));
    let client = Client::open(&config, OldStore::Refuse).await?;
    let mut code = plugins::find(&config, Vec::new()).await?;
    if let Some((file, refusal)) = code.refused.first() {
        return Err(Error::failed(format!(
            "{} is refused, so nothing was checked: {}",
            file.display(),
            refusal.reason()
        )));
    }
    let mut waiting = client.store.read(instances::count_unfinished).await?;
    let is_workflow = |spec: &&Arc<Spec>| spec.info.kind == Kind::Workflow;
    let known = code.libraries.iter().flat_map(|library| &library.catalog.works).filter(is_workflow);
    let total = known.filter_map(|spec| waiting.get(&*spec.name)).sum();
    let mut check =
        Check { client, found: Vec::new(), checked: 0, total, progress_logged_at: Instant::now(), last_run: 0 };
    for library in &mut code.libraries {
        let workflows = Vec::from_iter(library.catalog.works.iter().filter(is_workflow).cloned());
        for spec in &workflows {
            if waiting.remove(&*spec.name).is_some() {
                check.workflow(library, spec).await?;
            }
        }
    }
    for (name, instances) in waiting {
        tracing::warn!("this code has no workflow {name:?}, so it would not run its {}", count(instances, "instance"));
    }

    let checked = count(check.checked, "unfinished instance");
    args.format.print(&check.found, |found| {
        let rows = found.iter().map(|it| [it.name.clone(), it.key.clone(), it.why.clone()]);
        sections([table(["WORKFLOW", "KEY", "WHY"], rows)], &format!("Replayed {checked}, and none would park."))
    })?;
    match check.found.len() {
        0 => Ok(()),
        parked => Err(Error::failed(format!("of {checked}, {parked} would park"))),
    }
}

impl Check {
    async fn workflow(&mut self, library: &mut Loaded, spec: &Spec) -> Result<()> {
        self.last_run += 1;
        let id = self.last_run;
        let prepare = ToPlugin::Prepare {
            id,
            work: id as usize,
            name: spec.info.name.clone(),
            uses: spec.uses().into(),
            settings: spec.settings.clone(),
        };
        library.channel.send(&prepare);
        let mut inbox = VecDeque::new();
        loop {
            match next_message(library, &mut inbox).await? {
                ToHost::End(End { how: How::Done, .. }) => break,
                ToHost::End(end) => {
                    let error = redact(&end.error.unwrap_or_default());
                    return Err(Error::failed(format!("{:?} cannot be constructed: {error}", spec.name)));
                }
                _ => {}
            }
        }
        let mut after = String::new();
        loop {
            let name = spec.info.name.clone();
            let page = self.client.store.read(move |tx| instances::unfinished(tx, &name, &after, PAGE)).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.journal.key.clone();
            self.replay(library, spec, id as usize, page).await?;
            if self.progress_logged_at.elapsed() >= PROGRESS_INTERVAL {
                tracing::info!(
                    "replayed {} of {} instances; {} would park",
                    self.checked,
                    self.total,
                    self.found.len()
                );
                self.progress_logged_at = Instant::now();
            }
        }
    }

    async fn replay(&mut self, library: &mut Loaded, spec: &Spec, work: usize, page: Vec<Unfinished>) -> Result<()> {
        let mut runs = BTreeMap::new();
        let mut inbox = VecDeque::new();
        let mut found = BTreeMap::new();
        for Unfinished { job, input, meta, journal } in page {
            self.last_run += 1;
            let id = self.last_run;
            let key = journal.key.clone();
            let run = protocol::Run {
                id,
                work,
                job: Some(job),
                attempt: 1,
                of: spec.info.attempts,
                key: Some(key.clone()),
                payload: input.0,
                meta,
                ..Default::default()
            };
            library.channel.send(&ToPlugin::Run(run));
            runs.insert(id, (key, Replay::new(Rules { is_check: true, ..Rules::default() }, journal)));
        }
        while !runs.is_empty() {
            match next_message(library, &mut inbox).await? {
                ToHost::Ask { id, ask, request } => match (serde_json::from_str(request.get()), runs.get_mut(&id)) {
                    (Ok(Request::Journal(asked)), Some((_, replay))) => {
                        replay.ask(ask, *asked);
                        replay.advance(0);
                        if replay.is_idle() {
                            replay.exit(Exit::Again);
                            replay.advance(0);
                        }
                        for reply in replay.replies() {
                            library.channel.send(&reply.into_message());
                        }
                    }
                    (request, _) => {
                        library.channel.send(&ToPlugin::Answer { ask, answer: self.serve(request.ok()).await })
                    }
                },
                ToHost::End(end) => {
                    let Some((key, replay)) = runs.remove(&end.id) else { continue };
                    self.checked += 1;
                    if let Some(why) = why_parked(replay, end) {
                        found.insert(key, redact(&why));
                    }
                }
                _ => {}
            }
        }
        self.found.extend(found.into_iter().map(|(key, why)| WouldPark { name: spec.info.name.clone(), key, why }));
        Ok(())
    }

    /// Code outside a step may read state, and do nothing else.
    async fn serve(&self, request: Option<Request>) -> Result<protocol::Json, Refusal> {
        let refusal = |message: String| Refusal { message, conflict: false };
        let Some(Request::Read { key }) = request else {
            return Err(refusal("`workflow check` changes nothing; do this inside a step".into()));
        };
        let stored = self.client.store.transact(false, move |tx| state::read(tx, &key)).await;
        let stored = stored.map_err(|error| refusal(error.to_string()))?;
        serde_json::value::to_raw_value(&stored).map_err(|error| refusal(error.to_string()))
    }
}

fn why_parked(mut replay: Replay, End { how, error, .. }: End) -> Option<String> {
    let failed = || Halt::Failed { error: error.unwrap_or_default(), step: None };
    replay.returned(if how == How::Done { Halt::Done(None) } else { failed() }, false);
    match replay.take_exit()? {
        Exit::Halt(Halt::Parked(parked)) => Some(parked.error),
        _ => None,
    }
}

async fn next_message(library: &mut Loaded, inbox: &mut VecDeque<ToHost>) -> Result<ToHost> {
    let deadline = tokio::time::Instant::now() + SILENCE_TIMEOUT;
    loop {
        if let Some(message) = inbox.pop_front() {
            return Ok(message);
        }
        library.channel.flush();
        let why = match tokio::time::timeout_at(deadline, library.inbox.recv()).await {
            Ok(Some(PluginEvent::Messages(messages))) => {
                inbox.extend(messages);
                continue;
            }
            Ok(Some(PluginEvent::Memory(_))) => continue,
            Ok(Some(PluginEvent::Closed(how))) => format!("its process {how}"),
            Ok(None) => "it has ended".into(),
            Err(_) => format!("it has said nothing for {SILENCE_TIMEOUT:?}; whatever waits belongs inside a step"),
        };
        let plugin = library.file.as_ref().map_or("the program's own code".into(), |file| file.display().to_string());
        return Err(Error::failed(format!("the check of {plugin} could not be finished: {why}")));
    }
}

//! Bringing a host up: its thread, its plugins and its store.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Instant,
};

use tokio::sync::{mpsc, oneshot};

use super::{
    EarlyEnd, Runtime,
    calls::Calls,
    handle::Handle,
    inbox::{Inbox, Message},
    missing::Missing,
    reread::Extras,
    shared::Shared,
    transports::Transports,
    watch_folders,
};
use crate::{
    Client, Config, Error, Result,
    engine::{
        core::{Core, Surroundings},
        journal::Tickets,
        types::{Input, TICK},
    },
    plugins::{self, Found},
    store::{
        OldStore, Store, random_id,
        types::{Answer, BULK},
    },
    traces::Traces,
};

/// Loads the plugins and opens the store on the engine's own thread, which then waits to be given a goal.
pub(crate) async fn start(config: Config, Extras { works, scheduler, reread }: Extras) -> Result<(Handle, Client)> {
    let config = Arc::new(config);
    let (started, starting) = oneshot::channel();
    let no_thread = |error| Error::failed(format!("cannot start the host's thread: {error}"));
    let serve = async move {
        let (inbox, messages) = mpsc::unbounded_channel();
        let (answers, answered) = mpsc::unbounded_channel();
        let build = async {
            let found = plugins::find(&config, works.clone()).await?;
            let client = Client::new(open(&config).await?);
            let handle = Handle::start(inbox.clone(), config.clone()).map_err(no_thread)?;
            if let Some(scheduler) = scheduler {
                handle.tell(Input::Scheduler(scheduler));
            }
            let runtime = Runtime::new(config, client, handle.shared.clone(), inbox, answers, found).await?;
            Ok((Runtime { works, reread, ..runtime }, handle))
        };
        match build.await {
            Ok((runtime, handle)) => {
                _ = started.send(Ok((handle, runtime.client.clone())));
                runtime.serve(messages, answered).await;
            }
            Err(error) => _ = started.send(Err(error)),
        }
    };
    let thread = move || {
        if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() {
            runtime.block_on(serve);
            runtime.shutdown_background();
        }
    };
    std::thread::Builder::new().name("workrole-engine".into()).spawn(thread).map_err(no_thread)?;
    starting.await.map_err(|_| Error::failed("the host's thread ended as it started"))?
}

/// A host may come up before its database does, or before the hosts that it replaces have stopped.
async fn open(config: &Config) -> Result<Store> {
    let mut started = Instant::now();
    let mut has_told_of_store = false;
    let mut has_told_of_hosts = false;
    loop {
        match Store::open(config.store.clone()?, OldStore::Upgrade, config.keyring()?).await {
            Err(error) if error.is_transient() && started.elapsed() < config.store_outage => {
                if !has_told_of_store {
                    has_told_of_store = true;
                    tracing::warn!(%error, "waiting for the store");
                }
                tokio::time::sleep(TICK).await;
            }
            Err(error) if error.awaits_old_hosts() => {
                if !has_told_of_hosts {
                    has_told_of_hosts = true;
                    tracing::warn!(%error, "waiting for the hosts of an earlier release to stop");
                }
                tokio::time::sleep(TICK).await;
                started = Instant::now();
            }
            opened => {
                let store = opened?;
                // A host that could write nothing must not start.
                store.sealer().sealing_key()?;
                return Ok(store);
            }
        }
    }
}

fn tickets(store: &Store) -> Option<Tickets> {
    let schema = store.location().schema()?.into();
    let store = store.clone();
    Some(Tickets { schema, seal: Arc::new(move |text| store.sealer().seal(text).map(Into::into)) })
}

impl Runtime {
    async fn new(
        config: Arc<Config>,
        client: Client,
        shared: Arc<Shared>,
        inbox: Inbox,
        answers: mpsc::UnboundedSender<Answer>,
        found: Found,
    ) -> Result<Self> {
        for (_, warning) in &found.warnings {
            tracing::warn!("{warning}");
        }
        let missing = Missing::at_start(&config, &found);
        shared.set_missing(missing.describe());
        let (traces, traces_error) = match Traces::from_env().await {
            Ok(traces) => (traces, None),
            Err(error) => {
                tracing::warn!("{error}");
                (None, Some(error))
            }
        };
        let surroundings = Surroundings {
            seed: random_id() as u64,
            machine: gethostname::gethostname().to_string_lossy().into(),
            pid: std::process::id(),
            has_one_writer: client.store.has_one_writer(),
            bulk_writes: BULK,
            tickets: tickets(&client.store),
            unmatched: found.warnings,
            traces: traces.clone(),
            traces_error,
        };
        let mut core = Core::new(&config, surroundings, Instant::now());
        let mut transports = Transports::new(config.clone(), inbox.clone());
        for loaded in found.libraries {
            let id = core.new_id();
            core.add_library(transports.add_library(id, loaded));
        }
        for (file, refusal) in found.refused {
            core.refuse(file, refusal);
        }

        let folders = watch_folders(config, found.stamps, inbox.clone())?;
        let notified = Arc::new(AtomicBool::new(false));
        let hints = inbox.clone();
        let pending = notified.clone();
        let _listener = client.store.listen(move |wake| {
            if wake.jobs && !pending.swap(true, SeqCst) {
                _ = hints.send(Message::Input(Input::Notified));
            }
        });
        let calls = Calls::new(client.clone(), inbox.clone());
        Ok(Self {
            core,
            client,
            shared,
            transports,
            inbox,
            answers,
            goals: BTreeMap::new(),
            last_goal: 0,
            calls,
            notified,
            _listener,
            folders,
            works: Vec::new(),
            reread: None,
            staged: None,
            traces,
            missing,
            early_end: EarlyEnd::None,
        })
    }
}

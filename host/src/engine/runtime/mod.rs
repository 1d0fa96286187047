//! The loop around the core: one thread that reads the clock, feeds the core, and carries out what it asks. It never
//! waits for anything but its next input.

mod calls;
mod metrics;
mod missing;
mod reread;
mod terminal;
mod transports;
mod watchdog;

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use tokio::sync::{mpsc, oneshot};

use super::{
    core::{Core, Surroundings},
    journal::Tickets,
    types::{GoalId, Input, Metric, NewConfig, Output, TICK},
};
use crate::{
    Client, Config, Definition, Error, Result,
    plugins::{self, Found, Stamps},
    store::{
        Listener, OldStore, Store, random_id,
        types::{Answer, BULK, Request, Tag},
    },
    traces::Traces,
};
use calls::Calls;
#[cfg(feature = "web")]
pub(crate) use metrics::{BUCKETS, Metrics};
use missing::Missing;
pub(crate) use reread::Extras;
use reread::{Reread, Settings};
use transports::Transports;
pub(crate) use watchdog::Handle;
use watchdog::{Inbox, Message, Shared};

/// How long a host that has ended waits for its child processes, and for the store to take its withdrawn calls.
const PARTING: Duration = Duration::from_secs(2);

/// How far the host is with telling its callers of an end that leaves runs going on.
enum EarlyEnd {
    None,
    AwaitsChildren { until: Instant },
    Told,
}

struct Runtime {
    core: Core,
    client: Client,
    shared: Arc<Shared>,
    transports: Transports,
    inbox: Inbox,
    answers: mpsc::UnboundedSender<Answer>,
    goals: BTreeMap<GoalId, oneshot::Sender<()>>,
    last_goal: GoalId,
    calls: Calls,
    /// Keeps a storm of commits from filling the inbox.
    notified: Arc<AtomicBool>,
    _listener: Listener,
    /// Dropping it ends the watch on the plugins' files.
    folders: Arc<()>,
    works: Vec<Definition>,
    reread: Option<Reread>,
    /// What a reload has read, until the core has decided.
    candidate: Option<(Settings, Stamps)>,
    traces: Option<Traces>,
    missing: Missing,
    early_end: EarlyEnd,
}

/// Loads the plugins and opens the store on the engine's own thread, which then waits to be given a goal.
pub(crate) async fn start(config: Config, Extras { works, scheduler, reread }: Extras) -> Result<(Handle, Client)> {
    let (config, (started, starting)) = (Arc::new(config), oneshot::channel());
    let no_thread = |error| Error::failed(format!("cannot start the host's thread: {error}"));
    let serve = async move {
        let ((inbox, messages), (answers, answered)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let build = async {
            let found = plugins::find(&config, works.clone()).await?;
            let client = Client::new(open(&config).await?);
            let handle = Handle::start(inbox.clone(), config.clone()).map_err(no_thread)?;
            scheduler.into_iter().for_each(|scheduler| handle.tell(Input::Scheduler(scheduler)));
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
    let (mut started, mut told, mut told_of_hosts) = (Instant::now(), false, false);
    loop {
        match Store::open(config.store.clone()?, OldStore::Upgrade, config.keyring()?).await {
            Err(error) if error.is_transient() && started.elapsed() < config.store_outage => {
                if !std::mem::replace(&mut told, true) {
                    tracing::warn!(%error, "waiting for the store");
                }
                tokio::time::sleep(TICK).await;
            }
            Err(error) if error.awaits_old_hosts() => {
                if !std::mem::replace(&mut told_of_hosts, true) {
                    tracing::warn!(%error, "waiting for the hosts of an earlier release to stop");
                }
                tokio::time::sleep(TICK).await;
                started = Instant::now();
            }
            opened => return opened.and_then(|store| store.sealer().sealing_key().map(drop).map(|()| store)),
        }
    }
}

fn tickets(store: &Store) -> Option<Tickets> {
    let (schema, store) = (store.location().schema()?.into(), store.clone());
    Some(Tickets { schema, seal: Arc::new(move |text| store.sealer().seal(text).map(Into::into)) })
}

fn watch(config: Arc<Config>, stamps: Stamps, inbox: Inbox) -> Result<Arc<()>> {
    plugins::watch(config, stamps, move |change| _ = inbox.send(Message::Input(Input::File(change))))
        .map_err(|error| Error::failed(format!("cannot watch the plugin folders: {error}")))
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
        found.warnings.iter().for_each(|(_, warning)| tracing::warn!("{warning}"));
        let missing = Missing::at_start(&config, &found);
        shared.set_missing(missing.describe());
        let traces = Traces::from_env().await.inspect_err(|error| tracing::warn!("{error}"));
        let (traces_error, traces) = (traces.as_ref().err().cloned(), traces.ok().flatten());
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
            let (id, file) = (core.new_id(), loaded.file.clone());
            core.adopt(id, file, transports.add(id, loaded));
        }
        found.refused.into_iter().for_each(|(file, refusal)| core.refuse(file, refusal));

        let (hints, notified) = (inbox.clone(), Arc::new(AtomicBool::new(false)));
        let folders = watch(config, found.stamps, inbox.clone())?;
        let pending = notified.clone();
        let _listener = client.store.listen(move |wake| {
            if wake.jobs && !pending.swap(true, SeqCst) {
                _ = hints.send(Message::Input(Input::Notified));
            }
        });
        let calls = Calls::new(client.clone(), inbox.clone());
        let (goals, last_goal, works, reread, candidate) = Default::default();
        Ok(Self {
            core,
            client,
            shared,
            transports,
            inbox,
            answers,
            goals,
            last_goal,
            calls,
            notified,
            _listener,
            folders,
            works,
            reread,
            candidate,
            traces,
            missing,
            early_end: EarlyEnd::None,
        })
    }

    async fn serve(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Message>,
        mut answers: mpsc::UnboundedReceiver<Answer>,
    ) {
        let (mut wake, mut next_tick, mut messages) = (Instant::now(), Instant::now(), Vec::new());
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let end = loop {
            timer.as_mut().reset(wake.into());
            tokio::select! {
                biased;
                Some((tag, answer)) = answers.recv() => messages.push(Message::Input(Input::Answer(tag, answer))),
                _ = inbox.recv_many(&mut messages, 1024) => {}
                // A timer would take a millisecond.
                () = std::future::ready(()), if wake <= Instant::now() => {}
                () = &mut timer => {}
            }
            let now = Instant::now();
            let answered =
                std::iter::from_fn(|| answers.try_recv().ok()).map(|(tag, answer)| Input::Answer(tag, answer));
            let more = answered.map(Message::Input).chain(std::iter::from_fn(|| inbox.try_recv().ok()).take(1024));
            messages.drain(..).chain(more).for_each(|message| self.receive(now, message));
            if now >= next_tick {
                next_tick = now + TICK;
                self.tick(now);
            }
            wake = now;
            // A caller that has given up must not have another run started for it.
            for (id, _) in self.goals.extract_if(.., |_, reached| reached.is_closed()) {
                self.core.handle(now, Input::Abandon(id));
            }
            self.contain(|core| wake = core.advance(now));
            self.shared.turned(&self.core);
            self.carry_out().await;
            if let Some(end) = self.core.end() {
                if self.core.is_over() {
                    break end;
                }
                self.end_early(now, end);
            }
        };
        self.close(inbox).await;
        // The caller may exit at once, so its handle must be the one that closes the store.
        drop((self.calls, self.client));
        self.shared.end(end);
    }

    fn receive(&mut self, now: Instant, message: Message) {
        let input = match message {
            Message::Input(input) => input,
            Message::Pursue(goal, reached) => {
                self.last_goal += 1;
                self.goals.insert(self.last_goal, reached);
                Input::Pursue(self.last_goal, goal)
            }
            Message::Exited(process, how) => {
                self.transports.children -= 1;
                Input::Exited(process, how)
            }
            Message::Loaded(id, loaded) => Input::Loaded(id, loaded.map(|loaded| self.transports.add(id, loaded))),
            Message::Reread(read) => Input::Reread(read.map(|(settings, found, needs_restart)| {
                let add = |loaded: plugins::Loaded| {
                    let id = self.core.new_id();
                    (id, loaded.file.clone(), self.transports.add(id, loaded))
                };
                let (libraries, config) = (found.libraries.into_iter().map(add).collect(), settings.config.clone());
                self.candidate = Some((settings, found.stamps));
                NewConfig { config, libraries, refused: found.refused, unmatched: found.warnings, needs_restart }.into()
            })),
        };
        if matches!(input, Input::Notified) {
            self.notified.store(false, SeqCst);
        }
        self.contain(|core| core.handle(now, input));
    }

    /// What no message tells of.
    fn tick(&mut self, now: Instant) {
        self.update_missing();
        self.shared.count(Metric::Processes(self.core.processes()));
        let mut inputs = vec![Input::ListenError(self.client.store.listen_error())];
        if self.shared.is_wedged() {
            inputs.extend([Input::Fail("the watchdog found the loop wedged".into()), Input::StopNow]);
        }
        inputs.into_iter().for_each(|input| self.contain(|core| core.handle(now, input)));
    }

    fn update_missing(&mut self) {
        if !self.missing.is_empty() {
            self.missing.update(&self.transports.config, &self.core.report());
            self.shared.set_missing(self.missing.describe());
        }
    }

    fn contain(&mut self, step: impl FnOnce(&mut Core)) {
        let mut result = catch_unwind(AssertUnwindSafe(|| step(&mut self.core)));
        // This ends, since the core gives up after a few.
        while let Err(panic) = result {
            result = catch_unwind(AssertUnwindSafe(|| self.core.recover(crate::panic_text(&*panic))));
        }
    }

    async fn carry_out(&mut self) {
        let (mut requests, mut has_sent): (Vec<(Tag, Request)>, _) = (Vec::new(), false);
        let mut reached = Vec::new();
        let owner = self.core.owner();
        for output in self.core.outputs() {
            match output {
                Output::Store(tag, request) => requests.push((tag, request)),
                Output::StandBy(tag, fetch) => self.client.store.stand_by(tag, fetch, &self.answers),
                Output::StandDown => self.client.store.stand_down(),
                Output::Call { asker, job, timeout, fence } => self.calls.send(owner, asker, job, timeout, fence),
                Output::Withdraw(asker) => self.calls.withdraw(asker),
                Output::ReadLine(asker) => {
                    let inbox = self.inbox.clone();
                    let read = move || _ = inbox.send(Message::Input(Input::Line(asker, terminal::read_line())));
                    tokio::task::spawn_blocking(read);
                }
                Output::Send(process, message) => {
                    self.transports.send(process, &message);
                    has_sent = true;
                }
                Output::Spawn(process, library) => self.transports.spawn(process, library),
                Output::Kill(process) => self.transports.kill(process),
                Output::Close(process) => self.transports.close(process),
                Output::Load(library, file) => self.transports.load(library, file),
                Output::Unload(library) => self.transports.unload(library),
                Output::Reread => {
                    let read = reread::read(self.reread.clone(), self.works.clone(), self.shared.settings());
                    let inbox = self.inbox.clone();
                    tokio::spawn(async move { _ = inbox.send(Message::Reread(Box::new(read.await))) });
                }
                Output::Reconfigure(takes_over) => {
                    let Some((settings, stamps)) = self.candidate.take().filter(|_| takes_over) else { continue };
                    self.transports.config = settings.config.clone();
                    match watch(settings.config.clone(), stamps, self.inbox.clone()) {
                        Ok(folders) => self.folders = folders,
                        Err(error) => _ = self.inbox.send(Message::Input(Input::Fail(error.to_string()))),
                    }
                    self.shared.reconfigure(settings);
                }
                Output::Reached(goal) => reached.extend(self.goals.remove(&goal)),
                Output::Count(metric) => self.shared.count(metric),
            }
        }
        for caller in reached {
            self.update_missing();
            self.shared.set_last_report(self.core.report());
            _ = caller.send(());
        }
        // A busy store must not wait for the plugins. An idle one lets a new job start first.
        if requests.iter().any(|(_, request)| matches!(request, Request::Write(batch) if batch.writes.len() > 1)) {
            self.client.store.submit(std::mem::take(&mut requests), &self.answers);
        }
        if has_sent {
            self.transports.flush();
            // Lets the tasks that write to children run, so that jobs start before the store takes a core.
            tokio::task::yield_now().await;
        }
        if !requests.is_empty() {
            self.client.store.submit(requests, &self.answers);
        }
    }

    /// The callers may exit once they are told. If they do not, the loop must keep the lease, so this waits for nothing.
    fn end_early(&mut self, now: Instant, end: Result<()>) {
        match self.early_end {
            EarlyEnd::None => self.early_end = EarlyEnd::AwaitsChildren { until: now + PARTING },
            EarlyEnd::AwaitsChildren { until } if self.transports.children == 0 || now >= until => {
                self.early_end = EarlyEnd::Told;
                let (traces, shared) = (self.traces.take(), self.shared.clone());
                tokio::spawn(async move {
                    if let Some(traces) = traces {
                        traces.close().await;
                    }
                    shared.end(end);
                });
            }
            EarlyEnd::AwaitsChildren { .. } | EarlyEnd::Told => {}
        }
    }

    /// Lets the children end, and the withdrawn calls reach the store.
    async fn close(&mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        self.transports.close_all();
        let parted = async {
            while self.transports.children > 0
                && let Some(message) = inbox.recv().await
            {
                self.transports.children -= usize::from(matches!(message, Message::Exited(..)));
            }
            self.calls.flush().await;
            self.client.flush().await;
        };
        _ = tokio::time::timeout(PARTING, parted).await;
        if let Some(traces) = self.traces.take() {
            traces.close().await;
        }
    }
}

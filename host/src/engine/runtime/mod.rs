//! The loop around the core: one thread that reads the clock, feeds the core, and carries out what it asks. It never
//! waits for anything but its next input.

mod calls;
mod handle;
mod inbox;
mod metrics;
mod missing;
mod reread;
mod shared;
mod start;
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
    core::Core,
    types::{GoalId, Input, Metric, NewConfig, Output, TICK},
};
use crate::{
    Client, Config, Definition, Error, Result,
    plugins::{self, Stamps},
    store::{
        Listener,
        types::{Answer, Request, Tag},
    },
    traces::Traces,
};
use calls::Calls;
pub(crate) use handle::Handle;
use inbox::{Inbox, Message};
#[cfg(feature = "web")]
pub(crate) use metrics::{BUCKETS, Metrics};
use missing::Missing;
pub(crate) use reread::Extras;
use reread::{Candidate, Reread, Settings};
use shared::Shared;
pub(crate) use start::start;
use transports::Transports;

/// How many messages a turn takes at a time.
const MOST_MESSAGES: usize = 1024;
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
    folders: plugins::Watch,
    works: Vec<Definition>,
    reread: Option<Reread>,
    /// What a reload has read, until the core has decided.
    staged: Option<(Settings, Stamps)>,
    traces: Option<Traces>,
    missing: Missing,
    early_end: EarlyEnd,
}

fn watch_folders(config: Arc<Config>, stamps: Stamps, inbox: Inbox) -> Result<plugins::Watch> {
    plugins::watch(config, stamps, move |change| _ = inbox.send(Message::Input(Input::File(change))))
        .map_err(|error| Error::failed(format!("cannot watch the plugin folders: {error}")))
}

impl Runtime {
    async fn serve(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Message>,
        mut answers: mpsc::UnboundedReceiver<Answer>,
    ) {
        let mut wake = Instant::now();
        let mut next_tick = wake;
        let mut messages = Vec::new();
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let end = loop {
            timer.as_mut().reset(wake.into());
            tokio::select! {
                biased;
                Some((tag, answer)) = answers.recv() => messages.push(Message::Input(Input::Answer(tag, answer))),
                _ = inbox.recv_many(&mut messages, MOST_MESSAGES) => {}
                // A timer would take a millisecond.
                () = std::future::ready(()), if wake <= Instant::now() => {}
                () = &mut timer => {}
            }
            let now = Instant::now();
            for message in messages.drain(..) {
                self.receive(now, message);
            }
            while let Ok((tag, answer)) = answers.try_recv() {
                self.receive(now, Message::Input(Input::Answer(tag, answer)));
            }
            for _ in 0..MOST_MESSAGES {
                let Ok(message) = inbox.try_recv() else { break };
                self.receive(now, message);
            }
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
            Message::Reread(read) => Input::Reread(read.map(|candidate| self.stage(candidate).into())),
        };
        if matches!(input, Input::Notified) {
            self.notified.store(false, SeqCst);
        }
        self.contain(|core| core.handle(now, input));
    }

    fn stage(&mut self, Candidate { settings, found, needs_restart }: Candidate) -> NewConfig {
        let add = |loaded| self.transports.add_library(self.core.new_id(), loaded);
        let libraries = found.libraries.into_iter().map(add).collect();
        let config = settings.config.clone();
        self.staged = Some((settings, found.stamps));
        NewConfig { config, libraries, refused: found.refused, unmatched: found.warnings, needs_restart }
    }

    /// What no message tells of.
    fn tick(&mut self, now: Instant) {
        self.update_missing();
        self.shared.count(Metric::Processes(self.core.processes()));
        self.receive(now, Message::Input(Input::ListenError(self.client.store.listen_error())));
        if self.shared.is_wedged() {
            self.receive(now, Message::Input(Input::Fail("the watchdog found the loop wedged".into())));
            self.receive(now, Message::Input(Input::StopNow));
        }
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
        let mut requests: Vec<(Tag, Request)> = Vec::new();
        let mut has_sent = false;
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
                Output::DiscardConfig => self.staged = None,
                Output::ApplyConfig => {
                    let Some((settings, stamps)) = self.staged.take() else { continue };
                    self.transports.config = settings.config.clone();
                    match watch_folders(settings.config.clone(), stamps, self.inbox.clone()) {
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
                let traces = self.traces.take();
                let shared = self.shared.clone();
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
                if matches!(message, Message::Exited(..)) {
                    self.transports.children -= 1;
                }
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

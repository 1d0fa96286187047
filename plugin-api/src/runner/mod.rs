//! The plugin's end of the protocol: runs works on a runtime of their own, where they cannot stall the host.

mod leftovers;
mod link;
pub(crate) mod log;
mod outbox;
mod stalls;

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use once_cell::sync::OnceCell;
use tokio::runtime::Runtime;
use tracing::Instrument;

use crate::{
    Context, Definition, Error, Kind, Result,
    around::{self, Wrapped},
    dyn_work::{Boxed, DynWork},
    error::end,
    json::encode,
    lock,
    panics::{catch_panic, panicked},
    protocol::{self, End, How, Json, Refusal, RunId, ToHost, ToPlugin, Unreadable},
};
use leftovers::Leftovers;
pub(crate) use link::Link;
pub(crate) use outbox::Outbox;
use stalls::Stalls;

/// Serves a set of works to one host.
pub struct Runner {
    definitions: Vec<Definition>,
    pub(crate) outbox: Arc<Outbox>,
    /// Started by the first work that is needed, so that reading metadata costs no threads.
    link: OnceCell<Arc<Link>>,
    state: Mutex<State>,
    stalls: Arc<Stalls>,
    /// Only in a process of its own, where every thread and program is the plugin's.
    leftovers: OnceCell<Arc<Leftovers>>,
}

#[derive(Default)]
struct State {
    slots: usize,
    runtime: Option<Runtime>,
    works: HashMap<usize, (Arc<str>, Arc<dyn DynWork>)>,
    runs: HashMap<RunId, Running>,
}

#[derive(Clone)]
struct Running {
    ctx: Context,
    /// The total of the stalls before it began.
    stalls_before: Duration,
}

#[allow(missing_docs)] // Not part of the API.
impl Runner {
    pub fn new(definitions: Vec<Definition>, emit: impl Fn(&[u8]) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            definitions,
            outbox: Outbox::new(emit),
            link: OnceCell::new(),
            state: Mutex::default(),
            stalls: Arc::default(),
            leftovers: OnceCell::new(),
        })
    }

    /// Takes messages from the host. It runs no work's code but the reading of settings.
    pub fn receive(self: &Arc<Self>, messages: &[u8]) {
        for message in protocol::read(messages) {
            let message = match message {
                Ok(message) => message,
                Err(unreadable) => {
                    self.refuse(&unreadable);
                    continue;
                }
            };
            match message {
                ToPlugin::Hello { slots, log, isolated, .. } => {
                    lock(&self.state).slots = slots;
                    if isolated {
                        self.leftovers.get_or_init(|| Arc::new(Leftovers::new(workers(slots))));
                    }
                    log::set_level(&log);
                    self.outbox.send_now(&self.manifest());
                }
                ToPlugin::Check { id, uses, settings } => {
                    let checked = self.construct(&uses, &settings).map(|_| None);
                    self.outbox.send_now(&ToHost::End(end(id, checked)));
                }
                ToPlugin::Prepare { id, work, name, uses, settings } => self.prepare(id, work, name, uses, settings),
                ToPlugin::HasWork { id, work } => self.start(jobless(id, work), |work, ctx| async move {
                    Ok(Some(encode("answer", &work.has_work(&ctx).await?)?))
                }),
                ToPlugin::Run(mut run) => {
                    let payload = std::mem::take(&mut run.payload);
                    self.start(run, |work, ctx| async move { work.run(&ctx, &payload).await });
                }
                ToPlugin::Cancel { id } => self.cancel(id),
                ToPlugin::Failure(_) => {}
                ToPlugin::Answer { ask, answer } => {
                    if let Some(link) = self.link.get() {
                        link.answer(ask, answer);
                    }
                }
            }
        }
    }

    fn manifest(&self) -> ToHost {
        for definition in &self.definitions {
            if let Err(reason) = around::of(definition.meta.package.as_deref()) {
                return ToHost::Refused { reason };
            }
        }
        let works = self.definitions.iter().map(|definition| definition.meta.clone()).collect();
        let needs = self.definitions.iter().map(level_of).max().unwrap_or(protocol::OLDEST_LEVEL);
        ToHost::Manifest { needs, works, on_failure: false }
    }

    fn cancel(&self, id: RunId) {
        let Some(Running { ctx, stalls_before }) = lock(&self.state).runs.get(&id).cloned() else { return };
        let stalled = self.stalls.total().saturating_sub(stalls_before).as_millis() as u64;
        self.outbox.send(&ToHost::Cancelling { id, stalled });
        ctx.mark_cancelled();
    }

    /// Tells whoever waits for what the message would have brought.
    fn refuse(&self, unreadable: &Unreadable) {
        let message = format!("the host sent {unreadable}; rebuild the plugin with the host's release");
        match (unreadable.id, unreadable.ask, self.link.get()) {
            (Some(id), ..) => self.outbox.send_now(&ToHost::End(End::error(id, How::Failed, &message))),
            (_, Some(ask), Some(link)) => link.answer(ask, Err(Refusal { message, conflict: false })),
            _ => {
                tracing::error!("{message}");
                self.outbox.send_now(&ToHost::Refused { reason: message });
            }
        }
    }

    /// Drops the works, waiting briefly for code that blocks. It must not be called from async code.
    pub fn shutdown(&self) {
        let State { runtime, works, runs, .. } = std::mem::take(&mut *lock(&self.state));
        for run in runs.values() {
            run.ctx.mark_cancelled();
        }
        if let Some(runtime) = runtime {
            runtime.spawn_blocking(move || drop(works));
            runtime.shutdown_timeout(Duration::from_millis(500));
        }
        self.outbox.close();
    }

    fn construct(&self, uses: &str, settings: &Json) -> Result<Boxed<'static, Box<dyn DynWork>>> {
        let definition = self.definitions.iter().find(|definition| definition.meta.name == uses);
        let Definition { meta, construct } = definition.ok_or_else(|| format!("this library has no work {uses:?}"))?;
        let work =
            catch_unwind(AssertUnwindSafe(|| construct(settings))).unwrap_or_else(|panic| Err(panicked(&*panic)))?;
        Ok(match around::of(meta.package.as_deref())? {
            Some(around) => {
                Box::pin(async move { Ok(Box::new(Wrapped { work: work.await?, around }) as Box<dyn DynWork>) })
            }
            None => work,
        })
    }

    fn link(&self) -> std::io::Result<&Arc<Link>> {
        self.link.get_or_try_init(|| {
            let mut state = lock(&self.state);
            let for_start = self.leftovers.get().cloned();
            let for_stop = self.leftovers.get().cloned();
            let outbox = self.outbox.clone();
            let for_log = self.outbox.clone();
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(workers(state.slots))
                .thread_keep_alive(leftovers::KEEP_ALIVE)
                .max_blocking_threads(state.slots + 512)
                .thread_stack_size(8 << 20)
                .thread_name("workrole-work")
                .on_thread_start(move || {
                    log::attach(&for_log);
                    if let Some(leftovers) = &for_start {
                        leftovers.thread_started();
                    }
                })
                .on_thread_stop(move || {
                    if let Some(leftovers) = &for_stop {
                        leftovers.thread_stopped();
                    }
                })
                .on_thread_park(move || outbox.flush())
                .enable_all()
                .build()?;
            self.outbox.start(runtime.handle().clone(), self.stalls.clone())?;
            let link = Link::new(self.outbox.clone(), runtime.handle().clone());
            state.runtime = Some(runtime);
            Ok(Arc::new(link))
        })
    }

    fn prepare(self: &Arc<Self>, id: RunId, work: usize, name: String, uses: String, settings: Json) {
        let since = Instant::now();
        let link = match self.link() {
            Ok(link) => link,
            Err(error) => return self.unavailable(id, &format!("cannot start the plugin's threads: {error}")),
        };
        let runner = self.clone();
        let name = Arc::<str>::from(name);
        let ctx = Context::new(link.clone(), name.clone(), jobless(id, work));
        self.spawn(link, id, ctx, async move {
            let constructed = runner.construct(&uses, &settings)?.await?;
            let replaced = lock(&runner.state).works.insert(work, (name, constructed.into()));
            drop(replaced);
            if let Some(leftovers) = runner.leftovers.get() {
                leftovers.constructed(id, since);
            }
            Ok(None)
        });
    }

    fn start<F: Future<Output = Result<Option<Json>>> + Send + 'static>(
        self: &Arc<Self>,
        about: protocol::Run,
        run: impl FnOnce(Arc<dyn DynWork>, Context) -> F,
    ) {
        let id = about.id;
        let found = lock(&self.state).works.get(&about.work).cloned();
        let (Some((name, constructed)), Some(link)) = (found, self.link.get()) else {
            return self.unavailable(id, "the work is not constructed");
        };
        let ctx = Context::new(link.clone(), name, about);
        self.spawn(link, id, ctx.clone(), run(constructed, ctx));
    }

    fn unavailable(&self, id: RunId, why: &str) {
        self.outbox.send_now(&ToHost::End(End::error(id, How::Unavailable, why)));
    }

    fn spawn(
        self: &Arc<Self>,
        link: &Link,
        id: RunId,
        ctx: Context,
        run: impl Future<Output = Result<Option<Json>>> + Send + 'static,
    ) {
        lock(&self.state).runs.insert(id, Running { ctx: ctx.clone(), stalls_before: self.stalls.total() });
        let runner = self.clone();
        link.runtime.spawn(async move {
            // At the error level, so that the span is there whichever events are let through.
            let span = tracing::error_span!(log::RUN, work = ctx.work(), job = ctx.job_id(), chunk = ctx.chunk_id());
            let since = Instant::now();
            let leftovers = runner.leftovers.get();
            let run = until_given_up(&ctx, run).instrument(span);
            let result = match leftovers {
                Some(leftovers) => leftovers.watch(id, run).await,
                None => run.await,
            };
            lock(&runner.state).runs.remove(&id);
            ctx.send_progress();
            for job in ctx.jobs() {
                job.send_progress();
            }
            let mut end = if ctx.was_cancelled() { End::new(id, How::Cancelled) } else { end(id, result) };
            if end.how != How::Cancelled
                && let Some(chunk) = ctx.chunk()
            {
                end.outcomes = chunk.take_outcomes(end.how == How::Done);
            }
            if end.how == How::Done {
                end.effects = ctx.take_effects();
            } else if let Some(leftovers) = leftovers {
                return runner.end_unsuccessful(end, leftovers, since).await;
            }
            if !runner.outbox.send(&ToHost::End(end)) {
                let error = "the outcome and what is attached to it exceed 64 MiB; enqueue the jobs one by one instead";
                let how = if ctx.jobs().len() > 1 { How::Split } else { How::Permanent };
                runner.outbox.send(&ToHost::End(End::error(id, how, error)));
            }
        });
    }

    async fn end_unsuccessful(&self, end: End, leftovers: &Leftovers, since: Instant) {
        let id = end.id;
        let mut left = leftovers.of(id, since, end.how == How::Cancelled);
        let lingers = leftovers.goes_on(&mut left);
        self.outbox.send(&ToHost::End(End { lingers, ..end }));
        if lingers {
            while leftovers.goes_on(&mut left) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            self.outbox.send(&ToHost::Settled { id });
        }
    }
}

/// The oldest protocol in which a host can run this work.
fn level_of(Definition { meta, .. }: &Definition) -> u32 {
    match meta.kind {
        Kind::Workflow => protocol::WORKFLOW_LEVEL,
        _ if meta.options.chunk.is_some() => protocol::CHUNK_LEVEL,
        _ => protocol::OLDEST_LEVEL,
    }
}

/// More threads than cores, because async works do block, and then must not starve each other.
fn workers(slots: usize) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.max(16).min(slots + 1)
}

fn jobless(id: RunId, work: usize) -> protocol::Run {
    protocol::Run { id, work, attempt: 1, of: 1, ..Default::default() }
}

/// Runs until the end or until given up. The run is dropped inside `catch_panic`, since a destructor can panic too.
async fn until_given_up<T>(ctx: &Context, run: impl Future<Output = Result<T>>) -> Result<T> {
    catch_panic(async {
        if ctx.was_cancelled() {
            return Err(Error::new("cancelled"));
        }
        tokio::select! {
            biased;
            result = run => result,
            () = ctx.given_up() => Err(Error::new("cancelled")),
        }
    })
    .await
}

//! One-time works: one at a time, by priority, once per host instance.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    ErrorKind, Result,
    engine::types::{EngineContext, Event, FinishedRun, LibraryId, Purpose, Start, Task, Verdict, Waiter},
    plugins::Spec,
    store::types::{Grant, PermitId, Request, Write},
};

/// How often a host looks whether another has finished a work that runs once per store.
const WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(in crate::engine) struct SetUp {
    /// The libraries that have yet to take over, with their one-time works.
    pending: BTreeMap<LibraryId, Vec<Arc<Spec>>>,
    /// By name and version.
    done: BTreeSet<(Arc<str>, Option<String>)>,
    current: Option<Current>,
    not_before: Option<Instant>,
    finished: bool,
}

struct Current {
    library: LibraryId,
    spec: Arc<Spec>,
    permit: Option<PermitId>,
    /// It has all that it needs, and has not started.
    is_ready: bool,
}

/// What has come of the current work.
enum Attempt {
    Done,
    Again,
    Failed(String),
}

fn key(spec: &Spec) -> (Arc<str>, Option<String>) {
    (spec.name.clone(), spec.info.once_per_store.clone())
}

impl SetUp {
    /// Whether those that the host started with have all run.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    pub fn is_busy(&self) -> bool {
        self.current.is_some()
    }

    pub fn add(&mut self, library: LibraryId, works: Vec<Arc<Spec>>) {
        self.pending.insert(library, works);
    }

    pub fn remove(&mut self, library: LibraryId) {
        self.pending.remove(&library);
    }

    pub fn advance(&mut self, cx: &mut EngineContext, has_slot: bool) {
        // First, since a slow one-time work must not keep another library from taking over.
        for works in self.pending.values_mut() {
            works.retain(|spec| !self.done.contains(&key(spec)));
        }
        for (library, _) in self.pending.extract_if(.., |_, works| works.is_empty()) {
            cx.emit(Event::Activate(library));
        }
        if self.current.is_none() && self.not_before.is_none_or(|at| cx.due(at)) {
            match self.next() {
                Some((library, spec)) if has_slot => self.begin(cx, library, spec),
                None if !self.finished => {
                    self.finished = true;
                    cx.emit(Event::ReportChanged);
                }
                _ => {}
            }
        }
        if let Some(current) = &mut self.current
            && current.is_ready
        {
            current.is_ready = false;
            cx.emit(Event::Start(Start {
                spec: current.spec.clone(),
                work: None,
                library: current.library,
                cohort: None,
                task: Task::OneTime,
                permit: current.permit,
            }));
        }
    }

    fn next(&self) -> Option<(LibraryId, Arc<Spec>)> {
        let all = self.pending.iter().flat_map(|(library, works)| works.iter().map(|spec| (*library, spec.clone())));
        all.min_by(|(_, a), (_, b)| a.info.running_order(&b.info))
    }

    fn begin(&mut self, cx: &mut EngineContext, library: LibraryId, spec: Arc<Spec>) {
        let needs_permit = spec.info.once_per_store.is_some();
        if needs_permit {
            let permit = cx.random_id();
            let request = Request::Acquire(permit, cx.owner, Arc::new(spec.info.clone()));
            cx.emit(Event::Request(Purpose::Permit { work: None, permit, owner: cx.owner }, request));
        }
        self.current = Some(Current { library, spec, permit: None, is_ready: !needs_permit });
    }

    pub fn permit_answered(&mut self, cx: &mut EngineContext, permit: PermitId, grant: Result<Grant>) {
        match (grant, &mut self.current) {
            (Ok(Grant::Granted), Some(current)) => {
                current.permit = Some(permit);
                current.is_ready = true;
            }
            (Ok(Grant::Needless), _) => self.close(cx, Attempt::Done),
            (Err(error), _) if !error.is_transient() && error.kind() != ErrorKind::NotFound => {
                self.close(cx, Attempt::Failed(error.to_string()));
            }
            _ => self.put_off(cx, WAIT),
        }
    }

    /// Since the host stops, or its lease is in doubt.
    pub fn return_unused_permit(&mut self, cx: &mut EngineContext) {
        if self.current.as_ref().is_some_and(|current| current.is_ready) {
            self.close(cx, Attempt::Again);
        }
    }

    pub fn run_finished(&mut self, cx: &mut EngineContext, run: FinishedRun) {
        let spec = &run.start.spec;
        let once = spec.info.once_per_store.clone().map(|version| (spec.name.clone(), version));
        match run.verdict {
            Verdict::Done { effects: None, .. } if once.is_none() => self.close(cx, Attempt::Done),
            Verdict::Done { effects, .. } => {
                let effects = effects.unwrap_or_default();
                let write = Write::Effects { id: cx.random_id(), fence: run.fence, effects, once };
                cx.emit(Event::Write(write, Waiter::OneTime));
            }
            Verdict::Failed { error, .. } | Verdict::Unavailable(error) | Verdict::Suspect(error, _) => {
                self.close(cx, Attempt::Failed(error))
            }
            Verdict::Later(delay) => self.put_off(cx, Duration::from_millis(delay as u64).max(WAIT)),
            Verdict::Interrupted | Verdict::Halted(..) | Verdict::Each(_) | Verdict::Split { .. } => {
                self.put_off(cx, WAIT)
            }
        }
    }

    pub fn written(&mut self, cx: &mut EngineContext, answer: Result<()>) {
        let attempt = match answer {
            Ok(()) => Attempt::Done,
            // The host was taken for dead meanwhile, so the run did not count.
            Err(error) if error.kind() == ErrorKind::NotFound => Attempt::Again,
            Err(error) => Attempt::Failed(error.to_string()),
        };
        self.close(cx, attempt);
    }

    fn put_off(&mut self, cx: &mut EngineContext, delay: Duration) {
        self.not_before = Some(cx.now + delay);
        self.close(cx, Attempt::Again);
    }

    fn close(&mut self, cx: &mut EngineContext, attempt: Attempt) {
        let Some(Current { library, spec, permit, .. }) = self.current.take() else { return };
        if let Some(id) = permit {
            cx.emit(Event::Write(Write::ReturnPermit { id, used: false }, Waiter::Nobody));
        }
        match attempt {
            Attempt::Done => _ = self.done.insert(key(&spec)),
            Attempt::Again => {}
            Attempt::Failed(error) => {
                cx.emit(Event::SetUpFailed(library, format!("the one-time work {:?} failed: {error}", spec.name)))
            }
        }
    }
}

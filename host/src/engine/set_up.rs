//! One-time works: one at a time, by priority, once per host instance.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Engine,
    ends::Verdict,
    libraries::LibraryId,
    runs::{Run, Task},
};
use crate::{
    Kind,
    plugins::{Refusal, Spec},
    store::{
        Tx, hosts, outcomes,
        permits::{self, Grant},
        random_id,
    },
};

/// How often a host looks whether another has finished a work that runs once per store.
const WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct SetUp {
    /// By name and version.
    done: HashSet<(Arc<str>, Option<String>)>,
    /// The library whose one-time work is under way.
    current: Option<LibraryId>,
    not_before: Option<Instant>,
    /// Whether there may be anything to do.
    pub look: bool,
    /// Those that the host started with have all run.
    pub finished: bool,
}

fn key(spec: &Spec) -> (Arc<str>, Option<String>) {
    (spec.name.clone(), spec.info.once_per_store.clone())
}

impl Engine {
    pub(super) fn advance_set_up(&mut self) {
        if !self.set_up.look || self.life.is_stopping() || !self.turns.has_looked() {
            return;
        }
        let (mut next, mut complete) = (None::<(LibraryId, Arc<Spec>)>, Vec::new());
        for (id, library) in &self.libraries.all {
            let owed = library
                .catalog
                .works
                .iter()
                .filter(|spec| spec.info.kind == Kind::OneTime && !self.set_up.done.contains(&key(spec)));
            complete.extend((library.staged && owed.clone().next().is_none()).then_some(*id));
            let candidates = next.into_iter().chain(owed.map(|spec| (*id, spec.clone())));
            next = candidates.min_by(|a, b| a.1.info.running_order(&b.1.info));
        }
        complete.into_iter().for_each(|id| self.activate(id));
        // Only now, since a slow one-time work must not keep another library from taking over.
        if self.set_up.current.is_some() || self.set_up.not_before.is_some_and(|at| at > self.now) {
            return;
        }
        match next {
            Some((library, spec)) if self.free() > 0 => self.begin_one_time(library, spec),
            Some(_) => {}
            None => {
                (self.set_up.look, self.set_up.finished) = (false, true);
                self.shared.mark_set_up();
                self.turns.beat_soon(self.now);
            }
        }
    }

    fn begin_one_time(&mut self, library: LibraryId, spec: Arc<Spec>) {
        self.set_up.current = Some(library);
        if spec.info.once_per_store.is_none() {
            return self.launch_one_time(library, spec, None);
        }
        let (id, owner, asked) = (random_id(), self.turns.owner, spec.clone());
        let acquire = move |tx: &mut Tx| {
            hosts::declare(tx, owner, std::slice::from_ref(&asked.info))?;
            permits::acquire(tx, id, owner, &asked.info)
                .or_else(|error| if error.is_transient() { Err(error) } else { Ok(Grant::Denied(0)) })
        };
        self.persist(acquire, move |engine, grant| match grant {
            Ok(Grant::Granted) => engine.launch_one_time(library, spec, Some(id)),
            Ok(Grant::Needless) => engine.one_time_done(&spec),
            _ => (engine.set_up.current, engine.set_up.not_before) = (None, Some(engine.now + WAIT)),
        });
    }

    fn launch_one_time(&mut self, library: LibraryId, spec: Arc<Spec>, permit: Option<i64>) {
        match self.libraries.all.get(&library).map(|library| (library.process, library.down.clone())) {
            Some((Some(process), _)) if !self.life.is_stopping() => {
                self.launch(spec, None, process, Task::OneTime, permit);
                return;
            }
            Some((None, Some((_, why)))) => self.one_time_failed(&spec, &why),
            _ => self.set_up.current = None,
        }
        self.return_permit(permit, false);
    }

    pub(super) fn one_time_ended(&mut self, run: &Run, verdict: Verdict) {
        let (spec, fence, permit) = (run.spec.clone(), run.fence, run.permit);
        match verdict {
            Verdict::Done(end) if end.effects.is_none() && permit.is_none() => self.one_time_done(&spec),
            Verdict::Done(end) => {
                let (effects, done) = (end.effects.unwrap_or_default(), spec.clone());
                let commit = move |tx: &mut Tx| {
                    outcomes::write(tx, fence, &effects)?;
                    done.info.once_per_store.iter().try_for_each(|version| permits::mark_done(tx, &done.name, version))
                };
                return self.persist(commit, move |engine, committed| {
                    engine.return_permit(permit, false);
                    match committed {
                        Ok(()) => engine.one_time_done(&spec),
                        Err(error) => engine.one_time_failed(&spec, &error.to_string()),
                    }
                });
            }
            Verdict::Failed { error, .. } | Verdict::Suspect(error) => self.one_time_failed(&spec, &error),
            Verdict::Later(delay) => {
                (self.set_up.current, self.set_up.not_before) =
                    (None, Some(self.now + Duration::from_millis(delay as u64).max(WAIT)));
            }
            Verdict::Interrupted => self.set_up.current = None,
        }
        self.return_permit(permit, false);
    }

    fn one_time_done(&mut self, spec: &Spec) {
        self.set_up.done.insert(key(spec));
        self.set_up.current = None;
    }

    /// At start it fails the host. Later it refuses only its library.
    fn one_time_failed(&mut self, spec: &Spec, error: &str) {
        let reason = format!("the one-time work {:?} failed: {error}", spec.name);
        let Some((id, library)) = self.set_up.current.take().and_then(|id| Some((id, self.libraries.all.get(&id)?)))
        else {
            return;
        };
        match library.file.clone().filter(|_| library.staged) {
            Some(file) => {
                self.remove_where(|other, _| other == id);
                self.refuse(file, Refusal::File(reason));
            }
            None => self.fail(reason),
        }
    }
}

//! The ways in which a run of an instance ends.

use workrole_plugin::__private::limits;

use super::{ROOT, ROOT_SCOPE, Replay, Stage};
use crate::store::history::{Halt, Parked, kind};

/// Why the code is told to stop.
#[derive(Debug)]
pub(crate) enum Exit {
    Halt(Halt),
    /// The run has failed, and not the instance.
    Failed(String),
    /// Another run must take over.
    Again,
    Unavailable(String),
    Fatal(String),
}

impl Replay {
    pub fn exit(&mut self, exit: Exit) {
        match exit {
            _ if self.exit.is_some() => {}
            // Whatever has stopped it, the real run will meet that too, or else it does not matter.
            Exit::Halt(_) if self.rehearsal.is_some() => self.pass_rehearsal(),
            exit => self.exit = Some(exit),
        }
    }

    pub fn take_exit(&mut self) -> Option<Exit> {
        self.exit.take()
    }

    /// The function has ended by itself. `is_retryable` is for an error that is not permanent.
    pub fn returned(&mut self, halt: Halt, is_retryable: bool) {
        if self.exit.is_some() {
            return;
        }
        let Some(root) = self.branches.get(&ROOT) else { return };
        let open = if matches!(root.stage(), Some(Stage::Filling)) { None } else { root.open_step() };
        let left = self.history.first_unreached(ROOT_SCOPE).cloned();
        match (halt, open, left) {
            (Halt::Done(_), Some(open), _) => {
                self.fail(format!("the function returned while {open:?} was open; await it"))
            }
            (Halt::Failed { error, .. }, ..) if is_retryable && root.is_after_transaction => {
                self.exit(Exit::Failed(error))
            }
            (Halt::Failed { error, .. }, None, Some(left)) => {
                self.park(format!("it stands at {left:?}, but the code now fails before: {error}"), Some(left), None);
            }
            (Halt::Done(_), _, Some(left)) => self.park_unreached(left),
            (halt, ..) => {
                self.give_up_batch(ROOT);
                self.exit(Exit::Halt(halt));
            }
        }
    }

    pub(super) fn fail(&mut self, error: String) {
        self.exit(Exit::Halt(Halt::Failed { error, step: None }));
    }

    /// For a step that is open, and that the code has gone past.
    pub(super) fn park_unreached(&mut self, left: String) {
        self.park(format!("it stands at {left:?}, which the code no longer reaches"), Some(left), None);
    }

    /// For code that has come to another step than the history has next.
    pub(super) fn park_mismatch(&mut self, expected: String, met: String) {
        self.park(format!("it expected {expected:?}, and met {met:?}"), Some(expected), Some(met));
    }

    /// For the right step, which the code now uses in another way.
    pub(super) fn park_at(&mut self, step: String, why: String) {
        self.park(why, Some(step.clone()), Some(step));
    }

    pub(super) fn park(&mut self, why: String, expected: Option<String>, met: Option<String>) {
        // What `patched` has said holds only for code that has gone on from it.
        if self.unsaved.next.entries.iter().all(|entry| entry.kind.as_deref() == Some(kind::PATCH)) {
            self.unsaved.next.entries.clear();
            self.unsaved.next.values.clear();
        }
        let fix = "put back code that can, or mark the change with `was` or `patched`, and it goes on";
        let error = format!("this code cannot replay the instance: {why}; {fix}");
        let error = limits::storable(&error);
        self.exit(Exit::Halt(Halt::Parked(Parked { error, expected, met, host: 0 })));
    }
}

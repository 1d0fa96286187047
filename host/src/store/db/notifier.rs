//! Wake-ups: hints that a commit has made something worth looking at.

use std::sync::{Arc, Mutex, Weak};

use crate::lock;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Wake {
    /// For hosts: a new job, a cancel, a pause or a moved clock.
    pub jobs: bool,
    /// For callers.
    pub replies: bool,
    /// For followers: a value or progress.
    pub streams: bool,
}

impl Wake {
    pub const JOBS: Self = Self { jobs: true, replies: false, streams: false };
    pub const ALL: Self = Self { jobs: true, replies: true, streams: true };

    pub fn any(self) -> bool {
        self.jobs || self.replies || self.streams
    }
}

type Callback = Mutex<dyn Fn(Wake) + Send>;

pub(in crate::store) struct Notifier {
    /// Tells the echo of this store's own commits from those of others.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub id: i64,
    listeners: Mutex<Vec<Weak<Callback>>>,
    listen_error: Mutex<Option<String>>,
}

impl Default for Notifier {
    fn default() -> Self {
        Self { id: random_id(), listeners: Mutex::default(), listen_error: Mutex::default() }
    }
}

/// Listens until it is dropped.
pub(crate) struct Listener {
    _callback: Arc<Callback>,
}

impl Notifier {
    pub fn listen(&self, listener: impl Fn(Wake) + Send + 'static) -> Listener {
        let callback: Arc<Callback> = Arc::new(Mutex::new(listener));
        lock(&self.listeners).push(Arc::downgrade(&callback));
        Listener { _callback: callback }
    }

    pub fn notify(&self, wake: Wake) {
        lock(&self.listeners).retain(|listener| {
            let Some(listener) = listener.upgrade() else { return false };
            lock(&listener)(wake);
            true
        });
    }

    pub fn set_listen_error(&self, why: Option<String>) {
        *lock(&self.listen_error) = why;
    }

    pub fn listen_error(&self) -> Option<String> {
        lock(&self.listen_error).clone()
    }
}

/// An id that needs no round trip, so that a write of unknown fate can be repeated. JavaScript can hold it.
pub(crate) fn random_id() -> i64 {
    use std::hash::{BuildHasher, RandomState};
    // Seeded by the operating system, unlike fastrand, whose seeds two processes can share.
    (RandomState::new().hash_one(std::process::id()) >> 11).max(1) as i64
}

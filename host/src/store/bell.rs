//! Wake-ups: hints that a commit has made something worth looking at.

use std::sync::{Arc, Mutex, Weak};

use super::writer::Task;
use crate::lock;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Wake {
    /// For hosts: a new job, a cancel, a pause or a moved clock.
    pub jobs: bool,
    /// For callers.
    pub replies: bool,
}

impl Wake {
    pub const ALL: Self = Self { jobs: true, replies: true };

    pub fn any(self) -> bool {
        self.jobs || self.replies
    }
}

type Callback = Mutex<dyn Fn(Wake) + Send>;

pub(super) struct Bell {
    /// Tells the echo of this store's own commits from those of others.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub id: i64,
    /// Joins the next commit of this store's own enqueues, and so hears of them before they are synced.
    pub standby: Mutex<Option<Box<dyn Task>>>,
    listeners: Mutex<Vec<Weak<Callback>>>,
    deafness: Mutex<Option<String>>,
}

impl Default for Bell {
    fn default() -> Self {
        Self {
            id: super::random_id(),
            standby: Mutex::default(),
            listeners: Mutex::default(),
            deafness: Mutex::default(),
        }
    }
}

/// Listens until it is dropped.
pub(crate) struct Listener {
    _callback: Arc<Callback>,
}

impl Bell {
    pub fn listen(&self, listener: impl Fn(Wake) + Send + 'static) -> Listener {
        let callback: Arc<Callback> = Arc::new(Mutex::new(listener));
        lock(&self.listeners).push(Arc::downgrade(&callback));
        Listener { _callback: callback }
    }

    pub fn ring(&self, wake: Wake) {
        lock(&self.listeners).retain(|listener| listener.upgrade().map(|listener| lock(&listener)(wake)).is_some());
    }

    pub fn set_deafness(&self, why: Option<String>) {
        *lock(&self.deafness) = why;
    }

    pub fn deafness(&self) -> Option<String> {
        lock(&self.deafness).clone()
    }
}

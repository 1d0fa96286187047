//! The programs and threads that a run has left going on, beside which its retry must not start.
//!
//! Rust has no hook for their start, so they are found in `/proc`; a system without it shows none. A program that
//! appears under a thread while that polls a run is the run's own. The owner of a thread, or of a program that a thread
//! or another task has started, cannot be told. Those count against a run that is cancelled, since that has had no
//! chance to wait for them. A wrong guess costs a new process, and never kills one program by itself.

use std::{
    collections::{HashMap, HashSet},
    fs,
    future::poll_fn,
    path::{Path, PathBuf},
    pin::pin,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::{lock, protocol::RunId};

/// The runtime's threads for blocking code end when they have been idle for so long. So one that is there is busy.
pub(super) const KEEP_ALIVE: Duration = Duration::from_millis(200);
/// No program starts in a shorter poll, which spares nearly all polls the look.
const SHORTEST_SPAWN: Duration = Duration::from_micros(50);
/// The unit of the times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// Of a process or a thread.
type Id = u32;

pub(super) struct Leftovers {
    workers: usize,
    /// The runtime's own threads.
    pool: Mutex<HashSet<Id>>,
    /// Each run that is being polled may be inside `blocking`, and so account for one more of those.
    polling: AtomicUsize,
    /// The run of each program, and of each thread that a constructor has left.
    owners: Mutex<HashMap<Id, RunId>>,
}

/// What one run has left.
pub(super) struct Left {
    ids: Vec<Id>,
    /// Perhaps a task of `spawn_blocking`.
    in_pool: bool,
}

impl Leftovers {
    pub fn new(workers: usize) -> Self {
        Self { workers, pool: Mutex::default(), polling: AtomicUsize::new(0), owners: Mutex::default() }
    }

    pub fn thread_started(&self) {
        lock(&self.pool).extend(own_thread());
    }

    pub fn thread_stopped(&self) {
        if let Some(id) = own_thread() {
            lock(&self.pool).remove(&id);
        }
    }

    /// Notes the programs that `future` starts.
    pub async fn watch<T>(&self, run: RunId, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let start = Instant::now();
            self.polling.fetch_add(1, Relaxed);
            let poll = future.as_mut().poll(cx);
            self.polling.fetch_sub(1, Relaxed);
            if start.elapsed() >= SHORTEST_SPAWN {
                self.assign(run, children("/proc/thread-self".as_ref()), start);
            }
            poll
        })
        .await
    }

    /// What is there after a constructor belongs to no job.
    pub fn constructed(&self, run: RunId, since: Instant) {
        self.assign(run, threads_and_programs(), since);
    }

    fn assign(&self, run: RunId, mut ids: Vec<Id>, since: Instant) {
        if ids.is_empty() {
            return;
        }
        let mut owners = lock(&self.owners);
        ids.retain(|id| !owners.contains_key(id) && has_begun_since(*id, since));
        if !ids.is_empty() {
            owners.retain(|id, _| start_of(*id).is_some());
            owners.extend(ids.into_iter().map(|id| (id, run)));
        }
    }

    pub fn of(&self, run: RunId, since: Instant, was_cancelled: bool) -> Left {
        let owners = lock(&self.owners).clone();
        let mut ids = Vec::from_iter(owners.iter().filter(|(_, owner)| **owner == run).map(|(id, _)| *id));
        if was_cancelled {
            let all = threads_and_programs();
            let pool = lock(&self.pool).clone();
            let unowned = all.into_iter().filter(|id| !owners.contains_key(id) && !pool.contains(id));
            ids.extend(unowned.filter(|id| has_begun_since(*id, since)));
        }
        Left { ids, in_pool: was_cancelled }
    }

    pub fn goes_on(&self, left: &mut Left) -> bool {
        left.ids.retain(|id| start_of(*id).is_some());
        left.in_pool &= lock(&self.pool).len() > self.workers + self.polling.load(Relaxed);
        left.in_pool || !left.ids.is_empty()
    }
}

fn id_of(folder: &Path) -> Option<Id> {
    folder.file_name()?.to_str()?.parse().ok()
}

fn own_thread() -> Option<Id> {
    id_of(&fs::read_link("/proc/thread-self").ok()?)
}

fn children(thread: &Path) -> Vec<Id> {
    let list = fs::read_to_string(thread.join("children")).unwrap_or_default();
    list.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

fn threads_and_programs() -> Vec<Id> {
    let threads: Vec<PathBuf> =
        fs::read_dir("/proc/self/task").into_iter().flatten().flatten().map(|it| it.path()).collect();
    threads.iter().flat_map(|thread| children(thread).into_iter().chain(id_of(thread))).collect()
}

/// In seconds since the machine's start. `None` once it has ended.
fn start_of(id: Id) -> Option<f64> {
    let stat = fs::read(format!("/proc/{id}/task/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // After the name, which may hold anything, come the state and, nineteen fields on, the start.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    if matches!(fields.next()?, "Z" | "X") {
        return None;
    }
    Some(fields.nth(18)?.parse::<f64>().ok()? / TICKS_PER_SECOND)
}

fn has_begun_since(id: Id, since: Instant) -> bool {
    let uptime = fs::read_to_string("/proc/uptime").unwrap_or_default();
    let now = uptime.split(' ').next().and_then(|seconds| seconds.parse::<f64>().ok());
    // Both are rounded down to a tick.
    start_of(id)
        .zip(now)
        .is_some_and(|(start, now)| now - start <= since.elapsed().as_secs_f64() + 1.5 / TICKS_PER_SECOND)
}

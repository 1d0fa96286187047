//! The thread that owns one connection. It commits all the tasks that wait in one transaction, with no delay, so a busy
//! store pays for one fsync for many tasks and an idle one waits for nothing.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use super::{
    Lane, Pool, Shared,
    task::{LockWait, Task},
};
use crate::{
    Error, ErrorKind, Result, lock,
    store::{
        db::{self, Access, Driver, Wake, random_id},
        queue::Tx,
    },
};

/// After this long, or `TRANSACTION_TRIPS` round trips if they take longer, a transaction takes on nothing that can wait.
const TRANSACTION_TIME: Duration = Duration::from_millis(50);
const TRANSACTION_TRIPS: u32 = 4;
/// How long a client's operation may wait for a row that another transaction holds, and when that is logged.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const WARN_AFTER: Duration = Duration::from_secs(2);
/// With more operations waiting for locks than this, they give up at `WARN_AFTER`, so that they cannot crowd out the
/// rest.
const MOST_BLOCKED: usize = 256;
/// The wait for a lock while clients keep meeting one: each such wait holds up all that is behind it.
const SHORT_LOCK_WAIT: Duration = Duration::from_millis(2);
/// How long a server that has refused one more connection is not asked again.
const RECONNECT_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Connection {
    pool: Weak<Pool>,
    shared: Arc<Shared>,
    lane: Lane,
    db: Option<Box<dyn Driver>>,
    queue: VecDeque<Task>,
    /// Those that have met a lock, by the time of their next try.
    blocked: VecDeque<Task>,
    refused_at: Option<Instant>,
    /// When a client's operation last met a lock.
    blocked_at: Option<Instant>,
}

/// Why a transaction has failed.
struct Abort {
    error: Error,
    /// The place of the task that caused it, if one did.
    culprit: Option<usize>,
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self { error, culprit: None }
    }
}

impl Connection {
    pub fn new(pool: Weak<Pool>, shared: Arc<Shared>, lane: Lane) -> Self {
        Self {
            pool,
            shared,
            lane,
            db: None,
            queue: VecDeque::new(),
            blocked: VecDeque::new(),
            refused_at: None,
            blocked_at: None,
        }
    }

    /// Returns once the pool is gone and no task is left.
    pub fn serve(mut self, incoming: &Receiver<Vec<Task>>) {
        loop {
            let next_try = self.blocked.front().and_then(|task| task.lock_wait).map(|wait| wait.next_try);
            if self.queue.is_empty() {
                let wait = next_try.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
                match incoming.recv_timeout(wait) {
                    Ok(tasks) => self.accept(tasks),
                    Err(_) if next_try.is_none() => return,
                    Err(RecvTimeoutError::Disconnected) => std::thread::sleep(wait),
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
            for tasks in incoming.try_iter() {
                self.accept(tasks);
            }
            if next_try.is_some_and(|at| at <= Instant::now()) {
                self.queue.extend(self.blocked.pop_front());
            }
            let tasks = self.next_tasks();
            self.commit(tasks);
        }
    }

    fn accept(&mut self, tasks: Vec<Task>) {
        for task in tasks {
            match task.lock_wait {
                Some(wait) if self.lane == Lane::Contended => self.postpone(task, wait),
                _ if task.is_heartbeat() => self.queue.push_front(task),
                _ => self.queue.push_back(task),
            }
        }
    }

    fn postpone(&mut self, mut task: Task, wait: LockWait) {
        task.lock_wait = Some(wait);
        let place = self.blocked.partition_point(|task| task.lock_wait.is_some_and(|it| it.next_try <= wait.next_try));
        self.blocked.insert(place, task);
    }

    /// Those of the next transaction. A heartbeat goes alone. Else enqueues come first, so that a claim finds their jobs.
    fn next_tasks(&mut self) -> Vec<Task> {
        if self.lane == Lane::Contended || self.queue.front().is_some_and(Task::is_heartbeat) {
            return self.queue.pop_front().into_iter().collect();
        }
        let mut tasks = Vec::<Task>::new();
        let mut enqueues = None::<Task>;
        // The places of the lists of commands, since commands come in any mix of kinds.
        let mut lists = Vec::<usize>::new();
        for task in self.queue.drain(..) {
            let Some(task) = merge(&mut tasks, &lists, task) else { continue };
            if task.has_commands() {
                lists.push(tasks.len());
            }
            match &mut enqueues {
                None if task.is_enqueue() => enqueues = Some(task),
                None => tasks.push(task),
                Some(enqueues) => tasks.extend(enqueues.merge(task)),
            }
        }
        if let Some(enqueues) = enqueues {
            // Unless that would pass over what an earlier transaction has left waiting, again and again.
            let place = if tasks.first().is_some_and(|task| task.is_overdue) { 1 } else { 0 };
            tasks.insert(place, enqueues);
            if let Some(pool) = self.pool.upgrade() {
                tasks.extend(lock(&pool.standby).take());
            }
        }
        tasks
    }

    /// Commits the tasks without those that fail.
    fn commit(&mut self, mut tasks: Vec<Task>) {
        let mut deadline = None;
        let mut was_idle = self.db.is_some();
        while !tasks.is_empty() {
            if let Err(error) = self.connect() {
                return self.pass_on(tasks, &error);
            }
            let Abort { error, culprit } = match self.attempt(&mut tasks, &mut deadline) {
                Ok(wake) => return self.finish(tasks, wake),
                Err(abort) => abort,
            };
            if !self.db.as_mut().is_some_and(|db| db.rollback()) {
                self.db = None;
            }
            match culprit {
                Some(place) => self.fail(tasks.remove(place), error),
                // A connection that died while it was idle is no outage.
                None if was_idle && self.db.is_none() && deadline.is_none() => was_idle = false,
                None => return Task::fail_all(tasks, &error),
            }
        }
    }

    fn finish(&self, committed: Vec<Task>, wake: Wake) {
        if wake.any() {
            self.shared.notifier.notify(wake);
        }
        for task in committed {
            task.finish(Ok(()));
        }
    }

    fn connect(&mut self) -> Result<()> {
        if self.db.is_some() {
            return Ok(());
        }
        if self.refused_at.is_some_and(|at| at.elapsed() < RECONNECT_AFTER) {
            return Err(Error::store("the server has refused one more connection"));
        }
        let connected = db::connect(&self.shared.location, self.shared.old, &self.shared.notifier);
        self.refused_at = if connected.is_err() && self.falls_back_on_main() { Some(Instant::now()) } else { None };
        self.db = Some(connected?);
        Ok(())
    }

    fn falls_back_on_main(&self) -> bool {
        !matches!(self.lane, Lane::Main | Lane::Reader)
    }

    /// For tasks that this lane has no connection for.
    fn pass_on(&self, tasks: Vec<Task>, error: &Error) {
        match self.pool.upgrade() {
            Some(pool) if self.falls_back_on_main() => pool.send(Lane::Main, tasks),
            _ => Task::fail_all(tasks, error),
        }
    }

    /// `deadline` is set once a transaction has begun, and holds for all the attempts at these tasks.
    fn attempt(&mut self, tasks: &mut Vec<Task>, deadline: &mut Option<Instant>) -> Result<Wake, Abort> {
        let access = self.access(tasks);
        let db = self.db.as_deref_mut().expect("connected by the caller");
        if let [task] = &mut tasks[..] {
            match task.run_at_once(db, &self.shared.sealer()) {
                Ok(Some(wake)) => return Ok(wake),
                Ok(None) => {}
                Err(error) if task.is_enqueue() && error.kind() != ErrorKind::Store => {
                    return Err(Abort { error, culprit: Some(0) });
                }
                Err(error) => return Err(error.into()),
            }
        }
        let asked_at = Instant::now();
        let now = db.begin(access)?;
        let sealer = self.shared.sealer_for(db.known_keys())?;
        // Waiting for SQLite's write lock is no round trip.
        let trip = if self.shared.location.is_postgres() { asked_at.elapsed() } else { Duration::ZERO };
        let time = TRANSACTION_TIME.max(TRANSACTION_TRIPS * trip);
        // The first attempt serves at least one task that can wait, or a busy host would starve them.
        let mut must_serve_one = deadline.is_none();
        let deadline = *deadline.get_or_insert(Instant::now() + time);
        let mut tx = Tx::new(db, &self.shared.cursors, sealer, now, random_id() as u64);
        let mut place = 0;
        while place < tasks.len() {
            if tasks[place].can_wait() {
                if !must_serve_one && Instant::now() > deadline {
                    let left: Vec<_> = tasks.extract_if(place.., |task| task.can_wait()).collect();
                    for task in left.into_iter().rev() {
                        self.queue.push_front(task.overdue());
                    }
                    continue;
                }
                must_serve_one = false;
            }
            // A statement that is still queued is the previous task's, and so is its error.
            tx.flush().map_err(|error| Abort { error, culprit: place.checked_sub(1) })?;
            tx.deadline = Some(Instant::now() + time);
            tasks[place].run(&mut tx).map_err(|error| Abort { error, culprit: Some(place) })?;
            place += 1;
        }
        tx.commit().map_err(|error| {
            let culprit = if error.kind() == ErrorKind::Uncertain { None } else { place.checked_sub(1) };
            Abort { error, culprit }
        })
    }

    fn access(&self, tasks: &[Task]) -> Access {
        let is_contended = self.blocked_at.is_some_and(|at| at.elapsed() < Duration::from_secs(1));
        // A few that wait by themselves can afford to queue for a row that is never free for long.
        let is_few = self.lane == Lane::Contended && self.blocked.len() < 4;
        if !tasks.iter().any(|task| task.writes) {
            Access::Read
        } else if is_contended && !is_few && tasks.iter().any(Task::is_from_client) {
            Access::Write { lock_wait: SHORT_LOCK_WAIT }
        } else {
            Access::WRITE
        }
    }

    /// Answers the task with its error, unless it can be split, or has met a lock and is tried again.
    fn fail(&mut self, mut task: Task, error: Error) {
        if let Some([first, second]) = task.split() {
            self.queue.push_front(second);
            self.queue.push_front(first);
            return;
        }
        if error.kind() != ErrorKind::Busy || !task.is_from_client() {
            return task.finish(Err(error));
        }
        let now = Instant::now();
        self.blocked_at = Some(now);
        let LockWait { since, is_logged, .. } =
            task.lock_wait.unwrap_or(LockWait { since: now, next_try: now, is_logged: false });
        let waited = now - since;
        let timeout = if self.blocked.len() < MOST_BLOCKED { LOCK_TIMEOUT } else { WARN_AFTER };
        if waited > timeout {
            return task.finish(Err(error));
        }
        if waited > WARN_AFTER && !is_logged {
            tracing::warn!(%error, "a write has waited {WARN_AFTER:?} for another transaction's lock, and goes on waiting");
        }
        let next_try = now + (waited / 2).min(Duration::from_millis(250));
        let wait = LockWait { since, next_try, is_logged: waited > WARN_AFTER };
        match self.pool.upgrade() {
            Some(pool) if self.shared.location.is_postgres() && self.lane != Lane::Contended => {
                task.lock_wait = Some(wait);
                pool.send(Lane::Contended, vec![task]);
            }
            _ => self.postpone(task, wait),
        }
    }
}

/// Merges the task into one of the `lists`, or else into the last of the `tasks`. Gives it back if none takes it.
fn merge(tasks: &mut [Task], lists: &[usize], mut task: Task) -> Option<Task> {
    for &place in lists {
        task = tasks[place].merge(task)?;
    }
    match tasks.last_mut() {
        Some(last) => last.merge(task),
        None => Some(task),
    }
}

//! The thread that owns one connection. It commits whatever has gathered in one transaction, with no delay, so a busy
//! store pays for one sync per batch and an idle one waits for nothing.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak, mpsc},
    time::{Duration, Instant},
};

use super::{
    Lane, Pool, Shared,
    task::{Blocked, Task},
};
use crate::{
    Error, ErrorKind, Result, lock,
    store::{
        db::{self, Access, Driver, Wake, random_id},
        queue::Tx,
    },
};

/// After this long, or `TRIPS` round trips if they take longer, a transaction takes on nothing that can wait.
const BATCH_TIME: Duration = Duration::from_millis(50);
const TRIPS: u32 = 4;
/// How long a client's operation may wait for a row that another transaction holds, and when that is logged.
const PATIENCE: Duration = Duration::from_secs(30);
const NOTABLE: Duration = Duration::from_secs(2);
/// With more operations waiting for locks than this, they give up at `NOTABLE`, so that they cannot crowd out the rest.
const MOST_BLOCKED: usize = 256;
/// The wait for a lock while clients keep meeting one: each such wait holds up all that is behind it.
const SHORT_LOCK_WAIT: Duration = Duration::from_millis(2);
/// How long a server that has refused one more connection is not asked again.
const REFUSAL: Duration = Duration::from_secs(5);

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

/// It comes with the task that caused it, if one did.
type Failure = (Option<usize>, Error);

impl Connection {
    pub fn new(pool: Weak<Pool>, shared: Arc<Shared>, lane: Lane) -> Self {
        let (queue, blocked) = (VecDeque::new(), VecDeque::new());
        Self { pool, shared, lane, db: None, queue, blocked, refused_at: None, blocked_at: None }
    }

    pub fn serve(mut self, tasks: &mpsc::Receiver<Vec<Task>>) {
        loop {
            let next_try = self.blocked.front().and_then(|task| task.blocked).map(|blocked| blocked.next_try);
            if self.queue.is_empty() {
                let wait = next_try.map(|at| at.saturating_duration_since(Instant::now()));
                match (tasks.recv_timeout(wait.unwrap_or(Duration::MAX)), wait) {
                    (Ok(first), _) => self.accept(first),
                    (Err(mpsc::RecvTimeoutError::Disconnected), Some(wait)) => std::thread::sleep(wait),
                    (Err(_), None) => return,
                    (Err(_), _) => {}
                }
            }
            tasks.try_iter().for_each(|tasks| self.accept(tasks));
            if next_try.is_some_and(|at| at <= Instant::now()) {
                self.queue.extend(self.blocked.pop_front());
            }
            let batch = self.next_batch();
            self.commit(batch);
        }
    }

    fn accept(&mut self, tasks: Vec<Task>) {
        for task in tasks {
            match task.blocked {
                Some(blocked) if self.lane == Lane::Contended => self.hold(task, blocked),
                _ if task.is_heartbeat() => self.queue.push_front(task),
                _ => self.queue.push_back(task),
            }
        }
    }

    fn hold(&mut self, mut task: Task, blocked: Blocked) {
        task.blocked = Some(blocked);
        let place = self.blocked.partition_point(|task| task.blocked.is_some_and(|it| it.next_try <= blocked.next_try));
        self.blocked.insert(place, task);
    }

    /// A heartbeat goes alone. Else enqueues come first, so that a claim in the same batch finds their jobs.
    fn next_batch(&mut self) -> Vec<Task> {
        if self.lane == Lane::Contended || self.queue.front().is_some_and(Task::is_heartbeat) {
            return self.queue.pop_front().into_iter().collect();
        }
        let (mut batch, mut enqueues) = (Vec::<Task>::new(), None::<Task>);
        // Where the tasks stand that gather others, which may come in any mix.
        let mut gathering = Vec::<usize>::new();
        for task in self.queue.drain(..) {
            let mut places = gathering.iter().copied().chain(batch.len().checked_sub(1));
            let Some(task) = places.try_fold(task, |task, place| batch[place].merge(task)) else { continue };
            if task.gathers() {
                gathering.push(batch.len());
            }
            match &mut enqueues {
                None if task.is_enqueue() => enqueues = Some(task),
                None => batch.push(task),
                Some(enqueues) => batch.extend(enqueues.merge(task)),
            }
        }
        if let Some(enqueues) = enqueues {
            // Unless that would pass over what an earlier batch has left waiting, again and again.
            batch.insert(usize::from(batch.first().is_some_and(|task| task.is_overdue)), enqueues);
            batch.extend(self.pool.upgrade().and_then(|pool| lock(&pool.standby).take()));
        }
        batch
    }

    /// Commits the batch without the tasks that fail.
    fn commit(&mut self, mut batch: Vec<Task>) {
        let (mut deadline, mut was_idle) = (None, self.db.is_some());
        while !batch.is_empty() {
            if let Err(error) = self.connect() {
                return self.pass_on(batch, error);
            }
            let (culprit, error) = match self.attempt(&mut batch, &mut deadline) {
                Ok(wake) => {
                    if wake.any() {
                        self.shared.notifier.notify(wake);
                    }
                    return batch.into_iter().for_each(|task| task.finish(Ok(())));
                }
                Err(failure) => failure,
            };
            if !self.db.as_mut().is_some_and(|db| db.rollback()) {
                self.db = None;
            }
            match culprit {
                Some(place) => self.fail(batch.remove(place), error),
                // A connection that died while it was idle is no outage.
                None if was_idle && self.db.is_none() && deadline.is_none() => was_idle = false,
                None => batch.drain(..).for_each(|task| task.finish(Err(error.clone()))),
            }
        }
    }

    fn connect(&mut self) -> Result<()> {
        if self.db.is_none() {
            if self.refused_at.is_some_and(|at| at.elapsed() < REFUSAL) {
                return Err(Error::store("the server has refused one more connection"));
            }
            let connected = db::connect(&self.shared.location, self.shared.old, &self.shared.notifier);
            self.refused_at = (connected.is_err() && self.has_stand_in()).then(Instant::now);
            self.db = Some(connected?);
        }
        Ok(())
    }

    fn has_stand_in(&self) -> bool {
        !matches!(self.lane, Lane::Main | Lane::Reader)
    }

    fn pass_on(&self, batch: Vec<Task>, error: Error) {
        match self.pool.upgrade().filter(|_| self.has_stand_in()) {
            Some(pool) => pool.send(Lane::Main, batch),
            None => batch.into_iter().for_each(|task| task.finish(Err(error.clone()))),
        }
    }

    /// `deadline` is set once a transaction has begun, and holds for all the attempts at one batch.
    fn attempt(&mut self, batch: &mut Vec<Task>, deadline: &mut Option<Instant>) -> Result<Wake, Failure> {
        let access = self.access(batch);
        let db = self.db.as_deref_mut().expect("connected by the caller");
        if let [task] = &mut batch[..]
            && let Some(done) = task.run_at_once(db, &self.shared.sealer())
        {
            return done.map_err(|error| ((task.is_enqueue() && error.kind() != ErrorKind::Store).then_some(0), error));
        }
        let asked = Instant::now();
        let now = db.begin(access).map_err(|error| (None, error))?;
        let sealer = self.shared.sealer_for(db.known_keys()).map_err(|error| (None, error))?;
        // Waiting for SQLite's write lock is no round trip.
        let trip = if self.shared.location.is_postgres() { asked.elapsed() } else { Duration::ZERO };
        let time = BATCH_TIME.max(TRIPS * trip);
        // The first attempt serves at least one task that can wait, or a busy host would starve them.
        let mut is_owed = deadline.is_none();
        let deadline = *deadline.get_or_insert(Instant::now() + time);
        let (mut tx, mut place) = (Tx::new(db, &self.shared.cursors, sealer, now, random_id() as u64), 0);
        while place < batch.len() {
            if batch[place].can_wait() && !std::mem::take(&mut is_owed) && Instant::now() > deadline {
                let left: Vec<_> = batch.extract_if(place.., |task| task.can_wait()).collect();
                left.into_iter().rev().for_each(|task| self.queue.push_front(task.overdue()));
                continue;
            }
            // So that an error is laid at the door of the task whose statement it is.
            tx.flush().map_err(|error| (place.checked_sub(1), error))?;
            tx.deadline = Some(Instant::now() + time);
            batch[place].run(&mut tx).map_err(|error| (Some(place), error))?;
            place += 1;
        }
        tx.commit().map_err(|error| (place.checked_sub(1).filter(|_| error.kind() != ErrorKind::Uncertain), error))
    }

    fn access(&self, batch: &[Task]) -> Access {
        let is_contended = self.blocked_at.is_some_and(|at| at.elapsed() < Duration::from_secs(1));
        // A few that wait by themselves can afford to queue for a row that is never free for long.
        let is_few = self.lane == Lane::Contended && self.blocked.len() < 4;
        if !batch.iter().any(|task| task.writes) {
            Access::Read
        } else if is_contended && !is_few && batch.iter().any(Task::is_clients) {
            Access::Write { lock_wait: SHORT_LOCK_WAIT }
        } else {
            Access::WRITE
        }
    }

    fn fail(&mut self, mut task: Task, error: Error) {
        if let Some(tasks) = task.split() {
            return tasks.into_iter().rev().for_each(|task| self.queue.push_front(task));
        }
        if error.kind() != ErrorKind::Busy || !task.is_clients() {
            return task.finish(Err(error));
        }
        let now = Instant::now();
        self.blocked_at = Some(now);
        let Blocked { since, is_logged, .. } =
            task.blocked.unwrap_or(Blocked { since: now, next_try: now, is_logged: false });
        let waited = now - since;
        if waited > if self.blocked.len() < MOST_BLOCKED { PATIENCE } else { NOTABLE } {
            return task.finish(Err(error));
        }
        if waited > NOTABLE && !is_logged {
            tracing::warn!(%error, "a write has waited {NOTABLE:?} for another transaction's lock, and goes on waiting");
        }
        let next_try = now + (waited / 2).min(Duration::from_millis(250));
        let blocked = Blocked { since, next_try, is_logged: waited > NOTABLE };
        match self.pool.upgrade().filter(|_| self.shared.location.is_postgres()) {
            Some(pool) if self.lane != Lane::Contended => {
                task.blocked = Some(blocked);
                pool.send(Lane::Contended, vec![task]);
            }
            _ => self.hold(task, blocked),
        }
    }
}

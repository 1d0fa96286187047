//! The exchange with the store. One turn is under way at a time, and what ends meanwhile gathers for the next, so
//! batches grow with the load and an idle host waits for nothing.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use workrole_plugin::__private::{limits, protocol::Progress};

use super::{Engine, Event, Events, TICK, claimed::STALE};
use crate::{
    JobId, Result,
    model::HostReport,
    store::{
        Listener, Store,
        claims::Claim,
        hosts::Beat,
        outcomes::Success,
        random_id,
        turn::{Seen, Turn, Want},
    },
    text,
};

/// Wake-ups are hints, so the store is also looked at this often.
const POLL: Duration = Duration::from_millis(250);
/// A turn that takes this long counts as an outage.
const SLOW: Duration = Duration::from_secs(3);

pub(super) struct Turns {
    /// This incarnation. It changes when the host joins anew, so a claim from before can never be taken for its own.
    pub owner: i64,
    joined: bool,
    under_way: Option<Instant>,
    /// Awaits a turn that stands by for an enqueue from this process, so that one sync serves it and its claim.
    standby: Option<tokio::task::AbortHandle>,
    look: bool,
    /// Keeps a storm of commits from filling the loop's inbox.
    rung: Arc<AtomicBool>,
    _listener: Listener,

    successes: Vec<Success>,
    pub releases: Vec<JobId>,
    progress: HashMap<JobId, (Claim, Progress)>,
    /// Claims whose outcomes are being written apart from the turn.
    pub settling: HashSet<(JobId, i64)>,
    /// The store may think that the host holds more than it does.
    in_doubt: bool,
    /// The works that have started a job since the last turn, those that hold claimed jobs, and those with a backlog.
    pub hot: BTreeSet<usize>,
    pub claimed: BTreeSet<usize>,
    backlogs: Vec<usize>,

    /// The store's clock, and when it was read.
    clock: (i64, Instant),
    next_due: Option<i64>,
    paused: Option<HashSet<String>>,
    /// The epoch that the latest look has seen all of.
    looked_in: Option<u64>,
    next_beat: Instant,
    reported: Option<HostReport>,
    not_before: Instant,
    /// Since when the store has answered without a break.
    pub steady_since: Instant,
    pub outage: Option<(Instant, String)>,
}

pub(super) fn log_void(job: JobId) {
    tracing::warn!(job, "an outcome was refused, because the job's claim is void");
}

impl Turns {
    pub fn new(store: &Store, events: &Events, now: Instant) -> Self {
        let (rung, events) = (Arc::new(AtomicBool::new(false)), events.clone());
        let bell = rung.clone();
        let listener =
            store.listen(move |wake| _ = (wake.jobs && !bell.swap(true, SeqCst)).then(|| events.send(Event::Bell)));
        Self {
            owner: random_id(),
            joined: false,
            under_way: None,
            standby: None,
            look: true,
            rung,
            _listener: listener,
            successes: Vec::new(),
            releases: Vec::new(),
            progress: HashMap::new(),
            settling: HashSet::new(),
            in_doubt: false,
            hot: BTreeSet::new(),
            claimed: BTreeSet::new(),
            backlogs: Vec::new(),
            clock: (0, now),
            next_due: None,
            paused: None,
            looked_in: None,
            next_beat: now,
            reported: None,
            not_before: now,
            steady_since: now,
            outage: None,
        }
    }

    /// Becomes a new incarnation, which joins with its first turn.
    pub fn renew(&mut self, now: Instant) {
        (self.owner, self.joined, self.reported, self.steady_since) = (random_id(), false, None, now);
        (self.next_beat, self.look, self.looked_in) = (now, true, None);
    }

    pub fn hear_bell(&mut self) {
        self.rung.store(false, SeqCst);
        self.look = true;
    }

    /// The works have changed, so what the store said must be applied to them anew.
    pub fn look_anew(&mut self, now: Instant) {
        (self.look, self.paused) = (true, None);
        self.beat_soon(now);
    }

    pub fn beat_soon(&mut self, now: Instant) {
        self.next_beat = self.next_beat.min(now + Duration::from_millis(10));
    }

    pub fn succeed(&mut self, success: Success) {
        self.successes.push(success);
    }

    pub fn release(&mut self, job: JobId) {
        self.releases.push(job);
    }

    pub fn report(&mut self, claim: Claim, progress: Progress) {
        self.progress.insert(claim.id, (claim, progress));
    }

    pub fn doubt(&mut self) {
        self.in_doubt = true;
    }

    pub fn note_start(&mut self, work: usize) {
        self.hot.insert(work);
    }

    pub fn note_claimed(&mut self, work: usize) {
        self.claimed.insert(work);
    }

    pub fn is_well(&self) -> bool {
        self.outage.is_none()
    }

    /// Whether the host has joined, and knows what is paused.
    pub fn has_looked(&self) -> bool {
        self.joined && self.paused.is_some()
    }

    pub fn is_all_paused(&self) -> bool {
        self.paused.as_ref().is_some_and(|paused| paused.contains(""))
    }

    /// Whether all that has ended is written.
    pub fn is_flushed(&self) -> bool {
        self.under_way.is_none() && self.successes.is_empty() && self.releases.is_empty()
    }

    /// Whether the store has been seen since anything last happened here. If not, it will be.
    pub fn is_current(&mut self, epoch: u64) -> bool {
        self.look |= self.looked_in != Some(epoch);
        !self.look && self.next_due.is_none_or(|due| due > self.clock.0)
    }

    pub fn store_time(&self, now: Instant) -> i64 {
        self.clock.0 + now.saturating_duration_since(self.clock.1).as_millis() as i64
    }

    /// The moment at which the store's clock will show `time`.
    pub fn instant(&self, time: i64) -> Instant {
        self.clock.1
            + Duration::from_millis(time.saturating_sub(self.clock.0).clamp(0, limits::millis(limits::LONGEST)) as u64)
    }

    pub fn until(&self, time: i64, now: Instant) -> Duration {
        self.instant(time).saturating_duration_since(now)
    }
}

impl Engine {
    pub(super) fn beat_interval(&self) -> Duration {
        (self.config.lease / 6).min(Duration::from_secs(1))
    }

    /// When time alone calls for the next turn.
    pub(super) fn next_turn(&self) -> Option<Instant> {
        let turns = &self.turns;
        let stale = turns.claimed.first().map(|_| self.now + STALE / 2);
        let due =
            [Some(turns.next_beat), Some(turns.clock.1 + POLL), turns.next_due.map(|due| turns.instant(due)), stale];
        let next = if turns.look { Some(self.now) } else { due.into_iter().flatten().min() };
        next.map(|at| at.max(turns.not_before))
    }

    pub(super) fn take_turn(&mut self, mut wants: Vec<Want>) {
        let now = self.now;
        if self.turns.under_way.is_some() || now < self.turns.not_before {
            return;
        }
        self.claim_ahead(&mut wants);
        let turns = &self.turns;
        let promote = !turns.joined || turns.next_due.is_some_and(|due| due <= turns.store_time(now));
        let lists = wants.len() + turns.progress.len() + turns.successes.len() + turns.releases.len();
        let has_reason = lists > 0 || promote || turns.in_doubt || turns.look || now >= turns.next_beat;
        if !has_reason && now < turns.clock.1 + POLL {
            return self.stand_by();
        }
        if !self.stand_down() {
            return;
        }
        let beat = (now >= self.turns.next_beat).then(|| self.beat());
        let held = self.turns.in_doubt.then(|| self.held());
        // A mere poll does not take the write lock, and what is handed back must be left for other hosts.
        let watched = if has_reason && self.turns.releases.is_empty() && held.is_none() {
            self.watched(&wants)
        } else {
            Vec::new()
        };
        let (slots, name, turns) = (self.free(), (!self.turns.joined).then(|| self.name()), &mut self.turns);
        let turn = Arc::new(Turn {
            owner: turns.owner,
            join: name.map(|name| (name, limits::millis(self.config.lease))),
            beat,
            progress: turns.progress.drain().map(|(_, progress)| progress).collect(),
            successes: std::mem::take(&mut turns.successes),
            releases: std::mem::take(&mut turns.releases),
            held,
            promote,
            wants,
            slots,
            watched,
        });
        (turns.under_way, turns.look, turns.in_doubt) = (Some(now), false, false);
        // An operation that is still on its way may add jobs after this turn has looked.
        let epoch = (self.writing == 0).then_some(self.life.epoch);
        // It is submitted only once its task runs, so the jobs that this pass has started reach their processes first.
        let seen = turn.clone().submit(self.client.store.clone());
        self.when(seen, move |engine, (seen, recorded)| {
            if !recorded {
                engine.turns.successes.extend(turn.successes.iter().cloned());
            }
            engine.turned(&turn, seen, epoch);
        });
    }

    fn stand_by(&mut self) {
        if self.turns.standby.is_some() {
            return;
        }
        let turn = Turn { owner: self.turns.owner, slots: self.free(), watched: self.watched(&[]), ..Turn::default() };
        if !turn.watched.is_empty() {
            let turn = Arc::new(turn);
            let seen = turn.stand_by(&self.client.store);
            self.turns.standby = Some(self.when(seen, move |engine, seen| engine.turned(&turn, seen, None)));
        }
    }

    /// Says whether no turn stands by any more. If not, that turn is under way.
    pub(super) fn stand_down(&mut self) -> bool {
        match self.turns.standby.take() {
            Some(waiter) if self.client.store.stand_down() => waiter.abort(),
            Some(_) => self.turns.under_way = Some(self.now),
            None => {}
        }
        self.turns.under_way.is_none()
    }

    fn beat(&mut self) -> Beat {
        self.turns.next_beat = self.now + self.beat_interval();
        let report = self.report();
        let changed = self.turns.reported.replace(report.clone()).as_ref() != Some(&report);
        Beat { state: self.state(), report: changed.then_some(report) }
    }

    fn turned(&mut self, turn: &Turn, seen: Result<Seen>, epoch: Option<u64>) {
        let (now, turns) = (self.now, &mut self.turns);
        let started = turns.under_way.take().unwrap_or(now);
        turns.standby = None;
        let seen = match seen {
            Ok(seen) => seen,
            Err(error) => {
                (turns.in_doubt, turns.reported, turns.next_beat, turns.not_before) = (true, None, now, now + TICK);
                return self.note_outage(started, error.to_string());
            }
        };
        // A store that can be read but not written is still down.
        let recovered = turn.writes() && turns.outage.take().is_some();
        if recovered {
            tracing::info!("the store is back");
        }
        if recovered || now - turns.clock.1 > self.config.lease / 2 {
            turns.steady_since = now;
        }
        (turns.clock, turns.next_due, turns.looked_in, turns.joined) = ((seen.now, now), seen.next_due, epoch, true);
        seen.void.iter().copied().for_each(log_void);
        if seen.lost {
            return self.lost();
        }
        self.note_pauses(seen.paused);
        let touched = self.note_backlogs(&seen.ready);
        seen.taken.into_iter().for_each(|(queue, taken)| self.note_taken(&queue, taken, epoch));
        // Only now, or a work whose last job was just claimed would seem idle for a moment, and lose its waiting time.
        touched.into_iter().for_each(|index| self.works.review(index, self.now));
        if !seen.stopping.is_empty() {
            self.note_stopping(&seen.stopping.into_iter().collect());
        }
    }

    fn note_pauses(&mut self, paused: HashSet<String>) {
        if self.turns.paused.as_ref() == Some(&paused) {
            return;
        }
        for index in self.works.indices() {
            self.works[index].paused = paused.contains("") || paused.contains(&*self.works[index].spec.name);
        }
        self.turns.paused = Some(paused);
        self.turns.beat_soon(self.now);
    }

    /// Gives the works that had or have a backlog.
    fn note_backlogs(&mut self, queues: &[String]) -> Vec<usize> {
        let backlogs: Vec<_> = queues.iter().filter_map(|queue| self.works.find(queue)).collect();
        let before = std::mem::replace(&mut self.turns.backlogs, backlogs.clone());
        before.iter().for_each(|index| self.works[*index].backlog = false);
        backlogs.iter().for_each(|index| self.works[*index].backlog = true);
        [before, backlogs].concat()
    }

    /// Another host has taken this one for dead, and its jobs may run there by now.
    fn lost(&mut self) {
        tracing::warn!(
            "this host was silent past its lease and has lost its claims; it cancels its runs and joins anew"
        );
        self.cancel_where(|run| run.job().is_some() || run.permit.is_some());
        self.turns.claimed.clone().into_iter().for_each(|index| self.hand_back(index));
        self.hand_back_alone(|_| true);
        self.runs.values_mut().filter(|run| run.job().is_none()).for_each(|run| run.excused = true);
        self.works.indices().for_each(|index| (self.works[index].permit, self.works[index].yes) = (None, None));
        self.turns.renew(self.now);
    }

    fn note_outage(&mut self, since: Instant, error: String) {
        if self.turns.outage.is_none() {
            tracing::warn!(error, "degraded: the store is unreachable; finished work is held until it is back");
        }
        self.turns.outage = Some((self.turns.outage.take().map_or(since, |(since, _)| since), error));
    }

    pub(super) fn watch_store(&mut self) {
        if let Some(since) =
            self.turns.under_way.filter(|since| self.now - *since > SLOW && self.turns.outage.is_none())
        {
            // From now, not from the turn's start: the host itself may have been frozen meanwhile.
            self.note_outage(since.max(self.now - SLOW), "it is locked, or does not answer".into());
        }
        if let Some((_, error)) =
            self.turns.outage.clone().filter(|(since, _)| self.now - *since > self.config.store_outage)
        {
            self.lose_store(&error);
        }
    }

    pub(super) fn lose_store(&mut self, error: &str) {
        let limit = text::duration(limits::millis(self.config.store_outage));
        self.fail(format!("the store has been unreachable for longer than store_outage ({limit}): {error}"));
        self.stop_now();
    }
}

//! What every host does for the store as time passes: ticks of schedules, rescue, and retention.

use std::time::{Duration, Instant};

use workrole_plugin::__private::limits;

use super::Engine;
use crate::store::{Tx, hosts, upkeep};

pub(super) struct Chores {
    /// The earliest tick of any schedule by the store's clock, or an earlier time.
    next_tick: i64,
    next_round: Instant,
    next_sweep: Instant,
    in_round: bool,
    pub warnings: Vec<String>,
}

impl Chores {
    pub fn new(now: Instant) -> Self {
        Self { next_tick: 0, next_round: now, next_sweep: now, in_round: false, warnings: Vec::new() }
    }

    pub fn find_ticks(&mut self) {
        self.next_tick = 0;
    }
}

impl Engine {
    pub(super) fn next_chore(&self) -> Option<Instant> {
        Some(self.chores.next_round.min(self.turns.instant(self.chores.next_tick)))
    }

    pub(super) fn do_chores(&mut self) {
        if !self.may_pick() || self.life.is_stopping() || !self.turns.is_well() {
            return;
        }
        let now = self.turns.store_time(self.now);
        if self.chores.next_tick <= now {
            self.fire_schedules(now);
        }
        if !self.chores.in_round && self.chores.next_round <= self.now {
            self.make_round();
        }
    }

    fn fire_schedules(&mut self, now: i64) {
        self.chores.next_tick = i64::MAX;
        let scheduled: Vec<_> =
            self.works.loaded().filter(|(_, work)| work.spec.schedule.is_some()).map(|(index, _)| index).collect();
        for index in scheduled {
            let work = &mut self.works[index];
            if work.next_tick > now {
                self.chores.next_tick = self.chores.next_tick.min(work.next_tick);
                continue;
            }
            work.next_tick = i64::MAX;
            let spec = work.spec.clone();
            let tick = move |tx: &mut Tx| match (&spec.info.schedule, &spec.schedule) {
                (Some(spelt), Some(schedule)) => upkeep::tick(tx, &spec.name, spelt, schedule),
                _ => Ok(i64::MAX),
            };
            self.persist(tick, move |engine, next| {
                let (work, next) = (&mut engine.works[index], next.unwrap_or(0));
                work.next_tick = work.next_tick.min(next);
                engine.chores.next_tick = engine.chores.next_tick.min(next);
            });
        }
    }

    fn make_round(&mut self) {
        let keep = (self.chores.next_sweep <= self.now).then(|| self.config.retention());
        (self.chores.in_round, self.chores.next_round) = (true, self.now + self.beat_interval());
        let (owner, sent, patience) = (self.turns.owner, self.now, self.config.lease / 3);
        let steady = self.now - self.turns.steady_since;
        let round = self.client.store.write(move |tx| {
            // If this had to wait for the store, so had the others' heartbeats.
            let steady = if sent.elapsed() < patience { steady } else { Duration::ZERO };
            let (rescued, started) = (hosts::rescue(tx, owner, limits::millis(steady))?, Instant::now());
            Ok((rescued, keep.map(|keep| upkeep::sweep(tx, keep)).transpose()?, started.elapsed()))
        });
        self.writing += 1;
        self.when(round, |engine, round| {
            (engine.writing, engine.chores.in_round) = (engine.writing - 1, false);
            match round {
                Ok((rescued, swept, took)) => {
                    if rescued > 0 {
                        tracing::warn!(jobs = rescued, "rescued the jobs of a host that has fallen silent");
                    }
                    let Some(swept) = swept else { return };
                    match swept.more {
                        true => engine.chores.next_round = engine.now,
                        // A sweep visits every queue, so with thousands of them it must come less often.
                        false => engine.chores.next_sweep = engine.now + (20 * took).min(Duration::from_secs(5)),
                    }
                    if engine.chores.warnings.is_empty() {
                        swept.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                    }
                    engine.chores.warnings = swept.warnings;
                }
                Err(error) => engine.chores.warnings = vec![format!("rescue and retention failed: {error}")],
            }
        });
    }
}

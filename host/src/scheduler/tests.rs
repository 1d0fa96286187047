//! Seeded properties of the three schedulers, on a simulated host with one slot.

use std::time::Duration;

use fastrand::Rng;

use super::{Aging, Candidate, Priority, Scheduler, Weighted};
use crate::Kind;

const RUN: Duration = Duration::from_millis(100);

struct Simulation<S> {
    scheduler: S,
    works: Vec<Candidate>,
    starts: u64,
    rng: Rng,
    seed: u64,
}

/// Two hundred hosts, each with up to eight works whose priorities are drawn from `choices`.
fn simulations<S: Default>(choices: &[i32]) -> impl Iterator<Item = Simulation<S>> {
    (0..200).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let work = |index| Candidate {
            index,
            name: format!("work-{index}").into(),
            kind: Kind::Queue,
            priority: choices[rng.usize(..choices.len())],
            running: 0,
            waited: Duration::ZERO,
            last_turn: 0,
        };
        let works = (0..seed as usize % 8 + 1).map(work).collect();
        Simulation { scheduler: S::default(), works, starts: 0, rng, seed }
    })
}

impl<S: Scheduler> Simulation<S> {
    /// Offers the ready works in a random order, runs the first, and gives its index.
    fn pick(&mut self, ready: &[usize]) -> usize {
        let mut candidates: Vec<_> = ready.iter().map(|index| self.works[*index].clone()).collect();
        self.rng.shuffle(&mut candidates);
        self.scheduler.order(&mut candidates);
        self.scheduler.started(&candidates[0]);
        let first = candidates[0].index;
        self.starts += 1;
        (self.works[first].last_turn, self.works[first].waited) = (self.starts, Duration::ZERO);
        for work in &mut self.works {
            work.waited = if ready.contains(&work.index) { work.waited + RUN } else { Duration::ZERO };
        }
        first
    }

    fn all(&self) -> Vec<usize> {
        (0..self.works.len()).collect()
    }

    /// `always`, and each other work half of the time.
    fn some_with(&mut self, always: usize) -> Vec<usize> {
        self.all().into_iter().filter(|index| *index == always || self.rng.bool()).collect()
    }

    /// The most starts from one of work 0 to its next, while it stays ready and the others come and go.
    fn longest_gap(&mut self) -> u64 {
        let gaps = (0..500).map(|_| {
            let ready = if self.seed.is_multiple_of(3) { self.some_with(0) } else { self.all() };
            self.pick(&ready);
            self.starts - self.works[0].last_turn + 1
        });
        gaps.max().unwrap()
    }
}

fn weight(work: &Candidate) -> f64 {
    work.priority.max(1).into()
}

#[test]
fn priority_always_takes_the_highest() {
    for mut host in simulations::<Priority>(&[i32::MIN, -1, 0, 0, 1, i32::MAX]) {
        for _ in 0..50 {
            let ready = host.some_with(0);
            let first = host.pick(&ready);
            assert!(
                ready.iter().all(|other| host.works[*other].priority <= host.works[first].priority),
                "{}",
                host.seed
            );
        }
    }
}

#[test]
fn under_every_scheduler_equals_take_turns() {
    fn check<S: Scheduler + Default>() {
        for mut host in
            [i32::MIN, 0, 7, i32::MAX].into_iter().flat_map(|p| simulations::<S>(&[p]).take(24).collect::<Vec<_>>())
        {
            let all = host.all();
            for _ in 0..10 {
                let mut round: Vec<_> = all.iter().map(|_| host.pick(&all)).collect();
                round.sort();
                assert_eq!(round, all, "seed {}", host.seed);
            }
        }
    }
    check::<Priority>();
    check::<Weighted>();
    check::<Aging>();
}

#[test]
fn weighted_shares_starts_in_proportion_and_idling_saves_none_up() {
    for mut host in simulations::<Weighted>(&[-3, 0, 1, 2, 5, 20]) {
        let (all, total) = (host.all(), host.works.iter().map(weight).sum::<f64>());
        for _ in 0..100 {
            host.pick(&all[all.len() / 2..]);
        }
        let starts: Vec<_> = (0..500).map(|_| host.pick(&all)).collect();
        for work in &host.works {
            let (had, due) =
                (starts.iter().filter(|index| **index == work.index).count(), 500.0 * weight(work) / total);
            assert!((had as f64 - due).abs() <= all.len() as f64, "seed {}: {had} starts, not {due}", host.seed);
        }
    }
}

#[test]
fn weighted_keeps_its_documented_bound() {
    for mut host in simulations::<Weighted>(&[i32::MIN, 0, 1, 2, 5, 20]) {
        let bound = host.works.iter().map(weight).sum::<f64>() / weight(&host.works[0]) + host.works.len() as f64;
        assert!(host.longest_gap() as f64 <= bound, "seed {}", host.seed);
    }
}

#[test]
fn aging_makes_up_a_point_with_each_second() {
    for mut host in simulations::<Aging>(&[-4, 0, 1, 2, 5]) {
        let behind = host.works.iter().map(|work| work.priority).max().unwrap() - host.works[0].priority;
        // After that time, no other work can go ahead of it more than once.
        let bound = behind as u64 * Duration::from_secs(1).div_duration_f64(RUN) as u64 + host.works.len() as u64 + 1;
        assert!(host.longest_gap() <= bound, "seed {}", host.seed);
    }
}

#[test]
fn aging_keeps_to_priority_until_the_gap_is_made_up() {
    for mut host in simulations::<Aging>(&[i32::MIN, 0, 10, i32::MAX]) {
        let (all, highest) = (host.all(), host.works.iter().map(|work| work.priority).max().unwrap());
        for _ in 0..99 {
            let first = host.pick(&all);
            assert_eq!(host.works[first].priority, highest, "seed {}", host.seed);
        }
    }
}

//! Several real cores over the real SQL, with scripted plugins, faults, and a clock that jumps to the next timer.
//!
//! A seed decides everything. `scripts/simulate COUNT [FIRST_SEED]` runs any seeds, and `cargo test` a fixed set.

mod chunks;
mod faults;
mod holds;
mod plugins;
mod promises;
mod reasons;
mod scenes;
mod streams;
mod wire;
mod workflows;
mod works;
mod world;

use std::panic::catch_unwind;

use wire::PlantedFault;
use world::World;

/// `cargo test` runs the seeds from 1 to this.
const SEEDS: u64 = 30;
/// How many of those must find a planted fault. Any change to the engine reshuffles them, so one could be luck.
const FINDS: usize = 5;

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is no whole number")))
}

#[test]
fn promises_hold() {
    let (count, first) = (variable("WORKROLE_SEEDS", SEEDS), variable("WORKROLE_FIRST_SEED", 1));
    let mut totals = std::collections::BTreeMap::<_, u64>::new();
    for seed in first..first + count {
        // A single seed is being replayed, so its trace is wanted.
        let mut world = World::new(seed, None, count == 1);
        let result = catch_unwind(std::panic::AssertUnwindSafe(|| world.run()));
        for line in world.trace.iter().flatten() {
            println!("{line}");
        }
        if let Err(broken) = result.unwrap_or_else(|_| Err("a panic".into())) {
            panic!("seed {seed}: {broken}\nreplay it, with its trace: scripts/simulate 1 {seed}");
        }
        for (what, times) in world.counts {
            *totals.entry(what).or_default() += times;
        }
    }
    println!("seeds {first} to {}: no promise was broken", first + count - 1);
    for (what, times) in totals {
        println!("{times:>10} {what}");
    }
}

#[test]
fn a_seed_replays() {
    let trace = |seed| {
        let mut world = World::new(seed, None, true);
        world.run().unwrap();
        world.trace.unwrap()
    };
    let first = trace(1);
    assert!(first.len() > 1000 && first == trace(1));
}

fn assert_found(planted_fault: PlantedFault, complaint: &str) {
    let finds =
        |seed: &u64| World::new(*seed, Some(planted_fault), false).run().is_err_and(|why| why.contains(complaint));
    let seeds = Vec::from_iter((1..=SEEDS).filter(finds).take(FINDS));
    println!("{planted_fault:?} is found by the seeds {seeds:?}");
    assert_eq!(seeds.len(), FINDS, "too few seeds reach this fault; make what leads to it more likely");
}

#[test]
fn it_finds_a_hand_back_that_brings_no_token() {
    assert_found(PlantedFault::HandBackWithoutToken, "overlap");
}

#[test]
fn it_finds_values_that_are_stored_at_each_repeat() {
    assert_found(PlantedFault::EmitWithoutId, "its stream");
}

#[test]
fn it_finds_a_repeat_that_is_not_known_as_one() {
    assert_found(PlantedFault::RepeatWithoutReceipt, "twice");
}

//! Orders of events that chance seldom draws, played out on a wire that loses nothing.

use std::time::Duration;

use super::{faults::Incident, works::Script, world::World};

fn at(millis: u64, incident: Incident) -> (Duration, Incident) {
    (Duration::from_millis(millis), incident)
}

fn times(world: &World, what: &str) -> u64 {
    world.counts.get(what).copied().unwrap_or(0)
}

#[test]
fn a_stop_lets_no_job_start_beside_its_run_that_cannot_be_killed() {
    // A host that lives on hands the job back in the end, and one that exits leaves it to be rescued.
    for (is_embedded, rescued) in [(true, 0), (false, 1)] {
        let mut world = World::new(1, None, false);
        world.is_embedded = is_embedded;
        let mut incidents = vec![at(1000, Incident::Enqueue(0, "inside", vec![Script::IgnoreCancel]))];
        incidents.extend((0..3).map(|host| at(1500, Incident::Stop(host))));
        world.run_scene(incidents).unwrap();
        assert_eq!([times(&world, "jobs rescued"), times(&world, "exits beside a straggler")], [rescued; 2]);
    }
}

#[test]
fn a_process_may_die_while_its_library_loads() {
    for change in [Incident::Swap(0), Incident::Reload] {
        let mut world = World::new(1, None, false);
        let incidents = vec![
            at(900, Incident::CrashNextLoad),
            at(1000, change),
            at(3000, Incident::Enqueue(0, "plain", vec![Script::Succeed; 20])),
        ];
        world.run_scene(incidents).unwrap();
        assert_eq!(times(&world, "crashes while loading"), 1);
    }
}

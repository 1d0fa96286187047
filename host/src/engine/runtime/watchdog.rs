//! The thread that checks that the loop really turns.

use std::{
    sync::{Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::shared::Shared;
use crate::{Error, lock};

const CHECK: Duration = Duration::from_millis(250);
/// A loop that has missed this many checks is shown as not alive, though it is not yet given up.
const DOUBT: u32 = 12;

pub(super) fn start(shared: Weak<Shared>, patience: Duration) -> std::io::Result<()> {
    std::thread::Builder::new().name("workrole-watchdog".into()).spawn(move || watch(&shared, patience))?;
    Ok(())
}

/// It counts missed checks and not time, so a process that was frozen as a whole is not taken for wedged. It logs
/// nothing, since a blocked log may be the very cause.
fn watch(shared: &Weak<Shared>, patience: Duration) {
    let mut last_turns = 0;
    let mut missed = 0;
    loop {
        std::thread::sleep(CHECK);
        let Some(shared) = shared.upgrade() else { return };
        let turns = shared.turns.load(Relaxed);
        missed = if turns == last_turns { missed + 1 } else { 0 };
        last_turns = turns;
        let mut health = lock(&shared.health);
        if !health.state.is_live() {
            return;
        }
        if missed == 0 {
            health.beats += 1;
        }
        health.alive = missed < DOUBT;
        drop(health);
        if CHECK * missed >= patience {
            shared.wedged.store(true, Relaxed);
            let why = format!("the watchdog found the loop wedged: it has not turned for {patience:?}");
            shared.end(Err(Error::failed(why)));
            return;
        }
    }
}

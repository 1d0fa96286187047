//! The way between the hosts and the store, and what can go wrong on it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{plugins::Life, promises::LEASE};
use crate::{
    JobId,
    store::types::{Outcome, OwnerId, Request, Write},
};

/// A fault that is planted to show that the simulator can fail.
#[derive(Clone, Copy, Debug)]
pub enum Sabotage {
    /// A hand-back frees whichever claim its host has on the job.
    HandBackWithoutToken,
    /// Effects are applied each time that they are sent.
    RepeatWithoutReceipt,
    /// And so are emitted values.
    EmitWithoutId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Served,
    Refused,
    Waits(Duration),
    MeetsLock,
    /// The sender is told that the commit is in doubt. It was not made, was made, or is yet to be made.
    LostRequest,
    LostAnswer,
    LateCommit,
    SlowAnswer(Duration),
}

/// Each time says until when that lasts.
#[derive(Default)]
pub struct Wire {
    /// Requests and answers get lost or delayed by chance.
    pub storm: Duration,
    pub outage: Duration,
    pub stall: Duration,
    pub lock: Duration,
    pub distance: Duration,
    pub cut_off: BTreeMap<Life, Duration>,
    pub sabotage: Option<Sabotage>,
    /// The latest claim on each job.
    pub claims: BTreeMap<JobId, (Life, OwnerId, i64)>,
}

/// Only a token makes a write safe after its repeat has been answered. A receipt is forgotten by then.
fn is_fenced_hand_back(writes: &[Write]) -> bool {
    writes.iter().all(|write| matches!(write, Write::Outcome(..)))
        && writes.iter().any(|write| matches!(write, Write::Outcome(_, Outcome::HandBack)))
}

impl Wire {
    pub fn latency(&self, rng: &mut fastrand::Rng, now: Duration) -> Duration {
        Duration::from_micros(if now < self.distance { rng.u64(50_000..200_000) } else { rng.u64(100..2000) })
    }

    pub fn fate(&self, rng: &mut fastrand::Rng, now: Duration, life: Life, request: &Request) -> Fate {
        let writes_state = |write: &Write| matches!(write, Write::Outcome(_, Outcome::Done { effects: Some(it), .. }) if !it.writes.is_empty());
        match (request, if now < self.storm { rng.u8(..200) } else { u8::MAX }) {
            _ if now < self.outage || self.cut_off.get(&life).is_some_and(|until| now < *until) => Fate::Refused,
            _ if now < self.stall => Fate::Waits(self.stall - now + Duration::from_millis(rng.u64(..30))),
            (Request::Write(batch), _) if now < self.lock && batch.writes.iter().any(writes_state) => Fate::MeetsLock,
            // Hand-backs are few, so they are often late.
            (Request::Write(batch), 50..200) if is_fenced_hand_back(&batch.writes) => Fate::LateCommit,
            (_, 0..3) => Fate::LostRequest,
            (Request::Write(_), 3..16) | (_, 3..7) => Fate::LostAnswer,
            // What it read, it read in time. So only claims can come as a surprise.
            (Request::Fetch(fetch), 7..10) if fetch.held.is_none() => Fate::LateCommit,
            (_, 16) => Fate::SlowAnswer(LEASE.mul_f64(1.5 * rng.f64())),
            _ => Fate::Served,
        }
    }

    pub fn tamper(&self, rng: &mut fastrand::Rng, life: Life, request: &mut Request) {
        let (Some(sabotage), Request::Write(batch)) = (self.sabotage, request) else { return };
        for write in Arc::make_mut(&mut batch.writes) {
            match (sabotage, write) {
                (Sabotage::HandBackWithoutToken, Write::Outcome(claim, Outcome::HandBack)) => {
                    let own = self.claims.get(&claim.id).filter(|(holder, ..)| *holder == life);
                    claim.token = own.map_or(claim.token, |(.., token)| *token);
                }
                (Sabotage::RepeatWithoutReceipt, Write::Effects { id, .. }) => *id = rng.i64(1..1 << 53),
                (Sabotage::EmitWithoutId, Write::Emit(_, emit)) => emit.id = rng.i64(1..1 << 53),
                _ => {}
            }
        }
    }
}

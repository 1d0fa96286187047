//! The way between the hosts and the store, and what can go wrong on it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{plugins::HostId, promises::LEASE};
use crate::{
    JobId,
    store::types::{Outcome, Request, Write},
};

/// A fault that is planted to show that the simulator can fail.
#[derive(Clone, Copy, Debug)]
pub enum PlantedFault {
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
    pub faults: Duration,
    pub outage: Duration,
    pub stall: Duration,
    pub lock: Duration,
    pub distance: Duration,
    pub cut_off: BTreeMap<HostId, Duration>,
    pub planted_fault: Option<PlantedFault>,
    pub claims: BTreeMap<JobId, LatestClaim>,
}

pub struct LatestClaim {
    pub host_id: HostId,
    pub token: i64,
}

/// Only a token makes a write safe after its repeat has been answered. A receipt is forgotten by then.
fn is_fenced_hand_back(writes: &[Write]) -> bool {
    writes.iter().all(|write| matches!(write, Write::Outcome(..)))
        && writes.iter().any(|write| matches!(write, Write::Outcome(_, Outcome::HandBack)))
}

fn writes_state(write: &Write) -> bool {
    matches!(write, Write::Outcome(_, Outcome::Done { effects: Some(effects), .. }) if !effects.writes.is_empty())
}

impl Wire {
    pub fn latency(&self, rng: &mut fastrand::Rng, now: Duration) -> Duration {
        Duration::from_micros(if now < self.distance { rng.u64(50_000..200_000) } else { rng.u64(100..2000) })
    }

    pub fn fate(&self, rng: &mut fastrand::Rng, now: Duration, host_id: HostId, request: &Request) -> Fate {
        let roll = if now < self.faults { Some(rng.u8(..200)) } else { None };
        match (request, roll) {
            _ if now < self.outage || self.cut_off.get(&host_id).is_some_and(|until| now < *until) => Fate::Refused,
            _ if now < self.stall => Fate::Waits(self.stall - now + Duration::from_millis(rng.u64(..30))),
            (Request::Write(batch), _) if now < self.lock && batch.writes.iter().any(writes_state) => Fate::MeetsLock,
            // Hand-backs are few, so they are often late.
            (Request::Write(batch), Some(50..200)) if is_fenced_hand_back(&batch.writes) => Fate::LateCommit,
            (_, Some(0..3)) => Fate::LostRequest,
            (Request::Write(_), Some(3..16)) | (_, Some(3..7)) => Fate::LostAnswer,
            // What it read, it read in time. So only claims can come as a surprise.
            (Request::Fetch(fetch), Some(7..10)) if fetch.held.is_none() => Fate::LateCommit,
            (_, Some(16)) => Fate::SlowAnswer(LEASE.mul_f64(1.5 * rng.f64())),
            _ => Fate::Served,
        }
    }

    pub fn tamper(&self, rng: &mut fastrand::Rng, host_id: HostId, request: &mut Request) {
        let (Some(planted_fault), Request::Write(batch)) = (self.planted_fault, request) else { return };
        for write in Arc::make_mut(&mut batch.writes) {
            match (planted_fault, write) {
                (PlantedFault::HandBackWithoutToken, Write::Outcome(claim, Outcome::HandBack)) => {
                    if let Some(latest) = self.claims.get(&claim.id)
                        && latest.host_id == host_id
                    {
                        claim.token = latest.token;
                    }
                }
                (PlantedFault::RepeatWithoutReceipt, Write::Effects { id, .. }) => *id = rng.i64(1..1 << 53),
                (PlantedFault::EmitWithoutId, Write::Emit(_, emit)) => emit.id = rng.i64(1..1 << 53),
                _ => {}
            }
        }
    }
}

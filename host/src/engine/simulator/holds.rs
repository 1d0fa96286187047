//! The promise of a hold: no run starts from a claim that was made while the store had one for the job, and none starts
//! on the host that has asked for one until it ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    plugins::{HostId, Run},
    promises::Checked,
    works::HOLD,
};
use crate::{
    JobId, Result,
    store::{Tx, rules::holds, types::Claim},
};

#[derive(Default)]
pub struct Holds {
    /// The jobs whose latest claim by a host was made under a hold.
    claimed_under: BTreeSet<(HostId, JobId)>,
    /// When each host was last told to hold a work, or a group of it.
    asked: BTreeMap<(HostId, String, Option<String>), Duration>,
}

impl Holds {
    pub fn claimed(&mut self, tx: &mut Tx, host_id: HostId, claim: &Claim) -> Result<()> {
        if holds::end_for_job(tx, &claim.queue, claim.group.as_deref())?.is_some() {
            self.claimed_under.insert((host_id, claim.id));
        } else {
            self.claimed_under.remove(&(host_id, claim.id));
        }
        Ok(())
    }

    /// `now` is when the run's end reaches its host.
    pub fn asked(&mut self, run: Run, now: Duration) {
        self.asked.insert((run.host_id, run.work, run.group), now);
    }

    /// A step of the store's clock can end a hold early.
    pub fn forget_times(&mut self) {
        self.asked.clear();
    }

    pub fn started(&self, run: &Run, now: Duration) -> Checked {
        // The store's clock shows whole milliseconds.
        let asked = self.asked.get(&(run.host_id, run.work.clone(), run.group.clone()));
        let is_early = asked.is_some_and(|at| now > *at && now - *at < HOLD - Duration::from_millis(1));
        if is_early || run.job.is_some_and(|job| self.claimed_under.contains(&(run.host_id, job))) {
            return Err(format!("{run:?} has started in spite of a hold"));
        }
        Ok(())
    }
}

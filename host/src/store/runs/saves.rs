//! The writes of runs of instances: their saves, their halts, and the values that they emit between steps.

use std::collections::HashMap;

use workrole_plugin::JobId;

use super::writes::WriteResult;
use crate::{
    Result,
    store::{
        history::{Halt, Save},
        queue::{
            Tx, claims,
            locks::{self, LockedJob},
        },
        streams::{self, Appender},
        types::{Claim, Outcome, Write},
        workflows::{self, RunSave},
    },
};

#[derive(Clone, Copy)]
struct InstanceWrite<'a> {
    /// Among all the writes.
    place: usize,
    claim: &'a Claim,
    save: &'a Save,
    halt: Option<&'a Halt>,
}

impl<'a> InstanceWrite<'a> {
    fn of(place: usize, write: &'a Write) -> Option<Self> {
        match write {
            Write::Save(claim, save) => Some(Self { place, claim, save, halt: None }),
            Write::Outcome(claim, Outcome::Halted(save, halt)) => Some(Self { place, claim, save, halt: Some(halt) }),
            _ => None,
        }
    }

    fn instance(&self) -> i64 {
        self.claim.workflow.unwrap_or_default()
    }

    /// Whether what the host remembers of the job is not enough to move it.
    fn must_read_job(&self) -> bool {
        !matches!(self.halt, None | Some(Halt::Done(_)))
    }
}

/// Makes those of the writes that save an instance, and puts their results in their places.
pub(super) fn save_instances(tx: &mut Tx, writes: &[Write], results: &mut [WriteResult]) -> Result<()> {
    let writes = Vec::from_iter(writes.iter().enumerate().filter_map(|(place, write)| InstanceWrite::of(place, write)));
    if writes.is_empty() {
        return Ok(());
    }
    let jobs = locks::read(tx, writes.iter().filter(|write| write.must_read_job()).map(|write| write.claim.id))?;
    let mut jobs = HashMap::<JobId, LockedJob>::from_iter(jobs.into_iter().map(|job| (job.id, job)));
    let places =
        writes.iter().flat_map(|write| write.save.values.iter().map(|value| (write.instance(), Some(&*value.place))));
    let mut appender = Appender::read(tx, places)?;

    let mut accepted = Vec::new();
    let mut saves = Vec::new();
    for write in &writes {
        let InstanceWrite { place, claim, save, halt } = *write;
        let Some(run) = locks::run_of(tx, claim.id, claim.token) else {
            results[place] = Err(claims::void_claim(claim.id));
            continue;
        };
        if let Err(full) = appender.check_placed(write.instance(), &save.values) {
            results[place] = Err(full);
            continue;
        }
        let job = match jobs.remove(&claim.id) {
            Some(job) => LockedJob { run: Some(run), ..job },
            None => LockedJob::remembered(claim, run, Default::default()),
        };
        accepted.push(write);
        saves.push(RunSave { job, save, halt });
    }

    let mut restarted = Vec::new();
    for (write, saved) in accepted.into_iter().zip(workflows::save_all(tx, saves)?) {
        if let Err(refusal) = saved {
            results[write.place] = Err(refusal);
            continue;
        }
        appender.add_placed(write.instance(), &write.save.values);
        if let Some(Halt::Restart(_)) = write.halt {
            restarted.push(write.instance());
        }
    }
    appender.flush(tx)?;
    streams::trim(tx, &restarted)?;
    workflows::notify_instances(tx)
}

//! The hosts' requests: what the wire does to them, the real SQL, and the promises about what that did.

use std::{collections::BTreeSet, time::Duration};

use workrole_plugin::__private::protocol::Job;

use super::{PIPE, Step, World, variant};
use crate::{
    Error, ErrorKind, JobId, Result,
    engine::{
        simulator::{
            plugins::HostId,
            promises::{Checked, LEASE, Promises},
            wire::{Fate, LatestClaim},
            works::CHUNK,
        },
        testkit::raw,
        types::Input,
    },
    store::{
        self,
        runs::calls,
        types::{Claimed, FetchReply, FetchRequest, Grant, Reply, Request, Rescued, Tag},
    },
};

impl World {
    pub(super) fn execute(&mut self, host_id: HostId, tag: Option<Tag>, mut request: Request) -> Checked {
        let fate = tag.map_or(Fate::Served, |_| self.wire.fate(&mut self.rng, self.now, host_id, &request));
        let mut latency = self.wire.latency(&mut self.rng, self.now);
        self.wire.tamper(&mut self.rng, host_id, &mut request);
        let answer = match fate {
            Fate::Waits(time) => {
                self.after(time, Step::Execute(host_id, tag, request));
                return Ok(());
            }
            Fate::Refused => Err(Error::store("refused")),
            Fate::MeetsLock => Err(Error::new(ErrorKind::Busy, "locked")),
            Fate::LostRequest => Err(Error::new(ErrorKind::Uncertain, "lost")),
            Fate::LostAnswer => {
                self.commit(host_id, &request, false)?.and(Err(Error::new(ErrorKind::Uncertain, "lost")))
            }
            Fate::LateCommit => {
                self.after(LEASE, Step::Execute(host_id, None, request.clone()));
                Err(Error::new(ErrorKind::Uncertain, "late"))
            }
            Fate::Served | Fate::SlowAnswer(_) => self.commit(host_id, &request, tag.is_some())?,
        };
        latency += match fate {
            Fate::SlowAnswer(time) => time,
            Fate::MeetsLock => Duration::from_millis(50),
            _ => Duration::ZERO,
        };
        if fate != Fate::Served {
            self.count(&format!("requests: {}", variant(&fate)));
        }
        if matches!((&request, fate), (Request::Heartbeat(_), Fate::SlowAnswer(_) | Fate::LostRequest)) {
            self.promises.impair(host_id, self.now + latency);
        }
        self.log(|| format!("host {host_id}: {tag:?} is {fate:?}: {answer:?}"));
        if let Some(tag) = tag {
            self.after(latency, Step::Input(host_id, Input::Answer(tag, answer)));
        }
        Ok(())
    }

    /// Runs the real SQL, and checks what it did.
    fn commit(&mut self, host_id: HostId, request: &Request, is_awaited: bool) -> Checked<Result<Reply>> {
        let clock = self.clock();
        let answer = self.store.answer(clock, request);
        match (request, &answer) {
            (Request::Heartbeat(beat), Ok(Reply::Heartbeat(reply))) if !reply.lost => {
                self.promises.beat(beat.owner, host_id, self.now)
            }
            (Request::Fetch(fetch), Ok(Reply::Fetch(reply))) => self.check_claims(host_id, fetch, reply, is_awaited)?,
            (Request::Acquire(.., work), Ok(Reply::Acquire(Grant::Granted))) if work.chunk.is_some() => {
                self.count("chunks: parts");
                self.chunks.starts_left += 1;
            }
            (Request::Rescue(_), Ok(Reply::Rescue(Rescued { jobs, .. }))) => {
                for row in self.store.ints("SELECT id FROM hosts WHERE live = 0") {
                    self.promises.taken_for_dead(row[0].unwrap(), self.now)?;
                }
                for _ in 0..*jobs {
                    self.count("jobs rescued");
                }
            }
            (Request::Write(_) | Request::Tick(_), Ok(_)) => {
                self.check_new_jobs()?;
                self.deliver_replies();
                self.notify();
            }
            (_, Err(error)) if !error.is_refusal() => return Err(format!("{request:?} failed: {error}")),
            _ => {}
        }
        Ok(answer)
    }

    fn check_claims(&mut self, host_id: HostId, fetch: &FetchRequest, reply: &FetchReply, is_awaited: bool) -> Checked {
        let clock = self.clock();
        for (queue, taken) in &reply.taken {
            if &**queue == "chunked" {
                for jobs in taken.jobs.chunk_by(Claimed::shares_run) {
                    self.count(if jobs.len() == CHUNK { "chunks: full" } else { "chunks: short" });
                    self.chunks.claimed(jobs, clock, self.promises.has_clock_stepped())?;
                }
            }
            for job in &taken.jobs {
                let claim = &job.claim;
                self.promises.check_caller(job, fetch)?;
                self.promises.claimed(queue, claim.id, self.now)?;
                // A claim whose answer nobody waits for starts nothing.
                if is_awaited {
                    self.store.run(clock, |tx| self.holds.claimed(tx, host_id, claim)).unwrap();
                }
                if let Some(group) = &claim.group {
                    self.store.run(clock, |tx| Ok(Promises::check_group(tx, queue, group, claim.id))).unwrap()?;
                }
                self.wire.claims.insert(claim.id, LatestClaim { host_id, token: claim.token });
            }
        }
        Ok(())
    }

    fn deliver_replies(&mut self) {
        let callers =
            self.hosts.iter().flat_map(|(host_id, host)| host.calls.values().map(|call| (*host_id, call.owner)));
        for (host_id, owner) in BTreeSet::from_iter(callers) {
            for calls::Reply { job, answer } in self.write(|tx| calls::replies(tx, owner)).unwrap().replies {
                self.write(|tx| calls::forget(tx, host_id as i64, &[job])).unwrap();
                if let Some(call) = self.hosts.get_mut(&host_id).and_then(|host| host.calls.remove(&job)) {
                    let reply = answer.map(raw).map_err(Error::failed);
                    self.after(PIPE, Step::Input(host_id, Input::Replied(call.asker, reply)));
                }
            }
        }
    }

    /// Some hints are lost.
    pub(super) fn notify(&mut self) {
        for host_id in Vec::from_iter(self.hosts.keys().copied().filter(|_| self.rng.u8(..3) > 0)) {
            let latency = self.wire.latency(&mut self.rng, self.now);
            self.after(latency, Step::Input(host_id, Input::Notified));
        }
    }

    pub(super) fn submit(&mut self, jobs: &[Job]) -> Vec<JobId> {
        let ids =
            Vec::from_iter(self.write(|tx| store::queue::enqueue::submit(tx, jobs)).unwrap().iter().map(|job| job.id));
        self.promises.acknowledged.extend(&ids);
        ids
    }

    pub(super) fn check_new_jobs(&mut self) -> Checked {
        self.store.run(self.clock(), |tx| Ok(self.promises.check_new_jobs(tx))).unwrap()
    }
}

//! What each incident does to the world.

use std::time::Duration;

use serde_json::json;
use workrole_plugin::__private::protocol::{Close, Job, workflow::Start};

use super::{Exit, FILE, Step, World, variant};
use crate::{
    NewJob, OnDuplicate,
    engine::{
        simulator::{faults::Incident, promises::Checked, reasons, works::Script},
        testkit::raw,
        types::Input,
    },
    plugins::Change,
    store::{
        self,
        admin::{self, jobs, limits},
        types::Request,
        workflows,
    },
};

impl World {
    pub(super) fn apply(&mut self, incident: Incident) -> Checked {
        self.log(|| format!("{incident:?}"));
        self.count(&format!("incidents: {}", variant(&incident)));
        let now = self.now;
        let host_ids = Vec::from_iter(self.hosts.keys().copied());
        // While no host is up, it names none.
        let host_id = |pick: usize| host_ids.get(pick % host_ids.len().max(1)).copied().unwrap_or(0);
        match incident {
            Incident::Enqueue(host, queue, scripts) => {
                let new = Vec::from_iter(scripts.iter().map(|script| Job::new(queue, raw(json!(script)))));
                self.submit(&new);
                if let Some((tag, fetch)) = self.hosts.get_mut(&host_id(host)).and_then(|host| host.standby.take()) {
                    self.execute(host_id(host), Some(tag), Request::Fetch(fetch))?;
                }
                self.notify();
            }
            Incident::Import(queue, batch, jobs) => {
                let job = |(group, script): &(u8, Script)| {
                    let mut job = NewJob::new(queue, script).group(group.to_string());
                    if let Some(batch) = &batch {
                        job = job.batch(batch);
                    }
                    job.checked().unwrap()
                };
                self.submit(&Vec::from_iter(jobs.iter().map(job)));
                self.notify();
            }
            Incident::Close(batch) => {
                self.promises.closed.insert(batch.clone());
                let close = Close { batch, then: Some(Job::new("last", raw("null"))) };
                self.write(|tx| admin::close_batch(tx, &close)).unwrap();
                self.check_new_jobs()?;
            }
            Incident::Edit(key, script) => {
                let (key, number) = (key.to_string(), self.steps.to_string());
                let job =
                    NewJob::new("debounced", &script).key(&key).meta(&key, &number).on_duplicate(OnDuplicate::Replace);
                let id = self.submit(&[job.checked().unwrap()])[0];
                self.promises.edits.insert(key, (id, number));
                self.notify();
            }
            Incident::PauseGroup(paused) => {
                self.write(|tx| limits::change(tx, "paired", Some("0"), |limit| limit.paused = paused)).unwrap();
            }
            Incident::StartWorkflow(script) => {
                let start =
                    Start { key: format!("{now:?}"), job: Job::new("flow", raw(json!(script))), detached: false };
                self.write(|tx| workflows::start(tx, &start)).unwrap();
                self.promises.instances.push(start.key);
                self.notify();
            }
            Incident::CancelWorkflow => {
                if let Some(key) = self.promises.instances.last().cloned() {
                    if self.write(|tx| workflows::cancel(tx, "flow", &key)).is_ok() {
                        self.promises.cancelled_instances.insert(key);
                    }
                    self.notify();
                }
            }
            Incident::Todo => self.plugins.todo += 1,
            Incident::Cancel(pick) => {
                if let Some(&job) = self.promises.acknowledged.iter().nth_back(pick % 8)
                    && self.write(|tx| jobs::cancel(tx, job)).is_ok()
                {
                    self.promises.cancelled.insert(job);
                }
            }
            Incident::Pause(paused) => _ = self.write(|tx| limits::set_paused(tx, Some("plain"), paused)).unwrap(),
            Incident::Kill(host) => self.end_host(host_id(host), Exit::Killed),
            Incident::Stop(host) => {
                if let Some(host) = self.hosts.get_mut(&host_id(host)) {
                    host.may_fail = true;
                }
                self.stop(host_id(host));
            }
            Incident::Freeze(host, time) => {
                if let Some(host) = self.hosts.get_mut(&host_id(host)) {
                    host.frozen_until = host.frozen_until.max(now + time);
                }
                self.promises.impair(host_id(host), now + time);
            }
            Incident::CutOff(host, time) => {
                self.wire.cut_off.insert(host_id(host), now + time);
                self.promises.impair(host_id(host), now + time);
            }
            Incident::Crash(host, pick) => {
                if let Some(children) = self.hosts.get(&host_id(host)).map(|host| &host.children)
                    && let Some(&child) = children.iter().nth(pick % children.len().max(1))
                {
                    self.end_process(host_id(host), child);
                }
            }
            Incident::CrashNextLoad => self.crashes_next_load = true,
            Incident::Swap(host) => {
                self.after(Duration::ZERO, Step::Input(host_id(host), Input::File(Change::Written(FILE.into()))))
            }
            Incident::Reload => {
                let hosts = self.write(|tx| store::hosts::reloads::live(tx)).unwrap();
                self.write(|tx| store::hosts::reloads::ask(tx, &Vec::from_iter(hosts.keys().copied()))).unwrap();
            }
            Incident::Outage(time) => self.wire.outage = now + time,
            // What waits already goes on waiting, so a stall that was cut short would hold up only some hosts.
            Incident::Stall(time) => self.wire.stall = self.wire.stall.max(now + time),
            Incident::Lock(time) => self.wire.lock = now + time,
            Incident::Distance(time) => self.wire.distance = now + time,
            Incident::ClockStep(millis) => {
                self.skew += millis;
                self.promises.clock_stepped(now);
                self.holds.forget_times();
            }
        }
        let clock = self.clock();
        for obstacle in reasons::check(&mut self.store, clock, self.steps as usize)? {
            self.count(&format!("obstacles lifted: {}", variant(&obstacle)));
        }
        Ok(())
    }
}

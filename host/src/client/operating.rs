//! Reloads, the audit trail, and the state of the store itself.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep, timeout};
use workrole_plugin::__private::limits;

use super::{Client, listable, loose};
use crate::{
    AuditEntry, HostState, HostStatus, Reload, Result, Time,
    model::{HostReport, ReloadAnswer},
    store::{Tx, admin, hosts::reloads, views::audit},
    text,
};

const POLL: Duration = Duration::from_millis(50);
/// Hosts beat every second, so one that has been silent for this long has a reason.
const SILENCE_MS: i64 = 3000;
/// A store that takes no write for this long is locked, and not merely busy.
const LOCKED: Duration = Duration::from_secs(2);

impl Client {
    /// Has every live host read its configuration again, and gives each one's answer. A host that has given none
    /// within `wait` may still reload later.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let have_all = client.reload(Duration::from_secs(30)).await?.iter().all(|host| host.ok);
    /// # Ok(()) }
    /// ```
    pub async fn reload(&self, wait: Duration) -> Result<Vec<Reload>> {
        self.reload_only(None, wait).await
    }

    /// `pid` picks one host of this machine.
    pub(crate) async fn reload_only(&self, pid: Option<u32>, wait: Duration) -> Result<Vec<Reload>> {
        let machine = gethostname::gethostname().to_string_lossy().into_owned();
        let action =
            self.action("reload", pid.map_or("every host".into(), |pid| format!("the process {pid} on {machine}")));
        let ask = move |tx: &mut Tx| {
            let mut hosts = reloads::live(tx)?;
            hosts.retain(|_, (_, it)| pid.is_none_or(|pid| (it.pid, &it.machine) == (pid, &machine)));
            let requests = reloads::ask(tx, &Vec::from_iter(hosts.keys().copied()))?;
            action.record_if(tx, !hosts.is_empty(), None)?;
            Ok((hosts, requests))
        };
        let (hosts, mut requests) = self.store.write(ask).await?;
        let deadline = Instant::now() + wait.min(limits::LONGEST);
        let failure = |why| ReloadAnswer { error: Some(why), ..ReloadAnswer::default() };
        let mut answers = BTreeMap::new();
        while !requests.is_empty() && Instant::now() < deadline {
            sleep(POLL).await;
            let live = self.store.look_up(reloads::live).await?;
            for (host, request) in &requests {
                let answer = match live.get(host) {
                    Some((_, report)) if report.reloaded.request < *request => continue,
                    Some((_, report)) => *report.reloaded.clone(),
                    None => failure("it has stopped, or is lost, and has not answered".into()),
                };
                answers.insert(*host, answer);
            }
            requests.retain(|host, _| !answers.contains_key(host));
        }
        let describe = |(id, (host, HostReport { pid, .. }))| {
            let ReloadAnswer { error, is_work_error, needs_restart, warnings, .. } = match answers.remove(&id) {
                Some(answer) => answer,
                None => failure(format!(
                    "no answer in {}; it may be frozen, or waiting for a one-time work, and may still reload",
                    text::duration(limits::millis(wait))
                )),
            };
            Reload { host, pid, ok: error.is_none(), error, is_work_error, needs_restart, warnings }
        };
        let mut all: Vec<_> = hosts.into_iter().map(describe).collect();
        all.sort_by(|a, b| (&a.host, a.pid).cmp(&(&b.host, b.pid)));
        Ok(self.shown(all))
    }

    /// Up to `limit` of the changes that people have made, the newest first. `before` is the last id of the page before.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let latest = client.audit(None, 100).await?;
    /// # Ok(()) }
    /// ```
    pub async fn audit(&self, before: Option<i64>, limit: usize) -> Result<Vec<AuditEntry>> {
        self.find_in_audit(None, before, limit).await
    }

    pub(crate) async fn find_in_audit(
        &self,
        search: Option<&str>,
        before: Option<i64>,
        limit: usize,
    ) -> Result<Vec<AuditEntry>> {
        let search = loose(search)?;
        let limit = listable(limit)?;
        self.store.read(move |tx| audit::list(tx, search.as_deref(), before, limit)).await
    }

    /// A host cannot write down that it cannot write. So when all are silent, this tries the store itself, and gives the
    /// cause if that is it.
    pub(crate) async fn degraded(&self, now: Time, hosts: &[HostStatus]) -> Option<String> {
        let may_run = hosts.iter().filter(|host| host.state.is_live() || host.state == HostState::Lost);
        let shortest_silence = may_run.map(|host| now.0 - host.heartbeat.0).min()?;
        if shortest_silence < SILENCE_MS {
            return None;
        }
        // A write takes a few times as many round trips as an empty read, and the store may be far away.
        let asked = std::time::Instant::now();
        if let Err(error) = self.store.read(|_| Ok(())).await {
            return Some(error.to_string());
        }
        match timeout(LOCKED + 5 * asked.elapsed(), self.store.write(admin::probe)).await {
            Ok(probed) => probed.err().map(|error| error.to_string()),
            Err(_) => Some("it is locked, or does not answer".into()),
        }
    }
}

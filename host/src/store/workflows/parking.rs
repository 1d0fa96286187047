//! An instance that a host's code cannot replay. It is offered to the other hosts, and parked once all have refused it.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::JobId;

use super::instance::LockedInstance;
use crate::{
    InstanceState, Result,
    store::{
        db::{FromRow, NEVER, params, sql, to_json},
        history::{Entry, Parked, event},
        queue::{Tx, promotion},
        types::OwnerId,
    },
};

/// An instance that no other host has taken by then is tried again, since those may have gone.
const OFFER_TIME: i64 = 10_000;
const MOST_ADOPTED: usize = 1000;

/// The hosts that could run each workflow.
pub(super) struct CapableHosts(BTreeMap<String, Vec<OwnerId>>);

/// A host as the column `refused_by` lists it. The spaces let `LIKE` find a whole id.
fn mark(host: OwnerId) -> String {
    format!(" {host} ")
}

impl CapableHosts {
    pub fn read<'a>(tx: &mut Tx, workflows: impl Iterator<Item = &'a str>) -> Result<Self> {
        let sql = sql!(
            "SELECT work, host FROM declarations
             WHERE work = $1 AND (SELECT 1 FROM hosts WHERE id = host AND live = 1 AND state <> 'draining') = 1"
        );
        let mut hosts = BTreeMap::<String, Vec<OwnerId>>::new();
        tx.query_each(sql, BTreeSet::from_iter(workflows).into_iter().map(|name| params![name]), |row| {
            hosts.entry(row.get("work")?).or_default().push(row.get("host")?);
            Ok(())
        })?;
        Ok(Self(hosts))
    }

    /// Notes that a host cannot replay the instance, and gives the time at which its job is due again.
    pub fn refuse(&self, now: i64, flow: &mut LockedInstance, parked: &Parked) -> i64 {
        let refused_by = flow.refused_by.get_or_insert_default();
        if !refused_by.contains(&mark(parked.host)) {
            refused_by.push_str(&mark(parked.host));
        }
        let mut hosts = self.0.get(&flow.name).into_iter().flatten();
        if hosts.any(|host| !refused_by.contains(&mark(*host))) {
            // One that was parked keeps its reason, so that the same is not told twice.
            flow.error = flow.error.take().filter(|error| *error == parked.error);
            flow.state = InstanceState::Waiting;
            return now + OFFER_TIME;
        }
        if flow.error.as_ref() != Some(&parked.error) {
            let data = if parked.expected.is_some() || parked.met.is_some() { Some(to_json(parked)) } else { None };
            let entry = Entry { data, error: Some(parked.error.clone()), ..Entry::new(event::PARKED, None) };
            flow.record(now, &entry, false, None);
        }
        flow.state = InstanceState::Parked;
        flow.error = Some(parked.error.clone());
        NEVER
    }
}

/// Makes those instances ready that other hosts have refused and this one has not, just before it claims.
pub(in crate::store) fn adopt(tx: &mut Tx, host: OwnerId) -> Result<()> {
    let sql = sql!(
        "SELECT job FROM workflows
         WHERE refused_by IS NOT NULL AND state = 'waiting' AND refused_by NOT LIKE $2
             AND (SELECT 1 FROM declarations WHERE work = name AND host = $1) = 1
             AND (SELECT 1 FROM scheduled WHERE scheduled.job = workflows.job) = 1
         LIMIT $3";
        "FOR UPDATE SKIP LOCKED"
    );
    for job in tx.all::<JobId>(sql, &params![host, &format!("%{}%", mark(host)), MOST_ADOPTED])? {
        promotion::wake_soon(tx, job);
    }
    super::settle(tx)
}

/// New code may be able to replay what the old could not.
pub(in crate::store) fn wake_parked<'a>(tx: &mut Tx, names: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
    let parked = sql!("SELECT job FROM workflows WHERE state = 'parked' AND name = $1"; "FOR UPDATE SKIP LOCKED");
    let offered = sql!(
        "SELECT job FROM workflows WHERE refused_by IS NOT NULL AND state = 'waiting' AND name = $1";
        "FOR UPDATE SKIP LOCKED"
    );
    for sql in [parked, offered] {
        let jobs = tx.query_each(sql, names.clone().map(|name| params![name]), JobId::from_row)?;
        let sql = sql!("UPDATE workflows SET refused_by = NULL WHERE id = (SELECT workflow FROM jobs WHERE id = $1)");
        tx.execute_each(sql, jobs.iter().map(|job| params![*job]))?;
        for job in jobs {
            promotion::wake_soon(tx, job);
        }
    }
    Ok(())
}

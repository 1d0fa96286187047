//! A queue's largest groups, and those that are held.

use std::{cmp::Reverse, collections::BTreeMap};

use workrole_plugin::JobId;

use crate::{
    Group, Groups, Result,
    store::{
        db::{ClaimRecord, Reader, params, sql},
        rules::{groups::GroupRules, limits, works},
        types::Limits,
    },
};

#[derive(Default)]
struct Found {
    waiting: u64,
    running: u64,
    /// Its oldest job that is due, and its oldest that is not.
    first_due: Option<JobId>,
    first_delayed: Option<JobId>,
    awaits_rate: bool,
    paused: bool,
    limits: Limits,
}

/// It reads all the queue's grouped jobs that wait.
pub(crate) fn of(tx: &mut Reader, queue: &str, limit: usize) -> Result<Groups> {
    let rules = GroupRules::of(works::one(tx, queue)?.as_ref());
    let all = find(tx, queue)?.into_iter().map(|(name, it)| Group {
        name,
        held: why_held(&it, rules),
        waiting: it.waiting,
        running: it.running,
        paused: it.paused,
    });
    let mut all = Vec::from_iter(all.filter(|it| it.paused || it.waiting + it.running > 0));
    all.sort_by_key(|group| Reverse(group.waiting + group.running));
    let held = || all.iter().filter(|group| group.held.is_some());
    Ok(Groups {
        total: all.len() as u64,
        total_held: held().count() as u64,
        held: held().take(limit).cloned().collect(),
        largest: all.iter().take(limit).cloned().collect(),
    })
}

fn find(tx: &mut Reader, queue: &str) -> Result<BTreeMap<String, Found>> {
    let mut found = BTreeMap::<String, Found>::new();
    let sql = sql!(
        "SELECT grp, count(*) AS jobs, min(job + 0) AS first_due, CAST(NULL AS BIGINT) AS first_delayed
         FROM ready WHERE queue = $1 AND grp > '' GROUP BY grp
         UNION ALL
         SELECT grp, count(*), min(CASE WHEN run_at <= $2 THEN job END), min(CASE WHEN run_at > $2 THEN job END)
         FROM scheduled WHERE queue = $1 AND grp <> '' GROUP BY grp"
    );
    tx.query(sql, &params![queue, tx.now], |row| {
        let group = found.entry(row.get("grp")?).or_default();
        group.waiting += row.get::<u64>("jobs")?;
        group.first_due = group.first_due.into_iter().chain(row.get::<Option<_>>("first_due")?).min();
        group.first_delayed = group.first_delayed.or(row.get("first_delayed")?);
        Ok(())
    })?;
    for claim in ClaimRecord::list(tx, Some(queue))? {
        if let Some(name) = claim.group {
            found.entry(name).or_default().running += claim.jobs.len() as u64;
        }
    }
    let sql = sql!("SELECT grp FROM turns WHERE due_at > $2 AND queue = $1");
    for name in tx.all::<String>(sql, &params![queue, tx.now])? {
        found.entry(name).and_modify(|group| group.awaits_rate = true);
    }
    for stored in limits::list(tx, Some(queue), usize::MAX)? {
        if let Some(name) = &stored.group {
            let group = found.entry(name.clone()).or_default();
            group.paused = stored.paused;
            group.limits = stored.limits();
        }
    }
    Ok(found)
}

fn why_held(it: &Found, rules: GroupRules) -> Option<String> {
    let limits = it.limits.or(rules.limits);
    let delayed_first = it.first_delayed.filter(|delayed| it.first_due.is_none_or(|due| *delayed < due));
    match (delayed_first, limits.concurrency, limits.rate) {
        _ if it.paused => Some("it is paused".into()),
        _ if it.waiting == 0 => None,
        (Some(id), ..) if rules.is_ordered && it.running == 0 => {
            Some(format!("it runs in order, and job {id} is not due"))
        }
        (_, Some(most), _) if it.running >= most.into() => Some(format!("it is at its concurrency limit of {most}")),
        (.., Some(rate)) if it.awaits_rate => Some(format!("it is at its rate limit of {rate}")),
        _ => None,
    }
}

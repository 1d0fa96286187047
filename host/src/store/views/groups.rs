//! A queue's largest groups, and those that are held.

use std::{cmp::Reverse, collections::BTreeMap};

use workrole_plugin::JobId;

use super::search;
use crate::{
    Group, Groups, Result, Time,
    store::{
        db::{ClaimRecord, Reader, params, sql},
        rules::{
            groups::{self, GroupRules, GroupState, Oldest},
            holds, limits,
            obstacles::{self, FullLimit},
            works,
        },
    },
};

#[derive(Default)]
struct GroupCounts {
    ready: u64,
    scheduled: u64,
    running: u64,
    /// Its oldest job that is not due.
    first_delayed: Option<JobId>,
    /// An operator has paused or limited it, or a run has put a hold on it.
    has_own_rules: bool,
}

/// With a search, only those that have it in their names, and first the one that has it as its name. It reads all the
/// queue's grouped jobs that wait.
pub(crate) fn of(tx: &mut Reader, queue: &str, search: Option<&str>, limit: usize) -> Result<Groups> {
    let rules = GroupRules::of(works::one(tx, queue)?.as_ref());
    let mut found = find(tx, queue)?;
    let wanted = search.map(search::comparable);
    if let Some(wanted) = &wanted {
        found.retain(|name, _| search::comparable(name).contains(wanted));
    }
    let ruled = found.iter().filter(|(_, it)| it.has_own_rules || rules != GroupRules::default());
    let ruled = Vec::from_iter(ruled.map(|(name, _)| name.as_str()));
    let states = BTreeMap::from_iter(ruled.iter().copied().zip(groups::states(tx, queue, rules, &ruled)?));

    let all = found.iter().map(|(name, it)| {
        let state = states.get(name.as_str()).unwrap_or(&GroupState::FREE);
        Group {
            name: name.clone(),
            waiting: it.ready + it.scheduled,
            ready: it.ready,
            scheduled: it.scheduled,
            running: it.running,
            paused: state.is_paused,
            held_until: state.held_until.map(Time),
            held: why_held(it, state, rules),
        }
    });
    let mut all = Vec::from_iter(all.filter(|it| it.paused || it.held_until.is_some() || it.waiting + it.running > 0));
    let is_named = |group: &Group| wanted.as_ref().is_some_and(|wanted| *wanted == search::comparable(&group.name));
    all.sort_by_cached_key(|group| Reverse((is_named(group), group.waiting + group.running)));
    let held = || all.iter().filter(|group| group.held.is_some());
    Ok(Groups {
        total: all.len() as u64,
        total_held: held().count() as u64,
        held: held().take(limit).cloned().collect(),
        largest: all.iter().take(limit).cloned().collect(),
    })
}

fn find(tx: &mut Reader, queue: &str) -> Result<BTreeMap<String, GroupCounts>> {
    let mut found = BTreeMap::<String, GroupCounts>::new();
    let sql = sql!(
        "SELECT grp, count(*) AS due, CAST(0 AS BIGINT) AS delayed, CAST(NULL AS BIGINT) AS first_delayed
         FROM ready WHERE queue = $1 AND grp > '' GROUP BY grp
         UNION ALL
         SELECT grp, count(CASE WHEN run_at <= $2 THEN job END), count(CASE WHEN run_at > $2 THEN job END),
             min(CASE WHEN run_at > $2 THEN job END)
         FROM scheduled WHERE queue = $1 AND grp <> '' GROUP BY grp"
    );
    tx.query(sql, &params![queue, tx.now], |row| {
        let group = found.entry(row.get("grp")?).or_default();
        group.ready += row.get::<u64>("due")?;
        group.scheduled += row.get::<u64>("delayed")?;
        group.first_delayed = group.first_delayed.or(row.get("first_delayed")?);
        Ok(())
    })?;
    for claim in ClaimRecord::list(tx, Some(queue))? {
        if let Some(name) = claim.group {
            found.entry(name).or_default().running += claim.jobs.len() as u64;
        }
    }
    let limited = limits::list(tx, Some(queue), usize::MAX)?.into_iter().filter_map(|stored| stored.group);
    for name in limited.chain(holds::groups(tx, queue)?) {
        found.entry(name).or_default().has_own_rules = true;
    }
    Ok(found)
}

fn why_held(it: &GroupCounts, state: &GroupState, rules: GroupRules) -> Option<String> {
    if state.is_paused {
        return Some("it is paused".into());
    }
    if let Some(at) = state.held_until {
        return Some(format!("it is held until {}", Time(at)));
    }
    if let Some(first) = state.oldest.map(Oldest::job).filter(|first| it.first_delayed == Some(*first))
        && it.running == 0
    {
        return Some(format!("it runs in order, and job {first} is not due"));
    }
    obstacles::group_limit(state, rules).filter(|_| it.ready > 0).map(|reached| match reached {
        FullLimit::Concurrency(most) => format!("it is at its concurrency limit of {most}"),
        FullLimit::Rate(rate, _) => format!("it is at its rate limit of {rate}"),
    })
}

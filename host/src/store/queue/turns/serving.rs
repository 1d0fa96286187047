//! Claiming the jobs of groups, page by page.

use std::collections::BTreeSet;

use super::{
    LONG_TURN, PAGE, fold_all,
    page::{Page, Shares},
    visits::{interleave, spend, visit},
};
use crate::{
    Result, WorkInfo,
    store::{
        db::{CLAIM_BYTES, NO_GROUP, TicketRange, params, sql},
        queue::{Tx, claims::Claimer},
        rules::groups::GroupRules,
    },
};

/// A claim gives long turns only as far as it still serves this many groups.
const GROUPS_FOR_LONG_TURNS: usize = 32;

/// Takes the queue's lock. None if another claim has it, or if no group needs a look.
fn lock(tx: &mut Tx, queue: &str) -> Result<Option<GroupRules>> {
    let sql = sql!(
        "SELECT (SELECT info FROM works WHERE name = $1) AS info
         WHERE (SELECT 1 FROM turns WHERE queue = $1 AND due_at IS NULL ORDER BY priority DESC, place LIMIT 1) IS NOT NULL
             OR (SELECT 1 FROM group_changes WHERE queue = $1 LIMIT 1) IS NOT NULL"
    );
    let Some(work) = tx.query(sql, &params![queue], |row| row.json::<WorkInfo>("info"))?.pop() else { return Ok(None) };
    if !tx.try_lock(queue)? {
        return Ok(None);
    }
    Ok(Some(GroupRules::of(work.as_ref())))
}

/// Claims up to `most` jobs of the groups whose turn it is. Those past `room` are claimed ahead.
pub(in crate::store::queue) fn serve(tx: &mut Tx, claimer: &mut Claimer, most: usize, room: usize) -> Result<()> {
    let queue = claimer.queue.clone();
    let Some(rules) = lock(tx, &queue)? else { return Ok(()) };
    fold_all(tx, &queue)?;
    tx.db.change_jobs(|sql| sql.give_turns, [params![&queue, NO_GROUP]])?;

    let longest_turn = match rules.limits.concurrency {
        _ if rules.is_ordered || most <= room => 1,
        Some(concurrency) => LONG_TURN.min(concurrency as usize),
        None => LONG_TURN,
    };
    let mut least_page = 1;
    loop {
        let left = most - claimer.jobs.len();
        let wanted = left.min(GROUPS_FOR_LONG_TURNS.max(left / longest_turn)).min(PAGE);
        let page = Page::read(tx, &queue, wanted.max(least_page))?;
        let shares = Shares { left, room: room.saturating_sub(claimer.jobs.len()), longest: left.div_ceil(wanted) };
        let may_have_more = page.serve(tx, claimer, rules, shares)?;
        let bytes: usize = claimer.jobs.iter().map(|it| it.job.payload.len()).sum();
        if !may_have_more || claimer.jobs.len() == most || bytes >= CLAIM_BYTES || (tx.is_late() && least_page > 1) {
            return Ok(());
        }
        // The front may be all groups that turn out to be held.
        least_page = PAGE.min(4 * least_page);
    }
}

/// Claims up to `most` of these single jobs, in their order, as far as their groups' rules let them start.
pub(in crate::store::queue) fn serve_out_of_turn(
    tx: &mut Tx,
    claimer: &mut Claimer,
    mut jobs: Vec<TicketRange>,
    most: usize,
) -> Result<()> {
    let queue = claimer.queue.clone();
    let has_groups = jobs.iter().any(|job| job.group != NO_GROUP);
    let rules = if has_groups { lock(tx, &queue)? } else { None };
    if rules.is_none() {
        jobs.retain(|job| job.group == NO_GROUP);
    }
    let names = Vec::from_iter(BTreeSet::from_iter(jobs.iter().map(|job| job.group)));
    let mut visits = visit(tx, &queue, rules.unwrap_or_default(), &names)?;
    jobs.retain(|job| {
        let visit = &mut visits[names.partition_point(|name| *name < job.group)];
        let is_next = visit.state.oldest.is_none_or(|oldest| oldest.job() == job.first_job);
        let may_start = is_next && visit.share < visit.state.room().free();
        if may_start {
            visit.share += 1;
        }
        may_start
    });
    let found = claimer.take(tx, &jobs, most)?;
    claimer.jobs.extend(interleave(found, &mut visits));
    spend(tx, &queue, &visits)
}

//! The turns at the front of a queue: how many jobs each group gives, and where its turn goes then.

use std::collections::HashMap;

use super::{
    LONG_TURN, LONGEST_WAIT,
    visits::{Visit, interleave, spend, visit},
};
use crate::{
    Result,
    store::{
        db::{CLAIM_BYTES, NO_GROUP, TicketRange, params, sql},
        queue::{Tx, claims::Claimer},
        rules::{
            groups::{GroupRules, Oldest},
            room::Room,
        },
    },
};

/// When a group is looked at again whose next job another transaction has locked.
const RETRY_LOCKED: i64 = 100;
/// A start that so small a rate has counted would be missed if its job were handed back, so it is not claimed ahead.
const SMALL_RATE: i64 = 100;

/// The first turns, as far as they have the same priority.
pub(super) struct Page {
    groups: Vec<String>,
    priority: i64,
    /// That of the turn after them.
    next_priority: Option<i64>,
}

/// How many jobs a page may give.
#[derive(Clone, Copy)]
pub(super) struct Shares {
    pub left: usize,
    /// Of those, how many can start at once.
    pub room: usize,
    /// The most for one group, while others of its priority wait behind the page.
    pub longest: usize,
}

impl Page {
    pub fn read(tx: &mut Tx, queue: &str, most: usize) -> Result<Self> {
        let sql = sql!(
            "SELECT grp, priority FROM turns WHERE queue = $1 AND due_at IS NULL ORDER BY priority DESC, place LIMIT $2"
        );
        let turns: Vec<(String, i64)> =
            tx.query(sql, &params![queue, most + 1], |row| Ok((row.get("grp")?, row.get("priority")?)))?;
        let priority = turns.first().map_or(0, |(_, priority)| *priority);
        let equals = turns.iter().take(most).take_while(|(_, own)| *own == priority).count();
        let next_priority = turns.get(equals).map(|(_, priority)| *priority);
        Ok(Self { groups: turns.into_iter().take(equals).map(|(group, _)| group).collect(), priority, next_priority })
    }

    /// No job below this may start before the groups that are not on the page, or beside those that are.
    fn lowest_priority(&self) -> i64 {
        match (self.groups.len(), self.next_priority) {
            (1, None) => i64::MIN,
            (1, Some(next)) => self.priority.min(next + 1),
            _ => self.priority,
        }
    }

    /// Says whether another page may give more.
    pub fn serve(&self, tx: &mut Tx, claimer: &mut Claimer, rules: GroupRules, shares: Shares) -> Result<bool> {
        let queue = claimer.queue.clone();
        let mut visits = visit(tx, &queue, rules, &Vec::from_iter(self.groups.iter().map(String::as_str)))?;
        self.share_out(&mut visits, shares);
        let lowest_priority = self.lowest_priority();
        let spans = visits.iter().filter(|visit| visit.share > 0).map(|visit| match visit.state.oldest {
            Some(Oldest::Ready { job, priority }) => TicketRange::one(visit.group, priority, job),
            _ => TicketRange { lowest_priority, most: visit.share, ..TicketRange::whole(visit.group) },
        });
        let found = claimer.take(tx, &Vec::from_iter(spans), shares.left)?;
        let is_full = found.iter().map(|it| it.job.payload.len()).sum::<usize>() >= CLAIM_BYTES;
        claimer.jobs.extend(interleave(found, &mut visits));
        spend(tx, &queue, &visits)?;

        let has_moved = self.move_turns(tx, &queue, &visits, is_full)?;
        let may_have_more =
            visits.iter().any(|visit| visit.served > 0 && visit.may_give_more() || visit.gave_nothing());
        Ok(has_moved && (self.next_priority.is_some() || may_have_more))
    }

    /// Divides the jobs that are left evenly among the groups that may start one.
    fn share_out(&self, visits: &mut [Visit], Shares { mut left, mut room, longest }: Shares) {
        let lowest_priority = self.lowest_priority();
        let may_start = |visit: &Visit| match visit.state.oldest {
            Some(Oldest::Ready { priority, .. }) if priority < lowest_priority => false,
            _ => visit.state.room().free() > 0,
        };
        let longest = if self.next_priority == Some(self.priority) { longest } else { usize::MAX };
        let mut free_groups = visits.iter().filter(|visit| may_start(visit)).count();
        for visit in visits.iter_mut().filter(|visit| may_start(visit)) {
            visit.share = left.div_ceil(free_groups).min(longest).min(visit.state.room().free());
            if visit.state.limits.rate.is_some_and(|rate| rate.starts < SMALL_RATE) {
                visit.share = visit.share.min(room);
            }
            left -= visit.share;
            room = room.saturating_sub(visit.share);
            free_groups -= 1;
        }
    }

    /// Sends each group to the back, puts its turn off, or takes it away. With `is_full`, the claim has stopped at its
    /// limit of bytes. Says whether any turn has changed.
    fn move_turns(&self, tx: &mut Tx, queue: &str, visits: &[Visit], is_full: bool) -> Result<bool> {
        // With no other group about, the jobs without one need no turn.
        let is_alone = self.next_priority.is_none() && self.groups == [NO_GROUP];
        let mut removed = Vec::new();
        let mut to_back = Vec::new();
        let mut updated = Vec::new();
        let mut unserved = Vec::new();
        let mut unchecked = Vec::new();
        for visit in visits {
            let turn = params![queue, visit.group];
            match (visit.state.room(), visit.state.oldest) {
                (Room::Until(at), _) => {
                    updated.push(params![queue, visit.group, self.priority, at.min(tx.now + LONGEST_WAIT)])
                }
                (Room::Full, _) => removed.push(turn),
                // It likely has more. To make sure would step over all the tickets that it has just given.
                _ if !is_alone && visit.served >= LONG_TURN.max(visit.share) && visit.may_give_more() => {
                    unchecked.push(turn)
                }
                _ if is_alone || visit.served > 0 => {
                    removed.push(turn);
                    if !is_alone && visit.state.room_apart_from_rate().free() > visit.served {
                        to_back.push(turn);
                    }
                }
                (_, Some(Oldest::Ready { priority, .. })) if priority < self.lowest_priority() => {
                    updated.push(params![queue, visit.group, priority, None::<i64>]);
                }
                _ if visit.share > 0 && !is_full => unserved.push(turn),
                _ => {}
            }
        }

        // Such a group has no job left, or only lower ones, or another transaction has locked its next.
        let sql = sql!("SELECT grp, priority FROM ready WHERE queue = $1 AND grp = $2 ORDER BY priority DESC LIMIT 1");
        let next = tx.query_each(sql, unserved.iter().copied(), |row| Ok((row.get("grp")?, row.get("priority")?)))?;
        let next: HashMap<String, i64> = next.into_iter().collect();
        let lower_turn = self.next_priority.filter(|next| *next < self.priority);
        for visit in visits.iter().filter(|visit| visit.gave_nothing() && !is_full && !is_alone) {
            let (priority, due_at) = match (next.get(visit.group), lower_turn) {
                (None, _) => {
                    removed.push(params![queue, visit.group]);
                    continue;
                }
                (Some(&own), _) if own < self.lowest_priority() => (own, None),
                (Some(_), Some(lower)) => (lower, None),
                (Some(&own), None) => (own, Some(tx.now + RETRY_LOCKED)),
            };
            updated.push(params![queue, visit.group, priority, due_at]);
        }

        let has_moved = !removed.is_empty() || !updated.is_empty() || !unchecked.is_empty();
        tx.db.change_jobs(|sql| sql.remove_turns, removed)?;
        tx.db.change_jobs(|sql| sql.move_turns_to_back, unchecked)?;
        tx.db.change_jobs(|sql| sql.give_turns, to_back)?;
        tx.db.change_jobs(|sql| sql.update_turns, updated)?;
        Ok(has_moved)
    }
}

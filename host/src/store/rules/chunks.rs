//! Whether a chunk may start: once it is full, or its oldest job has waited long enough.
//!
//! Its jobs stay ready meanwhile. So they hold no slot, all hosts fill one chunk, and a cancel or a replace finds them.

use std::collections::BTreeSet;

use super::{
    groups::{self, GroupRules},
    works,
};
use crate::{
    Result,
    store::{
        db::{CLAIM_BYTES, NO_GROUP, Reader, params, sql},
        types::Chunk,
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fill {
    /// A claim may take this many jobs.
    Enough(usize),
    Short(ShortChunk),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ShortChunk {
    pub jobs: usize,
    pub until: i64,
}

struct Share {
    group: String,
    /// The most of its jobs that count.
    most: usize,
}

#[derive(Default)]
struct Count {
    jobs: usize,
    /// Of their payloads.
    bytes: usize,
}

/// For a claim of up to `runs` chunks. Jobs that their groups would not let start do not count.
pub(crate) fn fill(tx: &mut Reader, queue: &str, Chunk { size, wait }: Chunk, runs: usize) -> Result<Fill> {
    let wanted = runs * size;
    if wait == 0 {
        return Ok(Fill::Enough(wanted));
    }
    let mut shares = vec![Share { group: NO_GROUP.into(), most: wanted }];
    let Count { mut jobs, mut bytes } = count(tx, queue, &shares)?;
    let mut has_seen_all = true;
    if jobs < wanted {
        let names = waiting_groups(tx, queue, wanted)?;
        has_seen_all = names.len() < wanted;
        let of_groups = share_out(tx, queue, names, size, wanted)?;
        let found =
            if of_groups.len() < wanted { count(tx, queue, &of_groups)? } else { Count { jobs: wanted, bytes: 0 } };
        jobs += found.jobs;
        bytes += found.bytes;
        shares.extend(of_groups);
    }
    if jobs >= size {
        return Ok(Fill::Enough(jobs.min(wanted) / size * size));
    }
    // The claim takes their turns from the groups that turn out to be held, and so lets the next one see further.
    if !has_seen_all || bytes >= CLAIM_BYTES {
        return Ok(Fill::Enough(size));
    }
    // A job that is ready and not due was timed by a clock that has since stepped back.
    Ok(match due_since(tx, queue, &shares)? {
        Some(since) if (since..since + wait).contains(&tx.now) => Fill::Short(ShortChunk { jobs, until: since + wait }),
        _ => Fill::Enough(size),
    })
}

/// Up to `most` groups that have a turn, or that a claim would give one.
fn waiting_groups(tx: &mut Reader, queue: &str, most: usize) -> Result<Vec<String>> {
    let sql = sql!(
        "SELECT grp, CAST(NULL AS TEXT) AS names FROM (
             SELECT grp FROM turns WHERE queue = $1 AND due_at IS NULL ORDER BY priority DESC, place LIMIT $2
         ) AS waiting
         UNION ALL
         SELECT '', names FROM (SELECT names FROM group_changes WHERE queue = $1 ORDER BY id LIMIT $2) AS changed"
    );
    let mut names = BTreeSet::new();
    // The jobs without a group may have one of the turns.
    tx.query(sql, &params![queue, most + 1], |row| {
        names.insert(row.get::<String>("grp")?);
        names.extend(row.json::<Vec<String>>("names")?.unwrap_or_default());
        Ok(())
    })?;
    Ok(names.into_iter().filter(|name| name != NO_GROUP).take(most).collect())
}

/// Of those that may start a job. Among many groups each counts for less, which bounds the cost of counting.
fn share_out(tx: &mut Reader, queue: &str, names: Vec<String>, size: usize, wanted: usize) -> Result<Vec<Share>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let rules = GroupRules::of(works::one(tx, queue)?.as_ref());
    let states = groups::states(tx, queue, rules, &Vec::from_iter(names.iter().map(String::as_str)))?;
    let rooms = states.iter().map(|state| state.room().free());
    let free = Vec::from_iter(names.into_iter().zip(rooms).filter(|(_, room)| *room > 0));
    let even = wanted.div_ceil(free.len().max(1));
    let most = if free.len() < 2 * size { even.max(size) } else { even };
    Ok(free.into_iter().map(|(group, room)| Share { group, most: room.min(most) }).collect())
}

fn count(tx: &mut Reader, queue: &str, shares: &[Share]) -> Result<Count> {
    let sql = sql!(
        "SELECT count(*) AS jobs, CAST(coalesce(sum(size), 0) AS BIGINT) AS bytes
         FROM (SELECT size FROM ready WHERE queue = $1 AND grp = $2 ORDER BY priority DESC, job LIMIT $3) AS tickets"
    );
    let rows = shares.iter().map(|share| params![queue, &share.group, share.most]);
    let mut count = Count::default();
    tx.query_each(sql, rows, |row| {
        count.jobs += row.get::<usize>("jobs")?;
        count.bytes += row.get::<usize>("bytes")?;
        Ok(())
    })?;
    Ok(count)
}

fn due_since(tx: &mut Reader, queue: &str, shares: &[Share]) -> Result<Option<i64>> {
    let sql = sql!(
        "SELECT min(coalesce((SELECT run_at FROM attempts WHERE attempts.job = tickets.job),
                             (SELECT run_at FROM jobs WHERE id = tickets.job))) AS since
         FROM (SELECT job FROM ready WHERE queue = $1 AND grp = $2 ORDER BY priority DESC, job LIMIT $3) AS tickets"
    );
    let rows = shares.iter().map(|share| params![queue, &share.group, share.most]);
    Ok(tx.query_each(sql, rows, |row| row.get::<Option<i64>>("since"))?.into_iter().flatten().min())
}

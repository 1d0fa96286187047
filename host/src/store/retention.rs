//! Works' own retention. Erasing cannot be undone, so where hosts differ, the longest holds.

use std::collections::BTreeMap;

use super::{
    row::{params, values},
    tx::Tx,
    types::{OwnerId, Retention},
};
use crate::{Result, WorkInfo};

const LIVE: &str = "(SELECT id FROM hosts WHERE live = 1)";

/// Takes the place of what this host has said before, and of what hosts that are gone have said of these works.
pub(super) fn declare<'a>(tx: &mut Tx, host: OwnerId, works: impl Iterator<Item = &'a WorkInfo> + Clone) -> Result<()> {
    let sql = format!("DELETE FROM retentions FOR EACH WHERE work == $1 AND (host = $2 OR host NOT IN {LIVE})");
    tx.execute_each(&sql, works.clone().map(|work| values![&work.name, host]))?;
    let own = works.filter(|it| it.keep_done_ms.or(it.keep_dead_ms).or(it.keep_workflows_ms).is_some());
    let rows = own.map(|it| values![&it.name, host, it.keep_done_ms, it.keep_dead_ms, it.keep_workflows_ms]);
    tx.execute_each("INSERT INTO retentions SELECT $1, $2, $3, $4, $5 FOR EACH", rows)
}

/// Of the works that have one. A live host that has the work and sets none stands for `keep`. What a host that is gone
/// has said counts only where no live one says anything.
pub(super) fn of_works(tx: &mut Tx, keep: Retention) -> Result<BTreeMap<String, Retention>> {
    let sql = format!(
        "SELECT work, max(coalesce(done, $1)), max(coalesce(dead, $2)), max(coalesce(workflows, $3)) FROM (
             SELECT work, done, dead, workflows FROM retentions
             WHERE host IN {LIVE} OR work NOT IN (SELECT work FROM retentions WHERE host IN {LIVE})
             UNION ALL
             SELECT work, NULL, NULL, NULL FROM declarations WHERE work IN (SELECT work FROM retentions) AND host IN {LIVE}
                 AND NOT EXISTS (SELECT 1 FROM retentions WHERE work = declarations.work AND host = declarations.host)
         ) AS said GROUP BY work"
    );
    let own = tx.all(&sql, params![keep.done, keep.dead, keep.workflows])?.into_iter();
    Ok(own.map(|(name, done, dead, workflows)| (name, Retention { done, dead, workflows, ..keep })).collect())
}

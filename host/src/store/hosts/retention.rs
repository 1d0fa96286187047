//! Works' own retention. Erasing cannot be undone, so where hosts differ, the longest holds.

use std::collections::BTreeMap;

use crate::{
    Result, WorkInfo,
    store::{
        db::{Reader, params, sql},
        queue::Tx,
        types::{OwnerId, Retention},
    },
};

/// Takes the place of what this host has said before, and of what hosts that are gone have said of these works.
pub(super) fn declare<'a>(tx: &mut Tx, host: OwnerId, works: impl Iterator<Item = &'a WorkInfo> + Clone) -> Result<()> {
    let sql = sql!(
        "DELETE FROM retentions WHERE work = $1 AND (host = $2 OR host NOT IN (SELECT id FROM hosts WHERE live = 1))"
    );
    tx.execute_each(sql, works.clone().map(|work| params![&work.name, host]))?;
    let own = works.filter(|it| it.keep_done_ms.or(it.keep_dead_ms).or(it.keep_workflows_ms).is_some());
    let rows = own.map(|it| params![&it.name, host, it.keep_done_ms, it.keep_dead_ms, it.keep_workflows_ms]);
    tx.execute_each(
        sql!("INSERT INTO retentions (work, host, done, dead, workflows) VALUES ($1, $2, $3, $4, $5)"),
        rows,
    )
}

/// Of the works that have one. A live host that has the work and sets none counts as `keep`. The setting of a host
/// that is gone counts only where no live host has one.
pub(in crate::store) fn of_works(tx: &mut Reader, keep: Retention) -> Result<BTreeMap<String, Retention>> {
    let sql = sql!(
        "WITH live AS (SELECT id FROM hosts WHERE live = 1)
         SELECT work, max(coalesce(done, $1)) AS done, max(coalesce(dead, $2)) AS dead,
             max(coalesce(workflows, $3)) AS workflows
         FROM (
             SELECT work, done, dead, workflows FROM retentions
             WHERE host IN (SELECT id FROM live)
                 OR work NOT IN (SELECT work FROM retentions WHERE host IN (SELECT id FROM live))
             UNION ALL
             SELECT work, NULL, NULL, NULL FROM declarations
             WHERE work IN (SELECT work FROM retentions) AND host IN (SELECT id FROM live)
                 AND NOT EXISTS (SELECT 1 FROM retentions WHERE work = declarations.work AND host = declarations.host)
         ) AS said
         GROUP BY work"
    );
    let own = tx.query(sql, &params![keep.done, keep.dead, keep.workflows], |row| {
        let work = row.get("work")?;
        Ok((
            work,
            Retention { done: row.get("done")?, dead: row.get("dead")?, workflows: row.get("workflows")?, ..keep },
        ))
    })?;
    Ok(BTreeMap::from_iter(own))
}

//! Pausing works and groups, and limiting them.

use crate::{
    Error, ErrorKind, Kind, Limit, Result,
    store::{
        db::{EVERY_WORK, NO_GROUP, params, sql},
        queue::{Tx, holds},
        rules::works,
    },
};

/// `None` stands for everything. That pause and those of single works are set and lifted apart. To resume a work
/// also lifts its hold. Says whether anything has changed.
pub(crate) fn set_paused(tx: &mut Tx, work: Option<&str>, paused: bool) -> Result<bool> {
    tx.wake.jobs = true;
    let pause = sql!("INSERT INTO pauses (work) VALUES ($1) ON CONFLICT DO NOTHING RETURNING work");
    let resume = sql!("DELETE FROM pauses WHERE work = $1 RETURNING work");
    let has_changed = tx.exists(if paused { pause } else { resume }, &params![work.unwrap_or(EVERY_WORK)])?;
    match work {
        Some(work) if !paused => Ok(holds::lift(tx, work, None)? || has_changed),
        _ => Ok(has_changed),
    }
}

/// Gives it as it was, and as it is.
pub(crate) fn change(
    tx: &mut Tx,
    work: &str,
    group: Option<&str>,
    change: impl Fn(&mut Limit),
) -> Result<(Limit, Limit)> {
    match (works::one(tx, work)?.map(|work| work.kind), group) {
        (Some(kind @ Kind::OneTime), _) | (Some(kind @ (Kind::Work | Kind::Workflow)), Some(_)) => {
            let lacks = if group.is_some() { "groups" } else { "limits" };
            return Err(Error::invalid(format!("{work:?} is {}, which has no {lacks}", crate::text::kind(kind))));
        }
        _ => {}
    }
    tx.wake.jobs = true;
    let key = params![work, group.unwrap_or(NO_GROUP)];
    tx.execute(sql!("INSERT INTO limits (work, grp, paused) VALUES ($1, $2, 0) ON CONFLICT DO NOTHING"), &key)?;
    let busy = || Error::new(ErrorKind::Busy, "another transaction keeps changing the limit");
    let before: Limit =
        tx.first(sql!("SELECT * FROM limits WHERE work = $1 AND grp = $2"; "FOR UPDATE"), &key)?.ok_or_else(busy)?;
    let mut after = before.clone();
    change(&mut after);
    if after.paused || after.limits().any() {
        let sql = sql!("UPDATE limits SET paused = $3, concurrency = $4, rate = $5 WHERE work = $1 AND grp = $2");
        tx.execute(sql, &params![work, group.unwrap_or(NO_GROUP), after.paused, after.concurrency, &after.rate])?;
    } else {
        tx.execute(sql!("DELETE FROM limits WHERE work = $1 AND grp = $2"), &key)?;
    }
    if let Some(group) = group {
        tx.group_changed(&work.into(), group);
    }
    Ok((before, after))
}

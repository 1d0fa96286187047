//! The limits and the pauses of groups that operators keep in the store. They beat the configuration.

use super::{
    row::{FromRow, Row, misfit, params, values},
    tx::Tx,
    types::Limits,
};
use crate::{Error, Kind, Limit, Result, WorkInfo, model::Rate};

const COLUMNS: &str = "work, grp, paused, concurrency, rate";

impl FromRow for Limit {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (work, group, paused, concurrency, rate): (_, String, _, _, Option<String>) = FromRow::from_row(row)?;
        rate.as_deref().map(Rate::parse).transpose().map_err(|_| misfit(5))?;
        Ok(Self { work, group: Some(group).filter(|group| !group.is_empty()), paused, concurrency, rate })
    }
}

impl Limit {
    pub(super) fn limits(&self) -> Limits {
        Limits { concurrency: self.concurrency, rate: self.rate.as_deref().and_then(|rate| Rate::parse(rate).ok()) }
    }
}

/// Of those groups that have one. The empty name stands for the whole work.
pub(crate) fn of<'a>(tx: &mut Tx, work: &'a str, groups: impl IntoIterator<Item = &'a str>) -> Result<Vec<Limit>> {
    let sql = format!("SELECT {COLUMNS} FROM limits WHERE grp = $2 AND work = $1 LIMIT 1");
    tx.query_each(&sql, groups.into_iter().map(|group| values![work, group]), usize::MAX)
}

/// What holds for a whole work: an operator's limits, else the strictest that hosts differ in, else its own.
pub(crate) fn in_force(tx: &mut Tx, name: &str, work: Option<&WorkInfo>) -> Result<Limits> {
    let sql = "SELECT 0, concurrency, rate FROM limits WHERE grp = '' AND work = $1
               UNION ALL SELECT 1, concurrency, rate FROM works WHERE name = $1 ORDER BY 1";
    let mut limits = Limits::default();
    for (_, concurrency, rate) in tx.all::<(i64, Option<u32>, Option<String>)>(sql, params![name])? {
        let rate = rate.as_deref().map(Rate::parse).transpose().map_err(|_| misfit(3))?;
        limits = limits.or(Limits { concurrency, rate });
    }
    Ok(limits.or(work.map(Limits::of).unwrap_or_default()))
}

pub(super) fn of_works(tx: &mut Tx) -> Result<Vec<Limit>> {
    tx.all(&format!("SELECT {COLUMNS} FROM limits WHERE grp = ''"), &[])
}

/// The whole work's comes first.
pub(crate) fn list(tx: &mut Tx, work: Option<&str>, limit: usize) -> Result<Vec<Limit>> {
    let sql = format!("SELECT {COLUMNS} FROM limits WHERE $1 = '' OR work = $1 ORDER BY grp, work LIMIT $2");
    tx.all(&sql, params![work.unwrap_or_default(), limit as i64])
}

/// Gives it as it was, and as it is.
pub(crate) fn change(
    tx: &mut Tx,
    work: &str,
    known: Option<Kind>,
    group: Option<&str>,
    change: impl Fn(&mut Limit),
) -> Result<(Limit, Limit)> {
    match (known, group) {
        (Some(kind @ Kind::OneTime), _) | (Some(kind @ (Kind::Work | Kind::Workflow)), Some(_)) => {
            let lacks = if group.is_some() { "groups" } else { "limits" };
            return Err(Error::invalid(format!("{work:?} is {}, which has no {lacks}", crate::text::kind(kind))));
        }
        _ => tx.wake.jobs = true,
    }
    let name = group.unwrap_or_default();
    tx.execute(
        "INSERT INTO limits (grp, work, paused) VALUES ($2, $1, 0) ON CONFLICT DO NOTHING",
        params![work, name],
    )?;
    let sql = format!("SELECT {COLUMNS} FROM limits WHERE grp = $2 AND work = $1 FOR UPDATE");
    let busy = || Error::new(crate::ErrorKind::Busy, "another transaction keeps changing the limit");
    let before: Limit = tx.first(&sql, params![work, name])?.ok_or_else(busy)?;
    let mut after = before.clone();
    change(&mut after);
    let sql = match after.paused || after.limits().any() {
        true => "UPDATE limits SET paused = $3, concurrency = $4, rate = $5 WHERE grp = $2 AND work = $1",
        false => "DELETE FROM limits WHERE grp = $2 AND work = $1",
    };
    tx.execute(sql, params![work, name, after.paused, after.concurrency.map(i64::from), &after.rate])?;
    tx.unsettled.groups.extend(group.map(|group| (work.into(), group.into())));
    Ok((before, after))
}

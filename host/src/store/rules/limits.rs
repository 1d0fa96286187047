//! The pauses and limits that operators keep in the store. They beat the configuration.

use crate::{
    Limit, Result, WorkInfo,
    model::Rate,
    store::{
        db::{FromRow, NO_GROUP, Reader, Row, params, sql, unreadable},
        types::{Limits, Pauses},
    },
};

impl FromRow for Limit {
    fn from_row(row: &mut Row) -> Result<Self> {
        let limit = Self {
            work: row.get("work")?,
            group: row.group()?,
            paused: row.get("paused")?,
            concurrency: row.get("concurrency")?,
            rate: row.get("rate")?,
        };
        parse_rate(limit.rate.as_deref())?;
        Ok(limit)
    }
}

impl FromRow for Limits {
    fn from_row(row: &mut Row) -> Result<Self> {
        let concurrency = row.get("concurrency")?;
        Ok(Self { concurrency, rate: parse_rate(row.get::<Option<String>>("rate")?.as_deref())? })
    }
}

fn parse_rate(rate: Option<&str>) -> Result<Option<Rate>> {
    rate.map(Rate::parse).transpose().map_err(|_| unreadable("rate"))
}

impl Limit {
    pub(in crate::store) fn limits(&self) -> Limits {
        Limits { concurrency: self.concurrency, rate: self.rate.as_deref().and_then(|rate| Rate::parse(rate).ok()) }
    }
}

/// With no group, that of the whole work.
pub(crate) fn stored(tx: &mut Reader, work: &str, group: Option<&str>) -> Result<Option<Limit>> {
    tx.first(sql!("SELECT * FROM limits WHERE grp = $2 AND work = $1"), &params![work, group.unwrap_or(NO_GROUP)])
}

/// What holds for a whole work: an operator's limits, else the strictest that hosts differ in, else its own.
pub(crate) fn in_force(tx: &mut Reader, name: &str, work: Option<&WorkInfo>) -> Result<Limits> {
    let sql = sql!(
        "SELECT 0 AS rank, concurrency, rate FROM limits WHERE grp = '' AND work = $1
         UNION ALL
         SELECT 1, concurrency, rate FROM works WHERE name = $1
         ORDER BY rank"
    );
    let mut found: Vec<Limits> = tx.all(sql, &params![name])?;
    found.extend(work.map(Limits::of));
    Ok(found.into_iter().reduce(Limits::or).unwrap_or_default())
}

pub(in crate::store) fn of_works(tx: &mut Reader) -> Result<Vec<Limit>> {
    tx.all(sql!("SELECT * FROM limits WHERE grp = ''"), &[])
}

/// The whole work's comes first.
pub(crate) fn list(tx: &mut Reader, work: Option<&str>, limit: usize) -> Result<Vec<Limit>> {
    let sql = sql!("SELECT * FROM limits WHERE work = coalesce($1, work) ORDER BY grp, work LIMIT $2");
    tx.all(sql, &params![work, limit])
}

pub(crate) fn pauses(tx: &mut Reader) -> Result<Pauses> {
    let mut pauses = Pauses::default();
    for name in tx.all(sql!("SELECT work FROM pauses"), &[])? {
        pauses.add_stored(name);
    }
    Ok(pauses)
}

//! An open transaction, with typed rows.

use std::{
    ops::{Deref, DerefMut},
    sync::{Mutex, MutexGuard},
};

use super::{Bulk, Cursors, Driver, FromRow, JobStatements, Param, ParamRows, Row, Rows, RunStatements, Sql};
use crate::{Result, lock};

/// A transaction, as far as it reads.
pub(crate) struct Reader<'a> {
    db: &'a mut dyn Driver,
    cursors: &'a Mutex<Cursors>,
    /// The store's clock, in milliseconds.
    pub now: i64,
}

impl Reader<'_> {
    pub(in crate::store) fn query<T>(
        &mut self,
        sql: Sql,
        params: &[Param],
        decode: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        decoded(sql.text, self.db.query(sql, &mut [params].into_iter())?, decode)
    }

    pub(in crate::store) fn all<T: FromRow>(&mut self, sql: Sql, params: &[Param]) -> Result<Vec<T>> {
        self.query(sql, params, T::from_row)
    }

    pub(in crate::store) fn first<T: FromRow>(&mut self, sql: Sql, params: &[Param]) -> Result<Option<T>> {
        Ok(self.all(sql, params)?.into_iter().next())
    }

    pub(in crate::store) fn exists(&mut self, sql: Sql, params: &[Param]) -> Result<bool> {
        Ok(!self.query(sql, params, |_| Ok(()))?.is_empty())
    }

    /// Runs the query with each row of parameters, in one round trip.
    pub(in crate::store) fn query_each<'p, T, const N: usize>(
        &mut self,
        sql: Sql,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
        decode: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let rows = Vec::from_iter(rows);
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        decoded(sql.text, self.db.query(sql, &mut ParamRows::new(&rows).iter())?, decode)
    }

    /// Runs different queries in one round trip, and gives what each finds.
    pub(in crate::store) fn all_of<'p, T: FromRow, const N: usize>(
        &mut self,
        queries: impl IntoIterator<Item = (Sql, [Param<'p>; N])>,
    ) -> Result<Vec<Vec<T>>> {
        let queries = Vec::from_iter(queries);
        let found = self.db.query_several(&Vec::from_iter(queries.iter().map(|(sql, params)| (*sql, &params[..]))))?;
        queries.iter().zip(found).map(|((sql, _), rows)| decoded(sql.text, rows, T::from_row)).collect()
    }

    pub(in crate::store) fn query_bulk<'p, T, const N: usize>(
        &mut self,
        statement: fn(&RunStatements) -> Bulk<N>,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
        decode: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.query_own(statement(&self.db.statements().runs), rows, usize::MAX, decode)
    }

    fn query_own<'p, T, const N: usize>(
        &mut self,
        Bulk(text): Bulk<N>,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
        most: usize,
        decode: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let rows = Vec::from_iter(rows);
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        decoded(text, self.db.query_bulk(text, ParamRows::new(&rows), most)?, decode)
    }

    pub(in crate::store) fn cursors(&self) -> MutexGuard<'_, Cursors> {
        lock(self.cursors)
    }
}

/// An error says where the value that does not fit was found.
fn decoded<T>(sql: &str, rows: Rows, decode: impl FnMut(&mut Row) -> Result<T>) -> Result<Vec<T>> {
    rows.decode(decode).map_err(|error| {
        let words = Vec::from_iter(sql.split_whitespace().take_while(|word| *word != "WHERE"));
        error.reworded(format!("{error} of {}", words.join(" ")))
    })
}

/// A transaction that may write. `queue` holds the only one.
pub(in crate::store) struct Writer<'a>(Reader<'a>);

impl<'a> Deref for Writer<'a> {
    type Target = Reader<'a>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Writer<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<'a> Writer<'a> {
    /// The transaction has begun.
    pub fn new(db: &'a mut dyn Driver, cursors: &'a Mutex<Cursors>, now: i64) -> Self {
        Self(Reader { db, cursors, now })
    }

    pub fn driver(&mut self) -> &mut dyn Driver {
        self.0.db
    }

    pub fn execute(&mut self, sql: Sql, params: &[Param]) -> Result<()> {
        self.0.db.execute(sql, &mut [params].into_iter())
    }

    pub fn execute_each<'p, const N: usize>(
        &mut self,
        sql: Sql,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
    ) -> Result<()> {
        let rows = Vec::from_iter(rows);
        if rows.is_empty() {
            return Ok(());
        }
        self.0.db.execute(sql, &mut ParamRows::new(&rows).iter())
    }

    pub fn execute_bulk<'p, const N: usize>(
        &mut self,
        statement: fn(&RunStatements) -> Bulk<N>,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
    ) -> Result<()> {
        self.execute_own(statement(&self.0.db.statements().runs), rows)
    }

    pub fn change_jobs<'p, const N: usize>(
        &mut self,
        statement: fn(&JobStatements) -> Bulk<N>,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
    ) -> Result<()> {
        self.execute_own(statement(&self.0.db.statements().jobs), rows)
    }

    pub fn query_jobs<'p, T, const N: usize>(
        &mut self,
        statement: fn(&JobStatements) -> Bulk<N>,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
        decode: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.query_jobs_up_to(usize::MAX, statement, rows, decode)
    }

    pub fn query_jobs_up_to<'p, T, const N: usize>(
        &mut self,
        most: usize,
        statement: fn(&JobStatements) -> Bulk<N>,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
        decode: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let statement = statement(&self.0.db.statements().jobs);
        self.0.query_own(statement, rows, most, decode)
    }

    fn execute_own<'p, const N: usize>(
        &mut self,
        Bulk(text): Bulk<N>,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
    ) -> Result<()> {
        let rows = Vec::from_iter(rows);
        if rows.is_empty() {
            return Ok(());
        }
        self.0.db.execute_bulk(text, ParamRows::new(&rows))
    }
}

//! An open transaction, with typed rows. All statements pass here, and so this is where values are sealed and opened.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, MutexGuard},
};

use workrole_plugin::Enqueued;

use super::{
    Bulk, CheckedJob, Cursors, Driver, FromRow, JobStatements, OpenTransaction, Param, ParamRows, Row, Rows,
    RunStatements, Sql, TicketRanges, sealing::Sealer,
};
use crate::{Result, lock};

/// A transaction, as far as it reads.
pub(crate) struct Reader<'a> {
    db: &'a mut dyn Driver,
    cursors: &'a Mutex<Cursors>,
    sealer: Arc<Sealer>,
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
        let found = self.sealer.with_sealed(params, |params| self.db.query(sql, &mut [params].into_iter()))?;
        self.decoded(sql.text, found, decode)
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
        self.query_rows(sql, Vec::from_iter(rows).as_flattened(), N, decode)
    }

    /// The same, for rows of this width that stand one after another.
    pub(in crate::store) fn query_rows<T>(
        &mut self,
        sql: Sql,
        rows: &[Param],
        width: usize,
        decode: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.sealer.with_sealed(rows, |rows| self.db.query(sql, &mut rows.chunks(width)))?;
        self.decoded(sql.text, found, decode)
    }

    /// Runs different queries in one round trip, and gives what each finds. None may have a secret among its parameters.
    pub(in crate::store) fn all_of<'p, T: FromRow, const N: usize>(
        &mut self,
        queries: impl IntoIterator<Item = (Sql, [Param<'p>; N])>,
    ) -> Result<Vec<Vec<T>>> {
        let queries = Vec::from_iter(queries);
        let found = self.db.query_several(&Vec::from_iter(queries.iter().map(|(sql, params)| (*sql, &params[..]))))?;
        queries.iter().zip(found).map(|((sql, _), rows)| self.decoded(sql.text, rows, T::from_row)).collect()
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
        let query = |rows: &[Param]| self.db.query_bulk(text, ParamRows::flat(rows, N), most);
        let found = self.sealer.with_sealed(rows.as_flattened(), query)?;
        self.decoded(text, found, decode)
    }

    pub(in crate::store) fn cursors(&self) -> MutexGuard<'_, Cursors> {
        lock(self.cursors)
    }

    pub(in crate::store) fn sealer(&self) -> &Sealer {
        &self.sealer
    }

    /// See [`Driver::other_transactions`].
    pub(crate) fn other_transactions(&mut self) -> Result<Vec<OpenTransaction>> {
        self.db.other_transactions()
    }

    /// An error says where the value that does not fit was found.
    fn decoded<T>(&self, sql: &str, rows: Rows, decode: impl FnMut(&mut Row) -> Result<T>) -> Result<Vec<T>> {
        rows.open(&self.sealer, decode).map_err(|error| {
            if error.is_missing_key() {
                return error;
            }
            let words = Vec::from_iter(sql.split_whitespace().take_while(|word| *word != "WHERE"));
            error.reworded(format!("{error} of {}", words.join(" ")))
        })
    }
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
    pub fn new(db: &'a mut dyn Driver, cursors: &'a Mutex<Cursors>, sealer: Arc<Sealer>, now: i64) -> Self {
        Self(Reader { db, cursors, sealer, now })
    }

    pub fn driver(&mut self) -> &mut dyn Driver {
        self.0.db
    }

    /// See [`Driver::enqueue`].
    pub fn enqueue(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Enqueued>> {
        let jobs = jobs.iter().map(|job| self.0.sealer.seal_job(*job)).collect::<Result<Vec<_>>>()?;
        self.0.db.enqueue(&jobs, self.0.now)
    }

    /// See [`Driver::take_ready`].
    pub fn take_ready<T>(&mut self, spans: TicketRanges, decode: impl FnMut(&mut Row) -> Result<T>) -> Result<Vec<T>> {
        self.0.db.take_ready(spans)?.open(&self.0.sealer, decode)
    }

    pub fn execute(&mut self, sql: Sql, params: &[Param]) -> Result<()> {
        self.0.sealer.with_sealed(params, |params| self.0.db.execute(sql, &mut [params].into_iter()))
    }

    pub fn execute_each<'p, const N: usize>(
        &mut self,
        sql: Sql,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
    ) -> Result<()> {
        self.execute_rows(sql, Vec::from_iter(rows).as_flattened(), N)
    }

    /// For rows of this width that stand one after another.
    pub fn execute_rows(&mut self, sql: Sql, rows: &[Param], width: usize) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.0.sealer.with_sealed(rows, |rows| self.0.db.execute(sql, &mut rows.chunks(width)))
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
        self.0.sealer.with_sealed(rows.as_flattened(), |rows| self.0.db.execute_bulk(text, ParamRows::flat(rows, N)))
    }
}

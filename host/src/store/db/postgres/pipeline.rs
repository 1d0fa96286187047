//! Saves round trips: a statement that gives nothing back is queued, and sent with the next that does.

use tokio_postgres::Row;

use super::{
    link::{Link, Step},
    values::{self, Encoded},
};
use crate::{Error, ErrorKind, Result, store::db::Rows};

/// The queue is sent once it has this many bytes, or this many statements.
const MOST_QUEUED_BYTES: usize = 8 << 20;
pub(super) const MOST_STEPS: usize = 5000;

pub(super) struct Pipeline {
    pub link: Link,
    queued: Vec<Step>,
    queued_bytes: usize,
}

impl Pipeline {
    pub fn new(link: Link) -> Self {
        Self { link, queued: Vec::new(), queued_bytes: 0 }
    }

    pub fn queue(&mut self, text: &'static str, values: Vec<Encoded>) -> Result<()> {
        self.queued_bytes += values.iter().map(Encoded::size).sum::<usize>();
        self.queued.push(Step::Statement(text, values));
        if self.queued_bytes >= MOST_QUEUED_BYTES || self.queued.len() >= MOST_STEPS {
            self.flush()?;
        }
        Ok(())
    }

    pub fn take_queued(&mut self) -> Vec<Step> {
        self.queued_bytes = 0;
        std::mem::take(&mut self.queued)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.query_each([])?;
        Ok(())
    }

    /// Sends the queue and then the queries, and gives the rows of each query.
    pub fn query_each(&mut self, queries: impl IntoIterator<Item = Step>) -> Result<Vec<Vec<Row>>> {
        let mut steps = self.take_queued();
        let queued = steps.len();
        steps.extend(queries);
        let mut answers = self.link.send(&steps).map_err(|failure| failure.error)?;
        Ok(answers.split_off(queued))
    }

    /// The same, with the rows of all the queries joined.
    pub fn query(&mut self, queries: impl IntoIterator<Item = Step>) -> Result<Vec<Row>> {
        Ok(self.query_each(queries)?.into_iter().flatten().collect())
    }

    pub fn query_one(&mut self, text: &'static str, values: Vec<Encoded>) -> Result<Rows> {
        values::decoded(&self.query([Step::Statement(text, values)])?)
    }

    /// Sends the queue, the last steps and the script that commits, and gives the rows of the step before that.
    pub fn commit(&mut self, last_steps: impl IntoIterator<Item = Step>, script: String) -> Result<Vec<Row>> {
        let mut steps = self.take_queued();
        steps.extend(last_steps);
        let commit = steps.len();
        steps.push(Step::Script(script));
        match self.link.send(&steps) {
            Ok(answers) => Ok(answers.into_iter().nth_back(1).unwrap_or_default()),
            // After an error, the commit only rolls back.
            Err(failure) if failure.refused.is_some_and(|place| place < commit) => Err(failure.error),
            Err(failure) => Err(Error::new(ErrorKind::Uncertain, failure.error)),
        }
    }
}

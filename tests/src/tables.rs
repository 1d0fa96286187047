//! The store's own tables, for the tests of its format alone.

use crate::{PATIENCE, Project, postgres::psql};

impl Project {
    pub fn is_postgres(&self) -> bool {
        self.store().starts_with("postgres:")
    }

    /// Runs statements in one transaction. Gives the first column of each row on a line, or the error.
    pub fn sql(&self, statements: &str) -> Result<String, String> {
        if !self.is_postgres() {
            return sqlite(self.store(), statements).map_err(|error| error.to_string());
        }
        let statements = format!("SET search_path = workrole; {statements}");
        let output = psql(self.store()).args(["-c", &statements]).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}

fn sqlite(path: &str, statements: &str) -> rusqlite::Result<String> {
    use rusqlite::{TransactionBehavior::Immediate, fallible_iterator::FallibleIterator, types::Value};

    let mut connection = rusqlite::Connection::open(path)?;
    connection.busy_timeout(PATIENCE)?;
    let transaction = connection.transaction_with_behavior(Immediate)?;
    let (mut batch, mut lines) = (rusqlite::Batch::new(&transaction, statements), Vec::new());
    while let Some(mut statement) = batch.next()? {
        for value in statement.query_map([], |row| row.get(0))? {
            lines.push(match value? {
                Value::Integer(number) => number.to_string(),
                Value::Text(text) => text,
                other => format!("{other:?}"),
            });
        }
    }
    transaction.commit()?;
    Ok(lines.join("\n"))
}

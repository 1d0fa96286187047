//! One connection, used from a plain thread. Every round trip has a time limit, and its errors are sorted into kinds.

use std::{collections::HashMap, error::Error as _, future::poll_fn, time::Duration};

use tokio::runtime::Runtime;
use tokio_postgres::{
    AsyncMessage, Client, Notification, SimpleQueryMessage, Statement,
    error::{Severity, SqlState},
    types::{ToSql, Type},
};

use super::{
    Url,
    connect::{Session, connect, kind},
};
use crate::{Error, ErrorKind, Result};

/// The limit for a round trip that asks next to nothing of the server.
pub(super) const PROMPT: Duration = Duration::from_secs(10);

pub(super) type Value<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Link {
    pub client: Client,
    pub wire: Wire,
    /// The server's process, for as long as it is known to serve this connection alone.
    pub backend: Option<String>,
    prepared: HashMap<String, Vec<Statement>>,
}

pub(super) struct Wire {
    /// Runs only while a call waits in it.
    pub runtime: Runtime,
    pub limit: Duration,
    pub broken: bool,
}

impl Wire {
    pub fn wait<T>(&mut self, trip: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let limit = self.limit;
        let Ok(answer) = self.runtime.block_on(async { tokio::time::timeout(limit, trip).await }) else {
            self.broken = true;
            return Err(Error::store(format!("PostgreSQL gave no answer in {limit:?}")));
        };
        answer.map_err(|error| {
            let refusal = error.as_db_error().filter(|error| error.parsed_severity() == Some(Severity::Error));
            // After a failover, the same address may lead to the new primary.
            self.broken |= refusal.is_none_or(|error| *error.code() == SqlState::READ_ONLY_SQL_TRANSACTION);
            Error::new(
                statement_kind(&error).unwrap_or_else(|| kind(&error)),
                format!("PostgreSQL: {}", explain(&error)),
            )
        })
    }
}

/// For the errors that a statement brings on itself.
fn statement_kind(error: &tokio_postgres::Error) -> Option<ErrorKind> {
    // Two transactions may both find one of these keys absent. The loser sees it when it tries again.
    const RACED: [&str; 6] =
        ["audit_pkey", "batches_pkey", "keys_pkey", "receipts_pkey", "state_pkey", "workflows_name_key_key"];
    let (error, code) = (error.as_db_error()?, error.code()?);
    let is_raced = *code == SqlState::UNIQUE_VIOLATION && error.constraint().is_some_and(|name| RACED.contains(&name));
    if is_raced || [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED].contains(code) {
        return Some(ErrorKind::Busy);
    }
    // Bad data, a broken constraint or a size over the server's limit would come again, however often it were tried.
    ["22", "23", "54"].iter().any(|class| code.code().starts_with(class)).then_some(ErrorKind::Failed)
}

/// Leaves out the server's detail, which may quote a row.
pub(super) fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) if *error.code() == SqlState::INSUFFICIENT_PRIVILEGE => format!(
            "{}; the role must own the schema, as after `CREATE SCHEMA workrole AUTHORIZATION ROLE`, or be granted the \
             role that does",
            error.message()
        ),
        (Some(error), _) => error.message().into(),
        (_, Some(cause)) => format!("{error}: {cause}"),
        _ => error.to_string(),
    }
}

impl Link {
    /// `heard` gets each notification, and `None` when the connection ends.
    pub fn open(url: &Url, heard: impl Fn(Option<Notification>) + Send + 'static) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::store(format!("cannot start the store's runtime: {error}")))?;
        let wire = Wire { runtime, limit: PROMPT, broken: false };
        let Session { client, mut connection, backend } = (wire.runtime.block_on(connect(url)))
            .map_err(|error| Error::new(error.kind(), format!("cannot connect to {url}: {error}")))?;
        wire.runtime.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(notification) = message {
                    heard(Some(notification));
                }
            }
            heard(None);
        });
        Ok(Self { client, wire, backend, prepared: HashMap::new() })
    }

    /// Whether the server is known to have closed the connection. It asks nothing.
    pub fn has_closed(&self) -> bool {
        self.wire.runtime.block_on(tokio::task::yield_now());
        self.client.is_closed()
    }

    /// Sends statements in one round trip, and gives the columns of the last row that they return.
    pub fn script(&mut self, sql: &str) -> Result<Vec<String>> {
        let row = self.wire.wait(self.client.simple_query(sql))?.into_iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|at| row.get(at).unwrap_or("").into()).collect()),
            _ => None,
        });
        Ok(row.unwrap_or_default())
    }

    pub fn query(&mut self, sql: &str, values: &[Value]) -> Result<Vec<tokio_postgres::Row>> {
        match self.prepare(sql, values)? {
            Some(statement) => self.wire.wait(self.client.query(&statement, &untyped(values))),
            None => self.wire.wait(self.client.query_typed(sql, values)),
        }
    }

    pub fn execute(&mut self, sql: &str, values: &[Value]) -> Result<u64> {
        match self.prepare(sql, values)? {
            Some(statement) => self.wire.wait(self.client.execute(&statement, &untyped(values))),
            None => self.wire.wait(self.client.execute_typed(sql, values)),
        }
    }

    /// Behind a pooler, the next transaction may reach a server process that has never seen the statement.
    fn prepare(&mut self, sql: &str, values: &[Value]) -> Result<Option<Statement>> {
        if self.backend.is_none() {
            return Ok(None);
        }
        let types = || values.iter().map(|(_, kind)| kind);
        if let Some(known) = self.prepared.get(sql).into_iter().flatten().find(|known| types().eq(known.params())) {
            return Ok(Some(known.clone()));
        }
        let statement = self.wire.wait(self.client.prepare_typed(sql, &types().cloned().collect::<Vec<_>>()))?;
        self.prepared.entry(sql.into()).or_default().push(statement.clone());
        Ok(Some(statement))
    }
}

fn untyped<'a>(values: &[Value<'a>]) -> Vec<&'a (dyn ToSql + Sync)> {
    values.iter().map(|(value, _)| *value).collect()
}

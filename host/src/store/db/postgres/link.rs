//! One connection, used from a plain thread. Every round trip has a time limit, and its errors are sorted into kinds.

use std::{
    collections::{HashMap, HashSet},
    future::poll_fn,
    time::Duration,
};

use futures_util::future::{join, join_all};
use tokio::runtime::Runtime;
use tokio_postgres::{
    AsyncMessage, Client, Notification, Row, Statement,
    error::{Severity, SqlState},
    types::ToSql,
};

use super::{
    libpq::{self, Session, TextRow, Url},
    values::Encoded,
};
use crate::{Error, ErrorKind, Result};

/// The limit for a round trip that asks next to nothing of the server.
pub(super) const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
/// What `require_format` raises.
const TOO_NEW: &str = "WR001";

pub(in crate::store::db) struct Link {
    pub(super) client: Client,
    pub wire: Wire,
    /// The server's process, for as long as it is known to serve this connection alone.
    pub(super) backend: Option<String>,
    prepared: HashMap<&'static str, Statement>,
}

pub(in crate::store::db) struct Wire {
    /// Runs only while a call waits in it.
    pub(super) runtime: Runtime,
    pub limit: Duration,
    pub(super) broken: bool,
}

/// A part of one round trip.
pub(super) enum Step {
    Script(String),
    Statement(&'static str, Vec<Encoded>),
}

/// Why a round trip has failed.
pub(super) struct SendError {
    pub error: Error,
    /// The place of the step that the server has refused. With none, the answer was lost.
    pub refused: Option<usize>,
}

impl Wire {
    pub(super) fn wait<T>(&mut self, trip: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        self.wait_for(trip)?.map_err(|error| self.classify(&error))
    }

    fn wait_for<T>(&mut self, trip: impl Future<Output = T>) -> Result<T> {
        let limit = self.limit;
        let answer = self.runtime.block_on(async { tokio::time::timeout(limit, trip).await });
        self.broken |= answer.is_err();
        answer.map_err(|_| Error::store(format!("PostgreSQL gave no answer in {limit:?}")))
    }

    fn classify(&mut self, error: &tokio_postgres::Error) -> Error {
        // After a failover, the same address may lead to the new primary. A statement is missing behind a pooler.
        let ends_session = [SqlState::READ_ONLY_SQL_TRANSACTION, SqlState::INVALID_SQL_STATEMENT_NAME];
        self.broken |= !is_refusal(error) || error.code().is_some_and(|code| ends_session.contains(code));
        if error.code().is_some_and(|code| code.code() == TOO_NEW) {
            return Error::too_new(explain(error));
        }
        Error::new(
            statement_kind(error).unwrap_or_else(|| libpq::kind(error)),
            format!("PostgreSQL: {}", explain(error)),
        )
    }
}

fn is_refusal(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|error| error.parsed_severity() == Some(Severity::Error))
}

/// For the errors that a statement brings on itself.
fn statement_kind(error: &tokio_postgres::Error) -> Option<ErrorKind> {
    // Two transactions may both find one of these keys absent. The loser sees it when it tries again.
    const RACED: [&str; 7] = [
        "audit_pkey",
        "batches_name_key",
        "claims_pkey",
        "keys_pkey",
        "receipts_pkey",
        "state_pkey",
        "workflows_name_key_key",
    ];
    let error = error.as_db_error()?;
    let code = error.code();
    let is_raced = *code == SqlState::UNIQUE_VIOLATION && error.constraint().is_some_and(|name| RACED.contains(&name));
    if is_raced || [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED].contains(code) {
        return Some(ErrorKind::Busy);
    }
    // Bad data, a broken constraint or a size over the server's limit would come again, however often it were tried.
    let is_lasting = ["22", "23", "54"].iter().any(|class| code.code().starts_with(class));
    if is_lasting { Some(ErrorKind::Failed) } else { None }
}

pub(super) fn explain(error: &tokio_postgres::Error) -> String {
    let message = libpq::describe(error);
    if error.code() != Some(&SqlState::INSUFFICIENT_PRIVILEGE) {
        return message;
    }
    format!(
        "{message}; the role must own the schema, as after `CREATE SCHEMA workrole AUTHORIZATION ROLE`, or be granted \
         the role that does"
    )
}

/// What a step has given, and its statement if that was prepared beside it.
type StepResult = Result<(Vec<Row>, Option<Statement>), tokio_postgres::Error>;

impl Link {
    /// `heard` gets each notification, and `None` when the connection ends.
    pub fn open(url: &Url, heard: impl Fn(Option<Notification>) + Send + 'static) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::store(format!("cannot start the store's runtime: {error}")))?;
        let wire = Wire { runtime, limit: SHORT_TIMEOUT, broken: false };
        let Session { client, mut connection, backend } = (wire.runtime.block_on(libpq::connect(url)))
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
    pub(super) fn has_closed(&self) -> bool {
        self.wire.runtime.block_on(tokio::task::yield_now());
        self.client.is_closed()
    }

    /// Sends statements in one round trip.
    pub fn run_script(&mut self, sql: &str) -> Result<()> {
        self.wire.wait(self.client.batch_execute(sql))
    }

    /// The same, and gives the last row that they return.
    pub fn query_script(&mut self, sql: &str) -> Result<Option<TextRow>> {
        let messages = self.wire.wait(self.client.simple_query(sql))?;
        Ok(TextRow::last_of(messages))
    }

    /// Sends the steps in one round trip, and gives the rows of each.
    pub(super) fn send(&mut self, steps: &[Step]) -> Result<Vec<Vec<Row>>, SendError> {
        // Behind a pooler, the next transaction may reach a server process that has never seen a statement.
        let is_direct = self.backend.is_some();
        let mut being_prepared = HashSet::new();
        // Each future sends its request as it is first polled, and they are first polled in their order.
        let answers = join_all(steps.iter().map(|step| {
            let preparation = match step {
                Step::Statement(text, _) if is_direct => match self.prepared.get(text) {
                    Some(statement) => Preparation::Done(statement),
                    None if being_prepared.insert(*text) => Preparation::Now,
                    None => Preparation::Skip,
                },
                _ => Preparation::Skip,
            };
            run(&self.client, step, preparation)
        }));
        let answers = self.wire.wait_for(answers).map_err(|error| SendError { error, refused: None })?;

        let mut found = Vec::with_capacity(steps.len());
        for (place, answer) in answers.into_iter().enumerate() {
            let (rows, prepared) = answer.map_err(|error| SendError {
                error: self.classify(&error, &steps[place]),
                refused: if is_refusal(&error) { Some(place) } else { None },
            })?;
            if let (Step::Statement(text, _), Some(prepared)) = (&steps[place], prepared) {
                self.prepared.insert(text, prepared);
            }
            found.push(rows);
        }
        Ok(found)
    }

    /// The server refuses a prepared statement whose columns have changed, as when a later revision adds one.
    fn classify(&mut self, error: &tokio_postgres::Error, step: &Step) -> Error {
        let was_prepared = matches!(step, Step::Statement(text, _) if self.prepared.contains_key(text));
        if was_prepared && error.code() == Some(&SqlState::FEATURE_NOT_SUPPORTED) {
            self.prepared.clear();
            return Error::new(ErrorKind::Busy, "the store's tables have just changed; try again");
        }
        self.wire.classify(error)
    }
}

enum Preparation<'a> {
    Done(&'a Statement),
    Now,
    Skip,
}

async fn run(client: &Client, step: &Step, preparation: Preparation<'_>) -> StepResult {
    let (text, values) = match step {
        Step::Script(script) => {
            client.batch_execute(script).await?;
            return Ok((Vec::new(), None));
        }
        Step::Statement(text, values) => (*text, values),
    };
    if let Preparation::Done(prepared) = preparation {
        let values = Vec::from_iter(values.iter().map(|value| value as &(dyn ToSql + Sync)));
        return Ok((client.query(prepared, &values).await?, None));
    }
    let typed = Vec::from_iter(values.iter().map(|value| (value as &(dyn ToSql + Sync), value.kind.clone())));
    if let Preparation::Skip = preparation {
        return Ok((client.query_typed(text, &typed).await?, None));
    }
    // Side by side, so that the first use of a statement costs no further round trip.
    let types = Vec::from_iter(values.iter().map(|value| value.kind.clone()));
    let (prepared, rows) = join(client.prepare_typed(text, &types), client.query_typed(text, &typed)).await;
    let prepared = prepared?;
    Ok((rows?, Some(prepared)))
}

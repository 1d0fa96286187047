//! Statements over whole batches.
//!
//! A queue's table is empty one moment and huge the next, and a join planned for the first would read all of the
//! second. So each has no join, or one that can only be made by looking up row after row.

use tokio_postgres::types::{ToSql, Type};
use workrole_plugin::JobId;

use super::link::{Link, Value};
use crate::{
    Result,
    store::{
        driver::{Batch, CLAIM, CLAIM_BYTES, CLAIMED, HAS_TURN, Insert, Move, PAYLOAD},
        row::Param,
    },
};

/// A batch is split after this much text, to stay within the time and the size allowed for one message.
const BYTES: usize = 8 << 20;

fn pieces<T>(items: &[T], size: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    let mut bytes = 0;
    items.split_inclusive(move |item| {
        bytes = if bytes >= BYTES { 0 } else { bytes } + size(item);
        bytes >= BYTES
    })
}

// Each statement gives one row if it can, since sending a row costs the server a third of what writing one does.

pub(super) fn insert(link: &mut Link, jobs: &[Insert], now: i64) -> Result<Vec<JobId>> {
    let (params, mut ids) = (Vec::from_iter(jobs.iter().map(|new| new.values(now))), Vec::new());
    let Some(width) = params.first().map(|row| row.len()) else { return Ok(ids) };
    let sql = format!(
        "WITH new AS (INSERT INTO waiting ({}) SELECT * FROM unnest({}) RETURNING id) SELECT ARRAY(SELECT id FROM new)",
        Insert::COLUMNS,
        list("$", width)
    );
    for (_, columns) in columns(Batch { params: params.as_flattened(), width }) {
        ids.extend(link.query(&sql, &arrays(&columns))?[0].get::<_, Vec<JobId>>(0));
    }
    Ok(ids)
}

/// Takes the queue, the owner, the time, the token, the most jobs, and the three columns of the stretches.
pub(super) fn claim_next() -> String {
    format!(
        "WITH next AS MATERIALIZED (
             SELECT found.* FROM unnest($6, $7, $8) stretch (top, bottom, floor), LATERAL (
                 SELECT ctid AS place, size FROM waiting
                 WHERE state = READY AND grp IS NULL AND queue = $1 AND priority BETWEEN bottom AND top AND id >= floor
                 ORDER BY priority DESC, id LIMIT $5 FOR UPDATE SKIP LOCKED) found
             WHERE NOT {HAS_TURN} LIMIT $5),
         {}",
        claim(&format!(
            "ctid = ANY(ARRAY(
                 SELECT place FROM (SELECT place, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM next) sized
                 WHERE before < {CLAIM_BYTES}))"
        ))
    )
}

/// Takes the ids, the owner, the time and the token.
pub(super) fn claim_chosen() -> String {
    format!("WITH {}", claim("id = ANY($1)"))
}

fn claim(condition: &str) -> String {
    let insert = CLAIM.insert();
    format!(
        "gone AS (DELETE FROM waiting WHERE {condition} RETURNING *)
         {insert} FROM gone RETURNING id, token, {CLAIMED}, {PAYLOAD}"
    )
}

fn list(prefix: &str, width: usize) -> String {
    (1..=width).map(|place| format!("{prefix}{place}")).collect::<Vec<_>>().join(", ")
}

pub(super) fn arrays<'a>(columns: &'a Columns) -> Vec<Value<'a>> {
    columns.iter().map(|(array, kind)| (&**array as _, kind.clone())).collect()
}

/// The batch as a table, and the statement with its parameters read from that.
fn over_table(mut sql: String, width: usize) -> (String, String) {
    for place in (1..=width).rev() {
        // No hash or merge join can use a range.
        sql = sql.replace(&format!("== ${place}"), &format!("BETWEEN ${place} AND ${place}"));
        sql = sql.replace(&format!("${place}"), &format!("batch.p{place}"));
    }
    (format!("unnest({}) WITH ORDINALITY AS batch({}, place)", list("$", width), list("p", width)), sql)
}

/// Its last parameter is the most rows to find.
pub(super) fn query_each(sql: String, width: usize) -> String {
    let (table, sql) = over_table(sql, width);
    format!("SELECT found.* FROM {table}, LATERAL ({sql}) found LIMIT ${}", width + 1)
}

pub(super) fn execute_each(sql: String, width: usize) -> String {
    let (table, sql) = over_table(sql, width);
    sql.replace("FOR EACH", &format!("{} {table}", if sql.contains("DELETE FROM") { "USING" } else { "FROM" }))
}

/// Gives the places of the rows that it has used, from 1.
pub(super) fn move_each(how: &Move) -> String {
    let Move { from, condition, .. } = how;
    format!(
        "WITH gone AS (DELETE FROM {from} FOR EACH WHERE id == $1 AND {condition} RETURNING *),
             new AS ({} FROM gone batch)
         SELECT ARRAY(SELECT place FROM gone)",
        how.insert()
    )
}

/// Some rows of a batch, as one array for each parameter.
pub(super) type Columns<'a> = Vec<(Box<dyn ToSql + Sync + 'a>, Type)>;

/// Each piece comes with its number of rows.
pub(super) fn columns<'a>(batch: Batch<'a>) -> Vec<(usize, Columns<'a>)> {
    let size = |param: &Param| match param {
        Param::Text(Some(text)) => text.len(),
        Param::Bytes(Some(bytes)) => bytes.len(),
        _ => 0,
    };
    let rows: Vec<_> = batch.params.chunks(batch.width).collect();
    let transpose = |rows: &[&'a [Param<'a>]]| {
        macro_rules! array {
            ($at:ident, $kind:ident, $type:ident) => {{
                let value = |row: &&[Param<'a>]| {
                    if let Param::$kind(value) = row[$at] { value } else { unreachable!("one type") }
                };
                (Box::new(rows.iter().map(value).collect::<Vec<_>>()) as Box<dyn ToSql + Sync>, Type::$type)
            }};
        }
        let array = |at: usize| match rows[0][at] {
            Param::Int(_) => array!(at, Int, INT8_ARRAY),
            Param::Text(_) => array!(at, Text, TEXT_ARRAY),
            Param::Bytes(_) => array!(at, Bytes, BYTEA_ARRAY),
            Param::Ints(_) => unreachable!("a batch holds no lists"),
        };
        (rows.len(), (0..batch.width).map(array).collect())
    };
    pieces(&rows, |row| row.iter().map(size).sum()).map(transpose).collect()
}

//! The next events for any number of followers, in a fixed number of round trips.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::heads::{self, Head};
use crate::{
    Batch, BatchState, Event, JobState, Result,
    store::db::{Reader, instance_error, no_such_batch, no_such_instance, no_such_job, params, sql, to_json},
};

/// A page has its first row, and so much after it.
const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    /// A job, or the instance that has this id.
    Id(i64),
    /// By its workflow and its key.
    Instance(String, String),
    Batch(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PageRequest {
    pub subject: Subject,
    pub after: i64,
    /// The follower has seen it unfinished, and so is owed its last state, whatever number it has asked from.
    pub is_live: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Page {
    /// Of the job or the instance.
    pub id: Option<i64>,
    pub events: Vec<Event>,
    /// More events are there already.
    pub has_more: bool,
    /// No event follows these.
    pub is_last: bool,
}

/// Gives a page for each, or why there is none. `batches` are those that are wanted and exist.
pub(crate) fn pages(tx: &mut Reader, wants: &[PageRequest], batches: &[Batch]) -> Result<Vec<Result<Page>>> {
    let ids = find_ids(tx, wants)?;
    let heads = heads::read(tx, ids.iter().flatten().copied())?;
    let found = Vec::from_iter(ids.iter().map(|id| heads.get(id.as_ref()?)));
    let followed = Vec::from_iter(wants.iter().zip(&found).filter_map(|(want, head)| Some((want, (*head)?))));

    let rows = read_rows(tx, &followed)?;
    let reached =
        |want: &PageRequest, head: &Head| match rows.get(&(head.stream, want.after)).and_then(|rows| rows.last()) {
            Some(event) => event.n as i64,
            None => want.after,
        };
    let at_tail = Vec::from_iter(followed.iter().filter(|(want, head)| reached(want, head) >= head.last.number));
    let tails = heads::tails(tx, at_tail.iter().filter(|(want, head)| head.newest() > want.after).map(|it| it.1))?;
    let ends = read_ends(tx, at_tail.iter().map(|(_, head)| *head))?;

    let batches = BTreeMap::from_iter(batches.iter().map(|batch| (&batch.name, batch)));
    let page = |(want, head): (&PageRequest, &Option<&Head>)| {
        let head = match (&want.subject, *head) {
            (_, Some(head)) => head,
            (Subject::Id(id), None) => return Err(no_such_job(*id)),
            (Subject::Instance(name, key), None) => return Err(no_such_instance(name, key)),
            (Subject::Batch(name), None) => {
                return batches.get(name).map(|batch| of_batch(batch, want)).ok_or_else(|| no_such_batch(name));
            }
        };
        let events = rows.get(&(head.stream, want.after)).cloned().unwrap_or_default();
        let has_more = reached(want, head) < head.last.number;
        let mut page = Page { id: Some(head.stream), events, has_more, is_last: false };
        if has_more {
            return Ok(page);
        }
        let tail = tails.get(&head.stream).into_iter().flatten();
        page.events.extend(tail.filter(|event| event.n as i64 > want.after).cloned());
        if let Some(state) = head.end
            && let Some(data) = ends.get(&head.stream)
        {
            page.end(want, head.number_of_end(), state, data.clone());
        }
        Ok(page)
    };
    Ok(wants.iter().zip(&found).map(page).collect())
}

impl Page {
    fn end(&mut self, want: &PageRequest, number: i64, state: &str, data: String) {
        self.is_last = true;
        if number > want.after || want.is_live {
            self.events.push(Event::new(number.max(want.after.saturating_add(1)), state, data));
        }
    }
}

fn find_ids(tx: &mut Reader, wants: &[PageRequest]) -> Result<Vec<Option<i64>>> {
    let keys = wants.iter().filter_map(|want| match &want.subject {
        Subject::Instance(name, key) => Some(params![name, key]),
        _ => None,
    });
    let instances = BTreeMap::from_iter(tx.query_bulk(
        |sql| sql.find_instance_keys,
        keys,
        |row| Ok((Subject::Instance(row.get("name")?, row.get("key")?), row.get::<i64>("id")?)),
    )?);
    let id = |want: &PageRequest| match &want.subject {
        Subject::Id(id) => Some(*id),
        subject => instances.get(subject).copied(),
    };
    Ok(wants.iter().map(id).collect())
}

/// By the stream, and the number after which they come.
fn read_rows(tx: &mut Reader, followed: &[(&PageRequest, &Head)]) -> Result<BTreeMap<(i64, i64), Vec<Event>>> {
    let behind = followed.iter().filter(|(want, head)| head.last.number > want.after);
    let behind = BTreeSet::from_iter(behind.map(|(want, head)| (head.stream, want.after)));
    let mut rows = BTreeMap::<(i64, i64), Vec<Event>>::new();
    tx.query_bulk(
        |sql| sql.read_events,
        behind.iter().map(|(stream, after)| params![*stream, *after, PAGE_ROWS, PAGE_BYTES]),
        |row| {
            let page = rows.entry((row.get("stream")?, row.get("after")?)).or_default();
            page.push(Event::new(row.get("number")?, &row.get::<String>("event")?, row.get("data")?));
            Ok(())
        },
    )?;
    for page in rows.values_mut() {
        page.sort_unstable_by_key(|event| event.n);
    }
    Ok(rows)
}

/// The data of the last state, for each that has reached it.
fn read_ends<'a>(tx: &mut Reader, heads: impl Iterator<Item = &'a Head>) -> Result<BTreeMap<i64, String>> {
    let ended = BTreeMap::from_iter(heads.filter(|head| head.end.is_some()).map(|head| (head.stream, head)));
    let data = |id: i64, result: Option<String>, error: Option<String>| {
        let is_done = ended[&id].end == Some(JobState::Done.as_str());
        (id, if is_done { result.unwrap_or_else(|| "null".into()) } else { json!({"error": error}).to_string() })
    };
    let ids = |is_instance: bool| {
        ended.values().filter(move |head| head.is_instance == is_instance).map(|head| params![head.stream])
    };
    let sql = sql!("SELECT id, result, error FROM job_states WHERE id = $1");
    let jobs = tx.query_each(sql, ids(false), |row| Ok(data(row.get("id")?, row.get("result")?, row.get("error")?)))?;
    let sql = sql!("SELECT id, result, error, undo_errors FROM workflows WHERE id = $1");
    let instances = tx.query_each(sql, ids(true), |row| {
        let error: Option<String> = row.get("error")?;
        let undo_errors: Option<String> = row.get("undo_errors")?;
        Ok(data(row.get("id")?, row.get("result")?, instance_error(error.as_deref(), undo_errors.as_deref())))
    })?;
    Ok(jobs.into_iter().chain(instances).collect())
}

/// A batch has no rows. Its event is its present counts, under a number that rises with each of them.
fn of_batch(batch: &Batch, want: &PageRequest) -> Page {
    let mut page = Page::default();
    let finished = batch.done + batch.dead + batch.cancelled;
    let number = (batch.total + finished) as i64 + 1 + i64::from(batch.state != BatchState::Open);
    if batch.state == BatchState::Ended {
        page.end(want, 2 * batch.total as i64 + 3, batch.state.as_str(), to_json(batch));
    } else if number > want.after {
        page.events.push(Event::new(number, Event::PROGRESS, to_json(batch)));
    }
    page
}

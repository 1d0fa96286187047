//! Adding to streams. The claim of a stream's job is locked, so each has one writer.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use workrole_plugin::__private::limits::{STREAM_BYTES, STREAM_VALUES};

use super::heads::{self, Head, LastRow, retrying};
use crate::{
    Error, Event, Result,
    store::{
        db::{params, secret, sql},
        history::PlacedValue,
        queue::Tx,
        types::Emit,
    },
};

/// Any number of runs' values, decided one by one and written together.
#[derive(Default)]
pub(in crate::store) struct Appender<'a> {
    /// As they are with the rows that it has.
    heads: BTreeMap<i64, Head>,
    tails: BTreeMap<i64, Vec<Event>>,
    /// The places that have a row, each with the run that has last emitted there.
    places: BTreeMap<(i64, String), Option<i64>>,
    /// The streams that a restart has trimmed to below their limits.
    trimmed: BTreeSet<i64>,
    rows: Vec<NewRow<'a>>,
}

struct NewRow<'a> {
    stream: i64,
    /// With this row.
    last: LastRow,
    place: Option<&'a str>,
    event: Cow<'a, str>,
    data: Cow<'a, str>,
}

fn is_full(emitted: i64, bytes: i64) -> bool {
    emitted >= STREAM_VALUES as i64 || bytes >= STREAM_BYTES as i64
}

impl<'a> Appender<'a> {
    /// Takes each stream that may be added to, with each place in it that is of interest.
    pub fn read(tx: &mut Tx, wanted: impl IntoIterator<Item = (i64, Option<&'a str>)>) -> Result<Self> {
        let wanted = Vec::from_iter(wanted);
        if wanted.is_empty() {
            return Ok(Self::default());
        }
        let heads = heads::read(tx, wanted.iter().map(|(stream, _)| *stream))?;
        let tails = heads::tails(tx, heads.values())?;

        let sql = sql!(
            "SELECT stream, place, run FROM streams WHERE place IS NOT NULL AND stream = $1 AND place = $2
             ORDER BY stream DESC, place DESC, number DESC LIMIT 1"
        );
        let has_rows = |stream: &i64| heads.get(stream).is_some_and(|head| head.last.number > 0);
        let places = wanted.iter().filter(|(stream, _)| has_rows(stream));
        let places = places.filter_map(|(stream, place)| Some(params![*stream, (*place)?]));
        let places =
            tx.query_each(sql, places, |row| Ok(((row.get("stream")?, row.get("place")?), row.get("run")?)))?;

        let sql = sql!("SELECT stream, emitted, bytes FROM streams WHERE stream = $1 ORDER BY number LIMIT 1");
        let long = heads.values().filter(|head| head.is_instance && is_full(head.last.emitted, head.last.bytes));
        let mut trimmed = BTreeSet::new();
        tx.query_each(sql, long.map(|head| params![head.stream]), |first| {
            let stream: i64 = first.get("stream")?;
            let emitted: i64 = first.get("emitted")?;
            let bytes: i64 = first.get("bytes")?;
            let last = heads[&stream].last;
            if emitted > 1 && !is_full(last.emitted - emitted, last.bytes - bytes) {
                trimmed.insert(stream);
            }
            Ok(())
        })?;
        let places = places.into_iter().collect();
        Ok(Self { heads, tails, places, trimmed, rows: Vec::new() })
    }

    fn check_room(&self, stream: i64) -> Result<()> {
        let Some(head) = self.heads.get(&stream) else { return Err(Error::not_found("the stream's job is gone")) };
        if !is_full(head.last.emitted, head.last.bytes) || self.trimmed.contains(&stream) {
            return Ok(());
        }
        let fix = if head.is_instance { "call `flow.restart` before that" } else { "go on in another job" };
        Err(Error::invalid(format!("the stream is at its limit of 100,000 values or 32 MiB; {fix}")))
    }

    /// What a job or a step emits. A run does not wait for the answers to its later writes, so only its first is refused.
    pub fn add(&mut self, emit: &'a Emit) -> Result<()> {
        let stream = emit.stream;
        let step = emit.step.as_deref();
        let Some(&Head { last, used, .. }) = self.heads.get(&stream) else { return self.check_room(stream) };
        if last.write == Some(emit.id) {
            return Ok(());
        }
        if emit.is_first {
            self.check_room(stream)?;
        }
        let tail_has_error = self.write_tail(stream);
        let earlier_run = match step {
            Some(step) => self.places.insert((stream, step.into()), Some(emit.run)).flatten(),
            None => last.run.filter(|_| !tail_has_error),
        };
        if earlier_run.is_some_and(|run| run != emit.run) {
            let attempt = if step.is_none() { Some(used.saturating_add(1)) } else { None };
            self.push(stream, None, Event::RETRYING, retrying(attempt, None, step), None);
        }
        let mut place = step.filter(|_| earlier_run != Some(emit.run));
        for value in &emit.values {
            self.push(stream, place.take(), Event::EMITTED, value, Some(emit));
        }
        Ok(())
    }

    fn is_new(&self, stream: i64, value: &PlacedValue) -> bool {
        !self.places.contains_key(&(stream, value.place.clone()))
    }

    /// Whether `add_placed` may be called.
    pub fn check_placed(&self, stream: i64, values: &[PlacedValue]) -> Result<()> {
        if values.iter().any(|value| self.is_new(stream, value)) { self.check_room(stream) } else { Ok(()) }
    }

    /// What a workflow emits between its steps. A place that has its value is being replayed.
    pub fn add_placed(&mut self, stream: i64, values: &'a [PlacedValue]) {
        for value in values {
            if self.is_new(stream, value) {
                self.write_tail(stream);
                self.push(stream, Some(&value.place), Event::EMITTED, &value.value, None);
            }
        }
    }

    /// Turns the stream's tail into rows, and says whether an error was among them.
    fn write_tail(&mut self, stream: i64) -> bool {
        let Some(head) = self.heads.get_mut(&stream) else { return false };
        let tail = self.tails.remove(&stream).unwrap_or_default();
        let has_error = tail.iter().any(|it| it.event == Event::RETRYING);
        head.last = LastRow { number: head.newest(), position: head.position(), ..head.last };
        for Event { n, event, data } in tail {
            head.last.bytes += data.as_str().len() as i64;
            let last = LastRow { number: n as i64, ..head.last };
            self.rows.push(NewRow { stream, last, place: None, event: event.into(), data: data.to_string().into() });
        }
        has_error
    }

    fn push(
        &mut self,
        stream: i64,
        place: Option<&'a str>,
        event: &'a str,
        data: impl Into<Cow<'a, str>>,
        emit: Option<&Emit>,
    ) {
        let Some(Head { last, .. }) = self.heads.get_mut(&stream) else { return };
        let data = data.into();
        last.number += 1;
        last.emitted += i64::from(event == Event::EMITTED);
        last.bytes += data.len() as i64;
        last.run = emit.map(|emit| emit.run);
        last.write = emit.map(|emit| emit.id);
        self.rows.push(NewRow { stream, last: *last, place, event: event.into(), data });
    }

    pub fn flush(self, tx: &mut Tx) -> Result<()> {
        tx.wake.streams |= !self.rows.is_empty();
        let rows = self.rows.iter().map(|NewRow { stream, last, place, event, data }| {
            let Head { is_instance, job, .. } = self.heads[stream];
            let LastRow { number, position, emitted, bytes, run, write } = *last;
            params![
                *stream,
                number,
                is_instance,
                job,
                position,
                emitted,
                bytes,
                run,
                write,
                *place,
                &**event,
                secret(&**data)
            ]
        });
        tx.execute_bulk(|sql| sql.add_events, rows)
    }
}

/// For an instance that has ended, and is about to be retried. The number of its last state becomes a `retrying`.
pub(in crate::store) fn reopen(tx: &mut Tx, instance: i64, error: Option<&str>) -> Result<()> {
    let mut appender = Appender::read(tx, [(instance, None)])?;
    appender.write_tail(instance);
    appender.push(instance, None, Event::RETRYING, retrying(None, error, None), None);
    appender.flush(tx)
}

/// For an instance that restarts. It comes to its places afresh, and keeps only as much as fills half of its stream.
pub(in crate::store) fn trim(tx: &mut Tx, instances: &[i64]) -> Result<()> {
    let heads = heads::read(tx, instances.iter().copied())?;
    let heads = Vec::from_iter(heads.values().filter(|head| head.last.number > 0));
    let sql = sql!("UPDATE streams SET place = NULL WHERE place IS NOT NULL AND stream = $1");
    tx.execute_each(sql, heads.iter().map(|head| params![head.stream]))?;
    let sql = sql!(
        "DELETE FROM streams
         WHERE stream = $1
             AND number < (SELECT number FROM streams WHERE stream = $1 AND emitted > $2 AND bytes > $3
                           ORDER BY number LIMIT 1)"
    );
    let values = STREAM_VALUES as i64 / 2;
    let bytes = STREAM_BYTES as i64 / 2;
    tx.execute_each(sql, heads.iter().map(|it| params![it.stream, it.last.emitted - values, it.last.bytes - bytes]))
}

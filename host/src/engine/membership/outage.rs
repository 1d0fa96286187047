//! Whether the store can be reached, by the requests that a host cannot do without.

use std::time::{Duration, Instant};

use workrole_plugin::__private::limits;

use crate::{
    Error, ErrorKind,
    engine::types::{EngineContext, Event, Purpose},
    text,
};

/// A heartbeat that takes this long counts as an outage. It is one round trip, and other requests get `TRIPS` more.
const SLOW: Duration = Duration::from_secs(3);
const TRIPS: u32 = 200;

pub(super) struct OutageWatch {
    /// The configured `store_outage`.
    limit: Duration,
    requests: [VitalRequest; 4],
    has_given_up: bool,
}

/// It is sent again until it succeeds.
struct VitalRequest {
    purpose: Purpose,
    open_since: Option<Instant>,
    failure: Option<Failure>,
}

struct Failure {
    since: Instant,
    error: String,
}

impl OutageWatch {
    pub fn new(limit: Duration) -> Self {
        let purposes = [Purpose::Heartbeat, Purpose::Declare, Purpose::Fetch, Purpose::Write];
        let requests = purposes.map(|purpose| VitalRequest { purpose, open_since: None, failure: None });
        Self { limit, requests, has_given_up: false }
    }

    pub fn error(&self) -> Option<&String> {
        self.failures().next().map(|failure| &failure.error)
    }

    fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.requests.iter().filter_map(|request| request.failure.as_ref())
    }

    fn index_of(&self, purpose: Purpose) -> Option<usize> {
        self.requests.iter().position(|request| request.purpose == purpose)
    }

    pub fn note_sent(&mut self, purpose: Purpose, now: Instant) {
        if let Some(index) = self.index_of(purpose) {
            self.requests[index].open_since.get_or_insert(now);
        }
    }

    pub fn note_answer(&mut self, now: Instant, purpose: Purpose, error: Option<&Error>) {
        let Some(index) = self.index_of(purpose) else { return };
        let error = match error {
            // The completer finds the write that met a lock or was refused, and the others go on.
            Some(error) if purpose == Purpose::Write && !error.is_outage() => None,
            // A store that says a row is locked does answer. The repeats count as one request, which may become overdue.
            Some(error) if purpose != Purpose::Write && error.kind() == ErrorKind::Busy => return,
            error => error,
        };
        self.requests[index].open_since = None;
        if let Some(error) = error {
            self.note_failure(index, now, error.to_string());
        } else if self.requests[index].failure.take().is_some() && self.error().is_none() {
            tracing::info!("the store is back");
        }
    }

    fn note_failure(&mut self, index: usize, since: Instant, error: String) {
        if self.error().is_none() {
            tracing::warn!(error, "degraded: the store is unreachable; finished work is held until it is back");
        }
        match &mut self.requests[index].failure {
            Some(failure) => failure.error = error,
            none => *none = Some(Failure { since, error }),
        }
    }

    pub fn advance(&mut self, cx: &mut EngineContext, round_trip: Duration) {
        for index in 0..self.requests.len() {
            let request = &self.requests[index];
            let patience = if request.purpose == Purpose::Heartbeat { SLOW } else { SLOW + TRIPS * round_trip };
            if request.failure.is_none() && request.open_since.is_some_and(|since| cx.now - since > patience) {
                // Not from when it was sent: the host itself may have been frozen meanwhile.
                self.note_failure(index, cx.now - SLOW, "it is locked, or does not answer".into());
            }
        }
        if self.has_given_up {
            return;
        }
        let Some(failure) = self.failures().find(|failure| cx.now - failure.since > self.limit) else { return };
        let limit = text::duration(limits::millis(self.limit));
        let why = format!("the store has been unreachable for longer than store_outage ({limit}): {}", failure.error);
        cx.emit(Event::Abort(why));
        self.has_given_up = true;
    }
}

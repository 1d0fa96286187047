//! What jobs and instances emit, and what their followers read.
//!
//! A stream is its rows of `streams`, and then its **tail**: the errors and the latest progress that its job has had
//! since the last row, and its last state. The tail is read from where those are kept anyway, so a job that emits
//! nothing writes nothing here. Whoever appends a value first turns the tail into rows, under the same numbers.

mod append;
mod heads;
mod pages;

pub(super) use append::{Appender, reopen, trim};
pub(crate) use pages::{Page, PageRequest, Subject, pages};

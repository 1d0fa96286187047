//! The W3C trace context that a job carries in its meta, whether or not this host exports spans.

use std::collections::HashMap;

use opentelemetry::{Context, propagation::TextMapPropagator};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use workrole_plugin::__private::protocol::JobMeta;

pub(crate) const PARENT: &str = "traceparent";
pub(crate) const STATE: &str = "tracestate";

/// Leaves the context as it may be passed on: an invalid `traceparent` goes, and its `tracestate` with it, and a later
/// version becomes the one that is known here.
///
/// SQL can store any meta, so this is done to each job as it is claimed.
pub(crate) fn clean(meta: &mut JobMeta) {
    let state = meta.remove_entry(STATE);
    let Some(given) = meta.remove(PARENT) else { return };
    let given = given.trim();
    let carrier: HashMap<_, _> = state.into_iter().chain([(PARENT.to_owned(), given.to_owned())]).collect();
    let propagator = TraceContextPropagator::new();
    let mut read = HashMap::new();
    propagator.inject_context(&propagator.extract_with_context(&Context::new(), &carrier), &mut read);
    let Some(parent) = read.remove(PARENT).filter(|_| has_whole_fields(given)) else { return };

    // The propagator keeps only one of the flags.
    let is_known_version = given.starts_with("00") && given.len() == parent.len();
    meta.insert(PARENT.into(), if is_known_version { given.into() } else { parent });
    meta.extend(read.remove_entry(STATE).filter(|(_, state)| !state.is_empty()));
}

/// The propagator reads each field as a number, and so would take `0-1-2-+1`.
fn has_whole_fields(parent: &str) -> bool {
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    parent.split('-').zip([2, 32, 16, 2]).all(|(field, length)| field.len() == length && field.bytes().all(is_digit))
}

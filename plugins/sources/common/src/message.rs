//! How a message becomes a job.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::value::{RawValue, to_raw_value};
use sha2::{Digest, Sha256};
use workrole_plugin::prelude::*;

use crate::{Format, Target};

/// The headers or attributes that are passed on in a job's meta.
pub const TRACE_CONTEXT: [&str; 2] = ["traceparent", "tracestate"];
/// How much a dead job keeps of a body that is too large to keep whole.
const START: usize = 64 << 10;

#[derive(Default)]
pub struct Message {
    /// It is the same at each delivery.
    pub id: Option<Vec<u8>>,
    /// The sender chose the id, and those of another source may choose the same.
    pub has_senders_id: bool,
    pub body: Vec<u8>,
    /// Why it cannot be a payload, where only its broker can tell.
    pub fault: Option<String>,
    pub group: Option<String>,
    /// The values of [`TRACE_CONTEXT`].
    pub trace: [Option<String>; 2],
}

pub(crate) enum Arrival {
    Job { job: NewJob, size: usize },
    Unfit { job: NewJob, why: String },
}

impl Message {
    /// The store accepts what this gives, whatever the message, since one refusal would hold up a whole round for ever.
    pub(crate) fn into_job(self, target: &Target, work: &str) -> Arrival {
        match self.job(target) {
            Ok((job, size)) => Arrival::Job { job: self.with_key_and_trace(job, target, work), size },
            Err(why) => {
                let (job, kept) = self.job_for_unfit(&target.queue.0);
                Arrival::Unfit { job: self.with_key_and_trace(job, target, work), why: format!("{why}; {kept}") }
            }
        }
    }

    fn job(&self, target: &Target) -> Result<(NewJob, usize), String> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let text = str::from_utf8(&self.body).map_err(|error| format!("the message is not text: {error}"))?;
        let payload = match target.format {
            Format::Text => to_raw_value(text),
            // .NET's writers put a byte-order mark first.
            Format::Json => serde_json::from_str::<Box<RawValue>>(text.trim_start_matches('\u{feff}')),
        };
        let payload = payload.map_err(|error| format!("the message is not JSON: {error}"))?;
        let mut job = NewJob::new(&target.queue.0, &payload);
        if let Some(group) = self.group.as_ref().filter(|group| !group.is_empty()) {
            job = job.group(group);
        }
        job.check().map_err(|error| error.to_string())?;
        Ok((job, payload.get().len()))
    }

    /// A job with as much of the body as can be kept, and what that is.
    fn job_for_unfit(&self, queue: &str) -> (NewJob, String) {
        let (text, form) = match str::from_utf8(&self.body) {
            Ok(text) => (text.to_owned(), "as a string"),
            Err(_) => (STANDARD.encode(&self.body), "in base64"),
        };
        let whole = NewJob::new(queue, &text);
        if whole.check().is_ok() {
            return (whole, format!("this job's payload is its body {form}"));
        }
        let start = NewJob::new(queue, &text[..text.floor_char_boundary(START)]);
        (start, format!("this job's payload is the start of its {} bytes, {form}", self.body.len()))
    }

    fn with_key_and_trace(&self, mut job: NewJob, target: &Target, work: &str) -> NewJob {
        let fits = |set: &dyn Fn(NewJob) -> NewJob| set(NewJob::new(&target.queue.0, &())).check().is_ok();
        if let Some(id) = self.id.as_ref().filter(|id| !id.is_empty()) {
            let bytes = if self.has_senders_id { [work.as_bytes(), b"/", id].concat() } else { id.clone() };
            let key = match str::from_utf8(&bytes) {
                Ok(key) if fits(&|job| job.key(key)) => key.to_owned(),
                _ => format!("sha256:{}", STANDARD.encode(Sha256::digest(&bytes))),
            };
            job = job.key(key).keep_key_always(target.keep_key());
        }
        // A broken trace context is no reason to refuse a message.
        if let [Some(parent), state] = &self.trace {
            let with_parent = |job: NewJob| job.meta(TRACE_CONTEXT[0], parent);
            if fits(&with_parent) {
                job = with_parent(job);
                if let Some(state) = state
                    && fits(&|job| with_parent(job).meta(TRACE_CONTEXT[1], state))
                {
                    job = job.meta(TRACE_CONTEXT[1], state);
                }
            }
        }
        job
    }
}

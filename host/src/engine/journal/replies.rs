//! The answers to a run's requests, on their way to its plugin.

use workrole_plugin::__private::protocol::{
    Refusal, ToPlugin,
    journal::{Answer, Is},
};

use super::tickets::Tickets;
use crate::{
    Json,
    engine::types::{Asker, EngineContext, Output, ProcessId},
};

pub(crate) struct Reply {
    /// The number of the request.
    pub ask: u64,
    /// Or else the rule that the request breaks.
    pub answer: Result<Answer, String>,
}

impl Reply {
    pub(super) fn new(ask: u64, answer: Answer) -> Self {
        Self { ask, answer: Ok(answer) }
    }

    /// For a request that has no value to give.
    pub(super) fn done(ask: u64) -> Self {
        Self::new(ask, Answer::of(Is::Value))
    }

    pub(super) fn stop(ask: u64) -> Self {
        Self::new(ask, Answer::of(Is::Stop))
    }

    pub(super) fn refusal(ask: u64, rule: impl Into<String>) -> Self {
        Self { ask, answer: Err(rule.into()) }
    }

    pub fn into_message(self) -> ToPlugin {
        let json = self.answer.and_then(|it| serde_json::value::to_raw_value(&it).map_err(|error| error.to_string()));
        ToPlugin::Answer { ask: self.ask, answer: json.map_err(|message| Refusal { message, conflict: false }) }
    }
}

pub(super) fn value(json: impl ToString) -> Answer {
    Answer { value: Some(Json::stored(json.to_string()).0), ..Answer::of(Is::Value) }
}

/// Answers a request of a run that is over.
pub(in crate::engine) fn stop(cx: &mut EngineContext, asker: Asker) {
    cx.output(Output::Send(asker.process, Reply::stop(asker.ask).into_message()));
}

pub(super) fn send(
    cx: &mut EngineContext,
    process: ProcessId,
    tickets: Option<&Tickets>,
    replies: impl Iterator<Item = Reply>,
) {
    for mut reply in replies {
        if let Some(tickets) = tickets {
            reply.answer = reply.answer.and_then(|it| tickets.complete(it).map_err(|error| error.to_string()));
        }
        cx.output(Output::Send(process, reply.into_message()));
    }
}

//! The requests that are on their way to the store, and the repeating of those whose senders only wait.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use super::types::{Cx, Output, Purpose, TICK};
use crate::{
    Result,
    store::types::{Reply, Request, Tag},
};

pub(super) struct Requests {
    patience: Duration,
    /// With a copy to send again, and when the first was sent.
    open: BTreeMap<Tag, (Purpose, Option<(Request, Instant)>)>,
    retries: VecDeque<(Instant, Tag)>,
}

impl Requests {
    pub fn new(patience: Duration) -> Self {
        Self { patience, open: BTreeMap::new(), retries: VecDeque::new() }
    }

    pub fn send(&mut self, cx: &mut Cx, purpose: Purpose, request: Request) {
        let (tag, repeats) =
            (cx.id(), matches!(purpose, Purpose::Run(_) | Purpose::Journals | Purpose::Permit(..) | Purpose::Leave));
        self.open.insert(tag, (purpose, repeats.then(|| (request.clone(), cx.now))));
        cx.output(match (purpose, request) {
            (Purpose::StandBy, Request::Fetch(fetch)) => Output::StandBy(tag, fetch),
            (_, request) => Output::Store(tag, request),
        });
    }

    /// Gives whom the answer is for, unless the request will be sent again.
    pub fn answered(&mut self, now: Instant, tag: Tag, answer: &Result<Reply>) -> Option<Purpose> {
        let is_patient = self.open.get(&tag)?.1.as_ref().is_some_and(|(_, since)| now - *since <= self.patience);
        if is_patient && answer.as_ref().is_err_and(|error| error.is_transient()) {
            self.retries.push_back((now + TICK, tag));
            return None;
        }
        self.open.remove(&tag).map(|(purpose, _)| purpose)
    }

    pub fn advance(&mut self, cx: &mut Cx) {
        while let Some((_, tag)) = self.retries.pop_front_if(|(at, _)| cx.due(*at)) {
            if let Some((_, Some((request, _)))) = self.open.get(&tag) {
                cx.output(Output::Store(tag, request.clone()));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, engine::testkit::cx};

    #[test]
    fn a_request_is_sent_again_until_patience_ends() {
        let (mut cx, mut requests, failed) = (cx(), Requests::new(TICK), Err(Error::store("down")));
        requests.send(&mut cx, Purpose::Leave, Request::Leave(1, None));
        for expected in [None, None, Some(Purpose::Leave)] {
            let Some(Output::Store(tag, Request::Leave(1, _))) = cx.outputs.pop() else { panic!("nothing was sent") };
            assert_eq!(requests.answered(cx.now, tag, &failed), expected);
            cx.now += TICK;
            requests.advance(&mut cx);
        }
        assert!(requests.is_empty() && cx.outputs.is_empty());
    }
}

//! The requests that are on their way to the store, and the repeating of those whose senders only wait.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use super::types::{EngineContext, Output, Purpose, TICK};
use crate::{
    Result,
    store::types::{Reply, Request, Tag},
};

pub(super) struct Requests {
    /// For how long a request is repeated.
    patience: Duration,
    open: BTreeMap<Tag, OpenRequest>,
    retries: VecDeque<(Instant, Tag)>,
}

struct OpenRequest {
    purpose: Purpose,
    first_sent: Instant,
    /// `None` if its sender does the repeating.
    repeat: Option<Request>,
}

impl Requests {
    pub fn new(patience: Duration) -> Self {
        Self { patience, open: BTreeMap::new(), retries: VecDeque::new() }
    }

    pub fn send(&mut self, cx: &mut EngineContext, purpose: Purpose, request: Request) {
        let tag = cx.id();
        let repeat = match purpose {
            Purpose::Run(_) | Purpose::Journals | Purpose::Permit { .. } | Purpose::Leave => Some(request.clone()),
            _ => None,
        };
        self.open.insert(tag, OpenRequest { purpose, first_sent: cx.now, repeat });
        cx.output(match (purpose, request) {
            (Purpose::StandBy, Request::Fetch(fetch)) => Output::StandBy(tag, fetch),
            (_, request) => Output::Store(tag, request),
        });
    }

    /// Gives whom the answer is for, unless the request will be sent again.
    pub fn answered(&mut self, now: Instant, tag: Tag, answer: &Result<Reply>) -> Option<Purpose> {
        let open = self.open.get(&tag)?;
        let may_repeat = open.repeat.is_some() && now - open.first_sent <= self.patience;
        if may_repeat && answer.as_ref().is_err_and(|error| error.is_transient()) {
            self.retries.push_back((now + TICK, tag));
            return None;
        }
        self.open.remove(&tag).map(|open| open.purpose)
    }

    pub fn advance(&mut self, cx: &mut EngineContext) {
        while let Some((_, tag)) = self.retries.pop_front_if(|(at, _)| cx.due(*at)) {
            if let Some(OpenRequest { repeat: Some(request), .. }) = self.open.get(&tag) {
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

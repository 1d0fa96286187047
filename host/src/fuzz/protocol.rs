//! What plugins send. `workrole pipe` has the same frames.

use std::collections::BTreeSet;

use workrole_plugin::__private::protocol::{self, Request, ToHost, ToPlugin, journal::Ask};

use crate::{
    engine::journal::{Replay, Rules},
    store::history::Journal,
};

const DAY: i64 = 86_400_000;

/// The input is read as a stream, and as the body of one frame, since a search would seldom get a length right.
pub(super) fn frames(input: &[u8]) {
    let framed = [&(input.len() as u32).to_le_bytes(), input].concat();
    assert_eq!(protocol::whole(&framed), framed.len());
    assert_eq!(protocol::whole(&framed[..framed.len() - 1]), 0);
    for bytes in [input, &framed] {
        relay::<ToPlugin>(bytes);
        for message in relay::<ToHost>(bytes) {
            if let ToHost::Ask { request, .. } = message {
                _ = serde_json::from_str::<Request>(&serde_json::to_string(&request).unwrap());
            }
        }
    }
}

/// What was read can be written and read again.
fn relay<T: serde::Serialize + serde::de::DeserializeOwned>(bytes: &[u8]) -> Vec<T> {
    let messages = Vec::from_iter(protocol::read::<T>(bytes).flatten());
    let mut written = Vec::new();
    for message in &messages {
        protocol::write(&mut written, message);
    }
    assert_eq!(protocol::read::<T>(&written).map(Result::unwrap).count(), messages.len());
    messages
}

/// The input is a workflow's requests between `|`, and its runs between `||`. Each run replays the history that those
/// before it have saved, a day later. No request is answered twice, and a run that is over leaves none unanswered.
pub(super) fn journal(text: &str) {
    let mut history = Vec::new();
    let mut now = 0;
    for run in text.split("||") {
        now += DAY;
        let journal = Journal { history: history.clone(), now, ..Journal::default() };
        let mut replay = Replay::new(Rules { attempts: 2, ..Rules::default() }, journal);
        let mut unanswered = BTreeSet::new();
        for (request, number) in run.split('|').zip(1..) {
            let Ok(ask) = serde_json::from_str::<Ask>(request) else { continue };
            unanswered.insert(number);
            replay.ask(number, ask);
            replay.advance(now);
            history.extend(replay.take_save(1).entries);
            replay.saved();
            replay.advance(now);
            take_answers(&mut replay, &mut unanswered);
        }
        replay.abandon();
        take_answers(&mut replay, &mut unanswered);
        assert!(unanswered.is_empty(), "the requests {unanswered:?} of {run} have no answer");
    }
}

fn take_answers(replay: &mut Replay, unanswered: &mut BTreeSet<u64>) {
    for reply in replay.replies() {
        assert!(unanswered.remove(&reply.ask), "the request {} is answered twice", reply.ask);
        reply.into_message();
    }
}

//! The signals and answers that no wait has taken.

use std::collections::{HashMap, VecDeque};

use crate::store::history::Message;

#[derive(Default)]
pub(super) struct Inbox {
    signals: HashMap<String, VecDeque<Message>>,
    /// By step.
    answers: HashMap<String, VecDeque<Message>>,
    /// The number of the latest message that the instance had when this was read.
    pub seen: i64,
    pub bytes: usize,
}

impl Inbox {
    fn of_kind(&mut self, is_answer: bool) -> &mut HashMap<String, VecDeque<Message>> {
        if is_answer { &mut self.answers } else { &mut self.signals }
    }

    pub fn add(&mut self, messages: Vec<Message>, latest: i64) {
        for message in messages {
            if message.number > self.seen {
                self.bytes += message.data.len();
                self.of_kind(message.is_answer).entry(message.name.clone()).or_default().push_back(message);
            }
        }
        self.seen = self.seen.max(latest);
    }

    pub fn signal(&self, name: &str) -> Option<&Message> {
        self.signals.get(name)?.front()
    }

    pub fn answer(&self, step: &str) -> Option<&Message> {
        self.answers.get(step)?.front()
    }

    /// Takes out what `signal` or `answer` has given.
    pub fn remove(&mut self, message: &Message) {
        self.bytes = self.bytes.saturating_sub(message.data.len());
        let all = self.of_kind(message.is_answer);
        let Some(messages) = all.get_mut(&message.name) else { return };
        messages.retain(|other| other.number != message.number);
        if messages.is_empty() {
            all.remove(&message.name);
        }
    }
}

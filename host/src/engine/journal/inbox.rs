//! The signals and answers that no wait has taken.

use std::collections::{HashMap, VecDeque};

use crate::store::history::Mail;

#[derive(Default)]
pub(super) struct Inbox {
    signals: HashMap<String, VecDeque<Mail>>,
    /// By step.
    answers: HashMap<String, VecDeque<Mail>>,
    /// The number of the latest mail that the instance had when this was read.
    pub seen: i64,
    pub bytes: usize,
}

impl Inbox {
    fn of_kind(&mut self, is_answer: bool) -> &mut HashMap<String, VecDeque<Mail>> {
        if is_answer { &mut self.answers } else { &mut self.signals }
    }

    pub fn add(&mut self, mails: Vec<Mail>, latest: i64) {
        for mail in mails {
            if mail.number > self.seen {
                self.bytes += mail.data.len();
                self.of_kind(mail.is_answer).entry(mail.name.clone()).or_default().push_back(mail);
            }
        }
        self.seen = self.seen.max(latest);
    }

    pub fn signal(&self, name: &str) -> Option<&Mail> {
        self.signals.get(name)?.front()
    }

    pub fn answer(&self, step: &str) -> Option<&Mail> {
        self.answers.get(step)?.front()
    }

    /// Takes out what `signal` or `answer` has given.
    pub fn remove(&mut self, mail: &Mail) {
        self.bytes = self.bytes.saturating_sub(mail.data.len());
        let all = self.of_kind(mail.is_answer);
        let Some(mails) = all.get_mut(&mail.name) else { return };
        mails.retain(|other| other.number != mail.number);
        if mails.is_empty() {
            all.remove(&mail.name);
        }
    }
}

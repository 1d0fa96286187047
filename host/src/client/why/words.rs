//! The parts of a sentence.

use crate::{HostStatus, Time, text};

/// On one line, and with one mark at its end, whatever it quotes.
pub(super) fn sentence(words: &str) -> String {
    let words = text::one_line(words.trim_end_matches('.'));
    if words.ends_with(['?', '!', '…']) { words.into() } else { format!("{words}.") }
}

pub(super) fn silence(now: i64, host: &HostStatus) -> String {
    let lost = if host.state.is_live() { String::new() } else { format!("is {} and ", host.state) };
    format!("{}, which {lost}has been silent for {}", host.name, text::roughly((now - host.heartbeat.0) / 1000))
}

pub(super) fn until(now: i64, time: Time) -> String {
    format!("until {}", moment(now, time))
}

pub(super) fn moment(now: i64, time: Time) -> String {
    format!("{time} (in {})", text::roughly((time.0 - now + 999) / 1000))
}

pub(super) fn quote(error: Option<&str>) -> String {
    text::summary(error.unwrap_or_default())
}

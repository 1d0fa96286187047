//! Whether the server has refused this mail, or would refuse any.

use std::error::Error;

use lettre::transport::smtp;

/// How far the talk had come.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Opening,
    Sender,
    Recipient,
    Content,
}

/// The service is closing (RFC 5321), or wants TLS or another login (RFC 3207 and 4954).
const OF_THE_SESSION: [u16; 6] = [421, 432, 530, 534, 535, 538];

pub(crate) fn is_about_the_work(stage: Stage, error: &smtp::Error) -> bool {
    if matches!(stage, Stage::Opening | Stage::Sender) {
        return true;
    }
    let Some(code) = error.status() else { return false };
    // RFC 2034 puts an enhanced status code first in the reply, which lettre gives as the error's source.
    let reply = error.source().map(ToString::to_string).unwrap_or_default();
    let enhanced: Vec<_> = reply.split_whitespace().next().unwrap_or_default().split('.').collect();
    match enhanced[..] {
        // The sender's address; or congestion, which is how a sender hears that its quota is used up.
        [_, "1", "7" | "8"] | [_, "4", "5"] => true,
        // Many servers hold back what they have against the client or the sender until they know the recipient.
        ["5", "7", _] if stage == Stage::Recipient => true,
        _ => OF_THE_SESSION.contains(&code.into()),
    }
}

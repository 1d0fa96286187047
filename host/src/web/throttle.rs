//! Slows down an address that guesses at tokens.
//!
//! Its every token waits before it is looked at, a right one too, or silence would tell a guesser as much as a refusal.
//! None is refused for being late, so nobody can be locked out.

use std::{
    collections::{HashMap, VecDeque},
    net::{IpAddr, Ipv6Addr},
    sync::Mutex,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use subtle::ConstantTimeEq;

use super::error::ApiError;
use crate::{
    config::{Access, Digest, Token, digest},
    lock,
};

/// So many different wrong tokens within `WINDOW` make a guesser. A client that repeats an old one is none.
const GUESSES: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);
const DELAY: Duration = Duration::from_millis(250);
/// Past this, those that are not on record count as one.
const ADDRESSES: usize = 10_000;

/// What wrong tokens are counted against.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Origin {
    Address(IpAddr),
    /// All that have come past the limit of addresses.
    Others,
}

struct Guess {
    at: Instant,
    digest: Digest,
}

impl Guess {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < WINDOW
    }
}

#[derive(Default)]
pub(super) struct Throttle {
    /// The latest of each origin, oldest first.
    guesses: Mutex<HashMap<Origin, VecDeque<Guess>>>,
}

impl Throttle {
    /// The token that has this secret. A wrong one from a guesser is an error.
    pub async fn authenticate(&self, peer: IpAddr, access: &Access, secret: &str) -> Result<Option<Token>, ApiError> {
        let origin = self.origin_of(peer);
        let is_guesser = self.is_guesser(origin);
        if is_guesser {
            tokio::time::sleep(DELAY).await;
        }
        let given = digest(secret);
        if let Some(token) = access.tokens.iter().find(|token| token.digest.ct_eq(&given).into()) {
            return Ok(Some(token.clone()));
        }
        self.record(origin, given);
        if is_guesser {
            let rule = "too many wrong tokens have come from this address; a right one is still taken";
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, rule));
        }
        if self.is_guesser(origin) {
            const WARNING: &str = "wrong tokens keep coming, and are slowed down";
            match origin {
                Origin::Address(address) => tracing::warn!(%address, "{WARNING}"),
                Origin::Others => tracing::warn!("{WARNING}"),
            }
        }
        Ok(None)
    }

    fn origin_of(&self, peer: IpAddr) -> Origin {
        // One machine has a whole IPv6 network to choose from.
        let origin = Origin::Address(match peer.to_canonical() {
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        });
        let all = lock(&self.guesses);
        if all.len() < ADDRESSES || all.contains_key(&origin) { origin } else { Origin::Others }
    }

    fn is_guesser(&self, origin: Origin) -> bool {
        lock(&self.guesses).get(&origin).is_some_and(|guesses| guesses.len() == GUESSES && guesses[0].is_recent())
    }

    fn record(&self, origin: Origin, digest: Digest) {
        let mut all = lock(&self.guesses);
        if origin == Origin::Others {
            all.retain(|_, guesses| guesses.back().is_some_and(Guess::is_recent));
        }
        let guesses = all.entry(origin).or_default();
        guesses.retain(|earlier| earlier.digest != digest && earlier.is_recent());
        guesses.push_back(Guess { at: Instant::now(), digest });
        if guesses.len() > GUESSES {
            guesses.pop_front();
        }
    }
}

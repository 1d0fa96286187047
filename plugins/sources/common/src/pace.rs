//! When to ask the broker, and for how many messages. Requests are billed, so neither an empty broker nor a queue that is
//! nearly full is asked often.

use std::time::{Duration, Instant};

/// How long an idle source waits at first. It doubles with each empty answer.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// For this long after a round, a source whose queue is full watches it closely, since quick jobs soon make room.
const WATCHING: Duration = Duration::from_millis(250);
/// Room for less than a full request is used only once in this time.
const TOPPING_UP: Duration = Duration::from_secs(1);
/// A round is made smaller where messages like the latest would add up to more than this.
const ROUND_BYTES: usize = 32 << 20;

#[derive(Debug, PartialEq)]
pub enum Next {
    Ask { most: usize, wait: Duration },
    LookAgain(Duration),
    Full,
}

/// How many messages a source asks for at once.
#[derive(Clone, Copy)]
pub struct RoundSize {
    /// While few come.
    pub least: usize,
    /// While they keep coming, the size doubles up to this.
    pub most: usize,
}

pub struct Pace {
    rounds: RoundSize,
    ahead: usize,
    longest_wait: Duration,
    round: usize,
    wait: Duration,
    backs_off_until: Instant,
    /// The end of the latest round.
    ended: Option<Instant>,
}

impl Pace {
    pub fn new(rounds: RoundSize, ahead: usize, longest_wait: Duration, now: Instant) -> Self {
        let wait = FIRST_WAIT.min(longest_wait);
        Self { rounds, ahead, longest_wait, round: rounds.least, wait, backs_off_until: now, ended: None }
    }

    pub fn is_backing_off(&self, now: Instant) -> bool {
        now < self.backs_off_until
    }

    pub fn next(&self, waiting: u64, now: Instant) -> Next {
        let room = self.ahead.saturating_sub(waiting.try_into().unwrap_or(usize::MAX));
        let since = self.ended.map_or(Duration::MAX, |ended| now - ended);
        let least = if since < TOPPING_UP { self.rounds.least.min(self.ahead.div_ceil(2)) } else { 1 };
        if room >= least {
            Next::Ask { most: room.min(self.round), wait: self.wait }
        } else if since < WATCHING {
            Next::LookAgain((since / 2).max(Duration::from_millis(2)))
        } else {
            Next::Full
        }
    }

    /// `wait` is the one that [`Self::next`] gave.
    pub fn received(&mut self, count: usize, bytes: usize, wait: Duration, asked: Instant, now: Instant) {
        self.ended = Some(now);
        self.round = (2 * count).clamp(self.rounds.least, self.rounds.most);
        if let Some(mean_bytes) = bytes.checked_div(count) {
            self.round = self.round.min(ROUND_BYTES / mean_bytes.max(1)).max(1);
            self.wait = FIRST_WAIT.min(self.longest_wait);
        } else {
            // Nothing came. For a broker that has waited, this time is over.
            self.backs_off_until = asked + wait;
            self.wait = (2 * wait).min(self.longest_wait);
        }
    }

    /// Holds unless [`Self::received`] follows. A round that fails may have been too much for the line or the store.
    pub fn expect_failure(&mut self) {
        self.round = 1;
        self.wait = FIRST_WAIT.min(self.longest_wait);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUNDS: RoundSize = RoundSize { least: 32, most: 256 };
    const MILLISECOND: Duration = Duration::from_millis(1);

    fn most(pace: &Pace, waiting: u64, now: Instant) -> usize {
        if let Next::Ask { most, .. } = pace.next(waiting, now) { most } else { 0 }
    }

    #[test]
    fn an_idle_hour_costs_one_request_for_each_longest_wait_and_a_few() {
        let start = Instant::now();
        let mut pace = Pace::new(ROUNDS, 1000, Duration::from_secs(10), start);
        let mut requests = 0;
        for now in (0..36_000).map(|tenth| start + 100 * tenth * MILLISECOND) {
            if !pace.is_backing_off(now) {
                pace.received(0, 0, pace.wait, now, now);
                requests += 1;
            }
        }
        assert_eq!(requests, 365);

        let now = start + Duration::from_secs(4000);
        pace.received(1, 10, pace.wait, now, now);
        assert_eq!((pace.is_backing_off(now), pace.next(1, now)), (false, Next::Ask { most: 32, wait: FIRST_WAIT }));
    }

    #[test]
    fn rounds_grow_while_messages_come_and_shrink_for_large_ones() {
        let now = Instant::now();
        let mut pace = Pace::new(ROUNDS, 1000, FIRST_WAIT, now);
        let mut round = |size| {
            let count = most(&pace, 0, now);
            pace.received(count, count * size, FIRST_WAIT, now, now);
            count
        };
        assert_eq!([0, 9, 9, 9, 4 << 20, 100 << 20, 9, 9].map(&mut round), [32, 64, 128, 256, 256, 8, 1, 32]);
    }

    #[test]
    fn a_little_room_is_used_once_a_second_and_none_is_never_passed() {
        let now = Instant::now();
        let mut pace = Pace::new(ROUNDS, 100, FIRST_WAIT, now);
        pace.received(32, 0, FIRST_WAIT, now, now);
        assert_eq!(pace.next(99, now), Next::LookAgain(2 * MILLISECOND));
        assert_eq!(pace.next(99, now + WATCHING), Next::Full);
        assert_eq!([60, 99].map(|waiting| most(&pace, waiting, now)), [40, 0]);
        assert_eq!([99, 100, 5000].map(|waiting| most(&pace, waiting, now + TOPPING_UP)), [1, 0, 0]);
    }
}

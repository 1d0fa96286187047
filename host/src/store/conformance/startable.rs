//! The number for autoscalers, against what claims get.

use super::*;
use crate::{NewLimit, store::views::startable};

on_both_stores!(it_is_what_claims_get, it_stops_counting_a_large_backlog, a_chunk_is_one_run);

/// Every delay, period and hold is an odd multiple of this, and the clock moves by even ones. So the time that the test
/// itself takes decides nothing.
const HALF_STEP: i64 = 300_000;
const GROUPS: [&str; 4] = ["", "a", "b b", "é"];

/// Of the queue `q`. Where there is SQL's count too, the two must agree.
fn counted(store: &Fixture) -> u64 {
    let jobs = store.ok(|tx| startable::count(tx)).get("q").copied().unwrap_or(0);
    if store.store.location().is_postgres() {
        assert_eq!(store.number("SELECT workrole.startable_jobs('q')"), jobs as i64, "by SQL, and by Rust");
    }
    jobs
}

/// Does what a host with endless slots does as it starts.
fn claim_all(store: &Fixture, host: OwnerId, work: &WorkInfo) -> Vec<Claim> {
    store.join(host);
    store.rescue();
    store.ok(queue::promotion::expire);
    let mut claims = Vec::new();
    loop {
        let reply = store.fetch(FetchRequest { owner: host, promote: true, ..FetchRequest::default() });
        if reply.paused.covers("q") {
            return claims;
        }
        let limits = reply.limits.get("q").copied().unwrap_or_default().or(Limits::of(work));
        let more = store.take_within(host, 1000, limits);
        if more.is_empty() {
            return claims;
        }
        claims.extend(more);
    }
}

struct Trial<'a> {
    store: &'a Fixture,
    random: fastrand::Rng,
    work: WorkInfo,
    running: Vec<(OwnerId, Claim)>,
    expiring: Vec<JobId>,
}

impl Trial<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn enqueue(&mut self) {
        for _ in 0..self.random.usize(1..8) {
            let (priority, delay) = (self.pick(&[0, 0, -1, 3]), self.pick(&[0, 0, 0, HALF_STEP, 3 * HALF_STEP]));
            let mut job = protocol::Job { priority, delay, ..job(0) };
            job.options_mut().group = Some(self.pick(&GROUPS)).filter(|it| !it.is_empty()).map(String::from);
            // What waits behind such a job in an ordered group counts only once a host has ended it.
            let expires = !self.work.ordered && self.random.u8(..4) == 0;
            job.options_mut().expires = expires.then_some(delay.max(HALF_STEP) + 2 * HALF_STEP);
            let id = self.store.add(job);
            self.expiring.extend(expires.then_some(id));
        }
    }

    fn end_runs(&mut self) {
        for _ in 0..self.random.usize(..=self.running.len()) {
            let (_, claim) = self.running.swap_remove(self.random.usize(..self.running.len()));
            let outcome = match self.random.u8(..4) {
                0 => failure(Some(HALF_STEP)),
                1 => Outcome::HandBack,
                _ => done_with(Vec::new(), Vec::new()),
            };
            self.store.end_run(&claim, outcome).unwrap();
        }
    }

    fn kill_a_host(&mut self) {
        if let Some(&(host, _)) = self.running.first() {
            self.store.silence(host);
            self.running.retain(|(owner, _)| *owner != host);
        }
    }

    fn operate(&mut self) {
        let (store, client, group) = (self.store, self.store.client(), self.pick(&GROUPS));
        let (is_paused, own) = (self.random.u8(..4) == 0, Some(group).filter(|it| !it.is_empty()));
        match (self.random.u8(..3), own) {
            (0, None) => _ = block_on(client.set_paused(self.pick(&[None, Some("q")]), is_paused)).unwrap(),
            (0, Some(group)) if is_paused => _ = block_on(client.pause_group("q", group)).unwrap(),
            (0, Some(group)) => _ = block_on(client.resume_group("q", group)).unwrap(),
            (1, _) => {
                let hold = NewHold { work: "q".into(), group: own.map(String::from), delay: HALF_STEP };
                store.write(vec![Write::Hold(hold)]);
            }
            _ => {
                let concurrency = self.pick(&[None, None, Some(1), Some(5)]);
                let rate = self.pick(&[None, None, Some("4 / 15min")]).map(String::from);
                let limit = NewLimit { concurrency, rate, group: own.map(String::from), ..NewLimit::new("q").clear() };
                block_on(client.limit(limit)).unwrap();
            }
        }
    }

    /// Says whether anything could start.
    fn check(&mut self, host: OwnerId, seed: u64) -> bool {
        let (jobs, claims) = (counted(self.store), claim_all(self.store, host, &self.work));
        assert_eq!((jobs, counted(self.store)), (claims.len() as u64, 0), "seed {seed}, host {host}");
        // A dead host's job counts even if it has expired meanwhile.
        let (expiring, others): (Vec<_>, Vec<_>) = claims.into_iter().partition(|it| self.expiring.contains(&it.id));
        self.store.succeed(&expiring);
        self.running.extend(others.into_iter().map(|claim| (host, claim)));
        jobs > 0
    }
}

fn it_is_what_claims_get(store: &Fixture) {
    let rules = [
        json!({}),
        json!({"ordered": true}),
        json!({"group_concurrency": 2}),
        json!({"group_rate": "3/25m", "global_concurrency": 9}),
        json!({"ordered": true, "group_rate": "2/15m", "rate": "12/1h 5m"}),
    ];
    let (mut host, mut busy_rounds) = (0, 0);
    for (seed, rules) in (0..).zip(rules) {
        let (work, random) = (store.declare(rules), fastrand::Rng::with_seed(seed));
        let mut trial = Trial { store, random, work, running: Vec::new(), expiring: Vec::new() };
        for _ in 0..25 {
            for _ in 0..4 {
                match trial.random.u8(..10) {
                    0..3 => trial.enqueue(),
                    3..5 => trial.end_runs(),
                    5..7 => store.advance(2 * HALF_STEP),
                    7 => trial.kill_a_host(),
                    _ => trial.operate(),
                }
            }
            host += 1;
            busy_rounds += usize::from(trial.check(host, seed));
        }
        // The next rules begin with nothing that runs, or could expire.
        store.succeed(&Vec::from_iter(trial.running.into_iter().map(|(_, claim)| claim)));
        store.advance(6 * HALF_STEP);
        store.ok(queue::promotion::expire);
    }
    assert!((30..120).contains(&busy_rounds), "{busy_rounds}");
}

fn it_stops_counting_a_large_backlog(store: &Fixture) {
    let add = |jobs: usize, group: fn(usize) -> String| {
        let in_group = |n| {
            let mut job = job(0);
            job.options_mut().group = Some(group(n));
            job
        };
        store.add_all((0..jobs).map(in_group).collect());
    };
    // Groups of very different sizes take several rounds to count.
    add(6000, |n| n.trailing_zeros().to_string());
    add(600, |n| format!("small {n}"));
    assert_eq!(counted(store), 6600);
    add(4000, |_| "large".into());
    assert_eq!(counted(store), 10_000);
    block_on(store.client().pause_group("q", "large")).unwrap();
    assert_eq!(counted(store), 6600);
    store.declare(json!({"group_concurrency": 1}));
    assert_eq!(counted(store), 614);
}

fn a_chunk_is_one_run(store: &Fixture) {
    let work = store.declare(json!({"chunk": 4, "chunk_wait_ms": 0, "global_concurrency": 2}));
    let (limits, chunk) = (Limits::of(&work), Chunk::of(&work));
    let request = ClaimRequest { queue: "q".into(), room: 1, ahead: 0, limits, chunk };
    let assert_startable = |jobs| {
        assert_eq!(counted(store), jobs);
        assert!(!store.store.location().is_postgres() || store.number("SELECT workrole.slots_needed()") == 2);
    };
    store.join(1);
    store.add_all((0..20).map(job).collect());
    assert_startable(8);
    assert_eq!(store.ok(move |tx| queue::claims::take(tx, 1, &request)).jobs.len(), 4);
    assert_startable(4);
    store.silence(1);
    assert_startable(8);
}

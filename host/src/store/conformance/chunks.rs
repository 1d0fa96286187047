//! Claims of chunks.

use super::*;
use crate::model::Rate;

on_both_stores!(
    a_chunk_is_claimed_once_it_is_full_or_its_oldest_job_has_waited,
    a_chunk_fills_across_groups_within_their_limits_and_order,
    a_rate_and_a_global_concurrency_count_chunks,
    a_chunk_has_the_limit_of_one_payload,
);

const WAIT: i64 = 600_000;

fn claim(store: &Fixture, size: usize, runs: usize, limits: Limits) -> Taken {
    let request =
        ClaimRequest { queue: "q".into(), room: runs, ahead: 0, limits, chunk: Some(Chunk { size, wait: WAIT }) };
    store.ok(move |tx| queue::claims::take(tx, 1, &request))
}

/// The payloads of each chunk.
fn payloads(taken: &Taken) -> Vec<String> {
    let words = |jobs: &[Claimed]| Vec::from_iter(jobs.iter().map(|job| job.payload.replace('"', ""))).join(" ");
    taken.jobs.chunk_by(Claimed::shares_run).map(words).collect()
}

fn a_chunk_is_claimed_once_it_is_full_or_its_oldest_job_has_waited(store: &Fixture) {
    store.declare(json!({"chunk": 3, "chunk_wait_ms": WAIT}));
    let first = store.submit(new("1")).0;
    store.submit(new("2"));
    let short = claim(store, 3, 8, Limits::default());
    assert!(short.is_filling() && short.jobs.is_empty());
    assert_eq!(short.blocked, store.job(first).run_at.map(|at| Blocked::FillingUntil(at.0 + WAIT)));
    assert!(
        block_on(store.client().why(first)).unwrap().contains("its chunk has 2 of 3 jobs, and waits for more until")
    );

    for job in [new("3"), new("4"), new("5"), new("6"), new("9").priority(1)] {
        store.submit(job);
    }
    assert_eq!(payloads(&claim(store, 3, 8, Limits::default())), ["9 1 2", "3 4 5"]);
    assert!(claim(store, 3, 8, Limits::default()).is_filling());
    store.advance(WAIT);
    assert_eq!(payloads(&claim(store, 3, 8, Limits::default())), ["6"]);
}

fn a_chunk_fills_across_groups_within_their_limits_and_order(store: &Fixture) {
    store.declare(json!({"ordered": true}));
    block_on(store.client().pause_group("q", "p")).unwrap();
    let add = |jobs: &str| {
        for job in jobs.split(' ') {
            store.submit(new(job).group(&job[..1]));
        }
    };
    add("a1 a2 a3 b1 b2 p1");
    assert!(claim(store, 3, 8, Limits::default()).is_filling(), "only two may start");
    add("c1 c2");
    let first = claim(store, 3, 8, Limits::default());
    assert_eq!(payloads(&first), ["a1 b1 c1"]);
    assert!(claim(store, 3, 8, Limits::default()).jobs.is_empty());
    store.succeed(&Vec::from_iter(first.jobs.into_iter().map(|job| job.claim)));
    let mut next = Vec::from_iter(claim(store, 3, 8, Limits::default()).jobs.into_iter().map(|job| job.payload));
    next.sort();
    assert_eq!(next, ["\"a2\"", "\"b2\"", "\"c2\""]);
}

fn a_rate_and_a_global_concurrency_count_chunks(store: &Fixture) {
    for n in 0..40 {
        store.submit(new("").group((n % 2).to_string()));
    }
    let limits = Limits { concurrency: Some(2), rate: Rate::parse("3/h").ok() };
    let first = claim(store, 4, 8, limits);
    assert_eq!(
        (first.runs(), first.jobs.len(), claim(store, 4, 8, limits).blocked),
        (2, 8, Some(Blocked::Indefinitely))
    );
    let claims = Vec::from_iter(first.jobs.into_iter().map(|job| job.claim));
    assert!(store.succeed(&claims[..3]).is_empty() && claim(store, 4, 8, limits).jobs.is_empty());
    assert!(store.succeed(&claims[3..]).is_empty());
    assert_eq!(claim(store, 4, 8, limits).jobs.len(), 4);
    assert!(matches!(claim(store, 4, 8, limits).blocked, Some(Blocked::Until(_))), "the rate is spent");
}

fn a_chunk_has_the_limit_of_one_payload(store: &Fixture) {
    for kilobytes in [1500, 3000, 900, 900, 900, 1] {
        store.submit(new(&"x".repeat(kilobytes * 1000)));
    }
    let sizes = [(); 4].map(|()| claim(store, 64, 8, Limits::default()).jobs.len());
    assert_eq!(sizes, [1, 1, 3, 0]);
}

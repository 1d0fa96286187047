//! What runs write, in any mix and more than once.

use std::cell::Cell;

use workrole_plugin::__private::protocol::{
    Job, Progress,
    workflow::{Signal, Start},
};

use super::{counting::CountingDriver, *};
use crate::{
    JobState::*,
    store::{
        Simulated,
        history::{Entry, Halt, JournalPart, Open, Query, Save, Starts, event},
        views::signals::Fate,
    },
};

on_both_stores!(
    a_mix_of_writes_is_made_as_if_in_order,
    a_follow_up_may_have_the_key_of_a_job_that_ends_with_it,
    repeated_effects_get_the_first_answer,
    a_repeated_call_is_sent_once,
    round_trips_do_not_grow,
    round_trips_do_not_grow_with_the_instances,
    round_trips_do_not_grow_with_signals_and_failed_compensations,
    a_save_takes_effect_once_and_in_order,
    a_retry_forgets_only_the_failure_that_was_returned,
);

fn a_mix_of_writes_is_made_as_if_in_order(store: &Fixture) {
    let added = store.add_all((0..8).map(job).collect());
    let held = store.take(1, 8);
    let cancelled = added[7];
    store.ok(move |tx| changes::cancel(tx, cancelled));
    let outcome = |place: usize, outcome| Write::Outcome(held[place].clone(), outcome);
    let create = || done_with(vec![job(9)], vec![write("k", Some(0))]);
    let written = store.write(vec![
        Write::Progress(held[0].clone(), Progress { fraction: 0.5, message: "half".into() }),
        follow_up(1, fence(&held[0])),
        success(&held[0]),
        follow_up(2, fence(&held[0])),
        outcome(1, create()),
        outcome(2, create()),
        outcome(3, failure(Some(LEASE))),
        outcome(4, failure(None)),
        outcome(5, Outcome::Later(LEASE)),
        outcome(6, Outcome::HandBack),
        success(&held[6]),
        outcome(7, done_with(vec![job(9)], vec![write("k", None)])),
    ]);
    let (void, conflict) = (Err(ErrorKind::NotFound), Err(ErrorKind::Conflict));
    let enqueued: Vec<_> = written.into_iter().map(|written| written.map(|ids| ids.len())).collect();
    assert_eq!(enqueued, [Ok(0), Ok(1), Ok(0), void, Ok(1), conflict, Ok(0), Ok(0), Ok(0), Ok(0), void, Ok(0)]);
    let jobs: Vec<_> = added.iter().map(|id| store.job(*id)).collect();
    assert_eq!(
        Vec::from_iter(jobs.iter().map(|job| (job.state, job.attempts))),
        [(Done, 1), (Done, 1), (Running, 0), (Scheduled, 1), (Dead, 1), (Scheduled, 0), (Ready, 0), (Cancelled, 0)]
    );
    assert_eq!((&*jobs[0].progress.as_ref().unwrap().message, &*jobs[4].errors[0].error), ("half", "it's \\ broken"));
    assert_eq!(store.rows("SELECT id FROM jobs").len(), 8 + 2 + 1, "two follow-ups and a compensation");
    assert!(store.ok(|tx| state::read(tx, "k")).value.is_some());
}

fn a_follow_up_may_have_the_key_of_a_job_that_ends_with_it(store: &Fixture) {
    let id = store.add(keyed("k"));
    let written = store.write(vec![Write::Outcome(store.take(1, 1).remove(0), done_with(vec![keyed("k")], vec![]))]);
    assert!(matches!(&written[..], [Ok(next)] if next[0] > id && store.job(next[0]).state == Ready));
}

fn repeated_effects_get_the_first_answer(store: &Fixture) {
    store.join(1);
    let effects = effects(vec![job(0)], vec![write("k", Some(0))]);
    let writes =
        vec![Write::Effects { id: 7, fence: Fence::Host(1), effects, once: None }, follow_up(8, Fence::Host(1))];
    let first = store.write(writes.clone());
    store.silence(1);
    store.rescue();
    assert_eq!(store.write(writes.clone()), first, "also once its fence is void");
    assert_eq!(first, Vec::from_iter(store.take(2, 9).iter().map(|claim| Ok(vec![claim.id]))));

    store.ask(Request::Write(WriteBatch { acknowledged: vec![7], ..WriteBatch::default() })).unwrap();
    assert_eq!(store.write(writes.clone()), [Err(ErrorKind::NotFound), first[1].clone()]);
    store.advance(25 * LEASE);
    store.sweep(0);
    assert_eq!(store.write(writes), vec![Err(ErrorKind::NotFound); 2]);
}

fn a_repeated_call_is_sent_once(store: &Fixture) {
    store.join(1);
    let request = |host| calls::Request { job: job(0), attempts: 1, timeout: LEASE, fence: Some(Fence::Host(host)) };
    let [first, again] = [(); 2].map(|()| store.ok(move |tx| calls::send_once(tx, 7, &[request(2), request(1)], 5)));
    assert_eq!(first, again);
    assert!(matches!(store.take(1, 9)[..], [Claim { id, .. }] if first == [Err(calls::Refusal::ClaimLost), Ok(id)]));
}

fn trips(store: &Fixture, request: Request) -> usize {
    count_calls(store, request, |_| true)
}

/// A statement that gives nothing back goes with the next that does.
fn answers(store: &Fixture, request: Request) -> usize {
    count_calls(store, request, is_answered)
}

fn is_answered(call: &str) -> bool {
    !call.starts_with("execute")
}

fn count_calls(store: &Fixture, request: Request, counts: fn(&str) -> bool) -> usize {
    count_calls_of(store, counts, |tx| {
        let reply = execute(tx, &request).unwrap();
        assert!(!matches!(&reply, Reply::Write(written) if written.iter().any(Result::is_err)), "{reply:?}");
    })
}

fn count_calls_of(store: &Fixture, counts: fn(&str) -> bool, op: impl FnOnce(&mut Tx)) -> usize {
    let (mut db, trips) = (store.connect(), Cell::new(0));
    let mut db = CountingDriver { inner: &mut *db, calls: &trips, is_counted: counts };
    let now = db.begin(Access::WRITE).unwrap();
    let cursors = Default::default();
    let mut tx = Tx::new(&mut db, &cursors, Default::default(), now, crate::store::random_id() as u64);
    op(&mut tx);
    workflows::settle(&mut tx).unwrap();
    tx.commit().unwrap();
    trips.get()
}

fn round_trips_do_not_grow(store: &Fixture) {
    let of_size = |size: usize| {
        let name = |place| format!("{size}-{place}");
        let calls: Vec<_> =
            (0..8 * size).map(|_| calls::Request { job: job(0), attempts: 1, timeout: LEASE, fence: None }).collect();
        store.ok(move |tx| calls::send(tx, 7, &calls));
        let write = |(place, claim): (usize, Claim)| match place % 8 {
            0 => success(&claim),
            1 => Write::Outcome(claim, done_with(vec![Job { queue: name(place), ..keyed("k") }; 2], vec![])),
            2 => Write::Outcome(claim, done_with(vec![], vec![write(&name(place), Some(0)), write("shared", None)])),
            3 => Write::Outcome(claim, failure(Some(LEASE))),
            4 => Write::Outcome(claim, failure(None)),
            5 => Write::Outcome(claim, Outcome::Later(LEASE)),
            6 => Write::Progress(claim, Progress { fraction: 0.0, message: String::new() }),
            _ => follow_up(claim.id, fence(&claim)),
        };
        let written = trips(
            store,
            Request::Write(write_batch(store.take(1, 8 * size).into_iter().enumerate().map(write).collect())),
        );

        let member = |place| crate::NewJob::new("grouped", &()).group(name(place)).batch(name(place)).key(name(place));
        block_on(store.client().enqueue_all((0..size).map(member))).unwrap();
        let claims = vec![ClaimRequest {
            queue: "grouped".into(),
            room: size,
            ahead: 0,
            limits: Limits::default(),
            chunk: None,
        }];
        store.join(5);
        let grouped =
            trips(store, Request::Fetch(FetchRequest { owner: 5, slots: size, claims, ..Default::default() }));
        let left = trips(store, Request::Leave(5, None));

        let ticks = || Request::Tick((0..size).map(|place| hourly(&name(place))).collect());
        store.ask(ticks()).unwrap();
        store.rows("UPDATE schedules SET next_at = 0");
        let ticked = trips(store, ticks());

        for _ in 0..size {
            store.ok(|tx| claim_remotely(tx, crate::store::random_id())).unwrap();
        }
        store.rows("UPDATE hosts SET beat_at = 0");
        let rescued = trips(
            store,
            Request::Rescue(Rescue { rescuer: 0, steady: LEASE, writable_at: i64::MAX, skips_search: false }),
        );

        block_on(crate::Client::new(store.store.clone()).cancel_all(&Default::default())).unwrap();
        // What a sweep does with these depends on how much time has passed.
        store.rows("DELETE FROM samples");
        store.rows("DELETE FROM group_changes");
        let swept = trips(store, Request::Sweep(Sweep::default()));
        assert!(store.rows("SELECT id FROM jobs").is_empty());
        store.rows("DELETE FROM turns");
        [written, grouped, left, ticked, rescued, swept]
    };
    store.sweep(0);
    assert_eq!(of_size(2), of_size(40));
}

pub(super) fn saving(claim: Claim, entries: Vec<Entry>, halt: Halt) -> Write {
    Write::Outcome(claim, Outcome::Halted(Save { id: 1, entries, ..Save::default() }.into(), halt))
}

fn round_trips_do_not_grow_with_the_instances(store: &Fixture) {
    let entry = |event, kind: &str, starts: Option<Starts>| Entry {
        kind: Some(kind.into()),
        starts: starts.map(Box::new),
        undo: (event == event::DONE).then(|| job(0).into()),
        ..Entry::new(event, Some(kind))
    };
    let of_size = |size: usize| {
        let keys = Vec::from_iter((0..6 * size).map(|place| format!("{size}-{place}")));
        for key in keys.clone() {
            store.ok(move |tx| start(tx, &key, &job(0)));
        }
        let claims = store.take(1, keys.len());
        let queries =
            || Request::Journals(claims.iter().map(|it| Query { job: it.id, wants: JournalPart::Instance }).collect());
        let save = |id, entries: Vec<Entry>| {
            let open =
                entries.iter().filter(|entry| entry.event == event::WAITING).flat_map(|entry| entry.kind.clone());
            let open = open.map(|kind| Open {
                step: kind.clone(),
                kind,
                since: 0,
                until: None,
                on_timeout: None,
                deadline: None,
            });
            Box::new(Save { id, after: id - 1, open: open.collect(), entries, ..Save::default() })
        };
        let first = |(claim, key): (&Claim, &String)| {
            let child = Starts::Child(Start { key: format!("{key}+"), job: job(0), detached: false });
            let entries = vec![
                entry(event::DONE, "step", None),
                entry(event::WAITING, "call to q", Some(Starts::Call(job(0)))),
                entry(event::WAITING, "child q", Some(child)),
                entry(event::WAITING, "batch", Some(Starts::Members { jobs: vec![job(0)], fails_fast: true })),
            ];
            Write::Save(claim.clone(), save(1, entries))
        };
        let saved = answers(store, Request::Write(write_batch(claims.iter().zip(&keys).map(first).collect())));
        let read = answers(store, queries());
        let last = |(place, claim): (usize, &Claim)| {
            let mut save = save(2, vec![entry(event::WAITING, "call to other", Some(Starts::Call(job(0))))]);
            save.withdrawn = vec!["call to q".into(), "child q".into(), "batch".into()];
            let halt = match place % 6 {
                0 => Halt::Waiting(None),
                1 => Halt::Done(None),
                2 => Halt::Failed { error: "no".into(), step: None },
                3 => Halt::TimedOut("late".into()),
                4 => Halt::Parked(Default::default()),
                _ => Halt::Restart(Default::default()),
            };
            Write::Outcome(claim.clone(), Outcome::Halted(save, halt))
        };
        let halted = answers(store, Request::Write(write_batch(claims.iter().enumerate().map(last).collect())));
        let others = store.take(1, 100 * size);
        let answered = answers(store, Request::Write(write_batch(others.iter().map(success).collect())));
        let woken = Vec::from_iter(
            store.take(1, 100 * size).iter().map(|it| Query { job: it.id, wants: JournalPart::Instance }),
        );
        assert_eq!(woken.len(), size);
        [saved, read, halted, answered, answers(store, Request::Journals(woken))]
    };
    assert_eq!(of_size(2), of_size(20));
}

fn round_trips_do_not_grow_with_signals_and_failed_compensations(store: &Fixture) {
    let of_size = |size: usize| {
        let keys = Vec::from_iter((0..size).map(|place| format!("{size}-{place}")));
        for key in keys.clone() {
            store.ok(move |tx| start(tx, &key, &job(0)));
        }
        let go = |key: &str| Signal { workflow: "q".into(), key: key.into(), name: "go".into(), data: job(0).payload };
        let signals = Vec::from_iter(keys.iter().map(|key| go(key)).chain([go("nobody")]));
        let signalled = count_calls_of(store, is_answered, |tx| {
            let mut sent = workflows::signal_each(tx, &Vec::from_iter(&signals)).unwrap();
            assert_eq!(sent.pop().unwrap().err().map(|error| error.kind()), Some(ErrorKind::NotFound));
            let sent = Vec::from_iter(signals.iter().zip(sent.into_iter().map(Result::unwrap)));
            let fates = crate::store::views::signals::fates(tx, &sent).unwrap();
            let is_kept =
                |(fate, key): (&Fate, &String)| matches!(fate, Fate::Kept { instance, .. } if instance.key == *key);
            assert!(fates.len() == size && fates.iter().zip(&keys).all(is_kept));
        });

        let step = Entry { undo: Some(job(0).into()), ..Entry::new(event::DONE, Some("book")) };
        let fail = |claim| saving(claim, vec![step.clone()], Halt::Failed { error: "no".into(), step: None });
        store.write(store.take(1, size).into_iter().map(fail).collect());
        let dead = store.take(1, size).into_iter().map(|claim| Write::Outcome(claim, failure(None)));
        let undone = answers(store, Request::Write(write_batch(dead.collect())));
        [signalled, undone]
    };
    assert_eq!(of_size(2), of_size(20));
    assert_eq!(store.rows("SELECT id FROM workflows WHERE undo_errors LIKE '%\"book\" failed%'").len(), 22);
}

fn a_save_takes_effect_once_and_in_order(store: &Fixture) {
    let id = store.ok(|tx| start(tx, "k", &job(0)));
    let claim = store.take(1, 1).remove(0);
    let save = |id, after| {
        let entries = vec![Entry::new(event::DONE, Some(&format!("step-{id}")))];
        let save = Save { id, after, entries, jobs: vec![job(0)], ..Save::default() };
        reply!(store, Write, write_batch(vec![Write::Save(claim.clone(), save.into())]))
            .remove(0)
            .map(drop)
            .map_err(|it| it.kind())
    };
    let conflict = Err(ErrorKind::Conflict);
    assert_eq!(
        [save(7, 0), save(7, 0), save(9, 8), save(8, 7), save(7, 0)],
        [Ok(()), Ok(()), conflict, Ok(()), conflict]
    );
    assert_eq!((journal(store, id).history.len(), store.take(1, 9).len()), (2, 2));
}

fn a_retry_forgets_only_the_failure_that_was_returned(store: &Fixture) {
    let step = |name: &str, error: Option<&str>| Entry {
        event: if error.is_some() { event::FAILED } else { event::DONE }.into(),
        step: Some(name.into()),
        kind: Some("step".into()),
        error: error.map(Into::into),
        ..Entry::default()
    };
    for (last, error, returned, kept) in [
        (None, "in other words", Some("pay"), "tidy"),
        (None, r#""pay" failed: no funds"#, None, "pay tidy"),
        (Some("no broom"), "the last has failed", Some("tidy"), "pay"),
        (Some("no broom"), "both have failed", Some("pay"), ""),
    ] {
        store.ok(move |tx| start(tx, error, &job(0)));
        let entries = vec![step("pay", Some("no funds")), step("tidy", last)];
        let halt = Halt::Failed { error: error.into(), step: returned.map(Into::into) };
        store.write(vec![saving(store.take(1, 1).remove(0), entries, halt)]);
        store.ok(move |tx| workflows::retry(tx, "q", error));
        let live = journal(store, store.take(1, 1)[0].id).history.into_iter().filter(|entry| !entry.is_undone);
        assert_eq!(Vec::from_iter(live.flat_map(|entry| entry.step)).join(" "), kept, "{error}");
    }
}

#[test]
fn a_seed_decides_a_simulated_store() {
    let version = |seed| {
        let mut store = Simulated::new(seed);
        store.run(5, |tx| submit(tx, &[job(0)]).and(state::write(tx, &[write("k", None)]))).unwrap();
        store.run(6, |tx| submit(tx, &[job(0)]).and(state::write(tx, &[write("k", Some(0))]))).unwrap_err();
        assert_eq!(store.ints("SELECT created_at FROM jobs"), [[Some(5)]]);
        store.ints("SELECT version FROM state")
    };
    assert!(version(1) == version(1) && version(1) != version(2));
}

//! What is emitted, and what followers read.

use std::cell::Cell;

use workrole_plugin::__private::{limits::STREAM_VALUES, protocol::Progress};

use super::{counting::CountingDriver, *};
use crate::store::{
    history::{Halt, PlacedValue, Save},
    random_id,
    streams::{Page, PageRequest, Subject, pages},
};

on_both_stores!(
    a_job_that_emits_nothing_has_events_and_no_rows,
    events_keep_their_numbers_when_a_value_follows_them,
    a_repeat_and_a_void_claim_add_nothing,
    a_run_that_follows_a_hand_back_is_marked,
    a_job_that_is_retried_by_hand_goes_on_after_its_last_state,
    a_page_is_bounded,
    a_full_stream_refuses_a_new_run,
    an_instance_keeps_its_stream_beyond_its_job,
    a_restart_makes_room,
    a_thousand_followers_cost_the_round_trips_of_ten,
);

pub(super) fn emit(claim: &Claim, run: i64, values: &[&str]) -> Write {
    let values = values.iter().map(|value| value.to_string()).collect();
    let emit = Emit { id: random_id(), stream: claim.id, run, is_first: true, step: None, values };
    Write::Emit(claim.clone(), emit.into())
}

fn progress(claim: &Claim, message: &str) -> Write {
    Write::Progress(claim.clone(), Progress { fraction: 0.5, message: message.into() })
}

fn want(id: JobId, after: i64) -> PageRequest {
    PageRequest { subject: Subject::Id(id), after, is_live: false }
}

fn page(store: &Fixture, id: JobId, after: i64) -> Page {
    store.ok(move |tx| pages(tx, &[want(id, after)], &[])?.remove(0))
}

/// Like `1 emitted 7, 2 retrying`.
fn story(store: &Fixture, id: JobId, after: i64) -> String {
    let line = |it: &crate::Event| match it.is_emitted() {
        true => format!("{} emitted {}", it.n, it.data),
        false => format!("{} {}", it.n, it.event),
    };
    Vec::from_iter(page(store, id, after).events.iter().map(line)).join(", ")
}

fn next(store: &Fixture) -> Claim {
    store.promote();
    store.take(1, 1).remove(0)
}

fn a_job_that_emits_nothing_has_events_and_no_rows(store: &Fixture) {
    let (id, claim) = (store.add(job(0)), next(store));
    assert_eq!(story(store, id, 0), "");
    store.write(vec![progress(&claim, "early"), Write::Outcome(claim, failure(Some(0)))]);
    assert_eq!(story(store, id, 0), "1 progress, 2 retrying");
    let claim = next(store);
    store.write(vec![progress(&claim, "late"), success(&claim)]);
    let data = Vec::from_iter(page(store, id, 0).events.iter().map(|it| (it.n, it.data.decode().unwrap())));
    let retrying = json!({"attempt": 1, "error": "it's \\ broken", "step": null});
    assert_eq!(data, [(2, retrying), (3, json!({"fraction": 0.5, "message": "late"})), (4, json!(claim.token))]);
    assert_eq!((story(store, id, 3), story(store, id, 4)), ("4 done".into(), String::new()));
    assert!(page(store, id, 4).is_last);
    assert_eq!(store.number("SELECT count(*) FROM streams"), 0);
}

fn events_keep_their_numbers_when_a_value_follows_them(store: &Fixture) {
    let (id, claim) = (store.add(job(0)), next(store));
    store.write(vec![emit(&claim, 1, &["1", "2"]), progress(&claim, "")]);
    store.end_run(&claim, failure(Some(0))).unwrap();
    let before = story(store, id, 0);
    assert_eq!(before, "1 emitted 1, 2 emitted 2, 3 progress, 4 retrying");
    let claim = next(store);
    store.write(vec![emit(&claim, 2, &["[\n3]"]), Write::Outcome(claim, failure(None))]);
    assert_eq!(story(store, id, 0), format!("{before}, 5 emitted [ 3], 6 dead"));
    assert_eq!(page(store, id, 5).events[0].data.as_str(), json!({"error": "it's \\ broken"}).to_string());
}

fn a_repeat_and_a_void_claim_add_nothing(store: &Fixture) {
    let (id, claim) = (store.add(job(0)), next(store));
    let write = emit(&claim, 1, &["1"]);
    assert_eq!([store.write(vec![write.clone()]), store.write(vec![write])].concat(), [Ok(vec![]), Ok(vec![])]);
    store.succeed(std::slice::from_ref(&claim));
    assert_eq!(store.write(vec![emit(&claim, 1, &["2"])]), [Err(ErrorKind::NotFound)]);
    assert_eq!(story(store, id, 0), "1 emitted 1, 2 done");
}

fn a_run_that_follows_a_hand_back_is_marked(store: &Fixture) {
    let (id, claim) = (store.add(job(0)), next(store));
    store.write(vec![emit(&claim, 1, &["1"]), progress(&claim, ""), Write::Outcome(claim, Outcome::HandBack)]);
    store.write(vec![emit(&next(store), 2, &["1"])]);
    assert_eq!(story(store, id, 0), "1 emitted 1, 2 progress, 3 retrying, 4 emitted 1");
}

fn a_job_that_is_retried_by_hand_goes_on_after_its_last_state(store: &Fixture) {
    let id = store.add(job(0));
    block_on(store.client().cancel(id)).unwrap();
    assert_eq!(story(store, id, 0), "1 cancelled");
    block_on(store.client().retry(id)).unwrap();
    let claim = next(store);
    store.write(vec![emit(&claim, 1, &["1"]), Write::Outcome(claim, failure(None))]);
    assert_eq!(story(store, id, 1), "2 emitted 1, 3 dead");
    block_on(store.client().retry(id)).unwrap();
    let claim = store.take(1, 1).remove(0);
    store.write(vec![emit(&claim, 2, &["2"])]);
    assert_eq!(story(store, id, 2), "3 retrying, 4 emitted 2");
}

fn a_page_is_bounded(store: &Fixture) {
    let (id, claim) = (store.add(job(0)), next(store));
    let (large, small) = (json!("x".repeat(100_000)).to_string(), ["0"; 1500]);
    store.write(vec![emit(&claim, 1, &[&[&*large; 2][..], &small].concat()), success(&claim)]);
    let sizes = [0, 1, 1001].map(|after| page(store, id, after)).map(|it| (it.events.len(), it.has_more, it.is_last));
    assert_eq!(sizes, [(1, true, false), (1000, true, false), (502, false, true)]);
}

fn a_full_stream_refuses_a_new_run(store: &Fixture) {
    let (id, claim) = (store.add(job(0)), next(store));
    store.write(vec![emit(&claim, 1, &["1"])]);
    store.rows(&format!("UPDATE streams SET emitted = {STREAM_VALUES}"));
    assert_eq!(store.write(vec![emit(&claim, 2, &["2"])]), [Err(ErrorKind::Invalid)]);
    assert_eq!(story(store, id, 0), "1 emitted 1");
}

/// Saves values at these places, each of which is its own value.
fn save(store: &Fixture, claim: &Claim, places: &[u32], halt: Option<Halt>) -> Result<(), ErrorKind> {
    let values = places.iter().map(|place| PlacedValue { place: format!("+{place}"), value: place.to_string() });
    let after = journal(store, claim.id).version.last_save;
    let save = Box::new(Save { id: random_id(), after, values: values.collect(), ..Save::default() });
    match halt {
        Some(halt) => store.end_run(claim, Outcome::Halted(save, halt)),
        None => store.write(vec![Write::Save(claim.clone(), save)]).remove(0).map(drop),
    }
}

fn an_instance_keeps_its_stream_beyond_its_job(store: &Fixture) {
    let (id, claim) = (store.ok(|tx| start(tx, "k", &job(0))), next(store));
    save(store, &claim, &[1], None).unwrap();
    save(store, &claim, &[1, 2], Some(Halt::Done(None))).unwrap();
    store.advance(10);
    store.sweep(0);
    assert_eq!(store.number("SELECT count(*) FROM jobs"), 0);
    assert_eq!(story(store, id, 0), "1 emitted 1, 2 emitted 2, 3 done");
    store.advance(2 * LEASE);
    store.sweep(0);
    assert_eq!(store.number("SELECT count(*) FROM streams"), 0);
}

fn a_restart_makes_room(store: &Fixture) {
    let (id, claim) = (store.ok(|tx| start(tx, "k", &job(0))), next(store));
    save(store, &claim, &[1, 2, 3], None).unwrap();
    store.rows(&format!("UPDATE streams SET emitted = emitted + {STREAM_VALUES} WHERE number > 1"));
    assert_eq!(save(store, &claim, &[4], None), Err(ErrorKind::Invalid));
    save(store, &claim, &[3], Some(Halt::Restart(Json::default().0))).unwrap();
    save(store, &next(store), &[3], None).unwrap();
    assert_eq!(story(store, id, 0), "2 emitted 2, 3 emitted 3, 4 emitted 3");
}

fn a_thousand_followers_cost_the_round_trips_of_ten(store: &Fixture) {
    let trips = |followers: usize| {
        let ids = store.add_all(vec![job(0); followers]);
        let claims = store.take(1, followers);
        store.write(claims.iter().flat_map(|claim| [emit(claim, 1, &["1"]), progress(claim, "")]).collect());
        let (failing, succeeding) = claims.split_at(followers / 2);
        store.write(failing.iter().map(|claim| Write::Outcome(claim.clone(), failure(Some(LEASE)))).collect());
        store.succeed(succeeding);

        let (mut db, trips) = (store.connect(), Cell::new(0));
        let mut db = CountingDriver { inner: &mut *db, calls: &trips, is_counted: |_| true };
        let (now, cursors) = (db.begin(Access::Read).unwrap(), Default::default());
        let mut tx = Tx::new(&mut db, &cursors, Default::default(), now, 0);
        let pages = pages(&mut tx, &Vec::from_iter(ids.iter().map(|id| want(*id, 0))), &[]).unwrap();
        assert_eq!(pages.iter().flatten().map(|page| page.events.len()).sum::<usize>(), 3 * followers);
        tx.commit().unwrap();
        trips.get()
    };
    assert_eq!(trips(10), trips(1000));
}

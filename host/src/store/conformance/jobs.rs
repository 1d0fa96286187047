//! Jobs from their enqueue to their removal.

use std::{sync::mpsc, time::Duration};

use workrole_plugin::__private::protocol::Job;

use super::*;
use crate::{InstanceFilter, InstanceState, JobFilter, JobState::*};

on_both_stores!(
    a_circle_of_compensations_ends,
    an_unreadable_job_is_set_aside_and_holds_no_other,
    payloads_come_back_as_they_went_in,
    a_key_is_unique_while_unfinished,
    the_stores_clock_decides_what_is_due,
    an_outcome_is_all_or_nothing,
    failures_use_attempts_and_end_in_compensation,
    retention_reuses_no_id_and_keeps_an_awaited_reply,
    a_request_expires_unstarted,
    lists_filter_and_page,
    racing_writers_lose_no_update,
    a_tick_fires_once_among_hosts,
    a_workflow_is_started_signalled_and_cancelled,
    a_commit_wakes_another_process,
    a_large_payload_goes_with_its_job,
    a_burst_of_due_jobs_overtakes_no_urgent_one,
    names_that_are_gone_are_forgotten,
    a_panic_fails_only_its_operation,
    a_broken_constraint_is_not_tried_again,
    a_column_that_does_not_fit_is_an_error,
    cancelling_all_takes_every_match_that_moves_meanwhile,
    retrying_all_counts_what_it_has_changed,
);

fn payloads_come_back_as_they_went_in(store: &Fixture) {
    let payloads = ["9007199254740993", "18446744073709551615", r#"{"b": 1.10, "a":"\u0000 é'\\", "b":1e400}"#];
    let added = store.add_all(payloads.map(job).into());
    assert!(added.is_sorted());
    assert_eq!(added.iter().map(|id| store.another().job(*id).payload.to_string()).collect::<Vec<_>>(), payloads);
    let taken = store.ok(|tx| take(tx, 1, 9, Limits::default()));
    assert_eq!(taken.jobs.iter().map(|job| &job.payload).collect::<Vec<_>>(), payloads);
}

fn a_key_is_unique_while_unfinished(store: &Fixture) {
    let first = store.add(keyed("a"));
    let elsewhere = Job { queue: "other".into(), ..keyed("a") };
    let batch = store.add_all(vec![keyed("a"), elsewhere, keyed("b"), job(1), keyed("b"), job(2)]);
    assert_eq!((batch[0], batch[2]), (first, batch[4]));
    assert_eq!(store.job(batch[1]).queue, "other");
    assert_eq!([3, 5].map(|at| store.job(batch[at]).payload.to_string()), ["1", "2"]);
    store.end_run(&store.take(1, 1)[0], failure(Some(LEASE))).unwrap();
    assert_eq!(store.add(keyed("a")), first, "it waits to retry");
    store.ok(move |tx| changes::cancel(tx, first));
    assert!(store.add(keyed("a")) > batch[5]);
    assert_eq!(store.run(move |tx| changes::retry(tx, first)), Err(ErrorKind::Conflict));
}

fn the_stores_clock_decides_what_is_due(store: &Fixture) {
    store.join(1);
    let id = store.add(Job { delay: 100 * LEASE, ..job(0) });
    let look = || store.fetch(FetchRequest { owner: 1, promote: true, ..FetchRequest::default() });
    assert_eq!((look().ready.len(), look().next_due), (0, store.job(id).run_at.map(|at| at.0)));
    store.another().advance(100 * LEASE);
    assert_eq!(store.status().queues[0].ready, 1);
    assert_eq!(look().ready, ["q"]);
    assert_eq!(store.rescue(), 0);
    assert!(!store.fetch(FetchRequest { owner: 1, ..FetchRequest::default() }).lost);
}

fn an_outcome_is_all_or_nothing(store: &Fixture) {
    let id = store.add(job(0));
    let claim = &store.take(1, 1)[0];
    let done = |expect| done_with(vec![job(1)], vec![write("a", None), write("b", Some(expect))]);
    let seen = || (store.job(id).state, store.rows("SELECT id FROM jobs").len(), store.ok(|tx| state::read(tx, "a")));
    assert_eq!(store.end_run(claim, done(7)), Err(ErrorKind::Conflict));
    assert!(matches!(seen(), (Running, 1, state) if state.value.is_none()));
    store.end_run(claim, done(0)).unwrap();
    assert_eq!(store.end_run(claim, done(0)), Err(ErrorKind::NotFound));
    assert!(matches!(seen(), (Done, 2, state) if state.value.as_ref().unwrap().0 == [0, 255]));

    // A fault of the store in one operation takes back its writes, and spares the others of its transaction.
    let broken = store.store.write(|tx| submit(tx, &[job(2)]).and_then(|_| number(tx, "SELECT nonsense")));
    let good = store.store.enqueue(vec![job(3)]);
    assert!(broken.wait().is_err() && good.wait().is_ok());
    assert_eq!(seen().1, 3);
}

fn failures_use_attempts_and_end_in_compensation(store: &Fixture) {
    let id = store.add(job("9007199254740993"));
    for outcome in [Outcome::Later(0), failure(Some(0)), failure(None)] {
        store.end_run(&store.take(1, 1)[0], outcome).unwrap();
    }
    let dead = store.job(id);
    assert_eq!((dead.state, dead.attempts, dead.errors.len()), (Dead, 2, 2));
    let undo = store.ok(|tx| views::jobs::list(tx, &JobFilter::default().queue("undo"), 9));
    assert!(undo.len() == 1 && undo[0].payload.as_str().contains(":9007199254740993,"), "{undo:?}");
    store.ok(move |tx| changes::retry(tx, id));
    assert!(matches!(store.job(id), job if (job.state, job.attempts, job.errors.len()) == (Ready, 0, 2)));
}

fn request(store: &Fixture, timeout: i64) -> JobId {
    let requests = [calls::Request { job: job(0), attempts: 1, timeout, fence: None }];
    store.ok(move |tx| calls::send(tx, 7, &requests)).remove(0).unwrap()
}

fn answers(store: &Fixture) -> Vec<Result<String, String>> {
    store
        .ok(|tx| calls::replies(tx, 7))
        .replies
        .into_iter()
        .map(|reply| reply.answer.map_err(|error| error.to_string()))
        .collect()
}

fn retention_reuses_no_id_and_keeps_an_awaited_reply(store: &Fixture) {
    let id = request(store, LEASE);
    let claims = store.take(1, 1);
    store.succeed(&claims);
    store.sweep(LEASE);
    assert_eq!(store.job(id).state, Done);
    store.sweep(0);
    assert!(store.rows("SELECT id FROM jobs").is_empty());
    assert_eq!(answers(store), [Ok(claims[0].token.to_string())]);
    assert!(store.another().add(job(0)) > id);
    store.advance(2 * LEASE);
    store.sweep(0);
    assert_eq!(answers(store), []);
}

fn a_request_expires_unstarted(store: &Fixture) {
    let [claimed, swept, abandoned] = [1, 1, 9 * LEASE].map(|timeout| request(store, timeout));
    store.advance(2);
    assert!(store.take(1, 1).is_empty());
    store.sweep(LEASE);
    assert!(store.ok(move |tx| calls::redirect(tx, &[abandoned], 8)).contains(&abandoned));
    store.ok(move |tx| calls::abandon(tx, 8, &[abandoned]));
    assert_eq!([claimed, swept, abandoned].map(|id| store.job(id).state), [Cancelled; 3]);
    assert!(matches!(answers(store)[..], [Err(_), Err(_)]));
}

fn lists_filter_and_page(store: &Fixture) {
    let added = store.add_all(vec![job(r#""50%""#), keyed("needle"), Job { delay: LEASE, ..job(0) }, job(0)]);
    store.succeed(&store.take(1, 1));
    let list = |filter: JobFilter| {
        let found = store.ok(move |tx| views::jobs::list(tx, &filter, 3));
        found.iter().map(|job| added.binary_search(&job.id).unwrap()).collect::<Vec<_>>()
    };
    let all = JobFilter::default;
    assert_eq!(list(all()), [3, 2, 1]);
    assert_eq!(list(all().queue("q").before(added[2])), [1, 0]);
    assert_eq!(list(all().state(Ready)), [3, 1]);
    assert_eq!([all().state(Scheduled), all().search("%"), all().search("needle")].map(list), [[2], [0], [1]]);
    assert!(store.status().queues[0].oldest_ready_ms.is_some());
}

fn racing_writers_lose_no_update(store: &Fixture) {
    let won = super::claims::race(store, |store, _| {
        let attempt = |_: &i32| {
            let version = store.ok(|tx| state::read(tx, "k")).version;
            let written = store.run(move |tx| state::write(tx, &[write("k", Some(version))]));
            assert!(matches!(written, Ok(()) | Err(ErrorKind::Conflict)), "{written:?}");
            written.ok().map(|()| version)
        };
        [0; 20].iter().filter_map(attempt).collect()
    });
    assert!(!won.is_empty() && won.is_sorted_by(|a, b| a < b), "two writers replaced one version");
}

fn a_tick_fires_once_among_hosts(store: &Fixture) {
    let tick = |store: &Fixture, _| vec![store.ok(|tx| schedules::tick(tx, &[hourly("q")]))[0]];
    tick(store, 0);
    store.advance(100 * LEASE);
    let next = super::claims::race(store, tick);
    assert_eq!(next.first(), next.last());
    assert_eq!(store.take(1, 9).len(), 1);
}

fn a_workflow_is_started_signalled_and_cancelled(store: &Fixture) {
    let started = super::claims::race(store, |store, _| vec![store.ok(|tx| start(tx, "k", &job(1)))]);
    let id = started[0];
    assert_eq!(started.last(), Some(&id));
    store.ok(|tx| signal(tx, "q", "k", "go", "2"));
    assert_eq!(journal(store, id).inbox[0].data, "2");
    store.ok(|tx| workflows::cancel(tx, "q", "k"));
    assert_eq!(store.ok(|tx| instances::show(tx, "q", "k")).state, InstanceState::Cancelled);
    let listed = || store.ok(|tx| instances::list(tx, &InstanceFilter::default(), 9)).len();
    assert_eq!(listed(), 1);
    store.advance(2 * LEASE);
    store.sweep(0);
    assert_eq!(listed(), 0);
}

fn a_large_payload_goes_with_its_job(store: &Fixture) {
    let payload = format!("\"{}needle\"", "x".repeat(1000));
    let id = store.add(job(&payload));
    let found = || store.ok(|tx| views::jobs::list(tx, &JobFilter::default().queue("q").search("needle"), 9));
    assert_eq!(found()[0].payload.as_str(), payload);
    let taken = store.ok(|tx| take(tx, 1, 1, Limits::default())).jobs.remove(0);
    assert_eq!((&taken.payload, found()[0].id), (&payload, id));
    store.end_run(&taken.claim, failure(None)).unwrap();
    assert!(found()[0].payload.as_str() == payload && store.job(id + 1).payload.as_str().contains(&payload));
    store.ok(move |tx| changes::cancel(tx, id + 1));
    store.advance(2 * LEASE);
    store.sweep(0);
    assert!(store.rows("SELECT id FROM jobs").is_empty());
}

fn a_burst_of_due_jobs_overtakes_no_urgent_one(store: &Fixture) {
    store.join(1);
    let due = |queue: &str, priority, delay| Job { queue: queue.into(), priority, delay, ..job(0) };
    store.add_all(vec![due("q", 0, LEASE); 4500]);
    let late = store.add_all(vec![due("q", 9, 9 * LEASE), due("q", 5, 2 * LEASE), due("urgent", 0, 2 * LEASE)]);
    store.advance(3 * LEASE);
    let promote = || store.fetch(FetchRequest { owner: 1, promote: true, ..FetchRequest::default() });
    assert_eq!(promote().ready, ["q", "urgent"]);
    assert_eq!(ids(&store.take(1, 1)), [late[1]]);
    for _ in 0..2 {
        promote();
    }
    assert_eq!(store.counts()[0].scheduled, 1);
}

fn names_that_are_gone_are_forgotten(store: &Fixture) {
    for name in ["gone", "back", "served", "waits"] {
        store.declare(json!({"name": name}));
    }
    let report = Some(crate::model::HostReport { works: vec!["served".into()], ..Default::default() });
    store.ask(Request::Heartbeat(Heartbeat { report, ..heartbeat(1) })).unwrap();
    store.add_all(vec![job(0), Job { queue: "waits".into(), ..job(0) }]);
    store.succeed(&store.take(1, 1));
    let names_after = |hours| {
        store.advance(hours * LEASE);
        store.sweep(0);
        let status = store.status();
        Vec::from_iter(status.queues.into_iter().map(|queue| queue.name)).join(" ")
    };
    assert_eq!([0, 2, 160].map(names_after), ["back gone q served waits"; 3]);
    store.declare(json!({"name": "back"}));
    assert_eq!(names_after(10), "back served waits");
}

#[test]
fn a_file_shrinks_after_a_burst() {
    Fixture::sqlite().test(|store| {
        let pages = || store.number("PRAGMA page_count");
        store.add_all(vec![job(format!("\"{}\"", "x".repeat(1 << 20))); 20]);
        block_on(crate::Client::new(store.store.clone()).cancel_all(&JobFilter::default())).unwrap();
        assert!(pages() > 5000);
        while reply!(store, Sweep, Sweep::default()).more {}
        assert!(pages() < 1100);
    });
}

fn a_panic_fails_only_its_operation(store: &Fixture) {
    let broken = store.store.write(|tx| submit(tx, &[job(0)]).map(|ids| ids[1]));
    let good = store.store.enqueue(vec![job(1)]);
    let error = broken.wait().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Failed && error.to_string().contains("panicked: index out of bounds"),
        "{error}"
    );
    assert_eq!([good.wait().unwrap()[0].id], *ids(&store.take(1, 9)));
}

fn a_broken_constraint_is_not_tried_again(store: &Fixture) {
    let twice = |tx: &mut Tx| {
        submit(tx, &[job(0)])?;
        let pause = crate::store::db::sql!("INSERT INTO pauses (work) VALUES ('q')");
        tx.execute(pause, &[])?;
        tx.execute(pause, &[])
    };
    assert_eq!(store.run(twice), Err(ErrorKind::Failed));
    assert!(store.take(1, 9).is_empty());
}

fn a_column_that_does_not_fit_is_an_error(store: &Fixture) {
    let id = store.add(job(0));
    store.rows("INSERT INTO attempts (job, used) SELECT id, -1 FROM jobs");
    let error = store.store.write(move |tx| views::jobs::show(tx, id)).wait().unwrap_err();
    assert!(error.kind() == ErrorKind::Failed && error.to_string().contains("used"), "{error}");

    store.ok(|tx| start(tx, "k", &job(1)));
    store.rows("UPDATE history SET live = 1, step = 'pay', undo = '{oops'");
    assert_eq!(store.run(|tx| workflows::cancel(tx, "q", "k")), Err(ErrorKind::Failed));
    assert_eq!(
        store.ok(|tx| instances::show(tx, "q", "k")).state,
        InstanceState::Running,
        "no compensation is skipped"
    );
}

fn cancelling_all_takes_every_match_that_moves_meanwhile(store: &Fixture) {
    store.add_all((0..3000).map(job).collect());
    for key in 0..3 {
        store.ok(move |tx| start(tx, &key.to_string(), &job(0)));
    }
    let other = store.add(Job { queue: "other".into(), ..job(0) });
    let (client, host) = (crate::Client::new(store.store.clone()), store.another());
    let cancelled = std::thread::scope(|scope| {
        let fail = |claim| Write::Outcome(claim, failure(Some(LEASE)));
        let cancelling = scope.spawn(|| block_on(client.cancel_all(&JobFilter::default().queue("q"))));
        while !cancelling.is_finished() {
            let failures =
                write_batch(host.take(1, 20).into_iter().filter(|claim| claim.workflow.is_none()).map(fail).collect());
            while host.ask(Request::Write(failures.clone())).is_err_and(|error| error.kind() == ErrorKind::Busy) {}
        }
        cancelling.join().unwrap()
    });
    store.ask(Request::Leave(1, None)).unwrap();
    assert_eq!((cancelled.unwrap(), store.counts()[1].cancelled), (3003, 3003));
    assert_eq!(store.job(other).state, Ready);
    assert_eq!(block_on(client.cancel_all(&JobFilter::default().queue("q"))).unwrap(), 0);
}

fn retrying_all_counts_what_it_has_changed(store: &Fixture) {
    let cancelled = |job| {
        let id = store.add(job);
        store.ok(move |tx| changes::cancel(tx, id));
        id
    };
    let added = [keyed("shared"), keyed("shared"), keyed("held"), job(0)].map(cancelled);
    store.add(keyed("held"));
    let client = crate::Client::new(store.store.clone());
    assert_eq!(block_on(client.retry_all(&JobFilter::default().state(Cancelled))).unwrap(), 2);
    assert_eq!(added.map(|id| store.job(id).state), [Cancelled, Ready, Cancelled, Ready]);
}

fn a_commit_wakes_another_process(store: &Fixture) {
    let (other, (sender, woken)) = (store.another(), mpsc::channel());
    other.add(job(0));
    let _listener = store.store.listen(move |wake| _ = sender.send(wake));
    // The first may only say that listening has begun.
    for _ in 0..2 {
        woken.try_iter().count();
        let heard = (0..600).find_map(|_| {
            other.add(job(0));
            woken.recv_timeout(Duration::from_millis(100)).ok()
        });
        assert!(heard.unwrap().jobs);
    }
    assert_eq!(store.store.listen_error(), None);
}

fn a_circle_of_compensations_ends(store: &Fixture) {
    store.add(job(0));
    let mut deaths = 0;
    while let Some(claim) = store.take(1, 1).pop().filter(|_| deaths < 9) {
        let failure = Failure { error: "no".into(), retry_in: None, own_process: false, compensate: Some("q".into()) };
        store.end_run(&claim, Outcome::Failed(failure)).unwrap();
        deaths += 1;
    }
    assert_eq!(deaths, 3);
}

fn an_unreadable_job_is_set_aside_and_holds_no_other(store: &Fixture) {
    let added = store.add_all((0..3).map(job).collect());
    store.rows(&format!("INSERT INTO attempts (job, used) VALUES ({}, -5)", added[1]));
    assert_eq!((ids(&store.take(1, 9)), store.take(1, 9).len()), (vec![added[0], added[2]], 0));
    store.rows("UPDATE attempts SET used = 0");
    assert!(store.job(added[1]).error.unwrap().contains("cannot read"));
    store.advance(3_600_000);
    store.promote();
    assert_eq!(ids(&store.take(1, 9)), [added[1]]);
}

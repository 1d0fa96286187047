//! The SQL functions for applications, and what their open transactions hold up.

use super::{postgres::*, server::psql, *};
use crate::{BatchState, InstanceState, NewJob};

fn call(store: &Fixture, call: &str) -> Result<String, String> {
    let output = psql(url(store)).args(["-c", &format!("SELECT * FROM workrole.{call}")]).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

fn enqueue(payload: &str, options: serde_json::Value) -> String {
    format!("enqueue_job('q', '\"{payload}\"', '{options}')")
}

fn submit(store: &Fixture, payload: &str, options: serde_json::Value) -> (JobId, bool) {
    let answer = call(store, &enqueue(payload, options)).unwrap();
    answer.split_once('|').map(|(id, created)| (id.parse().unwrap(), created == "t")).unwrap()
}

#[test]
fn a_job_has_its_options_as_by_any_other_road() {
    Fixture::postgres().test(|store| {
        let options = json!({"priority": 3, "delay": "90s", "key": "k", "group": "a b", "batch": "b", "expires": "2h 30m",
                             "keep_key": "1d", "meta": {"é": "1"}, "on_duplicate": "KEEP", "at": null});
        let job = store.job(submit(store, "", options).0);
        let times = [job.run_at, job.expires_at].map(|at| at.unwrap().0 - job.created_at.0);
        assert_eq!((job.priority, times, job.group.unwrap(), &*job.meta["é"]), (3, [90_000, 9_000_000], "a b".into(), "1"));
        assert_eq!(block_on(store.client().batch("b")).unwrap().unfinished, 1);
        assert!(call(store, "enqueue_job('q', jsonb_build_object('n', 1))").is_ok());

        let meta = |count| BTreeMap::from_iter((0..count).map(|n: u8| (n.to_string(), "")));
        for (options, rule) in [
            (json!({"grup": "a"}), "unknown option \"grup\""),
            (json!({"group": ""}), "not a valid group"),
            (json!({"batch": "b".repeat(129)}), "not a valid batch"),
            (json!({"delay": 5}), "give a string"),
            (json!({"delay": "-5s"}), "not a duration"),
            (json!({"delay": "1s", "at": "2030-01-01T00:00:00Z"}), "give one"),
            (json!({"delay": "1h", "expires": "1m"}), "would expire before"),
            (json!({"on_duplicate": "replace"}), "it has none"),
            (json!({"key": "k", "on_duplicate": "merge"}), "use keep or replace"),
            (json!({"key": ["k"]}), "give a string"),
            (json!({"meta": {"n": 1}}), "must be a string"),
            (json!({"meta": meta(17)}), "over the limit of 16"),
            (json!([]), "JSON objects"),
        ] {
            let refused = call(store, &enqueue("", options));
            assert!(refused.as_ref().is_err_and(|error| error.contains(rule)), "{rule}: {refused:?}");
        }
    });
}

#[test]
fn a_key_is_replaced_kept_and_passed_on() {
    Fixture::postgres().test(|store| {
        let latest = |payload: &str| {
            submit(store, payload, json!({"key": "k", "on_duplicate": "replace", "keep_key": "1h", "group": "g"}))
        };
        let (first, _) = submit(store, "a", json!({"key": "k", "delay": "1h", "group": "g"}));
        assert_eq!(latest(&"b".repeat(300)), (first, false));
        let claims = store.take(1, 9);
        assert_eq!(store.job(claims[0].id).payload.as_str().len(), 302);
        let (next, created) = latest("c");
        assert!(created && latest("d") == (next, false) && store.next(9).is_empty());
        store.succeed(&claims);
        let claims = store.take(1, 9);
        store.succeed(&claims);
        assert_eq!(
            (store.job(claims[0].id).payload.as_str(), submit(store, "e", json!({"key": "k"}))),
            ("\"d\"", (next, false))
        );
        let (forced, _) = latest("f");
        let claims = store.take(1, 9);
        store.ok(move |tx| changes::cancel(tx, forced));
        assert!(submit(store, "g", json!({"key": "k"})).1);
        store.end_run(&claims[0], Outcome::HandBack).unwrap();
        assert_eq!(store.next(9), "g");
    });
}

#[test]
fn an_open_transaction_holds_up_no_claim_and_no_other_group_or_batch() {
    Fixture::postgres().test(|store| {
        store.declare(json!({"group_concurrency": 2}));
        store.submit(new("running").key("r").group("a").batch("b"));
        let running = store.take(1, 1);
        store.submit(new("locked").key("w").group("a"));
        store.submit(new("a").group("a"));
        let calls = [("r", "b"), ("w", "b"), ("new", "fresh")].map(|(key, batch)| {
            format!(
                "workrole.{}",
                enqueue("late", json!({"key": key, "on_duplicate": "replace", "group": "a", "batch": batch}))
            )
        });
        let mut application =
            open_transaction(store, &format!("SELECT 1 FROM {} a, {} b, {} c", calls[0], calls[1], calls[2]));

        store.submit(new("b").group("b").batch("other"));
        block_on(store.client().close_batch("other", Some(NewJob::new("last", "other")))).unwrap();
        block_on(store.client().close_batch("b", Some(NewJob::new("last", "b")))).unwrap();
        let claims = store.take(1, 9);
        assert!(claims.len() == 2 && store.succeed(&claims).is_empty() && store.succeed(&running).is_empty());
        store.sweep(LEASE);
        assert_eq!(store.payloads("last").len(), 1, "a batch has ended under a transaction that adds to it");

        application.commit(Wake::default()).unwrap();
        store.sweep(LEASE);
        assert_eq!(store.payloads("last").len(), 1);
        for _ in 0..2 {
            assert!(store.succeed(&store.take(1, 9)).is_empty());
        }
        assert_eq!(store.payloads("q").iter().filter(|payload| *payload == "late").count(), 3);
        assert!(
            store.payloads("last")[1]["done"] == 3
                && store.rows("SELECT id FROM job_states WHERE queue = 'q' AND state <> 'done'").is_empty()
        );
    });
}

#[test]
fn what_a_transaction_has_held_goes_on_after_its_rollback() {
    Fixture::postgres().test(|store| {
        store.declare(json!({"ordered": true}));
        store.submit(new("old").key("k").group("a"));
        let options = json!({"key": "k", "on_duplicate": "replace", "batch": "b"});
        store.submit(NewJob::new("other", &()).batch("b"));
        let mut application = open_transaction(store, &format!("SELECT 1 FROM workrole.{}", enqueue("new", options)));
        call(store, "close_batch('b', 'last', '7')").unwrap();
        block_on(store.client().cancel_all(&crate::JobFilter::default().batch("b"))).unwrap();
        store.sweep(LEASE);
        assert!(store.next(9).is_empty() && store.payloads("last").is_empty() && application.rollback());
        store.advance(1000);
        store.sweep(LEASE);
        assert_eq!(
            (store.promote().len(), store.next(9), &store.payloads("last")[0]["data"]),
            (2, "old".into(), &json!(7))
        );
        assert_eq!(block_on(store.client().batch("b")).unwrap().state, BatchState::Ended);
        assert!(call(store, &enqueue("", json!({"batch": "b"}))).unwrap_err().contains("is ended"));
    });
}

#[test]
fn a_workflow_is_started_and_signalled() {
    Fixture::postgres().test(|store| {
        let id = call(store, "start_workflow('q', 'k', jsonb_build_array(1))").unwrap();
        assert_eq!(call(store, "start_workflow('q', 'k')").unwrap(), id);
        let waits = crate::store::history::Halt::Waiting(None);
        store.write(vec![super::writes::saving(store.take(1, 1).remove(0), vec![], waits)]);
        call(store, "signal('q', 'k', 'go', '1.10')").unwrap();
        let journal = journal(store, store.take(1, 1)[0].id);
        assert_eq!((&*journal.inbox[0].name, &*journal.inbox[0].data, journal.version.received), ("go", "1.10", 1));
        let instance = block_on(store.client().workflow("q", "k")).unwrap();
        assert_eq!(
            (instance.state, instance.input.as_str(), instance.history.len()),
            (InstanceState::Running, "[1]", 2)
        );

        assert!(call(store, "signal('q', 'none', 'go')").unwrap_err().contains("has no instance"));
        block_on(store.client().cancel_workflow("q", "k")).unwrap();
        assert!(call(store, "signal('q', 'k', 'go')").unwrap_err().contains("takes no more signals"));
        store.declare(json!({}));
        assert!(call(store, "start_workflow('q', 'other')").unwrap_err().contains("is not a workflow"));
    });
}

#[test]
fn plans_made_for_empty_tables_read_no_other_groups_keys_or_batches() {
    Fixture::postgres().test(|store| {
        store.declare(json!({"ordered": true, "group_rate": "1000/s"}));
        server::sql(url(store), "VACUUM ANALYZE");
        for table in [
            "jobs",
            "scheduled",
            "ready",
            "claims",
            "outcomes",
            "attempts",
            "keys",
            "group_changes",
            "turns",
            "batches",
            "batch_changes",
            "permits",
        ] {
            server::sql(url(store), &format!("ALTER TABLE workrole.{table} SET (autovacuum_enabled = false)"));
        }
        let life_of_a_job = |tx: &mut Tx| {
            let job = new("").key("a").group("a").batch("a").priority(1).on_duplicate(crate::OnDuplicate::Replace);
            super::submit(tx, &[job.checked().unwrap()])?;
            let taken = take(tx, 1, 1, Limits::default())?.jobs;
            execute(tx, &Request::Write(write_batch(vec![success(&taken[0].claim)])))?;
            execute(tx, &Request::Fetch(FetchRequest { owner: 1, promote: true, ..FetchRequest::default() })).map(drop)
        };
        store.ok(life_of_a_job);
        let other = |n| new("").key(format!("z{n}")).group(format!("z{n}")).batch(format!("z{n}"));
        block_on(store.client().enqueue_all((0..6000).map(other))).unwrap();
        store.take(2, 2000);
        comes_to_read_few_rows(store, life_of_a_job);
    });
}

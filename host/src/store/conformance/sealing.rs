//! Encryption: which columns are sealed, whose keys a store takes, and what a process does that lacks one.

use std::{collections::BTreeSet, time::Duration};

use super::*;
use crate::{
    JobFilter, JobState, NewSchedule,
    store::{
        Key,
        db::sealing::{MARK, SEALED, is_sealed, key_of},
        history::{Entry, Halt, Starts, event},
    },
};

on_both_stores!(
    a_plain_value_may_look_sealed,
    a_value_is_sealed_once_and_never_the_same_way,
    a_search_finds_what_it_would_in_a_plain_store,
    only_who_has_the_key_may_add_values,
    plain_values_are_taken_while_a_host_without_keys_lives,
    what_has_a_missing_key_waits_and_holds_up_nothing,
    two_claims_get_past_a_backlog_with_a_missing_key,
    a_reply_with_a_missing_key_fails_only_its_call_and_is_kept,
    a_changed_value_is_refused_and_holds_up_nothing,
    resealing_leaves_nothing_with_another_key,
    what_has_a_lost_key_can_be_removed,
    what_has_a_lost_key_can_be_removed_after_its_host_has_died,
    a_parent_hears_that_a_child_with_a_lost_key_is_deleted,
);

/// Text that is no user's value: names, states, lists of ids, and what hosts declare.
const VISIBLE: &str = "
    alerts: queue
    attempts: cancelled_by
    audit: who via did what
    batches: name state step last_queue
    claims: queue grp stopping jobs
    counts: queue
    declarations: work info
    encryption: keys
    group_changes: queue names returned
    history: event step kind
    holds: grp work
    hosts: name state
    inbox: name
    jobs: queue grp key compensated
    keys: key queue
    limits: grp work rate
    one_time_runs: work version
    outcomes: queue state
    pauses: work
    permits: work grp
    properties: name
    ready: queue grp
    receipts: jobs
    retentions: work
    revisions: oldest_release
    samples: figures
    scheduled: queue grp
    schedules: work schedule
    state: key
    steps: name
    streams: place event
    token_secrets: token
    turns: queue grp
    unused: name
    user_schedules: name spec timezone queue grp
    workflows: name key state ending refused_by parent_step open failed_step
    works: name rate info";

#[test]
fn every_column_of_text_is_sealed_or_meant_to_be_visible() {
    let visible = VISIBLE.lines().filter_map(|line| line.trim().split_once(": "));
    let visible = Vec::from_iter(visible.flat_map(|(table, columns)| columns.split(' ').map(move |it| (table, it))));
    assert_eq!(visible.iter().find(|(_, column)| is_sealed(column)), None, "it would be opened; rename it");
    let sealed = SEALED.iter().flat_map(|table| table.columns.iter().map(|column| (table.name, *column)));
    let listed = BTreeSet::from_iter(sealed.chain(visible).map(|(table, column)| format!("{table}.{column}")));
    let sql = "SELECT tables.name || '.' || columns.name FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
               WHERE tables.type = 'table' AND columns.type IN ('TEXT', 'BLOB')";
    let found = Fixture::sqlite().ok(|tx| tx.driver().query_text(sql, &[])?.decode(String::from_row));
    let found = BTreeSet::from_iter(found);
    let odd = Vec::from_iter(found.symmetric_difference(&listed));
    assert!(odd.is_empty(), "a user's value belongs in SEALED, and any other text in VISIBLE: {odd:?}");
}

fn key(number: u8) -> Key {
    Key::parse(&format!("KEY_{number}"), &number.to_string().repeat(64)).unwrap()
}

/// The same store, as a process has it that has just started with these keys.
fn with_keys(store: &Fixture, numbers: &[u8]) -> Fixture {
    let keys = numbers.iter().copied().map(key).collect();
    let store = block_on(Store::open(store.store.location().clone(), OldStore::Upgrade, keys)).unwrap();
    Fixture { store, _folder: None }
}

/// The ids of the keys that the store's values have, with an empty one for plain values.
fn keys_in_use(store: &Fixture) -> BTreeSet<String> {
    let columns = SEALED.iter().flat_map(|table| table.columns.iter().map(|column| (table.name, column)));
    let cells = columns.flat_map(|(table, column)| store.rows(&format!("SELECT {column} FROM {table}"))).flatten();
    cells.filter_map(|cell| Some(key_of(cell.bytes()?).unwrap_or_default().to_owned())).collect()
}

fn fail(store: &Fixture, claim: &Claim, error: &str, retry_in: Option<i64>) {
    let failure = Failure { error: error.into(), retry_in, own_process: false, compensate: Some("undo".into()) };
    store.end_run(claim, Outcome::Failed(failure)).unwrap();
}

fn log(store: &Fixture, claim: &Claim, text: &str) {
    store.write(vec![Write::Log(claim.clone(), Log { attempt: 1, text: text.into(), cut: false }.into())]);
}

fn report(store: &Fixture, host: OwnerId) {
    reply!(store, Heartbeat, Heartbeat { report: Some(Default::default()), ..heartbeat(host) });
}

fn a_plain_value_may_look_sealed(store: &Fixture) {
    let sealed = crate::store::Sealer::new([key(1)].into()).seal("another's").unwrap().into_owned();
    let texts = [sealed, MARK.into(), format!("{MARK}$"), format!("{MARK}{MARK}$x")];
    let plant = |store: &Fixture, text: &String| {
        let id = store.add(job(0));
        let claim = store.take(1, 1).remove(0);
        log(store, &claim, text);
        fail(store, &claim, text, None);
        let write =
            protocol::Write { key: id.to_string(), value: Some(protocol::Bytes(text.clone().into())), expect: None };
        store.ok(move |tx| state::write(tx, std::slice::from_ref(&write)));
        (id, text.clone())
    };
    let check = |store: &Fixture, planted: &[(JobId, String)]| {
        for (id, text) in planted.iter().cloned() {
            assert_eq!(store.job(id).error.as_ref(), Some(&text));
            assert_eq!(store.ok(move |tx| views::jobs::logs(tx, id))[0].text, text);
            assert_eq!(store.ok(move |tx| state::read(tx, &id.to_string())).value.unwrap().0, text.as_bytes());
        }
    };
    let mut planted = Vec::from_iter(texts.iter().map(|text| plant(store, text)));
    check(store, &planted);
    let store = &with_keys(store, &[1]);
    planted.extend(texts.iter().map(|text| plant(store, text)));
    check(store, &planted);
    block_on(store.client().reseal()).unwrap();
    check(store, &planted);
}

fn a_value_is_sealed_once_and_never_the_same_way(store: &Fixture) {
    let store = &with_keys(store, &[1]);
    let ids = store.add_all(vec![job("18446744073709551617"); 2]);
    assert_eq!(store.number("SELECT count(DISTINCT payload) FROM jobs"), 2);
    for retry_in in [Some(0), None, None] {
        let claimed = store.ok(|tx| take(tx, 1, 1, Limits::default())).jobs.remove(0);
        assert_eq!((claimed.claim.id, &*claimed.payload), (ids[0], "18446744073709551617"));
        fail(store, &claimed.claim, "no", retry_in);
        block_on(store.client().retry(ids[0])).unwrap();
    }
    let undo = block_on(store.client().jobs(&JobFilter::default().queue("undo"), 1)).unwrap().remove(0);
    assert!(undo.payload.as_str().ends_with(r#""payload":18446744073709551617,"error":"no"}"#));

    let close = |data: &str| block_on(store.client().close_batch("b", Some(new(data)))).map(|batch| batch.then);
    assert_eq!([close("a").unwrap(), close("a").unwrap()], [Some("q".into()), Some("q".into())]);
    assert_eq!(close("b").unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(keys_in_use(store), [key(1).id].into());
}

fn a_search_finds_what_it_would_in_a_plain_store(store: &Fixture) {
    let in_payload = store.add(job(r#"{"name": "Zo\u00eb Needle"}"#));
    store.submit(new("").meta("who", "needle"));
    store.submit(new("").key("Needle"));
    store.add_all(vec![job(0); 5]);
    let claims = store.take(1, 8);
    store.succeed(&claims[..2]);
    let result = Some(Json::stored(r#""a needle""#.into()).0);
    store.end_run(&claims[3], Outcome::Done { result, effects: None }).unwrap();
    fail(store, &claims[4], "a Needle broke", Some(LEASE));
    log(store, &claims[5], "NEEDLE");
    let values = vec![r#""needle""#.into()];
    let emit = Emit { id: 1, stream: claims[6].id, run: 1, is_first: true, step: None, values };
    store.write(vec![Write::Emit(claims[6].clone(), emit.into())]);
    // More than a page, and more than a page's bytes.
    store.add_all((0..2100).map(|n| job(if n % 700 == 0 { r#""Needle""# } else { "0" })).collect());
    store.add_all(vec![job(format!(r#""{} Needle""#, "x".repeat(300_000))); 2]);

    let all = JobFilter::default;
    let filters = [
        all().find("needle"),
        all().find("zoë needle"),
        all().find(format!("#{in_payload}")),
        all().search("Needle"),
        all().search("Zoë"),
        all().search("broke").find("needle"),
        all().find("needle").state(JobState::Running),
        all().find("needle").before(1000),
        JobFilter { hides_payloads: true, ..all().find("needle") },
    ];
    let search = |store: &Fixture| {
        let searches = filters.iter().flat_map(|filter| [1, 3, 100].map(|limit| (filter.clone(), limit)));
        let search = |(filter, limit)| store.ok(move |tx| views::listing::ids(tx, &filter, JobState::ALL, limit));
        Vec::from_iter(searches.map(search))
    };
    let starts = |store: &Fixture| {
        let jobs = store.ok(|tx| views::jobs::list(tx, &JobFilter { is_brief: true, ..JobFilter::default() }, 9));
        Vec::from_iter(jobs.into_iter().map(|job| job.payload_start.unwrap()))
    };
    let (found, brief) = (search(store), starts(store));
    assert!(found.iter().all(|ids| !ids.is_empty()) && found[2].len() == 12, "{found:?}");
    let store = &with_keys(store, &[1]);
    block_on(store.client().reseal()).unwrap();
    assert_eq!((search(store), starts(store)), (found, brief));
}

fn only_who_has_the_key_may_add_values(store: &Fixture) {
    // It has just written, so PostgreSQL's short way is open to it.
    store.add(job(0));
    let id = with_keys(store, &[1]).add(job(1));
    for stranger in [store, &with_keys(store, &[2])] {
        let added = stranger.store.enqueue(vec![job(2)]).wait().map(drop);
        let shown = block_on(stranger.client().job(id)).map(drop);
        for refusal in [added, shown] {
            assert!(refusal.unwrap_err().to_string().contains(&key(1).to_string()));
        }
        assert!(block_on(stranger.client().reseal()).is_err());
        assert_eq!(stranger.run(|tx| take(tx, 1, 9, Limits::default())).unwrap_err(), ErrorKind::Config);
        let listed = block_on(stranger.client().jobs(&JobFilter::default(), 9)).unwrap();
        assert!(listed[0].redacted && listed[0].error.as_ref().unwrap().contains("KEY_1") && !listed[1].redacted);
    }
    assert_eq!(with_keys(store, &[1]).next(9), "0 1");
}

fn plain_values_are_taken_while_a_host_without_keys_lives(store: &Fixture) {
    report(store, 1);
    store.add(job(0));
    let claims = store.take(1, 1);
    let keyed = with_keys(store, &[1]);
    report(&keyed, 2);
    keyed.add(job(1));
    keyed.sweep(LEASE);
    assert!(store.succeed(&claims).is_empty());
    store.add(job(2));
    assert_eq!(store.next(9), "2");
    assert!(store.status().hosts.iter().any(|host| host.warnings.concat().contains("KEY_1")));
    assert_eq!(block_on(keyed.client().reseal()).unwrap_err().kind(), ErrorKind::Conflict);

    store.ask(Request::Leave(1, None)).unwrap();
    keyed.sweep(LEASE);
    assert!(store.store.enqueue(vec![job(3)]).wait().is_err());
}

fn what_has_a_missing_key_waits_and_holds_up_nothing(store: &Fixture) {
    let (old, both) = (with_keys(store, &[1]), with_keys(store, &[2, 1]));
    let waiting = old.add(job(1));
    let instance = old.ok(|tx| start(tx, "k", &job(1)));
    both.rows(&format!("UPDATE jobs SET payload = '2', meta = NULL WHERE id = {instance}"));
    block_on(old.client().set_schedule(NewSchedule::queue("s", "1s", "ticks", &1))).unwrap();
    old.ok(|tx| state::write(tx, &[write("k", None)]));
    both.submit(new("3").batch("b"));
    block_on(old.client().close_batch("b", Some(crate::NewJob::new("last", &1)))).unwrap();

    let lacking = with_keys(store, &[2]);
    lacking.join(1);
    for round in 0..3 {
        lacking.advance(KEY_WAIT);
        lacking.promote();
        let claims = lacking.take(1, 9);
        assert_eq!(claims.len(), usize::from(round == 0));
        assert!(lacking.succeed(&claims).is_empty());
        assert!(lacking.sweep(LEASE).concat().contains(&key(1).to_string()));
    }
    assert!(lacking.ask(Request::Read("k".into())).unwrap_err().is_missing_key());
    assert!(block_on(lacking.client().reseal()).unwrap_err().to_string().contains("KEY_1"));

    both.advance(KEY_WAIT);
    both.promote();
    both.sweep(LEASE);
    assert!(both.job(waiting).attempts == 0 && both.job(waiting).errors.is_empty());
    assert_eq!((both.next(9), both.payloads("ticks").len(), both.payloads("last").len()), ("1 2".into(), 1, 1));
}

fn two_claims_get_past_a_backlog_with_a_missing_key(store: &Fixture) {
    let (old, both) = (with_keys(store, &[1]), with_keys(store, &[2, 1]));
    let lacking = with_keys(store, &[2]);
    for group in [None, Some("g")] {
        let add = |store: &Fixture, payload: &str, jobs| {
            let job = match group {
                Some(group) => new(payload).group(group),
                None => new(payload),
            };
            block_on(store.client().enqueue_all(vec![job; jobs])).unwrap();
        };
        add(&old, "old", 100);
        add(&both, "new", 1);
        assert_eq!([lacking.next(1), lacking.next(1)].concat(), "new");
        both.advance(KEY_WAIT);
        both.promote();
        assert_eq!(both.take(1, 999).len(), 100);
    }
}

fn a_reply_with_a_missing_key_fails_only_its_call_and_is_kept(store: &Fixture) {
    let (old, both) = (with_keys(store, &[1]), with_keys(store, &[2, 1]));
    let ids = [&both, &old].map(|host| {
        let id = block_on(old.client().call_detached(crate::Call::new(new("")))).unwrap();
        host.succeed(&host.take(1, 1));
        id
    });
    let collect = |client: &crate::Client, id| block_on(client.collect::<i64>(id, Duration::from_secs(60)));
    let client = old.client();
    assert!(collect(&client, ids[0]).unwrap_err().to_string().contains("KEY_2"));
    collect(&client, ids[1]).unwrap();
    collect(&both.client(), ids[0]).unwrap();
}

fn a_changed_value_is_refused_and_holds_up_nothing(store: &Fixture) {
    let store = &with_keys(store, &[1]);
    let ids = store.add_all((0..3).map(job).collect());
    store.rows(&format!("UPDATE jobs SET payload = substr(payload, 1, 30) WHERE id = {}", ids[0]));
    let swap = "CASE substr(payload, 50, 1) WHEN 'A' THEN 'B' ELSE 'A' END";
    store.rows(&format!(
        "UPDATE jobs SET payload = substr(payload, 1, 49) || {swap} || substr(payload, 51) WHERE id = {}",
        ids[1]
    ));
    assert_eq!(store.next(9), "2");
    assert_eq!(store.run(move |tx| views::jobs::show(tx, ids[1])).unwrap_err(), ErrorKind::Failed);
}

fn resealing_leaves_nothing_with_another_key(store: &Fixture) {
    let fill = |store: &Fixture, name: &'static str| {
        store.add_all((0..600).map(job).collect());
        let claims = store.take(1, 2);
        log(store, &claims[0], name);
        store.write(vec![Write::Step(claims[0].clone(), name.into(), "1".into())]);
        fail(store, &claims[0], name, None);
        store.succeed(&claims[1..]);
        store.ok(move |tx| {
            start(tx, name, &protocol::Job { queue: "flow".into(), ..job(1) })?;
            signal(tx, "flow", name, "go", "1")?;
            state::write(tx, &[write(name, None)])
        });
        block_on(store.client().set_schedule(NewSchedule::queue(name, "1d", "q", &1))).unwrap();
        block_on(store.client().close_batch(name, Some(new(name)))).unwrap();
    };
    let everything = |store: &Fixture| {
        let jobs = block_on(store.client().jobs(&JobFilter::default(), 9999)).unwrap();
        let instances = ["plain", "old"].map(|name| store.ok(move |tx| instances::show(tx, "flow", name)));
        json!([jobs, instances, store.ok(|tx| state::read(tx, "old"))])
    };
    fill(store, "plain");
    let old = with_keys(store, &[1]);
    fill(&old, "old");
    let (spare, both) = (with_keys(store, &[1, 2]), with_keys(store, &[2, 1]));
    let before = everything(&both);
    assert_eq!(keys_in_use(store), [String::new(), key(1).id].into());

    assert!(block_on(both.client().reseal()).unwrap() > 1200);
    assert_eq!(block_on(both.client().reseal()).unwrap(), 0);
    let new = with_keys(store, &[2]);
    assert!(everything(&new) == before && new.sweep(LEASE).is_empty());
    // None may bring the old key back.
    spare.add(job(0));
    let stale = with_keys(store, &[1, 2]);
    stale.add(job(0));
    assert!(block_on(stale.client().reseal()).unwrap_err().to_string().contains("has retired the key"));
    assert!(with_keys(store, &[1]).store.enqueue(vec![job(0)]).wait().is_err());
    assert_eq!(keys_in_use(store), [key(2).id].into());
}

/// The next instance to run saves a step with a compensation, and waits for what it starts.
fn start_and_wait(store: &Fixture, starts: Starts) {
    let booked = Entry { undo: Some(job(0).into()), ..Entry::new(event::DONE, Some("book")) };
    let waiting = Entry { starts: Some(starts.into()), ..Entry::new(event::WAITING, Some("wait")) };
    let save = super::writes::saving(store.take(1, 1).remove(0), vec![booked, waiting], Halt::Waiting(None));
    assert_eq!(store.write(vec![save]), [Ok(vec![])]);
}

fn child(key: &str) -> Starts {
    let job = protocol::Job { queue: "child".into(), ..job(0) };
    Starts::Child(protocol::workflow::Start { key: key.into(), job, detached: false })
}

fn what_has_a_lost_key_can_be_removed(store: &Fixture) {
    let old = with_keys(store, &[1]);
    old.ok(|tx| start(tx, "ended", &job(0)));
    block_on(old.client().cancel_workflow("q", "ended")).unwrap();
    old.ok(|tx| start(tx, "calls", &job(0)));
    start_and_wait(&old, Starts::Call(protocol::Job { queue: "called".into(), ..job(0) }));
    old.ok(|tx| start(tx, "parent", &job(0)));
    start_and_wait(&old, child("child"));
    old.ok(|tx| start(tx, "runs", &job(0)));
    old.join(1);
    let running = old.take(1, 1).remove(0);
    let member = old.submit(crate::NewJob::new("member", &0).batch("b")).0;
    block_on(old.client().close_batch("b", Some(crate::NewJob::new("last", &0)))).unwrap();
    let both = with_keys(store, &[2, 1]);
    let lacking = with_keys(store, &[2]);
    let client = lacking.client();
    let delete = |name, key| block_on(client.delete_workflow(name, key)).map_err(|error| error.to_string());

    let listed = block_on(client.workflows(&Default::default(), 9)).unwrap();
    assert!(listed.len() == 5 && listed.iter().all(|it| it.redacted && it.error.as_ref().unwrap().contains("KEY_1")));
    assert_eq!(delete("q", "ended"), Ok(1));
    assert!(delete("q", "calls").unwrap_err().contains("run `store reseal`"), "the key may only be mislaid");

    assert!(block_on(client.reseal()).unwrap_err().to_string().contains("KEY_1"));
    for other in [store, &both] {
        assert_eq!(block_on(other.client().delete_workflow("q", "calls")).unwrap_err().kind(), ErrorKind::Conflict);
    }
    assert!(block_on(client.cancel_workflow("q", "calls")).unwrap_err().is_missing_key());
    assert!(delete("q", "runs").unwrap_err().contains("is running"));
    both.end_run(&running, Outcome::HandBack).unwrap();
    assert_eq!([delete("q", "runs"), delete("q", "calls")], [Ok(1), Ok(2)]);
    assert_eq!([delete("child", "child"), delete("q", "parent")], [Ok(1), Ok(1)]);
    let batch = block_on(client.cancel_batch("b")).unwrap();
    assert_eq!((batch.state, batch.then), (crate::BatchState::Ended, None));
    block_on(client.delete(member)).unwrap();

    block_on(client.reseal()).unwrap();
    assert!(keys_in_use(store).is_empty() && lacking.sweep(LEASE).is_empty());
}

fn what_has_a_lost_key_can_be_removed_after_its_host_has_died(store: &Fixture) {
    let old = with_keys(store, &[1]);
    let plain = old.add(job(0));
    let instance = old.ok(|tx| start(tx, "runs", &job(0)));
    old.join(1);
    assert_eq!(old.take(1, 2).len(), 2);
    for id in [plain, instance] {
        block_on(old.client().cancel(id)).unwrap();
    }
    old.silence(1);
    with_keys(store, &[2, 1]);
    let lacking = with_keys(store, &[2]);
    let client = lacking.client();
    block_on(client.reseal()).unwrap_err();

    assert_eq!(lacking.rescue(), 1);
    assert_eq!(block_on(client.job_state(plain)).unwrap(), JobState::Cancelled);
    block_on(client.delete(plain)).unwrap();
    assert_eq!(block_on(client.delete_workflow("q", "runs")).unwrap(), 1);
    block_on(client.reseal()).unwrap();
    assert!(keys_in_use(store).is_empty());
}

fn a_parent_hears_that_a_child_with_a_lost_key_is_deleted(store: &Fixture) {
    with_keys(store, &[1]);
    let both = with_keys(store, &[2, 1]);
    let parent = both.ok(|tx| start(tx, "parent", &job(0)));
    start_and_wait(&both, child("child"));
    with_keys(store, &[1, 2]).ok(|tx| signal(tx, "child", "child", "go", "1"));

    let lacking = with_keys(store, &[2]);
    block_on(lacking.client().reseal()).unwrap_err();
    assert_eq!(block_on(lacking.client().delete_workflow("child", "child")).unwrap(), 1);
    assert_eq!(ids(&lacking.take(1, 9)), [parent]);
    assert!(journal(&lacking, parent).inbox[0].error.as_ref().unwrap().contains("its encryption key is lost"));
}

use serde_json::{Value, json};
use workrole_plugin::__private::protocol::journal::{Ask, Is};

use super::{replies::Reply, *};
use crate::store::history::{Entry, Halt, Message, STEPS, event};

fn replay(history: Vec<Entry>, inbox: Vec<Message>) -> Replay {
    let mut journal = Journal { history, inbox, ..Journal::default() };
    journal.version.received = journal.inbox.len() as i64;
    Replay::new(Rules { attempts: 3, ..Rules::default() }, journal)
}

/// Gives the answers that follow from the request.
fn ask(replay: &mut Replay, number: u64, request: Value) -> Vec<Reply> {
    replay.ask(number, serde_json::from_str::<Ask>(&request.to_string()).unwrap());
    replay.advance(0);
    replay.replies().collect()
}

fn kinds(replies: &[Reply]) -> Vec<(u64, Is)> {
    replies.iter().map(|reply| (reply.ask, reply.answer.as_ref().unwrap().is)).collect()
}

#[test]
fn a_long_history_is_replayed_in_a_few_requests() {
    let done = |number| {
        let step = if number == 1 { "s".into() } else { format!("s#{number}") };
        Entry { kind: Some("step".into()), data: Some("1".into()), ..Entry::new(event::DONE, Some(&step)) }
    };
    let (mut replay, mut replayed) = (replay((1..10_000).map(done).collect(), Vec::new()), 0);
    let runs = |number: &u64| {
        let answer =
            ask(&mut replay, *number, json!({"op": "step", "name": "s", "replayed": replayed})).remove(0).answer;
        replayed = answer.as_ref().unwrap().ahead.as_ref().map_or(0, Vec::len);
        answer.unwrap().is == Is::Run
    };
    assert!((0..20).find(runs).is_some());
    assert_eq!(replay.take_save(1).entries[0].step.as_deref(), Some("s#10000"));
}

#[test]
fn a_step_runs_only_once_what_led_to_it_is_saved_and_answers_only_once_it_is_saved_itself() {
    let message = Message { number: 1, at: 0, name: "go".into(), is_answer: false, data: "1".into(), error: None };
    let replay = &mut replay(Vec::new(), vec![message]);
    let commit = |replay: &mut Replay| {
        assert_eq!(replay.save_due(), Some(0));
        replay.take_save(1);
        replay.saved();
        replay.advance(0);
        kinds(&Vec::from_iter(replay.replies()))
    };
    assert_eq!(kinds(&ask(replay, 1, json!({"op": "signal", "name": "go"}))), [(1, Is::Value)]);
    assert!(ask(replay, 2, json!({"op": "step", "name": "a"})).is_empty());
    assert_eq!(commit(replay), [(2, Is::Run)]);
    assert!(ask(replay, 3, json!({"op": "step_end", "how": "done"})).is_empty());
    assert_eq!(commit(replay), [(3, Is::Value)]);
    assert_eq!(kinds(&ask(replay, 4, json!({"op": "step", "name": "b"}))), [(4, Is::Run)]);
}

#[test]
fn a_check_tells_of_a_wait_whose_timer_the_code_no_longer_has() {
    let waits = Entry { kind: Some("signal".into()), until: Some(5000), ..Entry::new(event::WAITING, Some("go")) };
    let parks = |timeout: Option<&str>| {
        let journal = Journal { history: vec![waits.clone()], ..Journal::default() };
        let mut replay = Replay::new(Rules { is_check: true, ..Rules::default() }, journal);
        ask(&mut replay, 1, json!({"op": "signal", "name": "go", "timeout": timeout}));
        matches!(replay.take_exit(), Some(Exit::Halt(Halt::Parked(_))))
    };
    assert_eq!([parks(None), parks(Some("1h"))], [true, false]);
}

#[test]
fn a_step_added_at_the_end_of_a_branch_runs_unless_the_instance_has_gone_past_the_branches() {
    let entry = |event, step, kind: &str| Entry { kind: Some(kind.into()), ..Entry::new(event, Some(step)) };
    let parks = |waits_at| {
        let history = vec![entry(event::DONE, "set/0/a", "step"), entry(event::WAITING, waits_at, "signal")];
        let replay = &mut replay(history, Vec::new());
        ask(replay, 1, json!({"op": "all", "name": "set", "branches": 2}));
        ask(replay, 2, json!({"op": "join"}));
        ask(replay, 3, json!({"op": "step", "name": "a", "branch": 1}));
        let second = if waits_at == "go" { "branch_end" } else { "signal" };
        ask(replay, 4, json!({"op": second, "name": "go", "branch": 2}));
        let replies = ask(replay, 5, json!({"op": "step", "name": "added", "branch": 1}));
        let is_parked = matches!(replay.take_exit(), Some(Exit::Halt(Halt::Parked(_))));
        assert_eq!(kinds(&replies).contains(&(5, Is::Run)), !is_parked);
        is_parked
    };
    assert_eq!([parks("set/1/go"), parks("go")], [false, true]);
}

#[test]
fn the_steps_that_a_job_saves_in_transactions_count_towards_its_limit() {
    let claim = crate::store::types::Claim::default();
    let mut steps = JobSteps::default();
    steps.read(Journal::default());
    let mut ask = |request: &str| {
        steps.ask(0, serde_json::from_str(request).unwrap(), &claim);
        steps.replies.remove(0).answer
    };
    let begin = r#"{"op": "step", "name": "row", "transaction": true}"#;
    for _ in 0..STEPS {
        assert_eq!(ask(begin).unwrap().is, Is::Run);
        assert!(ask(r#"{"op": "step_end", "how": "done"}"#).unwrap().ticket.is_some());
    }
    assert!(ask(begin).unwrap_err().contains("limit of 10,000 steps"));
}

/// Each run goes on from what the one before has saved, as with code that changes every time.
#[test]
fn whatever_a_plugin_asks_nothing_panics_and_nothing_is_answered_twice() {
    const OPS: &str = "step step_end step_end sleep signal call child enqueue batch members all first branch_end \
                       branch_end join join patched notify";
    let (ops, mut saved) = (Vec::from_iter(OPS.split_whitespace()), 0);
    for seed in 0..300 {
        let (mut rng, mut history) = (fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..10 {
            let (mut replay, mut answered) = (replay(history.clone(), Vec::new()), BTreeSet::new());
            for number in 0..30 {
                let request = json!({
                    "op": rng.choice(&ops), "branch": rng.u32(..4) * rng.u32(..2), "replayed": rng.usize(..3),
                    "name": rng.choice(["a", "b"]), "was": rng.choice([None, Some("a")]), "branches": rng.usize(..3),
                    "how": rng.choice(["done", "failed", "permanent"]), "last": rng.bool(), "transaction": rng.bool(),
                    "job": {"queue": "q", "payload": 1}, "key": "k", "queue": "q", "to": "ada",
                });
                assert!(ask(&mut replay, number, request).iter().all(|reply| answered.insert(reply.ask)), "{seed}");
                history.extend(replay.take_save(1).entries);
                replay.saved();
            }
        }
        saved += history.len();
    }
    assert!(saved > 300, "only {saved} entries were made");
}

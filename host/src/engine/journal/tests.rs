use serde_json::{Value, json};
use workrole_plugin::__private::protocol::journal::Ask;

use super::*;
use crate::store::history::{Entry, Message, event};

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
    replies.iter().map(|(number, answer)| (*number, answer.as_ref().unwrap().is)).collect()
}

#[test]
fn a_long_history_is_replayed_in_a_few_requests() {
    let done = |number| {
        let step = if number == 1 { "s".into() } else { format!("s#{number}") };
        Entry { kind: Some("step".into()), data: Some("1".into()), ..Entry::new(event::DONE, Some(&step)) }
    };
    let (mut replay, mut replayed) = (replay((1..10_000).map(done).collect(), Vec::new()), 0);
    let runs = |number: &u64| {
        let answer = ask(&mut replay, *number, json!({"op": "step", "name": "s", "replayed": replayed})).remove(0).1;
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
                assert!(ask(&mut replay, number, request).iter().all(|(number, _)| answered.insert(*number)), "{seed}");
                history.extend(replay.take_save(1).entries);
                replay.saved();
            }
        }
        saved += history.len();
    }
    assert!(saved > 300, "only {saved} entries were made");
}

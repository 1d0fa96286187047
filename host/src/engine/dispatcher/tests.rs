use serde_json::{Value, json};
use workrole_plugin::__private::protocol::RunId;

use super::*;
use crate::{
    engine::{
        testkit::{code, cx, drain, events, job, raw},
        types::{Event, FinishedRun, Purpose, Start, Task, Verdict, Waiter},
    },
    store::types::{Blocked, Claimed, Fence, FetchRequest, Grant, Outcome, Request, Taken, Write},
};

/// A dispatcher whose works are constructed at once, and whose runs are ended by the test.
struct Rig {
    dispatcher: Dispatcher,
    cx: EngineContext,
    gates: Gates,
    running: Vec<(RunId, Start)>,
    round_trip: Duration,
}

impl Rig {
    fn new(slots: usize, isolated: bool, works: &[(&str, &str, Value)]) -> Self {
        let cx = cx();
        let mut dispatcher = Dispatcher::new(SchedulerName::Priority, true, cx.now);
        dispatcher.install(cx.now, 1, code(isolated, works).catalog.works, isolated);
        dispatcher.set_process(cx.now, 1, Some(1));
        let gates = Gates { may_start: true, stopping: false, has_store: true, has_lease: true, slots, taken: 0 };
        Self { dispatcher, cx, gates, running: Vec::new(), round_trip: Duration::ZERO }
    }

    fn queue(slots: usize, isolated: bool) -> Self {
        Self::new(slots, isolated, &[("q", "queue", json!({}))])
    }

    /// Has the store give these jobs of `q`, and say that these queues have more. Gives what it was asked.
    fn fetch(&mut self, jobs: Vec<Claimed>, ready: &[&str]) -> FetchRequest {
        self.dispatcher.notified();
        self.dispatcher.fetch(&mut self.cx, self.gates, false, Vec::new);
        let request = events!(self.cx, Event::Request(Purpose::Fetch, Request::Fetch(request)) => request).remove(0);
        self.cx.now += self.round_trip;
        let (taken, ready) =
            (vec![("q".into(), Taken { jobs, ..Taken::default() })], ready.iter().map(|it| (*it).into()));
        self.dispatcher
            .fetched(&mut self.cx, Ok(Some(FetchReply { taken, ready: ready.collect(), ..FetchReply::default() })));
        request
    }

    /// Gives the jobs that start, with 0 for what is no job.
    fn pick(&mut self) -> Vec<JobId> {
        self.gates.taken = self.running.iter().filter(|(_, start)| start.task.is_run()).count();
        self.dispatcher.advance(&mut self.cx, self.gates);
        let (mut started, mut has_prepared) = (Vec::new(), false);
        for event in drain(&mut self.cx) {
            let Event::Start(start) = event else {
                self.cx.emit(event);
                continue;
            };
            let (is_prepare, job) =
                (matches!(start.task, Task::Prepare), start.task.job().map_or(0, |job| job.claim.id));
            self.running.push((self.cx.id(), start));
            has_prepared |= is_prepare;
            if is_prepare { self.end(self.running.len() - 1, done(None)) } else { started.push(job) }
        }
        if has_prepared { [started, self.pick()].concat() } else { started }
    }

    fn end(&mut self, index: usize, verdict: Verdict) {
        let ((id, start), fence, took) = (self.running.remove(index), Fence::Host(7), Some(Duration::from_secs(1)));
        let work = start.work.unwrap();
        self.dispatcher.run_finished(
            &mut self.cx,
            work,
            FinishedRun { id, start, process: Some(1), fence, took, had_slot: true, verdict },
        );
    }

    fn handed_back(&mut self) -> Vec<JobId> {
        events!(self.cx, Event::Write(Write::Outcome(claim, Outcome::HandBack), _) => claim.id)
    }

    /// Has the store take the mark that was sent, and gives its job.
    fn mark_sole_suspect(&mut self) -> JobId {
        let job = events!(self.cx, Event::Write(Write::MarkSoleSuspect(claim), _) => claim.id)[0];
        self.dispatcher.written(&mut self.cx, Waiter::SoleSuspect(job), Ok(()));
        job
    }
}

fn done(result: Option<bool>) -> Verdict {
    Verdict::Done { result: result.map(raw), effects: None }
}

#[test]
fn a_higher_work_keeps_its_slots_while_its_jobs_are_claimed() {
    let mut rig =
        Rig::new(3, true, &[("q", "queue", json!({})), ("high", "queue", json!({"priority": 1, "concurrency": 2}))]);
    rig.fetch((1..=3).map(job).collect(), &["high"]);
    assert_eq!(rig.pick(), [1]);
    let claims = rig.fetch(Vec::new(), &[]).claims;
    assert_eq!(Vec::from_iter(claims.iter().map(|claim| (&*claim.queue, claim.room))), [("high", 2)]);
    assert_eq!(rig.pick(), [2, 3], "it turned out to have none");
}

#[test]
fn a_slow_has_work_lets_lower_works_go_ahead() {
    let mut rig = Rig::new(1, true, &[("q", "queue", json!({})), ("slow", "work", json!({"priority": 1}))]);
    rig.fetch(Vec::new(), &["q"]);
    for (started, claims) in [(vec![0], 0), (vec![], 1)] {
        assert_eq!((rig.pick(), rig.fetch(Vec::new(), &["q"]).claims.len()), (started, claims));
        rig.cx.now += Duration::from_secs(1);
    }
}

#[test]
fn nothing_starts_on_a_lapsed_lease_and_what_goes_stale_is_handed_back() {
    let mut rig = Rig::queue(1, true);
    rig.fetch(vec![job(1)], &[]);
    rig.gates.has_lease = false;
    assert_eq!((rig.pick(), rig.handed_back()), (vec![], vec![]));
    rig.cx.now += Duration::from_millis(20);
    assert_eq!((rig.pick(), rig.handed_back()), (vec![], vec![1]));
}

#[test]
fn a_job_that_is_claimed_again_waits_for_its_void_run_and_holds_no_other() {
    let mut rig = Rig::queue(3, true);
    rig.fetch(vec![job(1)], &[]);
    rig.pick();
    rig.dispatcher
        .lose_lease(&mut rig.cx, rig.running.iter().map(|(id, start)| OpenRun { id: *id, start, has_slot: true }));
    rig.fetch(vec![job(1), job(2)], &[]);
    assert_eq!(rig.pick(), [2]);
    rig.end(0, Verdict::Interrupted);
    assert_eq!(rig.pick(), [1]);
}

#[test]
fn jobs_pass_the_suspects_that_wait_for_a_process() {
    let mut rig = Rig::queue(40, true);
    rig.fetch((1..=34).map(|id| Claimed { own_process: id < 34, ..job(id) }).collect(), &[]);
    assert_eq!(rig.pick(), Vec::from_iter((1..=32).chain([34])));
    rig.end(0, done(None));
    assert_eq!(rig.pick(), [33]);
}

fn survivor(id: JobId, interruptions: u32, strikes: u32) -> Claimed {
    Claimed { interruptions, strikes, ..job(id) }
}

#[test]
fn a_drop_ins_jobs_outlive_hosts_side_by_side_until_very_many_have_died() {
    for (deaths, side_by_side) in [(9, 8), (10, 4), (11, 2)] {
        let mut rig = Rig::queue(8, true);
        rig.fetch((1..=8).map(|id| survivor(id, deaths, 0)).collect(), &[]);
        assert_eq!(rig.pick().len(), side_by_side);
    }
}

#[test]
fn jobs_that_may_have_killed_hosts_run_one_by_one_beside_the_innocent() {
    let mut rig = Rig::queue(8, false);
    rig.fetch(vec![survivor(1, 2, 0), survivor(2, 2, 0), job(3)], &[]);
    assert_eq!((rig.pick(), rig.mark_sole_suspect(), rig.pick()), (vec![3], 1, vec![1]));
    rig.end(1, done(None));
    assert_eq!((rig.pick(), rig.mark_sole_suspect(), rig.pick()), (vec![], 2, vec![2]));
}

#[test]
fn a_jobs_last_strike_is_risked_only_with_the_host_to_itself() {
    let mut rig = Rig::queue(8, false);
    rig.fetch(vec![job(1)], &[]);
    rig.pick();
    rig.fetch(vec![survivor(2, 4, 2), job(3)], &[]);
    assert!(rig.pick().is_empty() && rig.cx.events.is_empty());
    rig.end(0, done(None));
    assert_eq!((rig.pick(), rig.mark_sole_suspect(), rig.pick(), rig.pick()), (vec![], 2, vec![2], vec![]));
    rig.end(0, done(None));
    assert_eq!(rig.pick(), [3]);
}

#[test]
fn a_work_is_not_asked_again_until_what_it_attached_is_written() {
    let mut rig = Rig::new(1, true, &[("w", "work", json!({}))]);
    for verdict in [done(Some(true)), Verdict::Done { result: None, effects: Some(Box::default()) }] {
        assert_eq!(rig.pick(), [0]);
        rig.end(0, verdict);
    }
    assert!(rig.pick().is_empty());
    let then = events!(rig.cx, Event::Write(_, then) => then).remove(0);
    rig.dispatcher.written(&mut rig.cx, then, Ok(()));
    assert_eq!(rig.pick(), [0]);
}

#[test]
fn a_fetch_that_failed_is_followed_by_all_that_the_host_holds() {
    let mut rig = Rig::queue(1, true);
    assert_eq!(rig.fetch(vec![job(1)], &[]).held, None);
    rig.dispatcher.fetched(&mut rig.cx, Err(crate::Error::store("lost")));
    rig.cx.now += Duration::from_secs(1);
    assert_eq!(rig.fetch(Vec::new(), &[]).held, Some(vec![(1, 1)]));
}

#[test]
fn many_equal_queues_share_one_fetch_which_lists_them_seldom_and_asks_for_urgent_jobs() {
    let names = Vec::from_iter((0..100).map(|n| format!("w{n}")));
    let busy = Vec::from_iter(names.iter().map(String::as_str));
    let mut works = Vec::from_iter(busy.iter().map(|name| (*name, "queue", json!({}))));
    works.push(("q", "queue", json!({"priority": 1})));
    let mut rig = Rig::new(3, true, &works);
    rig.fetch(Vec::new(), &busy);
    for (wait, queues) in [(19, &["q", "w0", "w1", "w2"][..]), (1, &["w0", "w1", "w2"])] {
        rig.cx.now += Duration::from_millis(wait);
        rig.pick();
        let request = rig.fetch(Vec::new(), &busy);
        let asked = Vec::from_iter(request.claims.iter().filter(|claim| claim.room == 1).map(|claim| &*claim.queue));
        assert_eq!((&asked[..], request.skips_ready), (queues, wait == 19));
    }
}

#[test]
fn claims_under_a_large_rate_grow_until_one_is_wasted() {
    let mut rig = Rig::new(99, true, &[("q", "queue", json!({"rate": "500/h"}))]);
    rig.fetch(Vec::new(), &["q"]);
    let mut claim = |jobs, wait| {
        rig.pick();
        let room = rig.fetch((0..jobs).map(job).collect(), &["q"]).claims[0].room;
        rig.cx.now += Duration::from_millis(wait);
        rig.gates.has_lease = wait == 0;
        rig.pick();
        rig.gates.has_lease = true;
        room
    };
    assert_eq!([claim(1, 0), claim(2, 0), claim(4, 0), claim(5, 20), claim(1, 0)], [1, 2, 4, 5, 1]);
}

#[test]
fn claims_from_a_distant_store_keep_up_with_a_small_rate() {
    for (took, rooms) in [(5, [1, 1, 1, 1, 1]), (700, [1, 2, 4, 5, 5])] {
        let mut rig = Rig::new(99, true, &[("q", "queue", json!({"rate": "5/s"}))]);
        rig.fetch(Vec::new(), &["q"]);
        rig.round_trip = Duration::from_millis(took);
        let claim = |jobs: usize| {
            rig.pick();
            rig.fetch((0..jobs as i64).map(job).collect(), &["q"]).claims[0].room
        };
        assert_eq!(rooms.map(claim), rooms);
    }
}

#[test]
fn outcomes_wait_only_while_plenty_is_claimed_and_the_fetch_is_fresh() {
    let has_plenty_claimed = |jobs: i64, wait: u64, is_notified: bool| {
        let mut rig = Rig::queue(1, true);
        rig.fetch((1..=jobs).map(job).collect(), &["q"]);
        rig.cx.now += Duration::from_millis(wait);
        if is_notified {
            rig.dispatcher.notified();
        }
        rig.dispatcher.has_plenty_claimed(&mut rig.cx)
    };
    assert!(has_plenty_claimed(151, 1, false));
    assert!(
        !has_plenty_claimed(150, 1, false) && !has_plenty_claimed(151, 2, false) && !has_plenty_claimed(151, 1, true)
    );
}

#[test]
fn a_host_with_workflows_adopts_instances_once_a_second() {
    for (kind, adopts) in [("workflow", [false, true, false]), ("queue", [false; 3])] {
        let mut rig = Rig::new(1, true, &[("q", kind, json!({}))]);
        let fetch = |wait| {
            rig.cx.now += Duration::from_millis(wait);
            rig.fetch(Vec::new(), &[]).adopts
        };
        assert_eq!([999, 1, 999].map(fetch), adopts);
    }
}

fn in_group(id: JobId, group: &str) -> Claimed {
    let mut job = job(id);
    job.claim.queue = "q".into();
    job.claim.group = Some(group.into());
    job
}

#[test]
fn a_hold_counts_here_until_the_store_has_had_its_say() {
    for group in [None, Some("a".to_owned())] {
        let of_group = |id| in_group(id, "a");
        let mut rig = Rig::queue(8, true);
        rig.fetch(vec![of_group(1)], &[]);
        rig.dispatcher.hold(&mut rig.cx, 0, NewHold { work: "q".into(), group: group.clone(), delay: 1000 });
        assert_eq!((rig.pick(), rig.handed_back()), (vec![], vec![1]));
        rig.fetch(vec![of_group(2)], &[]);
        assert_eq!((rig.pick(), rig.handed_back()), (vec![], vec![2]));
        rig.dispatcher.written(&mut rig.cx, Waiter::Hold(0, group), Ok(()));
        rig.fetch(vec![of_group(3)], &[]);
        assert_eq!(rig.pick(), [3], "an operator has lifted it");
    }
}

/// A dispatcher in which a chunk of this many jobs runs.
fn with_chunk(jobs: i64, options: Value) -> Rig {
    let mut rig = Rig::new(16, true, &[("q", "queue", options)]);
    rig.fetch((1..=jobs).map(|id| Claimed { chunk: Some(1), ..job(id) }).collect(), &[]);
    rig.pick();
    rig
}

fn chunks(rig: &Rig) -> Vec<Vec<JobId>> {
    rig.running.iter().map(|(_, start)| start.task.jobs().iter().map(|job| job.claim.id).collect()).collect()
}

fn split(crashed: bool) -> Verdict {
    Verdict::Split { error: String::new(), crashed }
}

#[test]
fn a_chunk_that_has_crashed_runs_again_in_parts_each_in_a_process_and_without_its_cancelled_jobs() {
    let mut rig = with_chunk(10, json!({"chunk": 64}));
    assert_eq!(chunks(&rig), [Vec::from_iter(1..=10)]);
    rig.dispatcher.fetched(&mut rig.cx, Ok(Some(FetchReply { stopping: vec![3], ..FetchReply::default() })));
    rig.end(0, split(true));
    assert_eq!(rig.handed_back(), [3]);
    rig.pick();
    assert_eq!(chunks(&rig), [&[1, 2][..], &[4, 5], &[6, 7], &[8, 9], &[10]]);
    assert_eq!(std::collections::BTreeSet::from_iter(rig.running.iter().filter_map(|(_, it)| it.cohort)).len(), 5);
}

/// Job 1 of the group `a` and job 2 of `b` are running, each by itself or as a chunk.
fn with_two_groups(is_chunk: bool) -> Rig {
    let mut rig = Rig::new(8, true, &[("q", "queue", if is_chunk { json!({"chunk": 8}) } else { json!({}) })]);
    let jobs = [in_group(1, "a"), in_group(2, "b")].map(|job| Claimed { chunk: is_chunk.then_some(1), ..job });
    rig.fetch(jobs.into(), &[]);
    rig.pick();
    rig
}

fn crash_all(rig: &mut Rig) {
    while let Some((_, start)) = rig.running.first() {
        let is_chunk = matches!(start.task, Task::Chunk(_));
        rig.end(0, if is_chunk { split(true) } else { Verdict::Suspect(String::new(), 1) });
    }
}

#[test]
fn no_job_starts_again_during_a_hold_that_its_host_asked_for_while_it_ran() {
    for is_chunk in [false, true] {
        for (group, handed_back, again) in [(Some("a"), vec![1], vec![vec![2]]), (None, vec![1, 2], vec![])] {
            let mut rig = with_two_groups(is_chunk);
            let hold = NewHold { work: "q".into(), group: group.map(String::from), delay: 1000 };
            rig.dispatcher.hold(&mut rig.cx, 0, hold);
            crash_all(&mut rig);
            rig.pick();
            assert_eq!(rig.handed_back(), handed_back);
            rig.fetch(Vec::new(), &[]);
            rig.pick();
            assert_eq!(chunks(&rig), again);
        }
    }
}

#[test]
fn no_job_starts_again_until_the_store_has_said_that_no_host_holds_its_group() {
    for is_chunk in [false, true] {
        let mut rig = with_two_groups(is_chunk);
        rig.dispatcher.notified();
        rig.dispatcher.fetch(&mut rig.cx, rig.gates, false, Vec::new);
        crash_all(&mut rig);
        rig.dispatcher.fetched(&mut rig.cx, Ok(Some(FetchReply::default())));
        assert!(rig.pick().is_empty(), "that fetch had not asked");

        rig.cx.events.clear();
        rig.dispatcher.fetch(&mut rig.cx, rig.gates, false, Vec::new);
        let mut groups = events!(rig.cx, Event::Request(_, Request::Fetch(it)) => it.groups_to_check).remove(0);
        assert!(groups.iter().map(|(queue, group)| (&**queue, group.as_str())).eq([("q", "a"), ("q", "b")]));
        groups.pop_last();
        rig.dispatcher.fetched(&mut rig.cx, Ok(Some(FetchReply { held_groups: groups, ..FetchReply::default() })));
        rig.pick();
        assert_eq!((rig.handed_back(), chunks(&rig)), (vec![1], vec![vec![2]]));
    }
}

#[test]
fn the_parts_of_a_chunk_keep_to_a_global_concurrency_and_a_rate() {
    let mut rig = with_chunk(2, json!({"chunk": 64, "global_concurrency": 1, "rate": "1/s"}));
    rig.end(0, split(false));
    for job in 1..=2 {
        rig.pick();
        let permits = events!(rig.cx, Event::Request(Purpose::Permit { permit, .. }, _) => permit);
        assert_eq!((permits.len(), chunks(&rig).len()), (1, 0));
        rig.dispatcher.permit_answered(&mut rig.cx, 0, permits[0], Ok(Grant::Granted));
        rig.pick();
        assert!(chunks(&rig) == [[job]] && rig.cx.events.is_empty());
        rig.end(0, Verdict::Each(vec![done(None)]));
        rig.dispatcher.written(&mut rig.cx, Waiter::PermitReturned(0), Ok(()));
    }
}

#[test]
fn the_larger_a_short_chunk_is_the_less_often_news_makes_the_store_count_it() {
    for (size, after, looks) in [(64, 5, false), (64, 10, true), (10_000, 400, false), (10_000, 500, true)] {
        let mut rig = Rig::new(8, true, &[("q", "queue", json!({"chunk": size}))]);
        rig.fetch(Vec::new(), &["q"]);
        rig.pick();
        let taken = vec![("q".into(), Taken::blocked(Blocked::FillingUntil(rig.cx.clock.last_read() + 60_000)))];
        let reply = FetchReply { taken, ready: vec!["q".into()], ..FetchReply::default() };
        rig.dispatcher.fetched(&mut rig.cx, Ok(Some(reply)));
        rig.dispatcher.notified();
        rig.cx.now += Duration::from_millis(after);
        rig.pick();
        assert_eq!(!rig.fetch(Vec::new(), &["q"]).claims.is_empty(), looks, "{size} jobs after {after} ms");
    }
}

use serde_json::json;

use super::*;
use crate::{
    engine::{
        testkit::{code, cx, events},
        types::NewLibrary,
    },
    plugins::Change,
};

fn library(work: &str) -> Code {
    code(true, &[(work, "queue", json!({}))])
}

fn serving(cx: &mut EngineContext) -> (Supervisor, LibraryId) {
    let mut supervisor = Supervisor::default();
    let id = cx.id();
    supervisor.add_initial(cx, NewLibrary { id, file: Some("a.so".into()), code: library("a") });
    cx.events.clear();
    (supervisor, id)
}

fn write(supervisor: &mut Supervisor, cx: &mut EngineContext, file: &str) -> LibraryId {
    supervisor.file_changed(cx, Change::Written(file.into()));
    let Some(Output::Load(id, _)) = cx.outputs.pop() else { panic!("nothing is loaded") };
    id
}

fn closed(cx: &mut EngineContext) -> Vec<ProcessId> {
    cx.outputs.drain(..).filter_map(|output| if let Output::Close(id) = output { Some(id) } else { None }).collect()
}

#[test]
fn old_code_serves_until_the_new_takes_over_and_ends_with_its_last_run() {
    let cx = &mut cx();
    let (mut supervisor, old) = serving(cx);
    let [overtaken, new] = [(); 2].map(|()| write(&mut supervisor, cx, "a.so"));
    for id in [new, overtaken] {
        supervisor.loaded(cx, id, Ok(library("a")));
    }
    assert_eq!((closed(cx), supervisor.is_changing()), (vec![overtaken], true));
    assert_eq!(supervisor.enter(cx, old, None, true, None).unwrap().process, old);
    supervisor.activate(cx, new);
    assert_eq!(events!(*cx, Event::Serving(library, process) => (library, process)), [(new, Some(new))]);
    assert_eq!((supervisor.enter(cx, old, None, true, None), closed(cx)), (Err(NoPlace::Outdated), vec![]));
    supervisor.leave(cx, old);
    assert_eq!(closed(cx), [old]);
}

#[test]
fn a_file_whose_names_are_taken_is_tried_again_when_they_come_free() {
    let cx = &mut cx();
    let (mut supervisor, _) = serving(cx);
    let clashing = write(&mut supervisor, cx, "b.so");
    supervisor.loaded(cx, clashing, Ok(library("a")));
    assert!(supervisor.refused()[0].reason.contains("two works are named \"a\""));
    supervisor.file_changed(cx, Change::Removed("a.so".into()));
    supervisor.advance(cx);
    assert!(matches!(cx.outputs.last(), Some(Output::Load(_, file)) if file.ends_with("b.so")));
}

#[test]
fn only_crashes_with_no_job_to_blame_back_a_library_off() {
    let cx = &mut cx();
    let (mut supervisor, id) = serving(cx);
    let mut process = id;
    for had_jobs in [true, true, true, false] {
        assert!(!supervisor.exited(cx, process, "crashed", had_jobs));
        process = events!(*cx, Event::Serving(_, Some(process)) => process)[0];
    }
    supervisor.exited(cx, process, "crashed", false);
    assert_eq!(supervisor.enter(cx, id, None, true, None), Err(NoPlace::Down("crashed, 2 times in a row".into())));
    cx.now += Duration::from_secs(1);
    supervisor.advance(cx);
    assert!(supervisor.enter(cx, id, None, true, None).is_ok());
}

#[test]
fn a_cohort_has_one_process_for_as_long_as_it_runs() {
    let cx = &mut cx();
    let (mut supervisor, id) = serving(cx);
    let [first, second, other] =
        [1, 1, 2].map(|cohort| supervisor.enter(cx, id, Some(cohort), true, None).unwrap().process);
    assert!(first == second && first != other && first != id);
    for expected in [vec![], vec![first]] {
        supervisor.leave(cx, first);
        assert_eq!(closed(cx), expected);
    }
}

#[test]
fn jobs_are_spread_over_a_programs_processes_and_all_end_with_it() {
    let (cx, mut supervisor, mut code) = (&mut cx(), Supervisor::default(), library("a"));
    let id = cx.id();
    code.catalog.processes = 2;
    supervisor.add_initial(cx, NewLibrary { id, file: Some("plugin.a".into()), code });
    let mut enter = |is_job| supervisor.enter(cx, id, None, is_job, None).unwrap().process;
    let [first, second, third, probe] = [true, true, true, false].map(&mut enter);
    assert!([first, third, probe] == [id; 3] && second != id);

    // One that cannot start is not tried again for every job.
    supervisor.exited(cx, second, "exited with code 1", false);
    assert_eq!(supervisor.enter(cx, id, None, true, None).unwrap().process, id);
    cx.now += SETTLED;
    let second = supervisor.enter(cx, id, None, true, None).unwrap().process;
    supervisor.leave(cx, second);
    closed(cx);
    supervisor.file_changed(cx, Change::Removed("plugin.a".into()));
    assert_eq!(closed(cx), [second]);
}

#[test]
fn a_process_past_its_limit_takes_no_further_job_and_ends_with_its_last_run() {
    let (cx, mut supervisor, mut code) = (&mut cx(), Supervisor::default(), library("a"));
    let id = cx.id();
    code.catalog.recycling = crate::config::Recycling { max_jobs: Some(1), max_memory: Some(100) };
    supervisor.add_initial(cx, NewLibrary { id, file: Some("plugin.a".into()), code });
    supervisor.measured(cx, id, 200);
    assert_eq!(supervisor.enter(cx, id, None, true, None).unwrap().process, id, "a fresh one would be as large");
    supervisor.count_run(cx, id);
    assert_eq!(supervisor.enter(cx, id, None, true, None), Err(NoPlace::Outdated));
    supervisor.advance(cx);
    assert_ne!(supervisor.enter(cx, id, None, true, None).unwrap().process, id);
    assert!(closed(cx).is_empty());
    supervisor.leave(cx, id);
    assert_eq!(closed(cx), [id]);
}

//! Followers of the jobs and instances that emit, and the promises about what they get.

use std::collections::{BTreeMap, BTreeSet};

use super::{promises::Checked, workflows::EMITTED, works::VALUES};
use crate::{
    Event, JobId,
    store::{
        Tx,
        streams::{self, PageRequest, Subject},
        views,
    },
};

/// Each has followed from the start, and reads after every commit.
#[derive(Default)]
pub struct Followers {
    events: BTreeMap<JobId, Vec<Event>>,
    unfinished: BTreeSet<JobId>,
}

impl Followers {
    pub fn follow(&mut self, id: JobId) {
        self.events.insert(id, Vec::new());
        self.unfinished.insert(id);
    }

    pub fn read(&mut self, tx: &mut Tx) -> Checked {
        let ids = Vec::from_iter(self.unfinished.iter().copied());
        let after = |id| self.events[id].last().map_or(0, |event| event.n as i64);
        let wants = Vec::from_iter(ids.iter().map(|id| want(*id, after(id))));
        for (id, page) in ids.into_iter().zip(streams::pages(tx, &wants, &[]).unwrap()) {
            let (page, events) = (page.unwrap(), self.events.entry(id).or_default());
            events.extend(page.events);
            if !events.is_sorted_by(|earlier, later| earlier.n < later.n) {
                return Err(format!("job {id} has its stream out of order: {events:?}"));
            }
            if page.is_last {
                self.unfinished.remove(&id);
            }
        }
        Ok(())
    }

    /// One that joins at the end gets the same, and that is what was emitted.
    pub fn check_end(&self, tx: &mut Tx) -> Checked {
        for (id, live) in &self.events {
            let late = streams::pages(tx, &[want(*id, 0)], &[]).unwrap().remove(0).unwrap();
            let text = |events: &[Event]| serde_json::to_string(events).unwrap();
            let is_instance = views::jobs::show(tx, *id).unwrap().workflow.is_some_and(|flow| flow.id == *id);
            let is_right = match late.events.split_last() {
                Some((end, events)) if is_instance => has_each_value_once(events, end),
                Some((end, events)) => has_each_attempt_apart(events, end),
                None => false,
            };
            if !late.is_last || !is_right || text(live) != text(&late.events) {
                return Err(format!("job {id} has {} in its stream, and gave {}", text(&late.events), text(live)));
            }
        }
        Ok(())
    }
}

fn want(id: JobId, after: i64) -> PageRequest {
    PageRequest { subject: Subject::Id(id), after, is_live: false }
}

/// However often the instance was replayed.
fn has_each_value_once(events: &[Event], end: &Event) -> bool {
    let values = Vec::from_iter(events.iter().filter(|it| it.is_emitted()).map(|it| it.data.decode::<u64>().unwrap()));
    EMITTED.starts_with(&values) && (end.event != "done" || values == EMITTED)
}

/// Between two `retrying`s stand the first values of one run, and before `done` all of the run that succeeded.
fn has_each_attempt_apart(events: &[Event], end: &Event) -> bool {
    let (mut runs, mut last) = (BTreeSet::new(), None);
    for attempt in events.split(|event| event.event == Event::RETRYING) {
        let values = Vec::from_iter(attempt.iter().map(|event| event.data.decode::<(u64, u64)>().unwrap()));
        last = values.last().copied();
        let Some((run, count)) = last else { continue };
        if !runs.insert(run) || !values.into_iter().eq((1..=count).map(|number| (run, number))) {
            return false;
        }
    }
    end.event != "done" || last == Some((end.data.decode().unwrap(), VALUES))
}

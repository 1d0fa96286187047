//! The end of what each running job has logged.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    time::{Duration, Instant},
};

use workrole_plugin::__private::{
    limits::LOG_BYTES,
    protocol::{self, RunId},
};

use crate::{
    JobId, Time,
    engine::types::{EngineContext, Event, Task},
    store::types::{Claimed, Log},
};

/// How far the store is behind a job that runs on.
const DELAY: Duration = Duration::from_secs(1);
/// Each job of a chunk keeps a copy of its log, and all copies together have at most this size.
const CHUNK_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Tails {
    /// A line names its job, and not its run.
    runs: HashMap<JobId, LatestRun>,
    /// The runs of jobs that a failover has lost, and whose ids other jobs have now.
    lost: HashMap<RunId, JobId>,
    tails: HashMap<RunId, Tail>,
    /// The runs that have unsaved lines.
    due: VecDeque<(Instant, RunId)>,
}

struct LatestRun {
    id: RunId,
    /// It tells two jobs with one id apart.
    job_created: Option<i64>,
}

#[derive(Default)]
struct Tail {
    text: String,
    cut: bool,
    has_unsaved_lines: bool,
}

impl Tail {
    fn shorten(&mut self, most: usize) {
        if let Some(excess @ 1..) = self.text.len().checked_sub(most) {
            let start = self.text.ceil_char_boundary(excess);
            let line = self.text[start..].bytes().take(512).position(|byte| byte == b'\n');
            self.text.drain(..start + line.map_or(0, |end| end + 1));
            self.cut = true;
        }
    }

    fn save(&mut self, cx: &mut EngineContext, jobs: &[Claimed]) {
        if !self.has_unsaved_lines {
            return;
        }
        self.has_unsaved_lines = false;
        self.shorten(LOG_BYTES.min(CHUNK_BYTES / jobs.len().max(1)));
        for job in jobs {
            let log = Log { attempt: job.attempt(), text: self.text.clone(), cut: self.cut };
            cx.emit(Event::Log(job.claim.clone(), log));
        }
    }
}

impl Tails {
    pub fn begin(&mut self, run: RunId, job: &Claimed) {
        if let Some(earlier) = self.runs.insert(job.claim.id, LatestRun { id: run, job_created: job.created })
            && earlier.job_created != job.created
        {
            self.lost.insert(earlier.id, job.claim.id);
        }
    }

    fn run_of(&self, line: &protocol::Log) -> Option<RunId> {
        if line.chunk.is_some() {
            return line.chunk;
        }
        let job = line.job?;
        // A line that could be either job's goes to the host's log alone.
        if self.lost.values().any(|lost| *lost == job) {
            return None;
        }
        self.runs.get(&job).map(|latest| latest.id)
    }

    pub fn add(&mut self, cx: &EngineContext, line: protocol::Log) {
        let Some(run) = self.run_of(&line) else { return };
        let text = if line.level.is_empty() {
            line.message
        } else {
            // Its further lines are indented, so that they cannot pass for lines of their own.
            let message = line.message.trim_end().replace('\n', "\n    ");
            format!("{} {:5} {message}\n", Time(cx.clock.at(cx.now)), line.level.to_uppercase())
        };
        let tail = self.tails.entry(run).or_default();
        tail.text += &text.replace('\0', "\\0");
        if tail.text.len() > 2 * LOG_BYTES {
            tail.shorten(LOG_BYTES);
        }
        if !tail.has_unsaved_lines {
            tail.has_unsaved_lines = true;
            self.due.push_back((cx.now + DELAY, run));
        }
    }

    pub fn save_due<'a>(&mut self, cx: &mut EngineContext, jobs_of: impl Fn(RunId) -> &'a [Claimed]) {
        // One that has ended needs no timer.
        while let Some((_, run)) = self.due.pop_front_if(|(at, run)| !self.tails.contains_key(run) || cx.due(*at)) {
            if let Some(tail) = self.tails.get_mut(&run) {
                tail.save(cx, jobs_of(run));
            }
        }
    }

    pub fn end(&mut self, cx: &mut EngineContext, run: RunId, task: &Task) {
        self.lost.remove(&run);
        // A void run may outlast the start of its job's next.
        if let Some(job) = task.job()
            && let Entry::Occupied(latest) = self.runs.entry(job.claim.id)
            && latest.get().id == run
        {
            latest.remove();
        }
        if !self.tails.is_empty()
            && let Some(mut tail) = self.tails.remove(&run)
        {
            tail.save(cx, task.jobs());
        }
    }
}

//! Finding jobs.
//!
//! A state's tickets or outcomes give the ids. Few are fetched by their queue's index and sorted. Many are common enough
//! to meet soon on a walk down from the newest job.

use workrole_plugin::JobId;

use super::{
    sealed_search::{Matcher, PAGE_JOBS},
    search,
};
use crate::{
    JobFilter, JobState, Result,
    store::db::{ClaimRecord, Counts, FromRow, Param, Reader, Sql, params, sql},
};

const FEW: i64 = 20_000;
const FEW_QUEUES: usize = 50;

/// A query for the ids in `$column` that match the filter, the newest first. All take the same parameters:
///
/// | | |
/// |---|---|
/// | `$1`, `$2` | the id that they are below, and the most to find |
/// | `$3`, `$4`, `$5` | the queue, the group, and the id of the batch |
/// | `$6`, `$7` | the text of `search`, and a pattern for it where JSON may have escaped it |
/// | `$8`, `$9`, `$10` | the pattern of `find`, the id that it may be, and whether it may see more than ids and keys |
/// | `$11`, `$12`, `$13` | a state, and the earliest and latest time at which a scheduled job is due |
/// | `$14` | the id of one job |
#[rustfmt::skip]
macro_rules! matching {
    ($column:literal, $from:literal) => {
        sql!(
            // The first line gives a type to the parameters that some of the queries leave out.
            "WITH given AS (SELECT CAST($5 AS BIGINT), CAST($11 AS TEXT), CAST($12 AS BIGINT), CAST($13 AS BIGINT),
                 CAST($14 AS BIGINT))
             SELECT ", $column, " AS job ", $from, " AND ", $column, " < $1 AND (
                 coalesce($4, CAST($5 AS TEXT), $6, $8) IS NULL OR (
                     SELECT 1 FROM jobs
                     WHERE id = found.", $column, " AND grp = coalesce($4, grp) AND ($5 IS NULL OR batch = $5)
                         AND ($6 IS NULL OR CAST(id AS TEXT) = $6 OR strpos(payload, $6) > 0 OR strpos(key, $6) > 0
                             OR textregexeq(payload, $7)
                             OR strpos((SELECT error FROM job_states WHERE id = jobs.id), $6) > 0)
                         AND ($8 IS NULL OR CAST(id AS TEXT) = $9 OR textregexeq(key, $8) OR $10 = 1 AND (
                             textregexeq(payload, $8) OR textregexeq(meta, $8)
                             OR (SELECT 1 FROM outcomes WHERE job = id
                                 AND (textregexeq(result, $8) OR textregexeq(reason, $8))) IS NOT NULL
                             OR (SELECT 1 FROM errors WHERE job = id AND textregexeq(error, $8) LIMIT 1) IS NOT NULL
                             OR (SELECT 1 FROM streams WHERE stream = id AND textregexeq(data, $8) LIMIT 1) IS NOT NULL
                             OR (SELECT 1 FROM logs WHERE job = id AND textregexeq(text, $8) LIMIT 1) IS NOT NULL))
                 ) IS NOT NULL)
             ORDER BY ", $column, " DESC LIMIT $2"
        )
    };
}

// `job + 0` and `|| ''` hide a column from the planner, to choose between a queue's index and the ids.
const FINISHED_OF_QUEUE: Sql = matching!("job + 0", "FROM outcomes AS found WHERE queue = $3 AND state = $11");
const FINISHED: Sql =
    matching!("job", "FROM outcomes AS found WHERE queue || '' = coalesce($3, queue) AND strpos($11, state) > 0");
const SCHEDULED_OF_QUEUE: Sql =
    matching!("job + 0", "FROM scheduled AS found WHERE queue = $3 AND run_at + 0 BETWEEN $12 AND $13");
const SCHEDULED_OF_BATCH: Sql = matching!(
    "job",
    "FROM scheduled AS found WHERE batch = $5 AND queue || '' = coalesce($3, queue) AND run_at + 0 BETWEEN $12 AND $13"
);
const SCHEDULED_AND_DUE: Sql =
    matching!("job + 0", "FROM scheduled AS found WHERE run_at <= $13 AND queue || '' = coalesce($3, queue)");
const SCHEDULED: Sql = matching!(
    "job",
    "FROM scheduled AS found
     WHERE queue || '' = coalesce($3, queue) AND grp = coalesce($4, grp) AND run_at + 0 BETWEEN $12 AND $13"
);
const READY_OF_QUEUE: Sql = matching!("job + 0", "FROM ready AS found WHERE queue = $3");
const READY_OF_GROUP: Sql = matching!("job + 0", "FROM ready AS found WHERE queue = $3 AND grp = $4");
const READY_OF_BATCH: Sql =
    matching!("job", "FROM ready AS found WHERE batch = $5 AND queue || '' = coalesce($3, queue)");
const READY: Sql = matching!(
    "id",
    "FROM jobs AS found
     WHERE queue = coalesce($3, queue) AND grp = coalesce($4, grp) AND (
         SELECT 1 FROM ready
         WHERE queue = found.queue AND grp = found.grp AND priority = found.priority AND job = found.id
     ) IS NOT NULL"
);
const ONE: Sql = matching!("id", "FROM jobs AS found WHERE id = $14 AND queue = coalesce($3, queue)");

/// What a source adds to the filter.
#[derive(Clone, Copy, Default)]
struct Source<'a> {
    /// In place of the filter's.
    queue: Option<&'a str>,
    state: &'a str,
    earliest: i64,
    latest: i64,
    job: Option<JobId>,
}

struct Search<'a> {
    filter: &'a JobFilter,
    limit: usize,
    batch: Option<i64>,
    escaped: Option<String>,
    loose: Option<String>,
    /// In an encrypted store it does all that is about text, in the database's place.
    matcher: Option<Matcher<'a>>,
    queues: Vec<(String, Counts)>,
}

/// Those of the matches that are in one of these states, the newest first.
pub(crate) fn ids(tx: &mut Reader, filter: &JobFilter, states: &[JobState], limit: usize) -> Result<Vec<JobId>> {
    let is_wanted = |state: JobState| states.contains(&state) && filter.state.is_none_or(|only| only == state);
    let mut queues = Counts::list(tx)?;
    queues.retain(|(queue, _)| filter.queue.as_ref().is_none_or(|name| name == queue));
    let mut batch = None;
    if let Some(name) = &filter.batch {
        let Some(id) = tx.first(sql!("SELECT id FROM batches WHERE name = $1"), &params![name])? else {
            return Ok(Vec::new());
        };
        batch = Some(id);
    }
    let escaped = filter.search.as_deref().and_then(search::exact);
    let loose = filter.find.as_deref().map(if filter.is_exact { search::whole } else { search::forgiving });
    let matcher = if tx.sealer().is_on() { Matcher::new(filter, escaped.as_deref(), loose.as_deref())? } else { None };
    let search = Search { filter, limit, batch, escaped, loose, matcher, queues };

    let mut ids = search.scheduled(tx, is_wanted(JobState::Ready), is_wanted(JobState::Scheduled))?;
    if is_wanted(JobState::Ready) {
        ids.extend(search.ready(tx)?);
    }
    if is_wanted(JobState::Running) {
        ids.extend(search.running(tx)?);
    }
    ids.extend(search.finished(tx, JobState::ALL.iter().copied().filter(|it| it.is_finished() && is_wanted(*it)))?);
    ids.sort_unstable_by(|a, b| b.cmp(a));
    ids.truncate(limit);
    Ok(ids)
}

/// The id that `find` may be.
pub(super) fn sought_id(filter: &JobFilter) -> Option<&str> {
    filter.find.as_deref().map(|text| text.trim().trim_start_matches('#'))
}

impl Search<'_> {
    fn params<'a>(&'a self, source: Source<'a>, before: JobId, limit: usize) -> [Param<'a>; 14] {
        let filter = self.filter;
        let has_text = self.matcher.is_none();
        params![
            before,
            limit,
            source.queue.or(filter.queue.as_deref()),
            &filter.group,
            self.batch,
            filter.search.as_deref().filter(|text| has_text && !text.is_empty()),
            &self.escaped,
            self.loose.as_deref().filter(|_| has_text),
            sought_id(filter),
            !filter.hides_payloads && !filter.is_exact,
            source.state,
            source.earliest,
            source.latest,
            source.job
        ]
    }

    fn find<'a>(
        &'a self,
        tx: &mut Reader,
        sql: Sql,
        sources: impl IntoIterator<Item = Source<'a>>,
    ) -> Result<Vec<JobId>> {
        let sources = Vec::from_iter(sources);
        let mut before = self.filter.before.unwrap_or(i64::MAX);
        let ask = |tx: &mut Reader, before, limit| {
            tx.query_each(sql, sources.iter().map(|source| self.params(*source, before, limit)), JobId::from_row)
        };
        let Some(matcher) = &self.matcher else { return ask(tx, before, self.limit) };

        // Several sources come together only if each has few jobs. One alone may be a walk through all.
        let page = if sources.len() == 1 { PAGE_JOBS } else { usize::MAX };
        let mut found = Vec::new();
        loop {
            let mut ids = ask(tx, before, page)?;
            ids.sort_unstable_by(|a, b| b.cmp(a));
            matcher.add_matches(tx, &ids, &mut found, self.limit)?;
            match ids.last() {
                Some(last) if ids.len() == page && found.len() < self.limit => before = *last,
                _ => return Ok(found),
            }
        }
    }

    /// A source for each queue that has jobs in this state, and the number of those jobs.
    fn each_queue<'a>(&'a self, state: JobState, source: Source<'a>) -> (Vec<Source<'a>>, i64) {
        let mut sources = Vec::new();
        let mut jobs = 0;
        for (queue, counts) in &self.queues {
            let own = *counts.clone().of(state);
            if own > 0 {
                sources.push(Source { queue: Some(queue), ..source });
                jobs += own;
            }
        }
        (sources, jobs)
    }

    /// A scheduled job that is due counts as ready.
    fn scheduled(&self, tx: &mut Reader, wants_due: bool, wants_later: bool) -> Result<Vec<JobId>> {
        let earliest = if wants_due { i64::MIN } else { tx.now + 1 };
        let source = Source { earliest, latest: if wants_later { i64::MAX } else { tx.now }, ..Source::default() };
        let (queues, jobs) = self.each_queue(JobState::Scheduled, source);
        match self.batch {
            _ if jobs == 0 || !(wants_due || wants_later) => Ok(Vec::new()),
            Some(_) => self.find(tx, SCHEDULED_OF_BATCH, [source]),
            None if !wants_later => self.find(tx, SCHEDULED_AND_DUE, [source]),
            None if jobs <= FEW && queues.len() <= FEW_QUEUES => self.find(tx, SCHEDULED_OF_QUEUE, queues),
            None => self.find(tx, SCHEDULED, [source]),
        }
    }

    fn ready(&self, tx: &mut Reader) -> Result<Vec<JobId>> {
        let (queues, jobs) = self.each_queue(JobState::Ready, Source::default());
        if self.batch.is_some() {
            return self.find(tx, READY_OF_BATCH, [Source::default()]);
        }
        // The tickets have no order by id, so a walk would read the jobs of every state.
        if let Some(group) = &self.filter.group {
            let has_many = sql!("SELECT 1 FROM ready WHERE queue = $1 AND grp = $2 LIMIT 1 OFFSET $3");
            if tx.query_each(has_many, queues.iter().map(|it| params![it.queue, group, FEW]), |_| Ok(()))?.is_empty() {
                return self.find(tx, READY_OF_GROUP, queues);
            }
        }
        if jobs <= FEW { self.find(tx, READY_OF_QUEUE, queues) } else { self.find(tx, READY, [Source::default()]) }
    }

    fn running(&self, tx: &mut Reader) -> Result<Vec<JobId>> {
        let mut claims = ClaimRecord::list(tx, self.filter.queue.as_deref())?;
        claims.retain(|claim| self.filter.group.is_none() || claim.group == self.filter.group);
        let mut ids = Vec::from_iter(claims.into_iter().flat_map(|claim| claim.jobs));
        ids.retain(|id| self.filter.before.is_none_or(|before| *id < before));
        if self.batch.is_none() && self.filter.search.is_none() && self.loose.is_none() {
            return Ok(ids);
        }
        self.find(tx, ONE, ids.into_iter().map(|id| Source { job: Some(id), ..Source::default() }))
    }

    fn finished(&self, tx: &mut Reader, states: impl Iterator<Item = JobState>) -> Result<Vec<JobId>> {
        let mut few = Vec::new();
        let mut common = Vec::new();
        for state in states {
            let (queues, jobs) = self.each_queue(state, Source { state: state.as_str(), ..Source::default() });
            if jobs <= FEW { few.extend(queues) } else { common.push(state.as_str()) }
        }
        let mut ids = self.find(tx, FINISHED_OF_QUEUE, few)?;
        // One walk serves all the common states, so a search reads the table once.
        if !common.is_empty() {
            ids.extend(self.find(tx, FINISHED, [Source { state: &common.join(" "), ..Source::default() }])?);
        }
        Ok(ids)
    }
}

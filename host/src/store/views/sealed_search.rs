//! Searching an encrypted store. The database cannot see into values, so they are read page by page and matched here, by
//! the rules of `listing`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use regex::bytes::Regex;
use workrole_plugin::JobId;

use super::listing::sought_id;
use crate::{
    Error, JobFilter, Result,
    store::db::{Reader, Row, params},
};

/// How many jobs are looked at in one go, and how many bytes of their values are held at once.
pub(super) const PAGE_JOBS: usize = 2000;
const PAGE_BYTES: usize = 8 << 20;
/// As long as PostgreSQL gives a search that it does itself.
const TIME: Duration = Duration::from_secs(60);

pub(super) struct Matcher<'a> {
    /// The text of `search`, and a pattern for it where JSON may have escaped it.
    search: Option<(&'a str, Option<Regex>)>,
    /// The pattern of `find`, and the id that it may be.
    find: Option<(Regex, &'a str)>,
    /// `find` may see more than ids and keys.
    sees_values: bool,
    started: Instant,
}

impl<'a> Matcher<'a> {
    /// `None` if the filter looks into no value. `escaped` and `loose` are the patterns of its `search` and `find`.
    pub fn new(filter: &'a JobFilter, escaped: Option<&str>, loose: Option<&str>) -> Result<Option<Self>> {
        let search = filter.search.as_deref().filter(|text| !text.is_empty());
        let sees_values = loose.is_some() && !filter.hides_payloads && !filter.is_exact;
        if search.is_none() && !sees_values {
            return Ok(None);
        }
        let compile = |pattern| Regex::new(pattern).map_err(|_| Error::invalid("the search is too long; shorten it"));
        let escaped = escaped.map(compile).transpose()?;
        let loose = loose.map(compile).transpose()?;
        Ok(Some(Self {
            search: search.map(|text| (text, escaped)),
            find: loose.zip(sought_id(filter)),
            sees_values,
            started: Instant::now(),
        }))
    }

    /// Adds those of the jobs that match to `found`, in their order, until that has `most`.
    pub fn add_matches(&self, tx: &mut Reader, ids: &[JobId], found: &mut Vec<JobId>, most: usize) -> Result<()> {
        for ids in ids.chunks(PAGE_JOBS) {
            for page in pages(tx, ids)? {
                if self.started.elapsed() > TIME {
                    return Err(Error::invalid(format!(
                        "the search has taken {TIME:?}, since it must open each job's values; narrow it by a queue, a \
                         state, a group or a batch"
                    )));
                }
                let matches = self.matches(tx, page)?;
                found.extend(page.iter().filter(|id| matches.contains(id)));
                if found.len() >= most {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn matches(&self, tx: &mut Reader, ids: &[JobId]) -> Result<BTreeSet<JobId>> {
        let mut matches = BTreeSet::new();
        let mut undecided = Vec::new();
        let decide = |row: &mut Row| {
            let job = Texts::read(row)?;
            if self.has_search(&job) {
                if self.has_find(&job) {
                    matches.insert(job.id);
                } else {
                    undecided.push(params![job.id]);
                }
            }
            Ok(())
        };
        tx.query_bulk(|sql| sql.search_jobs, ids.iter().map(|id| params![*id]), decide)?;
        if let Some((pattern, _)) = self.find.as_ref().filter(|_| self.sees_values) {
            let decide = |row: &mut Row| {
                if pattern.is_match(row.get::<String>("text")?.as_bytes()) {
                    matches.insert(row.get("job")?);
                }
                Ok(())
            };
            tx.query_bulk(|sql| sql.search_runs, undecided, decide)?;
        }
        Ok(matches)
    }

    fn has_search(&self, job: &Texts) -> bool {
        let Some((text, escaped)) = &self.search else { return true };
        job.id.to_string() == *text
            || [&job.payload, &job.key, &job.error].into_iter().flatten().any(|own| own.contains(text))
            || escaped.as_ref().is_some_and(|pattern| is_in(pattern, &job.payload))
    }

    fn has_find(&self, job: &Texts) -> bool {
        let Some((pattern, id)) = &self.find else { return true };
        let values = [&job.payload, &job.meta, &job.result, &job.error];
        job.id.to_string() == *id
            || is_in(pattern, &job.key)
            || self.sees_values && values.into_iter().any(|value| is_in(pattern, value))
    }
}

fn is_in(pattern: &Regex, text: &Option<String>) -> bool {
    text.as_ref().is_some_and(|text| pattern.is_match(text.as_bytes()))
}

struct Texts {
    id: JobId,
    key: Option<String>,
    payload: Option<String>,
    meta: Option<String>,
    result: Option<String>,
    error: Option<String>,
}

impl Texts {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            key: row.get("key")?,
            payload: row.get("payload")?,
            meta: row.get("meta")?,
            result: row.get("result")?,
            error: row.get("error")?,
        })
    }
}

/// Splits the jobs, so that the values of each part fit in memory.
pub(super) fn pages<'a>(tx: &mut Reader, ids: &'a [JobId]) -> Result<Vec<&'a [JobId]>> {
    let read = |row: &mut Row| Ok((row.get::<JobId>("id")?, row.get::<usize>("bytes")?));
    let sizes = BTreeMap::from_iter(tx.query_bulk(|sql| sql.measure_jobs, ids.iter().map(|id| params![*id]), read)?);
    let mut pages = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (place, id) in ids.iter().enumerate() {
        bytes += sizes.get(id).unwrap_or(&0);
        if bytes >= PAGE_BYTES || place + 1 == ids.len() {
            pages.push(&ids[start..=place]);
            start = place + 1;
            bytes = 0;
        }
    }
    Ok(pages)
}

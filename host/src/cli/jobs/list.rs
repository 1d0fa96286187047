//! `workrole jobs list`, of any length in bounded memory.

use workrole_plugin::__private::limits::excerpt;

use crate::{
    Client, ErrorKind, Job, JobFilter, JobId, Result,
    cli::output::{LongArray, LongTable, optional, readable, say},
    text,
};

/// A list is read in pages of at most this many jobs, and bytes of their payloads and results.
const PAGE: usize = 2000;
const PAGE_BYTES: i64 = 16 << 20;
/// As many jobs may have had one key, only the newest are put first.
const MOST_EXACT: usize = 50;

/// Gives `each` the first `limit` matches, a page at a time, for as long as it wants more.
async fn pages(
    client: &Client,
    mut filter: JobFilter,
    mut limit: usize,
    mut each: impl FnMut(&[Job]) -> Result<bool>,
) -> Result<()> {
    let mut size = PAGE;
    loop {
        size = size.min(limit);
        filter.most_bytes = (size > 1).then_some(PAGE_BYTES);
        let page = match client.jobs(&filter, size).await {
            // Too many bytes. Any other fault of the request remains for a page of one.
            Err(error) if error.kind() == ErrorKind::Invalid && size > 1 => {
                size = size.div_ceil(4);
                continue;
            }
            page => page?,
        };
        limit -= page.len();
        if !each(&page)? || page.len() < size || limit == 0 {
            return Ok(());
        }
        filter.before = page.last().map(|job| job.id);
        size = PAGE.min(2 * size);
    }
}

pub(super) async fn json(client: &Client, filter: JobFilter, limit: usize) -> Result<()> {
    let mut array = LongArray::default();
    pages(client, filter, limit, |jobs| array.extend(jobs)).await?;
    array.close()
}

pub(super) async fn table(client: &Client, filter: JobFilter, limit: usize) -> Result<()> {
    let mut table = LongTable::new(["ID", "QUEUE", "STATE", "ATTEMPTS", "CREATED", "PAYLOAD", "RESULT OR ERROR"])?;
    let exact = exact_matches(client, &filter, limit).await?;
    let mut listed = 0;
    let mut last = None;
    if filter.before.is_none() {
        for (_, cells) in &exact {
            table.push(cells.clone())?;
        }
        listed = exact.len();
    }
    let add = |jobs: &[Job]| {
        let others = jobs.iter().filter(|job| exact.iter().all(|(id, _)| *id != job.id));
        for job in others.take(limit - listed) {
            table.push(row(job))?;
            listed += 1;
            last = Some(job.id);
        }
        Ok(listed < limit)
    };
    pages(client, filter, limit.saturating_add(exact.len()), add).await?;
    if listed == 0 {
        return say("No jobs.");
    }
    if listed == limit {
        let next_page = last.map(|last| format!(", or add --before {last}"));
        tracing::info!("there may be more; raise --limit{}", optional(next_page));
    }
    table.print()
}

/// The rows of the jobs that have `find` as their id or their key. They open the first page, and are left out of their own.
async fn exact_matches(client: &Client, filter: &JobFilter, limit: usize) -> Result<Vec<(JobId, [String; 7])>> {
    let mut rows = Vec::new();
    if filter.find.as_deref().is_some_and(|text| !text.trim().is_empty()) {
        let add = |jobs: &[Job]| {
            rows.extend(jobs.iter().map(|job| (job.id, row(job))));
            Ok(true)
        };
        pages(client, JobFilter { is_exact: true, before: None, ..filter.clone() }, limit.min(MOST_EXACT), add).await?;
    }
    Ok(rows)
}

fn row(job: &Job) -> [String; 7] {
    let outcome = job.result.as_ref().map(readable).or_else(|| job.error.as_deref().map(text::summary));
    [
        job.id.to_string(),
        job.queue.clone(),
        job.state.to_string(),
        job.attempts.to_string(),
        job.created_at.to_string(),
        excerpt(&readable(&job.payload)),
        excerpt(optional(outcome).trim()),
    ]
}

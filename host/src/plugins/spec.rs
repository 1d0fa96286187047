//! One work: what its code declares, with the configuration laid over it.

use std::{sync::Arc, time::Duration};

use workrole_plugin::__private::{
    limits,
    protocol::{Json, Meta, Options},
};

use crate::{Kind, SourceInfo, WorkInfo, config::WorkConfig, model::Rate, schedule::Schedule, store::types::Limits};

const TIMEOUT_MS: i64 = 3_600_000;
const POLL_MS: i64 = 1000;
const POLLED_BACKOFF_MS: i64 = 1000;

/// All that is fixed about a work until its library is replaced.
pub(crate) struct Spec {
    pub name: Arc<str>,
    pub info: WorkInfo,
    pub limits: Limits,
    pub schedule: Option<Schedule>,
    pub settings: Json,
    /// Where the configuration speaks of it.
    pub place: Option<String>,
    /// How long a new process of its program may take to start.
    pub start_timeout: Duration,
    /// Its plugin wants to hear of its failures.
    pub reports_failures: bool,
}

impl Spec {
    pub(super) fn new(name: &str, meta: &Meta, origin: &str, work: Option<&WorkConfig>) -> Result<Self, String> {
        limits::name(name)?;
        let unconfigured = WorkConfig::default();
        let config = work.unwrap_or(&unconfigured);
        let kind = meta.kind;
        check_applicable(kind, &config.options)?;
        check_applicable(kind, &meta.options)?;
        macro_rules! option {
            ($key:ident) => {
                config.options.$key.clone().or(meta.options.$key.clone())
            };
        }
        let mut schedule = None;
        let mut schedule_text = None;
        if let Some(text) = option!(schedule) {
            let zone = option!(timezone);
            schedule = Some(Schedule::accept(&text, zone.as_deref())?);
            schedule_text = Some(text.split_whitespace().chain(zone.as_deref()).collect::<Vec<_>>().join(" "));
        }
        let default_concurrency = if matches!(kind, Kind::Work | Kind::OneTime) { Some(1) } else { None };
        let default_backoff = if kind == Kind::Work { POLLED_BACKOFF_MS } else { WorkInfo::BACKOFF_MS };
        let millis = |millis: i64, least| millis.clamp(least, limits::millis(limits::LONGEST));
        let info = WorkInfo {
            name: name.into(),
            kind,
            priority: option!(priority).unwrap_or(0),
            origin: origin.into(),
            uses: config.uses.clone(),
            source: None,
            concurrency: option!(concurrency).or(default_concurrency),
            global_concurrency: option!(global_concurrency),
            rate: option!(rate),
            timeout_ms: millis(option!(timeout).unwrap_or(TIMEOUT_MS), 1),
            attempts: option!(attempts).unwrap_or(WorkInfo::ATTEMPTS),
            backoff_ms: millis(option!(backoff).unwrap_or(default_backoff), 0),
            poll_ms: millis(option!(poll).unwrap_or(POLL_MS), 1),
            compensate: option!(compensate),
            schedule: schedule_text,
            once_per_store: option!(once_per_store),
            group_concurrency: option!(group_concurrency),
            group_rate: option!(group_rate),
            ordered: option!(ordered).unwrap_or(false),
            chunk: option!(chunk),
            chunk_wait_ms: option!(chunk).map(|_| millis(option!(chunk_wait).unwrap_or(0), 0)),
            keep_done_ms: config.keep.done,
            keep_dead_ms: config.keep.dead,
            keep_workflows_ms: config.keep.workflows,
            encrypt: config.encrypt,
        };
        check_retention(&info)?;
        check_values(&info)?;
        check_chunk(meta, info.chunk, option!(chunk_wait))?;
        let settings = config.settings.resolve()?;
        let info = WorkInfo { source: SourceInfo::of(&info, settings.get()), ..info };
        Ok(Self {
            name: name.into(),
            limits: Limits::of(&info),
            info,
            schedule,
            settings,
            place: work.map(|work| work.place.clone()),
            start_timeout: Duration::ZERO,
            reports_failures: false,
        })
    }

    /// The name by which its library knows it.
    pub fn uses(&self) -> &str {
        self.info.uses.as_deref().unwrap_or(&self.name)
    }

    /// A rule that it breaks, as a message that says where to mend it.
    pub(super) fn blame(&self, rule: &str) -> String {
        format!("{}: work {:?}: {rule}", self.place.as_ref().unwrap_or(&self.info.origin), self.name)
    }
}

fn check_retention(info: &WorkInfo) -> Result<(), String> {
    for (key, value, applies) in [
        ("keep_done", info.keep_done_ms, info.has_queue()),
        ("keep_dead", info.keep_dead_ms, info.has_queue()),
        ("keep_workflows", info.keep_workflows_ms, info.kind == Kind::Workflow),
    ] {
        if value.is_some() && !applies {
            return Err(inapplicable(key, info.kind));
        }
    }
    Ok(())
}

/// The configuration's values have been checked as they were read, but not those that the code declares.
fn check_values(info: &WorkInfo) -> Result<(), String> {
    for rate in info.rate.iter().chain(&info.group_rate) {
        Rate::parse(rate)?;
    }
    if let Some(queue) = &info.compensate {
        limits::name(queue)?;
        if *queue == info.name {
            return Err("`compensate` names the work itself, so a dead job would never end; name another queue".into());
        }
    }
    if let Some(key) = &info.once_per_store {
        limits::key(key)?;
    }
    if [info.concurrency, info.global_concurrency, info.group_concurrency, Some(info.attempts)].contains(&Some(0)) {
        return Err("`concurrency`, `global_concurrency`, `group_concurrency` and `attempts` start at 1".into());
    }
    if info.ordered
        && let Some(most @ 2..) = info.group_concurrency
    {
        return Err(format!(
            "`ordered` runs one job of a group at a time, and `group_concurrency` says {most}; remove one"
        ));
    }
    Ok(())
}

/// The code decides whether a run gets one payload or a list, and the configuration only how long that is.
fn check_chunk(meta: &Meta, chunk: Option<u32>, wait: Option<i64>) -> Result<(), String> {
    match chunk {
        None if wait.is_some() => Err("`chunk_wait` is for a work with `chunk`; give it one, or remove this".into()),
        Some(_) if meta.options.chunk.is_none() && !meta.may_chunk => {
            Err("its code takes one payload and not a list; give it `chunk` there, or remove the key".into())
        }
        Some(jobs) if !(1..=limits::CHUNK_JOBS).contains(&jobs) => {
            Err(format!("`chunk` is {jobs}; give 1 to {}", limits::CHUNK_JOBS))
        }
        _ => Ok(()),
    }
}

/// A key that would do nothing is a mistake that should not pass in silence.
fn check_applicable(kind: Kind, options: &Options) -> Result<(), String> {
    use Kind::*;
    let keys: [(_, _, &[Kind]); 13] = [
        ("group_concurrency", options.group_concurrency.is_some(), &[Queue]),
        ("group_rate", options.group_rate.is_some(), &[Queue]),
        ("ordered", options.ordered.is_some(), &[Queue]),
        ("chunk", options.chunk.is_some(), &[Queue]),
        ("chunk_wait", options.chunk_wait.is_some(), &[Queue]),
        ("attempts", options.attempts.is_some(), &[Queue, Workflow]),
        ("compensate", options.compensate.is_some(), &[Queue]),
        ("schedule", options.schedule.is_some(), &[Queue]),
        ("timezone", options.timezone.is_some(), &[Queue]),
        ("poll", options.poll.is_some(), &[Work]),
        ("once_per_store", options.once_per_store.is_some(), &[OneTime]),
        ("global_concurrency", options.global_concurrency.is_some(), &[Work, Queue, Workflow]),
        ("rate", options.rate.is_some(), &[Work, Queue, Workflow]),
    ];
    if kind == Unknown {
        return Err("it is of a kind that this release does not know; upgrade the host".into());
    }
    for (key, is_given, kinds) in keys {
        if is_given && !kinds.contains(&kind) {
            return Err(inapplicable(key, kind));
        }
    }
    Ok(())
}

fn inapplicable(key: &str, kind: Kind) -> String {
    format!("`{key}` does not apply to the kind {kind}; remove it")
}

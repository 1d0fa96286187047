//! What a run, or a client, asks the store to keep.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::{Json, workflow};
use crate::limits;

/// The strings beside a job's payload.
pub type JobMeta = BTreeMap<String, String>;

/// Changes that are committed together or not at all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Effects {
    pub jobs: Vec<Job>,
    pub writes: Vec<Write>,
    /// Every expected version was read in this run, so a conflict is a lost race and not the job's own mistake.
    pub fresh: bool,
    /// These take effect after the jobs are added, in this order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub closes: Vec<Close>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub starts: Vec<workflow::Start>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signals: Vec<workflow::Signal>,
    /// These take effect before the jobs are added, so that a new job can take a cancelled one's key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cancels: Vec<Cancel>,
}

impl Effects {
    pub fn check(&self) -> limits::Check {
        self.jobs.iter().try_for_each(Job::check)?;
        self.closes.iter().try_for_each(Close::check)?;
        self.cancels.iter().try_for_each(Cancel::check)?;
        self.starts.iter().try_for_each(workflow::Start::check)?;
        self.signals.iter().try_for_each(workflow::Signal::check)?;
        self.writes.iter().try_for_each(Write::check)
    }

    /// Every job that these add, now or later.
    pub fn jobs_mut(&mut self) -> impl Iterator<Item = &mut Job> {
        let lasts = self.closes.iter_mut().flat_map(|close| &mut close.then);
        let starts = self.starts.iter_mut().map(|start| &mut start.job);
        self.jobs.iter_mut().chain(lasts).chain(starts)
    }

    /// Passes a running job's meta on to every job that comes of it.
    pub fn inherit(&mut self, meta: &JobMeta) {
        for job in self.jobs_mut() {
            job.inherit(meta);
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub queue: String,
    pub payload: Json,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub delay: i64,
    pub at: Option<i64>,
    pub key: Option<String>,
    /// Apart, since most jobs have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub options: Option<Box<JobOptions>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobOptions {
    pub group: Option<String>,
    pub batch: Option<String>,
    pub expires: Option<i64>,
    pub replace: bool,
    pub keep_key: Option<i64>,
    /// `keep_key` holds however the job ends.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_key_always: bool,
    /// The error of a `Request::Dead`, on its way from the host to its store.
    #[serde(skip)]
    pub dead: Option<String>,
    pub meta: JobMeta,
    /// In place of all but the queue and the payload: the options as the HTTP API takes them, for the host to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<serde_json::Map<String, serde_json::Value>>,
}

impl Job {
    /// The last millisecond of the year 9000.
    pub const LATEST: i64 = 221_876_927_999_999;

    pub fn new(queue: &str, payload: Json) -> Self {
        Self { queue: queue.into(), payload, priority: 0, delay: 0, at: None, key: None, options: None }
    }

    pub fn options(&self) -> &JobOptions {
        static NONE: JobOptions = JobOptions {
            group: None,
            batch: None,
            expires: None,
            replace: false,
            keep_key: None,
            keep_key_always: false,
            dead: None,
            meta: JobMeta::new(),
            written: None,
        };
        self.options.as_deref().unwrap_or(&NONE)
    }

    pub fn options_mut(&mut self) -> &mut JobOptions {
        self.options.get_or_insert_default()
    }

    /// Its own entries stay, and it takes the others as far as the limits leave room.
    pub fn inherit(&mut self, meta: &JobMeta) {
        for (name, value) in meta {
            let own = &mut self.options_mut().meta;
            let bytes = own.iter().chain([(name, value)]).map(|(name, value)| name.len() + value.len()).sum::<usize>();
            if own.len() < limits::META_ENTRIES && bytes <= limits::META_BYTES {
                own.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
    }

    pub fn check(&self) -> limits::Check {
        limits::name(&self.queue)?;
        if let Some(key) = &self.key {
            limits::key(key)?;
        }
        if self.at.unwrap_or(self.delay) > Self::LATEST {
            return Err("the job's time is after the year 9000; choose an earlier one".into());
        }
        if let Some(options) = &self.options {
            if let Some(group) = &options.group {
                limits::label("group", group)?;
            }
            if let Some(batch) = &options.batch {
                limits::label("batch", batch)?;
            }
            limits::meta(&options.meta)?;
            if self.key.is_none() && (options.replace || options.keep_key.is_some()) {
                return Err("`on_duplicate` and `keep_key` are about a job's key, and it has none; give it one".into());
            }
            if options.expires.is_some_and(|expires| expires <= self.delay.max(0)) {
                return Err("the job would expire before it is due; make `expires` longer than its delay".into());
            }
        }
        limits::json("payload", self.payload.get())
    }

    /// For a job that the store adds in a commit which must not be refused, or whose end someone awaits.
    pub fn check_tied(&self, what: &str) -> limits::Check {
        match self.options().batch {
            Some(_) => Err(format!("{what} cannot be in a batch; leave that out")),
            None => self.check(),
        }
    }
}

/// Cancels the unfinished job that has this key in this queue, and the one that waits to follow it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cancel {
    pub queue: String,
    pub key: String,
}

impl Cancel {
    pub fn check(&self) -> limits::Check {
        limits::name(&self.queue).and_then(|()| limits::key(&self.key))
    }
}

/// No more jobs come into the batch from outside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Close {
    pub batch: String,
    /// Enqueued when the batch ends, with its payload as the `data`.
    pub then: Option<Job>,
}

impl Close {
    pub fn check(&self) -> limits::Check {
        limits::label("batch", &self.batch)?;
        let Some(job) = &self.then else { return Ok(()) };
        if job.key.is_some() {
            return Err("a batch's last job cannot have a key; its batch already makes it unique".into());
        }
        job.check_tied("a batch's last job")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub key: String,
    /// None deletes the key.
    pub value: Option<Bytes>,
    /// 0 expects the key to be absent.
    pub expect: Option<i64>,
}

impl Write {
    pub fn check(&self) -> limits::Check {
        limits::key(&self.key)?;
        limits::size("state value", self.value.as_ref().map_or(0, |bytes| bytes.0.len()))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Stored {
    pub value: Option<Bytes>,
    pub version: i64,
}

/// Crosses as base64.
#[derive(Clone, Debug)]
pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

#[test]
fn inherited_meta_never_passes_the_limits() {
    for (entries, bytes) in [(16, 1), (1, 3000)] {
        let mut job = Job::new("q", Json::default());
        job.options_mut().meta.insert("own".into(), "x".repeat(bytes));
        job.inherit(&(0..entries).map(|n| (n.to_string(), "x".repeat(bytes))).collect());
        assert_eq!((job.check(), job.options().meta.len(), job.options().meta["own"].len()), (Ok(()), entries, bytes));
    }
}

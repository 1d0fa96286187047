//! What people ask of a store, in the words in which they write it. Each command is the HTTP body and what the flags
//! make, and `Enqueue` is also how a plugin in another language gives a job's options. It becomes the type that Rust's
//! builders make, whose `check` has the rules. The SQL functions check for themselves, and a test holds them to the same.

use std::collections::BTreeMap;

use serde::Deserialize;
use workrole_plugin::__private::{
    decode, limits,
    protocol::{Job, JobOptions},
};

#[cfg(feature = "web")]
use crate::schemas::{DurationText, Key, Label, Name};
use crate::{Batch, Client, Enqueued, Error, Json, NewJob, OnDuplicate, Result};

pub(crate) type Meta = Option<BTreeMap<String, String>>;

/// What a command has given, and a warning if it will not do what its sender expects.
pub(crate) struct Answer<T> {
    pub value: T,
    pub warning: Option<String>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Enqueue {
    #[cfg_attr(feature = "web", schema(value_type = Name))]
    pub queue: String,
    #[serde(default)]
    pub payload: Json,
    /// Orders the job within its queue: higher runs first.
    pub priority: Option<i32>,
    /// Runs it no sooner than this long from now.
    #[cfg_attr(feature = "web", schema(value_type = Option<DurationText>))]
    pub delay: Option<String>,
    /// Runs it no sooner than this. Not with `delay`.
    #[cfg_attr(feature = "web", schema(format = DateTime))]
    pub at: Option<String>,
    /// While a job with this key is unfinished in the queue, that one's id is given and nothing is added.
    #[cfg_attr(feature = "web", schema(value_type = Option<Key>))]
    pub key: Option<String>,
    /// With `replace`, the holder of the key takes this payload and time, or is followed by this job if it runs.
    #[cfg_attr(feature = "web", schema(pattern = "^(keep|replace)$"))]
    pub on_duplicate: Option<String>,
    /// Keeps the key taken for this long after the job is done.
    #[cfg_attr(feature = "web", schema(value_type = Option<DurationText>))]
    pub keep_key: Option<String>,
    /// Whose job it is. Groups take turns.
    #[cfg_attr(feature = "web", schema(value_type = Option<Label>))]
    pub group: Option<String>,
    /// The batch that counts it. The first job opens that.
    #[cfg_attr(feature = "web", schema(value_type = Option<Label>))]
    pub batch: Option<String>,
    /// No attempt starts later than this long from now.
    #[cfg_attr(feature = "web", schema(value_type = Option<DurationText>))]
    pub expires: Option<String>,
    /// Up to 16 strings beside the payload, of 4 KiB together. Follow-ups, calls and compensations inherit them.
    pub meta: Option<BTreeMap<String, String>>,
}

impl Enqueue {
    /// The checked job, or the rule that it breaks.
    pub fn job(&self) -> Result<Job, String> {
        if self.delay.is_some() && self.at.is_some() {
            return Err("both `delay` and `at` say when the job is due; give one".into());
        }
        let on_duplicate = self.on_duplicate.as_deref().map(str::parse).transpose()?;
        let options = JobOptions {
            group: self.group.clone(),
            batch: self.batch.clone(),
            expires: duration("expires", self.expires.as_deref())?,
            replace: on_duplicate == Some(OnDuplicate::Replace),
            keep_key: duration("keep_key", self.keep_key.as_deref())?,
            meta: self.meta.clone().unwrap_or_default(),
            ..JobOptions::default()
        };
        let job = Job {
            queue: self.queue.clone(),
            payload: self.payload.0.clone(),
            priority: self.priority.unwrap_or(0),
            delay: duration("delay", self.delay.as_deref())?.unwrap_or(0),
            at: self.at.as_deref().map(time).transpose()?,
            key: self.key.clone(),
            options: (options != JobOptions::default()).then(|| options.into()),
        };
        job.check()?;
        Ok(job)
    }

    /// Reads the options that a plugin has passed on as its user wrote them.
    pub fn read_written(job: &mut Job) -> limits::Check {
        let Some(options) = &mut job.options else { return Ok(()) };
        let Some(mut fields) = options.written.take() else { return Ok(()) };
        fields.insert("queue".into(), job.queue.clone().into());
        let fields = serde_json::value::to_raw_value(&fields).map_err(|error| error.to_string())?;
        let command: Self = decode("job's options", &fields).map_err(|error| error.to_string())?;
        *job = Self { payload: Json(std::mem::take(&mut job.payload)), ..command }.job()?;
        Ok(())
    }
}

fn duration(option: &str, text: Option<&str>) -> Result<Option<i64>, String> {
    let Some(text) = text else { return Ok(None) };
    let duration = limits::parse_duration(text).map_err(|rule| format!("{option}: {rule}"))?;
    Ok(Some(limits::millis(duration)))
}

/// In milliseconds, and never sooner than was asked.
pub(crate) fn time(text: &str) -> Result<i64, String> {
    let fix = match (text.trim().parse::<jiff::Timestamp>(), text.trim().parse::<jiff::civil::DateTime>()) {
        (Ok(time), _) => return Ok(((time.as_nanosecond().max(0) + 999_999) / 1_000_000) as i64),
        (_, Ok(local)) => format!("it has no offset from UTC; write {local}Z for UTC, or like {local}+02:00"),
        _ => "it does not follow RFC 3339; write it like 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+02:00".into(),
    };
    Err(format!("at: {:?} is not a time: {fix}", limits::excerpt(text)))
}

#[derive(Deserialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema), schema(as = Start))]
#[serde(deny_unknown_fields)]
pub(crate) struct StartWorkflow {
    /// The workflow.
    #[cfg_attr(feature = "web", schema(value_type = Name))]
    pub name: String,
    /// The instance's business key.
    #[cfg_attr(feature = "web", schema(value_type = Key))]
    pub key: String,
    #[serde(default)]
    pub input: Json,
    /// Strings beside the input, which its jobs inherit.
    pub meta: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema), schema(as = Close))]
#[serde(deny_unknown_fields)]
pub(crate) struct CloseBatch {
    /// The queue that gets one job, with the counts, once all have ended.
    #[cfg_attr(feature = "web", schema(value_type = Option<Name>))]
    pub then: Option<String>,
    /// The `data` of that job.
    #[cfg_attr(feature = "web", schema(value_type = Option<Json>))]
    pub data: Option<Json>,
    /// That job's trace.
    #[serde(skip)]
    pub meta: Meta,
}

pub(crate) fn with_meta(mut job: NewJob, meta: Meta) -> NewJob {
    for (name, value) in meta.unwrap_or_default() {
        job = job.meta(name, value);
    }
    job
}

// A warning is looked for after the write, which must not seem to have failed just because that did.
impl Client {
    /// Takes what `Enqueue::job` has given.
    pub(crate) async fn run_enqueue(&self, jobs: Vec<Job>) -> Result<Answer<Vec<Enqueued>>> {
        let queues = std::collections::BTreeSet::from_iter(jobs.iter().map(|job| &job.queue));
        let queues = Vec::from_iter(queues.into_iter().cloned());
        let mut answer = Answer { value: self.store.enqueue(jobs).await?, warning: None };
        for queue in queues {
            answer.warning = self.unfit_queue(&queue).await.ok().flatten();
            if answer.warning.is_some() {
                break;
            }
        }
        Ok(answer)
    }

    pub(crate) async fn run_start_workflow(&self, command: StartWorkflow) -> Result<Answer<Enqueued>> {
        let StartWorkflow { name, key, input, meta } = command;
        let value = self.submit_workflow_job(&key, with_meta(NewJob::new(&name, &input), meta)).await?;
        Ok(Answer { value, warning: self.unknown_work(&name).await.ok().flatten() })
    }

    pub(crate) async fn run_close_batch(&self, name: &str, command: CloseBatch) -> Result<Answer<Batch>> {
        let CloseBatch { then, data, meta } = command;
        if then.is_none() && data.is_some() {
            return Err(Error::invalid("`data` is for the batch's last job; name its queue with `then`"));
        }
        let last = then.as_ref().map(|queue| with_meta(NewJob::new(queue, &data), meta));
        let batch = self.close_batch(name, last).await?;
        let mut warnings = Vec::new();
        if batch.total == 0 {
            warnings.push(format!("the batch {name:?} has had no jobs"));
        }
        if let Some(queue) = &then {
            warnings.extend(self.unfit_queue(queue).await.ok().flatten());
        }
        Ok(Answer { value: batch, warning: (!warnings.is_empty()).then(|| warnings.join("; ")) })
    }
}

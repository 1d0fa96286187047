//! Applications that enqueue, and remember what the store acknowledged.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, SystemTime},
};

use tokio::{runtime::Handle, task::JoinHandle, time::sleep};
use workrole::{Client, ErrorKind, JobId, NewJob, OnDuplicate};
use workrole_tests::{Value, json};

const BATCH: u64 = 50;

#[derive(Default)]
pub struct Acknowledged {
    /// Not a map, which would hide an id that was given twice.
    pub jobs: Vec<AcknowledgedJob>,
    /// Each errand's workflow, and the number that is its key.
    pub workflows: Vec<(&'static str, u64)>,
    pub batches: Vec<String>,
    /// The last payload that each key was given.
    pub edits: BTreeMap<String, u64>,
}

pub struct AcknowledgedJob {
    pub id: JobId,
    pub payload: Value,
    pub committed_by: SystemTime,
}

#[derive(Default)]
struct Progress {
    allowed: AtomicU64,
    acknowledged: AtomicU64,
    /// Numbers are never used again, since an enqueue that failed may have been stored.
    batches: AtomicU64,
    finished: AtomicBool,
}

pub struct Producers {
    progress: Arc<Progress>,
    tasks: [JoinHandle<Acknowledged>; 2],
}

impl Producers {
    pub fn start(store: &str, runtime: &Handle) -> Self {
        let progress = Arc::<Progress>::default();
        let start = |()| runtime.spawn(produce(runtime.block_on(Client::connect(store)).unwrap(), progress.clone()));
        let tasks = [(); 2].map(start);
        Self { progress, tasks }
    }

    pub fn allow(&self, jobs: u64) {
        self.progress.allowed.store(jobs, SeqCst);
    }

    pub fn have_caught_up(&self) -> bool {
        self.progress.acknowledged.load(SeqCst) >= self.progress.allowed.load(SeqCst)
    }

    pub async fn finish(self) -> Acknowledged {
        self.progress.finished.store(true, SeqCst);
        let mut all = Acknowledged::default();
        for producer in self.tasks {
            let Acknowledged { jobs, workflows, batches, edits } = producer.await.unwrap();
            all.batches.extend(batches);
            all.edits.extend(edits);
            all.jobs.extend(jobs);
            all.workflows.extend(workflows);
        }
        all
    }
}

fn job(number: u64) -> (&'static str, Value) {
    let kind = match (number % 1000, number % 50) {
        (0..10, _) => return ("limited", json!(number)),
        (10..22, _) => return ("metered", json!(number)),
        (_, 9) => return ("paired", json!(number)),
        (_, 10) => return ("in-order", json!(number)),
        (_, 11) => return ("python-payment", json!(number)),
        (22..25, _) => "doomed",
        (_, 0..3) => "slow",
        (_, 3..6) => "follow",
        (_, 6) => "write",
        (_, 7) => "tally",
        (_, 8) => "flaky",
        _ => "plain",
    };
    (if number % 7 == 3 { "python-entry" } else { "entry" }, json!([number, kind]))
}

async fn produce(client: Client, progress: Arc<Progress>) -> Acknowledged {
    let (mut record, own_key) = (Acknowledged::default(), fastrand::u64(..).to_string());
    let mut signals = Vec::new();
    while !progress.finished.load(SeqCst) {
        sleep(Duration::from_millis(10)).await;
        if progress.acknowledged.load(SeqCst) >= progress.allowed.load(SeqCst) {
            continue;
        }
        let batch = progress.batches.fetch_add(1, SeqCst);
        let jobs: Vec<_> = (batch * BATCH..).take(BATCH as usize).map(job).collect();
        let new = |(queue, payload): &(&str, Value)| match (*queue, payload.as_u64()) {
            ("paired" | "in-order", Some(number)) => {
                NewJob::new(queue, payload).group((number / BATCH % 4).to_string())
            }
            _ => NewJob::new(queue, payload),
        };
        let Ok(ids) = client.enqueue_all(jobs.iter().map(new)).await else {
            continue;
        };
        for (id, (_, payload)) in ids.into_iter().zip(jobs) {
            record.jobs.push(AcknowledgedJob { id, payload, committed_by: SystemTime::now() });
        }
        if batch.is_multiple_of(2) {
            // Far above the jobs' numbers, since both leave receipts.
            let number = (1 << 40) + batch;
            let key = number.to_string();
            let (started, errand) = match batch % 8 {
                0 => ("family", "errand"),
                4 => ("errand", "errand"),
                _ => ("python-errand", "python-errand"),
            };
            retry(|| client.start_workflow(started, &key, &number)).await;
            // A child is there only once a host has started it.
            let sender = client.clone();
            signals.push(tokio::spawn(async move { retry(|| sender.signal(errand, &key, "go", &())).await }));
            record.workflows.push((errand, number));
        }
        if batch % 4 == 1 {
            let name = batch.to_string();
            retry(|| client.enqueue_all((0..3).map(|more| NewJob::new("member", &more).batch(&name)))).await;
            retry(|| client.close_batch(&name, Some(NewJob::new("last", &())))).await;
            record.batches.push(name);
        }
        retry(|| client.submit(NewJob::new("debounced", &batch).key(&own_key).on_duplicate(OnDuplicate::Replace)))
            .await;
        record.edits.insert(own_key.clone(), batch);
        progress.acknowledged.fetch_add(BATCH, SeqCst);
    }
    for signal in signals {
        signal.await.unwrap();
    }
    record
}

/// Repeats what is safe to repeat. A conflict means that an earlier try got through, and the instance has ended.
async fn retry<T, F: Future<Output = workrole::Result<T>>>(attempt: impl Fn() -> F) {
    while attempt().await.is_err_and(|error| error.kind() != ErrorKind::Conflict) {
        sleep(Duration::from_millis(50)).await;
    }
}

//! What only an application can do: factories, one-time works apart from the loop, and schedulers of its own.

use std::{
    future::ready,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::Semaphore, task::JoinSet};
use workrole::{
    Definition, ErrorKind, Host, JobState,
    scheduler::{Candidate, Scheduler},
};
use workrole_plugin::prelude::*;
use workrole_tests::{PATIENCE, Project};

/// Notes its name as it starts, and then waits for a permit.
#[derive(Clone)]
struct Probe {
    seen: Arc<Mutex<Vec<String>>>,
    gate: Arc<Semaphore>,
}

impl Probe {
    fn new(permits: usize) -> Self {
        Self { seen: Arc::default(), gate: Arc::new(Semaphore::new(permits)) }
    }

    async fn pass(&self, ctx: &Context) -> Result<()> {
        self.seen.lock().unwrap().push(ctx.work().into());
        self.gate.acquire().await?.forget();
        Ok(())
    }

    fn seen(&self) -> String {
        self.seen.lock().unwrap().concat()
    }

    async fn started(&self) {
        let started = async {
            while self.seen().is_empty() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(PATIENCE, started).await.unwrap();
    }

    fn queue(&self, name: &str) -> Definition {
        let probe = self.clone();
        Definition::queue(name, move || ready(Ok(probe.clone())))
    }

    fn one_time(&self, name: &str) -> Definition {
        let probe = self.clone();
        Definition::one_time(name, move || ready(Ok(probe.clone())))
    }
}

impl QueueWork for Probe {
    type Input = ();
    type Output = ();

    async fn run(&self, ctx: &Context, (): ()) -> Result<()> {
        self.pass(ctx).await
    }
}

impl OneTimeWork for Probe {
    async fn run(&self, ctx: &Context) -> Result<()> {
        self.pass(ctx).await
    }
}

/// Asks sixteen times at once.
fn ask_for_one_time_works(host: &Host) -> JoinSet<workrole::Result<()>> {
    std::iter::repeat_n(host.clone(), 16).map(|host| async move { host.run_one_time().await }).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn one_time_works_run_once_however_concurrently_they_are_asked_for() {
    let (project, probe) = (Project::new(""), Probe::new(0));
    let host = Host::builder(project.config()).work(probe.one_time("o")).work(probe.queue("q")).build().await.unwrap();
    let id = host.client().enqueue("q", &()).await.unwrap();
    let mut askers = ask_for_one_time_works(&host);
    probe.started().await;
    assert!(askers.try_join_next().is_none(), "an asker was answered before the work had ended");
    probe.gate.add_permits(100);
    assert!(askers.join_all().await.iter().all(Result::is_ok));
    host.run_one_time().await.unwrap();
    assert_eq!(host.client().job(id).await.unwrap().state, JobState::Ready);

    host.run_until_idle().await.unwrap();
    host.run_until_idle().await.unwrap();
    assert_eq!(probe.seen(), "oq");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_asker_learns_of_a_failing_one_time_work() {
    let (project, probe) = (Project::new(""), Probe::new(0));
    probe.gate.close();
    let host = Host::builder(project.config()).work(probe.one_time("migrate")).build().await.unwrap();
    for answer in ask_for_one_time_works(&host).join_all().await.into_iter().chain([host.run().await]) {
        let error = answer.unwrap_err();
        assert!(error.kind() == ErrorKind::Failed && error.to_string().contains("migrate"), "{error}");
    }
    assert_eq!(probe.seen(), "migrate");
}

struct LowestFirst;

impl Scheduler for LowestFirst {
    fn order(&mut self, works: &mut [Candidate]) {
        works.sort_by_key(Candidate::priority);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scheduler_can_be_replaced_while_the_host_runs() {
    let (project, probe) = (Project::new("concurrency = 1"), Probe::new(0));
    let builder = Host::builder(project.config()).work(probe.queue("h").priority(9)).work(probe.queue("l"));
    let host = builder.build().await.unwrap();
    host.client().enqueue_all(["h", "h", "h", "l", "l"].map(|queue| NewJob::new(queue, &()))).await.unwrap();
    let replace = async {
        probe.started().await;
        host.set_scheduler(LowestFirst);
        probe.gate.add_permits(100);
    };
    tokio::join!(host.run_until_idle(), replace).0.unwrap();
    assert_eq!(probe.seen(), "hllhh");
}

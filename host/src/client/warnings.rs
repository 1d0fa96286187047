//! Warnings that a name is probably a mistake.

use std::time::{Duration, Instant};

use super::Client;
use crate::{Kind, Result, store::NameLookup, text};

/// How long a queue that has a work is taken to keep it. Asking each time would double the round trips of an enqueue.
const KNOWN_FOR: Duration = Duration::from_millis(100);

impl Client {
    /// A warning, with the nearest known name, if no host has ever had this work and nobody has claimed from its queue.
    pub(crate) async fn unknown_work(&self, name: &str) -> Result<Option<String>> {
        let NameLookup::Unknown(works) = self.store.named(name).await? else { return Ok(None) };
        Ok(Some(never_served(name, &works)))
    }

    /// The same for a job that has been stored, and a warning too if its work takes none.
    pub(crate) async fn unfit_queue(&self, name: &str) -> Result<Option<String>> {
        if crate::lock(&self.served_queues).get(name).is_some_and(|at| at.elapsed() < KNOWN_FOR) {
            return Ok(None);
        }
        let warning = self.look_at_queue(name).await?;
        if warning.is_none() {
            let mut served = crate::lock(&self.served_queues);
            served.retain(|_, at| at.elapsed() < KNOWN_FOR);
            served.insert(name.into(), Instant::now());
        }
        Ok(warning)
    }

    async fn look_at_queue(&self, name: &str) -> Result<Option<String>> {
        Ok(match self.store.named(name).await? {
            NameLookup::Unknown(works) => Some(never_served(name, &works)),
            NameLookup::Queue => None,
            NameLookup::Work(work) => match work.kind {
                Kind::Queue => None,
                Kind::Workflow => {
                    Some(format!("{name:?} is a workflow, so a job for it fails; start an instance instead"))
                }
                kind => Some(format!("{name:?} is {}, which takes no jobs, so they will never run", text::kind(kind))),
            },
        })
    }
}

fn never_served(name: &str, works: &[String]) -> String {
    format!("no host has ever served {name:?}{}", text::suggestion(name, works.iter().map(String::as_str)))
}

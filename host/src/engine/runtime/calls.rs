//! The calls that runs make, each as a task that sends its reply to the loop.

use std::collections::HashMap;

use tokio::task::AbortHandle;
use workrole_plugin::__private::protocol::Job;

use super::inbox::{Inbox, Message};
use crate::{
    Client, Result,
    engine::types::{Asker, Input},
    store::types::{Fence, OwnerId},
};

pub(super) struct Calls {
    client: Client,
    inbox: Inbox,
    /// Each incarnation of the host calls under its own id.
    caller: Option<(OwnerId, Client)>,
    tasks: HashMap<Asker, AbortHandle>,
}

impl Calls {
    pub fn new(client: Client, inbox: Inbox) -> Self {
        Self { client, inbox, caller: None, tasks: HashMap::new() }
    }

    pub fn send(&mut self, owner: OwnerId, asker: Asker, job: Job, timeout: i64, fence: Fence) {
        let caller = self.caller(owner);
        let inbox = self.inbox.clone();
        let task = tokio::spawn(async move {
            let reply = async { caller?.call_for_run(job, timeout, fence).await }.await;
            _ = inbox.send(Message::Input(Input::Replied(asker, reply.map(|reply| reply.0))));
        });
        self.tasks.insert(asker, task.abort_handle());
    }

    fn caller(&mut self, owner: OwnerId) -> Result<Client> {
        if let Some((known, caller)) = &self.caller
            && *known == owner
        {
            return Ok(caller.clone());
        }
        let caller = self.client.for_host(owner)?;
        self.caller = Some((owner, caller.clone()));
        Ok(caller)
    }

    /// Dropping a call withdraws its request.
    pub fn withdraw(&mut self, asker: Asker) {
        if let Some(task) = self.tasks.remove(&asker) {
            task.abort();
        }
    }

    /// Lets the withdrawn calls reach the store.
    pub async fn flush(&self) {
        if let Some((_, caller)) = &self.caller {
            caller.flush().await;
        }
    }
}

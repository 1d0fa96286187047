//! The thread that reads the parent's messages.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    sync::Arc,
};

use once_cell::sync::OnceCell;
use serde::Deserialize;
use tokio::sync::{mpsc, watch};
use workrole_plugin::__private::{
    limits,
    protocol::{self, Json, Unreadable},
};

use super::{inline, output::Output};
use crate::web::DirectApi;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FromParent {
    Test(Test),
    Request(Request),
    Forget { id: u64 },
}

#[derive(Deserialize)]
pub(super) struct Test {
    pub config: String,
    pub store: Option<String>,
    #[serde(default)]
    pub plugins: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Request {
    pub id: u64,
    pub method: String,
    pub path: String,
    pub body: Option<Json>,
    pub headers: Option<BTreeMap<String, String>>,
    #[serde(default)]
    aside: bool,
}

/// What the reader passes on to the runtime.
pub(super) enum Input {
    Test(Test),
    Request(Accepted),
    Forget { id: u64 },
    Unreadable(Unreadable),
}

pub(super) struct Accepted {
    pub request: Request,
    pub output: Output,
    /// To be dropped before the response is sent, since the parent's next request may follow that at once.
    pub unanswered: Arc<()>,
}

/// Its senders tell of the parent's end as they are dropped. `api` comes before them, so that the store's last handle,
/// which closes it, is never this thread's.
pub(super) struct Reader {
    /// Set once the store is open.
    pub api: Arc<OnceCell<DirectApi>>,
    pub aside: Output,
    /// Counts the requests that have no response yet, since each holds a clone.
    pub unanswered: Arc<()>,
    /// An enqueue that the runtime does not know of holds a clone, so that the exit can wait for it.
    pub running_inline: mpsc::Sender<()>,
    pub to_runtime: mpsc::UnboundedSender<Input>,
    pub _stop: watch::Sender<()>,
}

impl Reader {
    /// Until the parent hangs up.
    pub fn run(self) -> io::Result<()> {
        let mut stdin = io::stdin().lock();
        loop {
            let mut head = [0; 4];
            stdin.read_exact(&mut head)?;
            let length = u32::from_le_bytes(head) as usize;
            if length > limits::MESSAGE_BYTES {
                tracing::error!("the pipe got bytes that are not a message of up to 64 MiB after its length");
                return Ok(());
            }
            let mut frame = vec![0; head.len() + length];
            frame[..head.len()].copy_from_slice(&head);
            stdin.read_exact(&mut frame[head.len()..])?;
            for message in protocol::read(&frame) {
                match message {
                    Ok(FromParent::Request(request)) => self.accept(request),
                    Ok(FromParent::Test(test)) => self.pass_on(Input::Test(test)),
                    Ok(FromParent::Forget { id }) => self.pass_on(Input::Forget { id }),
                    Err(unreadable) => self.pass_on(Input::Unreadable(unreadable)),
                }
            }
        }
    }

    fn pass_on(&self, input: Input) {
        _ = self.to_runtime.send(input);
    }

    /// Waking a thread costs a fifth as much as a commit. So an enqueue that comes alone goes from this thread straight
    /// to the store's, which also writes its response. Among others it would pass them, and escape their limits.
    fn accept(&self, request: Request) {
        let is_alone = Arc::strong_count(&self.unanswered) == 1;
        let unanswered = self.unanswered.clone();
        let output = if request.aside { self.aside.clone() } else { Output::Stdout };
        if is_alone
            && (request.method == "POST" && request.path == "jobs" && request.headers.is_none())
            && let (Some(api), Some(body)) = (self.api.get(), &request.body)
            && let Some(enqueue) = api.enqueue(body.get())
        {
            let running = self.running_inline.clone();
            return inline::spawn(async move {
                let response = enqueue.await;
                drop(unanswered);
                output.respond(request.id, response).await;
                drop(running);
            });
        }
        self.pass_on(Input::Request(Accepted { request, output, unanswered }));
    }
}

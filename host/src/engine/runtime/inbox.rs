//! What other threads and tasks send to the loop.

use tokio::sync::{mpsc, oneshot};

use super::reread::Candidate;
use crate::{
    Result,
    engine::types::{Goal, Input, LibraryId, ProcessId},
    plugins::{Loaded, Refusal},
};

pub(super) enum Message {
    Input(Input),
    Pursue(Goal, oneshot::Sender<()>),
    Loaded(LibraryId, Box<Result<Loaded, Refusal>>),
    Reread(Box<Result<Candidate>>),
    /// A child process is dead.
    Exited(ProcessId, String),
}

pub(super) type Inbox = mpsc::UnboundedSender<Message>;

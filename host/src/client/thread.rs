//! A thread that serves all the clones of a client.

use std::{thread::JoinHandle, time::Duration};

use crate::{Error, Result};

/// Dropping it waits briefly for the thread, whose handle to the store must not be the one that closes it as the process
/// exits.
pub(super) struct ClientThread(JoinHandle<()>);

impl ClientThread {
    pub fn spawn(name: &str, serve: impl FnOnce() + Send + 'static) -> Result<Self> {
        let thread = std::thread::Builder::new().name(name.into()).spawn(serve);
        thread.map(Self).map_err(|error| Error::store(format!("cannot start the client's thread: {error}")))
    }
}

impl Drop for ClientThread {
    fn drop(&mut self) {
        crate::linger(Duration::from_millis(100), || self.0.is_finished());
    }
}

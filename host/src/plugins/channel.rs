//! The host's end of the protocol. Builtins, libraries in the host and libraries in a child all look the same from here.

use std::sync::Arc;

use tokio::sync::mpsc;
use tracing::level_filters::LevelFilter;
use workrole_plugin::__private::{
    Runner,
    protocol::{self, ToPlugin},
};

use super::{
    attached::Attached,
    events::{PluginEvents, receive_in_host},
    library::Library,
    process::Process,
    source::Source,
};

/// Dropping it lets the plugin drop its works and end.
pub(crate) struct Channel {
    unsent: Vec<u8>,
    peer: Peer,
}

enum Peer {
    Builtin(Arc<Runner>),
    InHost(Library),
    Child(Process),
    Attached(Attached),
}

impl Channel {
    pub fn open(source: &Source, slots: usize) -> Result<(Self, PluginEvents), String> {
        let (sender, inbox) = mpsc::unbounded_channel();
        let peer = match source {
            Source::Builtin(works) => {
                Peer::Builtin(Runner::new(works.clone(), move |bytes| receive_in_host(&sender, bytes)))
            }
            Source::InHost(copy) => Peer::InHost(Library::in_host(copy, move |bytes| receive_in_host(&sender, bytes))?),
            Source::Attached(connection) => Peer::Attached(
                Attached::new(connection, move |bytes| receive_in_host(&sender, bytes))
                    .map_err(|error| format!("cannot use its connection: {error}"))?,
            ),
            Source::Child(_) | Source::Program(_) => Peer::Child(
                Process::spawn(source, sender).map_err(|error| format!("cannot start its process: {error}"))?,
            ),
        };
        let mut channel = Self { unsent: Vec::new(), peer };
        // A job's own log is of use also where the host's is quiet.
        let log = LevelFilter::current().max(LevelFilter::INFO).to_string();
        channel.send(&ToPlugin::Hello { level: protocol::LEVEL, log, slots, isolated: channel.is_child() });
        channel.flush();
        Ok((channel, inbox))
    }

    /// The message waits for `flush`.
    pub fn send(&mut self, message: &ToPlugin) {
        protocol::write(&mut self.unsent, message);
    }

    /// Never waits for the plugin.
    pub fn flush(&mut self) {
        if self.unsent.is_empty() {
            return;
        }
        let messages = std::mem::take(&mut self.unsent);
        match &self.peer {
            Peer::Builtin(runner) => runner.receive(&messages),
            Peer::InHost(library) => library.call(&messages),
            Peer::Child(process) => process.write(messages),
            Peer::Attached(connection) => connection.write(messages),
        }
    }

    pub fn is_child(&self) -> bool {
        matches!(self.peer, Peer::Child(_))
    }

    /// Only a child can be killed; `Closed` follows when it is dead.
    pub fn kill(&mut self) {
        if let Peer::Child(process) = &mut self.peer {
            process.kill();
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // Shutting down runs the plugin's destructors, which must not hold up the loop.
        match self.peer {
            Peer::Builtin(ref runner) => {
                let runner = runner.clone();
                _ = std::thread::Builder::new().spawn(move || runner.shutdown());
            }
            Peer::InHost(library) => _ = std::thread::Builder::new().spawn(move || library.shutdown()),
            Peer::Child(_) | Peer::Attached(_) => {}
        }
    }
}

//! The core's libraries and processes, as they really are.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use workrole_plugin::__private::protocol::ToPlugin;

use super::inbox::{Inbox, Message};
use crate::{
    Config,
    engine::types::{Code, Input, LibraryId, NewLibrary, ProcessId},
    plugins::{self, Channel, Loaded, PluginEvent, PluginEvents, Source},
};

pub(super) struct Transports {
    pub config: Arc<Config>,
    inbox: Inbox,
    sources: HashMap<LibraryId, Source>,
    channels: HashMap<ProcessId, Channel>,
    /// The child processes that are not yet known to be dead.
    pub children: usize,
}

impl Transports {
    pub fn new(config: Arc<Config>, inbox: Inbox) -> Self {
        Self { config, inbox, sources: HashMap::new(), channels: HashMap::new(), children: 0 }
    }

    pub fn load(&self, id: LibraryId, file: PathBuf) {
        let loading = plugins::load(self.config.clone(), file);
        let inbox = self.inbox.clone();
        tokio::spawn(async move { _ = inbox.send(Message::Loaded(id, Box::new(loading.await))) });
    }

    pub fn add(&mut self, id: LibraryId, Loaded { source, catalog, channel, inbox, .. }: Loaded) -> Code {
        let isolated = channel.is_child();
        self.sources.insert(id, source);
        self.attach(id, channel, inbox);
        Code { catalog, isolated }
    }

    /// For one that the core has not asked for by its id.
    pub fn add_library(&mut self, id: LibraryId, loaded: Loaded) -> NewLibrary {
        NewLibrary { id, file: loaded.file.clone(), code: self.add(id, loaded) }
    }

    pub fn unload(&mut self, id: LibraryId) {
        self.sources.remove(&id);
    }

    pub fn spawn(&mut self, id: ProcessId, library: LibraryId) {
        let source = self.sources.get(&library).ok_or_else(|| "its library is gone".to_owned());
        match source.and_then(|source| Channel::open(source, self.config.concurrency)) {
            Ok((channel, events)) => self.attach(id, channel, events),
            Err(error) => _ = self.inbox.send(Message::Input(Input::Exited(id, format!("did not start: {error}")))),
        }
    }

    fn attach(&mut self, id: ProcessId, channel: Channel, mut events: PluginEvents) {
        if channel.is_child() {
            self.children += 1;
        }
        self.channels.insert(id, channel);
        let inbox = self.inbox.clone();
        let message = move |event| match event {
            PluginEvent::Messages(messages) => Message::Input(Input::Messages(id, messages)),
            PluginEvent::Memory(bytes) => Message::Input(Input::Memory(id, bytes)),
            PluginEvent::Closed(how) => Message::Exited(id, how),
        };
        tokio::spawn(async move {
            while let Some(event) = events.recv().await {
                if inbox.send(message(event)).is_err() {
                    break;
                }
            }
        });
    }

    /// The message waits for `flush`.
    pub fn send(&mut self, id: ProcessId, message: &ToPlugin) {
        if let Some(channel) = self.channels.get_mut(&id) {
            channel.send(message);
        }
    }

    pub fn flush(&mut self) {
        for channel in self.channels.values_mut() {
            channel.flush();
        }
    }

    pub fn kill(&mut self, id: ProcessId) {
        if let Some(channel) = self.channels.get_mut(&id) {
            channel.kill();
        }
    }

    pub fn close(&mut self, id: ProcessId) {
        self.channels.remove(&id);
    }

    pub fn close_all(&mut self) {
        self.channels.clear();
    }
}

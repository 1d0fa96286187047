//! For the builtins' tests: the host's end of the protocol, with state and jobs in memory, before the real `Runner`.

#![allow(dead_code)] // Each crate's tests use a part.

use std::{
    collections::HashMap,
    path::Path,
    process::Command,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use serde_json::{Value, value::to_raw_value};
pub use workrole_plugin::__private::protocol::How;
use workrole_plugin::__private::{
    Runner, linked,
    protocol::{self, Effects, End, Json, Request, Run, Stored, ToHost, ToPlugin},
};

pub const PATIENCE: Duration = Duration::from_secs(120);
/// One call is in flight at a time.
const ID: u64 = 1;

#[derive(Default)]
pub struct Store {
    pub state: HashMap<String, Stored>,
    pub jobs: Vec<protocol::Job>,
    pub bytes_written: usize,
    version: i64,
}

impl Store {
    /// Commits what a run attached, unless a version check fails.
    pub fn commit(&mut self, end: End) -> bool {
        assert_eq!(end.how, How::Done, "{end:?}");
        let Effects { jobs, writes, .. } = *end.effects.unwrap_or_default();
        if writes.iter().any(|write| write.expect.is_some_and(|version| version != self.read(&write.key).version)) {
            return false;
        }
        self.version += 1;
        for write in writes {
            self.bytes_written += write.value.as_ref().map_or(0, |bytes| bytes.0.len());
            match write.value {
                None => self.state.remove(&write.key),
                value => self.state.insert(write.key, Stored { value, version: self.version }),
            };
        }
        self.jobs.extend(jobs);
        true
    }

    fn read(&self, key: &str) -> Stored {
        self.state.get(key).map_or_else(Stored::default, |kept| Stored { value: kept.value.clone(), ..*kept })
    }
}

pub struct Plugin {
    runner: Arc<Runner>,
    messages: mpsc::Receiver<ToHost>,
}

impl Plugin {
    fn start() -> Self {
        let (sender, messages) = mpsc::channel();
        let runner =
            Runner::new(linked(), move |bytes| protocol::read(bytes).for_each(|one| _ = sender.send(one.unwrap())));
        let plugin = Self { runner, messages };
        plugin.send(ToPlugin::Hello { level: protocol::LEVEL, log: "warn".into(), slots: 2, isolated: false });
        plugin
    }

    pub fn new(uses: &str, settings: Value) -> Self {
        let plugin = Self::start();
        let settings = json(&settings);
        plugin.send(ToPlugin::Prepare { id: ID, work: 0, name: "tested".into(), uses: uses.into(), settings });
        let end = plugin.end(&Store::default());
        assert_eq!(end.how, How::Done, "{end:?}");
        plugin
    }

    /// Why `check` refuses these settings.
    pub fn refusal(uses: &str, settings: Value) -> String {
        let plugin = Self::start();
        plugin.send(ToPlugin::Check { id: ID, uses: uses.into(), settings: json(&settings) });
        plugin.end(&Store::default()).error.unwrap_or_else(|| panic!("{settings} was accepted"))
    }

    pub fn begin(&self, job: Option<i64>, payload: impl ToString) {
        self.begin_created(job, None, payload);
    }

    pub fn begin_created(&self, job: Option<i64>, created: Option<i64>, payload: impl ToString) {
        let payload = serde_json::from_str(&payload.to_string()).unwrap();
        self.send(ToPlugin::Run(Run { id: ID, work: 0, job, attempt: 2, of: 3, payload, created, ..Run::default() }));
    }

    pub fn job(&self, id: i64, payload: impl ToString) -> End {
        self.begin(Some(id), payload);
        self.end(&Store::default())
    }

    pub fn run(&self, store: &Store) -> End {
        self.begin(None, "null");
        self.end(store)
    }

    pub fn has_work(&self, store: &Store) -> Result<bool, String> {
        self.send(ToPlugin::HasWork { id: ID, work: 0 });
        let end = self.end(store);
        end.result.map(|answer| answer.get() == "true").ok_or_else(|| end.error.unwrap())
    }

    pub fn cancel(&self) -> End {
        self.send(ToPlugin::Cancel { id: ID });
        self.end(&Store::default())
    }

    pub fn end(&self, store: &Store) -> End {
        loop {
            match self.messages.recv_timeout(PATIENCE).expect("the run did not end") {
                ToHost::End(end) => return end,
                ToHost::Ask { ask, request, .. } => match serde_json::from_str(request.get()).unwrap() {
                    Request::Read { key } => self.send(ToPlugin::Answer { ask, answer: Ok(json(&store.read(&key))) }),
                    other => panic!("unexpected {other:?}"),
                },
                _ => {}
            }
        }
    }

    fn send(&self, message: ToPlugin) {
        let mut bytes = Vec::new();
        protocol::write(&mut bytes, &message);
        self.runner.receive(&bytes);
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        self.runner.shutdown();
    }
}

fn json(value: &impl serde::Serialize) -> Json {
    to_raw_value(value).unwrap()
}

#[track_caller]
pub fn result(end: End) -> String {
    assert_eq!(end.how, How::Done, "{end:?}");
    end.result.unwrap().get().into()
}

/// Checks how a run failed, and gives the whole error.
#[track_caller]
pub fn failed(end: End, how: How, words: &str) -> String {
    assert!(end.how == how && end.error.as_ref().is_some_and(|error| error.contains(words)), "{end:?}");
    end.error.unwrap()
}

#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Writes `cert.pem` and `key.pem`, self-signed for an IP address, and marked as an authority as is the default.
pub fn certificate(folder: &Path, address: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout key.pem -out cert.pem \
         -subj /CN=test -addext subjectAltName=IP:{address}"
    );
    let made = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output().expect("needs openssl");
    assert!(made.status.success(), "{made:?}");
}

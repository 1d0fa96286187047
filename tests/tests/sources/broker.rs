//! The tests' end of `brokers.py`.

use std::{
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, ChildStdout, Stdio},
    sync::{
        Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use workrole_tests::*;

/// A server that starts when it is first called, and ends with the tests.
pub struct Broker {
    kind: &'static str,
    process: OnceLock<Mutex<(Child, BufReader<ChildStdout>)>>,
    /// A test that stops the server has it to itself.
    users: RwLock<()>,
}

pub struct Queue {
    pub broker: &'static Broker,
    pub name: String,
    _use: Option<RwLockReadGuard<'static, ()>>,
}

/// The one that has the brokers' clients.
pub fn python() -> PathBuf {
    let python = workspace().join("target/brokers/python/bin/python");
    assert!(python.exists(), "{} is missing; run scripts/install-brokers", python.display());
    python
}

impl Broker {
    pub const fn new(kind: &'static str) -> Self {
        Self { kind, process: OnceLock::new(), users: RwLock::new(()) }
    }

    #[track_caller]
    pub fn call(&self, method: &str, arguments: Value) -> Value {
        let process = self.process.get_or_init(|| {
            let mut script = command(python());
            script.arg(workspace().join("tests/tests/sources/brokers.py")).arg(self.kind);
            let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let answers = BufReader::new(child.stdout.take().unwrap());
            Mutex::new((child, answers))
        });
        let (child, answers) = &mut *process.lock().unwrap();
        writeln!(child.stdin.as_ref().unwrap(), "{}", json!([method, arguments])).unwrap();
        let mut answer = String::new();
        answers.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).unwrap_or_else(|_| panic!("{method} has failed on {}", self.kind))
    }

    /// A new queue. The end of its name may choose its kind, as `.fifo` and `.quorum` do.
    pub fn queue(&'static self, ending: &str) -> Queue {
        self.create(ending, Some(self.users.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Gives a test a queue, while no other test uses the server.
    pub fn alone(&'static self, test: impl FnOnce(&Queue)) {
        let _alone = self.users.write().unwrap_or_else(PoisonError::into_inner);
        test(&self.create("", None));
    }

    fn create(&'static self, ending: &str, _use: Option<RwLockReadGuard<'static, ()>>) -> Queue {
        static QUEUES: AtomicU32 = AtomicU32::new(0);
        let name = format!("queue-{}{ending}", QUEUES.fetch_add(1, SeqCst));
        self.call("create", json!({ "queue": name }));
        Queue { broker: self, name, _use }
    }
}

impl Queue {
    /// What a source needs to read it, through another port if one is given.
    pub fn source(&self, port: Option<u64>) -> Value {
        self.broker.call("source", json!({ "queue": self.name, "port": port }))
    }

    /// Gives the messages' ids.
    pub fn send(&self, messages: Value) -> Value {
        self.broker.call("send", json!({ "queue": self.name, "messages": messages }))
    }

    pub fn depth(&self) -> u64 {
        self.broker.call("depth", json!({ "queue": self.name })).as_u64().unwrap()
    }
}

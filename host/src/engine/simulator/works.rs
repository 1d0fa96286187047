//! The works of a simulated host, and what their jobs can be told to do.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::engine::{testkit::code, types::Code};

pub const WORKFLOW: &str = "flow";
pub const TIMEOUT: Duration = Duration::from_secs(5);
pub const RATE: usize = 5;
pub const CHUNK: usize = 4;
pub const CHUNK_WAIT: i64 = 300;
pub const HOLD: Duration = Duration::from_millis(400);
pub const VALUES: u64 = 6;
/// The state that `Script::Increment` counts in.
pub const COUNTER: &str = "counter";

pub fn drop_in(has_all: bool) -> Code {
    let queue = |name, mut options: serde_json::Value| {
        options["timeout"] = json!(TIMEOUT.as_millis());
        options["backoff"] = json!(50);
        options["attempts"] = json!(3);
        (name, "queue", options)
    };
    let works = [
        queue("plain", json!({"compensate": "undo"})),
        queue("single", json!({"global_concurrency": 1, "priority": 2})),
        queue("rated", json!({"rate": format!("{RATE}/s"), "priority": 1})),
        queue("slow", json!({"concurrency": 2})),
        queue("ordered", json!({"ordered": true})),
        queue("paired", json!({"group_concurrency": 2})),
        queue(
            "chunked",
            json!({"chunk": CHUNK, "chunk_wait": CHUNK_WAIT, "rate": format!("{RATE}/s"), "global_concurrency": 2, "group_concurrency": 2}),
        ),
        queue("bursty", json!({"concurrency": 2, "priority": 4})),
        queue("debounced", json!({})),
        queue("callee", json!({"priority": 3})),
        queue("cron", json!({"schedule": "2s"})),
        (WORKFLOW, "workflow", json!({"backoff": 50})),
        ("poll", "work", json!({"global_concurrency": 1, "poll": 1500, "backoff": 50})),
        ("once", "one-time", json!({"once_per_store": "1"})),
    ];
    code(
        true,
        &Vec::from_iter(works.into_iter().filter(|(name, ..)| has_all || !["single", "slow", "bursty"].contains(name))),
    )
}

pub fn builtins() -> Code {
    code(false, &[("inside", "queue", json!({"backoff": 50})), ("boot", "one-time", json!({"priority": 1}))])
}

/// A job's payload. What a run enqueues goes to the queue `after`, which nothing serves, and holds the run's serial.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Script {
    #[default]
    Succeed,
    /// Succeeds after three quarters of a lease.
    Long,
    /// Takes four leases, also if it is cancelled.
    IgnoreCancel,
    FollowUp,
    Enqueue,
    Increment,
    Call,
    FailOnce,
    Permanent,
    Later,
    /// Its first run puts a hold on its group, or on its work if it has none.
    HoldOnce,
    /// Blames its work in its first two runs, which must cost it no attempt.
    Unavailable,
    Crash,
    HangOnce,
    /// Keeps everything in its process from going on.
    BlockOnce,
    /// Fails, and leaves a thread going on.
    LingerOnce,
    KillHost,
    /// Adds a job to its own batch as it ends.
    Grow,
    /// Emits its serial with each number up to `VALUES`, and then may fail or be put off.
    Emit,
    Workflow,
    Parent,
    /// A workflow that fails after its last step.
    Doomed,
}

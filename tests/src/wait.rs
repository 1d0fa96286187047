//! Waiting on conditions.

use std::time::{Duration, Instant};

/// How long a test waits for anything. It is generous, because the machine may be heavily loaded.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until the condition holds. On failure, each [`Project`](crate::Project) prints its logs as it is dropped.
#[track_caller]
pub fn eventually(condition: impl FnMut() -> bool) {
    eventually_within(PATIENCE, condition);
}

/// Like [`eventually`], for something that takes long.
#[track_caller]
pub fn eventually_within(patience: Duration, mut condition: impl FnMut() -> bool) {
    poll(patience, || condition().then_some(()));
}

/// Waits until there is a value, and returns it.
#[track_caller]
pub fn eventually_some<T>(find: impl FnMut() -> Option<T>) -> T {
    poll(PATIENCE, find)
}

#[track_caller]
fn poll<T>(patience: Duration, mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < patience, "the condition did not come to hold within {patience:?}");
        // Many conditions start a process, so a long wait asks less often.
        std::thread::sleep((start.elapsed() / 5).clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}

/// Like [`eventually_some`], in an async test.
pub async fn until<T>(mut find: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "the condition did not come to hold within {PATIENCE:?}");
        tokio::time::sleep((start.elapsed() / 5).clamp(Duration::from_millis(5), Duration::from_millis(200))).await;
    }
}

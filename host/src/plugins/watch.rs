//! Reports the plugins whose files change while a host runs.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Weak, mpsc},
    time::Duration,
};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};

use super::folders::{Stamps, scan};
use crate::Config;

const POLL: Duration = Duration::from_secs(1);
/// A file is looked at once it has stayed the same for this long. One that was only pausing is refused as truncated,
/// and looked at again when it is whole.
const SETTLE: Duration = Duration::from_millis(25);

pub(crate) enum Change {
    Written(PathBuf),
    Removed(PathBuf),
}

/// Dropping it ends the reports.
pub(crate) struct Watch {
    _guard: Arc<()>,
}

/// Reports changes from `known` on, removals first.
pub(crate) fn watch(config: Arc<Config>, known: Stamps, report: impl Fn(Change) + Send + 'static) -> io::Result<Watch> {
    let guard = Arc::new(());
    let weak = Arc::downgrade(&guard);
    std::thread::Builder::new().name("workrole-folders".into()).spawn(move || run(&config, known, report, &weak))?;
    Ok(Watch { _guard: guard })
}

fn run(config: &Config, mut known: Stamps, report: impl Fn(Change), guard: &Weak<()>) {
    // This sender lives on, so that the wait below lasts also where there is no watcher.
    let (wake, woken) = mpsc::sync_channel(1);
    let _watcher = wake_on_events(&config.plugin_folders(), wake.clone());
    let mut last = known.clone();
    while guard.strong_count() > 0 {
        // A folder that cannot be read for a moment has not lost its libraries.
        let now = scan(config).unwrap_or_else(|_| known.clone());
        if guard.strong_count() == 0 {
            break;
        }
        for (file, _) in known.extract_if(.., |file, _| !now.contains_key(file) && !last.contains_key(file)) {
            report(Change::Removed(file));
        }
        for (file, stamp) in &now {
            let is_settled = last.get(file) == Some(stamp);
            if is_settled && known.get(file) != Some(stamp) {
                known.insert(file.clone(), *stamp);
                report(Change::Written(file.clone()));
            }
        }
        if now == known {
            _ = woken.recv_timeout(POLL);
        }
        std::thread::sleep(SETTLE);
        last = now;
    }
}

/// The system's events only make the next scan come sooner, so a failure here loses nothing.
fn wake_on_events(folders: &[PathBuf], wake: mpsc::SyncSender<()>) -> Option<RecommendedWatcher> {
    if !folders.iter().any(|folder| folder.is_dir()) {
        return None;
    }
    let on_event = move |event: notify::Result<notify::Event>| {
        if event.is_ok_and(|event| !event.kind.is_access()) {
            _ = wake.try_send(());
        }
    };
    let mut watcher = notify::recommended_watcher(on_event).ok()?;
    for folder in folders {
        _ = watcher.watch(folder, RecursiveMode::NonRecursive);
    }
    Some(watcher)
}

//! Two small files beside the store, by which its processes wake each other and take turns to write.
//! Both are hints: without them a store is slower, and still right.

use std::{
    fs::{File, OpenOptions},
    io::{Seek, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use notify::{RecursiveMode, Watcher};

use crate::{
    Error, Result,
    store::db::{Notifier, Wake},
};

pub(super) struct SideFiles {
    store: PathBuf,
    inode: Option<u64>,
    wake: Option<File>,
    turn: Option<File>,
}

#[cfg(unix)]
fn inode(store: &Path) -> Option<u64> {
    store.metadata().ok().as_ref().map(std::os::unix::fs::MetadataExt::ino)
}

/// Windows lets nobody delete an open store.
#[cfg(not(unix))]
fn inode(_: &Path) -> Option<u64> {
    None
}

/// Beside the real file, as SQLite puts its WAL, so that every path to one store leads to the same.
fn beside(store: &Path, suffix: &str) -> PathBuf {
    let mut path = std::fs::canonicalize(store).unwrap_or_else(|_| store.into()).into_os_string();
    path.push(suffix);
    path.into()
}

/// Creates the file with the store's owner and mode, or one command run as root would lock the service out.
fn open(store: &Path, suffix: &str) -> Option<File> {
    let path = beside(store, suffix);
    let Ok(file) = File::create_new(&path) else { return OpenOptions::new().write(true).open(path).ok() };
    if let Ok(like) = store.metadata() {
        _ = file.set_permissions(like.permissions());
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            _ = fchown(&file, Some(like.uid()), Some(like.gid()));
        }
    }
    Some(file)
}

/// Held while waiting for the write lock.
pub(super) struct WriterTurn<'a>(Option<&'a File>);

impl Drop for WriterTurn<'_> {
    fn drop(&mut self) {
        if let Some(file) = self.0 {
            _ = file.unlock();
        }
    }
}

impl SideFiles {
    pub fn new(store: &Path) -> Self {
        Self { store: store.into(), inode: inode(store), wake: open(store, "-wake"), turn: open(store, "-turn") }
    }

    /// SQLite goes on writing to a file that has lost its name, where no other process would ever see the jobs.
    pub fn check_file(&self) -> Result<()> {
        if inode(&self.store) == self.inode {
            return Ok(());
        }
        Err(Error::store(format!("{} was deleted or replaced while in use; start again", self.store.display())))
    }

    pub fn wake_others(&self) {
        if let Some(mut file) = self.wake.as_ref() {
            _ = file.rewind().and_then(|()| file.write_all(b"\n"));
            // Windows reports a cached write late, and a changed time at once.
            #[cfg(windows)]
            let _ = file.set_modified(std::time::SystemTime::now());
        }
    }

    /// SQLite's lock has no queue, so a busy host would take it again and again before a waiter woke. It must pass
    /// here first, and the waiter holds this until it is in.
    pub fn take_turn(&self) -> WriterTurn<'_> {
        let Some(file) = &self.turn else { return WriterTurn(None) };
        let started = Instant::now();
        while let Err(error) = file.try_lock() {
            if !matches!(error, std::fs::TryLockError::WouldBlock) || started.elapsed() > Duration::from_millis(50) {
                return WriterTurn(None);
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        WriterTurn(Some(file))
    }
}

pub(in crate::store::db) fn watch(store: &Path, notifier: Arc<Notifier>) -> Option<Box<dyn Send + Sync>> {
    let path = beside(store, "-wake");
    let told = notifier.clone();
    let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        if !event.is_ok_and(|event| event.kind.is_access()) {
            told.notify(Wake::ALL);
        }
    });
    match watcher.and_then(|mut watcher| watcher.watch(&path, RecursiveMode::NonRecursive).map(|()| watcher)) {
        Ok(watcher) => Some(Box::new(watcher)),
        Err(error) => {
            notifier.set_listen_error(Some(format!(
                "new jobs are found by polling: cannot watch {}: {error}",
                path.display()
            )));
            None
        }
    }
}

//! Where relative paths start, given that the program moves to the configuration file's folder.

use std::{
    io,
    path::{Path, PathBuf},
    sync::OnceLock,
};

struct Move {
    /// The folder that the program was started in.
    from: PathBuf,
    to: PathBuf,
}

static MOVE: OnceLock<Move> = OnceLock::new();

/// Makes `folder` the current one. Only the command line does that.
pub(crate) fn enter(folder: &Path) -> io::Result<()> {
    MOVE.get_or_init(|| Move { from: std::env::current_dir().unwrap_or_default(), to: folder.into() });
    workrole_plugin::__private::FOLDER.get_or_init(|| folder.into());
    std::env::set_current_dir(folder)
}

pub(crate) fn entered() -> Option<&'static Path> {
    Some(&MOVE.get()?.to)
}

/// Keeps a process in the folder that a path leads to, when a deployment points it at the next release.
pub(crate) struct FolderFollower {
    pub folder: PathBuf,
    at: Option<FolderId>,
}

impl FolderFollower {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, at: identity(".".as_ref()).ok() }
    }

    /// Says whether it moved.
    pub fn follow(&mut self) -> io::Result<bool> {
        let now = Some(identity(&self.folder)?);
        if now == self.at {
            return Ok(false);
        }
        std::env::set_current_dir(&self.folder)?;
        self.at = now;
        Ok(true)
    }
}

/// Tells a folder from another that has taken its path.
#[derive(Clone, Copy, Default, Hash, PartialEq)]
pub(crate) struct FolderId {
    device: u64,
    inode: u64,
}

#[cfg(unix)]
pub(crate) fn identity(folder: &Path) -> io::Result<FolderId> {
    use std::os::unix::fs::MetadataExt;
    folder.metadata().map(|folder| FolderId { device: folder.dev(), inode: folder.ino() })
}

/// Windows lets nobody delete the folder that a process works in, so there is no need to leave it.
#[cfg(not(unix))]
pub(crate) fn identity(_: &Path) -> io::Result<FolderId> {
    Ok(FolderId::default())
}

/// Fixes a path as it was meant before the move, also for a reload after it.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(from_start(Path::new(".").join(path))).unwrap_or_else(|_| path.into())
}

/// A path from a variable, which may be read after the move.
pub(crate) fn from_start(path: impl AsRef<Path>) -> PathBuf {
    match MOVE.get() {
        Some(moved) => moved.from.join(path),
        None => path.as_ref().into(),
    }
}

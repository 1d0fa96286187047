//! Where relative paths start, given that the program moves to the configuration file's folder.

use std::{
    io,
    path::{Path, PathBuf},
    sync::OnceLock,
};

/// The folder that the program was started in, and the one that it has moved to.
static MOVE: OnceLock<(PathBuf, PathBuf)> = OnceLock::new();

/// Makes `folder` the current one. Only the command line does that.
pub(crate) fn enter(folder: &Path) -> io::Result<()> {
    MOVE.get_or_init(|| (std::env::current_dir().unwrap_or_default(), folder.into()));
    workrole_plugin::__private::FOLDER.get_or_init(|| folder.into());
    std::env::set_current_dir(folder)
}

pub(crate) fn entered() -> Option<&'static Path> {
    MOVE.get().map(|(_, folder)| folder.as_path())
}

/// Keeps a process in the folder that a path leads to, when a deployment points it at the next release.
pub(crate) struct Follower {
    pub folder: PathBuf,
    at: Option<(u64, u64)>,
}

impl Follower {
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

#[cfg(unix)]
pub(crate) fn identity(folder: &Path) -> io::Result<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    folder.metadata().map(|folder| (folder.dev(), folder.ino()))
}

/// Windows lets nobody delete the folder that a process works in, so there is no need to leave it.
#[cfg(not(unix))]
pub(crate) fn identity(_: &Path) -> io::Result<(u64, u64)> {
    Ok((0, 0))
}

/// Fixes a path as it was meant before the move, also for a reload after it.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(from_start(Path::new(".").join(path))).unwrap_or_else(|_| path.into())
}

/// A path from a variable, which may be read after the move.
pub(crate) fn from_start(path: impl AsRef<Path>) -> PathBuf {
    MOVE.get().map_or(Path::new(""), |(start, _)| start).join(path)
}

/// A PostgreSQL URL in which the relative paths of files start at `base`.
pub(super) fn anchored(url: &str, base: &Path) -> String {
    let Some((address, query)) = url.split_once('?') else { return url.into() };
    let base = absolute(base).to_string_lossy().replace('%', "%25").replace('&', "%26");
    let anchor = |pair: &str| match pair.split_once('=') {
        Some((key @ ("sslrootcert" | "sslcert" | "sslkey" | "passfile" | "servicefile"), path))
            if !path.is_empty() && pair != "sslrootcert=system" =>
        {
            let plain =
                [("%2F", "/"), ("%5C", "\\"), ("%3A", ":")].iter().fold(path.to_owned(), |path, (code, sign)| {
                    path.replace(code, sign).replace(&code.to_lowercase(), sign)
                });
            format!("{key}={}", Path::new(&base).join(plain).display())
        }
        _ => pair.into(),
    };
    format!("{address}?{}", query.split('&').map(anchor).collect::<Vec<_>>().join("&"))
}

//! What the folder holds, and for how long each file has been still.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fs,
    hash::Hasher,
    io,
    path::PathBuf,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use glob::Pattern;
use serde::{Deserialize, Serialize};
use workrole_plugin::prelude::*;

use crate::{record::Record, settings::Settings};

/// Names are spread over this many records, so that one arrival rewrites little. Stored records depend on this number
/// and on `part_of`: a change to either would give every file a second job.
pub(crate) const PARTS: usize = 256;
/// The endings that browsers and transfer programs give a file until it is whole.
const PARTIAL: [&str; 8] = [".part", ".partial", ".filepart", ".crdownload", ".download", ".opdownload", ".tmp", "~"];
/// A listing that takes longer is followed by a rest, so that a huge folder does not keep a core busy.
const SLOW: Duration = Duration::from_millis(250);

fn part_of(name: &str) -> usize {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(name.as_bytes());
    (hasher.finish() % PARTS as u64) as usize
}

/// Tells a file from another of the same name. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub size: u64,
    pub modified: i128,
    /// Tells a replacement that kept the size and the time. Unlike an inode's number, it is not reused.
    created: Option<i128>,
    /// When this machine last saw it change, which no program can set.
    #[serde(skip)]
    touched: Option<i128>,
    /// In a record, when the file was first found missing, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_since: Option<u64>,
}

impl Stamp {
    fn is_same_file(&self, other: &Self) -> bool {
        // Not every host is told when a file was created.
        (self.size, self.modified) == (other.size, other.modified)
            && self.created.zip(other.created).is_none_or(|(a, b)| a == b)
    }

    fn age(&self) -> Duration {
        let now = nanos(SystemTime::now());
        // A time in the future, as from a camera or an archive, says nothing of how long the file has been still.
        let since = Some(self.modified).filter(|time| *time <= now).or(self.touched).unwrap_or(now);
        Duration::from_nanos((now - since).clamp(0, u64::MAX.into()) as u64)
    }
}

#[cfg(unix)]
fn touched(file: &fs::Metadata) -> Option<i128> {
    use std::os::unix::fs::MetadataExt;
    Some(i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec()))
}

#[cfg(not(unix))]
fn touched(file: &fs::Metadata) -> Option<i128> {
    file.created().ok().map(nanos)
}

fn nanos(time: SystemTime) -> i128 {
    time.duration_since(UNIX_EPOCH)
        .map_or_else(|early| -(early.duration().as_nanos() as i128), |t| t.as_nanos() as i128)
}

#[derive(Clone, Copy)]
struct Sighting {
    stamp: Stamp,
    first: Instant,
    /// How long the file is taken to have been still before it was first seen.
    before: Duration,
}

#[derive(Clone, Copy)]
struct Listing {
    began: Instant,
    took: Duration,
}

pub(crate) struct Folder {
    path: PathBuf,
    pattern: Option<Pattern>,
    settle: Duration,
    /// Every name in the last listing. What is to get no job has `None`, so that its record is kept all the same.
    parts: Vec<HashMap<String, Option<Sighting>>>,
    listed: Option<Listing>,
    /// The unusable entries of the last listing, each of which has had its warning.
    warned: HashSet<OsString>,
}

impl Folder {
    pub fn new(settings: &Settings) -> Result<Self> {
        let path = std::path::absolute(&settings.folder)?;
        if path.to_str().is_none() {
            return Err(format!("the path {path:?} is not UTF-8, so no job can hold it; rename the folder").into());
        }
        let (pattern, settle, parts) = (settings.pattern.clone(), settings.settle, vec![HashMap::new(); PARTS]);
        Ok(Self { path, pattern, settle, parts, listed: None, warned: HashSet::new() })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn list(&mut self) -> Result<()> {
        if self.listed.is_some_and(|Listing { began, took }| took > SLOW && began.elapsed() < took * 5) {
            return Ok(());
        }
        let began = Instant::now();
        let mut parts = vec![HashMap::new(); PARTS];
        let mut warned = HashSet::new();
        for entry in fs::read_dir(&self.path).map_err(|error| self.unreadable(&error))? {
            let raw = entry.map_err(|error| self.unreadable(&error))?.file_name();
            let mut warn = |why: &str| {
                if !self.warned.contains(&raw) {
                    tracing::warn!("{:?} gets no job: {why}", self.path.join(&raw));
                }
                warned.insert(raw.clone());
            };
            let Some(name) = raw.to_str() else {
                if self.wants(&raw.to_string_lossy()) {
                    warn("its name is not UTF-8; rename it");
                }
                continue;
            };
            let stamp = if self.wants(name) { self.stamp(name) } else { Ok(None) };
            let stamp = stamp.inspect_err(|error| warn(&error.to_string())).unwrap_or_default();
            parts[part_of(name)].insert(name.to_owned(), stamp.map(|stamp| self.sighting(name, stamp)));
        }
        self.parts = parts;
        self.warned = warned;
        self.listed = Some(Listing { began, took: began.elapsed() });
        Ok(())
    }

    /// Whether the last listing calls for a change to this record.
    pub fn differs(&self, part: usize, record: &Record) -> bool {
        self.arrived(part, record).next().is_some() || self.returned(part, record).next().is_some()
    }

    /// The files that arrived, as far as a second look bears the listing out.
    pub fn confirmed(&self, part: usize, record: &Record) -> Vec<(String, Stamp)> {
        let unchanged =
            |(name, stamp): &(&String, Stamp)| matches!(self.stamp(name), Ok(Some(now)) if now.is_same_file(stamp));
        self.arrived(part, record).filter(unchanged).map(|(name, stamp)| (name.clone(), stamp)).collect()
    }

    /// The recorded names that the listing lacks. Another host may have seen a file that came since, hence a second look.
    pub fn missing(&self, part: usize, record: &Record) -> Vec<String> {
        let is_absent = |name: &str| {
            fs::symlink_metadata(self.path(name)).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        };
        let unlisted = record.iter().filter(|(name, _)| !self.parts[part].contains_key(*name));
        let missing = unlisted.filter(|(name, stamp)| stamp.missing_since.is_some() || is_absent(name));
        missing.map(|(name, _)| name.clone()).collect()
    }

    /// The names that are recorded as missing, and are there again.
    pub fn returned<'a>(&self, part: usize, record: &'a Record) -> impl Iterator<Item = &'a String> {
        let missed = record.iter().filter(|(_, stamp)| stamp.missing_since.is_some());
        missed.map(|(name, _)| name).filter(move |name| self.parts[part].contains_key(*name))
    }

    fn arrived(&self, part: usize, record: &Record) -> impl Iterator<Item = (&String, Stamp)> {
        self.parts[part].iter().filter_map(|(name, sighting)| {
            let Sighting { stamp, first, before } = (*sighting)?;
            let new = record.get(name).is_none_or(|recorded| !recorded.is_same_file(&stamp));
            (new && before + first.elapsed() >= self.settle).then_some((name, stamp))
        })
    }

    fn wants(&self, name: &str) -> bool {
        let lower = name.to_ascii_lowercase();
        let partial = name.starts_with('.') || name.starts_with("~$") || PARTIAL.iter().any(|end| lower.ends_with(end));
        !partial && self.pattern.as_ref().is_none_or(|pattern| pattern.matches(name))
    }

    /// `None` if there is no regular file by that name.
    fn stamp(&self, name: &str) -> io::Result<Option<Stamp>> {
        match fs::metadata(self.path(name)) {
            Ok(file) if file.is_file() => {
                let modified = nanos(file.modified()?);
                let created = file.created().ok().map(nanos);
                Ok(Some(Stamp { size: file.len(), modified, created, touched: touched(&file), missing_since: None }))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(None),
        }
    }

    fn sighting(&self, name: &str, stamp: Stamp) -> Sighting {
        // A copy can bear an old time while it grows, so a file's own time counts only where no listing contradicts it.
        let before = match self.parts[part_of(name)].get(name) {
            Some(Some(earlier)) if earlier.stamp.is_same_file(&stamp) => return *earlier,
            Some(Some(_)) => Duration::ZERO,
            _ => stamp.age().min(self.listed.map_or(Duration::MAX, |listing| listing.began.elapsed())),
        };
        Sighting { stamp, first: Instant::now(), before }
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        Error::new(format!("cannot read the folder {:?}: {error}; create it, or correct `folder`", self.path))
    }
}

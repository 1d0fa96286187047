//! Which libraries the plugin folders hold, and when those or the files of programs change.

use std::{
    collections::BTreeMap,
    fs::Metadata,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, ErrorKind::NotFound},
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    time::{Duration, SystemTime},
};

use notify::{RecursiveMode, Watcher};

use crate::{Config, config::Language};

const MOST_WATCHED: usize = 10_000;
const POLL: Duration = Duration::from_secs(1);
/// A file is looked at once it has stayed the same for this long. One that was only pausing is refused as truncated,
/// and looked at again when it is whole.
const SETTLE: Duration = Duration::from_millis(25);

/// Differs whenever the file does. `cp -p` keeps the time of modification, but not that of the change.
pub(crate) type Stamp = (u64, Option<SystemTime>, [i64; 3]);
pub(crate) type Stamps = BTreeMap<PathBuf, Stamp>;

pub(crate) enum Change {
    Written(PathBuf),
    Removed(PathBuf),
}

pub(super) fn stamp(metadata: &Metadata) -> Stamp {
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        [metadata.ino() as i64, metadata.ctime(), metadata.ctime_nsec()]
    };
    #[cfg(not(unix))]
    let changed = [0; 3];
    (metadata.len(), metadata.modified().ok(), changed)
}

pub(super) fn scan(config: &Config) -> Result<Stamps, String> {
    let mut stamps =
        libraries(&config.plugin_folders()).map_err(|error| format!("cannot read the plugin folder {error}"))?;
    for (name, program) in &config.programs {
        let (mut hasher, mut left, mut seen) = (DefaultHasher::new(), program.watch.clone(), 0);
        // A new release changes no file that the old one had: a link leads elsewhere, or the folder is another.
        let named = program.possible_paths().map(|path| config.folder.join(path));
        for path in named.chain(program.watch.clone()) {
            through_links(&path).hash(&mut hasher);
        }
        crate::config::identity(&config.folder).ok().hash(&mut hasher);
        while let Some(path) = left.pop() {
            // A file that is missing for a moment is a change like any other.
            let Ok(metadata) = path.metadata() else { continue };
            if metadata.is_file() {
                (&path, stamp(&metadata)).hash(&mut hasher);
            }
            let entries = path.read_dir().into_iter().flatten().flatten();
            let paths = entries.filter(|entry| is_source(&entry.file_name().to_string_lossy())).map(|it| it.path());
            left.extend(paths.filter(|path| !program.watches_sources || may_hold_code(path)));
            seen += 1;
            if seen > MOST_WATCHED {
                return Err(format!(
                    "{}: watch: over the limit of 10,000 files; name only the plugin's own",
                    program.place
                ));
            }
        }
        stamps.insert(name.clone(), (hasher.finish(), None, [0; 3]));
    }
    Ok(stamps)
}

/// Where the path leads, whether or not its end exists. So a file that a program makes for itself changes nothing.
fn through_links(path: &Path) -> Option<PathBuf> {
    let (found, real) = path.ancestors().find_map(|part| Some((part, part.canonicalize().ok()?)))?;
    Some(real.join(path.strip_prefix(found).ok()?))
}

/// Not what editors and interpreters leave, nor a store, which would swap the code with every job.
fn is_source(name: &str) -> bool {
    let is_kept_apart = name.starts_with('.') || ["__pycache__", "node_modules", "venv"].contains(&name);
    !is_kept_apart && !name.contains(".db-") && ![".db", ".log", "~"].iter().any(|end| name.ends_with(end))
}

/// Jobs write files of other kinds, and neither a virtual environment nor a build's cache is the project's own.
fn may_hold_code(path: &Path) -> bool {
    let is_foreign = || ["pyvenv.cfg", "CACHEDIR.TAG"].iter().any(|sign| path.join(sign).exists());
    Language::of_file(path).is_some() || (path.is_dir() && !is_foreign())
}

fn libraries(folders: &[PathBuf]) -> io::Result<Stamps> {
    let mut stamps = Stamps::new();
    for folder in folders {
        let named = |error: io::Error| io::Error::other(format!("{}: {error}", folder.display()));
        let entries = match folder.read_dir() {
            Err(error) if error.kind() == NotFound => continue,
            entries => entries.map_err(named)?,
        };
        for entry in entries {
            let entry = entry.map_err(named)?;
            let (path, hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
            // Another system's libraries are taken too, to be refused with a reason and not passed over in silence.
            let is_library = path
                .extension()
                .is_some_and(|end| ["so", "dll", "dylib"].iter().any(|known| end.eq_ignore_ascii_case(known)));
            if let Some(metadata) = path.metadata().ok().filter(|file| file.is_file() && is_library && !hidden) {
                stamps.insert(path, stamp(&metadata));
            }
        }
    }
    Ok(stamps)
}

/// Reports changes from `known` on, removals first, until the result is dropped.
pub(crate) fn watch(
    config: Arc<Config>,
    mut known: Stamps,
    report: impl Fn(Change) + Send + 'static,
) -> io::Result<Arc<()>> {
    let wanted = Arc::new(());
    let alive = Arc::downgrade(&wanted);
    let (stir, stirred) = mpsc::sync_channel(1);
    std::thread::Builder::new().name("workrole-folders".into()).spawn(move || {
        // Events only make it quicker; the scan is what counts.
        let (ring, folders) = (stir.clone(), config.plugin_folders());
        let events = move |event: notify::Result<notify::Event>| {
            _ = event.is_ok_and(|event| event.kind.is_access() || ring.try_send(()).is_ok())
        };
        let mut watcher =
            folders.iter().any(|folder| folder.is_dir()).then(|| notify::recommended_watcher(events).ok()).flatten();
        folders
            .iter()
            .for_each(|folder| _ = watcher.as_mut().map(|watcher| watcher.watch(folder, RecursiveMode::NonRecursive)));
        let mut last = known.clone();
        while alive.strong_count() > 0 {
            // A folder that cannot be read for a moment has not lost its libraries.
            let now = scan(&config).unwrap_or_else(|_| known.clone());
            if alive.strong_count() == 0 {
                break;
            }
            let settled = |file: &PathBuf| now.get(file) == last.get(file);
            known
                .extract_if(.., |file, _| !now.contains_key(file) && settled(file))
                .for_each(|(file, _)| report(Change::Removed(file)));
            for (file, stamp) in now.iter().filter(|(file, _)| settled(file)) {
                if known.insert(file.clone(), *stamp) != Some(*stamp) {
                    report(Change::Written(file.clone()));
                }
            }
            if now == known {
                _ = stirred.recv_timeout(POLL);
            }
            std::thread::sleep(SETTLE);
            last = now;
        }
    })?;
    Ok(wanted)
}

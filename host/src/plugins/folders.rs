//! Which libraries the plugin folders hold, and stamps that tell when those or the files of programs change.

use std::{
    collections::BTreeMap,
    fs::Metadata,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, ErrorKind::NotFound},
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{
    Config,
    config::{Language, ProgramConfig},
};

const MOST_WATCHED: usize = 10_000;

/// Differs whenever a plugin's code does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stamp {
    Library(FileStamp),
    /// A hash of all that it watches.
    Program(u64),
}

pub(crate) type Stamps = BTreeMap<PathBuf, Stamp>;

#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) struct FileStamp {
    length: u64,
    modified: Option<SystemTime>,
    #[cfg(unix)]
    inode: u64,
    /// In seconds and nanoseconds. `cp -p` keeps the time of modification, but not this one.
    #[cfg(unix)]
    changed: (i64, i64),
}

impl FileStamp {
    pub fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            length: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode: metadata.ino(),
            #[cfg(unix)]
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

pub(super) fn scan(config: &Config) -> Result<Stamps, String> {
    let mut stamps = Stamps::new();
    for folder in config.plugin_folders() {
        add_libraries(&folder, &mut stamps)
            .map_err(|error| format!("cannot read the plugin folder {}: {error}", folder.display()))?;
    }
    for (name, program) in &config.programs {
        stamps.insert(name.clone(), stamp_program(program, &config.folder)?);
    }
    Ok(stamps)
}

fn stamp_program(program: &ProgramConfig, folder: &Path) -> Result<Stamp, String> {
    let mut hasher = DefaultHasher::new();
    // A new release changes no file that the old one had: a link leads elsewhere, or the folder is another.
    for path in program.possible_paths().map(|path| folder.join(path)).chain(program.watch.clone()) {
        through_links(&path).hash(&mut hasher);
    }
    crate::paths::identity(folder).ok().hash(&mut hasher);

    let mut unvisited = program.watch.clone();
    let mut visited = 0;
    while let Some(path) = unvisited.pop() {
        // A file that is missing for a moment is a change like any other.
        let Ok(metadata) = path.metadata() else { continue };
        if metadata.is_file() {
            (&path, FileStamp::of(&metadata)).hash(&mut hasher);
        }
        for entry in path.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            if is_source(&entry.file_name().to_string_lossy()) && (!program.watches_sources || may_hold_code(&path)) {
                unvisited.push(path);
            }
        }
        visited += 1;
        if visited > MOST_WATCHED {
            return Err(format!(
                "{}: watch: over the limit of 10,000 files; name only the plugin's own",
                program.place
            ));
        }
    }
    Ok(Stamp::Program(hasher.finish()))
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

fn add_libraries(folder: &Path, stamps: &mut Stamps) -> io::Result<()> {
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let path = entry?.path();
        if is_library(&path)
            && let Ok(metadata) = path.metadata()
            && metadata.is_file()
        {
            stamps.insert(path, Stamp::Library(FileStamp::of(&metadata)));
        }
    }
    Ok(())
}

/// Another system's libraries count too, to be refused with a reason and not passed over in silence.
fn is_library(path: &Path) -> bool {
    let is_hidden = path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".");
    let extension = path.extension().unwrap_or_default();
    !is_hidden && ["so", "dll", "dylib"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

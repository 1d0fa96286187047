//! The path by which Linux loads a private copy. A debugger opens the same path, and `$ORIGIN` is its folder.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, IntoRawFd},
        unix::fs::symlink,
    },
    path::Path,
};

use elf::{
    ElfStream,
    abi::{DT_RPATH, DT_RUNPATH},
    endian::AnyEndian,
};

/// Calls `load` with a path to `copy`, which is one under `/proc/self`.
///
/// A library that looks for others beside itself is loaded from a folder of links that mirrors the original's. That
/// folder is reached through a descriptor, which afterwards leads to the real one, so nothing is left on disk.
pub(super) fn beside<T>(copy: &Path, original: &Path, load: impl FnOnce(&Path) -> T) -> io::Result<T> {
    // To a debugger, `self` would be itself.
    let process = fs::canonicalize("/proc/self")?;
    let copy = process.join(copy.strip_prefix("/proc/self").unwrap_or(copy));
    let (Some(levels_up), Some(folder), Some(name)) = (levels_up(&copy), original.parent(), original.file_name())
    else {
        return Ok(load(&copy));
    };
    let real = fs::canonicalize(folder)?.join(name);
    let temporary = tempfile::tempdir()?;
    let mut mirror = temporary.path().to_owned();
    // From the highest folder that the search reaches, all is linked but the way down to the library.
    for way in real.ancestors().take(levels_up + 1).collect::<Vec<_>>().into_iter().rev() {
        let (Some(level), Some(next)) = (way.parent(), way.file_name()) else { continue };
        for entry in fs::read_dir(level).into_iter().flatten().flatten().filter(|entry| entry.file_name() != next) {
            symlink(entry.path(), mirror.join(entry.file_name()))?;
        }
        if way != real {
            mirror.push(next);
            fs::create_dir(&mirror)?;
        }
    }
    symlink(&copy, mirror.join(name))?;
    let real_folder = File::open(folder)?;
    let descriptor = File::open(&mirror)?.into_raw_fd();
    let loaded = load(&process.join(format!("fd/{descriptor}")).join(name));
    // SAFETY: both are open, and the one that is replaced has no owner. It stays open for as long as the library does.
    unsafe { libc::dup3(real_folder.as_raw_fd(), descriptor, libc::O_CLOEXEC) };
    Ok(loaded)
}

/// How many folders up the library's search for others goes from `$ORIGIN`, if it starts there at all.
fn levels_up(library: &Path) -> Option<usize> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(library).ok()?).ok()?;
    let entries = elf.dynamic().ok()??.iter().filter(|entry| [DT_RUNPATH, DT_RPATH].contains(&entry.d_tag));
    let offsets: Vec<_> = entries.map(|entry| entry.d_val() as usize).collect();
    let (_, strings) = elf.dynamic_symbol_table().ok()??;
    let paths = offsets.into_iter().filter_map(|offset| strings.get(offset).ok()).flat_map(|list| list.split(':'));
    paths.filter(|path| path.contains("ORIGIN")).map(|path| path.matches("..").count()).max()
}

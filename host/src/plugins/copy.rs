//! The host runs a copy of each library, so that overwriting the original harms nothing that runs, and a process that
//! is started again gets the same code as before.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::{Path, PathBuf},
};

use super::{folders::FileStamp, refusal::Refusal};

const MOST_BYTES: u64 = 2 << 30;
#[cfg(not(target_os = "linux"))]
const PREFIX: &str = "workrole-plugin-";

pub(crate) struct PrivateCopy {
    pub(super) original: PathBuf,
    /// In memory, so it is never left behind and needs no folder that allows execution.
    #[cfg(target_os = "linux")]
    pub(super) file: File,
    #[cfg(not(target_os = "linux"))]
    file: OnDisk,
}

#[cfg(not(target_os = "linux"))]
struct OnDisk {
    /// Keeps other hosts from removing the file. It is closed first, so that this one can.
    #[cfg(windows)]
    _lock: File,
    path: tempfile::TempPath,
}

impl PrivateCopy {
    pub(super) fn of(original: &Path) -> Result<Self, Refusal> {
        let unreadable = |error: io::Error| Refusal::ForNow(format!("it cannot be read: {error}"));
        let stamp = |file: &File| file.metadata().map(|metadata| FileStamp::of(&metadata)).map_err(unreadable);
        let mut from = File::open(original).map_err(unreadable)?;
        if let Some(defect) = defect(&mut from).map_err(unreadable)? {
            return Err(Refusal::File(defect));
        }
        let before = stamp(&from)?;
        let file = store(&mut from).map_err(unreadable)?;
        if stamp(&from)? != before {
            return Err(Refusal::ForNow("it is still being written".into()));
        }
        Ok(Self { original: original.into(), file })
    }

    /// On Linux it holds only in this process, and in a child that inherits the descriptor.
    pub(super) fn path(&self) -> PathBuf {
        #[cfg(target_os = "linux")]
        return format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.file)).into();
        #[cfg(not(target_os = "linux"))]
        return self.file.path.to_path_buf();
    }
}

/// A cut-off ELF file can load and fail only later. Linkers put the section table last, so it shows the full length.
fn defect(file: &mut File) -> io::Result<Option<String>> {
    let length = file.metadata()?.len();
    let mut header = [0; 64];
    if length > MOST_BYTES {
        return Ok(Some(format!("it has {length} bytes, over the limit of 2 GiB")));
    }
    if length < header.len() as u64 {
        return Ok(Some(format!("it is not a library: it has only {length} bytes")));
    }
    file.read_exact(&mut header)?;
    file.rewind()?;
    match elf_length(&header) {
        Some(whole) if length < whole => {
            Ok(Some(format!("it is truncated, with {length} of its {whole} bytes; copy it again")))
        }
        _ => Ok(None),
    }
}

/// Where the section table ends, if this is the header of a 64-bit, little-endian ELF file.
fn elf_length(header: &[u8; 64]) -> Option<u64> {
    if !header.starts_with(b"\x7fELF\x02\x01") {
        return None;
    }
    let table_start = u64::from_le_bytes(*header[40..].first_chunk()?);
    let entry_bytes = u16::from_le_bytes(*header[58..].first_chunk()?);
    let entries = u16::from_le_bytes(*header[60..].first_chunk()?);
    Some(table_start.saturating_add(u64::from(entry_bytes) * u64::from(entries)))
}

#[cfg(target_os = "linux")]
fn store(from: &mut File) -> io::Result<File> {
    use std::os::fd::FromRawFd;
    // SAFETY: the name is a terminated string, and a descriptor that comes back is new, so ours alone.
    let mut file = unsafe {
        match libc::memfd_create(c"workrole-plugin".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    io::copy(from, &mut file).map(|_| file)
}

#[cfg(not(target_os = "linux"))]
fn store(from: &mut File) -> io::Result<OnDisk> {
    // The file lock alone has let one thread sweep away another's copy, at least under Wine.
    static COPYING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = crate::lock(&COPYING);
    #[cfg(windows)]
    let _turn = sweep();
    let suffix = std::env::consts::DLL_SUFFIX;
    let mut file = tempfile::Builder::new().prefix(PREFIX).suffix(suffix).tempfile()?;
    io::copy(from, &mut file)?;
    let path = file.into_temp_path();
    Ok(OnDisk {
        #[cfg(windows)]
        _lock: lock_file(&path)?,
        path,
    })
}

#[cfg(windows)]
fn lock_file(path: &Path) -> io::Result<File> {
    const FILE_SHARE_READ: u32 = 1;
    std::os::windows::fs::OpenOptionsExt::share_mode(File::options().read(true), FILE_SHARE_READ).open(path)
}

/// Removes the copies that killed hosts have left, which are those not locked. The result is a lock, which keeps others
/// from sweeping until the caller's own copy is locked.
#[cfg(windows)]
fn sweep() -> io::Result<File> {
    let folder = std::env::temp_dir();
    let turn = File::options()
        .create(true)
        .truncate(false)
        .read(true)
        .write(true)
        .open(folder.join("workrole-plugins.lock"))?;
    if turn.try_lock().is_ok() {
        let files = folder.read_dir().into_iter().flatten().flatten();
        for copy in files.filter(|file| file.file_name().to_string_lossy().starts_with(PREFIX)) {
            _ = std::fs::remove_file(copy.path());
        }
        turn.unlock()?;
    }
    turn.lock_shared().map(|()| turn)
}

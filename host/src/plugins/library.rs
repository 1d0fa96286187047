//! Opens a library and crosses its ABI. Nothing is ever unloaded, since a library's threads and thread-local
//! destructors would outlive its code.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use abi_stable::{
    library::{AbiHeaderRef, ROOT_MODULE_LOADER_NAME_WITH_NUL},
    std_types::RSlice,
};
use workrole_abi::{Emit, ModuleRef};

use super::copy::PrivateCopy;

/// Each load takes thread-local keys for good, and the process aborts when they run out, at about a thousand.
const MOST_LOADS: usize = 400;

type Receiver = Box<dyn Fn(&[u8]) + Send + Sync>;

#[derive(Clone, Copy)]
pub(super) struct Library(ModuleRef);

impl Library {
    pub fn in_host(copy: &Arc<PrivateCopy>, emit: impl Fn(&[u8]) + Send + Sync + 'static) -> Result<Self, String> {
        static LOADS: AtomicUsize = AtomicUsize::new(0);
        if LOADS.fetch_add(1, Relaxed) >= MOST_LOADS {
            return Err(format!(
                "with isolation = \"none\" a process can load {MOST_LOADS} libraries; restart the host"
            ));
        }
        // The loader knows a library by its path, which must therefore never be used again.
        std::mem::forget(copy.clone());
        Self::open(&copy.path(), &copy.original, Box::new(emit))
    }

    /// Loads the copy at `path`. The libraries that it needs may lie beside the `original`.
    pub fn open(path: &Path, original: &Path, emit: Receiver) -> Result<Self, String> {
        let load = |path: &Path| {
            dlopen(path, original).map_err(|error| {
                let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                cause.replace(&format!("{}: ", path.display()), "")
            })
        };
        #[cfg(target_os = "linux")]
        let load = |path| super::origin::beside(path, original, load).map_err(|error| error.to_string())?;
        let library = load(path).map_err(|cause| format!("it cannot be loaded: {cause}"))?;
        let library = Box::leak(Box::new(library));
        // abi_stable's own loader would hand back the first library for every later path.
        // SAFETY: abi_stable gives this name only to its header, whose address is what an `AbiHeaderRef` holds.
        let header = unsafe { library.get::<AbiHeaderRef>(ROOT_MODULE_LOADER_NAME_WITH_NUL.as_bytes()) };
        let header = header.map_err(|_| "it is not a workrole plugin; build it with the crate workrole-plugin")?;
        // The layout's own error runs to a thousand lines.
        let module = header.upgrade().and_then(|header| header.init_root_module::<ModuleRef>());
        let module =
            module.map_err(|_| "it is incompatible with this host's plugin ABI; rebuild it with workrole-plugin")?;
        module.init()(Emit { context: Box::into_raw(Box::new(emit)).expose_provenance(), send });
        Ok(Self(module))
    }

    pub fn call(&self, messages: &[u8]) {
        self.0.call()(messages.into());
    }

    pub fn shutdown(&self) {
        self.0.shutdown()();
    }
}

extern "C" fn send(context: usize, messages: RSlice<'_, u8>) {
    // SAFETY: the plugin passes back the address from `open`, of a `Receiver` that is never freed or changed.
    let receiver = unsafe { &*std::ptr::with_exposed_provenance::<Receiver>(context) };
    _ = catch_unwind(AssertUnwindSafe(|| receiver(&messages)));
}

#[cfg(unix)]
fn dlopen(path: &Path, _original: &Path) -> Result<libloading::Library, libloading::Error> {
    use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
    // SAFETY: a library's initialisers run here. Whoever may write to a plugin folder is trusted with the host.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Into::into)
}

#[cfg(windows)]
fn dlopen(path: &Path, original: &Path) -> Result<libloading::Library, libloading::Error> {
    use libloading::os::windows::{LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, Library};
    use std::os::windows::ffi::OsStrExt;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn AddDllDirectory(folder: *const u16) -> *mut std::ffi::c_void;
    }
    let folder: Vec<u16> = original.parent().unwrap_or(original).as_os_str().encode_wide().chain([0]).collect();
    // SAFETY: the folder is a terminated string. A library's initialisers run here, and whoever may write to a plugin
    // folder is trusted with the host.
    unsafe {
        AddDllDirectory(folder.as_ptr());
        Library::load_with_flags(path, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS).map(Into::into)
    }
}

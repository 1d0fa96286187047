//! The one symbol that a drop-in exports. It serves whatever works were linked into the library.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use abi_stable::{export_root_module, prefix_type::PrefixTypeTrait, std_types::RSlice};
use once_cell::sync::OnceCell;
use workrole_abi::{Emit, Module, ModuleRef};

use crate::{linked::linked, runner::Runner};

static RUNNER: OnceCell<Arc<Runner>> = OnceCell::new();

#[export_root_module]
fn module() -> ModuleRef {
    Module { init, call, shutdown }.leak_into_prefix()
}

/// A panic that reached the boundary would abort the process. The hook has logged it.
fn contained(action: impl FnOnce()) {
    _ = catch_unwind(AssertUnwindSafe(action));
}

extern "C" fn init(emit: Emit) {
    contained(|| {
        crate::around::IS_DROP_IN.store(true, std::sync::atomic::Ordering::Relaxed);
        let runner = RUNNER.get_or_init(|| Runner::new(linked(), move |bytes| (emit.send)(emit.context, bytes.into())));
        crate::runner::log::forward(runner.outbox.clone());
    });
}

extern "C" fn call(messages: RSlice<'_, u8>) {
    contained(|| {
        if let Some(runner) = RUNNER.get() {
            runner.receive(&messages);
        }
    });
}

extern "C" fn shutdown() {
    contained(|| {
        if let Some(runner) = RUNNER.get() {
            runner.shutdown();
        }
    });
}

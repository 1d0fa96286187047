//! Finding libraries, loading them, and talking to them, wherever they run.
//!
//! `discovery` finds all plugins and `load` starts one, over a `channel`. That mostly leads to a `process`, whose inside
//! is `child`. A plugin's manifest and the configuration then give its `catalog`, with a `spec` for each work.

mod advice;
mod attached;
mod catalog;
mod channel;
mod child;
mod copy;
mod discovery;
mod events;
mod exit;
mod folders;
mod library;
mod load;
#[cfg(target_os = "linux")]
mod origin;
mod process;
#[cfg(target_os = "linux")]
mod procfs;
mod program;
mod refusal;
mod source;
mod spec;
#[cfg_attr(unix, path = "tree_unix.rs")]
#[cfg_attr(windows, path = "tree_windows.rs")]
mod tree;
mod usage;
mod watch;

pub(crate) use catalog::Catalog;
pub(crate) use channel::Channel;
pub(crate) use discovery::{Found, find, inspect};
pub(crate) use events::{PluginEvent, PluginEvents};
pub(crate) use folders::Stamps;
pub(crate) use load::{Loaded, load};
#[cfg(feature = "web")]
pub(crate) use program::{accept, make_key};
pub(crate) use refusal::{Refusal, refused};
pub(crate) use source::Source;
pub(crate) use spec::Spec;
pub(crate) use watch::{Change, Watch, watch};

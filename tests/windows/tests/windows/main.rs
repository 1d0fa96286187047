//! The Windows build, from a console and as a service. The service tests need an administrator.

#![cfg(windows)]

mod console;
mod project;
mod service;

// The parts of the shared harness that need nothing of the host.
#[allow(dead_code)]
#[path = "../../../src/output.rs"]
mod output;
#[allow(dead_code)]
#[path = "../../../src/process.rs"]
mod process;
#[expect(dead_code, reason = "no test here is async")]
#[path = "../../../src/wait.rs"]
mod wait;

use output::Output;
use wait::{eventually, eventually_some};

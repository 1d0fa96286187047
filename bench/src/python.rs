//! The Python package's client, which reaches the store through a `workrole` child process.

use std::{path::Path, process::Command};

use crate::{Result, report, rig::Rig};

pub async fn single(rig: &Rig) -> Result {
    let bench = Path::new(env!("CARGO_MANIFEST_DIR"));
    let program = std::env::current_exe()?.with_file_name("workrole");
    let mut python = Command::new("python3");
    python.arg("-B").arg(bench.join("plugin/programs/enqueue.py")).arg(&rig.store);
    let output = python.env("PYTHONPATH", bench.join("../plugin-api/python")).env("WORKROLE_BIN", program).output()?;
    let printed = String::from_utf8(output.stdout)?;
    let Some((count, seconds)) = printed.trim().split_once(' ') else {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned().into());
    };
    let count: u64 = count.parse()?;
    assert_eq!(rig.queue("bench0-noop").await?.ready, count);
    report("rate", count as f64 / seconds.parse::<f64>()?);
    Ok(())
}

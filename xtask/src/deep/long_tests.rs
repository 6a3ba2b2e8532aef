//! The suite's ignored tests that have no command of their own, on the embedded runtime.

use anyhow::Result;
use xshell::cmd;

/// These need the driver or HIP, or are run by another step.
const ELSEWHERE: [&str; 4] = [
    "beside_hip::",
    "driver::",
    "failures::sweep::",
    "hostile_files::",
];

pub fn run() -> Result<()> {
    let sh = crate::shell()?;
    let skips = ELSEWHERE.map(|name| format!("--skip={name}"));
    // One at a time: some measure memory or time, and one needs 13 GB.
    cmd!(
        sh,
        "cargo test --package hsa-tests --test suite -- --ignored --test-threads=1 {skips...}"
    )
    .run()?;
    Ok(())
}

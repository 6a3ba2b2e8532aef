//! `cargo xtask test-rocr [VERSION]`: the suite in `tests/` on AMD's ROCr.

use std::ffi::OsString;

use anyhow::{Result, ensure};

use crate::packages::Rocr;
use crate::with_rocr::Environment;

/// The test programs in `tests/` and `tests/generated/` that need no compiler.
const TARGETS: [&str; 2] = ["suite", "launch"];

#[derive(clap::Args)]
pub struct Args {
    /// The release of ROCr; all of them if left out
    version: Option<Rocr>,
    /// Arguments for the tests, such as part of a test's name
    #[arg(last = true)]
    test_arguments: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let chosen = |rocr: &Rocr| args.version.is_none_or(|version| version == *rocr);
    let mut failed = Vec::new();
    for rocr in Rocr::ALL.into_iter().filter(chosen) {
        eprintln!("== ROCr {}", rocr.version());
        let environment = Environment::new(rocr, false)?;
        let mut passed = passes(&environment, &args.test_arguments)?;
        if args.test_arguments.is_empty() {
            // The tests of the driver itself, which other back ends leave out.
            passed &= passes(&environment, &["--ignored".into(), "driver::".into()])?;
        }
        if !passed {
            failed.push(rocr.version());
        }
    }
    ensure!(
        failed.is_empty(),
        "tests failed on ROCr {}",
        failed.join(", ")
    );
    Ok(())
}

pub fn passes(environment: &Environment, test_arguments: &[OsString]) -> Result<bool> {
    let status = environment
        .command("cargo")?
        .current_dir(crate::root())
        // Not `--package`: other features would mean building everything a second time.
        .args(["test", "--workspace", "--no-fail-fast", "--quiet"])
        .args(TARGETS.map(|target| format!("--test={target}")))
        .arg("--")
        .args(test_arguments)
        .status()?;
    Ok(status.success())
}

//! `cargo xtask test-rocr [VERSION...]`: the suite in `tests/` on AMD's ROCr.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::packages::{self, Rocr};
use crate::with_rocr::Environment;

/// The test programs in `tests/` and `tests/generated/` that need no compiler.
const TARGETS: [&str; 2] = ["suite", "launch"];

/// Tests of what a profiler's queue hides from the program.
const NOT_WHEN_INTERCEPTED: [&str; 11] = [
    // The hardware never sees these packets, or this ring.
    "simulator::ring::",
    "a_bad_packet_is_an_error",
    // The read index says what was passed on, not what was launched.
    "arguments_must_stay_until_completion",
    "a_full_ring_takes_all_of_a_batch_or_nothing",
    "every_complete_overwrite_mends",
    "on_a_shared_queue_only_unfinished_work_fails",
    "results_that_had_finished_on_the_failed_queue_stay_readable",
    "the_groups_of_a_higher_priority_start_first",
    // The scratch is the real queue's.
    "scratch_comes_with_the_first_kernel_that_needs_it",
    "scratch_that_cannot_grow_ends_only_its_queue",
    "traps_give_their_scratch_and_rings_back",
];

#[derive(clap::Args)]
pub struct Args {
    /// The releases of ROCr; all of them if left out
    versions: Vec<Rocr>,
    /// Run on ROCr 7.2.4 under a tool that intercepts queues, as rocprofiler does
    #[arg(long, conflicts_with = "versions")]
    intercepted: bool,
    /// Arguments for the tests, such as part of a test's name
    #[arg(last = true)]
    test_arguments: Vec<OsString>,
}

/// The releases that CI has no time for.
pub fn other_releases() -> Result<()> {
    run(&Args {
        versions: vec![Rocr::V6_0_2, Rocr::V6_1_0],
        intercepted: false,
        test_arguments: Vec::new(),
    })
}

pub fn run(args: &Args) -> Result<()> {
    if args.intercepted {
        return run_intercepted(&args.test_arguments);
    }
    let chosen = |rocr: &Rocr| args.versions.is_empty() || args.versions.contains(rocr);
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

fn run_intercepted(test_arguments: &[OsString]) -> Result<()> {
    let sh = crate::shell()?;
    let (headers, out) = (packages::rocr_headers()?, sh.create_temp_dir()?);
    let (tool, marker) = (out.path().join("intercept.so"), out.path().join("marker"));
    cmd!(
        sh,
        "c++ -O1 -Wall -Werror -shared -fPIC -DAMD_INTERNAL_BUILD -isystem {headers} hsa-sim/driver/clients/intercept.cpp -o {tool}"
    )
    .quiet()
    .run()?;
    let environment = Environment::new(Rocr::V7_2_4, false)?
        .with_variable("HSA_TOOLS_LIB", tool)
        .with_variable("INTERCEPT_MARKER", &marker);
    let skips = NOT_WHEN_INTERCEPTED.map(|name| OsString::from(format!("--skip={name}")));
    ensure!(
        passes(&environment, &[&skips, test_arguments].concat())?,
        "tests failed with their queues intercepted"
    );
    ensure!(marker.exists(), "the tool intercepted no queue");
    Ok(())
}

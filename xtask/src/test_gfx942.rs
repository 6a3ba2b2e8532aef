//! `cargo xtask test-gfx942`: the suite on a simulated MI300X node, embedded and on ROCr.
//!
//! The checked-in kernels are for gfx90a, so they are first built again from their sources.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::kernels;
use crate::packages::Rocr;
use crate::with_rocr::Environment;

const CHIP: &str = "gfx942";

/// Tests of the hardware's barrier between groups. Code for this chip uses atomics instead, which
/// `runtime::cooperative` tests.
const NEED_GWS: [&str; 2] = [
    "the_groups_of_a_cooperative_dispatch_wait_for_each_other",
    "shares::a_grid_that_could_never_meet_is_an_error",
];

#[derive(clap::Args)]
pub struct Args {
    /// The releases of ROCr to run on, after the embedded runtime
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "7.2.4")]
    rocr: Vec<Rocr>,
    /// Arguments for the tests, such as part of a test's name
    #[arg(last = true)]
    test_arguments: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let sh = crate::shell()?;
    sh.set_var("HSA_RS_TEST_KERNELS", kernels::of_the_suite_for(CHIP)?);
    sh.set_var("HSA_RS_SIM_CHIP", CHIP);
    let arguments = &args.test_arguments;
    let skips = &NEED_GWS.map(|name| format!("--skip={name}"));
    let suite = || {
        cmd!(
            sh,
            "cargo test --workspace --quiet --test=suite -- {skips...} {arguments...}"
        )
    };

    let mut failed = Vec::new();
    if suite().run().is_err() {
        failed.push("the embedded runtime");
    }
    for &rocr in &args.rocr {
        eprintln!("== ROCr {}", rocr.version());
        let variables = Environment::new(rocr, false)?.variables()?;
        if suite().envs(variables).run().is_err() {
            failed.push(rocr.version());
        }
    }
    ensure!(failed.is_empty(), "tests failed on {}", failed.join(", "));
    Ok(())
}

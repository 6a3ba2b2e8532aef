//! `cargo xtask bench-sim`: the simulator against scalar native code, on one core and on all.

use anyhow::Result;
use xshell::cmd;

const IN_KERNEL_CHECKS: &str = "bounds,argument,lds,data-race,unwritten,barrier,waitcnt";

pub fn run() -> Result<()> {
    let sh = crate::shell()?;
    let bench = || {
        cmd!(
            sh,
            "cargo bench --quiet --package hsa-tests --bench simulator --"
        )
        .quiet()
    };
    bench().arg("--one-core").run()?;
    bench().run()?;
    println!("without the checks inside a kernel");
    let unchecked = bench().env("HSA_RS_SIM_ALLOW", IN_KERNEL_CHECKS);
    Ok(unchecked.arg("--one-core").run()?)
}

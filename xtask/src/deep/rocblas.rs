//! rocBLAS's assembly GEMMs on each simulated chip. The check itself is `tests/rocblas`.

use anyhow::Result;
use xshell::cmd;

use crate::oracles::{self, CHIPS};
use crate::packages::{self, Dependencies, Suite};

pub fn run() -> Result<()> {
    let package = ["librocblas5=7.2.4*"];
    let (suite, dependencies) = (Suite::Experimental, Dependencies::LeftOut);
    let prefix = packages::later_debian("rocblas-7.2.4", suite, &package, dependencies)?;
    let kernels = prefix.join(packages::DEBIAN_LIB).join("rocblas/5/library");
    let sh = crate::shell()?;
    for chip in CHIPS {
        // The library itself holds the kernels that are written in C++.
        oracles::library(
            chip,
            prefix.join(packages::DEBIAN_LIB).join("librocblas.so.5"),
        )?;
        cmd!(
            sh,
            "cargo test --workspace --test rocblas -- --ignored --nocapture"
        )
        .env("HSA_RS_TEST_ROCBLAS", &kernels)
        .env("HSA_RS_SIM_CHIP", chip)
        .run()?;
    }
    Ok(())
}

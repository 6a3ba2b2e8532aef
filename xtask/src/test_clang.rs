//! `cargo xtask test-clang`: the tests that compile or link kernels, which `cargo test` ignores.

use anyhow::Result;
use xshell::cmd;

use crate::packages;

pub fn run() -> Result<()> {
    let sh = crate::shell()?;
    sh.set_var("HSA_RS_CLANG", packages::llvm_tool("clang")?);
    sh.set_var("HIP_DEVICE_LIB_PATH", packages::device_libs()?);
    cmd!(
        sh,
        "cargo test --package hsa-clang --package hsa-build --tests -- --ignored"
    )
    .run()?;
    let cache = sh.create_temp_dir()?;
    sh.set_var("HSA_RS_COMPILE_CACHE", cache.path());
    cmd!(
        sh,
        "cargo test --workspace --test program -- --ignored sources::"
    )
    .run()?;
    let generated = &[
        "test",
        "--package",
        "hsa-generated-tests",
        "--features",
        "clang",
    ];
    cmd!(sh, "cargo {generated...}").run()?;

    // Only the tests get other variables, since a change would run their build script again.
    for hiprtc in [
        packages::needed_by(&packages::hip()?, "libhiprtc.so.6")?,
        packages::hip_7()?.join(packages::DEBIAN_LIB),
    ] {
        let libraries = format!("LD_LIBRARY_PATH={}", hiprtc.display());
        let runner = ["env", "-u", "HSA_RS_CLANG", "AMD_COMGR_CACHE=0", &libraries];
        let runner = format!("target.'cfg(unix)'.runner={runner:?}");
        cmd!(sh, "cargo {generated...} --config {runner} --test compile").run()?;
    }
    Ok(())
}

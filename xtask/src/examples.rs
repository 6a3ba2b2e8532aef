//! `cargo xtask examples`: every example, on the embedded simulator and on ROCr.

use anyhow::Result;
use xshell::cmd;

use crate::packages::Rocr;
use crate::with_rocr::Environment;

/// It is about the embedded simulator's own checks.
const EMBEDDED_ONLY: &str = "test_in_ci";

pub fn run() -> Result<()> {
    let sh = crate::shell()?;
    sh.set_var("HSA_RS_BACKEND", "sim");
    // So that `jit` compiles in its first run, and finds the result in its second.
    let cache = sh.create_temp_dir()?;
    sh.set_var("HSA_RS_COMPILE_CACHE", cache.path());
    let on_rocr = Environment::new(Rocr::V6_3_3, false)?.variables()?;
    for source in sh.read_dir("examples/examples")? {
        let name = source.file_stem().unwrap_or_default();
        let example = || cmd!(sh, "cargo run --quiet --example {name}");
        example().run()?;
        if name != EMBEDDED_ONLY {
            example().envs(on_rocr.clone()).run()?;
        }
    }
    Ok(())
}

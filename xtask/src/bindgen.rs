//! `cargo xtask bindgen [--check]`: generates hsa-sys from the headers of ROCr 6.3.3 and 7.2.4.
//!
//! The generator is the package `xtask/bindgen`, which needs libclang.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::packages::{self, Rocr};

const GENERATED: &str = "hsa-sys/src/generated";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if the checked-in files differ
    #[arg(long)]
    check: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let sh = crate::shell()?;
    let old = Rocr::V6_3_3.prefix()?.join("include");
    let new = packages::rocr_headers()?;
    let clang = packages::llvm_tool("clang")?;
    let fresh = sh.create_temp_dir()?;
    let fresh = fresh.path();
    cmd!(
        sh,
        "cargo run --quiet --manifest-path xtask/bindgen/Cargo.toml --target-dir target/bindgen -- {old} {new} {fresh}"
    )
    .env("LIBCLANG_PATH", clang.with_file_name("../lib"))
    .env("CLANG_PATH", &clang)
    .quiet()
    .run()?;
    let unformatted = fresh.join("newer_types.rs");
    cmd!(sh, "rustfmt --edition 2024 {unformatted}")
        .quiet()
        .run()?;

    for name in ["types.rs", "newer_types.rs", "functions.rs"] {
        let (text, file) = (
            sh.read_file(fresh.join(name))?,
            Path::new(GENERATED).join(name),
        );
        if args.check {
            let is_current = sh.read_file(&file)? == text;
            ensure!(
                is_current,
                "{} is stale: run `cargo xtask bindgen`",
                file.display()
            );
        } else {
            sh.write_file(file, text)?;
        }
    }
    Ok(())
}

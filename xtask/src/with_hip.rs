//! `cargo xtask with-hip -- PROGRAM...`: a HIP program on `examples/hip`.

use std::path::PathBuf;

use anyhow::Result;

use crate::stand_in::{self, Args};

pub fn run(args: &Args) -> Result<()> {
    args.run(our_folder)
}

/// Builds our library, and returns a folder that holds it under HIP's names.
pub fn our_folder(release: bool) -> Result<PathBuf> {
    let names = ["", ".6", ".7"].map(|version| format!("libamdhip64.so{version}"));
    stand_in::build("amdhip64", "examples/hip/version.map", names, release)
}

//! `cargo xtask oracles`: checks the interpreter against LLVM, the device library and the host.
//! The checks themselves are the program in `hsa-sim/oracles`.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::cmd;

use crate::packages;

/// The chips that the simulator executes.
pub const CHIPS: [&str; 2] = ["gfx90a", "gfx942"];

#[derive(clap::Args)]
pub struct Args {
    /// The chip; both if left out
    #[arg(long, value_parser = CHIPS)]
    chip: Option<String>,
    /// The seed of the first random program
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many random programs
    #[arg(long, default_value_t = 6)]
    programs: u64,
    /// Only check that all the code for the chip in this file, of any container, is simulated
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let chosen = |chip: &&str| args.chip.as_deref().is_none_or(|only| only == *chip);
    for chip in CHIPS.into_iter().filter(chosen) {
        match &args.library {
            Some(file) => library(chip, std::path::absolute(file)?),
            None => all(chip, 1, args.seed, args.programs),
        }?;
    }
    Ok(())
}

/// Everything but the large libraries. `effort` multiplies the number of inputs.
pub fn all(chip: &str, effort: u64, seed: u64, programs: u64) -> Result<()> {
    let scaled = |count: u64| (count * effort).to_string();
    oracle(chip, ["opcodes", &scaled(20_000)])?;
    // Debian 12's libraries are older than gfx942.
    if chip == "gfx90a" {
        let rocrand = packages::hip_5()?;
        library(
            chip,
            rocrand.join(packages::DEBIAN_LIB).join("librocrand.so.1"),
        )?;
    }
    oracle(chip, ["twins", &scaled(4)])?;
    oracle(
        chip,
        [
            OsStr::new("math"),
            packages::device_libs()?.as_ref(),
            scaled(20).as_ref(),
        ],
    )?;
    oracle(chip, ["random", &seed.to_string(), &programs.to_string()])
}

pub fn library(chip: &str, file: PathBuf) -> Result<()> {
    oracle(chip, ["library".into(), file])
}

fn oracle(chip: &str, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
    let sh = crate::shell()?;
    let clang = packages::llvm_tool("clang")?;
    let llvm = clang.parent().context("clang is in no folder")?;
    let program = cmd!(
        sh,
        "cargo run --quiet --package hsa-sim-oracles -- --llvm {llvm} --chip {chip} --work target/oracles/{chip}"
    );
    Ok(program.args(arguments).quiet().run()?)
}

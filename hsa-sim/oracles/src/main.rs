//! Checks the interpreter against what others wrote: LLVM's disassembler and code generator,
//! AMD's device library, and the host's processor and C library. `cargo xtask oracles` runs it.

mod decoding;
mod device;
mod generator;
mod inputs;
mod math;
mod tools;
mod twins;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use hsa_sim_isa::Chip;

#[derive(Parser)]
struct Args {
    /// The folder of LLVM's programs
    #[arg(long)]
    llvm: PathBuf,
    /// gfx90a or gfx942
    #[arg(long, value_parser = |name: &str| Chip::named(name).ok_or("no such chip"))]
    chip: Chip,
    /// Where to leave sources and objects, to look at after a failure
    #[arg(long)]
    work: PathBuf,
    #[command(subcommand)]
    oracle: Oracle,
}

#[derive(Subcommand)]
enum Oracle {
    /// Every opcode, and this many random words, decode as llvm-objdump has them
    Opcodes { random: usize },
    /// Every instruction for the chip in a library decodes as llvm-objdump has it, and is simulated
    Library { file: PathBuf },
    /// The programs in programs/ give the same bits on the interpreter and on the host
    Twins { rounds: u64 },
    /// So do random programs with these seeds
    Random { first: u64, count: u64 },
    /// The device library's functions are as near to the host's as OpenCL requires
    Math { device_libs: PathBuf, rounds: u64 },
}

fn main() -> Result<()> {
    let args = Args::parse();
    let tools = tools::Tools::new(args.llvm, &args.work, args.chip)?;
    let summary = match args.oracle {
        Oracle::Opcodes { random } => decoding::opcodes(&tools, random),
        Oracle::Library { file } => decoding::library(&tools, &file),
        Oracle::Twins { rounds } => twins::written(&tools, rounds),
        Oracle::Random { first, count } => twins::random(&tools, first..first + count),
        Oracle::Math {
            device_libs,
            rounds,
        } => math::run(&tools, &device_libs, rounds),
    }?;
    println!("{}: {summary}", args.chip);
    Ok(())
}

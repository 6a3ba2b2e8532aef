//! Development commands: `cargo xtask --help` lists them. Each has a file of its own.

mod bench;
mod bench_sim;
mod bindgen;
mod clients;
mod deep;
mod examples;
mod kernels;
mod lint;
mod oracles;
mod packages;
mod semver;
mod stand_in;
mod sweep;
mod test_amdhip64;
mod test_clang;
mod test_gfx942;
mod test_hip;
mod test_mpi;
mod test_omptarget;
mod test_rocr;
mod with_hip;
mod with_omptarget;
mod with_rocr;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

/// Development commands for this repository.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Measure the host's cost beside raw AQL, HIP and libomptarget
    Bench(bench::Args),

    /// Measure the simulator against scalar native code
    BenchSim,

    /// Generate hsa-sys from the headers of ROCr
    Bindgen(bindgen::Args),

    /// Run rocminfo, OpenMP, HIP and rocRAND on the simulated driver
    Clients(clients::Args),

    /// Run the checks that take too long for CI
    Deep(deep::Args),

    /// Run every example, on the embedded simulator and on ROCr
    Examples,

    /// Rebuild the checked-in code objects from their sources
    Kernels(kernels::Args),

    /// Check formatting, clippy, the documentation and the oldest Rust
    Lint,

    /// Check the interpreter against LLVM, the device library and the host
    Oracles(oracles::Args),

    /// Install a package under target/packages and print its folder
    Package(packages::Args),

    /// Fail every HSA call and every ioctl of a workload, one at a time
    Sweep(sweep::Args),
    /// Check that the API keeps everything that it had at a commit
    Semver(semver::Args),

    /// Compare HIP programs on examples/hip and on AMD's libamdhip64
    TestAmdhip64,

    /// Run the tests that need clang
    TestClang,

    /// Run the test suite on a simulated MI300X node
    TestGfx942(test_gfx942::Args),

    /// Run the tests that have HIP in the same process
    TestHip,

    /// Run the MPI example as four ranks
    TestMpi,

    /// Compare OpenMP programs on examples/omptarget and on LLVM's libomptarget
    TestOmptarget,

    /// Run the test suite on AMD's ROCr over the simulated driver
    TestRocr(test_rocr::Args),

    /// Run a HIP program on examples/hip
    WithHip(stand_in::Args),

    /// Run an OpenMP program on examples/omptarget
    WithOmptarget(stand_in::Args),

    /// Run any command on AMD's ROCr over the simulated driver
    WithRocr(with_rocr::Args),
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Bench(args) => bench::run(&args),

        Command::BenchSim => bench_sim::run(),

        Command::Bindgen(args) => bindgen::run(&args),

        Command::Clients(args) => clients::run(&args),

        Command::Deep(args) => deep::run(&args),

        Command::Examples => examples::run(),

        Command::Kernels(args) => kernels::run(&args),

        Command::Lint => lint::run(),

        Command::Oracles(args) => oracles::run(&args),

        Command::Package(args) => packages::run(&args),

        Command::Sweep(args) => sweep::run(&args),
        Command::Semver(args) => semver::run(&args),

        Command::TestAmdhip64 => test_amdhip64::run(),

        Command::TestClang => test_clang::run(),

        Command::TestGfx942(args) => test_gfx942::run(&args),

        Command::TestHip => test_hip::run(),

        Command::TestMpi => test_mpi::run(),

        Command::TestOmptarget => test_omptarget::run(),

        Command::TestRocr(args) => test_rocr::run(&args),

        Command::WithHip(args) => with_hip::run(&args),

        Command::WithOmptarget(args) => with_omptarget::run(&args),

        Command::WithRocr(args) => with_rocr::run(&args),
    }
}

/// The root of the repository.
fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is inside the repository")
}

/// A shell that starts in the root of the repository.
fn shell() -> Result<Shell> {
    let sh = Shell::new()?;
    sh.change_dir(root());
    Ok(sh)
}

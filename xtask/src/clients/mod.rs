//! `cargo xtask clients [CLIENT]`: other people's GPU software on the simulated driver.
//!
//! None of it knows this project, so it checks the driver and the interpreter from outside.

mod rocrtst;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::packages::{self, DEBIAN_LIB, Rocr};
use crate::with_rocr::Environment;

#[derive(clap::Args)]
pub struct Args {
    /// The client to run; all of them if left out
    client: Option<Client>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Client {
    /// Debian's rocminfo lists eight gfx90a, on each ROCr
    Rocminfo,
    /// LLVM's libomptarget runs a target region on the device, on each ROCr
    Openmp,
    /// HIP 6.3.3 fills, copies and launches
    Hip,
    /// Debian's rocRAND and HIP 5.2.3 give the numbers of the published Philox algorithm
    Rocrand,
    /// AMD's functional and negative tests of ROCr 7.2.4
    Rocrtst,
}

pub fn run(args: &Args) -> Result<()> {
    let sh = crate::shell()?;
    sh.change_dir("hsa-sim/driver/clients");
    let out = &sh.create_dir(crate::root().join("target/clients"))?;
    let chosen = |client: &&Client| args.client.is_none_or(|only| only == **client);
    let mut failed = Vec::new();
    for client in Client::value_variants().iter().filter(chosen) {
        let outcome = match client {
            Client::Rocminfo => rocminfo(&sh),
            Client::Openmp => openmp(&sh, out),
            Client::Hip => hip(&sh, out),
            Client::Rocrand => rocrand(&sh, out),
            Client::Rocrtst => rocrtst::run(&sh, out),
        };
        match outcome {
            Ok(()) => eprintln!("{client:?}: ok"),
            Err(error) => {
                eprintln!("{client:?}: {error:#}");
                failed.push(client);
            }
        }
    }
    ensure!(failed.is_empty(), "failed clients: {failed:?}");
    Ok(())
}

fn rocminfo(sh: &Shell) -> Result<()> {
    let program = packages::debian("rocminfo", &["rocminfo"])?.join("usr/bin/rocminfo");
    on_each_rocr(|environment| {
        let listing = output(sh, environment, &program, &[])?;
        let is_gpu = |line: &&str| line.split_whitespace().eq(["Name:", "gfx90a"]);
        let gpus = listing.lines().filter(is_gpu).count();
        ensure!(gpus == 8, "{gpus} gfx90a are listed:\n{listing}");
        Ok(())
    })
}

fn openmp(sh: &Shell, out: &Path) -> Result<()> {
    let (clang, program) = (packages::llvm_tool("clang")?, out.join("veccopy"));
    let (bitcode, llvm_config) = (
        packages::device_libs()?,
        packages::llvm_tool("llvm-config")?,
    );
    let llvm_libraries = PathBuf::from(cmd!(sh, "{llvm_config} --libdir").read()?);
    cmd!(
        sh,
        "{clang} -O2 -fopenmp --offload-arch=gfx90a --rocm-device-lib-path={bitcode} veccopy.c -o {program}"
    )
    .quiet()
    .run()
    .context("OpenMP offloading needs `apt-get install libomp-19-dev clang-tools-19`")?;
    on_each_rocr(|environment| {
        let environment = environment.with_libraries(llvm_libraries.clone());
        let printed = output(sh, environment, &program, &[])?;
        ensure!(printed == "0 wrong, ran on the device", "{printed}");
        Ok(())
    })
}

fn hip(sh: &Shell, out: &Path) -> Result<()> {
    let (clang, object) = (packages::llvm_tool("clang")?, out.join("add_squares.hsaco"));
    cmd!(
        sh,
        "{clang} -O2 -target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib add_squares.cl -o {object}"
    )
    .quiet()
    .run()?;
    let library = packages::hip()?.join("lib/libamdhip64.so.6");
    let program = link(sh, out, "add_squares", &[library])?;
    let environment = Environment::new(Rocr::V6_3_3, false)?.with_hip()?;
    let printed = output(sh, environment, &program, &[&object.to_string_lossy()])?;
    ensure!(printed == "0 wrong", "{printed}");
    Ok(())
}

fn rocrand(sh: &Shell, out: &Path) -> Result<()> {
    const SEED: u64 = 0x299f_31d0_a409_3822;
    const BLOCKS: u32 = 25_000;
    // A known answer that comes with Random123, the algorithm's reference implementation.
    let digits_of_pi = [0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344];
    let known_answer = [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1];
    ensure!(
        philox(digits_of_pi, SEED) == known_answer,
        "the reference is wrong"
    );

    let folder = packages::hip_5()?.join(DEBIAN_LIB);
    let libraries = ["librocrand.so.1", "libamdhip64.so.5"].map(|name| folder.join(name));
    let program = link(sh, out, "philox", &libraries)?;
    let environment = Environment::new(Rocr::V5_2_3, false)?.with_libraries(folder);
    let arguments = [SEED.to_string(), (4 * BLOCKS).to_string()];
    let printed = output(sh, environment, &program, &[&arguments[0], &arguments[1]])?;

    let mut numbers = printed.lines().map(|line| line.parse::<u32>().ok());
    let expected = (0..BLOCKS).flat_map(|block| philox([block, 0, 0, 0], SEED));
    for (index, expected) in expected.enumerate() {
        let number = numbers.next().flatten();
        ensure!(
            number == Some(expected),
            "number {index} is {number:?}, not {expected}"
        );
    }
    Ok(())
}

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
fn philox(mut counter: [u32; 4], key: u64) -> [u32; 4] {
    let mut key = [key as u32, (key >> 32) as u32];
    for _ in 0..10 {
        let first = u64::from(counter[0]) * 0xd251_1f53;
        let second = u64::from(counter[2]) * 0xcd9e_8d57;
        counter = [
            (second >> 32) as u32 ^ counter[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ counter[3] ^ key[1],
            first as u32,
        ];
        key = [
            key[0].wrapping_add(0x9e37_79b9),
            key[1].wrapping_add(0xbb67_ae85),
        ];
    }
    counter
}

fn on_each_rocr(check: impl Fn(Environment) -> Result<()>) -> Result<()> {
    Rocr::ALL.into_iter().try_for_each(|rocr| {
        check(Environment::new(rocr, false)?).with_context(|| format!("on ROCr {}", rocr.version()))
    })
}

/// Compiles `NAME.c` against `libraries`, whose own dependencies are found at run time.
fn link(sh: &Shell, out: &Path, name: &str, libraries: &[PathBuf]) -> Result<PathBuf> {
    let program = out.join(name);
    cmd!(
        sh,
        "cc -O1 -Wall -Werror {name}.c {libraries...} -Wl,--allow-shlib-undefined -o {program}"
    )
    .quiet()
    .run()?;
    Ok(program)
}

fn output(sh: &Shell, on: Environment, program: &Path, arguments: &[&str]) -> Result<String> {
    let command = cmd!(sh, "timeout 600 {program} {arguments...}").envs(on.variables()?);
    Ok(command.read()?)
}

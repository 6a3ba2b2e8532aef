//! `cargo xtask deep [STEP]`: checks that take too long for CI, one file for each.

mod fuzz;
mod hip_libraries;
mod instructions;
mod library_tests;
mod loader;
mod long_tests;
mod packaging;
mod rocblas;
mod rocsparse;
mod sanitizer;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};

struct Step {
    name: &'static str,
    about: &'static str,
    run: fn() -> Result<()>,
}

const STEPS: &[Step] = &[
    Step {
        name: "clangs",
        about: "Run OpenMP programs built by clang 20, 21 and rustc, and refuse those of clang 23",
        run: crate::test_omptarget::other_releases,
    },
    Step {
        name: "fuzz",
        about: "Fuzz hsa-object for 20 minutes a target",
        run: fuzz::run,
    },
    Step {
        name: "hip-cubecl",
        about: "Run CubeCL's tests on examples/hip and on HIP",
        run: crate::test_amdhip64::cubecl::run,
    },
    Step {
        name: "hip-rocblas",
        about: "Run a sample of rocBLAS's tests on examples/hip and on HIP",
        run: crate::test_amdhip64::suites::rocblas,
    },
    Step {
        name: "hip-rocprim",
        about: "Run a sample of rocPRIM's tests on examples/hip and on HIP",
        run: crate::test_amdhip64::suites::rocprim,
    },
    Step {
        name: "hip-rocrand",
        about: "Run rocRAND's tests on examples/hip and on HIP",
        run: crate::test_amdhip64::suites::rocrand,
    },
    Step {
        name: "hip-scope",
        about: "Check that examples/hip has all that ROCm's libraries and their tests import",
        run: crate::test_amdhip64::scope::run,
    },
    Step {
        name: "hip-triton",
        about: "Launch kernels through Triton's driver on examples/hip and on HIP",
        run: crate::test_amdhip64::triton::run,
    },
    Step {
        name: "instructions",
        about: "Check the interpreter on 120 random programs and all of rocSPARSE",
        run: instructions::run,
    },
    Step {
        name: "hip-libraries",
        about: "Run the example that calls rocBLAS in a stream's order",
        run: hip_libraries::run,
    },
    Step {
        name: "library-tests",
        about: "Sample the tests of rocPRIM and rocRAND, which must raise no alarm",
        run: library_tests::run,
    },
    Step {
        name: "loader",
        about: "Load damaged code objects that pass validation on each ROCr",
        run: loader::run,
    },
    Step {
        name: "long-tests",
        about: "Run the suite's slow and large tests, in 13 GB of memory",
        run: long_tests::run,
    },
    Step {
        name: "packaging",
        about: "Package, depend on and install the project, also with the oldest Rust",
        run: packaging::run,
    },
    Step {
        name: "rocblas",
        about: "Run rocBLAS's assembly GEMMs with ragged sizes on each chip",
        run: rocblas::run,
    },
    Step {
        name: "rocr",
        about: "Run the suite on ROCr 6.0.2 and 6.1.0",
        run: crate::test_rocr::other_releases,
    },
    Step {
        name: "rocsparse",
        about: "List a library of 1.3 GB in 300 MB of heap",
        run: rocsparse::run,
    },
    Step {
        name: "sanitizer",
        about: "Run the suite under AddressSanitizer, with nightly Rust",
        run: sanitizer::run,
    },
    Step {
        name: "sweep",
        about: "Fail every HSA call and every ioctl of a workload, one at a time",
        run: crate::sweep::all,
    },
];

#[derive(clap::Args)]
pub struct Args {
    /// The step to run; all of them if left out
    #[arg(value_parser = step_names())]
    step: Option<String>,
}

fn step_names() -> PossibleValuesParser {
    let value = |step: &Step| PossibleValue::new(step.name).help(step.about);
    PossibleValuesParser::new(STEPS.iter().map(value))
}

pub fn run(args: &Args) -> Result<()> {
    let chosen = |step: &&Step| args.step.as_ref().is_none_or(|name| name == step.name);
    let mut failed = Vec::new();
    for step in STEPS.iter().filter(chosen) {
        eprintln!("== {}: {}", step.name, step.about);
        if let Err(error) = (step.run)() {
            eprintln!("{} failed: {error:#}", step.name);
            failed.push(step.name);
        }
    }
    ensure!(failed.is_empty(), "failed steps: {}", failed.join(", "));
    Ok(())
}

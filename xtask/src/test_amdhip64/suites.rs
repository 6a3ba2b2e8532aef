//! The test programs of ROCm's libraries, as Debian builds them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};

use super::comparison::{Comparison, Outcome};
use super::gtest;
use super::libraries::{Libraries, Setting};
use crate::packages::{self, DEBIAN_LIB, Dependencies, Rocr, Suite};

/// How long a test may take on AMD's library.
const LIMIT: Duration = Duration::from_secs(10);

/// They are about kernels, which are the same on both libraries, and would double the time.
/// `cargo xtask deep library-tests` makes them.
const CHECKS_IN_KERNELS: &str = "bounds,argument,lds,data-race,unwritten,barrier,waitcnt";

/// This program of rocPRIM's uses what our library refuses.
pub const NEEDS_TEXTURES: &str = "test_texture_cache_iterator";

/// On ours it gets longer, so that a test near the limit is not lost by chance.
const OUR_LIMIT: Duration = Duration::from_secs(120);

/// The programs of rocRAND's that CI runs, each with a filter.
const QUICK: [(&str, &str); 7] = [
    ("test_rocrand_basic", "-*initialize*"),
    ("test_rocrand_config_dispatch", "*"),
    ("test_rocrand_generate", "*/0"),
    ("test_rocrand_generate_uniform", "*/0"),
    ("test_rocrand_hipgraphs", "*/0"),
    ("test_rocrand_kernel_philox4x32_10", "*"),
    ("test_rocrand_kernel_sobol32", "*"),
];

/// Which of each program's tests are run.
#[derive(Clone, Copy)]
enum Sample {
    All,
    /// So many of those that match a filter, evenly spread.
    Some(usize, &'static str),
}

/// Part of rocRAND's tests on the embedded simulator, whose checks are all on.
pub fn quick(libraries: &Libraries) -> Result<()> {
    let prefix = install_rocrand()?;
    let setting = (libraries.embedded.clone()).with_libraries(&prefix.join(DEBIAN_LIB));
    let mut passed = 0;
    for (name, filter) in QUICK {
        let program = programs(&prefix, "librocrand1-tests").join(name);
        let tests = gtest::list(setting.command(&program), filter)?;
        for (test, outcome) in gtest::run(|| setting.command(&program), &tests, OUR_LIMIT)? {
            match outcome {
                Outcome::Passed => passed += 1,
                Outcome::Skipped => bail!("{test} was skipped"),
                Outcome::Failed(printed) => bail!("{test} failed:\n{printed}"),
                Outcome::TooSlow => bail!("{test} did not end"),
            }
        }
    }
    eprintln!("rocRAND: {passed} tests pass");
    Ok(())
}

pub fn rocrand() -> Result<()> {
    let prefix = install_rocrand()?;
    let folder = programs(&prefix, "librocrand1-tests");
    let libraries = [prefix.join(DEBIAN_LIB)];
    compare(&folder, "test_", Rocr::V6_3_3, &libraries, Sample::All)?.finish("rocRAND")
}

pub fn rocprim() -> Result<()> {
    let folder = programs(&install_rocprim()?, "librocprim-tests");
    let sample = Sample::Some(2, "-*Large*");
    compare(&folder, "test_", Rocr::V6_3_3, &[], sample)?.finish("rocPRIM")
}

/// Returns the folders of the tests and of the library.
pub fn install_rocblas() -> Result<[PathBuf; 2]> {
    let packages = [
        "librocblas5-tests=7.2.4*",
        "librocblas5-tests-data=7.2.4*",
        "libblas3",
        "libgfortran5",
        "libquadmath0",
        "librocm-smi64-7",
        "libroctx64-4",
    ];
    let tests = install("rocblas-tests-7.2.4", Suite::Experimental, &packages)?;
    let rocblas = install(
        "rocblas-7.2.4",
        Suite::Experimental,
        &["librocblas5=7.2.4*"],
    )?;
    Ok([tests, rocblas])
}

pub fn rocblas() -> Result<()> {
    let [tests, rocblas] = install_rocblas()?;
    let libraries = [
        rocblas.join(DEBIAN_LIB),
        tests.join(DEBIAN_LIB),
        tests.join(DEBIAN_LIB).join("blas"),
    ];
    let folder = programs(&tests, "librocblas5-tests");
    // The program looks for its cases beside itself.
    let data = folder.join("rocblas_gtest.data");
    if !data.exists() {
        let packaged = tests.join("usr/share/librocblas5-tests/data/rocblas_gtest.data");
        std::os::unix::fs::symlink(packaged, data)?;
    }
    let sample = Sample::Some(100, "*quick*");
    compare(&folder, "rocblas-test", Rocr::V7_2_4, &libraries, sample)?.finish("rocBLAS")
}

pub fn install(name: &str, suite: Suite, packages: &[&str]) -> Result<PathBuf> {
    packages::later_debian(name, suite, packages, Dependencies::LeftOut)
}

pub fn install_rocprim() -> Result<PathBuf> {
    install("rocprim-6.4.3", Suite::Sid, &["librocprim-tests=6.4.3*"])
}

pub fn install_rocrand() -> Result<PathBuf> {
    let packages = ["librocrand1=6.4.3*", "librocrand1-tests=6.4.3*"];
    install("rocrand-6.4.3", Suite::Sid, &packages)
}

pub fn programs(prefix: &Path, package: &str) -> PathBuf {
    prefix.join("usr/libexec/rocm").join(package)
}

/// Runs the programs in `folder` whose names begin with `start`, on AMD's library and on ours.
fn compare(
    folder: &Path,
    start: &str,
    rocr: Rocr,
    more_libraries: &[PathBuf],
    sample: Sample,
) -> Result<Comparison> {
    let Libraries { amd, ours, .. } = Libraries::new(rocr, true)?;
    let extend = |setting: Setting| {
        let folders = more_libraries.iter();
        let setting = setting.allowing(CHECKS_IN_KERNELS);
        folders.fold(setting, |setting, folder| setting.with_libraries(folder))
    };
    let (amd, ours) = (extend(amd), extend(ours));
    let mut comparison = Comparison::default();
    for program in crate::shell()?.read_dir(folder)? {
        let name = program.strip_prefix(folder)?.to_string_lossy();
        if !name.starts_with(start) || name == NEEDS_TEXTURES {
            continue;
        }
        let tests = match sample {
            Sample::All => gtest::list(amd.command(&program), "*")?,
            Sample::Some(count, filter) => {
                let tests = gtest::list(amd.command(&program), filter)?;
                let stride = tests.len().div_ceil(count).max(1);
                tests.into_iter().step_by(stride).collect()
            }
        };
        let expected = gtest::run(|| amd.command(&program), &tests, LIMIT)?;
        let in_time = |test: &String| expected[test] != Outcome::TooSlow;
        let in_time = Vec::from_iter(tests.into_iter().filter(in_time));
        let found = gtest::run(|| ours.command(&program), &in_time, OUR_LIMIT)?;
        for (test, on_amd) in &expected {
            comparison.add(test, on_amd, found.get(test).unwrap_or(&Outcome::TooSlow));
        }
        let passed = |of: &BTreeMap<_, _>| of.values().filter(|it| **it == Outcome::Passed).count();
        let (count, on_amd, on_ours) = (expected.len(), passed(&expected), passed(&found));
        eprintln!("{name}: of {count} tests, {on_amd} pass on HIP and {on_ours} on ours");
    }
    Ok(comparison)
}

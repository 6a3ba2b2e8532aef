//! AMD's own tests of rocPRIM and rocRAND, on HIP and the simulated driver with the checks on.
//!
//! Their kernels are correct and full of tricks, so a finding in one is most likely a false alarm.
//! Whole, the tests would take days. Each program runs its tests in a shuffled order for a while.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::packages::{self, DEBIAN_LIB, Dependencies, Rocr, Suite};
use crate::with_rocr::Environment;

/// Seconds of CPU for each program, unless `HSA_RS_TEST_SECONDS` gives another number.
const SECONDS: &str = "30";

pub fn run() -> Result<()> {
    let packages = ["librocprim-tests=6.4.3*", "librocrand1-tests=6.4.3*"];
    let prefix = packages::later_debian(
        "libraries-6.4.3",
        Suite::Sid,
        &packages,
        Dependencies::Included,
    )?;
    let sh = crate::shell()?;
    let environment = Environment::new(Rocr::V6_4_3, false)?
        .with_libraries(prefix.join(DEBIAN_LIB))
        .with_variable("HSA_RS_SIM_GPUS", "1")
        // HIP launches its own copy kernel in larger groups than it was compiled for.
        .with_variable("HSA_RS_SIM_ALLOW", "launch");
    let mut failed = Vec::new();
    for library in ["librocprim-tests", "librocrand1-tests"] {
        let (mut programs, mut passed) = (0, 0);
        for program in sh.read_dir(prefix.join("usr/libexec/rocm").join(library))? {
            let name = program.file_name().context("no name")?.to_string_lossy();
            if !name.starts_with("test_") {
                continue;
            }
            programs += 1;
            match sample(&sh, &environment, &program) {
                Ok(count) => passed += count,
                Err(error) => {
                    eprintln!("{name}: {error:#}");
                    failed.push(name.into_owned());
                }
            }
        }
        ensure!(passed > 0, "no test of {library} has passed");
        eprintln!("{library}: {passed} tests of {programs} programs passed");
    }
    ensure!(failed.is_empty(), "failed programs: {failed:?}");
    Ok(())
}

/// Returns how many tests passed before the time was up.
fn sample(sh: &Shell, environment: &Environment, program: &Path) -> Result<usize> {
    let seconds = sh.var("HSA_RS_TEST_SECONDS").unwrap_or(SECONDS.into());
    let output = cmd!(
        sh,
        "timeout 1800 prlimit --core=0 --cpu={seconds} {program} --gtest_shuffle --gtest_random_seed=1"
    )
    .envs(environment.variables()?)
    .ignore_status()
    .output()?;
    let [tests, log] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    // Some programs only have to compile.
    if output.status.success() && !tests.contains("[ RUN") {
        return Ok(0);
    }
    let last = tests.lines().rfind(|line| line.starts_with("[ RUN"));
    let last = last.with_context(|| format!("no test has started:\n{log}"))?;
    ensure!(!log.contains("simulator check"), "{last}\n{log}");
    ensure!(!tests.contains("[  FAILED  ]"), "{tests}");
    Ok(tests.matches("[       OK ]").count())
}

//! AMD's own tests of rocPRIM and rocRAND, on `examples/hip` and the embedded simulator, where
//! every check is made.
//!
//! Their kernels are full of tricks, so a finding in one is most likely a false alarm. Whole, the
//! tests would take days. Each program runs its tests in a shuffled order for a while.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Output;

use anyhow::{Context, Result, ensure};

use crate::packages::{DEBIAN_LIB, Rocr};
use crate::test_amdhip64::libraries::{Libraries, Setting};
use crate::test_amdhip64::suites::{self, NEEDS_TEXTURES};

/// Seconds of CPU for each program, unless `HSA_RS_TEST_SECONDS` gives another number.
const SECONDS: &str = "15";

/// The signal with which a process ends at its limit of CPU time.
const SIGKILL: i32 = 9;

/// The programs with a real mistake: a test that shows it, and the check that finds it. Each is
/// sampled without that check. docs/debugging.md says what the mistakes are.
const MISTAKEN: [(&str, &str, &str); 5] = [
    ("test_block_run_length_decode", "*/10.*", "lds"),
    ("test_device_adjacent_find", "*/3.*", "data-race"),
    ("test_device_batch_memcpy", "*/10.*", "data-race"),
    (
        "test_device_segmented_radix_sort",
        "Id68/*.SortPairs",
        "lds",
    ),
    ("test_ordered_block_id", "*", "unwritten"),
];

pub fn run() -> Result<()> {
    let (rocprim, rocrand) = (suites::install_rocprim()?, suites::install_rocrand()?);
    let setting = Libraries::new(Rocr::V6_3_3, true)?.embedded;
    let setting = setting.with_libraries(&rocrand.join(DEBIAN_LIB));
    let mut failed = Vec::new();
    for (prefix, library) in [
        (rocprim, "librocprim-tests"),
        (rocrand, "librocrand1-tests"),
    ] {
        let (mut programs, mut passed) = (0, 0);
        for program in crate::shell()?.read_dir(suites::programs(&prefix, library))? {
            let name = program.file_name().context("no name")?.to_string_lossy();
            if !name.starts_with("test_") || name == NEEDS_TEXTURES {
                continue;
            }
            programs += 1;
            match check(setting.clone(), &program, &name) {
                Ok(count) => {
                    eprintln!("{name}: {count} passed");
                    passed += count;
                }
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
fn check(mut setting: Setting, program: &Path, name: &str) -> Result<usize> {
    for (_, filter, check) in MISTAKEN.into_iter().filter(|it| it.0 == name) {
        let output = run_for(
            "600",
            &setting,
            program,
            &[&format!("--gtest_filter={filter}")],
        )?;
        let log = String::from_utf8_lossy(&output.stderr);
        let expected = format!("simulator check '{check}'");
        ensure!(log.contains(&expected), "its mistake was not found:\n{log}");
        setting = setting.allowing(check);
    }
    let seconds = std::env::var("HSA_RS_TEST_SECONDS").unwrap_or(SECONDS.into());
    let order = ["--gtest_shuffle", "--gtest_random_seed=1"];
    let output = run_for(&seconds, &setting, program, &order)?;
    let [tests, log] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let last = tests.lines().rfind(|line| line.starts_with("[ RUN"));
    let (last, status) = (last.unwrap_or("before any test"), output.status);
    ensure!(!log.contains("simulator check"), "{last}\n{log}");
    ensure!(!tests.contains("[  FAILED  ]"), "{tests}");
    ensure!(
        status.success() || status.signal() == Some(SIGKILL),
        "{status}: {last}\n{log}"
    );
    Ok(tests.matches("[       OK ]").count())
}

fn run_for(seconds: &str, setting: &Setting, program: &Path, flags: &[&str]) -> Result<Output> {
    let mut command = setting.command("timeout");
    command.args(["1800", "prlimit", "--core=0", &format!("--cpu={seconds}")]);
    Ok(command.arg(program).args(flags).output()?)
}

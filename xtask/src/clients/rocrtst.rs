//! rocrtst, AMD's own tests of ROCr.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::packages::{self, DEBIAN_LIB, Dependencies, Rocr, Suite};
use crate::with_rocr::Environment;

const SUITES: [&str; 2] = ["rocrtstFunc.", "rocrtstNeg."];

/// These take minutes and ask nothing of the driver: one starts 4,096 threads for each pool to read
/// its alignment, and the other calls `hsa_init` two billion times.
const TOO_SLOW: [&str; 2] = ["Memory_Alignment_Test", "Max_Reference_Count"];

/// These call `hsa_init` from many threads at once, and now and then crash. The lock that ROCr takes
/// there is a local static (`bootstrap_lock` in runtime.h), and it is compiled without guards for
/// those, so two first callers can each make one. `hsa` makes the call under a lock of its own.
const UNSTEADY: [&str; 2] = ["Concurrent_Init_Test", "Concurrent_Init_Shutdown_Test"];

/// These pass over the pools to which they do not apply, and say so. In any other test, a skip
/// means that the driver lacks a feature.
const SKIP_SOME_POOLS: [&str; 3] = [
    "Memory_Max_Mem",
    "Memory_Available",
    "Memory_Negative_Tests",
];

/// The strict check that a test fails, for a mistake of its own that hardware forgives.
fn allowed_check(test: &str) -> &'static str {
    match test {
        // It rings its doorbell with the write index.
        "MemoryAccessCoherent" => "packet",
        // Its kernel writes past the end of its LDS.
        "GroupMemoryAllocationTest" => "lds",
        _ => "",
    }
}

pub fn run(sh: &Shell, out: &Path) -> Result<()> {
    // Alone, since its libamd-smi is no longer in the archive.
    let names = ["libhsa-runtime64-tests=7.2.4*", "libhwloc15"];
    let prefix = packages::later_debian(
        "rocrtst-7.2.4",
        Suite::Experimental,
        &names,
        Dependencies::LeftOut,
    )?;
    let folder = prefix.join("usr/libexec/rocm/libhsa-runtime64-tests");
    let smi = out.join("libamd_smi.so.26");
    cmd!(sh, "cc -shared -fPIC -Wall -Werror no_smi.c -o {smi}")
        .quiet()
        .run()?;
    let variables = Environment::new(Rocr::V7_2_4, false)?
        .with_libraries(prefix.join(DEBIAN_LIB))
        .with_libraries(out.into())
        .variables()?;
    let _elsewhere = sh.push_dir(out);
    let program = folder.join("rocrtst64");
    let rocrtst = |argument: &str| {
        cmd!(sh, "timeout 300 {program} {argument}")
            .envs(variables.iter().cloned())
            .env("ROCRTST_KERNELS_PATH", &folder)
            // Most tests repeat for each pair of a CPU and a GPU, and some fill VRAM.
            .env("HSA_RS_SIM_GPUS", "2")
            .env("HSA_RS_SIM_VRAM", "1G")
    };

    let (listing, mut suite) = (rocrtst("--gtest_list_tests").ignore_stderr().read()?, "");
    let (mut passed, mut failed) = (0, Vec::new());
    for line in listing.lines() {
        let Some(test) = line.strip_prefix("  ") else {
            suite = line;
            continue;
        };
        let is_left_out = TOO_SLOW.contains(&test) || UNSTEADY.contains(&test);
        if !SUITES.contains(&suite) || test.starts_with("DISABLED_") || is_left_out {
            continue;
        }
        let allowed = allowed_check(test);
        let command =
            rocrtst(&format!("--gtest_filter={suite}{test}")).env("HSA_RS_SIM_ALLOW", allowed);
        let output = command.ignore_status().output()?;
        let [printed, log] =
            [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        let has_skipped =
            printed.to_lowercase().contains("skip") && !SKIP_SOME_POOLS.contains(&test);
        if output.status.success() && printed.contains("[  PASSED  ] 1 test") && !has_skipped {
            passed += 1;
        } else {
            eprintln!("{printed}{log}");
            failed.push(test);
        }
    }
    eprintln!(
        "rocrtst: {passed} passed, {} failed or skipped",
        failed.len()
    );
    ensure!(
        passed > 0 && failed.is_empty(),
        "these did not pass: {failed:?}"
    );
    Ok(())
}

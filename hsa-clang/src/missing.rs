//! Learns which parts of ROCm a clang lacks, and does without them where it can.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use crate::{Clang, Error, Job, Language};

/// Stands in for HIP's header where clang is installed and HIP is not.
const HIP_BASICS: &str = include_str!("../include/hip_basics.h");

/// Clang takes any `ROCM_PATH` for a HIP installation, even one that holds only ROCr.
fn lacks_hip_header(mut command: Command) -> bool {
    command.args([
        "-nogpulib",
        "-include",
        "hip/hip_runtime.h",
        "-M",
        "-o",
        "-",
    ]);
    command.output().is_ok_and(|output| {
        String::from_utf8_lossy(&output.stderr).contains("'hip/hip_runtime.h' file not found")
    })
}

/// The parts of ROCm that clang looked for and did not find. Many kernels need neither.
#[derive(Clone, Copy)]
pub(crate) struct Missing {
    hip_headers: bool,
    pub device_libraries: bool,
}

impl Missing {
    /// Asking takes up to two runs of the compiler, so a process asks once for each kind of job.
    pub fn for_job(clang: &Clang, job: &Job, target: &str) -> Self {
        type Question = (PathBuf, Language, String, Vec<OsString>);
        static ANSWERS: Mutex<BTreeMap<Question, Missing>> = Mutex::new(BTreeMap::new());

        let steers_search = |flag: &&OsString| {
            let flag = flag.to_string_lossy();
            let starts = ["--rocm-", "--hip-", "-nogpu", "-mcode-object-version"];
            starts.iter().any(|start| flag.starts_with(start))
        };
        let flags = job.flags.iter().filter(steers_search).cloned().collect();
        let question = (clang.program().into(), job.language, target.into(), flags);
        let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
        *answers.entry(question).or_insert_with_key(|(.., flags)| {
            // The answer must not depend on this job's source, or on a mistake in its flags.
            let job = Job {
                source: "/dev/null".into(),
                flags: flags.clone(),
                ..job.clone()
            };
            let mut missing = Self::probe(clang.command_for(&job, target));
            let has_own_headers = flags.iter().any(|flag| flag == "-nogpuinc");
            if job.language == Language::Hip && !missing.hip_headers && !has_own_headers {
                missing.hip_headers = lacks_hip_header(clang.command_for(&job, target));
            }
            missing
        })
    }

    /// Asks the driver what it would do. Other faults show when the command is really run.
    pub fn probe(mut command: Command) -> Self {
        let said = command
            .arg("-###")
            .output()
            .map(|output| output.stderr)
            .unwrap_or_default();
        let said = String::from_utf8_lossy(&said);
        Self {
            hip_headers: said.contains("cannot find HIP runtime"),
            device_libraries: said.contains("cannot find ROCm device library"),
        }
    }

    pub fn work_around(&self, command: &mut Command, scratch: &Path) -> Result<(), Error> {
        if self.hip_headers {
            fs::create_dir_all(scratch.join("hip"))?;
            fs::write(scratch.join("hip/hip_runtime.h"), HIP_BASICS)?;
            // Searched last, so that HIP's own header wins if a flag leads to it.
            command
                .args(["-nogpuinc", "-include", "hip/hip_runtime.h", "-idirafter"])
                .arg(scratch);
        }
        if self.device_libraries {
            command.arg("-nogpulib");
        }
        Ok(())
    }

    pub fn explain(&self, error: Error) -> Error {
        let Error::Failed(mut text) = error else {
            return error;
        };
        if self.hip_headers {
            text += "\nnote: HIP's headers were not found, so only its keywords, indices, barrier and atomicAdd are declared; \
                     for the rest, install HIP or set ROCM_PATH";
        }
        if self.device_libraries && text.contains("undefined") {
            text += "\nnote: ROCm's device libraries were not found; install rocm-device-libs, or set HIP_DEVICE_LIB_PATH to the folder of ocml.bc";
        }
        Error::Failed(text)
    }
}

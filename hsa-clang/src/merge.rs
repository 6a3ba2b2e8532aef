//! Makes one code object of several source files.
//!
//! The files are merged before they are optimised. Linked afterwards, each would have numbered its
//! printf formats from 1, and counted only its own registers and LDS.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::compile::{DEFAULTS, for_gpu, run_and_link};
use crate::missing::Missing;
use crate::{Clang, Compiled, Error, Job, Language, tool};

impl Clang {
    /// The folder of `image` is for temporary files.
    pub(crate) fn merge_for(
        &self,
        jobs: &[&Job],
        target: &str,
        image: &Path,
        compiled: &mut Compiled,
    ) -> Result<(), Error> {
        let (mut bitcode, mut objects): (Vec<PathBuf>, Vec<PathBuf>) = Default::default();
        for (index, &job) in jobs.iter().enumerate() {
            let (extension, outputs) = match job.language {
                Language::Assembly => ("o", &mut objects),
                _ => ("bc", &mut bitcode),
            };
            let output = image.with_extension(format!("{index}.{extension}"));
            self.compile_for(&unlinked(job, index), target, &output, compiled)?;
            outputs.push(output);
        }

        let clang = if self.is_hipcc() {
            self.unwrapped()?
        } else {
            self.clone()
        };
        let command = || clang.after_the_front_end(jobs[0], target);
        if let [first, others @ ..] = &bitcode[..] {
            let merged = image.with_extension("bc");
            let mut merge = command();
            for other in others {
                merge
                    .args(["-Xclang", "-mlink-bitcode-file", "-Xclang"])
                    .arg(other);
            }
            // The device libraries come in the next step, when it is known what the code calls.
            merge.args(["-nogpulib", "-c", "-emit-llvm"]).arg(first);
            tool::run(merge.arg("-o").arg(&merged))?;
            objects.push(merged);
        }
        let link = || {
            let mut link = command();
            link.args(&objects).arg("-o").arg(image);
            link
        };
        let missing = Missing::probe(link());
        run_and_link(link().args(missing.device_libraries.then_some("-nogpulib")))
            .map(drop)
            .map_err(|error| missing.explain(error))
    }

    /// A command with those flags of `job` that still matter once there is bitcode.
    fn after_the_front_end(&self, job: &Job, target: &str) -> Command {
        let kept = ["-O", "-g", "-mcode-object-version", "-nogpulib", "--rocm-"];
        let flags = job.flags.iter().filter(|flag| {
            let flag = flag.to_string_lossy();
            kept.iter().any(|start| flag.starts_with(start))
        });
        let mut command = self.command();
        command.args(for_gpu(target)).args(DEFAULTS).args(flags);
        command.arg("-Qunused-arguments");
        command
    }
}

/// `job`, stopping at unoptimised bitcode or, for assembly, at an object.
fn unlinked(job: &Job, index: usize) -> Job {
    let mut job = job.clone();
    job.flags.push("-c".into());
    if job.language != Language::Assembly {
        let flags = ["-emit-llvm", "-Xclang", "-disable-llvm-passes"];
        job.flags.extend(flags.map(OsString::from));
    }
    if job.language == Language::Hip {
        // The id keeps the static names of different files apart.
        let id = format!("-cuid={index}");
        job.flags.extend(["-fgpu-rdc".into(), id.into()]);
    }
    job
}

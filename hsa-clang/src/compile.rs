//! Compiles one source file for one or more GPUs.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Clang, Error, depfile, tool};

/// Stands in for HIP's header where clang is installed and HIP is not.
const HIP_BASICS: &str = include_str!("../include/hip_basics.h");

/// A language that clang compiles for AMD GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// HIP C++.
    Hip,
    /// OpenCL C 2.0.
    OpenCl,
    /// AMDGPU assembly.
    Assembly,
}

impl Language {
    /// The language that a file's extension stands for.
    pub fn of(source: &Path) -> Option<Self> {
        match source.extension()?.to_ascii_lowercase().to_str()? {
            "hip" | "cu" | "cpp" | "cc" | "cxx" => Some(Self::Hip),
            "cl" => Some(Self::OpenCl),
            "s" | "asm" => Some(Self::Assembly),
            _ => None,
        }
    }
}

/// What the images are put in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// Nothing, for one target; a bundle for several.
    IfNeeded,
    /// A clang offload bundle.
    Bundle,
    /// A compressed clang offload bundle.
    Compressed,
}

/// One source file and how to compile it.
#[derive(Clone, Debug)]
pub struct Job {
    /// The source file.
    pub source: PathBuf,
    /// Its language.
    pub language: Language,
    /// Target ids: at least one.
    pub targets: Vec<String>,
    /// What the images are put in.
    pub container: Container,
    /// Arguments for clang. They override the defaults, `-O2 -mcode-object-version=5`.
    pub flags: Vec<OsString>,
}

/// What a [`Job`] produced.
#[derive(Debug, Default)]
pub struct Compiled {
    /// The code object or bundle.
    pub bytes: Vec<u8>,
    /// What the compiler printed.
    pub warnings: String,
    /// Every file that it read.
    pub inputs: Vec<PathBuf>,
}

impl Clang {
    /// Compiles and links a source file.
    pub fn compile(&self, job: &Job) -> Result<Compiled, Error> {
        if self.is_hipcc() && job.language != Language::Hip {
            return self.unwrapped()?.compile(job);
        }
        let scratch = tempfile::tempdir()?;
        let mut compiled = Compiled::default();
        let mut images = Vec::new();
        // Each target may include other headers, and only HIP's driver takes several at once.
        for (index, target) in job.targets.iter().enumerate() {
            let image = scratch.path().join(format!("{index}.hsaco"));
            self.compile_for(job, target, scratch.path(), &image, &mut compiled)?;
            images.push(image);
        }
        compiled.bytes = match (&images[..], job.container) {
            ([only], Container::IfNeeded) => fs::read(only)?,
            _ => self.bundle(job, &images, &scratch.path().join("bundle"))?,
        };
        compiled
            .inputs
            .retain(|input| !input.starts_with(scratch.path()));
        compiled.inputs.sort();
        compiled.inputs.dedup();
        Ok(compiled)
    }

    fn compile_for(
        &self,
        job: &Job,
        target: &str,
        scratch: &Path,
        image: &Path,
        compiled: &mut Compiled,
    ) -> Result<(), Error> {
        let mut missing = Missing::probe(self.command_for(job, target));
        let has_own_headers = job.flags.iter().any(|flag| flag == "-nogpuinc");
        if job.language == Language::Hip && !missing.hip_headers && !has_own_headers {
            missing.hip_headers = lacks_hip_header(self.command_for(job, target));
        }
        let rule = image.with_extension("d");
        let mut command = self.command_for(job, target);
        missing.work_around(&mut command, scratch)?;
        command
            .args(["-MD", "-MT", "image", "-MF"])
            .arg(&rule)
            .arg("-o")
            .arg(image);
        let printed = tool::run(&mut command).map_err(|error| missing.explain(error))?;

        if !compiled.warnings.contains(&printed.stderr) {
            compiled.warnings += &(printed.stderr + "\n");
        }
        compiled.inputs.push(job.source.clone());
        compiled
            .inputs
            .extend(depfile::prerequisites(&String::from_utf8_lossy(&fs::read(
                rule,
            )?)));
        Ok(())
    }

    fn command_for(&self, job: &Job, target: &str) -> Command {
        let mut command = self.command();
        match job.language {
            Language::Hip => command
                .args(["-x", "hip", "-std=c++17", "--no-gpu-bundle-output"])
                .arg(if self.is_hipcc() {
                    "--genco"
                } else {
                    "--cuda-device-only"
                })
                // The default id hashes the command line, temporary paths included.
                .arg("-fuse-cuid=none")
                .arg(format!("--offload-arch={target}")),
            Language::OpenCl => command
                .args(["-x", "cl", "-cl-std=CL2.0"])
                .args(for_gpu(target)),
            Language::Assembly => command
                .args(["-x", "assembler-with-cpp"])
                .args(for_gpu(target)),
        };
        command
            .args(["-O2", "-mcode-object-version=5"])
            .args(&job.flags);
        // A name that starts with `-` or `@` would be read as an option.
        let plain = job.source.to_string_lossy().starts_with(['-', '@']);
        command.arg(if plain {
            Path::new(".").join(&job.source)
        } else {
            job.source.clone()
        });
        command
    }

    fn bundle(&self, job: &Job, images: &[PathBuf], output: &Path) -> Result<Vec<u8>, Error> {
        let ids: String = job
            .targets
            .iter()
            .map(|target| format!(",hipv4-amdgcn-amd-amdhsa--{target}"))
            .collect();
        let mut command = Command::new(self.sibling("clang-offload-bundler")?);
        command.args(["--type=o", "--bundle-align=4096", "--input=/dev/null"]);
        command.arg(format!("--targets=host-x86_64-unknown-linux-gnu{ids}"));
        command.args(
            images
                .iter()
                .flat_map(|image| ["--input".as_ref(), image.as_os_str()]),
        );
        command.args((job.container == Container::Compressed).then_some("--compress"));
        tool::run(command.arg("--output").arg(output))?;
        Ok(fs::read(output)?)
    }
}

pub(crate) fn for_gpu(target: &str) -> [String; 2] {
    [
        "--target=amdgcn-amd-amdhsa".into(),
        format!("-mcpu={target}"),
    ]
}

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
pub(crate) struct Missing {
    hip_headers: bool,
    pub device_libraries: bool,
}

impl Missing {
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

    fn work_around(&self, command: &mut Command, scratch: &Path) -> Result<(), Error> {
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

//! Compiles source files for one or more GPUs.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::missing::Missing;
use crate::{Clang, Error, depfile, tool};

pub(crate) const DEFAULTS: [&str; 2] = ["-O2", "-mcode-object-version=5"];

/// A language that clang compiles for AMD GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

    /// The flag that keeps the names of a kernel's arguments in its metadata.
    pub fn keep_names_flag(self) -> Option<&'static str> {
        match self {
            Self::Hip => Some("-fhip-kernel-arg-name"),
            Self::OpenCl => Some("-cl-kernel-arg-info"),
            Self::Assembly => None,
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
        self.compile_together(job, &[])
    }

    /// Compiles several source files into one code object for each of the targets of `job`, so
    /// that they can call each other's functions.
    pub fn compile_together(&self, job: &Job, others: &[Job]) -> Result<Compiled, Error> {
        let scratch = tempfile::tempdir()?;
        let mut compiled = Compiled::default();
        let mut images = Vec::new();
        // Each target may include other headers, and only HIP's driver takes several at once.
        for (index, target) in job.targets.iter().enumerate() {
            let image = scratch.path().join(format!("{index}.hsaco"));
            if others.is_empty() {
                self.compile_for(job, target, &image, &mut compiled)?;
            } else {
                let jobs = Vec::from_iter(std::iter::once(job).chain(others));
                self.merge_for(&jobs, target, &image, &mut compiled)?;
            }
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

    /// The folder of `image` is for temporary files.
    pub(crate) fn compile_for(
        &self,
        job: &Job,
        target: &str,
        image: &Path,
        compiled: &mut Compiled,
    ) -> Result<(), Error> {
        if self.is_hipcc() && job.language != Language::Hip {
            return self.unwrapped()?.compile_for(job, target, image, compiled);
        }
        let missing = Missing::for_job(self, job, target);
        let rule = image.with_extension("d");
        let mut command = self.command_for(job, target);
        missing.work_around(&mut command, image.parent().unwrap_or(image))?;
        command
            .args(["-MD", "-MT", "image", "-MF"])
            .arg(&rule)
            .arg("-o")
            .arg(image);
        let printed = run_and_link(&mut command).map_err(|error| missing.explain(error))?;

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

    pub(crate) fn command_for(&self, job: &Job, target: &str) -> Command {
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
        command.args(DEFAULTS).args(&job.flags);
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

/// Runs a command that may end in a link.
///
/// Clang takes from the device libraries what the code calls before it is optimised. OpenCL's
/// `printf` only then becomes a call of `__printf_alloc`, so such code needs a second look.
pub(crate) fn run_and_link(command: &mut Command) -> Result<tool::Printed, Error> {
    match tool::run(command) {
        Err(Error::Failed(text)) if text.contains("symbol: __printf_alloc") => {
            tool::run(command.args(["-Xclang", "-mlink-builtin-bitcode-postopt"])).map_err(|_| {
                let note =
                    "note: OpenCL's printf needs ROCm's device libraries, and clang 19 or later";
                Error::Failed(format!("{text}\n{note}"))
            })
        }
        outcome => outcome,
    }
}

pub(crate) fn for_gpu(target: &str) -> [String; 2] {
    [
        "--target=amdgcn-amd-amdhsa".into(),
        format!("-mcpu={target}"),
    ]
}

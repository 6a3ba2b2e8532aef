//! `cargo xtask with-rocr VERSION -- COMMAND...`: AMD's ROCr on the simulated driver.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::Message;

use crate::packages::{self, Rocr};

#[derive(clap::Args)]
pub struct Args {
    /// Build the driver with full optimisation, for measurements
    #[arg(long)]
    release: bool,
    /// Make HIP available too (with ROCr 5.2.3, 6.3.3 or 7.2.4)
    #[arg(long)]
    hip: bool,
    /// The release of ROCr, installed under target/packages if needed
    version: Rocr,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut environment = Environment::new(args.version, args.release)?;
    if args.hip {
        environment = environment.with_hip()?;
    }
    let program = &args.command[0];
    // In this process's place, so that the exit status and signals need no passing on.
    let error = environment
        .command(program)?
        .args(&args.command[1..])
        .exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

/// What a program needs to run on one release of ROCr over the simulated driver.
#[derive(Clone)]
pub struct Environment {
    rocr: Rocr,
    driver: PathBuf,
    library_dirs: Vec<PathBuf>,
    hip: bool,
    extra: Vec<(&'static str, OsString)>,
}

impl Environment {
    /// Installs ROCr and builds the driver.
    pub fn new(rocr: Rocr, release: bool) -> Result<Self> {
        Ok(Self {
            rocr,
            library_dirs: vec![rocr.library_dir()?],
            driver: build_library("hsa-sim-driver", release, &[])?,
            hip: false,
            extra: Vec::new(),
        })
    }

    /// Adds the HIP of the same release.
    pub fn with_hip(mut self) -> Result<Self> {
        let hip = match self.rocr {
            Rocr::V5_2_3 => packages::hip_5()?.join(packages::DEBIAN_LIB),
            Rocr::V6_3_3 => packages::needed_by(&packages::hip()?, "libamdhip64.so.6")?,
            Rocr::V7_2_4 => packages::hip_7()?.join(packages::DEBIAN_LIB),
            _ => bail!("HIP needs ROCr 5.2.3, 6.3.3 or 7.2.4"),
        };
        self.hip = true;
        Ok(self.with_libraries(hip))
    }

    /// Adds a folder to the search path for libraries, after ROCr's.
    pub fn with_libraries(mut self, folder: PathBuf) -> Self {
        self.library_dirs.push(folder);
        self
    }

    /// Sets one more variable.
    pub fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.extra.push((name, value.into()));
        self
    }

    /// The variables to set.
    pub fn variables(&self) -> Result<Vec<(&'static str, OsString)>> {
        // `LD_PRELOAD` splits at spaces, so the driver goes by name and its folder on the path.
        let (folder, name) = (self.driver.parent().zip(self.driver.file_name()))
            .context("the driver has no folder")?;
        let libraries = self.library_dirs.iter().cloned().chain([folder.into()]);
        let programs = crate::root().join("hsa-sim/driver/bin");
        let mut variables = vec![
            prepend("LD_PRELOAD", [name.into()])?,
            prepend("LD_LIBRARY_PATH", libraries)?,
            prepend("PATH", [programs])?,
            ("HSA_RS_BACKEND", "rocr".into()),
            // UCX, under MPI, would send ROCr's `mmap` past the driver's, which IPC needs.
            ("UCX_MEM_EVENTS", "no".into()),
            ("HSA_RS_TEST_ROCR", self.rocr.version().into()),
        ];
        if self.rocr == Rocr::V6_1_0 {
            // Otherwise its `hsa_init` corrupts the heap on a busy machine: see docs/rocr.md.
            variables.push(("HSA_OVERRIDE_CPU_AFFINITY_DEBUG", "0".into()));
        }
        if self.hip {
            // HIP launches its own copy kernel in larger groups than it was compiled for.
            let allowed = env::var("HSA_RS_SIM_ALLOW").unwrap_or_default();
            variables.push(("HSA_RS_SIM_ALLOW", format!("launch,{allowed}").into()));
        }
        variables.extend(self.extra.clone());
        Ok(variables)
    }

    /// A command that runs `program` in this environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new(program);
        command.envs(self.variables()?);
        Ok(command)
    }
}

/// A list of paths in the environment, with `first` put in front.
pub fn prepend(
    variable: &'static str,
    first: impl IntoIterator<Item = PathBuf>,
) -> Result<(&'static str, OsString)> {
    let old = env::var_os(variable).unwrap_or_default();
    let old = env::split_paths(&old).filter(|path| !path.as_os_str().is_empty());
    let new = env::join_paths(first.into_iter().chain(old))
        .with_context(|| format!("{variable} cannot name a folder with a colon in its path"))?;
    Ok((variable, new))
}

/// Builds a package's shared library, with `flags` for rustc, and returns its path.
pub fn build_library(package: &str, release: bool, flags: &[String]) -> Result<PathBuf> {
    let output = Command::new("cargo")
        .current_dir(crate::root())
        .args(["rustc", "--quiet", "--lib", "--package", package])
        .arg("--message-format=json-render-diagnostics")
        .args(release.then_some("--release"))
        .arg("--")
        .args(flags)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "{package} does not build");
    Message::parse_stream(&output.stdout[..])
        .find_map(|message| match message {
            Ok(Message::CompilerArtifact(built)) if built.target.is_cdylib() => {
                built.filenames.into_iter().next().map(PathBuf::from)
            }
            _ => None,
        })
        .with_context(|| format!("{package} has no shared library"))
}

//! Outside software that the checks need, installed on demand under `target/packages/`.
//!
//! Nothing here needs root or writes to stdout. Concurrent runs wait for each other, and an
//! install that was cut short is done again.

mod debian;
mod glibc;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

pub use debian::{DEBIAN_LIB, Dependencies, Suite, debian, later_debian};

const LLVM_BIN: &str = "/usr/lib/llvm-19/bin";

/// A release of AMD's runtime that the project is tested on.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Rocr {
    #[value(name = "5.2.3")]
    V5_2_3,
    #[value(name = "6.0.2")]
    V6_0_2,
    #[value(name = "6.1.0")]
    V6_1_0,
    #[value(name = "6.3.3")]
    V6_3_3,
    #[value(name = "6.4.3")]
    V6_4_3,
    #[value(name = "7.2.4")]
    V7_2_4,
}

impl Rocr {
    pub const ALL: [Self; 6] = [
        Self::V5_2_3,
        Self::V6_0_2,
        Self::V6_1_0,
        Self::V6_3_3,
        Self::V6_4_3,
        Self::V7_2_4,
    ];

    pub fn version(self) -> &'static str {
        match self {
            Self::V5_2_3 => "5.2.3",
            Self::V6_0_2 => "6.0.2",
            Self::V6_1_0 => "6.1.0",
            Self::V6_3_3 => "6.3.3",
            Self::V6_4_3 => "6.4.3",
            Self::V7_2_4 => "7.2.4",
        }
    }

    /// The installation.
    pub fn prefix(self) -> Result<PathBuf> {
        let version = self.version();
        let name = format!("rocr-{version}");
        let from_suite = |suite| {
            let library = format!("libhsa-runtime64-1={version}*");
            later_debian(&name, suite, &[&library], Dependencies::Included)
        };
        match self {
            Self::V5_2_3 => debian(&name, &["libhsa-runtime64-1=5.2.3-*", "libhsakmt1"]),
            Self::V6_4_3 => from_suite(Suite::Sid),
            Self::V7_2_4 => from_suite(Suite::Experimental),
            _ => conda(&name, &[&format!("rocr-runtime={version}")]),
        }
    }

    /// A folder for `LD_LIBRARY_PATH` that holds this runtime and what it needs.
    pub fn library_dir(self) -> Result<PathBuf> {
        let prefix = self.prefix()?;
        let soname = "libhsa-runtime64.so.1";
        let folder = match self {
            Self::V5_2_3 | Self::V6_4_3 | Self::V7_2_4 => prefix.join(DEBIAN_LIB),
            _ => needed_by(&prefix, soname)?,
        };
        // libomptarget opens the library by its name without a version.
        match symlink(soname, folder.join("libhsa-runtime64.so")) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(folder),
        }
    }
}

/// HIP 6.3.3 with its ROCr: `include/` and `lib/`.
pub fn hip() -> Result<PathBuf> {
    let specs = ["hip-runtime-amd=6.3.3", "rocr-runtime=6.3.3"];
    conda("hip-6.3.3", &specs)
}

/// HIP 5.2.3 and its rocRAND, with their libraries in [`DEBIAN_LIB`].
pub fn hip_5() -> Result<PathBuf> {
    debian("rocrand", &["librocrand1", "libamdhip64-5"])
}

/// HIP and hiprtc 7.2.4, with their libraries in [`DEBIAN_LIB`].
pub fn hip_7() -> Result<PathBuf> {
    let packages = ["libamdhip64-7=7.2.4*", "libhiprtc7=7.2.4*"];
    later_debian(
        "hip-7.2.4",
        Suite::Experimental,
        &packages,
        Dependencies::Included,
    )
}

/// The folder that holds the `hip/` headers of HIP 7.2.4.
pub fn hip_7_headers() -> Result<PathBuf> {
    let (name, packages) = ("hip-headers-7.2.4", ["libamdhip64-dev=7.2.4*"]);
    let prefix = later_debian(name, Suite::Experimental, &packages, Dependencies::LeftOut)?;
    Ok(prefix.join("usr/include"))
}

/// The folder that holds the `hsa/` headers of ROCr 7.2.4.
pub fn rocr_headers() -> Result<PathBuf> {
    let (name, packages) = ("rocr-headers-7.2.4", ["libhsa-runtime-dev=7.2.4*"]);
    let prefix = later_debian(name, Suite::Experimental, &packages, Dependencies::LeftOut)?;
    Ok(prefix.join("usr/include"))
}

/// The folder of the device libraries' bitcode, for clang's `--rocm-device-lib-path`.
pub fn device_libs() -> Result<PathBuf> {
    let prefix = conda("device-libs-6.4.3", &["rocm-device-libs=6.4.3"])?;
    Ok(prefix.join("lib/amdgcn/bitcode"))
}

/// A program of the system's LLVM 19, by its plain name: `clang`, `llvm-mc`, `ld.lld`.
pub fn llvm_tool(name: &str) -> Result<PathBuf> {
    let path = Path::new(LLVM_BIN).join(name);
    ensure!(
        path.exists(),
        "{} is missing: run `apt-get install clang-19 clang-tools-19 lld-19 llvm-19`",
        path.display()
    );
    Ok(path)
}

/// Installs conda-forge packages in `target/packages/NAME`, and returns that folder.
pub fn conda(name: &str, specs: &[&str]) -> Result<PathBuf> {
    install_once(&folder().join(name), &specs.join(" "), |sh, prefix| {
        let create = cmd!(
            sh,
            "micromamba create --yes --quiet --override-channels -c conda-forge -p {prefix} {specs...}"
        );
        run_tool(
            create,
            "install micromamba (https://mamba.readthedocs.io) and put it on PATH",
        )
    })
}

/// Installs PyPI packages, without their dependencies, in a virtual environment at
/// `target/packages/NAME`, and returns its interpreter.
pub fn python(name: &str, specs: &[&str]) -> Result<PathBuf> {
    let prefix = install_once(&folder().join(name), &specs.join(" "), |sh, prefix| {
        let remedy = "run `apt-get install python3-venv`";
        run_tool(cmd!(sh, "python3 -m venv {prefix}"), remedy)?;
        let pip = prefix.join("bin/pip");
        run_tool(cmd!(sh, "{pip} install -q --no-deps {specs...}"), remedy)
    })?;
    Ok(prefix.join("bin/python"))
}

/// Builds a program from crates.io in `target/packages/NAME`, and returns its path.
pub fn cargo_tool(name: &str) -> Result<PathBuf> {
    let prefix = install_once(&folder().join(name), name, |sh, prefix| {
        // A tool's own profile may optimise its dependencies, which takes several times as long.
        let quickly = [
            "--config=profile.dev.package.'*'.opt-level=0",
            "--config=profile.dev.debug=false",
        ];
        let install = cmd!(
            sh,
            "cargo install --quiet --debug {quickly...} --locked --root {prefix} {name}"
        );
        run_tool(install, "install Rust")
    })?;
    Ok(prefix.join("bin").join(name))
}

/// A folder of links to one library of a conda prefix and to those it needs. All of the prefix's
/// `lib/` on `LD_LIBRARY_PATH` would also replace the curl and OpenSSL of cargo, git and Python.
pub fn needed_by(prefix: &Path, soname: &str) -> Result<PathBuf> {
    let links = prefix.join("needed-by").join(soname);
    install_once(&links, soname, |sh, links| {
        let library = prefix.join("lib").join(soname);
        sh.create_dir(links)?;
        symlink(Path::new("../../lib").join(soname), links.join(soname))?;
        for line in cmd!(sh, "ldd {library}").read()?.lines() {
            if let Some((name, _)) = line.trim().split_once(" => ")
                && prefix.join("lib").join(name).exists()
            {
                symlink(Path::new("../../lib").join(name), links.join(name))?;
            }
        }
        Ok(())
    })
}

fn folder() -> PathBuf {
    crate::root().join("target/packages")
}

/// Runs `install` on a `prefix` that does not exist, unless it already ran to its end for the
/// same `contents`.
fn install_once(
    prefix: &Path,
    contents: &str,
    install: impl FnOnce(&Shell, &Path) -> Result<()>,
) -> Result<PathBuf> {
    let sh = crate::shell()?;
    let parent = prefix.parent().context("a package needs a folder")?;
    let name = prefix.file_name().context("a package needs a name")?;
    let parent = fs::canonicalize(sh.create_dir(parent)?)?;
    let prefix = parent.join(name);

    let lock = File::create(parent.join(format!("{}.lock", name.display())))?;
    fs2::FileExt::lock_exclusive(&lock)?;
    let marker = prefix.join(".installed");
    if fs::read_to_string(&marker).ok().as_deref() != Some(contents) {
        eprintln!("installing {contents} in {}", prefix.display());
        sh.remove_path(&prefix)?;
        install(&sh, &prefix).with_context(|| format!("cannot install {contents}"))?;
        sh.write_file(marker, contents)?;
    }
    Ok(prefix)
}

/// Runs an installer with its output on stderr. `remedy` is for when the program is missing.
fn run_tool(command: Cmd, remedy: &str) -> Result<()> {
    let mut command = Command::from(command);
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let program = command.get_program().display();
    match status {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => bail!("{program} failed ({status})"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("{program} is not on PATH: {remedy}")
        }
        Err(error) => Err(error).with_context(|| format!("cannot start {program}")),
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    package: Package,
}

#[derive(clap::Subcommand)]
enum Package {
    /// AMD's runtime
    Rocr { version: Rocr },
    /// HIP 6.3.3
    Hip,
    /// The bitcode of the device libraries 6.4.3
    DeviceLibs,
    /// The headers of ROCr 7.2.4
    Headers,
    /// Any packages of a later suite of Debian, adapted to run on this system
    Debian {
        /// Leave their dependencies out
        #[arg(long)]
        alone: bool,
        suite: Suite,
        /// The folder under target/packages
        name: String,
        /// Names, each with an optional version: `clang-22` or `librocblas5=7.2.4*`
        #[arg(required = true)]
        packages: Vec<String>,
    },
}

pub fn run(args: &Args) -> Result<()> {
    let folder = match &args.package {
        Package::Rocr { version } => version.prefix(),
        Package::Hip => hip(),
        Package::DeviceLibs => device_libs(),
        Package::Headers => rocr_headers(),
        Package::Debian {
            alone,
            suite,
            name,
            packages,
        } => {
            let is_plain = Path::new(name).file_name() == Some(name.as_ref());
            ensure!(is_plain, "{name:?} is not the name of one folder");
            let packages: Vec<_> = packages.iter().map(String::as_str).collect();
            let dependencies = if *alone {
                Dependencies::LeftOut
            } else {
                Dependencies::Included
            };
            later_debian(name, *suite, &packages, dependencies)
        }
    }?;
    println!("{}", folder.display());
    Ok(())
}

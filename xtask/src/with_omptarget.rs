//! `cargo xtask with-omptarget -- PROGRAM...`: an OpenMP program on `examples/omptarget`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::cmd;

use crate::packages::{self, Dependencies, Suite};
use crate::stand_in::{self, Args};
use crate::with_rocr::prepend;

/// A program built by clang N asks for `libomptarget.so.N.1`, or before 18 for `libomptarget.so.N`.
/// The library also answers to the releases that it does not support, to refuse them by name.
const RELEASES: std::ops::RangeInclusive<u32> = 15..=30;

pub fn run(args: &Args) -> Result<()> {
    args.run(our_folder)
}

/// Builds our library, and returns a folder that holds it under LLVM's names.
pub fn our_folder(release: bool) -> Result<PathBuf> {
    let minor = |release| if release < 18 { "" } else { ".1" };
    let names = RELEASES.map(|release| format!("libomptarget.so.{release}{}", minor(release)));
    stand_in::build(
        "omptarget",
        "examples/omptarget/version.map",
        names,
        release,
    )
}

/// The folder of LLVM's own library.
pub fn llvm_folder() -> Result<PathBuf> {
    let (sh, llvm_config) = (crate::shell()?, packages::llvm_tool("llvm-config")?);
    Ok(cmd!(sh, "{llvm_config} --libdir").read()?.into())
}

/// Builds an OpenMP program that offloads to gfx90a, with the system's clang 19.
pub fn compile(sources: &[PathBuf], program: &Path) -> Result<()> {
    Clang::system()?.compile(&[], sources, program)
}

/// A compiler of OpenMP programs.
pub struct Clang {
    program: PathBuf,
    flags: Vec<String>,
    /// The folders of the libraries that it and its programs need, beyond the system's.
    pub libraries: Vec<PathBuf>,
}

impl Clang {
    pub fn system() -> Result<Self> {
        Ok(Self {
            program: packages::llvm_tool("clang")?,
            flags: Vec::new(),
            libraries: Vec::new(),
        })
    }

    /// Debian has no clang 20. That of conda-forge has no device library, and accepts the system's.
    fn from_conda(version: &str) -> Result<Self> {
        let wanted = ["clang", "clang-tools", "lld", "llvm-openmp", "llvm-tools"];
        let wanted = wanted.map(|package| format!("{package}={version}"));
        let wanted = wanted.each_ref().map(String::as_str);
        let prefix = packages::conda(&format!("clang-{version}"), &wanted)?;
        let flags = vec![
            "--no-default-config".into(),
            "--target=x86_64-linux-gnu".into(),
            "--gcc-toolchain=/usr".into(),
            "--sysroot=/".into(),
            format!("-idirafter{}", prefix.join("include").display()),
            format!("-L{}", llvm_folder()?.display()),
        ];
        Ok(Self {
            program: prefix.join("bin/clang"),
            flags,
            libraries: Vec::new(),
        })
    }

    /// From 21 on they are Debian sid's. Only 21 comes with OpenMP's device library, which the later
    /// ones accept.
    pub fn later(release: u32) -> Result<Self> {
        if release == 20 {
            return Self::from_conda("20.1.8");
        }
        let unpack = |name: &str, packages: &[&str], dependencies| {
            packages::later_debian(name, Suite::Sid, packages, dependencies)
        };
        let wanted = [
            "clang-N",
            "clang-tools-N",
            "lld-N",
            "llvm-N",
            "libomp-N-dev",
            "liboffload-N-dev",
        ];
        let wanted = wanted.map(|package| package.replace('N', &release.to_string()));
        let wanted = wanted.each_ref().map(String::as_str);
        let prefix = unpack(&format!("clang-{release}"), &wanted, Dependencies::Included)?;
        let device = unpack(
            "openmp-device-21",
            &["liboffload-21-dev"],
            Dependencies::LeftOut,
        )?;
        let device = device.join("usr/lib/llvm-21/lib/amdgcn-amd-amdhsa");
        let llvm = prefix.join(format!("usr/lib/llvm-{release}"));
        let libraries = vec![prefix.join(packages::DEBIAN_LIB), llvm.join("lib")];
        let flags = vec![
            "--gcc-toolchain=/usr".into(),
            "-Xoffload-linker".into(),
            format!("-L{}", device.display()),
            "-Wl,--allow-shlib-undefined".into(),
        ];
        Ok(Self {
            program: llvm.join("bin/clang"),
            flags,
            libraries,
        })
    }

    /// A program of the same release of LLVM.
    pub fn tool(&self, name: &str) -> PathBuf {
        self.program.with_file_name(name)
    }

    /// Builds a program that offloads to gfx90a.
    pub fn compile(&self, flags: &[&str], sources: &[PathBuf], program: &Path) -> Result<()> {
        let (sh, bitcode) = (crate::shell()?, packages::device_libs()?);
        let Self {
            program: clang,
            flags: own_flags,
            libraries,
        } = self;
        cmd!(
            sh,
            "{clang} -O2 -Wall -Werror -fopenmp -fopenmp-extensions --offload-arch=gfx90a
                --rocm-device-lib-path={bitcode} {own_flags...} {sources...} {flags...} -o {program}"
        )
        .envs([prepend("LD_LIBRARY_PATH", libraries.clone())?])
        .quiet()
        .run()
        .context("cannot build an OpenMP program (that takes libomp-19-dev and clang-tools-19)")
    }
}

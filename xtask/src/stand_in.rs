//! Building a library that stands in for somebody else's, and running a program on it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::packages;
use crate::with_rocr::{build_library, prepend};

#[derive(clap::Args)]
pub struct Args {
    /// Build the library with full optimisation, for measurements
    #[arg(long)]
    release: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    /// Runs the program in this process's place, with `folder` first on the path for libraries.
    pub fn run(&self, folder: fn(bool) -> Result<PathBuf>) -> Result<()> {
        let program = &self.command[0];
        let error = Command::new(program)
            .args(&self.command[1..])
            .envs([prepend("LD_LIBRARY_PATH", [folder(self.release)?])?])
            .exec();
        Err(error).with_context(|| format!("cannot run {}", program.display()))
    }
}

/// Builds a package's library, and returns a folder that holds it under each of `names`.
pub fn build(
    package: &str,
    version_script: &str,
    names: impl IntoIterator<Item = String>,
    release: bool,
) -> Result<PathBuf> {
    // Programs also ask for the original's symbol versions. Only lld takes a second version script
    // beside rustc's own, so this is not in a build script, where every build would need lld.
    let lld = packages::llvm_tool("ld.lld")?;
    let flags = [
        format!("-Clink-arg=-B{}", lld.with_file_name("").display()),
        "-Clink-arg=-fuse-ld=lld".into(),
        format!("-Clink-arg=-Wl,--version-script={version_script}"),
    ];
    let library = build_library(package, release, &flags)?;
    let folder = crate::shell()?.create_dir(library.with_file_name(package))?;
    for name in names {
        // The link is the same each time, and another run may be making it.
        let link = folder.join(name);
        let made = std::os::unix::fs::symlink(format!("../lib{package}.so"), &link);
        made.or_else(|error| link.exists().then_some(()).ok_or(error))?;
    }
    Ok(folder)
}

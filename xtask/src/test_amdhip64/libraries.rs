//! The variables that put a program on AMD's libamdhip64 or on ours.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::packages::Rocr;
use crate::with_hip::our_folder;
use crate::with_rocr::{Environment, prepend};

#[derive(Clone)]
pub struct Setting(Vec<(&'static str, OsString)>);

impl Setting {
    /// Starts a program, with two simulated GPUs.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.envs(self.0.clone()).env("HSA_RS_SIM_GPUS", "2");
        command
    }

    /// Adds a folder to the end of the search path for libraries.
    pub fn with_libraries(mut self, folder: &Path) -> Self {
        for (_, path) in self.0.iter_mut().filter(|it| it.0 == "LD_LIBRARY_PATH") {
            path.push(":");
            path.push(folder);
        }
        self
    }
}

/// One release of HIP, three ways.
pub struct Libraries {
    pub amd: Setting,
    /// On the same ROCr.
    pub ours: Setting,
    /// With no ROCr.
    pub embedded: Setting,
    pub our_folder: PathBuf,
}

impl Libraries {
    pub fn new(rocr: Rocr) -> Result<Self> {
        let our_folder = our_folder(false)?;
        let environment = Environment::new(rocr, false)?;
        let ours = environment.clone().with_libraries(our_folder.clone());
        // ROCr's folder also has the later C++ library that ROCm's programs need.
        let folders = [our_folder.clone(), rocr.library_dir()?];
        Ok(Self {
            amd: Setting(environment.with_hip()?.variables()?),
            ours: Setting(ours.variables()?),
            embedded: Setting(vec![
                prepend("LD_LIBRARY_PATH", folders)?,
                ("HSA_RS_BACKEND", "sim".into()),
            ]),
            our_folder,
        })
    }
}

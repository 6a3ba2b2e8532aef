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

    pub fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.0.push((name, value.into()));
        self
    }

    /// Turns more of the simulator's checks off.
    pub fn allowing(self, checks: &str) -> Self {
        const NAME: &str = "HSA_RS_SIM_ALLOW";
        let old = self.0.iter().rfind(|it| it.0 == NAME);
        let mut allowed = OsString::from(format!("{checks},"));
        allowed.extend(old.map(|it| &*it.1));
        self.with_variable(NAME, allowed)
    }

    /// Adds a folder to the start of the search path for libraries.
    pub fn with_libraries_first(mut self, folder: &Path) -> Self {
        for (_, path) in self.0.iter_mut().filter(|it| it.0 == "LD_LIBRARY_PATH") {
            *path = [folder.as_os_str(), path].join(":".as_ref());
        }
        self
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
    /// With `release`, our library and the simulator are fully optimised.
    pub fn new(rocr: Rocr, release: bool) -> Result<Self> {
        let our_folder = our_folder(release)?;
        let environment = Environment::new(rocr, release)?;
        let ours = environment.clone().with_libraries(our_folder.clone());
        // ROCr's folder also has the later C++ library that ROCm's programs need.
        let folders = [our_folder.clone(), rocr.library_dir()?];
        Ok(Self {
            // In HIP's graphs, a kernel that follows an engine's copy acquires only at agent scope.
            amd: Setting(environment.with_hip()?.variables()?).allowing("visibility"),
            ours: Setting(ours.variables()?),
            embedded: Setting(vec![
                prepend("LD_LIBRARY_PATH", folders)?,
                ("HSA_RS_BACKEND", "sim".into()),
            ]),
            our_folder,
        })
    }
}

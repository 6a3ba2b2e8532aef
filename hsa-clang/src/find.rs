//! Finds the compiler. The crate's variables are read here.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Error, Language, tool};

/// An installed clang, or a wrapper of one such as hipcc.
#[derive(Clone, Debug)]
pub struct Clang {
    program: PathBuf,
}

impl Clang {
    /// The variables that decide which compiler, headers and device libraries are used. The
    /// compiler itself reads the last two.
    pub const VARIABLES: [&str; 4] = [
        "HSA_RS_CLANG",
        "ROCM_PATH",
        "HIP_PATH",
        "HIP_DEVICE_LIB_PATH",
    ];

    /// The compiler at a path, or of a name on `PATH`.
    pub fn at(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
        }
    }

    /// Tries `HSA_RS_CLANG`, then `ROCM_PATH`, `hipcc` for HIP, `amdclang`, `/opt/rocm`, and last
    /// the newest `clang-N` or `clang` in each folder of `PATH`.
    pub fn find(language: Option<Language>) -> Result<Self, Error> {
        let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        let on_path = |name: &Path| {
            folders
                .iter()
                .map(|folder| folder.join(name))
                .find(|path| path.is_file())
        };
        if let Some(chosen) = variable("HSA_RS_CLANG") {
            let found = if chosen.is_file() {
                Some(std::path::absolute(&chosen)?)
            } else {
                on_path(&chosen)
            };
            return found.map(Self::at).ok_or_else(|| {
                Error::NoCompiler(format!("HSA_RS_CLANG is {chosen:?}, which is not a program; set it to a clang, or unset it"))
            });
        }
        let in_rocm =
            |root: PathBuf| Some(root.join("llvm/bin/clang")).filter(|path| path.is_file());
        variable("ROCM_PATH")
            .and_then(in_rocm)
            .or_else(|| on_path("hipcc".as_ref()).filter(|_| language == Some(Language::Hip)))
            .or_else(|| on_path("amdclang".as_ref()))
            .or_else(|| in_rocm("/opt/rocm".into()))
            .or_else(|| folders.iter().find_map(|folder| newest_clang(folder)))
            .map(Self::at)
            .ok_or_else(|| {
                Error::NoCompiler(
                    "no clang is on PATH or under ROCM_PATH; install ROCm, or clang and lld, or set HSA_RS_CLANG".into(),
                )
            })
    }

    /// The path or name by which it is run.
    pub fn program(&self) -> &Path {
        &self.program
    }

    pub(crate) fn command(&self) -> Command {
        Command::new(&self.program)
    }

    pub(crate) fn is_hipcc(&self) -> bool {
        self.program.file_stem() == Some("hipcc".as_ref())
    }

    /// The clang behind hipcc, which treats whatever it is given as HIP.
    pub(crate) fn unwrapped(&self) -> Result<Self, Error> {
        self.sibling("clang").map(Self::at)
    }

    /// A program of the same installation.
    pub(crate) fn sibling(&self, name: &str) -> Result<PathBuf, Error> {
        let mut command = self.command();
        // Without a target, hipcc goes looking for a GPU.
        command.args(self.is_hipcc().then_some("--offload-arch=gfx90a"));
        Ok(tool::run(command.arg(format!("-print-prog-name={name}")))?
            .stdout
            .into())
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name)?;
    let value = value
        .to_str()
        .map(|text| OsString::from(text.trim()))
        .unwrap_or(value);
    (!value.is_empty()).then(|| value.into())
}

/// A distribution's plain `clang` is often years older than a numbered one beside it.
fn newest_clang(folder: &Path) -> Option<PathBuf> {
    let version = |name: &str| match name {
        "clang" => Some(0),
        _ => name.strip_prefix("clang-")?.parse::<u32>().ok(),
    };
    let clangs = folder
        .read_dir()
        .ok()?
        .flatten()
        .filter_map(|entry| Some((version(entry.file_name().to_str()?)?, entry.path())));
    clangs
        .filter(|(_, path)| path.is_file())
        .max()
        .map(|(_, path)| path)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_newest_numbered_clang_wins() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(super::newest_clang(folder.path()), None);
        for name in [
            "clang",
            "clang-9",
            "clang-19",
            "clang-format-20",
            "clang++-21",
        ] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        assert_eq!(
            super::newest_clang(folder.path()),
            Some(folder.path().join("clang-19"))
        );
    }
}

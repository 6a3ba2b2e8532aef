//! Links bitcode and relocatable objects into a code object.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::compile::{for_gpu, run_and_link};
use crate::missing::Missing;
use crate::{Clang, Error, tool};

/// An input of [`Clang::link`].
#[derive(Clone, Copy, Debug)]
pub enum Unlinked<'a> {
    /// LLVM bitcode.
    Bitcode(&'a [u8]),
    /// A relocatable ELF object.
    Object(&'a [u8]),
}

impl Clang {
    /// Compiles the bitcode for `processor`, with the device libraries if they are installed, and
    /// links everything into one code object.
    pub fn link(&self, inputs: &[Unlinked], processor: &str) -> Result<Vec<u8>, Error> {
        if self.is_hipcc() {
            return self.unwrapped()?.link(inputs, processor);
        }
        let scratch = tempfile::tempdir()?;
        let mut names = Vec::new();
        let mut versions = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let (name, bytes) = match input {
                Unlinked::Bitcode(bytes) => (format!("image{index}.bc"), bytes),
                Unlinked::Object(bytes) => (format!("image{index}.o"), bytes),
            };
            fs::write(scratch.path().join(&name), bytes)?;
            if let Unlinked::Bitcode(_) = input {
                versions.push(self.inspect_bitcode(scratch.path(), &name, processor)?);
            }
            names.push(name);
        }

        let command = || {
            let mut command = self.command_in(scratch.path(), processor);
            // The device libraries must follow the ABI that the bitcode was written for.
            command.args(
                versions
                    .first()
                    .map(|version| format!("-mcode-object-version={version}")),
            );
            // Calls between modules need their registers and LDS counted together.
            command.args((versions.len() > 1).then_some("-flto"));
            command.args(["-O2", "-o", "linked"]).args(&names);
            command
        };
        let missing = Missing::probe(command());
        run_and_link(command().args(missing.device_libraries.then_some("-nogpulib")))
            .map_err(|error| missing.explain(error))?;
        Ok(fs::read(scratch.path().join("linked"))?)
    }

    /// Returns the code object version that the bitcode asks for. Clang would compile bitcode for
    /// another processor without a word, and label the result as ours.
    fn inspect_bitcode(&self, folder: &Path, name: &str, processor: &str) -> Result<u32, Error> {
        let mut command = self.command_in(folder, processor);
        command.args([
            "-nogpulib",
            "-S",
            "-emit-llvm",
            "-Xclang",
            "-disable-llvm-passes",
            "-Werror=override-module",
        ]);
        let text = match tool::run(command.args(["-o", "-", name])) {
            Err(Error::Failed(text)) if text.contains("override-module") => {
                return Err(Error::Failed(
                    "the bitcode is not for an AMD GPU; compile with --target=amdgcn-amd-amdhsa"
                        .into(),
                ));
            }
            Err(Error::Failed(text)) => return Err(Error::Failed(too_new(&text).unwrap_or(text))),
            printed => printed?.stdout,
        };
        let attributes = text.lines().filter(|line| line.starts_with("attributes #"));
        let mut processors = attributes.filter_map(|line| between(line, "\"target-cpu\"=\"", '"'));
        if let Some(other) = processors.find(|&other| other != processor && !other.is_empty()) {
            return Err(Error::Failed(format!(
                "the bitcode is for {other}, but the GPU needs {processor}; compile with --offload-arch={processor}"
            )));
        }
        let version = between(&text, "_code_object_version\", i32 ", '}')
            .and_then(|hundreds| hundreds.parse().ok());
        Ok(version.unwrap_or(500) / 100)
    }

    fn command_in(&self, folder: &Path, processor: &str) -> Command {
        let mut command = self.command();
        command.current_dir(folder).args(for_gpu(processor));
        command
    }
}

/// Explains the reader's error if it is about bitcode of a later LLVM, which no LLVM can read.
fn too_new(error: &str) -> Option<String> {
    let major = |start| between(error, start, '.')?.trim().parse::<u32>().ok();
    let (producer, reader) = (major("Producer: 'LLVM")?, major("Reader: 'LLVM")?);
    (producer > reader).then(|| {
        format!(
            "the bitcode is from LLVM {producer}, which the installed clang {reader} cannot read; \
             set HSA_RS_CLANG to clang {producer} or later, or have its own compiler make a code object"
        )
    })
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn newer_bitcode_is_told_from_damaged_bitcode() {
        let error = |producer| {
            let text = format!(
                "error: Unknown attribute kind (102) (Producer: 'LLVM{producer}' Reader: 'LLVM 19.1.7')"
            );
            super::too_new(&text)
        };
        assert!(error("22.1.8").unwrap().contains("clang 22 or later"));
        assert_eq!(error("19.1.0"), None);
    }
}

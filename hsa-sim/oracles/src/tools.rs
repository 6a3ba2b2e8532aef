//! LLVM's programs, run in the work folder.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hsa_sim_isa::Chip;
use xshell::{Cmd, Shell};

pub struct Tools {
    pub sh: Shell,
    pub chip: Chip,
    llvm: PathBuf,
}

/// One line of a disassembly.
pub struct Line<'a> {
    /// The symbol that it follows.
    pub label: &'a str,
    /// Without the suffix of its encoding. `None` if LLVM finds no instruction.
    pub mnemonic: Option<&'a str>,
    pub words: &'a [u32],
    pub text: &'a str,
}

impl Tools {
    pub fn new(llvm: PathBuf, work: &Path, chip: Chip) -> Result<Self> {
        let sh = Shell::new()?;
        sh.change_dir(sh.create_dir(work)?);
        Ok(Self { sh, chip, llvm })
    }

    pub fn command(&self, name: &str) -> Cmd<'_> {
        self.sh.cmd(self.llvm.join(name)).quiet()
    }

    pub fn device_clang(&self) -> Cmd<'_> {
        self.command("clang").args([
            "--target=amdgcn-amd-amdhsa",
            &format!("-mcpu={}", self.chip),
        ])
    }

    /// Streams the listing, which can take gigabytes.
    pub fn disassemble(&self, file: &str, mut visit: impl FnMut(Line)) -> Result<()> {
        let objdump =
            self.command("llvm-objdump")
                .args(["-d", &format!("--mcpu={}", self.chip), file]);
        let mut child = Command::from(objdump).stdout(Stdio::piped()).spawn()?;
        let mut label = String::new();
        for line in BufReader::new(child.stdout.take().context("no pipe")?).lines() {
            let line = line?;
            if let Some((_, name)) = line
                .strip_suffix(">:")
                .and_then(|line| line.split_once('<'))
            {
                name.clone_into(&mut label);
            } else if let Some((text, comment)) = line.split_once("// ") {
                let hex = comment.split_whitespace().skip(1);
                let words: Vec<_> = hex
                    .map_while(|word| u32::from_str_radix(word, 16).ok())
                    .collect();
                let name = text.split_whitespace().next().unwrap_or_default();
                let bare = ["_e32", "_e64", "_sdwa", "_dpp"]
                    .iter()
                    .find_map(|end| name.strip_suffix(end));
                // LLVM prints what it can of a bad instruction, and remarks on the rest.
                let is_valid =
                    !name.starts_with('.') && !line.contains("/*") && !line.contains(';');
                let mnemonic = is_valid.then_some(bare.unwrap_or(name));
                visit(Line {
                    label: &label,
                    mnemonic,
                    words: &words,
                    text: text.trim(),
                });
            }
        }
        let status = child.wait()?;
        ensure!(status.success(), "llvm-objdump failed on {file} ({status})");
        Ok(())
    }
}

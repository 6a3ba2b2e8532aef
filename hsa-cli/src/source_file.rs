//! A command's file, which is either device code or a source to compile.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hsa_runtime::Source;

use crate::code_file::CodeFile;
use crate::terminal::printable;

#[derive(clap::Args)]
#[command(next_help_heading = "For a source file")]
pub struct CompileOptions {
    /// Define a macro
    #[arg(short = 'D', long = "define", value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Search a folder for headers
    #[arg(short = 'I', long = "include", value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// Pass an argument to the compiler
    #[arg(long = "flag", value_name = "FLAG", allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

pub enum Input {
    Code(CodeFile),
    Source(Source),
}

impl Input {
    /// Device code is known by its content, and only then a source by its extension.
    pub fn open(path: &Path, options: &CompileOptions) -> Result<Self> {
        let file = CodeFile::open(path)?;
        let is_code = || {
            hsa_object::images(&file)
                .next()
                .is_some_and(|image| image.is_ok())
        };
        if Source::is_source_file(path) && !is_code() {
            return Ok(Self::Source(options.apply(Source::from_file(path)?)));
        }
        ensure!(
            options.defines.is_empty() && options.folders.is_empty() && options.flags.is_empty(),
            "-D, -I and --flag are for a .hip, .cl or .s source, which {} is not",
            path.display()
        );
        Ok(Self::Code(file))
    }
}

impl CompileOptions {
    fn apply(&self, source: Source) -> Source {
        // The simulator's reports need these, also in a release build of this program.
        let source = source.flag("-gline-tables-only");
        let defines = self.defines.iter().map(|define| format!("-D{define}"));
        let source = defines.fold(source, Source::flag);
        let source = self.folders.iter().fold(source, Source::include);
        self.flags.iter().fold(source, Source::flag)
    }
}

pub fn show_warnings(warnings: &str) {
    let lines = warnings.lines().map(|line| printable(line) + "\n");
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(lines.collect::<String>().as_bytes());
}

//! `hsa run`: one launch of one kernel, with `.npy` files for its buffers.

mod argument;
mod descr;
mod element;
mod fit;
mod launch;
mod npy;
mod operand;
mod output_files;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::{OsStringValueParser, TypedValueParser};
use hsa_runtime::services::{self, Channel};
use hsa_runtime::tool::{self, ChromeTrace};
use indicatif::ProgressBar;

use crate::source_file::{CompileOptions, Input};
use crate::{machine, number, terminal};
use argument::{Argument, Extent};
use operand::Operand;
use output_files::OutputFile;

/// Run a kernel on .npy files
#[derive(clap::Args)]
#[command(after_help = "\
The ARGs fill the arguments of the kernel, in order:
  in:A.npy               a buffer with the values of A.npy, in C order
  out:B.npy:DTYPE:COUNT  a buffer of COUNT zeros, saved as B.npy
  inout:A.npy:B.npy      a buffer with the values of A.npy, saved as B.npy
  DTYPE:VALUE            a scalar, such as i32:5 or f64:0.4
  lds:BYTES              an OpenCL local pointer
DTYPE is one of bool i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64, and for a buffer also c64 c128.
Several in a row fill a structure or vector, and u64:0 is a null pointer.
Any whole number may be written as 4096, 4_096, 0x1000, 4K or 1e6.

Examples:
  hsa run saxpy.hsaco saxpy --grid 16 --block 64 i32:1000 f32:1.5 in:x.npy inout:y.npy:y.npy
  hsa run scale.hip 'scale<float>' -D FACTOR=3 --grid 1 --block 64 inout:x.npy:x.npy
  hsa run lib.so 'matmul<16>' --grid 4,4 --block 16,16 --trace run.json \\
      in:a.npy in:b.npy out:c.npy:f32:4096 i32:64 i32:64 i32:64")]
pub struct Run {
    /// A code object, a source file, or any other file that `hsa inspect` reads
    file: PathBuf,
    /// The kernel's symbol, or its demangled name if that fits only one
    kernel: String,
    /// The kernel's arguments, in order
    #[arg(value_name = "ARG", value_parser = OsStringValueParser::new().try_map(Argument::parse))]
    arguments: Vec<Argument>,
    /// Workgroups along each axis
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = argument::extent)]
    grid: Extent,
    /// Work-items of a workgroup along each axis
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = argument::block)]
    block: Extent,
    /// Dynamic LDS of each workgroup
    #[arg(long, value_name = "BYTES", value_parser = number::parse::<u32>)]
    lds: Option<u32>,
    /// Stack of each work-item, for a kernel that recurses or calls through pointers
    #[arg(long, value_name = "BYTES", value_parser = number::parse::<u32>)]
    stack: Option<u32>,
    /// The GPU's number in `hsa info`
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = number::parse::<usize>)]
    device: usize,
    /// Give up on a kernel that has not finished by then, such as 30, 500ms or 2m
    #[arg(long, value_name = "TIME", value_parser = number::duration)]
    timeout: Option<Duration>,
    /// Write a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Pass the bits of every ARG as they are, whatever types the kernel declares
    #[arg(long)]
    reinterpret: bool,
    #[command(flatten)]
    compile: CompileOptions,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let files = self.output_files()?;
        let code = Input::open(&self.file, &self.compile)?;
        let operands = self
            .arguments
            .iter()
            .map(Operand::read)
            .collect::<Result<_>>()?;
        let trace = self
            .trace
            .as_ref()
            .map(ChromeTrace::create)
            .transpose()?
            .map(Arc::new);
        machine::start()?;

        let progress = terminal::progress(format_args!("running {}", self.kernel));
        let print_error = forward_output(&progress);
        let subscription = trace.clone().map(|trace| tool::subscribe(trace));
        let results = launch::launch(&self, code, operands);
        drop(subscription);
        let traced = trace.map_or(Ok(()), |trace| trace.flush());
        progress.finish_and_clear();

        let results = results?;
        traced?;
        if let Some(error) = print_error.get() {
            bail!("{error}");
        }
        output_files::save_all(&files.iter().zip(results).collect::<Vec<_>>())
    }

    fn output_files(&self) -> Result<Vec<OutputFile>> {
        let mut files: Vec<OutputFile> = Vec::new();
        for path in self.arguments.iter().filter_map(Argument::output_path) {
            let file = OutputFile::check(path)?;
            if files.iter().any(|earlier| earlier.is_same_as(&file)) {
                let message = format!("two arguments would be saved as {}\n", path.display());
                bail!(clap::Error::raw(
                    clap::error::ErrorKind::ArgumentConflict,
                    message
                ));
            }
            files.push(file);
        }
        Ok(files)
    }
}

/// Keeps the kernel's output apart from the spinner, and returns the place of the first error.
fn forward_output(progress: &ProgressBar) -> Arc<OnceLock<io::Error>> {
    let first_error = Arc::new(OnceLock::new());
    let (progress, error) = (progress.clone(), first_error.clone());
    services::set_sink(move |output| {
        // A kernel that prints shows its own progress.
        if !progress.is_finished() {
            progress.finish_and_clear();
        }
        let mut stdout = terminal::Stdout;
        if output.channel() == Channel::Stderr {
            let _ = io::stderr().write_all(output.bytes());
        } else if let Err(failure) = stdout
            .write_all(output.bytes())
            .and_then(|()| stdout.flush())
        {
            error.get_or_init(|| failure);
        }
    });
    first_error
}

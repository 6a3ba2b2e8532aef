//! The `hsa` program. Results go to stdout and everything else to stderr; the exit status is 0,
//! 1 for a failure or 2 for wrong usage.

mod code_file;
mod doctor;
mod info;
mod inspect;
mod machine;
mod number;
mod run;
mod selftest;
mod source_file;
mod terminal;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

/// Runs and inspects AMD GPU kernels, and checks a machine's ROCm.
#[derive(Parser)]
#[command(
    name = "hsa",
    version,
    after_help = "\
Examples:
  hsa info
  hsa inspect kernels.hsaco
  hsa run saxpy.hsaco saxpy --grid 16 --block 64 i32:1000 f32:1.5 in:x.npy inout:y.npy:result.npy
  hsa selftest --json > report.json

On a machine with no AMD GPU, kernels run on a simulated MI250X node.
HSA_RS_BACKEND=rocr or HSA_RS_BACKEND=sim chooses for yourself."
)]
enum Command {
    Run(run::Run),
    Info(info::Info),
    Inspect(inspect::Inspect),
    Doctor(doctor::Doctor),
    Selftest(selftest::Selftest),
    /// Print a script that makes a shell complete hsa's commands
    #[command(after_help = "\
Examples:
  hsa completions bash > ~/.local/share/bash-completion/completions/hsa
  hsa completions fish > ~/.config/fish/completions/hsa.fish")]
    Completions {
        /// The shell to write for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn execute(self) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Info(command) => command.execute(),
            Self::Inspect(command) => command.execute(),
            Self::Doctor(command) => command.execute(),
            Self::Selftest(command) => command.execute(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "hsa", &mut script);
                Ok(terminal::Stdout.write_all(&script)?)
            }
        }
    }
}

fn main() -> ExitCode {
    hsa::Backend::Auto.set_default();
    match Command::parse()
        .execute()
        .map_err(anyhow::Error::downcast::<clap::Error>)
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(Ok(usage)) => usage.exit(),
        Err(Err(error)) => {
            let report = error.downcast_ref().and_then(hsa::Error::report);
            let report = report.map_or(String::new(), |report| format!("\n{report}"));
            terminal::note(format_args!("error: {}{report}", terminal::explain(&error)));
            ExitCode::FAILURE
        }
    }
}

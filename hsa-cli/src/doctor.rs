//! `hsa doctor`: why this machine's GPUs cannot be used, in the words of the library's errors.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use hsa::{Backend, Runtime};
use hsa_runtime::Device;

use crate::terminal::Stdout;

const PATIENCE: Duration = Duration::from_secs(20);

/// Check ROCm, the driver and the environment, and say what to mend
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hsa doctor
  srun --gpus=8 hsa doctor")]
pub struct Doctor {}

#[derive(Default)]
struct Findings {
    problems: usize,
}

impl Findings {
    fn good(&self, finding: impl Display) -> Result<()> {
        Ok(writeln!(Stdout, "ok       {finding}")?)
    }

    /// Worth knowing, but nothing that keeps the GPUs from working.
    fn note(&self, finding: impl Display) -> Result<()> {
        Ok(writeln!(Stdout, "note     {finding}")?)
    }

    fn bad(&mut self, problem: impl Display) -> Result<()> {
        self.problems += 1;
        Ok(writeln!(Stdout, "PROBLEM  {problem:#}")?)
    }
}

impl Doctor {
    pub fn execute(self) -> Result<()> {
        // Falling back to the simulator would hide the very thing that is asked about.
        Backend::Rocr.set_default();
        let mut findings = Findings::default();
        examine(&mut findings)?;
        let problems = findings.problems;
        ensure!(
            problems == 0,
            "found {problems} problem{}",
            if problems == 1 { "" } else { "s" }
        );
        Ok(())
    }
}

fn examine(findings: &mut Findings) -> Result<()> {
    let started = Runtime::get();
    let simulated = started
        .as_ref()
        .is_ok_and(|runtime| runtime.backend() == Backend::Sim);
    for problem in if simulated {
        Vec::new()
    } else {
        hsa::diagnose()
    } {
        findings.bad(problem)?;
    }
    let runtime = match started {
        Ok(runtime) => runtime,
        Err(error) if findings.problems == 0 => return findings.bad(error),
        // It would repeat one of the problems above.
        Err(_) => return Ok(()),
    };
    if simulated {
        findings
            .good("HSA_RS_BACKEND chose the simulator, so the machine itself is not checked")?;
    }
    let version = runtime.max_code_object_version();
    findings.good(format_args!(
        "{} started, and loads code objects up to v{version}",
        runtime.library()
    ))?;
    let release = runtime.release();
    findings.good(format_args!("it behaves as {release}"))?;
    if release.crashes_on_a_refused_queue() {
        findings.note(
            "ROCr 7 crashes in ReleaseQueueMainScratch when the driver refuses a queue. That is an \
             error here for a program's own queues, but not for those that ROCr makes for copies, \
             nor for HIP's. AMD's cure is pull request 2850 of ROCm/rocm-systems, which 7.2.4 lacks",
        )?;
    }
    let count = match Device::count() {
        Ok(count) => count,
        Err(error) => return findings.bad(error),
    };
    // With no GPU visible, the error from opening the first says why.
    for index in 0..count.max(1) {
        match try_device(index) {
            Ok(finding) => findings.good(finding)?,
            Err(error) => findings.bad(crate::terminal::explain(&error))?,
        }
    }
    Ok(())
}

fn try_device(index: usize) -> Result<String> {
    let gpu = Device::open(index)?;
    let stream = gpu.stream()?;
    let pattern: Vec<u32> = (0..1024).collect();
    let on_device = stream.upload(&pattern)?;
    let mut back = gpu.pinned::<u32>(pattern.len())?;
    stream.copy(&on_device, &mut back)?;
    stream.synchronize_timeout(PATIENCE)?;
    ensure!(
        *back.read()? == pattern[..],
        "a copy to {gpu} and back changed the data; run `hsa selftest`"
    );
    let targets: Vec<_> = gpu
        .agent()
        .isas()?
        .iter()
        .map(|isa| isa.target().to_string())
        .collect();
    Ok(format!(
        "{gpu} copies data, and takes code for {}",
        targets.join(" or ")
    ))
}

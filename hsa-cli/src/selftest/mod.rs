//! `hsa selftest`: evidence from a real machine, fit to attach to a bug report.

mod checks;
mod measure;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hsa_runtime::{Device, ErrorKind};
use serde_json::{Value, json};

use crate::terminal::{self, Stdout};
use crate::{info, machine};
use checks::{Bench, CHECKS, Check};
use measure::Figure;

/// Check launches, copies and printf on every visible GPU, and measure their speed
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hsa selftest
  srun -N1 -n1 --gpus=8 hsa selftest --json > report.json")]
pub struct Selftest {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Check only the GPU with this number in `hsa info`
    #[arg(long, value_name = "N", value_parser = crate::number::parse::<usize>)]
    device: Option<usize>,
}

enum Verdict {
    Passed,
    Skipped(&'static str),
    Failed(anyhow::Error),
}

impl Selftest {
    pub fn execute(self) -> Result<()> {
        let runtime = machine::start()?;
        let mut report = surroundings();
        report["machine"] = info::describe(&runtime)?;
        if !self.json {
            write_heading(&report)?;
        }

        let mut lines = Vec::new();
        let mut record = |name: &str, verdict: &Verdict, time: Duration| {
            let (status, detail) = match verdict {
                Verdict::Passed => ("ok", None),
                Verdict::Skipped(reason) => ("skipped", Some(reason.to_string())),
                Verdict::Failed(error) => ("failed", Some(crate::terminal::explain(error))),
            };
            let seconds = time.as_secs_f64();
            lines.push(
                json!({ "name": name, "status": status, "seconds": seconds, "detail": detail }),
            );
            if self.json {
                return Ok(());
            }
            let line = format!(
                "{status:7}  {name:23}  {seconds:6.3} s  {}",
                detail.unwrap_or_default()
            );
            writeln!(Stdout, "{}", line.trim_end())
        };

        let (start, mut figures) = (Instant::now(), Vec::new());
        match self.benches() {
            Err(error) => record("load", &Verdict::Failed(error), start.elapsed())?,
            Ok(benches) => {
                record("load", &Verdict::Passed, start.elapsed())?;
                let mut stuck = false;
                for check in CHECKS {
                    let start = Instant::now();
                    let verdict = if stuck {
                        Verdict::Skipped("a GPU is stuck in an earlier check")
                    } else {
                        run(check, &benches)
                    };
                    stuck |= verdict.is_timeout();
                    record(check.name, &verdict, start.elapsed())?;
                }
                if !stuck {
                    let (start, progress) = (Instant::now(), terminal::progress("measuring"));
                    let measured = measure::measure(&benches).map(|all| figures = all);
                    drop(progress);
                    let verdict = measured.map_or_else(Verdict::Failed, |()| Verdict::Passed);
                    record("measurements", &verdict, start.elapsed())?;
                }
            }
        }

        let failures = lines
            .iter()
            .filter(|line| line["status"] == "failed")
            .count();
        let total = lines.len();
        if self.json {
            report["checks"] = lines.into();
            report["passed"] = (failures == 0).into();
            let describe =
                |it: &Figure| json!({ "name": it.name, "value": it.value, "unit": it.unit });
            report["figures"] = figures.iter().map(describe).collect();
            terminal::print_json(&report)?;
        } else if !figures.is_empty() {
            writeln!(Stdout)?;
            for Figure { name, value, unit } in &figures {
                writeln!(Stdout, "{name:32}  {value:9.3} {unit}")?;
            }
        }
        ensure!(failures == 0, "{failures} of {total} checks failed");
        Ok(())
    }

    fn benches(&self) -> Result<Vec<Bench>> {
        let _progress = terminal::progress("loading kernels");
        match self.device {
            Some(index) => Ok(vec![Bench::new(index)?]),
            // With no GPU visible, the error from opening the first says why.
            None => (0..Device::count()?.max(1)).map(Bench::new).collect(),
        }
    }
}

impl Verdict {
    fn is_timeout(&self) -> bool {
        let Self::Failed(error) = self else {
            return false;
        };
        error
            .downcast_ref::<hsa::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::Timeout)
    }
}

fn run(check: &Check, benches: &[Bench]) -> Verdict {
    if check.needs_peers && benches.len() < 2 {
        return Verdict::Skipped("it needs two GPUs");
    }
    let _progress = terminal::progress(check.name);
    let on = |bench: &Bench| (check.run)(bench, benches).with_context(|| bench.gpu.to_string());
    benches
        .iter()
        .try_for_each(on)
        .map_or_else(Verdict::Failed, |()| Verdict::Passed)
}

/// What a maintainer would otherwise have to ask for.
fn surroundings() -> Value {
    let kernel = |name| {
        std::fs::read_to_string(format!("/proc/sys/kernel/{name}"))
            .ok()
            .map(|text| text.trim().to_owned())
    };
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        let matters = ["HSA_", "ROCR_", "ROCM_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            || name.ends_with("_VISIBLE_DEVICES");
        matters.then(|| (name, value.to_string_lossy().into_owned()))
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "host": kernel("hostname"),
        "linux": kernel("osrelease"),
        "environment": variables.collect::<Value>(),
    })
}

fn write_heading(report: &Value) -> Result<()> {
    let text = |pointer| {
        report
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or("?")
    };
    let gpus = report["machine"]["devices"].as_array().map_or(0, Vec::len);
    writeln!(
        Stdout,
        "hsa {} on {}, Linux {}",
        text("/version"),
        text("/host"),
        text("/linux")
    )?;
    writeln!(
        Stdout,
        "{}, {gpus} x {}",
        text("/machine/library"),
        text("/machine/devices/0/isa")
    )?;
    for (name, value) in report["environment"].as_object().into_iter().flatten() {
        writeln!(Stdout, "{name}={value}")?;
    }
    Ok(writeln!(Stdout)?)
}

//! `cargo xtask sweep [WHAT]`: runs a workload once for every call that can fail, with that call
//! failing. The workload and its checks are in `tests/suite/failures/sweep`.

use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::packages::Rocr;
use crate::with_rocr::Environment;

#[derive(clap::Args)]
pub struct Args {
    /// What to fail; all three if left out
    points: Option<Points>,
    /// The release of ROCr for `rocr` and `ioctls`
    #[arg(long, default_value = "6.3.3")]
    rocr: Rocr,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Points {
    /// Each HSA call, on the embedded runtime
    Embedded,
    /// Each HSA call, on ROCr
    Rocr,
    /// Each of ROCr's calls to the driver
    Ioctls,
}

pub fn all() -> Result<()> {
    let sweep = |points, rocr| run(&Args { points, rocr });
    let outcomes = [
        sweep(None, Rocr::V6_3_3),
        sweep(Some(Points::Rocr), Rocr::V7_2_4),
        sweep(Some(Points::Ioctls), Rocr::V7_2_4),
    ];
    outcomes.into_iter().collect()
}

pub fn run(args: &Args) -> Result<()> {
    let chosen = |points: &&Points| args.points.is_none_or(|chosen| chosen == **points);
    let rocr = format!("ROCr {}", args.rocr.version());
    let on_rocr = || Environment::new(args.rocr, false)?.command("cargo");
    let mut failed = Vec::new();
    for points in Points::value_variants().iter().filter(chosen) {
        let (title, test, mut cargo) = match points {
            Points::Embedded => {
                let mut cargo = Command::new("cargo");
                cargo.env("HSA_RS_BACKEND", "sim");
                let title = "HSA calls on the embedded runtime".to_owned();
                (title, "every_hsa_call", cargo)
            }
            Points::Rocr => (format!("HSA calls on {rocr}"), "every_hsa_call", on_rocr()?),
            Points::Ioctls => (format!("ioctls of {rocr}"), "every_ioctl", on_rocr()?),
        };
        eprintln!("== {title}");
        let status = cargo
            .current_dir(crate::root())
            .args([
                "test",
                "--quiet",
                "--package",
                "hsa-tests",
                "--test",
                "suite",
            ])
            .args(["--", "--ignored", "--nocapture", "--exact"])
            .arg(format!("failures::sweep::{test}"))
            .status()?;
        if !status.success() {
            failed.push(title);
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

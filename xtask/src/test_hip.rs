//! `cargo xtask test-hip`: the tests that have AMD's HIP in the same process, on each HIP.

use anyhow::{Result, ensure};

use crate::packages::Rocr;
use crate::test_rocr::passes;
use crate::with_rocr::Environment;

pub fn run() -> Result<()> {
    let mut failed = Vec::new();
    for rocr in [Rocr::V6_3_3, Rocr::V7_2_4] {
        eprintln!("== HIP {}", rocr.version());
        let environment = Environment::new(rocr, false)?.with_hip()?;
        if !passes(&environment, &["--ignored".into(), "beside_hip::".into()])? {
            failed.push(rocr.version());
        }
    }
    ensure!(failed.is_empty(), "tests failed beside HIP {failed:?}");
    Ok(())
}

//! `cargo xtask test-mpi`: four ranks of `examples/mpi` must give the answer of one process.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::packages::Rocr;
use crate::with_rocr::Environment;

const RANKS: usize = 4;

pub fn run() -> Result<()> {
    let sh = crate::shell()?;
    sh.set_var("HSA_RS_BACKEND", "sim");
    let expected = cmd!(sh, "cargo run --quiet --example jacobi").read()?;
    let target = crate::root().join("target");
    cmd!(
        sh,
        "cargo build --manifest-path examples/mpi/Cargo.toml --target-dir {target}"
    )
    .run()?;

    let on_rocr = Environment::new(Rocr::V6_3_3, false)?.variables()?;
    // Debian's MPI is not GPU-aware, but can copy VRAM that the host may map, as an MI250X's.
    let mut gpu_aware = on_rocr.clone();
    gpu_aware.push(("MPICH_GPU_SUPPORT_ENABLED", "1".into()));

    let (program, ranks) = (target.join("debug/jacobi-mpi"), RANKS.to_string());
    for (variables, flag, route) in [
        (Vec::new(), None, "shared buffers"),
        (on_rocr.clone(), None, "shared buffers"),
        (Vec::new(), Some("--no-ipc"), "pinned memory"),
        (on_rocr, Some("--no-ipc"), "pinned memory"),
        (gpu_aware, Some("--no-ipc"), "device pointers"),
    ] {
        let job = cmd!(sh, "timeout 300 mpiexec -n {ranks} {program} {flag...}").envs(variables);
        let output = job.ignore_status().output()?;
        let [answer, log] =
            [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        eprint!("{log}");
        ensure!(output.status.success(), "the job failed: {}", output.status);
        ensure!(
            answer.trim() == expected,
            "the ranks say {answer:?}, and one process {expected:?}"
        );
        let places = log.lines().filter(|line| line.ends_with(route));
        let places = places.filter_map(|line| Some(line.split_once(" is on ")?.1));
        ensure!(
            BTreeSet::from_iter(places).len() == RANKS,
            "each rank should have its own GPU and send {route}"
        );
    }
    Ok(())
}

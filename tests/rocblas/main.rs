//! rocBLAS's GEMM kernels as an oracle of the simulator. `cargo xtask deep rocblas` runs it.
//!
//! They are written in assembly, and so reach what compiled C never does: the range checks of
//! buffers, loads straight into LDS, and every kind of matrix instruction.

mod element;
mod gemm;
mod solution;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use hsa_runtime::Device;

use gemm::Verdict;
use solution::Library;

#[test]
#[ignore = "needs rocBLAS: `cargo xtask deep rocblas` runs it"]
fn gemms_of_ragged_sizes_are_exact() {
    let folder = env::var_os("HSA_RS_TEST_ROCBLAS").expect("the folder of rocBLAS's kernels");
    let per_file = env::var("HSA_RS_TEST_GEMMS_PER_FILE").map_or(8, |n| n.parse().unwrap());
    hsa_tests::runtime();
    let gpu = Device::open(0).unwrap();
    let ending = format!("_{}.co", gpu.agent().name());
    let entries = fs::read_dir(folder).unwrap();
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    // The experimental libraries choose differently among the same kinds of kernel.
    files.retain(|file| {
        let name = file.to_string_lossy();
        name.ends_with(&ending) && !name.contains("Experimental")
    });
    files.sort();

    let mut counts = BTreeMap::<&str, usize>::new();
    for file in &files {
        let library = fs::read(file.with_extension("dat")).unwrap();
        let Library { solutions } = rmp_serde::from_slice(&library).unwrap();
        let module = gpu.load(&fs::read(file).unwrap()).unwrap();
        let spacing = solutions.len().div_ceil(per_file).max(1);
        for solution in solutions.iter().step_by(spacing) {
            let outcome = match gemm::check(&gpu.stream().unwrap(), &module, solution) {
                Verdict::Right => "right",
                Verdict::LeftOut(why) => why,
                Verdict::Wrong(how) => {
                    eprintln!("{}: {how}", solution.name);
                    "wrong"
                }
            };
            *counts.entry(outcome).or_default() += 1;
        }
    }
    eprintln!(
        "{} files for {}: {counts:?}",
        files.len(),
        gpu.agent().name()
    );
    assert_eq!(counts.get("wrong"), None);
    assert!(2 * counts["right"] > counts.values().sum(), "too few ran");
}

//! The compiled kernels in `tests/kernels`.

use std::path::{Path, PathBuf};

use hsa::Agent;
use hsa_object::CodeObject;

/// The path of a file in `tests/kernels`, such as `saxpy.hsaco`. On another chip than gfx90a it
/// is in the folder that `cargo xtask test-gfx942` has built.
pub fn kernel_path(name: &str) -> PathBuf {
    match std::env::var_os("HSA_RS_TEST_KERNELS") {
        Some(folder) => Path::new(&folder).join(name),
        None => Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("kernels")
            .join(name),
    }
}

/// The contents of a file in `tests/kernels`.
pub fn kernel_file(name: &str) -> Vec<u8> {
    std::fs::read(kernel_path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// The code object for `gpu` in a file of `tests/kernels`.
pub fn code_object(gpu: &Agent, name: &str) -> CodeObject {
    let isas = gpu.isas().unwrap();
    let targets: Vec<_> = isas.iter().map(|isa| isa.target().clone()).collect();
    let max_version = gpu.runtime().max_code_object_version();
    hsa_object::select(&kernel_file(name), &targets, max_version)
        .unwrap()
        .remove(0)
}

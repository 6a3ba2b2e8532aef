//! amdkfd, AMD's kernel driver for compute, as a library to preload. An unmodified ROCr, and HIP or
//! libomptarget above it, then run on the simulated GPUs of `hsa-sim-gpu`.
//!
//! `preload` takes over the calls that are meant for the driver, `process` starts a `driver` on the
//! first of them, and that hands each ioctl to `memory`, `events` or `queues`. `docs/rocr.md` lists
//! the variables, and the functions that tests and benchmarks can call.

mod abi;
mod chip;
mod code_objects;
mod device_file;
mod driver;
mod events;
mod failures;
mod memory;
mod preload;
mod process;
mod queues;
mod settings;
mod topology;

/// Stands for the kernel's log: the interface has no way to pass a message up.
fn log(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("hsa-sim-driver: {message}\n").as_bytes());
}

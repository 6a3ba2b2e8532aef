//! Helpers for the suite in `tests/suite`.
//!
//! The suite runs on the embedded simulator, or on ROCr under `cargo xtask with-rocr`. Its tests
//! share one process, so any that causes a fault, injects a failure, shuts down or sets a variable
//! goes in [`isolated`].

pub mod driver;

mod backend;
mod expect;
mod hold;
mod kernels;
mod log;
#[cfg(doctest)]
mod misuses;
mod printed;
mod process;
mod raw;

pub use backend::{
    KEEP_SCRATCH, chip, chip_number, gpu, init, rocr_before, rocr_serves_ipc, rocr_version, runtime,
};
pub use expect::{PATIENCE, assert_error, wait_until};
pub use hold::{assert_no_violations, hold_work};
pub use kernels::{code_object, kernel_file, kernel_path};
pub use log::Log;
pub use printed::Printed;
pub use process::{Outcome, Rerun, isolated};
pub use raw::RawLaunch;

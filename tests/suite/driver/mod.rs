//! The simulated driver under AMD's ROCr: the machines that it can present, and its controls.
//!
//! The tests that mean nothing on another back end are marked `ignore`, and
//! `cargo xtask test-rocr` runs them.

mod beside_ucx;
mod chips;
mod controls;
mod costs;
mod limits;
mod machines;
mod no_peers;
mod refusals;
mod wave32;

use hsa_tests::driver::Driver;

fn driver() -> Driver {
    Driver::get().expect("run this under `cargo xtask with-rocr`")
}

//! The suite: one module for each topic, through the public API, unchanged on every back end.

mod backend;
mod beside_hip;
mod corpus;
mod driver;
mod failures;
mod handles;
mod hostile_files;
mod runtime;
mod sanitizer;
mod services;
mod simulator;
mod tools;

/// Runs before the harness does, so that no test can start the wrong back end by default.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_ANY_TEST: extern "C" fn() = {
    extern "C" fn init() {
        hsa_tests::init();
    }
    init
};

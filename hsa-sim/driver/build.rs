//! Lets the simulated GPUs' threads start while `dlopen` runs a constructor that waits for them.
//! `examples/link.rs` explains how.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=__cxa_thread_atexit_impl");
}

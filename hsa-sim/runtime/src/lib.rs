//! An HSA runtime over simulated gfx90a GPUs, which needs nothing installed.
//!
//! It has the functions that the `hsa` crate calls, with the behaviour of AMD's ROCr, traps
//! included. Where ROCr would crash, abort or hang, it records a violation and fails the call or
//! raises a memory fault; `hsa_status_string` then says what happened.
//!
//! [`symbol`] stands in for `dlsym`. Tests look inside through [`testing`].

mod code;
mod copy;
mod environment;
mod ledger;
mod memory;
mod node;
mod profiling;
mod queue;
mod runtime;
mod sanitizer;
mod signal;
mod status;
mod symbols;
mod system;
pub mod testing;

pub use symbols::symbol;

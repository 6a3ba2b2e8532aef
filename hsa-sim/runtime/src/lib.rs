//! An HSA runtime over simulated gfx90a GPUs, which needs nothing installed.
//!
//! It has the functions that the `hsa` crate calls, with the behaviour of AMD's ROCr, traps
//! included. Where ROCr would crash, abort or hang, it records a violation and fails the call or
//! raises a memory fault; `hsa_status_string` then says what happened.
//!
//! [`symbol`] stands in for `dlsym`. Tests look inside through [`testing`].

// In layers: each module uses only those listed above it.
mod status;

mod environment;
mod ledger;

mod node;

mod memory;

mod code;
mod engines;
mod signal;

mod faults;
mod queue;

mod runtime;

mod api;
pub mod testing;

mod symbols;

pub use symbols::symbol;

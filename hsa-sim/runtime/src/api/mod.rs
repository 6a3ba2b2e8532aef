//! The exported functions, with the rules that ROCr applies in each.

pub mod code;
pub mod copy;
pub mod memory;
pub mod node;
pub mod profiling;
pub mod queue;
pub mod sanitizer;
pub mod signal;
pub mod system;

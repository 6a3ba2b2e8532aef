//! The checks inside a kernel. They watch the interpreter through [`hsa_sim_isa::Observer`].
//!
//! 1. Make a [`KernelChecker`] for a dispatch. The threads that run it share it.
//! 2. Keep a [`GroupChecker`] beside each `Workgroup`, [`start`](GroupChecker::start) both
//!    together, and run the group under [`GroupChecker::observer`]. Show each turn's outcome to
//!    [`GroupChecker::end_turn`].
//! 3. When the group faults, [`GroupChecker::explain`] gives the [`Finding`], and
//!    [`Finding::report`] puts it into words, with lines of source.
//!
//! | Module | Finds |
//! |---|---|
//! | `race` | Conflicting accesses of two waves, to LDS or global memory, that nothing orders |
//! | `unwritten` | Results that depend on memory that nobody wrote |
//! | `buffers` | Accesses outside a buffer or a slice, after a drop, or to a read-only argument |
//! | `waits` | A register used before its `s_waitcnt` |
//! | `control` | Waves that meet at different barriers |
//!
//! Machine code does not say all that its source did: an atomic store is a plain store, for one.
//! Wherever a correct program could have compiled to what a check sees, the check stays silent.

mod buffers;
mod code;
mod control;
mod finding;
mod group;
mod kernel;
mod race;
mod report;
mod unwritten;
mod waits;

pub use buffers::{Arguments, Buffers, Slice, Ticket};
pub use finding::{Finding, Mistake};
pub use group::GroupChecker;
pub use kernel::{Checks, KernelChecker, KernelSpec};
pub use report::{CodeObject, Report, demangle};

//! Finds results that depend on memory that nobody wrote.
//!
//! Reading such memory is no mistake in itself. Programs copy padding, and load a whole tile of
//! which they then use a part. What matters is whether the value makes a difference, and the check
//! finds that out by trying. From a group's first such read on, each of its instructions is also
//! run on four replicas, in which the never-written bytes have four different values. It is a
//! mistake if a replica branches another way, uses another address in global memory, or stores
//! another value there. A store that merely copies the bytes leaves its target never-written.
//!
//! This needs no rule for any opcode, and what it reports has really been seen to differ. A group
//! that reads only what was written pays nothing for it.

mod fills;
mod log;
mod origin;
mod postponed;
mod replicas;

pub(crate) use origin::{Origin, follow};
pub(crate) use postponed::Postponed;
pub(crate) use replicas::Replicas;

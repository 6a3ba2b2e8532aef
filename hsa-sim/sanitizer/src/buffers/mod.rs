//! The buffers and arguments that a program's runtime has told of, and accesses that break them.
//!
//! To the GPU a buffer is only some bytes in a larger allocation, which a caching allocator hands
//! out again and again. The runtime says what it has handed out, and this checks against that.

mod access;
mod buffer;
mod registry;
mod ticket;
mod written;

pub(crate) use access::{Regions, overrun};
pub(crate) use buffer::Buffer;
pub use buffer::{Arguments, Slice};
pub use registry::Buffers;
pub use ticket::Ticket;

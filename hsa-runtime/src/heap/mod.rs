//! Untyped memory: blocks, and the caches that recycle them.

mod bins;
mod block;
mod cache;
mod exposure;
mod growth;

pub use bins::MemoryStats;
pub(crate) use block::{Backing, Block, Home, OwnedBlock, Requester};
pub(crate) use cache::Caches;
pub(crate) use exposure::Exposures;
pub(crate) use growth::Growth;

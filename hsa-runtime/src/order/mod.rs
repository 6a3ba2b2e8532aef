//! The rules of order, with no HSA type, lock or thread in them.
//!
//! - [`hazards`] says which earlier work an access to memory must follow.
//! - [`visibility`] says which fences the work needs for its data.
//! - [`failure`] says which work a failure takes, and remembers it.

mod failure;
mod hazards;
mod point;
mod segments;
#[cfg(test)]
mod tests;
mod visibility;

pub(crate) use failure::{Failures, finished_before};
pub use hazards::Access;
pub(crate) use hazards::{Hazards, Refusal};
pub(crate) use point::{Dependencies, Dependency, Need, Point, StreamId};
pub(crate) use visibility::{Footprint, Locality, NO_EPOCH, Visibility};

//! Finds conflicting accesses of two waves that nothing orders, whichever came first in this run.
//!
//! A shadow of memory remembers who last wrote each byte and two of those who have read it since.
//! Each new access is compared with these, and `order` says whether the earlier one happens before
//! it. The lanes of a wave run in step, so they never race with each other.

mod flags;
mod global;
mod idioms;
mod lds;
mod offsets;
mod order;
mod page;
mod speculation;
mod stores;

pub(crate) use flags::Site;
pub(crate) use global::{GlobalShadow, Race};
pub(crate) use lds::{Judge, LdsShadow};
pub(crate) use offsets::Offsets;
pub(crate) use order::{Accessor, Kind, Ordering};
pub(crate) use speculation::Speculation;
pub(crate) use stores::HeldRaces;

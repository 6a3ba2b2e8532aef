//! The strict checks. Each keeps only what unfinished work and live memory need.

mod buffers;
mod claims;
mod clock;
mod deadlock;
mod fences;
mod footprint;
mod host_stores;
mod image;
mod launch;
mod shadow;
mod signals;

pub(crate) use buffers::Annotations;
pub use buffers::{ArgumentBlock, enter_ticket};
pub(crate) use claims::Claims;
pub(crate) use clock::Clock;
pub(crate) use fences::{FenceTimes, Fences, Scope};
pub(crate) use footprint::{Footprint, Habits};
pub(crate) use host_stores::Cached;
pub(crate) use image::{Images, Kernel};
pub(crate) use launch::Arguments;
pub(crate) use shadow::Shadow;
pub(crate) use signals::Signals;

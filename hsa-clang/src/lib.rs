//! Finds the installed clang and drives it to make AMD GPU code objects.
//!
//! This is the part that `hsa-build` and `hsa-runtime` share. It has no stable API: use those.

#![forbid(unsafe_code)]

mod compile;
mod depfile;
mod find;
mod link;
mod merge;
mod missing;
mod tool;

pub use compile::{Compiled, Container, Job, Language};
pub use depfile::prerequisites;
pub use find::Clang;
pub use link::Unlinked;
pub use tool::Error;

//! Reads and validates AMD GPU code objects and their containers, without a GPU.
//!
//! Files are known by content: ELF code objects (v4 to v6), clang offload bundles, plain or
//! compressed, OpenMP offload binaries, and host libraries or programs that embed either.
//!
//! - [`images`] lists what a file holds.
//! - [`select`] chooses the images that suit a GPU, and returns them as [`CodeObject`]s.
//! - [`Library`] holds the same choice, and finds kernels and variables in it by name.
//!
//! ROCr's loader trusts its input, so a `CodeObject` exists only once everything that the loader
//! reads has been checked. The machine code itself is not checked. No input makes this crate
//! panic, and what it refuses for size is stated in [`limits`].
//!
//! ```no_run
//! let file = std::fs::read("kernels.hsaco")?;
//! let gpu = "gfx90a:sramecc+:xnack-".parse()?;
//! for code in hsa_object::select(&file, &[gpu], 6)? {
//!     for kernel in code.kernels() {
//!         println!("{} takes {} arguments", kernel.demangled_name(), kernel.args().len());
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod argument;
mod code_object;
mod container;
mod elf;
mod error;
mod format;
mod grid_sync;
mod identity;
mod image;
mod kernel;
mod library;
pub mod limits;
mod names;
mod occupancy;
mod select;
mod target;
mod types;
mod variable;

pub use argument::{Arg, ArgKind, HiddenArg, HiddenKind};
pub use code_object::CodeObject;
pub use container::images;
pub use error::{Error, ErrorKind, Result};
pub use image::{Image, ImageKind};
pub use kernel::{Kernel, KernelKind};
pub use library::Library;
pub use names::find_kernel;
pub use occupancy::{Occupancy, Registers};
pub use select::{check, select, select_unlinked};
pub use target::TargetId;
pub use types::{Access, ArgType, Scalar};
pub use variable::Variable;

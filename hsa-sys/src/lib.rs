//! Raw bindings to AMD's HSA runtime, ROCr, which is loaded at run time.
//!
//! Types and constants have their C names. Enums are plain integers, so a value from a newer ROCr
//! is never undefined behaviour. Functions are the fields of [`Api`]. Nothing is linked: one binary
//! builds without ROCm and runs on ROCm 5.2 and later.
//!
//! The names are those of ROCr 7.2. A type that 6.3 already had keeps its definition of then,
//! which later releases still accept.
//!
//! ```no_run
//! let library = hsa_sys::Library::open()?;
//! // SAFETY: `hsa_init` has no preconditions.
//! let status = unsafe { (library.api().hsa_init)() };
//! assert_eq!(status, hsa_sys::HSA_STATUS_SUCCESS);
//! # Ok::<(), hsa_sys::LoadError>(())
//! ```

mod api;
mod library;
mod sanitizer;
#[allow(
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unpredictable_function_pointer_comparisons,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
mod generated {
    pub mod newer_types;
    pub mod types;
}

pub use api::{Api, MissingFunction, Optional};
pub use generated::{newer_types::*, types::*};
pub use library::{Library, LoadError};
pub use sanitizer::*;

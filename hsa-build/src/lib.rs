//! Compiles AMD GPU kernels from `build.rs`, embeds them, and generates their Rust signatures.
//!
//! ```no_run
//! // build.rs
//! fn main() -> Result<(), hsa_build::Error> {
//!     hsa_build::Build::new("kernels/saxpy.cl").target("gfx90a").compile()?;
//!     Ok(())
//! }
//! ```
//!
//! The crate that it builds depends on `hsa-runtime`, and takes the result in with
//! `mod saxpy { include!(concat!(env!("OUT_DIR"), "/saxpy.rs")); }`. That module has:
//!
//! - `CODE`, the bytes to pass to `Device::load`;
//! - a function for each kernel, which looks it up in the loaded module;
//! - a type for each kernel, whose `launch` method has the kernel's own parameters.
//!
//! The count, kinds and sizes of the arguments are always checked when the program is compiled.
//! So are their types, and whether a buffer must be `&mut`, unless the file is prebuilt and does not
//! record them. Each generated function's documentation says what is checked of each argument.

#![forbid(unsafe_code)]

mod build;
mod declarations;
mod error;
mod generate;

pub use build::Build;
pub use error::Error;

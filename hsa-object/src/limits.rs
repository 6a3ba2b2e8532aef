//! What this crate refuses for its size, with [`ErrorKind::LimitExceeded`].
//!
//! Sizes are compared as a file declares them, before anything is decompressed or allocated.
//! Later releases may raise them.

use std::fmt::Display;

use crate::{Error, ErrorKind, Result};

/// Bytes in one image. Compressed bundles are read an image at a time, so this also bounds memory.
pub const IMAGE_BYTES: u64 = 2 << 30;
/// Bytes that all the compressed bundles of one file expand to.
pub const DECOMPRESSED_BYTES: u64 = 32 << 30;
/// Bytes of history that a zstd stream may ask its reader to keep. Clang asks for at most this.
pub const ZSTD_WINDOW_BYTES: u64 = 128 << 20;
/// Entries in one bundle or offload binary.
pub const BUNDLE_ENTRIES: u64 = 1024;
/// Images in one file.
pub const IMAGES: u64 = 100_000;
/// Bytes that a code object occupies once loaded, with its global variables. HSA reports their
/// sizes in 32 bits.
pub const LOADED_BYTES: u64 = u32::MAX as u64 - 1;
/// Levels of nesting in a code object's metadata. Compilers write five.
pub const METADATA_DEPTH: u64 = 32;
/// Bytes of metadata in one code object. A kernel takes one to five KiB.
pub const METADATA_BYTES: u64 = 128 << 20;
/// Kernels, and printf formats, in one code object.
pub const METADATA_ENTRIES: u64 = 1 << 20;
/// Bytes in one kernel's arguments, hidden ones included.
pub const KERNARG_BYTES: u64 = 128 << 10;

pub(crate) fn enforce(what: impl Display, found: u64, limit: u64) -> Result<()> {
    enforce_with_remedy(what, found, limit, "build it in smaller parts")
}

pub(crate) fn enforce_kernarg_size(kernel: &str, size: u64) -> Result<()> {
    enforce_with_remedy(
        format_args!("the size of the arguments of kernel {kernel}"),
        size,
        KERNARG_BYTES,
        "pass the large ones in a buffer",
    )
}

fn enforce_with_remedy(what: impl Display, found: u64, limit: u64, remedy: &str) -> Result<()> {
    if found <= limit {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::LimitExceeded,
        format!(
            "{what} is {found}, over the limit of {limit}; if the file is not damaged, {remedy}"
        ),
    ))
}

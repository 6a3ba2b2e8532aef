//! Tells the runtime's sanitizer of buffers, where it has one. On a GPU each call is one test.

use std::panic::Location;

use hsa::Sanitizer;

use super::Lease;
use crate::heap::{Block, Home};

/// The first `size` bytes of a block have become a buffer, at `site` if it is the user's.
#[cold]
pub(super) fn allocated(
    sanitizer: Sanitizer,
    block: &Block,
    size: usize,
    site: Option<&Location<'_>>,
) {
    // The host writes to its own memory unseen.
    let is_unwritten = block.home == Home::Device && site.is_some();
    let bytes = block.address..block.address + size as u64;
    sanitizer.allocated(bytes, block.size, site, is_unwritten);
}

/// A block is about to go back to its cache.
pub(super) fn dropped(sanitizer: Option<Sanitizer>, block: &Block) {
    // Any other block may be a wrapper around part of a buffer that lives on.
    if let Some(sanitizer) = sanitizer.filter(|_| block.is_pooled) {
        sanitizer.dropped(block.address);
    }
}

impl Lease {
    /// Notes that a kernel may be given the address in some other way than as a tracked argument.
    #[inline]
    pub(crate) fn note_handed_out(&self) {
        if let Some(sanitizer) = self.device.context().sanitizer {
            sanitizer.handed_out(self.address());
        }
    }

    /// Notes that another process or device may write to it, unseen.
    pub(crate) fn note_shared(&self) {
        if let Some(sanitizer) = self.device.context().sanitizer {
            sanitizer.shared(self.address());
        }
    }
}

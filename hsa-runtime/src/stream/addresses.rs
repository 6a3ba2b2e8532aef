//! Memory for programs that hold plain addresses, whose uses no buffer can track.

use bytemuck::Pod;
use hsa::Result;

use super::Stream;
use crate::device::Device;
use crate::heap::{Home, Requester};
use crate::memory::{Buffer, Lease, SharedSlice, Slice, byte_size};
use crate::order::Access;

impl Device {
    /// Allocates `len` elements with unspecified values, which no work uses any more.
    ///
    /// So any stream may use them at once, even through [`Buffer::as_ptr`]. Where uses are
    /// tracked, [`Stream::alloc`] is better, since it can recycle memory sooner.
    ///
    /// # Errors
    ///
    /// As for [`Stream::alloc`].
    #[track_caller]
    #[doc(alias = "hipMalloc")]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let lease = Lease::allocate(
            self,
            Home::Device,
            byte_size::<T>(len)?,
            Requester::Host,
            None,
        )?;
        Ok(Buffer::new(lease, len))
    }
}

impl Stream {
    /// Takes back the address that [`Buffer::as_ptr`] has handed out, for the whole allocation.
    /// Once dropped, the memory is then reused after this stream's work so far, where it would
    /// have waited for that of every stream.
    ///
    /// # Errors
    ///
    /// It is refused during a capture.
    ///
    /// # Safety
    ///
    /// Every untracked use of the address must be ordered before this point of the stream.
    #[doc(alias = "hipFreeAsync")]
    pub unsafe fn revoke_ptr<T: Pod>(&self, memory: &SharedSlice<T>) -> Result<()> {
        self.submitter.refuse_capture("take back an address")?;
        let last_use = self.submitter.record()?;
        let Some(block) = Slice::from(memory).view.lease.block() else {
            return Ok(());
        };
        if let Some(point) = last_use {
            let mut hazards = block.tracker.lock();
            hazards.commit(self.submitter.id(), 0..block.size, Access::Read, point);
        }
        (self.device.exposures()).revoke(block, self.device.context());
        Ok(())
    }
}

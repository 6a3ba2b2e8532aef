//! Fine-grained host memory that a kernel may write at any moment, so it is only ever seen as atomics.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};

use hsa::{Agent, Allocation, PoolKind, Result};

pub(super) struct SharedMemory(Allocation);

impl SharedMemory {
    /// Allocates `len` bytes near `gpu`, and zeroes the first `zeroed` of them.
    pub fn new(gpu: &Agent, len: usize, zeroed: usize) -> Result<Self> {
        let pool = gpu.nearest_cpu()?.pool(PoolKind::Fine)?;
        let allocation = pool.allocate_for(len, &[gpu])?;
        // SAFETY: the allocation is host memory of `len` bytes that nobody else knows of yet.
        unsafe { (allocation.address() as *mut u8).write_bytes(0, zeroed.min(len)) };
        Ok(Self(allocation))
    }

    /// # Safety
    ///
    /// No kernel and no other thread may be using these bytes.
    pub unsafe fn fill(&self, range: Range<usize>, byte: u8) {
        assert!(range.start <= range.end && range.end <= self.0.len());
        let start = (self.address() as usize + range.start) as *mut u8;
        // SAFETY: the range is inside the allocation, and the caller has it to itself.
        unsafe { start.write_bytes(byte, range.len()) };
    }

    pub fn address(&self) -> u64 {
        self.0.address()
    }

    pub fn u32_at(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: `place` checks bounds and alignment, and the memory lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.place(offset)) }
    }

    pub fn u64_at(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: as in `u32_at`. Each protocol gives a field one width, so accesses are not mixed.
        unsafe { AtomicU64::from_ptr(self.place(offset)) }
    }

    /// Callers refuse a bad index from the device first; this is the second line of defence.
    fn place<T>(&self, offset: usize) -> *mut T {
        assert!(
            offset.is_multiple_of(size_of::<T>())
                && offset / size_of::<T>() < self.0.len() / size_of::<T>()
        );
        (self.address() as usize + offset) as *mut T
    }
}

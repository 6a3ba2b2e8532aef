//! A queue's doorbell. Ringing it is a plain store, so it has to be polled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*};

use hsa_sim_gpu::Extent;

/// Doorbells in a GPU's page, and so the most queues in a process.
pub const SLOTS: u32 = 1024;

/// So many have 128 bytes to themselves.
const SPREAD: u32 = 64;
const SILENT: u64 = u64::MAX;

pub struct Doorbell {
    page: Arc<Extent>,
    offset: u64,
}

impl Doorbell {
    pub fn new(page: Arc<Extent>, slot: u32) -> Self {
        // Real doorbells are uncached. These are spread out, or threads that ring different ones
        // would contend for a cache line.
        let offset = u64::from(slot % SPREAD * (SLOTS / SPREAD) + slot / SPREAD) * 8;
        assert!(offset < page.size());
        let doorbell = Self { page, offset };
        doorbell.word().store(SILENT, SeqCst);
        doorbell
    }

    /// Where it lies in the device file.
    pub fn file_offset(&self) -> u64 {
        self.page.offset() + self.offset
    }

    /// The last value stored since the previous call, if there is one.
    pub fn take(&self) -> Option<u64> {
        (self.word().load(Relaxed) != SILENT).then(|| self.word().swap(SILENT, SeqCst))
    }

    fn word(&self) -> &AtomicU64 {
        // SAFETY: `new` checked that the word lies in the page, which `self` keeps mapped.
        unsafe { AtomicU64::from_ptr(self.page.as_ptr().add(self.offset as usize).cast()) }
    }
}

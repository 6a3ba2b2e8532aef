//! A buffer object: memory with no address yet, which handles, mappings and descriptors refer to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hsa_sim_gpu::{BlockSpec, Description, Extent, MAX_GPUS, Place};

use crate::abi::{EINVAL, ENOMEM, Result};

pub struct BufferObject {
    pub extent: Arc<Extent>,
    pub description: Description,
    /// `None` for host memory, and for the memory of another process.
    pub _charge: Option<Charge>,
}

/// The bytes of each GPU's VRAM that are in use.
#[derive(Default)]
pub struct Vram([AtomicU64; MAX_GPUS]);

/// Bytes counted against a GPU until this is dropped.
pub struct Charge {
    vram: Arc<Vram>,
    gpu: usize,
    bytes: u64,
}

impl BufferObject {
    pub fn is_vram(&self) -> bool {
        self.description.place != Place::Host
    }

    /// A block that shows `len` bytes from `offset` at `address`.
    pub fn block(&self, address: u64, offset: u64, len: u64) -> Result<BlockSpec> {
        super::check_pages(address, len)?;
        Ok(BlockSpec {
            address,
            len,
            place: self.description.place,
            fine: self.description.fine,
            read_only: false,
            name: "driver allocation",
            backing: self.extent.backing(offset, len).ok_or(EINVAL)?,
        })
    }
}

impl Vram {
    pub fn used(&self, gpu: usize) -> u64 {
        self.0[gpu].load(Relaxed)
    }

    pub fn charge(self: &Arc<Self>, gpu: usize, bytes: u64, capacity: u64) -> Result<Charge> {
        let add = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= capacity);
        self.0[gpu]
            .fetch_update(Relaxed, Relaxed, add)
            .map_err(|_| ENOMEM)?;
        let vram = self.clone();
        Ok(Charge { vram, gpu, bytes })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.vram.0[self.gpu].fetch_sub(self.bytes, Relaxed);
    }
}

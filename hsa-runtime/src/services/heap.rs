//! The host's half of device `malloc`: the allocator's state, and the blocks that it asks for.

use std::collections::HashMap;
use std::sync::Arc;

use hsa::{Agent, Allocation, ErrorKind, PoolKind, Result};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::malformed;

/// The size of `hidden_heap_v1`. All zeros is an empty heap.
const STATE_BYTES: usize = 128 << 10;
/// Device allocators find a slab's header by masking an address.
const SLAB_BYTES: usize = 2 << 20;
/// They tell a block of ours from a piece of a slab by its being page-aligned.
const PAGE_BYTES: usize = 4096;

/// Frees the device's cached memory, and says whether there was any.
pub(super) type Reclaim = Arc<dyn Fn() -> bool + Send + Sync>;

pub(super) struct Heap {
    agent: Agent,
    reclaim: Reclaim,
    state: OnceCell<Allocation>,
    blocks: Mutex<HashMap<u64, Allocation>>,
}

impl Heap {
    pub fn new(agent: &Agent, reclaim: Reclaim) -> Self {
        Self {
            agent: agent.clone(),
            reclaim,
            state: OnceCell::new(),
            blocks: Mutex::default(),
        }
    }

    pub fn prepare(&self, write: &dyn Fn(u64, &[u8]) -> Result<()>) -> Result<()> {
        self.state.get_or_try_init(|| {
            let state = self.block(STATE_BYTES)?;
            match write(state.address(), &vec![0; STATE_BYTES]) {
                Ok(()) => Ok(state),
                Err(error) => {
                    let reason = "the copy that zeroes a device heap failed and may still run";
                    self.agent.runtime().keep(state, reason);
                    Err(error)
                }
            }
        })?;
        Ok(())
    }

    pub fn state_address(&self) -> Option<u64> {
        self.state.get().map(Allocation::address)
    }

    /// Returns null on failure, as `malloc` does.
    pub fn allocate(&self, bytes: u64) -> u64 {
        match self.aligned_block(bytes as usize) {
            Ok((address, block)) => {
                self.blocks.lock().insert(address, block);
                address
            }
            Err(error) => {
                tracing::warn!(bytes, %error, "device malloc returns null");
                0
            }
        }
    }

    fn aligned_block(&self, bytes: usize) -> Result<(u64, Allocation)> {
        let alignment = if bytes >= SLAB_BYTES {
            SLAB_BYTES
        } else {
            PAGE_BYTES
        };
        let mut block = self.block(bytes.max(1))?;
        // ROCr usually aligns like this, but does not promise to.
        if block.address() % alignment as u64 != 0 {
            drop(block);
            block = self.block(bytes.saturating_add(alignment))?;
        }
        Ok((block.address().next_multiple_of(alignment as u64), block))
    }

    fn block(&self, bytes: usize) -> Result<Allocation> {
        let pool = self.agent.pool(PoolKind::Coarse)?;
        match pool.allocate(bytes) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && (self.reclaim)() => {
                pool.allocate(bytes)
            }
            outcome => outcome,
        }
    }

    pub fn free(&self, address: u64) -> Result<()> {
        let block = self.blocks.lock().remove(&address);
        match block {
            Some(block) => block.close(),
            None if address == 0 => Ok(()),
            None => Err(malformed(format_args!(
                "it freed {address:#x}, which device malloc did not return or which is already free"
            ))
            .remedy("free each pointer from device malloc once, and no other")),
        }
    }
}

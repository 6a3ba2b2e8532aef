//! Blocks of the machine's address space that the runtime owns.

use std::sync::Arc;

use hsa_sim_gpu::{Block, Halted, Machine, PAGE};
use hsa_sys::HSA_STATUS_ERROR_OUT_OF_RESOURCES;
use memmap2::{MmapMut, MmapOptions};

use crate::status::{Failure, Result};

/// A block that is unmapped when this is dropped.
pub struct Region {
    machine: Arc<Machine>,
    pub block: Arc<Block>,
    freed: bool,
}

impl Region {
    pub fn new(machine: &Arc<Machine>, block: Arc<Block>) -> Self {
        Self {
            machine: machine.clone(),
            block,
            freed: false,
        }
    }

    pub fn address(&self) -> u64 {
        self.block.address()
    }

    pub fn size(&self) -> u64 {
        self.block.end() - self.block.address()
    }

    /// Unmaps it on the program's behalf, which is a violation if work in flight names it.
    pub fn free(&mut self) -> std::result::Result<(), Halted> {
        self.freed = true;
        self.machine.free(&self.block)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if !self.freed {
            self.machine.memory().remove(&self.block);
        }
    }
}

/// Untouched zero pages, and a spare one that keeps the next mapping from being a neighbour.
pub fn host_pages(len: u64) -> Result<MmapMut> {
    let mut options = MmapOptions::new();
    options.len((len.next_multiple_of(PAGE) + PAGE) as usize);
    let pages = options.no_reserve_swap().map_anon();
    pages.map_err(|error| Failure::new(HSA_STATUS_ERROR_OUT_OF_RESOURCES, error))
}

//! Exports that lie in the same block of ROCr's.
//!
//! When ROCr 7 shares by dma-bufs, it keeps a token with the whole block and puts it in each handle.
//! Freeing any allocation that was exported wipes the token, and no other handle of that block can be
//! opened any more. So such an allocation is freed only once its block has no export.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::runtime::health;
use crate::{Result, lock};

/// ROCr cuts allocations of up to this size from blocks that it keeps and reuses (`SimpleHeap` in
/// simple_heap.h). A larger one goes back to the driver, which counts its importers.
pub(super) const BLOCK_SIZE: usize = 2 << 20;

/// By their address in units of the size. It is locked over each call that uses a token.
static BLOCKS: Mutex<BTreeMap<u64, Block>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Block {
    exports: usize,
    frees: Vec<Box<dyn FnOnce() -> Result<()> + Send>>,
}

/// Keeps the token of a block, until it is dropped.
#[derive(Debug)]
pub(super) struct Token(u64);

impl Token {
    /// Has `export` export the allocation at `address`.
    pub(super) fn take(address: u64, export: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (mut blocks, number) = (lock(&BLOCKS), address / BLOCK_SIZE as u64);
        export()?;
        blocks.entry(number).or_default().exports += 1;
        Ok(Self(number))
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        if health::is_forked() {
            return;
        }
        let mut blocks = lock(&BLOCKS);
        let block = blocks.entry(self.0).or_default();
        block.exports -= 1;
        if block.exports == 0 {
            for free in std::mem::take(&mut block.frees) {
                // A failure has been put on record.
                _ = free();
            }
            blocks.remove(&self.0);
        }
    }
}

/// Has `free` free the allocation at `address`, now or with the last export of its block.
pub(crate) fn free_exported(
    address: u64,
    free: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    let mut blocks = lock(&BLOCKS);
    let Some(block) = blocks.get_mut(&(address / BLOCK_SIZE as u64)) else {
        return free();
    };
    block.frees.push(Box::new(free));
    Ok(())
}

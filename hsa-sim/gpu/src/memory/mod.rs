//! The address space that all GPUs share, and each GPU's right to its parts.

mod backing;
mod block;
mod file;
mod svm;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

pub use backing::{Backing, POISON};
pub(crate) use block::Pin;
pub use block::{Block, BlockSpec, GpuSet, Place};
pub use file::{Description, Extent, ExtentId, ExtentSource, MemoryFile};
pub use svm::{SvmAccess, SvmAttributes, SvmError, SvmFlags, SvmSummary, is_mapped};

use crate::abi::{AmdQueue, AmdSignal};
use crate::lane::Work;
use crate::{Check, Halted, Machine, Violation};

/// The size of a page.
pub const PAGE: u64 = 4096;
/// How many freed blocks are remembered, to name them in a fault.
const REMEMBERED: usize = 1024;
/// How far from a block an address is still described by it.
const NEAR: u64 = 1 << 20;

/// Every block, by its address on the GPUs.
#[derive(Default)]
pub struct AddressSpace {
    blocks: RwLock<BTreeMap<u64, Arc<Block>>>,
    freed: Mutex<VecDeque<block::Label>>,
    serial: AtomicU64,
    xnack: AtomicBool,
}

/// A block was empty, or overlapped another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the address range is empty or already in use")]
pub struct Overlap;

/// A structure that can be laid over memory which others change.
///
/// # Safety
///
/// It must consist of atomic integers alone, and need at most 64 bytes of alignment.
pub(crate) unsafe trait Shared {}
// SAFETY: an atomic integer.
unsafe impl Shared for AtomicU32 {}
// SAFETY: an atomic integer.
unsafe impl Shared for AtomicU64 {}
// SAFETY: all its fields are atomic integers.
unsafe impl Shared for AmdSignal {}
// SAFETY: all its fields are atomic integers.
unsafe impl Shared for AmdQueue {}

impl AddressSpace {
    /// Adds a block, mapped for no GPU. [`Machine::free`] takes it out again.
    pub fn insert(&self, spec: BlockSpec) -> Result<Arc<Block>, Overlap> {
        let end = spec.address.checked_add(spec.len).ok_or(Overlap)?;
        let mut blocks = self.blocks.write();
        self.forget_svm(&mut blocks, &(spec.address..end));
        let below = blocks.range(..end).next_back();
        if spec.len == 0 || below.is_some_and(|(_, block)| block.end() > spec.address) {
            return Err(Overlap);
        }
        let block = Arc::new(Block::new(spec, self.serial.fetch_add(1, Relaxed)));
        blocks.insert(block.address(), block.clone());
        Ok(block)
    }

    /// The block that holds an address.
    pub fn find(&self, address: u64) -> Option<Arc<Block>> {
        let blocks = self.blocks.read();
        let (_, block) = blocks.range(..=address).next_back()?;
        (address < block.end()).then(|| block.clone())
    }

    /// The blocks that overlap a range, in order.
    pub fn overlapping(&self, address: u64, len: u64) -> Vec<Arc<Block>> {
        overlapping(&self.blocks.read(), &(address..address.saturating_add(len)))
    }

    /// Like [`Machine::free`], but unchecked: for the front end's own blocks.
    pub fn remove(&self, block: &Block) {
        block.set_gpus(GpuSet::NONE);
        let mut blocks = self.blocks.write();
        let address = block.address();
        if blocks.get(&address).is_some_and(|it| it.id == block.id) {
            blocks.remove(&address);
            let mut freed = self.freed.lock();
            freed.truncate(REMEMBERED - 1);
            freed.push_front(block.label);
        }
    }

    /// The block that holds an address, if the GPU may use it, kept mapped meanwhile.
    pub(crate) fn pin(&self, gpu: usize, address: u64) -> Option<Pin> {
        let block = match self.find(address) {
            Some(block) if block.svm.is_none() => block,
            known => self.find_pageable(address, known)?,
        };
        Pin::new(block, gpu)
    }

    pub(crate) fn with<T: Shared, R>(
        &self,
        gpu: usize,
        address: u64,
        action: impl FnOnce(&T) -> R,
    ) -> Option<R> {
        let pin = self.pin(gpu, address)?;
        let pointer = pin.bytes(address, size_of::<T>() as u64)?.cast::<T>();
        // SAFETY: the pin keeps the bytes alive, and any bytes are a valid `Shared`.
        (pointer.is_aligned()).then(|| action(unsafe { pointer.as_ref() }))
    }

    /// Reads as a GPU would, from one block.
    pub fn read(&self, gpu: usize, address: u64, into: &mut [u8]) -> Option<()> {
        self.pin(gpu, address)?.read(address, into)
    }

    /// Says where an address lies, in words that follow "which is".
    pub fn describe(&self, address: u64) -> String {
        if let Some(block) = self.find(address) {
            return format!("byte {} of {block}", address - block.address());
        }
        let holds = |label: &&block::Label| address.wrapping_sub(label.address) < label.len;
        if let Some(label) = self.freed.lock().iter().find(holds) {
            return format!("byte {} of {label}, now freed", address - label.address);
        }
        let blocks = self.blocks.read();
        let below = blocks.range(..=address).next_back();
        let below = below.map(|(_, block)| (address - block.end(), "past the end", block));
        let above = blocks.range(address..).next();
        let above = above.map(|(start, block)| (start - address, "before the start", block));
        match below.into_iter().chain(above).min_by_key(|near| near.0) {
            Some((0, _, block)) => format!("just past the end of {block}"),
            Some((gap, side, block)) if gap < NEAR => format!("{gap} bytes {side} of {block}"),
            _ if self.has_xnack() => "in no allocation, nor in memory that can be used so".into(),
            _ => "in no allocation (ordinary host memory must be locked first)".into(),
        }
    }
}

fn overlapping(blocks: &BTreeMap<u64, Arc<Block>>, range: &Range<u64>) -> Vec<Arc<Block>> {
    let below = blocks.range(..range.end).rev();
    let inside = below.take_while(|(_, block)| block.end() > range.start);
    let mut found: Vec<_> = inside.map(|(_, block)| block.clone()).collect();
    found.reverse();
    found
}

impl Machine {
    /// Faults on an access that the mappings do not allow.
    pub(crate) fn refuse(&self, work: &Work, verb: &str, address: u64, len: u64) -> Halted {
        let _ = self.raise(self.refusal(work.lane.gpu, &format!("{work} {verb}"), address, len));
        Halted
    }

    /// Says why the mappings do not allow an access. The message starts with `verb`.
    pub(crate) fn refusal(&self, gpu: usize, verb: &str, address: u64, len: u64) -> Violation {
        let block = self.memory.find(address);
        let (at, why) = match &block {
            Some(block) if !block.gpus().contains(gpu) => {
                (address, "; this GPU has not been allowed access to it")
            }
            Some(block) if len > block.end() - address => (block.end(), ""),
            Some(block) if block.read_only => (address, "; it is read-only"),
            Some(_) => (address, "; the address is misaligned"),
            None => (address, ""),
        };
        let place = self.memory.describe(at);
        let message = match at == address {
            true => format!("{verb} {len} bytes at {address:#x}, which is {place}{why}"),
            false => format!("{verb} {len} bytes at {address:#x}, and {at:#x} is {place}"),
        };
        let mut violation = Violation::new(Check::Mapping, gpu, at, message);
        violation.read_only = why.ends_with("read-only");
        violation
    }
}

//! The ring that holds kernel arguments until their kernels have finished.

use std::sync::atomic::{Ordering, fence};

use hsa::{Agent, Allocation, PoolKind, Result};

pub(super) const CHUNKS: usize = 4;
const CHUNK_SIZE: usize = 256 << 10;

/// Blocks start and end on cache lines, as a wave's widest scalar load does.
pub(crate) const KERNARG_ALIGN: usize = 64;
/// A line of the L2 cache, which holds VRAM and not the host's argument memory. If two blocks shared
/// one, the first kernel would bring in what lay there before the second block was written.
const VRAM_ALIGN: u64 = 128;
/// The largest argument block of one kernel.
pub(crate) const MAX_KERNARG_SIZE: usize = CHUNK_SIZE / 2;

/// Waves read their arguments at any time, so a chunk is reused only after a checkpoint behind its
/// last kernel. That costs one packet for each chunk, and nothing for each launch.
#[repr(C)] // What a launch touches comes first.
pub(super) struct KernargRing {
    /// The first free address, which suits [`KERNARG_ALIGN`], and the end of its chunk.
    next: u64,
    end: u64,
    is_in_vram: bool,
    chunk: usize,
    /// For each chunk, the last packet that uses it.
    used_until: [u64; CHUNKS],
    memory: Allocation,
}

impl KernargRing {
    /// `in_vram` overrides what the chip prefers. Without a large BAR it is the host's memory anyway.
    pub(super) fn new(agent: &Agent, in_vram: Option<bool>) -> Result<Self> {
        let (cpu, vram) = (agent.nearest_cpu()?, agent.pool(PoolKind::Coarse)?);
        let in_vram = in_vram.unwrap_or(agent.chip().prefers_kernargs_in_vram());
        let is_in_vram = in_vram && vram.is_reachable_from(&cpu)?;
        let memory = if is_in_vram {
            vram.allocate_kernargs(CHUNKS * CHUNK_SIZE)?
        } else {
            let pool = cpu.pool(PoolKind::Kernarg)?;
            pool.allocate_for(CHUNKS * CHUNK_SIZE, &[agent])?
        };
        Ok(Self {
            is_in_vram,
            next: memory.address(),
            end: memory.address() + CHUNK_SIZE as u64,
            chunk: 0,
            used_until: [0; CHUNKS],
            memory,
        })
    }

    /// Whether the current chunk has room for a block of this size and alignment.
    #[inline(always)]
    pub(super) fn fits(&self, (size, align): (usize, usize)) -> bool {
        self.start(align) + size as u64 <= self.end
    }

    /// The packet that must finish before [`next_chunk`](Self::next_chunk).
    pub(super) fn next_chunk_used_until(&self) -> u64 {
        self.used_until[(self.chunk + 1) % CHUNKS]
    }

    /// Leaves the current chunk to the packets up to `submitted`.
    pub(super) fn next_chunk(&mut self, submitted: u64) {
        self.used_until[self.chunk] = submitted;
        self.chunk = (self.chunk + 1) % CHUNKS;
        self.next = self.memory.address() + (self.chunk * CHUNK_SIZE) as u64;
        self.end = self.next + CHUNK_SIZE as u64;
    }

    /// A new block, if it [fits](Self::fits). GPUs see it at the host's address.
    #[inline(always)]
    pub(super) fn take(&mut self, (size, align): (usize, usize)) -> Option<&mut [u8]> {
        debug_assert!(size.is_multiple_of(KERNARG_ALIGN));
        let start = self.start(align);
        if start + size as u64 > self.end {
            return None;
        }
        self.next = start + size as u64;
        // SAFETY: the range lies in the current chunk of our own allocation, which the host reaches. That chunk's
        // earlier kernels have finished, and `next` keeps the range from being handed out twice.
        Some(unsafe {
            std::hint::assert_unchecked(start != 0);
            std::slice::from_raw_parts_mut(start as *mut u8, size)
        })
    }

    #[inline(always)]
    pub(super) fn is_in_vram(&self) -> bool {
        self.is_in_vram
    }

    /// Makes sure that the latest block has reached memory before a packet names it.
    #[inline(always)]
    pub(super) fn flush(&mut self) {
        if self.is_in_vram() {
            self.read_back();
        }
    }

    /// Writes through the BAR are combined and posted, so the packet could overtake them. A read of
    /// the last byte cannot. HIP does the same (`DeviceKernelArgsReadback` in clr's rocvirtual.cpp).
    #[inline(never)]
    fn read_back(&mut self) {
        let last = (self.next - 1) as *mut u8;
        self.next = self.next.next_multiple_of(VRAM_ALIGN);
        fence(Ordering::SeqCst);
        // SAFETY: this is the last byte of the latest block, which no packet names yet.
        unsafe {
            last.write_volatile(last.read_volatile());
            fence(Ordering::SeqCst);
            last.read_volatile();
        }
    }

    /// A copy of a block that [`take`](Self::take) gave, for a kernel that will not run.
    pub(super) fn read(&self, address: u64, size: usize) -> Vec<u8> {
        debug_assert!(address + size as u64 <= self.memory.address() + self.memory.len() as u64);
        // SAFETY: the block lies in our own allocation, and its kernel has not started.
        unsafe { std::slice::from_raw_parts(address as *const u8, size) }.to_vec()
    }

    #[inline(always)]
    fn start(&self, align: usize) -> u64 {
        if align == KERNARG_ALIGN {
            return self.next;
        }
        let mask = align as u64 - 1;
        (self.next + mask) & !mask
    }
}

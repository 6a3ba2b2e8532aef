//! The ring that holds kernel arguments until their kernels have finished.

use hsa::{Agent, Allocation, PoolKind, Result};

pub(super) const CHUNKS: usize = 4;
const CHUNK_SIZE: usize = 256 << 10;

/// Blocks start and end on cache lines, as a wave's widest scalar load does.
pub(crate) const KERNARG_ALIGN: usize = 64;
/// The largest argument block of one kernel.
pub(crate) const MAX_KERNARG_SIZE: usize = CHUNK_SIZE / 2;

/// Waves read their arguments at any time, so a chunk is reused only after a checkpoint behind its
/// last kernel. That costs one packet for each chunk, and nothing for each launch.
pub(super) struct KernargRing {
    /// The first free address, and the end of its chunk.
    next: u64,
    end: u64,
    chunk: usize,
    /// For each chunk, the last packet that uses it.
    used_until: [u64; CHUNKS],
    memory: Allocation,
}

impl KernargRing {
    pub(super) fn new(agent: &Agent) -> Result<Self> {
        let pool = agent.nearest_cpu()?.pool(PoolKind::Kernarg)?;
        let memory = pool.allocate_for(CHUNKS * CHUNK_SIZE, &[agent])?;
        Ok(Self {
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
        if !self.fits((size, align)) {
            return None;
        }
        let start = self.start(align);
        self.next = start + size as u64;
        // SAFETY: the range lies in the current chunk of our own host allocation. That chunk's
        // earlier kernels have finished, and `next` keeps the range from being handed out twice.
        Some(unsafe { std::slice::from_raw_parts_mut(start as *mut u8, size) })
    }

    /// A copy of a block that [`take`](Self::take) gave.
    pub(super) fn read(&self, address: u64, size: usize) -> Vec<u8> {
        let offset = (address - self.memory.address()) as usize;
        // SAFETY: this is our own host allocation, which GPUs only read.
        let all = unsafe {
            std::slice::from_raw_parts(self.memory.address() as *const u8, self.memory.len())
        };
        all[offset..offset + size].to_vec()
    }

    #[inline(always)]
    fn start(&self, align: usize) -> u64 {
        (self.next + (align as u64 - 1)) & !(align as u64 - 1)
    }
}

//! What a workgroup needs from the machine around it.

use std::ptr::NonNull;

use crate::GridBarriers;

/// Why memory is touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    /// A load.
    Read,
    /// A store.
    Write,
    /// A read-modify-write, done with a host atomic.
    Atomic,
    /// An instruction fetch. Each executor fetches an instruction at least once in a launch.
    Fetch,
}

impl AccessKind {
    /// What a report says that a work-item does.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::Atomic => "atomically changes",
            Self::Fetch => "executes",
        }
    }
}

/// Bytes that a wave touches, every one of them. Lanes that touch adjacent bytes share an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The first byte.
    pub address: u64,
    /// At least 1. `address + len` does not overflow.
    pub len: u32,
    /// Why they are touched.
    pub kind: AccessKind,
    /// A load bypasses L1, as atomic and volatile loads do: `glc` on gfx90a, and `sc1` on gfx942.
    /// Atomic and volatile *stores* look like any other on gfx90a. On gfx942 they have `sc1`, and
    /// go through the die's L2. On a read-modify-write, it says that the old value is returned.
    pub glc: bool,
    /// A streaming access: `slc`, or `nt` on gfx942.
    pub slc: bool,
    /// Coherent at system scope: `scc`, or that scope in gfx942's `sc0` and `sc1`.
    pub scc: bool,
    /// Made through the scalar cache. Compilers widen such loads, so one may run past the end of
    /// an object, up to its alignment: kernel arguments are read up to a multiple of 16 bytes.
    pub scalar: bool,
    /// The first of the lanes that make it. For a scalar access it is 0.
    pub lane: u8,
}

/// An instruction that acts on a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheOp {
    /// `buffer_wbl2`, with `sc0 sc1` on gfx942: a release at system scope.
    WriteBackL2,
    /// gfx942's `buffer_wbl2 sc1`: a release at agent scope, which other dies need. gfx90a has one
    /// L2, and releases at that scope by waiting.
    WriteBackDie,
    /// `buffer_invl2`: with `InvalidateL1`, an acquire at system scope. gfx942's
    /// `buffer_inv sc0 sc1` is both.
    InvalidateL2,
    /// `buffer_wbinvl1`, `buffer_wbinvl1_vol`, and gfx942's `buffer_inv sc1`: an acquire at agent
    /// scope.
    InvalidateL1,
    /// `s_dcache_inv` and `s_dcache_inv_vol`.
    InvalidateScalar,
    /// `s_dcache_wb` and `s_dcache_wb_vol`.
    WriteBackScalar,
}

/// Global memory, caches and interrupts. LDS and scratch never come here.
///
/// # Safety
///
/// A pointer from [`resolve`](Self::resolve) must be valid for `len` bytes, for writing too if the
/// kind is `Write` or `Atomic`, until the next call of `resolve` or the end of
/// [`Executor::run`](crate::Executor::run). It must equal the address modulo 8, and no Rust
/// reference may cover the bytes unless they are atomics.
pub unsafe trait Memory {
    /// Finds the host bytes behind an access, which then takes place.
    ///
    /// A refusal is not yet a fault: the lanes of a shared access are tried again one by one, as
    /// they may lie in neighbouring allocations. When `run` returns a memory fault,
    /// it is for the latest refusal.
    fn resolve(&mut self, access: Access) -> Option<NonNull<u8>>;

    /// A wave has executed a cache instruction.
    fn cache(&mut self, _op: CacheOp) {}

    /// A wave has executed `s_sendmsg sendmsg(MSG_INTERRUPT)`. For a signal, `m0` is its event id.
    fn interrupt(&mut self, _m0: u32) {}

    /// The barriers that all groups share, if the queue has been given them.
    fn grid_barriers(&mut self) -> Option<&GridBarriers> {
        None
    }
}

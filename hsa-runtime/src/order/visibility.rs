//! When a packet needs a fence at system scope.
//!
//! Kernels of one GPU share its L2 cache, so fences at agent scope are enough between them. The
//! host, copy engines and other GPUs go past that cache (LLVM's AMDGPUUsage, "Memory Model
//! GFX90A"). So a kernel *releases* at system scope if it writes what they can read, and every
//! checkpoint does, for all the kernels before it. A kernel *acquires* at system scope if they may
//! have written what it reads since its queue last did so.
//!
//! A fence acts on the whole cache, so it is enough to know whether there has been any such
//! *external write*. The process counts the ones that the host has made or seen finish: that count
//! is the *epoch*. Those that only a GPU has waited for come with the dependency.

use super::hazards::Access;

/// Where memory lies, as one GPU sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Locality {
    /// Its own memory, whose address nobody else has.
    Local,
    /// Host memory whose writes are all tracked, and so advance the epoch.
    Pinned,
    /// Host memory that may change at any time.
    SharedHost,
    /// Another GPU's memory, or memory whose address has been handed out.
    SharedDevice,
}

bitflags::bitflags! {
    /// What an operation does to memory outside its GPU's own.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub(crate) struct Footprint: u8 {
        /// It touches memory that may have changed without the epoch changing.
        const ACQUIRES = 1;
        /// It writes memory that others read past this GPU's cache.
        const RELEASES = 2;
        /// Another cache may hold an old copy of what it writes.
        const EXTERNAL = 4;
        /// It writes host memory, which the host is likely to wait for.
        const WRITES_HOST = 8;
        /// A kernel that is given addresses about which nothing is known.
        const UNTRACKED = Self::ACQUIRES.bits() | Self::RELEASES.bits() | Self::EXTERNAL.bits();
    }
}

impl Footprint {
    #[inline(always)]
    pub(crate) fn add(&mut self, locality: Locality, access: Access) {
        use Locality::*;
        if matches!(locality, SharedHost | SharedDevice) {
            *self |= Self::ACQUIRES;
        }
        if access != Access::Read && locality != Local {
            *self |= Self::RELEASES | Self::EXTERNAL;
            if matches!(locality, Pinned | SharedHost) {
                *self |= Self::WRITES_HOST;
            }
        }
    }
}

/// What one hardware queue has acquired, and what it has written externally.
pub(crate) struct Visibility {
    /// The epoch at its last acquire at system scope.
    acquired: u64,
    /// Its last packet that is an external write, or that waited for one.
    last_external: u64,
}

/// An epoch that never comes, for a queue that must acquire in any case.
pub(crate) const NO_EPOCH: u64 = u64::MAX;

impl Default for Visibility {
    fn default() -> Self {
        Self {
            acquired: NO_EPOCH,
            last_external: 0,
        }
    }
}

impl Visibility {
    /// Whether there has been no external write since its last acquire.
    #[inline(always)]
    pub(crate) fn is_current(&self, epoch: u64) -> bool {
        self.acquired == epoch
    }

    /// Whether the kernel with this value must acquire at system scope.
    #[inline(always)]
    pub(crate) fn acquires(&mut self, value: u64, footprint: Footprint, epoch: u64) -> bool {
        if footprint.contains(Footprint::EXTERNAL) {
            self.last_external = value;
        }
        let is_stale = std::mem::replace(&mut self.acquired, epoch) != epoch;
        is_stale | footprint.contains(Footprint::ACQUIRES)
    }

    /// Notes that the packet with this value waits for an external write.
    pub(crate) fn waits_for_external(&mut self, value: u64) {
        self.acquired = NO_EPOCH;
        self.last_external = value;
    }

    /// Makes the next kernel acquire at system scope.
    pub(crate) fn forget_acquire(&mut self) {
        self.acquired = NO_EPOCH;
    }

    /// Whether work after the packet `completed` may include an external write.
    #[inline]
    pub(crate) fn has_external_after(&self, completed: u64) -> bool {
        self.last_external > completed
    }
}

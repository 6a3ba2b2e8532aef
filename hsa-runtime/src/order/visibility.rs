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

/// What an operation does to memory outside its GPU's own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Footprint {
    /// It touches memory that may have changed without the epoch changing.
    pub(crate) must_acquire: bool,
    /// It writes memory that others read past this GPU's cache.
    pub(crate) must_release: bool,
    /// Another cache may hold an old copy of what it writes.
    pub(crate) is_external: bool,
    /// It writes host memory, which the host is likely to wait for.
    pub(crate) writes_host: bool,
}

impl Footprint {
    /// A kernel that is given addresses about which nothing is known.
    pub(crate) const UNTRACKED: Self = Self {
        must_acquire: true,
        must_release: true,
        is_external: true,
        writes_host: false,
    };

    #[inline(always)]
    pub(crate) fn add(&mut self, locality: Locality, access: Access) {
        use Locality::*;
        let writes = access != Access::Read && locality != Local;
        self.must_acquire |= matches!(locality, SharedHost | SharedDevice);
        self.must_release |= writes;
        self.is_external |= writes;
        self.writes_host |= writes && matches!(locality, Pinned | SharedHost);
    }

    #[inline]
    pub(crate) fn join(&mut self, other: Self) {
        self.must_acquire |= other.must_acquire;
        self.must_release |= other.must_release;
        self.is_external |= other.is_external;
        self.writes_host |= other.writes_host;
    }
}

/// What one hardware queue has acquired, and what it has written externally.
#[derive(Default)]
pub(crate) struct Visibility {
    /// The epoch at its last acquire at system scope, unless it needs a new one in any case.
    acquired: Option<u64>,
    /// Its last packet that is an external write, or that waited for one.
    last_external: u64,
}

impl Visibility {
    /// Whether the kernel with this value must acquire at system scope.
    #[inline(always)]
    pub(crate) fn acquires(&mut self, value: u64, footprint: Footprint, epoch: u64) -> bool {
        if footprint.is_external {
            self.last_external = value;
        }
        let is_stale = self.acquired != Some(epoch);
        if is_stale {
            self.acquired = Some(epoch);
        }
        is_stale | footprint.must_acquire
    }

    /// Notes that the packet with this value waits for an external write.
    pub(crate) fn waits_for_external(&mut self, value: u64) {
        self.acquired = None;
        self.last_external = value;
    }

    /// Makes the next kernel acquire at system scope.
    pub(crate) fn forget_acquire(&mut self) {
        self.acquired = None;
    }

    /// Whether work after the packet `completed` may include an external write.
    #[inline]
    pub(crate) fn has_external_after(&self, completed: u64) -> bool {
        self.last_external > completed
    }
}

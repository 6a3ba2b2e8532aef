//! Accesses that do not look like flags and locks, and that programs use as such.
//!
//! A [`Kind::Flag`] races with nothing, so the pedantic check takes no store for one.

use hsa_sim_isa::{Access, Chip, LdsAccess};

use super::order::Kind;
use crate::code::Peek;
use crate::finding::lanes;
use crate::kernel::KernelChecker;

/// LLVM has no atomics of this many bytes, so libraries write them in assembly, as a store and then
/// a wait for it (`atomic_store` in rocPRIM's intrinsics/atomic.hpp).
const WIDE: usize = 16;

/// The instruction that makes an access.
pub(crate) struct Site<'a> {
    pub kernel: &'a KernelChecker,
    pub pc: u64,
    pub returns_value: bool,
    pub peek: Peek<'a>,
}

impl Site<'_> {
    /// Returns `kind`, or `Flag` for an access to global memory that is taken for one.
    #[inline]
    pub fn global_kind(&self, kind: Kind, access: Access) -> Kind {
        let is_flag = match kind {
            // Only gfx942 marks atomic stores, from agent scope up, and volatile ones.
            Kind::Write => access.glc && !access.slc && self.is_gfx942() && self.is_lenient(),
            Kind::Arithmetic => self.takes_lock(),
            Kind::Read | Kind::Flag => false,
        };
        if is_flag { Kind::Flag } else { kind }
    }

    /// The same for LDS.
    #[inline]
    pub fn lds_kind(&self, kind: Kind, access: &LdsAccess) -> Kind {
        let is_flag = match (kind, access.size) {
            (Kind::Write, WIDE) => {
                only_offset(access).is_some()
                    && self.is_lenient()
                    && self.kernel.ordering.is_awaited(self.pc, self.peek)
            }
            (Kind::Write, 4) => {
                self.kernel.spec.is_openmp && self.is_lenient() && raises_flag(access)
            }
            // Adding 0 is an old way to load atomically. OpenMP's library does not always use the value.
            (Kind::Arithmetic, _) => {
                let may_load = self.returns_value || self.kernel.spec.is_openmp;
                may_load && adds_nothing(access) || self.takes_lock()
            }
            _ => false,
        };
        if is_flag { Kind::Flag } else { kind }
    }

    /// Whether an arithmetic atomic is tried until it succeeds. A store may undo it.
    fn takes_lock(&self) -> bool {
        self.returns_value
            && self.kernel.spec.checks.race
            && self.kernel.ordering.polls(self.pc, self.peek)
    }

    fn is_gfx942(&self) -> bool {
        self.kernel.launch().dispatch().chip == Chip::Gfx942
    }

    fn is_lenient(&self) -> bool {
        self.kernel.spec.checks.race && !self.kernel.spec.pedantic.race
    }
}

fn adds_nothing(access: &LdsAccess) -> bool {
    lanes(access.lanes).all(|lane| (0..access.size).all(|i| access.stored_byte(lane, i) == 0))
}

/// Whether the lanes store 1 in a word that holds 0 or 1.
///
/// OpenMP's device library does so at a thread's first task or nested region, while other threads
/// read the word (`TeamState.HasThreadState` in LLVM's DeviceRTL/src/State.cpp). Either value suits
/// them, and the program's author could not mend it.
fn raises_flag(access: &LdsAccess) -> bool {
    let stored = |lane| u32::from_le_bytes(std::array::from_fn(|i| access.stored_byte(lane, i)));
    let old = only_offset(access).and_then(|offset| access.contents.get(offset..offset + 4));
    matches!(old, Some([0 | 1, 0, 0, 0])) && lanes(access.lanes).all(|lane| stored(lane) == 1)
}

/// The offset, if all lanes have the same.
fn only_offset(access: &LdsAccess) -> Option<usize> {
    let mut offsets = lanes(access.lanes).map(|lane| access.addresses[lane] as u32 as usize);
    let first = offsets.next()?;
    offsets.all(|offset| offset == first).then_some(first)
}

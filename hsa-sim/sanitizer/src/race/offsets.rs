//! The addresses of one LDS access, digested once for all the checks.

use hsa_sim_isa::{LANES, LdsAccess};

use crate::finding::lanes;

/// Where the lanes of an access lie in LDS.
#[derive(Clone)]
pub(crate) struct Offsets {
    /// Each lane's offset. It means something only for the lanes of `inside`.
    at: [u16; LANES],
    /// The lanes whose bytes are all in the group's LDS.
    pub inside: u64,
    /// Bytes for each lane.
    pub size: u8,
    /// Those lanes touch only whole units of 2 to this power of bytes. It is at most 2.
    pub shift: u8,
}

impl Offsets {
    /// `limit` is the size of the group's LDS, which is at most 64 KiB.
    #[inline]
    pub fn new(access: &LdsAccess, limit: u32) -> Self {
        let size = access.size as u32;
        let mut at = [0; LANES];
        let ends_by = |address: u32| address.wrapping_add(size) <= limit;
        // Usually even the inactive lanes are aligned and inside. This loop vectorises, and then no
        // lane needs a second look.
        let (mut bits, mut all_fit) = (0, true);
        for (at, &address) in at.iter_mut().zip(access.addresses) {
            *at = address as u16;
            bits |= address as u32;
            all_fit &= ends_by(address as u32);
        }
        let fits = |address: u32| address >> 16 == 0 && ends_by(address);
        let mut inside = access.lanes;
        if !all_fit || bits >> 16 != 0 || bits % 4 != 0 {
            (inside, bits) = (0, 0);
            for lane in lanes(access.lanes).filter(|&lane| fits(access.addresses[lane] as u32)) {
                inside |= 1 << lane;
                bits |= u32::from(at[lane]);
            }
        }
        Self {
            at,
            inside,
            size: size as u8,
            shift: (bits | size | 4).trailing_zeros() as u8,
        }
    }

    /// The offset, if it is the same in all lanes that are inside.
    #[inline]
    pub fn only(&self) -> Option<usize> {
        let last = self.of(self.inside.checked_ilog2()? as usize);
        lanes(self.inside)
            .all(|lane| self.of(lane) == last)
            .then_some(last)
    }

    /// The offset of a lane that is inside.
    #[inline]
    pub fn of(&self, lane: usize) -> usize {
        self.at[lane].into()
    }
}

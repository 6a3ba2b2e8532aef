//! Telling from its code or its metadata that a kernel waits for its whole grid.

use crate::{CodeObject, HiddenKind, Kernel};

/// The first word of `ds_gws_barrier` without its offset, on gfx9 and on gfx10. In the ISA guides'
/// DS encoding it is opcode 157 with the GDS bit, and opcode 29 with that bit one place further up.
const GWS_BARRIERS: [u32; 2] = [0xD93B_0000, 0xD876_0000];
/// `s_waitcnt` for everything, which LLVM puts straight after each GWS instruction.
const WAIT_FOR_ALL: u32 = 0xBF8C_0000;

impl CodeObject {
    /// Whether `kernel`, which is one of this object's, is known to hold a barrier across its whole
    /// grid, such as HIP's `grid.sync()`. One in a function that was not inlined may be missed.
    pub fn syncs_grid(&self, kernel: &Kernel) -> bool {
        let has = |kind| kernel.hidden_args().iter().any(|it| it.kind() == kind);
        // From version 5 the compiler leaves out the hidden arguments that it knows to be unused.
        // Where it knows nothing, as without optimisation, the kernel has these others too.
        let is_pruned = self.version() >= 5
            && !has(HiddenKind::DefaultQueue)
            && !(has(HiddenKind::HostcallBuffer) && has(HiddenKind::Heap));
        (is_pruned && has(HiddenKind::MultigridSync)) || self.has_gws_barrier(kernel)
    }

    fn has_gws_barrier(&self, kernel: &Kernel) -> bool {
        let code = self.bytes().get(kernel.code.clone()).unwrap_or_default();
        let (words, _) = code.as_chunks::<4>();
        words.windows(3).any(|words| {
            GWS_BARRIERS.contains(&(u32::from_le_bytes(words[0]) & 0xFFFF_0000))
                && u32::from_le_bytes(words[2]) == WAIT_FOR_ALL
        })
    }
}

//! Accesses that leave a buffer or LDS for no memory at all, and so fault before any check sees them.

use hsa_sim_isa::{AccessKind, FaultKind, LDS_APERTURE};

use crate::buffers::overrun;
use crate::finding::{Actor, Finding, Mistake};
use crate::kernel::KernelSpec;

/// How far below LDS a flat address is still taken to have a negative index.
const BELOW_LDS: u64 = 1 << 20;

/// The mistake that a fault stands for, if one of the checks would have named it. Otherwise the fault.
pub(super) fn stray(spec: &KernelSpec, fault: &FaultKind, actor: Actor) -> Finding {
    let outside_lds = |offset: i64| {
        let size = spec.launch.dispatch().group_segment_size;
        let action = format!("uses byte {offset} of the group's {size} bytes of LDS");
        (spec.checks.lds).then(|| Finding::new(Mistake::Lds, OUTSIDE_LDS, actor, action))
    };
    let found = match *fault {
        FaultKind::LdsOverflow { offset, .. } => outside_lds(offset.cast_signed()),
        FaultKind::Memory(access) if access.kind != AccessKind::Fetch => {
            match LDS_APERTURE.checked_sub(access.address) {
                Some(below @ 1..BELOW_LDS) => outside_lds(-below.cast_signed()),
                _ => overrun(spec, access, actor),
            }
        }
        _ => None,
    };
    found.map_or_else(|| Finding::fault(actor), |finding| *finding)
}

pub(super) const OUTSIDE_LDS: &str = "an access outside LDS";

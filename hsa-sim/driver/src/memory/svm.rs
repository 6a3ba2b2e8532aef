//! The attributes of the SVM ioctl, translated to and from those of the machine.

use std::ops::Range;

use hsa_sim_gpu::{AddressSpace, Place, SvmAccess, SvmAttributes, SvmError, SvmFlags};

use crate::abi::svm::*;
use crate::abi::{EINVAL, Errno, Result, SvmAttribute};
use crate::topology::{Topology, gpu_id};

/// # Safety
/// The pages stay mapped for as long as a GPU is given work on them.
pub unsafe fn set(
    memory: &AddressSpace,
    topology: &Topology,
    pages: Range<u64>,
    list: &[SvmAttribute],
) -> Result {
    // The list is checked whole before anything changes.
    apply(
        &mut memory.svm(pages.clone()).map_err(errno)?.common,
        topology,
        list,
    )?;
    let change = |attributes: &mut SvmAttributes| _ = apply(attributes, topology, list);
    // SAFETY: the caller's promise.
    unsafe { memory.change_svm(pages, change) }.map_err(errno)
}

fn apply(to: &mut SvmAttributes, topology: &Topology, list: &[SvmAttribute]) -> Result {
    let place = |id| match id {
        SYSTEM_MEMORY => Ok(Place::Host),
        id => topology.gpu(id).map(Place::Vram),
    };
    for &SvmAttribute { kind, value } in list {
        match kind {
            PREFERRED_LOCATION if value == NO_LOCATION => to.preferred = None,
            PREFERRED_LOCATION => to.preferred = Some(place(value)?),
            PREFETCH_LOCATION => to.prefetched = Some(place(value)?),
            ACCESS => to.set_access(topology.gpu(value)?, Some(SvmAccess::Migrating)),
            ACCESS_IN_PLACE => to.set_access(topology.gpu(value)?, Some(SvmAccess::InPlace)),
            NO_ACCESS => to.set_access(topology.gpu(value)?, None),
            SET_FLAGS => to.flags.insert(SvmFlags::from_bits_retain(value)),
            CLEAR_FLAGS => to.flags.remove(SvmFlags::from_bits_retain(value)),
            GRANULARITY => to.granularity = value.min(63),
            _ => return Err(EINVAL),
        }
    }
    Ok(())
}

pub fn get(
    memory: &AddressSpace,
    topology: &Topology,
    pages: Range<u64>,
    list: &mut [SvmAttribute],
) -> Result {
    let summary = memory.svm(pages).map_err(errno)?;
    let location = |place| match place {
        None => NO_LOCATION,
        Some(Place::Host) => SYSTEM_MEMORY,
        Some(Place::Vram(gpu)) => gpu_id(gpu),
    };
    for SvmAttribute { kind, value } in list {
        match *kind {
            PREFERRED_LOCATION => *value = location(summary.common.preferred),
            PREFETCH_LOCATION => *value = location(summary.common.prefetched),
            ACCESS => {
                *kind = match summary.common.access_of(topology.gpu(*value)?) {
                    Some(SvmAccess::Migrating) => ACCESS,
                    Some(SvmAccess::InPlace) => ACCESS_IN_PLACE,
                    None => NO_ACCESS,
                }
            }
            SET_FLAGS => *value = summary.common.flags.bits(),
            CLEAR_FLAGS => *value = !summary.any_flags.bits(),
            GRANULARITY => *value = summary.common.granularity,
            _ => return Err(EINVAL),
        }
    }
    Ok(())
}

fn errno(error: SvmError) -> Errno {
    match error {
        SvmError::NotMapped => Errno(libc::EFAULT),
        SvmError::InUse => Errno(libc::EADDRINUSE),
    }
}

//! A queue's priority and compute units, and the one cooperative queue of each GPU.

use std::sync::atomic::Ordering::Relaxed;

use hsa_sim_gpu::{HIGHEST_PRIORITY, NORMAL_PRIORITY};
use hsa_sys::*;

use crate::queue::QUEUE_SIZES;
use crate::runtime::{Runtime, call};
use crate::status::{Result, require};

impl Runtime {
    /// ROCr makes the queue at the first request, with the least size and no error callback, and
    /// then hands out the same one (`GpuAgent::QueueCreate`).
    pub(super) fn open_cooperative_queue(&self, gpu: usize) -> Result<u64> {
        let (address, handles) = &mut *self.queues.cooperative[gpu].lock();
        if *handles == 0 {
            self.check_queue_count(gpu)?;
            *address = self.new_queue(gpu, *QUEUE_SIZES.start(), None)?;
            let queue = self.queue(*address as *const hsa_queue_t)?;
            queue.hardware.set_cooperative(true);
            let kind = &queue.shared().kind;
            kind.store(HSA_QUEUE_TYPE_COOPERATIVE, Relaxed);
        }
        *handles += 1;
        Ok(*address)
    }

    /// Tells whether that was the last handle, so that the queue itself must go.
    pub(super) fn close_cooperative_queue(&self, gpu: usize) -> bool {
        let (_, handles) = &mut *self.queues.cooperative[gpu].lock();
        *handles = handles.saturating_sub(1);
        *handles == 0
    }
}

pub extern "C" fn hsa_amd_queue_set_priority(
    queue: *mut hsa_queue_t,
    priority: hsa_amd_queue_priority_t,
) -> hsa_status_t {
    call(|runtime| {
        let queue = runtime.queue(queue)?;
        let priority = match priority {
            HSA_AMD_QUEUE_PRIORITY_LOW => 0,
            HSA_AMD_QUEUE_PRIORITY_NORMAL => NORMAL_PRIORITY,
            HSA_AMD_QUEUE_PRIORITY_HIGH => HIGHEST_PRIORITY,
            _ => return Err(HSA_STATUS_ERROR_INVALID_ARGUMENT.into()),
        };
        require(queue.error.lock().is_none(), HSA_STATUS_ERROR_INVALID_QUEUE)?;
        queue.hardware.set_priority(priority);
        Ok(())
    })
}

pub unsafe extern "C" fn hsa_amd_queue_cu_set_mask(
    queue: *const hsa_queue_t,
    bits: u32,
    mask: *const u32,
) -> hsa_status_t {
    call(|runtime| {
        let queue = runtime.queue(queue)?;
        let valid = bits.is_multiple_of(32) && (bits == 0 || !mask.is_null());
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        queue.hardware.set_compute_units(match bits {
            0 => &[u32::MAX; 32],
            // SAFETY: the caller passes that many bits.
            _ => unsafe { std::slice::from_raw_parts(mask, bits as usize / 32) },
        });
        Ok(())
    })
}

pub unsafe extern "C" fn hsa_amd_queue_cu_get_mask(
    queue: *const hsa_queue_t,
    bits: u32,
    mask: *mut u32,
) -> hsa_status_t {
    call(|runtime| {
        let queue = runtime.queue(queue)?;
        let valid = bits != 0 && bits.is_multiple_of(32) && !mask.is_null();
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        // SAFETY: the caller has room for that many bits.
        let mask = unsafe { std::slice::from_raw_parts_mut(mask, bits as usize / 32) };
        mask.fill(0);
        for &unit in queue
            .hardware
            .compute_units()
            .iter()
            .filter(|&&unit| unit < bits)
        {
            mask[unit as usize / 32] |= 1 << (unit % 32);
        }
        Ok(())
    })
}

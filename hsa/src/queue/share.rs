//! A queue's share of its GPU: its priority and its compute units.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use hsa_sys::*;

use crate::ffi::call_optional;
use crate::{Error, ErrorKind, Queue, Result, Status, settings};

/// Whose groups a GPU starts first. No priority stops a group that has started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[doc(alias = "hsa_amd_queue_priority_t")]
pub enum Priority {
    /// After all others.
    Low,
    /// That of a new queue.
    #[default]
    Normal,
    /// Before all others, those of other processes included.
    High,
}

impl Queue {
    /// Sets the priority of the packets that have not been launched.
    #[doc(alias = "hsa_amd_queue_set_priority")]
    pub fn set_priority(&self, priority: Priority) -> Result<()> {
        let raw = match priority {
            Priority::Low => HSA_AMD_QUEUE_PRIORITY_LOW,
            Priority::Normal => HSA_AMD_QUEUE_PRIORITY_NORMAL,
            Priority::High => HSA_AMD_QUEUE_PRIORITY_HIGH,
        };
        let (api, operation) = (self.gpu.runtime().api(), "set the priority of a queue");
        self.change_share(operation, || {
            // SAFETY: the queue is live and active.
            unsafe { call_optional!(api.hsa_amd_queue_set_priority(self.raw(), raw), operation) }
        })
    }

    /// Confines the packets that have not been launched to these compute units, which are numbered
    /// from 0 to below [`Agent::compute_units`](crate::Agent::compute_units).
    ///
    /// The driver deals consecutive numbers out over the GPU's dies and shader engines, so a range
    /// is spread evenly. From gfx10, units come in pairs that start at an even number. `HSA_CU_MASK`
    /// narrows the choice further. On ROCr 7, which cannot say what that leaves, the two together
    /// are `Unsupported`.
    #[doc(alias = "hsa_amd_queue_cu_set_mask")]
    pub fn set_compute_units(&self, units: impl IntoIterator<Item = u32>) -> Result<()> {
        const OPERATION: &str = "set the compute units of a queue";
        let refuse =
            |reason: &str| Error::new(ErrorKind::InvalidArgument, OPERATION, reason).on(&self.gpu);
        let count = self.gpu.compute_units()?;
        let mut mask = vec![0_u32; count.div_ceil(32) as usize];
        for unit in units {
            if unit >= count {
                return Err(refuse(&format!(
                    "there is no unit {unit} among its {count}"
                )));
            }
            mask[unit as usize / 32] |= 1 << (unit % 32);
        }
        if mask.iter().all(|&word| word == 0) {
            return Err(refuse("with none, no kernel would ever run"));
        }
        if !self.gpu.runtime().release().reports_a_narrowed_mask()
            && settings::trimmed(settings::CU_MASK).is_some()
        {
            let reason = "this ROCr cannot tell whether HSA_CU_MASK leaves any of them";
            let error = Error::new(ErrorKind::Unsupported, OPERATION, reason);
            return Err(error.on(&self.gpu).remedy("unset HSA_CU_MASK"));
        }
        let (api, bits) = (self.gpu.runtime().api(), 32 * mask.len() as u32);
        let set = || {
            // SAFETY: the queue is live and active, and the mask has that many bits.
            unsafe {
                call_optional!(
                    api.hsa_amd_queue_cu_set_mask(self.raw(), bits, mask.as_ptr()),
                    OPERATION
                )
            }
        };
        match self.change_share(OPERATION, set) {
            Err(error) if error.kind() == ErrorKind::InvalidArgument => {
                let pairs = "from gfx10, name both units of each pair: 0 and 1, 2 and 3, and so on";
                return Err(error.remedy(pairs));
            }
            outcome => outcome?,
        }
        // SAFETY: the queue is live, and the mask has room for that many bits.
        unsafe {
            call_optional!(
                api.hsa_amd_queue_cu_get_mask(self.raw(), bits, mask.as_mut_ptr()),
                OPERATION
            )
        }?;
        if mask.iter().all(|&word| word == 0) {
            self.use_all_compute_units()?;
            return Err(refuse(
                "HSA_CU_MASK leaves none of them, so the queue now has all that it leaves",
            ));
        }
        Ok(())
    }

    /// Undoes [`set_compute_units`](Self::set_compute_units).
    pub fn use_all_compute_units(&self) -> Result<()> {
        let (api, operation) = (self.gpu.runtime().api(), "give a queue all compute units");
        let reset = || {
            // SAFETY: the queue is live and active, and no mask is passed.
            unsafe {
                call_optional!(
                    api.hsa_amd_queue_cu_set_mask(self.raw(), 0, ptr::null()),
                    operation
                )
            }
        };
        self.change_share(operation, reset)
    }

    /// Makes a reused queue as good as new.
    pub(super) fn reset_share(&self) -> Result<()> {
        if self.watch.has_own_share.load(Relaxed) {
            self.set_priority(Priority::Normal)?;
            self.use_all_compute_units()?;
            self.watch.has_own_share.store(false, Relaxed);
        }
        Ok(())
    }

    fn change_share(&self, operation: &str, change: impl FnOnce() -> Result<()>) -> Result<()> {
        self.refuse_if_cooperative(operation)?;
        // The driver gives a stopped queue's number to another, and `stop` takes this lock.
        let _not_stopping = self.watch.changing_share();
        self.check().map_err(|error| error.context(operation))?;
        self.watch.has_own_share.store(true, Relaxed);
        match change() {
            // Some releases say so when HSA_CU_MASK has narrowed a mask.
            Err(error) if error.status() == Some(Status::from_raw(HSA_STATUS_CU_MASK_REDUCED)) => {
                Ok(())
            }
            outcome => outcome.map_err(|error| error.on(&self.gpu)),
        }
    }
}

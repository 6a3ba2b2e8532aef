//! The one queue of a GPU on which all groups of a dispatch can wait for each other.

use std::sync::Arc;

use hsa_sys::*;

use super::creation;
use super::failure::Watch;
use super::hardware::HardwareQueue;
use crate::{Agent, Error, ErrorKind, Kept, Queue, Result, lock};

impl Agent {
    /// The compute units over which a dispatch on the [cooperative queue](Queue::cooperative) may
    /// spread. It is 0 if the GPU has no such queue.
    #[doc(alias = "HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES")]
    #[doc(alias = "HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT")]
    pub fn cooperative_compute_units(&self) -> Result<u32> {
        let what = "support for cooperative launches";
        if !self.is_gpu() || self.number(HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES, what)? == 0 {
            return Ok(0);
        }
        self.number(HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT, what)
    }
}

impl Queue {
    /// The GPU's cooperative queue, which has the hardware's barriers between groups (GWS) that
    /// HIP's `grid.sync()` uses. All groups of such a dispatch must fit on the GPU at once.
    ///
    /// ROCr has one for each GPU, which it shares with any HIP in the process. So its size, priority
    /// and compute units cannot be chosen, it cannot be stopped, and dropping this only waits for
    /// its packets, for at most two seconds.
    ///
    /// **ROCr aborts the process if a packet on this queue is malformed or its kernel traps**,
    /// since it gives the queue an error handler of its own.
    #[doc(alias = "HSA_QUEUE_TYPE_COOPERATIVE")]
    pub fn cooperative(gpu: &Agent) -> Result<Self> {
        const OPERATION: &str = "open the cooperative queue";
        gpu.runtime().check()?;
        if gpu.cooperative_compute_units()? == 0 {
            let error = Error::new(ErrorKind::Unsupported, OPERATION, "it has none").on(gpu);
            return Err(error.remedy(
                "use a GPU from gfx9 or gfx10.3 on, with current firmware and without HSA_CU_MASK",
            ));
        }
        let mut opened = lock(&gpu.data().queues.cooperative);
        let hardware = match *opened {
            Some(hardware) => hardware,
            None => *opened.insert(open(gpu).map_err(|error| error.context(OPERATION))?),
        };
        let mut queue = Self::assemble(gpu, hardware, Watch::new(gpu), None);
        queue.is_cooperative = true;
        Ok(queue)
    }

    pub(super) fn refuse_if_cooperative(&self, operation: &str) -> Result<()> {
        if self.is_cooperative {
            let reason = "the cooperative queue belongs to the whole process";
            return Err(Error::new(ErrorKind::Unsupported, operation, reason).on(&self.gpu));
        }
        Ok(())
    }
}

/// ROCr destroys the queue with its last handle, which not every release survives. So this one is
/// held until the runtime shuts down.
fn open(gpu: &Agent) -> Result<HardwareQueue> {
    let size = gpu.min_queue_size()?;
    let hardware = creation::create(gpu, size, HSA_QUEUE_TYPE_COOPERATIVE, &Watch::new(gpu))?;
    // As HIP does, so that packets have their times. A failure would only cost those.
    _ = hardware.enable_profiling();
    let reason = "it is the GPU's cooperative queue, which stays open";
    let kept = Kept::new(format_args!("queue {:p}", hardware.raw()), reason);
    gpu.runtime().record_quietly(kept);
    Ok(hardware)
}

/// For a shutdown. ROCr 7 crashes in its own if the queue is still open.
pub(super) fn close(gpu: &Agent) -> Result<()> {
    let Some(hardware) = lock(&gpu.data().queues.cooperative).take() else {
        return Ok(());
    };
    // A profiler's queue takes the real one with it when it is destroyed, although ROCr still owns
    // that one and crashes at its shutdown. So both stay, and ROCr is left running. The same goes
    // where destroying a queue that is still watched may never return.
    if hardware.is_intercepted() || gpu.runtime().release().may_hang_destroying_a_queue() {
        gpu.runtime().forbid_shutdown();
        return Ok(());
    }
    // SAFETY: no handle to the runtime is left, so neither is another copy of the queue.
    unsafe { hardware.destroy(None::<&Arc<Watch>>) }
        .map_err(|failure| failure.during("close the cooperative queue").on(gpu))
}

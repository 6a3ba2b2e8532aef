//! Idle queues without an owner, kept for reuse where ROCr cannot destroy them.

use std::sync::{Arc, Mutex};

use hsa_sys::hsa_agent_t;

use super::failure::Watch;
use super::hardware::HardwareQueue;
use crate::{Agent, Kept, Queue, Result, Runtime, lock};

/// What cannot be changed once a queue has run a packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shape {
    pub(super) gpu: hsa_agent_t,
    pub(super) size: u32,
    pub(super) profiling: bool,
}

#[derive(Default)]
pub(crate) struct Parked {
    idle: Mutex<Vec<(Shape, HardwareQueue, Arc<Watch>)>>,
    /// Stopped for good, each with its watch if it is ours, and to be destroyed at a shutdown.
    dead: Mutex<Vec<(HardwareQueue, Option<Arc<Watch>>)>>,
}

impl Parked {
    /// Takes note of a stopped queue that nobody will use again, on a ROCr before 6.1.
    pub(super) fn bury(&self, queue: HardwareQueue, watch: Option<Arc<Watch>>) {
        lock(&self.dead).push((queue, watch));
    }

    pub(super) fn park(&self, shape: Shape, queue: HardwareQueue, watch: Arc<Watch>) {
        lock(&self.idle).push((shape, queue, watch));
    }

    pub(super) fn take(&self, wanted: Shape) -> Option<(HardwareQueue, Arc<Watch>)> {
        let mut parked = lock(&self.idle);
        let found = parked
            .iter()
            .rposition(|(shape, _, watch)| *shape == wanted && watch.error().is_none())?;
        let (_, queue, watch) = parked.remove(found);
        Some((queue, watch))
    }

    pub(crate) fn describe(&self) -> Vec<Kept> {
        let reason = "parked for reuse, because this ROCr cannot safely destroy it";
        let kept = |(_, queue, _): &(_, HardwareQueue, _)| {
            Kept::new(format_args!("queue {:p}", queue.raw()), reason)
        };
        lock(&self.idle).iter().map(kept).collect()
    }

    /// Gives the hardware back before a shutdown. From ROCr 6.1, destroying is unsafe even now,
    /// because HIP or MPI may keep ROCr running.
    pub(crate) fn retire_all(&self, runtime: &Runtime) -> Result<()> {
        let mut results = Vec::new();
        let idle = std::mem::take(&mut *lock(&self.idle));
        for (shape, hardware, watch) in idle {
            // One that cannot be stopped stays parked, for the next attempt.
            if let Err(failure) = hardware.inactivate() {
                results.push(Err(failure.during("stop a parked queue")));
                self.park(shape, hardware, watch);
                continue;
            }
            let gpu = Agent::from_raw(runtime, shape.gpu)?;
            let queue = Queue::assemble(&gpu, hardware, watch, Some(shape));
            results.push(queue.retire_unused("this ROCr cannot safely destroy it"));
        }
        for (queue, watch) in lock(&self.dead).drain(..) {
            // SAFETY: only a ROCr before 6.1 has buried queues, and this is the stopped queue's last copy.
            let result = unsafe { queue.destroy(watch.as_ref()) };
            results.push(result.map_err(|failure| failure.during("destroy a queue")));
        }
        results.extend(runtime.agents()?.iter().map(super::cooperative::close));
        crate::Error::all(results)
    }
}

//! What becomes of a queue that is dropped: it is destroyed, parked, or stopped and left alone.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hsa_sys::{HSA_EXT_POINTER_TYPE_HSA, hsa_amd_pointer_info_t};

use super::scratch::Handler;
use crate::ffi::{self, call};
use crate::runtime::health;
use crate::{Barrier, Error, ErrorKind, Kept, Queue, Result, Signal, callback};

/// How long a dropped queue may take to finish its packets.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

impl Queue {
    pub(super) fn release(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.owned) {
            return Ok(());
        }
        health::check_not_forked()?;
        self.watch.set_listener(None);
        let was_stopped = self.is_stopped();
        let drained = self.drain();
        if self.is_cooperative {
            return drained;
        }
        if health::check().is_err() {
            self.leave("destroying a queue after a fault never returns");
            return Ok(());
        }
        let release = self.gpu.runtime().release();
        // Destroying waits for ROCr's event thread, which a callback may be running on.
        let can_destroy = !release.remembers_destroyed_queues()
            && !release.may_hang_destroying_a_queue()
            && !callback::is_inside();
        let has_failed = self.watch.error().is_some();
        if can_destroy && (drained.is_ok() || has_failed) {
            return self.destroy();
        }
        match (drained, self.shape) {
            (Ok(()), Some(shape)) => {
                tracing::debug!(node = self.gpu.node(), queue = ?self.raw(), "queue parked");
                let parked = self.gpu.runtime().parked();
                parked.park(shape, self.hardware, self.watch.clone());
                Ok(())
            }
            (Ok(()), None) => {
                self.retire("it cannot be reused, and this ROCr cannot safely destroy it")
            }
            (Err(error), _) => {
                let retired = self.retire(format_args!(
                    "it can be neither reused nor safely destroyed: {error}"
                ));
                if has_failed || was_stopped {
                    retired
                } else {
                    retired.and(Err(error))
                }
            }
        }
    }

    /// Retires a queue that has no packets in flight, where dropping it would park it.
    pub(super) fn retire_unused(mut self, reason: &str) -> Result<()> {
        self.owned = false;
        self.retire(reason)
    }

    /// Stops a queue that nobody will use again, and releases as much of it as this ROCr allows.
    fn retire(&self, reason: impl std::fmt::Display) -> Result<()> {
        let runtime = self.gpu.runtime();
        let handler = self.stop_and_settle().inspect_err(|_| {
            self.leave(&reason);
            runtime.forbid_shutdown();
        })?;
        if runtime.release().remembers_destroyed_queues() {
            self.leave(reason);
            if self.strand_scratch(handler) {
                runtime.forbid_shutdown();
            }
            return self.free_ring(handler);
        }
        // A handler that ends on a trap is the queue's only one, so nothing is left to wait for.
        let is_trap = |error: &Error| error.kind() != ErrorKind::ScratchExhausted;
        if handler == Handler::Ended && self.watch.error().is_some_and(is_trap) {
            return self.destroy();
        }
        self.leave(reason);
        let watch = self.shape.map(|_| self.watch.clone());
        runtime.parked().bury(self.hardware, watch);
        Ok(())
    }

    /// Frees the ring of a stopped queue that will never be destroyed, since it is nearly all of
    /// the queue's host memory. ROCr takes it from a pool, as it does any other block.
    fn free_ring(&self, handler: Handler) -> Result<()> {
        let (runtime, ring) = (self.gpu.runtime(), self.hardware.ring_address());
        let is_unused = runtime.release().ignores_abandoned_rings()
            && handler != Handler::Busy
            && !self.is_intercepted;
        let is_block = |info: hsa_amd_pointer_info_t| {
            info.type_ == HSA_EXT_POINTER_TYPE_HSA && info.agentBaseAddress.addr() as u64 == ring
        };
        if !is_unused || !runtime.raw_pointer_info(ring, None)?.is_some_and(is_block) {
            return Ok(());
        }
        #[cfg(feature = "inject")]
        crate::inject::adopt(crate::inject::Resource::Memory, ring);
        let api = runtime.api();
        // SAFETY: the GPU and ROCr's handler are done with the ring, and so is this queue's owner.
        unsafe { call!(api.hsa_amd_memory_pool_free(ffi::pointer(ring))) }.map_err(|failure| {
            let error = failure.during("free the ring of a queue").on(&self.gpu);
            runtime.not_released(format_args!("ring {ring:#x}"), error)
        })
    }

    /// Proves that every packet has completed, which the read index does not.
    fn drain(&self) -> Result<()> {
        self.check()?;
        if self.hardware.write_index() == self.first_index {
            return Ok(());
        }
        let runtime = self.gpu.runtime();
        let deadline = Instant::now() + DRAIN_LIMIT;
        let finish = || {
            let done = Signal::new(runtime, 1)?;
            // SAFETY: the barrier touches only `done`, which lives until it has completed or the
            // queue has stopped.
            unsafe {
                self.submit_before(&[Barrier::new().completion(&done).into()], Some(deadline))
            }?;
            let waited = self.wait(
                &done,
                Some(deadline.saturating_duration_since(Instant::now())),
            );
            if waited.is_err() && (health::check().is_err() || self.stop_and_settle().is_err()) {
                runtime.keep(
                    done,
                    "a queue that could not be stopped may still complete it",
                );
            }
            waited
        };
        finish().map_err(|error| error.context("finish the packets of a queue").on(&self.gpu))
    }

    fn destroy(&self) -> Result<()> {
        let (raw, watch) = (self.raw(), self.shape.map(|_| &self.watch));
        // SAFETY: the caller has checked the conditions, and the queue is being dropped.
        unsafe { self.hardware.destroy(watch) }.map_err(|failure| {
            let error = failure.during("destroy a queue").on(&self.gpu);
            self.gpu
                .runtime()
                .not_released(format_args!("queue {raw:p}"), error)
        })?;
        tracing::debug!(node = self.gpu.node(), queue = ?raw, "queue destroyed");
        Ok(())
    }

    fn leave(&self, reason: impl std::fmt::Display) {
        let kept = Kept::new(format_args!("queue {:p}", self.raw()), reason);
        // One that ran nothing for this owner is routine, and no reason for a warning.
        if self.hardware.write_index() == self.first_index {
            self.gpu.runtime().record_quietly(kept);
        } else {
            self.gpu.runtime().record(kept);
        }
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        _ = self.release();
    }
}

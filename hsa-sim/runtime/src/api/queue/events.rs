//! Answers a queue's packet processor on the event thread: scratch, and errors.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;

use hsa_sim_gpu::QueueErrorKind as Kind;
use hsa_sim_gpu::abi::AmdQueue;
use hsa_sys::*;

use crate::queue::Queue;
use crate::runtime::{Runtime, current};
use crate::signal::Condition;
use crate::status::{Failure, Result};

impl Runtime {
    pub(super) fn watch_queue(&self, queue: &Arc<Queue>) -> Result {
        let (signal, mut queue) = (queue.inactive.clone(), Some(queue.clone()));
        self.watch(signal, Condition(HSA_SIGNAL_CONDITION_NE, 0), move |code| {
            let goes_on = |queue: &Arc<Queue>| current().is_some_and(|it| queue.answer(&it, code));
            if let Some(ended) = queue.take_if(|queue| !goes_on(queue)) {
                // Let go first, so that `hsa_queue_destroy` has released everything on return.
                let watched = ended.watched.clone();
                drop(ended);
                *watched.0.lock() = false;
                watched.1.notify_all();
            }
            queue.is_some()
        })
    }
}

impl Queue {
    /// Returns whether the queue goes on.
    fn answer(&self, runtime: &Runtime, code: i64) -> bool {
        if self.closing.load(SeqCst) {
            return false;
        }
        let result = match code {
            AmdQueue::NEEDS_SCRATCH => self.grow_scratch(runtime),
            AmdQueue::RETURNS_SCRATCH => {
                self.release_scratch();
                Ok(())
            }
            _ => Err(self.failure()),
        };
        let Err(failure) = result else {
            self.inactive.store(0);
            // The store may have overwritten the call to close.
            return !self.closing.load(SeqCst);
        };
        self.hardware.stop();
        let was_out_of_scratch = code == AmdQueue::NEEDS_SCRATCH;
        match self.callback {
            Some((callback, data)) => {
                let handle = self.descriptor.0.address() as *mut hsa_queue_t;
                // SAFETY: the program created the queue with this callback and this data.
                unsafe { callback(failure.deliver(), handle, data as *mut c_void) }
            }
            None => {
                let what =
                    format!("ROCr aborts on an error of a queue with no callback: {failure}");
                let _ = runtime.fault(hsa_sim_gpu::Check::Crash, what);
            }
        }
        // In ROCr a trap goes to another handler, so this one still takes scratch back afterwards.
        self.inactive.store(if was_out_of_scratch { -1 } else { 0 });
        !was_out_of_scratch && !self.closing.load(SeqCst)
    }

    fn failure(&self) -> Failure {
        let Some(error) = self.error.lock().take() else {
            return HSA_STATUS_ERROR.into();
        };
        let status = match error.kind {
            Kind::Trap => HSA_STATUS_ERROR_EXCEPTION,
            Kind::IllegalInstruction => HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION,
            Kind::Aperture => HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION,
            Kind::Dimensions => HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS,
            Kind::Lds => HSA_STATUS_ERROR_INVALID_ALLOCATION,
            Kind::NullCode => HSA_STATUS_ERROR_INVALID_CODE_OBJECT,
            Kind::PacketFormat | Kind::VendorPacket => HSA_STATUS_ERROR_INVALID_PACKET_FORMAT,
            Kind::GroupSize => HSA_STATUS_ERROR_INVALID_ARGUMENT,
            Kind::Registers => HSA_STATUS_ERROR_INVALID_ISA,
        };
        Failure::new(status, error)
    }

    /// Waits, as ROCr does, until the event thread has let go of the queue.
    pub(super) fn end_watch(&self) {
        self.closing.store(true, SeqCst);
        self.inactive.store(i64::MIN);
        let (watched, changed) = &*self.watched;
        changed.wait_while(&mut watched.lock(), |watched| *watched);
    }
}

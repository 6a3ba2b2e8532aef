//! Turns ROCr's report of a queue error into an [`Error`]. Without a callback ROCr aborts.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use hsa_sys::*;

use super::hardware::{ErrorSink, HardwareQueue};
use crate::error::DeviceName;
use crate::{Agent, Error, ErrorKind, Status, callback, ffi, lock};

pub(super) type Listener = Arc<dyn Fn(Error) + Send + Sync>;

/// What the callback of one queue needs. It holds no handle, since ROCr may keep it for good.
pub(super) struct Watch {
    api: &'static Api,
    device: DeviceName,
    node: u32,
    with_stranded_scratch: Arc<AtomicU64>,
    /// Whether any dispatch has asked for scratch. Only kept up under a profiler.
    pub(super) has_used_scratch: AtomicBool,
    error: OnceLock<Error>,
    listener: Mutex<Option<Listener>>,
    /// Whether the queue's priority or compute units have been set, which outlasts its owner.
    pub(super) has_own_share: AtomicBool,
    share_lock: Mutex<()>,
}

impl Watch {
    pub(super) fn new(gpu: &Agent) -> Arc<Self> {
        Arc::new(Self {
            api: gpu.runtime().api(),
            device: gpu.name_for_errors(),
            node: gpu.node(),
            with_stranded_scratch: gpu.data().queues.with_stranded_scratch.clone(),
            has_used_scratch: AtomicBool::new(false),
            error: OnceLock::new(),
            listener: Mutex::new(None),
            has_own_share: AtomicBool::new(false),
            share_lock: Mutex::new(()),
        })
    }

    #[inline]
    pub(super) fn error(&self) -> Option<&Error> {
        self.error.get()
    }

    /// To be held while the queue's share is changed, and while it is stopped.
    pub(super) fn changing_share(&self) -> MutexGuard<'_, ()> {
        lock(&self.share_lock)
    }

    pub(super) fn set_listener(&self, listener: Option<Listener>) {
        // The old one is dropped outside the lock, since it is the user's.
        let _old = std::mem::replace(&mut *lock(&self.listener), listener);
    }

    fn explain(&self, status: Status, queue: &HardwareQueue) -> Error {
        use ErrorKind::*;
        let (kind, reason) = match status.raw() {
            HSA_STATUS_ERROR_OUT_OF_RESOURCES => return self.out_of_scratch(status, queue),
            HSA_STATUS_ERROR_EXCEPTION => {
                (Trap, "a kernel trapped, aborted or failed an assertion")
            }
            HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION => {
                (IllegalInstruction, "a kernel ran an illegal instruction")
            }
            HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION | HSA_STATUS_ERROR_MEMORY_FAULT => (
                MemoryFault,
                "a kernel used an address outside the GPU's address space",
            ),
            HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS => {
                (InvalidPacket, "a dispatch has bad dimensions")
            }
            HSA_STATUS_ERROR_INVALID_ALLOCATION => {
                (InvalidPacket, "a dispatch asks for too much LDS")
            }
            HSA_STATUS_ERROR_INVALID_CODE_OBJECT => (InvalidPacket, "a dispatch has no kernel"),
            HSA_STATUS_ERROR_INVALID_ARGUMENT => {
                (InvalidPacket, "a dispatch has too large a group")
            }
            HSA_STATUS_ERROR_INVALID_PACKET_FORMAT => (InvalidPacket, "a packet is malformed"),
            HSA_STATUS_ERROR_INVALID_ISA | HSA_STATUS_ERROR_OUT_OF_REGISTERS => (
                InvalidPacket,
                "a group needs more registers than a compute unit has",
            ),
            _ => (Other, "the queue stopped"),
        };
        let error = |words| Error::new(kind, "run work", format_args!("{reason}: {words}"));
        match ffi::report(self.api, status) {
            Some((finding, details)) => error(format!("{finding}; {status}")).with_report(details),
            None => error(ffi::quote(self.api, status)),
        }
    }

    fn out_of_scratch(&self, status: Status, queue: &HardwareQueue) -> Error {
        let (node, held) = (self.node, queue.scratch_bytes());
        let need = queue
            .dispatch_needing_scratch()
            .map_or(String::new(), |packet| {
                let (x, y, z) = (packet.grid_size_x, packet.grid_size_y, packet.grid_size_z);
                format!(
                    "{} bytes for each of {x}x{y}x{z} work-items, ",
                    packet.private_segment_size
                )
            });
        let operation = format!("grow scratch (node {node}, {need}{held} bytes held)");
        let reason = format!("there is no room for it: {}", ffi::quote(self.api, status));
        let error = Error::new(ErrorKind::ScratchExhausted, operation, reason);
        match self.with_stranded_scratch.load(Ordering::Relaxed) {
            0 => error.remedy("free device memory, or give the kernel a smaller stack"),
            queues => error
                .note(format_args!(
                    "queues that failed earlier hold scratch ({queues} of them), which this ROCr \
                     cannot take back under a profiler or on a driver before Linux 6.5"
                ))
                .remedy("start the program again, without a profiler or with a newer driver"),
        }
    }
}

impl ErrorSink for Watch {
    fn api(&self) -> &'static Api {
        self.api
    }

    fn report(&self, status: Status, queue: &HardwareQueue) {
        let error = self
            .explain(status, queue)
            .with_status(status)
            .on_named(&self.device);
        callback::contain(|| {
            tracing::error!(node = self.node, packets = queue.size(), %status, %error, "queue failed");
        });
        if self.error.set(error.clone()).is_err() {
            return;
        }
        let listener = lock(&self.listener).take();
        if let Some(listener) = listener {
            callback::post_urgent(move || listener(error));
        }
    }
}

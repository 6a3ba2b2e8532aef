//! The call that creates a queue, and what is made of its failure.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use hsa_sys::*;

use super::crash_guard;
use super::failure::Watch;
use super::hardware::{HardwareQueue, on_error};
use crate::ffi;
use crate::{Agent, Error, ErrorKind, Queue, Result};

const FREE_SOMETHING: &str =
    "use fewer queues, or fewer processes on this GPU, or free some memory";

/// What has happened to the queues of one GPU.
///
/// Before a GPU's first queue, ROCr creates one for its own use, under a lock. If it crashes there
/// the lock is never released, and every load on that GPU would wait for it.
#[derive(Default)]
pub(crate) struct QueueHistory {
    any_created: AtomicBool,
    first_crashed: AtomicBool,
    /// The cooperative queue is created under a lock too.
    cooperative_crashed: AtomicBool,
    /// How many stopped queues may hold scratch for good.
    pub(super) with_stranded_scratch: Arc<AtomicU64>,
    pub(super) cooperative: Mutex<Option<HardwareQueue>>,
}

/// Creates a queue of `size` packets, which must be valid for `gpu`, that reports to `watch`.
pub(super) fn create(
    gpu: &Agent,
    size: u32,
    kind: hsa_queue_type32_t,
    watch: &Arc<Watch>,
) -> Result<HardwareQueue> {
    let (node, ring_bytes) = (gpu.node(), u64::from(size) * 64);
    let operation = format!(
        "create a queue (node {node}, {size} packets, {ring_bytes} bytes of ring, no scratch)"
    );
    // ROCr's count is given back by `destroy`, after which no callback runs.
    let data = Arc::into_raw(watch.clone());
    match create_raw(gpu, size, kind, data, &operation) {
        Ok(raw) => {
            tracing::debug!(node, packets = size, ring_bytes, queue = ?raw, "queue created");
            // SAFETY: on success `raw` is a live queue.
            Ok(unsafe { HardwareQueue::from_raw(gpu.runtime().api(), raw) })
        }
        Err(error) => {
            // SAFETY: there is no queue to call back.
            drop(unsafe { Arc::from_raw(data) });
            let status = error.status().map(tracing::field::display);
            tracing::error!(
                node,
                packets = size,
                ring_bytes,
                scratch_bytes = 0,
                status,
                "queue creation failed"
            );
            Err(error.on(gpu))
        }
    }
}

fn create_raw(
    gpu: &Agent,
    size: u32,
    kind: hsa_queue_type32_t,
    watch: *const Watch,
    operation: &str,
) -> Result<*mut hsa_queue_t> {
    // Asking for scratch here fails or crashes in ROCr 6.2 and later. It comes with the first
    // dispatch that needs it.
    const NO_SEGMENT: u32 = u32::MAX;
    let (runtime, history) = (gpu.runtime(), &gpu.data().queues);
    let (api, mut raw) = (runtime.api(), ptr::null_mut());
    // SAFETY: the agent is valid, and `watch` lives as long as the queue.
    let mut call = || unsafe {
        (api.hsa_queue_create)(
            gpu.raw(),
            size,
            kind,
            Some(on_error::<Watch>),
            watch.cast_mut().cast::<c_void>(),
            NO_SEGMENT,
            NO_SEGMENT,
            &mut raw,
        )
    };

    let _creating = runtime.creating_queue();
    let is_cooperative = kind == HSA_QUEUE_TYPE_COOPERATIVE;
    if history.first_crashed.load(Relaxed)
        || (is_cooperative && history.cooperative_crashed.load(Relaxed))
    {
        return Err(refusal(api, operation, true));
    }
    let status = if runtime.release().crashes_on_a_refused_queue() {
        // SAFETY: ROCr lets any thread create a queue, and the closure owns nothing. The history
        // keeps everything away from the two locks that ROCr can be left holding.
        let outcome = unsafe { crash_guard::run(call) }.map_err(|error| {
            let reason = format!("cannot start a thread: {error}");
            Error::new(ErrorKind::OutOfResources, operation, reason)
                .remedy("raise the limit on threads (ulimit -u)")
        })?;
        outcome.ok_or_else(|| {
            let was_first = !history.any_created.load(Relaxed);
            history.first_crashed.store(was_first, Relaxed);
            (history.cooperative_crashed).fetch_or(is_cooperative, Relaxed);
            refusal(api, operation, was_first || is_cooperative)
        })?
    } else {
        call()
    };
    match ffi::check(api, "hsa_queue_create", status).map_err(|it| it.during(operation)) {
        Err(error) if error.kind() == ErrorKind::OutOfResources => {
            return Err(error.remedy(FREE_SOMETHING));
        }
        outcome => outcome?,
    }
    history.any_created.store(true, Relaxed);
    Ok(raw)
}

/// The error that ROCr was about to return when it crashed.
fn refusal(api: &'static Api, operation: &str, is_for_good: bool) -> Error {
    let status = crate::Status::from_raw(HSA_STATUS_ERROR_OUT_OF_RESOURCES);
    let reason = format!("hsa_queue_create failed with {}", ffi::quote(api, status));
    let error = Error::new(ErrorKind::OutOfResources, operation, reason).with_status(status);
    if is_for_good {
        error
            .note("this ROCr cannot recover when a GPU's first queue is refused, or its cooperative one")
            .remedy(format_args!(
                "{FREE_SOMETHING}, and start the program again"
            ))
    } else {
        error.remedy(FREE_SOMETHING)
    }
}

impl Queue {
    /// Has ROCr create its own queue on `gpu` now, on a release that crashes if that is refused.
    /// Otherwise the first load or copy does it, where the crash cannot be caught.
    ///
    /// Loading calls this. Call it yourself before filling a GPU's memory, since the queue needs
    /// some, and ROCr 7 cannot try a second time.
    pub fn prepare(gpu: &Agent) -> Result<()> {
        let is_needed = gpu.runtime().release().crashes_on_a_refused_queue()
            && !gpu.data().queues.any_created.load(Relaxed);
        if !is_needed {
            return Ok(());
        }
        // Stopped and not parked, since a GPU runs only so many queues at once.
        let queue = Queue::builder(gpu).size(0).build()?;
        queue.retire_unused(
            "it had ROCr create its own queue, and this ROCr cannot safely destroy it",
        )
    }
}

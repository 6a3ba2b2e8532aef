//! The times of dispatches and copies, which the hardware leaves in their completion signals.

use std::ffi::c_int;
use std::sync::atomic::Ordering::*;

use hsa_sim_gpu::TICK_NANOS;
use hsa_sim_gpu::abi::AmdQueue;
use hsa_sys::*;

use crate::runtime::call;
use crate::signal::Signal;
use crate::status::{put, require};

/// In system ticks. As in ROCr, they are stale or zero if the latest work was not profiled.
fn times(signal: &Signal) -> (u64, u64) {
    let shared = signal.shared();
    let [start, end] = [&shared.start, &shared.end].map(|it| it.load(Acquire) * TICK_NANOS);
    (start, end)
}

pub extern "C" fn hsa_amd_profiling_set_profiler_enabled(
    queue: *mut hsa_queue_t,
    enable: c_int,
) -> hsa_status_t {
    call(|runtime| {
        let queue = runtime.queue(queue)?;
        match enable {
            0 => (queue.shared().properties).fetch_and(!AmdQueue::PROFILING, SeqCst),
            _ => (queue.shared().properties).fetch_or(AmdQueue::PROFILING, SeqCst),
        };
        Ok(())
    })
}

pub extern "C" fn hsa_amd_profiling_async_copy_enable(enable: bool) -> hsa_status_t {
    call(|runtime| {
        runtime.times_copies.store(enable, SeqCst);
        Ok(())
    })
}

pub unsafe extern "C" fn hsa_amd_profiling_get_dispatch_time(
    agent: hsa_agent_t,
    signal: hsa_signal_t,
    out: *mut hsa_amd_profiling_dispatch_time_t,
) -> hsa_status_t {
    call(|runtime| {
        runtime.node.gpu(agent)?;
        let (start, end) = times(&*runtime.signal(signal)?);
        // SAFETY: the caller passes a place for the times.
        unsafe { put(out, hsa_amd_profiling_dispatch_time_t { start, end }) }
    })
}

pub unsafe extern "C" fn hsa_amd_profiling_get_async_copy_time(
    signal: hsa_signal_t,
    out: *mut hsa_amd_profiling_async_copy_time_t,
) -> hsa_status_t {
    call(|runtime| {
        let signal = runtime.signal(signal)?;
        require(signal.timed_a_copy.load(SeqCst), HSA_STATUS_ERROR)?;
        let (start, end) = times(&signal);
        // SAFETY: the caller passes a place for the times.
        unsafe { put(out, hsa_amd_profiling_async_copy_time_t { start, end }) }
    })
}

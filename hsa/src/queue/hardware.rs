//! A queue inside ROCr, without an owner or a policy.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use hsa_sys::*;

use super::protocol::Ring;
use crate::ffi::{Failure, call};
use crate::{Packet, Result, Status};

/// Words in a packet.
const WORDS: usize = 16;

/// Where a queue's errors go.
pub(super) trait ErrorSink: Send + Sync {
    fn api(&self) -> &'static Api;

    /// Runs on ROCr's event thread, after it has suspended the queue for good. It must not panic.
    fn report(&self, status: Status, queue: &HardwareQueue);
}

pub(super) unsafe extern "C" fn on_error<S: ErrorSink>(
    status: hsa_status_t,
    raw: *mut hsa_queue_t,
    sink: *mut c_void,
) {
    // SAFETY: `sink` was given at creation, and it and the queue outlive every callback.
    let (sink, queue) = unsafe {
        let sink = &*sink.cast::<S>();
        (sink, HardwareQueue::from_raw(sink.api(), raw))
    };
    sink.report(Status::from_raw(status), &queue);
}

/// The handle, with the fields that never change copied out of it.
#[derive(Clone, Copy)]
pub(super) struct HardwareQueue {
    api: &'static Api,
    raw: NonNull<hsa_queue_t>,
    ring: *mut u32,
    size: u32,
    doorbell: hsa_signal_t,
}

// SAFETY: ROCr's queue functions may be called from any thread, and slots are handed out by the
// ring protocol.
unsafe impl Send for HardwareQueue {}
// SAFETY: as above.
unsafe impl Sync for HardwareQueue {}

impl HardwareQueue {
    /// # Safety
    ///
    /// `raw` is a live queue, and stays so while the result is used.
    pub(super) unsafe fn from_raw(api: &'static Api, raw: *mut hsa_queue_t) -> Self {
        // SAFETY: the caller vouches for the queue, and these fields are constant.
        unsafe {
            Self {
                api,
                raw: NonNull::new_unchecked(raw),
                ring: (*raw).base_address.cast(),
                size: (*raw).size,
                doorbell: (*raw).doorbell_signal,
            }
        }
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut hsa_queue_t {
        self.raw.as_ptr()
    }

    #[inline]
    pub(super) fn size(&self) -> u32 {
        self.size
    }

    pub(super) fn write_index(&self) -> u64 {
        // SAFETY: the queue is live.
        unsafe { (self.api.hsa_queue_load_write_index_relaxed)(self.raw()) }
    }

    /// The kernel object of the latest packet to have been written in the slot of `index`.
    pub(super) fn kernel_object(&self, index: u64) -> u64 {
        const OFFSET: usize = std::mem::offset_of!(hsa_kernel_dispatch_packet_t, kernel_object);
        // SAFETY: the queue is live, and the field lies aligned in the slot.
        unsafe { AtomicU64::from_ptr(self.slot(index).byte_add(OFFSET).cast()) }
            .load(Ordering::Relaxed)
    }

    pub(super) fn enable_profiling(&self) -> Result<(), Failure> {
        let api = self.api;
        // SAFETY: the queue is live.
        unsafe { call!(api.hsa_amd_profiling_set_profiler_enabled(self.raw(), 1)) }
    }

    pub(super) fn inactivate(&self) -> Result<(), Failure> {
        let api = self.api;
        // SAFETY: the queue is live.
        unsafe { call!(api.hsa_queue_inactivate(self.raw())) }
    }

    /// # Safety
    ///
    /// ROCr is older than 6.1 or about to shut down, the queue is idle, stopped or has reported an
    /// error, and no copy of it is used again. `watch` is what it was created with, if it is ours.
    pub(super) unsafe fn destroy(self, watch: Option<&Arc<impl ErrorSink>>) -> Result<(), Failure> {
        let api = self.api;
        // SAFETY: the caller vouches for the queue, and once it is gone, so is ROCr's use of `watch`.
        unsafe {
            call!(api.hsa_queue_destroy(self.raw()))?;
            if let Some(watch) = watch {
                Arc::decrement_strong_count(Arc::as_ptr(watch));
            }
        }
        Ok(())
    }

    /// The size in the buffer descriptor through which waves reach their scratch.
    pub(super) fn scratch_bytes(&self) -> u32 {
        let queue = self.raw().cast::<amd_queue_t>();
        // SAFETY: every queue of ROCr is an `amd_queue_t`. Its event thread may be writing.
        unsafe { AtomicU32::from_ptr(&raw mut (*queue).scratch_resource_descriptor[2]) }
            .load(Ordering::Relaxed)
    }

    pub(super) fn holds_scratch(&self) -> bool {
        let queue = self.raw().cast::<amd_queue_t>();
        // SAFETY: as in `scratch_bytes`.
        let address =
            unsafe { AtomicU64::from_ptr(&raw mut (*queue).scratch_backing_memory_location) };
        // The size has only 32 bits, so 4 GiB reads as 0.
        self.scratch_bytes() != 0 || address.load(Ordering::Relaxed) != 0
    }

    /// Whether this is a profiler's stand-in for a queue, whose doorbell is an ordinary signal.
    pub(super) fn is_intercepted(&self) -> bool {
        let doorbell = crate::ffi::pointer(self.doorbell.handle).cast::<amd_signal_t>();
        // SAFETY: the handle of a signal is the address of its `amd_signal_t`, whose kind is constant.
        unsafe { (*doorbell).kind == AMD_SIGNAL_KIND_USER.into() }
    }

    pub(super) fn load_inactive_signal(&self) -> i64 {
        // SAFETY: the queue is live, and with it the signal.
        unsafe { (self.api.hsa_signal_load_scacquire)(self.inactive_signal()) }
    }

    pub(super) fn store_inactive_signal(&self, code: i64) {
        // SAFETY: the queue is live, and with it the signal.
        unsafe { (self.api.hsa_signal_store_screlease)(self.inactive_signal(), code) }
    }

    fn inactive_signal(&self) -> hsa_signal_t {
        // SAFETY: every queue of ROCr is an `amd_queue_t`, and this field is constant.
        unsafe { (*self.raw().cast::<amd_queue_t>()).queue_inactive_signal }
    }

    pub(super) fn ring_address(&self) -> u64 {
        self.ring.expose_provenance() as u64
    }

    /// The first unfinished dispatch that needs scratch. Only for a queue that has stopped, whose
    /// published slots no longer change.
    pub(super) fn dispatch_needing_scratch(&self) -> Option<hsa_kernel_dispatch_packet_t> {
        let first = self.read_index();
        (first..self.write_index().min(first + self.slots())).find_map(|index| {
            let slot = self.slot(index);
            // SAFETY: the slot is in the ring, and its body is read only once it is published.
            unsafe {
                let header = AtomicU32::from_ptr(slot).load(Ordering::Acquire);
                (header & 0xff == HSA_PACKET_TYPE_KERNEL_DISPATCH)
                    .then(|| slot.cast::<hsa_kernel_dispatch_packet_t>().read_volatile())
                    .filter(|packet| packet.private_segment_size != 0)
            }
        })
    }

    #[inline]
    fn slot(&self, index: u64) -> *mut u32 {
        self.ring
            .wrapping_add((index & (self.slots() - 1)) as usize * WORDS)
    }
}

impl Ring for HardwareQueue {
    #[inline]
    fn slots(&self) -> u64 {
        self.size.into()
    }

    #[inline]
    fn read_index(&self) -> u64 {
        // SAFETY: the queue is live.
        unsafe { (self.api.hsa_queue_load_read_index_scacquire)(self.raw()) }
    }

    /// On the index itself, as a kernel that enqueues does. ROCr's function does no more, for a
    /// profiler's queue too (`CasWriteIndexRelaxed` in amd_aql_queue.cpp and intercept_queue.h).
    #[inline]
    fn compare_and_swap_write_index(&self, expected: u64, new: u64) -> u64 {
        let queue = self.raw().cast::<amd_queue_t>();
        // SAFETY: every queue of ROCr is an `amd_queue_t`, whose indices are only used atomically.
        let index = unsafe { AtomicU64::from_ptr(&raw mut (*queue).write_dispatch_id) };
        let (Ok(old) | Err(old)) =
            index.compare_exchange(expected, new, Ordering::Relaxed, Ordering::Relaxed);
        old
    }

    #[inline]
    unsafe fn write_body(&self, index: u64, body: &[u32]) {
        // SAFETY: the slot is the caller's, and the GPU reads only its first word for now.
        unsafe {
            self.slot(index)
                .add(1)
                .copy_from_nonoverlapping(body.as_ptr(), body.len())
        }
    }

    #[inline]
    unsafe fn publish(&self, index: u64, header: u32) {
        // SAFETY: the slot is the caller's, and aligned.
        unsafe { AtomicU32::from_ptr(self.slot(index)) }.store(header, Ordering::Release);
    }

    /// In words of 64 bits, so that a packet which has just been built goes straight from registers
    /// into the ring.
    #[inline(always)]
    unsafe fn write_packet(&self, index: u64, packet: Packet) {
        let (slot, [first, rest @ ..]) = (self.slot(index), packet.words());
        // SAFETY: the slot is the caller's and aligned, and the GPU reads only its first word for now.
        unsafe {
            slot.add(2).cast::<[u64; 7]>().write(rest);
            slot.add(1).write((first >> 32) as u32);
            AtomicU32::from_ptr(slot).store(first as u32, Ordering::Release);
        }
    }

    #[inline]
    unsafe fn write_run(&self, first: u64, packets: &[Packet]) {
        let mut slot = self.slot(first);
        for packet in packets {
            let (header, body) = packet.split();
            // SAFETY: as in `write_packet`, and the run ends within the ring.
            unsafe {
                slot.add(1)
                    .copy_from_nonoverlapping(body.as_ptr(), WORDS - 1);
                AtomicU32::from_ptr(slot).store(header, Ordering::Release);
                slot = slot.add(WORDS);
            }
        }
    }

    /// Through the function and never the register, so that profilers see the packets.
    #[inline]
    fn ring_doorbell(&self, last: u64) {
        // SAFETY: the queue is live, and with it its doorbell.
        unsafe { (self.api.hsa_signal_store_screlease)(self.doorbell, last as i64) }
    }
}

/// A queue whose ring is in VRAM. The host's stores there are write-combined, so a header could
/// overtake the body of its packet (`BlitKernel::PopulateQueue` in ROCr fences for the same reason).
pub(super) struct WriteCombined<'a>(pub(super) &'a HardwareQueue);

impl Ring for WriteCombined<'_> {
    fn slots(&self) -> u64 {
        self.0.slots()
    }

    fn read_index(&self) -> u64 {
        self.0.read_index()
    }

    fn compare_and_swap_write_index(&self, expected: u64, new: u64) -> u64 {
        self.0.compare_and_swap_write_index(expected, new)
    }

    unsafe fn write_body(&self, index: u64, body: &[u32]) {
        // SAFETY: the contract is the same.
        unsafe { self.0.write_body(index, body) }
    }

    unsafe fn publish(&self, index: u64, header: u32) {
        store_fence();
        // SAFETY: the contract is the same.
        unsafe { self.0.publish(index, header) }
    }

    fn ring_doorbell(&self, last: u64) {
        store_fence();
        self.0.ring_doorbell(last);
    }
}

/// Orders write-combined stores too, which on x86 a fence of the language need not.
fn store_fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::sync::atomic::fence(Ordering::SeqCst);
}

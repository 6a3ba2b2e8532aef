//! The rings through which a GPU is given packets.

mod builder;
mod cooperative;
mod crash_guard;
mod creation;
mod failure;
mod hardware;
mod parked;
mod protocol;
mod release;
mod scratch;
mod share;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use hsa_sys::hsa_queue_t;

pub use builder::QueueBuilder;
pub(crate) use creation::QueueHistory;
use failure::Watch;
use hardware::{HardwareQueue, WriteCombined};
pub(crate) use parked::Parked;
use parked::Shape;
use protocol::{Cursor, Ring};
use scratch::Handler;
pub use share::Priority;

use crate::runtime::health;
use crate::signal::timed_out;
use crate::{Agent, Error, ErrorKind, Packet, Result, Signal, lock, settings};

/// A hardware queue of one GPU.
///
/// ```
/// use hsa::{Barrier, Queue, Runtime, Signal};
///
/// # hsa::Backend::Sim.set_default();
/// let runtime = Runtime::get()?;
/// let done = Signal::new(&runtime, 1)?;
/// let queue = Queue::builder(&runtime.gpus()?[0]).size(64).build()?;
/// // SAFETY: the barrier touches only `done`, which outlives the queue.
/// unsafe { queue.submit(&[Barrier::new().completion(&done).into()])? };
/// queue.wait(&done, None)?;
/// # Ok::<(), hsa::Error>(())
/// ```
///
/// A GPU runs about 24 queues at once, over all processes, and past that it takes turns slowly.
///
/// Dropping a queue gives its packets two seconds to finish, and then [stops](Self::stop) it.
/// Destroying a queue can hang ROCr 5 and crash 6.1 and later, so there an idle one is kept for
/// the next builder, and a failed or stopped one gives back its scratch and its ring, and
/// the rest is [left alone](crate::Runtime::kept).
#[doc(alias = "hsa_queue_t")]
pub struct Queue {
    hardware: HardwareQueue,
    /// Held from reserving to the doorbell, so that the doorbell's values only grow.
    cursor: Mutex<Cursor>,
    /// The driver gives a stopped queue's doorbell to another queue, so it must not be rung.
    stopped: AtomicBool,
    /// Whether it is running, with its ring in host memory and no profiler, so that one test of a
    /// flag is all that the usual submission needs.
    is_plain: AtomicBool,
    ring_is_in_vram: bool,
    is_intercepted: bool,
    watch: Arc<Watch>,
    gpu: Agent,
    /// `None` for a queue made elsewhere, which does not report to `watch` and is never reused.
    shape: Option<Shape>,
    /// The write index when this owner took over.
    first_index: u64,
    is_cooperative: bool,
    owned: bool,
}

impl Queue {
    /// Starts to make a queue on `gpu`.
    pub fn builder(gpu: &Agent) -> QueueBuilder {
        QueueBuilder::new(gpu)
    }

    fn assemble(
        gpu: &Agent,
        hardware: HardwareQueue,
        watch: Arc<Watch>,
        shape: Option<Shape>,
    ) -> Self {
        let (write, is_intercepted) = (hardware.write_index(), hardware.is_intercepted());
        let ring_is_in_vram =
            settings::verbatim(settings::RINGS_IN_VRAM).is_some_and(|it| it == "1");
        Self {
            hardware,
            cursor: Mutex::new(Cursor { write, limit: 0 }),
            is_plain: AtomicBool::new(!ring_is_in_vram && !is_intercepted),
            ring_is_in_vram,
            is_intercepted,
            stopped: AtomicBool::new(false),
            watch,
            gpu: gpu.clone(),
            shape,
            first_index: if shape.is_some() { write } else { 0 },
            is_cooperative: false,
            owned: true,
        }
    }

    /// Takes over a queue. To leave it with its owner, use [`borrow_raw`](Self::borrow_raw).
    ///
    /// Its errors still go to the callback that it was created with, not to [`error`](Self::error).
    ///
    /// # Safety
    ///
    /// `raw` is a live, active queue of `gpu` in this process, and nothing else destroys it.
    pub unsafe fn from_raw(gpu: &Agent, raw: *mut hsa_queue_t) -> Self {
        // SAFETY: the caller vouches for the queue.
        let hardware = unsafe { HardwareQueue::from_raw(gpu.runtime().api(), raw) };
        Self::assemble(gpu, hardware, Watch::new(gpu), None)
    }

    /// A handle for submitting to a queue that belongs to someone else. Dropping or closing it
    /// waits for nothing and releases nothing, and it cannot [stop](Self::stop) the queue.
    ///
    /// The queue's errors go to its owner, not to [`error`](Self::error), so wait with a timeout.
    ///
    /// # Safety
    ///
    /// `raw` is a queue of `gpu` in this process, and stays live and active for as long as the
    /// result does. Its owner follows HSA's rules for many producers.
    pub unsafe fn borrow_raw(gpu: &Agent, raw: *mut hsa_queue_t) -> Self {
        // SAFETY: the queue is live, and is never destroyed from here.
        let mut queue = unsafe { Self::from_raw(gpu, raw) };
        queue.owned = false;
        queue
    }

    /// Gives up the queue without waiting for it or releasing it.
    pub fn into_raw(mut self) -> *mut hsa_queue_t {
        self.owned = false;
        if !health::is_forked() {
            self.watch.set_listener(None);
        }
        self.raw()
    }

    /// The C handle. Others may submit through it by HSA's rules for many producers. What they set
    /// through it, such as a priority, stays when the queue is reused.
    #[inline]
    pub fn raw(&self) -> *mut hsa_queue_t {
        self.hardware.raw()
    }

    /// The GPU that it feeds.
    #[inline]
    pub fn agent(&self) -> &Agent {
        &self.gpu
    }

    /// The number of packets in the ring.
    #[inline]
    pub fn size(&self) -> u32 {
        self.hardware.size()
    }

    /// The most packets that can wait in the ring: two fewer than its [size](Self::size), because
    /// a running kernel still reads its own packet.
    #[inline]
    pub fn capacity(&self) -> u32 {
        self.hardware.capacity() as u32
    }

    /// The index of the first packet that still holds its slot. Earlier ones have been launched,
    /// but need not have completed, and under a profiler they have only been passed on. A reused
    /// queue does not start at 0.
    #[inline]
    #[doc(alias = "hsa_queue_load_read_index_scacquire")]
    pub fn read_index(&self) -> u64 {
        if health::is_forked() {
            0
        } else {
            self.hardware.read_index()
        }
    }

    /// Whether a tool such as rocprofiler stands between it and the GPU.
    pub fn is_intercepted(&self) -> bool {
        self.is_intercepted
    }

    /// The bytes of scratch that ROCr has given it, if any. A new queue has none: scratch comes
    /// with the first dispatch that needs it, and goes when the queue is stopped. A profiler hides it.
    pub fn scratch_bytes(&self) -> Option<usize> {
        (!health::is_forked())
            .then(|| self.hardware.scratch_bytes() as usize)
            .filter(|&bytes| bytes != 0)
    }

    /// The trap, bad packet or lack of scratch that has ended this queue. Its unfinished packets
    /// never complete. Other queues go on.
    #[inline]
    pub fn error(&self) -> Option<Error> {
        self.watch.error().cloned()
    }

    /// Fails if packets submitted now would never complete.
    fn check(&self) -> Result<()> {
        health::check()?;
        match self.error() {
            Some(error) => Err(error),
            None if self.is_stopped() => {
                let error = Error::new(ErrorKind::Other, "use a queue", "it has been stopped");
                Err(error.on(&self.gpu).remedy("make a new queue"))
            }
            None => Ok(()),
        }
    }

    /// Submits `packets` with no others between them, and returns the index of the first.
    ///
    /// Any number of threads may call this. While the ring is full it waits, until there is room
    /// or the queue fails.
    ///
    /// # Safety
    ///
    /// - Each packet is well formed, and each kernel is sound for its arguments, grid, LDS and
    ///   scratch.
    /// - Whatever a packet names or its kernel touches (executable, arguments, memory, signals)
    ///   stays alive and reachable from this GPU until the packet has completed or the queue has
    ///   stopped. An error from a wait proves neither.
    /// - Until then nothing else touches that memory in conflict with the kernel, and nothing
    ///   stores to the completion signal.
    #[doc(alias = "hsa_queue_cas_write_index_relaxed", alias = "doorbell")]
    pub unsafe fn submit(&self, packets: &[Packet]) -> Result<u64> {
        // SAFETY: the contract is the same.
        unsafe { self.submit_before(packets, None) }
    }

    /// # Safety
    ///
    /// As for [`submit`](Self::submit).
    unsafe fn submit_before(&self, packets: &[Packet], deadline: Option<Instant>) -> Result<u64> {
        health::check()?;
        let mut cursor = lock(&self.cursor);
        let mut first = None;
        for batch in packets.chunks(self.capacity() as usize) {
            for attempt in 0_u32.. {
                self.check()?;
                // SAFETY: the caller vouches for the packets.
                if let Some(index) = unsafe { self.try_submit_at(&mut cursor, batch) } {
                    first.get_or_insert(index);
                    break;
                }
                if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    return Err(timed_out());
                }
                back_off(attempt);
            }
        }
        Ok(first.unwrap_or(cursor.write))
    }

    /// # Safety
    ///
    /// As for [`submit`](Self::submit).
    unsafe fn try_submit_at(&self, cursor: &mut Cursor, packets: &[Packet]) -> Option<u64> {
        if self.is_intercepted && packets.iter().any(Packet::needs_scratch) {
            self.watch.has_used_scratch.store(true, Ordering::Relaxed);
        }
        // SAFETY: the caller vouches for the packets.
        unsafe {
            if self.ring_is_in_vram {
                cursor.try_submit(&WriteCombined(&self.hardware), packets)
            } else {
                cursor.try_submit(&self.hardware, packets)
            }
        }
    }

    /// Whether `wanted` packets fit now. It asks the GPU only when the ring looks full.
    #[inline(always)]
    pub fn has_room(&mut self, wanted: usize) -> bool {
        let Self {
            cursor,
            hardware,
            stopped,
            ..
        } = self;
        let cursor = cursor.get_mut().unwrap_or_else(PoisonError::into_inner);
        !*stopped.get_mut() && !health::is_forked() && cursor.has_room(hardware, wanted as u64)
    }

    /// Submits all of `packets` with no lock, and returns the index of the first. The doorbell is
    /// rung once, and on the way at the end of the ring and after every 256th slot.
    ///
    /// `None`, with nothing submitted, if they do not [fit](Self::capacity) or the queue is stopped. It does not look
    /// for failures: before trying again, check [`error`](Self::error) and
    /// [`Runtime::check`](crate::Runtime::check).
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit).
    #[inline]
    pub unsafe fn try_submit(&mut self, packets: &[Packet]) -> Option<u64> {
        if !*self.is_plain.get_mut() || health::is_forked() {
            // SAFETY: the contract is the same.
            return unsafe { self.try_submit_unusually(packets) };
        }
        let cursor = self
            .cursor
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller vouches for the packets.
        unsafe { cursor.try_submit(&self.hardware, packets) }
    }

    /// The cheapest way to submit a packet or two, which leaves room for `spare` more.
    ///
    /// It never asks the GPU how far it has got, and serves only ordinary queues. So false, with
    /// nothing submitted, means only that [`try_submit`](Self::try_submit) has to be asked instead.
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit). The process must not be a forked child, which
    /// [`Runtime::check`](crate::Runtime::check) rules out.
    #[inline(always)]
    pub unsafe fn try_push<const N: usize>(&mut self, packets: [Packet; N], spare: u32) -> bool {
        let cursor = (self.cursor.get_mut()).unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller vouches for the packets.
        *self.is_plain.get_mut() && unsafe { cursor.try_push(&self.hardware, packets, spare) }
    }

    /// What the last `count` packets have where a dispatch has its kernel object, oldest first, as
    /// far as the ring still holds them. It lets an error name the kernels in flight.
    pub fn recent_kernel_objects(&mut self, count: u64) -> Vec<u64> {
        if health::is_forked() {
            return Vec::new();
        }
        let end = lock(&self.cursor).write;
        let indices = end.saturating_sub(count.min(self.size().into()))..end;
        indices.map(|it| self.hardware.kernel_object(it)).collect()
    }

    /// # Safety
    ///
    /// As for [`submit`](Self::submit).
    #[cold]
    unsafe fn try_submit_unusually(&self, packets: &[Packet]) -> Option<u64> {
        if self.is_stopped() || health::is_forked() {
            return None;
        }
        // SAFETY: the caller vouches for the packets.
        unsafe { self.try_submit_at(&mut lock(&self.cursor), packets) }
    }

    /// Sleeps until one of its packets has brought `signal` to 0.
    ///
    /// It fails if the queue fails or is stopped, after a memory fault, or with
    /// [`ErrorKind::Timeout`].
    pub fn wait(&self, signal: &Signal, timeout: Option<Duration>) -> Result<()> {
        match signal.wait_below_unless(1, timeout, || self.check()) {
            Ok(_) => Ok(()),
            Err(error) => Err(error.on(&self.gpu)),
        }
    }

    /// Takes the queue off the GPU for good. Its unfinished packets are abandoned, their signals
    /// stay as they are, its scratch is given back, and later submissions fail.
    #[doc(alias = "hsa_queue_inactivate")]
    pub fn stop(&self) -> Result<()> {
        if !self.owned {
            let error = Error::new(ErrorKind::InvalidArgument, "stop a queue", "it is borrowed");
            return Err(error.on(&self.gpu).remedy("have its owner stop it"));
        }
        self.stop_and_settle().map(|_| ())
    }

    fn stop_and_settle(&self) -> Result<Handler> {
        health::check_not_forked()?;
        self.refuse_if_cooperative("stop a queue")?;
        let not_changing = self.watch.changing_share();
        self.stopped.store(true, Ordering::Relaxed);
        drop(not_changing);
        self.is_plain.store(false, Ordering::Relaxed);
        // A producer that waits for room sees the flag and lets go.
        let _no_producer = lock(&self.cursor);
        self.hardware
            .inactivate()
            .map_err(|failure| failure.during("stop a queue").on(&self.gpu))?;
        // After a fault this may be ROCr's event thread, and nothing will need scratch again.
        Ok(match health::check() {
            Ok(()) => self.return_scratch(),
            Err(_) => Handler::Busy,
        })
    }

    /// Does what `Drop` does, and reports packets that did not finish or a release that failed.
    #[doc(alias = "hsa_queue_destroy")]
    pub fn close(mut self) -> Result<()> {
        self.release()
    }
}

/// Nothing signals that a slot has become free, so a full ring is polled, ever less often.
fn back_off(attempt: u32) {
    match attempt {
        0..16 => thread::yield_now(),
        _ => thread::sleep(Duration::from_micros(u64::from(attempt).min(500) * 2)),
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("gpu", &self.gpu)
            .field("raw", &self.raw())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}

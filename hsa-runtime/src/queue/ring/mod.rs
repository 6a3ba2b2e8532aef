//! A hardware queue: its packets, their arguments, and the checkpoints among them.
//!
//! Every packet has the barrier bit, so a queue runs one at a time, and that is all the order that
//! the streams on it need. Its timeline's lock guards all of it.

mod append;
mod withdraw;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hsa::{Barrier, Dispatch, Error, Packet, Queue, Result, Scope, Signal};

use super::class::QueueClass;
use super::external::Handover;
use super::fence::{Fence, FencePool};
use super::kernargs::{CHUNKS, KernargRing};
use super::operation::{Kernel, Observer, Operation};
use super::pool::QueuePool;
use super::predictor::WaitPredictor;
use super::timeline::SyncPoint;
use crate::order::{Footprint, NO_EPOCH, StreamId, Visibility};
use crate::services::QueueKey;

pub(crate) use append::with_fences;
pub(super) use write::{Awaited, AwaitedList, FewAwaited, MAX_AWAITED};

/// See [`Ring::probes`].
const PROBES: u8 = 16;
/// How often a queue that nobody waits for looks for barriers that it has passed.
const WAITS_PER_LOOK: usize = 32;

#[repr(C)] // What a launch touches comes first, in few cache lines.
pub(super) struct Ring {
    /// The value of the latest packet.
    submitted: u64,
    /// The stream of the latest operation.
    last_stream: Option<StreamId>,
    /// While the epoch is this, a kernel that touches only local memory needs no fence, signal or
    /// backup. Whatever may change that sets it to [`NO_EPOCH`].
    plain_epoch: u64,
    /// What every kernel gets, because of the chip or a setting.
    least_fences: Footprint,
    /// Kernels have run since the last release at system scope.
    is_dirty: bool,
    /// How many more checkpoints may be spent on finding out which of the streams that share this
    /// queue are idle. It is refilled as time passes, so a program that keeps more streams busy
    /// than there are queues pays for few.
    probes: u8,
    predictor: WaitPredictor,
    visibility: Visibility,
    /// Before everything that its packets name, so that it is released first.
    queue: Queue,
    kernargs: KernargRing,
    /// Barriers for other timelines that are not known to have passed, oldest first.
    waits: VecDeque<Wait>,
    /// Oldest first.
    checkpoints: VecDeque<Checkpoint>,
    /// The value of the latest checkpoint.
    flushed: u64,
    /// The value of the latest checkpoint that has fired.
    proven: u64,
    fences: FencePool,
    /// The operations from the first of `waits` on, in case they have to be withdrawn.
    backups: VecDeque<Backup>,
    /// The same for kernels that came the short way.
    kernel_backups: VecDeque<KernelBackup>,
    /// With so many `waits`, it is time to look for those that have been passed.
    next_look: usize,
    /// Falls by one each time that the queue arrives at one of `waits`. Made on first need.
    arrivals: Option<Arrivals>,
    /// The last operation that waits for a signal from outside, directly or through other queues.
    last_blocking: u64,
    /// The operations that are not known to have set their external signal, oldest first.
    handovers: VecDeque<(u64, Arc<Handover>)>,
    /// The fences of withdrawn checkpoints, each with whether another queue waits for it. Packets
    /// name them until the ring has been stopped.
    withdrawn: Vec<(Fence, bool)>,
    /// The timeline's value before the first packet.
    origin: u64,
    /// The ring's own index of the first packet.
    first_index: u64,
    /// A checkpoint was waiting when the pool last looked, and none has fired since.
    pub(super) is_stuck: bool,
    pub(super) key: QueueKey,
    pub(super) class: QueueClass,
}

/// A packet whose fence fires when all work so far has finished and is visible to the system.
pub(super) struct Checkpoint {
    pub(super) value: u64,
    pub(super) fence: Fence,
    observer: Option<Observer>,
    /// The work since the previous checkpoint includes an external write.
    is_external: bool,
    /// Its fence has been given out for a barrier on another queue.
    pub(super) is_awaited: bool,
}

/// A fence that a barrier packet waits for.
struct Wait {
    fence: Fence,
    /// The operation that the barrier belongs to.
    value: u64,
    /// The last packet before that operation's barriers.
    before: u64,
    /// The value of [`Ring::arrivals`] once `before` has finished, unless a checkpoint shows that.
    arrival: Option<i64>,
    /// See [`Awaited::is_blocking`].
    is_blocking: bool,
    /// The operation itself, if it is a wait for an event that came the short way.
    backup: Option<EventWait>,
}

/// A stream's wait for an event.
#[derive(Clone, Copy)]
pub(super) struct EventWait {
    pub(super) stream: StreamId,
    /// The stream's operation before it.
    pub(super) previous: SyncPoint,
    pub(super) event: SyncPoint,
}

struct Backup {
    value: u64,
    operation: Operation,
}

/// Its arguments are left in the ring.
#[derive(Clone, Copy)]
struct KernelBackup {
    value: u64,
    stream: StreamId,
    previous: SyncPoint,
    kernel: Kernel,
    packet: Dispatch,
    kernarg: u64,
}

struct Arrivals {
    signal: Signal,
    /// Its value once every packet so far has finished.
    last: i64,
}

impl Ring {
    /// Creates a hardware queue, whose errors go to `pool`.
    pub(super) fn new(pool: &Arc<QueuePool>, class: &QueueClass) -> Result<Box<Self>> {
        static KEYS: AtomicU64 = AtomicU64::new(1);

        let (agent, config) = (pool.agent(), &pool.context().config);
        let key = QueueKey(KEYS.fetch_add(1, Ordering::Relaxed));
        let kernargs = KernargRing::new(agent, config.kernargs_in_vram)?;
        // With these its work can be waited for, and its arguments recycled, with no new signal.
        let fences = FencePool::with_fences(CHUNKS, agent)?;
        let owner = Arc::downgrade(pool);
        let on_error = move |cause: Error| {
            // On a worker, because a queue cannot be destroyed from its own listener.
            if let Some(pool) = owner.upgrade() {
                let workers = pool.context().workers.clone();
                workers.post(move || pool.fail_queue(key, &cause));
            }
        };
        let queue = class.create_queue(agent, config.queue_size, on_error)?;
        Ok(Box::new(Self {
            submitted: 0,
            last_stream: None,
            plain_epoch: NO_EPOCH,
            least_fences: pool.least_fences(),
            is_dirty: false,
            probes: PROBES,
            predictor: WaitPredictor::default(),
            visibility: Visibility::default(),
            first_index: queue.read_index(),
            waits: VecDeque::new(),
            queue,
            kernargs,
            checkpoints: VecDeque::new(),
            flushed: 0,
            proven: 0,
            fences,
            backups: VecDeque::new(),
            kernel_backups: VecDeque::new(),
            next_look: 0,
            arrivals: None,
            last_blocking: 0,
            handovers: VecDeque::new(),
            withdrawn: Vec::new(),
            origin: 0,
            is_stuck: false,
            key,
            class: class.clone(),
        }))
    }

    /// Makes a new ring carry on from a timeline's latest value.
    pub(super) fn start_after(&mut self, value: u64) {
        (self.origin, self.submitted) = (value, value);
        (self.flushed, self.proven) = (value, value);
    }

    #[inline(always)]
    pub(super) fn submitted(&self) -> u64 {
        self.submitted
    }

    /// Whether the packet `value` is one of this ring's, and not of its timeline's earlier users.
    #[inline]
    pub(super) fn has(&self, value: u64) -> bool {
        value > self.origin
    }

    #[inline]
    pub(super) fn last_stream(&self) -> Option<StreamId> {
        self.last_stream
    }

    /// The address by which kernels know the queue.
    pub(super) fn address(&self) -> u64 {
        self.queue.raw().addr() as u64
    }

    /// Whether it has barriers for other timelines that are not known to have passed.
    pub(super) fn has_waits(&self) -> bool {
        !self.waits.is_empty()
    }

    /// How many packets are not known to have finished.
    pub(super) fn load(&self) -> u64 {
        self.submitted - self.proven
    }

    /// Whether some packet waits for a signal from outside, which may take any time.
    #[inline]
    pub(super) fn is_blocked(&mut self) -> bool {
        self.last_blocking > self.proven && self.is_still_blocked()
    }

    #[cold]
    fn is_still_blocked(&mut self) -> bool {
        let blocks = |wait: &Wait| wait.is_blocking && !wait.fence.has_fired();
        if !self.waits.iter().rev().any(blocks) {
            self.last_blocking = 0;
        }
        self.last_blocking > self.proven
    }

    pub(super) fn has_external_writes(&self) -> bool {
        self.visibility.has_external_after(self.proven)
    }

    /// The latest checkpoint whose times a trace is waiting for.
    pub(super) fn last_traced(&self) -> Option<u64> {
        let is_traced = |it: &&Checkpoint| matches!(it.observer, Some(Observer::Trace(_)));
        self.checkpoints.iter().rfind(is_traced).map(|it| it.value)
    }

    pub(super) fn has_checkpoints(&self) -> bool {
        !self.checkpoints.is_empty()
    }

    /// Whether the packet `value` has a checkpoint, or can get one without a new signal.
    #[inline]
    pub(super) fn has_spare_fence_for(&self, value: u64) -> bool {
        value <= self.flushed || self.fences.has_spare()
    }

    /// The first checkpoint that proves the packet `value`.
    #[inline(always)]
    pub(super) fn checkpoint_for(&mut self, value: u64) -> Option<&mut Checkpoint> {
        // Most often it is the latest packet, which needs no search.
        if value == self.flushed {
            return self.checkpoints.back_mut().filter(|it| it.value == value);
        }
        self.search_checkpoints(value)
    }

    fn search_checkpoints(&mut self, value: u64) -> Option<&mut Checkpoint> {
        let index = self.checkpoints.partition_point(|it| it.value < value);
        self.checkpoints.get_mut(index)
    }

    /// Notes that somebody waits for the packet `value`, and makes sure that a checkpoint proves it.
    #[inline(always)]
    pub(super) fn expect_wait(&mut self, value: u64, pool: &QueuePool) -> Result<()> {
        self.note_wait();
        self.flush_to(value, pool)
    }

    #[inline]
    pub(super) fn note_wait(&mut self) {
        self.predictor.note_wait();
        self.plain_epoch = NO_EPOCH;
    }

    /// Makes sure that a checkpoint proves the packet `value`. Every operation leaves a slot free
    /// for this, so it fails only for want of a signal.
    #[inline]
    pub(super) fn flush_to(&mut self, value: u64, pool: &QueuePool) -> Result<()> {
        if value > self.flushed {
            return self.flush(pool);
        }
        Ok(())
    }

    #[inline(never)]
    fn flush(&mut self, pool: &QueuePool) -> Result<()> {
        let fence = self.fences.take(pool.agent())?;
        self.write_checkpoint(fence, None);
        Ok(())
    }

    /// Adds a checkpoint to find out when the work so far ends, unless that has been done often.
    pub(super) fn probe(&mut self, pool: &QueuePool) {
        if self.probes > 0 {
            self.probes -= 1;
            // Without it the streams only know less about one another.
            _ = self.flush_to(self.submitted, pool);
        }
    }

    pub(super) fn refill_probes(&mut self) {
        self.probes = PROBES;
    }

    fn write_checkpoint(&mut self, fence: Fence, observer: Option<Observer>) {
        let release = if std::mem::take(&mut self.is_dirty) {
            Scope::System
        } else {
            Scope::None
        };
        let barrier = Barrier::new()
            .fences(Scope::None, release)
            .completion(fence.signal());
        // SAFETY: the packet names only the fence, which the checkpoint keeps.
        unsafe { self.publish_few([barrier.into()]) };
        self.add_checkpoint(fence, observer);
    }

    /// Notes that the latest packet completes `fence`.
    #[inline(always)]
    fn add_checkpoint(&mut self, fence: Fence, observer: Option<Observer>) {
        self.checkpoints.push_back(Checkpoint {
            value: self.submitted,
            fence,
            observer,
            is_external: self.visibility.has_external_after(self.flushed),
            is_awaited: false,
        });
        self.flushed = self.submitted;
    }

    /// Publishes packets, for which the caller has found room.
    ///
    /// # Safety
    ///
    /// Everything that the packets name must stay valid until they have finished.
    unsafe fn publish(&mut self, packets: &[Packet]) {
        // SAFETY: the caller keeps alive what the packets name.
        if unsafe { self.queue.try_submit(packets) }.is_none() {
            // HIP has filled the shared queue meanwhile. Its kernels need nothing of ours to end,
            // and this fails only when all GPU work has.
            debug_assert!(self.class == QueueClass::GlobalWaveSync);
            // SAFETY: as above.
            _ = unsafe { self.queue.submit(packets) };
        }
        self.submitted += packets.len() as u64;
    }

    /// # Safety
    ///
    /// As for [`publish`](Self::publish).
    #[inline(always)]
    unsafe fn publish_few<const N: usize>(&mut self, packets: [Packet; N]) {
        // SAFETY: the caller makes the same promise, and a forked child never gets a timeline's lock.
        unsafe {
            if self.queue.try_push(packets, 0) {
                self.submitted += N as u64;
            } else {
                self.publish(&{ packets });
            }
        }
    }

    /// Takes the checkpoints that have fired off the record, and returns the last one's value.
    #[inline]
    pub(super) fn retire(&mut self, pool: &QueuePool) -> Option<u64> {
        if self.checkpoints.front()?.fence.has_fired() {
            return Some(self.retire_fired(pool));
        }
        None
    }

    fn retire_fired(&mut self, pool: &QueuePool) -> u64 {
        let (context, mut is_external) = (pool.context(), false);
        while self
            .checkpoints
            .front()
            .is_some_and(|it| it.fence.has_fired())
            && let Some(checkpoint) = self.checkpoints.pop_front()
        {
            self.proven = checkpoint.value;
            is_external |= checkpoint.is_external;
            if let Some(observer) = checkpoint.observer {
                let times = checkpoint.fence.signal().dispatch_time(pool.agent());
                observer.report(times, &context.workers);
            }
            self.fences.give_back(checkpoint.fence);
        }
        // Before the work counts as completed, so that whoever relies on it acquires.
        if is_external {
            context.note_external_write();
        }
        self.is_stuck = false;
        self.forget_waits_up_to(self.proven);
        self.proven
    }

    /// On a queue that nobody waits for, nothing else would let old fences be reused.
    #[inline]
    fn look_for_passed_waits(&mut self) {
        if self.waits.len() >= self.next_look {
            self.forget_waits_up_to(self.last_arrival());
        }
    }

    /// Lets go of the barriers that the packet `finished` comes after.
    fn forget_waits_up_to(&mut self, finished: u64) {
        if self.waits.is_empty() && self.handovers.is_empty() {
            return;
        }
        while (self.waits.front()).is_some_and(|wait| wait.value <= finished) {
            self.waits.pop_front();
        }
        self.next_look = self.waits.len() + WAITS_PER_LOOK;
        let first_needed = self.waits.front().map_or(u64::MAX, |wait| wait.value);
        while (self.backups.front()).is_some_and(|it| it.value < first_needed) {
            self.backups.pop_front();
        }
        while (self.kernel_backups.front()).is_some_and(|it| it.value < first_needed) {
            self.kernel_backups.pop_front();
        }
        while (self.handovers.front()).is_some_and(|(value, _)| *value <= finished) {
            self.handovers.pop_front();
        }
    }

    /// The value of the last packet that the GPU has taken out of the ring.
    fn last_taken(&self) -> u64 {
        // A profiler takes packets as they come, so its read index says nothing about the GPU.
        if self.queue.is_intercepted() {
            return 0;
        }
        let taken = self.queue.read_index() - self.first_index;
        self.submitted.min(self.origin + taken)
    }

    /// The kernel objects that may be running or waiting, oldest first, among other numbers.
    pub(super) fn kernels_in_flight(&mut self) -> Vec<u64> {
        (self.queue).recent_kernel_objects(self.submitted - self.finished())
    }
}

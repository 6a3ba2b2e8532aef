//! The packets that one operation becomes.

use arrayvec::ArrayVec;
use hsa::{Barrier, Dispatch, Error, ErrorKind, Packet, Result, Scope, Signal};

use super::{Arrivals, Backup, Ring, Wait, with_fences};
use crate::order::{Footprint, NO_EPOCH};
use crate::queue::external::Handover;
use crate::queue::fence::Fence;
use crate::queue::in_flight::InFlight;
use crate::queue::operation::{Batch, Cooperation, GRID_STATE_SIZE, Launch, Operation, Work};
use crate::queue::pool::QueuePool;

/// How many signals a barrier packet takes.
const BARRIER_WIDTH: usize = 5;
/// An operation waits for at most so many fences on the GPU, so that it fits in the smallest ring.
/// If it follows more, it is held back until some have finished.
pub(in crate::queue) const MAX_AWAITED: usize = 40;
/// Besides those barriers and a batch: the mark of arrival, and two of the operation's own.
const OTHER_PACKETS: usize = 3;
/// How many of the latest barriers are searched for a fence that is waited for again.
const RECENT_WAITS: usize = 4;

/// Work on another timeline that an operation has to wait for.
pub(in crate::queue) struct Awaited {
    pub(in crate::queue) fence: Fence,
    /// It may include an external write.
    pub(in crate::queue) is_external: bool,
    /// It is a packet, which a failure can withdraw, and not a copy that an engine has.
    pub(in crate::queue) can_fail: bool,
    /// It is a signal from outside, or comes after one that has yet to arrive.
    pub(in crate::queue) is_blocking: bool,
}

/// With room for an operation's own signal from outside.
pub(in crate::queue) type AwaitedList = ArrayVec<Awaited, { MAX_AWAITED + 1 }>;

/// As many as one barrier takes.
pub(in crate::queue) type FewAwaited = ArrayVec<Awaited, BARRIER_WIDTH>;

/// The packets of one operation, which go out with one ring of the doorbell.
pub(super) type Packets = ArrayVec<Packet, { MAX_AWAITED / BARRIER_WIDTH + OTHER_PACKETS }>;

impl Ring {
    /// Writes `operation` behind barriers for `awaited`, and takes what it needs out of both. Returns
    /// false if there is no room for it yet. Then, as after an error, nothing of it has been written.
    ///
    /// # Safety
    ///
    /// Running the work must be sound, and all that it touches must be kept alive until the
    /// packet [`submitted`](Self::submitted) after this call has stopped.
    #[inline]
    pub(in crate::queue) unsafe fn write(
        &mut self,
        pool: &QueuePool,
        in_flight: &mut InFlight,
        operation: &mut Operation,
        awaited: &mut AwaitedList,
    ) -> Result<bool> {
        if !self.waits.is_empty() {
            self.drop_repeated_waits(awaited);
        }
        if !self.make_room(pool, &operation.work, awaited.len())? {
            return Ok(false);
        }
        if self.last_stream != Some(operation.stream) && self.load() > 0 {
            // If this stream's work blocks, the others can still show that theirs has finished.
            self.probe(pool);
        }

        // First all that can fail.
        let (others, mut is_chained) = (awaited.len(), false);
        if let Work::Handover(handover) = &operation.work {
            awaited.extend(handover.awaited());
            is_chained = handover.is_chained();
        }
        let (mut can_fail, mut is_blocking, mut is_external) = (false, false, false);
        for awaited in &*awaited {
            can_fail |= awaited.can_fail;
            is_blocking |= awaited.is_blocking;
            is_external |= awaited.is_external;
        }
        if is_blocking && !is_chained {
            // The signal may depend on the host having seen the earlier work finish.
            self.flush_to(self.submitted, pool)?;
        }
        let marks_arrival = can_fail && self.flushed < self.submitted;
        if marks_arrival && self.arrivals.is_none() {
            self.arrivals = Some(Arrivals::new(pool)?);
        }
        let fence = self.fence_for(operation, pool)?;
        let (mut kernarg, mut binding) = (0, None);
        if let Work::Launch(launch) = &operation.work {
            let address = self.address();
            let block = (self.kernargs.take(launch.kernel.kernarg)).ok_or_else(misplaced)?;
            block.copy_from_slice(&launch.arguments);
            kernarg = block.as_ptr().addr() as u64;
            if let Some(binder) = &launch.binder {
                binding = binder.bind(block, self.key, address)?;
            }
            self.kernargs.flush();
        }
        let mut packets = Packets::new();
        let arrivals = self.arrivals.as_mut().filter(|_| marks_arrival);
        packets.extend(arrivals.as_ref().map(|it| it.mark()));
        let before = self.submitted + packets.len() as u64;
        for awaited in awaited[..others].chunks(BARRIER_WIDTH) {
            packets.push(barrier_for(awaited)?);
        }
        if let Work::Handover(handover) = &operation.work {
            add_handover(handover, &awaited[others..], &mut packets)?;
        }

        let arrival = arrivals.map(Arrivals::count_mark);
        self.plain_epoch = NO_EPOCH;
        if is_external {
            (self.visibility).waits_for_external(self.submitted + packets.len() as u64);
        }
        // SAFETY: the caller answers for the work. The ring keeps its arguments, and below it keeps
        // every signal that the packets name.
        unsafe { self.publish_work(operation, &mut packets, fence, kernarg, pool) };

        let value = self.submitted;
        self.last_stream = Some(operation.stream).filter(|_| !self.class.is_cooperative());
        while let Some(awaited) = awaited.pop() {
            self.waits.push_back(Wait {
                fence: awaited.fence,
                value,
                before,
                arrival,
                is_blocking: awaited.is_blocking,
                backup: None,
            });
        }
        if is_blocking {
            self.last_blocking = value;
        }
        if let Work::Handover(handover) = &operation.work {
            self.handovers.push_back((value, handover.clone()));
        }
        if !self.waits.is_empty() {
            let operation = operation.take();
            self.backups.push_back(Backup { value, operation });
        }
        if let Some(binding) = binding {
            in_flight.bind(value, binding);
        }
        Ok(true)
    }

    /// Leaves out the fences that the latest barriers wait for already.
    #[inline]
    fn drop_repeated_waits(&mut self, awaited: &mut AwaitedList) {
        self.look_for_passed_waits();
        for index in (0..awaited.len()).rev() {
            let mut recent = self.waits.iter().rev().take(RECENT_WAITS);
            if recent.any(|wait| wait.fence.is(&awaited[index].fence)) {
                awaited.swap_remove(index);
            }
        }
    }

    /// Whether the ring and its arguments have room for `work` behind barriers for so many fences.
    #[inline]
    fn make_room(&mut self, pool: &QueuePool, work: &Work, fences: usize) -> Result<bool> {
        // One for the earlier work, and one after this.
        const CHECKPOINTS: usize = 2;
        let mut packets = fences.div_ceil(BARRIER_WIDTH) + OTHER_PACKETS + CHECKPOINTS;
        if let Work::Batch(batch) = work {
            packets += batch.packets.len();
        }
        if !self.queue.has_room(packets) {
            return Ok(false);
        }
        match work {
            Work::Launch(launch) if !self.has_room_for(launch.kernel) => self.next_chunk(pool),
            _ => Ok(true),
        }
    }

    /// Goes on to the next chunk of arguments, and returns false if that is still in use.
    #[cold]
    fn next_chunk(&mut self, pool: &QueuePool) -> Result<bool> {
        self.flush_to(self.submitted, pool)?;
        Ok(self.try_next_chunk())
    }

    /// The same, once a checkpoint follows the current chunk's last kernel.
    pub(super) fn try_next_chunk(&mut self) -> bool {
        let last_user = self.kernargs.next_chunk_used_until();
        let has_finished = |ring: &mut Self| {
            (ring.checkpoint_for(last_user)).is_some_and(|it| it.fence.has_fired())
        };
        let is_free = last_user <= self.proven || has_finished(self);
        if is_free {
            self.kernargs.next_chunk(self.submitted);
            if self.kernargs.is_in_vram() {
                // The cache may still hold the chunk's earlier arguments.
                self.visibility.forget_acquire();
            }
        }
        is_free
    }

    /// The fence that the operation's last packet is to complete, if any.
    #[inline]
    fn fence_for(&mut self, operation: &Operation, pool: &QueuePool) -> Result<Option<Fence>> {
        match &operation.work {
            Work::Checkpoint | Work::Release => self.fences.take(pool.agent()).map(Some),
            _ if operation.observer.is_some() => self.fences.take(pool.agent()).map(Some),
            Work::Launch(launch) if launch.needs_signal => self.fences.take(pool.agent()).map(Some),
            Work::Launch(launch) if self.wants_signal(launch.kernel.footprint) => {
                Ok(self.fences.take(pool.agent()).ok())
            }
            _ => Ok(None),
        }
    }

    /// Publishes `packets`, and after them the operation's own. A launch's arguments are at `kernarg`.
    ///
    /// # Safety
    ///
    /// As for [`publish`](Self::publish).
    #[inline]
    unsafe fn publish_work(
        &mut self,
        operation: &mut Operation,
        packets: &mut Packets,
        fence: Option<Fence>,
        kernarg: u64,
        pool: &QueuePool,
    ) {
        match (&operation.work, fence) {
            (Work::Launch(launch), fence) => {
                packets.extend(gws_init(launch, kernarg));
                let value = self.submitted + packets.len() as u64 + 1;
                let (packet, epoch) = (launch.packet.kernarg(kernarg), pool.context().epoch());
                let footprint = launch.kernel.footprint;
                packets
                    .push((self.complete_kernel(value, footprint, epoch, packet, &fence)).into());
                // SAFETY: the caller makes the same promise.
                unsafe { self.publish(packets) };
                self.note_kernel(fence, operation.observer.take());
            }
            // SAFETY: the caller makes the same promise.
            (Work::Batch(batch), _) => unsafe { self.publish_batch(batch, packets, pool) },
            (work, Some(fence)) => {
                // SAFETY: the caller makes the same promise.
                unsafe { self.publish(packets) };
                self.is_dirty |= matches!(work, Work::Release);
                self.write_checkpoint(fence, operation.observer.take());
            }
            (_, None) => {
                if packets.is_empty() {
                    // It needs a value of its own, to fail without the work before it.
                    packets.push(Barrier::new().fences(Scope::None, Scope::None).into());
                }
                // SAFETY: the caller makes the same promise.
                unsafe { self.publish(packets) };
            }
        }
    }

    /// # Safety
    ///
    /// As for [`publish`](Self::publish).
    #[inline]
    pub(super) unsafe fn publish_batch(
        &mut self,
        batch: &Batch,
        packets: &mut Packets,
        pool: &QueuePool,
    ) {
        let last = self.submitted + (packets.len() + batch.packets.len()) as u64;
        // The packets have their own fences. Only the first may need more than when it was built.
        let (context, mut rest) = (pool.context(), &batch.packets[..]);
        let footprint = (batch.footprint - Footprint::ACQUIRES) | context.exposure_fences();
        if self.visibility.acquires(last, footprint, context.epoch()) {
            let releases = batch.footprint.contains(Footprint::RELEASES);
            packets.push(with_fences(batch.first, true, releases).into());
            rest = &rest[1..];
        } else if let ([only], false) = (rest, packets.is_empty()) {
            packets.push(*only);
            rest = &[];
        }
        for packets in [&packets[..], rest] {
            if !packets.is_empty() {
                // SAFETY: the caller makes the same promise.
                unsafe { self.publish(packets) };
            }
        }
        self.is_dirty = true;
        self.predictor.note_batch();
    }
}

impl Arrivals {
    #[cold]
    fn new(pool: &QueuePool) -> Result<Self> {
        let (agent, last) = (pool.agent(), i64::MAX);
        let signal = Signal::gpu_only(agent.runtime(), last).map_err(|error| error.on(agent))?;
        Ok(Self { signal, last })
    }

    /// A packet that counts down when all before it have finished.
    ///
    /// If the barrier that follows can never pass, the queue has to be stopped. Nothing else would
    /// tell when that can be done without killing a healthy kernel. Unlike a checkpoint, the packet
    /// costs no interrupt and no fence.
    #[inline]
    pub(super) fn mark(&self) -> Packet {
        let barrier = Barrier::new().completion(&self.signal);
        barrier.fences(Scope::None, Scope::None).into()
    }

    /// Notes that a mark goes out, and returns the count that it will leave.
    #[inline]
    pub(super) fn count_mark(&mut self) -> i64 {
        self.last -= 1;
        self.last
    }
}

/// Adds the packets that set an operation's external signal, and wait for the one in `awaited`.
#[cold]
fn add_handover(handover: &Handover, awaited: &[Awaited], packets: &mut Packets) -> Result<()> {
    if let Some(external) = handover.signal() {
        let barrier = Barrier::new().fences(Scope::System, Scope::System);
        packets.push(barrier.completion(external.signal()).into());
    }
    if !awaited.is_empty() {
        packets.push(barrier_for(awaited)?);
    }
    Ok(())
}

/// The packet that sets up the hardware's barrier for a launch whose arguments are at `kernarg`. The
/// two go out together, so that no packet of HIP's comes between them.
#[inline]
fn gws_init(launch: &Launch, kernarg: u64) -> Option<Packet> {
    let Cooperation::GlobalWaveSync(object) = launch.cooperation? else {
        return None;
    };
    let state = kernarg + (launch.kernel.kernarg.0 - GRID_STATE_SIZE) as u64;
    Some(with_fences(Dispatch::new(object).kernarg(state), true, false).into())
}

#[inline(always)]
pub(super) fn barrier_for(awaited: &[Awaited]) -> Result<Packet> {
    let barrier = match awaited {
        [only] => Barrier::all([only.fence.signal()]),
        _ => Barrier::all(awaited.iter().map(|it| it.fence.signal())),
    };
    Ok(barrier?.fences(Scope::None, Scope::None).into())
}

#[cold]
fn misplaced() -> Error {
    let reason = "they do not fit in an empty chunk of the ring";
    Error::new(ErrorKind::Unsupported, "place a kernel's arguments", reason)
}

//! The packets that one operation becomes.

use hsa::{Barrier, Dispatch, Error, ErrorKind, Packet, Result, Scope, Signal};
use smallvec::{SmallVec, smallvec};

use super::{Arrivals, Backup, Ring, Wait};
use crate::order::{Dependencies, Dependency, Footprint, StreamId};
use crate::queue::external::Handover;
use crate::queue::fence::Fence;
use crate::queue::in_flight::InFlight;
use crate::queue::operation::{
    Batch, Cooperation, GRID_STATE_SIZE, Kernel, Launch, Observer, Operation, Work,
};
use crate::queue::pool::QueuePool;
use crate::queue::timeline::SyncPoint;

/// How many signals a barrier packet takes.
const BARRIER_WIDTH: usize = 5;
/// How many of the latest barriers are searched for a fence that is waited for again.
const RECENT_WAITS: usize = 8;
/// With so many checkpoints in flight, a kernel that can do without a signal gets none.
const MANY_CHECKPOINTS: usize = 1024;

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

impl Ring {
    /// Whether `stream`, whose latest operation is the packet `tail`, can carry on here without
    /// looking for an idle queue first.
    #[inline(always)]
    pub(in crate::queue) fn suits(&self, stream: StreamId, tail: u64) -> bool {
        self.last_stream == Some(stream) || self.is_shared_freely(tail)
    }

    #[inline]
    fn is_shared_freely(&self, tail: u64) -> bool {
        self.probes == 0
            && tail > self.origin
            && self.last_blocking <= self.proven
            && !self.class.is_cooperative()
    }

    /// The short way to write a kernel that follows only `tail`, on this ring. Returns false, with
    /// nothing written, if anything is needed that is not at hand: then [`write`](Self::write) does
    /// it.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write).
    #[inline(always)]
    pub(in crate::queue) unsafe fn append(
        &mut self,
        stream: StreamId,
        tail: SyncPoint,
        kernel: Kernel,
        epoch: u64,
        encode: impl FnOnce(&mut [u8]) -> Option<Dispatch>,
    ) -> bool {
        if !self.queue.has_room(2) {
            return false;
        }
        let Some(block) = self.kernargs.take(kernel.kernarg) else {
            return false;
        };
        let address = block.as_ptr().addr() as u64;
        let Some(packet) = encode(block) else {
            return false;
        };
        let packet = packet.kernarg(address);
        self.kernargs.flush();
        if self.wants_signal(kernel.footprint) || !self.waits.is_empty() {
            // SAFETY: the caller makes the same promise.
            return unsafe {
                self.append_with_records(stream, tail, kernel, epoch, packet, address)
            };
        }
        // SAFETY: the caller answers for the kernel, and the ring keeps its arguments.
        unsafe { self.publish_kernel(kernel, epoch, None, packet, None) };
        self.last_stream = Some(stream);
        true
    }

    /// The end of [`append`](Self::append) for a kernel that needs a signal or a backup.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write).
    #[inline(never)]
    unsafe fn append_with_records(
        &mut self,
        stream: StreamId,
        tail: SyncPoint,
        kernel: Kernel,
        epoch: u64,
        packet: Dispatch,
        address: u64,
    ) -> bool {
        let mut fence = None;
        if self.wants_signal(kernel.footprint) {
            fence = self.fences.reuse();
            if fence.is_none() {
                return false;
            }
        }
        // SAFETY: the caller answers for the kernel, and the ring keeps its arguments.
        unsafe {
            self.publish_kernel(
                kernel,
                epoch,
                None,
                packet,
                fence.map(|fence| (fence, None)),
            )
        };
        self.last_stream = Some(stream);
        if !self.waits.is_empty() {
            let work = Work::Launch(Launch {
                kernel,
                packet,
                arguments: Vec::new(),
                binder: None,
                cooperation: None,
                uses: None,
            });
            self.back_up(stream, smallvec![Dependency::result(tail)], work, address);
        }
        true
    }

    /// Writes `operation` behind barriers for `awaited`, and takes its observer. Returns false if
    /// there is no room for it yet. Then, as after an error, nothing of it has been written.
    ///
    /// # Safety
    ///
    /// Running the work must be sound, and all that it touches must be kept alive until the
    /// packet [`submitted`](Self::submitted) after this call has stopped.
    pub(in crate::queue) unsafe fn write(
        &mut self,
        pool: &QueuePool,
        in_flight: &mut InFlight,
        operation: &mut Operation,
        mut awaited: SmallVec<[Awaited; 2]>,
    ) -> Result<bool> {
        self.forget_passed_waits();
        awaited.retain(|awaited| {
            let mut recent = self.waits.iter().rev().take(RECENT_WAITS);
            !recent.any(|wait| wait.fence.is(&awaited.fence))
        });
        if !self.make_room(pool, &operation.work, awaited.len())? {
            return Ok(false);
        }
        let is_newcomer = self.last_stream != Some(operation.stream);
        if is_newcomer && self.load() > 0 {
            // If this stream's work blocks, the others can still show that theirs has finished.
            self.probe(pool);
        }

        // First all that can fail.
        let handover = match &operation.work {
            Work::Handover(handover) => Some(&**handover),
            _ => None,
        };
        let outside = handover.and_then(|it| it.wait.as_ref()).map(|it| Awaited {
            fence: it.fence.clone(),
            is_external: true,
            can_fail: true,
            is_blocking: true,
        });
        let is_blocking = outside.is_some() || awaited.iter().any(|it| it.is_blocking);
        if is_blocking && !handover.is_some_and(Handover::is_chained) {
            // The signal may depend on the host having seen the earlier work finish.
            self.flush_to(self.submitted, pool)?;
        }
        let can_fail = awaited.iter().chain(&outside).any(|it| it.can_fail);
        let marks_arrival = can_fail && self.flushed < self.submitted;
        if marks_arrival && self.arrivals.is_none() {
            self.arrivals = Some(Arrivals::new(pool)?);
        }
        let fence = match &operation.work {
            Work::Checkpoint | Work::Release => Some(self.fences.take(pool.agent())?),
            _ if operation.observer.is_some() => Some(self.fences.take(pool.agent())?),
            Work::Launch(launch) if self.wants_signal(launch.kernel.footprint) => {
                self.fences.take(pool.agent()).ok()
            }
            _ => None,
        };
        let (mut address, mut binding) = (0, None);
        if let Work::Launch(launch) = &operation.work {
            let block = (self.kernargs.take(launch.kernel.kernarg)).ok_or_else(misplaced)?;
            block.copy_from_slice(&launch.arguments);
            address = block.as_ptr().addr() as u64;
            if let Some(binder) = &launch.binder {
                binding = binder.bind(block, self.key, self.queue.raw().addr() as u64)?;
            }
            self.kernargs.flush();
        }
        let mut barriers = SmallVec::<[Packet; 2]>::new();
        for awaited in awaited.chunks(BARRIER_WIDTH) {
            barriers.push(barrier_for(awaited)?);
        }
        if let Some(external) = handover.and_then(Handover::signal) {
            let barrier = Barrier::new().fences(Scope::System, Scope::System);
            barriers.push(barrier.completion(external.signal()).into());
        }
        if let Some(outside) = outside {
            barriers.push(barrier_for(std::slice::from_ref(&outside))?);
            awaited.push(outside);
        }

        let arrival = marks_arrival.then(|| self.mark_arrival()).flatten();
        let before = self.submitted;
        for barrier in &barriers {
            // SAFETY: the packet names only fences, which `waits` and `handovers` keep.
            unsafe { self.publish(std::slice::from_ref(barrier), &[0]) };
        }
        if awaited.iter().any(|it| it.is_external) {
            self.visibility.waits_for_external(self.submitted);
        }
        let checkpoint = fence.map(|fence| (fence, operation.observer.take()));
        let epoch = pool.context().epoch();
        match (&operation.work, checkpoint) {
            (Work::Launch(launch), checkpoint) => {
                let packet = launch.packet.kernarg(address);
                let prelude = gws_init(launch, address);
                // SAFETY: the caller answers for the kernel, and the ring keeps its arguments.
                unsafe { self.publish_kernel(launch.kernel, epoch, prelude, packet, checkpoint) };
            }
            // SAFETY: the caller answers for the packets.
            (Work::Batch(batch), _) => unsafe { self.publish_batch(batch, epoch, pool) },
            (work, Some((fence, observer))) => {
                self.is_dirty |= matches!(work, Work::Release);
                self.write_checkpoint(fence, observer);
            }
            // It needs a value of its own, to fail without the work before it.
            (_, None) if barriers.is_empty() => {
                let barrier = Barrier::new().fences(Scope::None, Scope::None);
                // SAFETY: the packet names nothing.
                unsafe { self.publish(&[barrier.into()], &[0]) };
            }
            (_, None) => {}
        }

        let value = self.submitted;
        self.last_stream = Some(operation.stream).filter(|_| !self.class.is_cooperative());
        self.waits.extend(awaited.into_iter().map(|awaited| Wait {
            fence: awaited.fence,
            value,
            before,
            arrival,
            is_blocking: awaited.is_blocking,
        }));
        if is_blocking {
            self.last_blocking = value;
        }
        if let Work::Handover(handover) = &operation.work {
            self.handovers.push_back((value, handover.clone()));
        }
        if !self.waits.is_empty() {
            let work = match &operation.work {
                Work::Launch(launch) => Work::Launch(Launch {
                    arguments: Vec::new(),
                    binder: launch.binder.clone(),
                    uses: None,
                    ..*launch
                }),
                Work::Batch(batch) => Work::Batch(batch.clone()),
                Work::Handover(handover) => Work::Handover(handover.clone()),
                Work::Release => Work::Release,
                Work::Checkpoint => Work::Checkpoint,
                Work::Barrier | Work::Copy(_) | Work::Callback(_) => Work::Barrier,
            };
            self.back_up(operation.stream, operation.after.clone(), work, address);
            if let Some(backup) = self.backups.back_mut() {
                backup.operation.ticket = operation.ticket.take();
            }
        }
        if let Some(binding) = binding {
            in_flight.bind(value, binding);
        }
        Ok(true)
    }

    /// Whether the ring and its arguments have room for `work` behind barriers for so many fences.
    fn make_room(&mut self, pool: &QueuePool, work: &Work, fences: usize) -> Result<bool> {
        // One checkpoint for earlier work, the mark of arrival, and a checkpoint after the work.
        const EXTRA_PACKETS: usize = 3;
        let own_packets = match work {
            Work::Batch(batch) => batch.packets.len(),
            _ => 2,
        };
        let packets = fences.div_ceil(BARRIER_WIDTH) + own_packets + EXTRA_PACKETS;
        if !self.queue.has_room(packets) {
            return Ok(false);
        }
        match work {
            Work::Launch(launch) if !self.has_room_for(launch.kernel) => self.next_chunk(pool),
            _ => Ok(true),
        }
    }

    /// Whether the current chunk of arguments has room for the kernel's.
    #[inline(always)]
    pub(in crate::queue) fn has_room_for(&self, kernel: Kernel) -> bool {
        self.kernargs.fits(kernel.kernarg)
    }

    /// Goes on to the next chunk of arguments, and returns false if that is still in use.
    pub(in crate::queue) fn next_chunk(&mut self, pool: &QueuePool) -> Result<bool> {
        self.flush_to(self.submitted, pool)?;
        let is_free = self.kernargs.next_chunk_used_until() <= self.proven;
        if is_free {
            self.kernargs.next_chunk(self.submitted);
            if self.kernargs.is_in_vram() {
                // The cache may still hold the chunk's earlier arguments.
                self.visibility.forget_acquire();
            }
        }
        Ok(is_free)
    }

    /// A result on the host gets a signal so that it stays readable after a memory fault, when no
    /// checkpoint can be added any more.
    #[inline(always)]
    fn wants_signal(&self, footprint: Footprint) -> bool {
        (self.predictor.expects_wait() | footprint.writes_host)
            && self.checkpoints.len() < MANY_CHECKPOINTS
    }

    /// # Safety
    ///
    /// As for [`publish`](Self::publish).
    #[inline(always)]
    unsafe fn publish_kernel(
        &mut self,
        kernel: Kernel,
        epoch: u64,
        prelude: Option<Dispatch>,
        mut packet: Dispatch,
        checkpoint: Option<(Fence, Option<Observer>)>,
    ) {
        let mut footprint = kernel.footprint;
        footprint.join(self.least_fences);
        let value = self.submitted + 1 + u64::from(prelude.is_some());
        let acquires = self.visibility.acquires(value, footprint, epoch);
        let releases = footprint.must_release || checkpoint.is_some();
        if let Some((fence, _)) = &checkpoint {
            packet = packet.completion(fence.signal());
        }
        let packet = packet.fences(scope(acquires), scope(releases));
        // SAFETY: the caller makes the same promise, and the checkpoint keeps the fence.
        unsafe {
            match prelude {
                None => self.publish(&[packet.into()], &[kernel.object]),
                // Together, so that no packet of HIP's comes between them.
                Some(prelude) => {
                    self.publish(&[prelude.into(), packet.into()], &[0, kernel.object])
                }
            }
        }
        self.is_dirty = !releases;
        self.predictor.note_kernel();
        if let Some((fence, observer)) = checkpoint {
            self.add_checkpoint(fence, observer);
        }
    }

    /// # Safety
    ///
    /// As for [`publish`](Self::publish).
    unsafe fn publish_batch(&mut self, batch: &Batch, epoch: u64, pool: &QueuePool) {
        let last = self.submitted + batch.packets.len() as u64;
        // The packets have their own fences. Only the first may need more than when it was built.
        let footprint = Footprint {
            must_acquire: pool.context().has_exposed_memory(),
            ..batch.footprint
        };
        let first = usize::from(self.visibility.acquires(last, footprint, epoch));
        // SAFETY: the caller makes the same promise.
        unsafe {
            if first == 1 {
                self.publish(&[batch.acquiring], &batch.kernels[..1]);
            }
            self.publish(&batch.packets[first..], &batch.kernels[first..]);
        }
        self.is_dirty = true;
        self.predictor.note_batch();
    }

    /// Adds a packet that counts down when all before it have finished, and returns that count.
    ///
    /// If the barrier that follows can never pass, the queue has to be stopped. Nothing else would
    /// tell when that can be done without killing a healthy kernel. Unlike a checkpoint, the packet
    /// costs no interrupt and no fence.
    fn mark_arrival(&mut self) -> Option<i64> {
        let arrivals = self.arrivals.as_mut()?;
        arrivals.last -= 1;
        let (barrier, count) = (Barrier::new().completion(&arrivals.signal), arrivals.last);
        // SAFETY: the packet names only a signal that lives as long as the ring.
        unsafe { self.publish(&[barrier.fences(Scope::None, Scope::None).into()], &[0]) };
        Some(count)
    }

    /// Lets go of old barriers on a queue that nobody waits for, so that their fences are reused.
    fn forget_passed_waits(&mut self) {
        if self.waits.len() >= RECENT_WAITS && self.waits.len().is_multiple_of(RECENT_WAITS) {
            self.forget_waits_up_to(self.last_arrival());
        }
    }

    #[inline]
    fn back_up(&mut self, stream: StreamId, after: Dependencies<SyncPoint>, work: Work, at: u64) {
        self.backups.push_back(Backup {
            value: self.submitted,
            kernarg: at,
            operation: Operation {
                stream,
                class: self.class.clone(),
                // On a backlog it follows the operation before it in any case.
                previous: None,
                after,
                work,
                observer: None,
                ticket: None,
            },
        });
    }
}

impl Arrivals {
    fn new(pool: &QueuePool) -> Result<Self> {
        let (agent, last) = (pool.agent(), i64::MAX);
        let signal = Signal::gpu_only(agent.runtime(), last).map_err(|error| error.on(agent))?;
        Ok(Self { signal, last })
    }
}

/// The packet that sets up the hardware's barrier for a launch whose arguments are at `address`.
#[inline]
fn gws_init(launch: &Launch, address: u64) -> Option<Dispatch> {
    let Cooperation::GlobalWaveSync(object) = launch.cooperation? else {
        return None;
    };
    let state = address + (launch.kernel.kernarg.0 - GRID_STATE_SIZE) as u64;
    let packet = Dispatch::new(object).grid_items([1; 3]).group_size([1; 3]);
    Some(packet.kernarg(state).fences(Scope::System, Scope::Agent))
}

#[inline]
fn barrier_for(awaited: &[Awaited]) -> Result<Packet> {
    let barrier = Barrier::all(awaited.iter().map(|it| it.fence.signal()))?;
    Ok(barrier.fences(Scope::None, Scope::None).into())
}

#[inline(always)]
fn scope(system: bool) -> Scope {
    if system { Scope::System } else { Scope::Agent }
}

#[cold]
fn misplaced() -> Error {
    let reason = "they do not fit in an empty chunk of the ring";
    Error::new(ErrorKind::Unsupported, "place a kernel's arguments", reason)
}

//! The short ways onto a ring, for a stream that carries on there.

use hsa::{Dispatch, Scope};

use super::write::{Packets, barrier_for};
use super::{Awaited, Backup, EventWait, FewAwaited, KernelBackup, Ring, Wait};
use crate::order::{Dependencies, Footprint, NO_EPOCH, StreamId};
use crate::queue::fence::Fence;
use crate::queue::operation::{Kernel, Observer, Operation, Work};
use crate::queue::pool::QueuePool;
use crate::queue::short_way::Follower;
use crate::queue::timeline::SyncPoint;

/// With so many checkpoints in flight, a kernel that can do without a signal gets none.
const MANY_CHECKPOINTS: usize = 1024;

/// The packet with fences at system scope where it is said to need them, and else at agent scope.
#[inline(always)]
pub(crate) fn with_fences(packet: Dispatch, acquires: bool, releases: bool) -> Dispatch {
    let scope = |is_system| {
        if is_system {
            Scope::System
        } else {
            Scope::Agent
        }
    };
    packet.fences(scope(acquires), scope(releases))
}

impl Ring {
    /// Whether `stream`, whose latest operation is the packet `tail`, can carry on here without
    /// looking for an idle queue first.
    #[inline(always)]
    pub(in crate::queue) fn suits(&self, stream: StreamId, tail: u64) -> bool {
        self.last_stream == Some(stream)
            || (self.probes == 0
                && self.has(tail)
                && self.last_blocking <= self.proven
                && !self.class.is_cooperative())
    }

    /// Whether the current chunk of arguments has room for the kernel's.
    #[inline(always)]
    pub(super) fn has_room_for(&self, kernel: Kernel) -> bool {
        self.kernargs.fits(kernel.kernarg)
    }

    /// Writes a kernel that follows only `tail`, and returns its value. Nothing comes back, and
    /// nothing has been written, if anything is needed that is not at hand: then
    /// [`write`](Self::write) does it.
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
    ) -> Option<u64> {
        let block = match self.kernargs.take(kernel.kernarg) {
            Some(block) => block,
            None => self.take_from_next_chunk(kernel.kernarg)?,
        };
        let kernarg = block.as_ptr().addr() as u64;
        let packet = encode(block)?;
        let needs_nothing = kernel.footprint.is_empty() && self.plain_epoch == epoch;
        let plain = with_fences(packet.kernarg(kernarg), false, false);
        // SAFETY: the caller answers for the kernel, and the ring keeps its arguments. A slot is left
        // for a checkpoint.
        if needs_nothing && unsafe { self.queue.try_push([plain.into()], 1) } {
            self.submitted += 1;
            self.is_dirty = true;
            self.predictor.note_kernel();
        } else {
            let backup = KernelBackup {
                value: self.submitted + 1,
                stream,
                previous: tail,
                kernel,
                packet: packet.kernarg(kernarg),
                kernarg,
            };
            // SAFETY: as above.
            unsafe { self.append_with_care(&backup, epoch) }?;
        }
        self.last_stream = Some(stream);
        Some(self.submitted)
    }

    /// Writes `wait` as a barrier for `awaited`, and returns its value. It declines as
    /// [`append`](Self::append) does.
    #[inline(always)]
    pub(in crate::queue) fn append_wait(
        &mut self,
        wait: EventWait,
        awaited: Awaited,
    ) -> Option<u64> {
        // The mark of arrival, the barrier, and a checkpoint.
        if !self.queue.has_room(3) {
            return None;
        }
        self.look_for_passed_waits();
        let barrier = barrier_for(std::slice::from_ref(&awaited)).ok()?;
        let mut arrival = None;
        // SAFETY: the packets name only the ring's own signal, and a fence that it keeps from now on.
        unsafe {
            if self.flushed < self.submitted {
                let arrivals = self.arrivals.as_mut()?;
                arrival = Some(arrivals.count_mark());
                let mark = arrivals.mark();
                self.publish_few([mark, barrier]);
            } else {
                self.publish_few([barrier]);
            }
        }
        let value = self.submitted;
        self.plain_epoch = NO_EPOCH;
        if awaited.is_external {
            self.visibility.waits_for_external(value);
        }
        self.waits.push_back(Wait {
            fence: awaited.fence,
            value,
            before: value - 1,
            arrival,
            is_blocking: false,
            backup: Some(wait),
        });
        Some(value)
    }

    /// Writes `follower` behind one barrier for `awaited`, and returns its value. It declines as
    /// [`append`](Self::append) does.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write).
    #[inline(always)]
    pub(in crate::queue) unsafe fn append_after(
        &mut self,
        pool: &QueuePool,
        follower: &Follower<'_>,
        awaited: &mut FewAwaited,
    ) -> Option<u64> {
        // The mark of arrival, the barrier, and a checkpoint after the work.
        if !(self.queue).has_room(3 + follower.batch.map_or(0, |it| it.packets.len())) {
            return None;
        }
        let (mut packets, mut before, mut arrival) = (Packets::new(), self.submitted, None);
        if !awaited.is_empty() {
            self.look_for_passed_waits();
            let barrier = barrier_for(awaited).ok()?;
            if self.flushed < self.submitted {
                let arrivals = self.arrivals.as_mut()?;
                packets.push(arrivals.mark());
                arrival = Some(arrivals.count_mark());
                before += 1;
            }
            packets.push(barrier);
            if awaited.iter().any(|it| it.is_external) {
                self.visibility.waits_for_external(before + 1);
            }
        }
        self.plain_epoch = NO_EPOCH;
        // SAFETY: the caller answers for the batch, and the ring keeps the fences from now on.
        unsafe {
            match follower.batch {
                Some(batch) => self.publish_batch(batch, &mut packets, pool),
                None => self.publish(&packets),
            }
        }

        let value = self.submitted;
        while let Some(awaited) = awaited.pop() {
            self.waits.push_back(Wait {
                fence: awaited.fence,
                value,
                before,
                arrival,
                is_blocking: false,
                backup: None,
            });
        }
        if !self.waits.is_empty() {
            let work = follower.batch.cloned().map_or(Work::Barrier, Work::Batch);
            let operation = Operation {
                stream: follower.stream,
                class: self.class.clone(),
                previous: None,
                after: Dependencies::from_slice(follower.after),
                work,
                observer: None,
                ticket: None,
            };
            self.backups.push_back(Backup { value, operation });
        }
        Some(value)
    }

    /// A block of the next chunk of arguments, if going on to that needs nothing new.
    #[cold]
    #[inline(never)]
    fn take_from_next_chunk(&mut self, kernarg: (usize, usize)) -> Option<&mut [u8]> {
        if self.flushed < self.submitted {
            let fence = self.fences.reuse()?;
            self.write_checkpoint(fence, None);
        }
        self.try_next_chunk().then(|| self.kernargs.take(kernarg))?
    }

    /// The end of [`append`](Self::append) for a kernel that may need fences, a signal or a backup.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write).
    #[cold]
    #[inline(never)]
    unsafe fn append_with_care(&mut self, launch: &KernelBackup, epoch: u64) -> Option<()> {
        self.kernargs.flush();
        if !self.queue.has_room(2) {
            return None;
        }
        let (footprint, mut fence) = (launch.kernel.footprint, None);
        if self.wants_signal(footprint) {
            fence = Some(self.fences.reuse()?);
        }
        let packet = self.complete_kernel(launch.value, footprint, epoch, launch.packet, &fence);
        // SAFETY: the caller makes the same promise, and the checkpoint keeps the fence.
        unsafe { self.publish_few([packet.into()]) };
        self.note_kernel(fence, None);
        if !self.waits.is_empty() {
            self.kernel_backups.push_back(*launch);
        }
        self.note_state(epoch);
        Some(())
    }

    /// Works out [`Ring::plain_epoch`] after a kernel that has seen `epoch`.
    #[inline]
    fn note_state(&mut self, epoch: u64) {
        debug_assert!(self.visibility.is_current(epoch) && !self.predictor.expects_wait());
        let is_plain =
            self.waits.is_empty() && self.least_fences.is_empty() && !self.kernargs.is_in_vram();
        self.plain_epoch = if is_plain { epoch } else { NO_EPOCH };
    }

    /// A result on the host gets a signal so that it stays readable after a memory fault, when no
    /// checkpoint can be added any more.
    #[inline(always)]
    pub(super) fn wants_signal(&self, footprint: Footprint) -> bool {
        (self.predictor.expects_wait() | footprint.contains(Footprint::WRITES_HOST))
            && self.checkpoints.len() < MANY_CHECKPOINTS
    }

    /// Gives the kernel that will have this value its fences and its signal.
    #[inline(always)]
    pub(super) fn complete_kernel(
        &mut self,
        value: u64,
        footprint: Footprint,
        epoch: u64,
        mut packet: Dispatch,
        fence: &Option<Fence>,
    ) -> Dispatch {
        let footprint = footprint | self.least_fences;
        let acquires = self.visibility.acquires(value, footprint, epoch);
        let releases = footprint.contains(Footprint::RELEASES) || fence.is_some();
        self.is_dirty = !releases;
        if let Some(fence) = fence {
            packet = packet.completion(fence.signal());
        }
        with_fences(packet, acquires, releases)
    }

    /// Notes that the latest packet is a kernel, which completes `fence`.
    #[inline(always)]
    pub(super) fn note_kernel(&mut self, fence: Option<Fence>, observer: Option<Observer>) {
        self.predictor.note_kernel();
        if let Some(fence) = fence {
            self.add_checkpoint(fence, observer);
        }
    }
}

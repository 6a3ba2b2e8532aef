//! The packets, copies and fences that one operation becomes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hsa::{Barrier, Dispatch, Packet, Result, Scope, Signal};
use smallvec::SmallVec;

use super::channel::Ring;
use super::enqueue::MAX_BACKLOG;
use super::fence::{Fence, Origin};
use super::ledger::{Dependency, Ledger, Source};
use super::{Channel, Observer, Owner, Point, Stall, Timeline};
use crate::services::{Binding, QueueKey};

/// What a barrier packet takes, and what ROCr 7 takes for a copy without overrunning its stack.
const MAX_DEPENDENCIES: usize = 5;
/// Fences out in the process before copies wait. It keeps a copy engine's ring from filling up, on
/// which ROCr would spin without limit.
const MAX_FENCES: usize = 2048;
const MAX_MARKS: usize = 1024;
/// Each belongs to one launch in flight, and takes megabytes of pinned memory.
const MAX_PRINTF_BUFFERS: usize = 16;

/// One attempt at the next operation, under the timeline's lock.
pub(crate) struct Turn<'a> {
    timeline: &'a Arc<Timeline>,
    ledger: &'a mut Ledger,
    seq: u64,
    key: u64,
}

/// Dispatch packets built ahead of time.
pub(crate) struct Batch {
    pub(crate) packets: Vec<Packet>,
    /// The first packet again, with an acquire at system scope.
    pub(crate) acquiring: Packet,
    pub(crate) kernels: Vec<u64>,
    /// A kernel touches memory that is not this GPU's own.
    pub(crate) shared: bool,
}

impl<'a> Turn<'a> {
    #[inline]
    pub(super) fn next(timeline: &'a Arc<Timeline>, ledger: &'a mut Ledger) -> Self {
        let failures = timeline.hub.failures.load(Ordering::Acquire);
        Self {
            key: u64::from(failures) << 32 | timeline.id as u64,
            seq: ledger.submitted + 1,
            timeline,
            ledger,
        }
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &'a Arc<Timeline> {
        self.timeline
    }

    /// The number of this operation.
    #[inline]
    pub(crate) fn seq(&self) -> u64 {
        self.seq
    }

    /// The same for two turns only if they are of one timeline, and no work anywhere failed between.
    #[inline]
    pub(crate) fn key(&self) -> u64 {
        self.key
    }

    /// The id of the timeline that a [key](Self::key) is from.
    pub(crate) fn timeline_of(key: u64) -> usize {
        key as u32 as usize
    }

    /// Whether this operation is sure to start after `point` has stopped.
    #[inline]
    pub(crate) fn is_after(&self, point: &Point) -> bool {
        Arc::ptr_eq(&point.timeline, self.timeline)
            || point.has_stopped()
            || (self.ledger.ordered_after.get(point.timeline.id)).is_some_and(|&n| n >= point.seq)
    }

    /// Keeps a kernel's code loaded until this operation has finished.
    #[inline]
    pub(crate) fn hold(&mut self, owner: &Owner) {
        self.ledger.hold(self.seq, owner);
    }

    /// Keeps what `bind` returns until this operation has finished.
    pub(crate) fn bind(
        &mut self,
        bind: impl FnOnce(QueueKey) -> Result<Binding>,
    ) -> Result<&Binding, Stall> {
        if self.ledger.printf_buffers >= MAX_PRINTF_BUFFERS {
            return Err(Stall::Await(self.timeline.point(self.ledger.bindings[0].0)));
        }
        let binding = bind(Self::channel(self.timeline, &mut self.ledger.channel)?.service_key())?;
        let index = self.ledger.bindings.len();
        self.ledger.printf_buffers += usize::from(binding.printf != 0);
        self.ledger.bindings.push_back((self.seq, binding));
        self.ledger.backlog += 1;
        Ok(&self.ledger.bindings[index].1)
    }

    /// Dispatches a kernel. `build` fills its `size` bytes of arguments, given the address of the
    /// queue. A `shared` kernel touches memory that is not this GPU's own.
    ///
    /// # Safety
    ///
    /// Running the kernel must be sound, and the timeline must keep alive all that it touches.
    #[inline(always)]
    pub(crate) unsafe fn dispatch(
        &mut self,
        kernel: u64,
        (size, align): (usize, usize),
        shared: bool,
        observer: Option<&Observer>,
        build: impl FnOnce(&mut [u8], u64) -> Result<Dispatch>,
    ) -> Result<(), Stall> {
        let fence = match observer {
            Some(_) => Some(self.packet_fence(true)?),
            None if self.ledger.habit.expects_wait() => self.spare_fence(),
            None => None,
        };
        let (epoch, acquire) = self.acquire_scope(shared);
        let release = self.scope(shared || fence.is_some());
        let channel = Self::channel(self.timeline, &mut self.ledger.channel)?;
        let mut ring = channel.ring.lock();
        let frontier = &self.ledger.frontier;
        let barriers = Self::barriers_for(frontier, channel);
        let Some((address, bytes)) = ring.reserve(1 + barriers, size, align) else {
            return Err(Stall::Full);
        };
        let mut packet = build(bytes, channel.address)?
            .kernarg(address)
            .fences(acquire, release);
        if let Some(fence) = &fence {
            packet = packet.completion(fence.signal());
        }
        if barriers > 0 {
            Self::wait_for_frontier(&mut ring, frontier, channel)?;
        }
        // SAFETY: the caller answers for the kernel, the ring keeps its arguments, and the mark
        // below keeps the fence.
        let Some(end) = (unsafe { ring.publish(&[packet.into()], &[kernel]) }) else {
            return Err(Stall::Full);
        };
        drop(ring);
        self.note_kernels(epoch, shared);
        self.ledger.habit.note_kernel();
        if let Some(fence) = fence {
            self.mark_packet(self.seq, fence, end, observer);
        }
        Ok(())
    }

    /// Dispatches prebuilt packets with one doorbell. They must fit in half the queue.
    ///
    /// # Safety
    ///
    /// As for [`dispatch`](Self::dispatch), for every packet and its arguments.
    pub(crate) unsafe fn dispatch_batch(&mut self, batch: &mut Batch) -> Result<(), Stall> {
        let (epoch, acquire) = self.acquire_scope(false);
        let channel = Self::channel(self.timeline, &mut self.ledger.channel)?;
        let mut ring = channel.ring.lock();
        let frontier = &self.ledger.frontier;
        if !(ring.queue).has_room(batch.packets.len() + Self::barriers_for(frontier, channel)) {
            return Err(Stall::Full);
        }
        Self::wait_for_frontier(&mut ring, frontier, channel)?;
        let first = batch.packets[0];
        if acquire == Scope::System {
            batch.packets[0] = batch.acquiring;
        }
        // SAFETY: the caller answers for the packets.
        let published = unsafe { ring.publish(&batch.packets, &batch.kernels) };
        batch.packets[0] = first;
        published.ok_or(Stall::Full)?;
        drop(ring);
        self.note_kernels(epoch, batch.shared);
        self.ledger.habit.note_batch();
        Ok(())
    }

    /// Starts a copy. `submit` gets the signals to wait for and the one to complete, which all
    /// stay valid until the copy has finished.
    #[inline(always)]
    pub(crate) fn copy(
        &mut self,
        observer: Option<&Observer>,
        submit: impl FnOnce(&[&Signal], &Signal) -> Result<()>,
    ) -> Result<(), Stall> {
        self.ledger.habit.note_wait();
        if self.ledger.unmarked || self.ledger.frontier.len() > MAX_DEPENDENCIES {
            self.seal()?;
        }
        if observer.is_some() {
            self.timeline.hub.time_copies()?;
        }
        let fence = self.fence(None, MAX_FENCES)?;
        let (mut waits, mut count) = ([fence.signal(); MAX_DEPENDENCIES], 0);
        for waited in &self.ledger.frontier {
            if !waited.fence.has_fired() {
                waits[count] = waited.fence.signal();
                count += 1;
            }
        }
        submit(&waits[..count], fence.signal())?;
        self.mark_external(fence, Source::Copy, observer);
        Ok(())
    }

    /// Makes this operation one that the host completes, by storing 0 to the fence's signal.
    pub(super) fn host_step(&mut self) -> Result<Fence, Stall> {
        self.seal()?;
        let fence = self.fence(None, MAX_FENCES)?;
        self.mark_external(fence.clone(), Source::Host, None);
        Ok(fence)
    }

    /// Makes this operation a mark. An observer gets a packet of its own, to take the time.
    pub(crate) fn mark(&mut self, observer: Option<&Observer>) -> Result<(), Stall> {
        self.ledger.habit.note_wait();
        if observer.is_none() && self.ledger.is_sealed() {
            self.extend_last_mark(self.seq);
            return Ok(());
        }
        self.barrier(self.seq, observer)
    }

    /// Puts a mark behind all operations before this one.
    pub(super) fn seal(&mut self) -> Result<(), Stall> {
        // Failed work gets no more packets: `Ledger::retire` sees it out. Nor may the last mark
        // stand for it, since that mark does not wait for what the failed work was waiting for.
        let is_draining = self.ledger.draining_from.is_some();
        if self.ledger.is_sealed() && !is_draining {
            self.extend_last_mark(self.seq - 1);
        } else if !is_draining || self.ledger.unmarked {
            self.barrier(self.seq - 1, None)?;
        }
        Ok(())
    }

    fn extend_last_mark(&mut self, seq: u64) {
        self.ledger.backlog = 0;
        if let Some(mark) = self.ledger.marks.back_mut() {
            mark.seq = seq;
        } else if self.ledger.draining_from.is_none() {
            // Nothing is in flight. Left to the next mark, `seq` would wait for later work.
            self.timeline.complete_idle(seq);
            if !self.ledger.owners.is_empty() || !self.ledger.bindings.is_empty() {
                self.ledger.backlog = MAX_BACKLOG;
            }
        }
    }

    fn barrier(&mut self, seq: u64, observer: Option<&Observer>) -> Result<(), Stall> {
        let fence = self.packet_fence(self.ledger.acquired != 0)?;
        let channel = Self::channel(self.timeline, &mut self.ledger.channel)?;
        let mut ring = channel.ring.lock();
        let waits = Self::unfired(&self.ledger.frontier, channel.key);
        let (earlier, last) = waits.split_at(waits.len().saturating_sub(MAX_DEPENDENCIES));
        if !(ring.queue).has_room(1 + earlier.len().div_ceil(MAX_DEPENDENCIES)) {
            return Err(Stall::Full);
        }
        let release = match self.ledger.unmarked {
            true => Scope::System,
            false => Scope::None,
        };
        let packet = Barrier::all(last.iter().copied())?
            .fences(Scope::None, release)
            .completion(fence.signal());
        Self::wait_in_queue(&mut ring, earlier)?;
        // SAFETY: the packet names only signals, which the mark below keeps until it has fired.
        let end = unsafe { ring.publish(&[packet.into()], &[0]) }.ok_or(Stall::Full)?;
        drop((ring, waits));
        self.ledger.last_packet = seq;
        self.mark_packet(seq, fence, end, observer);
        Ok(())
    }

    pub(super) fn join(&mut self, fence: &Fence, timeline: usize, reached: u64) {
        let ledger = &mut *self.ledger;
        if ledger.ordered_after.len() <= timeline {
            ledger.ordered_after.resize(timeline + 1, 0);
        }
        if ledger.ordered_after[timeline] >= reached {
            return;
        }
        ledger.ordered_after[timeline] = reached;
        ledger.frontier.push(Dependency {
            since: self.seq,
            fence: fence.clone(),
        });
        ledger.backlog += 1;
        ledger.joined = true;
        // Fences act on a whole GPU's cache, so there is nothing to acquire a second time.
        let acquired_by = fence.origin.and_then(|origin| origin.acquired_by);
        if acquired_by != Some(self.timeline.agent().raw().handle) {
            ledger.acquired = 0;
        }
    }

    #[inline(never)]
    fn mark_packet(&mut self, seq: u64, fence: Fence, end: u64, observer: Option<&Observer>) {
        self.push_mark(seq, fence, Source::Packet(end), observer);
    }

    #[inline(always)]
    fn mark_external(&mut self, fence: Fence, source: Source, observer: Option<&Observer>) {
        (self.ledger.external, self.ledger.acquired) = (true, 0);
        self.push_mark(self.seq, fence, source, observer);
    }

    #[inline(always)]
    fn push_mark(&mut self, seq: u64, fence: Fence, source: Source, observer: Option<&Observer>) {
        self.ledger.push_mark(seq, fence, source, observer.cloned());
        // Has `enqueue` look for finished marks now and then, so that their fences are reused.
        if self.ledger.marks.len().is_multiple_of(MAX_BACKLOG) {
            self.ledger.backlog = MAX_BACKLOG;
        }
    }

    #[inline]
    fn note_kernels(&mut self, epoch: u64, shared: bool) {
        let ledger = &mut *self.ledger;
        ledger.consume_frontier(self.seq);
        (ledger.last_packet, ledger.last_kernel) = (self.seq, self.seq);
        (ledger.unmarked, ledger.acquired) = (true, epoch);
        ledger.external |= shared;
    }

    #[inline]
    fn acquire_scope(&self, shared: bool) -> (u64, Scope) {
        let epoch = self.timeline.hub.epoch.load(Ordering::Relaxed);
        (epoch, self.scope(shared || self.ledger.acquired != epoch))
    }

    #[inline]
    fn scope(&self, system: bool) -> Scope {
        match system || self.timeline.hub.config.system_fences {
            true => Scope::System,
            false => Scope::Agent,
        }
    }

    /// A fence for a packet, by whose end the GPU has `acquired` what earlier work wrote.
    fn packet_fence(&mut self, acquired: bool) -> Result<Fence, Stall> {
        let origin = Origin {
            channel: Self::channel(self.timeline, &mut self.ledger.channel)?.key,
            acquired_by: acquired.then(|| self.timeline.agent().raw().handle),
        };
        // No limit: a packet's fence is what lets others be released.
        self.fence(Some(origin), usize::MAX)
    }

    /// A fence for a kernel that can do without one.
    fn spare_fence(&mut self) -> Option<Fence> {
        self.packet_fence(true).ok()
    }

    #[inline(always)]
    fn fence(&self, origin: Option<Origin>, limit: usize) -> Result<Fence, Stall> {
        if self.ledger.marks.len() >= MAX_MARKS {
            let halfway = self.ledger.marks[MAX_MARKS / 2].seq;
            return Err(Stall::Await(self.timeline.point(halfway)));
        }
        match self.timeline.hub.fences.take(origin, limit) {
            Ok(Some(fence)) => Ok(fence),
            Ok(None) => Err(Stall::Fences(None)),
            Err(error) => Err(Stall::Fences(Some(error.on(self.timeline.agent())))),
        }
    }

    #[inline]
    fn channel<'c>(timeline: &Timeline, slot: &'c mut Option<Arc<Channel>>) -> Result<&'c Channel> {
        match slot {
            Some(channel) => Ok(channel),
            None => Ok(slot.insert(timeline.channels.assign(timeline.number)?)),
        }
    }

    /// The signals that a packet on `channel` has to wait for.
    #[inline]
    fn unfired(frontier: &[Dependency], channel: u64) -> SmallVec<[&Signal; 5]> {
        let mut signals = SmallVec::new();
        for Dependency { fence, .. } in frontier {
            let is_in_order = (fence.origin).is_some_and(|origin| origin.channel == channel);
            if !is_in_order && !fence.has_fired() {
                signals.push(fence.signal());
            }
        }
        signals
    }

    /// How many packets [`Self::wait_for_frontier`] will need at most.
    #[inline]
    fn barriers_for(frontier: &[Dependency], channel: &Channel) -> usize {
        #[inline(never)]
        fn count(frontier: &[Dependency], channel: u64) -> usize {
            (Turn::unfired(frontier, channel).len()).div_ceil(MAX_DEPENDENCIES)
        }
        match frontier {
            [] => 0,
            _ => count(frontier, channel.key),
        }
    }

    fn wait_for_frontier(
        ring: &mut Ring,
        frontier: &[Dependency],
        channel: &Channel,
    ) -> Result<(), Stall> {
        Self::wait_in_queue(ring, &Self::unfired(frontier, channel.key))
    }

    /// Blocks the queue on signals of the frontier. The caller has made room, and publishes the
    /// packet that consumes the frontier next.
    fn wait_in_queue(ring: &mut Ring, signals: &[&Signal]) -> Result<(), Stall> {
        for signals in signals.chunks(MAX_DEPENDENCIES) {
            let packet = Barrier::all(signals.iter().copied())?.fences(Scope::None, Scope::None);
            // SAFETY: the ledger keeps the frontier's fences until the next packet has finished.
            unsafe { ring.publish(&[packet.into()], &[0]) }.ok_or(Stall::Full)?;
        }
        Ok(())
    }
}

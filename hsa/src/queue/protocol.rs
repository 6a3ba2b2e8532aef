//! The producer's side of the AQL ring, apart from any hardware so that loom can check it.

use crate::Packet;

/// Slots that are never filled. The read index passes a packet when it is launched, but its kernel
/// reads it from the ring for as long as it runs. HIP keeps slots free too (`rocvirtual.cpp`).
const SPARE_SLOTS: u64 = 2;

/// The most packets for one doorbell. Under a profiler, ROCr 7.2 copies a batch that wraps round the
/// ring into room for this many (pull request 2185 of ROCm/rocm-systems).
const BATCH: u64 = 256;

/// A ring, with the indices and the doorbell that go with it. Indices only grow.
pub(super) trait Ring {
    /// The number of slots, a power of two.
    fn slots(&self) -> u64;

    /// The most packets that it holds at once.
    #[inline]
    fn capacity(&self) -> u64 {
        self.slots() - SPARE_SLOTS
    }

    /// The first packet that the consumer may still read, with acquire ordering.
    fn read_index(&self) -> u64;

    /// Sets the write index to `new` if it is `expected`, and returns what it was.
    fn compare_and_swap_write_index(&self, expected: u64, new: u64) -> u64;

    /// Writes all of a packet but its first word.
    ///
    /// # Safety
    ///
    /// The caller has reserved `index`, and has not published it.
    unsafe fn write_body(&self, index: u64, body: &[u32]);

    /// Hands the slot to the consumer by storing its first word, with release ordering.
    ///
    /// # Safety
    ///
    /// The caller has reserved `index`, and its packet is safe to run.
    unsafe fn publish(&self, index: u64, header: u32);

    /// Writes and publishes a packet.
    ///
    /// # Safety
    ///
    /// As for [`publish`](Self::publish).
    #[inline]
    unsafe fn write_packet(&self, index: u64, packet: Packet) {
        let (header, body) = packet.split();
        // SAFETY: the caller makes the same promise.
        unsafe {
            self.write_body(index, body);
            self.publish(index, header);
        }
    }

    /// Writes and publishes packets from `first` on, which do not wrap round the ring.
    ///
    /// # Safety
    ///
    /// As for [`publish`](Self::publish), for each.
    #[inline]
    unsafe fn write_run(&self, first: u64, packets: &[Packet]) {
        for (index, packet) in (first..).zip(packets) {
            // SAFETY: the caller makes the same promise.
            unsafe { self.write_packet(index, *packet) };
        }
    }

    /// Tells the consumer that packets up to and including `last` are published.
    fn ring_doorbell(&self, last: u64);
}

/// What a producer last saw of the indices. Both may lag, since others can produce through the
/// raw handle.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor {
    pub(super) write: u64,
    /// The read index plus the capacity: no packet may go here or beyond.
    pub(super) limit: u64,
}

impl Cursor {
    /// Asks the hardware only when the ring looks full.
    #[inline]
    pub(super) fn has_room(&mut self, ring: &impl Ring, packets: u64) -> bool {
        let end = self.write.saturating_add(packets);
        if end <= self.limit {
            return true;
        }
        self.limit = ring.read_index() + ring.capacity();
        end <= self.limit
    }

    /// Publishes all of `packets` and returns the index of the first, or none of them.
    ///
    /// # Safety
    ///
    /// The packets are safe to run.
    #[inline]
    pub(super) unsafe fn try_submit(
        &mut self,
        ring: &impl Ring,
        packets: &[Packet],
    ) -> Option<u64> {
        if packets.is_empty() {
            return Some(self.write);
        }
        let first = self.reserve(ring, packets.len() as u64)?;
        // Both sizes are powers of two, so a run also ends at the end of the ring.
        let (period, mut index, mut rest) = (ring.slots().min(BATCH), first, packets);
        while !rest.is_empty() {
            let room = period - (index & (period - 1));
            let (run, later) = rest.split_at(rest.len().min(room as usize));
            // SAFETY: the slots are reserved, and the caller vouches for the packets.
            unsafe { ring.write_run(index, run) };
            index += run.len() as u64;
            ring.ring_doorbell(index - 1);
            rest = later;
        }
        Some(first)
    }

    /// Publishes a packet or two, if that leaves room for `spare` more as far as is known without
    /// asking the hardware.
    ///
    /// # Safety
    ///
    /// The packets are safe to run.
    #[inline(always)]
    pub(super) unsafe fn try_push<const N: usize>(
        &mut self,
        ring: &impl Ring,
        packets: [Packet; N],
        spare: u32,
    ) -> bool {
        const { assert!(0 < N && N <= BATCH as usize) };
        let (first, last) = (self.write, self.write + (N as u64 - 1));
        if last + u64::from(spare) >= self.limit
            || ring.compare_and_swap_write_index(first, last + 1) != first
        {
            return false;
        }
        self.write = last + 1;
        for (offset, packet) in packets.iter().enumerate() {
            // SAFETY: the slot is reserved, and the caller vouches for the packet.
            unsafe { ring.write_packet(first + offset as u64, *packet) };
        }
        ring.ring_doorbell(last);
        true
    }

    /// Takes slots only when they are free. An add would take them first, and a producer that then
    /// gave up would leave a hole that stalls the queue.
    #[inline]
    fn reserve(&mut self, ring: &impl Ring, packets: u64) -> Option<u64> {
        while self.has_room(ring, packets) {
            let first = self.write;
            self.write = ring.compare_and_swap_write_index(first, first + packets);
            if self.write == first {
                self.write += packets;
                return Some(first);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests;

//! A queue's memory: its `amd_queue_t` and its packets.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};

use super::QueueSpec;
use super::packet::{Body, INVALID, Slot};
use crate::abi::AmdQueue;
use crate::checks::Scope;
use crate::counters::count;
use crate::lane::Work;
use crate::{Block, Halted, Machine, ticks};

pub(super) struct Ring {
    pub descriptor_address: u64,
    pub size: u64,
    address: u64,
    descriptor: NonNull<AmdQueue>,
    slots: NonNull<[AtomicU32; 16]>,
    _blocks: [Arc<Block>; 2],
}

// SAFETY: both pointers are to atomics.
unsafe impl Send for Ring {}
// SAFETY: as above.
unsafe impl Sync for Ring {}

impl Ring {
    pub fn new(machine: &Machine, spec: &QueueSpec) -> Option<Self> {
        let find = |address: u64, len| {
            let pin = machine.memory.pin(spec.gpu, address)?;
            let usable = address.is_multiple_of(64) && !pin.block.read_only;
            usable.then_some((pin.bytes(address, len)?, pin.block.clone()))
        };
        let size = u64::from(spec.packets);
        let (descriptor, first) = find(spec.descriptor, size_of::<AmdQueue>() as u64)?;
        let (slots, second) = find(spec.ring, size * 64)?;
        size.is_power_of_two().then(|| Self {
            descriptor_address: spec.descriptor,
            size,
            address: spec.ring,
            descriptor: descriptor.cast(),
            slots: slots.cast(),
            _blocks: [first, second],
        })
    }

    pub fn descriptor(&self) -> &AmdQueue {
        // SAFETY: `new` checked size and alignment, and a backing outlives the queues in it.
        unsafe { self.descriptor.as_ref() }
    }

    fn words(&self, index: u64) -> &[AtomicU32; 16] {
        // SAFETY: as in `descriptor`; the size is a power of two.
        unsafe { self.slots.add((index & (self.size - 1)) as usize).as_ref() }
    }

    pub fn address_of(&self, index: u64) -> u64 {
        self.address + (index & (self.size - 1)) * 64
    }

    /// A copy of a slot, if its packet has been published.
    pub fn peek(&self, index: u64) -> Option<Slot> {
        let words = self.words(index);
        if words[0].load(Acquire) & 0xff == INVALID {
            return None;
        }
        let mut slot = Slot([0; 16]);
        for (copy, word) in slot.0.iter_mut().zip(words) {
            *copy = word.load(Relaxed);
        }
        Some(slot)
    }

    /// Marks a packet as launched. Its body stays, since its kernel may read it.
    pub fn consume(&self, machine: &Machine, index: u64, slot: &Slot) {
        let counters = &machine.counters;
        count(match slot.body() {
            Body::Dispatch(_) => &counters.dispatches,
            Body::Barrier(_) => &counters.barriers,
            _ => &counters.commands,
        });
        if slot.acquire() == Scope::System {
            count(&counters.system_acquires);
        }
        if slot.release() == Scope::System {
            count(&counters.system_releases);
        }
        self.words(index)[0].store(slot.0[0] & !0xffff | INVALID, Relaxed);
    }

    /// Gives the slots before `index` back to the producers.
    pub fn set_read_index(&self, index: u64) {
        self.descriptor().read_index.store(index, Release);
    }

    pub fn has(&self, property: u32) -> bool {
        self.descriptor().properties.load(Acquire) & property != 0
    }

    /// Completes a packet's signal. `start` is `None` for work that took no time.
    pub fn complete(
        &self,
        machine: &Machine,
        work: &Work,
        signal: u64,
        start: Option<u64>,
    ) -> Result<(), Halted> {
        count(&machine.counters.signals);
        let profiling = self.has(AmdQueue::PROFILING);
        machine.change_signal(work, signal, |signal| {
            if profiling {
                let end = ticks();
                signal.start.store(start.unwrap_or(end - 1), Relaxed);
                signal.end.store(end, Relaxed);
            }
            signal.value.fetch_sub(1, SeqCst);
        })
    }

    /// Hands a code to the runtime through the queue's inactive signal.
    pub fn post(&self, machine: &Machine, work: &Work, code: i64) -> Result<(), Halted> {
        let signal = self.descriptor().inactive_signal.load(Relaxed);
        machine.change_signal(work, signal, |signal| signal.value.store(code, SeqCst))
    }
}

//! Memory as the waves of one dispatch see it during one slice.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::*};

use hsa_sim_isa::{Access, AccessKind, CacheOp, GridBarriers, Memory};
use smallvec::SmallVec;

use super::Grid;
use crate::checks::Footprint;
use crate::memory::Pin;
use crate::queue::Slot;
use crate::{Check, Machine, Place, Violation};

const WINDOWS: usize = 12;

/// A block that was used lately.
struct Window {
    start: u64,
    len: u64,
    pin: Pin,
    /// Its index in the footprint, if it is tracked.
    entry: Option<usize>,
}

pub(super) struct View<'a> {
    machine: &'a Machine,
    grid: &'a Grid,
    windows: SmallVec<[Window; WINDOWS]>,
    evictions: usize,
    /// What the dispatch's slot in the ring held at the slice's first look.
    packet: Option<Slot>,
    footprint: &'a mut Footprint,
    /// Delivered after the slice, when no block is pinned.
    pub interrupts: Vec<u32>,
    pub violation: Option<Violation>,
}

impl<'a> View<'a> {
    pub fn new(machine: &'a Machine, grid: &'a Grid, footprint: &'a mut Footprint) -> Self {
        Self {
            machine,
            grid,
            windows: SmallVec::new(),
            evictions: 0,
            packet: None,
            footprint,
            interrupts: Vec::new(),
            violation: None,
        }
    }

    #[cold]
    fn open(&mut self, address: u64) -> Option<usize> {
        let pin = self.machine.memory.pin(self.grid.work.lane.gpu, address)?;
        let tracks = self.machine.settings.tracks();
        let window = Window {
            start: pin.block.address(),
            len: pin.block.label.len,
            entry: tracks.then(|| self.footprint.entry(&pin.block)).flatten(),
            pin,
        };
        if self.windows.len() < WINDOWS {
            self.windows.push(window);
            return Some(self.windows.len() - 1);
        }
        self.evictions += 1;
        self.windows[self.evictions % WINDOWS] = window;
        Some(self.evictions % WINDOWS)
    }

    /// A kernel reads its packet from the ring, whose read index has already passed it.
    #[inline(never)]
    fn packet(&mut self) -> Option<&Slot> {
        if self.packet.is_none() {
            let (grid, mut slot) = (self.grid, Slot([0; 16]));
            let (gpu, address) = (grid.work.lane.gpu, grid.packet_address);
            let bytes = bytemuck::cast_slice_mut(&mut slot.0);
            self.machine.memory.read(gpu, address, bytes)?;
            if !slot.has_body_of(&grid.packet) {
                let message = format!(
                    "{} reads its own packet, which a later one has overwritten: leave the slots \
                     just behind the read index alone",
                    grid.work
                );
                self.violation = Some(Violation::new(Check::Packet, gpu, address, message));
            }
            self.packet = Some(slot);
        }
        self.packet.as_ref()
    }

    /// Notes an access that may be part of a conversation with the host or another GPU.
    #[inline(never)]
    fn converse(&mut self, window: usize, access: Access, bytes: NonNull<u8>) {
        let (grid, block) = (self.grid, &self.windows[window].pin.block);
        let writes = access.kind != AccessKind::Read;
        if block.label.fine {
            self.footprint.habits.hears_host |= access.kind != AccessKind::Write;
            if writes && !grid.told_host.load(Relaxed) {
                // The host may see this write, and so learn that the kernel has started.
                self.machine.signals.host_learns(&grid.clock);
                grid.told_host.store(true, Relaxed);
            }
        } else if writes {
            grid.wrote_remote.store(true, SeqCst);
        } else if access.len >= 4 && access.address.is_multiple_of(4) {
            // SAFETY: the window pins these four aligned bytes.
            let value = unsafe { bytes.cast::<AtomicU32>().as_ref() }.load(SeqCst);
            let address = access.address;
            let last = grid.polled.lock().replace((address, value));
            if last.is_some_and(|last| last.0 == address && last.1 != value)
                && !grid.wrote_remote.load(SeqCst)
                && !self.footprint.habits.invalidates_l2
            {
                let message = format!(
                    "{} polls {address:#x}, byte {} of {block}, and saw it change, but L2 would \
                     keep the old value: flags belong in fine-grained memory",
                    grid.work,
                    address - block.address()
                );
                let gpu = grid.work.lane.gpu;
                self.violation = Some(Violation::new(Check::Visibility, gpu, address, message));
            }
        }
    }
}

// SAFETY: a window pins its block until a later `resolve` evicts it or the view is dropped, and a
// block's bytes equal its address modulo 64. The packet's copy is aligned, and is only read.
unsafe impl Memory for View<'_> {
    fn resolve(&mut self, access: Access) -> Option<NonNull<u8>> {
        let (address, len) = (access.address, u64::from(access.len));
        let writes = matches!(access.kind, AccessKind::Write | AccessKind::Atomic);

        let in_packet = address.wrapping_sub(self.grid.packet_address);
        if in_packet < 64 && in_packet + len <= 64 && !writes {
            let packet = NonNull::from(self.packet()?).cast::<u8>();
            // SAFETY: the offset is inside the packet.
            return Some(unsafe { packet.add(in_packet as usize) });
        }

        let mut index = 0;
        loop {
            match self.windows.get(index) {
                Some(window) if address.wrapping_sub(window.start) < window.len => break,
                Some(_) => index += 1,
                None => {
                    index = self.open(address)?;
                    break;
                }
            }
        }
        let window = &self.windows[index];
        let block = &*window.pin.block;
        let mut end = address + len;
        // Compilers widen scalar loads. Hardware would only notice at the end of a page.
        if access.scalar && !writes && end <= block.end().next_multiple_of(64) {
            end = end.min(block.end());
        }
        if writes && block.read_only {
            return None;
        }
        let bytes = window.pin.bytes(address, end - address)?;

        let Some(entry) = window.entry else {
            return Some(bytes);
        };
        let (touched, habits) = (
            &mut self.footprint.touched[entry],
            &mut self.footprint.habits,
        );
        let fine = block.label.fine;
        match access.kind {
            AccessKind::Fetch => return Some(bytes),
            AccessKind::Read if access.glc => habits.polls = true,
            AccessKind::Read => {
                if !access.scalar {
                    touched.reads.add(address, end);
                } else if !fine {
                    // Only the first byte of a widened load is sure to be meant.
                    touched.reads.add(address, address + 1);
                }
                return Some(bytes);
            }
            AccessKind::Write | AccessKind::Atomic => {
                habits.atomics |= access.kind == AccessKind::Atomic;
                touched.writes.add(address, end);
            }
        }
        if fine || block.label.place != Place::Vram(self.grid.work.lane.gpu) {
            self.converse(index, access, bytes);
        }
        Some(bytes)
    }

    fn cache(&mut self, op: CacheOp) {
        let habits = &mut self.footprint.habits;
        match op {
            CacheOp::WriteBackL2 => habits.writes_back_l2 = true,
            CacheOp::InvalidateL2 => habits.invalidates_l2 = true,
            CacheOp::InvalidateL1 => habits.polls = true,
            CacheOp::WriteBackDie | CacheOp::InvalidateScalar | CacheOp::WriteBackScalar => {}
        }
    }

    fn grid_barriers(&mut self) -> Option<&GridBarriers> {
        let grid = self.grid;
        let (groups, room) = (grid.launch.group_count(), grid.most_resident);
        if groups > room && grid.share.barriers.is_some() && self.violation.is_none() {
            let message = format!(
                "{} waits for its whole grid, but only {room} of its {groups} groups fit on the \
                 GPU at once",
                grid.work
            );
            let gpu = grid.work.lane.gpu;
            self.violation = Some(Violation::new(Check::Deadlock, gpu, 0, message));
        }
        grid.share.barriers.as_deref()
    }

    fn interrupt(&mut self, m0: u32) {
        if !self.interrupts.contains(&m0) {
            self.interrupts.push(m0);
        }
    }
}

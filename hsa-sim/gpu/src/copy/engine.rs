//! The checked steps of a copy engine, for whoever reads its commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use super::Rect;
use crate::checks::{Clock, Footprint};
use crate::counters::count;
use crate::lane::{Lane, Task, Work};
use crate::memory::Pin;
use crate::{Check, Halted, Machine, Ticket, Violation};

/// A long copy can be stopped, and its memory unmapped, after each piece of this size.
const PIECE: u64 = 1 << 20;

/// A copy engine whose commands run one after another on the caller's thread.
///
/// Each step either happens or raises a memory fault. Once its GPU has faulted, every step fails.
pub struct Engine {
    pub(super) machine: Arc<Machine>,
    pub(super) lane: Arc<Lane>,
    pub(super) clock: Clock,
    /// Stands for the small steps in a message.
    command: Arc<Work>,
}

impl Engine {
    /// Makes an engine of a GPU. Messages call it "copy engine `id`".
    pub fn new(machine: &Arc<Machine>, gpu: usize, id: u64) -> Self {
        let lane = machine.lanes.open(gpu, format!("copy engine {id}"));
        Self {
            machine: machine.clone(),
            command: Work::new(machine, &lane, Task::Command("a command")),
            lane,
            clock: Clock::default(),
        }
    }

    /// Copies, unless the machine does not [execute](crate::Settings::execute).
    pub fn copy(&mut self, rect: &Rect) -> Result<(), Halted> {
        self.clock.join(&self.machine.signals.host_clock());
        let work = Work::new(&self.machine, &self.lane, rect.task());
        self.copy_as(&work, None, rect)
    }

    /// Fills `bytes` bytes with a repeated little-endian word.
    pub fn fill(&mut self, address: u64, word: u32, bytes: u64) -> Result<(), Halted> {
        self.clock.join(&self.machine.signals.host_clock());
        let work = Work::new(&self.machine, &self.lane, Task::Command("a fill"));
        self.perform(&work, None, |mover| {
            let mut done = 0;
            while done < bytes {
                let (at, len) = (address.wrapping_add(done), bytes - done);
                let Some((pin, len)) = mover.piece(at, len, true) else {
                    return Err(mover.refuse(at, len, true));
                };
                let to = mover.touch(&pin, at, len, true);
                for offset in 0..len {
                    let byte = word.to_le_bytes()[((done + offset) % 4) as usize];
                    // SAFETY: the pin keeps `len` writable bytes alive.
                    unsafe { to.add(offset as usize).write(byte) };
                }
                done += len;
            }
            Ok(())
        })
    }

    /// Reads a word, as a poll does. Call [`Self::poll_succeeded`] when it has the awaited value.
    pub fn load32(&self, address: u64) -> Result<u32, Halted> {
        self.lane.check(&self.machine)?;
        (self.machine).access(&self.command, address, |it: &AtomicU32| it.load(SeqCst))
    }

    /// Orders later steps after whoever changed the signal that holds this address.
    pub fn poll_succeeded(&mut self, address: u64) {
        self.machine.signals.observe(address & !63, &mut self.clock);
    }

    /// Stores a word.
    pub fn store32(&self, address: u64, value: u32) -> Result<(), Halted> {
        self.announce(address, |it: &AtomicU32| it.store(value, SeqCst))
    }

    /// Stores two words at once.
    pub fn store64(&self, address: u64, value: u64) -> Result<(), Halted> {
        self.announce(address, |it: &AtomicU64| it.store(value, SeqCst))
    }

    /// Adds atomically.
    pub fn add64(&self, address: u64, addend: u64) -> Result<(), Halted> {
        self.announce(address, |it: &AtomicU64| _ = it.fetch_add(addend, SeqCst))
    }

    /// Writes to what may be a signal.
    fn announce<T: crate::memory::Shared>(
        &self,
        address: u64,
        write: impl FnOnce(&T),
    ) -> Result<(), Halted> {
        self.lane.check(&self.machine)?;
        self.machine.publish(address & !63, &self.clock);
        self.machine.access(&self.command, address, write)?;
        self.machine.lanes.wake_blocked(Some(address & !63));
        Ok(())
    }

    pub(super) fn copy_as(
        &mut self,
        work: &Arc<Work>,
        ticket: Option<&Ticket>,
        rect: &Rect,
    ) -> Result<(), Halted> {
        self.perform(work, ticket, |mover| {
            for slice in 0..rect.slices {
                for row in 0..rect.rows {
                    mover.row(
                        rect.to.row(row, slice),
                        rect.from.row(row, slice),
                        rect.width,
                    )?;
                }
            }
            Ok(())
        })
    }

    fn perform(
        &mut self,
        work: &Arc<Work>,
        ticket: Option<&Ticket>,
        steps: impl FnOnce(&mut Mover<'_>) -> Result<(), Halted>,
    ) -> Result<(), Halted> {
        let machine = &*self.machine;
        self.lane.check(machine)?;
        count(&machine.counters.copies);
        if !machine.settings.execute {
            return Ok(());
        }
        let fences = machine.fences.times();
        let mut mover = Mover {
            machine,
            work,
            ticket,
            footprint: Footprint::default(),
        };
        steps(&mut mover)?;
        machine.commit(work, mover.footprint, &self.clock, &fences)?;
        self.clock.learn(self.lane.slot, work.order);
        Ok(())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.machine.close_lane(&self.lane);
    }
}

/// One copy or fill under way.
struct Mover<'a> {
    machine: &'a Machine,
    work: &'a Work,
    /// The driver's engines have none: under ROCr, nobody tells of buffers.
    ticket: Option<&'a Ticket>,
    footprint: Footprint,
}

impl Mover<'_> {
    fn row(&mut self, mut to: u64, mut from: u64, mut left: u64) -> Result<(), Halted> {
        if to != from && to.abs_diff(from) < left {
            let place = self.machine.memory.describe(to.max(from));
            let message = format!("{} overlaps itself from {place}", self.work);
            let gpu = self.work.lane.gpu;
            (self.machine).raise(Violation::new(Check::Race, gpu, to.max(from), message))?;
        }
        while left > 0 {
            self.work.lane.check(self.machine)?;
            let Some((source, len)) = self.piece(from, left, false) else {
                return Err(self.refuse(from, left, false));
            };
            let Some((target, len)) = self.piece(to, len, true) else {
                drop(source);
                return Err(self.refuse(to, left, true));
            };
            let source_bytes = self.touch(&source, from, len, false);
            let target_bytes = self.touch(&target, to, len, true);
            if let Some(ticket) = self.ticket {
                ticket.copied(from, to, len);
            }
            // SAFETY: the pins keep both ranges alive, and the target is writable.
            unsafe { std::ptr::copy(source_bytes, target_bytes, len as usize) };
            (to, from, left) = (to + len, from + len, left - len);
        }
        Ok(())
    }

    /// The block at the start of a range, and how much of the range to move in one go.
    fn piece(&self, address: u64, len: u64, writes: bool) -> Option<(Pin, u64)> {
        let pin = self.machine.memory.pin(self.work.lane.gpu, address)?;
        let len = len.min(PIECE).min(pin.block.end() - address);
        (!(writes && pin.block.read_only)).then_some((pin, len))
    }

    fn touch(&mut self, pin: &Pin, address: u64, len: u64, writes: bool) -> *mut u8 {
        if self.machine.settings.tracks()
            && let Some(entry) = self.footprint.entry(&pin.block)
        {
            let touched = &mut self.footprint.touched[entry];
            match writes {
                true => touched.writes.add(address, address + len),
                false => touched.reads.add(address, address + len),
            }
        }
        let bytes = pin.bytes(address, len);
        bytes.expect("a piece lies in its block").as_ptr()
    }

    fn refuse(&self, address: u64, len: u64, writes: bool) -> Halted {
        let verb = if writes { "writes" } else { "reads" };
        self.machine.refuse(self.work, verb, address, len)
    }
}

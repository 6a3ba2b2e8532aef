//! An SDMA queue: a ring of copy commands. Its doorbell and pointers count bytes, and only grow.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use hsa_sim_gpu::{Check, Engine, Halted, Machine, Violation, ticks};

use super::doorbell::Doorbell;
use super::sdma_packet::{self, MAX_WORDS, Packet};
use crate::abi::{CreateQueue, EINVAL, Result};
use crate::events::Events;

#[derive(Default)]
pub struct SdmaCounts {
    /// ROCr ends each submission with one atomic add to its signal, which is what is counted.
    pub submissions: AtomicU64,
    pub interrupts: AtomicU64,
    /// The copy commands of each engine, over all GPUs.
    pub copies_by_engine: [AtomicU64; 16],
}

pub struct SdmaQueue {
    machine: Arc<Machine>,
    engine: Engine,
    /// Which of its GPU's engines that is.
    number: usize,
    gpu: usize,
    doorbell: Doorbell,
    ring: u64,
    ring_bytes: u64,
    read_pointer: u64,
    read: u64,
    /// Doorbell values not yet reached, and when work up to each may start.
    rung: VecDeque<(u64, Instant)>,
    halted: bool,
}

impl SdmaQueue {
    pub fn new(
        machine: &Arc<Machine>,
        gpu: usize,
        engine: u32,
        args: &CreateQueue,
        doorbell: Doorbell,
    ) -> Result<Self> {
        if !args.ring_bytes.is_power_of_two() {
            return Err(EINVAL);
        }
        Ok(Self {
            machine: machine.clone(),
            engine: Engine::new(machine, gpu, engine.into()),
            number: engine as usize,
            gpu,
            doorbell,
            ring: args.ring,
            ring_bytes: args.ring_bytes.into(),
            read_pointer: args.read_pointer,
            read: 0,
            rung: VecDeque::new(),
            halted: false,
        })
    }

    /// Runs what is due and not blocked, and tells whether anything happened.
    pub fn poll(&mut self, events: &Events, counts: &SdmaCounts) -> bool {
        let before = (self.read, self.rung.len());
        if let Some(end) = self.doorbell.take() {
            let settings = self.machine.settings();
            let delay = settings.latency * u32::from(settings.execute);
            self.rung.push_back((end, Instant::now() + delay));
        }
        self.halted = self.halted || self.run(events, counts).is_err();
        before != (self.read, self.rung.len())
    }

    fn run(&mut self, events: &Events, counts: &SdmaCounts) -> Result<(), Halted> {
        while let Some(&(end, due)) = self.rung.front() {
            if self.machine.is_held() || Instant::now() < due {
                break;
            }
            while self.read < end {
                let (packet, words) = self.fetch()?;
                if !self.execute(packet, events, counts)? {
                    return Ok(());
                }
                self.read += 4 * words;
                self.engine.store64(self.read_pointer, self.read)?;
            }
            self.rung.pop_front();
        }
        Ok(())
    }

    /// A packet never wraps: ROCr pads the end of the ring.
    fn fetch(&self) -> Result<(Packet, u64), Halted> {
        let offset = self.read % self.ring_bytes;
        let address = self.ring.wrapping_add(offset);
        let mut words = [0u32; MAX_WORDS];
        let count = MAX_WORDS.min((self.ring_bytes - offset) as usize / 4);
        let bytes = bytemuck::cast_slice_mut(&mut words[..count]);
        let fetched = self.machine.memory().read(self.gpu, address, bytes);
        fetched
            .and_then(|()| sdma_packet::decode(&words))
            .ok_or_else(|| {
                let message = match fetched {
                    Some(()) => format!("the SDMA packet {:#010x} is not simulated", words[0]),
                    None => format!("the SDMA ring at {address:#x} is not mapped"),
                };
                let _ = (self.machine).raise(Violation::new(
                    Check::Mapping,
                    self.gpu,
                    address,
                    message,
                ));
                Halted
            })
    }

    /// Tells whether the packet is done.
    fn execute(
        &mut self,
        packet: Packet,
        events: &Events,
        counts: &SdmaCounts,
    ) -> Result<bool, Halted> {
        let engine = &mut self.engine;
        match packet {
            Packet::Nothing => {}
            Packet::Copy(rect) => {
                counts.copies_by_engine[self.number].fetch_add(1, Relaxed);
                engine.copy(&rect)?;
            }
            Packet::Fill { to, word, bytes } => engine.fill(to, word, bytes)?,
            Packet::Poll {
                address,
                value,
                mask,
            } => {
                if engine.load32(address)? & mask != value {
                    return Ok(false);
                }
                engine.poll_succeeded(address);
            }
            Packet::Store { address, value } => engine.store32(address, value)?,
            Packet::Add { address, value } => {
                counts.submissions.fetch_add(1, Relaxed);
                engine.add64(address, value)?;
            }
            Packet::Timestamp { address } => engine.store64(address, ticks())?,
            Packet::Interrupt { event } => {
                counts.interrupts.fetch_add(1, Relaxed);
                // The signal may have been destroyed since its value changed.
                let _ = events.set(event);
            }
        }
        Ok(true)
    }
}

//! The ports' layout, and how the two sides take turns at one (`libc/shared/rpc.h` in LLVM).
//!
//! Each side has a word per port that only it writes. The port is the server's while the two
//! differ, and a side hands it over by flipping its word.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::task::Poll;

use hsa::{Agent, Result};

use crate::services::format::{LONGEST_TEXT, too_long};
use crate::services::lanes;
use crate::services::shared_memory::SharedMemory;

/// Until LLVM 22 the client has locks for no more.
const MOST_PORTS: usize = 4096;
/// A lane mask and an opcode.
const HEADER_BYTES: usize = 16;
const LANE_BYTES: usize = 64;
const DOORBELL_BYTES: usize = 64;

/// The server's words, the client's words, the headers, a doorbell, then a packet for each lane of
/// each port.
pub(super) struct Ports {
    memory: SharedMemory,
    count: usize,
    wave_size: usize,
}

impl Ports {
    pub fn new(agent: &Agent, wave_size: u32) -> Result<Self> {
        // With a port for each resident wave, none waits for a wave that is not being scheduled.
        let waves = agent.compute_units()? as usize * agent.max_waves_per_compute_unit()? as usize;
        let count = waves.clamp(1, MOST_PORTS);
        let wave_size = if wave_size == 32 { 32 } else { 64 };
        let control = doorbell_offset(count) + DOORBELL_BYTES;
        let memory = SharedMemory::new(agent, control + count * wave_size * LANE_BYTES, control)?;
        Ok(Self {
            memory,
            count,
            wave_size,
        })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The port count, inbox, outbox, headers and packets, as the client sees them.
    pub fn client_fields(&self) -> [u64; 5] {
        let at = |offset| self.memory.address() + offset as u64;
        [
            self.count as u64,
            at(0),
            at(4 * self.count),
            at(self.header(0)),
            at(self.first_packet()),
        ]
    }

    /// The address of a doorbell of zeros, which a client does not ring. The ports are polled.
    pub fn silent_doorbell(&self) -> u64 {
        self.memory.address() + doorbell_offset(self.count) as u64
    }

    fn first_packet(&self) -> usize {
        doorbell_offset(self.count) + DOORBELL_BYTES
    }

    pub fn is_ours(&self, index: usize) -> bool {
        let theirs = self.memory.u32_at(4 * (self.count + index)).load(Acquire);
        (theirs ^ self.our_word(index).load(Relaxed)) & 1 == 1
    }

    fn our_word(&self, index: usize) -> &AtomicU32 {
        self.memory.u32_at(4 * index)
    }

    fn header(&self, index: usize) -> usize {
        8 * self.count + index * HEADER_BYTES
    }
}

fn doorbell_offset(ports: usize) -> usize {
    (ports * (8 + HEADER_BYTES)).next_multiple_of(DOORBELL_BYTES)
}

/// One call of one wave. Values are passed as one per active lane, in lane order.
pub(super) struct Port {
    ports: Arc<Ports>,
    index: usize,
    opcode: u32,
    lanes: Vec<usize>,
    /// The last step was a receive, so the port has not been handed back.
    holding: bool,
    received_bytes: usize,
}

impl Port {
    pub fn open(ports: &Arc<Ports>, index: usize) -> Self {
        let mask = ports.memory.u64_at(ports.header(index)).load(Relaxed);
        Self {
            ports: ports.clone(),
            index,
            opcode: ports.memory.u32_at(ports.header(index) + 8).load(Relaxed),
            lanes: lanes(mask).filter(|&lane| lane < ports.wave_size).collect(),
            holding: false,
            received_bytes: 0,
        }
    }

    pub fn opcode(&self) -> u32 {
        self.opcode
    }

    pub async fn receive(&mut self) -> Vec<[u64; 8]> {
        if self.holding {
            self.hand_over();
        }
        self.our_turn().await;
        self.holding = true;
        let packet = |&lane| std::array::from_fn(|word| self.word(lane, word).load(Relaxed));
        self.lanes.iter().map(packet).collect()
    }

    /// Sets the first two words of each lane's packet.
    pub async fn send(&mut self, replies: Vec<[u64; 2]>) {
        self.our_turn().await;
        for (&lane, reply) in self.lanes.iter().zip(replies) {
            self.word(lane, 0).store(reply[0], Relaxed);
            self.word(lane, 1).store(reply[1], Relaxed);
        }
        self.hand_over();
    }

    /// Receives a length and then that many bytes, with all lanes in step with the longest.
    pub async fn receive_bytes(&mut self) -> Result<Vec<Vec<u8>>> {
        let first = self.receive().await;
        let lengths: Vec<usize> = first.iter().map(|packet| packet[0] as usize).collect();
        self.received_bytes = lengths
            .iter()
            .fold(self.received_bytes, |sum, &len| sum.saturating_add(len));
        if self.received_bytes > LONGEST_TEXT {
            return Err(too_long());
        }
        let mut streams = vec![Vec::new(); lengths.len()];
        let (mut packets, mut skip) = (first, 1);
        loop {
            for ((stream, packet), &len) in streams.iter_mut().zip(&packets).zip(&lengths) {
                stream.extend_from_slice(bytemuck::cast_slice(&packet[skip..]));
                stream.truncate(len);
            }
            if streams.iter().map(Vec::len).eq(lengths.iter().copied()) {
                return Ok(streams);
            }
            (packets, skip) = (self.receive().await, 0);
        }
    }

    pub fn close(mut self) {
        if self.holding {
            self.hand_over();
        }
    }

    fn hand_over(&mut self) {
        let ours = self.ports.our_word(self.index);
        ours.store(!ours.load(Relaxed) & 1, Release);
        self.holding = false;
    }

    /// The server polls every port that is its own, so no waker is needed.
    async fn our_turn(&self) {
        let ready = |_: &mut std::task::Context<'_>| match self.ports.is_ours(self.index) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        };
        std::future::poll_fn(ready).await;
    }

    fn word(&self, lane: usize, word: usize) -> &AtomicU64 {
        let ports = &self.ports;
        let packet = ports.first_packet() + (self.index * ports.wave_size + lane) * LANE_BYTES;
        ports.memory.u64_at(packet + 8 * word)
    }
}

//! HIP's hostcall buffer: a stack of free packets, and a stack of packets that await the host.
//!
//! A wave fills a packet, pushes it on the ready stack, adds 1 to the doorbell signal, and spins
//! until the host clears the packet's control bit. The layout is that of `hostcall_impl.cl` in
//! AMD's device libraries.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hsa::{Agent, Error, ErrorKind, Result, Signal};
use parking_lot::Mutex;

use super::format::{self, Expected, Words};
use super::messages::{Messages, Progress};
use super::shared_memory::SharedMemory;
use super::{Channel, Host, PATIENCE, QueueKey, lanes, malformed, user};

// The buffer's fields.
const HEADERS: usize = 0;
const PAYLOADS: usize = 8;
const DOORBELL: usize = 16;
const FREE_STACK: usize = 24;
const READY_STACK: usize = 32;
const INDEX_MASK: usize = 40;
const FIRST_HEADER: usize = 64;

// A packet header's fields.
const NEXT: usize = 0;
const ACTIVE_LANES: usize = 8;
const SERVICE: usize = 16;
const CONTROL: usize = 20;
const HEADER_BYTES: usize = 24;
const AWAITS_HOST: u32 = 1;

const LANE_BYTES: usize = 64;
const PAYLOAD_BYTES: usize = 64 * LANE_BYTES;

const CALL_FUNCTION: u32 = 1;
const PRINTF: u32 = 2;
const DEVICE_MEMORY: u32 = 3;

/// Waves pass packets with atomics on host memory. Without them a kernel would wait for ever, so
/// HIP refuses too (`submitKernelInternal` in `rocvirtual.cpp`).
fn check_atomics(agent: &Agent) -> Result<()> {
    match agent.link_to(&agent.nearest_cpu()?)? {
        Some(link) if !link.has_atomics() => {
            let reason = "it needs PCIe atomics, and the link from this GPU to the host has none";
            Err(
                Error::new(ErrorKind::Unsupported, "offer hostcall", reason).remedy(
                    "compile with optimisation and -mprintf-kind=buffered, and without assert or \
                 malloc, or put the GPU in a slot that passes atomics on",
                ),
            )
        }
        _ => Ok(()),
    }
}

/// One hardware queue's buffer. A stopped queue's waves keep their packets, so none is shared.
pub(super) struct Hostcall {
    queue: QueueKey,
    memory: SharedMemory,
    packets: usize,
    /// Held for a whole pass, so that whoever takes it knows that earlier output is delivered.
    messages: Mutex<Messages>,
    /// Waves write to it for as long as they can reach this buffer.
    _doorbell: Arc<Signal>,
}

impl Hostcall {
    pub fn new(agent: &Agent, queue: QueueKey, doorbell: &Arc<Signal>) -> Result<Self> {
        check_atomics(agent)?;
        // A wave never checks for an empty free stack, so each that can be resident needs a packet.
        let waves = agent.compute_units()? as usize * agent.max_waves_per_compute_unit()? as usize;
        let packets = waves.max(2);
        let payloads = first_payload(packets);
        let memory = SharedMemory::new(agent, payloads + packets * PAYLOAD_BYTES, payloads)?;
        let set = |offset, value| memory.u64_at(offset).store(value, Relaxed);
        // A link is an index under a tag, and 0 ends a stack, so packet 0 starts with a tag of 1.
        let tag = packets.next_power_of_two() as u64;
        let mut top = tag;
        for packet in 1..packets {
            set(header(packet) + NEXT, top);
            top = packet as u64;
        }
        set(HEADERS, memory.address() + FIRST_HEADER as u64);
        set(PAYLOADS, memory.address() + payloads as u64);
        set(DOORBELL, doorbell.raw().handle);
        set(FREE_STACK, top);
        set(INDEX_MASK, tag - 1);
        Ok(Self {
            queue,
            memory,
            packets,
            messages: Mutex::default(),
            _doorbell: doorbell.clone(),
        })
    }

    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    pub fn queue(&self) -> QueueKey {
        self.queue
    }

    /// Answers every waiting packet, and says whether there was one.
    ///
    /// After an error the waves stay unanswered, so that the kernel cannot finish as if all were
    /// well. The caller stops the queue.
    pub fn serve(&self, host: &Host) -> Result<bool> {
        self.answer(host, &mut self.messages.lock(), |_| true)
    }

    /// Delivers the text that the waves of a failed queue had already sent.
    pub fn drain(&self, host: &Host) {
        if let Some(mut messages) = self.messages.try_lock_for(PATIENCE) {
            // The queue's own failure is the one to report.
            let _ = self.answer(host, &mut messages, |service| service == PRINTF);
        }
    }

    fn answer(
        &self,
        host: &Host,
        messages: &mut Messages,
        wanted: fn(u32) -> bool,
    ) -> Result<bool> {
        let ready = self.take_ready()?;
        // Oldest first, so that a failure does not hold back the text that came before it.
        for &packet in ready.iter().rev() {
            let service = self.memory.u32_at(header(packet) + SERVICE).load(Relaxed);
            if !wanted(service) {
                continue;
            }
            for lane in lanes(
                self.memory
                    .u64_at(header(packet) + ACTIVE_LANES)
                    .load(Relaxed),
            ) {
                let request =
                    std::array::from_fn(|word| self.word(packet, lane, word).load(Relaxed));
                let reply = self.reply(host, messages, service, request)?;
                for (word, value) in reply.into_iter().enumerate() {
                    self.word(packet, lane, word).store(value, Relaxed);
                }
            }
            let control = self.memory.u32_at(header(packet) + CONTROL);
            control.store(control.load(Relaxed) & !AWAITS_HOST, Release);
        }
        Ok(!ready.is_empty())
    }

    /// Follows the links before answering any packet, since its wave then relinks it.
    fn take_ready(&self) -> Result<Vec<usize>> {
        let mut ready = Vec::new();
        let mut link = self.memory.u64_at(READY_STACK).swap(0, Acquire);
        while link != 0 {
            let packet = link as usize % self.packets.next_power_of_two();
            if packet >= self.packets {
                let packets = self.packets;
                return Err(malformed(format_args!(
                    "hostcall names packet {packet} of {packets}"
                )));
            }
            if ready.len() == self.packets {
                return Err(malformed("the hostcall packets are linked in a circle"));
            }
            ready.push(packet);
            link = self.memory.u64_at(header(packet) + NEXT).load(Relaxed);
        }
        Ok(ready)
    }

    fn word(&self, packet: usize, lane: usize, word: usize) -> &AtomicU64 {
        let payload = first_payload(self.packets) + packet * PAYLOAD_BYTES;
        self.memory.u64_at(payload + lane * LANE_BYTES + word * 8)
    }

    fn reply(
        &self,
        host: &Host,
        messages: &mut Messages,
        service: u32,
        request: [u64; 8],
    ) -> Result<[u64; 2]> {
        match (service, request) {
            (CALL_FUNCTION, [id, arguments @ ..]) => user::call(&host.agent, id, arguments),
            (PRINTF, _) => match messages.append(request)? {
                Progress::Unfinished(descriptor) => Ok([descriptor, 0]),
                Progress::Finished(message) => Ok([self.print(host, &message)? as u64, 0]),
            },
            (DEVICE_MEMORY, [0, bytes, ..]) => Ok([host.heap.allocate(bytes), 0]),
            (DEVICE_MEMORY, [address, ..]) => host.heap.free(address).map(|()| [0, 0]),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                "serve a kernel's request",
                format_args!("hostcall service {service} is not provided"),
            )
            .remedy("build without -fsanitize=address (service 4), and reach your own services through __ockl_call_host_function")),
        }
    }

    /// A message is a control word, the format and the arguments.
    fn print(&self, host: &Host, message: &[u8]) -> Result<i64> {
        let mut words = Words(message);
        let channel = match words.take(Expected::Wide).map(format::integer) {
            Some(0) => Channel::Stdout,
            Some(1) => Channel::Stderr,
            _ => return Err(malformed("a printf message has an unknown control word")),
        };
        let template = words.take(Expected::Text);
        let template = template.ok_or_else(|| malformed("a printf format has no end"))?;
        host.console
            .write(self.queue, channel, &format::format(template, &mut words)?)
    }
}

fn header(packet: usize) -> usize {
    FIRST_HEADER + packet * HEADER_BYTES
}

fn first_payload(packets: usize) -> usize {
    header(packets).next_multiple_of(PAYLOAD_BYTES)
}
